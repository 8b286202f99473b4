//! Rate control: one quantiser for each picture, and a model of the decoder's buffer (the VBV).
//!
//! Each picture is reviewed before it is sent, and one that does not fit the buffer is coded
//! again. Sizes are in bits, and a picture is taken to halve with every six steps of QP.

use crate::codec::encode::config::Config;
use crate::codec::encode::preset::RateMode;
use crate::codec::syntax::h264::write::MIN_FILLER_BYTES;

const MAX_QP: f64 = 51.0;
/// How far the price of a bit goes on rising after the quantiser has reached its end.
const STEPS_PAST_MAX: f64 = 12.0;
/// An IDR is finer by this much, since the pictures after it inherit its quality.
const IDR_STEPS: f64 = 3.0;
/// The delimiter that is added to each picture later.
const DELIMITER_BITS: f64 = 48.0;
/// After this many attempts, a picture is coded again only to make it fit.
const TUNING_ATTEMPTS: u32 = 4;

/// How coarsely to code a picture.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Attempt {
    pub idr: bool,
    /// A QP with a fraction, which changes the price of a bit and not the quantiser.
    pub steps: f64,
    /// Repeat the reference: the last resort.
    pub frozen: bool,
    number: u32,
    /// The latest earlier attempts that were too large, and that fitted.
    over: Option<Outcome>,
    under: Option<Outcome>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Outcome {
    steps: f64,
    bits: f64,
}

impl Outcome {
    /// The setting that gives `bits` on the line through both outcomes.
    fn towards(self, other: Self, bits: f64) -> f64 {
        let share = steps_between(self.bits, bits) / steps_between(self.bits, other.bits);
        self.steps + (other.steps - self.steps) * share.clamp(0.0, 1.0)
    }
}

impl Attempt {
    pub fn qp(&self) -> u8 {
        self.steps.round().min(MAX_QP) as u8
    }

    /// What the price of a bit is multiplied by.
    pub fn thrift(&self) -> f64 {
        (0.8 * (self.steps - f64::from(self.qp()))).exp2()
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Send it, with this much filler so that the buffer does not overflow.
    Keep {
        filler_bytes: usize,
    },
    Redo(Attempt),
}

/// The promise made to the decoder.
#[derive(Debug, Clone, Copy)]
struct Buffer {
    size: f64,
    inflow: f64,
}

/// The settings, resolved. Pairs are for P pictures, then IDRs.
#[derive(Debug, Clone, Copy)]
struct Goal {
    /// Set where quality is constant as far as the buffer allows.
    fixed: Option<[f64; 2]>,
    finest: [f64; 2],
    coarsest: [f64; 2],
    per_picture: f64,
    buffer: Option<Buffer>,
    padded: bool,
    /// Over how many pictures a deviation is made up.
    horizon: f64,
    gop: f64,
    overhead: f64,
}

impl Goal {
    fn new(config: &Config) -> Self {
        let (frames, seconds) = config.nominal_frame_rate();
        let frame_rate = f64::from(frames) / f64::from(seconds);
        let average = f64::from(config.average_bitrate());
        let peak = config.rate.peak.map(f64::from);
        let quality = config.settings.const_quality;
        let (fixed, channel) = match config.effort.mode {
            RateMode::ConstantQp => {
                let p = config.constant_p_qp();
                let i = config
                    .qp_const
                    .i
                    .map_or(f64::from(p) - IDR_STEPS, f64::from);
                (Some([f64::from(p), i.max(0.0)]), None)
            }
            RateMode::Constant => (None, Some(average)),
            RateMode::Variable if quality > 0.0 => (Some([quality, quality - IDR_STEPS]), peak),
            RateMode::Variable => {
                let default_peak = (2.0 * average).min(config.level.max_bitrate().into());
                (None, Some(peak.unwrap_or(default_peak).max(average)))
            }
        };
        let padded = config.effort.mode == RateMode::Constant;
        let buffer = channel.map(|bits_per_second| {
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
            Buffer {
                size: size.max(inflow),
                inflow,
            }
        });
        let pictures_held = buffer.map_or(f64::MAX, |buffer| buffer.size / buffer.inflow);
        // Only the end of the scale may be passed: a bound that the user set is kept.
        let coarsest = |qp: u32| {
            if qp < 51 {
                f64::from(qp)
            } else {
                MAX_QP + STEPS_PAST_MAX
            }
        };
        Self {
            fixed,
            finest: config
                .qp_min
                .map_or([0.0; 2], |qp| [qp.p, qp.i].map(f64::from)),
            coarsest: config
                .qp_max
                .map_or([51; 2], |qp| [qp.p, qp.i])
                .map(coarsest),
            per_picture: average / frame_rate,
            buffer,
            padded,
            horizon: (pictures_held / 2.0).min(frame_rate).max(1.0)
                * if padded { 1.0 } else { 2.0 },
            gop: config.gop.map_or(f64::MAX, f64::from),
            overhead: if config.settings.aud {
                DELIMITER_BITS
            } else {
                0.0
            },
        }
    }

    /// At a constant rate, the buffer needs room for pictures that come out small.
    fn resting_fill(&self, buffer: Buffer) -> f64 {
        let room = if self.padded { 0.25 } else { 0.0 };
        buffer.size - room * (buffer.size - buffer.inflow)
    }

    /// Whether a picture has to hit its size by refining its reference. It then doubles within two or
    /// three steps, and moves of the model's length would overshoot, each at the price of an attempt.
    fn is_touchy(&self, idr: bool) -> bool {
        !idr && self.horizon <= 1.0
    }

    fn bound(&self, steps: f64, idr: bool) -> f64 {
        steps
            .max(self.finest[usize::from(idr)])
            .min(self.coarsest[usize::from(idr)])
    }
}

#[derive(Clone, Copy)]
pub struct RateControl {
    goal: Goal,
    /// What the buffer holds when the next picture is due.
    fill: f64,
    /// What has been sent beyond the average rate.
    debt: f64,
    /// The part of the debt that the last IDR ran up, and how much of it each picture pays off.
    loan: f64,
    instalment: f64,
    /// The size that recent P pictures and IDRs would have had at QP 0.
    complexity: [Option<f64>; 2],
    /// The recent setting of P pictures.
    usual_steps: Option<f64>,
    pixels: f64,
}

fn steps_between(larger: f64, smaller: f64) -> f64 {
    6.0 * (larger / smaller.max(1.0)).log2()
}

impl RateControl {
    pub fn new(config: &Config) -> Self {
        let goal = Goal::new(config);
        Self {
            goal,
            fill: goal
                .buffer
                .map_or(f64::MAX, |buffer| goal.resting_fill(buffer)),
            debt: 0.0,
            loan: 0.0,
            instalment: 0.0,
            complexity: [None; 2],
            usual_steps: None,
            pixels: f64::from(config.width) * f64::from(config.height),
        }
    }

    /// Follows a new rate from the next picture on, and keeps what is known of the content.
    pub fn retarget(&mut self, config: &Config) {
        let mut next = Self::new(config);
        if let (Some(old), Some(new)) = (self.goal.buffer, next.goal.buffer) {
            next.fill = (self.fill / old.size * new.size).max(new.inflow);
        }
        let scale = next.goal.per_picture / self.goal.per_picture;
        next.debt = self.debt * scale;
        next.complexity = self.complexity;
        next.usual_steps = self.usual_steps.map(|steps| steps - 6.0 * scale.log2());
        *self = next;
    }

    /// How many pictures back the latest review must be when a picture is planned, if it matters at all.
    /// With two, the GPU has work while the host reviews, but a small buffer or GOP cannot absorb the delay.
    pub fn feedback_distance(&self) -> Option<u64> {
        let buffer = self.goal.buffer?;
        let tight = buffer.size < 12.0 * buffer.inflow || (2.0..12.0).contains(&self.goal.gop);
        Some(if tight { 1 } else { 2 })
    }

    /// The most that a picture should aim for. A buffer of one picture is aimed at closely.
    fn ceiling(&self) -> f64 {
        let inflow = self.goal.buffer.map_or(0.0, |buffer| buffer.inflow);
        (0.95 * inflow + 0.6 * (self.fill - inflow)).min(0.95 * self.fill)
    }

    fn target(&self, idr: bool) -> f64 {
        let Goal {
            per_picture,
            horizon,
            gop,
            ..
        } = self.goal;
        let share =
            per_picture - self.instalment.min(self.loan) - (self.debt - self.loan) / horizon;
        // An IDR is taken to cost as much as six P pictures.
        let weight = if idr { 6.0 / (1.0 + 5.0 / gop) } else { 1.0 };
        (share.max(0.1 * per_picture) * weight).min(self.ceiling())
    }

    pub fn plan(&self, idr: bool) -> Attempt {
        let known = self.complexity[usize::from(idr)];
        let guess = self.complexity[1].map_or(24.0 * self.pixels, |of_idr| of_idr / 4.0);
        let complexity = known.unwrap_or(guess);
        let for_rate = steps_between(complexity, self.target(idr));
        let wanted = match (self.goal.fixed, self.usual_steps) {
            (Some(fixed), _) => fixed[usize::from(idr)],
            (None, Some(usual)) if idr && self.goal.gop > 4.0 => usual - IDR_STEPS,
            // Refining a reference costs far more than the model says, so quality rises slowly.
            (None, Some(usual)) if !idr => {
                let share = if self.goal.is_touchy(idr) { 0.2 } else { 1.0 };
                for_rate.max(usual - (share * (usual - for_rate)).clamp(0.0, 2.0))
            }
            (None, _) => for_rate,
        };
        let steps = match self.goal.buffer {
            Some(_) => self
                .goal
                .bound(wanted.max(steps_between(complexity, self.ceiling())), idr),
            None => wanted.max(0.0),
        };
        Attempt {
            idr,
            steps,
            frozen: false,
            number: 0,
            over: None,
            under: None,
        }
    }

    pub fn review(&mut self, attempt: Attempt, bytes: usize) -> Verdict {
        let Some(buffer) = self.goal.buffer else {
            return Verdict::Keep { filler_bytes: 0 };
        };
        let bits = 8.0 * bytes as f64 + self.goal.overhead;
        let spare = self.fill - bits + buffer.inflow - buffer.size;
        let padding = if self.goal.padded {
            spare.max(0.0)
        } else {
            0.0
        };
        let next = if bits > self.fill {
            self.shrink(attempt, bits)
        } else {
            self.tune(attempt, bits, padding)
        };
        if let Some(next) = next {
            return Verdict::Redo(Attempt {
                number: attempt.number + 1,
                ..next
            });
        }
        // Filler comes in units of at least six bytes, which must not themselves overdraw the buffer.
        let filler_bytes = Some((padding / 8.0) as usize)
            .filter(|&bytes| bytes >= MIN_FILLER_BYTES)
            .unwrap_or(0);
        self.learn(attempt, bits);
        self.book(buffer, attempt.idr, bits + 8.0 * filler_bytes as f64);
        Verdict::Keep { filler_bytes }
    }

    /// The next try for a picture that does not fit, if anything is left to try.
    fn shrink(&self, attempt: Attempt, bits: f64) -> Option<Attempt> {
        let own = Outcome {
            steps: attempt.steps,
            bits,
        };
        let haste = 0.25 * f64::from(1u32 << attempt.number.min(8));
        let is_touchy = attempt.number == 0 && self.goal.is_touchy(attempt.idr);
        let share = if is_touchy { 0.4 } else { 0.7 };
        let steps = match attempt.under.filter(|under| under.steps > own.steps) {
            Some(under) if attempt.number + 1 < TUNING_ATTEMPTS => {
                own.towards(under, self.ceiling()).max(own.steps + 0.1)
            }
            Some(under) => under.steps,
            None => own.steps + share * steps_between(bits, self.ceiling()) + haste,
        };
        let steps = self.goal.bound(steps, attempt.idr);
        let may_freeze = !attempt.idr && !attempt.frozen && steps > MAX_QP;
        (steps > own.steps || may_freeze).then_some(Attempt {
            steps,
            frozen: steps <= own.steps,
            over: Some(own),
            ..attempt
        })
    }

    /// A better try for a picture that fits: one that was planned blind, or that leaves much to filler.
    fn tune(&self, attempt: Attempt, bits: f64, padding: f64) -> Option<Attempt> {
        if self.goal.fixed.is_some() || attempt.frozen || attempt.number + 1 >= TUNING_ATTEMPTS {
            return None;
        }
        let (own, target) = (
            Outcome {
                steps: attempt.steps,
                bits,
            },
            self.target(attempt.idr),
        );
        let miss = steps_between(bits, target);
        let blind = self.complexity[1].is_none() && miss.abs() > 2.0;
        let wasteful = padding > 0.15 * (bits + padding) && miss < 0.0;
        let steps = match attempt.over {
            Some(over) => own.towards(over, target),
            None if blind => own.steps + miss,
            None if self.goal.is_touchy(attempt.idr) => own.steps + (0.35 * miss).max(-3.0),
            None => own.steps + (0.5 * miss).max(-3.0),
        };
        let steps = self.goal.bound(steps, attempt.idr);
        ((blind || wasteful) && (steps - own.steps).abs() > 0.1).then_some(Attempt {
            steps,
            under: Some(own),
            ..attempt
        })
    }

    fn learn(&mut self, attempt: Attempt, bits: f64) {
        if attempt.frozen {
            self.usual_steps = Some(attempt.steps);
            return;
        }
        let seen = bits * (attempt.steps / 6.0).exp2();
        let weight = if attempt.idr {
            0.5
        } else {
            (2.0 / self.goal.horizon).clamp(0.06, 0.4)
        };
        let known = &mut self.complexity[usize::from(attempt.idr)];
        *known = Some(known.map_or(seen, |old| old + weight * (seen - old)));
        if attempt.idr {
            self.usual_steps.get_or_insert(attempt.steps + IDR_STEPS);
        } else {
            self.usual_steps = Some(
                self.usual_steps
                    .map_or(attempt.steps, |old| old.midpoint(attempt.steps)),
            );
        }
    }

    fn book(&mut self, buffer: Buffer, idr: bool, bits: f64) {
        let Goal {
            per_picture,
            horizon,
            gop,
            ..
        } = self.goal;
        self.fill = ((self.fill - bits).max(0.0) + buffer.inflow).min(buffer.size);
        let before = self.debt;
        self.debt = if self.goal.padded {
            self.goal.resting_fill(buffer) - self.fill
        } else {
            // Neither a long still scene nor one that could not be made to fit is made up for without end.
            let limit = 2.0 * buffer.size.max(per_picture * horizon);
            (before + bits - per_picture).clamp(-limit, limit)
        };
        if idr && gop > 1.0 {
            self.loan = (self.debt - before).max(0.0);
            self.instalment = self.loan / (gop - 1.0).min(2.0 * horizon);
        } else {
            self.loan = (self.loan - self.instalment).max(0.0);
        }
    }
}

#[cfg(test)]
mod tests;
