//! Semi-global matching (Hirschmüller, 2008): a cell's cost for a disparity becomes that of the cheapest way to
//! reach it along each of four straight paths, on which every change of disparity costs extra. Plain and
//! repeating areas so take the disparity of what is around them.

use super::super::simd::each_row;
use super::costs::{Cell, Costs};
use crate::stitch::plan::flow_map::{LABELS, PIECE};

/// Each piece starts this many cells early, to learn what comes before it.
const LEAD: usize = 16;
/// The cost of changing the disparity by one, and by more.
const STEP_COST: u8 = 10;
const JUMP_COST: u8 = 36;

/// The cost of reaching each label, between two that cannot be reached.
type Path = [u8; LABELS + 2];

const START: Path = {
    let mut path = [0; _];
    (path[0], path[LABELS + 1]) = (u8::MAX - STEP_COST, u8::MAX - STEP_COST);
    path
};

/// Sets `totals` to the sum over the four paths. That fits in a byte, since a path exceeds a cell's own cost by
/// [`JUMP_COST`] at most.
pub fn aggregate(cells: &[Cell], columns: usize, totals: &mut [Costs]) {
    let rows = cells.len() / columns;
    each_row(
        totals,
        PIECE * columns,
        #[inline(always)]
        |piece, totals| {
            let (top, bottom) = (piece * PIECE, rows.min((piece + 1) * PIECE));
            let (first, last) = (top.saturating_sub(LEAD), rows.min(bottom + LEAD) - 1);
            let (stride, height) = (columns as isize, bottom - top);
            // The first cell, the number of paths and the way to the next, and the same for their steps.
            let directions = [
                (top * columns, height, stride, columns, 1),
                ((top + 1) * columns - 1, height, stride, columns, -1),
                (first * columns, columns, 1, bottom - first, stride),
                (last * columns, columns, 1, last + 1 - top, -stride),
            ];
            totals.fill([0; _]);
            for (start, count, beside, steps, ahead) in directions {
                // The paths advance together, so that no step waits for the one before it.
                let mut paths = vec![START; count];
                for done in 0..steps as isize {
                    for (line, path) in (0..).zip(&mut paths) {
                        let cell = start.wrapping_add_signed(line * beside + done * ahead);
                        let reached = step(path, &cells[cell].costs);
                        if let Some(totals) = totals.get_mut(cell.wrapping_sub(top * columns)) {
                            let mut sums = *totals;
                            for label in 0..LABELS {
                                sums[label] += reached[label];
                            }
                            *totals = sums;
                        }
                    }
                }
            }
        },
    );
}

/// Extends a path by one cell, and returns its new costs. The least of the old ones is taken off.
#[inline(always)]
fn step(path: &mut Path, costs: &Costs) -> Costs {
    let least = path[1..=LABELS]
        .iter()
        .fold(u8::MAX, |least, it| least.min(*it));
    let mut reached = [0; LABELS];
    for (label, reached) in reached.iter_mut().enumerate() {
        let stepped = path[label].min(path[label + 2]) + STEP_COST;
        *reached = costs[label] + (path[label + 1].min(stepped).min(least + JUMP_COST) - least);
    }
    path[1..=LABELS].copy_from_slice(&reached);
    reached
}
