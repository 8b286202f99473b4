//! Deinterlaces a pad's buffers on either backend, from fetching the inputs to handing over the output.

use std::sync::Arc;

use gst_video::VideoInfo;
use once_cell::sync::OnceCell;

use super::cuda::Deinterlacer;
use super::{Window, cpu};
use crate::driver::cuda::Stream;
use crate::error::Result;
use crate::memory::{Exporter, FrameWork, Gpu, Importer, Incoming};
use crate::trace::{Metrics, Stage};

/// An input buffer. It is part of several windows, but is brought to the GPU only once.
pub struct Input {
    pub buffer: gst::Buffer,
    on_gpu: OnceCell<Arc<Incoming>>,
}

impl From<gst::Buffer> for Input {
    fn from(buffer: gst::Buffer) -> Self {
        Self {
            buffer,
            on_gpu: OnceCell::new(),
        }
    }
}

pub enum Backend {
    Cuda(Deinterlacer, Stream, Metrics),
    Cpu(Metrics),
}

impl Backend {
    pub fn cuda(gpu: &Gpu, metrics: &Metrics) -> Result<Self> {
        let kernel = Deinterlacer::new(gpu.context())?;
        let stream = Stream::new(gpu.context(), &metrics.name())?;
        Ok(Self::Cuda(kernel, stream, metrics.clone()))
    }

    /// Makes a buffer of `exporter` from `window`, whose buffers `info` describes.
    pub fn submit(
        &self,
        window: Window<&Input>,
        info: &VideoInfo,
        importer: &Importer,
        exporter: &Arc<Exporter>,
        frame: u64,
    ) -> Result<FrameWork> {
        match self {
            Self::Cuda(kernel, stream, metrics) => {
                let sources = window.try_map(|input| {
                    let fetch = || importer.fetch(&input.buffer, info, frame).map(Arc::new);
                    input.on_gpu.get_or_try_init(fetch).cloned()
                })?;
                let output = exporter.acquire()?;
                let stream = exporter.stream().unwrap_or(stream).clone();
                let (kernel, metrics, exporter) =
                    (kernel.clone(), metrics.clone(), Arc::clone(exporter));
                let awaits_gl = sources.frames().any(|source| source.awaits_gl());
                FrameWork::new(awaits_gl, move || {
                    let window = sources.try_map(|source| source.ready_on(&stream))?;
                    let target = exporter.target(&output, &stream)?;
                    let queued = kernel.deinterlace(window, target, &stream, &metrics, frame)?;
                    queued.export(output, &exporter, frame)
                })
            }
            Self::Cpu(metrics) => {
                let sources =
                    window.try_map(|input| importer.to_host(&input.buffer, info, frame))?;
                let window =
                    sources.try_map(|source| Result::<_>::Ok(source.as_video_frame_ref()))?;
                let output = exporter.draw_on_host(|target| {
                    let _span = metrics.span(Stage::Convert, frame);
                    cpu::deinterlace(&window, target)
                })?;
                exporter.transfer(output, frame).map(FrameWork::Queued)
            }
        }
    }
}
