//! Each cell's best match at every disparity, and what that disparity costs.
//!
//! The two pictures are each moved by half of the disparity, so that a cell is a place between the cameras.

use glam::{IVec2, Vec2};

use super::super::simd::each_row;
use super::census::{Census, MARGIN, NO_CENSUS, Row};
use crate::stitch::plan::flow_map::{LABELS, MOST_COLUMNS};

/// The most cells in a row.
pub const CELLS: usize = MOST_COLUMNS / 2;
/// How many rows up and down a match may lie, since no calibration is perfect.
const ROWS: i32 = 2;
const HALF: usize = LABELS / 2;
const NO_CANDIDATE: u8 = u8::MAX;

// Costs are counted in bits that differ.
/// A candidate's cost is cut off here, far above that of any match that is trusted.
const MOST_CANDIDATE_COST: u8 = 30;
/// The most that a mismatch costs, so that a few occluded cells cannot outweigh their neighbours.
const MOST_COST: u8 = 18;
/// The cost where a camera does not see the match. It is below that of a mismatch, so that a near thing keeps its
/// disparity up to the edge of the overlap.
const UNSEEN_COST: u8 = 14;
/// What is added for each row up or down, for any disparity but zero, and for leaving that of the frame before.
const ROW_COST: u8 = 3;
const MOVED_COST: u8 = 2;
const CHANGED_COST: u8 = 1;

/// A value for each label.
pub type Costs = [u8; LABELS];

#[derive(Clone, Copy)]
pub struct Cell {
    /// For each label, the least cost times 8, plus the row at which it is found, counted from [`ROWS`] above.
    candidates: [u8; LABELS],
    /// They favour no flow at all, and the flow of the frame before.
    pub costs: Costs,
}

/// The best match at one disparity.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// The pixels of the left and the right picture.
    pub pixels: [IVec2; 2],
    pub cost: u8,
}

impl Cell {
    pub const EMPTY: Self = Self {
        candidates: [NO_CANDIDATE; _],
        costs: [0; _],
    };

    /// `centre` is the pixel in the middle of this cell.
    #[inline(always)]
    pub fn candidate(&self, centre: IVec2, disparity: i32) -> Option<Candidate> {
        let best = self.candidates[(disparity + HALF as i32) as usize];
        let left = centre - IVec2::new(disparity >> 1, 0);
        let right = left + IVec2::new(disparity, i32::from(best & 7) - ROWS);
        (best != NO_CANDIDATE).then_some(Candidate {
            pixels: [left, right],
            cost: best >> 3,
        })
    }

    #[inline(always)]
    fn set_costs(&mut self, most_disparity: i8, before: Option<f32>) {
        let (candidates, mut costs) = (self.candidates, [0; LABELS]);
        for label in 0..LABELS {
            let (best, disparity) = (candidates[label], label as i8 - HALF as i8);
            let found = if best == NO_CANDIDATE {
                UNSEEN_COST
            } else {
                MOST_COST.min(best >> 3)
            };
            let mismatch = if disparity.abs() <= most_disparity {
                found
            } else {
                MOST_COST
            };
            costs[label] = mismatch + MOVED_COST * u8::from(disparity != 0);
        }
        if let Some(before) = before {
            for (label, cost) in costs.iter_mut().enumerate() {
                let disparity = label as i32 - HALF as i32;
                *cost += CHANGED_COST * u8::from((before - disparity as f32).abs() > 1.0);
            }
        }
        self.costs = costs;
    }
}

/// Fills `cells`, which has rows of `columns`. `previous` is the flow of the frame before.
pub fn update(
    cells: &mut [Cell],
    columns: usize,
    census: &Census,
    most_disparity: i32,
    previous: Option<&[Vec2]>,
) {
    each_row(
        cells,
        columns,
        #[inline(always)]
        |row, cells| {
            let y = 2 * row as i32;
            let (left, right) = (census.row(0, y), census.row(1, y));
            let mut mirrored = *left;
            for bytes in &mut mirrored {
                bytes.reverse();
            }
            for (column, cell) in cells.iter_mut().enumerate() {
                let x = 2 * column;
                // Beyond the overlap only some disparities can be tried, and a repeating pattern would win with a
                // false one.
                cell.candidates =
                    match left[0][MARGIN + x] != NO_CENSUS && right[0][MARGIN + x] != NO_CENSUS {
                        true => candidates(&mirrored, census, x, y),
                        false => [NO_CANDIDATE; _],
                    };
                cell.set_costs(
                    most_disparity as i8,
                    previous.map(|flow| flow[row * columns + column].x),
                );
            }
        },
    );
}

/// With every second label, the left pixel goes one to the left and the right one to the right. So in the
/// `mirrored` left row and in a right row, the pixels for all even labels follow each other, as do those for the odd.
#[inline(always)]
fn candidates(mirrored: &Row, census: &Census, x: usize, y: i32) -> [u8; LABELS] {
    let first = mirrored[0].len() - 1 - 2 * MARGIN - x;
    let mut best = [[NO_CANDIDATE; HALF]; 2];
    for row in -ROWS..ROWS + 1 {
        let others = census.row(1, y + row);
        for (parity, best) in best.iter_mut().enumerate() {
            let mut costs = [ROW_COST * row.unsigned_abs() as u8; HALF];
            for (own, other) in mirrored.iter().zip(others) {
                let (own, other) = (&own[first..][..HALF], &other[x + parity..][..HALF]);
                for lane in 0..HALF {
                    costs[lane] += (own[lane] ^ other[lane]).count_ones() as u8;
                }
            }
            let (own, other) = (
                &mirrored[0][first..][..HALF],
                &others[0][x + parity..][..HALF],
            );
            for lane in 0..HALF {
                let found = costs[lane].min(MOST_CANDIDATE_COST) << 3 | (row + ROWS) as u8;
                let is_seen = own[lane].max(other[lane]) != NO_CENSUS;
                best[lane] = best[lane].min(if is_seen { found } else { NO_CANDIDATE });
            }
        }
    }
    let mut labels = [[0; 2]; HALF];
    for (lane, labels) in labels.iter_mut().enumerate() {
        *labels = [best[0][lane], best[1][lane]];
    }
    bytemuck::cast(labels)
}
