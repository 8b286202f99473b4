//! The census transform of the rectified pictures, and the cost of each disparity.
//!
//! A pixel's *census* has two bits for each of 31 pixels around it: whether that one is clearly brighter than
//! their mean, and whether it is clearly darker. It does not change with exposure, and is empty in a plain sky.
//! Two pixels match as well as their bits agree.

use glam::{IVec2, Vec2};
use rayon::prelude::*;

use super::super::simd::with_widest_vectors;
use super::pictures::{Pictures, UNSEEN};
use crate::stitch::plan::flow_map::LABELS;

/// The census of a pixel whose window is not all seen. No real one has both bits of a pixel.
const NO_CENSUS: u64 = u64::MAX;
/// How many rows up and down a match may lie, since no calibration is perfect.
const ROWS: i32 = 2;
/// A difference in luma up to this is taken for noise. It is one level of 255.
const NOISE: i32 = 16;

// Costs are counted in bits that differ.
/// The most that a mismatch costs, so that a few occluded cells cannot outweigh their neighbours.
const MOST_COST: u32 = 18;
/// The cost where a camera does not see the match. It is below that of a mismatch, so that a near thing keeps its
/// disparity up to the edge of the overlap.
const UNSEEN_COST: u32 = 14;
/// What is added for each row up or down, for any disparity but zero, and for leaving that of the frame before.
const ROW_COST: u32 = 3;
const MOVED_COST: u32 = 2;
const CHANGED_COST: u32 = 1;

/// A value for each label.
pub type Costs = [u8; LABELS];

pub struct Census {
    size: IVec2,
    bits: Vec<u64>,
}

/// The best match at one disparity.
pub struct Candidate {
    /// The pixels of the left and the right picture.
    pub pixels: [IVec2; 2],
    pub cost: u32,
}

impl Census {
    pub fn of(pictures: &Pictures) -> Self {
        let size = pictures.size;
        let mut bits = vec![NO_CENSUS; pictures.luma.len()];
        (bits.par_chunks_mut(size.x as usize).enumerate()).for_each(|(row, bits)| {
            let (side, y) = (row as i32 / size.y, row as i32 % size.y);
            // Cells lie on even rows, and only the right picture is searched above and below them.
            if side == 1 || y % 2 == 0 {
                with_widest_vectors(
                    #[inline(always)]
                    || census_of_row(pictures, side, y, bits),
                );
            }
        });
        Self { size, bits }
    }

    #[inline(always)]
    pub fn at(&self, side: i32, at: IVec2) -> Option<u64> {
        Some(self.bits[Pictures::index(self.size, side, at)?]).filter(|bits| *bits != NO_CENSUS)
    }

    /// The two pictures are each moved by half of the disparity, so that `centre` is a place between the cameras.
    #[inline(always)]
    pub fn candidate(&self, centre: IVec2, disparity: i32) -> Option<Candidate> {
        // Beyond the overlap only some disparities can be tried, and a repeating pattern would win with a false one.
        self.at(0, centre).and(self.at(1, centre))?;
        let left = centre - IVec2::new(disparity >> 1, 0);
        let (own, mut best) = (self.at(0, left)?, u32::MAX);
        for row in -ROWS..=ROWS {
            if let Some(other) = self.at(1, left + IVec2::new(disparity, row)) {
                let cost = (own ^ other).count_ones() + ROW_COST * row.unsigned_abs();
                best = best.min(cost << 3 | (row + ROWS) as u32);
            }
        }
        let right = left + IVec2::new(disparity, (best & 7) as i32 - ROWS);
        (best != u32::MAX).then_some(Candidate {
            pixels: [left, right],
            cost: best >> 3,
        })
    }

    /// Each cell's costs. They favour no flow at all, and the flow of the `previous` frame.
    pub fn costs(&self, most_disparity: i32, previous: Option<&[Vec2]>) -> Vec<Costs> {
        let mut costs = vec![[0; LABELS]; (self.size.element_product() / 4) as usize];
        let width = self.size.x as usize;
        let unseen = vec![NO_CENSUS; width];
        let row = |side, y| {
            let first = Pictures::index(self.size, side, IVec2::new(0, y));
            first.map_or(&unseen[..], |first| &self.bits[first..][..width])
        };
        costs.par_iter_mut().enumerate().for_each(|(cell, costs)| {
            let centre = Pictures::centre(self.size, cell);
            let before = previous.map(|flow| flow[cell].x);
            let is_seen = self.at(0, centre).and(self.at(1, centre)).is_some();
            let own = row(0, centre.y);
            let others = std::array::from_fn(|index| row(1, centre.y + index as i32 - ROWS));
            with_widest_vectors(
                #[inline(always)]
                || {
                    for (disparity, cost) in (-(LABELS as i32) / 2..).zip(costs) {
                        let left = centre.x - (disparity >> 1);
                        let mismatch = match disparity.abs() <= most_disparity {
                            true if is_seen => least_cost(own, &others, [left, left + disparity])
                                .unwrap_or(UNSEEN_COST),
                            true => UNSEEN_COST,
                            false => MOST_COST,
                        };
                        let has_changed =
                            before.is_some_and(|it| (it - disparity as f32).abs() > 1.0);
                        *cost = (mismatch
                            + MOVED_COST * u32::from(disparity != 0)
                            + CHANGED_COST * u32::from(has_changed))
                            as u8;
                    }
                },
            );
        });
        costs
    }
}

/// The cost that [`Census::candidate`] finds between these columns of a left row and of the right rows around it,
/// up to [`MOST_COST`].
#[inline(always)]
fn least_cost(
    own: &[u64],
    others: &[&[u64]; 2 * ROWS as usize + 1],
    [left, right]: [i32; 2],
) -> Option<u32> {
    let (own, mut least, mut common) = (*own.get(left as usize)?, MOST_COST, NO_CENSUS);
    for (row, others) in (-ROWS..).zip(others) {
        // `NO_CENSUS` differs from any real one in over half of its bits, so it never has the least cost.
        let other = *others.get(right as usize)?;
        least = least.min((own ^ other).count_ones() + ROW_COST * row.unsigned_abs());
        common &= other;
    }
    (own != NO_CENSUS && common != NO_CENSUS).then_some(least)
}

/// Fills in the pixels of a row whose window is all seen. The window is 5x7, without its corners.
#[inline(always)]
fn census_of_row(pictures: &Pictures, side: i32, y: i32, bits: &mut [u64]) {
    const REACH: IVec2 = IVec2::new(2, 3);
    let (size, count) = (
        pictures.size,
        bits.len().saturating_sub(2 * REACH.x as usize),
    );
    if y < REACH.y || y + REACH.y >= size.y || count == 0 {
        return;
    }
    let window = (-REACH.y..=REACH.y).flat_map(|down| {
        let reach = REACH.x - down.abs() / REACH.y;
        (-reach..=reach).map(move |right| {
            let first = (side * size.y + y + down) * size.x + REACH.x + right;
            &pictures.luma[first as usize..][..count]
        })
    });
    let (mut sums, mut brightest) = (vec![0; count], vec![0; count]);
    for lumas in window.clone() {
        for x in 0..count {
            sums[x] += i32::from(lumas[x]);
            brightest[x] = lumas[x].max(brightest[x]);
        }
    }
    let means = Vec::from_iter(sums.iter().map(|sum| sum / 31));
    let bits = &mut bits[REACH.x as usize..][..count];
    bits.fill(0);
    for lumas in window {
        for x in 0..count {
            let (above, clearly) = (i32::from(lumas[x]) - means[x], NOISE + means[x] / 128);
            bits[x] = bits[x] << 2 | u64::from(above > clearly) << 1 | u64::from(above < -clearly);
        }
    }
    let unseen = bits
        .iter_mut()
        .zip(brightest)
        .filter(|(_, it)| *it == UNSEEN);
    unseen.for_each(|(bits, _)| *bits = NO_CENSUS);
}
