//! The `cuda` backend: an H.264 encoder in CUDA kernels, for GPUs without a free NVENC.

mod effort;
pub mod entropy;
mod headers;
mod kernels;
mod prices;
mod queue;
mod tools;

use std::collections::VecDeque;
use std::sync::Arc;

use gst_video::VideoFormat;
use parking_lot::Mutex;
use queue::Queue;
use tools::Tools;

use super::backend::{
    Capabilities, DeviceInput, Encoder, Gpu, Packet, PendingPacket, PendingPackets, Picture,
};
use super::config::{Config, named_if_set};
use super::planner::Planner;
use crate::driver::cuda::{Event, Plane, Stream};
use crate::error::{Result, error};
use crate::trace::Metrics;

/// The widths and heights that it takes, up to the picture size of level 6.2.
pub const SIDES: std::ops::RangeInclusive<u32> = 16..=8192;
const MAX_MACROBLOCKS: u32 = 139_264;

pub fn open(
    config: &Config,
    gpu: &Gpu,
    metrics: &Metrics,
) -> Result<Box<dyn Encoder<Frame = DeviceInput>>> {
    Ok(Box::new(CudaEncoder::new(config, &gpu.stream, metrics)?))
}

/// An input frame, which the GPU may be reading until the event.
struct HeldFrame {
    imported: Event,
    _frame: Box<dyn Send>,
}

impl Drop for HeldFrame {
    fn drop(&mut self) {
        // If this fails the context is lost, and nothing reads the frame any more.
        let _ = self.imported.wait();
    }
}

/// From the oldest.
type HeldFrames = Arc<Mutex<VecDeque<HeldFrame>>>;

fn release_imported(frames: &HeldFrames) {
    let mut frames = frames.lock();
    let is_read = |frame: &&HeldFrame| frame.imported.is_done().unwrap_or(true);
    let count = frames.iter().take_while(is_read).count();
    frames.drain(..count);
}

pub struct CudaEncoder {
    queue: Arc<Mutex<Queue>>,
    planner: Planner,
    frames: HeldFrames,
    capabilities: Capabilities,
    /// That of rate control, when the latest picture was started.
    expected_qp: f64,
}

impl CudaEncoder {
    /// Each frame is read after the work already queued on `stream`.
    pub fn new(config: &Config, stream: &Stream, metrics: &Metrics) -> Result<Self> {
        check(config)?;
        let tools = Tools::new(config);
        let too_large = |cause: crate::error::Error| {
            let Config { width, height, .. } = config;
            cause.context(format_args!(
                "cannot open the CUDA encoder for {width}x{height} with bframes={} and rc-lookahead={}",
                config.bframes, config.settings.rc_lookahead
            ))
        };
        let planner =
            Planner::new(config, tools.structure, tools.slots, stream).map_err(too_large)?;
        let queue = Queue::new(config, tools, stream, metrics).map_err(too_large)?;
        Ok(Self {
            capabilities: Capabilities {
                formats: vec![VideoFormat::Nv12],
                reorder: tools.structure.reorder_depth(),
                delay: planner.delay(),
                depth: tools.slots,
                ignored: ignored_properties(config, &tools),
            },
            expected_qp: queue.expected_qp(),
            queue: Arc::new(Mutex::new(queue)),
            planner,
            frames: HeldFrames::default(),
        })
    }

    /// Adds an NV12 frame, and starts the pictures that waited for it.
    ///
    /// # Safety
    /// The planes must be valid for as long as `picture.frame` lives.
    pub unsafe fn encode(
        &mut self,
        planes: &[Plane],
        picture: Picture<impl Send + 'static>,
    ) -> Result<PendingPackets> {
        release_imported(&self.frames);
        // SAFETY: the frame is held until the GPU has read the planes.
        let imported = unsafe { self.planner.push(planes, &picture) }?;
        self.frames.lock().push_back(HeldFrame {
            imported,
            _frame: Box::new(picture.frame),
        });
        self.start_pictures(false)
    }

    fn start_pictures(&mut self, is_last: bool) -> Result<PendingPackets> {
        let mut packets = PendingPackets::new();
        loop {
            let group = self.planner.release(is_last, self.expected_qp)?;
            if group.is_empty() {
                return Ok(packets);
            }
            for picture in group {
                queue::make_room(&self.queue)?;
                let mut queue = self.queue.lock();
                self.expected_qp = queue.expected_qp();
                packets.push(Box::new(CudaPacket {
                    queue: self.queue.clone(),
                    frames: self.frames.clone(),
                    picture: queue.started(),
                }));
                queue.start(picture)?;
            }
        }
    }

    /// Makes it keep the reconstruction of every picture. Every decoder must output exactly those.
    #[cfg(feature = "_testing")]
    pub fn keep_reconstructions(&self) {
        self.queue.lock().reconstructions = Some(Default::default());
    }

    /// The reconstruction of the picture with this number, as NV12 without padding. Wait for its packet first.
    #[cfg(feature = "_testing")]
    pub fn take_reconstruction(&self, number: u64) -> Option<Vec<u8>> {
        self.queue.lock().reconstructions.as_mut()?.remove(&number)
    }
}

fn check(config: &Config) -> Result<()> {
    let Config { width, height, .. } = config;
    if config.full_chroma || config.lossless() {
        return Err(error!(
            Unsupported,
            "the CUDA encoder codes neither 4:4:4 nor losslessly; use backend=software"
        ));
    }
    let macroblocks = width.div_ceil(16).saturating_mul(height.div_ceil(16));
    if !SIDES.contains(width) || !SIDES.contains(height) || macroblocks > MAX_MACROBLOCKS {
        let (least, most) = SIDES.into_inner();
        return Err(error!(
            Unsupported,
            "the CUDA encoder takes {least} to {most} pixels a side and at most the area of 8192x4352, not {width}x{height}; scale the video or use backend=software"
        ));
    }
    Ok(())
}

fn ignored_properties(config: &Config, tools: &Tools) -> Vec<&'static str> {
    let settings = &config.settings;
    named_if_set(&[
        ("bframes", config.bframes > tools.structure.bframes),
        ("rc-lookahead", settings.rc_lookahead > config.lookahead()),
        (
            "weighted-pred",
            settings.weighted_pred && !tools.weighted_pred,
        ),
        ("nonref-p", settings.nonref_p),
        ("strict-gop", settings.strict_gop),
        ("multi-pass", settings.multi_pass.is_two_pass()),
    ])
}

impl Encoder for CudaEncoder {
    type Frame = DeviceInput;

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn submit(&mut self, picture: Picture<DeviceInput>) -> Result<PendingPackets> {
        let frame = picture.frame.clone();
        // SAFETY: the planes are the frame's own.
        unsafe { self.encode(frame.planes(), picture) }
    }

    fn finish(&mut self) -> Result<PendingPackets> {
        self.start_pictures(true)
    }

    fn parameter_sets(&mut self) -> Result<Vec<u8>> {
        Ok(self.queue.lock().parameter_sets())
    }

    fn set_rate(&mut self, config: &Config) -> Result<bool> {
        // Finish the pictures that were planned at the old rate, or the output would depend on timing.
        let started = self.queue.lock().started();
        queue::finish(&self.queue, started)?;
        self.queue.lock().set_rate(config);
        Ok(true)
    }
}

struct CudaPacket {
    queue: Arc<Mutex<Queue>>,
    frames: HeldFrames,
    /// In coding order.
    picture: u64,
}

impl PendingPacket for CudaPacket {
    fn wait(self: Box<Self>) -> Result<Packet> {
        queue::finish(&self.queue, self.picture + 1)?;
        release_imported(&self.frames);
        self.queue.lock().take(self.picture)
    }
}
