//! Grey pictures, and sampling them at any scale.

use glam::{DVec2, UVec2};

/// An upright 8-bit grey picture, row by row with no padding.
#[derive(Debug, Clone, PartialEq)]
pub struct Picture {
    pub size: UVec2,
    pub luma: Vec<u8>,
}

impl Picture {
    pub(super) fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.luma.chunks_exact(self.size.x as usize)
    }

    fn halved(&self) -> Self {
        let size = self.size / 2;
        let mut luma = Vec::with_capacity(size.element_product() as usize);
        for rows in self.luma.chunks_exact(2 * self.size.x as usize) {
            let (upper, lower) = rows.split_at(self.size.x as usize);
            let blocks = upper.as_chunks::<2>().0.iter().zip(lower.as_chunks().0);
            luma.extend(blocks.map(|(&[a, b], &[c, d])| {
                ((u16::from(a) + u16::from(b) + u16::from(c) + u16::from(d) + 2) / 4) as u8
            }));
        }
        Self { size, luma }
    }
}

/// A picture at its own size, half of it, a quarter and so on.
pub(super) struct Pyramid<'a> {
    pub picture: &'a Picture,
    halves: Vec<Picture>,
}

impl<'a> Pyramid<'a> {
    /// The shortest side that a picture may have.
    pub const MIN_SIDE: u32 = 16;

    pub fn new(picture: &'a Picture) -> Self {
        let halve =
            |it: &Picture| (it.size.min_element() >= 2 * Self::MIN_SIDE).then(|| it.halved());
        let halves = std::iter::successors(halve(picture), halve).collect();
        Self { picture, halves }
    }

    /// Reads the picture as if it had `size` pixels, blurred to suit samples that are `step` of those apart.
    pub fn sampler(&self, size: UVec2, step: f64) -> Sampler<'_> {
        let scale = self.picture.size.as_dvec2() / size.as_dvec2();
        let level = ((1.3 * step * scale.min_element()).log2() as usize).min(self.halves.len());
        Sampler {
            picture: (level.checked_sub(1)).map_or(self.picture, |index| &self.halves[index]),
            scale: scale / f64::from(1 << level),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sampler<'a> {
    picture: &'a Picture,
    scale: DVec2,
}

impl Sampler<'_> {
    /// Interpolates bilinearly, and repeats the picture's border outwards.
    #[inline]
    pub fn at(&self, pixel: DVec2) -> f32 {
        let Picture { size, luma } = self.picture;
        let split = |position: f64, scale: f64, side: u32| {
            let position = (((position + 0.5) * scale - 0.5) as f32).max(0.0);
            let whole = (position as u32).min(side - 2);
            (whole as usize, (position - whole as f32).min(1.0))
        };
        let (x, right) = split(pixel.x, self.scale.x, size.x);
        let (y, down) = split(pixel.y, self.scale.y, size.y);
        let row = |y: usize| {
            let start = y * size.x as usize + x;
            f32::from(luma[start]) * (1.0 - right) + f32::from(luma[start + 1]) * right
        };
        row(y) * (1.0 - down) + row(y + 1) * down
    }
}

/// Evenly spaced samples of a rectangle of a picture, row by row.
pub(super) struct Grid {
    pub width: usize,
    pub height: usize,
    pub values: Vec<f32>,
    origin: DVec2,
    step: f64,
}

impl Grid {
    pub fn new(sampler: Sampler, [min, max]: [DVec2; 2], step: f64) -> Self {
        let [width, height] = ((max - min) / step)
            .to_array()
            .map(|side| (side as usize).max(1));
        let origin = min + step / 2.0;
        let mut values = Vec::with_capacity(width * height);
        for y in 0..height {
            let at = |x| sampler.at(origin + DVec2::new(x as f64, y as f64) * step);
            values.extend((0..width).map(at));
        }
        Self {
            width,
            height,
            values,
            origin,
            step,
        }
    }

    /// Where a position in the grid lies in the picture.
    pub fn pixel(&self, x: f64, y: f64) -> DVec2 {
        self.origin + DVec2::new(x, y) * self.step
    }
}
