//! Fills in NVENC's parameter structs: first the driver's preset, then our [`EncoderParams`] over it.

pub use nvidia_video_codec_sdk::sys::nvEncodeAPI as sdk;
use sdk::*;

use super::raw_struct::{RawStruct, get, put, put_bits};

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
const OUTPUT_RECOVERY_POINT_SEI: (u32, u32) = (9, 1);
const INTRA_REFRESH: (u32, u32) = (10, 1);
const REPEAT_SPS_PPS: (u32, u32) = (12, 1);
const TRANSFORM_BYPASS: (u32, u32) = (15, 1);

/// Lookahead and B-frames together may not exceed this many frames.
const MAX_HELD: u16 = 31;
/// `sliceMode` for a number of slices in each picture.
const SLICES_PER_PICTURE: u32 = 3;

/// For I, P and B pictures.
pub type QpPerType<T = u32> = [T; 3];

/// The order of an interlaced frame's fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldOrder {
    TopFirst,
    BottomFirst,
}

/// Rate control. `None` keeps the preset's value.
#[derive(Debug, Clone, PartialEq)]
pub struct RateControl {
    pub mode: NV_ENC_PARAMS_RC_MODE,
    pub passes: NV_ENC_MULTI_PASS,
    pub average: Option<u32>,
    pub peak: Option<u32>,
    pub vbv_size: Option<u32>,
    /// The target quality, in 8.8 fixed point.
    pub quality: Option<u16>,
    pub constant: QpPerType<Option<u32>>,
    pub min: Option<QpPerType>,
    pub max: Option<QpPerType>,
    /// The strength, where 0 is automatic.
    pub spatial_aq: Option<u32>,
    pub temporal_aq: bool,
    /// The depth in frames, where 0 turns it off. Presets P6 and P7 have it on when tuned for quality.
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
pub struct VideoSignal {
    pub full_range: bool,
    pub primaries: u32,
    pub transfer: u32,
    pub matrix: u32,
}

/// A configuration in NVENC's own terms.
#[derive(Debug, Clone, PartialEq)]
pub struct EncoderParams {
    pub preset: GUID,
    pub tuning: NV_ENC_TUNING_INFO,
    pub profile: GUID,
    pub size: (u32, u32),
    pub max_size: (u32, u32),
    pub display_aspect: (u32, u32),
    pub frame_rate: (u32, u32),
    pub gop: u32,
    /// The frames from one intra refresh to the next. It needs an endless GOP.
    pub refresh_period: Option<u32>,
    /// `frameIntervalP`: 0 is all intra, 1 is IPPP, 2 is IBPBP, and so on.
    pub p_interval: i32,
    pub fields: bool,
    pub full_chroma: bool,
    pub weighted_prediction: bool,
    pub entropy: NV_ENC_H264_ENTROPY_CODING_MODE,
    pub slices: Option<u32>,
    pub delimiters: bool,
    /// SPS and PPS at every IDR, rather than only on request.
    pub in_band_headers: bool,
    pub signal: VideoSignal,
    pub rate: RateControl,
}

impl EncoderParams {
    pub fn bframes(&self) -> u16 {
        (self.p_interval - 1).max(0) as u16
    }
}

pub struct RawParams {
    /// This contains `NV_ENC_INITIALIZE_PARAMS`, so it serves for initialising and for reconfiguring.
    outer: RawStruct<NV_ENC_RECONFIGURE_PARAMS>,
    preset: RawStruct<NV_ENC_PRESET_CONFIG>,
}

impl RawParams {
    pub(super) fn new(preset: RawStruct<NV_ENC_PRESET_CONFIG>, params: &EncoderParams) -> Self {
        let mut raw = Self {
            outer: RawStruct::new(NV_ENC_RECONFIGURE_PARAMS_VER),
            preset,
        };
        raw.set_session(params);
        raw.set_structure(params);
        raw.set_signal(params.signal);
        raw.set_rate(&params.rate);
        raw.set_quantisers(&params.rate);
        raw.set_tools(&params.rate);
        raw.set_lookahead(params);
        raw
    }

    /// How many frames the encoder looks ahead, whether we set that or the preset did.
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

    fn set_session(&mut self, params: &EncoderParams) {
        put!(
            self.outer,
            reInitEncodeParams.version = NV_ENC_INITIALIZE_PARAMS_VER,
            reInitEncodeParams.encodeGUID = NV_ENC_CODEC_H264_GUID,
            reInitEncodeParams.presetGUID = params.preset,
            reInitEncodeParams.tuningInfo = params.tuning,
            reInitEncodeParams.encodeWidth = params.size.0,
            reInitEncodeParams.encodeHeight = params.size.1,
            reInitEncodeParams.maxEncodeWidth = params.max_size.0,
            reInitEncodeParams.maxEncodeHeight = params.max_size.1,
            reInitEncodeParams.darWidth = params.display_aspect.0,
            reInitEncodeParams.darHeight = params.display_aspect.1,
            reInitEncodeParams.frameRateNum = params.frame_rate.0,
            reInitEncodeParams.frameRateDen = params.frame_rate.1,
            reInitEncodeParams.enablePTD = 1u32,
        );
        put_bits!(
            self.outer,
            reInitEncodeParams._bitfield_1,
            [(WEIGHTED_PREDICTION, params.weighted_prediction)]
        );
    }

    fn set_structure(&mut self, params: &EncoderParams) {
        put!(
            self.preset,
            presetCfg.version = NV_ENC_CONFIG_VER,
            presetCfg.profileGUID = params.profile,
            presetCfg.gopLength = params.gop,
            presetCfg.frameIntervalP = params.p_interval,
            presetCfg.encodeCodecConfig.h264Config.idrPeriod = params.gop,
            presetCfg.encodeCodecConfig.h264Config.level = NV_ENC_LEVEL::NV_ENC_LEVEL_AUTOSELECT,
            presetCfg.encodeCodecConfig.h264Config.chromaFormatIDC =
                if params.full_chroma { 3u32 } else { 1 },
            presetCfg.encodeCodecConfig.h264Config.entropyCodingMode = params.entropy,
        );
        let lossless = params.tuning == NV_ENC_TUNING_INFO::NV_ENC_TUNING_INFO_LOSSLESS;
        put_bits!(
            self.preset,
            presetCfg.encodeCodecConfig.h264Config._bitfield_1,
            [
                (OUTPUT_AUD, params.delimiters),
                (DISABLE_SPS_PPS, !params.in_band_headers),
                (REPEAT_SPS_PPS, params.in_band_headers),
                (TRANSFORM_BYPASS, lossless),
                (INTRA_REFRESH, params.refresh_period.is_some()),
                (OUTPUT_RECOVERY_POINT_SEI, params.refresh_period.is_some()),
            ]
        );
        if let Some(period) = params.refresh_period {
            // A refresh must be shorter than its period.
            put!(
                self.preset,
                presetCfg.encodeCodecConfig.h264Config.intraRefreshPeriod = period,
                presetCfg.encodeCodecConfig.h264Config.intraRefreshCnt = period - 1,
            );
        }
        if params.bframes() == 0 {
            // Unless the SPS says that nothing is reordered, decoders may hold up to 16 frames back.
            put! {
                self.preset,
                presetCfg.encodeCodecConfig.h264Config.h264VUIParameters.bitstreamRestrictionFlag = 1u32
            }
        }
        if params.fields {
            let mode = NV_ENC_PARAMS_FRAME_FIELD_MODE::NV_ENC_PARAMS_FRAME_FIELD_MODE_FIELD;
            put!(self.preset, presetCfg.frameFieldMode = mode);
        }
        if let Some(slices) = params.slices {
            put!(
                self.preset,
                presetCfg.encodeCodecConfig.h264Config.sliceMode = SLICES_PER_PICTURE,
                presetCfg.encodeCodecConfig.h264Config.sliceModeData = slices,
            );
        }
    }

    fn set_signal(&mut self, signal: VideoSignal) {
        let format = NV_ENC_VUI_VIDEO_FORMAT::NV_ENC_VUI_VIDEO_FORMAT_UNSPECIFIED;
        let full_range = u32::from(signal.full_range);
        put! {
            self.preset,
            presetCfg.encodeCodecConfig.h264Config.h264VUIParameters.videoSignalTypePresentFlag = 1u32,
            presetCfg.encodeCodecConfig.h264Config.h264VUIParameters.videoFormat = format,
            presetCfg.encodeCodecConfig.h264Config.h264VUIParameters.videoFullRangeFlag = full_range,
            presetCfg.encodeCodecConfig.h264Config.h264VUIParameters.colourDescriptionPresentFlag = 1u32,
            presetCfg.encodeCodecConfig.h264Config.h264VUIParameters.colourPrimaries = signal.primaries,
            presetCfg.encodeCodecConfig.h264Config.h264VUIParameters.transferCharacteristics = signal.transfer,
            presetCfg.encodeCodecConfig.h264Config.h264VUIParameters.colourMatrix = signal.matrix,
        }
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
        let native = |[i, p, b]: QpPerType| NV_ENC_QP {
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

    fn set_lookahead(&mut self, params: &EncoderParams) {
        let rate = &params.rate;
        let wanted = rate.lookahead.unwrap_or(self.lookahead());
        let depth = wanted.min(MAX_HELD.saturating_sub(params.bframes()));
        put!(self.preset, presetCfg.rcParams.lookaheadDepth = depth);
        let switches = [
            (LOOKAHEAD, depth > 0),
            (DISABLE_I_ADAPT, depth > 0 && !rate.i_adapt),
            (DISABLE_B_ADAPT, depth > 0 && !rate.b_adapt),
        ];
        put_bits!(self.preset, presetCfg.rcParams._bitfield_1, switches);
    }
}
