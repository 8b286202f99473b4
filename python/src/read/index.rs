//! What is known about a video's packets, and which frame each of them holds.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use gst::ClockTime;

use super::demux::Source;

/// Whether decoding can start at a packet. The better starts compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Start {
    No,
    /// An intra picture that the container calls a key frame. Later pictures may still refer past it.
    Likely,
    Certain,
}

#[derive(Clone)]
pub struct Packet {
    /// As the demuxer gives it.
    pub pts: Option<ClockTime>,
    /// Where to seek to for it.
    pub stream_time: Option<ClockTime>,
    /// The same in a transport stream, in bytes.
    pub position: u64,
    pub digest: u64,
    /// The bytes of all packets before it.
    pub offset: u64,
    /// Its rank in display order among all packets. The two fields of a frame share one.
    pub slot: u64,
    /// Counts the entries of an MP4 file's edit list, and the places where cuts were joined. No picture refers
    /// across one.
    pub edit: u32,
    pub start: Start,
    /// It is shown after the picture that completes the first refresh, and so is right, but is decoded so early
    /// that the decoder flags it as damaged.
    pub is_flagged_in_error: bool,
}

#[derive(Clone)]
pub struct Index {
    pub source: Arc<Source>,
    /// The element that decodes the stream.
    pub decoder: &'static str,
    /// The width and height of the first picture.
    pub size: (u32, u32),
    /// What the decoder gives for it, where the container leaves out some of its last columns or rows.
    pub uncropped_size: Option<(u32, u32)>,
    /// The `video-direction` that turns it upright.
    pub direction: &'static str,
    /// In decoding order.
    pub packets: Vec<Packet>,
    /// The packet of each frame, in display order.
    pub frames: Vec<usize>,
    /// The nanoseconds from the first frame to the start of each, and last to the video's end.
    pub times: Vec<u64>,
    /// Whether the file may end within its last packet.
    pub may_be_cut_off: bool,
}

impl Index {
    /// There must be another frame.
    pub fn remove_frame(&mut self, frame: usize) {
        self.frames.remove(frame);
        // Without the last frame, the video ends where that began.
        self.times
            .remove(frame + usize::from(frame == self.frames.len()));
        let start = self.times[0];
        self.times.iter_mut().for_each(|time| *time -= start);
    }
}

/// Recognises a packet when it is demuxed again. Its end is enough for that.
pub fn digest(data: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&data[data.len().saturating_sub(16)..]);
    hasher.finish()
}
