//! Fits vignetting and each camera's exposure to the brightness of the overlaps.

use std::f64::consts::TAU;

use glam::{DVec2, DVec3};
use nalgebra::{DMatrix, DVector};

use super::model::{Camera, Model};
use super::select::quantile;
use crate::stitch::rig::Response;

pub(super) struct Vignetting {
    /// The coefficients of the squared radius and of its square, as in a rig file.
    pub coefficients: [f64; 2],
    /// What to multiply each camera's light by.
    pub gains: Vec<f64>,
}

/// A smooth place that two cameras show.
struct Sample {
    cameras: [usize; 2],
    /// The squared distances from the middle of each picture, where its farthest point is 1.
    radii: [f64; 2],
    /// The logarithm of the first camera's light over the second one's.
    ratio: f64,
}

pub(super) fn fit(model: &Model) -> Option<Vignetting> {
    let cameras = model.cameras();
    fit_to_overlaps(&cameras).or_else(|| model.is_back_to_back().then(|| fit_to_rims(&cameras))?)
}

/// `None` unless vignetting clearly explains places that it was not fitted to. It does not where all overlaps
/// are about equally far from both cameras' axes.
fn fit_to_overlaps(cameras: &[Camera]) -> Option<Vignetting> {
    let (fitting, held_out): (Vec<_>, Vec<_>) =
        (samples(cameras).into_iter()).partition(|it| it.radii[0] * 40.0 % 3.0 >= 1.0);
    let differences = fitting.iter().map(|it| (it.radii[0] - it.radii[1]).abs());
    if held_out.len() < 100 || quantile(differences, 0.8) < 0.25 {
        return None;
    }
    let [plain, full] = [false, true].map(|it| solve(&fitting, cameras.len(), it));
    let (plain, full) = (plain?, full?);
    let error = |values| quantile(held_out.iter().map(|it| it.residual(values).abs()), 0.5);
    let falls = (1..=10).all(|step| {
        let [inner, outer] = [step - 1, step].map(|it| falloff(&full, f64::from(it) / 10.0));
        outer < inner + 0.01
    });
    let is_real = falls && (0.25..0.95).contains(&falloff(&full, 1.0));
    (is_real && error(&full) < 0.8 * error(&plain)).then(|| Vignetting {
        coefficients: [full[0], full[1]],
        gains: full.iter().skip(2).map(|it| (-it).exp()).collect(),
    })
}

/// For two fisheyes back to back, fits 1 - k r⁴ alone.
///
/// Their thin overlap tells how steeply the light falls at the seam, but not how far inwards that goes on. The
/// scene tells how much darker the seam is than its surroundings, but may itself be dark there. So each gives a
/// k, from places all round the seam, and the smaller holds.
fn fit_to_rims(cameras: &[Camera]) -> Option<Vignetting> {
    const BEARINGS: u32 = 360;
    const ENOUGH: usize = 30;
    /// The degrees from the seam at which the overlap is read, as far out as it allows, and the surroundings.
    const IN_OVERLAP: [f64; 3] = [3.0, 2.0, 1.0];
    const AROUND: f64 = 20.0;
    const FAINTEST: f64 = 0.1;
    const STRONGEST: f64 = 0.7;
    let axis = cameras[0].ray(cameras[0].centre)?;
    let (across, down) = axis.any_orthonormal_pair();
    // Both cameras are read at both angles, which count towards their own axes. Exposure and scene then cancel.
    let k_at = |bearing: u32, moment: usize, [inner, outer]: [f64; 2]| {
        let way = DVec2::from_angle(f64::from(bearing) / f64::from(BEARINGS) * TAU);
        let mean = |degrees: f64| {
            let read = |camera: &Camera, axis: DVec3| {
                let ray = across * way.x + down * way.y + axis * degrees.to_radians().tan();
                let (squared, light) = look(
                    camera,
                    camera.pixel_within(ray.normalize(), 0.0)?,
                    moment,
                    4.0,
                )?;
                Some(DVec2::new(squared * squared, light))
            };
            Some(read(&cameras[0], axis)?.midpoint(read(&cameras[1], -axis)?))
        };
        let (inner, outer) = (mean(inner)?, mean(outer)?);
        let ratio = (inner.y - outer.y).exp();
        Some((ratio - 1.0) / (ratio * outer.x - inner.x).max(1e-3))
    };
    let estimate = |angles, share| {
        let moments = 0..cameras[0].source.moments.len();
        let places = moments.flat_map(|moment| (0..BEARINGS).map(move |it| (it, moment)));
        let values = Vec::from_iter(places.filter_map(|(it, moment)| k_at(it, moment, angles)));
        (values.len() >= ENOUGH).then(|| quantile(values, share))
    };
    let in_overlap = IN_OVERLAP.iter().find_map(|&it| estimate([it, -it], 0.5))?;
    // The scene's values scatter widely, which alone should not lower the result.
    let k = in_overlap.min(estimate([AROUND, 0.0], 0.6)?);
    (k >= FAINTEST).then(|| Vignetting {
        coefficients: [0.0, -k.min(STRONGEST)],
        gains: vec![1.0; 2],
    })
}

/// The squared radius of a pixel and the logarithm of its light, if the picture is smooth for `units` round it.
fn look(camera: &Camera, pixel: DVec2, moment: usize, units: f64) -> Option<(f64, f64)> {
    let (source, reach) = (camera.source, units * camera.unit);
    let sampler = source.sampler(moment, reach);
    let around = [DVec2::X, DVec2::Y, DVec2::NEG_X, DVec2::NEG_Y]
        .map(|way| f64::from(sampler.at(pixel + way * reach)) / 255.0);
    let mean = around.iter().sum::<f64>() / 4.0;
    let is_usable = source.edge_distance(pixel) > 3.0 * reach
        && (0.12..0.88).contains(&mean)
        && around.iter().all(|it| (it - mean).abs() < 0.15 * mean);
    let radius = pixel.distance(source.centre()) / source.farthest();
    is_usable.then(|| (radius * radius, Response::TYPICAL.light(mean).ln()))
}

fn samples(cameras: &[Camera]) -> Vec<Sample> {
    const STEPS: u32 = 48;
    let look = |camera: &Camera, pixel| look(camera, pixel, camera.source.moments.len() / 2, 8.0);
    let mut samples = Vec::new();
    for (first, camera) in cameras.iter().enumerate() {
        let [min, max] = camera.source.bounds();
        for index in 0..STEPS * STEPS {
            let cell = DVec2::new((index % STEPS).into(), (index / STEPS).into()) + 0.5;
            let pixel = min + (max - min) * cell / f64::from(STEPS);
            let Some((own, ray)) = look(camera, pixel).zip(camera.ray(pixel)) else {
                continue;
            };
            let others = cameras.iter().enumerate().filter(|it| it.0 != first);
            samples.extend(others.filter_map(|(second, other)| {
                let theirs = look(other, other.pixel_within(ray, 0.0)?)?;
                Some(Sample {
                    cameras: [first, second],
                    radii: [own.0, theirs.0],
                    ratio: own.1 - theirs.1,
                })
            }));
        }
    }
    samples
}

fn falloff(values: &DVector<f64>, squared: f64) -> f64 {
    (1.0 + squared * (values[0] + squared * values[1])).max(0.05)
}

impl Sample {
    fn residual(&self, values: &DVector<f64>) -> f64 {
        let light =
            |end: usize| falloff(values, self.radii[end]).ln() + values[2 + self.cameras[end]];
        light(0) - light(1) - self.ratio
    }
}

/// The two coefficients and then the logarithm of each camera's exposure, by reweighted least squares.
fn solve(samples: &[Sample], cameras: usize, has_vignetting: bool) -> Option<DVector<f64>> {
    let mut values = DVector::zeros(2 + cameras);
    for scale in [1.0, 0.3, 0.1, 0.05, 0.05, 0.05f64] {
        // A slight pull towards 0 fixes the overall exposure, which the overlaps do not.
        let mut normal = DMatrix::identity(values.len(), values.len()) * 1e-2;
        let mut gradient = &values * 1e-2;
        for sample in samples {
            let residual = sample.residual(&values);
            let weight = 1.0 / (1.0 + (residual / scale).powi(2));
            let slope = |power: i32| {
                let [a, b] = (sample.radii).map(|it| it.powi(power) / falloff(&values, it));
                if has_vignetting { a - b } else { 0.0 }
            };
            let [first, second] = sample.cameras.map(|it| 2 + it);
            let slopes = [(0, slope(1)), (1, slope(2)), (first, 1.0), (second, -1.0)];
            for (row, slope) in slopes {
                gradient[row] += weight * slope * residual;
                for (column, other) in slopes {
                    normal[(row, column)] += weight * slope * other;
                }
            }
        }
        values -= normal.cholesky()?.solve(&gradient);
    }
    Some(values)
}
