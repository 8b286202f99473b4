//! Converts a pad's buffers on either backend, from fetching the input to handing over the output.

use std::sync::Arc;

use gst_video::VideoInfo;
use once_cell::sync::OnceCell;

use super::cuda::{Converter, OutputConverter};
use super::{Framing, cpu};
use crate::colour::ToneMap;
use crate::driver::cuda::Stream;
use crate::error::Result;
use crate::memory::{Exporter, FrameWork, Gpu, Importer};
use crate::trace::{Metrics, Stage};

/// The CUDA stream of one element, made on first use. It is kept through changes of caps.
#[derive(Default)]
pub struct ConvertStream(OnceCell<Stream>);

/// One conversion: the frames that go in, the part of them to use, and the frames that come out.
pub struct Conversion {
    pub input: VideoInfo,
    pub output: VideoInfo,
    pub framing: Framing,
    pub tone: Option<ToneMap>,
}

pub enum Backend {
    Cuda(Arc<OutputConverter>),
    Cpu(Box<cpu::Converter>, Metrics),
}

impl Backend {
    pub fn cuda(
        conversion: &Conversion,
        gpu: &Gpu,
        stream: &ConvertStream,
        metrics: &Metrics,
    ) -> Result<Self> {
        gpu.context().device().check_kernels()?;
        let stream = stream
            .0
            .get_or_try_init(|| Stream::new(gpu.context(), &metrics.name()))?;
        let Conversion {
            input,
            output,
            framing,
            tone,
        } = conversion;
        let kernel =
            Converter::with_tone_map(stream.context(), input, output, framing, tone.as_ref())?;
        let converter = OutputConverter::with_kernel(kernel, stream, metrics);
        Ok(Self::Cuda(Arc::new(converter)))
    }

    pub fn cpu(conversion: &Conversion, metrics: &Metrics) -> Result<Self> {
        let converter = cpu::Converter::new(
            &conversion.input,
            &conversion.output,
            &conversion.framing,
            conversion.tone.as_ref(),
        )?;
        Ok(Self::Cpu(Box::new(converter), metrics.clone()))
    }

    /// Converts `buffer`, which `input` describes, into a buffer of `exporter`.
    pub fn submit(
        &mut self,
        buffer: &gst::Buffer,
        input: &VideoInfo,
        importer: &Importer,
        exporter: &Arc<Exporter>,
        frame: u64,
    ) -> Result<FrameWork> {
        match self {
            Self::Cuda(converter) => {
                let source = importer.fetch(buffer, input, frame)?;
                let output = exporter.acquire()?;
                let (converter, exporter) = (Arc::clone(converter), Arc::clone(exporter));
                FrameWork::new(source.awaits_gl(), move || {
                    converter.export(&source, output, &exporter, frame)
                })
            }
            Self::Cpu(converter, metrics) => {
                let source = importer.to_host(buffer, input, frame)?;
                let output = exporter.draw_on_host(|target| {
                    let _span = metrics.span(Stage::Convert, frame);
                    converter.run(&source.as_video_frame_ref(), target);
                    Ok(())
                })?;
                exporter.transfer(output, frame).map(FrameWork::Queued)
            }
        }
    }
}
