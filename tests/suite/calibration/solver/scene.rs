//! Pictures of a known scene through known cameras. The benchmarks use this file too.

use glam::{DVec2, DVec3, UVec2};
use gstnvcodec::testing::stitch::rig::{Projection, View, centre_of};
use gstnvcodec::testing::stitch::solver::{Input, Picture};
use rayon::prelude::*;

/// The brightness in each direction, from 0 to 255.
pub type Scene<'a> = &'a (dyn Fn(DVec3) -> f64 + Sync);

/// A random grey from 0 to 1 for each cell of a lattice.
pub fn cell_grey(point: DVec3) -> f64 {
    let cell = (point + 1000.3).as_u64vec3();
    fastrand::Rng::with_seed(cell.x << 40 | cell.y << 20 | cell.z).f64()
}

/// Blocks of random grey at three scales, whose edges do not tell which way is up.
pub fn speckle(ray: DVec3) -> f64 {
    let layers = [
        ray * 5.0,
        DVec3::new(ray.x + ray.y, ray.y - ray.z, ray.z + ray.x) * 8.0,
        DVec3::new(ray.x - ray.y, ray.y + ray.z, ray.z - ray.x + ray.y) * 19.0,
    ];
    30.0 + 60.0 * layers.map(cell_grey).iter().sum::<f64>()
}

/// A camera, as the view that it takes.
#[derive(Clone, Copy)]
pub struct Shot {
    pub view: View,
    /// Whether the frame is black outside the circle that touches its sides.
    pub has_circle: bool,
    /// What the pixel values are multiplied by.
    pub exposure: f64,
}

/// Cameras at these yaws, pitches and rolls, with exposures that differ.
pub fn shots(lens: Projection, size: [u32; 2], fov: f64, angles: &[[f64; 3]]) -> Vec<Shot> {
    let shot = |(&[yaw, pitch, roll], exposure): (&[f64; 3], f64)| Shot {
        view: View::new(lens, size.into(), fov).rotated(yaw, pitch, roll),
        has_circle: size[0] == size[1],
        exposure,
    };
    let exposures = [1.0, 0.7, 1.2].into_iter().cycle();
    angles.iter().zip(exposures).map(shot).collect()
}

impl Shot {
    /// A picture with noise of up to 6 levels either way, which differs with `seed`.
    pub fn picture(&self, scene: Scene, seed: u64) -> Picture {
        let size: UVec2 = self.view.size();
        let row = |y: u32| {
            let mut random = fastrand::Rng::with_seed(seed << 16 | u64::from(y));
            (0..size.x).map(move |x| {
                let pixel = DVec2::new(x.into(), y.into());
                let is_lit =
                    !self.has_circle || pixel.distance(centre_of(size)) < f64::from(size.x) / 2.0;
                let ray = self.view.ray(pixel.x, pixel.y).filter(|_| is_lit);
                let value = ray.map_or(8.0, |ray| scene(ray) * self.exposure);
                (value + 6.0 * (random.f64() - random.f64())).round() as u8
            })
        };
        let luma = (0..size.y).into_par_iter().flat_map_iter(row).collect();
        Picture { size, luma }
    }
}

pub fn input(name: &str, pictures: Vec<Picture>) -> Input {
    Input {
        name: name.into(),
        size: pictures[0].size,
        pictures,
    }
}

/// One picture from each camera. They are called `camera0`, `camera1` and so on.
pub fn inputs(shots: &[Shot], scene: Scene) -> Vec<Input> {
    let one = |(index, shot): (usize, &Shot)| {
        input(
            &format!("camera{index}"),
            vec![shot.picture(scene, index as u64)],
        )
    };
    shots.iter().enumerate().map(one).collect()
}
