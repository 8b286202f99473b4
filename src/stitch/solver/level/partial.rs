//! Which way is down for a rig that sees only part of the sphere, and whether that is sure.
//!
//! Cameras on a tilted bar look level to each other, so only the scene can show the tilt, or that there is none.

use glam::DVec3;

use super::edges::Edges;
use super::horizon::Surroundings;
use super::posterior::{Cues, NEAR, Posterior};
use super::vanishing::VanishingPoints;
use super::{Cue, Finding, MIN_SUPPORT};
use crate::stitch::solver::model::Camera;

/// The probabilities from which a direction is sure, is a better guess than the held one, and is worth trying.
const SURE: f64 = 0.7;
const LIKELY: f64 = 0.5;
const POSSIBLE: f64 = 0.15;
/// The probability that is enough for a clear vanishing point of upright edges, which is the most exact cue.
const SURE_OF_UPRIGHT: f64 = 0.35;

pub(super) fn find(
    scene: &Surroundings,
    edges: &Edges,
    cameras: &[Camera],
    held: DVec3,
) -> Finding {
    let cues = Cues {
        scene,
        edges,
        points: VanishingPoints::new(cameras),
    };
    let posterior = Posterior::new(&cues, cameras, held);
    let best = posterior.peak(|_| true);
    let best_above = |least: f64| best.filter(|&it| posterior.probability(it) > least);
    let upright = best_above(SURE_OF_UPRIGHT).and_then(|rough| {
        (edges.vanishing_point(rough)).filter(|it| it.angle_between(rough) < NEAR)
    });
    let is_sure = |down| upright.is_some() || posterior.probability(down) > SURE;
    let seen = (upright.map(|down| (down, Cue::Edges)))
        .or_else(|| settled(&cues, best_above(LIKELY)?, held));
    // A small correction that is not sure is as likely to do harm.
    let seen = seen.filter(|it| is_sure(it.0) || it.0.angle_between(held) > NEAR);
    let (down, cue) = seen.unwrap_or((held, Cue::Held));
    let is_sure = is_sure(down);
    let rival = posterior.peak(|it| it.angle_between(down) > 2.0 * NEAR);
    let rival = rival.filter(|&it| !is_sure && posterior.probability(it) > POSSIBLE);
    Finding {
        down,
        cue,
        is_sure,
        rival,
    }
}

/// The exact direction near a `rough` one, and the cue that shows it best. `None` if the scene gives no
/// reason to depart from `held`.
fn settled(cues: &Cues, rough: DVec3, held: DVec3) -> Option<(DVec3, Cue)> {
    /// The logarithm of the likelihood ratio from which a small tilt is believed.
    const MIN_GAIN: f64 = 2.0;
    /// The significance from which both level axes of a frame are clear.
    const CLEAR_AXIS: f64 = 4.0;
    if cues.edges.support(rough) > MIN_SUPPORT {
        let down = cues.edges.refined(rough);
        if down.angle_between(rough) < NEAR / 2.0 {
            return Some((down, Cue::Edges));
        }
    }
    let gain = cues.log_likelihood(rough) - cues.log_likelihood(held);
    let has_frame = (cues.points.frame(rough).level.iter()).all(|&it| it > CLEAR_AXIS);
    let cue = if has_frame { Cue::Lines } else { Cue::Horizon };
    (gain > MIN_GAIN || rough.angle_between(held) > NEAR / 2.0).then_some((rough, cue))
}
