//! How visible a seam between two cameras would be at each texel of the overlap map.

use super::overlap::Overlap;
use crate::stitch::plan::sphere::Level;

const SPHERE: Level = Level::FINEST;
const UNKNOWN: u8 = u8::MAX;
/// Noise and compression make cameras differ by up to this many 8-bit levels.
const NOISE: f32 = 2.0;
/// The radius, in texels, of the local mean that is subtracted to leave only differences in detail.
const BROAD: usize = 4;
/// A difference shows more in the dark, so it is divided by the brightness plus this.
const DARK: f32 = 0.15;
/// How many means are computed at once.
const LANES: usize = 8;

/// The mismatch at each texel, or `UNKNOWN`.
pub struct Mismatch(Vec<u8>);

impl Mismatch {
    /// `luma` has each camera's luma at its sample points, from 0 to 1. Only differences in detail count,
    /// because multiband blending hides the broad ones.
    pub fn between(overlap: &Overlap, luma: [&[f32]; 2]) -> Self {
        let [first, second] = [0, 1].map(|side| overlap.gather(side, luma[side]));
        let sum = |luma: &[f32]| luma.iter().sum::<f32>().max(1.0);
        let gain = (sum(&second) / sum(&first)).sqrt();
        let pairs = || first.iter().zip(&second);
        let mut values = Vec::from_iter(pairs().map(|(a, b)| a * gain - b / gain));
        let mut field = Field::new(overlap);
        let broad = field.means_around(&values, BROAD);
        for ((value, broad), (a, b)) in values.iter_mut().zip(broad).zip(pairs()) {
            *value = (*value - broad).abs() * (0.5 + DARK) / (a.max(*b).max(0.0) + DARK);
        }
        // Blurs the result, because a seam has some width, and must not pass between the two images that
        // parallax makes of one object.
        let near = field.means_around(&values, 1);
        let wide = field.means_around(&near, 2);
        let mut levels = vec![UNKNOWN; SPHERE.texels()];
        for run in &overlap.runs {
            let values = near[run.places()].iter().zip(&wide[run.places()]);
            for (level, (near, wide)) in levels[run.texels()].iter_mut().zip(values) {
                *level = ((255.0 * ((near + wide) / 2.0) - NOISE) as u8).min(UNKNOWN - 1);
            }
        }
        Self(levels)
    }

    /// The mismatch in 8-bit levels, scaled to how it would look at middle grey. `None` outside the overlap.
    pub fn at(&self, texel: usize) -> Option<u8> {
        Some(self.0[texel]).filter(|level| *level != UNKNOWN)
    }
}

/// An overlap's values laid out on the sphere, with NaN elsewhere. A border of `BROAD` texels repeats what lies
/// across the 180-degree meridian and the poles.
struct Field<'a> {
    overlap: &'a Overlap,
    texels: Vec<f32>,
}

impl<'a> Field<'a> {
    const STRIDE: usize = SPHERE.width() + 2 * BROAD;
    const ROWS: usize = SPHERE.height() + 2 * BROAD;

    fn new(overlap: &'a Overlap) -> Self {
        let texels = vec![f32::NAN; Self::ROWS * Self::STRIDE + LANES];
        Self { overlap, texels }
    }

    fn index(texel: usize) -> usize {
        (texel / SPHERE.width() + BROAD) * Self::STRIDE + texel % SPHERE.width() + BROAD
    }

    /// For each of the overlap's `values`, the mean of those at 3x3 texels that are `step` apart.
    fn means_around(&mut self, values: &[f32], step: usize) -> Vec<f32> {
        self.fill(values);
        let mut means = vec![0.0; values.len() + LANES];
        for run in &self.overlap.runs {
            let corner = Self::index(run.texel) - step * (Self::STRIDE + 1);
            // What is written past the end of a run is replaced by the next one.
            for done in (0..run.length).step_by(LANES) {
                let (mut sums, mut counts) = ([0.0; LANES], [0.0; LANES]);
                for tap in 0..9 {
                    let first = corner + done + step * (tap / 3 * Self::STRIDE + tap % 3);
                    for (lane, value) in self.texels[first..][..LANES].iter().enumerate() {
                        sums[lane] += if value.is_nan() { 0.0 } else { *value };
                        counts[lane] += if value.is_nan() { 0.0 } else { 1.0 };
                    }
                }
                for (lane, mean) in means[run.place + done..][..LANES].iter_mut().enumerate() {
                    *mean = sums[lane] / counts[lane];
                }
            }
        }
        means.truncate(values.len());
        means
    }

    fn fill(&mut self, values: &[f32]) {
        for run in &self.overlap.runs {
            self.texels[Self::index(run.texel)..][..run.length]
                .copy_from_slice(&values[run.places()]);
        }
        let (width, height) = (SPHERE.width(), SPHERE.height());
        for row in 0..Self::ROWS {
            let start = row * Self::STRIDE;
            if !(BROAD..BROAD + height).contains(&row) {
                for column in [0, width / 2] {
                    let from = Self::index(SPHERE.index(column as i32, row as i32 - BROAD as i32));
                    self.texels
                        .copy_within(from..from + width / 2, start + BROAD + column);
                }
            }
            let row = &mut self.texels[start..][..Self::STRIDE];
            row.copy_within(width..width + BROAD, 0);
            row.copy_within(BROAD..2 * BROAD, BROAD + width);
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::stitch::plan::SamplePoint;

    #[test]
    fn means_continue_across_the_meridian_and_the_poles() {
        let mut random = fastrand::Rng::with_seed(1);
        let point = |texel| SamplePoint {
            texel,
            ..SamplePoint::zeroed()
        };
        let texels = 0..SPHERE.texels() as u32;
        let points = [(); 2]
            .map(|()| Vec::from_iter(texels.clone().filter(|_| random.u8(..10) > 0).map(point)));
        let overlap = Overlap::new([&points[0], &points[1]]);
        let texels = Vec::from_iter(overlap.runs.iter().flat_map(|run| run.texels()));
        let values = Vec::from_iter(texels.iter().map(|_| random.f32()));
        let mut field = Field::new(&overlap);
        for step in [1, BROAD as i32] {
            for (texel, mean) in texels
                .iter()
                .zip(field.means_around(&values, step as usize))
            {
                let (x, y) = (
                    (texel % SPHERE.width()) as i32,
                    (texel / SPHERE.width()) as i32,
                );
                let taps = (0..9)
                    .map(|tap| SPHERE.index(x + step * (tap % 3 - 1), y + step * (tap / 3 - 1)));
                let known = Vec::from_iter(
                    taps.filter_map(|it| Some(values[texels.binary_search(&it).ok()?])),
                );
                assert_eq!(mean, known.iter().sum::<f32>() / known.len() as f32);
            }
        }
    }
}
