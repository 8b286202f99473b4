//! Transfer functions, between a signal of 0..1 and the light that a display gives for it.
//!
//! Light is measured in units of SDR white, which ITU-R BT.2408 puts at 203 cd/m².

use gst_video::VideoTransferFunction;

/// In cd/m².
pub const SDR_WHITE: f32 = 203.0;
/// The peak of PQ, and that of the reference display for HLG, as light.
pub const PQ_PEAK: f32 = 10_000.0 / SDR_WHITE;
pub const HLG_PEAK: f32 = 1000.0 / SDR_WHITE;
/// The system gamma of HLG on that display.
pub const HLG_GAMMA: f32 = 1.2;

// The constants of ITU-R BT.2100, tables 4 and 5.
const M1: f64 = 2610.0 / 16384.0;
const M2: f64 = 2523.0 / 32.0;
const C1: f64 = 3424.0 / 4096.0;
const C2: f64 = 2413.0 / 128.0;
const C3: f64 = 2392.0 / 128.0;
const A: f64 = 0.178_832_77;
const B: f64 = 0.284_668_92;
const C: f64 = 0.559_910_73;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    Gamma(f32),
    Srgb,
    Pq,
    /// Its light is that of the scene, 0..1. The display's follows from all three components together.
    Hlg,
}

impl Curve {
    /// The display of ITU-R BT.1886, for which all SDR video is graded whatever its camera's curve was.
    pub const BT1886: Self = Self::Gamma(2.4);

    /// `None` if the function is unknown, or is a logarithmic one, for which no display is defined.
    pub fn of(transfer: VideoTransferFunction) -> Option<Self> {
        use VideoTransferFunction::*;
        Some(match transfer {
            Bt709 | Bt601 | Bt202010 | Bt202012 | Smpte240m | Gamma28 => Self::BT1886,
            Gamma10 => Self::Gamma(1.0),
            Gamma18 => Self::Gamma(1.8),
            Gamma20 => Self::Gamma(2.0),
            Gamma22 | Adobergb => Self::Gamma(2.2),
            Srgb => Self::Srgb,
            Smpte2084 => Self::Pq,
            AribStdB67 => Self::Hlg,
            _ => return None,
        })
    }

    pub fn is_hdr(self) -> bool {
        matches!(self, Self::Pq | Self::Hlg)
    }

    /// Whether it is one of the curves of televisions and monitors, which all players treat as the same.
    pub fn is_ordinary(self) -> bool {
        [Self::BT1886, Self::Gamma(2.2), Self::Srgb].contains(&self)
    }

    /// The brightest light that the signal can stand for.
    pub fn peak(self) -> f32 {
        match self {
            Self::Pq => PQ_PEAK,
            Self::Hlg => HLG_PEAK,
            _ => 1.0,
        }
    }

    pub fn to_light(self, signal: f32) -> f32 {
        let signal = f64::from(signal.clamp(0.0, 1.0));
        (match self {
            Self::Gamma(gamma) => signal.powf(gamma.into()),
            Self::Srgb if signal <= 0.04045 => signal / 12.92,
            Self::Srgb => ((signal + 0.055) / 1.055).powf(2.4),
            Self::Pq => {
                let root = signal.powf(1.0 / M2);
                f64::from(PQ_PEAK) * ((root - C1).max(0.0) / (C2 - C3 * root)).powf(1.0 / M1)
            }
            Self::Hlg if signal <= 0.5 => signal * signal / 3.0,
            Self::Hlg => (((signal - C) / A).exp() + B) / 12.0,
        }) as f32
    }

    pub fn to_signal(self, light: f32) -> f32 {
        let light = f64::from(light.max(0.0));
        let signal = match self {
            Self::Gamma(gamma) => light.powf(1.0 / f64::from(gamma)),
            Self::Srgb if light <= 0.003_130_8 => light * 12.92,
            Self::Srgb => 1.055 * light.powf(1.0 / 2.4) - 0.055,
            Self::Pq => {
                let power = (light / f64::from(PQ_PEAK)).powf(M1);
                ((C1 + C2 * power) / (1.0 + C3 * power)).powf(M2)
            }
            Self::Hlg if light <= 1.0 / 12.0 => (3.0 * light).sqrt(),
            Self::Hlg => A * (12.0 * light - B).ln() + C,
        };
        signal.min(1.0) as f32
    }
}
