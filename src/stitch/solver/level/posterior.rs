//! How probable each direction is to be down, for a rig that sees only part of the sphere.
//!
//! The model is log-linear. Its weights were fitted by maximum likelihood to views cut from spheres at known
//! angles, so they already allow for cues that repeat each other.

use glam::DVec3;
use rayon::prelude::*;

use super::edges::Edges;
use super::held::look_at_horizon;
use super::horizon::Surroundings;
use super::mean_dip;
use super::vanishing::VanishingPoints;
use crate::stitch::solver::model::Camera;

/// Directions this near to each other are the same answer.
pub(super) const NEAR: f64 = 5f64.to_radians();
/// The degrees between the directions that are tried.
const STEP: u8 = 2;

/// All that the scene shows of the vertical.
pub(super) struct Cues<'a> {
    pub scene: &'a Surroundings,
    pub edges: &'a Edges,
    pub points: VanishingPoints,
}

impl Cues<'_> {
    pub fn log_likelihood(&self, down: DVec3) -> f64 {
        let frame = self.points.frame(down);
        let clarity = |significance: f64| (significance / 2.0).powi(2).ln_1p();
        let [first, second] = frame.level.map(clarity);
        let layout = self.scene.layout(down);
        0.42 * self.edges.strength(down)
            + 0.51 * clarity(frame.upright)
            + 0.91 * first.max(second)
            + 1.18 * first.min(second)
            + 0.74 * (5.0 * self.points.along_horizon(down)).ln_1p()
            + 0.26 * self.scene.level_or_upright(down)
            + 0.62 * layout.light_above
            - 0.67 * layout.stripes_at_horizon
    }
}

/// How rigs are mounted: often as they seem to be held, often looking down, but seldom far up or rolled.
struct Prior {
    held: DVec3,
    /// The way that the rig faces, square to `held`.
    forward: DVec3,
    /// The degrees by which the cameras look down if `held` is right.
    held_dip: f64,
    /// The logarithm of how much more probable `held` is than other tilts.
    trust: f64,
}

impl Prior {
    fn new(cameras: &[Camera], held: DVec3) -> Self {
        let axes: DVec3 = cameras.iter().map(|it| it.rotation.z_axis).sum();
        Self {
            held,
            forward: (axes.reject_from(held)).normalize_or(held.any_orthonormal_vector()),
            held_dip: mean_dip(cameras, held),
            // Cameras in a row look level on a bar of any tilt. Others seldom look unrolled by chance.
            trust: if look_at_horizon(cameras, held) {
                1.7
            } else {
                3.8
            },
        }
    }

    /// The direction that is down if the rig looks `dip` degrees farther down than it seems to, and is rolled.
    fn down(&self, dip: f64, roll: f64) -> DVec3 {
        let (dip, roll) = (dip.to_radians(), roll.to_radians());
        (self.held * dip.cos() + self.forward * dip.sin()) * roll.cos()
            + self.held.cross(self.forward) * roll.sin()
    }

    fn log_density(&self, dip: f64, roll: f64) -> f64 {
        /// The degrees by which cameras commonly look up and down at most.
        const USUAL_RISE: f64 = 10.0;
        const USUAL_DIP: f64 = 55.0;
        let from_held = self.down(dip, roll).angle_between(self.held).to_degrees();
        self.trust * (-(from_held / 4.0).powi(2) / 2.0).exp()
            - 1.56 * (roll / 3.0).powi(2).ln_1p()
            - 0.11 * (-dip - (USUAL_RISE + self.held_dip).max(0.0)).max(0.0)
            - 0.22 * (dip - (USUAL_DIP - self.held_dip).max(0.0)).max(0.0)
    }
}

/// Directions, and probabilities that add up to 1.
pub(super) struct Posterior(Vec<(f64, DVec3)>);

impl Posterior {
    pub fn new(cues: &Cues, cameras: &[Camera], held: DVec3) -> Self {
        let prior = Prior::new(cameras, held);
        let degrees = |from: i32, to: i32| (from..=to).step_by(STEP.into()).map(f64::from);
        let tilts = degrees(-50, 80).flat_map(|dip| degrees(-44, 44).map(move |roll| (dip, roll)));
        let scored = |(dip, roll)| {
            let down = prior.down(dip, roll);
            (
                cues.log_likelihood(down) + prior.log_density(dip, roll),
                down,
            )
        };
        let scores: Vec<_> = Vec::from_iter(tilts).into_par_iter().map(scored).collect();
        let best = scores.iter().map(|it| it.0).fold(f64::MIN, f64::max);
        let total: f64 = scores.iter().map(|it| (it.0 - best).exp()).sum();
        let normalised = |&(score, down): &(f64, DVec3)| ((score - best).exp() / total, down);
        Self(scores.iter().map(normalised).collect())
    }

    /// The probability that the true direction is [`NEAR`] to `down`.
    pub fn probability(&self, down: DVec3) -> f64 {
        self.near(down).map(|it| it.0).sum()
    }

    /// The mean of the highest peak among the directions that are `allowed`.
    pub fn peak(&self, allowed: impl Fn(DVec3) -> bool) -> Option<DVec3> {
        let candidates = self.0.iter().filter(|it| allowed(it.1));
        let &(_, mode) = candidates.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let sum: DVec3 = self.near(mode).map(|it| it.0 * it.1).sum();
        Some(sum.normalize_or(mode))
    }

    fn near(&self, down: DVec3) -> impl Iterator<Item = &(f64, DVec3)> {
        self.0.iter().filter(move |it| it.1.dot(down) > NEAR.cos())
    }
}
