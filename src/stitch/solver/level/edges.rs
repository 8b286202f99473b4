//! Which way is down, to judge by the vanishing point of upright edges.

use glam::DVec3;
use rayon::prelude::*;

use super::{directions_around, least_axis, outer};
use crate::stitch::solver::model::Camera;
use crate::stitch::solver::texture::{Edge, Texture};

const MAX_EDGES: usize = 3000;

/// A short straight edge: its ray, and the normal of the plane through it and the rig.
struct Line {
    ray: DVec3,
    normal: DVec3,
}

impl Line {
    fn new(camera: &Camera, edge: &Edge) -> Option<Self> {
        let ray = camera.ray(edge.pixel)?;
        let normal = (ray.cross(camera.ray(edge.pixel + edge.direction)?)).try_normalize()?;
        Some(Self { ray, normal })
    }

    /// The squared cosine of its angle from the horizon.
    fn off_pole(&self, down: DVec3) -> f64 {
        1.0 - self.ray.dot(down).powi(2)
    }

    /// From 1 if it points at `down`, to 0 if it misses by a few degrees. Near `down` itself too many would.
    fn vote(&self, down: DVec3) -> f64 {
        const TOLERANCE: f64 = 2.5f64.to_radians();
        match self.off_pole(down) {
            ..0.25 => 0.0,
            off_pole => (1.0 - (self.normal.dot(down) / TOLERANCE).powi(2) / off_pole).max(0.0),
        }
    }
}

/// The straight edges of all cameras.
pub(super) struct Edges(Vec<Line>);

impl Edges {
    pub fn new(cameras: &[Camera], textures: &[Texture]) -> Self {
        let total: usize = textures.iter().map(|it| it.edges.len()).sum();
        let step = total.div_ceil(MAX_EDGES).max(1);
        let mut lines = Vec::new();
        for (camera, texture) in cameras.iter().zip(textures) {
            let edges = texture.edges.iter().step_by(step);
            lines.extend(edges.filter_map(|edge| Line::new(camera, edge)));
        }
        Self(lines)
    }

    /// How many edges point at `down`. Those that lie on one line count for little more than one does.
    pub fn support(&self, down: DVec3) -> f64 {
        const BEARINGS: usize = 180;
        let (east, north) = down.any_orthonormal_pair();
        let mut votes = [0.0; BEARINGS];
        for line in &self.0 {
            let vote = line.vote(down);
            if vote > 0.0 {
                let turns = line.ray.dot(east).atan2(line.ray.dot(north)) / std::f64::consts::TAU;
                votes[((turns + 0.5) * BEARINGS as f64) as usize % BEARINGS] += vote;
            }
        }
        votes.iter().map(|&votes: &f64| votes.ln_1p()).sum()
    }

    /// [`Self::support`] on a scale where each further edge counts for less.
    pub fn strength(&self, down: DVec3) -> f64 {
        /// The support beyond which more edges prove nothing.
        const FULL_SUPPORT: f64 = 60.0;
        self.support(down).min(FULL_SUPPORT).sqrt()
    }

    /// Where the edges meet that point nearly at `down`.
    pub fn refined(&self, mut down: DVec3) -> DVec3 {
        for _ in 0..8 {
            // Far above and below, the lines of a ceiling or a floor also point nearly at it.
            let weight = |it: &Line| (it.vote(down) * it.off_pole(down)).powi(2);
            let scatter = self.0.iter().map(|it| outer(it.normal) * weight(it));
            let closer = least_axis(scatter.sum());
            down = closer * closer.dot(down).signum();
        }
        down
    }

    /// The vanishing point near `guess` of many separate edges, if there is a clear one.
    pub fn vanishing_point(&self, guess: DVec3) -> Option<DVec3> {
        /// How many degrees from the guess it may be, and those between the directions that are tried.
        const REACH: f64 = 36.0;
        const STEP: f64 = 2.0;
        let tried = directions_around(guess, REACH, STEP).into_par_iter();
        let scores: Vec<_> = tried.map(|down| (self.support(down), down)).collect();
        let &(score, down) = scores.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let others = (scores.iter()).filter(|it| it.1.angle_between(down) > 12f64.to_radians());
        let rival = others.map(|it| it.0).fold(0.0, f64::max);
        let down = self.refined(down);
        let is_inside = down.angle_between(guess) < (REACH - STEP).to_radians();
        (is_inside && score > 1.4 * rival + 3.0).then_some(down)
    }
}
