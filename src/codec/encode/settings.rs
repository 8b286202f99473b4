//! The encoder's properties as the user set them. Names, numbers and defaults are upstream's.

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsNvEncoderPreset")]
pub enum Preset {
    #[default]
    #[enum_value(
        name = "Default (deprecated, use p1 to p7 with tune)",
        nick = "default"
    )]
    Default,
    #[enum_value(name = "High performance (deprecated)", nick = "hp")]
    Hp,
    #[enum_value(name = "High quality (deprecated)", nick = "hq")]
    Hq,
    #[enum_value(name = "Low latency (deprecated)", nick = "low-latency")]
    LowLatency,
    #[enum_value(
        name = "Low latency, high quality (deprecated)",
        nick = "low-latency-hq"
    )]
    LowLatencyHq,
    #[enum_value(
        name = "Low latency, high performance (deprecated)",
        nick = "low-latency-hp"
    )]
    LowLatencyHp,
    #[enum_value(name = "Lossless (deprecated)", nick = "lossless")]
    Lossless,
    #[enum_value(name = "Lossless, high performance (deprecated)", nick = "lossless-hp")]
    LosslessHp,
    #[enum_value(name = "P1, fastest", nick = "p1")]
    P1,
    #[enum_value(name = "P2, faster", nick = "p2")]
    P2,
    #[enum_value(name = "P3, fast", nick = "p3")]
    P3,
    #[enum_value(name = "P4, medium", nick = "p4")]
    P4,
    #[enum_value(name = "P5, slow", nick = "p5")]
    P5,
    #[enum_value(name = "P6, slower", nick = "p6")]
    P6,
    #[enum_value(name = "P7, slowest", nick = "p7")]
    P7,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsNvEncoderRcMode")]
pub enum RcMode {
    #[default]
    #[enum_value(name = "The preset's mode", nick = "default")]
    Default,
    #[enum_value(name = "Constant quantiser", nick = "constqp")]
    ConstQp,
    #[enum_value(name = "Constant bitrate", nick = "cbr")]
    Cbr,
    #[enum_value(name = "Variable bitrate", nick = "vbr")]
    Vbr,
    #[enum_value(
        name = "Variable bitrate with a minimum quantiser (deprecated)",
        nick = "vbr-minqp"
    )]
    VbrMinQp,
    #[enum_value(
        name = "Constant bitrate, low delay, high quality (deprecated)",
        nick = "cbr-ld-hq"
    )]
    CbrLowDelayHq,
    #[enum_value(name = "Constant bitrate, high quality (deprecated)", nick = "cbr-hq")]
    CbrHq,
    #[enum_value(name = "Variable bitrate, high quality (deprecated)", nick = "vbr-hq")]
    VbrHq,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsNvEncoderTune")]
pub enum Tune {
    #[default]
    #[enum_value(name = "The preset's tuning", nick = "default")]
    Default,
    #[enum_value(name = "High quality", nick = "high-quality")]
    HighQuality,
    #[enum_value(name = "Low latency", nick = "low-latency")]
    LowLatency,
    #[enum_value(name = "Ultra low latency", nick = "ultra-low-latency")]
    UltraLowLatency,
    #[enum_value(name = "Lossless", nick = "lossless")]
    Lossless,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsNvEncoderMultiPass")]
pub enum MultiPass {
    #[default]
    #[enum_value(name = "The preset's passes", nick = "default")]
    Default,
    #[enum_value(name = "One pass", nick = "disabled")]
    Disabled,
    #[enum_value(
        name = "Two passes, the first at quarter resolution",
        nick = "two-pass-quarter"
    )]
    TwoPassQuarter,
    #[enum_value(name = "Two passes at full resolution", nick = "two-pass")]
    TwoPass,
}

impl MultiPass {
    pub fn is_two_pass(self) -> bool {
        matches!(self, Self::TwoPass | Self::TwoPassQuarter)
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsNvEncoderSeiInsertMode")]
pub enum CaptionMode {
    #[default]
    #[enum_value(name = "Write closed captions as SEI", nick = "insert")]
    Insert,
    #[enum_value(
        name = "Write them as SEI and drop their meta",
        nick = "insert-and-drop"
    )]
    InsertAndDrop,
    #[enum_value(name = "Do not write them", nick = "disabled")]
    Disabled,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsNvEncoderBackend")]
pub enum BackendChoice {
    #[default]
    #[enum_value(name = "The first of the others that can run", nick = "auto")]
    Auto,
    #[enum_value(name = "The GPU's encoder chip", nick = "nvenc")]
    Nvenc,
    #[enum_value(name = "CUDA kernels", nick = "cuda")]
    Cuda,
    #[enum_value(name = "An installed software encoder", nick = "software")]
    Software,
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
            aq_strength weighted_pred nonref_p strict_gop zerolatency cabac num_slices aud
            repeat_sequence_header cc_insert emit_frame_stats
        )
    }
}
