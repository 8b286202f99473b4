//! H.265 headers. Clause numbers are those of ITU-T H.265.

mod references;
mod sps;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use self::references::{PictureSet, References};
use super::bits::BitReader;
use super::nal_parser::take_sized_units;
use super::open_gop::OpenGopProof;
use super::sei::{self, Message, TimeCode, Timing};
use super::slice_layout::{SliceHistory, SliceLayout};
use super::{
    Access, Dependence, Field, HeaderParser, LeadingPicture, NalRole, ParameterSetKey,
    PictureHeader, Structure,
};

const RADL_N: u8 = 6;
const RADL_R: u8 = 7;
const RASL_N: u8 = 8;
const RASL_R: u8 = 9;
const LAST_SUB_LAYER_NON_REFERENCE: u8 = 14;
const FIRST_IRAP: u8 = 16;
const IDR_W_RADL: u8 = 19;
const IDR_N_LP: u8 = 20;
const CRA: u8 = 21;
const VPS: u8 = 32;
const SPS: u8 = 33;
const PPS: u8 = 34;
const DELIMITER: u8 = 35;
const PREFIX_SEI: u8 = 39;
const SUFFIX_SEI: u8 = 40;

/// The type of a NAL unit of the base layer.
fn unit_type(nal: &[u8]) -> Option<u8> {
    match nal {
        &[first, second, _, ..] if first & 1 == 0 && second >> 3 == 0 => Some(first >> 1 & 0x3f),
        _ => None,
    }
}

/// Clause 7.4.2.4.4.
pub(super) fn role(nal: &[u8]) -> NalRole {
    match unit_type(nal) {
        Some(..=CRA) if nal[2] >= 0x80 => NalRole::FirstSlice,
        Some(..=CRA) => NalRole::LaterSlice,
        Some(VPS..=DELIMITER | PREFIX_SEI) => NalRole::Prefix,
        _ => NalRole::Other,
    }
}

pub(super) fn is_sei(nal: &[u8]) -> bool {
    matches!(unit_type(nal), Some(PREFIX_SEI | SUFFIX_SEI))
}

/// Whether pictures of a slice's own sub-layer may be predicted from it.
pub(super) fn is_reference(slice: &[u8]) -> bool {
    unit_type(slice).is_some_and(|kind| kind > LAST_SUB_LAYER_NON_REFERENCE || kind % 2 == 1)
}

/// The NAL length size and the parameter sets of an `hvcC` box.
pub(super) fn configuration_record(mut data: &[u8]) -> Option<(usize, Vec<&[u8]>)> {
    let &[.., length_size, arrays] = data.split_off(..23)? else {
        return None;
    };
    let mut sets = Vec::new();
    for _ in 0..arrays {
        let header = data.split_off(..3)?;
        let count = u16::from_be_bytes([header[1], header[2]]);
        sets.extend(take_sized_units(&mut data, count.into())?);
    }
    Some((usize::from(length_size & 3) + 1, sets))
}

/// What the start of a slice header depends on.
struct Pps {
    sps_id: u32,
    has_dependent_slices: bool,
    has_output_flag: bool,
    extra_header_bits: u32,
}

#[derive(Default)]
pub(super) struct Headers {
    sps: HashMap<u32, sps::Sps>,
    pps: HashMap<u32, Pps>,
    references: References,
    proof: OpenGopProof,
    /// A trailing picture has come since the last key frame, so no more leading ones may.
    has_trailed: bool,
    time_code: TimeCode,
    layouts: SliceHistory,
}

impl Headers {
    /// `slice_segment_address` (7.3.6.1).
    fn address(&self, slice: &[u8]) -> Option<u32> {
        let unit_type = unit_type(slice)?;
        let mut bits = BitReader::new(&slice[2..]);
        if bits.flag()? {
            return Some(0);
        }
        bits.skip(u32::from(unit_type >= FIRST_IRAP))?;
        let pps = self.pps.get(&bits.ue()?)?;
        bits.skip(pps.has_dependent_slices.into())?;
        bits.u(self.sps.get(&pps.sps_id)?.address_bits?)
    }
}

impl HeaderParser for Headers {
    fn read_non_slice(&mut self, nal: &[u8]) -> Option<ParameterSetKey> {
        let unit_type = unit_type(nal)?;
        let mut bits = BitReader::new(&nal[2..]);
        let id = match unit_type {
            VPS => bits.u(4)?,
            SPS => {
                let sps = sps::read(&mut bits)?;
                let id = sps.id;
                self.sps.insert(id, sps);
                id
            }
            PPS => {
                let id = bits.ue_up_to(63)?;
                let sps_id = bits.ue()?;
                let pps = Pps {
                    sps_id,
                    has_dependent_slices: bits.flag()?,
                    has_output_flag: bits.flag()?,
                    extra_header_bits: bits.u(3)?,
                };
                self.pps.insert(id, pps);
                id
            }
            _ => return None,
        };
        Some((unit_type, id))
    }

    fn own_slices(&self, slices: &[&[u8]]) -> usize {
        let mut seen = HashSet::new();
        let is_new = |slice: &&&[u8]| match self.address(slice) {
            // A whole further picture is left to the decoder.
            Some(0) => {
                seen.clear();
                true
            }
            address => address.is_none_or(|it| seen.insert(it)),
        };
        slices.iter().take_while(is_new).count()
    }

    fn picture(
        &mut self,
        slices: &[&[u8]],
        messages: &[Message],
        discont: bool,
    ) -> Option<PictureHeader> {
        let nal = slices[0];
        let unit_type = unit_type(nal)?;
        let mut bits = BitReader::new(&nal[2..]);
        let is_first_slice = bits.flag()?;
        bits.skip(u32::from(unit_type >= FIRST_IRAP))?;
        let pps = self.pps.get(&bits.ue()?)?;
        let sps = self.sps.get(&pps.sps_id)?;
        // The count is a signed code, of which this is the magnitude (D.2.8).
        let refresh = sei::find(messages, sei::RECOVERY_POINT)
            .and_then(|mut bits| Some(bits.ue()?.div_ceil(2)));
        let access = match unit_type {
            IDR_W_RADL | IDR_N_LP => Access::Idr,
            FIRST_IRAP.. => Access::Intra,
            _ => refresh.map_or(Access::None, |_| Access::Refresh),
        };
        let leading = match unit_type {
            RADL_N | RADL_R => LeadingPicture::Closed,
            RASL_N | RASL_R => LeadingPicture::Open,
            _ => LeadingPicture::Never,
        };
        let (sub_layer, is_leading) = (u32::from(nal[1] & 7), leading != LeadingPicture::Never);
        // The key frame of such a picture is lost. NVDEC would show or skip it, by where its decoding began.
        if leading == LeadingPicture::Open && self.has_trailed {
            return None;
        }
        // A key frame's second field comes before its leading pictures.
        self.has_trailed = !is_leading && !access.is_key() && !sps.sequence.field_pictures;

        let offered = sps.reference_sets.as_ref().filter(|_| is_first_slice);
        let rest = offered.and_then(|offered| {
            bits.skip(pps.extra_header_bits)?;
            bits.skip_golombs(1)?;
            let shown = !pps.has_output_flag || bits.flag()?;
            bits.skip(2 * u32::from(sps.separate_colour_planes))?;
            Some(match access {
                Access::Idr => (shown, PictureSet::default()),
                _ => (shown, self.references.read(&mut bits, sps, offered)?),
            })
        });
        let is_anchor = sub_layer == 1 && is_reference(nal) && !is_leading;
        let lacks_reference = (rest.as_ref())
            .is_some_and(|(_, set)| self.references.advance(set, is_leading, is_anchor));
        let order = rest.as_ref().map(|(_, set)| set.order);
        let open_gop = match order.filter(|_| !sps.sequence.field_pictures) {
            Some(order) if unit_type == CRA => Some(self.proof.begin(order, sps.sequence.reorder)),
            Some(order) if !access.is_key() => match self.proof.key_order() {
                None => self.proof.settled(),
                Some(key) if is_leading && order < key => self.proof.leading(false),
                // Clause 8.3.2 has the first trailing picture let go of all older ones.
                Some(key)
                    if !is_leading
                        && !lacks_reference
                        && !self.references.holds_any_before(key) =>
                {
                    self.proof.trailing(true, false)
                }
                Some(_) => self.proof.abandon(),
            },
            _ => self.proof.abandon(),
        };

        let addresses = slices.iter().filter_map(|slice| self.address(slice));
        let layout = SliceLayout::new(&sps.sequence, false, addresses.collect());
        let lacks_slices = self.layouts.lacks_slices(layout, discont);

        let mut timing = Timing::default();
        if sps.has_pic_struct {
            timing.pic_struct =
                sei::find(messages, sei::PICTURE_TIMING).and_then(|mut bits| bits.u(4));
        }
        if let Some(bits) = sei::find(messages, sei::TIME_CODE) {
            read_time_codes(bits, sps, &mut self.time_code, &mut timing);
        }
        Some(PictureHeader {
            sequence: Arc::clone(&sps.sequence),
            access,
            structure: Structure::Frame,
            field: (sps.sequence.field_pictures).then(|| field(timing.pic_struct, order)),
            dependence: Dependence {
                reference: is_reference(nal) || sub_layer != sps.sub_layers,
                intra: access.is_key(),
                recovery: if access.is_key() { Some(0) } else { refresh },
            },
            leading,
            order,
            shown: rest.as_ref().is_none_or(|(shown, _)| *shown),
            timing,
            // A break can also have taken slices from the end of the picture before.
            follows_loss: discont || (lacks_reference && !is_leading),
            is_joint: false,
            orphaned: lacks_reference && is_leading,
            incomplete: lacks_slices || (offered.is_some() && rest.is_none()),
            open_gop,
            references: None,
        })
    }
}

/// Table D.2. Where the message is missing, fields are taken to alternate from a top one.
fn field(pic_struct: Option<u32>, order: Option<i32>) -> Field {
    let (bottom, is_first) = match pic_struct {
        Some(kind @ (1 | 2)) => (kind == 2, None),
        Some(kind @ 9..=12) => (kind % 2 == 0, Some(kind >= 11)),
        _ => (order.is_some_and(|order| order % 2 != 0), None),
    };
    let is_guess = !matches!(pic_struct, Some(1 | 2 | 9..=12));
    Field {
        bottom,
        is_guess,
        is_first,
    }
}

/// D.2.27. `last` is the stream's latest time code.
fn read_time_codes(
    mut bits: sei::PayloadBits,
    sps: &sps::Sps,
    last: &mut TimeCode,
    timing: &mut Timing,
) -> Option<()> {
    for index in 0..bits.u(2)? {
        if bits.flag()? {
            last.field = timing.field_of_timestamp(index);
            last.interlaced = last.field != 0;
            last.read_next(&mut bits, 9, 1 + u32::from(sps.sequence.field_pictures))?;
            timing.time_codes.push(*last);
            let offset_bits = bits.u(5)?;
            bits.skip(offset_bits)?;
        }
    }
    Some(())
}
