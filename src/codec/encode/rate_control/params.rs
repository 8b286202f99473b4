//! The settings in the units that rate control uses.

use super::{MAX_QP, Outlook};
use crate::codec::encode::config::{Config, per_second};
use crate::codec::encode::gop::PictureType;
use crate::codec::encode::preset::RateMode;
use crate::codec::encode::quantisers::Qp;

/// How far a picture's QP may exceed 51. Only lambda rises there, so more coefficients are dropped.
const QP_PAST_MAX: f64 = 12.0;
/// The size of the access unit delimiter that is added to each picture later.
const DELIMITER_BITS: f64 = 48.0;

type ByType<T> = [T; PictureType::COUNT];

/// The decoder's input buffer. It gains `inflow` bits in each frame period, and loses each picture's
/// size.
#[derive(Debug, Clone, Copy)]
pub struct Vbv {
    pub size: f64,
    pub inflow: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct RateParams {
    /// The base QP of constant-QP and constant-quality modes. It is raised only to avoid a VBV underflow.
    pub fixed_qp: Option<f64>,
    qp_offsets: ByType<f64>,
    /// What is added to the QP of P pictures in turn.
    cascade: [f64; 4],
    pub qp_bounds: ByType<[f64; 2]>,
    pub average_bits: f64,
    pub bits_per_second: f64,
    pub vbv: Option<Vbv>,
    pub uses_filler: bool,
    /// The number of pictures over which a deviation from the average bitrate is corrected.
    pub horizon: f64,
    pub gop: f64,
    pub bframes: u32,
    pub overhead_bits: f64,
}

/// A picture's QP is lower the more others inherit its quality. `temporal-aq` finds that out for each block if it
/// sees ahead. It only lowers QPs, so its offsets start higher.
fn qp_offsets(config: &Config, has_cascade: bool) -> ByType<f64> {
    if config.preset.rate_mode == RateMode::ConstantQp {
        let p = f64::from(config.constant_p_qp());
        let offset = |given: Option<u32>, usual| given.map_or(usual, |qp| f64::from(qp) - p);
        let b = offset(config.qp_const.b, 2.0f64.min(MAX_QP - p));
        [
            offset(config.qp_const.i, -3.0),
            0.0,
            offset(config.qp_const.b, (b / 2.0).floor()),
            b,
        ]
    } else if config.temporal_aq_sees_ahead() {
        [1.0, 4.0, 3.5, 3.5]
    } else {
        let start = if config.settings.temporal_aq {
            1.5
        } else {
            0.0
        };
        [if has_cascade { -5.0 } else { -3.0 }, 0.0, 4.0, 5.0].map(|offset| start + offset)
    }
}

impl RateParams {
    pub fn new(config: &Config) -> Self {
        let frame_rate = per_second(config.actual_frame_rate());
        let average = f64::from(config.average_bitrate());
        let peak = config.rate.peak.map(f64::from);
        let (quality, mode) = (config.settings.const_quality, config.preset.rate_mode);
        let (fixed_qp, peak_rate) = match mode {
            RateMode::ConstantQp => (Some(config.constant_p_qp().into()), None),
            RateMode::Constant => (None, Some(average)),
            RateMode::Variable if quality > 0.0 => (Some(quality), peak),
            RateMode::Variable => {
                let default_peak = (2.0 * average).min(config.level.max_bitrate().into());
                (None, Some(peak.unwrap_or(default_peak).max(average)))
            }
        };
        let uses_filler = mode == RateMode::Constant;
        let vbv = peak_rate.map(|bits_per_second| {
            let inflow = bits_per_second / frame_rate;
            let seconds = if config.wants_low_latency() {
                0.25
            } else {
                1.0
            };
            let size = (config.rate.vbv_size).map_or(bits_per_second * seconds, f64::from);
            Vbv {
                size: size.max(inflow),
                inflow,
            }
        });
        let vbv_pictures = vbv.map_or(f64::MAX, |vbv| vbv.size / vbv.inflow);
        let by_type = |qp: Qp| [qp.i, qp.p, qp.b, qp.b];
        let (lowest, highest) = (
            config.qp_min.map_or([0; 4], by_type),
            config.qp_max.map_or([51; 4], by_type),
        );
        // Without a `qp-max` below 51, lambda may go on rising past QP 51.
        let limit = |qp: u32| {
            if qp < 51 {
                f64::from(qp)
            } else {
                MAX_QP + QP_PAST_MAX
            }
        };
        // Where nothing else tells pictures apart, one in four is made a better reference for those after it.
        let has_cascade = mode == RateMode::Variable
            && config.bframes == 0
            && !config.temporal_aq_sees_ahead()
            && config.refresh_period.is_none()
            && !config.wants_low_latency()
            && vbv_pictures >= 12.0;
        let patience = match (uses_filler, config.settings.rc_lookahead) {
            (true, _) => 1.0,
            (false, 0) => 2.0,
            (false, _) => 3.0,
        };
        Self {
            fixed_qp,
            qp_offsets: qp_offsets(config, has_cascade),
            cascade: if has_cascade {
                [-2.0, 1.0, 0.0, 1.0]
            } else {
                [0.0; 4]
            },
            qp_bounds: std::array::from_fn(|index| [lowest[index].into(), limit(highest[index])]),
            average_bits: average / frame_rate,
            bits_per_second: average,
            vbv,
            uses_filler,
            horizon: (vbv_pictures / 2.0).min(frame_rate).max(1.0) * patience,
            gop: config.gop.map_or(f64::INFINITY, f64::from),
            bframes: config.bframes,
            overhead_bits: if config.settings.aud {
                DELIMITER_BITS
            } else {
                0.0
            },
        }
    }

    /// By picture type, the share of the pictures between IDRs if every group is as long as it may be.
    pub fn shares(&self) -> ByType<f64> {
        let references = u32::from(self.bframes > 1);
        [0, 1, references, self.bframes - references]
            .map(|count| f64::from(count) / f64::from(self.bframes + 1))
    }

    /// A picture's QP less the base QP.
    pub fn qp_offset(&self, outlook: &Outlook) -> f64 {
        let cascade = if outlook.is_idr() {
            0.0
        } else {
            self.cascade[outlook.since_idr as usize % 4]
        };
        self.qp_offsets[outlook.index()] + cascade + outlook.mean_qp_offset.unwrap_or(0.0)
    }

    /// The fullness to steer towards. CBR leaves room, so that a small picture needs no filler at once.
    pub fn target_fullness(&self, vbv: Vbv) -> f64 {
        let room = if self.uses_filler { 0.25 } else { 0.0 };
        vbv.size - room * (vbv.size - vbv.inflow)
    }

    /// Whether each P picture must hit its size alone, because the VBV holds at most two pictures. It
    /// does so by improving on its reference, and its size then doubles within two or three QP, not
    /// six. Corrections are damped, since each overshoot costs another attempt.
    pub fn is_qp_sensitive(&self, outlook: &Outlook) -> bool {
        !outlook.is_idr() && self.horizon <= 1.0
    }
}
