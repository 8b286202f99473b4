//! Reads pictures of the sphere at the pixels of a strip: the shifts of the flow, and multiband corrections.
//!
//! A texel is usually several pixels wide, so a square of pixels lies within a *window* of a few texels. Each of
//! those is loaded once, and all pixels of the square are interpolated from them with vectors.

use std::ops::Index;

use glam::{IVec2, Vec2, Vec4};

use super::sample::{Sites, clamp_to};
use super::strip::{PIXELS, ROWS, read_field};
use crate::rounding::round_to_u32;
use crate::stitch::plan::sphere::{Level, Texel};
use crate::stitch::plan::{Field, Mesh, TILE};

/// The side of a square, in pixels.
const SIDE: usize = ROWS;
const SQUARES: usize = TILE / SIDE;
const AREA: usize = SIDE * SIDE;
/// The sides of the two sizes of window, in texels.
const SMALL: usize = 3;
const LARGE: usize = 4;

/// Where the pixels of a strip lie on the sphere.
pub struct SphereSites {
    sites: Sites<PIXELS>,
    /// The side that the strip's windows need.
    side: usize,
    squares: [Square; SQUARES],
}

#[derive(Clone, Copy)]
struct Square {
    /// The first texel of its window.
    origin: IVec2,
    /// By axis, gap between the window's texels, and pixel: the part of that gap which lies before the pixel.
    parts: [[[f32; AREA]; LARGE - 1]; 2],
}

impl SphereSites {
    pub fn new() -> Self {
        let square = Square {
            origin: IVec2::ZERO,
            parts: [[[0.0; _]; _]; _],
        };
        Self {
            sites: Sites::default(),
            side: 0,
            squares: [square; _],
        }
    }

    /// Moves to the strip of `tile` that starts at row `top`.
    #[inline(always)]
    pub fn locate(&mut self, mesh: &Mesh, tile: usize, top: usize) {
        self.side = SMALL;
        for (axis, field) in [Field::X, Field::Y].into_iter().enumerate() {
            let places = if axis == 0 {
                &mut self.sites.x
            } else {
                &mut self.sites.y
            };
            read_field(mesh, &mesh.spheres[tile], field, top, places);
            for (index, square) in self.squares.iter_mut().enumerate() {
                if self.side > LARGE {
                    continue;
                }
                let mut own = [0.0; AREA];
                for (own, row) in own
                    .as_chunks_mut::<SIDE>()
                    .0
                    .iter_mut()
                    .zip(places.as_chunks::<TILE>().0)
                {
                    *own = row.as_chunks().0[index];
                }
                let [first, last] = texels_around(&own);
                (square.origin[axis], self.side) =
                    (first, self.side.max((last - first + 1) as usize));
                for (pixel, place) in own.iter().enumerate() {
                    for gap in 0..LARGE - 1 {
                        square.parts[axis][gap][pixel] =
                            clamp_to(place - (first + gap as i32) as f32, 1.0);
                    }
                }
            }
        }
    }

    /// Adds a camera's `shifts` to its source positions.
    #[inline(always)]
    pub fn shift(&self, shifts: &[Vec2], Sites { x, y }: &mut Sites<PIXELS>) {
        self.add(shifts, [x, y]);
    }

    /// Interpolates the first `N` components of `texels` bilinearly, and adds them to `sums`.
    #[inline(always)]
    pub fn add<T, const N: usize>(&self, texels: &[T], mut sums: [&mut [f32; PIXELS]; N])
    where
        T: Texel + Index<usize, Output = f32>,
    {
        match self.side {
            SMALL => self.add_windows::<T, N, SMALL>(texels, sums),
            LARGE => self.add_windows::<T, N, LARGE>(texels, sums),
            _ => {
                Level::FINEST.sample_each(texels, [&self.sites.x, &self.sites.y], |pixel, value| {
                    for (component, sums) in sums.iter_mut().enumerate() {
                        sums[pixel] += value[component];
                    }
                })
            }
        }
    }

    #[inline(always)]
    fn add_windows<T, const N: usize, const WINDOW: usize>(
        &self,
        texels: &[T],
        mut sums: [&mut [f32; PIXELS]; N],
    ) where
        T: Texel + Index<usize, Output = f32>,
    {
        for (index, square) in self.squares.iter().enumerate() {
            let steps = square.steps::<T, N, WINDOW>(texels);
            for (component, sums) in sums.iter_mut().enumerate() {
                let values = square.interpolate(&steps[component]);
                for (row, values) in sums
                    .as_chunks_mut::<TILE>()
                    .0
                    .iter_mut()
                    .zip(values.as_chunks::<SIDE>().0)
                {
                    let sums: &mut [f32; SIDE] = &mut row.as_chunks_mut().0[index];
                    for (sums, values) in sums.chunks_exact_mut(4).zip(values.chunks_exact(4)) {
                        (Vec4::from_slice(sums) + Vec4::from_slice(values)).write_to_slice(sums);
                    }
                }
            }
        }
    }
}

impl Square {
    /// Each component of the window, in which each texel has become the step from the one before it along both axes.
    #[inline(always)]
    fn steps<T: Texel + Index<usize, Output = f32>, const N: usize, const WINDOW: usize>(
        &self,
        texels: &[T],
    ) -> [[[f32; WINDOW]; WINDOW]; N] {
        let mut steps = [[texels[0]; WINDOW]; WINDOW];
        for (y, steps) in (self.origin.y..).zip(&mut steps) {
            for (x, step) in (self.origin.x..).zip(&mut *steps) {
                *step = texels[Level::FINEST.index(x, y)];
            }
            for x in (1..WINDOW).rev() {
                steps[x] = steps[x] + steps[x - 1] * -1.0;
            }
        }
        let mut components = [[[0.0; WINDOW]; WINDOW]; N];
        for y in 0..WINDOW {
            for x in 0..WINDOW {
                let step = if y == 0 {
                    steps[y][x]
                } else {
                    steps[y][x] + steps[y - 1][x] * -1.0
                };
                for (component, window) in components.iter_mut().enumerate() {
                    window[y][x] = step[component];
                }
            }
        }
        components
    }

    #[inline(always)]
    fn interpolate<const WINDOW: usize>(&self, &steps: &[[f32; WINDOW]; WINDOW]) -> [f32; AREA] {
        let ([across, down], mut values) = (&self.parts, [0.0; AREA]);
        for (pixel, value) in values.iter_mut().enumerate() {
            let along = |steps: &[f32; WINDOW]| {
                let mut sum = steps[0];
                for x in 1..WINDOW {
                    sum += steps[x] * across[x - 1][pixel];
                }
                sum
            };
            *value = along(&steps[0]);
            for y in 1..WINDOW {
                *value += along(&steps[y]) * down[y - 1][pixel];
            }
        }
        values
    }
}

/// The first and the last texel along an axis that these places are interpolated from.
#[inline(always)]
fn texels_around(places: &[f32; AREA]) -> [i32; 2] {
    /// Makes every place on the sphere positive. Longitudes may go a turn too far either way.
    const BIAS: f32 = 2.0 * Level::FINEST.width() as f32;
    let (mut least, mut most) = (u32::MAX, 0);
    for place in places {
        let before = round_to_u32(clamp_to(place + (BIAS - 0.5), 3.0 * BIAS));
        (least, most) = (least.min(before), most.max(before));
    }
    [least as i32 - BIAS as i32, most as i32 + 1 - BIAS as i32]
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::stitch::plan::{Layer, PerPixel};

    #[test]
    fn every_size_of_window_interpolates_bilinearly() {
        let mut random = fastrand::Rng::with_seed(1);
        let texels = Vec::from_iter(
            (0..Level::FINEST.texels()).map(|_| Vec2::new(random.f32(), random.f32())),
        );
        for (pitch, side) in [(0.1, SMALL), (0.2, LARGE), (0.35, LARGE + 1)] {
            // The strip lies askew, and crosses the 180-degree meridian and a pole.
            let place = |x: usize, y: usize| {
                Vec2::new(510.3, -0.9)
                    + Vec2::new(0.96, 0.28).rotate(Vec2::new(x as f32, y as f32) * pitch)
            };
            let table = |axis: usize| -> PerPixel<f32> {
                std::array::from_fn(|y| std::array::from_fn(|x| place(x, y)[axis]))
            };
            let mesh = Mesh {
                spheres: vec![Layer::zeroed()],
                tables: vec![table(0), table(1)],
                ..Mesh::default()
            };
            let (mut sphere, mut shifted) = (SphereSites::new(), Sites::default());
            sphere.locate(&mesh, 0, 0);
            assert_eq!(sphere.side, side);
            sphere.shift(&texels, &mut shifted);
            for pixel in 0..PIXELS {
                let expected = Level::FINEST.sample(&texels, place(pixel % TILE, pixel / TILE));
                assert!(expected.abs_diff_eq(Vec2::new(shifted.x[pixel], shifted.y[pixel]), 1e-5));
            }
        }
    }
}
