//! Copies decoded frames, whose rows are padded, into one tensor without gaps.

use std::collections::VecDeque;

use gst_video::prelude::*;
use gst_video::{VideoFrameRef, VideoInfo};
use gstnvcodec::command::driver::cuda::Stream;
use gstnvcodec::python::{CudaMemory, Event, MemoryAccess, Plane};

use super::decode::Settings;
use crate::error::{Result, failed};
use crate::runtime;
use crate::tensor::{Storage, Tensor};

/// The most frames whose copies are queued.
const IN_FLIGHT: usize = 4;

pub struct Collector {
    gpu: Option<u32>,
    /// It comes before `copying`, so that a drop waits for the copies before it releases their frames.
    stream: Option<Stream>,
    /// Each frame with the end of its copies. The converter would overwrite a frame that was released sooner.
    copying: VecDeque<(gst::Sample, Option<Event>)>,
    frame_shape: [i64; 3],
    planes: usize,
    rows: usize,
    row_bytes: usize,
}

impl Collector {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (width, height) = (i64::from(settings.size.0), i64::from(settings.size.1));
        let (frame_shape, planes) = match settings.channels_first {
            true => ([3, height, width], 3),
            false => ([height, width, 3], 1),
        };
        let gpu = settings.gpu.map(runtime::gpu).transpose()?;
        Ok(Self {
            gpu: settings.gpu,
            stream: (gpu.map(|gpu| Stream::new(gpu.context(), "python:read"))).transpose()?,
            copying: VecDeque::new(),
            frame_shape,
            planes,
            rows: height as usize,
            row_bytes: 3 * width as usize / planes,
        })
    }

    /// Takes a frame from `next` for each entry of `places`, and copies it to those positions. The tensor is
    /// finished on return, so a consumer may read it on any stream.
    pub fn collect(
        &mut self,
        places: &[Vec<usize>],
        batch: bool,
        mut next: impl FnMut() -> Result<gst::Sample>,
    ) -> Result<Tensor> {
        let count = places.iter().map(Vec::len).sum();
        assert!(places.iter().flatten().all(|&place| place < count) && (batch || count == 1));
        let frame_bytes = self.planes * self.rows * self.row_bytes;
        let storage = Storage::new(self.gpu, frame_bytes.saturating_mul(count))?;
        for places in places {
            let frame = next()?;
            let targets = places
                .iter()
                .map(|it| storage.address() + (it * frame_bytes) as u64);
            // SAFETY: each target is a frame's room in the storage. If that is dropped at an error, it is
            // not used again until the GPU has passed these copies.
            unsafe {
                match self.stream.clone() {
                    Some(stream) => self.copy_on_device(&stream, frame, targets),
                    None => self.copy_on_host(&frame, targets),
                }
            }?;
        }
        if let Some(stream) = &self.stream {
            stream.synchronize()?;
            self.copying.clear();
        }
        let batch_size = batch.then_some(count as i64);
        let shape = batch_size.into_iter().chain(self.frame_shape).collect();
        Ok(Tensor::new(storage, shape))
    }

    /// # Safety
    /// Each target must be room for a frame in host memory.
    unsafe fn copy_on_host(
        &self,
        frame: &gst::Sample,
        targets: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let (buffer, caps) = (frame.buffer().zip(frame.caps())).expect("a frame has data and caps");
        let frame = VideoFrameRef::from_buffer_ref_readable(buffer, &VideoInfo::from_caps(caps)?)?;
        for target in targets {
            let mut to = target as *mut u8;
            for plane in 0..self.planes {
                let (data, stride) = (frame.plane_data(plane as u32)?, frame.plane_stride()[plane]);
                for row in 0..self.rows {
                    let row = &data[row * stride as usize..][..self.row_bytes];
                    // SAFETY: the rows of all planes together fill the target.
                    unsafe {
                        to.copy_from_nonoverlapping(row.as_ptr(), row.len());
                        to = to.add(row.len());
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// Each target must be room for a frame on the stream's GPU, until the stream has passed the copies.
    unsafe fn copy_on_device(
        &mut self,
        stream: &Stream,
        frame: gst::Sample,
        targets: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let memory = frame.buffer().and_then(CudaMemory::of).ok_or_else(|| {
            failed!(
                "the GPU cannot convert frames. Free some of its memory, or pass device=\"cpu\""
            )
        })?;
        let (address, pending) = memory.address_for(MemoryAccess::Read, stream.context(), None)?;
        pending.order_before(stream)?;
        let (offsets, strides) = memory.layout();
        self.copying.push_back((frame, None));
        for target in targets {
            for plane in 0..self.planes {
                let to = Plane {
                    ptr: target + (plane * self.rows * self.row_bytes) as u64,
                    pitch: self.row_bytes,
                    row_bytes: self.row_bytes,
                    rows: self.rows,
                };
                let from = Plane {
                    ptr: address + offsets[plane] as u64,
                    pitch: strides[plane] as usize,
                    ..to
                };
                // SAFETY: the caps give the frame this size, `copying` holds it, and the caller vouches
                // for the target.
                unsafe { stream.copy(from, to) }?;
            }
        }
        let newest = self.copying.len() - 1;
        self.copying[newest].1 = Some(stream.record()?);
        if self.copying.len() > IN_FLIGHT {
            self.copying[0].1.as_ref().map(Event::wait).transpose()?;
            self.copying.pop_front();
        }
        Ok(())
    }
}
