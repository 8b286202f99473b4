//! Turns the input buffers of any codec into access units.

use std::borrow::Cow;
use std::sync::Arc;

use super::nal_parser::NalParser;
use super::sei::{Annotations, Presentation};
use super::{Codec, PictureHeader, vp9};
use crate::error::Result;

/// A coded frame or field in Annex B framing, or the VP9 frames that lead to one picture.
#[derive(Debug, Clone)]
pub struct AccessUnit {
    pub header: PictureHeader,
    pub data: Vec<u8>,
    /// The parts of `data`, for VP9.
    pub frames: Vec<vp9::Frame>,
    pub annotations: Annotations,
    pub presentation: Presentation,
    /// Every parameter set in force before this unit, and after it.
    pub(super) sets: [Arc<[u8]>; 2],
}

impl AccessUnit {
    pub fn empty(header: PictureHeader) -> Self {
        Self {
            header,
            data: Vec::new(),
            frames: Vec::new(),
            annotations: Annotations::default(),
            presentation: Presentation::default(),
            sets: Default::default(),
        }
    }

    /// Every parameter set in force once this unit has been read.
    pub fn parameter_sets(&self) -> &[u8] {
        &self.sets[1]
    }
}

/// Why a buffer gives no access unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoPicture {
    /// It has only other things, such as parameter sets.
    NoSlices,
    /// Its header is damaged, or needs parameter sets or a key frame that have not come.
    Unreadable,
}

/// Puts the parameter sets in front of an access unit if this decoder has not seen them. That happens
/// when they came from `codec_data`, or in access units that were skipped or went to another decoder.
#[derive(Default)]
pub struct ParameterSetInserter {
    known: Option<Arc<[u8]>>,
}

impl ParameterSetInserter {
    pub fn packet<'a>(&mut self, unit: &'a AccessUnit) -> Cow<'a, [u8]> {
        let [before, after] = &unit.sets;
        match self.known.replace(Arc::clone(after)) {
            Some(known) if Arc::ptr_eq(&known, before) => Cow::Borrowed(&unit.data),
            _ => Cow::Owned([before, &unit.data[..]].concat()),
        }
    }
}

/// One codec's way from buffers to access units.
pub(super) trait Parser: Send {
    fn configure(&mut self, _byte_stream: bool, _codec_data: Option<&[u8]>) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, buffer: &[u8], discont: bool) -> Result<AccessUnit, NoPicture>;

    fn has_parameter_sets(&self) -> bool;

    fn flush(&mut self) {}
}

pub struct Reader {
    codec: Codec,
    parser: Box<dyn Parser>,
}

impl Reader {
    pub fn new(codec: Codec) -> Self {
        let parser: Box<dyn Parser> = match codec.nal() {
            Some(codec) => Box::new(NalParser::new(codec)),
            None => Box::<vp9::Vp9Parser>::default(),
        };
        Self { codec, parser }
    }

    /// Says how the NAL units that follow are framed: as a byte stream, or as the samples of an MP4
    /// file, which `codec_data` then describes.
    pub fn configure(&mut self, byte_stream: bool, codec_data: Option<&[u8]>) -> Result<()> {
        self.parser.configure(byte_stream, codec_data)
    }

    /// `discont` says that upstream saw a break before the buffer.
    pub fn read(&mut self, buffer: &[u8], discont: bool) -> Result<AccessUnit, NoPicture> {
        self.parser.read(buffer, discont)
    }

    /// The next buffer is from elsewhere in the stream.
    pub fn flush(&mut self) {
        self.parser.flush();
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// Whether it knows the size and format of the pictures. VP9 has those in its key frames.
    pub fn has_parameter_sets(&self) -> bool {
        self.parser.has_parameter_sets()
    }
}
