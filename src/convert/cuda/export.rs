//! Converts a frame on the GPU into a buffer of a source pad.

use gst_video::VideoInfo;

use super::Converter;
use crate::convert::Framing;
use crate::driver::cuda::Stream;
use crate::error::Result;
use crate::memory::{Exporter, Incoming, Pending};
use crate::trace::Metrics;

pub struct OutputConverter {
    kernel: Converter,
    stream: Stream,
    metrics: Metrics,
}

impl OutputConverter {
    pub fn new(
        stream: &Stream,
        metrics: &Metrics,
        input: &VideoInfo,
        output: &VideoInfo,
        framing: &Framing,
    ) -> Result<Self> {
        let kernel = Converter::new(stream.context(), input, output, framing)?;
        Ok(Self::with_kernel(kernel, stream, metrics))
    }

    pub fn with_kernel(kernel: Converter, stream: &Stream, metrics: &Metrics) -> Self {
        Self {
            kernel,
            stream: stream.clone(),
            metrics: metrics.clone(),
        }
    }

    /// Converts `source` into `buffer`, which comes from `exporter`.
    pub fn export(
        &self,
        source: &Incoming,
        buffer: gst::Buffer,
        exporter: &Exporter,
        frame: u64,
    ) -> Result<Pending> {
        let stream = exporter.stream().unwrap_or(&self.stream);
        let source = source.ready_on(stream)?;
        let target = exporter.target(&buffer, stream)?;
        self.kernel
            .convert(source, target, stream, &self.metrics, frame)?
            .export(buffer, exporter, frame)
    }
}
