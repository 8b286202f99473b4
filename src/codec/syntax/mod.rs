//! The bitstream syntax of H.264, H.265 and VP9. The decoders read enough of it to split a stream into
//! pictures, choose a backend, find where decoding can start and describe the output. The encoders also
//! write H.264 headers.

mod bits;
mod framer;
pub mod h264;
mod h265;
pub mod nal;
mod nal_parser;
mod open_gop;
mod reader;
mod recovery;
pub mod sei;
mod slice_layout;
pub mod vp9;

use std::fmt;
use std::sync::Arc;

pub use framer::{Cut, Framer};
use nal_parser::{HeaderParser, NalRole, ParameterSetKey};
pub use nal_parser::{NalCodec, is_slice_of};
pub use open_gop::OpenGopPart;
pub use reader::{AccessUnit, NoPicture, ParameterSetInserter, Reader};
pub use recovery::{Admission, Damage, Dependence, SyncPointGate};

/// The longest side that any level of these codecs allows.
const MAX_SIDE: u32 = 16888;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Codec {
    H264,
    H265,
    Vp9,
}

impl Codec {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::H264 => "video/x-h264",
            Self::H265 => "video/x-h265",
            Self::Vp9 => "video/x-vp9",
        }
    }

    pub fn nal(self) -> Option<NalCodec> {
        match self {
            Self::H264 => Some(NalCodec::H264),
            Self::H265 => Some(NalCodec::H265),
            Self::Vp9 => None,
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::H264 => "H.264",
            Self::H265 => "H.265",
            Self::Vp9 => "VP9",
        })
    }
}

/// Numbered as `chroma_format_idc`, and as NVDEC does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Chroma {
    Mono = 0,
    Yuv420 = 1,
    Yuv422 = 2,
    Yuv444 = 3,
}

impl Chroma {
    fn from_idc(idc: u32) -> Option<Self> {
        let all = [Self::Mono, Self::Yuv420, Self::Yuv422, Self::Yuv444];
        all.get(idc as usize).copied()
    }

    /// `SubWidthC` and `SubHeightC`, the units of cropping.
    fn subsampling(self) -> (u32, u32) {
        match self {
            Self::Yuv420 => (2, 2),
            Self::Yuv422 => (2, 1),
            Self::Mono | Self::Yuv444 => (1, 1),
        }
    }
}

/// What a decoder must be able to do. The size is in luma samples, before cropping.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Coding {
    pub codec: Codec,
    pub width: u32,
    pub height: u32,
    pub chroma: Chroma,
    pub luma_depth: u32,
    pub chroma_depth: u32,
}

impl fmt::Display for Coding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let chroma = ["monochrome", "4:2:0", "4:2:2", "4:4:4"][self.chroma as usize];
        let Self {
            codec,
            width,
            height,
            luma_depth,
            ..
        } = self;
        write!(f, "{luma_depth}-bit {chroma} {codec} at {width}x{height}")
    }
}

/// The visible part of the coded picture, in luma samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Crop {
    pub left: u32,
    pub top: u32,
    pub width: u32,
    pub height: u32,
}

impl Crop {
    /// `margins` are the SPS's left, right, top and bottom offsets. A crop that would leave no picture
    /// is ignored. `rows_per_unit` is 2 in a stream that may have fields, and otherwise 1.
    fn from_margins(coding: &Coding, margins: [u32; 4], rows_per_unit: u32) -> Self {
        let (x, y) = coding.chroma.subsampling();
        let span = |size: u32, before: u32, after: u32, unit: u32| {
            let rest = size.checked_sub(before.checked_add(after)?.checked_mul(unit)?)?;
            (rest > 0).then_some((before * unit, rest))
        };
        let [left, right, top, bottom] = margins;
        let across = span(coding.width, left, right, x);
        let down = span(coding.height, top, bottom, y * rows_per_unit);
        let whole = ((0, coding.width), (0, coding.height));
        let ((left, width), (top, height)) = across.zip(down).unwrap_or(whole);
        Self {
            left,
            top,
            width,
            height,
        }
    }
}

/// The VUI's colour description, in the code points of ITU-T H.273, where 2 means unspecified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signal {
    pub full_range: bool,
    pub primaries: u8,
    pub transfer: u8,
    pub matrix: u8,
}

impl Signal {
    fn new(full_range: bool, description: Option<[u8; 3]>) -> Self {
        let [primaries, transfer, matrix] = description.unwrap_or([2; 3]);
        Self {
            full_range,
            primaries,
            transfer,
            matrix,
        }
    }
}

/// What the video usability information says about showing the pictures.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Vui {
    pub pixel_aspect: Option<(u32, u32)>,
    pub frame_rate: Option<(u32, u32)>,
    pub signal: Option<Signal>,
    pub chroma_location: Option<u32>,
}

/// A sequence parameter set, or the same from the header of a VP9 frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sequence {
    pub coding: Coding,
    pub crop: Crop,
    /// A picture may hold two fields, which H.264 may also code one by one.
    pub interlaced: bool,
    /// H.265's `field_seq_flag`: each picture is one field, and `coding` and `crop` have a field's size.
    pub field_pictures: bool,
    /// The most frames that are kept for prediction.
    pub references: u32,
    /// `max_num_reorder_frames`: the most frames that precede a frame in decoding order and follow it
    /// in display order.
    pub reorder: u32,
    /// The stream has no B-frames, and gives no reordering limit. Such streams are in display
    /// order in practice, though the standard does not promise it.
    pub presumed_in_order: bool,
    /// The stream changes its size between key frames, and so predicts from pictures of another size.
    pub scaled_references: bool,
    pub vui: Vui,
}

impl Sequence {
    /// How many frames a decoder holds back for reordering. `presumed_in_order` is trusted only for a
    /// live stream, where the lower latency is worth the risk.
    pub fn reorder_delay(&self, live: bool) -> u32 {
        if live && self.presumed_in_order {
            0
        } else {
            self.reorder
        }
    }

    /// The same sequence with the size of its frames, where each picture is a field.
    pub fn woven(&self) -> Self {
        let mut frames = self.clone();
        if std::mem::take(&mut frames.field_pictures) {
            frames.coding.height *= 2;
            frames.crop.top *= 2;
            frames.crop.height *= 2;
        }
        frames
    }
}

/// Whether a picture is a random access point, at which decoding can start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Nothing after it depends on anything before it.
    Idr,
    /// An intra picture. Pictures that follow it may need earlier ones: those that are shown first, and
    /// any other too unless it is a recovery point.
    Intra,
    /// The start of a gradual refresh.
    Refresh,
    None,
}

impl Access {
    pub fn is_key(self) -> bool {
        matches!(self, Self::Idr | Self::Intra)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Structure {
    Frame,
    FirstField,
    SecondField,
}

/// A picture of a sequence with [`Sequence::field_pictures`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub bottom: bool,
    /// The message that gives `bottom` is missing. h265parse can drop that of the first picture.
    pub is_guess: bool,
    /// Whether it is the first of its frame to be shown, if the stream says so.
    pub is_first: Option<bool>,
}

/// Whether a picture may be shown before the key frame that it follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeadingPicture {
    Never,
    /// It needs nothing from before that key frame.
    Closed,
    /// It may refer to pictures before that key frame, as in an open GOP. It is then wrong if decoding
    /// began at the key frame.
    Open,
}

/// How a frame uses the reference frames. Those are named by their place among the stream's references.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReferenceUse {
    /// The frame itself, if it is a reference.
    pub own: Option<u32>,
    /// Those in its reference lists.
    pub listed: Vec<u32>,
    /// Those that later pictures may still refer to.
    pub kept: Vec<u32>,
}

/// What the first slice of an access unit says.
#[derive(Debug, Clone)]
pub struct PictureHeader {
    pub sequence: Arc<Sequence>,
    pub access: Access,
    pub structure: Structure,
    pub field: Option<Field>,
    pub dependence: Dependence,
    pub leading: LeadingPicture,
    /// Grows with display order between two IDR pictures. Not every stream has it in its slice headers.
    pub order: Option<i32>,
    /// False for a picture that serves only for prediction.
    pub shown: bool,
    pub timing: sei::Timing,
    /// A reference picture before it is missing.
    pub follows_loss: bool,
    /// It is an H.264 recovery point whose `frame_num` does not go on from the pictures before it, as where GOPs
    /// were cut out. The order counts may then jump back, so a decoder that went on would shuffle or drop pictures.
    pub is_joint: bool,
    /// It lacks a reference picture that only leading pictures need.
    pub orphaned: bool,
    /// Part of it is missing.
    pub incomplete: bool,
    /// Read it through [`PictureHeader::open_gop_part`].
    pub open_gop: Option<OpenGopPart>,
    /// Read it through [`PictureHeader::reference_use`].
    pub references: Option<ReferenceUse>,
}

impl PictureHeader {
    /// Its part in an open GOP at which a second decoder may yet start. Damage rules that out, since a decoder
    /// conceals it with earlier pictures.
    pub fn open_gop_part(&self) -> Option<OpenGopPart> {
        (self.open_gop).filter(|_| self.is_sound())
    }

    /// `None` if it may be predicted or concealed from any earlier picture.
    pub fn reference_use(&self) -> Option<&ReferenceUse> {
        self.references.as_ref().filter(|_| self.is_sound())
    }

    fn is_sound(&self) -> bool {
        !self.incomplete && !self.follows_loss
    }
}

/// A ratio, unless a part of it is zero.
fn ratio(numerator: u32, denominator: u32) -> Option<(u32, u32)> {
    (numerator > 0 && denominator > 0).then_some((numerator, denominator))
}

/// The picture order count that is nearest to `previous` and ends in the `bits` bits of `low`.
fn nearest_order(previous: i32, low: u32, bits: u32) -> i32 {
    let (range, ahead) = (1 << bits, low.cast_signed().wrapping_sub(previous));
    let ahead = ahead & (range - 1);
    previous.wrapping_add(if ahead > range / 2 {
        ahead - range
    } else {
        ahead
    })
}
