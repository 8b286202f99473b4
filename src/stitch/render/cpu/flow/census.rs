//! The census transform of the rectified pictures.
//!
//! A pixel's *census* has two bits for each of 31 pixels around it: whether that one is clearly brighter than
//! their mean, and whether it is clearly darker. It does not change with exposure, and is empty in a plain sky.
//! Two pixels match as well as their bits agree.

use glam::IVec2;

use super::super::simd::each_row;
use super::pictures::{Pictures, UNSEEN};
use crate::stitch::plan::flow_map::{LABELS, MOST_COLUMNS};

/// Each byte of the census of a pixel whose window is not all seen. No real one has both bits of a pixel.
pub const NO_CENSUS: u8 = u8::MAX;
/// The columns without a census on each side of a row. No disparity leads beyond them.
pub const MARGIN: usize = LABELS / 4;
/// A difference in luma up to this is taken for noise. It is one level of 255.
const NOISE: i32 = 16;
const LANES: usize = 32;
/// The window is 5x7, without its corners.
const WINDOW: [[usize; 2]; 31] = {
    let (mut window, mut tap) = ([[0; 2]; 31], 0);
    while tap < 31 {
        let place = tap + 1 + (tap >= 3) as usize + (tap >= 28) as usize;
        window[tap] = [place % 5, place / 5];
        tap += 1;
    }
    window
};

/// The censuses of a row, by byte and then by column, so that a vector holds a byte of many pixels.
pub type Row = [[u8; MOST_COLUMNS + 2 * MARGIN]; 8];

const UNSEEN_ROW: Row = [[NO_CENSUS; _]; _];

#[derive(Default)]
pub struct Census {
    /// Those of the left picture, and then those of the right one.
    rows: Vec<Row>,
}

impl Census {
    pub fn update(&mut self, pictures: &Pictures) {
        let height = pictures.size.y;
        self.rows.resize(2 * height as usize, UNSEEN_ROW);
        each_row(
            &mut self.rows,
            1,
            #[inline(always)]
            |index, row| {
                let (side, y) = (index as i32 / height, index as i32 % height);
                // Cells lie on even rows, and only the right picture is searched above and below them.
                if side == 1 || y % 2 == 0 {
                    row[0] = UNSEEN_ROW;
                    for left in (0..pictures.size.x as usize).step_by(LANES) {
                        transform(pictures, side, y, left, &mut row[0]);
                    }
                }
            },
        );
    }

    #[inline(always)]
    pub fn row(&self, side: i32, y: i32) -> &Row {
        let height = self.rows.len() as i32 / 2;
        match (0..height).contains(&y) {
            true => &self.rows[(side * height + y) as usize],
            false => &UNSEEN_ROW,
        }
    }

    /// How many bits are set in the censuses of both a left and a right pixel.
    #[inline(always)]
    pub fn shared_bits(&self, [left, right]: [IVec2; 2]) -> u32 {
        let mut shared = [0; 8];
        for ((shared, own), other) in shared
            .iter_mut()
            .zip(self.row(0, left.y))
            .zip(self.row(1, right.y))
        {
            *shared = own[MARGIN + left.x as usize] & other[MARGIN + right.x as usize];
        }
        u64::from_ne_bytes(shared).count_ones()
    }
}

/// Fills in [`LANES`] pixels of a row, from column `left` on.
#[inline(always)]
fn transform(pictures: &Pictures, side: i32, y: i32, left: usize, row: &mut Row) {
    let mut around = [[UNSEEN; LANES + 4]; 7];
    for (y, around) in (y - 3..).zip(&mut around) {
        let Some(luma) = pictures.row(side, y) else {
            return;
        };
        let columns = left.saturating_sub(2)..luma.len().min(left + LANES + 2);
        around[columns.start + 2 - left..][..columns.len()].copy_from_slice(&luma[columns]);
    }
    if around[3] == [UNSEEN; _] {
        return;
    }
    let (mut sums, mut brightest) = ([0; LANES], [0; LANES]);
    for &[x, y] in &WINDOW {
        for (lane, luma) in around[y][x..][..LANES].iter().enumerate() {
            sums[lane] += i32::from(*luma);
            brightest[lane] = brightest[lane].max(*luma);
        }
    }
    let (mut bright, mut dark) = ([0; LANES], [0; LANES]);
    for lane in 0..LANES {
        let mean = sums[lane] / WINDOW.len() as i32;
        let clearly = NOISE + mean / 128;
        (bright[lane], dark[lane]) = ((mean + clearly) as i16, (mean - clearly) as i16);
    }
    for (taps, bytes) in WINDOW.chunks(4).zip(row) {
        let mut bits = [0u16; LANES];
        for &[x, y] in taps {
            for (lane, luma) in around[y][x..][..LANES].iter().enumerate() {
                let (is_bright, is_dark) =
                    (*luma as i16 > bright[lane], (*luma as i16) < dark[lane]);
                bits[lane] = bits[lane] << 2 | u16::from(is_bright) << 1 | u16::from(is_dark);
            }
        }
        for (lane, byte) in bytes[MARGIN + left..][..LANES].iter_mut().enumerate() {
            *byte = if brightest[lane] == UNSEEN {
                NO_CENSUS
            } else {
                bits[lane] as u8
            };
        }
    }
}
