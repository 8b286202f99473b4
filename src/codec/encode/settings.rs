//! The encoder's properties as the user set them. Names, numbers and defaults are upstream's.

use crate::property_enum::property_enum;

property_enum! {
    pub enum Preset = "GstRsNvEncoderPreset" {
        Default("default", "Default (deprecated, use p1 to p7 with tune)"),
        Hp("hp", "High performance (deprecated)"),
        Hq("hq", "High quality (deprecated)"),
        LowLatency("low-latency", "Low latency (deprecated)"),
        LowLatencyHq("low-latency-hq", "Low latency, high quality (deprecated)"),
        LowLatencyHp("low-latency-hp", "Low latency, high performance (deprecated)"),
        Lossless("lossless", "Lossless (deprecated)"),
        LosslessHp("lossless-hp", "Lossless, high performance (deprecated)"),
        P1("p1", "P1, fastest"),
        P2("p2", "P2, faster"),
        P3("p3", "P3, fast"),
        P4("p4", "P4, medium"),
        P5("p5", "P5, slow"),
        P6("p6", "P6, slower"),
        P7("p7", "P7, slowest"),
    }
}

property_enum! {
    pub enum RcMode = "GstRsNvEncoderRcMode" {
        Default("default", "The preset's mode"),
        ConstQp("constqp", "Constant quantiser"),
        Cbr("cbr", "Constant bitrate"),
        Vbr("vbr", "Variable bitrate"),
        VbrMinQp("vbr-minqp", "Variable bitrate with a minimum quantiser (deprecated)"),
        CbrLowDelayHq("cbr-ld-hq", "Constant bitrate, low delay, high quality (deprecated)"),
        CbrHq("cbr-hq", "Constant bitrate, high quality (deprecated)"),
        VbrHq("vbr-hq", "Variable bitrate, high quality (deprecated)"),
    }
}

property_enum! {
    pub enum Tune = "GstRsNvEncoderTune" {
        Default("default", "The preset's tuning"),
        HighQuality("high-quality", "High quality"),
        LowLatency("low-latency", "Low latency"),
        UltraLowLatency("ultra-low-latency", "Ultra low latency"),
        Lossless("lossless", "Lossless"),
    }
}

property_enum! {
    pub enum MultiPass = "GstRsNvEncoderMultiPass" {
        Default("default", "The preset's passes"),
        Disabled("disabled", "One pass"),
        TwoPassQuarter("two-pass-quarter", "Two passes, the first at quarter resolution"),
        TwoPass("two-pass", "Two passes at full resolution"),
    }
}

impl MultiPass {
    pub fn is_two_pass(self) -> bool {
        matches!(self, Self::TwoPass | Self::TwoPassQuarter)
    }
}

property_enum! {
    pub enum CaptionMode = "GstRsNvEncoderSeiInsertMode" {
        Insert("insert", "Write closed captions as SEI"),
        InsertAndDrop("insert-and-drop", "Write them as SEI and drop their meta"),
        Disabled("disabled", "Do not write them"),
    }
}

property_enum! {
    pub enum BackendChoice = "GstRsNvEncoderBackend" {
        Auto("auto", "The first of the others that can run"),
        Nvenc("nvenc", "The GPU's encoder chip"),
        Cuda("cuda", "CUDA kernels"),
        Software("software", "An installed software encoder"),
    }
}

impl BackendChoice {
    pub fn nick(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Nvenc => "nvenc",
            Self::Cuda => "cuda",
            Self::Software => "software",
        }
    }
}

/// One family of quantiser properties, such as `qp-min` with `qp-min-i`, `-p` and `-b`. -1 is unset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QpSetting {
    pub all: i32,
    pub i: i32,
    pub p: i32,
    pub b: i32,
}

impl QpSetting {
    pub const UNSET: Self = Self {
        all: -1,
        i: -1,
        p: -1,
        b: -1,
    };
}

/// Every property that shapes the stream. Rates and buffer sizes are in units of 1024 bits.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub backend: BackendChoice,
    pub preset: Preset,
    pub tune: Tune,
    pub multi_pass: MultiPass,
    pub rc_mode: RcMode,
    pub bitrate: u32,
    pub max_bitrate: u32,
    pub vbv_buffer_size: u32,
    pub const_quality: f64,
    pub qp_const: QpSetting,
    pub qp_min: QpSetting,
    pub qp_max: QpSetting,
    pub gop_size: i32,
    pub bframes: u32,
    pub rc_lookahead: u32,
    pub i_adapt: bool,
    pub b_adapt: bool,
    pub spatial_aq: bool,
    pub temporal_aq: bool,
    pub aq_strength: u32,
    pub weighted_pred: bool,
    pub intra_refresh: bool,
    pub nonref_p: bool,
    pub strict_gop: bool,
    pub zerolatency: bool,
    /// Only where the profile and the backend have it.
    pub cabac: bool,
    pub num_slices: u32,
    pub aud: bool,
    pub repeat_sequence_header: bool,
    pub cc_insert: CaptionMode,
    pub emit_frame_stats: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: BackendChoice::Auto,
            preset: Preset::Default,
            tune: Tune::Default,
            multi_pass: MultiPass::Default,
            rc_mode: RcMode::Default,
            bitrate: 0,
            max_bitrate: 0,
            vbv_buffer_size: 0,
            const_quality: 0.0,
            qp_const: QpSetting::UNSET,
            qp_min: QpSetting::UNSET,
            qp_max: QpSetting::UNSET,
            gop_size: 75,
            bframes: 0,
            rc_lookahead: 0,
            i_adapt: false,
            b_adapt: false,
            spatial_aq: false,
            temporal_aq: false,
            aq_strength: 0,
            weighted_pred: false,
            intra_refresh: false,
            nonref_p: false,
            strict_gop: false,
            zerolatency: false,
            cabac: true,
            num_slices: 0,
            aud: true,
            repeat_sequence_header: false,
            cc_insert: CaptionMode::Insert,
            emit_frame_stats: false,
        }
    }
}

/// A property, or a family of quantiser properties, that differs between two [`Settings`].
#[derive(Clone, Copy)]
pub struct Change {
    field: &'static str,
    copy: fn(&Settings, &mut Settings),
}

impl Change {
    pub fn property(&self) -> String {
        self.field.replace('_', "-")
    }

    /// Copies this property alone.
    pub fn copy(&self, from: &Settings, to: &mut Settings) {
        (self.copy)(from, to);
    }
}

impl Settings {
    pub fn changes_from(&self, old: &Self) -> Vec<Change> {
        macro_rules! compare {
            ($($field:ident)+) => {{
                // This pattern does not compile if a field is missing from the list.
                let Self { $($field),+ } = self;
                let mut changes = Vec::new();
                $(changes.extend((*$field != old.$field).then_some(Change {
                    field: stringify!($field),
                    copy: |from, to| to.$field = from.$field,
                }));)+
                changes
            }};
        }
        compare!(
            backend preset tune multi_pass rc_mode bitrate max_bitrate vbv_buffer_size const_quality
            qp_const qp_min qp_max gop_size bframes rc_lookahead i_adapt b_adapt spatial_aq temporal_aq
            aq_strength weighted_pred intra_refresh nonref_p strict_gop zerolatency cabac num_slices aud
            repeat_sequence_header cc_insert emit_frame_stats
        )
    }
}
