//! The unknowns of a rig, and the cameras that they describe.

use glam::{DMat2, DMat3, DQuat, DVec2, DVec3};

use super::source::Source;
use crate::stitch::rig::{Lens, LensMapping};

/// A place in the scene as two cameras show it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Match {
    pub cameras: [usize; 2],
    pub pixels: [DVec2; 2],
}

/// One number that the adjustment can change. Those without a camera's index are shared by all cameras.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unknown {
    /// The logarithm of the focal length, in lengths of the picture's longer side.
    Focal,
    /// The [`curvature`] of the lens's mapping.
    Factor,
    /// One of the coefficients a and b of a rig file's `distortion`.
    Radial(usize),
    /// A camera's turn about one of the world's axes.
    Turn(usize, usize),
    /// The logarithm of a camera's focal length over the shared one.
    Zoom(usize),
    /// The offset of a camera's axis from the middle of its picture along x or y, in sides of the picture.
    Shift(usize, usize),
}

impl Unknown {
    pub fn camera(self) -> Option<usize> {
        match self {
            Self::Turn(camera, _) | Self::Zoom(camera) | Self::Shift(camera, _) => Some(camera),
            Self::Focal | Self::Factor | Self::Radial(_) => None,
        }
    }
}

/// Values for all the unknowns.
#[derive(Clone)]
pub(super) struct Model<'a> {
    pub sources: &'a [Source<'a>],
    /// Each camera's lens from a lens file. They take the place of all the unknowns but the rotations.
    pub known_lenses: Option<&'a [Lens]>,
    pub focal: f64,
    pub factor: f64,
    pub radial: [f64; 2],
    /// From each camera's axes to the world's.
    pub rotations: Vec<DQuat>,
    pub zooms: Vec<f64>,
    pub shifts: Vec<DVec2>,
}

impl<'a> Model<'a> {
    /// Cameras that all face forward, with ideal lenses that span `fov` degrees along the longer side.
    pub fn new(sources: &'a [Source<'a>], factor: f64, fov: f64) -> Option<Self> {
        Some(Self {
            sources,
            known_lenses: None,
            focal: LensMapping::Factor(factor).focal_length(1.0, fov)?.ln(),
            factor,
            radial: [0.0; 2],
            rotations: vec![DQuat::IDENTITY; sources.len()],
            zooms: vec![0.0; sources.len()],
            shifts: vec![DVec2::ZERO; sources.len()],
        })
    }

    /// A turn is always 0, because it is measured from the present rotation.
    pub fn value(&self, unknown: Unknown) -> f64 {
        match unknown {
            Unknown::Focal => self.focal,
            Unknown::Factor => curvature(self.factor),
            Unknown::Radial(index) => self.radial[index],
            Unknown::Turn(..) => 0.0,
            Unknown::Zoom(camera) => self.zooms[camera],
            Unknown::Shift(camera, axis) => self.shifts[camera][axis],
        }
    }

    pub fn change(&mut self, unknown: Unknown, by: f64) {
        match unknown {
            Unknown::Focal => self.focal += by,
            Unknown::Factor => {
                self.factor = match curvature(self.factor) + by {
                    rising @ 0.0.. => rising.sqrt(),
                    falling => -(-2.0 * falling).sqrt(),
                }
            }
            Unknown::Radial(index) => self.radial[index] += by,
            Unknown::Turn(camera, axis) => {
                let turn = DQuat::from_axis_angle(DVec3::AXES[axis], by);
                self.rotations[camera] = (turn * self.rotations[camera]).normalize();
            }
            Unknown::Zoom(camera) => self.zooms[camera] += by,
            Unknown::Shift(camera, axis) => self.shifts[camera][axis] += by,
        }
    }

    /// Whether there are just two cameras, which face opposite ways.
    pub fn is_back_to_back(&self) -> bool {
        matches!(self.rotations[..], [a, b] if (a * DVec3::Z).dot(b * DVec3::Z) < -0.95)
    }

    /// Turns the whole rig.
    pub fn turn(&mut self, by: DQuat) {
        for rotation in &mut self.rotations {
            *rotation = by * *rotation;
        }
    }

    pub fn cameras(&self) -> Vec<Camera<'a>> {
        (0..self.sources.len()).map(|it| self.camera(it)).collect()
    }

    pub fn camera(&self, index: usize) -> Camera<'a> {
        let source = &self.sources[index];
        let known_lens = self.known_lenses.map(|lenses| &lenses[index]);
        let mut camera = Camera {
            source,
            known_lens,
            rotation: DMat3::from_quat(self.rotations[index]),
            focal: (self.focal + self.zooms[index]).exp() * source.longer_side(),
            factor: self.factor,
            radial: self.radial,
            radial_unit: source.radial_unit(),
            centre: source.centre() + self.shifts[index] * source.span(),
            unit: source.unit(),
        };
        let near_axis = |x: f64| known_lens?.project(DVec3::new(x, 0.0, 1.0));
        if let (Some(centre), Some(beside)) = (near_axis(0.0), near_axis(1e-4)) {
            (camera.centre, camera.focal) = (centre, 1e4 * centre.distance(beside));
        }
        camera
    }
}

/// The c with which [`LensMapping::Factor`] is θ + cθ³/3 near the axis. The mapping changes evenly with c,
/// whereas it stands still as the factor passes 0.
pub(super) fn curvature(factor: f64) -> f64 {
    factor * factor * if factor < 0.0 { -0.5 } else { 1.0 }
}

/// A camera that maps both ways quickly. It agrees with the one that its entry in a rig file gives.
#[derive(Clone, Copy)]
pub(super) struct Camera<'a> {
    pub source: &'a Source<'a>,
    known_lens: Option<&'a Lens>,
    pub rotation: DMat3,
    pub focal: f64,
    factor: f64,
    radial: [f64; 2],
    radial_unit: f64,
    pub centre: DVec2,
    /// [`Source::unit`].
    pub unit: f64,
}

impl Camera<'_> {
    /// Where a ray of the world lands. That may be outside the picture.
    #[inline]
    pub fn pixel(&self, ray: DVec3) -> Option<DVec2> {
        let ray = self.rotation.transpose() * ray;
        if let Some(lens) = self.known_lens {
            return lens.project(ray);
        }
        let ideal = LensMapping::Factor(self.factor).image(ray)? * self.focal;
        let (scale, slope) = self.distortion(ideal.length() / self.radial_unit);
        (slope > 0.0).then(|| self.centre + ideal * scale)
    }

    /// Where a ray lands, if that is at least `margin` pixels inside the picture.
    pub fn pixel_within(&self, ray: DVec3, margin: f64) -> Option<DVec2> {
        (self.pixel(ray)).filter(|&pixel| self.source.edge_distance(pixel) > margin)
    }

    /// The unit ray of the world that lands on `pixel`.
    #[inline]
    pub fn ray(&self, pixel: DVec2) -> Option<DVec3> {
        let offset = pixel - self.centre;
        if let Some(lens) = self.known_lens {
            return Some(self.rotation * ray_of(invert(lens, pixel, offset / self.focal)?));
        }
        let distorted = offset.length() / self.radial_unit;
        let mut radius = distorted;
        for _ in 0..if self.radial == [0.0; 2] { 0 } else { 5 } {
            let (scale, slope) = self.distortion(radius);
            radius -= (slope > 0.0).then(|| (radius * scale - distorted) / slope)?;
        }
        let angle =
            LensMapping::Factor(self.factor).angle(radius * self.radial_unit / self.focal)?;
        Some(self.rotation * ray_of(offset.normalize_or_zero() * angle))
    }

    /// The degrees across the frame, or across the image circle.
    pub fn fov(&self) -> Option<f64> {
        let ray = self.ray(self.centre + DVec2::X * self.source.width() / 2.0)?;
        Some(2.0 * ray.angle_between(self.rotation.z_axis).to_degrees())
    }

    /// Whether it is too narrow for a fisheye, however its lines bend.
    pub fn is_narrow(&self) -> bool {
        const MIN_FISHEYE: f64 = 70f64.to_radians();
        self.source.circle.is_none() && self.source.longer_side() / self.focal < MIN_FISHEYE
    }

    /// What the distortion multiplies a radius by, and how fast the result grows with the radius.
    #[inline]
    fn distortion(&self, radius: f64) -> (f64, f64) {
        let ([a, b], squared) = (self.radial, radius * radius);
        (
            (a * radius + b) * squared + 1.0 - a - b,
            (4.0 * a * radius + 3.0 * b) * squared + 1.0 - a - b,
        )
    }
}

/// The ray that leans away from the axis in the direction of `lean`, by its length in radians.
#[inline]
fn ray_of(lean: DVec2) -> DVec3 {
    let (sin, cos) = lean.length().sin_cos();
    (lean.normalize_or_zero() * sin).extend(cos)
}

/// The lean of the ray that `lens` puts on `pixel`, by Newton's method. `guess` is that of an ideal fisheye.
fn invert(lens: &Lens, pixel: DVec2, guess: DVec2) -> Option<DVec2> {
    const NUDGE: f64 = 1e-6;
    let miss = |lean| Some(lens.project(ray_of(lean))? - pixel);
    let mut lean = guess.normalize_or_zero() * guess.length().atan();
    for _ in 0..20 {
        let here = miss(lean)?;
        if here.length() < 1e-9 {
            return Some(lean);
        }
        let slope = |way: DVec2| Some((miss(lean + way * NUDGE)? - here) / NUDGE);
        let step = DMat2::from_cols(slope(DVec2::X)?, slope(DVec2::Y)?).inverse() * here;
        lean -= step.clamp_length_max(0.3);
    }
    None
}

impl Match {
    /// How far from its place in the second camera the first one puts the match, in units.
    #[inline]
    pub fn residual(&self, cameras: &[Camera]) -> Option<DVec2> {
        let [from, to] = [&cameras[self.cameras[0]], &cameras[self.cameras[1]]];
        Some((to.pixel(from.ray(self.pixels[0])?)? - self.pixels[1]) / to.unit)
    }

    pub fn error(&self, cameras: &[Camera]) -> f64 {
        self.residual(cameras).map_or(f64::INFINITY, DVec2::length)
    }

    /// The same match, with its ends swapped if `swap`. That changes the camera in which its error is measured.
    pub fn reversed_if(mut self, swap: bool) -> Self {
        if swap {
            self.cameras.reverse();
            self.pixels.reverse();
        }
        self
    }

    /// Its cameras, with the lower index first.
    pub fn pair(&self) -> [usize; 2] {
        self.reversed_if(self.cameras[0] > self.cameras[1]).cameras
    }
}

/// Every pair of `count` cameras, with the lower index first.
pub(super) fn pairs(count: usize) -> Vec<[usize; 2]> {
    let from = |first| (first + 1..count).map(move |second| [first, second]);
    (0..count).flat_map(from).collect()
}

/// For each of `count` cameras, the lowest index among the cameras that `links` join it to.
pub(super) fn groups(count: usize, links: impl IntoIterator<Item = [usize; 2]>) -> Vec<usize> {
    let mut groups: Vec<usize> = (0..count).collect();
    for [first, second] in links {
        let (first, second) = (groups[first], groups[second]);
        for group in groups.iter_mut().filter(|it| **it == first.max(second)) {
            *group = first.min(second);
        }
    }
    groups
}
