//! The work on each frame for one pair of caps, on the GPU or on the CPU.

use std::sync::Arc;

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoCropMeta, VideoInfo, VideoInterlaceMode, VideoMeta};
use parking_lot::Mutex;

use crate::colour::ToneMap;
use crate::convert::cuda::sample::ChromaGrid;
use crate::convert::{Backend, Conversion, ConvertStream, Framing, Rect};
use crate::elements::base::filter::{Filter, Io, Operation};
use crate::error::{Result, error};
use crate::memory::FrameWork;

pub struct ConvertOperation {
    element: glib::WeakRef<Filter>,
    stream: Arc<ConvertStream>,
    pub input: VideoInfo,
    pub output: VideoInfo,
    pub framing: Framing,
    tone: Option<ToneMap>,
    /// For progressive and for interlaced frames. Each is opened for its first frame, and again whenever a
    /// crop meta changes the conversion.
    backends: Mutex<[Option<(Conversion, Backend)>; 2]>,
}

impl ConvertOperation {
    pub fn new(
        element: &Filter,
        stream: Arc<ConvertStream>,
        input: VideoInfo,
        output: VideoInfo,
        framing: Framing,
        tone: Option<ToneMap>,
    ) -> Self {
        Self {
            element: element.downgrade(),
            stream,
            input,
            output,
            framing,
            tone,
            backends: Mutex::default(),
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
        self.tone.is_none() && encoding(&self.input) == encoding(&self.output)
    }

    /// The whole frame in `buffer`, and the part of it to use. With a crop meta, the caps give only that part's size.
    pub fn source(&self, buffer: &gst::BufferRef) -> Result<(VideoInfo, Rect)> {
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
        let frame = like(&self.input, size, self.input.interlace_mode())
            .ok()
            .filter(|frame| crop.lies_in(frame));
        let [across, down] = size;
        frame.map(|frame| (frame, crop)).ok_or_else(|| {
            error!(Corrupt, "a crop meta of {width}x{height} at {x},{y} does not fit its {across}x{down} frame. Check the element that adds it")
        })
    }

    fn is_interlaced(&self, buffer: &gst::BufferRef) -> bool {
        match self.input.interlace_mode() {
            VideoInterlaceMode::Interleaved => true,
            VideoInterlaceMode::Mixed => {
                buffer.video_flags().contains(VideoBufferFlags::INTERLACED)
            }
            _ => false,
        }
    }

    fn open(
        &self,
        input: &VideoInfo,
        crop: Rect,
        is_interlaced: bool,
    ) -> Result<(Conversion, Backend)> {
        let element =
            (self.element.upgrade()).ok_or_else(|| error!(Flushing, "the element is gone"))?;
        let mode = match is_interlaced {
            true => VideoInterlaceMode::Interleaved,
            false => VideoInterlaceMode::Progressive,
        };
        let in_mode = |info| {
            like(info, Rect::whole(info).size, mode)
                .map_err(|cause| error!(Unsupported, "cannot describe {mode:?} frames: {cause}"))
        };
        let conversion = Conversion {
            input: in_mode(input)?,
            output: in_mode(&self.output)?,
            tone: self.tone,
            framing: Framing {
                crop,
                ..self.framing
            },
        };
        let backend = element.open_backend(
            |gpu| Backend::cuda(&conversion, gpu, &self.stream, element.metrics()),
            || Backend::cpu(&conversion, element.metrics()),
        )?;
        Ok((conversion, backend))
    }
}

/// A frame with the format and the colours of `info`.
fn like(
    info: &VideoInfo,
    [width, height]: [u32; 2],
    mode: VideoInterlaceMode,
) -> Result<VideoInfo, glib::BoolError> {
    VideoInfo::builder(info.format(), width, height)
        .colorimetry(&info.colorimetry())
        .chroma_site(info.chroma_site())
        .interlace_mode(mode)
        .build()
}

impl Operation for ConvertOperation {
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
        let is_interlaced = self.is_interlaced(&buffer);
        let slot = &mut self.backends.lock()[usize::from(is_interlaced)];
        let still_fits = |(it, _): &(Conversion, _)| {
            it.framing.crop == crop && Rect::whole(&it.input) == Rect::whole(&input)
        };
        let (_, backend) = match slot.take().filter(still_fits) {
            Some(open) => slot.insert(open),
            None => slot.insert(self.open(&input, crop, is_interlaced)?),
        };
        backend.submit(&buffer, &input, io.importer, io.exporter, io.frame)
    }
}
