//! Makes a flow that is smooth over the picture and steady over time from the cells' matches.

use glam::{IVec2, Vec2, Vec3};
use rayon::prelude::*;

use super::super::ramp;
use super::Previous;
use super::matches::Match;
use super::pictures::Pictures;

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

pub fn flow(matches: &[Match], pictures: &Pictures, previous: Option<&Previous>) -> Vec<Vec2> {
    let cells = pictures.size / 2;
    // The flow times the confidence, and the confidence.
    let weighted: Vec<_> = (matches.iter())
        .map(|it| (it.flow * it.confidence).extend(it.confidence))
        .collect();
    let near = |values: &[Vec3], cell: usize, by: IVec2| {
        let at = (Pictures::centre(pictures.size, cell) / 2 + by).clamp(IVec2::ZERO, cells - 1);
        values[(at.y * cells.x + at.x) as usize]
    };
    let along_row = |cell| tent(BROAD.x, |x| near(&weighted, cell, IVec2::new(x, 0)));
    let rows: Vec<_> = (0..matches.len()).into_par_iter().map(along_row).collect();
    let flow = |cell: usize| {
        let centre = Pictures::centre(pictures.size, cell);
        let broad = tent(BROAD.y, |y| near(&rows, cell, IVec2::new(0, y)));
        let narrow = tent(NARROW.y, |y| {
            tent(NARROW.x, |x| near(&weighted, cell, IVec2::new(x, y)))
        });
        let lack = (NARROW_CONFIDENCE - narrow.z).max(0.0);
        let made_up = broad.truncate() * (lack / broad.z.max(BROAD_CONFIDENCE));
        let mean = (narrow.truncate() + made_up) / (narrow.z + lack);
        let new = mean * ramp(mean.length(), LEAST_FLOWS);
        let Some(previous) = previous else { return new };
        let rate = ramp(change(pictures, &previous.pictures, centre), CHANGES).max(STILL_RATE);
        previous.flow[cell] + (new - previous.flow[cell]) * rate
    };
    (0..matches.len()).into_par_iter().map(flow).collect()
}

/// The mean of the values from `-reach` to `reach`, with weights that fall evenly from the middle.
#[inline(always)]
fn tent(reach: i32, value: impl Fn(i32) -> Vec3) -> Vec3 {
    let terms = (-reach..reach + 1).map(|at| value(at) * (reach + 1 - at.abs()) as f32);
    terms.fold(Vec3::ZERO, |sum, term| sum + term) / ((reach + 1) * (reach + 1)) as f32
}

/// How much the luma around a pixel has changed since the frame before, in the mean over both pictures.
fn change(now: &Pictures, before: &Pictures, centre: IVec2) -> f32 {
    let (mut sum, mut count) = (0, 0);
    for tap in 0..30 {
        let (side, at) = (
            tap / 15,
            centre + IVec2::new(3 * (tap % 5 - 2), 2 * (tap / 5 % 3 - 1)),
        );
        if let Some((now, before)) = now.at(side, at).zip(before.at(side, at)) {
            (sum, count) = (sum + (now - before).abs(), count + 1);
        }
    }
    sum as f32 / count.max(1) as f32
}
