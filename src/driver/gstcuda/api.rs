//! The function table of `libgstcuda-1.0.so.0`.

use std::ffi::c_void;

use cudarc::driver::sys::{CUcontext, CUdevice, CUstream};
use glib::ffi::{GType, gboolean};
use gst::ffi::{GstBufferPool, GstContext, GstMemory, GstMiniObject, GstObject, GstStructure};
use once_cell::sync::Lazy;

use crate::driver::library::function_table;
use crate::driver::{cuda, library};
use crate::error::{Error, Result, error};

const REMEDY: &str = library::GSTCUDA.remedy;

function_table! {
    pub(super) struct CoreApi {
        fn gst_cuda_load_library() -> gboolean;
        fn gst_cuda_memory_init_once();
        fn gst_cuda_context_get_type() -> GType;
        fn gst_cuda_context_new_wrapped(CUcontext, CUdevice) -> *mut GstObject;
        fn gst_cuda_context_get_handle(*mut GstObject) -> CUcontext;
        fn gst_context_new_cuda_context(*mut GstObject) -> *mut GstContext;
        fn gst_is_cuda_memory(*mut GstMemory) -> gboolean;
        fn gst_cuda_buffer_pool_get_type() -> GType;
        fn gst_cuda_buffer_pool_new(*mut GstObject) -> *mut GstBufferPool;
    }
}

function_table! {
    /// Memory has had a stream since 1.24.
    pub(super) struct StreamApi {
        fn gst_cuda_memory_get_stream(*mut GstMemory) -> *mut GstMiniObject;
        fn gst_cuda_stream_get_handle(*mut GstMiniObject) -> CUstream;
        fn gst_cuda_stream_new(*mut GstObject) -> *mut GstMiniObject;
        fn gst_buffer_pool_config_get_cuda_stream(*mut GstStructure) -> *mut GstMiniObject;
        fn gst_buffer_pool_config_set_cuda_stream(*mut GstStructure, *mut GstMiniObject);
    }
}

function_table! {
    /// Since 1.24.
    pub(super) struct WrapApi {
        fn gst_cuda_allocator_alloc_wrapped(
            *mut c_void,
            *mut GstObject,
            *mut GstMiniObject,
            *const gst_video::ffi::GstVideoInfo,
            u64,
            *mut c_void,
            unsafe extern "C" fn(*mut c_void),
        ) -> *mut GstMemory;
    }
}

pub(super) struct Api {
    pub core: CoreApi,
    pub streams: Option<StreamApi>,
    pub wrapping: Option<WrapApi>,
}

static API: Lazy<Result<Api>> = Lazy::new(|| {
    cuda::devices()?;
    let library = library::open(library::GSTCUDA)?;
    let core = CoreApi::load(library)
        .map_err(|symbol| error!(Unavailable, "libgstcuda lacks {symbol}. {REMEDY}"))?;
    // SAFETY: takes no arguments. It must succeed before any other call, which would abort otherwise.
    if unsafe { (core.gst_cuda_load_library)() } == glib::ffi::GFALSE {
        return Err(error!(
            Unavailable,
            "libgstcuda cannot use this NVIDIA driver. Update the driver"
        ));
    }
    // SAFETY: takes no arguments, and may be called more than once.
    unsafe { (core.gst_cuda_memory_init_once)() };
    let streams = StreamApi::load(library).ok();
    let wrapping = WrapApi::load(library).ok();
    Ok(Api {
        core,
        streams,
        wrapping,
    })
});

pub(super) fn api() -> Result<&'static Api> {
    API.as_ref().map_err(Error::clone)
}
