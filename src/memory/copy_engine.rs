//! One pad's copies to and from the GPU, on a stream of their own so that they overlap with kernels.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gst_video::VideoInfo;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::element_handle::ElementHandle;
use super::gl::copy_queue::{self, GlCopy, GlCopyQueue, GlCopyRequest, RegisteredTextures};
use super::gl::lazy;
use super::host::frame::HostFrame;
use super::host::registration::PinRequest;
use super::host::staging::Staging;
use super::layout::{check_planes, picture_bytes, plane_size};
use super::pool::config::ScratchPool;
use super::pool::pinned;
use super::{DeviceFrame, Gpu, MemoryKind, Owner};
use crate::driver::cuda::{Context, DeviceBuffer, Event, Plane, Stream};
use crate::driver::gstcuda::{Access, PendingWork};
use crate::error::Result;
use crate::trace::{CopyRoute, Stage};

/// `GST_NVCODEC_INTEGRATED=on` makes kernels read pinned buffers in place on any GPU, as on an integrated one.
static FORCE_INTEGRATED: Lazy<bool> =
    Lazy::new(|| std::env::var_os("GST_NVCODEC_INTEGRATED").is_some_and(|value| value == "on"));

/// Queued GPU work, with the memory that it reads. Dropping it waits for the work.
pub(super) enum QueuedWork {
    Stream {
        done: Arc<Event>,
        _held: Option<Owner>,
    },
    Gl(GlCopy),
}

impl QueuedWork {
    /// Everything queued on `stream` so far.
    pub fn on(stream: &Stream, held: Option<Owner>) -> Result<Self> {
        let done = stream.record()?;
        Ok(Self::Stream {
            done: Arc::new(done),
            _held: held,
        })
    }

    pub fn event(&self, element: &ElementHandle) -> Result<Arc<Event>> {
        match self {
            Self::Stream { done, .. } => Ok(done.clone()),
            Self::Gl(copy) => copy.issue(&element.metrics),
        }
    }
}

impl Drop for QueuedWork {
    fn drop(&mut self) {
        if let Self::Stream { done, .. } = self {
            let _ = done.wait();
        }
    }
}

/// A queued download. If the destination is pageable, the GPU writes to the pinned `staging` frame instead.
pub(super) struct Download {
    pub work: QueuedWork,
    pub staging: Option<HostFrame>,
    pub destination: HostFrame,
}

pub(super) struct CopyEngine {
    pub gpu: Gpu,
    element: ElementHandle,
    stream: Stream,
    engine_id: u64,
    gl_copy_queue: Arc<GlCopyQueue>,
    staging: Mutex<Staging>,
    device_scratch: ScratchPool,
    host_scratch: ScratchPool,
    peer_staging: Mutex<Option<DeviceBuffer>>,
}

impl CopyEngine {
    pub fn new(
        gpu: Gpu,
        gl_copy_queue: Arc<GlCopyQueue>,
        element: &ElementHandle,
        direction: &str,
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            stream: Stream::new(
                gpu.context(),
                &format!("{} {direction}", element.metrics.name()),
            )?,
            gpu,
            element: element.clone(),
            engine_id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            gl_copy_queue,
            staging: Mutex::default(),
            device_scratch: ScratchPool::default(),
            host_scratch: ScratchPool::default(),
            peer_staging: Mutex::default(),
        })
    }

    pub fn context(&self) -> &Context {
        self.gpu.context()
    }

    /// A frame from this pad's own pool, with undefined contents.
    pub fn scratch(&self, info: &VideoInfo) -> Result<DeviceFrame> {
        self.frame_from(&self.device_scratch, info)
    }

    pub fn frame_from(&self, pool: &ScratchPool, info: &VideoInfo) -> Result<DeviceFrame> {
        let allocated = super::layout::allocatable(info)?;
        let buffer = pool.acquire(&allocated, || self.gpu.new_pool())?;
        let (frame, _) =
            DeviceFrame::from_buffer_on(&buffer, &allocated, Access::Write, self.context(), None)?;
        let memory = super::device_frame::first_memory(&buffer);
        let planes = frame.planes().iter().enumerate().map(|(index, &plane)| {
            let (row_bytes, rows) = plane_size(info, index);
            Plane {
                row_bytes,
                rows,
                ..plane
            }
        });
        check_planes(frame.planes(), info)?;
        // SAFETY: each plane is a part of one in `memory`, as checked above.
        let frame =
            unsafe { DeviceFrame::new(info, planes.collect(), self.context().clone(), memory) };
        Ok(frame.holding(Arc::new(buffer)))
    }

    /// The frame without a copy, if kernels can read it where it is, and the work that they have to wait for.
    pub fn in_place(
        &self,
        buffer: &gst::Buffer,
        info: &VideoInfo,
    ) -> Result<Option<(DeviceFrame, PendingWork)>> {
        let found = match MemoryKind::of_buffer(buffer) {
            MemoryKind::Cuda => {
                let (frame, pending) =
                    DeviceFrame::from_buffer_on(buffer, info, Access::Read, self.context(), None)?;
                Some((frame.holding(Arc::new(buffer.clone())), pending))
            }
            MemoryKind::Gl => lazy::frame_in(buffer, info).map(|frame| (frame, PendingWork::None)),
            MemoryKind::System if self.context().device().integrated || *FORCE_INTEGRATED => self
                .host_in_place(HostFrame::map(buffer.clone(), info, Access::Read)?, info)
                .map(|frame| (frame, PendingWork::None)),
            _ => None,
        };
        Ok(found.filter(|(frame, _)| frame.context() == self.context() && frame.is_aligned()))
    }

    fn host_in_place(&self, host: HostFrame, info: &VideoInfo) -> Option<DeviceFrame> {
        let memories = host.memories();
        if !memories
            .iter()
            .all(|(memory, _)| super::host::registration::is_pinned(memory))
        {
            return None;
        }
        let planes = host.planes().zip(host.sizes()).map(|(plane, size)| {
            let ptr = self.context().device_address(plane.ptr).ok()?;
            Some(Plane {
                ptr,
                pitch: plane.pitch,
                ..*size
            })
        });
        let (planes, memory) = (planes.collect::<Option<_>>()?, host.first_memory()?);
        // SAFETY: the planes are those of `host`, which is pinned and which the frame holds.
        let frame = unsafe { DeviceFrame::new(info, planes, self.context().clone(), memory) };
        Some(frame.holding(Arc::new(host)))
    }

    /// Queues a copy of a buffer of any kind into `planes`, once `after` has completed.
    ///
    /// # Safety
    /// `planes` must be those of a frame of `info`, and stay valid until the result is dropped.
    pub unsafe fn fill(
        &self,
        planes: &[Plane],
        after: Option<Event>,
        source: &gst::Buffer,
        info: &VideoInfo,
        frame: u64,
    ) -> Result<QueuedWork> {
        let kind = MemoryKind::of_buffer(source);
        let on_device = match kind {
            MemoryKind::Cuda => Some(DeviceFrame::from_buffer(
                source,
                info,
                Access::Read,
                self.context(),
            )?),
            MemoryKind::Gl => lazy::frame_in(source, info).map(|frame| (frame, None)),
            MemoryKind::System => None,
        };
        if kind == MemoryKind::Gl
            && on_device.is_none()
            && let Some(textures) = self.textures(source, info, frame)
        {
            let request = GlCopyRequest {
                buffer: source.clone(),
                textures,
                access: Access::Read,
                planes: planes.to_vec(),
                after,
                frame,
            };
            // SAFETY: the caller keeps the planes valid.
            return unsafe { self.queue_gl(request) };
        }
        after.iter().try_for_each(|event| self.stream.wait(event))?;
        if let Some((from, busy)) = on_device {
            busy.iter().try_for_each(|event| self.stream.wait(event))?;
            // SAFETY: both ends are frames of `info`. The work holds the source, and the caller the planes.
            let queued = unsafe {
                match from.context() == self.context() {
                    true => self.copy(from.planes(), planes, &self.stream, frame),
                    false => self.copy_from_peer(&from, planes, frame),
                }
            };
            let work = QueuedWork::on(&self.stream, Some(Arc::new((from, source.clone()))));
            return queued.and(work);
        }
        copy_queue::wait_for_gl(source);
        let source = HostFrame::map(source.clone(), info, Access::Read)?;
        // SAFETY: the source is a frame of `info`, and the caller keeps the planes valid.
        unsafe { self.upload(source, planes, frame) }
    }

    /// # Safety
    /// `planes` must have the sizes of the source's, and stay valid until the result is dropped.
    unsafe fn upload(&self, source: HostFrame, planes: &[Plane], frame: u64) -> Result<QueuedWork> {
        let (metrics, bytes) = (&self.element.metrics, picture_bytes(planes));
        let pinned = source.pin_if_reused(&self.pin_request(frame));
        metrics.count_copy(
            if pinned {
                CopyRoute::HostToDevicePinned
            } else {
                CopyRoute::HostToDeviceStaged
            },
            bytes,
        );
        let _span = metrics.span(Stage::Upload, frame).bytes(bytes);
        let _timed = self.stream.timed(metrics, Stage::Upload, frame);
        if !pinned {
            let _span = metrics.span(Stage::Staging, frame).bytes(bytes);
            let mut staging = self.staging.lock();
            // SAFETY: the caller keeps the planes until the work is dropped, which waits for the stream.
            let staged = unsafe { staging.upload(&source, planes, &self.stream, &self.element) };
            if staged.inspect_err(|_| _ = self.stream.synchronize())? {
                return QueuedWork::on(&self.stream, None);
            }
        }
        // SAFETY: the work holds the source until the copies end, and the caller holds the planes.
        let queued = source
            .copies(planes)
            .into_iter()
            .try_for_each(|(from, to)| unsafe { self.stream.upload(from, to) });
        let work = QueuedWork::on(&self.stream, Some(Arc::new(source)));
        queued.and(work)
    }

    /// Queues a copy within this context on `stream`.
    ///
    /// # Safety
    /// No plane of `from` may be smaller than that of `to`. Both must stay valid until the stream has
    /// passed the copy, even after an error, since the first planes may have been queued.
    pub unsafe fn copy(
        &self,
        from: &[Plane],
        to: &[Plane],
        stream: &Stream,
        frame: u64,
    ) -> Result<()> {
        let _span = self.element.metrics.span(Stage::DeviceCopy, frame);
        let _timed = stream.timed(&self.element.metrics, Stage::DeviceCopy, frame);
        self.element
            .metrics
            .count_copy(CopyRoute::DeviceToDevice, picture_bytes(to));
        // SAFETY: the caller guarantees the sizes, and keeps both ends valid.
        from.iter()
            .zip(to)
            .try_for_each(|(&from, &to)| unsafe { stream.copy(from, to) })
    }

    /// Copies from another context. The driver has only linear copies between contexts, so a plane of
    /// another pitch goes through a staging buffer.
    ///
    /// # Safety
    /// As for [`CopyEngine::copy`], and the planes of both ends must have the same sizes.
    unsafe fn copy_from_peer(
        &self,
        source: &DeviceFrame,
        planes: &[Plane],
        frame: u64,
    ) -> Result<()> {
        let _span = self.element.metrics.span(Stage::DeviceCopy, frame);
        let _timed = self
            .stream
            .timed(&self.element.metrics, Stage::DeviceCopy, frame);
        let mut staging = self.peer_staging.lock();
        for (from, &to) in source.planes().iter().zip(planes) {
            let mut first_target = to.ptr;
            if from.pitch != to.pitch {
                let large_enough = staging
                    .take()
                    .filter(|buffer| buffer.len() >= from.extent());
                first_target = staging
                    .insert(
                        large_enough
                            .map_or_else(|| DeviceBuffer::new(self.context(), from.extent()), Ok)?,
                    )
                    .ptr();
            }
            // SAFETY: the caller holds both frames, `first_target` has room for the plane's extent,
            // and the stream orders each use of the staging buffer after the last.
            unsafe {
                self.stream.copy_bytes_from(
                    source.context(),
                    from.ptr,
                    first_target,
                    from.extent(),
                )?;
                if first_target != to.ptr {
                    self.stream.copy(
                        Plane {
                            ptr: first_target,
                            ..*from
                        },
                        to,
                    )?;
                }
            }
        }
        self.element
            .metrics
            .count_copy(CopyRoute::DeviceToDevice, picture_bytes(planes));
        Ok(())
    }

    /// Queues a copy of `planes` into `buffer`, mapped for the CPU, once `after` has completed.
    ///
    /// # Safety
    /// `planes` must hold a frame of `info`, and stay valid until the result is dropped.
    pub unsafe fn download(
        &self,
        planes: &[Plane],
        after: Option<&Event>,
        buffer: gst::Buffer,
        info: &VideoInfo,
        frame: u64,
    ) -> Result<Download> {
        let destination = HostFrame::map(buffer, info, Access::Write)?;
        let pinned = destination.pin_if_reused(&self.pin_request(frame));
        let staging = match pinned {
            true => None,
            false => {
                let buffer = self
                    .host_scratch
                    .acquire(info, || pinned::new_pool(self.context(), &self.element))?;
                Some(HostFrame::map(buffer, info, Access::Write)?)
            }
        };
        let metrics = &self.element.metrics;
        metrics.count_copy(
            if pinned {
                CopyRoute::DeviceToHostPinned
            } else {
                CopyRoute::DeviceToHostStaged
            },
            picture_bytes(planes),
        );
        after.iter().try_for_each(|event| self.stream.wait(event))?;
        let queued = {
            let _span = metrics.span(Stage::Download, frame);
            let _timed = self.stream.timed(metrics, Stage::Download, frame);
            let first_target = staging.as_ref().unwrap_or(&destination);
            let mut copies = first_target.copies(planes).into_iter();
            // SAFETY: no more is copied than the mapped frame holds, and `Download` drops its work,
            // which waits, before its frames.
            copies.try_for_each(|(to, from)| unsafe { self.stream.download(from, to) })
        };
        let work = QueuedWork::on(&self.stream, None)?;
        queued.map(|()| Download {
            work,
            staging,
            destination,
        })
    }

    pub fn textures(
        &self,
        buffer: &gst::BufferRef,
        info: &VideoInfo,
        frame: u64,
    ) -> Option<RegisteredTextures> {
        RegisteredTextures::of(buffer, info, self.context(), &self.element.metrics, frame)
    }

    /// # Safety
    /// As for [`GlCopyQueue::queue`].
    pub unsafe fn queue_gl(&self, request: GlCopyRequest) -> Result<QueuedWork> {
        // SAFETY: the contract is the same.
        unsafe { self.gl_copy_queue.queue(request, self.context()) }.map(QueuedWork::Gl)
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    fn pin_request(&self, frame: u64) -> PinRequest<'_> {
        PinRequest {
            engine_id: self.engine_id,
            context: self.context(),
            metrics: &self.element.metrics,
            frame,
        }
    }
}
