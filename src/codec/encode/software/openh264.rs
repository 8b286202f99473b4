//! Translates a [`Config`] to the properties of `openh264enc`.

use gst::prelude::*;

use crate::codec::encode::config::{Config, named_if_set};
use crate::codec::encode::preset::RateMode;
use crate::error::{Result, error};

/// OpenH264 takes any finer quantiser as this one.
const MIN_QP: u32 = 12;
const MAX_QP: u32 = 51;

/// The least quantiser for another try at a picture that has failed, unless none is left. OpenH264 fails on one
/// that needs over 8 bits a pixel, as noise does. Each try takes about one bit off each sample.
pub fn coarser(element: &gst::Element) -> Option<u32> {
    let failed = element.property::<u32>("qp-min").max(MIN_QP);
    (failed < MAX_QP).then(|| (failed + 6).min(MAX_QP))
}

/// Sets the element up, and names the properties that OpenH264 has no use for. `least_qp` overrides the settings.
pub fn configure(
    element: &gst::Element,
    config: &Config,
    least_qp: Option<u32>,
) -> Result<Vec<&'static str>> {
    let settings = &config.settings;
    if config.full_chroma || config.lossless() {
        return Err(error!(
            MissingPlugin,
            "openh264enc cannot code 4:4:4 or losslessly. Install x264enc (package {})",
            super::X264.package
        ));
    }
    let complexity = match config.preset.number {
        ..=2 => "low",
        3..=5 => "medium",
        _ => "high",
    };
    element.set_property_from_str("complexity", complexity);
    element.set_property_from_str("rate-control", "bitrate");
    element.set_property(
        "gop-size",
        config.gop.or(config.refresh_period).unwrap_or(0),
    );
    element.set_property("num-slices", settings.num_slices.max(1));
    element.set_property("scene-change-detection", settings.i_adapt);
    element.set_property("adaptive-quantization", settings.spatial_aq);
    let (lowest, highest) = if config.preset.rate_mode == RateMode::ConstantQp {
        let qp = config.constant_p_qp();
        (qp, qp)
    } else {
        let (lowest, highest) = config.common_qp_bounds();
        (lowest.unwrap_or(0), highest.unwrap_or(MAX_QP))
    };
    // OpenH264 drops both bounds if one is zero.
    element.set_property("qp-min", lowest.max(least_qp.unwrap_or(1)));
    element.set_property("qp-max", highest.max(least_qp.unwrap_or(1)));
    // OpenH264 restarts with an IDR at its first change of bitrate, but not at later ones. Starting 1
    // bit/s too low makes that first change happen before the first frame.
    element.set_property("bitrate", config.average_bitrate() - 1);
    Ok(named_if_set(&[
        ("bframes", settings.bframes > 0),
        ("rc-lookahead", settings.rc_lookahead > 0),
        ("b-adapt", settings.b_adapt),
        ("multi-pass", settings.multi_pass.is_two_pass()),
        ("vbv-buffer-size", config.rate.vbv_size.is_some()),
        ("const-quality", settings.const_quality > 0.0),
        ("aq-strength", settings.aq_strength > 0),
        ("temporal-aq", settings.temporal_aq),
        ("weighted-pred", settings.weighted_pred),
        ("intra-refresh", config.refresh_period.is_some()),
        ("cabac", !settings.cabac),
        ("nonref-p", settings.nonref_p),
        ("strict-gop", settings.strict_gop),
        ("emit-frame-stats", settings.emit_frame_stats),
    ]))
}

/// The element's clock runs at the nominal frame rate, so the rates are converted to that. OpenH264 refuses
/// any that is beyond the level.
pub fn set_rate(element: &gst::Element, config: &Config) {
    let nominal = |bits: u32| {
        ((f64::from(bits) * config.slowdown()) as u32).clamp(1024, config.level.max_bitrate())
    };
    let average = nominal(config.average_bitrate());
    let peak = config
        .rate
        .peak
        .map_or(0, |peak| nominal(peak).max(average));
    element.set_property("max-bitrate", peak);
    element.set_property("bitrate", average);
}
