//! Lens models: from a ray in a camera's own axes to a pixel.

use std::f64::consts::{FRAC_PI_2, PI};

use glam::{DVec2, DVec3, Vec3Swizzles};

/// The mapping function of an ideal lens: how the distance from the image centre grows with a ray's angle θ
/// to the axis.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LensMapping {
    /// `tan(kθ)/k` for a positive factor, `θ` for zero and `sin(kθ)/k` for a negative one.
    Factor(f64),
    /// `1.47·sin(0.713θ)`, Michel Thoby's fit to a real fisheye.
    Thoby,
    /// Not radial: a frame that is itself a cylindrical panorama.
    Cylindrical,
    /// Not radial: a frame that is itself an equirectangular panorama.
    Equirectangular,
}

impl LensMapping {
    pub const RECTILINEAR: Self = Self::Factor(1.0);
    pub const STEREOGRAPHIC: Self = Self::Factor(0.5);
    pub const EQUIDISTANT: Self = Self::Factor(0.0);
    pub const EQUISOLID: Self = Self::Factor(-0.5);
    pub const ORTHOGRAPHIC: Self = Self::Factor(-1.0);

    /// The focal length, in pixels, at which `width` pixels span `fov` degrees.
    pub fn focal_length(self, width: f64, fov: f64) -> Option<f64> {
        let focal = width / 2.0 / self.radius(fov.to_radians() / 2.0)?;
        (focal.is_finite() && focal > 0.0).then_some(focal)
    }

    /// The image radius at focal length 1, or `None` past the angle where it stops growing.
    pub(super) fn radius(self, angle: f64) -> Option<f64> {
        let rising = |rate: f64| (rate * angle < FRAC_PI_2).then_some(rate * angle);
        match self {
            Self::Factor(k) if k > 0.0 => Some(rising(k)?.tan() / k),
            Self::Factor(k) if k < 0.0 => Some(rising(-k * (1.0 - 1e-12))?.sin() / -k),
            Self::Thoby => Some(1.47 * rising(0.713)?.sin()),
            _ => Some(angle),
        }
    }

    /// The angle that has this image radius at focal length 1, if any has.
    pub fn angle(self, radius: f64) -> Option<f64> {
        let angle = match self {
            Self::Factor(k) if k > 0.0 => (k * radius).atan() / k,
            Self::Factor(k) if k < 0.0 => (k * radius).asin() / k,
            Self::Thoby => (radius / 1.47).asin() / 0.713,
            _ => radius,
        };
        (angle < PI).then_some(angle)
    }

    /// The image point at focal length 1.
    pub fn image(self, ray: DVec3) -> Option<DVec2> {
        let longitude = || ray.x.atan2(ray.z);
        match self {
            Self::RECTILINEAR => (ray.z > 0.0).then(|| ray.xy() / ray.z),
            Self::Cylindrical => Some(DVec2::new(longitude(), ray.y / ray.xz().length())),
            Self::Equirectangular => Some(DVec2::new(longitude(), ray.y.atan2(ray.xz().length()))),
            _ => {
                let (direction, angle) = polar(ray)?;
                Some(direction * self.radius(angle)?)
            }
        }
    }
}

/// A ray's direction in the image plane and its angle to the axis. The ray straight back has neither.
fn polar(ray: DVec3) -> Option<(DVec2, f64)> {
    let off_axis = ray.xy().length();
    if off_axis == 0.0 {
        return (ray.z > 0.0).then_some((DVec2::ZERO, 0.0));
    }
    Some((ray.xy() / off_axis, off_axis.atan2(ray.z)))
}

/// The lens of Hugin and PTGui. Lengths are pixels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Panotools {
    pub mapping: LensMapping,
    pub focal: f64,
    pub centre: DVec2,
    /// The coefficients a, b and c.
    pub radial: [f64; 3],
    /// The radius, in pixels, that counts as 1 in the radial polynomial. Points at that radius do not move.
    pub radial_unit: f64,
    /// Applied before the shear, unlike `centre`.
    pub shift: DVec2,
    /// How far x moves per unit of y, and y per unit of x.
    pub shear: DVec2,
}

impl Panotools {
    /// A lens with no distortion.
    pub fn ideal(mapping: LensMapping, focal: f64, centre: DVec2) -> Self {
        Self {
            mapping,
            focal,
            centre,
            radial: [0.0; 3],
            radial_unit: 1.0,
            shift: DVec2::ZERO,
            shear: DVec2::ZERO,
        }
    }

    fn radial_scale(&self, radius: f64) -> f64 {
        let [a, b, c] = self.radial;
        ((a * radius + b) * radius + c) * radius + (1.0 - a - b - c)
    }
}

/// OpenCV's camera matrix, in pixels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Intrinsics {
    pub focal: DVec2,
    pub centre: DVec2,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Model {
    Panotools(Panotools),
    Pinhole(Intrinsics, [f64; 8]),
    Fisheye(Intrinsics, [f64; 4]),
}

/// A lens model. It is valid only up to the radius where its polynomial peaks, because beyond that the model
/// folds back and would show a false copy of the scene.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lens {
    pub(super) model: Model,
    /// The undistorted radius at which the model's polynomial peaks.
    pub(super) max_radius: f64,
    /// The ξ of [`Self::unified`].
    pub(super) xi: f64,
}

impl Lens {
    pub fn panotools(lens: Panotools) -> Self {
        let max_radius = peak(|radius| radius * lens.radial_scale(radius));
        Self {
            model: Model::Panotools(lens),
            max_radius,
            xi: 0.0,
        }
    }

    /// OpenCV's pinhole model, with k1 k2 p1 p2 k3 k4 k5 k6.
    pub fn pinhole(intrinsics: Intrinsics, distortion: [f64; 8]) -> Self {
        let max_radius = peak(|radius| radius * pinhole_scale(&distortion, radius * radius));
        Self {
            model: Model::Pinhole(intrinsics, distortion),
            max_radius,
            xi: 0.0,
        }
    }

    /// OpenCV's fisheye model, with k1 to k4.
    pub fn fisheye(intrinsics: Intrinsics, distortion: [f64; 4]) -> Self {
        let max_radius = peak(|angle| fisheye_radius(&distortion, angle));
        Self {
            model: Model::Fisheye(intrinsics, distortion),
            max_radius,
            xi: 0.0,
        }
    }

    /// Mei's unified model, which Kalibr calls `omni`: the lens sees the unit sphere from `xi` behind its centre.
    pub fn unified(self, xi: f64) -> Self {
        Self { xi, ..self }
    }

    pub fn project(&self, mut ray: DVec3) -> Option<DVec2> {
        if self.xi > 0.0 {
            // From outside the sphere, its far side ends at the tangent.
            let limit = self.xi.min(self.xi.recip());
            ray = ray.try_normalize().filter(|ray| ray.z > -limit)? + self.xi * DVec3::Z;
        }
        match &self.model {
            Model::Panotools(lens) => {
                let ideal = lens.mapping.image(ray)? * lens.focal;
                let radius = self.within_max_radius(ideal.length() / lens.radial_unit)?;
                let point = ideal * lens.radial_scale(radius) + lens.shift;
                Some(point + DVec2::new(point.y, point.x) * lens.shear + lens.centre)
            }
            Model::Pinhole(intrinsics, distortion) => {
                let ideal = LensMapping::RECTILINEAR.image(ray)?;
                let squared = self.within_max_radius(ideal.length())?.powi(2);
                let tilt = DVec2::new(distortion[3], distortion[2]);
                let tangential = 2.0 * ideal.dot(tilt) * ideal + squared * tilt;
                let point = ideal * pinhole_scale(distortion, squared) + tangential;
                Some(point * intrinsics.focal + intrinsics.centre)
            }
            Model::Fisheye(intrinsics, distortion) => {
                let (direction, angle) = polar(ray)?;
                let radius = fisheye_radius(distortion, self.within_max_radius(angle)?);
                Some(direction * radius * intrinsics.focal + intrinsics.centre)
            }
        }
    }

    fn within_max_radius(&self, radius: f64) -> Option<f64> {
        (radius <= self.max_radius).then_some(radius)
    }
}

fn pinhole_scale(&[k1, k2, _, _, k3, k4, k5, k6]: &[f64; 8], squared: f64) -> f64 {
    let series = |a: f64, b: f64, c: f64| 1.0 + squared * (a + squared * (b + squared * c));
    series(k1, k2, k3) / series(k4, k5, k6)
}

fn fisheye_radius(&[k1, k2, k3, k4]: &[f64; 4], angle: f64) -> f64 {
    let squared = angle * angle;
    angle * (1.0 + squared * (k1 + squared * (k2 + squared * (k3 + squared * k4))))
}

/// The first positive radius at which `distorted` stops growing. Steps are even in angle, which makes
/// them fine near the axis and still reaches the far corners of a very wide lens.
fn peak(distorted: impl Fn(f64) -> f64) -> f64 {
    const STEPS: u32 = 4096;
    let radius = |step: u32| (f64::from(step) / f64::from(STEPS) * PI / 2.0).tan();
    (0..STEPS - 1)
        .find(|&step| distorted(radius(step + 1)) <= distorted(radius(step)))
        .map_or(f64::INFINITY, radius)
}
