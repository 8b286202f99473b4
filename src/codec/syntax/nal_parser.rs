//! Turns H.264 and H.265 buffers of any framing into Annex B access units, and remembers parameter sets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reader::Parser;
use super::sei::{self, Annotations, Presentation};
use super::{Access, AccessUnit, Codec, NoPicture, PictureHeader, h264, h265, nal};
use crate::error::{Result, error};

/// A codec whose streams are made of NAL units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NalCodec {
    H264,
    H265,
}

impl NalCodec {
    pub(super) fn role(self, nal: &[u8]) -> NalRole {
        match self {
            Self::H264 => h264::read::role(nal),
            Self::H265 => h265::role(nal),
        }
    }

    /// What follows the header of a NAL unit of SEI messages.
    fn sei_payload(self, nal: &[u8]) -> Option<&[u8]> {
        match self {
            Self::H264 => (h264::unit_type(nal) == h264::nal_type::SEI).then(|| &nal[1..]),
            Self::H265 => h265::is_sei(nal).then(|| &nal[2..]),
        }
    }

    /// Whether later pictures may depend on a slice, going by its NAL unit header alone.
    fn is_reference(self, slice: &[u8]) -> bool {
        match self {
            Self::H264 => h264::read::is_reference(slice),
            Self::H265 => h265::is_reference(slice),
        }
    }
}

/// What a NAL unit means for the boundaries of access units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NalRole {
    /// Belongs before the slices of a picture.
    Prefix,
    FirstSlice,
    LaterSlice,
    Other,
}

/// A parameter set's NAL unit type and id. Sets sort in the order that a decoder needs them.
pub(super) type ParameterSetKey = (u8, u32);

/// One codec's header syntax.
pub(super) trait HeaderParser: Send {
    /// Reads a NAL unit that is not a slice, and returns its key if it is a parameter set.
    fn read_non_slice(&mut self, nal: &[u8]) -> Option<ParameterSetKey>;

    /// How many of these slices belong to the picture of the first. An H.265 picture that has lost its first slice
    /// comes in the access unit of the picture before, and a decoder would paint it over that one.
    fn own_slices(&self, slices: &[&[u8]]) -> usize {
        slices.len()
    }

    /// Reads the slices of an access unit. `discont` says that upstream saw a break before them.
    fn picture(
        &mut self,
        slices: &[&[u8]],
        messages: &[sei::Message],
        discont: bool,
    ) -> Option<PictureHeader>;
}

pub struct NalParser {
    codec: NalCodec,
    parser: Box<dyn HeaderParser>,
    /// The size of the length before each NAL unit. A byte stream has none.
    length_size: Option<usize>,
    sets: BTreeMap<ParameterSetKey, Vec<u8>>,
    annex_b_sets: Arc<[u8]>,
    /// The SEI messages that wait for their picture.
    messages: Vec<sei::Message>,
    /// What `codec_data` says for the whole stream, and what holds for the current sequence.
    declared: Presentation,
    presentation: Presentation,
    /// The last picture was unreadable, and may have been a reference.
    lost_reference: bool,
}

impl NalParser {
    pub fn new(codec: NalCodec) -> Self {
        Self {
            codec,
            parser: match codec {
                NalCodec::H264 => Box::<h264::read::Headers>::default(),
                NalCodec::H265 => Box::<h265::Headers>::default(),
            },
            length_size: None,
            sets: BTreeMap::new(),
            annex_b_sets: Arc::default(),
            messages: Vec::new(),
            declared: Presentation::default(),
            presentation: Presentation::default(),
            lost_reference: false,
        }
    }

    fn read_non_slices(&mut self, units: &[&[u8]]) {
        let mut changed = false;
        for &unit in units {
            if let Some(key) = self.parser.read_non_slice(unit) {
                changed |= self.sets.insert(key, unit.to_vec()).as_deref() != Some(unit);
            }
        }
        if changed {
            let sets: Vec<_> = self.sets.values().map(Vec::as_slice).collect();
            self.annex_b_sets = nal::join_byte_stream(&sets).into();
        }
    }
}

pub fn is_slice_of(codec: NalCodec, nal: &[u8]) -> bool {
    matches!(codec.role(nal), NalRole::FirstSlice | NalRole::LaterSlice)
}

impl Parser for NalParser {
    fn configure(&mut self, byte_stream: bool, codec_data: Option<&[u8]>) -> Result<()> {
        let codec = self.codec;
        let record = codec_data.and_then(|data| match codec {
            NalCodec::H264 => h264::read::configuration_record(data),
            NalCodec::H265 => h265::configuration_record(data),
        });
        let (length_size, sets) = match (record, codec_data) {
            (Some(record), _) => record,
            (None, Some(data)) if byte_stream => (4, nal::split_byte_stream(data)),
            (None, None) => (4, Vec::new()),
            (None, Some(_)) => {
                let name = match codec {
                    NalCodec::H264 => Codec::H264,
                    NalCodec::H265 => Codec::H265,
                };
                return Err(error!(
                    Corrupt,
                    "The codec_data of this {name} stream is damaged. Remux the file"
                ));
            }
        };
        self.length_size = (!byte_stream).then_some(length_size);
        self.read_non_slices(&sets);
        let mut messages = Vec::new();
        for payload in sets.iter().filter_map(|unit| codec.sei_payload(unit)) {
            sei::split(payload, &mut messages);
        }
        self.declared = Presentation::default();
        self.declared.update(&messages);
        self.presentation.update(&messages);
        Ok(())
    }

    fn read(&mut self, buffer: &[u8], discont: bool) -> Result<AccessUnit, NoPicture> {
        let (mut units, whole) = match self.length_size {
            Some(length_size) => nal::split_sample(buffer, length_size),
            None => (nal::split_byte_stream(buffer), true),
        };
        let (mut slices, others): (Vec<&[u8]>, Vec<&[u8]>) =
            units.iter().partition(|nal| is_slice_of(self.codec, nal));
        let before = Arc::clone(&self.annex_b_sets);
        self.read_non_slices(&others);
        for payload in others
            .iter()
            .filter_map(|unit| self.codec.sei_payload(unit))
        {
            sei::split(payload, &mut self.messages);
        }
        if slices.is_empty() && whole {
            return Err(NoPicture::NoSlices);
        }
        let strays = slices.split_off(self.parser.own_slices(&slices));
        if let Some(stray) = strays.first() {
            units.retain(|nal| nal.as_ptr() < stray.as_ptr() || !is_slice_of(self.codec, nal));
        }
        let messages = std::mem::take(&mut self.messages);
        let header =
            (slices.first()).and_then(|_| self.parser.picture(&slices, &messages, discont));
        let Some(mut header) = header else {
            self.lost_reference |=
                (slices.first()).is_none_or(|slice| self.codec.is_reference(slice));
            return Err(NoPicture::Unreadable);
        };
        header.incomplete |= !whole || self.codec.role(slices[0]) != NalRole::FirstSlice;
        header.follows_loss |= self.lost_reference;
        self.lost_reference = (strays.first()).is_some_and(|slice| self.codec.is_reference(slice));
        if header.access == Access::Idr {
            self.presentation = self.declared;
        }
        self.presentation.update(&messages);
        Ok(AccessUnit {
            header,
            data: nal::join_byte_stream(&units),
            frames: Vec::new(),
            annotations: Annotations::read(&messages),
            presentation: self.presentation,
            sets: [before, Arc::clone(&self.annex_b_sets)],
        })
    }

    fn has_parameter_sets(&self) -> bool {
        !self.sets.is_empty()
    }
}

/// Takes `count` NAL units, each after a 16-bit length, off the front of a configuration record.
pub(super) fn take_sized_units<'a>(data: &mut &'a [u8], count: usize) -> Option<Vec<&'a [u8]>> {
    let mut take = || {
        let length = data.split_off(..2)?;
        data.split_off(..usize::from(u16::from_be_bytes([length[0], length[1]])))
    };
    (0..count).map(|_| take()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::nal::join_byte_stream as join;
    use super::*;
    use crate::codec::syntax::{ParameterSetInserter, Reader};

    const SPS: &[u8] = &[0x67, 0x42, 0xc0, 0x0a, 0xda, 0x10, 0x99];
    const PPS: &[u8] = &[0x68, 0xce, 0x0f, 0xc8];
    const IDR: &[u8] = &[0x65, 0x88, 0x84, 0x3a];

    #[test]
    fn a_decoder_gets_the_parameter_sets_it_missed_once() {
        let mut reader = Reader::new(Codec::H264);
        assert_eq!(
            reader.read(&join(&[IDR]), false).err(),
            Some(NoPicture::Unreadable)
        );
        assert_eq!(
            reader.read(&join(&[SPS, PPS]), false).err(),
            Some(NoPicture::NoSlices)
        );
        let unit = reader.read(&join(&[IDR]), false).unwrap();
        assert_eq!(unit.header.sequence.coding.width, 64);
        let mut feed = ParameterSetInserter::default();
        assert_eq!(feed.packet(&unit), join(&[SPS, PPS, IDR]));
        assert_eq!(feed.packet(&unit), join(&[IDR]));
    }

    #[test]
    fn a_cut_configuration_record_is_refused() {
        let record = [1, 0x42, 0xc0, 0x0a, 0xff, 0xe1, 0, 7, 0x67];
        assert!(
            Reader::new(Codec::H264)
                .configure(false, Some(&record))
                .is_err()
        );
    }

    proptest! {
        #[test]
        fn damaged_headers_give_a_crop_inside_the_picture_or_nothing(
            noise in prop::collection::vec(any::<u8>(), 0..80),
            kept in 1..SPS.len(),
        ) {
            let h264_sps = [&SPS[..kept], &noise].concat();
            let h265_sps = [&[0x42, 1, 1][..], &[0x55; 12], &[0xa0], &noise].concat();
            let h264 = join(&[&h264_sps, PPS, IDR]);
            let h265 = join(&[&h265_sps[..], &[0x44, 1, 0xc1], &[0x26, 1, 0xaf]]);
            for (codec, data) in [(Codec::H264, h264), (Codec::H265, h265)] {
                if let Ok(unit) = Reader::new(codec).read(&data, false) {
                    let (crop, coding) = (unit.header.sequence.crop, unit.header.sequence.coding);
                    prop_assert!(crop.width > 0 && crop.left + crop.width <= coding.width);
                    prop_assert!(crop.height > 0 && crop.top + crop.height <= coding.height);
                }
            }
        }
    }
}
