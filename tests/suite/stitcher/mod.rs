//! The `videostitcher` element: negotiation, timing, files and live cameras.

mod backends;
mod drift;
mod files;
mod flow;
mod harness;
mod late;
mod live;
mod main_job;
mod negotiation;
mod pace;
mod recordings;
mod view;

use std::path::PathBuf;

use gst::prelude::*;
use gst_video::{VideoFrameRef, VideoInfo};

use crate::support::scratch;

type Colour = [u8; 3];

const RED: Colour = [200, 30, 30];
const GREEN: Colour = [30, 200, 30];
const BLUE: Colour = [30, 30, 200];
const GREY: Colour = [128; 3];
const BLACK: Colour = [0; 3];

/// Writes a project of circular 270-degree fisheyes at these yaws. They are 32 pixels a side.
fn project(name: &str, yaws: &[i32]) -> PathBuf {
    let image = |(index, yaw)| format!("i w32 h32 f2 v270 S0,32,0,32 y{yaw} n\"{index}.png\"\n");
    let images: String = yaws.iter().enumerate().map(image).collect();
    std::fs::write(scratch(name), format!("p f2 w72 h36 v360\n{images}")).unwrap();
    scratch(name)
}

/// A source of one colour, in gst-launch's syntax.
fn source(frames: u32, [red, green, blue]: Colour, caps: &str) -> String {
    let colour = u32::from_be_bytes([255, red, green, blue]);
    format!(
        "videotestsrc num-buffers={frames} pattern=solid-color foreground-color={colour} ! video/x-raw,{caps}"
    )
}

/// The sum of the counters in `stats` whose names start with one of `prefixes`.
pub fn counted(element: &gst::Element, prefixes: &[&str]) -> u64 {
    let stats = element.property::<gst::Structure>("stats");
    let named = stats
        .iter()
        .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)));
    named
        .map(|(_, count)| count.get::<u64>().unwrap())
        .reduce(|a, b| a + b)
        .expect("no such counter")
}

/// An output frame, converted by GStreamer to RGB.
struct Picture {
    info: VideoInfo,
    pixels: Vec<u8>,
}

impl Picture {
    fn of(sample: &gst::Sample) -> Self {
        Self::new(sample.buffer().unwrap(), sample.caps().unwrap())
    }

    fn new(buffer: &gst::BufferRef, caps: &gst::CapsRef) -> Self {
        let from = VideoInfo::from_caps(caps).unwrap();
        let info = VideoInfo::builder(gst_video::VideoFormat::Rgbx, from.width(), from.height())
            .fps(from.fps())
            .build()
            .unwrap();
        let mut converted = gst::Buffer::with_size(info.size()).unwrap();
        let mut frame =
            VideoFrameRef::from_buffer_ref_writable(converted.make_mut(), &info).unwrap();
        let converter = gst_video::VideoConverter::new(&from, &info, None).unwrap();
        converter.frame_ref(
            &VideoFrameRef::from_buffer_ref_readable(buffer, &from).unwrap(),
            &mut frame,
        );
        let pixels = frame.plane_data(0).unwrap().to_vec();
        Self { info, pixels }
    }

    fn size(&self) -> (u32, u32) {
        (self.info.width(), self.info.height())
    }

    /// The colour at these fractions of the width and height.
    fn at(&self, x: f64, y: f64) -> Colour {
        let (width, height) = (f64::from(self.info.width()), f64::from(self.info.height()));
        let index = (y * height).floor() * width + (x * width).floor();
        self.pixels[4 * index as usize..][..3].try_into().unwrap()
    }

    /// The colour on the horizon of a whole panorama.
    fn towards(&self, yaw: i32) -> Colour {
        self.at(f64::from((yaw + 180).rem_euclid(360)) / 360.0, 0.5)
    }
}

/// The tolerance is for GStreamer's own conversions, which lose up to five levels there and back.
#[track_caller]
fn assert_colours<const N: usize>(found: [Colour; N], expected: [Colour; N]) {
    let close = (found.as_flattened().iter().zip(expected.as_flattened()))
        .all(|(a, b)| a.abs_diff(*b) <= 6);
    assert!(close, "{found:?} is not {expected:?}");
}
