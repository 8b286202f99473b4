//! What the whole process shares: GStreamer, the GPUs' contexts, and warnings on their way to Python.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use gstnvcodec::command::driver::cuda::devices;
use gstnvcodec::python::Gpu;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::{Result, failed};

static WARNINGS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Starts GStreamer with our elements and these plugin files. The caller has turned the registry's scan off.
#[pyfunction]
pub fn initialise(plugins: Vec<PathBuf>) -> Result<()> {
    // SAFETY: it only sets a flag, which keeps GStreamer from replacing the application's SIGSEGV handler.
    unsafe { gst::ffi::gst_segtrap_set_enabled(gst::glib::ffi::GFALSE) };
    gst::init()?;
    for path in plugins {
        gst::Plugin::load_file(path)?;
    }
    Ok(gstnvcodec::plugin_register_static()?)
}

/// Fails with the reason if there is none.
#[pyfunction]
pub fn count_gpus() -> Result<usize> {
    match devices()?.len() {
        0 => Err(failed!("the driver lists no GPU")),
        count => Ok(count),
    }
}

/// The GPU's primary context. It stays open, with its kernels loaded, for the pipelines to come.
pub fn gpu(id: u32) -> Result<Gpu> {
    static OPEN: Mutex<BTreeMap<u32, Gpu>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock();
    if let Some(gpu) = open.get(&id) {
        return Ok(gpu.clone());
    }
    let gpu = Gpu::primary(id)?;
    open.insert(id, gpu.clone());
    Ok(gpu)
}

pub fn warn(text: String) {
    WARNINGS.lock().insert(text);
}

#[pyfunction]
pub fn take_warnings() -> BTreeSet<String> {
    std::mem::take(&mut WARNINGS.lock())
}

/// A value that the child of a fork leaks, because dropping it needs threads or a driver that the child lacks.
pub struct ForkGuard<T> {
    value: std::mem::ManuallyDrop<T>,
    process: u32,
}

impl<T> ForkGuard<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: std::mem::ManuallyDrop::new(value),
            process: std::process::id(),
        }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Deref for ForkGuard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for ForkGuard<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for ForkGuard<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: the value is not used again.
            unsafe { std::mem::ManuallyDrop::drop(&mut self.value) }
        }
    }
}
