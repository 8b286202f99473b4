//! What a backend implements. Timestamps, packaging, threads and input conversion are above it.

use gst_video::VideoFormat;

use super::config::Config;
use crate::driver::cuda::{Context, Stream};
use crate::error::Result;
use crate::memory::DeviceFrame;
use crate::trace::Metrics;

/// The GPU that a backend runs on.
#[derive(Clone)]
pub struct Gpu {
    pub context: Context,
    /// Each picture is ready in the order of this stream.
    pub stream: Stream,
}

/// Opens a GPU backend. `Unavailable`, `Unsupported` and `OutOfMemory` let `auto` try the next one.
pub type OpenOnGpu = fn(&Config, &Gpu, &Metrics) -> Result<Box<dyn Encoder<Frame = DeviceInput>>>;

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
    /// What its captions will add to the packet.
    pub caption_bytes: usize,
}

/// One coded picture.
pub struct Packet {
    /// The [`Picture::number`] that it codes.
    pub number: u64,
    /// Annex B. An IDR brings its SPS and PPS. Delimiters and captions are added later.
    pub data: Vec<u8>,
    pub average_qp: Option<u32>,
}

/// A packet on its way. Tickets are redeemed in order on the output thread, on a flush too.
pub trait PendingPacket: Send {
    /// Sleeps until the packet is there. It must not depend on further calls to the encoder.
    fn wait(self: Box<Self>) -> Result<Packet>;
}

impl PendingPacket for Packet {
    fn wait(self: Box<Self>) -> Result<Packet> {
        Ok(*self)
    }
}

/// The packets that a call has set going, in decoding order.
pub type PendingPackets = Vec<Box<dyn PendingPacket>>;

/// What an open encoder takes, and how it holds frames back.
#[derive(Debug, Clone)]
pub struct Capabilities {
    /// The formats that it reads. Any other input is converted to the first.
    pub formats: Vec<VideoFormat>,
    /// The most places by which a picture is decoded later than it is shown: 0 without B-frames.
    pub reorder: u32,
    /// How many later pictures it may need before it gives a picture's ticket.
    pub delay: u32,
    /// `submit` is called only while fewer tickets than this are unredeemed.
    pub depth: usize,
    /// The properties that the user set and that have no effect here. They are named in one warning.
    pub ignored: Vec<&'static str>,
}

/// An open encoder. Its first picture is an IDR. It may be dropped before or after its tickets.
pub trait Encoder: Send {
    type Frame;

    fn capabilities(&self) -> Capabilities;

    /// Whether it can read this frame where it lies. If not, it is given a copy with packed planes.
    fn can_read(&self, _frame: &Self::Frame, _number: u64) -> bool {
        true
    }

    fn submit(&mut self, picture: Picture<Self::Frame>) -> Result<PendingPackets>;

    /// Gives the tickets of every picture still held. Only `restart` or the drop follows.
    fn finish(&mut self) -> Result<PendingPackets>;

    /// Annex B that holds the SPS and PPS of its IDRs. Call it on the thread that submits.
    fn parameter_sets(&mut self) -> Result<Vec<u8>>;

    /// Applies a config that differs only in `rate`, from the next picture and with no IDR. Of the
    /// parameter sets, only the level and the HRD parameters may change with it.
    /// `false` asks for a new encoder.
    fn set_rate(&mut self, config: &Config) -> Result<bool>;

    /// Starts a new stream with any config, after `finish` and with every ticket redeemed.
    /// `false` asks for a new encoder.
    fn restart(&mut self, _config: &Config) -> Result<bool> {
        Ok(false)
    }
}
