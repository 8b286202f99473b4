//! How far apart two cameras show most of their overlap.
//!
//! Features crowd where there is detail. A skyline that fits can thus outvote plain ground that does not.

use glam::DVec3;

use super::estimate::Pair;
use super::model::{Camera, Match};

/// The most matches that are compared with each other, and the fewest that tell anything.
const MOST: usize = 600;
const FEWEST: usize = 12;
/// The radius within which matches are neighbours, as a share of the picture's side.
const REACH: f64 = 1.0 / 8.0;
/// Matches that are closer than this share of that radius are one feature at two sizes.
const SAME_PLACE: f64 = 0.04;

/// A match that is off by more than this comes from a pattern that repeats.
const FARTHEST: f64 = 20f64.to_radians();

/// Where the first camera shows a feature, and the way to where the second does. Lengths are about radians.
struct Shift {
    ray: DVec3,
    way: DVec3,
}

impl Shift {
    fn is_like(&self, other: &Self) -> bool {
        self.way.distance(other.way) < 0.3f64.to_radians() + 0.25 * self.way.length()
    }
}

/// The median error in degrees, by area. A match counts, however far off, if two neighbours are off in the same way.
pub(super) fn median_by_area(pair: &Pair, cameras: &[Camera]) -> Option<f64> {
    let first = &cameras[pair.cameras[0]];
    let reach = REACH * first.source.span() / first.focal;
    let shift = |matched: &Match| {
        let [ray, other] = [0, 1].map(|end| cameras[pair.cameras[end]].ray(matched.pixels[end]));
        Some(Shift {
            ray: ray?,
            way: other? - ray?,
        })
    };
    let some = (pair.matches.iter()).step_by(pair.matches.len().div_ceil(MOST).max(1));
    let shifts = Vec::from_iter(
        some.filter_map(shift)
            .filter(|it| it.way.length() < FARTHEST),
    );
    let is_true = |own: &&Shift| {
        let is_near = |it: &&Shift| (SAME_PLACE * reach..reach).contains(&it.ray.distance(own.ray));
        let neighbours = shifts.iter().filter(is_near);
        neighbours.filter(|it| own.is_like(it)).nth(1).is_some()
    };
    let mut kept = Vec::from_iter(shifts.iter().filter(is_true));
    kept.sort_by(|a, b| a.way.length().total_cmp(&b.way.length()));
    let area = |own: &&Shift| {
        let crowd = kept.iter().filter(|it| it.ray.distance(own.ray) < reach);
        (crowd.count() as f64).recip()
    };
    let areas = Vec::from_iter(kept.iter().map(area));
    let mut rest = areas.iter().sum::<f64>() / 2.0;
    let middle = areas.iter().position(|area| {
        rest -= area;
        rest <= 0.0
    })?;
    (kept.len() >= FEWEST).then(|| kept[middle].way.length().to_degrees())
}
