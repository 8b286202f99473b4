//! The luma of the rectified pictures.

use std::array::from_fn;

use glam::{IVec2, Vec2};
use rayon::prelude::*;

use super::super::camera::CameraSource;
use super::super::sample::Sites;
use super::super::simd::with_widest_vectors;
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
        let mut luma = vec![UNSEEN; map.pixels.len()];
        let rows = (luma.par_chunks_mut(map.width)).zip(map.pixels.par_chunks(map.width));
        rows.zip(&map.cameras).for_each(|((luma, pixels), camera)| {
            let Some(source) = &sources[*camera as usize] else {
                return;
            };
            for (luma, pixels) in luma.chunks_mut(LANES).zip(pixels.chunks(LANES)) {
                if pixels.iter().any(RectifiedPixel::is_seen) {
                    with_widest_vectors(
                        #[inline(always)]
                        || sample(source, pixels, luma),
                    );
                }
            }
        });
        let size = IVec2::new(map.width as i32, map.height() as i32);
        Self { size, luma }
    }

    /// The index of a pixel of the left picture, whose `side` is 0, or of the right one.
    #[inline(always)]
    pub fn index(size: IVec2, side: i32, at: IVec2) -> Option<usize> {
        let is_inside = (0..size.x).contains(&at.x) && (0..size.y).contains(&at.y);
        is_inside.then(|| ((side * size.y + at.y) * size.x + at.x) as usize)
    }

    #[inline(always)]
    pub fn at(&self, side: i32, at: IVec2) -> Option<i32> {
        let luma = self.luma[Self::index(self.size, side, at)?];
        (luma != UNSEEN).then_some(luma.into())
    }

    /// The pixel in the middle of a cell.
    pub fn centre(size: IVec2, cell: usize) -> IVec2 {
        2 * IVec2::new(cell as i32 % (size.x / 2), cell as i32 / (size.x / 2))
    }
}

#[inline(always)]
fn sample(source: &CameraSource, pixels: &[RectifiedPixel], luma: &mut [u16]) {
    let field = |read: &dyn Fn(&RectifiedPixel) -> f32| -> [f32; LANES] {
        from_fn(|lane| pixels.get(lane).map_or(0.0, read) / TAP_GRID)
    };
    let centres = [0, 1].map(|axis| field(&|it| it.position[axis].into()));
    let steps = [0, 1].map(|way| [0, 1].map(|axis| field(&|it| it.steps[way][axis].into())));
    let taps = (0..9).map(|tap| {
        let (right, down) = ((tap % 3 - 1) as f32, (tap / 3 - 1) as f32);
        let [x, y] = [0, 1].map(|axis| {
            from_fn(|lane| {
                centres[axis][lane] + right * steps[0][axis][lane] + down * steps[1][axis][lane]
            })
        });
        Sites::<LANES> { x, y }
    });
    let sums = source.luma_sums(taps);
    for (lane, (luma, pixel)) in luma.iter_mut().zip(pixels).enumerate() {
        let centre = Vec2::new(centres[0][lane], centres[1][lane]);
        let is_opaque = (source.alpha.as_ref()).is_none_or(|it| it.least_around(centre) == u8::MAX);
        if pixel.is_seen() && is_opaque {
            *luma = (sums[lane] / 36) as u16;
        }
    }
}
