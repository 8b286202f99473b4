//! A frame that kernels can address.

use std::sync::Arc;

use gst_video::VideoInfo;

use super::Owner;
use super::attachments::Attachments;
use super::layout::{planes_of, shape};
use crate::driver::cuda::{Context, Event, Plane, Stream};
use crate::driver::gstcuda::{Access, CUDA_MEMORY_TYPE, CudaMemory, PendingWork};
use crate::error::{Result, error};

/// The planes of a frame on the GPU. Keep it, or a clone, until the GPU has finished with them:
/// the memory goes back to its pool with the last one.
#[derive(Clone)]
pub struct DeviceFrame {
    info: VideoInfo,
    planes: Vec<Plane>,
    context: Context,
    memory: gst::Memory,
    held: Vec<Owner>,
}

impl DeviceFrame {
    /// # Safety
    /// The planes must be those of a frame of `info`, in memory that `memory` or a value passed to
    /// [`DeviceFrame::holding`] keeps valid.
    pub(super) unsafe fn new(
        info: &VideoInfo,
        planes: Vec<Plane>,
        context: Context,
        memory: gst::Memory,
    ) -> Self {
        Self {
            info: info.clone(),
            planes,
            context,
            memory,
            held: Vec::new(),
        }
    }

    /// The frame in a buffer of CUDA memory, and the event after which it may be used. It holds the buffer's
    /// memory, but not the buffer.
    pub(super) fn from_buffer(
        buffer: &gst::BufferRef,
        info: &VideoInfo,
        access: Access,
        likely: &Context,
    ) -> Result<(Self, Option<Event>)> {
        let (frame, pending) = Self::from_buffer_on(buffer, info, access, likely, None)?;
        let busy = pending.into_event(&frame.context)?;
        Ok((frame, busy))
    }

    /// Like [`DeviceFrame::from_buffer`], for use on the stream `user`, which need not wait for its own work.
    pub(super) fn from_buffer_on(
        buffer: &gst::BufferRef,
        info: &VideoInfo,
        access: Access,
        likely: &Context,
        user: Option<&Stream>,
    ) -> Result<(Self, PendingWork)> {
        let memory = CudaMemory::of(buffer)
            .ok_or_else(|| error!(Device, "a CUDA pool gave a buffer of other memory"))?;
        let (offsets, strides) = memory.layout();
        let mut planes = planes_of(buffer, info, (&offsets, &strides))?;
        let context = memory.owner(likely)?;
        let (address, pending) = memory.address_for(access, &context, user)?;
        for plane in &mut planes {
            plane.ptr += address;
        }
        // SAFETY: `planes_of` checked that the planes lie in the buffer, which has this one memory.
        let frame = unsafe { Self::new(info, planes, context, first_memory(buffer)) };
        Ok((frame, pending))
    }

    /// Keeps `what` alive for as long as the frame or a clone of it.
    pub fn holding(mut self, what: Owner) -> Self {
        // Later additions are dropped first, so that a copy into the frame ends before its buffer goes.
        self.held.insert(0, what);
        self
    }

    /// Closes the gaps between the planes of a frame whose contents do not matter. Planes only move
    /// backwards within one CUDA allocation, so they cannot leave it.
    pub fn packed(mut self) -> Self {
        if self.memory.is_type(CUDA_MEMORY_TYPE) {
            for index in 1..self.planes.len() {
                let before = self.planes[index - 1];
                let ptr = &mut self.planes[index].ptr;
                *ptr = (before.ptr + (before.pitch * before.rows) as u64).min(*ptr);
            }
        }
        self
    }

    /// The same frame under another pad's caps, if they have its format and size.
    pub(super) fn described_by(&self, info: &VideoInfo) -> Option<Self> {
        (shape(info) == shape(&self.info)).then(|| Self {
            info: info.clone(),
            ..self.clone()
        })
    }

    pub(super) fn lies_in(&self, buffer: &gst::BufferRef) -> bool {
        buffer.n_memory() == 1 && buffer.peek_memory(0).as_ptr() == self.memory.as_ptr()
    }

    /// Whether textures can be made on every plane, and rows read 16 bytes at a time.
    pub(super) fn is_aligned(&self) -> bool {
        let device = self.context.device();
        self.planes.iter().all(|plane| {
            (plane.ptr as usize).is_multiple_of(device.texture_alignment.max(16))
                && plane
                    .pitch
                    .is_multiple_of(device.texture_pitch_alignment.max(16))
        })
    }

    /// Format, size and colorimetry. Its offsets and strides do not apply; [`DeviceFrame::planes`] has those.
    pub fn info(&self) -> &VideoInfo {
        &self.info
    }

    pub fn planes(&self) -> &[Plane] {
        &self.planes
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// A value such as a texture, made once for each memory, layout and `key`, and dropped before the memory is
    /// freed. It must not hold the frame, which would keep the memory alive for ever.
    pub fn cached<K, T>(&self, key: K, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>>
    where
        K: PartialEq + Send + Sync + 'static,
        T: Send + Sync + 'static,
    {
        let key = (
            key,
            self.context.clone(),
            self.info.format(),
            self.planes.clone(),
        );
        Attachments::of(&self.memory).cached(key, make)
    }
}

/// A reference to the memory of a buffer that has one. `to_owned` would copy the pixels.
pub(super) fn first_memory(buffer: &gst::BufferRef) -> gst::Memory {
    buffer.memory(0).expect("the frame was found in it")
}
