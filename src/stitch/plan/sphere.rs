//! Small equirectangular pictures of the whole sphere, and pyramids of them.
//!
//! Filters continue across the 180-degree meridian and over the poles, and widen with latitude so that they
//! cover the same angle everywhere. The CUDA counterparts are in `sphere.cuh` and `stitch_overlap.cu`.

use std::f64::consts::{PI, TAU};
use std::ops::{Add, Mul};

use glam::{DVec2, DVec3, UVec2, Vec2};

/// The size of the finest level, in texels.
pub const SIZE: UVec2 = UVec2::new(512, 256);

/// The texel position of a ray on the finest level. Whole numbers are texel centres.
pub fn position(ray: DVec3) -> DVec2 {
    let angles = DVec2::new(ray.x.atan2(ray.z), ray.y.clamp(-1.0, 1.0).asin());
    (angles / DVec2::new(TAU, PI) + 0.5) * SIZE.as_dvec2() - 0.5
}

/// The ray through the centre of a texel of the finest level.
pub fn ray(texel: usize) -> DVec3 {
    let at = UVec2::new(texel as u32 % SIZE.x, texel as u32 / SIZE.x).as_dvec2();
    let angles = ((at + 0.5) / SIZE.as_dvec2() - 0.5) * DVec2::new(TAU, PI);
    (DVec3::new(angles.x.sin(), 0.0, angles.x.cos()) * angles.y.cos()).with_y(angles.y.sin())
}

/// As [`position`], but with a multiple of 360 degrees added to the longitude so that it lies nearest to
/// `other`.
pub fn position_near(ray: DVec3, other: DVec2) -> DVec2 {
    let (at, turn) = (position(ray), f64::from(SIZE.x));
    at.with_x(at.x + ((other.x - at.x) / turn).round() * turn)
}

/// The neighbours to the left, to the right, above and below on the finest level. At a pole, the missing
/// neighbour is the texel itself.
#[inline]
pub fn around(texel: usize) -> [usize; 4] {
    let (width, texels) = (Level::FINEST.width(), Level::FINEST.texels());
    let beside = |step| texel / width * width + (texel + step) % width;
    let within = |other| if other < texels { other } else { texel };
    [
        beside(width - 1),
        beside(1),
        within(texel.wrapping_sub(width)),
        within(texel + width),
    ]
}

/// A value that can be filtered: a weight or a colour.
pub trait Texel: Copy + Add<Output = Self> + Mul<f32, Output = Self> {}

impl<T: Copy + Add<Output = T> + Mul<f32, Output = T>> Texel for T {}

#[inline(always)]
fn mix<T: Texel>([a, b, c, d]: [T; 4], right: f32, down: f32) -> T {
    (a * (1.0 - right) + b * right) * (1.0 - down) + (c * (1.0 - right) + d * right) * down
}

/// One level of a pyramid: 0 is the finest, and each further one has half the width and height.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Level(pub u32);

impl Level {
    pub const FINEST: Self = Self(0);

    pub const fn width(self) -> usize {
        (SIZE.x >> self.0) as usize
    }

    pub const fn height(self) -> usize {
        (SIZE.y >> self.0) as usize
    }

    pub const fn texels(self) -> usize {
        self.width() * self.height()
    }

    /// The area of a texel in `row`, relative to one on the equator.
    pub fn texel_area(self, row: usize) -> f32 {
        ((row as f32 + 0.5) / self.height() as f32 * std::f32::consts::PI).sin()
    }

    /// The horizontal offsets of the inner and outer taps of [`Self::reduce`], counted outwards from the two
    /// finer texels that a texel covers. They grow towards the poles.
    pub fn tap_offsets(self, row: usize) -> [i32; 2] {
        let stretch = (1.0 / self.texel_area(row)).min(self.width() as f32 / 2.0);
        [0.5, 1.5].map(|offset| (offset * stretch) as i32)
    }

    /// Fills one row of this level by blurring the `value` of each texel of the next finer one.
    pub fn reduce<F: Copy, T: Texel>(
        self,
        finer: &[F],
        value: impl Fn(F) -> T,
        row: usize,
        texels: &mut [T],
    ) {
        let level = Self(self.0 - 1);
        let [inner, outer] = self.tap_offsets(row).map(|offset| offset as usize);
        let blur = |a: T, b: T, c: T, d: T| (a + d) * 0.125 + (b + c) * 0.375;
        let (mut columns, half) = (Vec::with_capacity(level.width()), level.width() / 2);
        for x in [0, half as i32] {
            let [a, b, c, d] =
                [-1, 0, 1, 2].map(|down| &finer[level.index(x, 2 * row as i32 + down)..][..half]);
            let column = |x: usize| blur(value(a[x]), value(b[x]), value(c[x]), value(d[x]));
            columns.extend((0..half).map(column));
        }
        let at = |x: usize| columns[x & (level.width() - 1)];
        for (column, texel) in texels.iter_mut().enumerate() {
            let x = 2 * column + level.width();
            *texel = blur(
                at(x - outer),
                at(x - inner),
                at(x + 1 + inner),
                at(x + 1 + outer),
            );
        }
    }

    /// Fills a whole row of the next finer level with what [`Self::expand`] gives.
    pub fn expand_row<T: Texel>(self, texels: &[T], row: usize, finer: &mut [T]) {
        let (y, down) = ((row as i32 - 1) >> 1, [0.75, 0.25][row % 2]);
        let at = |x| texels[self.index(x, y)] * (1.0 - down) + texels[self.index(x, y + 1)] * down;
        let (mut left, mut own) = (at(-1), at(0));
        for (x, pair) in (1..).zip(finer.as_chunks_mut().0) {
            let right = at(x);
            *pair = [own * 0.75 + left * 0.25, own * 0.75 + right * 0.25];
            (left, own) = (own, right);
        }
    }

    /// The value of this level's `texels` at a texel of the next finer level.
    #[inline(always)]
    pub fn expand<T: Texel>(self, texels: &[T], column: usize, row: usize) -> T {
        let (x, y) = ((column as i32 - 1) >> 1, (row as i32 - 1) >> 1);
        let share = |finer: usize| [0.75, 0.25][finer % 2];
        mix(self.corners(texels, x, y), share(column), share(row))
    }

    /// Interpolates bilinearly.
    #[inline(always)]
    pub fn sample<T: Texel>(self, texels: &[T], at: Vec2) -> T {
        let low = at.floor();
        let corners = self.corners(texels, low.x as i32, low.y as i32);
        mix(corners, at.x - low.x, at.y - low.y)
    }

    /// The same at `N` places, each of which is passed to `take` with its index. It is quickest if neighbouring
    /// places lie between the same texels.
    #[inline(always)]
    pub fn sample_each<T: Texel, const N: usize>(
        self,
        texels: &[T],
        [x, y]: [&[f32; N]; 2],
        mut take: impl FnMut(usize, T),
    ) {
        let (mut columns, mut rows) = ([0.0; N], [0.0; N]);
        for place in 0..N {
            (columns[place], rows[place]) = (x[place].floor(), y[place].floor());
        }
        let mut place = 0;
        while place < N {
            let (column, row) = (columns[place], rows[place]);
            let corners = self.corners(texels, column as i32, row as i32);
            loop {
                take(place, mix(corners, x[place] - column, y[place] - row));
                place += 1;
                if place >= N || columns[place] != column || rows[place] != row {
                    break;
                }
            }
        }
    }

    /// A texel, the one to its right, and the two below those.
    #[inline(always)]
    fn corners<T: Texel>(self, texels: &[T], x: i32, y: i32) -> [T; 4] {
        let at = |x, y| texels[self.index(x, y)];
        [at(x, y), at(x + 1, y), at(x, y + 1), at(x + 1, y + 1)]
    }

    /// The index of a texel. `x` wraps around, and a row beyond a pole is the last row at the opposite
    /// longitude.
    #[inline(always)]
    pub fn index(self, x: i32, y: i32) -> usize {
        let (width, row) = (self.width() as i32, y.clamp(0, self.height() as i32 - 1));
        let x = if row == y { x } else { x + width / 2 };
        (row * width + (x & (width - 1))) as usize
    }
}
