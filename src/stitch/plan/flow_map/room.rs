//! How much room the flow's correction has to fade out before a camera's border.

use glam::{DVec2, FloatExt};

use super::RectifiedPixel;

/// What a step down a column counts for, against one along a row. A correction that fades along a row squeezes
/// the picture a little. One that fades down a column bends upright lines, which shows far more.
const COLUMN_STEP: f32 = 0.1;

/// For each pixel of one camera's rectified picture, its distance to the nearest that is not seen.
pub struct Room {
    distances: Vec<f32>,
    width: usize,
}

impl Room {
    pub fn new(pixels: &[RectifiedPixel], width: usize) -> Self {
        let start = |pixel: &RectifiedPixel| if pixel.is_seen() { width as f32 } else { 0.0 };
        let mut distances: Vec<_> = pixels.iter().map(start).collect();
        // The second pass runs over the picture turned by 180 degrees, and turns it back.
        for _ in 0..2 {
            for index in 0..distances.len() {
                if index % width > 0 {
                    distances[index] = distances[index].min(distances[index - 1] + 1.0);
                }
                if index >= width {
                    distances[index] = distances[index].min(distances[index - width] + COLUMN_STEP);
                }
            }
            distances.reverse();
        }
        Self { distances, width }
    }

    /// Interpolates between the pixels. The position must lie before the last row and column.
    pub fn at(&self, position: DVec2) -> f32 {
        let (first, part) = (position.as_uvec2(), position.fract().as_vec2());
        let index = first.y as usize * self.width + first.x as usize;
        let row = |index: usize| self.distances[index].lerp(self.distances[index + 1], part.x);
        row(index).lerp(row(index + self.width), part.y)
    }
}
