//! Deinterlaces all the planes of a frame in one kernel launch.

mod params;

use std::sync::Arc;

use params::DeinterlaceParams;

use super::Window;
use crate::driver::cuda::{Context, Event, Function, Ptx, Stream, ptx};
use crate::error::Result;
use crate::memory::{DeviceFrame, Exporter, Pending};
use crate::trace::{Metrics, Stage};

static PTX: Ptx = ptx!("deinterlace");

/// The kernel. It serves every format and size, and keeps nothing between frames.
#[derive(Clone)]
pub struct Deinterlacer(Function);

impl Deinterlacer {
    pub fn new(context: &Context) -> Result<Self> {
        context.function(&PTX, c"deinterlace_field").map(Self)
    }

    /// Queues the progressive frame for `window`. `target` is another frame of the same format and size. All
    /// must be ready in the order of `stream`.
    pub fn deinterlace<'a>(
        &self,
        window: Window<DeviceFrame>,
        target: DeviceFrame,
        stream: &'a Stream,
        metrics: &Metrics,
        frame: u64,
    ) -> Result<QueuedField<'a>> {
        let (params, shape) = DeinterlaceParams::new(&window, &target)?;
        let _span = metrics.span(Stage::Convert, frame);
        let _timed = stream.timed(metrics, Stage::Convert, frame);
        // SAFETY: `DeinterlaceParams` mirrors the kernel's parameter and points only into these frames,
        // which the result holds until the kernel has run.
        unsafe { stream.launch(&self.0, shape, &[&params]) }?;
        let frames = Some((window, target));
        Ok(QueuedField { frames, stream })
    }
}

/// A queued kernel with its inputs and its target. Dropping it waits for the kernel.
pub struct QueuedField<'a> {
    frames: Option<(Window<DeviceFrame>, DeviceFrame)>,
    stream: &'a Stream,
}

impl QueuedField<'_> {
    /// The target, for later work on the same stream. It holds the inputs until the kernel has run.
    pub fn into_frame(mut self) -> Result<DeviceFrame> {
        let read = self.stream.record()?;
        let (_window, target) = self.take();
        Ok(target.holding(Arc::new(HeldWindow { read, _window })))
    }

    /// Completes `buffer`, for which `exporter` gave the target. The exporter takes over the frames.
    pub fn export(
        mut self,
        buffer: gst::Buffer,
        exporter: &Exporter,
        frame: u64,
    ) -> Result<Pending> {
        let (window, target) = self.take();
        // Consecutive windows overlap, so each adds at most one frame to those that are held.
        let bytes = target.info().size();
        exporter.finish_reading((window, bytes), target, buffer, self.stream, frame)
    }

    fn take(&mut self) -> (Window<DeviceFrame>, DeviceFrame) {
        self.frames.take().expect("its callers consume the field")
    }
}

impl Drop for QueuedField<'_> {
    fn drop(&mut self) {
        if self.frames.is_some() {
            let _ = self.stream.synchronize();
        }
    }
}

struct HeldWindow {
    read: Event,
    _window: Window<DeviceFrame>,
}

impl Drop for HeldWindow {
    fn drop(&mut self) {
        // If the wait fails, the context is lost and no kernel reads the frames any more.
        let _ = self.read.wait();
    }
}
