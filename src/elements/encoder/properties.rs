//! The encoder's properties, with upstream's names, ranges and defaults.

use gst::prelude::*;

use super::imp::H264Encoder;
use crate::codec::encode::settings::{BackendChoice, Settings};
use crate::elements::base::properties::{
    HasProperties, Property, boolean, double, enumeration, int, setting, uint,
};

const MAX_KBIT: u32 = 2_048_000;
/// NVENC takes four for H.264 from Pascal to Blackwell, and a larger value is reduced to the GPU's limit.
pub const MAX_BFRAMES: u32 = 7;

pub fn switch(name: &str) -> glib::ParamSpecBooleanBuilder<'_> {
    boolean(name).mutable_playing()
}

pub fn count(name: &str, maximum: u32) -> glib::ParamSpecUIntBuilder<'_> {
    uint(name, maximum).mutable_playing()
}

/// A number for which -1 has a meaning of its own.
pub fn optional(name: &str, maximum: i32) -> glib::ParamSpecIntBuilder<'_> {
    int(name, -1, maximum).mutable_playing()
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
        setting!(
            optional($name, 51),
            $field.$member,
            concat!($what, " QP, ", $frames),
            concat!($what, " quantiser of ", $frames, " frames (-1 = unset)")
        )
    };
}

impl HasProperties for H264Encoder {
    fn declare() -> Vec<Property<Self>> {
        let active = enumeration::<BackendChoice>("active-backend")
            .nick("Active backend")
            .blurb("The backend in use (auto until the format is known)")
            .read_only();
        let pool = glib::ParamSpecObject::builder::<gst::Object>("extern-cuda-bufferpool")
            .nick("External CUDA buffer pool")
            .blurb(
                "A GstCudaBufferPool for the copies of CUDA frames that cannot be encoded in place",
            )
            .mutable_ready();
        let mut properties = Self::stream_properties();
        properties.extend(Self::rate_control_properties());
        properties.extend([
            Property::<Self>::read_only(active.build(), |it| *it.active_backend.lock()),
            Property::<Self>::new(
                pool.build(),
                |it| it.external_pool.lock().clone(),
                |it, pool| *it.external_pool.lock() = pool,
            ),
        ]);
        properties.extend(Property::<Self>::common(
            |it| &it.contexts,
            |it| it.metrics.stats(),
        ));
        properties
    }
}

impl H264Encoder {
    #[rustfmt::skip]
    fn rate_control_properties() -> Vec<Property<Self>> {
        let quality = double("const-quality", 0.0, 51.0).mutable_playing();
        let mut properties = vec![
            setting!(enumeration("preset").mutable_playing(), preset, "Preset", "Trade-off between speed and quality"),
            setting!(enumeration("tune").mutable_playing(), tune, "Tuning", "What the preset is tuned for"),
            setting!(enumeration("multi-pass").mutable_playing(), multi_pass, "Multi-pass", "Passes over each frame"),
            setting!(enumeration("rc-mode").mutable_playing(), rc_mode, "Rate control", "Rate control mode"),
            setting!(count("bitrate", MAX_KBIT), bitrate, "Bitrate",
                "Average bitrate in kbit/s, of 1024 bits (0 = automatic)"),
            setting!(count("max-bitrate", MAX_KBIT), max_bitrate, "Maximum bitrate",
                "Peak of a variable bitrate in kbit/s (0 = automatic)"),
            setting!(count("vbv-buffer-size", u32::MAX), vbv_buffer_size, "VBV buffer size",
                "Size of the decoder's buffer in kbit (0 = automatic)"),
            setting!(quality, const_quality, "Constant quality",
                "Quality that a variable bitrate aims at, lower being better (0 = automatic)"),
            setting!(count("rc-lookahead", 32), rc_lookahead, "Lookahead", "Frames that rate control looks ahead"),
            setting!(switch("spatial-aq"), spatial_aq, "Spatial AQ", "Adapt the quantiser to detail"),
            setting!(switch("temporal-aq"), temporal_aq, "Temporal AQ", "Code finer what later frames are predicted from"),
            setting!(count("aq-strength", 15), aq_strength, "AQ strength",
                "Strength of spatial-aq, from 1 to 15 (0 = automatic)"),
            setting!(switch("strict-gop"), strict_gop, "Strict GOP", "Keep the rate of each GOP close to the target"),
        ];
        properties.extend(quantisers!("qp-const", qp_const, "Constant"));
        properties.extend(quantisers!("qp-min", qp_min, "Minimum"));
        properties.extend(quantisers!("qp-max", qp_max, "Maximum"));
        properties
    }

    #[rustfmt::skip]
    fn stream_properties() -> Vec<Property<Self>> {
        vec![
            setting!(enumeration("backend").mutable_ready(), backend, "Backend",
                "What does the encoding. A named backend that cannot run is an error").on_change(Self::choose_suitable_gpus),
            setting!(optional("gop-size", i32::MAX), gop_size, "GOP size",
                "Frames from one key frame to the next (-1 = endless, 0 = all intra)"),
            setting!(count("bframes", MAX_BFRAMES), bframes, "B-frames", "B-frames between other frames"),
            setting!(switch("i-adapt"), i_adapt, "Adaptive I-frames", "Insert I-frames at scene cuts (NVENC needs rc-lookahead)"),
            setting!(switch("b-adapt"), b_adapt, "Adaptive B-frames", "Vary the number of B-frames (NVENC needs rc-lookahead)"),
            setting!(switch("weighted-pred"), weighted_pred, "Weighted prediction", "Predict fades (on NVENC, not with B-frames)"),
            setting!(switch("nonref-p"), nonref_p, "Non-reference P-frames", "Allow P-frames that nothing refers to"),
            setting!(switch("zerolatency"), zerolatency, "Zero latency", "Never reorder frames"),
            setting!(count("num-slices", 32), num_slices, "Slices", "Slices in each frame (0 = automatic)"),
            setting!(switch("aud"), aud, "AUD", "Start each access unit with a delimiter"),
            setting!(switch("repeat-sequence-header"), repeat_sequence_header, "Repeat sequence header",
                "Send SPS and PPS with each IDR in avc too, as byte-stream always does"),
            setting!(enumeration("cc-insert").mutable_playing(), cc_insert, "Closed captions", "What becomes of closed-caption metas"),
            setting!(switch("emit-frame-stats"), emit_frame_stats, "Emit frame statistics",
                "Emit the frame-stats signal for each frame"),
            setting!(switch("intra-refresh"), intra_refresh, "Intra refresh",
                "In place of key frames, refresh the picture part by part over each gop-size frames"),
            setting!(switch("cabac"), cabac, "CABAC", "Use CABAC where the profile allows it"),
        ]
    }
}
