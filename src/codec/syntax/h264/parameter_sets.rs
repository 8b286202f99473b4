//! The SPS and PPS of a stream, in the form in which they are sent.

use h264_reader::nal::sps::SeqParameterSet;
use h264_reader::nal::{NalHeader, WritableNal};
use h264_reader::rbsp::{self, BitReader};

use super::levels::Level;
use super::nal_type::{PPS, SPS};
use super::profile::{Profile, constraint_set, profile_idc};
use super::unit_type;
use crate::error::{Result, error};

/// Where an SPS NAL unit has `profile_idc`, the constraint flags and `level_idc`.
const PROFILE_IDC: usize = 1;
const CONSTRAINTS: usize = 2;
const LEVEL_IDC: usize = 3;
/// Below High profile, `constraint_set3_flag` turns level 1.1 into level 1b.
const LEVEL_1B_FLAG: u8 = constraint_set(3);

#[derive(Clone, PartialEq, Eq)]
pub struct ParameterSets {
    sps: Vec<u8>,
    all_pps: Vec<Vec<u8>>,
}

impl ParameterSets {
    /// Picks the SPS and each PPS out of an encoder's NAL units, and removes the HRD parameters.
    pub fn new(units: &[&[u8]]) -> Result<Self> {
        let of_type = |wanted| units.iter().filter(move |unit| unit_type(unit) == wanted);
        let sps = of_type(SPS)
            .find(|unit| unit.len() > LEVEL_IDC)
            .ok_or_else(|| error!(Device, "the encoder returned no sequence parameter set"))?;
        Ok(Self {
            sps: without_hrd(sps).unwrap_or_else(|| sps.to_vec()),
            all_pps: of_type(PPS).map(|pps| pps.to_vec()).collect(),
        })
    }

    /// The SPS, then each PPS.
    pub fn units(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(&self.sps)
            .chain(&self.all_pps)
            .map(Vec::as_slice)
    }

    /// `profile_idc`, the constraint flags and `level_idc`.
    pub fn profile_and_level(&self) -> &[u8] {
        &self.sps[PROFILE_IDC..=LEVEL_IDC]
    }

    fn profile_idc(&self) -> u8 {
        self.sps[PROFILE_IDC]
    }

    /// Sets the constraint flags that a stream coded for `profile` meets, which encoders may leave out.
    /// A Baseline stream is marked as Constrained Baseline, so it must not use slice groups, arbitrary
    /// slice order or redundant pictures. None of our backends does.
    pub fn add_constraint_flags(&mut self, profile: Profile) {
        self.sps[CONSTRAINTS] |= match (self.profile_idc(), profile) {
            (profile_idc::BASELINE, _) => constraint_set(1),
            (profile_idc::HIGH, Profile::ProgressiveHigh) => constraint_set(4),
            (profile_idc::HIGH, Profile::ConstrainedHigh) => constraint_set(4) | constraint_set(5),
            _ => 0,
        };
    }

    pub fn level(&self) -> Level {
        Level::from_idc(self.sps[LEVEL_IDC])
    }

    pub fn with_level(mut self, level: Level) -> Self {
        self.sps[LEVEL_IDC] = level.idc();
        if self.profile_idc() < profile_idc::HIGH {
            self.sps[CONSTRAINTS] &= !LEVEL_1B_FLAG;
        }
        self
    }

    /// Whether the two differ in their level at most, so that either decodes the same pictures.
    pub fn same_but_for_level(&self, other: &Self) -> bool {
        self.clone().with_level(self.level()) == other.clone().with_level(self.level())
    }

    /// The AVCDecoderConfigurationRecord of ISO/IEC 14496-15, which is the `codec_data` of caps.
    pub fn decoder_configuration(&self, full_chroma: bool) -> Vec<u8> {
        let sized = |unit: &Vec<u8>| [&(unit.len() as u16).to_be_bytes()[..], unit].concat();
        // Version 1, and after the level: lengths of four bytes, and one SPS.
        let mut record = [&[1], self.profile_and_level(), &[0xff, 0xe1]].concat();
        record.extend(sized(&self.sps));
        record.push(self.all_pps.len() as u8);
        record.extend(self.all_pps.iter().flat_map(sized));
        if self.profile_idc() >= profile_idc::HIGH {
            // Chroma format, eight bits of luma and chroma, and no SPS extension.
            record.extend([if full_chroma { 0xff } else { 0xfd }, 0xf8, 0xf8, 0]);
        }
        record
    }
}

/// The SPS without its HRD parameters (E.1.2), or `None` to keep it as it is. They state the bitrate,
/// so with them every change of bitrate would need a new SPS.
///
/// Buffering period and picture timing SEI messages depend on them. No backend is asked for those, but
/// `pic_struct_present_flag` brings timing messages anyway, and then the parameters must stay.
fn without_hrd(unit: &[u8]) -> Option<Vec<u8>> {
    let payload = rbsp::decode_nal(unit).ok()?;
    let mut sps = SeqParameterSet::from_bits(BitReader::new(&payload[..])).ok()?;
    let vui = sps.vui_parameters.as_mut();
    let vui = vui.filter(|vui| !vui.pic_struct_present_flag)?;
    // The SPS has this flag exactly when it has HRD parameters of either kind.
    vui.low_delay_hrd_flag.take()?;
    (vui.nal_hrd_parameters, vui.vcl_hrd_parameters) = (None, None);
    Some(sps.to_vec_with_header(NalHeader::new(unit[0]).ok()?))
}
