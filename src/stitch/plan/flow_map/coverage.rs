//! Which cameras see each texel of the sphere, and how well.

use std::collections::BTreeSet;

use glam::DVec3;
use rayon::prelude::*;

use super::TEXELS;
use crate::stitch::plan::Scene;
use crate::stitch::plan::overlap::bits;
use crate::stitch::plan::sphere::{self, Level};

pub struct Coverage {
    /// By texel, then camera. Zero where the camera sees nothing.
    depths: Vec<f32>,
    count: usize,
}

impl Coverage {
    pub fn new(scene: &Scene) -> Self {
        let count = scene.rig.cameras.len();
        let mut depths = vec![0.0; TEXELS * count];
        (depths.par_chunks_mut(count).enumerate()).for_each(|(texel, depths)| {
            let ray = sphere::ray(texel);
            for &camera in &scene.present {
                if let Some(hit) = scene.rig.locate(camera, ray).filter(|hit| hit.edge > 0.0) {
                    depths[camera] = scene.depths[camera].at(hit) as f32;
                }
            }
        });
        Self { depths, count }
    }

    fn depths(&self, texel: usize) -> &[f32] {
        &self.depths[texel * self.count..][..self.count]
    }

    /// A bit for each camera that sees the texel.
    pub fn cameras(&self, texel: usize) -> u32 {
        (self.depths(texel).iter().rev()).fold(0, |all, depth| all << 1 | u32::from(*depth > 0.0))
    }

    /// The camera with the greatest depth.
    pub fn owner(&self, texel: usize) -> Option<usize> {
        let depths = self.depths(texel);
        (0..self.count)
            .filter(|it| depths[*it] > 0.0)
            .max_by(|a, b| depths[*a].total_cmp(&depths[*b]))
    }

    /// The texels at which two cameras meet at a geometric seam, each with those cameras in ascending order.
    pub fn seams(&self) -> impl Iterator<Item = (usize, [usize; 2])> {
        let shared = (0..TEXELS).filter(|texel| self.cameras(*texel).count_ones() > 1);
        shared.filter_map(|texel| {
            let own = self.owner(texel)?;
            let mut others = sphere::around(texel)
                .into_iter()
                .filter_map(|it| self.owner(it));
            let other = others.find(|other| *other != own)?;
            Some((texel, [own.min(other), own.max(other)]))
        })
    }

    pub fn neighbours(&self) -> Vec<[usize; 2]> {
        Vec::from_iter(BTreeSet::from_iter(self.seams().map(|(_, pair)| pair)))
    }

    /// The mean of the rays to the texels that pass `test`.
    pub fn centroid(test: impl Fn(usize) -> bool) -> DVec3 {
        let area =
            |texel: usize| f64::from(Level::FINEST.texel_area(texel / Level::FINEST.width()));
        let rays = (0..TEXELS)
            .filter(|it| test(*it))
            .map(|it| sphere::ray(it) * area(it));
        rays.sum::<DVec3>().normalize_or_zero()
    }

    /// The median angle that a source pixel spans in the overlaps. `None` if there are none.
    pub fn pixel_angle(&self, scene: &Scene) -> Option<f64> {
        const ANGLE: f64 = 1e-4;
        let shared = (0..TEXELS)
            .step_by(61)
            .filter(|it| self.cameras(*it).count_ones() > 1);
        let mut angles: Vec<f64> = shared
            .flat_map(|texel| bits(self.cameras(texel)).map(move |camera| (texel, camera)))
            .filter_map(|(texel, camera)| {
                let (camera, ray) = (&scene.rig.cameras[camera as usize], sphere::ray(texel));
                let (east, south) = ray.any_orthonormal_pair();
                let moved =
                    |by: DVec3| Some(camera.project(ray + by * ANGLE)? - camera.project(ray)?);
                Some(ANGLE / moved(east)?.perp_dot(moved(south)?).abs().sqrt())
            })
            .filter(|angle| angle.is_finite())
            .collect();
        angles.sort_by(f64::total_cmp);
        angles.get(angles.len() / 2).copied()
    }
}
