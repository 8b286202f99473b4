//! Finds the gains that make overlapping cameras agree, by least squares on their logarithms. This is the CPU
//! reference for `stitch_compare_pairs` and `stitch_solve_gains` in `stitch_overlap.cu`.

use glam::{Vec3, Vec4, Vec4Swizzles};
use rayon::prelude::*;

use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{Overlaps, Pair};
use crate::stitch::render::exposure::{
    BRIGHTEST, DARKEST, FEWEST_TEXELS, LARGEST_LOG_RATIO, REGULARISATION,
};

/// The logarithm of each camera's gain in red, green and blue. `colours` is by camera, then texel.
pub fn log_gains(overlaps: &Overlaps, colours: &[Vec4]) -> Vec<Vec3> {
    let count = overlaps.points.len();
    let mut matrix = vec![vec![0.0; count]; count];
    let mut gains = vec![Vec3::ZERO; count];
    let ratios: Vec<_> = (overlaps.pairs.par_iter())
        .map(|pair| compare(overlaps, pair, colours))
        .collect();
    for (pair, (log_ratio, weight)) in overlaps.pairs.iter().zip(ratios) {
        let [first, second] = pair.cameras.map(|camera| camera as usize);
        for (own, other, sign) in [(first, second, -1.0), (second, first, 1.0)] {
            matrix[own][own] += weight;
            matrix[own][other] -= weight;
            gains[own] += sign * weight * log_ratio;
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

/// The logarithm of the ratio of the first camera's mean colour to the second's, and the pair's weight in the
/// fit.
fn compare(overlaps: &Overlaps, pair: &Pair, colours: &[Vec4]) -> (Vec3, f32) {
    let usable = |colour: &Vec4| {
        colour.w == 0.0 && (DARKEST..BRIGHTEST).contains(&colour.xyz().max_element())
    };
    let (mut sums, mut count) = ([Vec3::ZERO; 2], 0.0);
    for &texel in &overlaps.pair_texels[pair.texels[0] as usize..pair.texels[1] as usize] {
        let seen = (pair.cameras)
            .map(|camera| colours[camera as usize * Level::FINEST.texels() + texel as usize]);
        if seen.iter().all(usable) {
            sums = [sums[0] + seen[0].xyz(), sums[1] + seen[1].xyz()];
            count += 1.0;
        }
    }
    let [first, second] = sums.map(|sum| sum.max(Vec3::splat(DARKEST * count)));
    let log_ratio = (first / second).map(f32::ln);
    if count < FEWEST_TEXELS || log_ratio.abs().max_element() > LARGEST_LOG_RATIO {
        return (Vec3::ZERO, 0.0);
    }
    (log_ratio, count / (count + 16.0 * FEWEST_TEXELS))
}
