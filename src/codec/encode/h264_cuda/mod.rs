//! The `cuda` backend: an H.264 encoder in CUDA kernels, for GPUs without a free NVENC.

mod kernels;
mod queue;
mod rate;

use std::sync::Arc;

use gst_video::VideoFormat;
use parking_lot::Mutex;
use queue::Queue;

use super::backend::{
    Capabilities, DeviceInput, Encoder, Gpu, Packet, PendingPacket, PendingPackets, Picture,
};
use super::config::{Config, named_if_set};
use super::h264_cuda::kernels::SLOTS;
use crate::driver::cuda::{Event, Plane, Stream};
use crate::error::{Result, error};
use crate::trace::Metrics;

/// The widths and heights that it takes.
pub const SIDES: std::ops::RangeInclusive<u32> = 16..=4096;

pub fn open(
    config: &Config,
    gpu: &Gpu,
    metrics: &Metrics,
) -> Result<Box<dyn Encoder<Frame = DeviceInput>>> {
    Ok(Box::new(CudaEncoder::new(config, &gpu.stream, metrics)?))
}

pub struct CudaEncoder {
    queue: Arc<Mutex<Queue>>,
    ignored: Vec<&'static str>,
}

impl CudaEncoder {
    /// Each frame is read after the work already queued on `stream`.
    pub fn new(config: &Config, stream: &Stream, metrics: &Metrics) -> Result<Self> {
        let Config { width, height, .. } = config;
        if config.full_chroma || config.lossless() {
            return Err(error!(
                Unsupported,
                "the CUDA encoder codes neither 4:4:4 nor losslessly; use backend=software"
            ));
        }
        if !SIDES.contains(width) || !SIDES.contains(height) {
            let (least, most) = SIDES.into_inner();
            return Err(error!(
                Unsupported,
                "the CUDA encoder takes {least} to {most} pixels a side, not {width}x{height}; scale the video or use backend=software"
            ));
        }
        Ok(Self {
            queue: Arc::new(Mutex::new(Queue::new(config, stream, metrics)?)),
            ignored: ignored_properties(config),
        })
    }

    /// Starts coding an NV12 frame. At most [`Capabilities::depth`] packets may be pending.
    ///
    /// # Safety
    /// The planes must be valid for as long as `picture.frame` lives.
    pub unsafe fn encode(
        &mut self,
        planes: &[Plane],
        picture: Picture<impl Send + 'static>,
    ) -> Result<Box<dyn PendingPacket>> {
        // SAFETY: the packet holds the frame, and its drop waits until the GPU has read the planes.
        let (index, imported) = unsafe { self.queue.lock().import(planes, &picture) }?;
        let packet = CudaPacket {
            queue: self.queue.clone(),
            index,
            imported,
            _frame: picture.frame,
        };
        let prerequisite = self.queue.lock().prerequisite(index);
        if let Some(earlier) = prerequisite {
            queue::finish(&self.queue, earlier)?;
        }
        self.queue.lock().start(index)?;
        Ok(Box::new(packet))
    }

    /// The encoder's reconstruction of the last picture, as NV12 without padding. Every decoder must
    /// output exactly this. Wait for the picture's packet first.
    #[cfg(feature = "_testing")]
    pub fn reconstruction(&self) -> Result<Vec<u8>> {
        self.queue.lock().reconstruction()
    }
}

fn ignored_properties(config: &Config) -> Vec<&'static str> {
    let settings = &config.settings;
    named_if_set(&[
        ("bframes", settings.bframes > 0),
        ("rc-lookahead", settings.rc_lookahead > 0),
        ("i-adapt", settings.i_adapt),
        ("b-adapt", settings.b_adapt),
        ("spatial-aq", settings.spatial_aq),
        ("temporal-aq", settings.temporal_aq),
        ("aq-strength", settings.aq_strength > 0),
        ("weighted-pred", settings.weighted_pred),
        ("nonref-p", settings.nonref_p),
        ("strict-gop", settings.strict_gop),
        ("multi-pass", settings.multi_pass.is_two_pass()),
    ])
}

impl Encoder for CudaEncoder {
    type Frame = DeviceInput;

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            formats: vec![VideoFormat::Nv12],
            reorder: 0,
            delay: 0,
            depth: SLOTS,
            ignored: self.ignored.clone(),
        }
    }

    fn submit(&mut self, picture: Picture<DeviceInput>) -> Result<PendingPackets> {
        let frame = picture.frame.clone();
        // SAFETY: the planes are the frame's own.
        Ok(vec![unsafe { self.encode(frame.planes(), picture) }?])
    }

    fn finish(&mut self) -> Result<PendingPackets> {
        Ok(Vec::new())
    }

    fn parameter_sets(&mut self) -> Result<Vec<u8>> {
        Ok(self.queue.lock().parameter_sets())
    }

    fn set_rate(&mut self, config: &Config) -> Result<bool> {
        // Finish the pictures that were planned at the old rate, or the output would depend on timing.
        let latest = self.queue.lock().latest();
        if let Some(index) = latest {
            queue::finish(&self.queue, index)?;
        }
        self.queue.lock().set_rate(config);
        Ok(true)
    }
}

struct CudaPacket<Frame> {
    queue: Arc<Mutex<Queue>>,
    index: u64,
    imported: Arc<Event>,
    _frame: Frame,
}

impl<Frame: Send> PendingPacket for CudaPacket<Frame> {
    fn wait(self: Box<Self>) -> Result<Packet> {
        queue::finish(&self.queue, self.index)?;
        self.queue.lock().take(self.index)
    }
}

impl<Frame> Drop for CudaPacket<Frame> {
    fn drop(&mut self) {
        // If this fails the context is lost, and nothing reads the frame any more.
        let _ = self.imported.wait();
    }
}
