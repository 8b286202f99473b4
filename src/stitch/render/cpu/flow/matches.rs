//! Each cell's best match, to a fraction of a pixel, and how far it can be trusted.

use glam::{IVec2, Vec2};
use rayon::prelude::*;

use super::super::ramp;
use super::census::{Candidate, Census};
use super::paths::Totals;
use super::pictures::Pictures;
use crate::stitch::plan::flow_map::LABELS;

/// A match is trusted more as its total undercuts that of any other disparity by more than the first of these,
/// and fully from the second. A repeating pattern has no such margin.
const MARGINS: [f32; 2] = [16.0, 64.0];
/// The same for its own cost, which is high where something is hidden from one camera.
const COSTS: [f32; 2] = [16.0, 6.0];
/// A cell has full detail if both censuses share this many set bits.
const FULL_DETAIL: f32 = 16.0;
/// The detail that a plain or unseen cell is credited with, so that it carries the flow of its surroundings.
const PLAIN: f32 = 0.125;
/// A disparity beyond this is compared with the best from -1 to 1, at which a distant thing matches. Beside a near
/// thing, a distant pattern that repeats would otherwise take its disparity.
const SMALL_DISPARITY: i32 = 2;
/// A cell with full detail is taken to be distant if it matches there at less than this cost, and gets this confidence.
const DISTANT_COST: u32 = 8;
const DISTANT_CONFIDENCE: f32 = 0.5;
/// Any other is evidence for its disparity only as far as that costs less, by more than the first of these.
const ADVANTAGES: [f32; 2] = [4.0, 12.0];
/// How many cells to each side can support a match.
const SUPPORT_REACH: i32 = 4;
/// The evidence from which a match is trusted at all and fully, and what each pixel of flow adds to both.
const SUPPORTS: [f32; 2] = [2.0, 10.0];
const SUPPORT_PER_PIXEL: f32 = 2.2;
/// Holds the fraction of a pixel at zero along directions in which the window has no detail.
const DAMPING: f32 = 1e5;

#[derive(Clone, Copy)]
pub struct Match {
    pub flow: Vec2,
    /// From 0 to 1.
    pub confidence: f32,
    /// The part of the confidence that comes from the cell's own detail, and not from what is around it.
    evidence: f32,
}

pub fn select(pictures: &Pictures, census: &Census, totals: &[Totals]) -> Vec<Match> {
    let select = |(cell, totals): (usize, &Totals)| {
        let key = |label: usize| u32::from(totals[label]) << 8 | label as u32;
        let best = ((0..LABELS).map(key).min().unwrap_or(0) & 255) as usize;
        let others = (0..LABELS).filter(|label| label.abs_diff(best) > 2);
        let margin = others.map(|label| totals[label]).min().unwrap_or(0) - totals[best];
        let unique = ramp(margin.into(), MARGINS);
        let disparity = best as i32 - LABELS as i32 / 2;
        let unmeasured = Match {
            flow: Vec2::new(disparity as f32, 0.0),
            confidence: unique * PLAIN,
            evidence: 0.0,
        };
        let centre = Pictures::centre(pictures.size, cell);
        let Some(found) = census.candidate(centre, disparity) else {
            return unmeasured;
        };
        let detail = |&Candidate { pixels, .. }: &Candidate| {
            let bits = census.at(0, pixels[0]).unwrap_or(0) & census.at(1, pixels[1]).unwrap_or(0);
            ramp(bits.count_ones() as f32, [0.0, FULL_DETAIL])
        };
        let flow = |&Candidate { pixels, .. }: &Candidate| {
            (pixels[1] - pixels[0]).as_vec2() + fraction(pictures, pixels)
        };
        let distant = (-1..=1)
            .filter(|_| disparity.abs() > SMALL_DISPARITY)
            .filter_map(|it| census.candidate(centre, it))
            .min_by_key(|it| it.cost);
        let advantage = match distant {
            Some(it) if it.cost < DISTANT_COST && detail(&it) == 1.0 => {
                return Match {
                    flow: flow(&it),
                    confidence: DISTANT_CONFIDENCE,
                    evidence: DISTANT_CONFIDENCE,
                };
            }
            Some(it) => ramp(it.cost as f32 - found.cost as f32, ADVANTAGES),
            None => 1.0,
        };
        let (trust, detail) = (unique * ramp(found.cost as f32, COSTS), detail(&found));
        Match {
            flow: flow(&found),
            confidence: trust * detail.max(PLAIN),
            evidence: trust * detail * advantage,
        }
    };
    totals.par_iter().enumerate().map(select).collect()
}

/// Leaves a match its confidence only if enough cells around it have found the same flow. A few cells can agree by
/// chance, above all where the true match lies outside the overlap. A larger flow needs more support, because it
/// bends straight lines where it ends.
pub fn supported(matches: &[Match], cells: IVec2) -> Vec<Match> {
    let supported = |(cell, own): (usize, &Match)| {
        let at = IVec2::new(cell as i32 % cells.x, cell as i32 / cells.x);
        let (first, last) = (
            (at - SUPPORT_REACH).max(IVec2::ZERO),
            (at + SUPPORT_REACH).min(cells - 1),
        );
        let mut support = 0.0;
        for y in first.y..=last.y {
            for other in
                &matches[(y * cells.x + first.x) as usize..=(y * cells.x + last.x) as usize]
            {
                support += if (other.flow.x - own.flow.x).abs() <= 1.0 {
                    other.evidence
                } else {
                    0.0
                };
            }
        }
        support -= SUPPORT_PER_PIXEL * own.flow.x.abs();
        Match {
            confidence: own.confidence * ramp(support, SUPPORTS),
            ..*own
        }
    };
    matches.par_iter().enumerate().map(supported).collect()
}

/// What remains of the flow between two pixels that match, by one step of Lucas and Kanade's method.
fn fraction(pictures: &Pictures, pixels: [IVec2; 2]) -> Vec2 {
    // The census of both pixels exists, so all of a window of 5x5 is seen, and the 3 pixels above and below it.
    let luma = |side: i32, x, y| {
        (pictures.at(side, pixels[side as usize] + IVec2::new(x, y))).unwrap_or(0) as f32
    };
    let windows: [[[f32; 5]; 7]; 2] = std::array::from_fn(|side| {
        std::array::from_fn(|y| {
            std::array::from_fn(|x| luma(side as i32, x as i32 - 2, y as i32 - 3))
        })
    });
    let inner = || (1..6).flat_map(|y| (1..4).map(move |x| (x, y)));
    let [left_sum, right_sum] =
        windows.map(|window| inner().fold(1.0, |sum, (x, y)| sum + window[y][x]));
    let gain = left_sum / right_sum;
    let both = |x: usize, y: usize| windows[0][y][x] + windows[1][y][x] * gain;
    let difference = |x: usize, y: usize| windows[1][y][x] * gain - windows[0][y][x];
    let (mut xx, mut xy, mut yy, mut xe, mut ye) = (DAMPING, 0.0, DAMPING, 0.0, 0.0);
    for (x, y) in inner() {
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
    let step = Vec2::new(xy * ye - yy * xe, xy * xe - xx * ye) / (xx * yy - xy * xy);
    step.clamp(Vec2::NEG_ONE, Vec2::ONE)
}
