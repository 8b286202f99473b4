//! Translates a [`Config`] to the properties of `x264enc`.

use gst::prelude::*;

use crate::codec::encode::config::{Config, named_if_set, per_second};
use crate::codec::encode::preset::RateMode;

/// For P1 to P7. `ultrafast` is left out because it drops to Constrained Baseline.
const SPEEDS: [&str; 7] = [
    "superfast",
    "superfast",
    "veryfast",
    "faster",
    "fast",
    "medium",
    "slow",
];
/// The reference pictures of `slow`. The other speeds use at most three, which every level allows.
const SLOW_REFERENCES: u32 = 5;
const MAX_KBIT: u32 = 2_048_000;
const MAX_QUANTIZER: u32 = 50;
const MAX_VBV_MS: f64 = 10_000.0;
/// With a VBV of fewer frames than this, x264 stays well below the bitrate.
const MIN_DEFAULT_VBV_FRAMES: f64 = 4.0;

/// Sets the element up, and names the properties that x264 has no use for.
pub fn configure(element: &gst::Element, config: &Config) -> Vec<&'static str> {
    let settings = &config.settings;
    element.set_property_from_str(
        "speed-preset",
        SPEEDS[usize::from(config.preset.number) - 1],
    );
    if config.wants_low_latency() {
        element.set_property_from_str("tune", "zerolatency");
    }
    let mut options = structure_options(config);
    options.extend(header_options(config));
    if config.preset.rate_mode == RateMode::ConstantQp {
        options.extend(constant_qp(element, config));
    } else if config.has_quality_target() {
        element.set_property_from_str("pass", "qual");
        element.set_property(
            "quantizer",
            (settings.const_quality.round() as u32).clamp(1, MAX_QUANTIZER),
        );
    }
    let (lowest, highest) = config.common_qp_bounds();
    options.extend(lowest.map(|qp| format!("qpmin={qp}")));
    options.extend(highest.map(|qp| format!("qpmax={}", qp.max(1))));
    element.set_property("option-string", options.join(":"));
    let period = config.gop.or(config.refresh_period);
    element.set_property("key-int-max", period.unwrap_or(i32::MAX as u32));
    set_rate(element, config);
    named_if_set(&[
        ("multi-pass", settings.multi_pass.is_two_pass()),
        ("nonref-p", settings.nonref_p),
        ("strict-gop", settings.strict_gop),
        ("emit-frame-stats", settings.emit_frame_stats),
    ])
}

/// Keeps the rates and quantisers out of the SPS and PPS, and the reference pictures within the level.
fn header_options(config: &Config) -> Vec<String> {
    let mut options = vec![
        "stitchable=1".into(),
        format!("level={}", config.level.idc()),
    ];
    if SPEEDS[usize::from(config.preset.number) - 1] == "slow" && config.refresh_period.is_none() {
        let (columns, rows) = config.macroblocks();
        let room = config.level.max_references(columns * rows);
        options.push(format!("ref={}", room.min(SLOW_REFERENCES)));
    }
    options
}

/// x264 can change the limits of a running VBV, but can neither start nor stop one.
pub fn can_change_rate(from: &Config, to: &Config) -> bool {
    !to.has_quality_target() || from.rate.peak.is_some() == to.rate.peak.is_some()
}

fn structure_options(config: &Config) -> Vec<String> {
    let settings = &config.settings;
    let mut options = vec![
        format!("bframes={}", config.bframes),
        format!("b-adapt={}", u8::from(settings.b_adapt)),
        "b-pyramid=none".into(),
        format!("rc-lookahead={}", settings.rc_lookahead),
        format!("mbtree={}", u8::from(settings.temporal_aq)),
        format!("aq-mode={}", u8::from(settings.spatial_aq)),
        format!("weightp={}", u8::from(settings.weighted_pred)),
        format!("cabac={}", u8::from(settings.cabac)),
        format!("slices={}", settings.num_slices),
    ];
    if config.refresh_period.is_some() {
        options.push("intra-refresh=1:ref=1".into());
    }
    if !settings.i_adapt {
        options.push("scenecut=0".into());
    }
    if settings.aq_strength > 0 {
        // The middle of NVENC's scale of 1 to 15 is x264's default of 1.
        options.push(format!(
            "aq-strength={}",
            f64::from(settings.aq_strength) / 8.0
        ));
    }
    options
}

/// x264 takes the quantiser of P pictures, and the others as ratios of step sizes.
fn constant_qp(element: &gst::Element, config: &Config) -> [String; 2] {
    let qp = config.qp_const;
    // Quantiser 0 means lossless to x264, which only one profile allows.
    let p = config.constant_p_qp().clamp(1, MAX_QUANTIZER);
    element.set_property_from_str("pass", "quant");
    element.set_property("quantizer", if config.lossless() { 0 } else { p });
    let ratio = |coarse: u32, fine: u32| ((f64::from(coarse) - f64::from(fine)) / 6.0).exp2();
    [
        format!("ipratio={}", ratio(p, qp.i.unwrap_or(p))),
        format!("pbratio={}", ratio(qp.b.unwrap_or(p), p)),
    ]
}

/// x264enc's `bitrate` is both the target and the VBV's rate, or with a quality target only the latter.
/// Its clock runs at the nominal frame rate, so the rate and the VBV's length are converted to that.
pub fn set_rate(element: &gst::Element, config: &Config) {
    let bitrate = if config.has_quality_target() {
        config.rate.peak
    } else {
        Some(config.average_bitrate())
    };
    let Some(bitrate) = bitrate else {
        element.set_property("vbv-buf-capacity", 0u32);
        return;
    };
    let default_ms: f64 = if config.preset.rate_mode == RateMode::Variable {
        2000.0
    } else {
        600.0
    };
    let frame_ms = 1000.0 / per_second(config.actual_frame_rate());
    let as_ms = |bits: u32| f64::from(bits) * 1000.0 / f64::from(bitrate);
    let vbv_ms = (config.rate.vbv_size)
        .map_or(default_ms.max(MIN_DEFAULT_VBV_FRAMES * frame_ms), as_ms)
        .min(as_ms(config.level.max_buffer_bits()));
    let slowdown = config.slowdown();
    let kbit = (f64::from(bitrate) * slowdown / 1000.0) as u32;
    element.set_property(
        "vbv-buf-capacity",
        (vbv_ms / slowdown).clamp(1.0, MAX_VBV_MS) as u32,
    );
    element.set_property("bitrate", kbit.clamp(1, MAX_KBIT));
}
