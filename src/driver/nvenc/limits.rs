//! The capabilities of one GPU's H.264 encoder, from `nvEncGetEncodeCaps`.

use nvidia_video_codec_sdk::sys::nvEncodeAPI::GUID;
use nvidia_video_codec_sdk::sys::nvEncodeAPI::NV_ENC_CAPS::{self, *};

use crate::error::Result;

#[derive(Debug, Clone)]
pub struct Limits {
    pub profiles: Vec<GUID>,
    pub min_size: (u32, u32),
    pub max_size: (u32, u32),
    pub max_bframes: u32,
    pub fields: bool,
    pub cabac: bool,
    pub full_chroma: bool,
    pub lossless: bool,
    pub lookahead: bool,
    pub temporal_aq: bool,
    pub weighted_prediction: bool,
    pub intra_refresh: bool,
    pub custom_vbv: bool,
    pub changes_size: bool,
    pub changes_bitrate: bool,
    pub changes_rate_mode: bool,
}

impl Limits {
    pub(super) fn query(
        profiles: Vec<GUID>,
        ask: impl Fn(NV_ENC_CAPS) -> Result<u32>,
    ) -> Result<Self> {
        let has = |capability| ask(capability).map(|value| value > 0);
        Ok(Self {
            profiles,
            min_size: (ask(NV_ENC_CAPS_WIDTH_MIN)?, ask(NV_ENC_CAPS_HEIGHT_MIN)?),
            max_size: (ask(NV_ENC_CAPS_WIDTH_MAX)?, ask(NV_ENC_CAPS_HEIGHT_MAX)?),
            max_bframes: ask(NV_ENC_CAPS_NUM_MAX_BFRAMES)?,
            fields: has(NV_ENC_CAPS_SUPPORT_FIELD_ENCODING)?,
            cabac: has(NV_ENC_CAPS_SUPPORT_CABAC)?,
            full_chroma: has(NV_ENC_CAPS_SUPPORT_YUV444_ENCODE)?,
            lossless: has(NV_ENC_CAPS_SUPPORT_LOSSLESS_ENCODE)?,
            lookahead: has(NV_ENC_CAPS_SUPPORT_LOOKAHEAD)?,
            temporal_aq: has(NV_ENC_CAPS_SUPPORT_TEMPORAL_AQ)?,
            weighted_prediction: has(NV_ENC_CAPS_SUPPORT_WEIGHTED_PREDICTION)?,
            intra_refresh: has(NV_ENC_CAPS_SUPPORT_INTRA_REFRESH)?,
            custom_vbv: has(NV_ENC_CAPS_SUPPORT_CUSTOM_VBV_BUF_SIZE)?,
            changes_size: has(NV_ENC_CAPS_SUPPORT_DYN_RES_CHANGE)?,
            changes_bitrate: has(NV_ENC_CAPS_SUPPORT_DYN_BITRATE_CHANGE)?,
            changes_rate_mode: has(NV_ENC_CAPS_SUPPORT_DYN_RCMODE_CHANGE)?,
        })
    }
}
