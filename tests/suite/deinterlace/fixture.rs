//! Frames with known fields, and a harness that gives what an element makes of them.

use gst::ClockTime;
use gst_check::Harness;
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoInfo};

pub const SIZE: usize = 16;

/// Small I420 frames, with these further fields.
pub fn caps(fields: &str) -> String {
    format!("video/x-raw,format=I420,width={SIZE},height={SIZE},{fields}")
}

pub fn info(caps: &str) -> VideoInfo {
    VideoInfo::from_caps(&caps.parse::<gst::Caps>().unwrap()).unwrap()
}

/// A frame of [`caps`] whose top and bottom fields have flat luma. It lasts 40 ms.
pub fn frame(start_ms: u64, levels: [u8; 2], flags: VideoBufferFlags) -> gst::Buffer {
    let mut bytes = Vec::from_iter((0..SIZE * SIZE).map(|n| levels[n / SIZE % 2]));
    bytes.resize(SIZE * SIZE * 3 / 2, 128);
    let mut buffer = gst::Buffer::from_mut_slice(bytes);
    let writable = buffer.make_mut();
    writable.set_pts(ClockTime::from_mseconds(start_ms));
    writable.set_duration(ClockTime::from_mseconds(40));
    writable.set_video_flags(flags);
    buffer
}

pub fn harness(description: &str, caps: &str) -> Harness {
    let mut harness = Harness::new_parse(description);
    harness.set_src_caps_str(caps);
    harness
}

/// What has come out so far. A serialised event first makes the output thread finish its frames.
pub fn output(harness: &mut Harness) -> Vec<gst::Buffer> {
    let nothing = gst::Structure::new_empty("nothing");
    harness.push_event(gst::event::CustomDownstream::new(nothing));
    std::iter::from_fn(|| harness.try_pull()).collect()
}

/// Pushes a whole stream.
pub fn play(
    harness: &mut Harness,
    frames: impl IntoIterator<Item = gst::Buffer>,
) -> Vec<gst::Buffer> {
    for frame in frames {
        harness.push(frame).unwrap();
    }
    assert!(harness.push_event(gst::event::Eos::new()));
    std::iter::from_fn(|| harness.try_pull()).collect()
}

/// The start and duration in milliseconds, and the luma to the nearest ten, of frames that must be flat.
#[track_caller]
pub fn summary(frames: &[gst::Buffer]) -> Vec<(u64, u64, u8)> {
    let describe = |frame: &gst::Buffer| {
        let bytes = frame.map_readable().unwrap();
        let levels = Vec::from_iter(
            bytes[..SIZE * SIZE]
                .iter()
                .map(|level| (level + 5) / 10 * 10),
        );
        assert!(
            levels.iter().all(|&level| level == levels[0]),
            "combing: {levels:?}"
        );
        let [pts, duration] = [frame.pts(), frame.duration()].map(|time| time.unwrap().mseconds());
        (pts, duration, levels[0])
    };
    frames.iter().map(describe).collect()
}
