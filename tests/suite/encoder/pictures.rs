//! Frames that tell their number by their colours, and the check that a decoder gives them back.

use gst::prelude::*;
use gst_video::{VideoConverter, VideoFormat, VideoFrameRef, VideoInfo};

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
