//! Corners and straight edges, from the gradients in small cells of a picture.

use glam::{DVec2, Vec3};

use super::picture::quantile;
use super::source::Source;

/// The side of a cell, in samples.
const CELL: usize = 4;
/// The root mean square of the gradient, in grey levels per sample, below which a corner is always taken for
/// noise, and above which it never is.
const MIN_CORNER: f32 = 0.7;
const SURE_CORNER: f32 = 3.0;
/// The same measure for the faintest edge.
const MIN_EDGE: f32 = 2.5;

#[derive(Debug, Clone, Copy)]
pub(super) struct Corner {
    pub pixel: DVec2,
    pub moment: usize,
    pub strength: f32,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Edge {
    pub pixel: DVec2,
    pub direction: DVec2,
}

/// What one camera shows at all moments.
#[derive(Default)]
pub(super) struct Texture {
    /// Strongest first.
    pub corners: Vec<Corner>,
    pub edges: Vec<Edge>,
}

impl Texture {
    pub fn of(source: &Source) -> Self {
        let mut texture = Self::default();
        for moment in 0..source.moments.len() {
            texture.add(source, moment);
        }
        (texture.corners).sort_by(|a, b| b.strength.total_cmp(&a.strength));
        texture
    }

    fn add(&mut self, source: &Source, moment: usize) {
        let step = 1.6 * source.unit();
        let grid = source.grid(moment, step);
        let [columns, rows] = [grid.width, grid.height].map(|side| side.saturating_sub(2) / CELL);
        // The structure tensor of each cell, as xx, xy and yy. Scharr's weights keep directions true.
        let mut cells = vec![Vec3::ZERO; columns * rows];
        for y in 0..rows * CELL {
            let row = |down: usize| grid.values[(y + down) * grid.width..].windows(3);
            let around = row(0).zip(row(1)).zip(row(2)).take(columns * CELL);
            for (x, ((a, b), c)) in around.enumerate() {
                let across = 3.0 * (a[2] - a[0] + c[2] - c[0]) + 10.0 * (b[2] - b[0]);
                let down = 3.0 * (c[0] - a[0] + c[2] - a[2]) + 10.0 * (c[1] - a[1]);
                cells[y / CELL * columns + x / CELL] +=
                    Vec3::new(across * across, across * down, down * down);
            }
        }
        let (mut corners, mut weakest) = (Vec::new(), Vec::new());
        for y in (0..rows.saturating_sub(2)).step_by(2) {
            for x in (0..columns.saturating_sub(2)).step_by(2) {
                let block = (0..9).map(|index| cells[(y + index / 3) * columns + x + index % 3]);
                let tensor = block.sum::<Vec3>() / (32.0 * 32.0 * (9 * CELL * CELL) as f32);
                let middle = |cell: usize| (cell as f64 + 1.5) * CELL as f64 + 0.5;
                let pixel = grid.pixel(middle(x), middle(y));
                if source.edge_distance(pixel) < 2.0 * CELL as f64 * step {
                    continue;
                }
                let (mean, half) = (tensor.x.midpoint(tensor.z), (tensor.x - tensor.z) / 2.0);
                let [weak, strong] = [-1.0, 1.0].map(|sign| mean + sign * half.hypot(tensor.y));
                weakest.push(f64::from(weak));
                if weak > 0.04 * strong {
                    corners.push(Corner {
                        pixel,
                        moment,
                        strength: weak,
                    });
                }
                if strong > (MIN_EDGE * MIN_EDGE).max(12.0 * weak) {
                    let direction = DVec2::from_angle(f64::from(tensor.y.atan2(half)) / 2.0).perp();
                    self.edges.push(Edge { pixel, direction });
                }
            }
        }
        // The smoothest tenth of a picture tells how much noise it has.
        let noise = 2.5 * quantile(weakest, 0.1) as f32;
        let least = noise.clamp(MIN_CORNER.powi(2), SURE_CORNER.powi(2));
        (self.corners).extend(corners.into_iter().filter(|it| it.strength > least));
    }
}
