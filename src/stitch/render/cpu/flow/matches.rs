//! Each cell's best match, to a fraction of a pixel, and how far it can be trusted.

use glam::{IVec2, Vec2};
use rayon::prelude::*;

use super::super::ramp;
use super::super::simd::each_row;
use super::census::Census;
use super::costs::{CELLS, Candidate, Cell, Costs};
use super::pictures::Pictures;
use crate::stitch::plan::flow_map::LABELS;

/// A match is trusted more as its total undercuts that of any other disparity by more than the first of these,
/// and fully from the second. A repeating pattern has no such margin.
const MARGINS: [f32; 2] = [16.0, 64.0];
/// The same for its own cost, which is high where something is hidden from one camera.
const COSTS: [f32; 2] = [16.0, 6.0];
/// A cell has full detail if both censuses share this many set bits.
const FULL_DETAIL: f32 = 16.0;
/// Its detail counts only as far as the disparities this far to both sides cost more, by over the first of
/// `CONTRASTS`. A line that runs along the rows matches at any disparity, and says no more than a plain area.
const FLANK: i32 = 3;
const CONTRASTS: [f32; 2] = [3.0, 6.0];
/// The detail that a plain or unseen cell is credited with, so that it carries the flow of its surroundings.
const PLAIN: f32 = 0.125;
/// A disparity beyond this is compared with the best from -1 to 1, at which a distant thing matches. Beside a near
/// thing, a distant pattern that repeats would otherwise take its disparity.
const SMALL_DISPARITY: i32 = 2;
/// A cell with full detail is taken to be distant if it matches there at less than this cost, and gets this confidence.
const DISTANT_COST: u8 = 8;
const DISTANT_CONFIDENCE: f32 = 0.5;
/// Any other is evidence for its disparity only as far as that costs less, by more than the first of these.
const ADVANTAGES: [f32; 2] = [4.0, 12.0];
/// How many cells to each side can support a match.
const SUPPORT_REACH: usize = 4;
/// The evidence from which a match is trusted at all and fully, and what each pixel of flow adds to both.
const SUPPORTS: [f32; 2] = [2.0, 10.0];
const SUPPORT_PER_PIXEL: f32 = 2.2;
/// Holds the fraction of a pixel at zero along directions in which the window has no detail.
const DAMPING: f32 = 1e5;

#[derive(Clone, Copy, Default)]
pub struct Match {
    pub flow: Vec2,
    /// From 0 to 1.
    pub confidence: f32,
    /// The part of the confidence that comes from the cell's own detail, and not from what is around it.
    evidence: f32,
}

pub fn select(
    pictures: &Pictures,
    census: &Census,
    cells: &[Cell],
    totals: &[Costs],
) -> Vec<Match> {
    let (mut matches, columns) = (
        vec![Match::default(); cells.len()],
        pictures.size.x as usize / 2,
    );
    each_row(
        &mut matches,
        columns,
        #[inline(always)]
        |row, matches| {
            for (column, found) in matches.iter_mut().enumerate() {
                let (cell, centre) = (
                    row * columns + column,
                    2 * IVec2::new(column as i32, row as i32),
                );
                *found = best_match(pictures, census, &cells[cell], centre, &totals[cell]);
            }
        },
    );
    matches
}

/// The disparity with the least total, and by how much that undercuts all that are not next to it.
#[inline(always)]
fn winner(totals: &Costs) -> (i32, u8) {
    let least_of = |values: &Costs| values.iter().fold(u8::MAX, |least, it| least.min(*it));
    let (least, mut labels, mut rivals) = (least_of(totals), [0; LABELS], [0; LABELS]);
    for label in 0..LABELS {
        labels[label] = label as u8 | (u8::MAX * u8::from(totals[label] != least));
    }
    let best = least_of(&labels);
    for label in 0..LABELS {
        let is_next = (label as u8 + 2).wrapping_sub(best) <= 4;
        rivals[label] = totals[label] | (u8::MAX * u8::from(is_next));
    }
    (
        i32::from(best) - LABELS as i32 / 2,
        least_of(&rivals) - least,
    )
}

#[inline(always)]
fn best_match(
    pictures: &Pictures,
    census: &Census,
    cell: &Cell,
    centre: IVec2,
    totals: &Costs,
) -> Match {
    let (disparity, margin) = winner(totals);
    let unique = ramp(margin.into(), MARGINS);
    let Some(mut found) = cell.candidate(centre, disparity) else {
        return Match {
            flow: Vec2::new(disparity as f32, 0.0),
            confidence: unique * PLAIN,
            evidence: 0.0,
        };
    };
    let detail = |Candidate { pixels, .. }: Candidate| {
        let label = pixels[1].x - pixels[0].x + LABELS as i32 / 2;
        let cost = |by: i32| cell.costs[(label + by).clamp(0, LABELS as i32 - 1) as usize];
        let contrast = f32::from(cost(-FLANK).min(cost(FLANK))) - f32::from(cost(0));
        ramp(census.shared_bits(pixels) as f32, [0.0, FULL_DETAIL]) * ramp(contrast, CONTRASTS)
    };
    let distant = (-1..2)
        .filter(|_| disparity.abs() > SMALL_DISPARITY)
        .filter_map(|it| cell.candidate(centre, it))
        .min_by_key(|it| it.cost);
    let trust = unique * ramp(found.cost.into(), COSTS);
    let (confidence, evidence) = match distant {
        Some(it) if it.cost < DISTANT_COST && detail(it) == 1.0 => {
            found = it;
            (DISTANT_CONFIDENCE, DISTANT_CONFIDENCE)
        }
        // The flow of such a match is never used.
        _ if trust == 0.0 => return Match::default(),
        _ => {
            let lead = |it: Candidate| f32::from(it.cost) - f32::from(found.cost);
            let advantage = distant.map_or(1.0, |it| ramp(lead(it), ADVANTAGES));
            let detail = detail(found);
            (trust * detail.max(PLAIN), trust * detail * advantage)
        }
    };
    let [left, right] = found.pixels;
    Match {
        flow: (right - left).as_vec2() + fraction(pictures, found.pixels),
        confidence,
        evidence,
    }
}

/// Leaves a match its confidence only if enough cells around it have found the same flow. A few cells can agree by
/// chance, above all where the true match lies outside the overlap. A larger flow needs more support, because it
/// bends straight lines where it ends.
pub fn require_support(matches: &mut [Match], columns: usize) {
    // Each row's flows along it and its evidence, with a margin that has none.
    let planar = |matches: &[Match]| {
        let [mut flows, mut evidence] = [[0.0; CELLS + 2 * SUPPORT_REACH]; 2];
        for (column, it) in (SUPPORT_REACH..).zip(matches) {
            (flows[column], evidence[column]) = (it.flow.x, it.evidence);
        }
        [flows, evidence]
    };
    let rows: Vec<_> = matches.par_chunks(columns).map(planar).collect();
    each_row(
        matches,
        columns,
        #[inline(always)]
        |row, matches| {
            let (own, mut supports) = (&rows[row][0][SUPPORT_REACH..][..CELLS], [0.0; CELLS]);
            for [flows, evidence] in
                &rows[row.saturating_sub(SUPPORT_REACH)..rows.len().min(row + SUPPORT_REACH + 1)]
            {
                for first in 0..2 * SUPPORT_REACH + 1 {
                    let (flows, evidence) = (&flows[first..][..CELLS], &evidence[first..][..CELLS]);
                    for cell in 0..CELLS {
                        let (agrees, evidence) =
                            ((flows[cell] - own[cell]).abs() <= 1.0, evidence[cell]);
                        supports[cell] += if agrees { evidence } else { 0.0 };
                    }
                }
            }
            for (own, support) in matches.iter_mut().zip(supports) {
                own.confidence *= ramp(support - SUPPORT_PER_PIXEL * own.flow.x.abs(), SUPPORTS);
            }
        },
    );
}

/// What remains of the flow between two pixels that match, by one step of Lucas and Kanade's method.
#[inline(always)]
fn fraction(pictures: &Pictures, pixels: [IVec2; 2]) -> Vec2 {
    // The census of both pixels exists, so all of a window of 5x5 is seen, and the 3 pixels above and below it.
    let (mut windows, mut sums) = ([[[0.0; 5]; 7]; 2], [1; 2]);
    for (side, window) in windows.iter_mut().enumerate() {
        let (size, corner) = (pictures.size, pixels[side] - IVec2::new(2, 3));
        for (y, row) in window.iter_mut().enumerate() {
            let first = (side as i32 * size.y + corner.y + y as i32) * size.x + corner.x;
            for (x, luma) in pictures.luma[first as usize..][..5].iter().enumerate() {
                row[x] = f32::from(*luma);
                sums[side] +=
                    i32::from(*luma) * i32::from((1..6).contains(&y) && (1..4).contains(&x));
            }
        }
    }
    let gain = sums[0] as f32 / sums[1] as f32;
    let both = |x: usize, y: usize| windows[0][y][x] + windows[1][y][x] * gain;
    let difference = |x: usize, y: usize| windows[1][y][x] * gain - windows[0][y][x];
    let (mut xx, mut xy, mut yy, mut xe, mut ye) = (DAMPING, 0.0, DAMPING, 0.0, 0.0);
    for y in 1..6 {
        for x in 1..4 {
            let (across, down) = (
                both(x + 1, y) - both(x - 1, y),
                both(x, y + 1) - both(x, y - 1),
            );
            // This blur matches the one in the differences of neighbours, which would otherwise overshoot.
            let around = difference(x - 1, y)
                + difference(x + 1, y)
                + difference(x, y - 1)
                + difference(x, y + 1);
            let error = (2.0 * difference(x, y) + around) * (4.0 / 6.0);
            (xx, xy, yy) = (xx + across * across, xy + across * down, yy + down * down);
            (xe, ye) = (xe + across * error, ye + down * error);
        }
    }
    let step = Vec2::new(xy * ye - yy * xe, xy * xe - xx * ye) / (xx * yy - xy * xy);
    step.clamp(Vec2::NEG_ONE, Vec2::ONE)
}
