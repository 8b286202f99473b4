//! The canvas: which ray each output pixel shows.

use std::f64::consts::{FRAC_PI_2, PI};

use glam::{DMat3, DVec2, DVec3, UVec2};

use super::{LensMapping, centre_of, rotation};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Projection {
    Equirectangular,
    Cylindrical,
    Rectilinear,
    /// Equidistant.
    Fisheye,
    Stereographic,
    Equisolid,
    Mercator,
    /// Six faces in FFmpeg's `c3x2` layout: right, left and up in the top row, and down, front and back
    /// below. It has no field of view.
    Cubemap,
}

impl Projection {
    /// The widest horizontal field of view that can be drawn.
    pub fn max_fov(self) -> f64 {
        match self {
            Self::Rectilinear => 179.0,
            Self::Stereographic => 359.0,
            _ => 360.0,
        }
    }

    /// The field of view to use when none is set.
    pub fn default_fov(self) -> f64 {
        match self {
            Self::Rectilinear => 90.0,
            Self::Fisheye | Self::Equisolid => 180.0,
            Self::Stereographic => 270.0,
            _ => 360.0,
        }
    }

    fn mapping(self) -> LensMapping {
        match self {
            Self::Equirectangular => LensMapping::Equirectangular,
            Self::Cylindrical | Self::Mercator | Self::Cubemap => LensMapping::Cylindrical,
            Self::Rectilinear => LensMapping::RECTILINEAR,
            Self::Fisheye => LensMapping::EQUIDISTANT,
            Self::Stereographic => LensMapping::STEREOGRAPHIC,
            Self::Equisolid => LensMapping::EQUISOLID,
        }
    }
}

/// A rectangle of the canvas within which rays vary smoothly: a cube face, or else the whole canvas.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Panel {
    pub origin: UVec2,
    pub size: UVec2,
    face: usize,
}

/// The yaw and pitch of each cube face.
const FACES: [(f64, f64); 6] = [
    (90.0, 0.0),
    (-90.0, 0.0),
    (0.0, 90.0),
    (0.0, -90.0),
    (0.0, 0.0),
    (180.0, 0.0),
];

/// A canvas and the direction in which it looks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct View {
    projection: Projection,
    size: UVec2,
    fov: f64,
    pub(super) rotation: DMat3,
    /// The width of the canvas on the projection's plane, at focal length 1.
    span: f64,
    /// Where the middle of a cropped canvas lies on that plane.
    offset: DVec2,
    /// The height of a pixel over its width.
    pixel_height: f64,
}

impl View {
    /// A canvas `fov` degrees wide, held within what the projection can draw. Pixels are square, so the
    /// height sets the vertical extent.
    pub fn new(projection: Projection, size: UVec2, fov: f64) -> Self {
        let fov = fov.clamp(1e-3, projection.max_fov());
        let half_span = projection.mapping().radius(fov.to_radians() / 2.0);
        Self {
            projection,
            size,
            fov,
            rotation: DMat3::IDENTITY,
            span: 2.0 * half_span.unwrap_or(1.0),
            offset: DVec2::ZERO,
            pixel_height: 1.0,
        }
    }

    /// The whole sphere, equirectangular.
    pub fn sphere(size: UVec2) -> Self {
        Self::new(Projection::Equirectangular, size, 360.0)
    }

    /// The same horizontal field of view at another size in pixels.
    pub fn resized(self, size: UVec2) -> Self {
        Self { size, ..self }
    }

    /// The same with pixels that are `aspect` times as wide as they are high.
    pub fn with_pixel_aspect(self, aspect: f64) -> Self {
        Self {
            pixel_height: 1.0 / aspect,
            ..self
        }
    }

    pub fn rotated(self, yaw: f64, pitch: f64, roll: f64) -> Self {
        Self {
            rotation: rotation(yaw, pitch, roll),
            ..self
        }
    }

    /// The view cropped to the rectangle of `size` at `origin`.
    pub fn cropped(self, origin: UVec2, size: UVec2) -> Self {
        Self {
            size,
            span: self.pixel_pitch() * f64::from(size.x),
            offset: self.on_plane(origin.as_dvec2() + centre_of(size)),
            ..self
        }
    }

    /// The smallest whole canvas of which this is a crop, and where the crop starts in it.
    pub fn uncropped(&self) -> (UVec2, UVec2) {
        let whole_span = Self::new(self.projection, self.size, self.fov).span;
        let (size, offset) = (self.size.as_dvec2(), self.offset / self.pixel_pitch());
        let whole = DVec2::new(
            whole_span / self.pixel_pitch(),
            size.y + 2.0 * offset.y.abs(),
        );
        let origin = offset + (whole - size) / 2.0;
        (whole.round().as_uvec2(), origin.round().as_uvec2())
    }

    /// The height at which the canvas would span `fov` degrees from top to bottom.
    pub fn rows_for(&self, fov: f64) -> f64 {
        let half = fov.to_radians() / 2.0;
        let half_span = match self.projection {
            Projection::Cylindrical => half.tan(),
            Projection::Mercator => half.tan().asinh(),
            other => other.mapping().radius(half).unwrap_or(f64::INFINITY),
        };
        2.0 * half_span / self.pixel_pitch()
    }

    pub fn projection(&self) -> Projection {
        self.projection
    }

    pub fn size(&self) -> UVec2 {
        self.size
    }

    /// The horizontal field of view, before any crop.
    pub fn fov(&self) -> f64 {
        self.fov
    }

    pub fn panels(&self) -> impl Iterator<Item = Panel> {
        let count = if self.projection == Projection::Cubemap {
            FACES.len()
        } else {
            1
        };
        (0..count).map(|face| self.panel(face))
    }

    /// The unit ray that a canvas position shows. `None` beyond the poles and outside a fisheye's circle.
    pub fn ray(&self, x: f64, y: f64) -> Option<DVec3> {
        let inside = DVec2::new(x, y).min(self.size.as_dvec2() - 1.0) + 0.5;
        let panel = (self.panels())
            .find(|panel| inside.cmplt((panel.origin + panel.size).as_dvec2()).all())?;
        (self.edge_distance(x, y) >= -1e-6).then(|| self.ray_in(&panel, x, y))
    }

    /// As [`Self::ray`], but carrying on smoothly past the borders of `panel` and of the projection.
    pub fn ray_in(&self, panel: &Panel, x: f64, y: f64) -> DVec3 {
        let pixel = DVec2::new(x, y);
        let point = self.on_plane(pixel);
        let around = |height: f64| DVec3::new(point.x.sin(), height, point.x.cos());
        let radial = |angle: f64| (point.normalize_or_zero() * angle.sin()).extend(angle.cos());
        let ray = match self.projection {
            Projection::Equirectangular => (around(0.0) * point.y.cos()).with_y(point.y.sin()),
            Projection::Cylindrical => around(point.y),
            Projection::Mercator => around(point.y.clamp(-100.0, 100.0).sinh()),
            Projection::Rectilinear => point.extend(1.0),
            Projection::Fisheye => radial(point.length()),
            Projection::Stereographic => radial(2.0 * (point.length() / 2.0).atan()),
            Projection::Equisolid => radial(2.0 * (point.length() / 2.0).min(1.0).asin()),
            Projection::Cubemap => {
                let from_centre = pixel - panel.origin.as_dvec2() - centre_of(panel.size);
                let (yaw, pitch) = FACES[panel.face];
                rotation(yaw, pitch, 0.0) * (2.0 * from_centre / panel.size.as_dvec2()).extend(1.0)
            }
        };
        self.rotation * ray.normalize()
    }

    /// The distance in canvas pixels to where the projection ends, such as a fisheye's circle. It is negative
    /// beyond that, and infinite for projections that fill any canvas.
    pub fn edge_distance(&self, x: f64, y: f64) -> f64 {
        let point = self.on_plane(DVec2::new(x, y));
        let left = match self.projection {
            Projection::Equirectangular => FRAC_PI_2 - point.y.abs(),
            Projection::Fisheye => PI - point.length(),
            Projection::Equisolid => 2.0 - point.length(),
            _ => f64::INFINITY,
        };
        left / self.pixel_pitch()
    }

    fn panel(&self, face: usize) -> Panel {
        let (grid, at) = match self.projection {
            Projection::Cubemap => (
                UVec2::new(3, 2),
                UVec2::new(face as u32 % 3, face as u32 / 3),
            ),
            _ => (UVec2::ONE, UVec2::ZERO),
        };
        let origin = self.size * at / grid;
        let size = self.size * (at + 1) / grid - origin;
        Panel { origin, size, face }
    }

    fn pixel_pitch(&self) -> f64 {
        self.span / f64::from(self.size.x)
    }

    pub(super) fn on_plane(&self, pixel: DVec2) -> DVec2 {
        let pitch = DVec2::new(1.0, self.pixel_height) * self.pixel_pitch();
        (pixel - centre_of(self.size)) * pitch + self.offset
    }
}
