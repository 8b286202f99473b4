//! The output side of an element: fills a source pad's buffers from wherever the backend worked.

use std::any::Any;
use std::sync::Arc;

use gst::prelude::*;
use gst_video::{VideoFrameRef, VideoInfo, VideoMeta};

use super::copy_engine::{CopyEngine, QueuedWork};
use super::deferred_release::DeferredRelease;
use super::element_handle::ElementHandle;
use super::gl::copy_queue::{self, GlCopyRequest};
use super::gl::lazy;
use super::host::frame::HostFrame;
use super::layout::{check_planes, shape_mismatch};
use super::pool::config::{ActivePool, ScratchPool, caps_and_info};
use super::pool::output::PoolChooser;
use super::pool::pinned;
use super::{CAT, Contexts, DeviceFrame, MemoryKind, OwnedPlanes, Pending, shape};
use crate::driver::cuda::{Event, Plane, Stream};
use crate::driver::gstcuda::{Access, CudaMemory, PoolStream};
use crate::error::{Result, error};
use crate::trace::Metrics;

/// The output side of a source pad, for one set of caps. It may be shared between threads.
pub struct Exporter {
    element: ElementHandle,
    info: VideoInfo,
    kind: MemoryKind,
    takes_video_meta: bool,
    /// Exists if buffers may go downstream unfinished.
    deferred_release: Option<DeferredRelease>,
    pool: ActivePool,
    copy_engine: Option<CopyEngine>,
    host_scratch: ScratchPool,
}

impl Exporter {
    /// The body of `decide_allocation`: picks the pool, activates it and puts it first in the query.
    /// For a backend on the GPU, call [`Contexts::gpu`] first.
    pub fn new(
        contexts: &Contexts,
        element: &impl IsA<gst::Element>,
        metrics: &Metrics,
        query: &mut gst::query::Allocation,
    ) -> Result<Self> {
        Self::open(contexts, element, metrics, query, false)
    }

    /// Like [`Exporter::new`], for a converter or the deinterlacer. From
    /// GStreamer 1.24, CUDA buffers are then pushed as soon as their kernel is queued on the memory's stream.
    /// Waiting for each kernel would take longer than the kernel itself.
    pub fn ordered(
        contexts: &Contexts,
        element: &impl IsA<gst::Element>,
        metrics: &Metrics,
        query: &mut gst::query::Allocation,
    ) -> Result<Self> {
        Self::open(contexts, element, metrics, query, true)
    }

    fn open(
        contexts: &Contexts,
        element: &impl IsA<gst::Element>,
        metrics: &Metrics,
        query: &mut gst::query::Allocation,
        ordered: bool,
    ) -> Result<Self> {
        let (caps, info) = caps_and_info(query)?;
        let (kind, handle) = (
            MemoryKind::behind(&caps),
            contexts.element_handle(element, metrics),
        );
        let gpu = match kind {
            MemoryKind::Cuda => Some(contexts.gpu(element)?),
            _ => contexts.held_gpu(),
        };
        let takes_video_meta = query.find_allocation_meta::<VideoMeta>().is_some();
        let offered = query.allocation_pools().next().and_then(|(pool, ..)| pool);
        let (pool_stream, stream) = (gpu.as_ref())
            .filter(|_| ordered && kind == MemoryKind::Cuda)
            .and_then(|gpu| PoolStream::for_work(gpu, offered.as_ref(), &metrics.name()))
            .unzip();
        let chooser = PoolChooser {
            caps: &caps,
            info: &info,
            gpu: gpu.as_ref(),
            stream: pool_stream.as_ref(),
            element: &handle,
        };
        let pool = chooser.choose_pool(query, || contexts.gl(element))?;
        gst::debug!(
            CAT,
            obj = element.upcast_ref(),
            "{} output from a {}",
            kind.name(),
            pool.pool.type_()
        );
        metrics.set_memory_out(kind.name());
        let copy_engine = gpu
            .map(|gpu| CopyEngine::new(gpu, contexts.gl_copy_queue(), &handle, "out"))
            .transpose()?;
        Ok(Self {
            element: handle,
            info,
            kind,
            takes_video_meta,
            deferred_release: stream
                .map(|stream| DeferredRelease::new(&stream, element.upcast_ref())),
            pool,
            copy_engine,
            host_scratch: ScratchPool::default(),
        })
    }

    pub fn info(&self) -> &VideoInfo {
        &self.info
    }

    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// An output buffer. Where downstream's pool is limited this waits for one, so a thread that
    /// keeps frames in flight itself uses [`Exporter::try_acquire`] while it has any.
    pub fn acquire(&self) -> Result<gst::Buffer> {
        self.pool.acquire().inspect(|buffer| lazy::forget(buffer))
    }

    pub fn try_acquire(&self) -> Result<Option<gst::Buffer>> {
        Ok(self
            .pool
            .try_acquire()?
            .inspect(|buffer| lazy::forget(buffer)))
    }

    /// The frame that work on `stream` should write for `buffer`. That is the buffer itself if it is CUDA
    /// memory aligned for textures, and else a scratch frame. Pass both to [`Exporter::finish`] afterwards.
    pub fn target(&self, buffer: &gst::BufferRef, stream: &Stream) -> Result<DeviceFrame> {
        let own = CudaMemory::of(buffer).map(|_| self.writable(buffer, stream));
        match own.transpose()?.filter(DeviceFrame::is_aligned) {
            Some(target) => Ok(target),
            None => self.copy_engine()?.scratch(&self.info),
        }
    }

    /// Completes `buffer` with what the work queued on `stream` writes into `target`.
    pub fn finish(
        &self,
        target: DeviceFrame,
        buffer: gst::Buffer,
        stream: &Stream,
        frame: u64,
    ) -> Result<Pending> {
        if shape(target.info()) != shape(&self.info) {
            return Err(shape_mismatch());
        }
        let lazy = lazy::strides(&buffer, &self.info);
        let in_place = lazy.is_some() || target.lies_in(&buffer);
        if let Some(strides) = lazy {
            let copy_stream = self.copy_engine()?.stream();
            // SAFETY: the strides are this buffer's, for the target's format and size.
            unsafe { lazy::attach(&buffer, strides, target.clone(), copy_stream, &self.element) };
        }
        let mut pending = match in_place {
            true => Pending::new(
                Some(QueuedWork::on(stream, None)?),
                buffer,
                &self.element,
                frame,
            ),
            // SAFETY: the target has the negotiated format and size, and the result holds it.
            false => unsafe { self.deliver_planes(target.planes(), buffer, stream, frame) }?,
        };
        pending.hold(target);
        Ok(pending)
    }

    /// The stream that buffers are ordered on, if they may go downstream unfinished.
    pub fn stream(&self) -> Option<&Stream> {
        self.deferred_release.as_ref().map(DeferredRelease::stream)
    }

    /// Like [`Exporter::finish`], and holds `inputs`, which take `bytes` of memory, until the work has read
    /// them. On [`Exporter::stream`] the buffer may be pushed at once.
    pub fn finish_reading(
        &self,
        (inputs, bytes): (impl Any + Send, usize),
        target: DeviceFrame,
        buffer: gst::Buffer,
        stream: &Stream,
        frame: u64,
    ) -> Result<Pending> {
        if let Some(deferred_release) = self
            .deferred_release
            .as_ref()
            .filter(|deferred_release| deferred_release.stream() == stream)
            && target.lies_in(&buffer)
            && CudaMemory::of(&buffer).is_some_and(|memory| memory.is_ordered_on(stream))
        {
            deferred_release.keep(inputs, bytes.max(self.info.size()))?;
            return Ok(Pending::new(None, buffer, &self.element, frame));
        }
        let finished = self.finish(target.clone(), buffer, stream, frame);
        let mut pending = finished.inspect_err(|_| _ = stream.synchronize())?;
        pending.hold(inputs);
        Ok(pending)
    }

    /// Sleeps until the buffers that were pushed unfinished are complete, and their inputs are released.
    pub fn settle(&self) -> Result<()> {
        self.deferred_release
            .iter()
            .try_for_each(DeferredRelease::settle)
    }

    /// Copies a picture of the negotiated format and size into `buffer`, after the work queued on
    /// `stream`. The planes need no alignment. The result holds their owner until the copy has ended.
    pub fn deliver(
        &self,
        source: OwnedPlanes,
        buffer: gst::Buffer,
        stream: &Stream,
        frame: u64,
    ) -> Result<Pending> {
        let (planes, owner) = source.into_parts();
        // SAFETY: the result holds the planes' owner.
        let pending = unsafe { self.deliver_planes(&planes, buffer, stream, frame) }?;
        Ok(pending.reading_from(owner))
    }

    /// Like [`Exporter::deliver`], for a caller that keeps the planes valid by other means. After an
    /// error nothing reads them.
    ///
    /// # Safety
    /// The planes must stay valid until the result has been waited for or dropped. If `buffer` is CUDA
    /// memory they are read on `stream` only, so later work on that stream may reuse them.
    pub unsafe fn deliver_planes(
        &self,
        planes: &[Plane],
        buffer: gst::Buffer,
        stream: &Stream,
        frame: u64,
    ) -> Result<Pending> {
        check_planes(planes, &self.info)?;
        let target = match CudaMemory::of(&buffer) {
            Some(_) => self.writable(&buffer, stream)?,
            None if lazy::strides(&buffer, &self.info).is_some() => {
                self.copy_engine()?.scratch(&self.info)?
            }
            None => {
                let after = Some(stream.record()?);
                // SAFETY: the planes are large enough, and the caller keeps them valid.
                return unsafe { self.deliver_to_gl_or_host(planes, after, buffer, frame) };
            }
        };
        let synchronize = |_: &_| _ = stream.synchronize();
        // SAFETY: the planes are large enough, and the caller keeps them valid. The result holds the
        // target, and an error waits for the stream.
        unsafe {
            self.copy_engine()?
                .copy(planes, target.planes(), stream, frame)
        }
        .inspect_err(synchronize)?;
        self.finish(target, buffer, stream, frame)
            .inspect_err(synchronize)
    }

    /// A buffer of system memory for a backend on the CPU to draw in, and then to [`Exporter::transfer`].
    pub fn acquire_host(&self) -> Result<gst::Buffer> {
        match (self.kind, &self.copy_engine) {
            (MemoryKind::System, _) => self.acquire(),
            (MemoryKind::Cuda, Some(copy_engine)) => self.host_scratch.acquire(&self.info, || {
                pinned::new_pool(copy_engine.context(), &self.element)
            }),
            _ => self
                .host_scratch
                .acquire(&self.info, || gst_video::VideoBufferPool::new().upcast()),
        }
    }

    /// A buffer from [`Exporter::acquire_host`] in which `draw` has drawn.
    pub fn draw_on_host(
        &self,
        draw: impl FnOnce(&mut VideoFrameRef<&mut gst::BufferRef>) -> Result<()>,
    ) -> Result<gst::Buffer> {
        let mut buffer = self.acquire_host()?;
        let mut frame = VideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), &self.info)
            .map_err(|cause| error!(Device, "cannot write to an output buffer: {cause}"))?;
        draw(&mut frame)?;
        drop(frame);
        Ok(buffer)
    }

    /// Whether downstream can take `buffer` as it is.
    pub fn passes(&self, buffer: &gst::BufferRef) -> bool {
        let plain = |meta: &VideoMeta| {
            meta.offset() == self.info.offset() && meta.stride() == self.info.stride()
        };
        match (self.kind, CudaMemory::of(buffer), &self.copy_engine) {
            (MemoryKind::Cuda, Some(memory), Some(copy_engine)) => memory
                .owner(copy_engine.context())
                .is_ok_and(|owner| owner == *copy_engine.context()),
            (kind, ..) if kind != MemoryKind::of_buffer(buffer) => false,
            (MemoryKind::System, ..) => {
                self.takes_video_meta || buffer.meta::<VideoMeta>().is_none_or(|meta| plain(&meta))
            }
            _ => true,
        }
    }

    /// Moves a buffer of any kind, of the negotiated format and size, to the negotiated kind. The
    /// result is the buffer itself if it [passes](Exporter::passes), and otherwise has none of its
    /// timestamps, flags or metas.
    pub fn transfer(&self, source: gst::Buffer, frame: u64) -> Result<Pending> {
        if self.passes(&source) {
            return Ok(Pending::new(None, source, &self.element, frame));
        }
        let buffer = self.acquire()?;
        if CudaMemory::of(&buffer).is_some() {
            let copy_engine = self.copy_engine()?;
            let (target, busy) = DeviceFrame::from_buffer(
                &buffer,
                &self.info,
                Access::Write,
                copy_engine.context(),
            )?;
            // SAFETY: the target lies in `buffer`, which the result drops after the work.
            let work =
                unsafe { copy_engine.fill(target.planes(), busy, &source, &self.info, frame) }?;
            return Ok(Pending::new(Some(work), buffer, &self.element, frame));
        }
        if let (Some(_), Some(copy_engine)) = (CudaMemory::of(&source), &self.copy_engine) {
            let (mut from, mut after) =
                DeviceFrame::from_buffer(&source, &self.info, Access::Read, copy_engine.context())?;
            if from.context() != copy_engine.context() {
                let near = copy_engine.scratch(&self.info)?;
                // SAFETY: `near` is a frame of this size. It holds the work, and drops that before its buffer.
                let work =
                    unsafe { copy_engine.fill(near.planes(), None, &source, &self.info, frame) }?;
                (from, after) = (
                    near.holding(Arc::new(work)),
                    Some(copy_engine.stream().record()?),
                );
            }
            // SAFETY: `from` is a frame of this size, and the result holds it.
            let mut pending =
                unsafe { self.deliver_to_gl_or_host(from.planes(), after, buffer, frame) }?;
            pending.hold((from, source));
            return Ok(pending);
        }
        copy_queue::wait_for_gl(&source);
        let mut destination = HostFrame::map(buffer, &self.info, Access::Write)?;
        destination.copy_from(&HostFrame::map(source, &self.info, Access::Read)?);
        Ok(Pending::new(
            None,
            destination.into_buffer(),
            &self.element,
            frame,
        ))
    }

    /// # Safety
    /// `planes` must hold a frame of the negotiated format and size until the result is dropped.
    unsafe fn deliver_to_gl_or_host(
        &self,
        planes: &[Plane],
        after: Option<Event>,
        buffer: gst::Buffer,
        frame: u64,
    ) -> Result<Pending> {
        let copy_engine = self.copy_engine()?;
        if self.kind == MemoryKind::Gl
            && let Some(textures) = copy_engine.textures(&buffer, &self.info, frame)
        {
            let request = GlCopyRequest {
                buffer: buffer.clone(),
                textures,
                access: Access::Write,
                planes: planes.to_vec(),
                after,
                frame,
            };
            // SAFETY: the result holds the work, and the caller keeps the planes valid as long.
            let work = unsafe { copy_engine.queue_gl(request) }?;
            return Ok(Pending::new(Some(work), buffer, &self.element, frame));
        }
        // SAFETY: as above.
        let download =
            unsafe { copy_engine.download(planes, after.as_ref(), buffer, &self.info, frame) }?;
        Ok(Pending::downloading(download, &self.element, frame))
    }

    fn writable(&self, buffer: &gst::BufferRef, stream: &Stream) -> Result<DeviceFrame> {
        let (target, pending) = DeviceFrame::from_buffer_on(
            buffer,
            &self.info,
            Access::Write,
            self.copy_engine()?.context(),
            Some(stream),
        )?;
        pending.order_before(stream)?;
        Ok(target)
    }

    fn copy_engine(&self) -> Result<&CopyEngine> {
        self.copy_engine
            .as_ref()
            .ok_or_else(|| error!(Unavailable, "the element has no GPU"))
    }
}
