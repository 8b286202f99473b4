//! One camera's contribution to one tile, in the form that both renderers read.

use bytemuck::{Pod, Zeroable};
use glam::Vec2;

use super::{Patch, PerPixel};

/// The index that means that a layer has no table, or no weights.
pub const NONE: u32 = u32::MAX;

/// The source position of an output pixel whose ray the lens cannot project.
pub const NO_POSITION: f32 = -1e6;

/// The quantities that a layer gives for each pixel.
#[derive(Debug, Clone, Copy)]
pub enum Field {
    /// The source position, with the centre of the first pixel at 0.5.
    X,
    Y,
    /// The gain that undoes the vignetting.
    VignettingGain,
}

/// Mirrors `Layer` in `render/cuda/kernels/layer.cuh`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Layer {
    /// Indexed by [`Field`].
    pub patches: [Patch; 3],
    /// The index in `Mesh::tables` of three per-pixel tables, one for each [`Field`], or [`NONE`] if the
    /// patches are exact enough.
    pub table: u32,
    /// The index in `Mesh::weights`, or [`NONE`] if the camera has the whole tile to itself.
    pub weights: u32,
    pub camera: u32,
    /// If neighbouring pixels are further apart than this in the source, there is a discontinuity between
    /// them, such as the edge of a cube face.
    pub longest_step: f32,
    pub filter: Filter,
    /// 1 if the flow may shift the source positions anywhere in the tile.
    pub is_shifted: u32,
    pub(super) padding: u32,
}

impl Layer {
    pub(super) fn smooth(patches: [Patch; 3]) -> Self {
        let (x, y) = (patches[0].slope(), patches[1].slope());
        Self {
            patches,
            table: NONE,
            weights: NONE,
            camera: 0,
            longest_step: f32::MAX,
            filter: Filter::new([0, 1].map(|axis| Vec2::new(x[axis], y[axis]))),
            is_shifted: 0,
            padding: 0,
        }
    }

    /// A layer for the tables from `index` on, of which `x` and `y` are the first two.
    pub(super) fn tabulated(index: usize, x: &PerPixel<f32>, y: &PerPixel<f32>) -> Self {
        let at = |row: usize, column: usize| Vec2::new(x[row][column], y[row][column]);
        let places = (0..x.len() - 1).step_by(2);
        let mut steps: Vec<f32> = (places.clone())
            .flat_map(|row| places.clone().map(move |column| (row, column)))
            .map(|(row, column)| [at(row, column), at(row, column + 1), at(row + 1, column)])
            .filter(|corner| corner.iter().all(|position| position.x != NO_POSITION))
            .map(|[here, right, below]| here.distance(right).max(here.distance(below)))
            .collect();
        // The warp may change direction within such a tile, so the filter is isotropic. The median keeps
        // discontinuities from widening it.
        steps.sort_by(f32::total_cmp);
        let step = steps.get(steps.len() / 2).copied().unwrap_or(1.0);
        Self {
            table: index as u32,
            longest_step: 4.0 * step + 1.0,
            filter: Filter::new([Vec2::X * step, Vec2::Y * step]),
            ..Self::smooth(Default::default())
        }
    }
}

/// The anti-aliasing filter for downscaling: a tent two output pixels wide, applied as a grid of bilinear
/// taps.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Filter {
    /// The source offset of one output pixel to the right, and of one down.
    pub steps: [[f32; 2]; 2],
    pub taps: [u32; 2],
}

impl Filter {
    /// Up to this many source pixels per output pixel, one bilinear tap is filter enough.
    const LONGEST_SINGLE_TAP_STEP: f32 = 1.5;
    /// Taps further apart than this, in source pixels, let fine patterns through.
    const TAP_SPACING: f32 = 1.25;
    const MOST_TAPS: u32 = 63;

    fn new(steps: [Vec2; 2]) -> Self {
        let taps = |step: Vec2| match step.length() {
            length if length <= Self::LONGEST_SINGLE_TAP_STEP => 1,
            length => (2.0 * length / Self::TAP_SPACING - 1.0).ceil() as u32,
        };
        Self {
            steps: steps.map(Into::into),
            taps: steps.map(|step| taps(step).clamp(1, Self::MOST_TAPS)),
        }
    }

    pub fn is_single_tap(&self) -> bool {
        self.taps == [1, 1]
    }

    /// The source offset and the weight of each tap.
    pub fn taps(&self) -> impl Iterator<Item = (Vec2, f32)> + use<> {
        let along = |axis: usize| {
            let (count, step) = (self.taps[axis], Vec2::from(self.steps[axis]));
            let spacing = 2.0 / (count + 1) as f32;
            let total = (((count + 1) * (count + 1)) / 4) as f32 * spacing;
            (1..=count).map(move |tap| {
                let offset = tap as f32 * spacing - 1.0;
                (step * offset, (1.0 - offset.abs()) / total)
            })
        };
        let across = along(0);
        along(1).flat_map(move |(down, share)| {
            (across.clone()).map(move |(right, weight)| (right + down, weight * share))
        })
    }
}
