//! A quantity that varies smoothly over one tile, as a bicubic polynomial.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use glam::{DVec2, Vec4};

use super::{PerPixel, TILE};

/// Where a patch is fitted along each axis, with the tile spanning -1 to 1. Chebyshev's spacing keeps the
/// error even, and neighbouring tiles share their borders, so their patches join.
const KNOTS: [f64; 4] = [-1.0, -0.5, 0.5, 1.0];

/// The Lagrange basis: row `n` turns the values at the knots into the coefficient of the `n`th power.
const BASIS: [[f64; 4]; 4] = [
    [-1.0 / 6.0, 2.0 / 3.0, 2.0 / 3.0, -1.0 / 6.0],
    [1.0 / 6.0, -4.0 / 3.0, 4.0 / 3.0, -1.0 / 6.0],
    [2.0 / 3.0, -2.0 / 3.0, -2.0 / 3.0, 2.0 / 3.0],
    [-2.0 / 3.0, 4.0 / 3.0, -4.0 / 3.0, 2.0 / 3.0],
];

pub const NODES: usize = KNOTS.len() * KNOTS.len();

/// Where the error of a fit peaks: midway between the inner knots, in one axis or both.
pub const CHECKS: [DVec2; 5] = [DVec2::ZERO, DVec2::X, DVec2::Y, DVec2::NEG_X, DVec2::NEG_Y];

/// The position of a node, with the tile spanning -1 to 1. Nodes are counted row by row.
pub fn node(index: usize) -> DVec2 {
    DVec2::new(KNOTS[index % 4], KNOTS[index / 4])
}

/// Coefficients by the power of y, then of x.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct Patch([[f32; 4]; 4]);

impl Patch {
    /// The patch that takes the given value at each [`node`].
    pub fn through(value: impl Fn(usize) -> f64) -> Self {
        let dot = |a: &[f64; 4], b: [f64; 4]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
        let rows: [[f64; 4]; 4] = from_fn(|row| {
            let values = from_fn(|column| value(4 * row + column));
            from_fn(|power| dot(&BASIS[power], values))
        });
        Self(from_fn(|y| {
            from_fn(|x| dot(&BASIS[y], from_fn(|row| rows[row][x])) as f32)
        }))
    }

    pub fn at(&self, place: DVec2) -> f64 {
        cubic(self.along(place.y as f32), place.x as f32).into()
    }

    /// The change per pixel to the right and downwards, in the middle of the tile.
    pub fn slope(&self) -> [f32; 2] {
        [self.0[0][1], self.0[1][0]].map(|slope| slope * 2.0 / TILE as f32)
    }

    /// The value in the middle of the tile, and roughly the largest deviation from it.
    pub fn extent(&self) -> (f32, f32) {
        (self.0[0][0], self.0[0][1].abs() + self.0[1][0].abs())
    }

    /// A lower and an upper bound of the values in the tile.
    pub fn bounds(&self) -> [f32; 2] {
        let strays: f32 = self.0.as_flattened()[1..].iter().map(|it| it.abs()).sum();
        [self.0[0][0] - strays, self.0[0][0] + strays]
    }

    /// The values at the pixels of one row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> [f32; TILE] {
        let place = |pixel: usize| (2 * pixel as i32 + 1) as f32 / TILE as f32 - 1.0;
        let (coefficients, mut values) = (self.along(place(row)), [0.0; TILE]);
        for (column, value) in values.iter_mut().enumerate() {
            *value = cubic(coefficients, place(column));
        }
        values
    }

    pub fn pixels(&self) -> PerPixel<f32> {
        from_fn(|row| self.row(row))
    }

    #[inline(always)]
    fn along(&self, y: f32) -> [f32; 4] {
        let [a, b, c, d] = &self.0;
        let load = Vec4::from_slice;
        (load(a) + y * (load(b) + y * (load(c) + y * load(d)))).to_array()
    }
}

#[inline(always)]
fn cubic([a, b, c, d]: [f32; 4], at: f32) -> f32 {
    a + at * (b + at * (c + at * d))
}
