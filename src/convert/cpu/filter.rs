//! The triangle filter that makes one row of a component from the lines of the source.

use std::ops::Range;

use super::components::Lines;
use crate::convert::axis::Axis;

/// The weights from one plane of the source to the picture in one grid. It has them for the output's even
/// and odd rows apart if those read different fields.
pub struct Filter {
    /// The part of a source line that is read.
    span: Range<usize>,
    across: Vec<Taps>,
    down: Vec<Taps>,
}

/// The source samples under each output sample along one axis, with weights that add up to one.
struct Taps {
    /// `count` for each output sample. One that needs fewer has weights of zero.
    weights: Vec<(u32, f32)>,
    count: usize,
    /// Each output sample is the next source sample, from the axis's first to its last.
    is_copy: bool,
}

impl Taps {
    /// With a `field`, only the samples whose index has that parity are read.
    fn new(axis: &Axis, outputs: Range<usize>, field: Option<i64>) -> Self {
        let (mut low, mut high) = (axis.low as i64, axis.high as i64);
        let (stride, parity) = field.map_or((1, 0), |field| (2, field));
        if low < high {
            low += (low - parity).rem_euclid(stride);
            high -= (high - parity).rem_euclid(stride);
        }
        let radius = f64::from(axis.radius) * stride as f64;
        let under = |output: usize| {
            let centre = f64::from(axis.origin) + output as f64 * f64::from(axis.step) - 0.5;
            ((centre - radius).floor() as i64..=(centre + radius).ceil() as i64)
                .filter(move |index| index.rem_euclid(stride) == parity)
                .map(move |index| {
                    let weight = radius - (index as f64 - centre).abs();
                    (index.clamp(low, high) as u32, weight)
                })
                .filter(|(_, weight)| *weight > 0.0)
        };
        let count = (outputs.clone()).fold(1, |most, output| most.max(under(output).count()));
        let mut weights = Vec::with_capacity(count * outputs.len());
        for output in outputs {
            let total: f64 = under(output).map(|(_, weight)| weight).sum();
            let own = under(output).map(|(index, weight)| (index, (weight / total) as f32));
            weights.extend(own.chain(std::iter::repeat((low as u32, 0.0))).take(count));
        }
        let indices = weights.iter().map(|&(index, _)| i64::from(index));
        Self {
            is_copy: count == 1 && indices.eq(axis.low as i64..=axis.high as i64),
            weights,
            count,
        }
    }

    fn of(&self, output: usize) -> &[(u32, f32)] {
        &self.weights[output * self.count..][..self.count]
    }

    /// `line` begins at the source sample `first`. A `count` that is known when compiling unrolls the sum.
    #[inline(always)]
    fn apply(&self, count: usize, line: &[f32], first: usize, samples: &mut [f32]) {
        for (sample, taps) in samples.iter_mut().zip(self.weights.chunks_exact(count)) {
            let mut sum = 0.0;
            for &(index, weight) in taps {
                sum += line[index as usize - first] * weight;
            }
            *sample = sum;
        }
    }
}

impl Filter {
    pub fn new(
        axes: [Axis; 2],
        picture: &[Range<usize>; 2],
        transposed: bool,
        by_field: bool,
    ) -> Self {
        // The source's axis under each of the output's.
        let source = if transposed { [1, 0] } else { [0, 1] };
        let [across, down] = [0, 1].map(|out| {
            let taps = |field| Taps::new(&axes[source[out]], picture[out].clone(), field);
            match by_field && source[out] == 1 {
                true => vec![taps(Some(0)), taps(Some(1))],
                false => vec![taps(None)],
            }
        });
        let line = axes[source[0]];
        Self {
            span: line.low as usize..line.high as usize + 1,
            across,
            down,
        }
    }

    /// Makes `row` of the picture, which is row `y` of its grid. `sums` is working memory.
    pub fn run(
        &self,
        lines: &Lines,
        y: usize,
        row: usize,
        sums: &mut Vec<f32>,
        samples: &mut [f32],
    ) {
        let [across, down] = [&self.across, &self.down].map(|taps| &taps[y % taps.len()]);
        let first = self.span.start;
        let sum_lines = |sums: &mut [f32]| {
            sums.fill(0.0);
            for &(line, weight) in down.of(row).iter().filter(|(_, weight)| *weight > 0.0) {
                lines.add(line as usize, first, weight, sums);
            }
        };
        if across.is_copy {
            return sum_lines(samples);
        }
        sums.resize(self.span.len(), 0.0);
        sum_lines(sums);
        match across.count {
            2 => across.apply(2, sums, first, samples),
            3 => across.apply(3, sums, first, samples),
            4 => across.apply(4, sums, first, samples),
            count => across.apply(count, sums, first, samples),
        }
    }
}
