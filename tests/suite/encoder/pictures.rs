//! Frames that tell their number by their colours, and the check that a decoder gives them back.

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoConverter, VideoFormat, VideoFrame, VideoFrameRef, VideoInfo};

use crate::support::{launch, psnr, run_pipeline};

/// The least PSNR of a correct picture. A neighbouring frame, a wrong matrix or swapped planes give far
/// less.
const MIN_PSNR: f64 = 33.0;

pub fn info(format: VideoFormat, width: u32, height: u32) -> VideoInfo {
    VideoInfo::builder(format, width, height)
        .fps(30)
        .build()
        .unwrap()
}

/// Smooth colour waves in RGBx, which move with the frame's number.
fn waves(width: u32, height: u32, number: u64) -> Vec<u8> {
    let wave = |phase: u64| (40 + (phase % 340).abs_diff(170)) as u8;
    let mut pixels = Vec::with_capacity((width * height * 4) as usize);
    for y in 0..u64::from(height) {
        for x in 0..u64::from(width) {
            pixels.extend([
                wave(x + 23 * number),
                wave(2 * y + 37 * number),
                wave(x + y + 51 * number),
                255,
            ]);
        }
    }
    pixels
}

pub fn frame(target: &VideoInfo, number: u64) -> gst::Buffer {
    let (width, height) = (target.width(), target.height());
    let source = VideoInfo::builder(VideoFormat::Rgbx, width, height)
        .fps(target.fps())
        .interlace_mode(target.interlace_mode())
        .build()
        .unwrap();
    let input = gst::Buffer::from_mut_slice(waves(width, height, number));
    let mut output = gst::Buffer::with_size(target.size()).unwrap();
    VideoConverter::new(&source, target, None)
        .unwrap()
        .frame_ref(
            &VideoFrameRef::from_buffer_ref_readable(&input, &source).unwrap(),
            &mut VideoFrameRef::from_buffer_ref_writable(output.make_mut(), target).unwrap(),
        );
    output
}

/// A frame whose pixels have these limited-range BT.709 values of Y, U and V. Subsampled chroma has the
/// values of the first pixel that it covers.
pub fn painted(info: &VideoInfo, colour: impl Fn(u32, u32) -> [u8; 3]) -> gst::Buffer {
    let (format, mut bytes) = (info.format_info(), vec![255; info.size()]);
    for component in 0..3 {
        let plane = format.plane()[component] as usize;
        let (across, down) = (format.w_sub()[component], format.h_sub()[component]);
        for y in (0..info.height()).step_by(1 << down) {
            for x in (0..info.width()).step_by(1 << across) {
                let at = info.offset()[plane]
                    + format.poffset()[component] as usize
                    + (y >> down) as usize * info.stride()[plane] as usize
                    + (x >> across) as usize * format.pixel_stride()[component] as usize;
                let yuv = colour(x, y);
                bytes[at] = if info.is_rgb() { as_rgb(yuv) } else { yuv }[component];
            }
        }
    }
    gst::Buffer::from_mut_slice(bytes)
}

fn as_rgb(yuv: [u8; 3]) -> [u8; 3] {
    let [y, u, v] = yuv.map(f64::from);
    let (y, u, v) = ((y - 16.0) / 219.0, (u - 128.0) / 224.0, (v - 128.0) / 224.0);
    [y + 1.5748 * v, y - 0.1873 * u - 0.4681 * v, y + 1.8556 * u]
        .map(|it| (255.0 * it).round() as u8)
}

/// A decoded picture with its samples as they were coded.
pub struct Planes(VideoFrame<gst_video::video_frame::Readable>);

impl Planes {
    pub fn decode(samples: &[gst::Sample]) -> Vec<Self> {
        let map = |sample: &gst::Sample| {
            let info = VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
            Self(VideoFrame::from_buffer_readable(sample.buffer_owned().unwrap(), &info).unwrap())
        };
        decode(samples, "video/x-raw").iter().map(map).collect()
    }

    pub fn size(&self) -> [u32; 2] {
        [self.0.width(), self.0.height()]
    }

    /// The position counts samples of the component.
    pub fn at(&self, component: u32, x: u32, y: u32) -> u8 {
        let (stride, step) = (
            self.0.comp_stride(component),
            self.0.comp_pstride(component),
        );
        let plane = self.0.plane_data(self.0.comp_plane(component)).unwrap();
        plane[(self.0.comp_poffset(component) + y * stride as u32 + x * step as u32) as usize]
    }
}

/// Mild noise, which takes as many bits as it is given.
pub fn noise(info: &VideoInfo, number: u64) -> gst::Buffer {
    let mut random = fastrand::Rng::with_seed(number);
    gst::Buffer::from_mut_slice(
        (0..info.size())
            .map(|_| random.u8(112..144))
            .collect::<Vec<_>>(),
    )
}

/// Decodes with FFmpeg, or where it is absent with NVDEC. The decoder gets only what the bitstream says.
pub fn decode(samples: &[gst::Sample], output: &str) -> Vec<gst::Sample> {
    let has_ffmpeg = gst::ElementFactory::find("avdec_h264").is_some();
    let decoder = if has_ffmpeg {
        "avdec_h264 output-corrupt=false"
    } else {
        "rsnvh264dec ! video/x-raw"
    };
    let pipeline = launch(&format!(
        "appsrc name=source format=time max-bytes=0 ! h264parse ! {decoder} ! videoconvert ! {output} \
         ! appsink name=sink"
    ));
    let source = pipeline
        .by_name("source")
        .and_downcast::<gst_app::AppSrc>()
        .unwrap();
    pipeline.set_state(gst::State::Paused).unwrap();
    for sample in samples {
        let mut caps = sample.caps_owned().unwrap();
        let fields = caps.make_mut().structure_mut(0).unwrap();
        fields.remove_fields([
            "colorimetry",
            "chroma-site",
            "pixel-aspect-ratio",
            "width",
            "height",
        ]);
        let bare = gst::Sample::builder()
            .buffer(&sample.buffer_owned().unwrap())
            .caps(&caps)
            .build();
        source.push_sample(&bare).unwrap();
    }
    source.end_of_stream().unwrap();
    let mut outcome = run_pipeline(&pipeline);
    assert_eq!(outcome.error(), None);
    std::mem::take(&mut outcome.samples)
}

fn psnr_as_frame(sample: &gst::Sample, number: u64) -> f64 {
    let info = VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
    let decoded = sample.buffer().unwrap().map_readable().unwrap();
    let expected = waves(info.width(), info.height(), number);
    assert_eq!(decoded.len(), expected.len());
    let colours = decoded
        .iter()
        .zip(&expected)
        .enumerate()
        .filter(|(index, _)| index % 4 != 3);
    psnr(colours.map(|(_, (a, b))| a.abs_diff(*b).into()))
}

/// Asserts that the stream decodes to exactly the frames with these numbers, and gives them.
#[track_caller]
pub fn assert_shows(samples: &[gst::Sample], numbers: std::ops::Range<u64>) -> Vec<gst::Sample> {
    let decoded = decode(samples, "video/x-raw,format=RGBx");
    assert_eq!(decoded.len(), numbers.clone().count(), "frames decoded");
    for (sample, number) in decoded.iter().zip(numbers) {
        let psnr = psnr_as_frame(sample, number);
        assert!(
            psnr > MIN_PSNR,
            "frame {number} has {psnr:.1} dB in {:?}",
            samples[0].caps()
        );
    }
    decoded
}
