//! Which way is down, to judge by the texture and the light of a scene.
//!
//! Perspective flattens the ground and the clouds towards the horizon, so the texture there is level even if
//! the horizon itself is hidden. Elsewhere most texture is either level or upright.

use glam::{DVec2, DVec3};
use rayon::prelude::*;

use super::directions_of_sphere;
use crate::stitch::solver::model::Camera;
use crate::stitch::solver::select::quantile;
use crate::stitch::solver::texture::Tensor;

const PATCHES: usize = 6000;
/// The side of a patch in samples, and the angle between them.
const SIDE: usize = 12;
const STEP: f64 = 0.3f64.to_radians();
/// The share of the sphere from which the scene is seen all round. In less of it, a hillside or a wall more
/// easily passes for the horizon, and the brightest place need not be the sky.
const ALL_ROUND: f64 = 0.7;

/// A small square of the scene. It is drawn on the sphere, so that no lens stretches it.
struct Patch {
    ray: DVec3,
    /// The direction in which the brightness changes most.
    gradient: DVec3,
    /// From 0 if it is smooth or changes alike in all directions, to 1 for stripes.
    coherence: f64,
    brightness: f64,
}

impl Patch {
    fn new(camera: &Camera, ray: DVec3, moment: usize) -> Option<Self> {
        let (axes, middle) = (ray.any_orthonormal_pair(), camera.pixel(ray)?);
        let step = |axis: DVec3| Some(camera.pixel(ray + axis * STEP)? - middle);
        let (across, down) = (step(axes.0)?, step(axes.1)?);
        let sampler = (camera.source).sampler(moment, across.perp_dot(down).abs().sqrt());
        let corner = middle - (across + down) * (SIDE - 1) as f64 / 2.0;
        let rows: [[f32; SIDE]; SIDE] = std::array::from_fn(|y| {
            std::array::from_fn(|x| sampler.at(corner + across * x as f64 + down * y as f64))
        });
        let gradients = (rows.windows(3)).flat_map(|it| Tensor::along(&it[0], &it[1], &it[2]));
        let tensor = Tensor::mean(gradients.sum(), (SIDE - 2) * (SIDE - 2));
        let [weak, strong] = tensor.strengths();
        let DVec2 { x, y } = tensor.gradient();
        Some(Self {
            ray,
            gradient: axes.0 * x + axes.1 * y,
            // The constant keeps noise from counting.
            coherence: ((strong - weak) / (strong + weak + 2.0)).into(),
            brightness: rows.as_flattened().iter().sum::<f32>().into(),
        })
    }
}

/// How a horizon divides the scene. Both are sums over the patches, divided by the root of their number.
pub(super) struct Layout {
    /// How much brighter than the mean the scene is above it.
    pub light_above: f64,
    /// How much striped texture lies along it, in any direction. Any horizon drawn through stripes gains some
    /// alignment from them, and this offsets that.
    pub stripes_at_horizon: f64,
}

pub(super) struct Surroundings {
    patches: Vec<Patch>,
    /// The mean ray of the brightest places, which are most often the sky or lamps.
    pub light: DVec3,
    pub is_all_round: bool,
}

impl Surroundings {
    pub fn new(cameras: &[Camera]) -> Self {
        let with_camera = |ray: DVec3| {
            let depths = cameras.iter().filter_map(|camera| {
                let pixel = camera.pixel_within(ray, 15.0 * camera.unit)?;
                Some((camera.source.edge_distance(pixel), camera))
            });
            Some((depths.max_by(|a, b| a.0.total_cmp(&b.0))?.1, ray))
        };
        let rays = directions_of_sphere(PATCHES).into_par_iter();
        let seen: Vec<_> = rays.filter_map(with_camera).collect();
        let is_all_round = seen.len() as f64 >= ALL_ROUND * PATCHES as f64;
        let patch = |(index, (camera, ray)): (usize, (&Camera, DVec3))| {
            Patch::new(camera, ray, index % camera.source.moments.len())
        };
        let mut patches: Vec<_> = seen.into_par_iter().enumerate().filter_map(patch).collect();
        let bright = quantile(patches.iter().map(|it| it.brightness), 0.97);
        let lights = || patches.iter().filter(|it| it.brightness >= bright);
        let light = lights().map(|it| it.ray).sum::<DVec3>() / lights().count().max(1) as f64;
        patches.retain(|it| it.coherence > 0.1);
        Self {
            patches,
            light,
            is_all_round,
        }
    }

    /// How well the texture suits the horizon of `down`, in standard deviations of what random texture gives.
    pub fn alignment(&self, down: DVec3) -> f64 {
        self.alignments(down).element_sum()
    }

    /// The part of [`Self::alignment`] that comes from level or upright texture at any height.
    pub fn level_or_upright(&self, down: DVec3) -> f64 {
        self.alignments(down).y
    }

    pub fn layout(&self, down: DVec3) -> Layout {
        /// The sines of the angles from the horizon within which a patch is at it, and is partly above it.
        const BAND: f64 = 0.2;
        const FADE: f64 = 1.0 / 16.0;
        let count = self.patches.len() as f64;
        let mean = self.patches.iter().map(|it| it.brightness).sum::<f64>() / count;
        let (mut light, mut stripes) = (0.0, 0.0);
        for patch in &self.patches {
            let depth = patch.ray.dot(down);
            light += (0.5 - 0.5 * depth / FADE).clamp(0.0, 1.0) * (patch.brightness / mean - 1.0);
            stripes += patch.coherence * (1.0 - (depth / BAND).powi(2)).max(0.0).powi(2);
        }
        // The constant keeps a few patches from counting for much.
        let deviation = (count + 20.0).sqrt();
        Layout {
            light_above: light / deviation,
            stripes_at_horizon: stripes / deviation,
        }
    }

    fn alignments(&self, down: DVec3) -> DVec2 {
        /// The sine of the angle from the horizon up to which texture is expected to be level.
        const BAND: f64 = 0.33;
        // The first of each pair is for level texture, and the second for texture that is level or upright.
        let (mut sums, mut variances) = (DVec2::ZERO, DVec2::ONE);
        for patch in &self.patches {
            let height = patch.ray.dot(down).powi(2);
            let off_pole = (1.0 - height).max(1e-3);
            // The cosine of twice the angle between the gradient and the vertical.
            let level = 2.0 * patch.gradient.dot(down).powi(2) / off_pole - 1.0;
            let near_horizon = (1.0 - height / (BAND * BAND)).max(0.0).powi(2);
            let weights = DVec2::new(
                near_horizon * patch.coherence,
                (off_pole * patch.coherence).powi(2),
            );
            sums += weights * DVec2::new(level, 2.0 * level * level - 1.0);
            variances += weights * weights / 2.0;
        }
        sums / variances.map(f64::sqrt)
    }
}
