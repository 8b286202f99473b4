//! Any conversion, with the filter and the arithmetic of the kernels. Each output row is made straight from
//! the source, so that no intermediate frame is needed.

use std::ops::Range;

use glam::{Affine3A, Vec3};
use gst::BufferRef;
use gst_video::{VideoFrameRef, VideoInfo};
use rayon::prelude::*;

use super::components::{Component, Lines};
use super::filter::Filter;
use crate::colour::{Affine, ToneMap, ToneTables};
use crate::convert::axis::{Axis, FULL, is_by_field};
use crate::convert::cuda::sample::ChromaGrid;
use crate::convert::{Framing, Rect};
use crate::error::Result;
use crate::rounding::round_to_u32;

/// The rows that are made in parallel before they are stored.
const BAND_ROWS: usize = 128;
const ALPHA: usize = 3;

pub struct Resampler {
    sources: Vec<Component>,
    source_has_alpha: bool,
    targets: Vec<Component>,
    transposed: bool,
    grids: Vec<Grid>,
    /// From the source's samples to full-range R'G'B', and the map that follows.
    tone: Option<(Affine3A, ToneTables)>,
    /// From the source's samples, or from the result of `tone`, to the output's.
    matrix: Affine3A,
    border: [f32; 4],
}

/// The output samples of one resolution: the full one, or that of subsampled chroma.
struct Grid {
    size: [usize; 2],
    picture: [Range<usize>; 2],
    components: Range<usize>,
    /// Which of the source's components they depend on.
    reads: [bool; 4],
    luma: Filter,
    chroma: Filter,
}

/// One thread's working memory: a source line, and a row of each component.
#[derive(Default)]
struct Scratch {
    sums: Vec<f32>,
    samples: [Vec<f32>; 4],
}

impl Resampler {
    pub fn new(
        input: &VideoInfo,
        output: &VideoInfo,
        framing: &Framing,
        tone: Option<&ToneMap>,
    ) -> Result<Self> {
        let targets = Component::all(&output.format_info())?;
        let matrix = match tone {
            Some(_) => Affine::from_rgb(output),
            None => Affine::between(input, output),
        };
        let transposed = framing.orientation.transposed;
        let by_field = is_by_field(input, output, framing, tone.is_some());
        let source_has_alpha = input.has_alpha() && output.has_alpha();
        let grid = |samples: ChromaGrid, components: Range<usize>| {
            let in_samples =
                |pixels: u32, axis: usize| pixels.div_ceil(samples.step[axis]) as usize;
            let picture = [0, 1].map(|axis| {
                in_samples(framing.picture.start[axis], axis)
                    ..in_samples(framing.picture.end(axis), axis)
            });
            let filter = |from| {
                Filter::new(
                    Axis::both(framing, from, samples, by_field),
                    &picture,
                    transposed,
                    by_field,
                )
            };
            Grid {
                size: [0, 1].map(|axis| in_samples(Rect::whole(output).size[axis], axis)),
                reads: std::array::from_fn(|source| match source {
                    ALPHA => source_has_alpha,
                    _ => {
                        tone.is_some()
                            || components
                                .clone()
                                .any(|it| it != ALPHA && matrix.depends_on(it, source))
                    }
                }),
                luma: filter(FULL),
                chroma: filter(ChromaGrid::of(input)),
                components,
                picture,
            }
        };
        let chroma = ChromaGrid::of(output);
        let [first, second, third] = Affine::from_rgb(output).apply([0.0; 3]);
        Ok(Self {
            sources: Component::all(&input.format_info())?,
            source_has_alpha,
            transposed,
            grids: match chroma.step == FULL.step {
                true => vec![grid(FULL, 0..targets.len())],
                false => vec![grid(FULL, 0..1), grid(chroma, 1..3)],
            },
            targets,
            tone: tone.map(|tone| {
                (
                    Affine::to_rgb(input).single_precision(),
                    ToneTables::new(tone),
                )
            }),
            matrix: matrix.single_precision(),
            border: [first as f32, second as f32, third as f32, 1.0],
        })
    }

    pub fn run(
        &self,
        input: &VideoFrameRef<&BufferRef>,
        output: &mut VideoFrameRef<&mut BufferRef>,
    ) {
        let lines: Vec<_> = (self.sources.iter())
            .map(|it| it.lines(input, self.transposed))
            .collect();
        for grid in &self.grids {
            let [width, height] = grid.size;
            let targets = &self.targets[grid.components.clone()];
            let row_length = width * targets.len();
            let mut band = vec![0; row_length * BAND_ROWS.min(height)];
            for top in (0..height).step_by(BAND_ROWS) {
                let band = &mut band[..row_length * BAND_ROWS.min(height - top)];
                (band.par_chunks_mut(row_length).enumerate()).for_each_init(
                    Scratch::default,
                    |scratch, (n, codes)| {
                        self.make_row(grid, &lines, top + n, scratch, codes);
                    },
                );
                for (n, target) in targets.iter().enumerate() {
                    let rows = band.par_chunks(row_length);
                    target.write_rows(output, top, rows.map(|row| &row[n * width..][..width]));
                }
            }
        }
    }

    /// Fills `codes` with row `y` of each of the grid's components, one after another.
    fn make_row(
        &self,
        grid: &Grid,
        lines: &[Lines],
        y: usize,
        scratch: &mut Scratch,
        codes: &mut [u16],
    ) {
        let [columns, rows] = &grid.picture;
        let is_in_picture = rows.contains(&y);
        if is_in_picture {
            for (source, samples) in scratch.samples.iter_mut().enumerate() {
                samples.resize(columns.len(), 0.0);
                if grid.reads[source] {
                    let filter = if matches!(source, 1 | 2) {
                        &grid.chroma
                    } else {
                        &grid.luma
                    };
                    filter.run(
                        &lines[source],
                        y,
                        y - rows.start,
                        &mut scratch.sums,
                        samples,
                    );
                }
            }
            self.convert_colours(&mut scratch.samples);
        }
        for (component, codes) in grid.components.clone().zip(codes.chunks_mut(grid.size[0])) {
            let largest = self.targets[component].largest as f32;
            let quantise = |value| quantise(value, largest);
            codes.fill(quantise(self.border[component]));
            if is_in_picture && (component != ALPHA || self.source_has_alpha) {
                for (code, value) in codes[columns.clone()]
                    .iter_mut()
                    .zip(&scratch.samples[component])
                {
                    *code = quantise(*value);
                }
            }
        }
    }

    fn convert_colours(&self, [first, second, third, _]: &mut [Vec<f32>; 4]) {
        if let Some((to_rgb, tables)) = &self.tone {
            transform(to_rgb, [first, second, third]);
            for ((first, second), third) in first.iter_mut().zip(&mut *second).zip(&mut *third) {
                [*first, *second, *third] = tables.apply(Vec3::new(*first, *second, *third)).into();
            }
        }
        if self.matrix != Affine3A::IDENTITY {
            transform(&self.matrix, [first, second, third]);
        }
    }
}

/// The nearest code to `value` times `largest`, which is at most `u16::MAX`.
#[inline(always)]
fn quantise(value: f32, largest: f32) -> u16 {
    // The kernels round a half up.
    const ABOVE_HALF: f32 = 1e-3;
    round_to_u32(value.clamp(0.0, 1.0) * largest + ABOVE_HALF) as u16
}

/// It is written a component at a time, so that the compiler can work on several pixels at once.
fn transform(matrix: &Affine3A, [first, second, third]: [&mut [f32]; 3]) {
    let [x, y, z, offset] = matrix.to_cols_array_2d();
    for ((first, second), third) in first.iter_mut().zip(second).zip(third) {
        let row = |n: usize| x[n] * *first + y[n] * *second + z[n] * *third + offset[n];
        (*first, *second, *third) = (row(0), row(1), row(2));
    }
}
