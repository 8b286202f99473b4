//! Pushes NVDEC's output surfaces downstream without a copy, and takes them back.

use std::sync::Arc;

use gst::prelude::*;
use gst_video::{VideoFrameFlags, VideoInfo, VideoMeta};
use parking_lot::Mutex;

use crate::driver::cuda::{Event, Plane, Stream};
use crate::driver::gstcuda::{self, Access, PoolStream};
use crate::error::{Result, error};
use crate::memory::{DeviceFrame, Exporter, Gpu, MemoryKind, Owner};

/// Keeps a surface valid and unchanged while it is downstream.
pub type SurfaceGuard = Owner;

/// Wraps surfaces as `GstCudaMemory`, with the context and stream of a source pad's CUDA pool.
pub struct SurfaceWrapper {
    gpu: Gpu,
    info: VideoInfo,
    stream: Option<PoolStream>,
}

impl SurfaceWrapper {
    /// Whether wrapped surfaces could go to the pad's peer: libgstcuda can wrap memory, and the peer takes CUDA
    /// caps.
    pub fn may_suit(pad: &gst::Pad) -> bool {
        let cuda = crate::memory::with_kinds(&gst::Caps::new_any(), &[MemoryKind::Cuda]);
        gstcuda::can_wrap() && !pad.peer_query_caps(Some(&cuda)).is_empty()
    }

    /// `pool` is the one that `exporter` chose.
    pub fn new(gpu: Gpu, exporter: &Exporter, pool: &gst::BufferPool) -> Option<Self> {
        (exporter.kind() == MemoryKind::Cuda && gstcuda::can_wrap()).then(|| Self {
            gpu,
            info: exporter.info().clone(),
            stream: PoolStream::of(pool),
        })
    }

    /// The layout of the planes, if they have one pitch and follow each other without a gap. Other plugins
    /// assume that of all CUDA memory.
    fn layout(&self, planes: &[Plane]) -> Option<VideoInfo> {
        let Plane { ptr, pitch, .. } = *planes.first()?;
        let (mut offsets, mut size) = (Vec::new(), 0);
        for plane in planes {
            if (plane.ptr, plane.pitch) != (ptr + size as u64, pitch) {
                return None;
            }
            offsets.push(size);
            size += pitch * plane.rows;
        }
        VideoInfo::builder(self.info.format(), self.info.width(), self.info.height())
            .offset(&offsets)
            .stride(&vec![pitch.try_into().ok()?; planes.len()])
            .size(size)
            .build()
            .ok()
    }
}

/// One surface. Its `GstMemory` is reused, since readers cache textures and NVENC registrations on it.
struct WrappedSurface {
    memory: gst::Memory,
    address: u64,
    layout: VideoInfo,
    wrapper: Arc<SurfaceWrapper>,
    /// Filled while the surface is downstream. The `GstMemory` holds this too, so a buffer can outlive the
    /// decoder.
    guard: Arc<Mutex<Option<SurfaceGuard>>>,
}

impl WrappedSurface {
    fn is_downstream(&self) -> bool {
        self.guard.lock().is_some()
    }

    fn is_shared(&self) -> bool {
        // SAFETY: the memory is alive, and the count is read atomically.
        unsafe {
            glib::ffi::g_atomic_int_get(&raw const (*self.memory.as_ptr()).mini_object.refcount) > 1
        }
    }

    fn buffer(&self) -> Result<gst::Buffer> {
        let (mut buffer, layout) = (gst::Buffer::new(), &self.layout);
        buffer.make_mut().append_memory(self.memory.clone());
        VideoMeta::add_full(
            buffer.make_mut(),
            VideoFrameFlags::empty(),
            layout.format(),
            layout.width(),
            layout.height(),
            layout.offset(),
            layout.stride(),
        )
        .map_err(|cause| error!(Device, "cannot describe a frame on the GPU: {cause}"))?;
        Ok(buffer)
    }

    /// Marks the memory's copy in system memory as stale, and gives the event at which its readers have
    /// finished.
    fn invalidate(&self) -> Result<Option<Event>> {
        let (buffer, context) = (self.buffer()?, self.wrapper.gpu.context());
        DeviceFrame::from_buffer(&buffer, &self.layout, Access::Write, context)
            .map(|(_, busy)| busy)
    }
}

/// The surfaces of one session that are, or have been, downstream. Drop it before the surfaces are freed.
pub struct WrappedSurfaces {
    max_downstream: usize,
    surfaces: Vec<WrappedSurface>,
}

impl WrappedSurfaces {
    pub fn new(max_downstream: usize) -> Self {
        Self {
            max_downstream,
            surfaces: Vec::new(),
        }
    }

    /// A buffer around the planes. `None` if too many surfaces are downstream, or if the layout is not that of
    /// a pool.
    ///
    /// # Safety
    /// The planes, with the padding of their last rows, must be valid while `guard` lives.
    pub unsafe fn wrap(
        &mut self,
        wrapper: &Arc<SurfaceWrapper>,
        planes: &[Plane],
        guard: SurfaceGuard,
    ) -> Result<Option<gst::Buffer>> {
        let downstream = self
            .surfaces
            .iter()
            .filter(|surface| surface.is_downstream())
            .count();
        let Some(layout) = (downstream < self.max_downstream)
            .then(|| wrapper.layout(planes))
            .flatten()
        else {
            return Ok(None);
        };
        let address = planes[0].ptr;
        let current = |surface: &WrappedSurface| {
            Arc::ptr_eq(&surface.wrapper, wrapper) && surface.layout == layout
        };
        self.surfaces
            .retain(|surface| surface.is_downstream() || current(surface));
        let known = self
            .surfaces
            .iter()
            .position(|surface| surface.address == address);
        if known.is_none() {
            let slot = Arc::default();
            let (stream, owner) = (wrapper.stream.as_ref(), Box::new(Arc::clone(&slot)));
            let surface = WrappedSurface {
                // SAFETY: the memory goes downstream only with a guard in its slot, and `reclaim` removes the
                // guard only when nobody else has the memory.
                memory: unsafe { wrapper.gpu.wrap(address, &layout, stream, owner) }?,
                address,
                layout,
                wrapper: Arc::clone(wrapper),
                guard: slot,
            };
            surface.invalidate()?;
            self.surfaces.push(surface);
        }
        let surface = &self.surfaces[known.unwrap_or(self.surfaces.len() - 1)];
        *surface.guard.lock() = Some(guard);
        surface.buffer().map(Some)
    }

    /// Drops the guards of the surfaces that downstream has released. Later work on `stream` may write them.
    pub fn reclaim(&mut self, stream: &Stream) -> Result<()> {
        for surface in self
            .surfaces
            .iter()
            .filter(|surface| surface.is_downstream() && !surface.is_shared())
        {
            surface
                .invalidate()?
                .iter()
                .try_for_each(|busy| stream.wait(busy))?;
            surface.guard.lock().take();
        }
        Ok(())
    }
}
