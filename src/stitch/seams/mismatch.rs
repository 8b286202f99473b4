//! How visible a seam between two cameras would be at each texel of the overlap map.

use crate::stitch::plan::SamplePoint;
use crate::stitch::plan::sphere::Level;

const SPHERE: Level = Level::FINEST;
const UNKNOWN: u8 = u8::MAX;
/// Noise and compression make cameras differ by up to this many 8-bit levels.
const NOISE: f32 = 2.0;
/// The radius, in texels, of the local mean that is subtracted to leave only differences in detail.
const BROAD: i32 = 4;
/// A difference shows more in the dark, so it is divided by the brightness plus this.
const DARK: f32 = 0.15;

/// One camera's sample points, and the luma at each, from 0 to 1.
pub type CameraLuma<'a> = (&'a [SamplePoint], &'a [f32]);

pub struct Mismatch {
    /// The texels that both cameras see.
    pub overlap: Vec<u32>,
    /// The mismatch at each texel, or `UNKNOWN`.
    levels: Vec<u8>,
}

impl Mismatch {
    /// Only differences in detail count, because multiband blending hides the broad ones.
    pub fn between(first: CameraLuma, second: CameraLuma) -> Self {
        let (overlap, pairs) = in_common(first, second);
        let sum = |camera: usize| pairs.iter().map(|pair| pair[camera]).sum::<f32>().max(1.0);
        let gain = (sum(1) / sum(0)).sqrt();
        let mut field = vec![f32::NAN; SPHERE.texels()];
        let mut replace = |value: &dyn Fn(&[f32], usize, u32) -> f32| {
            let values = overlap.iter().enumerate();
            let values: Vec<_> = values
                .map(|(at, &texel)| value(&field, at, texel))
                .collect();
            (overlap.iter().zip(values)).for_each(|(&texel, value)| field[texel as usize] = value);
        };
        replace(&|_, at, _| pairs[at][0] * gain - pairs[at][1] / gain);
        replace(&|field, at, texel| {
            let detail = field[texel as usize] - mean_around(field, texel, BROAD);
            let brightness = pairs[at][0].max(pairs[at][1]).max(0.0);
            detail.abs() * (0.5 + DARK) / (brightness + DARK)
        });
        // Blurs the result, because a seam has some width, and must not pass between the two images that
        // parallax makes of one object.
        replace(&|field, _, texel| mean_around(field, texel, 1));
        replace(&|field, _, texel| (field[texel as usize] + mean_around(field, texel, 2)) / 2.0);
        let mut levels = vec![UNKNOWN; SPHERE.texels()];
        for &texel in &overlap {
            levels[texel as usize] =
                ((255.0 * field[texel as usize] - NOISE) as u8).min(UNKNOWN - 1);
        }
        Self { overlap, levels }
    }

    /// The mismatch in 8-bit levels, scaled to how it would look at middle grey. `None` outside the overlap.
    pub fn at(&self, texel: usize) -> Option<u8> {
        Some(self.levels[texel]).filter(|level| *level != UNKNOWN)
    }
}

/// The texels that both cameras sample, and the luma of each there. It relies on the points being sorted by
/// texel.
fn in_common(first: CameraLuma, second: CameraLuma) -> (Vec<u32>, Vec<[f32; 2]>) {
    let mut others = second.0.iter().zip(second.1).peekable();
    let shared = first.0.iter().zip(first.1).filter_map(|(point, own)| {
        while others.next_if(|it| it.0.texel < point.texel).is_some() {}
        let (_, other) = others.next_if(|it| it.0.texel == point.texel)?;
        Some((point.texel, [*own, *other]))
    });
    shared.unzip()
}

/// The mean of 3x3 texels that are `step` apart, leaving out NaNs.
fn mean_around(field: &[f32], texel: u32, step: i32) -> f32 {
    let width = SPHERE.width() as i32;
    let (x, y) = (texel as i32 % width, texel as i32 / width);
    let (mut sum, mut count) = (0.0, 0.0);
    for y in [y - step, y, y + step] {
        for x in [x - step, x, x + step] {
            let value = field[SPHERE.index(x, y)];
            if !value.is_nan() {
                (sum, count) = (sum + value, count + 1.0);
            }
        }
    }
    sum / count
}
