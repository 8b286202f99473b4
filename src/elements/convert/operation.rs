//! The work on each frame for one pair of caps, on the GPU or on the CPU.

use std::sync::Arc;

use gst::prelude::*;
use gst_video::{VideoCropMeta, VideoFrameRef, VideoInfo, VideoMeta};
use parking_lot::Mutex;

use crate::convert::cuda::OutputConverter;
use crate::convert::cuda::sample::ChromaGrid;
use crate::convert::{Framing, Rect, cpu};
use crate::driver::cuda::Stream;
use crate::elements::base::Fallback;
use crate::elements::base::filter::{Filter, Io, Operation};
use crate::elements::base::output_queue::FrameWork;
use crate::error;
use crate::error::Result;
use crate::trace::Stage;

enum Engine {
    Gpu(Arc<OutputConverter>),
    Cpu(Box<cpu::Converter>),
}

/// An engine, and the frames that it was made for.
struct Prepared {
    input: VideoInfo,
    crop: Rect,
    engine: Engine,
}

/// What outlives a change of caps.
#[derive(Default)]
pub struct Resources {
    stream: Mutex<Option<Stream>>,
    fallback: Fallback,
}

pub struct Conversion {
    element: glib::WeakRef<Filter>,
    resources: Arc<Resources>,
    pub input: VideoInfo,
    pub output: VideoInfo,
    pub framing: Framing,
    prepared: Mutex<Option<Prepared>>,
}

impl Conversion {
    pub fn new(
        element: &Filter,
        resources: Arc<Resources>,
        input: VideoInfo,
        output: VideoInfo,
        framing: Framing,
    ) -> Self {
        Self {
            element: element.downgrade(),
            resources,
            input,
            output,
            framing,
            prepared: Mutex::default(),
        }
    }

    pub fn keeps_geometry(&self) -> bool {
        self.framing == Framing::whole(&self.input, &self.output)
            && self.framing.crop == self.framing.picture
    }

    pub fn keeps_colour(&self) -> bool {
        let encoding = |info: &VideoInfo| {
            let colorimetry = info.colorimetry();
            (
                info.format(),
                colorimetry.matrix(),
                colorimetry.range(),
                ChromaGrid::of(info),
            )
        };
        encoding(&self.input) == encoding(&self.output)
    }

    /// The whole frame in `buffer` and the part of it to use. Around a crop, the frame can be larger than its caps.
    fn source(&self, buffer: &gst::BufferRef) -> Result<(VideoInfo, Rect)> {
        let Some((x, y, width, height)) = buffer.meta::<VideoCropMeta>().map(|meta| meta.rect())
        else {
            return Ok((self.input.clone(), self.framing.crop));
        };
        let size = buffer
            .meta::<VideoMeta>()
            .map_or(self.framing.crop.size, |meta| [meta.width(), meta.height()]);
        let crop = Rect {
            start: [x, y],
            size: [width, height],
        };
        let frame = cpu::resized(&self.input, self.input.format(), size)
            .ok()
            .filter(|frame| crop.lies_in(frame));
        let [across, down] = size;
        frame.map(|frame| (frame, crop)).ok_or_else(|| {
            error!(Corrupt, "a crop meta of {width}x{height} at {x},{y} does not fit its {across}x{down} frame. Check the element that adds it")
        })
    }

    fn prepare(&self, element: &Filter, input: VideoInfo, crop: Rect) -> Result<Prepared> {
        let framing = Framing {
            crop,
            ..self.framing
        };
        let engine = match (element.contexts().gpu(element))
            .and_then(|gpu| gpu.context().device().check_kernels().map(|()| gpu))
        {
            Ok(gpu) => {
                let mut stream = self.resources.stream.lock();
                let stream = match &mut *stream {
                    Some(stream) => stream,
                    none => none.insert(Stream::new(gpu.context(), &element.metrics().name())?),
                };
                Engine::Gpu(Arc::new(OutputConverter::new(
                    stream,
                    element.metrics(),
                    &input,
                    &self.output,
                    &framing,
                )?))
            }
            Err(reason) => {
                self.resources.fallback.to_cpu(element, &reason)?;
                Engine::Cpu(Box::new(cpu::Converter::new(
                    &input,
                    &self.output,
                    &framing,
                )?))
            }
        };
        Ok(Prepared {
            input,
            crop,
            engine,
        })
    }
}

impl Operation for Conversion {
    fn process(&self, buffer: gst::Buffer, io: &Io<'_>) -> Result<FrameWork> {
        let (input, crop) = self.source(&buffer)?;
        if crop == Rect::whole(&input)
            && crop == self.framing.crop
            && self.keeps_geometry()
            && self.keeps_colour()
        {
            return io
                .exporter
                .transfer(buffer, io.frame)
                .map(FrameWork::Queued);
        }
        let element = self
            .element
            .upgrade()
            .ok_or_else(|| error!(Flushing, "the element is gone"))?;
        let mut slot = self.prepared.lock();
        let prepared = match slot
            .take()
            .filter(|prepared| prepared.crop == crop && prepared.input == input)
        {
            Some(prepared) => slot.insert(prepared),
            None => slot.insert(self.prepare(&element, input.clone(), crop)?),
        };
        match &mut prepared.engine {
            Engine::Gpu(converter) => {
                let source = io.importer.fetch(&buffer, &input, io.frame)?;
                let output = io.exporter.acquire()?;
                let (converter, exporter, frame) =
                    (converter.clone(), io.exporter.clone(), io.frame);
                FrameWork::new(source.awaits_gl(), move || {
                    converter.export(&source, output, &exporter, frame)
                })
            }
            Engine::Cpu(converter) => {
                let source = io.importer.to_host(&buffer, &input, io.frame)?;
                let mut output = io.exporter.acquire_host()?;
                {
                    let _span = element.metrics().span(Stage::Convert, io.frame);
                    let mut target =
                        VideoFrameRef::from_buffer_ref_writable(output.make_mut(), &self.output)
                            .map_err(|cause| {
                                error!(Device, "cannot write to an output buffer: {cause}")
                            })?;
                    converter.run(&source.as_video_frame_ref(), &mut target);
                }
                io.exporter
                    .transfer(output, io.frame)
                    .map(FrameWork::Queued)
            }
        }
    }
}
