//! How both renderers measure the luma at a sample point, for the flow and for seams that follow the content.
//!
//! Taps are rounded to quarter pixels, where bilinear filtering is exact, and are summed as integers. The CPU
//! and CUDA therefore get the same sums, and find the same flow and seams.

use gst_video::VideoInfo;

use crate::colour::Affine;
pub use crate::stitch::plan::flow_map::TAP_GRID;

/// The integer value of a tap on samples of 255.
pub const FULL_TAP: f32 = 255.0 * TAP_GRID * TAP_GRID;
/// The largest sum: four taps, each of which adds 4·Y, or R + 2·G + B.
const FULL_SUM: f32 = 16.0 * FULL_TAP;

/// Scales sums so that black is 0 and white is 1, whatever the frame's range.
pub fn brightness(sums: &[u16], info: &VideoInfo) -> Vec<f32> {
    let [black, white] = [0.0, 1.0].map(|grey| Affine::from_rgb(info).apply([grey; 3])[0] as f32);
    (sums.iter())
        .map(|&sum| (f32::from(sum) / FULL_SUM - black) / (white - black))
        .collect()
}
