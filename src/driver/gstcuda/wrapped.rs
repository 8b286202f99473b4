//! A `GstCudaMemory` around device memory that somebody else owns. It needs GStreamer 1.24.

use std::any::Any;
use std::ffi::c_void;
use std::ptr;

use glib::translate::{ToGlibPtr, from_glib_full};
use gst::prelude::*;

use super::api::api;
use super::{Gpu, PoolStream};
use crate::error::{Result, error};

/// Keeps wrapped memory valid.
pub type Owner = Box<dyn Any + Send>;

pub fn can_wrap() -> bool {
    api().is_ok_and(|api| api.wrapping.is_some())
}

impl Gpu {
    /// The memory drops `owner` when it is freed.
    ///
    /// # Safety
    /// A frame of `layout` must lie at `address` in this GPU's context whenever the memory is used.
    pub unsafe fn wrap(
        &self,
        address: u64,
        layout: &gst_video::VideoInfo,
        stream: Option<&PoolStream>,
        owner: Owner,
    ) -> Result<gst::Memory> {
        unsafe extern "C" fn release(owner: *mut c_void) {
            // SAFETY: this is the box from below, and the library calls this once.
            drop(unsafe { Box::<Owner>::from_raw(owner.cast()) });
        }
        let refused = || error!(Device, "libgstcuda cannot wrap a frame on the GPU");
        let api = api()?.wrapping.as_ref().ok_or_else(refused)?;
        // SAFETY: null names the default allocator, the caller vouches for the address, and the
        // call takes its own references and returns a new one.
        let memory: Option<gst::Memory> = unsafe {
            from_glib_full((api.gst_cuda_allocator_alloc_wrapped)(
                ptr::null_mut(),
                self.object.as_ptr(),
                stream.map_or(ptr::null_mut(), PoolStream::raw),
                layout.to_glib_none().0,
                address,
                Box::into_raw(Box::new(owner)).cast(),
                release,
            ))
        };
        memory.ok_or_else(refused)
    }
}
