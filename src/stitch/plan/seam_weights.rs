//! Blending weights for seams that have left their geometric places, from the survey's shares.

use glam::{FloatExt, IVec2, Vec2};

use super::sphere::Level;
use super::{OverlapMap, PerPixel, TILE};

/// The level whose shares are used. It is blurred enough to hide the steps between texels.
const LEVEL: Level = Level(1);
/// The rank of a camera with the whole share. Against the blend's reach, it sets the width of a seam.
const FULL_RANK: f32 = 0.04;
/// The rank per unit of depth near a border, where a camera must give way whatever its share.
const BORDER_RANK: f32 = 8.0;
/// The rank per unit of depth with no share. It only decides who fills in for an owner.
const FALLBACK_RANK: f32 = 0.001;
/// A camera with no more than this share never comes within the blend's reach of the highest rank.
const NEGLIGIBLE_SHARE: f32 = 0.125;

/// From this depth on, a camera's rank depends on its share alone.
pub const SECURE_DEPTH: f64 = (FULL_RANK / BORDER_RANK) as f64;

/// The cameras' shares, for positions on the survey's finest level.
#[derive(Clone, Copy)]
pub struct SeamWeights<'a>(&'a [f32]);

impl<'a> SeamWeights<'a> {
    pub fn of(overlap_map: &'a OverlapMap) -> Option<Self> {
        (overlap_map.has_moved()).then(|| Self(&overlap_map.shares[LEVEL.0 as usize]))
    }

    /// Whether a camera has a share to speak of anywhere within `bounds`.
    pub fn has_share(self, camera: usize, bounds: [Vec2; 2]) -> bool {
        (self.window(camera, bounds)).any(|share| share > NEGLIGIBLE_SHARE)
    }

    /// Turns a camera's depths into ranks, which are weighed as depths are. The positions lie within
    /// `bounds`, if there are any.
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
        // A copy needs no wrapping, which makes this several times quicker.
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

    /// Row by row, the shares from which those within `bounds` are interpolated.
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
