//! Translates the `preset` and `rc-mode` values, deprecated ones included, to those of today's NVENC
//! API.

use super::settings::{MultiPass, Preset, QpSetting, RcMode, Settings, Tune};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RateMode {
    ConstantQp,
    Constant,
    Variable,
}

/// The combined effect of `preset`, `tune`, `multi-pass` and `rc-mode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ResolvedPreset {
    /// 1 (fastest) to 7 (best), as in P1 to P7.
    pub number: u8,
    /// Never `Tune::Default`.
    pub tune: Tune,
    /// Never `MultiPass::Default`.
    pub multi_pass: MultiPass,
    pub rate_mode: RateMode,
}

/// A row of NVIDIA's preset migration guide. The arrays are for below 1080p, below 2160p and above.
struct Migration {
    numbers: [u8; 3],
    tune: Tune,
    rate_mode: RateMode,
    /// The multi-pass mode that replaces the deprecated `cbr-hq`, `cbr-ld-hq` and `vbr-hq`.
    hq_passes: [MultiPass; 3],
}

fn migration(preset: Preset) -> Migration {
    use MultiPass::{Disabled as ONE, TwoPass as FULL, TwoPassQuarter as QUARTER};
    let quality = (Tune::HighQuality, RateMode::Variable);
    let latency = (Tune::LowLatency, RateMode::Constant);
    let lossless = (Tune::Lossless, RateMode::ConstantQp);
    let (numbers, (tune, rate_mode), hq_passes) = match preset {
        Preset::Default => ([3; 3], quality, [FULL, FULL, QUARTER]),
        Preset::Hp => ([2; 3], quality, [QUARTER; 3]),
        Preset::Hq => ([4; 3], quality, [FULL, QUARTER, QUARTER]),
        Preset::LowLatency => ([4, 3, 2], latency, [FULL, FULL, QUARTER]),
        Preset::LowLatencyHq => ([4; 3], latency, [FULL, FULL, QUARTER]),
        Preset::LowLatencyHp => ([2; 3], latency, [QUARTER; 3]),
        Preset::Lossless => ([3; 3], lossless, [ONE; 3]),
        Preset::LosslessHp => ([2; 3], lossless, [ONE; 3]),
        numbered => (
            [numbered as u8 - Preset::P1 as u8 + 1; 3],
            quality,
            [QUARTER; 3],
        ),
    };
    Migration {
        numbers,
        tune,
        rate_mode,
        hq_passes,
    }
}

impl ResolvedPreset {
    pub fn new(settings: &Settings, pixels: u64) -> Self {
        let Settings {
            preset, rc_mode, ..
        } = *settings;
        let size_class = usize::from(pixels >= 1920 * 1080) + usize::from(pixels >= 3840 * 2160);
        let row = migration(preset);
        let numbered = preset as u8 >= Preset::P1 as u8;

        let rate_mode = match rc_mode {
            RcMode::Default if settings.qp_const != QpSetting::UNSET => RateMode::ConstantQp,
            RcMode::Default => row.rate_mode,
            RcMode::ConstQp => RateMode::ConstantQp,
            RcMode::Cbr | RcMode::CbrHq | RcMode::CbrLowDelayHq => RateMode::Constant,
            RcMode::Vbr | RcMode::VbrMinQp | RcMode::VbrHq => RateMode::Variable,
        };
        let tune = match (settings.tune, row.tune, rc_mode) {
            (Tune::Default, Tune::LowLatency, RcMode::CbrHq) => Tune::UltraLowLatency,
            (Tune::Default, _, RcMode::CbrLowDelayHq) if numbered => Tune::LowLatency,
            (Tune::Default, of_preset, _) => of_preset,
            (explicit, ..) => explicit,
        };
        let hq = matches!(
            rc_mode,
            RcMode::CbrHq | RcMode::CbrLowDelayHq | RcMode::VbrHq
        );
        let multi_pass = match settings.multi_pass {
            MultiPass::Default if hq => row.hq_passes[size_class],
            MultiPass::Default => MultiPass::Disabled,
            explicit => explicit,
        };
        let number = match (preset, rc_mode, size_class) {
            (Preset::Hq, RcMode::VbrHq, 2) => 5,
            _ => row.numbers[size_class],
        };
        Self {
            number,
            tune,
            multi_pass,
            rate_mode,
        }
    }
}
