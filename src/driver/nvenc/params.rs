//! An encoder's parameters: the driver's preset, overwritten with what the plan sets.

pub use nvidia_video_codec_sdk::sys::nvEncodeAPI as sdk;
use sdk::*;

use super::record::{Record, get, put, put_bits};

// Bit fields, as first bit and width. Of NV_ENC_INITIALIZE_PARAMS:
const WEIGHTED_PREDICTION: (u32, u32) = (4, 1);
// Of NV_ENC_RECONFIGURE_PARAMS:
const RESET_ENCODER: (u32, u32) = (0, 1);
const FORCE_IDR: (u32, u32) = (1, 1);
// Of NV_ENC_RC_PARAMS:
const MIN_QP: (u32, u32) = (0, 1);
const MAX_QP: (u32, u32) = (1, 1);
const SPATIAL_AQ: (u32, u32) = (3, 1);
const LOOKAHEAD: (u32, u32) = (5, 1);
const DISABLE_I_ADAPT: (u32, u32) = (6, 1);
const DISABLE_B_ADAPT: (u32, u32) = (7, 1);
const TEMPORAL_AQ: (u32, u32) = (8, 1);
const ZERO_REORDER_DELAY: (u32, u32) = (9, 1);
const NON_REFERENCE_P: (u32, u32) = (10, 1);
const STRICT_GOP: (u32, u32) = (11, 1);
const AQ_STRENGTH: (u32, u32) = (12, 4);
// Of NV_ENC_CONFIG_H264:
const OUTPUT_AUD: (u32, u32) = (6, 1);
const DISABLE_SPS_PPS: (u32, u32) = (7, 1);
const REPEAT_SPS_PPS: (u32, u32) = (12, 1);
const TRANSFORM_BYPASS: (u32, u32) = (15, 1);

/// Lookahead and B-frames together may not exceed this many frames.
const MAX_HELD: u16 = 31;
/// `sliceMode` for a number of slices in each picture.
const SLICES_PER_PICTURE: u32 = 3;

/// For I, P and B pictures.
pub type Quantisers<T = u32> = [T; 3];

/// The order of an interlaced frame's fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fields {
    TopFirst,
    BottomFirst,
}

/// In a plan, `None` keeps the preset's value.
#[derive(Debug, Clone, PartialEq)]
pub struct RateControl {
    pub mode: NV_ENC_PARAMS_RC_MODE,
    pub passes: NV_ENC_MULTI_PASS,
    pub average: Option<u32>,
    pub peak: Option<u32>,
    pub vbv_size: Option<u32>,
    /// In 8.8 fixed point.
    pub quality: Option<u16>,
    pub constant: Quantisers<Option<u32>>,
    pub min: Option<Quantisers>,
    pub max: Option<Quantisers>,
    /// The strength, where 0 is automatic.
    pub spatial_aq: Option<u32>,
    pub temporal_aq: bool,
    /// In frames, of which 0 turns it off. P6 and P7 have it on when tuned for quality.
    pub lookahead: Option<u16>,
    pub i_adapt: bool,
    pub b_adapt: bool,
    /// Makes the SPS say that no picture is reordered.
    pub zero_reorder_delay: bool,
    pub non_reference_p: bool,
    pub strict_gop: bool,
}

/// The video signal type, in the code points of H.264 Annex E.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Signal {
    pub full_range: bool,
    pub primaries: u32,
    pub transfer: u32,
    pub matrix: u32,
}

/// A configuration in NVENC's own terms.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub preset: GUID,
    pub tuning: NV_ENC_TUNING_INFO,
    pub profile: GUID,
    pub size: (u32, u32),
    pub max_size: (u32, u32),
    pub display_aspect: (u32, u32),
    pub frame_rate: (u32, u32),
    pub gop: u32,
    /// 0 is all intra, 1 has no B-frames, and so on.
    pub p_interval: i32,
    pub fields: bool,
    pub full_chroma: bool,
    pub weighted_prediction: bool,
    pub entropy: NV_ENC_H264_ENTROPY_CODING_MODE,
    pub slices: Option<u32>,
    pub delimiters: bool,
    /// SPS and PPS at every IDR, rather than only on request.
    pub in_band_headers: bool,
    pub signal: Signal,
    pub rate: RateControl,
}

impl Plan {
    pub fn bframes(&self) -> u16 {
        (self.p_interval - 1).max(0) as u16
    }
}

pub struct Params {
    /// Holds the initialisation parameters, so that one struct serves both calls.
    outer: Record<NV_ENC_RECONFIGURE_PARAMS>,
    preset: Record<NV_ENC_PRESET_CONFIG>,
}

impl Params {
    pub(super) fn new(preset: Record<NV_ENC_PRESET_CONFIG>, plan: &Plan) -> Self {
        let mut params = Self {
            outer: Record::new(NV_ENC_RECONFIGURE_PARAMS_VER),
            preset,
        };
        params.set_session(plan);
        params.set_structure(plan);
        params.set_signal(plan.signal);
        params.set_rate(&plan.rate);
        params.set_quantisers(&plan.rate);
        params.set_tools(&plan.rate);
        params.set_lookahead(plan);
        params
    }

    /// How many frames the encoder looks ahead, by the plan or by the preset.
    pub fn lookahead(&self) -> u16 {
        let switches: u32 = get!(self.preset, presetCfg.rcParams._bitfield_1);
        // A preset may name a depth and leave lookahead off.
        if switches & (1 << LOOKAHEAD.0) == 0 {
            0
        } else {
            get!(self.preset, presetCfg.rcParams.lookaheadDepth)
        }
    }

    pub(super) fn for_initialize(&mut self) -> *mut NV_ENC_INITIALIZE_PARAMS {
        let outer = self.for_reconfigure(false);
        outer
            .wrapping_byte_add(std::mem::offset_of!(
                NV_ENC_RECONFIGURE_PARAMS,
                reInitEncodeParams
            ))
            .cast()
    }

    pub(super) fn for_reconfigure(&mut self, restart: bool) -> *mut NV_ENC_RECONFIGURE_PARAMS {
        let config = self
            .preset
            .as_mut_ptr()
            .wrapping_byte_add(std::mem::offset_of!(NV_ENC_PRESET_CONFIG, presetCfg));
        put!(self.outer, reInitEncodeParams.encodeConfig = config);
        put_bits!(
            self.outer,
            _bitfield_1,
            [(RESET_ENCODER, restart), (FORCE_IDR, restart)]
        );
        self.outer.as_mut_ptr()
    }

    fn set_session(&mut self, plan: &Plan) {
        put!(
            self.outer,
            reInitEncodeParams.version = NV_ENC_INITIALIZE_PARAMS_VER,
            reInitEncodeParams.encodeGUID = NV_ENC_CODEC_H264_GUID,
            reInitEncodeParams.presetGUID = plan.preset,
            reInitEncodeParams.tuningInfo = plan.tuning,
            reInitEncodeParams.encodeWidth = plan.size.0,
            reInitEncodeParams.encodeHeight = plan.size.1,
            reInitEncodeParams.maxEncodeWidth = plan.max_size.0,
            reInitEncodeParams.maxEncodeHeight = plan.max_size.1,
            reInitEncodeParams.darWidth = plan.display_aspect.0,
            reInitEncodeParams.darHeight = plan.display_aspect.1,
            reInitEncodeParams.frameRateNum = plan.frame_rate.0,
            reInitEncodeParams.frameRateDen = plan.frame_rate.1,
            reInitEncodeParams.enablePTD = 1u32,
        );
        put_bits!(
            self.outer,
            reInitEncodeParams._bitfield_1,
            [(WEIGHTED_PREDICTION, plan.weighted_prediction)]
        );
    }

    fn set_structure(&mut self, plan: &Plan) {
        put!(
            self.preset,
            presetCfg.version = NV_ENC_CONFIG_VER,
            presetCfg.profileGUID = plan.profile,
            presetCfg.gopLength = plan.gop,
            presetCfg.frameIntervalP = plan.p_interval,
            presetCfg.encodeCodecConfig.h264Config.idrPeriod = plan.gop,
            presetCfg.encodeCodecConfig.h264Config.level = NV_ENC_LEVEL::NV_ENC_LEVEL_AUTOSELECT,
            presetCfg.encodeCodecConfig.h264Config.chromaFormatIDC =
                if plan.full_chroma { 3u32 } else { 1 },
            presetCfg.encodeCodecConfig.h264Config.entropyCodingMode = plan.entropy,
        );
        let lossless = plan.tuning == NV_ENC_TUNING_INFO::NV_ENC_TUNING_INFO_LOSSLESS;
        put_bits!(
            self.preset,
            presetCfg.encodeCodecConfig.h264Config._bitfield_1,
            [
                (OUTPUT_AUD, plan.delimiters),
                (DISABLE_SPS_PPS, !plan.in_band_headers),
                (REPEAT_SPS_PPS, plan.in_band_headers),
                (TRANSFORM_BYPASS, lossless),
            ]
        );
        if plan.bframes() == 0 {
            // Unless the SPS says that nothing is reordered, decoders may hold up to 16 frames back.
            put!(
                self.preset,
                presetCfg
                    .encodeCodecConfig
                    .h264Config
                    .h264VUIParameters
                    .bitstreamRestrictionFlag = 1u32
            );
        }
        if plan.fields {
            let mode = NV_ENC_PARAMS_FRAME_FIELD_MODE::NV_ENC_PARAMS_FRAME_FIELD_MODE_FIELD;
            put!(self.preset, presetCfg.frameFieldMode = mode);
        }
        if let Some(slices) = plan.slices {
            put!(
                self.preset,
                presetCfg.encodeCodecConfig.h264Config.sliceMode = SLICES_PER_PICTURE,
                presetCfg.encodeCodecConfig.h264Config.sliceModeData = slices,
            );
        }
    }

    fn set_signal(&mut self, signal: Signal) {
        let format = NV_ENC_VUI_VIDEO_FORMAT::NV_ENC_VUI_VIDEO_FORMAT_UNSPECIFIED;
        let full_range = u32::from(signal.full_range);
        put!(
            self.preset,
            presetCfg
                .encodeCodecConfig
                .h264Config
                .h264VUIParameters
                .videoSignalTypePresentFlag = 1u32,
            presetCfg
                .encodeCodecConfig
                .h264Config
                .h264VUIParameters
                .videoFormat = format,
            presetCfg
                .encodeCodecConfig
                .h264Config
                .h264VUIParameters
                .videoFullRangeFlag = full_range,
            presetCfg
                .encodeCodecConfig
                .h264Config
                .h264VUIParameters
                .colourDescriptionPresentFlag = 1u32,
            presetCfg
                .encodeCodecConfig
                .h264Config
                .h264VUIParameters
                .colourPrimaries = signal.primaries,
            presetCfg
                .encodeCodecConfig
                .h264Config
                .h264VUIParameters
                .transferCharacteristics = signal.transfer,
            presetCfg
                .encodeCodecConfig
                .h264Config
                .h264VUIParameters
                .colourMatrix = signal.matrix,
        );
    }

    fn set_rate(&mut self, rate: &RateControl) {
        let preset = &mut self.preset;
        put!(
            preset,
            presetCfg.rcParams.rateControlMode = rate.mode,
            presetCfg.rcParams.multiPass = rate.passes
        );
        if let Some(bits) = rate.average {
            put!(preset, presetCfg.rcParams.averageBitRate = bits);
        }
        if let Some(bits) = rate.peak {
            put!(preset, presetCfg.rcParams.maxBitRate = bits);
        }
        if let Some(bits) = rate.vbv_size {
            put!(preset, presetCfg.rcParams.vbvBufferSize = bits);
        }
        if let Some([whole, fraction]) = rate.quality.map(u16::to_be_bytes) {
            put!(
                preset,
                presetCfg.rcParams.targetQuality = whole,
                presetCfg.rcParams.targetQualityLSB = fraction
            );
        }
    }

    fn set_quantisers(&mut self, rate: &RateControl) {
        let preset = &mut self.preset;
        let native = |[i, p, b]: Quantisers| NV_ENC_QP {
            qpIntra: i,
            qpInterP: p,
            qpInterB: b,
        };
        let given: NV_ENC_QP = get!(preset, presetCfg.rcParams.constQP);
        let [i, p, b] = rate.constant;
        let constant = [
            i.unwrap_or(given.qpIntra),
            p.unwrap_or(given.qpInterP),
            b.unwrap_or(given.qpInterB),
        ];
        put!(preset, presetCfg.rcParams.constQP = native(constant));
        if let Some(min) = rate.min {
            put!(preset, presetCfg.rcParams.minQP = native(min));
            put_bits!(preset, presetCfg.rcParams._bitfield_1, [(MIN_QP, true)]);
        }
        if let Some(max) = rate.max {
            put!(preset, presetCfg.rcParams.maxQP = native(max));
            put_bits!(preset, presetCfg.rcParams._bitfield_1, [(MAX_QP, true)]);
        }
    }

    fn set_tools(&mut self, rate: &RateControl) {
        let preset = &mut self.preset;
        let switches = [
            (TEMPORAL_AQ, rate.temporal_aq),
            (ZERO_REORDER_DELAY, rate.zero_reorder_delay),
            (NON_REFERENCE_P, rate.non_reference_p),
            (STRICT_GOP, rate.strict_gop),
        ];
        put_bits!(preset, presetCfg.rcParams._bitfield_1, switches);
        if let Some(strength) = rate.spatial_aq {
            put_bits!(
                preset,
                presetCfg.rcParams._bitfield_1,
                [(SPATIAL_AQ, 1), (AQ_STRENGTH, strength)]
            );
        }
    }

    fn set_lookahead(&mut self, plan: &Plan) {
        let rate = &plan.rate;
        let wanted = rate.lookahead.unwrap_or(self.lookahead());
        let depth = wanted.min(MAX_HELD.saturating_sub(plan.bframes()));
        put!(self.preset, presetCfg.rcParams.lookaheadDepth = depth);
        let switches = [
            (LOOKAHEAD, depth > 0),
            (DISABLE_I_ADAPT, depth > 0 && !rate.i_adapt),
            (DISABLE_B_ADAPT, depth > 0 && !rate.b_adapt),
        ];
        put_bits!(self.preset, presetCfg.rcParams._bitfield_1, switches);
    }
}
