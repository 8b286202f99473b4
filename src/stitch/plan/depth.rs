//! Geometric seams and blending weights.
//!
//! A camera's *depth* at a ray is how far inside its picture the ray lands: the normalised distance to the
//! nearest border, crop or mask. It has nothing to do with distance in the scene.

use glam::DVec2;

use super::{Blend, PerPixel, TILE};
use crate::rounding::round_to_u32;
use crate::stitch::rig::{Camera, Hit, Shape};

/// Computes depths for one camera. The camera with the greatest depth owns a ray, which keeps seams as far as
/// possible from all borders and masks.
#[derive(Debug, Clone, Copy)]
pub struct Depth {
    centre: DVec2,
    half_size: DVec2,
}

impl Depth {
    pub fn of(camera: &Camera) -> Self {
        let frame = camera.calibrated_size.as_dvec2();
        let (min, max) = match camera.area.crop {
            Some(Shape::Rectangle { min, max }) => (min, max),
            Some(Shape::Circle { centre, radius }) => (centre - radius, centre + radius),
            _ => (DVec2::ZERO, frame),
        };
        let [from, to] = [min.max(camera.margin), max.min(frame - camera.margin)]
            .map(|at| camera.stored(at - 0.5));
        Self {
            centre: from.midpoint(to),
            half_size: ((to - from).abs() / 2.0).max(DVec2::ONE),
        }
    }

    /// About 1 in the middle of the picture, 0 at its border and negative beyond.
    pub fn at(&self, hit: Hit) -> f64 {
        // Widens each picture a little, so that rounding leaves no gap between two that only touch.
        const OVERLAP: f64 = 0.01;
        // Depth also falls with distance from the centre. Otherwise two level cameras would tie wherever the
        // top or bottom is their nearest border.
        let off_centre = hit.pixel.distance_squared(self.centre) / self.half_size.length_squared();
        (hit.edge + OVERLAP) * self.per_pixel() / (1.0 + 2.0 * off_centre.min(1.5))
    }

    /// Roughly the most that the depth changes from one source pixel to the next.
    pub(super) fn per_pixel(&self) -> f64 {
        1.0 / self.half_size.min_element()
    }
}

impl Blend {
    /// A camera's weight reaches zero where its depth is this much less than the greatest.
    pub fn fade_width(self) -> f32 {
        match self {
            Self::None => 0.0,
            Self::Feather => 0.25,
            Self::Multiband => 0.01,
        }
    }
}

/// Each camera's weight at each pixel. The weights add up to exactly 255 wherever any depth is positive.
pub fn weights(depths: &[PerPixel<f32>], blend: Blend) -> Vec<PerPixel<u8>> {
    let mut weights = vec![[[0; TILE]; TILE]; depths.len()];
    let mut shares = vec![[0.0; TILE]; depths.len()];
    for row in 0..TILE {
        let mut deepest = [0.0; TILE];
        for depth in depths {
            for x in 0..TILE {
                deepest[x] = larger(deepest[x], depth[row][x]);
            }
        }
        let mut total = [0.0; TILE];
        for (depth, running) in depths.iter().zip(&mut shares) {
            for x in 0..TILE {
                let depth = depth[row][x];
                total[x] += if blend == Blend::None {
                    f32::from(depth == deepest[x] && depth > 0.0 && total[x] == 0.0)
                } else {
                    larger(0.0, depth - larger(0.0, deepest[x] - blend.fade_width()))
                };
            }
            *running = total;
        }
        // Rounding the running sum, not each share, is what makes them add up.
        let scale = total.map(|total| 255.0 / larger(1e-30, total));
        let mut given = [0u8; TILE];
        for (running, weight) in shares.iter().zip(&mut weights) {
            for x in 0..TILE {
                let sum = round_to_u32(running[x] * scale[x]) as u8;
                weight[row][x] = sum - given[x];
                given[x] = sum;
            }
        }
    }
    weights
}

/// A camera's weights in the full mesh, which are above zero wherever its depth is.
pub fn fill_weights(depths: &PerPixel<f32>) -> PerPixel<u8> {
    let scale = 255.0 / Blend::Feather.fade_width();
    depths.map(|row| row.map(|depth| (depth * scale).ceil() as u8))
}

/// Compiles to one instruction. `f32::max` needs more, because of its rules for NaN.
#[inline(always)]
fn larger(known: f32, other: f32) -> f32 {
    if other > known { other } else { known }
}
