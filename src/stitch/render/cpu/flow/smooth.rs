//! Makes a flow that is smooth over the picture and steady over time from the cells' matches.

use glam::{IVec2, Vec2};
use rayon::prelude::*;

use super::Previous;
use super::matches::{Match, ramp};
use super::pictures::Pictures;

/// How many cells to each side, and above and below, go into a cell's mean.
const REACH: IVec2 = IVec2::new(1, 2);
/// With less weight than this in the mean, the flow fades to zero. All cells at full confidence have 36.
const FULL_WEIGHT: f32 = 4.0;
/// A flow up to the first of these is taken for noise, so that a distant scene stays exactly as it is calibrated.
/// From the second it applies in full.
const LEAST_FLOWS: [f32; 2] = [0.25, 0.5];
/// Where the pictures stand still, the flow moves this part of the way to each frame's estimate. It follows at
/// once where they change by the second of `CHANGES`.
const STILL_RATE: f32 = 0.15;
const CHANGES: [f32; 2] = [24.0, 72.0];

pub fn flow(matches: &[Match], pictures: &Pictures, previous: Option<&Previous>) -> Vec<Vec2> {
    let cells = pictures.size / 2;
    let flow = |cell: usize| {
        let centre = Pictures::centre(pictures.size, cell);
        let (mut sum, mut weights) = (Vec2::ZERO, 0.0);
        for y in -REACH.y..=REACH.y {
            for x in -REACH.x..=REACH.x {
                let at = (centre / 2 + IVec2::new(x, y)).clamp(IVec2::ZERO, cells - 1);
                let found = &matches[(at.y * cells.x + at.x) as usize];
                let weight = found.confidence
                    * (REACH + 1 - IVec2::new(x, y).abs()).element_product() as f32;
                (sum, weights) = (sum + found.flow * weight, weights + weight);
            }
        }
        let mean = sum / FULL_WEIGHT.max(weights);
        let new = mean * ramp(mean.length(), LEAST_FLOWS);
        let Some(previous) = previous else { return new };
        let rate = ramp(change(pictures, &previous.pictures, centre), CHANGES).max(STILL_RATE);
        previous.flow[cell] + (new - previous.flow[cell]) * rate
    };
    (0..matches.len()).into_par_iter().map(flow).collect()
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
