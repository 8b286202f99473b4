//! The canvas that shows in another projection what a given canvas shows.

use std::f64::consts::{PI, TAU};

use glam::{DVec2, DVec3};

use super::plane::{Projection, Rectangle};
use crate::stitch::rig::{self, View};
use crate::stitch::solver::Hints;

/// The steps along each side of a canvas. An even number puts a point in the middle.
const STEPS: u32 = 128;

impl Projection {
    /// A canvas `width` pixels across that reaches on each side as far as `canvas` does, and nowhere beyond
    /// it. `None` if `canvas` has no sides in this projection, as a sphere has none on a flat picture.
    pub fn reproject(self, canvas: &View, width: u32) -> Option<View> {
        if canvas.projection() == rig::Projection::Cubemap {
            return None;
        }
        let hints = Hints {
            width: Some(width),
            ..Hints::default()
        };
        // With a width given, the focal length has no effect.
        self.canvas(self.inside(canvas)?, 1.0, &hints).view().ok()
    }

    /// The rectangle between the innermost points of the four sides of `canvas`.
    fn inside(self, canvas: &View) -> Option<Rectangle> {
        let side = |start: DVec2, way: DVec2| -> Option<Vec<DVec2>> {
            let places = (0..=STEPS).map(|it| start + way * f64::from(it) / f64::from(STEPS));
            (places.map(|place| self.point_within_limit(ray_at(canvas, place)?))).collect()
        };
        let left = side(DVec2::ZERO, DVec2::Y)?.into_iter().map(|it| it.x);
        let right = side(DVec2::X, DVec2::Y)?.into_iter().map(|it| it.x);
        let (left, right) = match (left.reduce(f64::max)?, right.reduce(f64::min)?) {
            (left, right) if self.goes_round() && right - left > TAU - 1e-3 => (-PI, PI),
            sides => sides,
        };
        let heights = |start: DVec2| {
            let points = side(start, DVec2::X)?.into_iter();
            Some((points.filter(|it| (left..=right).contains(&it.x))).map(|it| it.y))
        };
        let min = DVec2::new(left, heights(DVec2::ZERO)?.reduce(f64::max)?);
        let max = DVec2::new(right, heights(DVec2::Y)?.reduce(f64::min)?);
        min.cmplt(max).all().then_some(Rectangle { min, max })
    }

    /// Where a ray lands, or else where the projection ends in its direction. `None` far behind a projection
    /// that does not go round, where the two ends of a band bend towards each other.
    fn point_within_limit(self, ray: DVec3) -> Option<DVec2> {
        const FARTHEST: f64 = 135f64.to_radians();
        if !self.goes_round() && ray.angle_between(DVec3::Z) > FARTHEST {
            return None;
        }
        let ray = match self {
            Self::Rectilinear => ray.with_z(ray.z.max(1e-6)),
            _ => ray,
        };
        Some(self.point(ray)?.clamp(-self.limit(), self.limit()))
    }

    fn goes_round(self) -> bool {
        matches!(self, Self::Equirectangular | Self::Cylindrical)
    }
}

/// The ray at a place on the canvas, from 0 to 1 each way. It stays just inside the border, so that the two
/// ends of a 360-degree band keep their signs.
fn ray_at(canvas: &View, place: DVec2) -> Option<DVec3> {
    const INSET: f64 = 1e-3;
    let pixel = place * (canvas.size().as_dvec2() - 2.0 * INSET) + INSET - 0.5;
    canvas.ray(pixel.x, pixel.y)
}
