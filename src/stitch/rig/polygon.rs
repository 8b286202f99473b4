//! The signed distance to a polygon, in a time that grows with the logarithm of its corners.
//!
//! The outline is halved again and again, and each piece is enclosed in a capsule. This is known as a strip tree.
//! Capsules fit a curve far more closely than boxes, and the same walk also tells inside from outside.

use std::sync::Arc;

use glam::DVec2;

/// A piece with no more sides is not divided.
const LEAF_SIDES: usize = 4;
/// Capsules are this many pixels wider than they need be, so that rounding never hides the nearest side.
const MARGIN: f64 = 1e-6;

/// What is inside follows the non-zero winding rule, as in Hugin.
#[derive(Debug, Clone, PartialEq)]
pub struct Polygon(Arc<Piece>);

impl From<&[DVec2]> for Polygon {
    fn from(corners: &[DVec2]) -> Self {
        corners.iter().copied().collect()
    }
}

impl FromIterator<DVec2> for Polygon {
    fn from_iter<T: IntoIterator<Item = DVec2>>(corners: T) -> Self {
        let mut closed: Vec<_> = corners.into_iter().collect();
        closed.push(closed.first().copied().unwrap_or_default());
        Self(Arc::new(Piece::new(&closed)))
    }
}

impl Polygon {
    /// The distance to the outline: positive inside, negative outside.
    pub(super) fn depth(&self, point: DVec2) -> f64 {
        let mut search = Search {
            point,
            nearest: f64::INFINITY,
            winding: 0,
        };
        search.visit(&self.0, 0.0);
        search.nearest * if search.winding == 0 { -1.0 } else { 1.0 }
    }

    /// The least and the greatest coordinates of the corners.
    pub(super) fn bounds(&self) -> [DVec2; 2] {
        self.0.bounds()
    }
}

/// Consecutive sides of the outline. All lie within `radius` of `axis`.
#[derive(Debug, PartialEq)]
struct Piece {
    axis: Segment,
    radius: f64,
    /// From the first corner to the last.
    chord: Segment,
    parts: Parts,
}

#[derive(Debug, PartialEq)]
enum Parts {
    Sides(Box<[Segment]>),
    Halves(Box<[Piece; 2]>),
}

impl Piece {
    fn new(corners: &[DVec2]) -> Self {
        let farthest_from = |point: DVec2| {
            let by_distance =
                |a: &DVec2, b: &DVec2| a.distance(point).total_cmp(&b.distance(point));
            corners.iter().copied().max_by(by_distance).unwrap_or(point)
        };
        let end = farthest_from(corners[0]);
        let (axis, sides) = (Segment(farthest_from(end), end), corners.len() - 1);
        let distances = corners.iter().map(|&it| axis.distance_squared(it).sqrt());
        Self {
            axis,
            radius: distances.fold(0.0, f64::max) + MARGIN,
            chord: Segment(corners[0], corners[sides]),
            parts: match sides <= LEAF_SIDES {
                true => Parts::Sides(corners.windows(2).map(|it| Segment(it[0], it[1])).collect()),
                false => Parts::Halves(Box::new(
                    [&corners[..=sides / 2], &corners[sides / 2..]].map(Self::new),
                )),
            },
        }
    }

    /// No side is nearer to `point` than this.
    fn clearance(&self, point: DVec2) -> f64 {
        self.axis.distance_squared(point).sqrt() - self.radius
    }

    fn bounds(&self) -> [DVec2; 2] {
        let widen = |[min, max]: [DVec2; 2], at: DVec2| [min.min(at), max.max(at)];
        match &self.parts {
            Parts::Sides(sides) => (sides.iter().map(|side| side.1)).fold([self.chord.0; 2], widen),
            Parts::Halves(halves) => halves[1]
                .bounds()
                .into_iter()
                .fold(halves[0].bounds(), widen),
        }
    }
}

struct Search {
    point: DVec2,
    nearest: f64,
    winding: i32,
}

impl Search {
    fn visit(&mut self, piece: &Piece, clearance: f64) {
        if clearance > self.nearest {
            // The point is outside the capsule, so the piece winds round it just as its chord does.
            self.winding += piece.chord.winding(self.point);
            return;
        }
        match &piece.parts {
            Parts::Sides(sides) => {
                let mut squared = f64::INFINITY;
                for side in sides {
                    squared = squared.min(side.distance_squared(self.point));
                    self.winding += side.winding(self.point);
                }
                self.nearest = self.nearest.min(squared.sqrt());
            }
            Parts::Halves(halves) => {
                let clearances = [
                    halves[0].clearance(self.point),
                    halves[1].clearance(self.point),
                ];
                let nearer = usize::from(clearances[1] < clearances[0]);
                self.visit(&halves[nearer], clearances[nearer]);
                self.visit(&halves[1 - nearer], clearances[1 - nearer]);
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Segment(DVec2, DVec2);

impl Segment {
    #[inline]
    fn distance_squared(&self, point: DVec2) -> f64 {
        let (side, offset) = (self.1 - self.0, point - self.0);
        let along = offset.dot(side) / side.length_squared().max(f64::MIN_POSITIVE);
        offset.distance_squared(side * along.clamp(0.0, 1.0))
    }

    /// 1 or -1, by its direction, if it crosses the row of `point` to the right of that, and else 0.
    #[inline]
    fn winding(&self, point: DVec2) -> i32 {
        let turn = || (self.1 - self.0).perp_dot(point - self.0);
        match (self.0.y <= point.y, self.1.y <= point.y) {
            (true, false) if turn() > 0.0 => 1,
            (false, true) if turn() < 0.0 => -1,
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{PI, TAU};

    use super::*;

    /// Visits every side, and finds the winding by adding up the angles that they span.
    fn plain_depth(corners: &[DVec2], point: DVec2) -> f64 {
        let sides = || corners.iter().zip(corners.iter().cycle().skip(1));
        let squares = sides().map(|(&from, &to)| Segment(from, to).distance_squared(point));
        let angles = sides().map(|(&from, &to)| {
            let (from, to) = (from - point, to - point);
            from.perp_dot(to).atan2(from.dot(to))
        });
        let sign = (angles.sum::<f64>().abs() - PI).signum();
        sign * squares.fold(f64::INFINITY, f64::min).sqrt()
    }

    #[test]
    fn the_tree_gives_exactly_what_all_sides_give() {
        let mut random = fastrand::Rng::with_seed(1);
        // Smooth, rough and spiky outlines, some of which cross themselves or wind twice. Whole coordinates
        // put corners on each other, and on the rows of the points.
        for count in [3, 4, 5, 9, 100, 1000] {
            for (turns, roughness) in [
                (1.0, 0.0),
                (-1.0, 5.0),
                (1.0, 90.0),
                (2.0, 30.0),
                (37.0, 150.0),
            ] {
                let corner = |index: u32| {
                    let way = DVec2::from_angle(turns * TAU * f64::from(index) / f64::from(count));
                    (way * (100.0 - roughness * random.f64())).round()
                };
                let corners: Vec<_> = (0..count).map(corner).collect();
                let polygon = Polygon::from(&corners[..]);
                for _ in 0..300 {
                    let point =
                        DVec2::new(300.0 * random.f64() - 150.0, random.i32(-150..150).into());
                    assert_eq!(
                        polygon.depth(point),
                        plain_depth(&corners, point),
                        "{count} corners, at {point}"
                    );
                }
            }
        }
    }
}
