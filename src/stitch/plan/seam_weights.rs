//! Blending weights for seams that have been moved away from their geometric places.
//!
//! Depth no longer says which camera owns a pixel there. It is replaced by a *rank*, which mostly follows the
//! camera's share in [`OverlapMap::shares`] and drops to zero at the camera's border.

use glam::{FloatExt, IVec2, Vec2};

use super::sphere::Level;
use super::{OverlapMap, PerPixel, TILE};

/// The pyramid level whose shares are used. It is blurred enough to hide the steps between texels.
const LEVEL: Level = Level(1);
/// The rank of a camera whose share is 1. Its ratio to `Blend::fade_width` sets the width of a seam.
const FULL_RANK: f32 = 0.04;
/// The rank is at most this times the depth, so a camera fades out at its border whatever its share.
const BORDER_RANK: f32 = 8.0;
/// This times the depth is added to the rank. It picks a camera where the owner cannot see the pixel.
const FALLBACK_RANK: f32 = 0.001;
/// A camera with at most this share is too far below the highest rank to get any weight.
const NEGLIGIBLE_SHARE: f32 = 0.125;

/// From this depth on, a camera's rank depends on its share alone.
pub const SECURE_DEPTH: f64 = (FULL_RANK / BORDER_RANK) as f64;

/// Looks up the cameras' shares. Positions are in texels of the sphere's finest level.
#[derive(Clone, Copy)]
pub struct SeamWeights<'a>(&'a [f32]);

impl<'a> SeamWeights<'a> {
    pub fn of(overlap_map: &'a OverlapMap) -> Option<Self> {
        (overlap_map.has_moved()).then(|| Self(&overlap_map.shares[LEVEL.0 as usize]))
    }

    /// Whether a camera has more than a negligible share anywhere within `bounds`.
    pub fn has_share(self, camera: usize, bounds: [Vec2; 2]) -> bool {
        (self.window(camera, bounds)).any(|share| share > NEGLIGIBLE_SHARE)
    }

    /// Replaces a camera's depths by ranks, from which `depth::weights` then makes weights. `bounds` is the
    /// bounding box of `positions`, if it is known.
    pub fn rank(
        self,
        camera: usize,
        positions: &[PerPixel<f32>; 2],
        bounds: Option<[Vec2; 2]>,
        depths: &mut PerPixel<f32>,
    ) {
        let Some(bounds) = bounds else {
            let shares = self.of_camera(camera);
            return rank_by(positions, depths, |at| LEVEL.sample(shares, at));
        };
        // Indexing a copy of the window needs no wrap-around, which is several times quicker.
        let shares: Vec<f32> = self.window(camera, bounds).collect();
        let [first, last] = corners(bounds);
        let (width, furthest) = ((last.x - first.x + 1) as usize, last - first - 1);
        rank_by(positions, depths, |at| {
            let at = at - first.as_vec2();
            let low = at.as_ivec2().clamp(IVec2::ZERO, furthest);
            let (index, part) = (low.y as usize * width + low.x as usize, at - low.as_vec2());
            let row = |index: usize| shares[index].lerp(shares[index + 1], part.x);
            row(index).lerp(row(index + width), part.y)
        });
    }

    /// The texels, row by row, that are needed to interpolate shares anywhere within `bounds`.
    fn window(self, camera: usize, bounds: [Vec2; 2]) -> impl Iterator<Item = f32> {
        let ([first, last], shares) = (corners(bounds), self.of_camera(camera));
        (first.y..last.y + 1)
            .flat_map(move |y| (first.x..last.x + 1).map(move |x| shares[LEVEL.index(x, y)]))
    }

    fn of_camera(self, camera: usize) -> &'a [f32] {
        &self.0[camera * LEVEL.texels()..][..LEVEL.texels()]
    }
}

fn coarse(at: Vec2) -> Vec2 {
    at * 0.5 - 0.25
}

fn corners(bounds: [Vec2; 2]) -> [IVec2; 2] {
    let [first, last] = bounds.map(|at| coarse(at).floor().as_ivec2());
    [first, last + 1]
}

fn rank_by([x, y]: &[PerPixel<f32>; 2], depths: &mut PerPixel<f32>, share: impl Fn(Vec2) -> f32) {
    for row in 0..TILE {
        for (column, depth) in depths[row].iter_mut().enumerate() {
            let at = coarse(Vec2::new(x[row][column], y[row][column]));
            *depth = (FULL_RANK * share(at) + FALLBACK_RANK * *depth).min(BORDER_RANK * *depth);
        }
    }
}
