//! The plane of a projection with focal length 1, and the canvas for a rectangle on it.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use glam::{DVec2, DVec3, UVec2};

use crate::stitch::calibration::Canvas;
use crate::stitch::rig::{self, LensMapping, MAX_SIDE, View};
use crate::stitch::solver::Hints;
use crate::stitch::solver::model::Camera;

/// The projections that a panorama can be fitted to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "_command", derive(clap::ValueEnum))]
pub enum Projection {
    Equirectangular,
    Cylindrical,
    Rectilinear,
    Stereographic,
    Fisheye,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Rectangle {
    pub min: DVec2,
    pub max: DVec2,
}

impl Rectangle {
    /// The whole sphere, equirectangular.
    pub const SPHERE: Self = Self {
        min: DVec2::new(-PI, -FRAC_PI_2),
        max: DVec2::new(PI, FRAC_PI_2),
    };

    pub fn sides(self) -> DVec2 {
        self.max - self.min
    }

    pub fn middle(self) -> DVec2 {
        self.min.midpoint(self.max)
    }

    /// How far it reaches from each axis.
    pub fn reach(self) -> DVec2 {
        self.min.abs().max(self.max.abs())
    }

    pub fn contains(self, point: DVec2) -> bool {
        point.cmpge(self.min).all() && point.cmple(self.max).all()
    }
}

impl Projection {
    fn mapping(self) -> LensMapping {
        match self {
            Self::Equirectangular => LensMapping::Equirectangular,
            Self::Cylindrical => LensMapping::Cylindrical,
            Self::Rectilinear => LensMapping::RECTILINEAR,
            Self::Stereographic => LensMapping::STEREOGRAPHIC,
            Self::Fisheye => LensMapping::EQUIDISTANT,
        }
    }

    pub(super) fn point(self, ray: DVec3) -> Option<DVec2> {
        self.mapping().image(ray)
    }

    /// The unit ray that a point shows. `None` outside a fisheye's circle.
    pub(super) fn ray(self, point: DVec2) -> Option<DVec3> {
        let around = |height| DVec3::new(point.x.sin(), height, point.x.cos()).normalize();
        Some(match self {
            Self::Equirectangular => around(point.y.tan()),
            Self::Cylindrical => around(point.y),
            _ => {
                let (sin, cos) = self.mapping().angle(point.length())?.sin_cos();
                (point.normalize_or_zero() * sin).extend(cos)
            }
        })
    }

    /// How far from each axis it is drawn. Beyond that it ends, or stretches the scene too much.
    pub(super) fn limit(self) -> DVec2 {
        let steepest = 70f64.to_radians().tan();
        match self {
            Self::Equirectangular => Rectangle::SPHERE.max,
            Self::Cylindrical => DVec2::new(PI, steepest),
            Self::Rectilinear => DVec2::splat(steepest),
            Self::Stereographic => DVec2::splat(2.0 * steepest),
            Self::Fisheye => DVec2::splat(0.99 * PI),
        }
    }

    /// The rectangle that holds the cameras' pictures, within the projection's limit. `None` if they all
    /// lie behind a rectilinear one.
    pub(super) fn extent(self, cameras: &[Camera]) -> Option<Rectangle> {
        let (mut min, mut max) = (DVec2::INFINITY, DVec2::NEG_INFINITY);
        for camera in cameras {
            let [from, to] = camera.source.bounds();
            let steps = (0..33 * 33).map(|it| DVec2::new((it % 33).into(), (it / 33).into()));
            let pixels = steps.map(|step| from + (to - from) * step / 32.0);
            let pixels = pixels.filter(|&it| camera.source.edge_distance(it) > -camera.unit);
            for point in pixels.filter_map(|pixel| self.point(camera.ray(pixel)?)) {
                let point = point.clamp(-self.limit(), self.limit());
                (min, max) = (min.min(point), max.max(point));
            }
        }
        min.cmplt(max).all().then_some(Rectangle { min, max })
    }

    /// The smallest canvas that holds `area`, cropped to it. Both sides of the crop are even, as encoders
    /// need. `focal` is the cameras' focal length in pixels.
    pub(super) fn canvas(self, area: Rectangle, focal: f64, hints: &Hints) -> Canvas {
        let sides = area.sides();
        let largest = f64::from(hints.max_side.unwrap_or(MAX_SIDE).min(MAX_SIDE));
        let natural = (sides.x * focal.min(largest / sides.max_element())) as u32;
        let width = hints.width.unwrap_or(natural / 4 * 4).max(4);
        let scale = f64::from(width) / sides.x;
        let height = match sides == Rectangle::SPHERE.sides() {
            true => (width / 2).next_multiple_of(2),
            false => ((sides.y * scale) as u32 / 2 * 2).max(2),
        };
        let size = UVec2::new(width, height);
        let offset = (area.middle() * scale).round().as_ivec2();
        let whole = size + 2 * offset.abs().as_uvec2();
        let origin = (offset.abs() + offset).as_uvec2();
        let half_span = f64::from(whole.x) / scale / 2.0;
        let fov = (self.mapping().angle(half_span)).map_or(TAU, |half| 2.0 * half);
        let fov = (fov.to_degrees() * 1e3).round() / 1e3;
        Canvas::of(&View::new(self.into(), whole, fov).cropped(origin, size))
    }
}

impl From<Projection> for rig::Projection {
    fn from(projection: Projection) -> Self {
        match projection {
            Projection::Equirectangular => Self::Equirectangular,
            Projection::Cylindrical => Self::Cylindrical,
            Projection::Rectilinear => Self::Rectilinear,
            Projection::Stereographic => Self::Stereographic,
            Projection::Fisheye => Self::Fisheye,
        }
    }
}
