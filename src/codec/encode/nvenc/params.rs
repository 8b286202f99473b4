//! Translates a [`Config`] to NVENC's parameters, within the capabilities of the GPU.

use crate::codec::encode::config::{Config, named_if_set};
use crate::codec::encode::preset::RateMode;
use crate::codec::encode::quantisers::Qp;
use crate::codec::encode::settings::{MultiPass, Tune};
use crate::codec::syntax::h264::profile::Profile;
use crate::driver::nvenc::sdk::NV_ENC_H264_ENTROPY_CODING_MODE::*;
use crate::driver::nvenc::sdk::NV_ENC_MULTI_PASS::*;
use crate::driver::nvenc::sdk::NV_ENC_PARAMS_RC_MODE::*;
use crate::driver::nvenc::sdk::NV_ENC_TUNING_INFO::*;
use crate::driver::nvenc::sdk::*;
use crate::driver::nvenc::{EncoderParams, Limits, RateControl, VideoSignal};
use crate::error::{Result, error};

const PRESETS: [GUID; 7] = [
    NV_ENC_PRESET_P1_GUID,
    NV_ENC_PRESET_P2_GUID,
    NV_ENC_PRESET_P3_GUID,
    NV_ENC_PRESET_P4_GUID,
    NV_ENC_PRESET_P5_GUID,
    NV_ENC_PRESET_P6_GUID,
    NV_ENC_PRESET_P7_GUID,
];

/// Refuses what the GPU cannot code at all.
fn check(config: &Config, limits: &Limits) -> Result<()> {
    let Config { width, height, .. } = *config;
    let Limits {
        min_size: (min_width, min_height),
        max_size: (max_width, max_height),
        ..
    } = *limits;
    if !(min_width..=max_width).contains(&width) || !(min_height..=max_height).contains(&height) {
        return Err(error!(
            Unsupported,
            "NVENC on this GPU codes H.264 from {min_width}x{min_height} to {max_width}x{max_height}, \
             not {width}x{height}. Scale the video"
        ));
    }
    if config.full_chroma && !limits.full_chroma {
        return Err(error!(
            Unsupported,
            "NVENC on this GPU cannot code 4:4:4. Convert to NV12"
        ));
    }
    if config.lossless() && !limits.lossless {
        return Err(error!(
            Unsupported,
            "NVENC on this GPU cannot code losslessly. Choose another preset"
        ));
    }
    if config.refresh_period.is_some() && !limits.intra_refresh {
        return Err(error!(
            Unsupported,
            "NVENC on this GPU has no intra refresh. Set intra-refresh=false"
        ));
    }
    Ok(())
}

pub fn from_config(config: &Config, limits: &Limits) -> Result<EncoderParams> {
    check(config, limits)?;
    let settings = &config.settings;
    let profile = config.profile();
    let bframes = config.bframes.min(limits.max_bframes);
    let (signal, (sar_width, sar_height)) = (config.signal(), config.sample_aspect());
    let aspect = gst::Fraction::new(config.width as i32, config.height as i32)
        * gst::Fraction::new(sar_width.into(), sar_height.into());
    Ok(EncoderParams {
        preset: PRESETS[usize::from(config.preset.number) - 1],
        tuning: match config.preset.tune {
            Tune::Default | Tune::HighQuality => NV_ENC_TUNING_INFO_HIGH_QUALITY,
            Tune::LowLatency => NV_ENC_TUNING_INFO_LOW_LATENCY,
            Tune::UltraLowLatency => NV_ENC_TUNING_INFO_ULTRA_LOW_LATENCY,
            Tune::Lossless => NV_ENC_TUNING_INFO_LOSSLESS,
        },
        profile: profile_guid(profile, limits),
        size: (config.width, config.height),
        max_size: (config.width, config.height),
        display_aspect: (aspect.numer() as u32, aspect.denom() as u32),
        frame_rate: config.actual_frame_rate(),
        gop: config.gop.unwrap_or(NVENC_INFINITE_GOPLENGTH),
        refresh_period: config.refresh_period,
        p_interval: if config.gop == Some(1) {
            0
        } else {
            bframes as i32 + 1
        },
        fields: config.allows_fields() && limits.fields,
        full_chroma: config.full_chroma,
        weighted_prediction: settings.weighted_pred
            && limits.weighted_prediction
            && bframes == 0
            && profile.allows_cabac(),
        entropy: match settings.cabac {
            _ if !limits.cabac || !profile.allows_cabac() => {
                NV_ENC_H264_ENTROPY_CODING_MODE_AUTOSELECT
            }
            false => NV_ENC_H264_ENTROPY_CODING_MODE_CAVLC,
            true => NV_ENC_H264_ENTROPY_CODING_MODE_CABAC,
        },
        slices: (settings.num_slices > 0)
            .then(|| settings.num_slices.min(config.height.div_ceil(16))),
        delimiters: settings.aud,
        in_band_headers: !config.avc || settings.repeat_sequence_header,
        signal: VideoSignal {
            full_range: signal.full_range,
            primaries: signal.primaries.into(),
            transfer: signal.transfer.into(),
            matrix: signal.matrix.into(),
        },
        rate: rate_control(config, limits, bframes),
    })
}

/// Not every driver lists Progressive High and Constrained High. High then serves, because the other
/// parameters turn off the tools that these two forbid.
fn profile_guid(profile: Profile, limits: &Limits) -> GUID {
    let if_listed = |subset| match limits.profiles.contains(&subset) {
        true => subset,
        false => NV_ENC_H264_PROFILE_HIGH_GUID,
    };
    match profile {
        Profile::High => NV_ENC_H264_PROFILE_HIGH_GUID,
        Profile::ProgressiveHigh => if_listed(NV_ENC_H264_PROFILE_PROGRESSIVE_HIGH_GUID),
        Profile::Main => NV_ENC_H264_PROFILE_MAIN_GUID,
        Profile::ConstrainedHigh => if_listed(NV_ENC_H264_PROFILE_CONSTRAINED_HIGH_GUID),
        Profile::ConstrainedBaseline | Profile::Baseline => NV_ENC_H264_PROFILE_BASELINE_GUID,
        Profile::High444 => NV_ENC_H264_PROFILE_HIGH_444_GUID,
    }
}

/// The peak bitrate. If `max-bitrate` is unset, the driver normally chooses it. With a fixed level and
/// an average above half of its limit, the driver's choice could exceed the level, so the limit is
/// given.
fn peak(config: &Config) -> Option<u32> {
    let limit = config.level.max_bitrate();
    let is_near =
        config.preset.rate_mode == RateMode::Variable && config.rate.average > Some(limit / 2);
    let fallback = (is_near && config.level_is_fixed).then_some(limit);
    config.rate.peak.or(fallback)
}

fn rate_control(config: &Config, limits: &Limits, bframes: u32) -> RateControl {
    let settings = &config.settings;
    let bound = |qp: Qp| [qp.i, qp.p, qp.b];
    let Qp { i, p, b } = config.qp_const;
    RateControl {
        mode: match config.preset.rate_mode {
            RateMode::ConstantQp => NV_ENC_PARAMS_RC_CONSTQP,
            RateMode::Constant => NV_ENC_PARAMS_RC_CBR,
            RateMode::Variable => NV_ENC_PARAMS_RC_VBR,
        },
        passes: match config.preset.multi_pass {
            MultiPass::Default | MultiPass::Disabled => NV_ENC_MULTI_PASS_DISABLED,
            MultiPass::TwoPassQuarter => NV_ENC_TWO_PASS_QUARTER_RESOLUTION,
            MultiPass::TwoPass => NV_ENC_TWO_PASS_FULL_RESOLUTION,
        },
        average: config.rate.average,
        peak: peak(config),
        vbv_size: config.rate.vbv_size.filter(|_| limits.custom_vbv),
        quality: (settings.const_quality > 0.0).then_some((settings.const_quality * 256.0) as u16),
        constant: [i, p, b]
            .map(|qp| qp.filter(|_| config.preset.rate_mode == RateMode::ConstantQp)),
        min: config.qp_min.map(bound),
        max: config.qp_max.map(bound),
        spatial_aq: settings.spatial_aq.then_some(settings.aq_strength),
        temporal_aq: settings.temporal_aq && limits.temporal_aq,
        lookahead: match settings.rc_lookahead {
            _ if !limits.lookahead => Some(0),
            0 if !settings.zerolatency => None,
            depth => Some(depth as u16),
        },
        i_adapt: settings.i_adapt,
        b_adapt: settings.b_adapt,
        zero_reorder_delay: bframes == 0,
        non_reference_p: settings.nonref_p,
        strict_gop: settings.strict_gop,
    }
}

/// The properties that were set but that the GPU or the other parameters rule out.
pub fn ignored(config: &Config, params: &EncoderParams) -> Vec<&'static str> {
    let settings = &config.settings;
    named_if_set(&[
        ("bframes", config.bframes > 0 && params.bframes() == 0),
        (
            "rc-lookahead",
            settings.rc_lookahead > 0 && params.rate.lookahead == Some(0),
        ),
        (
            "temporal-aq",
            settings.temporal_aq && !params.rate.temporal_aq,
        ),
        (
            "weighted-pred",
            settings.weighted_pred && !params.weighted_prediction,
        ),
        (
            "vbv-buffer-size",
            config.rate.vbv_size != params.rate.vbv_size,
        ),
    ])
}

/// Whether `nvEncReconfigureEncoder` can make this change.
///
/// Only changes that NVIDIA's programming guide or a capability flag allows are tried. Others, such as
/// a new coding tool, may need memory that the driver allocates only when the session starts.
pub fn can_change(from: &EncoderParams, to: &EncoderParams, limits: &Limits) -> bool {
    let changed = EncoderParams {
        size: to.size,
        max_size: to.max_size,
        display_aspect: to.display_aspect,
        frame_rate: to.frame_rate,
        signal: to.signal,
        rate: RateControl {
            mode: to.rate.mode,
            average: to.rate.average,
            peak: to.rate.peak,
            vbv_size: to.rate.vbv_size,
            quality: to.rate.quality,
            constant: to.rate.constant,
            min: to.rate.min,
            max: to.rate.max,
            ..from.rate
        },
        ..from.clone()
    };
    let rates =
        |params: &EncoderParams| (params.rate.average, params.rate.peak, params.rate.vbv_size);
    let fits = to.size.0 <= from.max_size.0 && to.size.1 <= from.max_size.1;
    changed == *to
        && (to.size == from.size || (limits.changes_size && fits))
        && (rates(from) == rates(to) || limits.changes_bitrate)
        && (to.rate.mode == from.rate.mode || limits.changes_rate_mode)
}
