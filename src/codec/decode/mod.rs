//! Decoding: the backend trait, its two implementations, and the threads that drive them.

mod backlog;
mod host_picture;
mod input_buffer;
pub mod nvdec;
mod output_pool;
mod scheduler;
pub mod software;
mod weave;

use std::sync::Arc;

pub use backlog::{Action, Backlog};
use gst_video::{VideoBufferFlags, VideoFormat};
pub use input_buffer::input_buffer_mut;
use once_cell::sync::Lazy;
pub use output_pool::{OutputPool, PlanarConverter};
pub use scheduler::{
    Budget, Canceller, Claim, Costs, DecodeThreads, DecoderFactory, Downstream, Hints, Parallel,
};
pub use weave::FieldWeaver;

use super::syntax::{Access, AccessUnit, Chroma, OpenGopPart, Sequence};
use crate::error::{Error, Result};
use crate::memory::Pending;

static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    let description = Some("NVDEC sessions and software decoders");
    gst::DebugCategory::new("rsnvdecbackend", gst::DebugColorFlags::empty(), description)
});

/// An access unit on its way to a decoder.
#[derive(Clone)]
pub struct Unit {
    /// The base class's number for the frame.
    pub frame: u32,
    /// `None` for a frame that is skipped, as for QoS, and only keeps its place in the order.
    pub coded: Option<Arc<AccessUnit>>,
    /// Nothing needs its pixels. A decoder must still follow its headers, and may give no picture for it.
    pub headers_only: bool,
}

impl Unit {
    pub fn new(frame: u32, coded: Option<Arc<AccessUnit>>) -> Self {
        Self {
            frame,
            coded,
            headers_only: false,
        }
    }

    pub fn skipped(frame: u32) -> Self {
        Self::new(frame, None)
    }

    pub fn bytes(&self) -> usize {
        self.coded.as_ref().map_or(0, |coded| coded.data.len())
    }

    fn is_idr(&self) -> bool {
        (self.coded.as_ref()).is_some_and(|coded| coded.header.access == Access::Idr)
    }

    fn open_gop_part(&self) -> Option<OpenGopPart> {
        self.coded.as_ref()?.header.open_gop_part()
    }
}

/// Whether `frame` comes before `other` in decoding order. Frame numbers wrap around at 2^32.
pub fn precedes(frame: u32, other: u32) -> bool {
    frame.wrapping_sub(other).cast_signed() < 0
}

/// The result for a [`Unit`]. Each unit gets exactly one, unless the decoder is flushed or the unit
/// is a [`Picture::second_field`].
pub struct Decoded {
    pub frame: u32,
    pub outcome: Outcome,
}

impl Decoded {
    fn map_pixels(mut self, change: impl FnOnce(Pixels) -> Result<Pixels>) -> Result<Self> {
        if let Outcome::Picture(picture) = self.outcome {
            let pixels = change(picture.pixels)?;
            self.outcome = Outcome::Picture(Picture { pixels, ..picture });
        }
        Ok(self)
    }
}

pub enum Outcome {
    Picture(Picture),
    /// The unit has no picture of its own. A second field is an example.
    Nothing,
    /// The backend refused the unit, usually because it is too damaged to decode.
    Lost(Error),
}

/// A cropped picture in the [`output_format`] of its sequence.
pub struct Picture {
    pub pixels: Pixels,
    pub fields: VideoBufferFlags,
    /// Why the decoder takes it for wrong.
    pub damage: Option<Error>,
    /// The unit that gave the other field, where a [`FieldWeaver`] has made one frame of two pictures.
    pub second_field: Option<u32>,
}

pub enum Pixels {
    Device(nvdec::DevicePicture),
    Host(host_picture::HostPicture),
    /// A copy into an output buffer of CUDA memory has been queued.
    Copying(Pending),
    /// In an output buffer in CUDA memory.
    Finished(gst::Buffer),
    /// The picture was decoded only for others to refer to.
    Omitted,
}

impl Pixels {
    /// Starts copying the pixels into an output buffer. If that would have to wait for a free buffer and
    /// `may_wait` is false, it gives `None`.
    pub fn export(
        &self,
        output_pool: &OutputPool,
        frame: u64,
        may_wait: bool,
    ) -> Result<Option<Pending>> {
        let exporter = &output_pool.exporter;
        match self {
            Self::Device(picture) => picture.export(output_pool, may_wait),
            Self::Host(picture) if may_wait => {
                let mut buffer = exporter.acquire_host()?;
                picture.write(buffer.make_mut(), exporter.info())?;
                exporter.transfer(buffer, frame).map(Some)
            }
            // A finished buffer is copied again only if downstream has since asked for another format or kind
            // of memory.
            Self::Finished(buffer) if output_pool.planar.is_some() => {
                let planar = output_pool.planar.as_ref().filter(|_| may_wait);
                let convert = |planar: &PlanarConverter| {
                    planar.convert(
                        &planar.fetch(buffer, frame)?,
                        exporter.acquire()?,
                        exporter,
                        frame,
                    )
                };
                planar.map(convert).transpose()
            }
            Self::Finished(buffer) if may_wait || exporter.passes(buffer) => {
                exporter.transfer(buffer.clone(), frame).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Lets the pixels be queued beyond the [`Emit`] call that brought them, without blocking NVDEC's output
    /// surface. Call [`Pixels::finish`] before exporting them.
    fn keep(self, output_pool: Option<&OutputPool>) -> Result<Self> {
        match self {
            Self::Device(picture) => picture.keep(output_pool),
            other => Ok(other),
        }
    }

    /// Waits for an output buffer that [`Pixels::keep`] began to fill.
    fn finish(self) -> Result<Self> {
        match self {
            Self::Copying(copy) => copy.wait().map(Self::Finished),
            other => Ok(other),
        }
    }
}

/// Receives results in display order.
pub type Emit<'a> = &'a mut dyn FnMut(Decoded) -> Result<()>;

/// One decoder instance. The first unit after it is made, drained or flushed is a key frame.
pub trait Decoder: Send {
    /// Submits a unit. The decoder may keep a few results back, so that the hardware works ahead of the output.
    fn decode(&mut self, unit: Unit, emit: Emit) -> Result<()>;

    /// Emits one result that was kept back, and returns whether there was one.
    fn emit_delayed(&mut self, emit: Emit) -> Result<bool>;

    /// Emits all results, including those that wait for reordering.
    fn drain(&mut self, emit: Emit) -> Result<()>;

    /// Forgets all units.
    fn flush(&mut self);

    /// How to spread this stream over several engines, if the hardware has them.
    fn parallel(&self) -> Option<Parallel>;
}

/// The formats that [`output_format`] gives.
pub const OUTPUT_FORMATS: [VideoFormat; 12] = [
    VideoFormat::Nv12,
    VideoFormat::P01010le,
    VideoFormat::P012Le,
    VideoFormat::P016Le,
    VideoFormat::Y444,
    VideoFormat::Y44416le,
    VideoFormat::Gbr,
    VideoFormat::Gbr10le,
    VideoFormat::Gbr12le,
    VideoFormat::Y42b,
    VideoFormat::I42210le,
    VideoFormat::I42212le,
];

/// The formats that [`planar_format`] gives.
pub const PLANAR_FORMATS: [VideoFormat; 5] = [
    VideoFormat::I420,
    VideoFormat::I42010le,
    VideoFormat::I42012le,
    VideoFormat::Y44410le,
    VideoFormat::Y44412le,
];

/// The format in which libav gives samples of `depth` bits, where that is not their [`output_format`].
pub fn planar_format(output: VideoFormat, depth: u32) -> Option<VideoFormat> {
    match (output, depth) {
        (VideoFormat::Nv12, _) => Some(VideoFormat::I420),
        (VideoFormat::P01010le, _) => Some(VideoFormat::I42010le),
        (VideoFormat::P012Le, _) => Some(VideoFormat::I42012le),
        (VideoFormat::Y44416le, ..=10) => Some(VideoFormat::Y44410le),
        (VideoFormat::Y44416le, ..=12) => Some(VideoFormat::Y44412le),
        _ => None,
    }
}

/// The format in which every backend gives a sequence's pictures.
pub fn output_format(sequence: &Sequence) -> VideoFormat {
    let coding = &sequence.coding;
    let rgb = sequence.vui.signal.is_some_and(|signal| signal.matrix == 0);
    match (coding.chroma, coding.luma_depth.max(coding.chroma_depth)) {
        (Chroma::Mono | Chroma::Yuv420, 8) => VideoFormat::Nv12,
        (Chroma::Mono | Chroma::Yuv420, ..=10) => VideoFormat::P01010le,
        (Chroma::Mono | Chroma::Yuv420, ..=12) => VideoFormat::P012Le,
        (Chroma::Mono | Chroma::Yuv420, _) => VideoFormat::P016Le,
        (Chroma::Yuv422, 8) => VideoFormat::Y42b,
        (Chroma::Yuv422, ..=10) => VideoFormat::I42210le,
        (Chroma::Yuv422, _) => VideoFormat::I42212le,
        (Chroma::Yuv444, 8) if rgb => VideoFormat::Gbr,
        (Chroma::Yuv444, 8) => VideoFormat::Y444,
        (Chroma::Yuv444, ..=10) if rgb => VideoFormat::Gbr10le,
        (Chroma::Yuv444, _) if rgb => VideoFormat::Gbr12le,
        (Chroma::Yuv444, _) => VideoFormat::Y44416le,
    }
}

/// Identifies a frame that a backend has taken and has not yet given a result for.
#[derive(Clone)]
struct FrameTag {
    frame: u32,
    sequence: Arc<Sequence>,
}
