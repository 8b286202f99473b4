//! A `GstCudaMemory`: its device address, layout and pending work.

use std::mem::MaybeUninit;

use cudarc::driver::sys::CUstream;
use glib::translate::from_glib_none;

use super::Gpu;
use super::api::{Api, Streams, api};
use crate::driver::cuda::{Context, Event, Stream, null_stream_is_idle};
use crate::error;
use crate::error::Result;

const MAP_CUDA: u32 = 1 << 17;

/// The public head of the structure, which is the same in every version.
#[repr(C)]
struct Raw {
    memory: gst::ffi::GstMemory,
    context: *mut gst::ffi::GstObject,
    info: gst_video::ffi::GstVideoInfo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

impl Access {
    pub fn map_flags(self) -> gst::ffi::GstMapFlags {
        match self {
            Self::Read => gst::ffi::GST_MAP_READ,
            Self::Write => gst::ffi::GST_MAP_WRITE,
        }
    }
}

pub struct CudaMemory<'a> {
    api: &'static Api,
    memory: &'a gst::MemoryRef,
}

impl<'a> CudaMemory<'a> {
    /// The buffer's memory, if it has just one and that is CUDA memory.
    pub fn of(buffer: &'a gst::BufferRef) -> Option<Self> {
        let memory = (buffer.n_memory() == 1).then(|| buffer.peek_memory(0))?;
        // The name first, so that other buffers do not make us load the driver.
        let api = memory.is_type("gst.cuda.memory").then(api)?.ok()?;
        // SAFETY: the memory is alive.
        let genuine = unsafe { (api.core.gst_is_cuda_memory)(memory.as_mut_ptr()) };
        (genuine != glib::ffi::GFALSE).then_some(Self { api, memory })
    }

    fn raw(&self) -> *const Raw {
        self.memory.as_ptr().cast()
    }

    /// Offset and stride of each plane, for a buffer that has no video meta.
    pub fn layout(&self) -> ([usize; 4], [i32; 4]) {
        // SAFETY: `of` checked the type, and `info` never changes.
        unsafe { ((*self.raw()).info.offset, (*self.raw()).info.stride) }
    }

    /// The context that the memory belongs to: `likely` itself, if it is that.
    pub fn owner(&self, likely: &Context) -> Result<Context> {
        // SAFETY: `of` checked the type, and the memory holds a reference to its context.
        unsafe {
            let object = (*self.raw()).context;
            if (self.api.core.gst_cuda_context_get_handle)(object) == likely.raw() {
                return Ok(likely.clone());
            }
            Ok(Gpu::from_object(from_glib_none(object))?.context().clone())
        }
    }

    /// The stream that work on the memory is ordered on, or null.
    fn stream(&self) -> CUstream {
        let handle = |api: &Streams| {
            // SAFETY: the memory is alive and of the right type, and keeps its stream alive.
            unsafe {
                let stream = (api.gst_cuda_memory_get_stream)(self.memory.as_mut_ptr());
                (!stream.is_null()).then(|| (api.gst_cuda_stream_get_handle)(stream))
            }
        };
        self.api
            .streams
            .as_ref()
            .and_then(handle)
            .unwrap_or(std::ptr::null_mut())
    }

    /// Whether every user of the memory waits for work that is queued on `stream`.
    pub fn is_ordered_on(&self, stream: &Stream) -> bool {
        self.stream() == stream.raw()
    }

    /// The device address, and the event to wait for before using it, if others may have work queued on it.
    ///
    /// The address stays valid for the life of the memory.
    pub fn address(&self, access: Access, owner: &Context) -> Result<(u64, Option<Event>)> {
        self.address_for(access, owner, None)
    }

    /// The same for work on a known stream, which needs no event if it is the memory's own.
    pub fn address_for(
        &self,
        access: Access,
        owner: &Context,
        user: Option<&Stream>,
    ) -> Result<(u64, Option<Event>)> {
        let memory = self.memory.as_mut_ptr();
        let mut map = MaybeUninit::uninit();
        // SAFETY: the memory is alive and of the right type, the map is read only after it
        // succeeded, and the memory keeps its stream alive.
        unsafe {
            if gst::ffi::gst_memory_map(memory, map.as_mut_ptr(), access.map_flags() | MAP_CUDA)
                == glib::ffi::GFALSE
            {
                return Err(error!(
                    Device,
                    "cannot map CUDA memory; it may be locked by another element"
                ));
            }
            let address = map.assume_init_ref().data as u64;
            gst::ffi::gst_memory_unmap(memory, map.as_mut_ptr());
            let stream = self.stream();
            let foreign = user.is_none_or(|user| user.raw() != stream);
            // Memory without a stream is ordered on the NULL stream, which ours do not wait for. The
            // map may have queued an upload there, and PyTorch works there unless told otherwise.
            let busy = (foreign && (!stream.is_null() || !null_stream_is_idle(owner)?))
                .then(|| Event::record_on(owner, stream));
            Ok((address, busy.transpose()?))
        }
    }
}
