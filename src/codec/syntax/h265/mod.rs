//! H.265 headers. Clause numbers are those of ITU-T H.265.

mod sps;

use std::collections::HashMap;
use std::sync::Arc;

use super::bits::BitReader;
use super::reader::take_sized_units;
use super::{
    Access, HeaderParser, LeadingPicture, NalRole, ParameterSetKey, PictureHeader, Structure,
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
const RECOVERY_POINT: u32 = 6;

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

#[derive(Default)]
pub(super) struct Headers {
    sps: HashMap<u32, sps::Sps>,
    sps_of_pps: HashMap<u32, u32>,
    /// From a recovery point message that waits for its picture.
    recovery_frames: Option<u32>,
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
                self.sps_of_pps.insert(id, bits.ue()?);
                id
            }
            PREFIX_SEI => {
                self.recovery_frames = recovery_frames(&mut bits).or(self.recovery_frames);
                return None;
            }
            _ => return None,
        };
        Some((unit_type, id))
    }

    fn picture(&mut self, slices: &[&[u8]], discont: bool) -> Option<PictureHeader> {
        let recovery_frames = self.recovery_frames.take();
        let nal = slices[0];
        let unit_type = unit_type(nal)?;
        let mut bits = BitReader::new(&nal[2..]);
        bits.skip(1 + u32::from(unit_type >= FIRST_IRAP))?;
        let sps = self.sps.get(self.sps_of_pps.get(&bits.ue()?)?)?;
        let disposable = unit_type <= LAST_SUB_LAYER_NON_REFERENCE
            && unit_type % 2 == 0
            && u32::from(nal[1] & 7) == sps.sub_layers;
        Some(PictureHeader {
            sequence: Arc::clone(&sps.sequence),
            access: match unit_type {
                IDR_W_RADL | IDR_N_LP => Access::Idr,
                FIRST_IRAP.. => Access::Intra,
                _ => recovery_frames.map_or(Access::None, Access::Refresh),
            },
            structure: Structure::Frame,
            reference: !disposable,
            leading: match unit_type {
                RADL_N | RADL_R => LeadingPicture::Closed,
                RASL_N | RASL_R => LeadingPicture::Open,
                _ => LeadingPicture::Never,
            },
            follows_loss: discont,
            incomplete: false,
        })
    }
}

/// Clauses 7.3.5 and D.2.8.
fn recovery_frames(bits: &mut BitReader) -> Option<u32> {
    let number = |bits: &mut BitReader| {
        let mut sum = 0u32;
        loop {
            let byte = bits.u(8)?;
            sum = sum.checked_add(byte)?;
            if byte != 0xff {
                return Some(sum);
            }
        }
    };
    loop {
        let (kind, size) = (number(bits)?, number(bits)?);
        if kind == RECOVERY_POINT {
            // The magnitude of a signed code.
            return Some(bits.ue()?.div_ceil(2));
        }
        bits.skip(size.checked_mul(8)?)?;
    }
}
