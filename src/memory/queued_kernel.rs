//! Keeps the frames of a kernel alive until it has run.

use std::sync::Arc;

use super::{DeviceFrame, Exporter, Pending};
use crate::driver::cuda::{Event, Stream};
use crate::error::Result;

/// A queued kernel with its inputs and its target. Dropping it waits for the kernel.
pub struct QueuedKernel<'a, Inputs> {
    frames: Option<(Inputs, DeviceFrame)>,
    /// The memory that holding the inputs adds to what is held already.
    input_bytes: usize,
    stream: &'a Stream,
}

impl<'a, Inputs: Send + Sync + 'static> QueuedKernel<'a, Inputs> {
    pub fn new(
        inputs: Inputs,
        input_bytes: usize,
        target: DeviceFrame,
        stream: &'a Stream,
    ) -> Self {
        Self {
            frames: Some((inputs, target)),
            input_bytes,
            stream,
        }
    }

    /// The target, for later work on the same stream. It holds the inputs until the kernel has run.
    pub fn into_frame(mut self) -> Result<DeviceFrame> {
        let read = self.stream.record()?;
        let (_inputs, target) = self.take();
        Ok(target.holding(Arc::new(HeldInputs { read, _inputs })))
    }

    /// Completes `buffer`, for which `exporter` gave the target. The exporter takes over the frames.
    pub fn export(
        mut self,
        buffer: gst::Buffer,
        exporter: &Exporter,
        frame: u64,
    ) -> Result<Pending> {
        let (inputs, target) = self.take();
        exporter.finish_reading(
            (inputs, self.input_bytes),
            target,
            buffer,
            self.stream,
            frame,
        )
    }

    fn take(&mut self) -> (Inputs, DeviceFrame) {
        self.frames.take().expect("its callers consume the kernel")
    }
}

impl<Inputs> Drop for QueuedKernel<'_, Inputs> {
    fn drop(&mut self) {
        if self.frames.is_some() {
            let _ = self.stream.synchronize();
        }
    }
}

struct HeldInputs<Inputs> {
    read: Event,
    _inputs: Inputs,
}

impl<Inputs> Drop for HeldInputs<Inputs> {
    fn drop(&mut self) {
        // If the wait fails, the context is lost and no kernel reads the inputs any more.
        let _ = self.read.wait();
    }
}
