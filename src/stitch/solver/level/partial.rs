//! Which way is down for a rig that sees only part of the sphere.
//!
//! Cameras on a tilted bar look level to each other, so only the scene can show the tilt. The weights and
//! limits are in the unit of [`Surroundings::alignment`], and were chosen on views cut from real scenes.

use glam::DVec3;
use rayon::prelude::*;

use super::edges::Edges;
use super::held::look_at_horizon;
use super::horizon::Surroundings;
use super::{Cue, Finding, MIN_SUPPORT, directions_around, highest, scene_score};
use crate::stitch::solver::model::Camera;

/// How many degrees from the held direction are searched, and those between the directions that are tried.
const REACH: f64 = 66.0;
const STEP: f64 = 3.0;
/// Directions this near to each other are the same answer, and those this far apart are different ones.
const NEAR: f64 = 6f64.to_radians();
const APART: f64 = 30f64.to_radians();
/// By how much a direction must outscore another to cast doubt on it, and to rule it out.
const DOUBT: f64 = 12.0;
const SURE: f64 = 15.0;
/// The least level texture of a horizon. Stripes on a wall or a floor can give nearly as much.
const MIN_LEVEL_TEXTURE: f64 = 20.0;

pub(super) fn find(
    scene: &Surroundings,
    edges: &Edges,
    cameras: &[Camera],
    held: DVec3,
) -> Finding {
    let search = Search::new(scene, edges, cameras, held);
    let horizon = search.clear_horizon();
    // The lines that run away over the ground meet in a point too, a right angle from the true one.
    let upright = (edges.vanishing_point(held))
        .filter(|it| horizon.is_none_or(|(down, _)| down.angle_between(*it) < APART));
    let seen = upright.map(|down| (down, Cue::Edges)).or(horizon);
    let (down, cue) = seen.unwrap_or((held, Cue::Held));
    Finding {
        down,
        cue,
        rivals: search.rivals_of(down),
    }
}

/// How well each direction around the held one suits the scene.
struct Search<'a> {
    scene: &'a Surroundings,
    edges: &'a Edges,
    held: DVec3,
    /// The way that the rig faces, square to `held`.
    forward: DVec3,
    /// Whether the cameras all seem to look at the horizon, as they would on a bar of any tilt.
    is_row: bool,
    /// Each direction's [`Self::score`], best first.
    ranking: Vec<(f64, DVec3)>,
}

impl<'a> Search<'a> {
    fn new(scene: &'a Surroundings, edges: &'a Edges, cameras: &[Camera], held: DVec3) -> Self {
        let axes: DVec3 = cameras.iter().map(|it| it.rotation.z_axis).sum();
        let mut search = Self {
            scene,
            edges,
            held,
            forward: (axes.reject_from(held)).normalize_or(held.any_orthonormal_vector()),
            is_row: look_at_horizon(cameras, held),
            ranking: Vec::new(),
        };
        let tried = directions_around(held, REACH, STEP).into_par_iter();
        search.ranking = tried.map(|down| (search.score(down), down)).collect();
        search.ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
        search
    }

    /// The degrees by which the rig looks farther down than it seems to, and is rolled, if `down` is right.
    fn tilt(&self, down: DVec3) -> [f64; 2] {
        let dip = down.dot(self.forward).atan2(down.dot(self.held));
        let roll = down.dot(self.held.cross(self.forward)).clamp(-1.0, 1.0);
        [dip, roll.asin()].map(f64::to_degrees)
    }

    /// What speaks against `down` whatever the scene: rigs often look down, but seldom far up or rolled.
    fn penalty(&self, down: DVec3) -> f64 {
        const PER_DEGREE: f64 = 0.5;
        const USUAL_RISE: f64 = 15.0;
        let [dip, roll] = self.tilt(down);
        PER_DEGREE * ((-dip - USUAL_RISE).max(0.0) + roll.abs())
    }

    fn score(&self, down: DVec3) -> f64 {
        scene_score(self.scene, self.edges, down) - self.penalty(down)
    }

    /// The best score that the scene alone gives near `down`.
    fn support_near(&self, down: DVec3) -> f64 {
        let near = (self.ranking.iter()).filter(|it| it.1.angle_between(down) < NEAR);
        let scores = near.map(|&(score, it)| score + self.penalty(it));
        scores.fold(f64::NEG_INFINITY, f64::max)
    }

    /// The best direction, and the best of those far from it, with their scores.
    fn leaders(&self) -> [(f64, DVec3); 2] {
        let best = self.ranking[0];
        let other = (self.ranking.iter()).find(|it| it.1.angle_between(best.1) > APART);
        [best, *other.expect("the search is wider than that")]
    }

    /// The exact direction near a `rough` one. The penalty is left out, as it would shrink a true roll.
    fn settled(&self, rough: DVec3) -> (DVec3, Cue) {
        let around = directions_around(rough, STEP, 0.5);
        let best = highest(around, |it| scene_score(self.scene, self.edges, it));
        let down = best.map_or(rough, |it| it.1);
        match self.edges.support(down) > MIN_SUPPORT {
            true => (self.edges.refined(down), Cue::Edges),
            false => (down, Cue::Horizon),
        }
    }

    /// The best direction, if it rules out the held one and all others, and has level texture along its horizon.
    /// Edges alone are not enough, as they cannot tell a floor from a wall.
    fn clear_horizon(&self) -> Option<(DVec3, Cue)> {
        const DIPS: std::ops::Range<f64> = -34.0..60.0;
        let [(score, down), (runner_up, _)] = self.leaders();
        let is_clear = score > runner_up.max(self.support_near(self.held)) + SURE
            && self.scene.level_texture(down) > MIN_LEVEL_TEXTURE
            && DIPS.contains(&self.tilt(down)[0]);
        is_clear.then(|| self.settled(down))
    }

    /// The one or two directions that suit the scene clearly better than `down`, best first. Each needs
    /// more edges that point at it, or a horizon. Where the cameras say nothing of their tilt, a wide lead will do.
    fn rivals_of(&self, down: DVec3) -> Vec<DVec3> {
        const MORE_EDGES: f64 = 10.0;
        let least_edges = self.edges.support(down) + MORE_EDGES;
        let is_shown = |it: DVec3| {
            self.edges.support(it) > least_edges || self.scene.level_texture(it) > MIN_LEVEL_TEXTURE
        };
        let support = self.support_near(down);
        let least = (support + DOUBT).max(self.ranking[0].0 - 2.0 * SURE);
        let rival = |(score, rough): (f64, DVec3)| {
            let (other, _) = self.settled(rough);
            let is_likely = is_shown(other) || self.is_row && score > support + SURE;
            (is_likely && other.angle_between(down) > NEAR).then_some(other)
        };
        let leaders = self.leaders().into_iter().filter(|it| it.0 > least);
        leaders.filter_map(rival).collect()
    }
}
