//! Rate control: one QP for each picture, and a model of the decoder's input buffer (the VBV).
//!
//! [`RateControl::plan`] chooses a QP, and [`RateControl::evaluate`] checks the size that came out. A
//! picture that would underflow the VBV is coded again. Sizes are in bits, and the model is that a
//! picture's size halves when the QP rises by six.

use crate::codec::encode::config::{Config, per_second};
use crate::codec::encode::preset::RateMode;
use crate::codec::syntax::h264::write::MIN_FILLER_BYTES;

const MAX_QP: f64 = 51.0;
/// How far `Attempt::qp` may exceed 51. Only lambda rises there, so more coefficients are dropped.
const QP_PAST_MAX: f64 = 12.0;
/// An IDR's QP is lower by this much, since the pictures after it inherit its quality.
const IDR_QP_OFFSET: f64 = 3.0;
/// The size of the access unit delimiter that is added to each picture later.
const DELIMITER_BITS: f64 = 48.0;
/// After this many attempts, a picture is coded again only to make it fit.
const TUNING_ATTEMPTS: u32 = 4;

/// The settings for coding a picture once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Attempt {
    pub idr: bool,
    /// The slice gets the nearest valid QP. The remainder, such as 0.3 of 26.3, scales lambda.
    pub qp: f64,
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

    /// The factor for lambda that stands in for the part of `qp` that the slice QP cannot express.
    pub fn lambda_scale(&self) -> f64 {
        (0.8 * (self.qp - f64::from(self.slice_qp()))).exp2()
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

/// The decoder's input buffer. It gains `inflow` bits in each frame period, and loses each picture's
/// size.
#[derive(Debug, Clone, Copy)]
struct Vbv {
    size: f64,
    inflow: f64,
}

/// The settings in the units that rate control uses. Each pair is for P pictures, then IDRs.
#[derive(Debug, Clone, Copy)]
struct RateParams {
    /// The QP of constant-QP and constant-quality modes. It is raised only to avoid a VBV underflow.
    fixed_qp: Option<[f64; 2]>,
    min_qp: [f64; 2],
    max_qp: [f64; 2],
    average_bits: f64,
    bits_per_second: f64,
    vbv: Option<Vbv>,
    uses_filler: bool,
    /// The number of pictures over which a deviation from the average bitrate is corrected.
    horizon: f64,
    gop: f64,
    overhead_bits: f64,
}

impl RateParams {
    fn new(config: &Config) -> Self {
        let frame_rate = per_second(config.actual_frame_rate());
        let average = f64::from(config.average_bitrate());
        let peak = config.rate.peak.map(f64::from);
        let quality = config.settings.const_quality;
        let (fixed_qp, peak_rate) = match config.preset.rate_mode {
            RateMode::ConstantQp => {
                let p = config.constant_p_qp();
                let i = config
                    .qp_const
                    .i
                    .map_or(f64::from(p) - IDR_QP_OFFSET, f64::from);
                (Some([f64::from(p), i.max(0.0)]), None)
            }
            RateMode::Constant => (None, Some(average)),
            RateMode::Variable if quality > 0.0 => (Some([quality, quality - IDR_QP_OFFSET]), peak),
            RateMode::Variable => {
                let default_peak = (2.0 * average).min(config.level.max_bitrate().into());
                (None, Some(peak.unwrap_or(default_peak).max(average)))
            }
        };
        let uses_filler = config.preset.rate_mode == RateMode::Constant;
        let vbv = peak_rate.map(|bits_per_second| {
            let inflow = bits_per_second / frame_rate;
            let seconds = if config.wants_low_latency() {
                0.25
            } else {
                1.0
            };
            let size = config
                .rate
                .vbv_size
                .map_or(bits_per_second * seconds, f64::from);
            Vbv {
                size: size.max(inflow),
                inflow,
            }
        });
        let vbv_pictures = vbv.map_or(f64::MAX, |vbv| vbv.size / vbv.inflow);
        // Without a `qp-max` below 51, lambda may go on rising past QP 51.
        let max_qp = |qp: u32| {
            if qp < 51 {
                f64::from(qp)
            } else {
                MAX_QP + QP_PAST_MAX
            }
        };
        Self {
            fixed_qp,
            min_qp: config
                .qp_min
                .map_or([0.0; 2], |qp| [qp.p, qp.i].map(f64::from)),
            max_qp: config.qp_max.map_or([51; 2], |qp| [qp.p, qp.i]).map(max_qp),
            average_bits: average / frame_rate,
            bits_per_second: average,
            vbv,
            uses_filler,
            horizon: (vbv_pictures / 2.0).min(frame_rate).max(1.0)
                * if uses_filler { 1.0 } else { 2.0 },
            gop: config.gop.map_or(f64::INFINITY, f64::from),
            overhead_bits: if config.settings.aud {
                DELIMITER_BITS
            } else {
                0.0
            },
        }
    }

    /// The fullness to steer towards. CBR leaves room, so that a small picture needs no filler at once.
    fn target_fullness(&self, vbv: Vbv) -> f64 {
        let room = if self.uses_filler { 0.25 } else { 0.0 };
        vbv.size - room * (vbv.size - vbv.inflow)
    }

    /// Whether each P picture must hit its size alone, because the VBV holds at most two pictures. It
    /// does so by improving on its reference, and its size then doubles within two or three QP, not
    /// six. Corrections are damped, since each overshoot costs another attempt.
    fn is_qp_sensitive(&self, idr: bool) -> bool {
        !idr && self.horizon <= 1.0
    }

    fn clamp_qp(&self, qp: f64, idr: bool) -> f64 {
        qp.max(self.min_qp[usize::from(idr)])
            .min(self.max_qp[usize::from(idr)])
    }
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
    /// The size that recent P pictures and IDRs would have had at QP 0.
    complexity: [Option<f64>; 2],
    /// A running average of the QP of P pictures.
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
        Self {
            params,
            fullness: params
                .vbv
                .map_or(f64::MAX, |vbv| params.target_fullness(vbv)),
            debt: 0.0,
            idr_debt: 0.0,
            idr_repayment: 0.0,
            complexity: [None; 2],
            recent_qp: None,
            pixels: f64::from(config.width) * f64::from(config.height),
        }
    }

    /// Follows a new bitrate or frame rate from the next picture on, and keeps what is known of the content.
    pub fn retarget(&mut self, config: &Config) {
        let mut next = Self::new(config);
        if let (Some(old), Some(new)) = (self.params.vbv, next.params.vbv) {
            next.fullness = (self.fullness / old.size * new.size).max(new.inflow);
        }
        let scale = next.params.average_bits / self.params.average_bits;
        // A debt stands for a time at the bitrate, however many pictures that time has.
        let debt_scale = next.params.bits_per_second / self.params.bits_per_second;
        next.debt = self.debt * debt_scale;
        next.idr_debt = self.idr_debt * debt_scale;
        next.idr_repayment = self.idr_repayment * scale;
        next.complexity = self.complexity;
        next.recent_qp = self.recent_qp.map(|qp| qp - 6.0 * scale.log2());
        *self = next;
    }

    /// Picture `n` may be planned once picture `n - distance` has been accepted. Without a VBV it need
    /// not wait. A distance of 2 keeps the GPU busy while the host evaluates a picture, but a small VBV
    /// or a short GOP cannot absorb the late feedback.
    pub fn feedback_distance(&self) -> Option<u64> {
        let vbv = self.params.vbv?;
        let tight = vbv.size < 12.0 * vbv.inflow || (2.0..12.0).contains(&self.params.gop);
        Some(if tight { 1 } else { 2 })
    }

    /// The largest size to aim for: 95% of one frame period's bits, and 60% of what the VBV holds
    /// beyond.
    fn max_bits(&self) -> f64 {
        let inflow = self.params.vbv.map_or(0.0, |vbv| vbv.inflow);
        (0.95 * inflow + 0.6 * (self.fullness - inflow)).min(0.95 * self.fullness)
    }

    fn target(&self, idr: bool) -> f64 {
        let RateParams {
            average_bits,
            horizon,
            gop,
            ..
        } = self.params;
        let share = average_bits
            - self.idr_repayment.min(self.idr_debt)
            - (self.debt - self.idr_debt) / horizon;
        // An IDR is taken to cost as much as six P pictures.
        let weight = if idr { 6.0 / (1.0 + 5.0 / gop) } else { 1.0 };
        (share.max(0.1 * average_bits) * weight).min(self.max_bits())
    }

    pub fn plan(&self, idr: bool) -> Attempt {
        let known = self.complexity[usize::from(idr)];
        let guess = self.complexity[1].map_or(24.0 * self.pixels, |of_idr| of_idr / 4.0);
        let complexity = known.unwrap_or(guess);
        let for_rate = qp_delta(complexity, self.target(idr));
        let wanted = match (self.params.fixed_qp, self.recent_qp) {
            (Some(fixed_qp), _) => fixed_qp[usize::from(idr)],
            (None, Some(recent)) if idr && self.params.gop > 4.0 => recent - IDR_QP_OFFSET,
            // Improving on the reference costs far more than the model says, so the QP falls slowly.
            (None, Some(recent)) if !idr => {
                let share = if self.params.is_qp_sensitive(idr) {
                    0.2
                } else {
                    1.0
                };
                for_rate.max(recent - (share * (recent - for_rate)).clamp(0.0, 2.0))
            }
            (None, _) => for_rate,
        };
        let qp = match self.params.vbv {
            Some(_) => self
                .params
                .clamp_qp(wanted.max(qp_delta(complexity, self.max_bits())), idr),
            None => self.params.clamp_qp(wanted, idr),
        };
        Attempt {
            idr,
            qp,
            skip_all: false,
            number: 0,
            too_large: None,
            fitted: None,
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
            self.retry_closer(attempt, bits, filler_bits)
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
        self.update_complexity(attempt, bits);
        self.update_vbv(vbv, attempt.idr, bits + 8.0 * filler_bytes as f64);
        Decision::Accept { filler_bytes }
    }

    /// The next attempt for a picture that would underflow the VBV, if anything is left to try.
    fn retry_smaller(&self, attempt: Attempt, bits: f64) -> Option<Attempt> {
        let current = Measured {
            qp: attempt.qp,
            bits,
        };
        let margin = 0.25 * f64::from(1u32 << attempt.number.min(8));
        let is_qp_sensitive = attempt.number == 0 && self.params.is_qp_sensitive(attempt.idr);
        let share = if is_qp_sensitive { 0.4 } else { 0.7 };
        let qp = match attempt.fitted.filter(|fitted| fitted.qp > current.qp) {
            Some(fitted) if attempt.number + 1 < TUNING_ATTEMPTS => current
                .interpolate_qp(fitted, self.max_bits())
                .max(current.qp + 0.1),
            Some(fitted) => fitted.qp,
            None => current.qp + share * qp_delta(bits, self.max_bits()) + margin,
        };
        let qp = self.params.clamp_qp(qp, attempt.idr);
        let may_skip_all = !attempt.idr && !attempt.skip_all && qp > MAX_QP;
        (qp > current.qp || may_skip_all).then_some(Attempt {
            qp,
            skip_all: qp <= current.qp,
            too_large: Some(current),
            ..attempt
        })
    }

    /// Another attempt for a picture that fits but is far from its target: the first IDR, whose QP was
    /// a guess, or a picture that would need more than 15% of filler.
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
            self.target(attempt.idr),
        );
        let miss = qp_delta(bits, target);
        let had_no_history = self.complexity[1].is_none() && miss.abs() > 2.0;
        let wasteful = filler_bits > 0.15 * (bits + filler_bits) && miss < 0.0;
        let qp = match attempt.too_large {
            Some(too_large) => current.interpolate_qp(too_large, target),
            None if had_no_history => current.qp + miss,
            None if self.params.is_qp_sensitive(attempt.idr) => {
                current.qp + (0.35 * miss).max(-3.0)
            }
            None => current.qp + (0.5 * miss).max(-3.0),
        };
        let qp = self.params.clamp_qp(qp, attempt.idr);
        ((had_no_history || wasteful) && (qp - current.qp).abs() > 0.1).then_some(Attempt {
            qp,
            fitted: Some(current),
            ..attempt
        })
    }

    fn update_complexity(&mut self, attempt: Attempt, bits: f64) {
        if attempt.skip_all {
            self.recent_qp = Some(attempt.qp);
            return;
        }
        let seen = bits * (attempt.qp / 6.0).exp2();
        let weight = if attempt.idr {
            0.5
        } else {
            (2.0 / self.params.horizon).clamp(0.06, 0.4)
        };
        let known = &mut self.complexity[usize::from(attempt.idr)];
        *known = Some(known.map_or(seen, |old| old + weight * (seen - old)));
        if attempt.idr {
            self.recent_qp.get_or_insert(attempt.qp + IDR_QP_OFFSET);
        } else {
            self.recent_qp = Some(
                self.recent_qp
                    .map_or(attempt.qp, |old| old.midpoint(attempt.qp)),
            );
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
