//! Brings a frame of any format and memory kind to a backend, converting it only if it must.

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoColorimetry, VideoFrameRef, VideoInfo, VideoInterlaceMode};

use super::backend::{Capabilities, DeviceInput, Picture};
use super::config::{Config, coded_colorimetry, given_chroma_site};
use super::session::Format;
use crate::colour::ToneMap;
use crate::convert::{Framing, Rect, cpu, cuda};
use crate::driver::cuda::{Plane, Stream};
use crate::error::{Error, Result, error};
use crate::memory::{DeviceFrame, Importer, Incoming};
use crate::trace::{Metrics, Stage};

/// Prepares frames of one input format for one open encoder.
pub struct InputConverter {
    from: VideoInfo,
    to: VideoInfo,
    /// The size of the stream's pictures before it is made even.
    size: [u32; 2],
    framing: Framing,
    tone: Option<ToneMap>,
    /// Whether the backend takes the frames as they are.
    direct: bool,
    /// The converters for the GPU and the CPU, each made on first use. The first of each pair is for
    /// progressive frames, and the second for interlaced ones.
    kernels: [Option<cuda::Converter>; 2],
    software: [Option<cpu::Converter>; 2],
    metrics: Metrics,
}

impl InputConverter {
    /// Where `input` differs from the format of the `stream`, it is scaled, given borders and converted to that.
    pub fn new(
        input: &Format,
        stream: &Format,
        config: &Config,
        capabilities: &Capabilities,
        metrics: &Metrics,
    ) -> Result<Self> {
        let from = &input.info;
        let format = if capabilities.formats.contains(&from.format()) {
            from.format()
        } else {
            capabilities.formats[0]
        };
        let to = config.coded_info(format)?;
        let framing = Framing::whole(from, &stream.info).with_borders(from, &stream.info);
        let colours = coded_colorimetry(from);
        let tone = (colours != config.colorimetry)
            .then(|| ToneMap::between(&input.caps, &stream.caps))
            .flatten();
        let direct = framing.crop == framing.picture
            && colours == config.colorimetry
            && (format, to.width(), to.height()) == (from.format(), from.width(), from.height())
            && given_chroma_site(from).is_none_or(|site| site == config.chroma_site);
        Ok(Self {
            from: from.clone(),
            to,
            size: Rect::whole(&stream.info).size,
            framing,
            tone,
            direct,
            kernels: Default::default(),
            software: Default::default(),
            metrics: metrics.clone(),
        })
    }

    /// The frame on the GPU, ready in the order of `stream`. A conversion writes into a buffer of
    /// `application_pool` if one is free and the backend can read it.
    pub fn on_device(
        &mut self,
        importer: &Importer,
        picture: Picture<Incoming>,
        application_pool: Option<&gst::BufferPool>,
        stream: &Stream,
        can_read: impl Fn(&DeviceInput) -> bool,
    ) -> Result<Picture<DeviceInput>> {
        let (number, interlaced) = (picture.number, picture.top_field_first.is_some());
        picture.try_map(|incoming| {
            let source = incoming.ready_on(stream)?;
            if self.direct && can_read(&source) {
                return Ok(source);
            }
            let converter = match &mut self.kernels[usize::from(interlaced)] {
                Some(converter) => converter,
                unmade => {
                    let size = Rect::whole(&self.to).size;
                    let (from, to) = converter_infos(&self.from, &self.to, size, interlaced)?;
                    unmade.insert(cuda::Converter::with_tone_map(
                        stream.context(),
                        &from,
                        &to,
                        &self.framing,
                        self.tone.as_ref(),
                    )?)
                }
            };
            let pooled = application_pool.and_then(|pool| {
                let at_once = gst::BufferPoolAcquireFlags::DONTWAIT;
                let buffer =
                    pool.acquire_buffer(Some(&gst::BufferPoolAcquireParams::with_flags(at_once)));
                let frame = importer.to_device(&buffer.ok()?, &self.to, stream, number);
                frame.ok().map(DeviceFrame::packed).filter(can_read)
            });
            let target = pooled.map_or_else(|| importer.work_frame(&self.to), Ok)?;
            let luma = target.planes()[0];
            let conversion = converter.convert(source, target, stream, &self.metrics, number)?;
            let Padding { column, row } = Padding::new(self.size, &self.to, interlaced);
            let column_at = |x: usize| Plane {
                ptr: luma.ptr + x as u64,
                row_bytes: 1,
                ..luma
            };
            let columns = column.map(|at| at.map(column_at));
            let rows = row.map(|at| at.map(|y| luma.band(y, 1)));
            for [edge, added] in columns.into_iter().chain(rows) {
                // SAFETY: both lie in the target, and do not overlap. The conversion, and then the frame
                // made of it, holds the target until the stream has passed the copy.
                unsafe { stream.copy(edge, added) }?;
            }
            conversion.into_frame()
        })
    }

    /// The frame in a buffer that the CPU can read. Caption metas are removed, or x264enc would write them a
    /// second time.
    pub fn on_host(
        &mut self,
        importer: &Importer,
        picture: Picture<&gst::Buffer>,
    ) -> Result<Picture<gst::Buffer>> {
        let (number, interlaced) = (picture.number, picture.top_field_first.is_some());
        picture.try_map(|buffer| {
            let source = importer.to_host(buffer, &self.from, number)?;
            if self.direct {
                let mut copy = buffer.copy();
                super::sei::remove_captions(copy.make_mut());
                return Ok(copy);
            }
            let _span = self.metrics.span(Stage::Convert, number);
            // The converter sees the output without its padding.
            let (from, to) = converter_infos(&self.from, &self.to, self.size, interlaced)?;
            let converter = match &mut self.software[usize::from(interlaced)] {
                Some(converter) => converter,
                unmade => unmade.insert(cpu::Converter::new(
                    &from,
                    &to,
                    &self.framing,
                    self.tone.as_ref(),
                )?),
            };
            let failed = |cause| cannot_convert(&from, &to, cause);
            let mut output = gst::Buffer::with_size(self.to.size()).map_err(failed)?;
            let writable = output.make_mut();
            writable.set_flags(buffer.flags());
            let mut target =
                VideoFrameRef::from_buffer_ref_writable(writable, &to).map_err(failed)?;
            converter.run(&source.as_video_frame_ref(), &mut target);
            drop(target);
            let mut padded =
                VideoFrameRef::from_buffer_ref_writable(writable, &self.to).map_err(failed)?;
            let stride = padded.plane_stride()[0] as usize;
            let luma = padded.plane_data_mut(0).map_err(failed)?;
            Padding::new(self.size, &self.to, interlaced).fill(luma, stride);
            drop(padded);
            Ok(output)
        })
    }
}

/// The luma column and row that make an odd size even, each after the index of the one that it repeats.
/// The chroma planes of an odd size already cover them.
struct Padding {
    column: Option<[usize; 2]>,
    row: Option<[usize; 2]>,
}

impl Padding {
    /// In an interlaced frame, the row repeats the last one of its own field.
    fn new([width, height]: [u32; 2], to: &VideoInfo, interlaced: bool) -> Self {
        let added = |given: u32, coded: u32, distance: u32| {
            (coded > given).then(|| [given.saturating_sub(distance) as usize, given as usize])
        };
        Self {
            column: added(width, to.width(), 1),
            row: added(height, to.height(), 1 + u32::from(interlaced)),
        }
    }

    fn fill(&self, luma: &mut [u8], stride: usize) {
        if let Some([edge, added]) = self.column {
            for line in luma.chunks_exact_mut(stride) {
                line[added] = line[edge];
            }
        }
        if let Some([edge, added]) = self.row {
            luma.copy_within(edge * stride..(edge + 1) * stride, added * stride);
        }
    }
}

/// The input and output as a converter must see them for one kind of frame, with an output of `size`.
///
/// The output has the input's transfer function, since the stream merely gives sRGB the name of BT.709. Any
/// real change is the tone map's job.
fn converter_infos(
    from: &VideoInfo,
    to: &VideoInfo,
    size: [u32; 2],
    interlaced: bool,
) -> Result<(VideoInfo, VideoInfo)> {
    let describe = |like: &VideoInfo, [width, height]: [u32; 2]| {
        let (own, given) = (like.colorimetry(), from.colorimetry());
        let colours = VideoColorimetry::new(
            own.range(),
            own.matrix(),
            given.transfer(),
            given.primaries(),
        );
        VideoInfo::builder(like.format(), width, height)
            .interlace_mode(match interlaced {
                true => VideoInterlaceMode::Interleaved,
                false => VideoInterlaceMode::Progressive,
            })
            .colorimetry(&colours)
            .chroma_site(like.chroma_site())
            .stride(like.stride())
            .offset(like.offset())
            .size(like.size())
            .build()
            .map_err(|cause| cannot_convert(from, to, cause))
    };
    Ok((describe(from, Rect::whole(from).size)?, describe(to, size)?))
}

fn cannot_convert(from: &VideoInfo, to: &VideoInfo, cause: glib::BoolError) -> Error {
    let (from, to) = (from.format(), to.format());
    error!(Unsupported, "cannot convert {from} to {to}: {cause}")
}
