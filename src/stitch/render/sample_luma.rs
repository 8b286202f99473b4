//! How both renderers read the brightness at a probe, for seams that follow the content.
//!
//! Taps lie on quarters of a pixel, where filtering is exact, and are summed as whole numbers. So the two
//! get the same sums, and with them the same seams. `stitch_overlap.cu` has the twin.

use gst_video::VideoInfo;

use crate::colour::Affine;

/// Taps lie on multiples of one over this.
pub const TAP_GRID: f32 = 4.0;
/// A tap on a sample of the largest value counts this much.
pub const FULL_TAP: f32 = 255.0 * TAP_GRID * TAP_GRID;
/// Four taps, of four times luma or of red, twice green and blue.
const FULL_SUM: f32 = 16.0 * FULL_TAP;

/// From 0 for black to 1 for white.
pub fn brightness(sums: &[u16], info: &VideoInfo) -> Vec<f32> {
    let [black, white] = [0.0, 1.0].map(|grey| Affine::from_rgb(info).apply([grey; 3])[0] as f32);
    (sums.iter())
        .map(|&sum| (f32::from(sum) / FULL_SUM - black) / (white - black))
        .collect()
}
