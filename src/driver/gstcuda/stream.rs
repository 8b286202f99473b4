//! A `GstCudaStream`: the stream that the memory of a pool is ordered on, from GStreamer 1.24.

use glib::translate::from_glib_full;
use gst::prelude::*;

use super::Gpu;
use super::api::{StreamApi, api};
use crate::driver::cuda::Stream;

pub struct PoolStream {
    api: &'static StreamApi,
    object: gst::MiniObject,
}

impl PoolStream {
    /// The stream in the pool's configuration, on which downstream reads the pool's buffers.
    pub fn of(pool: &gst::BufferPool) -> Option<Self> {
        let (api, config) = (api().ok()?.streams.as_ref()?, pool.config());
        // SAFETY: the call only reads the structure, and returns a new reference or null.
        let object: Option<_> = unsafe {
            from_glib_full((api.gst_buffer_pool_config_get_cuda_stream)(
                config.as_mut_ptr(),
            ))
        };
        object.map(|object| Self { api, object })
    }

    /// The stream of the `offered` pool, or else a new one, together with a [`Stream`] for queueing work on it.
    /// `None` before GStreamer 1.24, or if libgstcuda cannot make a stream.
    pub fn for_work(
        gpu: &Gpu,
        offered: Option<&gst::BufferPool>,
        name: &str,
    ) -> Option<(Self, Stream)> {
        let api = api().ok()?.streams.as_ref()?;
        let object = match offered
            .filter(|pool| gpu.owns_pool(pool))
            .and_then(Self::of)
        {
            Some(theirs) => Some(theirs.object),
            // SAFETY: the object is a GstCudaContext, and the call returns a new reference or null.
            None => unsafe { from_glib_full((api.gst_cuda_stream_new)(gpu.object.as_ptr())) },
        }?;
        // SAFETY: a pool's stream is of the pool's context, and the object keeps its handle alive.
        let stream = unsafe {
            let raw = (api.gst_cuda_stream_get_handle)(object.as_mut_ptr());
            Stream::adopt(raw, gpu.context(), name, object.clone())
        };
        Some((Self { api, object }, stream))
    }

    pub(super) fn raw(&self) -> *mut gst::ffi::GstMiniObject {
        self.object.as_mut_ptr()
    }

    /// Gives the stream to the memory of a `GstCudaBufferPool` of the same context.
    pub fn configure(&self, config: &mut gst::BufferPoolConfigRef) {
        // SAFETY: both are alive, and the call takes a reference of its own.
        unsafe {
            (self.api.gst_buffer_pool_config_set_cuda_stream)(config.as_mut_ptr(), self.raw())
        }
    }
}
