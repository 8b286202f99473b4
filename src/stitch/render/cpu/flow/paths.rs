//! Semi-global matching (Hirschmüller, 2008): a cell's cost for a disparity becomes that of the cheapest way to
//! reach it along each of four straight paths, on which every change of disparity costs extra. Plain and
//! repeating areas so take the disparity of what is around them.

use rayon::prelude::*;

use super::super::simd::with_widest_vectors;
use super::census::Costs;
use crate::stitch::plan::flow_map::{LABELS, PIECE};

/// Each piece starts this many cells early, to learn what comes before it.
const LEAD: usize = 16;
/// The cost of changing the disparity by one, and by more.
const STEP_COST: u8 = 10;
const JUMP_COST: u8 = 36;

/// The sum over the four paths, for each label.
pub type Totals = [u16; LABELS];

pub fn aggregate(costs: &[Costs], columns: usize) -> Vec<Totals> {
    let rows = costs.len() / columns;
    let mut totals = vec![[0; LABELS]; costs.len()];
    (totals.par_chunks_mut(PIECE * columns).enumerate()).for_each(|(piece, totals)| {
        let (top, bottom) = (piece * PIECE, rows.min((piece + 1) * PIECE));
        let mut follow = |cells: &mut dyn Iterator<Item = usize>| {
            with_widest_vectors(
                #[inline(always)]
                || {
                    let mut path = [0; LABELS];
                    for cell in cells {
                        path = step(&path, &costs[cell]);
                        if let Some(totals) = totals.get_mut(cell.wrapping_sub(top * columns)) {
                            (0..LABELS).for_each(|label| totals[label] += u16::from(path[label]));
                        }
                    }
                },
            );
        };
        for row in top..bottom {
            follow(&mut (row * columns..(row + 1) * columns));
            follow(&mut (row * columns..(row + 1) * columns).rev());
        }
        for column in 0..columns {
            let cell = |row: usize| row * columns + column;
            follow(&mut (top.saturating_sub(LEAD)..bottom).map(cell));
            follow(&mut (top..rows.min(bottom + LEAD)).rev().map(cell));
        }
    });
    totals
}

/// Extends a path by one cell. The least value of `path` is taken off, which keeps all within a byte.
#[inline(always)]
fn step(path: &Costs, costs: &Costs) -> Costs {
    let least = path.iter().fold(u8::MAX, |least, it| least.min(*it));
    let mut padded = [least + JUMP_COST; LABELS + 2];
    padded[1..=LABELS].copy_from_slice(path);
    std::array::from_fn(|label| {
        let stepped = padded[label].min(padded[label + 2]) + STEP_COST;
        costs[label] + (path[label].min(stepped).min(least + JUMP_COST) - least)
    })
}
