//! Finds the gains that make overlapping cameras agree, by least squares on their logarithms. This is the CPU
//! reference for `stitch_solve_gains` in `stitch_exposure.cu`, which has the same constants.

mod pair;

use glam::{Vec3, Vec4};
use pair::Comparison;
use rayon::prelude::*;

use crate::stitch::plan::{Overlaps, Pair};
use crate::stitch::render::exposure::rounds;

/// How strongly each gain is pulled towards its remembered value. Overlaps give only ratios, so this fixes the
/// overall brightness.
const REGULARISATION: f32 = 1e-3;

/// Moves `log_gains`, the logarithm of each camera's gain in red, green and blue, towards what this frame needs.
/// If it is empty, it gets that at once. `colours` is by camera, then texel.
pub fn update(
    log_gains: &mut Vec<Vec3>,
    overlaps: &Overlaps,
    colours: &[Vec4],
    fps: gst::Fraction,
) {
    let is_first_frame = log_gains.is_empty();
    log_gains.resize(overlaps.points.len(), Vec3::ZERO);
    for round in rounds(is_first_frame, fps) {
        let comparisons: Vec<_> = (overlaps.pairs.par_iter())
            .map(|pair| pair::compare(overlaps, pair, colours, log_gains))
            .collect();
        let remembered: Vec<_> = log_gains.iter().map(|held| round.memory * held).collect();
        let estimates = solve(&overlaps.pairs, &comparisons, &remembered);
        for (held, estimate) in log_gains.iter_mut().zip(estimates) {
            *held = held.lerp(estimate, round.rate);
        }
    }
}

fn solve(pairs: &[Pair], comparisons: &[Comparison], remembered: &[Vec3]) -> Vec<Vec3> {
    let count = remembered.len();
    let mut matrix = vec![vec![0.0; count]; count];
    let mut gains: Vec<_> = remembered.iter().map(|it| REGULARISATION * it).collect();
    for (pair, found) in pairs.iter().zip(comparisons) {
        let [first, second] = pair.cameras.map(|camera| camera as usize);
        for (own, other, sign) in [(first, second, -1.0), (second, first, 1.0)] {
            let before = remembered[own] - remembered[other];
            matrix[own][own] += found.weight;
            matrix[own][other] -= found.weight;
            gains[own] += found.weight * before.lerp(sign * found.log_ratio, found.trust);
        }
    }
    (0..count).for_each(|camera| matrix[camera][camera] += REGULARISATION);
    // The matrix is diagonally dominant, so Gauss-Jordan elimination needs no pivoting.
    for pivot in 0..count {
        let (pivot_row, pivot_gain) = (matrix[pivot].clone(), gains[pivot]);
        for row in (0..count).filter(|row| *row != pivot) {
            let factor = matrix[row][pivot] / pivot_row[pivot];
            (matrix[row].iter_mut().zip(&pivot_row)).for_each(|(entry, by)| *entry -= factor * by);
            gains[row] -= factor * pivot_gain;
        }
    }
    (0..count)
        .map(|camera| gains[camera] / matrix[camera][camera])
        .collect()
}
