//! A `GstCudaMemory`: its device address, layout and pending work.

use std::mem::MaybeUninit;

use cudarc::driver::sys::CUstream;
use glib::translate::from_glib_none;

use super::Gpu;
use super::api::{Api, StreamApi, api};
use crate::driver::cuda::{Context, Event, Stream};
use crate::error::{Result, error};

pub const CUDA_MEMORY_TYPE: &str = "gst.cuda.memory";
const MAP_CUDA: u32 = 1 << 17;

/// The public fields of `GstCudaMemory`, which are the same in every version.
#[repr(C)]
struct RawCudaMemory {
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

/// Work that other elements may have queued on a memory, and that has to run before ours.
pub enum PendingWork {
    None,
    Until(Event),
    /// Memory without a stream is ordered on the NULL stream. Mapping may queue an upload there,
    /// and PyTorch works there unless told otherwise.
    OnNullStream,
}

impl PendingWork {
    /// Makes later work on `stream` wait for it. The stream is of the memory's context.
    pub fn order_before(&self, stream: &Stream) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::Until(event) => stream.wait(event),
            Self::OnNullStream => stream.wait_for_null_stream(),
        }
    }

    /// The event at which it is done, for memory of `owner`. None if it is done already.
    pub fn into_event(self, owner: &Context) -> Result<Option<Event>> {
        match self {
            Self::None => Ok(None),
            Self::Until(event) => Ok(Some(event)),
            Self::OnNullStream => Event::after_null_stream(owner),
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
        // The type's name is checked first, so that other kinds of buffer do not load the driver.
        let api = memory.is_type(CUDA_MEMORY_TYPE).then(api)?.ok()?;
        // SAFETY: the memory is alive.
        let genuine = unsafe { (api.core.gst_is_cuda_memory)(memory.as_mut_ptr()) };
        (genuine != glib::ffi::GFALSE).then_some(Self { api, memory })
    }

    fn raw(&self) -> *const RawCudaMemory {
        self.memory.as_ptr().cast()
    }

    /// Offset and stride of each plane, for a buffer that has no video meta.
    pub fn layout(&self) -> ([usize; 4], [i32; 4]) {
        // SAFETY: `of` checked the type, and `info` never changes.
        unsafe { ((*self.raw()).info.offset, (*self.raw()).info.stride) }
    }

    /// The context that the memory belongs to. If that is `likely`, no lookup is needed.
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
        let handle = |api: &StreamApi| {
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
    #[cfg(feature = "_testing")]
    pub fn address(&self, access: Access, owner: &Context) -> Result<(u64, Option<Event>)> {
        let (address, pending) = self.address_for(access, owner, None)?;
        Ok((address, pending.into_event(owner)?))
    }

    /// The device address, and the work to wait for. There is none if the memory is ordered on the stream
    /// `user`.
    pub fn address_for(
        &self,
        access: Access,
        owner: &Context,
        user: Option<&Stream>,
    ) -> Result<(u64, PendingWork)> {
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
            let pending = match self.stream() {
                stream if stream.is_null() => PendingWork::OnNullStream,
                stream if user.is_some_and(|user| user.raw() == stream) => PendingWork::None,
                stream => PendingWork::Until(Event::record_on(owner, stream)?),
            };
            Ok((address, pending))
        }
    }
}
