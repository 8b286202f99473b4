//! The SPS and PPS of a stream, in the form in which they are sent.

use h264_reader::nal::sps::{
    AspectRatioInfo, ChromaLocInfo, ColourDescription, FrameMbsFlags, SeqParameterSet, TimingInfo,
    VideoFormat, VideoSignalType, VuiParameters,
};
use h264_reader::nal::{NalHeader, WritableNal};
use h264_reader::rbsp::{self, BitReader};

use super::levels::Level;
use super::nal_type::{PPS, SPS};
use super::profile::{Profile, constraint_set, profile_idc};
use super::unit_type;
use crate::codec::syntax::Vui;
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
    /// Whether each picture must be given a picture timing message, which its encoder does not write.
    pub needs_picture_timing: bool,
}

impl ParameterSets {
    /// Picks the SPS and each PPS out of an encoder's NAL units, and makes the SPS state `vui` and
    /// no HRD parameters. If `interlaced` video is coded without fields, the SPS announces `pic_struct`,
    /// since nothing else would tell a player to deinterlace.
    pub fn new(units: &[&[u8]], vui: &Vui, interlaced: bool) -> Result<Self> {
        let of_type = |wanted| units.iter().filter(move |unit| unit_type(unit) == wanted);
        let sps = of_type(SPS)
            .find(|unit| unit.len() > LEVEL_IDC)
            .ok_or_else(|| error!(Device, "the encoder returned no sequence parameter set"))?;
        let (sps, needs_picture_timing) = rewritten(sps, vui, interlaced).ok_or_else(|| {
            error!(
                Device,
                "the encoder returned an unreadable sequence parameter set"
            )
        })?;
        Ok(Self {
            sps,
            needs_picture_timing,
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

/// The backends differ in what they can write into the VUI, and NVENC's follows each change of rate. The
/// slices do not depend on it, so it is replaced. The flag says that `pic_struct_present_flag` was set here.
fn rewritten(unit: &[u8], wanted: &Vui, interlaced: bool) -> Option<(Vec<u8>, bool)> {
    let mut payload = rbsp::decode_nal(unit).ok()?.into_owned();
    // h264-reader refuses a level that is too low for the references, but not an unknown one.
    let level_idc = std::mem::replace(payload.get_mut(LEVEL_IDC - 1)?, u8::MAX);
    let mut sps = SeqParameterSet::from_bits(BitReader::new(&payload[..])).ok()?;
    sps.level_idc = level_idc;
    let vui = sps.vui_parameters.get_or_insert_default();
    describe_pictures(vui, wanted);
    describe_timing(vui, wanted.frame_rate);
    let adds_pic_struct =
        interlaced && sps.frame_mbs_flags == FrameMbsFlags::Frames && !vui.pic_struct_present_flag;
    vui.pic_struct_present_flag |= adds_pic_struct;
    Some((
        sps.to_vec_with_header(NalHeader::new(unit[0]).ok()?),
        adds_pic_struct,
    ))
}

fn describe_pictures(vui: &mut VuiParameters, wanted: &Vui) {
    vui.aspect_ratio_info = wanted.pixel_aspect.map(|aspect| match aspect {
        (1, 1) => AspectRatioInfo::Ratio1_1,
        (width, height) => AspectRatioInfo::Extended(width as u16, height as u16),
    });
    vui.video_signal_type = wanted.signal.map(|signal| VideoSignalType {
        video_format: VideoFormat::Unspecified,
        video_full_range_flag: signal.full_range,
        colour_description: Some(ColourDescription {
            colour_primaries: signal.primaries,
            transfer_characteristics: signal.transfer,
            matrix_coefficients: signal.matrix,
        }),
    });
    vui.chroma_loc_info = wanted.chroma_location.map(|location| ChromaLocInfo {
        chroma_sample_loc_type_top_field: location,
        chroma_sample_loc_type_bottom_field: location,
    });
}

/// Removes the HRD parameters (E.1.2). They state the bitrate, so with them every change of bitrate would
/// need a new SPS.
///
/// Buffering period and picture timing SEI messages depend on them. No backend is asked for those, but
/// `pic_struct_present_flag` brings timing messages anyway, and then the parameters must stay.
fn describe_timing(vui: &mut VuiParameters, frame_rate: Option<(u32, u32)>) {
    if !vui.pic_struct_present_flag {
        (vui.nal_hrd_parameters, vui.vcl_hrd_parameters) = (None, None);
        vui.low_delay_hrd_flag = None;
    }
    // HRD parameters need a clock. This one is MPEG's, and claims no frame rate.
    let clock = vui.low_delay_hrd_flag.map(|_| (45_000, 1));
    let is_fixed = vui
        .timing_info
        .as_ref()
        .is_some_and(|it| it.fixed_frame_rate_flag);
    // A tick is one field, so a frame lasts two.
    vui.timing_info = frame_rate.or(clock).map(|(frames, seconds)| TimingInfo {
        num_units_in_tick: seconds,
        time_scale: 2 * frames,
        fixed_frame_rate_flag: is_fixed && frame_rate.is_some(),
    });
}
