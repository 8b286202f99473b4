//! How much of the sphere a rig covers, and the inverse of a camera's projection. Both try rays spread evenly
//! over the sphere.

use std::f64::consts::PI;

use glam::{DMat2, DVec2, DVec3};
use rayon::prelude::*;

use super::{Camera, Rig};

/// Which cameras see each of many directions, spread evenly over the sphere.
pub struct Coverage {
    /// One bit for each camera.
    seen_by: Vec<u32>,
}

impl Coverage {
    const DIRECTIONS: u32 = 100_000;

    pub fn of(rig: &Rig) -> Self {
        let seen_by = (0..Self::DIRECTIONS).into_par_iter().map(|index| {
            let ray = spread_ray(index, Self::DIRECTIONS);
            (0..rig.cameras.len())
                .filter(|&camera| rig.locate(camera, ray).is_some_and(|hit| hit.edge > 0.0))
                .fold(0, |bits, camera| bits | 1 << camera)
        });
        Self {
            seen_by: seen_by.collect(),
        }
    }

    /// The share of the sphere that at least `count` cameras see.
    pub fn by_at_least(&self, count: u32) -> f64 {
        self.share(|bits| bits.count_ones() >= count)
    }

    /// The share of the sphere that all of `cameras` see.
    pub fn by_all(&self, cameras: &[usize]) -> f64 {
        self.share(|bits| cameras.iter().all(|camera| bits >> camera & 1 == 1))
    }

    fn share(&self, counts: impl Fn(u32) -> bool) -> f64 {
        self.seen_by.iter().filter(|&&bits| counts(bits)).count() as f64 / self.seen_by.len() as f64
    }
}

/// One of `count` points of a Fibonacci lattice.
fn spread_ray(index: u32, count: u32) -> DVec3 {
    let height = (f64::from(index) + 0.5) / f64::from(count) * 2.0 - 1.0;
    let around = DVec2::from_angle(f64::from(index) * PI * (3.0 - 5f64.sqrt()))
        * (1.0 - height * height).sqrt();
    DVec3::new(around.x, height, around.y)
}

impl Camera {
    /// The ray that lands on `pixel`, by Newton's method from the nearest of some trial rays.
    pub fn unproject(&self, pixel: DVec2) -> Option<DVec3> {
        const TRIALS: u32 = 500;
        let miss = |ray: DVec3| Some(self.project(ray)? - pixel);
        let (ray, _) = (0..TRIALS)
            .map(|index| spread_ray(index, TRIALS))
            .filter_map(|ray| Some((ray, miss(ray)?.length())))
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        self.unproject_from(ray, pixel)
    }

    /// The same from a ray that lands near `pixel`, which is much quicker.
    pub fn unproject_from(&self, mut ray: DVec3, pixel: DVec2) -> Option<DVec3> {
        const NUDGE: f64 = 1e-6;
        const LONGEST_STEP: f64 = 0.1;
        let miss = |ray: DVec3| Some(self.project(ray)? - pixel);
        for _ in 0..40 {
            let here = miss(ray)?;
            if here.length() < 1e-6 {
                return Some(ray);
            }
            let (across, along) = ray.any_orthonormal_pair();
            let slope = |way: DVec3| Some((miss(ray + way * NUDGE)? - here) / NUDGE);
            let step = (DMat2::from_cols(slope(across)?, slope(along)?).inverse() * here)
                .clamp_length_max(LONGEST_STEP);
            ray = (ray - across * step.x - along * step.y).try_normalize()?;
        }
        None
    }
}
