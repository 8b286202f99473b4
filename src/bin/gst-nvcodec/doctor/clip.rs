//! The short generated clips with which the encoders are checked.

use gst::ClockTime;
use gst_video::prelude::*;
use gst_video::{VideoFormat, VideoFrameRef, VideoInfo};

const FRAME_RATE: u64 = 30;
/// NVENC supports this size and the smaller one on every card.
const SIZE: (u32, u32) = (256, 128);
const SMALLER_SIZE: (u32, u32) = (192, 96);

/// What happens at the middle frame of a clip.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Nothing,
    /// To this many kbit/s.
    Bitrate(u32),
    Size,
}

pub struct Clip {
    pub name: &'static str,
    pub properties: &'static [(&'static str, &'static str)],
    pub stream_format: &'static str,
    pub frames: u64,
    pub change: Change,
}

pub const PLAIN: Clip = Clip {
    name: "default settings",
    properties: &[("qp-const", "20")],
    stream_format: "byte-stream",
    frames: 8,
    change: Change::Nothing,
};

/// It uses `avc`, as MP4 does, which also checks the separate call that fetches the SPS and PPS.
pub const B_FRAMES: Clip = Clip {
    name: "B-frames",
    properties: &[("qp-const", "20"), ("bframes", "2")],
    stream_format: "avc",
    frames: 11,
    ..PLAIN
};

pub const BITRATE_CHANGE: Clip = Clip {
    name: "bitrate change",
    properties: &[
        ("rc-mode", "cbr"),
        ("bitrate", "2400"),
        ("vbv-buffer-size", "200"),
    ],
    frames: 60,
    change: Change::Bitrate(400),
    ..PLAIN
};

pub const SIZE_CHANGE: Clip = Clip {
    name: "size change",
    change: Change::Size,
    ..PLAIN
};

impl Clip {
    pub fn middle(&self) -> u64 {
        self.frames / 2
    }

    pub fn has_b_frames(&self) -> bool {
        self.properties.iter().any(|(name, _)| *name == "bframes")
    }

    pub fn time_of(&self, number: u64) -> ClockTime {
        ClockTime::SECOND * number / FRAME_RATE
    }

    pub fn info_of(&self, number: u64) -> VideoInfo {
        let is_smaller = self.change == Change::Size && number >= self.middle();
        let (width, height) = if is_smaller { SMALLER_SIZE } else { SIZE };
        let info = VideoInfo::builder(VideoFormat::Nv12, width, height);
        info.fps(FRAME_RATE as i32)
            .build()
            .expect("the sizes are valid")
    }

    /// Frame `number` of the clip. It shows moving waves that differ in each component, so that a
    /// swapped frame or plane is noticed. Added noise makes the encoder use all of its bitrate.
    pub fn picture(&self, number: u64) -> gst::Buffer {
        let info = self.info_of(number);
        let (width, height) = (u64::from(info.width()), u64::from(info.height()));
        let mut random = fastrand::Rng::with_seed(number);
        let mut wave = |phase: u64| 40 + (phase % 340).abs_diff(170) as u8 + random.u8(..12);
        // At these widths NV12 has no padding: all of Y, then U and V in turn.
        let mut bytes = Vec::with_capacity(info.size());
        for y in 0..height {
            bytes.extend((0..width).map(|x| wave(x + y + 23 * number)));
        }
        for y in 0..height / 2 {
            for x in 0..width / 2 {
                bytes.extend([wave(2 * x + 37 * number), wave(3 * y + 51 * number)]);
            }
        }
        let mut buffer = gst::Buffer::from_mut_slice(bytes);
        let writable = buffer.make_mut();
        writable.set_pts(self.time_of(number));
        writable.set_duration(self.time_of(number + 1) - self.time_of(number));
        buffer
    }
}

/// The PSNR in dB of the component that differs most between two 4:2:0 frames of one size.
pub fn lowest_psnr(frames: [&VideoFrameRef<&gst::BufferRef>; 2]) -> f64 {
    let psnr = |component| {
        let [a, b] = frames.map(|frame| samples(frame, component));
        let errors = a
            .iter()
            .zip(&b)
            .map(|(a, b)| f64::from(a.abs_diff(*b)).powi(2));
        10.0 * (255.0 * 255.0 * a.len() as f64 / errors.sum::<f64>()).log10()
    };
    (0..3).map(psnr).fold(f64::INFINITY, f64::min)
}

fn samples(frame: &VideoFrameRef<&gst::BufferRef>, component: u32) -> Vec<u8> {
    let data = frame
        .comp_data(component)
        .expect("YUV has three components");
    let (width, step) = (frame.comp_width(component), frame.comp_pstride(component));
    let rows = data.chunks(frame.comp_stride(component) as usize);
    let rows = rows.take(frame.comp_height(component) as usize);
    rows.flat_map(|row| row.iter().step_by(step as usize).take(width as usize))
        .copied()
        .collect()
}
