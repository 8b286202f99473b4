//! The conversion kernel, on frames that stay alive for as long as it uses them.

use gst_video::VideoInfo;

use super::Converter;
use crate::convert::Framing;
use crate::driver::cuda::Stream;
use crate::error;
use crate::error::Result;
use crate::memory::{Exporter, Incoming, Pending, shape};
use crate::trace::{Metrics, Stage};

pub struct OutputConverter {
    kernel: Converter,
    output: VideoInfo,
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
        Ok(Self {
            kernel: Converter::new(stream.context(), input, output, framing)?,
            output: output.clone(),
            stream: stream.clone(),
            metrics: metrics.clone(),
        })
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
        let sampling = self.kernel.sampling();
        if [source.info(), exporter.info()].map(shape) != [sampling.info(), &self.output].map(shape)
        {
            return Err(error!(
                Unsupported,
                "a frame differs from the negotiated format or size"
            ));
        }
        let textures =
            source.cached((), || sampling.textures(stream.context(), source.planes()))?;
        let target = exporter.target(&buffer, stream)?;
        {
            let _span = self.metrics.span(Stage::Convert, frame);
            let _timed = stream.timed(&self.metrics, Stage::Convert, frame);
            // SAFETY: the target has the output's shape. The exporter holds the source and the textures
            // until the kernel has run, and the target too unless all its users follow the stream.
            unsafe { self.kernel.run(stream, &textures, target.planes()) }?;
        }
        let bytes = source.info().size();
        exporter.finish_reading(((textures, source), bytes), target, buffer, stream, frame)
    }
}
