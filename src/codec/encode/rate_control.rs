//! Rate control: one QP for each picture, and a model of the decoder's input buffer (the VBV).
//!
//! [`RateControl::plan`] chooses a QP, and [`RateControl::evaluate`] checks the size that came out. A
//! picture that would underflow the VBV is coded again. Sizes are in bits, and the model is that a
//! picture's size halves when the QP rises by six.
//!
//! What is steered is a base QP. A picture's QP is that plus an offset, which is lower the more other pictures
//! depend on it.

mod model;
mod params;

use model::SizeModel;
use params::{RateParams, Vbv};

use super::config::Config;
use super::gop::PictureType;

const MAX_QP: f64 = 51.0;
/// The least filler data that can be sent: a start code, a NAL unit header and trailing bits.
const MIN_FILLER_BYTES: usize = 6;
/// After this many attempts, a picture is coded again only to make it fit.
const TUNING_ATTEMPTS: u32 = 4;

/// What is known of a picture before it is coded.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outlook {
    pub picture_type: PictureType,
    pub since_idr: u64,
    /// These are described in [`super::planner::PlannedPicture`].
    pub mean_qp_offset: Option<f64>,
    pub cost: Option<f64>,
    pub coming_cost: Option<f64>,
    pub frame_cost: Option<f64>,
}

impl Outlook {
    fn is_idr(&self) -> bool {
        self.picture_type == PictureType::Idr
    }

    fn index(&self) -> usize {
        self.picture_type as usize
    }
}

/// The settings for coding a picture once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Attempt {
    outlook: Outlook,
    /// The slice gets the nearest valid QP. The remainder, such as 0.3 of 26.3, scales lambda.
    pub qp: f64,
    /// The lowest and the highest QP of a macroblock.
    pub bounds: [f64; 2],
    /// Whether lambda alone must give the size that `qp` promises.
    has_size_target: bool,
    /// Skip every macroblock, which repeats the previous picture. This is the last resort.
    pub skip_all: bool,
    number: u32,
    /// The latest earlier attempts that were too large, and that fitted.
    too_large: Option<Measured>,
    fitted: Option<Measured>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Measured {
    qp: f64,
    bits: f64,
}

impl Measured {
    /// The QP that gives `bits`, interpolated between the two measurements.
    fn interpolate_qp(self, other: Self, bits: f64) -> f64 {
        let share = qp_delta(self.bits, bits) / qp_delta(self.bits, other.bits);
        self.qp + (other.qp - self.qp) * share.clamp(0.0, 1.0)
    }
}

impl Attempt {
    pub fn slice_qp(&self) -> u8 {
        self.qp.round().min(MAX_QP) as u8
    }

    /// A factor on the lambda that goes with `qp`. Where all macroblocks have the slice's QP, lambda must move
    /// further than it would with the QP to change the size as much.
    pub fn lambda_scale(&self) -> f64 {
        let remainder = self.qp - f64::from(self.slice_qp());
        let is_alone =
            self.has_size_target && (self.outlook.mean_qp_offset.is_none() || self.qp > MAX_QP);
        if is_alone {
            (0.47 * remainder).exp2()
        } else {
            1.0
        }
    }

    fn clamp_qp(&self, qp: f64) -> f64 {
        qp.max(self.bounds[0]).min(self.bounds[1])
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Send the picture, with this much filler data so that the VBV does not overflow.
    Accept {
        filler_bytes: usize,
    },
    Reencode(Attempt),
}

#[derive(Clone, Copy)]
pub struct RateControl {
    params: RateParams,
    /// The bits in the VBV when the next picture is due.
    fullness: f64,
    /// The bits that have been sent beyond the average bitrate. It is negative if fewer were sent.
    debt: f64,
    /// The part of `debt` that the last IDR caused, and how much of it each following picture saves.
    idr_debt: f64,
    idr_repayment: f64,
    model: SizeModel,
    /// A running average of the base QP.
    recent_qp: Option<f64>,
    pixels: f64,
}

/// The settings in force, for the log.
impl std::fmt::Display for RateControl {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:?}", self.params)
    }
}

/// The rise in QP that shrinks a picture from `larger` to `smaller` bits.
fn qp_delta(larger: f64, smaller: f64) -> f64 {
    6.0 * (larger / smaller.max(1.0)).log2()
}

impl RateControl {
    pub fn new(config: &Config) -> Self {
        let params = RateParams::new(config);
        let pixels = f64::from(config.width) * f64::from(config.height);
        Self {
            params,
            fullness: params
                .vbv
                .map_or(f64::MAX, |vbv| params.target_fullness(vbv)),
            debt: 0.0,
            idr_debt: 0.0,
            idr_repayment: 0.0,
            model: SizeModel::new(&params, pixels),
            recent_qp: None,
            pixels,
        }
    }

    /// Follows a new bitrate or frame rate from the next picture on, and keeps what is known of the content.
    pub fn retarget(&mut self, config: &Config) {
        let fresh = Self::new(config);
        let scale = fresh.params.average_bits / self.params.average_bits;
        // A debt stands for a time at the bitrate, however many pictures that time has.
        let debt_scale = fresh.params.bits_per_second / self.params.bits_per_second;
        *self = Self {
            params: fresh.params,
            fullness: match (self.params.vbv, fresh.params.vbv) {
                (Some(old), Some(new)) => (self.fullness / old.size * new.size).max(new.inflow),
                _ => fresh.fullness,
            },
            debt: self.debt * debt_scale,
            idr_debt: self.idr_debt * debt_scale,
            idr_repayment: self.idr_repayment * scale,
            recent_qp: self.recent_qp.map(|qp| qp - 6.0 * scale.log2()),
            ..*self
        };
    }

    /// How many pictures must have been accepted before the one with this index is planned. The first go one
    /// at a time, because nothing is known of the content yet. After that several are in flight, which keeps
    /// the GPU busy, unless a small VBV or a short GOP cannot absorb the late feedback.
    pub fn prerequisite(&self, picture: u64) -> u64 {
        let Some(vbv) = self.params.vbv else {
            return 0;
        };
        let RateParams { gop, bframes, .. } = self.params;
        let held = vbv.size / vbv.inflow;
        let distance = match held < 12.0 || (2.0..12.0).contains(&gop) {
            true => 1,
            false if bframes > 0 => (held / 3.0) as u64,
            false if held < 24.0 => 2,
            false if self.params.uses_filler => 3,
            false => 7,
        };
        let first = 3 + u64::from(bframes.min(1));
        (picture + 1)
            .saturating_sub(distance)
            .max(picture.min(first))
    }

    /// The base QP that the next pictures are likely to have.
    pub fn expected_qp(&self) -> f64 {
        // The QP that ordinary footage has at one bit for each pixel.
        const QP_AT_ONE_BIT: f64 = 10.0;
        let guess = QP_AT_ONE_BIT + qp_delta(self.pixels, self.params.average_bits);
        (self.params.fixed_qp.or(self.recent_qp).unwrap_or(guess)).clamp(0.0, MAX_QP)
    }

    /// The largest size to aim for: 95% of one frame period's bits, and 60% of what the VBV holds
    /// beyond.
    fn max_bits(&self) -> f64 {
        let inflow = self.params.vbv.map_or(0.0, |vbv| vbv.inflow);
        (0.95 * inflow + 0.6 * (self.fullness - inflow)).min(0.95 * self.fullness)
    }

    /// The mean size that the next pictures should have.
    fn budget(&self) -> f64 {
        let RateParams {
            average_bits,
            horizon,
            ..
        } = self.params;
        let share = average_bits
            - self.idr_repayment.min(self.idr_debt)
            - (self.debt - self.idr_debt) / horizon;
        share.max(0.1 * average_bits)
    }

    fn target(&self, outlook: &Outlook) -> f64 {
        let weight = if outlook.is_idr() {
            let ratio = self.model.idr_ratio(outlook);
            ratio / (1.0 + (ratio - 1.0) / self.params.gop)
        } else {
            self.model.load(outlook.picture_type) / self.model.mean_load(outlook)
        };
        (self.budget() * weight).min(self.max_bits())
    }

    pub fn plan(&self, outlook: Outlook) -> Attempt {
        let (offset, load) = (
            self.params.qp_offset(&outlook),
            self.model.load(outlook.picture_type),
        );
        let for_rate = qp_delta(load, self.target(&outlook));
        let base = match (self.params.fixed_qp, self.recent_qp) {
            (Some(fixed_qp), _) => fixed_qp,
            (None, Some(recent)) if outlook.is_idr() && self.params.gop > 4.0 => recent,
            // Improving on the reference costs far more than the model says, so the QP falls slowly.
            (None, Some(recent)) if !outlook.is_idr() => {
                let share = if self.params.is_qp_sensitive(&outlook) {
                    0.2
                } else {
                    1.0
                };
                for_rate.max(recent - (share * (recent - for_rate)).clamp(0.0, 2.0))
            }
            (None, _) => for_rate,
        };
        let size_at_zero = self.model.size_at_zero(&outlook, offset);
        let least = self
            .params
            .vbv
            .map_or(0.0, |_| qp_delta(size_at_zero, self.max_bits()));
        let attempt = Attempt {
            outlook,
            qp: (base + offset).max(least),
            bounds: self.params.qp_bounds[outlook.index()],
            has_size_target: self.params.vbv.is_some(),
            skip_all: false,
            number: 0,
            too_large: None,
            fitted: None,
        };
        Attempt {
            qp: attempt.clamp_qp(attempt.qp),
            ..attempt
        }
    }

    pub fn evaluate(&mut self, attempt: Attempt, bytes: usize) -> Decision {
        let Some(vbv) = self.params.vbv else {
            return Decision::Accept { filler_bytes: 0 };
        };
        let bits = 8.0 * bytes as f64 + self.params.overhead_bits;
        let spare = self.fullness - bits + vbv.inflow - vbv.size;
        let filler_bits = if self.params.uses_filler {
            spare.max(0.0)
        } else {
            0.0
        };
        let next = if bits > self.fullness {
            self.retry_smaller(attempt, bits)
        } else {
            (self.retry_outlier(attempt, bits))
                .or_else(|| self.retry_closer(attempt, bits, filler_bits))
        };
        if let Some(next) = next {
            return Decision::Reencode(Attempt {
                number: attempt.number + 1,
                ..next
            });
        }
        // A filler NAL unit has a minimum size. Rounding up to it could underflow the VBV.
        let filler_bytes = Some((filler_bits / 8.0) as usize)
            .filter(|&bytes| bytes >= MIN_FILLER_BYTES)
            .unwrap_or(0);
        self.learn(attempt, bits);
        self.update_vbv(
            vbv,
            attempt.outlook.is_idr(),
            bits + 8.0 * filler_bytes as f64,
        );
        Decision::Accept { filler_bytes }
    }

    /// The next attempt for a picture that would underflow the VBV, if anything is left to try.
    fn retry_smaller(&self, attempt: Attempt, bits: f64) -> Option<Attempt> {
        let current = Measured {
            qp: attempt.qp,
            bits,
        };
        let margin = 0.25 * f64::from(1u32 << attempt.number.min(8));
        let is_qp_sensitive = attempt.number == 0 && self.params.is_qp_sensitive(&attempt.outlook);
        let share = if is_qp_sensitive { 0.4 } else { 0.7 };
        let qp = match attempt.fitted.filter(|fitted| fitted.qp > current.qp) {
            Some(fitted) if attempt.number + 1 < TUNING_ATTEMPTS => current
                .interpolate_qp(fitted, self.max_bits())
                .max(current.qp + 0.1),
            Some(fitted) => fitted.qp,
            None => current.qp + share * qp_delta(bits, self.max_bits()) + margin,
        };
        let qp = attempt.clamp_qp(qp);
        let may_skip_all = !attempt.outlook.is_idr() && !attempt.skip_all && qp > MAX_QP;
        (qp > current.qp || may_skip_all).then_some(Attempt {
            qp,
            skip_all: qp <= current.qp,
            too_large: Some(current),
            ..attempt
        })
    }

    /// Another attempt for a picture that fits, but would leave too little for those after it. That happens at a
    /// cut or when a still scene starts to move, and to the pictures that were planned before that was seen.
    fn retry_outlier(&self, attempt: Attempt, bits: f64) -> Option<Attempt> {
        /// By picture type: the most that one may take, in mean pictures and as a share of `max_bits`.
        const LIMITS: [(f64, f64); PictureType::COUNT] =
            [(f64::INFINITY, 1.0), (8.0, 0.8), (2.0, 0.3), (1.0, 0.15)];
        const TOLERANCE: f64 = 1.3;
        let (
            outlook,
            RateParams {
                horizon,
                bframes,
                average_bits,
                ..
            },
        ) = (&attempt.outlook, self.params);
        // A VBV of a few pictures sets these limits itself.
        if horizon < 3.0 || attempt.number + 1 >= TUNING_ATTEMPTS || bits < average_bits {
            return None;
        }
        let (pictures, share) = LIMITS[outlook.index()];
        let by_rate = match self.params.fixed_qp {
            Some(_) => f64::INFINITY,
            None => (pictures * f64::from(1 + bframes.min(1)) * self.budget())
                .max(2.0 * self.target(outlook)),
        };
        let limit = by_rate
            .min(share * self.max_bits())
            .max(average_bits.min(self.max_bits()));
        let for_limit = attempt.qp + qp_delta(bits, limit);
        let replanned = self.plan(*outlook).qp;
        let is_stale = attempt.number == 0 && replanned > attempt.qp + 4.0;
        let qp = attempt.clamp_qp(if is_stale {
            replanned.max(for_limit)
        } else {
            for_limit
        });
        ((is_stale || bits > TOLERANCE * limit) && qp > attempt.qp + 0.5)
            .then_some(Attempt { qp, ..attempt })
    }

    /// Another attempt for a picture that fits but is far from its target: the first IDR or P picture, whose
    /// QP was a guess, or a picture that would need more than 15% of filler.
    fn retry_closer(&self, attempt: Attempt, bits: f64, filler_bits: f64) -> Option<Attempt> {
        if self.params.fixed_qp.is_some()
            || attempt.skip_all
            || attempt.number + 1 >= TUNING_ATTEMPTS
        {
            return None;
        }
        let (current, target) = (
            Measured {
                qp: attempt.qp,
                bits,
            },
            self.target(&attempt.outlook),
        );
        let miss = qp_delta(bits, target);
        let is_first = !self.model.has_seen(attempt.outlook.picture_type);
        let had_no_history = match attempt.outlook.picture_type {
            PictureType::Idr => is_first && miss.abs() > 2.0,
            // A small P picture says little, since it may just be no finer than the IDR.
            PictureType::P => is_first && miss > 4.0 && attempt.number == 0,
            _ => false,
        };
        let wasteful = filler_bits > 0.15 * (bits + filler_bits) && miss < 0.0;
        let qp = match attempt.too_large {
            Some(too_large) => current.interpolate_qp(too_large, target),
            None if had_no_history => current.qp + miss,
            None if self.params.is_qp_sensitive(&attempt.outlook) => {
                current.qp + (0.35 * miss).max(-3.0)
            }
            None => current.qp + (0.5 * miss).max(-3.0),
        };
        let qp = attempt.clamp_qp(qp);
        ((had_no_history || wasteful) && (qp - current.qp).abs() > 0.1).then_some(Attempt {
            qp,
            fitted: Some(current),
            ..attempt
        })
    }

    fn learn(&mut self, attempt: Attempt, bits: f64) {
        let Attempt { outlook, qp, .. } = attempt;
        let base = qp - self.params.qp_offset(&outlook);
        if attempt.skip_all {
            self.recent_qp = Some(base);
            return;
        }
        let rate = (2.0 / self.params.horizon).clamp(0.06, 0.4);
        self.model.add(&outlook, bits, qp, base, rate);
        let recent = self.recent_qp.get_or_insert(base);
        if !outlook.is_idr() {
            *recent = recent.midpoint(base);
        }
    }

    fn update_vbv(&mut self, vbv: Vbv, idr: bool, bits: f64) {
        let RateParams {
            average_bits,
            horizon,
            gop,
            ..
        } = self.params;
        self.fullness = ((self.fullness - bits).max(0.0) + vbv.inflow).min(vbv.size);
        let before = self.debt;
        self.debt = if self.params.uses_filler {
            self.params.target_fullness(vbv) - self.fullness
        } else {
            // Limit the debt, so that a long still scene or a long overshoot does not affect the rate
            // for ever.
            let limit = 2.0 * vbv.size.max(average_bits * horizon);
            (before + bits - average_bits).clamp(-limit, limit)
        };
        if idr && gop > 1.0 {
            self.idr_debt = (self.debt - before).max(0.0);
            self.idr_repayment = self.idr_debt / (gop - 1.0).min(2.0 * horizon);
        } else {
            self.idr_debt = (self.idr_debt - self.idr_repayment).max(0.0);
        }
    }
}

#[cfg(test)]
mod tests;
