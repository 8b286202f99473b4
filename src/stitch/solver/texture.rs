//! Corners and straight edges, from the gradients in small cells of a picture.

use glam::{DVec2, Vec3};

use super::select::quantile;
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

/// The structure tensor of an area: the mean products xx, xy and yy of its gradients.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tensor(Vec3);

impl Tensor {
    /// The products at each inner sample of a row. Scharr's weights keep directions true.
    #[inline]
    pub fn along(above: &[f32], row: &[f32], below: &[f32]) -> impl Iterator<Item = Vec3> {
        let around = above.windows(3).zip(row.windows(3)).zip(below.windows(3));
        around.map(|((a, b), c)| {
            let across = 3.0 * (a[2] - a[0] + c[2] - c[0]) + 10.0 * (b[2] - b[0]);
            let down = 3.0 * (c[0] - a[0] + c[2] - a[2]) + 10.0 * (c[1] - a[1]);
            Vec3::new(across * across, across * down, down * down)
        })
    }

    /// From the sum of `count` products of [`Self::along`].
    pub fn mean(sum: Vec3, count: usize) -> Self {
        Self(sum / (32.0 * 32.0 * count as f32))
    }

    /// The mean square of the gradient in the direction where that is least, and where it is greatest.
    pub fn strengths(self) -> [f32; 2] {
        let [xx, xy, yy] = self.0.to_array();
        [-1.0, 1.0].map(|sign| xx.midpoint(yy) + sign * ((xx - yy) / 2.0).hypot(xy))
    }

    /// The direction where it is greatest.
    pub fn gradient(self) -> DVec2 {
        let [xx, xy, yy] = self.0.to_array();
        DVec2::from_angle(f64::from(xy.atan2((xx - yy) / 2.0)) / 2.0)
    }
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
        let mut cells = vec![Vec3::ZERO; columns * rows];
        for y in 0..rows * CELL {
            let row = |down: usize| &grid.values[(y + down) * grid.width..];
            let products = Tensor::along(row(0), row(1), row(2)).take(columns * CELL);
            for (x, products) in products.enumerate() {
                cells[y / CELL * columns + x / CELL] += products;
            }
        }
        let (mut corners, mut weakest) = (Vec::new(), Vec::new());
        for y in (0..rows.saturating_sub(2)).step_by(2) {
            for x in (0..columns.saturating_sub(2)).step_by(2) {
                let block = (0..9).map(|index| cells[(y + index / 3) * columns + x + index % 3]);
                let tensor = Tensor::mean(block.sum(), 9 * CELL * CELL);
                let middle = |cell: usize| (cell as f64 + 1.5) * CELL as f64 + 0.5;
                let pixel = grid.pixel(middle(x), middle(y));
                if source.edge_distance(pixel) < 2.0 * CELL as f64 * step {
                    continue;
                }
                let [weak, strong] = tensor.strengths();
                weakest.push(f64::from(weak));
                if weak > 0.04 * strong {
                    corners.push(Corner {
                        pixel,
                        moment,
                        strength: weak,
                    });
                }
                if strong > (MIN_EDGE * MIN_EDGE).max(12.0 * weak) {
                    let direction = tensor.gradient().perp();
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
