//! Matches by correlating small patches near where a model expects them.
//!
//! Both patches are drawn on the plane that touches the sphere at their ray, so they look alike even at the
//! rim of a fisheye. These matches are more exact than those of features, and need less overlap.

use glam::{DMat2, DVec2, DVec3, Vec4};
use rayon::prelude::*;

use super::model::{Camera, Match, Model, pairs};
use super::select::spread;
use super::texture::{Corner, Texture};

/// The side of a patch, in samples.
const SIDE: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(super) struct Search {
    /// The units between samples.
    pub step: f64,
    /// How many samples from its expected place a patch is looked for.
    pub reach: usize,
    /// The most patches for a pair of cameras.
    pub count: usize,
    /// The least correlation of a match.
    pub correlation: f32,
}

/// A patch that was looked for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Trial {
    /// The patch's camera, and the one that was searched.
    pub cameras: [usize; 2],
    pub moment: usize,
    pub pixel: DVec2,
    pub found: Option<DVec2>,
}

impl Trial {
    pub fn matched(&self) -> Option<Match> {
        Some(Match {
            cameras: self.cameras,
            pixels: [self.pixel, self.found?],
        })
    }
}

/// Looks for corners of each camera in every other camera that should show them.
pub(super) fn search(model: &Model, textures: &[Texture], search: Search) -> Vec<Trial> {
    let cameras = model.cameras();
    let rays: Vec<Vec<(DVec3, Corner)>> = (cameras.par_iter().zip(textures))
        .map(|(camera, texture)| {
            let with_ray = |corner: &Corner| Some((camera.ray(corner.pixel)?, *corner));
            texture.corners.iter().filter_map(with_ray).collect()
        })
        .collect();
    let between = |[from, to]: [usize; 2]| {
        let (own, other) = (&cameras[from], &cameras[to]);
        let margin = |camera: &Camera| 0.6 * SIDE as f64 * search.step * camera.unit;
        let shared = rays[from].iter().filter(|(ray, corner)| {
            own.source.edge_distance(corner.pixel) > margin(own)
                && other.pixel_within(*ray, margin(other)).is_some()
        });
        let side = own.source.span() / 20.0;
        let chosen = spread(shared.collect(), search.count / 2, side, |it| it.1.pixel);
        let trial = |&(ray, corner): &(DVec3, Corner)| {
            Some(Trial {
                cameras: [from, to],
                moment: corner.moment,
                pixel: corner.pixel,
                found: Planes::new([own, other], ray, search.step)?.find(corner.moment, search),
            })
        };
        chosen.into_iter().filter_map(trial).collect::<Vec<_>>()
    };
    (pairs(cameras.len()).into_par_iter())
        .flat_map_iter(|[a, b]| [[a, b], [b, a]])
        .collect::<Vec<_>>()
        .into_par_iter()
        .flat_map_iter(between)
        .collect()
}

/// The matches of the trials that have one.
pub(super) fn found(trials: &[Trial]) -> Vec<Match> {
    trials.iter().filter_map(Trial::matched).collect()
}

/// How one camera shows the plane that touches the sphere at a ray.
struct Plane<'a> {
    camera: &'a Camera<'a>,
    origin: DVec2,
    /// The pixels that a step along each of the plane's axes moves.
    axes: DMat2,
}

impl Plane<'_> {
    /// A square of samples around the origin, row by row.
    fn samples(&self, moment: usize, side: usize) -> Vec<f32> {
        let step = self.axes.determinant().abs().sqrt();
        let sampler = self.camera.source.sampler(moment, step);
        let corner = self.origin - self.axes * DVec2::splat((side - 1) as f64 / 2.0);
        let mut samples = Vec::with_capacity(side * side);
        for y in 0..side {
            let start = corner + self.axes.y_axis * y as f64;
            samples.extend((0..side).map(|x| sampler.at(start + self.axes.x_axis * x as f64)));
        }
        samples
    }

    /// Whether a patch at `offset` steps from the origin lies within the picture.
    fn has_patch_at(&self, offset: DVec2) -> bool {
        let half = 0.4 * SIDE as f64;
        [[-half, -half], [half, -half], [-half, half], [half, half]]
            .map(|corner| self.origin + self.axes * (offset + DVec2::from(corner)))
            .iter()
            .all(|&pixel| self.camera.source.edge_distance(pixel) > 0.0)
    }
}

struct Planes<'a>([Plane<'a>; 2]);

impl<'a> Planes<'a> {
    /// The samples are `step` units apart in the camera that shows less detail at `ray`.
    fn new(cameras: [&'a Camera<'a>; 2], ray: DVec3, step: f64) -> Option<Self> {
        const NUDGE: f64 = 1e-4;
        let (across, down) = ray.any_orthonormal_pair();
        let plane = |camera: &'a Camera<'a>| {
            let origin = camera.pixel(ray)?;
            let slope = |way: DVec3| Some((camera.pixel(ray + way * NUDGE)? - origin) / NUDGE);
            let axes = DMat2::from_cols(slope(across)?, slope(down)?);
            Some(Plane {
                camera,
                origin,
                axes,
            })
        };
        let mut planes = [plane(cameras[0])?, plane(cameras[1])?];
        let radians = |it: &Plane| step * it.camera.unit / it.axes.determinant().abs().sqrt();
        let radians = radians(&planes[0]).max(radians(&planes[1]));
        for plane in &mut planes {
            plane.axes *= radians;
        }
        Some(Self(planes))
    }

    /// The pixel of the second camera that shows the first one's origin, if one place clearly fits best.
    fn find(&self, moment: usize, search: Search) -> Option<DVec2> {
        let ([own, other], reach) = (&self.0, search.reach);
        let side = 2 * reach + 1;
        let window = other.samples(moment, SIDE + 2 * reach);
        let scores = correlate(&own.samples(moment, SIDE), &window, side);
        let offset = |at: usize| DVec2::new((at % side) as f64, (at / side) as f64) - reach as f64;
        let best = (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]))?;
        let is_inside = offset(best).abs().max_element() < reach as f64;
        if scores[best] < search.correlation || !is_inside || !other.has_patch_at(offset(best)) {
            return None;
        }
        // Along an edge, or in a pattern that repeats, other places fit about as well.
        let rivals = (0..scores.len()).filter(|&at| offset(at).distance(offset(best)) > 3.0);
        let rival = rivals.map(|at| scores[at]).fold(0.0, f32::max);
        if 1.0 - rival < 1.3 * (1.0 - scores[best]) + 0.01 {
            return None;
        }
        let near = |x: usize, y: usize| f64::from(scores[best + y * side + x - side - 1]);
        let slope = DVec2::new(near(2, 1) - near(0, 1), near(1, 2) - near(1, 0)) / 2.0;
        let twist = (near(2, 2) + near(0, 0) - near(2, 0) - near(0, 2)) / 4.0;
        let curvature = DMat2::from_cols_array(&[
            near(2, 1) + near(0, 1) - 2.0 * near(1, 1),
            twist,
            twist,
            near(1, 2) + near(1, 0) - 2.0 * near(1, 1),
        ]);
        let to_peak = (curvature.determinant() > 0.0).then(|| curvature.inverse() * -slope)?;
        (to_peak.length() < 1.5).then(|| other.origin + other.axes * (offset(best) + to_peak))
    }
}

/// The normalised cross-correlation of `patch` at each of `side` by `side` places in `window`.
fn correlate(patch: &[f32], window: &[f32], side: usize) -> Vec<f32> {
    let (width, count) = (SIDE + side - 1, (SIDE * SIDE) as f32);
    let mean = patch.iter().sum::<f32>() / count;
    let patch: Vec<Vec4> = (patch.as_chunks().0.iter())
        .map(|&four| Vec4::from_array(four) - mean)
        .collect();
    let energy: f32 = patch.iter().map(|four| four.length_squared()).sum();
    let middle = window[window.len() / 2];
    let mut scores = vec![0.0; side * side];
    for x in 0..side {
        // The window's rows from this column on, and their sums, serve every place in the column.
        let strip: Vec<Vec4> = (window.chunks_exact(width))
            .flat_map(|row| row[x..x + SIDE].as_chunks().0)
            .map(|&four| Vec4::from_array(four) - middle)
            .collect();
        let (mut sum, mut squares) = (Vec4::ZERO, Vec4::ZERO);
        let mut totals = vec![(sum, squares)];
        for row in strip.chunks_exact(SIDE / 4) {
            for &four in row {
                (sum, squares) = (sum + four, squares + four * four);
            }
            totals.push((sum, squares));
        }
        for y in 0..side {
            let rows = strip[y * SIDE / 4..].as_chunks::<4>().0;
            let mut product = Vec4::ZERO;
            for (a, b) in rows.iter().zip(patch.as_chunks::<4>().0) {
                product += (a[0] * b[0] + a[1] * b[1]) + (a[2] * b[2] + a[3] * b[3]);
            }
            let sum = (totals[y + SIDE].0 - totals[y].0).element_sum();
            let squares = (totals[y + SIDE].1 - totals[y].1).element_sum();
            let spread = (squares - sum * sum / count).max(1.0);
            scores[y * side + x] = product.element_sum() / (energy.max(1.0) * spread).sqrt();
        }
    }
    scores
}
