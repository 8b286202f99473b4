//! The interface of an encoder backend. Timestamps, packaging, threads and input conversion are common
//! to all backends, and are not part of it.

use gst_video::VideoFormat;
use once_cell::sync::Lazy;

use super::config::Config;
use crate::driver::cuda::{Context, Stream};
use crate::error::Result;
use crate::memory::DeviceFrame;

pub(super) static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    let description = Some("How each H.264 encoder backend is configured");
    gst::DebugCategory::new("rsencbackend", gst::DebugColorFlags::empty(), description)
});

/// The GPU that a backend runs on.
#[derive(Clone)]
pub struct Gpu {
    pub context: Context,
    /// Work that is queued on this stream sees each input frame complete.
    pub stream: Stream,
}

/// A frame in device memory. Keep a clone until the GPU has read it: the last drop recycles it.
pub type DeviceInput = DeviceFrame;

/// One frame to code. They arrive in display order.
pub struct Picture<Frame> {
    /// Rises by one with each picture, from any start.
    pub number: u64,
    /// Of the configured size and colorimetry, in one of the backend's [`Capabilities::formats`].
    pub frame: Frame,
    pub force_idr: bool,
    /// Which field comes first, where the frame is interlaced.
    pub top_field_first: Option<bool>,
    /// The size of the caption SEI that is added later, for rate control to count.
    pub caption_bytes: usize,
}

impl<Frame> Picture<Frame> {
    /// The same picture with its frame in another form.
    pub fn try_map<T>(self, convert: impl FnOnce(Frame) -> Result<T>) -> Result<Picture<T>> {
        Ok(Picture {
            number: self.number,
            frame: convert(self.frame)?,
            force_idr: self.force_idr,
            top_field_first: self.top_field_first,
            caption_bytes: self.caption_bytes,
        })
    }
}

/// One coded picture.
pub struct Packet {
    /// The [`Picture::number`] that it codes.
    pub number: u64,
    /// Annex B. An IDR brings its SPS and PPS. Delimiters and captions are added later.
    pub data: Vec<u8>,
    pub average_qp: Option<u32>,
}

/// A packet that is still being encoded. The output thread waits for each in order, even during a
/// flush.
pub trait PendingPacket: Send {
    /// Sleeps until the packet is there. It must not depend on further calls to the encoder.
    fn wait(self: Box<Self>) -> Result<Packet>;
}

impl PendingPacket for Packet {
    fn wait(self: Box<Self>) -> Result<Packet> {
        Ok(*self)
    }
}

/// The packets whose encoding a call has started, in decoding order.
pub type PendingPackets = Vec<Box<dyn PendingPacket>>;

/// What an open encoder takes, and how it holds frames back.
#[derive(Debug, Clone)]
pub struct Capabilities {
    /// The formats that it reads. Any other input is converted to the first.
    pub formats: Vec<VideoFormat>,
    /// The reorder depth: the most frames by which display order lags decoding order. It is 0 without
    /// B-frames.
    pub reorder: u32,
    /// How many later pictures it may need before it returns a picture's [`PendingPacket`].
    pub delay: u32,
    /// `submit` is called only while fewer packets than this are pending.
    pub depth: usize,
    /// The properties that the user set and that have no effect here. They are named in one warning.
    pub ignored: Vec<&'static str>,
}

/// An open encoder. Its first picture is an IDR. It may be dropped before or after its pending packets.
pub trait Encoder: Send {
    type Frame;

    fn capabilities(&self) -> Capabilities;

    /// Whether it can read this frame without a copy. If not, it is given a copy with contiguous
    /// planes.
    fn can_read(&self, _frame: &Self::Frame, _number: u64) -> bool {
        true
    }

    fn submit(&mut self, picture: Picture<Self::Frame>) -> Result<PendingPackets>;

    /// Returns the packets of all pictures that it still holds. After this it is only restarted or
    /// dropped.
    fn finish(&mut self) -> Result<PendingPackets>;

    /// Annex B that holds the SPS and PPS of its IDRs. Call it on the thread that submits.
    fn parameter_sets(&mut self) -> Result<Vec<u8>>;

    /// Applies a config that differs only in `rate` and `measured_frame_rate`, from the next picture and
    /// with no IDR. In the parameter sets, only the level, the timing and the HRD parameters may change.
    /// Returns `false` if that takes a new encoder.
    fn set_rate(&mut self, config: &Config) -> Result<bool>;

    /// Starts a new stream with any config. It is called after `finish`, when no packet is pending.
    /// Returns `false` if that takes a new encoder.
    fn restart(&mut self, _config: &Config) -> Result<bool> {
        Ok(false)
    }
}
