//! A CUDA context, and making it current.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::CUcontext;

use super::api::call;
use super::module::Modules;
use super::stream::SpareEvents;
use super::{Device, devices};
use crate::error::{Result, error};

/// A counted reference to a context. Two are equal when they name the same driver context.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    raw: CUcontext,
    device: &'static Device,
    modules: Modules,
    events: SpareEvents,
    /// Keeps `raw` alive, and is dropped last.
    owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: a context may be current on any number of threads, and the driver locks it internally.
unsafe impl Send for Inner {}
// SAFETY: as above; the caches have locks of their own.
unsafe impl Sync for Inner {}

/// One retain of a device's primary context.
struct Primary(&'static Device);

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: balances the retain that made this value.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.0.raw)) };
    }
}

impl Context {
    /// The device's primary context, which PyTorch, CuPy and the CUDA runtime use too.
    pub fn primary(device: &'static Device) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: `raw` is a valid place for the result.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device.raw)) }
            .map_err(|error| error.context(format_args!("cannot open GPU {}", device.id)))?;
        Ok(Self::new(raw, device, Box::new(Primary(device))))
    }

    /// Uses a context that somebody else made.
    ///
    /// # Safety
    /// `raw` must stay valid for as long as `owner` lives.
    pub(in crate::driver) unsafe fn adopt(
        raw: CUcontext,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let all = devices()?;
        let mut handle = 0;
        {
            let _current = Current::push(raw)?;
            // SAFETY: a context is current, and `handle` is a valid place for the result.
            unsafe { call!(cuCtxGetDevice(&mut handle)) }?;
        }
        let device = all.iter().find(|device| device.raw == handle);
        let device =
            device.ok_or_else(|| error!(Device, "the shared CUDA context is on an unknown GPU"))?;
        Ok(Self::new(raw, device, Box::new(owner)))
    }

    fn new(raw: CUcontext, device: &'static Device, owner: Box<dyn Any + Send + Sync>) -> Self {
        Self(Arc::new(Inner {
            raw,
            device,
            modules: Modules::default(),
            events: SpareEvents::default(),
            owner,
        }))
    }

    pub fn raw(&self) -> CUcontext {
        self.0.raw
    }

    pub fn device(&self) -> &'static Device {
        self.0.device
    }

    /// Whether it came from [`Context::primary`], and so stays valid whatever the application does with its own.
    pub fn is_primary(&self) -> bool {
        self.0.owner.is::<Primary>()
    }

    /// Makes the context current on this thread until the guard is dropped.
    pub fn enter(&self) -> Result<Current<'_>> {
        Current::push(self.0.raw)
    }

    /// Bytes of GPU memory that are free now.
    pub fn free_memory(&self) -> Result<usize> {
        let _current = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current, and both pointers are valid places for the results.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free)
    }

    /// Waits for the work that is queued on every stream of the context, the application's too.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the context is current.
        unsafe { call!(cuCtxSynchronize()) }
    }

    /// Runs the call that frees a handle. A destructor has nobody to report to, so failure is dropped.
    pub fn release(&self, free: impl FnOnce() -> Result<()>) {
        let _current = self.enter();
        let _ = free();
    }

    pub(super) fn modules(&self) -> &Modules {
        &self.0.modules
    }

    pub(super) fn spare_events(&self) -> &SpareEvents {
        &self.0.events
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.0.raw == other.0.raw
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({:p} on GPU {})", self.0.raw, self.0.device.id)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let _current = Current::push(self.raw);
        self.modules.unload();
        self.events.destroy();
    }
}

/// Proof that a context is current on this thread. Dropping it restores the previous one.
#[must_use]
pub struct Current<'a>(PhantomData<(&'a Context, *const ())>);

impl Current<'_> {
    fn push(raw: CUcontext) -> Result<Self> {
        // SAFETY: every caller holds the owner of `raw`.
        unsafe { call!(cuCtxPushCurrent_v2(raw)) }.map(|()| Self(PhantomData))
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        let mut popped = std::ptr::null_mut();
        // SAFETY: balances the push on this thread, which the guard cannot leave.
        let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut popped)) };
    }
}
