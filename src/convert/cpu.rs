//! The conversion on the CPU, with GStreamer's video converter.

use gst::BufferRef;
use gst_video::prelude::*;
use gst_video::{
    VideoAlphaMode, VideoChromaMode, VideoConverter, VideoConverterConfig, VideoDitherMethod,
    VideoFormat, VideoFrameRef, VideoInfo, VideoResamplerMethod,
};

use super::{Framing, Orientation, Rect};
use crate::error::{Result, error};

/// Beyond this ratio, the six-bit weights of GStreamer's 8-bit scaler are too coarse.
const DIRECT_SHRINK_LIMIT: u32 = 8;
const SCRATCH_PIXEL_BYTES: usize = 8;

pub struct Converter {
    two_pass: Option<TwoPass>,
    finish: VideoConverter,
}

/// Conversion through 16-bit intermediate frames, for rotation and for the cases that GStreamer's converter
/// gets wrong in one pass.
struct TwoPass {
    unpack: VideoConverter,
    unpacked: ScratchFrame,
    orientation: Orientation,
    oriented: ScratchFrame,
}

struct ScratchFrame {
    info: VideoInfo,
    buffer: gst::Buffer,
}

impl ScratchFrame {
    fn new(info: Result<VideoInfo, glib::BoolError>) -> Result<Self> {
        let allocated = info.and_then(|info| {
            Ok(Self {
                buffer: gst::Buffer::with_size(info.size())?,
                info,
            })
        });
        allocated.map_err(|cause| {
            error!(
                OutOfMemory,
                "cannot allocate a frame to convert in: {cause}"
            )
        })
    }

    fn frame(&mut self) -> VideoFrameRef<&mut BufferRef> {
        VideoFrameRef::from_buffer_ref_writable(self.buffer.make_mut(), &self.info)
            .expect("the buffer was made for this frame")
    }

    fn whole(&self) -> (&VideoInfo, Rect) {
        (&self.info, Rect::whole(&self.info))
    }
}

impl Converter {
    pub fn new(input: &VideoInfo, output: &VideoInfo, framing: &Framing) -> Result<Self> {
        let &Framing {
            crop,
            picture,
            orientation,
        } = framing;
        let (from, to) = (input.colorimetry(), output.colorimetry());
        // The converter leaves the range alone unless the matrix changes too.
        let only_range = from.matrix() == to.matrix() && from.range() != to.range();
        let shrinks_far =
            (0..2).any(|axis| crop.size[axis] / picture.size[axis] >= DIRECT_SHRINK_LIMIT);
        // Its short cut for scaling packed 4:2:2 misplaces samples.
        let scales_packed = crop.size != picture.size
            && input.format() == output.format()
            && matches!(input.format(), VideoFormat::Yuy2 | VideoFormat::Uyvy);
        if orientation == Orientation::default() && !(only_range || shrinks_far || scales_packed) {
            return Ok(Self {
                two_pass: None,
                finish: converter((input, crop), (output, picture))?,
            });
        }
        let scratch = |[width, height]: [u32; 2]| {
            let format = if input.is_yuv() != only_range {
                VideoFormat::Ayuv64
            } else {
                VideoFormat::Argb64
            };
            ScratchFrame::new(match only_range {
                true => VideoInfo::builder(format, width, height).build(),
                false => resized(input, format, [width, height]),
            })
        };
        let (unpacked, oriented) = (
            scratch(crop.size)?,
            scratch(orientation.swap_axes(crop.size))?,
        );
        let unpack = converter((input, crop), unpacked.whole())?;
        let finish = converter(oriented.whole(), (output, picture))?;
        Ok(Self {
            two_pass: Some(TwoPass {
                unpack,
                unpacked,
                orientation,
                oriented,
            }),
            finish,
        })
    }

    pub fn run(
        &mut self,
        input: &VideoFrameRef<&BufferRef>,
        output: &mut VideoFrameRef<&mut BufferRef>,
    ) {
        let Some(two_pass) = &mut self.two_pass else {
            return self.finish.frame_ref(input, output);
        };
        let (mut unpacked, mut oriented) = (two_pass.unpacked.frame(), two_pass.oriented.frame());
        two_pass.unpack.frame_ref(input, &mut unpacked);
        orient(&unpacked, &mut oriented, two_pass.orientation);
        self.finish.frame_ref(&oriented, output);
    }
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

fn orient(
    from: &VideoFrameRef<&mut BufferRef>,
    to: &mut VideoFrameRef<&mut BufferRef>,
    orientation: Orientation,
) {
    let size = [from.width() as usize, from.height() as usize];
    let oriented_width = to.width() as usize;
    let (pixels, _) = from
        .plane_data(0)
        .expect("a frame has a plane")
        .as_chunks::<SCRATCH_PIXEL_BYTES>();
    let (oriented, _) = to
        .plane_data_mut(0)
        .expect("a frame has a plane")
        .as_chunks_mut();
    for (y, row) in oriented.chunks_exact_mut(oriented_width).enumerate() {
        for (x, pixel) in row.iter_mut().enumerate() {
            let at = orientation.swap_axes([x, y]);
            let [x, y] = [0, 1].map(|axis| {
                if orientation.mirrored[axis] {
                    size[axis] - 1 - at[axis]
                } else {
                    at[axis]
                }
            });
            *pixel = pixels[y * size[0] + x];
        }
    }
}
