//! The vanishing points of a scene's line segments, from votes on the Gaussian sphere.
//!
//! What people build mostly has three axes at right angles: a Manhattan frame. Its two level axes show the
//! vertical even if nothing stands upright, as on a pitch, a road or a floor.

use std::f64::consts::PI;

use glam::{DVec2, DVec3};
use rayon::prelude::*;

use super::segments::{self, Segment};
use crate::stitch::solver::model::Camera;

const MAX_SEGMENTS: usize = 600;
/// The cells along each side of the map. Each is about a degree wide.
const SIDE: usize = 160;

/// How clearly the axes of a Manhattan frame are vanishing points. Each is the number of standard deviations
/// by which its votes exceed chance.
pub(super) struct Frame {
    pub upright: f64,
    pub level: [f64; 2],
}

pub(super) struct VanishingPoints {
    voters: Vec<Voter>,
    /// The votes on half of the sphere, in Lambert's equal-area projection. Opposite directions are one point.
    map: Vec<f64>,
    /// The mean of the map.
    chance: f64,
}

impl VanishingPoints {
    pub fn new(cameras: &[Camera]) -> Self {
        let mut segments: Vec<_> = cameras.par_iter().flat_map(segments::find).collect();
        segments.sort_by(|a, b| b.length.total_cmp(&a.length));
        let voters = Vec::from_iter(segments.iter().take(MAX_SEGMENTS).map(Voter::new));
        let cells = (0..SIDE * SIDE).into_par_iter();
        let map: Vec<_> = cells.map(|it| votes(&voters, direction_of(it))).collect();
        let chance = map.iter().sum::<f64>() / map.len() as f64;
        Self {
            voters,
            map,
            chance,
        }
    }

    /// The best frame whose vertical is `down`. A segment counts only for the clearest axis that it points along.
    pub fn frame(&self, down: DVec3) -> Frame {
        let [first, second] = self.level_axes(down);
        let mut axes = [(0, down), (1, first), (2, second)];
        axes.sort_by(|a, b| self.map[cell_of(b.1)].total_cmp(&self.map[cell_of(a.1)]));
        let weight = |voters: &[Voter]| voters.iter().map(|it| it.weight).sum::<f64>();
        let (mut voters, mut found) = (self.voters.clone(), [0.0; 3]);
        let total = weight(&voters).max(1.0);
        for (index, axis) in axes {
            let chance = self.chance * weight(&voters) / total;
            found[index] = significance(votes(&voters, axis), chance);
            voters.retain(|it| it.vote(axis) == 0.0);
        }
        Frame {
            upright: found[0],
            level: [found[1], found[2]],
        }
    }

    /// The two points on the horizon of `down`, a right angle apart, that have most votes together.
    fn level_axes(&self, down: DVec3) -> [DVec3; 2] {
        let (east, north) = down.any_orthonormal_pair();
        let pair = |degrees: u8| {
            let (sin, cos) = f64::from(degrees).to_radians().sin_cos();
            let axes = [north * cos + east * sin, east * cos - north * sin];
            let [first, second] = axes.map(|it| significance(self.map[cell_of(it)], self.chance));
            ((1.0 + first) * (1.0 + second), axes)
        };
        let best = (0..90).map(pair).max_by(|a, b| a.0.total_cmp(&b.0));
        best.map_or([east, north], |it| it.1)
    }

    /// The radians of segments that lie along the horizon of `down`.
    pub fn along_horizon(&self, down: DVec3) -> f64 {
        const TOLERANCE: f64 = 2.3f64.to_radians();
        let length = |Voter { segment, .. }: &Voter| {
            let miss = segment.normal.cross(down).length_squared() / (TOLERANCE * TOLERANCE);
            segment.length * (1.0 - miss).max(0.0)
        };
        self.voters.iter().map(length).sum()
    }
}

fn significance(votes: f64, chance: f64) -> f64 {
    ((votes - chance) / (chance + 1.0).sqrt()).max(0.0)
}

fn cell_of(direction: DVec3) -> usize {
    let point = direction.truncate() * direction.z.signum() / (1.0 + direction.z.abs()).sqrt();
    let cell = ((point + 1.0) * (SIDE / 2) as f64).as_usizevec2();
    cell.y.min(SIDE - 1) * SIDE + cell.x.min(SIDE - 1)
}

/// The map's corners reach into the other half of the sphere.
fn direction_of(cell: usize) -> DVec3 {
    let middle = DVec2::new((cell % SIDE) as f64, (cell / SIDE) as f64) + 0.5;
    let point = middle / (SIDE / 2) as f64 - 1.0;
    (point * (2.0 - point.length_squared()).sqrt()).extend(1.0 - point.length_squared())
}

#[derive(Clone)]
struct Voter {
    segment: Segment,
    /// The angle by which it may miss a vanishing point. A short segment's direction is less sure.
    tolerance: f64,
    /// The sine of the least angle from its middle to its vanishing point, which no line reaches.
    reach: f64,
    weight: f64,
}

impl Voter {
    fn new(segment: &Segment) -> Self {
        let degrees = segment.length.to_degrees();
        Self {
            segment: *segment,
            tolerance: 1.5f64.hypot(5.0 / degrees.max(1.5)).to_radians(),
            reach: (degrees / 2.0 + 2.0).to_radians().sin(),
            weight: (degrees / 4.0).sqrt().min(2.5),
        }
    }

    /// A segment passes near directions by chance more often than far ones, so it counts less for them.
    fn vote(&self, direction: DVec3) -> f64 {
        let miss = self.segment.normal.dot(direction).abs();
        if miss >= self.tolerance {
            return 0.0;
        }
        match self.segment.middle.cross(direction).length() {
            distance if distance < self.reach => 0.0,
            distance => self.weight * distance * (1.0 - (miss / self.tolerance).powi(2)),
        }
    }
}

/// The votes for a direction. Segments that lie on one line count for little more than one does.
fn votes(voters: &[Voter], direction: DVec3) -> f64 {
    const BEARINGS: usize = 90;
    let (east, north) = direction.any_orthonormal_pair();
    let mut votes = [0.0; BEARINGS];
    for voter in voters {
        let vote = voter.vote(direction);
        if vote > 0.0 {
            let normal = voter.segment.normal;
            let half_turns = normal.dot(east).atan2(normal.dot(north)) / PI + 1.0;
            votes[(half_turns * BEARINGS as f64) as usize % BEARINGS] += vote;
        }
    }
    let cast = votes.into_iter().filter(|&it| it > 0.0);
    cast.map(f64::ln_1p).sum()
}
