//! Which points of a lattice over a projection's plane any camera sees.

use std::f64::consts::PI;

use glam::{DVec2, DVec3};
use rayon::prelude::*;

use super::plane::{Projection, Rectangle};
use crate::stitch::solver::model::Camera;

const COLUMNS: usize = 400;
const ROWS: usize = 240;

pub(super) struct Seen {
    projection: Projection,
    area: Rectangle,
    /// The solid angle of each point's cell, or 0 if no camera sees it.
    rows: Vec<Vec<f64>>,
}

impl Seen {
    pub fn sphere(cameras: &[Camera]) -> Self {
        Self::new(cameras, Projection::Equirectangular, Rectangle::SPHERE)
    }

    pub fn new(cameras: &[Camera], projection: Projection, area: Rectangle) -> Self {
        let mut seen = Self {
            projection,
            area,
            rows: Vec::new(),
        };
        let row = |y: usize| {
            // The camera that saw one point most likely sees the next.
            let mut last = 0;
            let mut weight = |x: usize| {
                let ray = projection.ray(seen.point(x, y))?;
                let sees = |&it: &usize| cameras[it].pixel_within(ray, 1.0).is_some();
                last = (last..cameras.len()).chain(0..last).find(sees)?;
                Some(seen.solid_angle(ray))
            };
            (0..COLUMNS).map(|x| weight(x).unwrap_or(0.0)).collect()
        };
        seen.rows = (0..ROWS).into_par_iter().map(row).collect();
        seen
    }

    fn cell(&self) -> DVec2 {
        self.area.sides() / DVec2::new(COLUMNS as f64, ROWS as f64)
    }

    fn point(&self, x: usize, y: usize) -> DVec2 {
        self.area.min + (DVec2::new(x as f64, y as f64) + 0.5) * self.cell()
    }

    /// That of the cell that shows `ray`.
    fn solid_angle(&self, ray: DVec3) -> f64 {
        let density = match self.projection {
            Projection::Equirectangular => ray.x.hypot(ray.z),
            Projection::Cylindrical => ray.x.hypot(ray.z).powi(3),
            Projection::Rectilinear => ray.z.powi(3),
            Projection::Stereographic => (1.0 + ray.z).powi(2) / 4.0,
            Projection::Fisheye => {
                let angle = ray.z.clamp(-1.0, 1.0).acos().max(1e-6);
                angle.sin() / angle
            }
        };
        density * self.cell().element_product()
    }

    /// The ray and the solid angle of each point that is seen.
    fn rays(&self) -> impl Iterator<Item = (DVec3, f64)> {
        let cells = (0..ROWS).flat_map(|y| (0..COLUMNS).map(move |x| (x, y)));
        (cells.filter(|&(x, y)| self.rows[y][x] > 0.0))
            .filter_map(|(x, y)| Some((self.projection.ray(self.point(x, y))?, self.rows[y][x])))
    }

    fn total(&self) -> f64 {
        self.rows.iter().flatten().sum()
    }

    pub fn share_of_sphere(&self) -> f64 {
        match self.rows.iter().flatten().all(|&it| it > 0.0) {
            true => 1.0,
            false => self.total() / (4.0 * PI),
        }
    }

    /// The share of what is seen that a rectangle of any projection shows.
    pub fn share_in(&self, projection: Projection, area: Rectangle) -> f64 {
        let is_shown = |ray| projection.point(ray).is_some_and(|it| area.contains(it));
        let shown = self.rays().filter(|(ray, _)| is_shown(*ray));
        shown.map(|(_, weight)| weight).sum::<f64>() / self.total()
    }

    /// The mean direction of what is seen.
    pub fn centroid(&self) -> DVec3 {
        let sum: DVec3 = self.rays().map(|(ray, weight)| ray * weight).sum();
        sum.normalize_or(DVec3::Z)
    }

    /// The tallest band of the sphere that is filled all round, unless it shows much less than the largest
    /// rectangle.
    pub fn ring(&self) -> Option<Rectangle> {
        let is_full: Vec<bool> = self.rows.iter().map(|row| !row.contains(&0.0)).collect();
        let (top, rows) = longest_run(&is_full).filter(|(_, rows)| *rows > 4)?;
        // A notch between two pictures can reach between the points of the outermost rows.
        let band = Rectangle {
            min: self.point(0, top + 1).with_x(-PI),
            max: self.point(0, top + rows - 2).with_x(PI),
        };
        let share = |area| self.share_in(self.projection, area);
        (share(band) > 0.5 * share(self.largest_rectangle()?)).then_some(band)
    }

    /// The middle of the widest range of yaw in which the least of the sphere is seen.
    pub fn emptiest_yaw(&self) -> f64 {
        let count = |x: usize| (self.rows.iter().filter(|row| row[x % COLUMNS] > 0.0)).count();
        let least = (0..COLUMNS).map(count).min();
        let is_least: Vec<bool> = (0..2 * COLUMNS).map(|x| Some(count(x)) == least).collect();
        let (start, length) = longest_run(&is_least).unwrap_or_default();
        self.point((start + length / 2) % COLUMNS, 0).x
    }

    /// The filled rectangle that shows most of the scene. Its size on the plane does not count, as that
    /// would favour the places that the projection stretches.
    pub fn largest_rectangle(&self) -> Option<Rectangle> {
        let sums = self.summed_area_table();
        // How many points are seen in each column, from the present row upwards. The last stays 0.
        let mut heights = vec![0; COLUMNS + 1];
        let mut best = (0.0, [0; 4]);
        for (y, row) in self.rows.iter().enumerate() {
            for (height, &weight) in heights.iter_mut().zip(row) {
                *height = if weight > 0.0 { *height + 1 } else { 0 };
            }
            // The first column and the height of each rectangle that may still grow to the right.
            let mut open: Vec<(usize, usize)> = Vec::new();
            for (x, &height) in heights.iter().enumerate() {
                let mut start = x;
                while let Some((left, taller)) = open.pop_if(|it| it.1 > height) {
                    let (above, below) = (&sums[y + 1 - taller], &sums[y + 1]);
                    let shown = below[x] - below[left] - above[x] + above[left];
                    if shown > best.0 {
                        best = (shown, [left, x - 1, y + 1 - taller, y]);
                    }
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

    /// Entry `[y][x]` is the sum over the first y rows and x columns.
    fn summed_area_table(&self) -> Vec<Vec<f64>> {
        let mut sums = vec![vec![0.0; COLUMNS + 1]; ROWS + 1];
        for (y, row) in self.rows.iter().enumerate() {
            let mut along = 0.0;
            for (x, weight) in row.iter().enumerate() {
                along += weight;
                sums[y + 1][x + 1] = sums[y][x + 1] + along;
            }
        }
        sums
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
