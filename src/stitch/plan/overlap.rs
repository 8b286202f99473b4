//! The overlap map: where to sample the cameras in order to compare them, for exposure matching, multiband
//! blending and seam finding.
//!
//! It is a small equirectangular picture of the whole sphere, so its results do not depend on the view. The
//! *owner* of a texel is the camera on whose side of the seams it lies.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::convert::identity;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use glam::{DVec2, DVec3};
use rayon::prelude::*;

use super::sphere::{self, Level};
use super::{Blend, Scene};
use crate::stitch::rig::Hit;

const WIDTH: usize = Level::FINEST.width();
const TEXELS: usize = Level::FINEST.texels();
/// The owner of a texel that no camera sees.
pub const NO_OWNER: u8 = u8::MAX;
/// A seam may move to give a camera a texel only where it has this fraction of the greatest depth.
const ELIGIBLE_DEPTH: f64 = 0.3;
/// The most texels at which the exposure of two cameras is compared. `stitch_exposure.cu` has room for as many.
const MOST_PAIR_TEXELS: usize = 2048;

/// Where one camera sees one texel. Its colour there is the mean of four taps around `position`. Mirrors
/// `SamplePoint` in `stitch_overlap.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct SamplePoint {
    /// The centre of the first pixel is at 0.5.
    pub position: [f32; 2],
    /// The taps are at `position` plus and minus each of these.
    pub diagonals: [[f32; 2]; 2],
    pub vignetting_gain: f32,
    pub texel: u32,
}

/// Two cameras that overlap. Mirrors `Pair` in `stitch_exposure.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Pair {
    pub cameras: [u32; 2],
    /// Their range in [`Overlaps::pair_texels`].
    pub texels: [u32; 2],
}

/// The part of the overlap map that does not depend on where the seams run.
#[derive(Debug)]
pub struct Overlaps {
    /// Each camera's sample points, sorted by texel.
    pub points: Vec<Vec<SamplePoint>>,
    /// For each texel, a bit for each camera that has a sample point there. If any is set, the owner's is.
    pub sampled_by: Vec<u32>,
    /// For each texel, the bits of `sampled_by` whose cameras are far enough from their borders to own it.
    pub eligible: Vec<u32>,
    /// For each texel, the camera with the greatest depth.
    pub geometric_owners: Vec<u8>,
    /// Empty unless exposure is automatic.
    pub pairs: Vec<Pair>,
    pub pair_texels: Vec<u32>,
}

/// The overlaps together with the seams that are in force.
#[derive(Debug)]
pub struct OverlapMap {
    pub overlaps: Arc<Overlaps>,
    /// The owner of each texel, if the seams have left their geometric places.
    moved: Option<Vec<u8>>,
    /// The owner of each texel, with those that no camera sees given to the nearest owner. Empty unless
    /// blending is multiband.
    pub owners: Vec<u8>,
    /// A Gaussian pyramid of the area that each camera owns, which is its weight in each band. Indexed by
    /// level, then camera, then texel. Empty unless blending is multiband. The finest level is left empty,
    /// because there the share is 1 for the camera in `owners` and 0 for the others.
    pub shares: Vec<Vec<f32>>,
}

impl OverlapMap {
    /// `None` if the settings need no overlap map, or if no cameras overlap.
    pub(super) fn new(scene: &Scene) -> Option<Self> {
        let overlaps = Arc::new(Overlaps::new(scene)?);
        Some(match scene.settings.blend {
            Blend::Multiband => Self::with_pyramids(overlaps, None),
            _ => Self {
                overlaps,
                moved: None,
                owners: Vec::new(),
                shares: Vec::new(),
            },
        })
    }

    pub(super) fn with_seams(&self, owners: Vec<u8>) -> Self {
        let has_moved = owners != self.overlaps.geometric_owners;
        Self::with_pyramids(self.overlaps.clone(), has_moved.then_some(owners))
    }

    /// The owner of each texel, or [`NO_OWNER`].
    pub fn seams(&self) -> &[u8] {
        self.moved
            .as_ref()
            .unwrap_or(&self.overlaps.geometric_owners)
    }

    pub fn row_of_shares(&self, level: Level, camera: usize, row: usize) -> Cow<'_, [f32]> {
        let texels = row * level.width()..(row + 1) * level.width();
        let owned = |owner: &u8| f32::from(*owner == camera as u8);
        match level {
            Level::FINEST => self.owners[texels].iter().map(owned).collect(),
            _ => self.shares[level.0 as usize][camera * level.texels()..][texels].into(),
        }
    }

    pub fn has_moved(&self) -> bool {
        self.moved.is_some()
    }

    fn with_pyramids(overlaps: Arc<Overlaps>, moved: Option<Vec<u8>>) -> Self {
        let mut owners = moved.as_ref().unwrap_or(&overlaps.geometric_owners).clone();
        fill_unowned(&mut owners);
        let cameras = overlaps.points.len();
        // This runs for every frame while seams glide, and is too short to be worth waking other threads.
        let mut shares = vec![Vec::new()];
        for level in (1..=overlaps.coarsest_level().0).map(Level) {
            let mut coarser = vec![0.0; cameras * level.texels()];
            for (index, texels) in coarser.chunks_mut(level.width()).enumerate() {
                let (camera, row) = (index / level.height(), index % level.height());
                let owned = |owner: u8| f32::from(owner == camera as u8);
                match shares[level.0 as usize - 1].get(camera * 4 * level.texels()..) {
                    Some(finer @ [_, ..]) => level.reduce(finer, identity, row, texels),
                    _ => level.reduce(&owners, owned, row, texels),
                }
            }
            shares.push(coarser);
        }
        if moved.is_some() {
            overlaps.round_corners(&mut owners, &shares[1]);
        }
        Self {
            overlaps,
            moved,
            owners,
            shares,
        }
    }
}

impl Overlaps {
    fn new(scene: &Scene) -> Option<Self> {
        let multiband = scene.settings.blend == Blend::Multiband;
        let automatic = scene.settings.exposure.is_automatic();
        if !(multiband || automatic) || scene.present.len() < 2 {
            return None;
        }
        let rows: Vec<_> = (0..Level::FINEST.height())
            .into_par_iter()
            .map(|row| Row::new(scene, row))
            .collect();
        let mut this = Self {
            points: Vec::new(),
            sampled_by: rows.iter().flat_map(|row| row.sampled_by).collect(),
            eligible: rows.iter().flat_map(|row| row.eligible).collect(),
            geometric_owners: rows.iter().flat_map(|row| row.owners).collect(),
            pairs: Vec::new(),
            pair_texels: Vec::new(),
        };
        if this.sampled_by.iter().all(|cameras| *cameras == 0) {
            return None;
        }
        if automatic {
            this.collect_pairs();
        }
        let mut wanted = vec![multiband; TEXELS];
        (this.pair_texels.iter()).for_each(|&texel| wanted[texel as usize] = true);
        this.points = (0..scene.rig.cameras.len())
            .into_par_iter()
            .map(|camera| {
                let points = rows.iter().flat_map(|row| &row.points[camera]);
                points
                    .filter(|point| wanted[point.texel as usize])
                    .copied()
                    .collect()
            })
            .collect();
        Some(this)
    }

    /// Makes the finest level agree with level 1. Moved seams are drawn from level 1, whose blur rounds their
    /// corners. If the levels disagreed, a camera would be corrected for detail that it does not show.
    fn round_corners(&self, owners: &mut [u8], second: &[f32]) {
        /// The nearest texel of level 1 has a weight of 9/16, so with this share there the whole is over a half.
        const CLEAR_SHARE: f32 = 0.9;
        let shares_of = |camera: usize| &second[camera * Level(1).texels()..];
        for (texel, owner) in owners.iter_mut().enumerate() {
            let (column, row) = (texel % WIDTH, texel / WIDTH);
            let nearest = row / 2 * Level(1).width() + column / 2;
            if self.sampled_by[texel] == 0 || shares_of(usize::from(*owner))[nearest] >= CLEAR_SHARE
            {
                continue;
            }
            let share = |camera: usize| Level(1).expand(shares_of(camera), column, row);
            if share(usize::from(*owner)) >= 0.5 {
                continue;
            }
            let cameras = bits(self.sampled_by[texel]).map(|camera| camera as usize);
            if let Some(drawn) = cameras.max_by(|a, b| share(*a).total_cmp(&share(*b))) {
                *owner = drawn as u8;
            }
        }
    }

    /// Lists the overlapping pairs for exposure matching, with texels of each overlap picked evenly by area.
    /// Only eligible cameras count, since the rim of a lens is darker than the rest and has the most flare.
    fn collect_pairs(&mut self) {
        let mut overlaps = BTreeMap::<[u32; 2], Vec<u32>>::new();
        for (texel, &eligible) in self.eligible.iter().enumerate() {
            let dither = (texel as u32).wrapping_mul(0x9e37_79b9) as f32 / u32::MAX as f32;
            if eligible == 0 || dither > Level::FINEST.texel_area(texel / WIDTH) {
                continue;
            }
            for first in bits(eligible) {
                for second in bits(eligible).filter(|second| *second > first) {
                    overlaps
                        .entry([first, second])
                        .or_default()
                        .push(texel as u32);
                }
            }
        }
        for (cameras, texels) in overlaps {
            let start = self.pair_texels.len() as u32;
            let stride = texels.len().div_ceil(MOST_PAIR_TEXELS);
            self.pair_texels.extend(texels.iter().step_by(stride));
            let texels = [start, self.pair_texels.len() as u32];
            self.pairs.push(Pair { cameras, texels });
        }
    }

    /// The widest band spans about half of what a typical camera shows. Any wider, and it would tint
    /// the middle of the picture.
    fn coarsest_level(&self) -> Level {
        let cameras = self.points.iter().filter(|points| !points.is_empty());
        let owned = (self.geometric_owners.iter()).filter(|owner| **owner != NO_OWNER);
        let side = (owned.count() / cameras.count().max(1)).isqrt();
        Level((side / 7).max(2).ilog2().min(5))
    }
}

/// Fills `level` of every camera's pyramid from the next finer level.
pub fn reduce_all<T: sphere::Texel + Send + Sync>(level: Level, finer: &[T], texels: &mut [T]) {
    let rows = texels.par_chunks_mut(level.width()).enumerate();
    rows.for_each(|(index, texels)| {
        let (camera, row) = (index / level.height(), index % level.height());
        level.reduce(&finer[camera * 4 * level.texels()..], identity, row, texels);
    });
}

/// One row of [`Overlaps`]. Rows are computed in parallel.
struct Row {
    points: Vec<Vec<SamplePoint>>,
    sampled_by: [u32; WIDTH],
    eligible: [u32; WIDTH],
    owners: [u8; WIDTH],
}

impl Row {
    fn new(scene: &Scene, row: usize) -> Self {
        let mut this = Self {
            points: vec![Vec::new(); scene.rig.cameras.len()],
            sampled_by: [0; WIDTH],
            eligible: [0; WIDTH],
            owners: [NO_OWNER; WIDTH],
        };
        let (mut hits, mut points) = (Vec::new(), Vec::new());
        for column in 0..WIDTH {
            let texel = row * WIDTH + column;
            let centre = sphere::ray(texel);
            hits.clear();
            hits.extend(scene.present.iter().filter_map(|&camera| {
                let hit = scene.rig.locate(camera, centre)?;
                (hit.edge > 0.0).then_some((camera, hit))
            }));
            let depth = |&(camera, hit): &(usize, Hit)| (camera, scene.depths[camera].at(hit));
            let Some((owner, greatest)) = hits.iter().map(depth).max_by(|a, b| a.1.total_cmp(&b.1))
            else {
                continue;
            };
            this.owners[column] = owner as u8;
            if hits.len() < 2 {
                continue;
            }
            points.clear();
            points.extend(hits.iter().filter_map(|&(camera, hit)| {
                Some((camera, sample_point(scene, camera, hit, centre, texel)?))
            }));
            if points.len() >= 2 && points.iter().any(|(camera, _)| *camera == owner) {
                for &(camera, point) in &points {
                    this.points[camera].push(point);
                    this.sampled_by[column] |= 1 << camera;
                }
                let deep = (hits.iter().map(depth)).filter(|it| it.1 >= ELIGIBLE_DEPTH * greatest);
                this.eligible[column] =
                    this.sampled_by[column] & deep.fold(0, |all, it| all | 1 << it.0);
            }
        }
        this
    }
}

/// The sample point for `ray`, if all its taps lie in the usable area. The taps lie on the same rays in every
/// camera, so cameras that agree give the same mean even though four taps do not cover the texel.
fn sample_point(
    scene: &Scene,
    camera: usize,
    hit: Hit,
    ray: DVec3,
    texel: usize,
) -> Option<SamplePoint> {
    let quarter_texel = std::f64::consts::TAU / WIDTH as f64 / 4.0;
    let east = DVec3::Y.cross(ray).normalize() * quarter_texel;
    let south = ray.cross(east);
    let offset =
        |by: DVec3| Some(scene.rig.cameras[camera].project((ray + by).normalize())? - hit.pixel);
    let diagonals: [DVec2; 2] = [offset(east + south)?, offset(east - south)?];
    let [x, y, vignetting_gain] = scene.fields(camera, hit.pixel).map(|value| value as f32);
    (diagonals.iter().all(|it| it.length() + 1.0 < hit.edge)).then(|| SamplePoint {
        position: [x, y],
        diagonals: diagonals.map(|diagonal| diagonal.as_vec2().into()),
        vignetting_gain,
        texel: texel as u32,
    })
}

/// Gives each texel that no camera sees the owner of the nearest one that is seen, so that the edge of the
/// picture does not act as a seam.
fn fill_unowned(owners: &mut [u8]) {
    if !owners.contains(&NO_OWNER) {
        return;
    }
    let mut queue: std::collections::VecDeque<_> = (0..TEXELS)
        .filter(|&texel| owners[texel] != NO_OWNER)
        .collect();
    while let Some(texel) = queue.pop_front() {
        for next in sphere::around(texel) {
            if owners[next] == NO_OWNER {
                owners[next] = owners[texel];
                queue.push_back(next);
            }
        }
    }
}

fn bits(set: u32) -> impl Iterator<Item = u32> {
    (0..u32::BITS - set.leading_zeros()).filter(move |bit| set >> bit & 1 != 0)
}
