//! Deinterlaces all the planes of a frame in one kernel launch.

mod params;

use params::DeinterlaceParams;

use super::Window;
use crate::driver::cuda::{Context, Function, Ptx, Stream, ptx};
use crate::error::Result;
use crate::memory::{DeviceFrame, QueuedKernel};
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
    ) -> Result<QueuedKernel<'a, Window<DeviceFrame>>> {
        let (params, shape) = DeinterlaceParams::new(&window, &target)?;
        let _span = metrics.span(Stage::Convert, frame);
        let _timed = stream.timed(metrics, Stage::Convert, frame);
        // SAFETY: `DeinterlaceParams` mirrors the kernel's parameter and points only into these frames,
        // which the result holds until the kernel has run.
        unsafe { stream.launch(&self.0, shape, &[&params]) }?;
        // Consecutive windows overlap, so each adds at most one frame to those that are held.
        let bytes = target.info().size();
        Ok(QueuedKernel::new(window, bytes, target, stream))
    }
}
