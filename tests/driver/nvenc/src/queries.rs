//! The calls that describe the encoder: it has H.264 only.

use nvidia_video_codec_sdk::sys::nvEncodeAPI::NV_ENC_CAPS::*;
use nvidia_video_codec_sdk::sys::nvEncodeAPI::*;

use crate::config::{LOSSLESS_TUNING, both};
use crate::entry::with_session;
use crate::resources::{NV12, YUV444};
use crate::{Handle, INVALID_PARAM, SUCCESS, Status, control};

pub const PRESETS: [(GUID, &str); 7] = [
    (NV_ENC_PRESET_P1_GUID, "p1"),
    (NV_ENC_PRESET_P2_GUID, "p2"),
    (NV_ENC_PRESET_P3_GUID, "p3"),
    (NV_ENC_PRESET_P4_GUID, "p4"),
    (NV_ENC_PRESET_P5_GUID, "p5"),
    (NV_ENC_PRESET_P6_GUID, "p6"),
    (NV_ENC_PRESET_P7_GUID, "p7"),
];

pub const PROFILES: [(GUID, &str); 7] = [
    (NV_ENC_CODEC_PROFILE_AUTOSELECT_GUID, "auto"),
    (NV_ENC_H264_PROFILE_BASELINE_GUID, "baseline"),
    (NV_ENC_H264_PROFILE_MAIN_GUID, "main"),
    (NV_ENC_H264_PROFILE_HIGH_GUID, "high"),
    (NV_ENC_H264_PROFILE_HIGH_444_GUID, "high444"),
    (
        NV_ENC_H264_PROFILE_PROGRESSIVE_HIGH_GUID,
        "progressive-high",
    ),
    (
        NV_ENC_H264_PROFILE_CONSTRAINED_HIGH_GUID,
        "constrained-high",
    ),
];

pub fn listed_profiles() -> impl Iterator<Item = &'static (GUID, &'static str)> {
    let count = control::number("profiles").map_or(PROFILES.len(), |count| count as usize);
    PROFILES.iter().take(count)
}

pub unsafe extern "C" fn caps(
    session: Handle,
    codec: GUID,
    query: *mut NV_ENC_CAPS_PARAM,
    value: *mut u32,
) -> Status {
    // SAFETY: the API's caller passes a whole struct and a writable value; the enum's range is checked.
    with_session("nvEncGetEncodeCaps", session, |session| unsafe {
        if codec != NV_ENC_CODEC_H264_GUID {
            return INVALID_PARAM;
        }
        check!(query, both(NV_ENC_CAPS_PARAM_VER), reserved);
        require!(
            word!(query, capsToQuery) < NV_ENC_CAPS_EXPOSED_COUNT as u32,
            "no such capability"
        );
        value.write(session.card.capability((*query).capsToQuery));
        SUCCESS
    })
}

/// Answers a call for a list, or with a null `items` the call for its length.
unsafe fn list<T: Copy>(
    session: Handle,
    all: &[T],
    items: *mut T,
    capacity: u32,
    count: *mut u32,
) -> Status {
    // SAFETY: the API's caller passes room for `capacity` items, and a writable count.
    with_session("nvEncGetList", session, |_| unsafe {
        let length = all.len().min(capacity as usize);
        if !items.is_null() {
            items.copy_from(all.as_ptr(), length);
        }
        count.write(length as u32);
        SUCCESS
    })
}

/// Defines the two calls for one list, which may take a codec first.
macro_rules! list_calls {
    ($length:ident, $items:ident, ($($codec:ident)?), $kind:ty, $all:expr) => {
        pub unsafe extern "C" fn $length(session: Handle, $($codec: GUID,)? count: *mut u32) -> Status {
            // SAFETY: as for the other call, with no items.
            unsafe { $items(session, $($codec,)? std::ptr::null_mut(), u32::MAX, count) }
        }

        pub unsafe extern "C" fn $items(
            session: Handle, $($codec: GUID,)? items: *mut $kind, capacity: u32, count: *mut u32,
        ) -> Status {
            $(if $codec != NV_ENC_CODEC_H264_GUID {
                return INVALID_PARAM;
            })?
            // SAFETY: the arguments are the API caller's.
            unsafe { list(session, &$all, items, capacity, count) }
        }
    };
}

list_calls!(codec_count, codecs, (), GUID, [NV_ENC_CODEC_H264_GUID]);
list_calls!(
    profile_count,
    profiles,
    (codec),
    GUID,
    listed_profiles().map(|(guid, _)| *guid).collect::<Vec<_>>()
);
list_calls!(
    preset_count,
    presets,
    (codec),
    GUID,
    PRESETS.map(|(guid, _)| guid)
);
list_calls!(format_count, formats, (codec), u32, [NV12, YUV444]);

/// As in the driver, the slower presets bring B-frames when tuned for quality, and P6 and P7
/// lookahead. The values that vary with the preset show whether a caller starts from them.
pub unsafe extern "C" fn preset(
    session: Handle,
    codec: GUID,
    preset: GUID,
    tuning: u32,
    answer: *mut NV_ENC_PRESET_CONFIG,
) -> Status {
    use NV_ENC_PARAMS_RC_MODE::*;
    // SAFETY: the API's caller passes a whole struct. No field that holds an enum is read.
    with_session("nvEncGetEncodePresetConfigEx", session, |session| unsafe {
        if codec != NV_ENC_CODEC_H264_GUID {
            return INVALID_PARAM;
        }
        check!(answer, both(NV_ENC_PRESET_CONFIG_VER), reserved1, reserved2);
        let config = &raw mut (*answer).presetCfg;
        check!(config, both(NV_ENC_CONFIG_VER));
        let effort = PRESETS
            .iter()
            .position(|(guid, _)| *guid == preset)
            .map_or(0, |index| index as u32 + 1);
        require!(
            effort > 0 && (1..=4).contains(&tuning),
            "only P1 to P7 with a tuning are presets"
        );

        let (low_latency, lossless) = (matches!(tuning, 2 | 3), tuning == LOSSLESS_TUNING);
        (*config).profileGUID = NV_ENC_CODEC_PROFILE_AUTOSELECT_GUID;
        (*config).gopLength = if low_latency {
            NVENC_INFINITE_GOPLENGTH
        } else {
            250
        };
        (*config).frameIntervalP = if low_latency || effort < 3 { 1 } else { 4 };
        (*config).frameFieldMode =
            NV_ENC_PARAMS_FRAME_FIELD_MODE::NV_ENC_PARAMS_FRAME_FIELD_MODE_FRAME;
        (*config).mvPrecision = NV_ENC_MV_PRECISION::NV_ENC_MV_PRECISION_QUARTER_PEL;
        let rate = &mut (*config).rcParams;
        rate.rateControlMode = if low_latency {
            NV_ENC_PARAMS_RC_CBR
        } else {
            NV_ENC_PARAMS_RC_VBR
        };
        if !lossless {
            rate.constQP = NV_ENC_QP {
                qpIntra: 25,
                qpInterP: 28,
                qpInterB: 31,
            };
        }
        if !low_latency
            && !lossless
            && effort >= 6
            && session.card.capability(NV_ENC_CAPS_SUPPORT_LOOKAHEAD) > 0
        {
            rate.set_enableLookahead(1);
            rate.lookaheadDepth = if effort == 6 { 16 } else { 28 };
        }
        rate.lowDelayKeyFrameScale = if low_latency { 4 - tuning as u8 } else { 0 };
        let h264 = &mut (*config).encodeCodecConfig.h264Config;
        (h264.idrPeriod, h264.chromaFormatIDC, h264.maxNumRefFrames) =
            ((*config).gopLength, 1, effort / 2);
        (h264.sliceMode, h264.sliceModeData) = (3, 1);
        let bypass = lossless && control::number("preset_bypass") != Some(0);
        h264.set_qpPrimeYZeroTransformBypassFlag(bypass.into());
        SUCCESS
    })
}
