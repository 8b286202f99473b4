//! Measures how two cameras differ in exposure and white balance. This is the CPU reference for
//! `stitch_compare_pairs` in `stitch_exposure.cu`, which has the same constants.
//!
//! Near things, moving things and flare make parts of an overlap differ for other reasons. So the result is a
//! mean that is taken several times, each time with less weight for the texels that are far from the last.
//! Every limit is a ramp and not a threshold, so that noise cannot make the result jump.

use glam::{Vec3, Vec4, Vec4Swizzles};

use super::super::ramp;
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{Overlaps, Pair};
use crate::stitch::render::exposure::{WHITE, apply_gains, square};

/// A component below this is noise.
const DARKEST: f32 = 0.02;
/// A texel of this saturation counts a quarter as much as a grey one for the white balance. Strong colours also
/// differ between cameras by flare and by contrast, which a gain must not make up for.
const GREY_SATURATION: f32 = 0.15;
/// If greys have less than about this share of the weight, the white balance is corrected only in part.
const FEWEST_GREYS: f32 = 0.004;

/// A texel counts a quarter if its log ratios are this far from the estimate, in all and in their colour alone.
const TOLERANCE: f32 = 0.3;
const BALANCE_TOLERANCE: f32 = 0.08;
/// What each pass multiplies the tolerances by. The first starts from equal cameras, so it is lenient.
const WIDENING: [f32; 6] = [4.0, 2.0, 1.4, 1.0, 1.0, 1.0];

// Trust rises from 0 at the first value of each of these to 1 at the second.
/// The share of the weight that agrees with the estimate, in all and in the white balance.
const AGREEMENT: [f32; 2] = [0.25, 0.4];
const BALANCE_AGREEMENT: [f32; 2] = [0.25, 0.45];
/// The result of [`Sums::correlation`].
const CORRELATION: [f32; 2] = [0.5, 0.75];
/// The weight that agrees. A mid-grey texel has about 1.
const EVIDENCE: [f32; 2] = [0.0, 4.0];
/// The log ratio of the exposures. Beyond about fourfold, one camera may be covered.
const EXPOSURE: [f32; 2] = [1.7, 1.3];

/// An overlap whose log levels vary less than this is plain, and needs no correlation.
const PLAIN_VARIANCE: f32 = 0.02;
/// A pair with this much evidence has half the weight of a very large overlap.
const HALF_EVIDENCE: f32 = 128.0;
/// Keeps a divisor above zero.
const TINY: f32 = 1e-9;

pub struct Comparison {
    /// The logarithm of the gain that makes the second camera look like the first, in red, green and blue.
    pub log_ratio: Vec3,
    /// From 0 to 1, how sure it is that both cameras show the same things.
    pub trust: f32,
    /// The pair's weight in the fit.
    pub weight: f32,
}

/// `colours` is by camera, then texel. The nearer `log_gains` are to what is needed, the more exact the result.
pub fn compare(
    overlaps: &Overlaps,
    pair: &Pair,
    colours: &[Vec4],
    log_gains: &[Vec3],
) -> Comparison {
    let log_gains = pair.cameras.map(|camera| log_gains[camera as usize]);
    let gains = log_gains.map(Vec3::exp);
    let texels = &overlaps.pair_texels[pair.texels[0] as usize..pair.texels[1] as usize];
    let seen = |texel: u32| {
        (pair.cameras)
            .map(|camera| colours[camera as usize * Level::FINEST.texels() + texel as usize])
    };
    let samples: Vec<_> = (texels.iter().map(|&texel| seen(texel)))
        .filter(|[first, second]| first.w + second.w == 0.0)
        .map(|[first, second]| Sample::new([first.xyz(), second.xyz()], gains, log_gains))
        .collect();
    let (mut estimate, mut sums) = (Estimate::default(), Sums::default());
    for widening in WIDENING {
        sums = Sums::default();
        for sample in &samples {
            sums.add(sample, &estimate, widening);
        }
        estimate = sums.estimate();
    }
    let trust = ramp(sums.agreeing / (sums.all + TINY), AGREEMENT)
        * ramp(sums.correlation(), CORRELATION)
        * ramp(sums.agreeing, EVIDENCE)
        * ramp(estimate.exposure.abs(), EXPOSURE);
    Comparison {
        log_ratio: estimate.exposure + estimate.balance_trust * estimate.balance,
        trust,
        weight: trust * sums.agreeing / (sums.agreeing + HALF_EVIDENCE),
    }
}

/// One texel, as both cameras see it.
struct Sample {
    /// The first camera's log levels minus the second one's, each less the logarithm of its gain.
    log_ratio: Vec3,
    /// How the weight is divided among red, green and blue.
    shares: Vec3,
    weight: f32,
    /// Its weight for the white balance, which needs all three components.
    grey_weight: f32,
    /// The mean log level.
    level: f32,
}

impl Sample {
    fn new(seen: [Vec3; 2], gains: [Vec3; 2], log_gains: [Vec3; 2]) -> Self {
        let seen = seen.map(|it| it.map(|value| value.clamp(DARKEST, WHITE)));
        let levels =
            [0, 1].map(|it| apply_gains(seen[it], gains[it]).map(log_level) - log_gains[it]);
        // Roughly the square of how much a gain changes a value. It is about 1 in the mid-tones, and 0 at the limits.
        let [a, b] = seen.map(|it| ((it - DARKEST) * (WHITE - it) * (1.0 + it) / 0.35).map(square));
        let weights = 2.0 * a * b / (a + b + TINY);
        let shares = weights / (weights.element_sum() + TINY);
        let both = seen[0] + seen[1];
        let saturation = 1.0 - both.min_element() / both.max_element();
        Self {
            log_ratio: levels[0] - levels[1],
            shares,
            weight: mean(weights),
            grey_weight: weights.min_element() * falloff(square(saturation), GREY_SATURATION),
            level: 0.5 * shares.dot(levels[0] + levels[1]),
        }
    }
}

/// The log ratio of two cameras, as a part that all components share and the rest.
#[derive(Default)]
struct Estimate {
    exposure: f32,
    balance: Vec3,
    balance_trust: f32,
}

/// What one pass adds up.
#[derive(Default)]
struct Sums {
    /// The weight of all texels, and the part of it that agrees with the last estimate.
    all: f32,
    agreeing: f32,
    /// The values and their squares, times the agreeing weight.
    exposure: [f32; 2],
    level: [f32; 2],
    /// The grey weight that agrees in exposure, and the part of it that also agrees in white balance.
    greys: f32,
    agreeing_greys: f32,
    /// The values, times the agreeing grey weight.
    balance: Vec3,
}

impl Sums {
    fn add(&mut self, sample: &Sample, last: &Estimate, widening: f32) {
        let (log_ratio, tolerance) = (sample.log_ratio, TOLERANCE * widening);
        let error = log_ratio - last.exposure - last.balance;
        let agreeing = sample.weight * falloff(sample.shares.dot(error * error), tolerance);
        let exposure = (sample.shares).dot(log_ratio - last.balance_trust * last.balance);
        self.all += sample.weight;
        self.agreeing += agreeing;
        for (sums, value) in [
            (&mut self.exposure, exposure),
            (&mut self.level, sample.level),
        ] {
            sums[0] += agreeing * value;
            sums[1] += agreeing * value * value;
        }
        let balance = log_ratio - mean(log_ratio);
        let error = balance - last.balance;
        let grey = sample.grey_weight * falloff(square(exposure - last.exposure), tolerance);
        let agreeing = grey * falloff(mean(error * error), BALANCE_TOLERANCE * widening);
        self.greys += grey;
        self.agreeing_greys += agreeing;
        self.balance += agreeing * balance;
    }

    fn estimate(&self) -> Estimate {
        let greys = self.greys + FEWEST_GREYS * self.agreeing + TINY;
        Estimate {
            exposure: self.exposure[0] / (self.agreeing + TINY),
            balance: self.balance / (self.agreeing_greys + TINY),
            balance_trust: ramp(self.agreeing_greys / greys, BALANCE_AGREEMENT),
        }
    }

    /// Lin's concordance of the two cameras' log levels, without their means. It is 1 if they show the same
    /// pattern or none, and near 0 if only one shows a pattern, as when a hand is before the other.
    fn correlation(&self) -> f32 {
        let variance = |sums: [f32; 2]| {
            let [values, squares] = sums.map(|sum| sum / (self.agreeing + TINY));
            squares - square(values)
        };
        let shared = 4.0 * variance(self.level) + PLAIN_VARIANCE;
        let differing = variance(self.exposure);
        (shared - differing) / (shared + differing)
    }
}

/// The logarithm of a value, stretched towards white where gains have less effect.
fn log_level(value: f32) -> f32 {
    let fourth_power = square(square(value.min(0.999)));
    0.25 * (fourth_power / (1.0 - fourth_power)).ln()
}

/// The Geman-McClure weight of an error: 1 at zero, and a quarter at `tolerance`.
fn falloff(squared_error: f32, tolerance: f32) -> f32 {
    1.0 / square(1.0 + squared_error / square(tolerance))
}

fn mean(values: Vec3) -> f32 {
    values.element_sum() / 3.0
}
