//! The properties that shape the stream, with upstream's names, ranges and defaults.

use gst::prelude::*;
use once_cell::sync::Lazy;

use crate::codec::encode::settings::Settings;

const MAX_KBIT: u32 = 2_048_000;
/// NVENC takes four for H.264 from Pascal to Blackwell, and a larger value is reduced to the GPU's limit.
pub const MAX_BFRAMES: u32 = 7;

pub struct Property {
    pub spec: glib::ParamSpec,
    pub get: fn(&Settings) -> glib::Value,
    pub set: fn(&mut Settings, &glib::Value),
}

/// Finishes a builder. The default comes from [`Settings::default`].
macro_rules! property {
    ($builder:expr, $($field:ident).+, $nick:expr, $blurb:expr) => {
        Property {
            spec: $builder.default_value(Settings::default().$($field).+).nick($nick).blurb($blurb).build(),
            get: |settings| settings.$($field).+.to_value(),
            set: |settings, value| settings.$($field).+ = value.get().expect("GObject checks the type"),
        }
    };
}

pub fn choice<T>(name: &str) -> glib::ParamSpecEnumBuilder<'_, T>
where
    T: StaticType
        + glib::translate::FromGlib<i32>
        + glib::translate::IntoGlib<GlibType = i32>
        + Default,
{
    glib::ParamSpecEnum::builder(name).mutable_playing()
}

pub fn switch(name: &str) -> glib::ParamSpecBooleanBuilder<'_> {
    glib::ParamSpecBoolean::builder(name).mutable_playing()
}

pub fn count(name: &str, maximum: u32) -> glib::ParamSpecUIntBuilder<'_> {
    glib::ParamSpecUInt::builder(name)
        .maximum(maximum)
        .mutable_playing()
}

/// A number for which -1 has a meaning of its own.
pub fn optional(name: &str, maximum: i32) -> glib::ParamSpecIntBuilder<'_> {
    glib::ParamSpecInt::builder(name)
        .minimum(-1)
        .maximum(maximum)
        .mutable_playing()
}

/// `qp-const`, `qp-min` or `qp-max`, and its three companions.
macro_rules! quantisers {
    ($name:literal, $field:ident, $what:literal) => {
        [
            quantisers!($name, $field.all, $what, "all"),
            quantisers!(concat!($name, "-i"), $field.i, $what, "I"),
            quantisers!(concat!($name, "-p"), $field.p, $what, "P"),
            quantisers!(concat!($name, "-b"), $field.b, $what, "B"),
        ]
    };
    ($name:expr, $field:ident.$member:ident, $what:literal, $frames:literal) => {
        property!(
            optional($name, 51),
            $field.$member,
            concat!($what, " QP, ", $frames),
            concat!($what, " quantiser of ", $frames, " frames (-1 = unset)")
        )
    };
}

#[rustfmt::skip]
fn rate_control() -> Vec<Property> {
    let quality = glib::ParamSpecDouble::builder("const-quality").minimum(0.0).maximum(51.0).mutable_playing();
    let mut properties = vec![
        property!(choice("preset"), preset, "Preset", "Trade-off between speed and quality"),
        property!(choice("tune"), tune, "Tuning", "What the preset is tuned for"),
        property!(choice("multi-pass"), multi_pass, "Multi-pass", "Passes over each frame"),
        property!(choice("rc-mode"), rc_mode, "Rate control", "Rate control mode"),
        property!(count("bitrate", MAX_KBIT), bitrate, "Bitrate",
            "Average bitrate in kbit/s, of 1024 bits (0 = automatic)"),
        property!(count("max-bitrate", MAX_KBIT), max_bitrate, "Maximum bitrate",
            "Peak of a variable bitrate in kbit/s (0 = automatic)"),
        property!(count("vbv-buffer-size", u32::MAX), vbv_buffer_size, "VBV buffer size",
            "Size of the decoder's buffer in kbit (0 = automatic)"),
        property!(quality, const_quality, "Constant quality",
            "Quality that a variable bitrate aims at, lower being better (0 = automatic)"),
        property!(count("rc-lookahead", 32), rc_lookahead, "Lookahead", "Frames that rate control looks ahead"),
        property!(switch("spatial-aq"), spatial_aq, "Spatial AQ", "Adapt the quantiser to detail"),
        property!(switch("temporal-aq"), temporal_aq, "Temporal AQ", "Adapt the quantiser to motion"),
        property!(count("aq-strength", 15), aq_strength, "AQ strength",
            "Strength of spatial-aq, from 1 to 15 (0 = automatic)"),
        property!(switch("strict-gop"), strict_gop, "Strict GOP", "Keep the rate of each GOP close to the target"),
    ];
    properties.extend(quantisers!("qp-const", qp_const, "Constant"));
    properties.extend(quantisers!("qp-min", qp_min, "Minimum"));
    properties.extend(quantisers!("qp-max", qp_max, "Maximum"));
    properties
}

#[rustfmt::skip]
fn structure() -> Vec<Property> {
    let cabac = switch("cabac").default_value(true).nick("CABAC").blurb("Use CABAC where the profile allows it");
    vec![
        property!(glib::ParamSpecEnum::builder("backend").mutable_ready(), backend, "Backend",
            "What does the encoding. A named backend that cannot run is an error"),
        property!(optional("gop-size", i32::MAX), gop_size, "GOP size",
            "Frames from one key frame to the next (-1 = endless, 0 = all intra)"),
        property!(count("bframes", MAX_BFRAMES), bframes, "B-frames", "B-frames between other frames"),
        property!(switch("i-adapt"), i_adapt, "Adaptive I-frames", "Insert I-frames at scene cuts (needs rc-lookahead)"),
        property!(switch("b-adapt"), b_adapt, "Adaptive B-frames", "Vary the number of B-frames (needs rc-lookahead)"),
        property!(switch("weighted-pred"), weighted_pred, "Weighted prediction", "Predict fades (not with B-frames)"),
        property!(switch("nonref-p"), nonref_p, "Non-reference P-frames", "Allow P-frames that nothing refers to"),
        property!(switch("zerolatency"), zerolatency, "Zero latency", "Never reorder frames"),
        property!(count("num-slices", 32), num_slices, "Slices", "Slices in each frame (0 = automatic)"),
        property!(switch("aud"), aud, "AUD", "Start each access unit with a delimiter"),
        property!(switch("repeat-sequence-header"), repeat_sequence_header, "Repeat sequence header",
            "Send SPS and PPS with each IDR in avc too, as byte-stream always does"),
        property!(choice("cc-insert"), cc_insert, "Closed captions", "What becomes of closed-caption metas"),
        property!(switch("emit-frame-stats"), emit_frame_stats, "Emit frame statistics",
            "Emit the frame-stats signal for each frame"),
        Property {
            spec: cabac.build(),
            get: |settings| settings.cabac.unwrap_or(true).to_value(),
            set: |settings, value| settings.cabac = value.get().ok(),
        },
    ]
}

pub static ALL: Lazy<Vec<Property>> =
    Lazy::new(|| structure().into_iter().chain(rate_control()).collect());

pub fn find(name: &str) -> Option<&'static Property> {
    ALL.iter().find(|property| property.spec.name() == name)
}
