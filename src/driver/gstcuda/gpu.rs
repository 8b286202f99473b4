//! A `GstCudaContext` together with the driver context inside it.

use std::collections::HashMap;

use glib::translate::{FromGlib, from_glib_full};
use gst::prelude::*;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::api::{Api, api};
use crate::driver::cuda::{self, Context};
use crate::error::{Result, error};

/// The type of the GstContext that carries a `GstCudaContext`, and the name of its field.
pub const CONTEXT_TYPE: &str = "gst.cuda.context";

/// Upstream's elements compare `GstCudaContext` objects and not the handles in them, so each device gets a
/// single object.
static WRAPPERS: Lazy<Mutex<HashMap<u32, glib::WeakRef<gst::Object>>>> = Lazy::new(Mutex::default);

/// The qdata key under which our `GstCudaContext` retains the primary context until it is finalised.
static PRIMARY: Lazy<glib::Quark> = Lazy::new(|| glib::Quark::from_str("GstRsPrimaryContext"));

/// A GPU as the elements of a pipeline share it.
#[derive(Clone)]
pub struct Gpu {
    api: &'static Api,
    pub(super) object: gst::Object,
    context: Context,
}

impl Gpu {
    /// The wrapper around the primary context of GPU `id`.
    pub fn primary(id: u32) -> Result<Self> {
        let api = api()?;
        let device = cuda::device(id)?;
        let mut wrappers = WRAPPERS.lock();
        if let Some(object) = wrappers.get(&id).and_then(glib::WeakRef::upgrade) {
            return Self::from_object(object);
        }
        let context = Context::primary(device)?;
        // SAFETY: the handle is alive, and the call returns a new reference or null.
        let object: Option<gst::Object> = unsafe {
            from_glib_full((api.core.gst_cuda_context_new_wrapped)(
                context.raw(),
                device.raw,
            ))
        };
        let object = object.ok_or_else(|| {
            error!(
                Device,
                "libgstcuda cannot wrap the context of GPU {id}. Check the GPU with nvidia-smi"
            )
        })?;
        // SAFETY: this quark only ever holds a `Context`, and nobody else has the object yet.
        unsafe { object.set_qdata(*PRIMARY, context.clone()) };
        wrappers.insert(id, object.downgrade());
        Ok(Self {
            api,
            object,
            context,
        })
    }

    /// The GPU that a GstContext offers, if it holds a `GstCudaContext`.
    pub fn offered_by(offer: &gst::ContextRef) -> Option<Self> {
        Self::from_object(offer.structure().get(CONTEXT_TYPE).ok()?).ok()
    }

    pub(super) fn from_object(object: gst::Object) -> Result<Self> {
        let api = api()?;
        // SAFETY: the call takes no arguments and returns a registered type.
        let expected = unsafe { glib::Type::from_glib((api.core.gst_cuda_context_get_type)()) };
        if !object.type_().is_a(expected) {
            return Err(error!(
                Settings,
                "{} is not a GstCudaContext",
                object.type_()
            ));
        }
        // SAFETY: the quark holds a `Context` that is never replaced while the object lives. Any
        // other object keeps its handle alive, and the adopted context keeps the object.
        let context = unsafe {
            match object.qdata::<Context>(*PRIMARY) {
                Some(ours) => ours.as_ref().clone(),
                None => Context::adopt(
                    (api.core.gst_cuda_context_get_handle)(object.as_ptr()),
                    object.clone(),
                )?,
            }
        };
        Ok(Self {
            api,
            object,
            context,
        })
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The GstContext that offers this GPU to others.
    pub fn offer(&self) -> gst::Context {
        // SAFETY: the object is a GstCudaContext, and the call returns a new reference.
        unsafe {
            from_glib_full((self.api.core.gst_context_new_cuda_context)(
                self.object.as_ptr(),
            ))
        }
    }

    /// An unconfigured `GstCudaBufferPool`.
    pub fn new_pool(&self) -> gst::BufferPool {
        // SAFETY: the object is a GstCudaContext, and the call returns a new, sunk reference.
        unsafe {
            from_glib_full((self.api.core.gst_cuda_buffer_pool_new)(
                self.object.as_ptr(),
            ))
        }
    }

    /// Whether `pool` is a `GstCudaBufferPool` of this context object.
    pub fn owns_pool(&self, pool: &gst::BufferPool) -> bool {
        #[repr(C)]
        struct CudaBufferPool {
            parent: gst::ffi::GstBufferPool,
            context: *mut gst::ffi::GstObject,
        }
        // SAFETY: the field is read only after the type check, and is set once, on construction.
        unsafe {
            let expected = glib::Type::from_glib((self.api.core.gst_cuda_buffer_pool_get_type)());
            pool.type_().is_a(expected)
                && (*pool.as_ptr().cast::<CudaBufferPool>()).context == self.object.as_ptr()
        }
    }
}
