//! A camera's masks of one kind, in a tree of bounding boxes so that only those near a point are looked at.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use glam::DVec2;

use super::Shape;

#[derive(Debug, Clone, Default)]
pub struct Masks {
    shapes: Vec<Shape>,
    /// Made on first use.
    tree: OnceLock<Arc<Node>>,
}

impl Masks {
    pub fn push(&mut self, shape: Shape) {
        self.extend([shape]);
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// The least of `limit` and the distances to the masks, each of which is negative inside its mask.
    pub(super) fn distance(&self, point: DVec2, limit: f64) -> f64 {
        self.least(point, limit, |shape| -shape.depth(point))
    }

    /// The distance to the nearest outline, from either side.
    pub(super) fn outline_distance(&self, point: DVec2) -> f64 {
        self.least(point, f64::INFINITY, |shape| shape.depth(point).abs())
    }

    /// `measure` must give the distance from `point` to a shape that it is outside of.
    fn least(&self, point: DVec2, mut least: f64, measure: impl Fn(&Shape) -> f64) -> f64 {
        if !self.shapes.is_empty() {
            let tree = (self.tree).get_or_init(|| {
                let bounded = self.shapes.iter().map(|shape| (Bounds::of(shape), shape));
                Arc::new(Node::new(&mut bounded.collect::<Vec<_>>()))
            });
            tree.visit(point, tree.bounds.distance(point), &mut least, &measure);
        }
        least
    }
}

impl Deref for Masks {
    type Target = [Shape];

    fn deref(&self) -> &[Shape] {
        &self.shapes
    }
}

impl PartialEq for Masks {
    fn eq(&self, other: &Self) -> bool {
        self.shapes == other.shapes
    }
}

impl Extend<Shape> for Masks {
    fn extend<T: IntoIterator<Item = Shape>>(&mut self, shapes: T) {
        self.shapes.extend(shapes);
        self.tree.take();
    }
}

impl FromIterator<Shape> for Masks {
    fn from_iter<T: IntoIterator<Item = Shape>>(shapes: T) -> Self {
        Self {
            shapes: shapes.into_iter().collect(),
            tree: OnceLock::new(),
        }
    }
}

#[derive(Debug)]
struct Node {
    bounds: Bounds,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Shape(Shape),
    Halves(Box<[Node; 2]>),
}

impl Node {
    /// `shapes` must not be empty.
    fn new(shapes: &mut [(Bounds, &Shape)]) -> Self {
        let bounds = (shapes.iter().map(|it| it.0)).fold(shapes[0].0, Bounds::union);
        let content = match shapes {
            [(_, only)] => Content::Shape((*only).clone()),
            _ => {
                let axis = (bounds.max - bounds.min).max_position();
                shapes.sort_by(|a, b| a.0.min[axis].total_cmp(&b.0.min[axis]));
                let (first, second) = shapes.split_at_mut(shapes.len() / 2);
                Content::Halves(Box::new([first, second].map(Self::new)))
            }
        };
        Self { bounds, content }
    }

    /// `clearance` is the distance from `point` to the bounds.
    fn visit(
        &self,
        point: DVec2,
        clearance: f64,
        least: &mut f64,
        measure: &impl Fn(&Shape) -> f64,
    ) {
        if clearance > least.max(0.0) {
            return;
        }
        match &self.content {
            Content::Shape(shape) => *least = least.min(measure(shape)),
            Content::Halves(halves) => {
                let clearances = [
                    halves[0].bounds.distance(point),
                    halves[1].bounds.distance(point),
                ];
                let nearer = usize::from(clearances[1] < clearances[0]);
                halves[nearer].visit(point, clearances[nearer], least, measure);
                halves[1 - nearer].visit(point, clearances[1 - nearer], least, measure);
            }
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct Bounds {
    min: DVec2,
    max: DVec2,
}

impl Bounds {
    /// Only polygons come in large numbers, so other shapes are taken to be everywhere.
    fn of(shape: &Shape) -> Self {
        // Keeps rounding from hiding the nearest mask.
        const MARGIN: f64 = 1e-6;
        let [min, max] = match shape {
            Shape::Polygon(polygon) => polygon.bounds(),
            _ => [DVec2::NEG_INFINITY, DVec2::INFINITY],
        };
        Self {
            min: min - MARGIN,
            max: max + MARGIN,
        }
    }

    fn union(self, other: Self) -> Self {
        Self {
            min: self.min.min(other.min),
            max: self.max.max(other.max),
        }
    }

    /// 0 inside.
    #[inline]
    fn distance(&self, point: DVec2) -> f64 {
        let beyond = (self.min - point).max(point - self.max);
        beyond.max(DVec2::ZERO).length()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_gives_exactly_what_all_masks_give() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut within = |side: f64| DVec2::new(random.f64(), random.f64()) * side;
        let mut masks = Masks::default();
        masks.push(Shape::Circle {
            centre: within(500.0),
            radius: 40.0,
        });
        // Each new mask comes after a search, which must not leave an outdated tree.
        for _ in 0..100 {
            let origin = within(500.0);
            masks.push(Shape::Polygon(
                (0..5).map(|_| origin + within(90.0)).collect(),
            ));
            for limit in [-5.0, 20.0, f64::INFINITY].repeat(10) {
                let point = within(700.0) - 50.0;
                let depths = || masks.iter().map(|shape| shape.depth(point));
                let plain = depths().map(|depth| -depth).fold(limit, f64::min);
                assert_eq!(masks.distance(point, limit), plain);
                let plain = depths().map(f64::abs).fold(f64::INFINITY, f64::min);
                assert_eq!(masks.outline_distance(point), plain);
            }
        }
    }
}
