//! The conversion on the CPU: with GStreamer's video converter where that is right, since it is faster.

mod components;
mod filter;
mod resample;

use gst::BufferRef;
use gst_video::{
    VideoAlphaMode, VideoChromaMode, VideoConverter, VideoConverterConfig, VideoDitherMethod,
    VideoFormat, VideoFrameRef, VideoInfo, VideoInterlaceMode, VideoResamplerMethod,
};
use resample::Resampler;

use super::axis::{FULL, is_by_field};
use super::cuda::sample::ChromaGrid;
use super::{Framing, Orientation, Rect};
use crate::colour::ToneMap;
use crate::error::{Result, error};

/// Beyond this ratio, the six-bit weights of GStreamer's 8-bit scaler are too coarse.
const STOCK_SHRINK_LIMIT: u32 = 8;

pub struct Converter(Method);

enum Method {
    Stock(VideoConverter),
    Own(Box<Resampler>),
}

impl Converter {
    /// It keeps the fields apart if `input` is interleaved. Only `tone` changes primaries and transfer function.
    pub fn new(
        input: &VideoInfo,
        output: &VideoInfo,
        framing: &Framing,
        tone: Option<&ToneMap>,
    ) -> Result<Self> {
        framing.check(input, output)?;
        Ok(Self(
            match tone.is_none() && stock_is_right(input, output, framing) {
                true => Method::Stock(converter((input, framing.crop), (output, framing.picture))?),
                false => Method::Own(Box::new(Resampler::new(input, output, framing, tone)?)),
            },
        ))
    }

    pub fn run(
        &mut self,
        input: &VideoFrameRef<&BufferRef>,
        output: &mut VideoFrameRef<&mut BufferRef>,
    ) {
        match &self.0 {
            Method::Stock(converter) => converter.frame_ref(input, output),
            Method::Own(resampler) => resampler.run(input, output),
        }
    }
}

fn stock_is_right(input: &VideoInfo, output: &VideoInfo, framing: &Framing) -> bool {
    let Framing {
        crop,
        picture,
        orientation,
    } = framing;
    let (from, to) = (input.colorimetry(), output.colorimetry());
    // The converter's 8-bit matrix rounds down, which makes green nearly four levels too dark. It also leaves
    // the range alone unless the matrix changes too.
    let changes_colours = (from.matrix(), from.range()) != (to.matrix(), to.range());
    let shrinks_far = (0..2).any(|axis| crop.size[axis] / picture.size[axis] >= STOCK_SHRINK_LIMIT);
    // Its short cut for scaling packed 4:2:2 misplaces samples.
    let scales_packed = crop.size != picture.size
        && input.format() == output.format()
        && matches!(input.format(), VideoFormat::Yuy2 | VideoFormat::Uyvy);
    // It takes the order of 4:2:0 chroma rows from each frame's flags, which differ between its two sides.
    let mixes_fields = is_by_field(input, output, framing, false)
        || (input.interlace_mode() == VideoInterlaceMode::Interleaved
            && ChromaGrid::of(input).step[1] > 1);
    // It reads an alpha of two bits as at most three quarters.
    let dims_alpha = input.has_alpha() && output.has_alpha() && input.comp_depth(3) == 2;
    *orientation == Orientation::default()
        && !(changes_colours || shrinks_far || scales_packed || mixes_fields || dims_alpha)
        && stock_sites_chroma(input, output, framing)
}

/// Whether co-sited chroma has to be resampled along `axis`, on either side.
fn resamples_cosited(
    (input, crop): (&VideoInfo, Rect),
    (output, picture): (&VideoInfo, Rect),
    axis: usize,
) -> bool {
    let [from, to] = [input, output]
        .map(ChromaGrid::of)
        .map(|it| (it.step[axis], it.first[axis]));
    let is_cosited = |(step, first)| step > 1 && first == FULL.first[axis];
    (is_cosited(from) || is_cosited(to)) && (from != to || crop.size[axis] != picture.size[axis])
}

/// Whether GStreamer's converter follows the siting of both sides. It takes all rows of chroma for centred,
/// and its columns too when the filter is off for a crop.
fn stock_sites_chroma(input: &VideoInfo, output: &VideoInfo, framing: &Framing) -> bool {
    let cosited = |axis| resamples_cosited((input, framing.crop), (output, framing.picture), axis);
    let crops_chroma_rows =
        framing.crop.size[1] != input.height() && ChromaGrid::of(input).step != FULL.step;
    !(cosited(1) || (cosited(0) && crops_chroma_rows))
}

/// A progressive frame with the colours of `like`.
pub fn resized(
    like: &VideoInfo,
    format: VideoFormat,
    [width, height]: [u32; 2],
) -> Result<VideoInfo, glib::BoolError> {
    VideoInfo::builder(format, width, height)
        .colorimetry(&like.colorimetry())
        .chroma_site(like.chroma_site())
        .build()
}

fn converter(
    (input, crop): (&VideoInfo, Rect),
    (output, picture): (&VideoInfo, Rect),
) -> Result<VideoConverter> {
    let mut config = VideoConverterConfig::new();
    // The same filter and rounding as the kernels'.
    config.set_resampler_method(VideoResamplerMethod::Linear);
    config.set_dither_method(VideoDitherMethod::None);
    if !input.has_alpha() && output.has_alpha() {
        // Otherwise the padding of RGBx becomes alpha.
        config.set_alpha_mode(VideoAlphaMode::Set);
    }
    if crop.size[1] != input.height() {
        // Its chroma filter would read the rows above and below the crop.
        config.set_chroma_mode(VideoChromaMode::DownsampleOnly);
    }
    if resamples_cosited((input, crop), (output, picture), 0) {
        // Its short cuts take all chroma for centred. Any value but 1 turns them off, and without dithering
        // changes nothing else.
        config.set_dither_quantization(0);
    }
    config.set_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32));
    config.set_src_x(crop.start[0] as i32);
    config.set_src_y(crop.start[1] as i32);
    config.set_src_width(Some(crop.size[0] as i32));
    config.set_src_height(Some(crop.size[1] as i32));
    config.set_dest_x(picture.start[0] as i32);
    config.set_dest_y(picture.start[1] as i32);
    config.set_dest_width(Some(picture.size[0] as i32));
    config.set_dest_height(Some(picture.size[1] as i32));
    // The converter requires equal frame rates and interlace modes, so both are removed.
    let plain = |info: &VideoInfo| resized(info, info.format(), Rect::whole(info).size);
    plain(input)
        .and_then(|input| VideoConverter::new(&input, &plain(output)?, Some(config)))
        .map_err(|cause| {
            error!(
                Unsupported,
                "cannot convert {} to {}: {cause}",
                input.format(),
                output.format()
            )
        })
}
