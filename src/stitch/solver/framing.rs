//! Chooses the projection, size and crop of the panorama from what the cameras cover.

use std::f64::consts::{PI, TAU};

use glam::{DQuat, DVec2, DVec3, UVec2};
use rayon::prelude::*;

use super::model::{Camera, Model};
use super::select::quantile;
use super::{Hints, Input};
use crate::stitch::calibration::Canvas;
use crate::stitch::rig::{MAX_SIDE, Projection, View};

/// The share of the sphere from which a rig gives a whole sphere, and not a crop.
const WHOLE: f64 = 0.98;
/// The most degrees from the middle that are shown flat, and from the horizon on a cylinder.
const MAX_FLAT: f64 = 48.0;
const MAX_CYLINDER: f64 = 56.0;

pub(super) struct Framing {
    pub canvas: Canvas,
    pub is_sphere: bool,
    /// The share of the sphere that the cameras see.
    pub coverage: f64,
}

/// A rectangle on the plane of a projection with focal length 1.
#[derive(Debug, Clone, Copy)]
struct Rectangle {
    min: DVec2,
    max: DVec2,
}

/// Also turns a rig that does not see all round until its panorama is centred. `None` if the cameras fill
/// no rectangle.
pub(super) fn frame(model: &mut Model, inputs: &[Input], hints: &Hints) -> Option<Framing> {
    let in_frames = |it: &Camera| {
        it.focal * f64::from(inputs[it.source.input].size.y) / f64::from(it.source.size.y)
    };
    let focal = quantile(model.cameras().iter().map(in_frames), 0.5);
    let sphere = Rectangle {
        min: DVec2::new(-PI, -PI / 2.0),
        max: DVec2::new(PI, PI / 2.0),
    };
    let seen = Seen::new(model, Projection::Equirectangular, sphere);
    let coverage = seen.share_of_sphere();
    let framing = |projection, filled, is_sphere| Framing {
        canvas: canvas(projection, filled, focal, hints, is_sphere),
        is_sphere,
        coverage,
    };
    if coverage >= WHOLE {
        return Some(framing(Projection::Equirectangular, sphere, true));
    }
    let ring = seen.ring();
    if ring.is_none() {
        model.turn(DQuat::from_rotation_y(PI - seen.emptiest_yaw()));
    }
    let filled_in = |model: &Model, projection| {
        Seen::new(model, projection, extent(&model.cameras(), projection)).largest_rectangle()
    };
    let mut angles = ring.or_else(|| filled_in(model, Projection::Equirectangular))?;
    let middle = angles.min.x.midpoint(angles.max.x);
    model.turn(DQuat::from_rotation_y(-middle));
    (angles.min.x, angles.max.x) = (angles.min.x - middle, angles.max.x - middle);
    let reach = angles.min.abs().max(angles.max.abs()) * 180.0 / PI;
    Some(if reach.max_element() <= MAX_FLAT {
        let flat = Projection::Rectilinear;
        framing(flat, filled_in(model, flat)?, false)
    } else if reach.y <= MAX_CYLINDER {
        (angles.min.y, angles.max.y) = (angles.min.y.tan(), angles.max.y.tan());
        framing(Projection::Cylindrical, angles, false)
    } else {
        framing(Projection::Equirectangular, angles, false)
    })
}

/// A rectangle that holds the cameras' pictures, within what `projection` shows well.
fn extent(cameras: &[Camera], projection: Projection) -> Rectangle {
    let (mut min, mut max) = (DVec2::INFINITY, DVec2::NEG_INFINITY);
    for camera in cameras {
        let [from, to] = camera.source.bounds();
        let steps = (0..33 * 33).map(|it| DVec2::new((it % 33).into(), (it / 33).into()) / 32.0);
        let pixels = steps.map(|share| from + (to - from) * share);
        let pixels = pixels.filter(|&it| camera.source.edge_distance(it) > -camera.unit);
        for ray in pixels.filter_map(|pixel| camera.ray(pixel)) {
            let point = match projection {
                Projection::Rectilinear => {
                    (ray.truncate() / ray.z.max(1e-3)).clamp(DVec2::splat(-1.5), DVec2::splat(1.5))
                }
                _ => DVec2::new(ray.x.atan2(ray.z), ray.y.clamp(-1.0, 1.0).asin()),
            };
            (min, max) = (min.min(point), max.max(point));
        }
    }
    Rectangle { min, max }
}

/// Which points of a lattice over a rectangle any camera sees.
struct Seen {
    area: Rectangle,
    rows: Vec<Vec<bool>>,
}

impl Seen {
    const SIZE: [usize; 2] = [400, 240];

    fn new(model: &Model, projection: Projection, area: Rectangle) -> Self {
        let (cameras, [width, height]) = (model.cameras(), Self::SIZE);
        let mut seen = Self {
            area,
            rows: Vec::new(),
        };
        let row = |y: usize| {
            // The camera that saw one point most likely sees the next.
            let mut last = 0;
            let is_seen = |x: usize| {
                let point = seen.point(x, y);
                let ray = match projection {
                    Projection::Rectilinear => point.extend(1.0),
                    _ => DVec3::new(point.x.sin(), point.y.tan(), point.x.cos()),
                };
                let sees = |&it: &usize| cameras[it].pixel_within(ray, 1.0).is_some();
                let found = (last..cameras.len()).chain(0..last).find(sees);
                last = found.unwrap_or(last);
                found.is_some()
            };
            (0..width).map(is_seen).collect()
        };
        seen.rows = (0..height).into_par_iter().map(row).collect();
        seen
    }

    fn point(&self, x: usize, y: usize) -> DVec2 {
        let share =
            (DVec2::new(x as f64, y as f64) + 0.5) / DVec2::from(Self::SIZE.map(|it| it as f64));
        self.area.min + (self.area.max - self.area.min) * share
    }

    fn share_of_sphere(&self) -> f64 {
        let (mut seen, mut all) = (0.0, 0.0);
        for (y, row) in self.rows.iter().enumerate() {
            let weight = self.point(0, y).y.cos();
            seen += weight * row.iter().filter(|&&it| it).count() as f64;
            all += weight * row.len() as f64;
        }
        seen / all
    }

    /// The tallest band that is filled all round, unless it is much smaller than the largest rectangle.
    fn ring(&self) -> Option<Rectangle> {
        let is_full: Vec<bool> = (self.rows.iter().map(|row| !row.contains(&false))).collect();
        let (top, rows) = longest_run(&is_full).filter(|(_, rows)| *rows > 4)?;
        // A notch between two pictures can reach between the points of the outermost rows.
        let band = Rectangle {
            min: self.point(0, top + 1).with_x(-PI),
            max: self.point(0, top + rows - 2).with_x(PI),
        };
        let area = |it: Rectangle| (it.max - it.min).element_product();
        (area(band) > 0.5 * area(self.largest_rectangle()?)).then_some(band)
    }

    /// The middle of the widest range of yaw in which the least is seen.
    fn emptiest_yaw(&self) -> f64 {
        let [width, _] = Self::SIZE;
        let count = |x: usize| self.rows.iter().filter(|row| row[x % width]).count();
        let least = (0..width).map(count).min();
        let is_least: Vec<bool> = (0..2 * width).map(|x| Some(count(x)) == least).collect();
        let (start, length) = longest_run(&is_least).unwrap_or_default();
        self.point((start + length / 2) % width, 0).x
    }

    fn largest_rectangle(&self) -> Option<Rectangle> {
        // How many points are seen in each column, from the present row upwards. The last stays 0.
        let mut heights = vec![0; Self::SIZE[0] + 1];
        let mut best = (0, [0; 4]);
        for (y, row) in self.rows.iter().enumerate() {
            for (height, &is_seen) in heights.iter_mut().zip(row) {
                *height = if is_seen { *height + 1 } else { 0 };
            }
            // The first column and the height of each rectangle that may still grow to the right.
            let mut open: Vec<(usize, usize)> = Vec::new();
            for (x, &height) in heights.iter().enumerate() {
                let mut start = x;
                while let Some((left, taller)) = open.pop_if(|it| it.1 > height) {
                    best = best.max(((x - left) * taller, [left, x - 1, y + 1 - taller, y]));
                    start = left;
                }
                open.push((start, height));
            }
        }
        let (_, [left, right, top, bottom]) = best;
        (right > left + 4 && bottom > top + 4).then(|| Rectangle {
            min: self.point(left + 1, top + 1),
            max: self.point(right - 1, bottom - 1),
        })
    }
}

/// The start and the length of the longest run of `true`.
fn longest_run(values: &[bool]) -> Option<(usize, usize)> {
    let runs = values.split(|it| !it).scan(0, |start, run| {
        *start += run.len() + 1;
        Some((*start - run.len() - 1, run.len()))
    });
    runs.max_by_key(|run| run.1).filter(|run| run.1 > 0)
}

/// The smallest canvas that holds `filled`, cropped to it. Both sides of the crop are even, as encoders need.
fn canvas(
    projection: Projection,
    filled: Rectangle,
    focal: f64,
    hints: &Hints,
    is_sphere: bool,
) -> Canvas {
    let sides = filled.max - filled.min;
    let largest = f64::from(hints.max_side.unwrap_or(MAX_SIDE).min(MAX_SIDE));
    let natural = (sides.x * focal.min(largest / sides.max_element())) as u32;
    let width = hints.width.unwrap_or(natural / 4 * 4).max(4);
    let scale = f64::from(width) / sides.x;
    let height = match is_sphere {
        true => (width / 2).next_multiple_of(2),
        false => ((sides.y * scale) as u32 / 2 * 2).max(2),
    };
    let size = UVec2::new(width, height);
    let offset = (filled.min.midpoint(filled.max) * scale).round().as_ivec2();
    let whole = size + 2 * offset.abs().as_uvec2();
    let origin = (offset.abs() + offset).as_uvec2();
    let span = f64::from(whole.x) / scale;
    let fov = match projection {
        Projection::Rectilinear => 2.0 * (span / 2.0).atan(),
        _ => span.min(TAU),
    };
    let fov = (fov.to_degrees() * 1e3).round() / 1e3;
    Canvas::of(&View::new(projection, whole, fov).cropped(origin, size))
}
