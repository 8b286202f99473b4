//! The value of one missing sample. `cuda/deinterlace.cu` has the same arithmetic.
//!
//! Where nothing moves, the mean of the fields before and after is exact. Where something does, the sample is
//! interpolated from the rows above and below, with a little of the vertical detail of those two fields. The
//! two estimates are mixed by how much error each can be expected to have: the first errs with motion, and the
//! second with vertical detail. The constants were fitted for the least squared error on real clips.
//!
//! A sample depends only on its own column of bytes, so packed formats need no code of their own.

use gst_video::VideoInfo;

use crate::error::{Result, error};
use crate::memory::FORMATS;

/// How samples lie in the rows of a format.
#[derive(Debug, Clone, Copy)]
pub struct Packing {
    /// Bits from one sample to the next: 8, 16, or 10 where three samples and two bits of alpha share a word.
    pub step: u32,
    /// Unused bits below a sample.
    pub shift: u32,
    pub depth: u32,
}

impl Packing {
    pub fn of(info: &VideoInfo) -> Result<Self> {
        if !FORMATS.contains(&info.format()) {
            return Err(error!(
                Unsupported,
                "cannot deinterlace {}. Convert it with videoconvert first",
                info.format()
            ));
        }
        let depth = info.comp_depth(0);
        let (step, shift) = match (depth, info.n_planes()) {
            (8, _) => (8, 0),
            (_, 1) => (10, 0),
            _ => (16, info.format_info().shift()[0]),
        };
        Ok(Self { step, shift, depth })
    }
}

/// The samples above and below a missing one, each from top to bottom.
pub struct Column {
    /// The shown field, at rows -3, -1, 1 and 3.
    pub shown: [i32; 4],
    /// The current frame's other field, at rows -4, -2, 0, 2 and 4.
    pub other: [i32; 5],
    /// The same rows of the adjacent field on the opposite side in time.
    pub adjacent: [i32; 5],
    /// The near neighbour, at rows -2 to 2.
    pub near: [i32; 5],
    /// The far neighbour, at rows -1 and 1.
    pub far: [i32; 2],
}

/// Estimates have this many bits of fraction.
const FRACTION: u32 = 7;

#[inline(always)]
fn vertical(shown: [i32; 4]) -> i32 {
    75 * (shown[1] + shown[2]) - 11 * (shown[0] + shown[3])
}

#[inline(always)]
fn rounded(estimate: i32, depth: u32) -> u32 {
    ((estimate + (1 << (FRACTION - 1))) >> FRACTION)
        .min((1 << depth) - 1)
        .max(0) as u32
}

/// The missing sample where only the shown field is known.
#[inline(always)]
pub fn within_field(shown: [i32; 4], depth: u32) -> u32 {
    rounded(vertical(shown), depth)
}

#[inline(always)]
pub fn motion_adaptive(column: &Column, depth: u32) -> u32 {
    let Column {
        shown,
        other,
        adjacent,
        near,
        far,
    } = column;
    let both = |row: usize| other[row] + adjacent[row];
    let fine = 2 * both(2) - both(1) - both(3);
    let coarse = 2 * both(2) - both(0) - both(4);
    let still = 64 * both(2);
    let moving = vertical(*shown) + 3 * fine - coarse;

    let shown_change = (shown[1] - near[1]).abs()
        + (shown[2] - near[3]).abs()
        + (shown[1] - far[0]).abs()
        + (shown[2] - far[1]).abs();
    let other_change =
        4 * (other[2] - near[2]).abs() + (other[1] - near[0]).abs() + (other[3] - near[4]).abs();
    let motion = (8 * (2 * shown_change + other_change)) as f32;

    let slope = (shown[1] - shown[2]).abs();
    let curve = (shown[1] + shown[2] - shown[0] - shown[3]).abs();
    let noise = 48 << depth.saturating_sub(8);
    let detail = (6 * (slope + curve) + 3 * fine.abs() + noise) as f32;

    // Each of these operations is rounded as IEEE 754 says, on the GPU too.
    let weight = motion * motion / (motion * motion + detail * detail);
    rounded(still + (weight * (moving - still) as f32) as i32, depth)
}
