//! Makes a flow that is smooth over the picture and steady over time from the cells' matches.

use glam::{IVec2, Vec2, Vec3};

use super::super::ramp;
use super::super::simd::each_row;
use super::Previous;
use super::costs::CELLS;
use super::matches::Match;
use super::pictures::{Pictures, UNSEEN};
use crate::stitch::plan::flow_map::MOST_COLUMNS;

/// How many cells to each side, and above and below, go into a cell's narrow mean and into its broad one.
const NARROW: IVec2 = IVec2::new(1, 2);
const BROAD: IVec2 = IVec2::new(6, 10);
/// What the narrow mean lacks of this confidence, the broad one makes up. The flow so crosses doubtful places
/// evenly, where a drop to zero would kink straight lines.
const NARROW_CONFIDENCE: f32 = 0.2;
/// With less confidence than this in the broad mean, the flow fades to zero.
const BROAD_CONFIDENCE: f32 = 0.1;
/// A flow up to the first of these is taken for noise, so that a distant scene stays exactly as it is calibrated.
/// From the second it applies in full.
const LEAST_FLOWS: [f32; 2] = [0.25, 0.5];
/// Where the pictures stand still, the flow moves this part of the way to each frame's estimate. It follows at
/// once where they change by the second of `CHANGES`.
const STILL_RATE: f32 = 0.15;
const CHANGES: [f32; 2] = [24.0, 72.0];

/// For each cell of a row, the flow times the confidence, and the confidence.
type Weighted = [[f32; 3]; CELLS];

pub fn flow(matches: &[Match], pictures: &Pictures, previous: Option<&Previous>) -> Vec<Vec2> {
    let [columns, rows] = (pictures.size / 2).to_array().map(|it| it as usize);
    // Each row's narrow and broad means along it.
    let mut means = vec![[[[0.0; 3]; CELLS]; 2]; rows];
    each_row(
        &mut means,
        1,
        #[inline(always)]
        |row, means| {
            const MARGIN: usize = BROAD.x as usize;
            let mut padded = [[0.0; 3]; CELLS + 2 * MARGIN];
            for (column, weighted) in padded.iter_mut().enumerate() {
                let it = &matches[row * columns + column.saturating_sub(MARGIN).min(columns - 1)];
                *weighted = (it.flow * it.confidence).extend(it.confidence).into();
            }
            let beside = |x: i32| &padded[(BROAD.x + x) as usize..];
            means[0] = [tent(NARROW.x, beside), tent(BROAD.x, beside)];
        },
    );
    let mut flow = vec![Vec2::ZERO; matches.len()];
    each_row(
        &mut flow,
        columns,
        #[inline(always)]
        |row, flow| {
            let below = |y: i32| &means[row.saturating_add_signed(y as isize).min(rows - 1)];
            let (narrow, broad) = (
                tent(NARROW.y, |y| &below(y)[0]),
                tent(BROAD.y, |y| &below(y)[1]),
            );
            for ((flow, narrow), broad) in flow.iter_mut().zip(narrow).zip(broad) {
                let (narrow, broad) = (Vec3::from(narrow), Vec3::from(broad));
                let lack = (NARROW_CONFIDENCE - narrow.z).max(0.0);
                let made_up = broad.truncate() * (lack / broad.z.max(BROAD_CONFIDENCE));
                let mean = (narrow.truncate() + made_up) / (narrow.z + lack);
                *flow = mean * ramp(mean.length(), LEAST_FLOWS);
            }
            let Some(previous) = previous else { return };
            let changes = changes(pictures, &previous.pictures, 2 * row as i32);
            for ((flow, before), change) in flow
                .iter_mut()
                .zip(&previous.flow[row * columns..])
                .zip(changes)
            {
                *flow = before + (*flow - before) * ramp(change, CHANGES).max(STILL_RATE);
            }
        },
    );
    flow
}

/// The mean of the rows from `-reach` to `reach`, with weights that fall evenly from the middle.
#[inline(always)]
fn tent<'a>(reach: i32, row: impl Fn(i32) -> &'a [[f32; 3]]) -> Weighted {
    let mut sums = [[0.0; 3]; CELLS];
    for at in -reach..reach + 1 {
        for (sum, value) in sums
            .as_flattened_mut()
            .iter_mut()
            .zip(row(at)[..CELLS].as_flattened())
        {
            *sum += value * (reach + 1 - at.abs()) as f32;
        }
    }
    for sum in sums.as_flattened_mut() {
        *sum /= ((reach + 1) * (reach + 1)) as f32;
    }
    sums
}

/// How much the luma around each cell on row `y` has changed since the frame before, in the mean over 5x3 pixels
/// of both pictures.
#[inline(always)]
fn changes(now: &Pictures, before: &Pictures, y: i32) -> [f32; CELLS] {
    const SPACING: usize = 3;
    let [mut sums, mut counts] = [[0u16; MOST_COLUMNS + 4 * SPACING]; 2];
    for tap in 0..6 {
        let (side, y) = (tap / 3, y + 2 * (tap % 3 - 1));
        let rows = now
            .row(side, y)
            .zip(before.row(side, y))
            .unwrap_or_default();
        let totals = sums[2 * SPACING..]
            .iter_mut()
            .zip(&mut counts[2 * SPACING..]);
        for ((sum, count), (now, before)) in totals.zip(rows.0.iter().zip(rows.1)) {
            let is_seen = u16::from(*now.max(before) != UNSEEN);
            *sum += now.abs_diff(*before) * is_seen;
            *count += is_seen;
        }
    }
    let mut changes = [0.0; CELLS];
    for (cell, change) in changes.iter_mut().enumerate() {
        let (mut sum, mut count) = (0, 0);
        for tap in 0..5 {
            sum += i32::from(sums[2 * cell + SPACING * tap]);
            count += i32::from(counts[2 * cell + SPACING * tap]);
        }
        *change = sum as f32 / count.max(1) as f32;
    }
    changes
}
