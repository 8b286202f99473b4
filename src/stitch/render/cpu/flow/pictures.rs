//! The luma of the rectified pictures.

use glam::{IVec2, Vec2};

use super::super::camera::CameraSource;
use super::super::simd::each_row;
use crate::stitch::plan::flow_map::{FlowMap, RectifiedPixel, TAP_GRID};

/// The luma of a pixel that its camera does not see, or where that is transparent.
pub const UNSEEN: u16 = u16::MAX;
const LANES: usize = 32;

pub struct Pictures {
    pub size: IVec2,
    /// The left picture and then the right one. White is 16 times 255.
    pub luma: Vec<u16>,
}

impl Pictures {
    pub fn sample(map: &FlowMap, sources: &[Option<CameraSource>]) -> Self {
        let mut luma = vec![0; map.pixels.len()];
        each_row(
            &mut luma,
            map.width,
            #[inline(always)]
            |row, luma| {
                luma.fill(UNSEEN);
                let Some(source) = &sources[map.cameras[row] as usize] else {
                    return;
                };
                let pixels = &map.pixels[row * map.width..][..map.width];
                let first = pixels.iter().position(RectifiedPixel::is_seen).unwrap_or(0);
                let seen = first
                    ..pixels
                        .iter()
                        .rposition(RectifiedPixel::is_seen)
                        .map_or(0, |last| last + 1);
                for (luma, pixels) in luma[seen.clone()]
                    .chunks_mut(LANES)
                    .zip(pixels[seen].chunks(LANES))
                {
                    sample(source, pixels, luma);
                }
            },
        );
        let size = IVec2::new(map.width as i32, map.height() as i32);
        Self { size, luma }
    }

    /// A row of the left picture, whose `side` is 0, or of the right one.
    #[inline(always)]
    pub fn row(&self, side: i32, y: i32) -> Option<&[u16]> {
        let (is_inside, width) = ((0..self.size.y).contains(&y), self.size.x as usize);
        is_inside.then(|| &self.luma[(side * self.size.y + y) as usize * width..][..width])
    }
}

#[inline(always)]
fn sample(source: &CameraSource, pixels: &[RectifiedPixel], luma: &mut [u16]) {
    let [mut centres, mut across, mut down] = [[[0.0; LANES]; 2]; 3];
    for (lane, pixel) in (0..LANES).zip(pixels) {
        for axis in 0..2 {
            centres[axis][lane] = f32::from(pixel.position[axis]) / TAP_GRID;
            across[axis][lane] = f32::from(pixel.steps[0][axis]) / TAP_GRID;
            down[axis][lane] = f32::from(pixel.steps[1][axis]) / TAP_GRID;
        }
    }
    let sums: [_; LANES] = source.luma_sums(
        9,
        #[inline(always)]
        |tap, axis, lane| {
            let (x, y) = ((tap % 3) as f32 - 1.0, (tap / 3) as f32 - 1.0);
            centres[axis][lane] + x * across[axis][lane] + y * down[axis][lane]
        },
    );
    for (lane, (luma, pixel)) in luma.iter_mut().zip(pixels).enumerate() {
        let centre = Vec2::new(centres[0][lane], centres[1][lane]);
        let is_opaque = (source.alpha.as_ref()).is_none_or(|it| it.least_around(centre) == u8::MAX);
        if pixel.is_seen() && is_opaque {
            *luma = (sums[lane] / 36) as u16;
        }
    }
}
