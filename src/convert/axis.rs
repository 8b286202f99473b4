//! Where each output sample lies in the source, and how wide its filter is. Both backends work from this.

use bytemuck::{Pod, Zeroable};
use gst_video::{VideoInfo, VideoInterlaceMode};

use super::Framing;
use super::cuda::sample::ChromaGrid;
use crate::colour::Affine;

/// The samples of a channel that is not subsampled.
pub const FULL: ChromaGrid = ChromaGrid {
    step: [1, 1],
    first: [0.5, 0.5],
};

/// Maps the samples along one axis of the output to positions along one axis of a source plane, whose first
/// sample has its centre at 0.5. Mirrors `Axis` in `params.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Axis {
    pub origin: f32,
    pub step: f32,
    /// Of the triangle filter. Within a field it counts that field's rows.
    pub radius: f32,
    /// The pairs of source samples that the filter covers.
    pub taps: u32,
    /// The centres of the first and last samples inside the crop.
    pub low: f32,
    pub high: f32,
}

impl Axis {
    /// Maps the output's sample grid `to` onto the source's grid `from`, along the source's x and y.
    pub fn both(framing: &Framing, from: ChromaGrid, to: ChromaGrid, by_field: bool) -> [Self; 2] {
        [0, 1].map(|axis| Self::new(framing, axis, from, to, by_field))
    }

    fn new(
        framing: &Framing,
        axis: usize,
        from: ChromaGrid,
        to: ChromaGrid,
        by_field: bool,
    ) -> Self {
        let Framing {
            crop,
            picture,
            orientation,
        } = framing;
        let out = orientation.swap_axes([0, 1])[axis];
        let ratio = f64::from(crop.size[axis]) / f64::from(picture.size[out]);
        let (edge, slope) = match orientation.mirrored[axis] {
            true => (crop.end(axis), -ratio),
            false => (crop.start[axis], ratio),
        };
        let first =
            f64::from(edge) + (f64::from(to.first[out]) - f64::from(picture.start[out])) * slope;
        let texel = f64::from(from.step[axis]);
        let origin = 0.5 + (first - f64::from(from.first[axis])) / texel;
        let step = f64::from(to.step[out]) * slope / texel;
        // Without scaling, a chroma sample half way between two pixels is their mean: one bilinear fetch.
        let is_mean = ratio == 1.0 && origin.fract() == 0.0;
        // Turned on its side, a field's rows are spread over all of the output's columns.
        let spread = if by_field && axis == 1 && out == 0 {
            2.0
        } else {
            1.0
        };
        let radius = if is_mean {
            1.0
        } else {
            (step.abs() / spread).max(1.0)
        };
        Self {
            origin: origin as f32,
            step: step as f32,
            radius: radius as f32,
            taps: radius.ceil() as u32,
            low: (crop.start[axis] / from.step[axis]) as f32 + 0.5,
            high: crop.end(axis).div_ceil(from.step[axis]) as f32 - 0.5,
        }
    }
}

/// Whether each field of the output has to be filtered from the same field of the input alone.
///
/// That is so for interleaved fields, unless every row comes from one row of its own field anyway. The
/// chroma rows of 4:2:0 lie where those of a progressive frame do, and belong to the two fields in turn.
pub fn is_by_field(
    input: &VideoInfo,
    output: &VideoInfo,
    framing: &Framing,
    maps_tone: bool,
) -> bool {
    let copies_rows = |from, to| {
        let [_, down] = Axis::both(framing, from, to, false);
        down.step == 1.0 && (down.origin - 0.5) % 2.0 == 0.0
    };
    let (from, to) = (ChromaGrid::of(input), ChromaGrid::of(output));
    let matrix = Affine::between(input, output);
    let luma_reads_chroma = maps_tone || matrix.depends_on(0, 1) || matrix.depends_on(0, 2);
    input.interlace_mode() == VideoInterlaceMode::Interleaved
        && (framing.orientation.transposed
            || (from.step[1] > 1 && luma_reads_chroma)
            || !(copies_rows(FULL, FULL) && copies_rows(from, to)))
}
