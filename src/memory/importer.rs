//! The input side of an element: the pool that a sink pad offers, and bringing any buffer to a backend.

use std::sync::{Arc, Weak};

use gst::prelude::*;
use gst_video::video_frame::Readable;
use gst_video::{VideoFrame, VideoInfo};
use parking_lot::Mutex;

use super::copy_engine::{CopyEngine, QueuedWork};
use super::element_handle::ElementHandle;
use super::gl::{copy_queue, lazy};
use super::host::frame::unmappable;
use super::layout::{check_planes, picture_bytes, planes_of};
use super::pool::config::{GL_SYNC_META, PoolRequest, ScratchPool, VIDEO_META, caps_and_info};
use super::pool::pinned;
use super::{Contexts, DeviceFrame, MemoryKind, OwnedPlanes};
use crate::driver::cuda::Stream;
use crate::driver::gstcuda::{CudaMemory, PendingWork};
use crate::error::{Result, error};
use crate::trace::{CopyRoute, Metrics, Stage};

/// Buffers that a pad holds at most for copies under way.
const HELD_FOR_COPIES: u32 = 2;

/// The copy that fills a frame. It holds the source buffer until it is taken out.
type InputCopy = Mutex<Option<QueuedWork>>;

/// The input side of one sink pad.
pub struct Importer {
    element: ElementHandle,
    copy_engine: Option<CopyEngine>,
    previous: Mutex<Weak<InputCopy>>,
    work_frames: ScratchPool,
}

impl Importer {
    /// For a backend on the GPU, call [`Contexts::gpu`] first. Otherwise only [`Importer::to_host`] works.
    pub fn new(
        contexts: &Contexts,
        element: &impl IsA<gst::Element>,
        metrics: &Metrics,
    ) -> Result<Self> {
        let element = contexts.element_handle(element, metrics);
        let copy_engine = contexts
            .held_gpu()
            .map(|gpu| CopyEngine::new(gpu, contexts.gl_copy_queue(), &element, "in"));
        Ok(Self {
            copy_engine: copy_engine.transpose()?,
            element,
            previous: Mutex::default(),
            work_frames: ScratchPool::default(),
        })
    }

    /// Answers an allocation query with the pool that is fastest to read from: pinned, GL or CUDA.
    /// `held` is how many buffers the element keeps at most for its own purposes.
    pub fn propose_allocation(
        &self,
        contexts: &Contexts,
        query: &mut gst::query::Allocation,
        held: u32,
    ) -> Result<()> {
        let ((caps, info), need_pool) = (caps_and_info(query)?, query.get_owned().1);
        let kind = MemoryKind::of_caps(&caps);
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        if kind == MemoryKind::Gl {
            query.add_allocation_meta::<gst_gl::GLSyncMeta>(None);
        }
        let mut allocator = None;
        let pool = match (kind, &self.copy_engine, self.element.upgrade()) {
            _ if !need_pool => None,
            (MemoryKind::System, Some(copy_engine), _) => Some((
                pinned::new_pool(copy_engine.context(), &self.element),
                &[][..],
            )),
            (MemoryKind::Cuda, Some(copy_engine), _) => {
                Some((copy_engine.gpu.new_pool(), &[VIDEO_META][..]))
            }
            (MemoryKind::Gl, copy_engine, Some(element)) => {
                let gl = contexts.gl(&element)?;
                allocator = copy_engine.as_ref().and_then(|_| lazy::new_allocator(&gl));
                Some((
                    gst_gl::GLBufferPool::new(&gl).upcast(),
                    &[VIDEO_META, GL_SYNC_META][..],
                ))
            }
            _ => None,
        };
        let size = match &pool {
            Some((pool, options)) => PoolRequest {
                extras: &|config| {
                    if kind == MemoryKind::Cuda {
                        // An application can make this the default, and NVENC cannot register such memory.
                        config.set("cuda-stream-ordered-alloc", false);
                    }
                    allocator
                        .iter()
                        .for_each(|allocator| config.set_allocator(Some(allocator), None))
                },
                ..PoolRequest::unlimited(&caps, &info, options)
            }
            .apply(pool)?,
            None => info.size() as u32,
        };
        query.add_allocation_pool(
            pool.as_ref().map(|(pool, _)| pool),
            size,
            held + HELD_FOR_COPIES,
            0,
        );
        Ok(())
    }

    /// The buffer as planes that work queued on `stream` from now on can read, aligned for textures.
    pub fn to_device(
        &self,
        buffer: &gst::Buffer,
        info: &VideoInfo,
        stream: &Stream,
        frame: u64,
    ) -> Result<DeviceFrame> {
        self.fetch(buffer, info, frame)?.ready_on(stream)
    }

    /// Queues the copy to the GPU, if one is needed; [`Incoming::ready_on`] comes next. GL buffers that are
    /// fetched before any of them is made ready, on any pads of the element, share one dispatch to the GL
    /// thread.
    pub fn fetch(&self, buffer: &gst::Buffer, info: &VideoInfo, frame: u64) -> Result<Incoming> {
        let copy_engine = self.copy_engine()?;
        self.element
            .metrics
            .set_memory_in(MemoryKind::of_buffer(buffer).name());
        let element = self.element.clone();
        if let Some((frame, pending)) = copy_engine.in_place(buffer, info)? {
            return Ok(Incoming {
                copy: None,
                awaits_gl: false,
                frame,
                pending,
                element,
            });
        }
        let target = copy_engine.scratch(info)?;
        // SAFETY: the target is a frame of `info`, and everything that holds the copy holds it too.
        let work = unsafe { copy_engine.fill(target.planes(), None, buffer, info, frame) }?;
        let awaits_gl = matches!(work, QueuedWork::Gl(_));
        let copy = Arc::new(Mutex::new(Some(work)));
        // The element may hold the previous frame for long, but its source buffer has to go back to upstream's
        // pool.
        let previous = std::mem::replace(&mut *self.previous.lock(), Arc::downgrade(&copy));
        if let Some(previous) = previous.upgrade() {
            release_source(&previous);
        }
        Ok(Incoming {
            copy: Some(copy),
            awaits_gl,
            frame: target,
            pending: PendingWork::None,
            element,
        })
    }

    /// A copy of `source`, aligned for textures, made after the work queued on `stream`.
    pub fn copy_planes(
        &self,
        source: OwnedPlanes,
        info: &VideoInfo,
        stream: &Stream,
        frame: u64,
    ) -> Result<Incoming> {
        let (copy_engine, (planes, owner)) = (self.copy_engine()?, source.into_parts());
        check_planes(&planes, info)?;
        let target = copy_engine.scratch(info)?;
        // SAFETY: both ends hold a frame of `info`. The work holds the source, and is dropped, which
        // waits for the stream, before the target.
        let queued = unsafe { copy_engine.copy(&planes, target.planes(), stream, frame) };
        let work = QueuedWork::on(stream, Some(owner))?;
        queued.map(|()| Incoming {
            copy: Some(Arc::new(Mutex::new(Some(work)))),
            awaits_gl: false,
            frame: target,
            pending: PendingWork::None,
            element: self.element.clone(),
        })
    }

    /// A recycled frame with undefined contents, aligned for textures like those of [`Importer::to_device`].
    pub fn scratch_frame(&self, info: &VideoInfo) -> Result<DeviceFrame> {
        self.copy_engine()?.scratch(info)
    }

    /// A recycled frame with undefined contents, for a backend that converts its input before using it.
    /// Its planes follow each other without a gap, as NVENC needs.
    pub fn work_frame(&self, info: &VideoInfo) -> Result<DeviceFrame> {
        Ok(self
            .copy_engine()?
            .frame_from(&self.work_frames, info)?
            .packed())
    }

    fn copy_engine(&self) -> Result<&CopyEngine> {
        self.copy_engine
            .as_ref()
            .ok_or_else(|| error!(Unavailable, "the element has no GPU"))
    }

    /// The buffer mapped for a backend on the CPU.
    pub fn to_host(
        &self,
        buffer: &gst::Buffer,
        info: &VideoInfo,
        frame: u64,
    ) -> Result<VideoFrame<Readable>> {
        let metrics = &self.element.metrics;
        metrics.set_memory_in(MemoryKind::of_buffer(buffer).name());
        let bytes = picture_bytes(&planes_of(buffer, info, (info.offset(), info.stride()))?);
        // Mapping CUDA memory downloads it into pinned memory of its own.
        let _span = CudaMemory::of(buffer).map(|_| {
            metrics.count_copy(CopyRoute::DeviceToHostPinned, bytes);
            metrics.span(Stage::Download, frame).bytes(bytes)
        });
        copy_queue::wait_for_gl(buffer);
        VideoFrame::from_buffer_readable(buffer.clone(), info).map_err(|buffer| unmappable(&buffer))
    }
}

/// Waits for the copy and releases its source buffer. An unfinished GL copy is left alone, so that later frames
/// can join its dispatch.
fn release_source(copy: &InputCopy) {
    if let Some(mut work) = copy.try_lock() {
        work.take_if(|work| !matches!(work, QueuedWork::Gl(copy) if !copy.is_done()));
    }
}

/// A frame whose copy to the GPU, if it needs one, has been queued.
pub struct Incoming {
    // First, so that the copy ends before its frame is dropped.
    copy: Option<Arc<InputCopy>>,
    awaits_gl: bool,
    frame: DeviceFrame,
    pending: PendingWork,
    element: ElementHandle,
}

impl Incoming {
    /// Whether [`Incoming::ready_on`] dispatches to the GL thread, unless the copy is issued with another
    /// frame's first.
    pub fn awaits_gl(&self) -> bool {
        self.awaits_gl
    }

    /// Makes later work on `stream` wait for the frame's copy. For a GL frame the calling thread waits instead.
    pub fn ready_on(&self, stream: &Stream) -> Result<DeviceFrame> {
        self.pending.order_before(stream)?;
        let Some(copy) = &self.copy else {
            return Ok(self.frame.clone());
        };
        if let Some(work) = &*copy.lock() {
            let done = work.event(&self.element)?;
            match work {
                // A CUDA stream that waits for GL would hold the GPU, and so block GL, for its whole time slice
                // of 2 ms.
                QueuedWork::Gl(_) => done.wait(),
                _ => stream.wait(&done),
            }?;
        }
        Ok(self.frame.clone().holding(copy.clone()))
    }
}
