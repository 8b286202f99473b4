//! The coding tools that the settings, the profile and the level allow.

use super::effort::{Effort, Role};
use crate::codec::encode::config::Config;
use crate::codec::encode::gop::{PictureType, Structure};
use crate::codec::encode::preset::RateMode;
use crate::codec::syntax::h264::profile::Profile;

/// For presets P1 to P7: the most references of a P picture, and the earlier and later ones of a B picture.
const P_REFERENCES: [u32; 7] = [1, 2, 2, 3, 3, 4, 4];
const B_REFERENCES: [[u32; 2]; 7] = [[1, 1], [1, 1], [1, 1], [2, 1], [2, 2], [2, 2], [3, 2]];

#[derive(Debug, Clone, Copy)]
pub struct Tools {
    pub profile: Profile,
    pub cabac: bool,
    pub transform_8x8: bool,
    pub weighted_pred: bool,
    /// The frames from one intra refresh to the next.
    pub refresh_period: Option<u32>,
    /// How far a macroblock's QP may lie from the one that it wants. See `QpMap` in h264_picture.cu.
    pub qp_hysteresis: f32,
    pub structure: Structure,
    /// How many pictures may be in flight at once.
    pub slots: usize,
    /// For IDRs and P pictures, then for B pictures.
    efforts: [Effort; 2],
}

fn slots(config: &Config, bframes: u32, preset: usize) -> usize {
    match bframes {
        0 if config.wants_low_latency() || config.preset.rate_mode == RateMode::Constant => 4,
        // An IDR takes as long as many P pictures, and is coded beside the last ones before it.
        0 => 8,
        // The pictures of three groups overlap, or of four where each leaves most of the GPU idle.
        _ if preset == 0 => 16,
        _ => 12,
    }
}

impl Tools {
    pub fn new(config: &Config) -> Self {
        let (profile, settings) = (config.profile(), &config.settings);
        let is_baseline = !profile.allows_cabac();
        let cabac = settings.cabac && !is_baseline;
        let transform_8x8 = cabac && profile != Profile::Main;
        let preset = usize::from(config.preset.number.clamp(1, 7)) - 1;
        let macroblocks = config.width.div_ceil(16) * config.height.div_ceil(16);
        let capacity = config.level.max_references(macroblocks);
        let bframes = if capacity > 1 { config.bframes } else { 0 };
        // A decoder that joins an intra refresh has only the last picture.
        let p_references = match is_baseline || config.refresh_period.is_some() {
            true => 1,
            false => P_REFERENCES[preset].min(capacity),
        };
        let role = match bframes {
            0 if is_baseline => Role::Baseline,
            0 => Role::Sequential,
            _ => Role::Anchor,
        };
        let hurries_idrs = config.wants_low_latency() && transform_8x8;
        Self {
            profile,
            cabac,
            transform_8x8,
            weighted_pred: settings.weighted_pred && !is_baseline,
            refresh_period: config.refresh_period,
            // Lambda follows the offsets exactly, which is nearly enough for PSNR. The eye wants finer steps.
            qp_hysteresis: if settings.spatial_aq { 1.8 } else { 5.0 },
            structure: Structure {
                idr_period: config.gop,
                bframes,
                stored: (p_references.max(Structure::wanted_stored(bframes))).min(capacity),
                p_references,
                b_references: B_REFERENCES[preset],
            },
            slots: slots(config, bframes, preset),
            efforts: [role, Role::B].map(|role| Effort::new(preset, role, hurries_idrs)),
        }
    }

    pub fn effort(&self, picture_type: PictureType) -> &Effort {
        &self.efforts[usize::from(picture_type.is_b())]
    }
}
