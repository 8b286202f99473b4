//! The census transform of the rectified pictures, and the cost of each disparity.
//!
//! A pixel's *census* has two bits for each of 31 pixels around it: whether that one is clearly brighter than
//! their mean, and whether it is clearly darker. It does not change with exposure, and is empty in a plain sky.
//! Two pixels match as well as their bits agree.

use glam::{IVec2, Vec2};
use rayon::prelude::*;

use super::super::simd::with_widest_vectors;
use super::pictures::Pictures;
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
                for (x, bits) in (0..).zip(bits) {
                    *bits = census(pictures, side, IVec2::new(x, y)).unwrap_or(NO_CENSUS);
                }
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
        costs.par_iter_mut().enumerate().for_each(|(cell, costs)| {
            let centre = Pictures::centre(self.size, cell);
            let before = previous.map(|flow| flow[cell].x);
            with_widest_vectors(
                #[inline(always)]
                || {
                    for (disparity, cost) in (-(LABELS as i32) / 2..).zip(costs) {
                        let mismatch = match disparity.abs() <= most_disparity {
                            true => self
                                .candidate(centre, disparity)
                                .map_or(UNSEEN_COST, |it| it.cost.min(MOST_COST)),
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

fn census(pictures: &Pictures, side: i32, at: IVec2) -> Option<u64> {
    pictures.at(side, at)?;
    let (mut window, mut count) = ([0; 31], 0);
    for y in -3..=3i32 {
        let reach = 2 - y.abs() / 3;
        for x in -reach..=reach {
            window[count] = pictures.at(side, at + IVec2::new(x, y))?;
            count += 1;
        }
    }
    let mean = window.iter().sum::<i32>() / 31;
    let clearly = NOISE + mean / 128;
    let bits = |luma: i32| u64::from(luma > mean + clearly) << 1 | u64::from(luma < mean - clearly);
    Some(
        window
            .into_iter()
            .fold(0, |all, luma| all << 2 | bits(luma)),
    )
}
