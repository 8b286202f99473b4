//! Crops and masks, as signed distances in a camera's calibrated pixels.

use std::sync::Arc;

use glam::{DVec2, UVec2};

use super::masks::Masks;
use super::polygon::Polygon;

/// The part of a frame that may be used.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Area {
    pub crop: Option<Shape>,
    /// Exclude masks: parts that are never used.
    pub masks: Masks,
    /// Include masks: parts that only this camera may show.
    pub include_masks: Masks,
}

impl Area {
    /// The middle of the crop, if there is one.
    pub fn centre(&self) -> Option<DVec2> {
        match self.crop.as_ref()? {
            Shape::Rectangle { min, max } => Some(min.midpoint(*max)),
            Shape::Circle { centre, .. } => Some(*centre),
            Shape::Polygon(_) | Shape::Bitmap(_) => None,
        }
    }

    pub(super) fn edge_distance(&self, pixel: DVec2, size: UVec2, margin: DVec2) -> f64 {
        let frame = rectangle_depth(pixel, margin - 0.5, size.as_dvec2() - margin - 0.5);
        let crop = self.crop.iter().map(|crop| crop.depth(pixel));
        self.masks.distance(pixel, crop.fold(frame, f64::min))
    }

    /// The distance to the nearest outline of a mask of either kind.
    pub(super) fn mask_distance(&self, pixel: DVec2) -> f64 {
        (self.masks.outline_distance(pixel)).min(self.include_masks.outline_distance(pixel))
    }

    pub(super) fn include_distance(&self, pixel: DVec2) -> f64 {
        -self.include_masks.distance(pixel, f64::INFINITY)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Shape {
    Rectangle { min: DVec2, max: DVec2 },
    Circle { centre: DVec2, radius: f64 },
    Polygon(Polygon),
    Bitmap(Arc<Bitmap>),
}

impl Shape {
    /// The distance to the outline: positive inside, negative outside.
    pub(super) fn depth(&self, point: DVec2) -> f64 {
        match self {
            Self::Rectangle { min, max } => rectangle_depth(point, *min, *max),
            Self::Circle { centre, radius } => radius - point.distance(*centre),
            Self::Polygon(polygon) => polygon.depth(point),
            Self::Bitmap(bitmap) => bitmap.depth(point),
        }
    }
}

fn rectangle_depth(point: DVec2, min: DVec2, max: DVec2) -> f64 {
    (point - min).min(max - point).min_element()
}

/// A painted shape, kept as a grid of distances to its outline.
#[derive(Debug, PartialEq)]
pub struct Bitmap {
    cells: UVec2,
    /// The size of a cell in frame pixels.
    cell: DVec2,
    depths: Vec<f32>,
}

impl Bitmap {
    /// The grid size for a frame of `size`. It is limited to keep loading quick, so a cell of a 4K frame is
    /// four pixels wide.
    pub fn cells_for(size: UVec2) -> UVec2 {
        const LONGEST_SIDE: u32 = 1024;
        let step = size.max_element().div_ceil(LONGEST_SIDE);
        size.map(|side| side.div_ceil(step))
    }

    /// Samples `inside` over a frame of `size`.
    pub fn sample(size: UVec2, inside: impl Fn(DVec2) -> bool) -> Self {
        let cells = Self::cells_for(size);
        let cell = size.as_dvec2() / cells.as_dvec2();
        let painted: Vec<bool> = (0..cells.y)
            .flat_map(|y| (0..cells.x).map(move |x| UVec2::new(x, y)))
            .map(|at| inside((at.as_dvec2() + 0.5) * cell - 0.5))
            .collect();
        let width = cells.x as usize;
        let (to_inside, to_outside) = (
            distances(&painted, true, width),
            distances(&painted, false, width),
        );
        let depths = (to_outside.iter().zip(&to_inside))
            .map(|(out, into)| if *out > 0.0 { out - 0.5 } else { 0.5 - into })
            .collect();
        Self {
            cells,
            cell,
            depths,
        }
    }

    fn depth(&self, point: DVec2) -> f64 {
        let last = self.cells - 1;
        let at = ((point + 0.5) / self.cell - 0.5).clamp(DVec2::ZERO, last.as_dvec2());
        let (low, share) = (at.as_uvec2(), at.fract());
        let high = (low + 1).min(last);
        let row = |y: u32| {
            let depth = |x: u32| f64::from(self.depths[(y * self.cells.x + x) as usize]);
            depth(low.x) * (1.0 - share.x) + depth(high.x) * share.x
        };
        (row(low.y) * (1.0 - share.y) + row(high.y) * share.y) * self.cell.min_element()
    }
}

/// The chamfer distance from each cell to the nearest one that equals `target`.
fn distances(painted: &[bool], target: bool, width: usize) -> Vec<f32> {
    const FAR: f32 = 1e6;
    let mut distances: Vec<f32> = (painted.iter())
        .map(|&cell| if cell == target { 0.0 } else { FAR })
        .collect();
    // The second sweep runs from the opposite corner, and its reversal restores the order.
    for _ in 0..2 {
        for index in 0..distances.len() {
            let (x, has_row_above) = (index % width, index >= width);
            let mut best = distances[index];
            if x > 0 {
                best = best.min(distances[index - 1] + 1.0);
            }
            if has_row_above {
                let above = index - width;
                let left = distances[above - usize::from(x > 0)];
                let right = distances[above + usize::from(x + 1 < width)];
                best = best
                    .min(distances[above] + 1.0)
                    .min(left.min(right) + std::f32::consts::SQRT_2);
            }
            distances[index] = best;
        }
        distances.reverse();
    }
    distances
}
