//! Which cameras see each texel of the sphere, and where they meet.

use std::collections::BTreeMap;

use glam::DVec3;
use rayon::prelude::*;

use super::TEXELS;
use crate::stitch::plan::Scene;
use crate::stitch::plan::sphere::{self, Level};

pub struct Coverage {
    pub texels: Vec<Texel>,
    /// The rays along each geometric seam, by its cameras in ascending order.
    pub seams: BTreeMap<[usize; 2], Vec<DVec3>>,
}

pub struct Texel {
    pub ray: DVec3,
    /// A bit for each camera that sees it.
    pub cameras: u32,
    /// The camera with the greatest depth.
    pub owner: Option<usize>,
}

impl Texel {
    fn new(scene: &Scene, ray: DVec3) -> Self {
        let (mut cameras, mut owner, mut greatest) = (0, None, 0.0);
        for &camera in &scene.present {
            if let Some(hit) = scene.rig.locate(camera, ray).filter(|hit| hit.edge > 0.0) {
                cameras |= 1 << camera;
                let depth = scene.depths[camera].at(hit);
                if depth > greatest {
                    (owner, greatest) = (Some(camera), depth);
                }
            }
        }
        Self {
            ray,
            cameras,
            owner,
        }
    }

    pub fn is_seen_by(&self, camera: usize) -> bool {
        self.cameras >> camera & 1 != 0
    }

    pub fn is_shared(&self) -> bool {
        self.cameras.count_ones() > 1
    }
}

impl Coverage {
    pub fn new(scene: &Scene) -> Self {
        let texel = |index| Texel::new(scene, sphere::ray(index));
        let texels: Vec<_> = (0..TEXELS).into_par_iter().map(texel).collect();
        let mut seams = BTreeMap::<_, Vec<_>>::new();
        for (index, texel) in texels.iter().enumerate().filter(|it| it.1.is_shared()) {
            let others = sphere::around(index).map(|it| texels[it].owner);
            let other = others
                .into_iter()
                .flatten()
                .find(|it| Some(*it) != texel.owner);
            if let Some((own, other)) = texel.owner.zip(other) {
                seams
                    .entry([own.min(other), own.max(other)])
                    .or_default()
                    .push(texel.ray);
            }
        }
        Self { texels, seams }
    }

    /// The direction of the middle of the texels that pass `test`.
    pub fn centroid(&self, test: impl Fn(&Texel) -> bool) -> DVec3 {
        let rows = self.texels.chunks(Level::FINEST.width()).enumerate();
        let sums = rows.map(|(row, texels)| {
            let sum: DVec3 = texels.iter().filter(|it| test(it)).map(|it| it.ray).sum();
            sum * f64::from(Level::FINEST.texel_area(row))
        });
        sums.sum::<DVec3>().normalize_or_zero()
    }

    /// The median angle that a source pixel spans on the seams. `None` if there are none.
    pub fn pixel_angle(&self, scene: &Scene) -> Option<f64> {
        const ANGLE: f64 = 1e-4;
        let angle = |camera: usize, ray: DVec3| {
            let (camera, (east, south)) = (&scene.rig.cameras[camera], ray.any_orthonormal_pair());
            let moved = |by: DVec3| Some(camera.project(ray + by * ANGLE)? - camera.project(ray)?);
            Some(ANGLE / moved(east)?.perp_dot(moved(south)?).abs().sqrt())
        };
        let mut angles: Vec<f64> = (self.seams.iter())
            .flat_map(|(cameras, rays)| {
                rays.iter()
                    .flat_map(|ray| cameras.map(|it| angle(it, *ray)))
            })
            .flatten()
            .filter(|angle| angle.is_finite())
            .collect();
        angles.sort_by(f64::total_cmp);
        angles.get(angles.len() / 2).copied()
    }
}
