//! Reads, checks and logs the parameters of `nvEncInitializeEncoder`.

use std::collections::BTreeMap;

use nvidia_video_codec_sdk::sys::nvEncodeAPI::NV_ENC_CAPS::*;
use nvidia_video_codec_sdk::sys::nvEncodeAPI::*;

use crate::card::Card;
use crate::queries::{PRESETS, PROFILES, listed_profiles};

pub const API_12_0: u32 = 12;
pub const API_12_1: u32 = 12 | 1 << 24;
const API_MASK: u32 = 0x0f00_ffff;

pub const CONSTANT_QP: u32 = 0;
pub const VARIABLE_BITRATE: u32 = 1;
pub const LOSSLESS_TUNING: u32 = 4;

/// A struct's versions in API 12.1 and 12.0, where its revision is the same.
pub fn both(version: u32) -> [u32; 2] {
    [version, version & !API_MASK | API_12_0]
}

/// The same, where upstream's plugin sends 12.0 with an earlier revision.
pub fn revised(version: u32, revision: u32, flagged: bool) -> [u32; 2] {
    [
        version,
        API_12_0 | revision << 16 | 7 << 28 | u32::from(flagged) << 31,
    ]
}

pub fn check_version(name: &str, found: u32, known: &[u32; 2]) {
    require!(
        known.contains(&found),
        "{name} has version {found:#x}, not one of {known:x?}"
    );
}

pub unsafe fn is_zero<T>(field: *const T) -> bool {
    // SAFETY: the caller passes a readable field.
    unsafe { std::slice::from_raw_parts(field.cast::<u8>(), size_of::<T>()) }
        .iter()
        .all(|&byte| byte == 0)
}

/// Every field of the parameters that applies to H.264, under its name in the header.
#[derive(Clone)]
pub struct Config {
    numbers: BTreeMap<&'static str, u32>,
    pub preset: &'static str,
    pub profile: &'static str,
}

impl std::ops::Index<&str> for Config {
    type Output = u32;

    fn index(&self, name: &str) -> &u32 {
        &self.numbers[name]
    }
}

impl std::fmt::Display for Config {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            formatter,
            "presetGUID={} profileGUID={}",
            self.preset, self.profile
        )?;
        self.numbers
            .iter()
            .try_for_each(|(name, value)| write!(formatter, " {name}={value}"))
    }
}

/// Copies four-byte fields, then narrower ones, then bit fields.
macro_rules! copy {
    ($numbers:expr, $record:expr; $($($word:ident).+),*; $($narrow:ident),*; $($bits:ident),*) => {
        $($numbers.insert(stringify!($($word).+), word!($record, $($word).+));)*
        $($numbers.insert(stringify!($narrow), (*$record).$narrow as u32);)*
        $($numbers.insert(stringify!($bits), (*$record).$bits());)*
    };
}

type Numbers = BTreeMap<&'static str, u32>;

unsafe fn read_rate(numbers: &mut Numbers, rate: *const NV_ENC_RC_PARAMS) {
    // SAFETY: the caller passes a whole struct.
    unsafe {
        let unused = (*rate).reservedBitFields()
            | (*rate).reservedBitField1()
            | u32::from((*rate).reserved2);
        require!(
            unused == 0 && is_zero(&raw const (*rate).reserved),
            "rcParams has reserved bits set"
        );
        copy!(numbers, rate;
            rateControlMode, constQP.qpIntra, constQP.qpInterP, constQP.qpInterB, averageBitRate, maxBitRate,
            vbvBufferSize, vbvInitialDelay, minQP.qpIntra, minQP.qpInterP, minQP.qpInterB, maxQP.qpIntra,
            maxQP.qpInterP, maxQP.qpInterB, initialRCQP.qpIntra, initialRCQP.qpInterP, initialRCQP.qpInterB,
            temporallayerIdxMask, qpMapMode, multiPass, alphaLayerBitrateRatio;
            targetQuality, targetQualityLSB, lookaheadDepth, lowDelayKeyFrameScale, cbQPIndexOffset, crQPIndexOffset;
            enableMinQP, enableMaxQP, enableInitialRCQP, enableAQ, enableLookahead, disableIadapt, disableBadapt,
            enableTemporalAQ, zeroReorderDelay, enableNonRefP, strictGOPTarget, aqStrength, enableExtLookahead);
    }
}

unsafe fn read_h264(numbers: &mut Numbers, h264: *const NV_ENC_CONFIG_H264) {
    // SAFETY: the caller passes a whole struct.
    unsafe {
        let vui = &raw const (*h264).h264VUIParameters;
        let arrays = is_zero(&raw const (*h264).reserved1) && is_zero(&raw const (*h264).reserved2);
        let clean =
            arrays && is_zero(&raw const (*vui).reserved) && (*h264).reservedBitFields() == 0;
        require!(clean, "h264Config has reserved bits set");
        copy!(numbers, h264;
            level, idrPeriod, separateColourPlaneFlag, disableDeblockingFilterIDC, numTemporalLayers, spsId, ppsId,
            adaptiveTransformMode, fmoMode, bdirectMode, entropyCodingMode, stereoMode, intraRefreshPeriod,
            intraRefreshCnt, maxNumRefFrames, sliceMode, sliceModeData, ltrNumFrames, ltrTrustMode, chromaFormatIDC,
            maxTemporalLayers, useBFramesAsRef, numRefL0, numRefL1; ;
            enableTemporalSVC, enableStereoMVC, hierarchicalPFrames, hierarchicalBFrames, outputBufferingPeriodSEI,
            outputPictureTimingSEI, outputAUD, disableSPSPPS, outputFramePackingSEI, outputRecoveryPointSEI,
            enableIntraRefresh, enableConstrainedEncoding, repeatSPSPPS, enableVFR, enableLTR,
            qpPrimeYZeroTransformBypassFlag, useConstrainedIntraPred, enableFillerDataInsertion, disableSVCPrefixNalu,
            enableScalabilityInfoSEI, singleSliceIntraRefresh, enableTimeCode);
        copy!(numbers, vui;
            overscanInfoPresentFlag, overscanInfo, videoSignalTypePresentFlag, videoFormat, videoFullRangeFlag,
            colourDescriptionPresentFlag, colourPrimaries, transferCharacteristics, colourMatrix,
            chromaSampleLocationFlag, chromaSampleLocationTop, chromaSampleLocationBot, bitstreamRestrictionFlag,
            timingInfoPresentFlag, numUnitInTicks, timeScale; ;);
    }
}

fn name_of(guid: GUID, names: &[(GUID, &'static str)]) -> &'static str {
    let found = names.iter().find(|(known, _)| *known == guid);
    found.map_or_else(
        || crate::control::violation(format_args!("{guid:x?} is no current GUID")),
        |(_, name)| *name,
    )
}

impl Config {
    pub unsafe fn read(init: *const NV_ENC_INITIALIZE_PARAMS) -> Self {
        let mut numbers = Numbers::new();
        // SAFETY: the API's caller passes whole structs, and each pointer is checked for null.
        unsafe {
            check!(
                init,
                revised(NV_ENC_INITIALIZE_PARAMS_VER, 5, true),
                privDataSize,
                privData,
                reserved,
                reserved2
            );
            require!(
                (*init).reservedBitFields() == 0,
                "the initialisation has reserved bits set"
            );
            require!(
                (*init).encodeGUID == NV_ENC_CODEC_H264_GUID,
                "the codec is not H.264"
            );
            let config = (*init).encodeConfig;
            check!(config, both(NV_ENC_CONFIG_VER), reserved, reserved2);
            copy!(numbers, init;
                encodeWidth, encodeHeight, darWidth, darHeight, frameRateNum, frameRateDen, enableEncodeAsync,
                enablePTD, maxEncodeWidth, maxEncodeHeight, tuningInfo, bufferFormat, numStateBuffers,
                outputStatsLevel; ;
                reportSliceOffsets, enableSubFrameWrite, enableExternalMEHints, enableMEOnlyMode,
                enableWeightedPrediction, splitEncodeMode, enableOutputInVidmem, enableReconFrameOutput,
                enableOutputStats);
            copy!(numbers, config; gopLength, frameIntervalP, monoChromeEncoding, frameFieldMode, mvPrecision; ;);
            read_rate(&mut numbers, &raw const (*config).rcParams);
            read_h264(
                &mut numbers,
                &raw const (*config).encodeCodecConfig.h264Config,
            );
            let preset = name_of((*init).presetGUID, &PRESETS);
            Self {
                numbers,
                preset,
                profile: name_of((*config).profileGUID, &PROFILES),
            }
        }
    }

    pub fn bframes(&self) -> u32 {
        self["frameIntervalP"].saturating_sub(1)
    }

    pub fn lookahead(&self) -> usize {
        (self["enableLookahead"] * self["lookaheadDepth"]) as usize
    }

    pub fn size(&self) -> (u32, u32) {
        (self["encodeWidth"], self["encodeHeight"])
    }

    pub fn full_chroma(&self) -> bool {
        self["chromaFormatIDC"] == 3
    }

    pub fn lossless(&self) -> bool {
        self["qpPrimeYZeroTransformBypassFlag"] == 1
    }

    /// The first documented rule that the values break.
    pub fn fault(&self, card: Card) -> Option<&'static str> {
        let capability = |which| card.capability(which);
        let (width, height) = self.size();
        let allowed = |used: bool, feature| !used || capability(feature) > 0;
        let widths = capability(NV_ENC_CAPS_WIDTH_MIN)..=capability(NV_ENC_CAPS_WIDTH_MAX);
        let heights = capability(NV_ENC_CAPS_HEIGHT_MIN)..=capability(NV_ENC_CAPS_HEIGHT_MAX);
        let (bframes, weighted) = (self.bframes(), self["enableWeightedPrediction"] == 1);
        let rules = [
            (
                widths.contains(&width) && heights.contains(&height),
                "the size is outside the limits",
            ),
            (
                self["enableEncodeAsync"] == 0,
                "Linux has no asynchronous mode",
            ),
            (self["enablePTD"] == 1, "the stand-in decides picture types"),
            (
                (1..=4).contains(&self["tuningInfo"]),
                "P1 to P7 need a tuning",
            ),
            (
                self["rateControlMode"] <= 2 && self["multiPass"] <= 2,
                "no such rate control",
            ),
            (
                (1..=3).contains(&self["frameFieldMode"]),
                "no such field mode",
            ),
            (
                listed_profiles().any(|(_, name)| *name == self.profile),
                "the GPU does not list the profile",
            ),
            (
                !self.lossless()
                    || [
                        "rateControlMode",
                        "constQP.qpIntra",
                        "constQP.qpInterP",
                        "constQP.qpInterB",
                    ]
                    .iter()
                    .all(|name| self[name] == 0),
                "lossless coding needs a constant QP of 0",
            ),
            (self["frameRateDen"] > 0, "the frame rate divides by zero"),
            (
                bframes <= capability(NV_ENC_CAPS_NUM_MAX_BFRAMES),
                "too many B-frames",
            ),
            (
                bframes == 0 || self["gopLength"] != NVENC_INFINITE_GOPLENGTH,
                "an endless GOP has no B-frames",
            ),
            (
                bframes == 0 || self["gopLength"] > bframes + 1,
                "the GOP is too short for its B-frames",
            ),
            (
                self["enableIntraRefresh"] == 0
                    || (self["gopLength"] == NVENC_INFINITE_GOPLENGTH
                        && self["intraRefreshCnt"] < self["intraRefreshPeriod"]),
                "intra refresh needs an endless GOP, and must be shorter than its period",
            ),
            (
                bframes == 0 || !weighted,
                "weighted prediction excludes B-frames",
            ),
            (
                bframes == 0 || !matches!(self.profile, "baseline" | "constrained-high"),
                "the profile has no B-frames",
            ),
            (
                self.lookahead() as u32 + bframes <= 31,
                "the lookahead is too deep",
            ),
            (
                self.profile != "baseline" || self["entropyCodingMode"] != 1,
                "Baseline has no CABAC",
            ),
            (
                !self.full_chroma() || matches!(self.profile, "high444" | "auto"),
                "the profile has no 4:4:4",
            ),
            (
                allowed(
                    self["frameFieldMode"] != 1,
                    NV_ENC_CAPS_SUPPORT_FIELD_ENCODING,
                ),
                "no field coding",
            ),
            (
                allowed(self["entropyCodingMode"] == 1, NV_ENC_CAPS_SUPPORT_CABAC),
                "no CABAC",
            ),
            (
                allowed(self.full_chroma(), NV_ENC_CAPS_SUPPORT_YUV444_ENCODE),
                "no 4:4:4",
            ),
            (
                allowed(self.lossless(), NV_ENC_CAPS_SUPPORT_LOSSLESS_ENCODE),
                "no lossless coding",
            ),
            (
                allowed(self.lookahead() > 0, NV_ENC_CAPS_SUPPORT_LOOKAHEAD),
                "no lookahead",
            ),
            (
                allowed(
                    self["enableTemporalAQ"] == 1,
                    NV_ENC_CAPS_SUPPORT_TEMPORAL_AQ,
                ),
                "no temporal AQ",
            ),
            (
                allowed(weighted, NV_ENC_CAPS_SUPPORT_WEIGHTED_PREDICTION),
                "no weighted prediction",
            ),
            (
                allowed(
                    self["vbvBufferSize"] > 0,
                    NV_ENC_CAPS_SUPPORT_CUSTOM_VBV_BUF_SIZE,
                ),
                "no custom VBV",
            ),
        ];
        rules
            .iter()
            .find(|(kept, _)| !kept)
            .map(|(_, fault)| *fault)
    }

    /// The same for a reconfiguration from `old`.
    pub fn fault_after(&self, old: &Self, card: Card) -> Option<&'static str> {
        let same = |names: &[&str]| names.iter().all(|name| self[name] == old[name]);
        let can = |feature| card.capability(feature) > 0;
        let fits = self["encodeWidth"] <= old["maxEncodeWidth"]
            && self["encodeHeight"] <= old["maxEncodeHeight"];
        let rules = [
            (
                same(&["gopLength", "idrPeriod", "frameIntervalP"]),
                "the GOP structure cannot change",
            ),
            (
                same(&["maxEncodeWidth", "maxEncodeHeight"]),
                "the maximum size cannot change",
            ),
            (
                same(&["chromaFormatIDC"]),
                "the chroma format cannot change",
            ),
            (
                self.size() == old.size() || fits && can(NV_ENC_CAPS_SUPPORT_DYN_RES_CHANGE),
                "no such change of size",
            ),
            (
                same(&["averageBitRate"]) || can(NV_ENC_CAPS_SUPPORT_DYN_BITRATE_CHANGE),
                "no change of bitrate",
            ),
            (
                same(&["rateControlMode"]) || can(NV_ENC_CAPS_SUPPORT_DYN_RCMODE_CHANGE),
                "no change of mode",
            ),
        ];
        rules
            .iter()
            .find(|(kept, _)| !kept)
            .map(|(_, fault)| *fault)
            .or(self.fault(card))
    }
}
