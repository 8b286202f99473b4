//! Samples the cameras on the overlap map, and blends the coarse bands there. This is the CPU reference for
//! `stitch_overlap.cu`.

use glam::{Vec2, Vec3, Vec4, Vec4Swizzles};
use rayon::prelude::*;

use super::camera::CameraSource;
use super::sample::{Scratch, Sites};
use super::shifts_of;
use super::simd::each_row;
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{OverlapMap, SamplePoint, reduce_all};
use crate::stitch::render::alpha::OPAQUE;
use crate::stitch::render::exposure::apply_gains;
use crate::stitch::render::sample_luma::TAP_GRID;

const TEXELS: usize = Level::FINEST.texels();
/// The floor of a weight that is divided by. Anything smaller is rounding error.
const LEAST_WEIGHT: f32 = 1e-9;
const LANES: usize = 64;
/// How many texels a thread samples at a time.
const BATCH: usize = 4096;

/// Each camera's pyramid, by level, then camera, then texel.
#[derive(Default)]
pub struct Pyramids(Vec<Vec<Vec4>>);

impl Pyramids {
    /// Colours after [`Self::sample_colours`], and corrections after [`Self::blend`]. A colour's fourth
    /// component is 1 where the camera is transparent, and else 0.
    pub fn finest(&self) -> &[Vec4] {
        &self.0[0]
    }

    pub fn sample_colours(
        &mut self,
        overlap_map: &OverlapMap,
        sources: &[Option<CameraSource>],
        shifts: &[Vec2],
    ) {
        self.0.resize(overlap_map.shares.len().max(1), Vec::new());
        for (level, texels) in self.0.iter_mut().enumerate() {
            texels.resize(sources.len() * Level(level as u32).texels(), Vec4::ZERO);
        }
        each_row(
            &mut self.0[0],
            BATCH,
            #[inline(always)]
            |batch, texels| {
                let (camera, first) = (batch * BATCH / TEXELS, batch * BATCH % TEXELS);
                let Some(source) = &sources[camera] else {
                    return;
                };
                let points = &overlap_map.overlaps.points[camera];
                let from = |texel| points.partition_point(|it| (it.texel as usize) < texel);
                for points in points[from(first)..from(first + BATCH)].chunks(LANES) {
                    let colours = colours(source, &Taps::new(points, shifts_of(shifts, camera)));
                    for (point, colour) in points.iter().zip(colours) {
                        texels[point.texel as usize - first] = colour;
                    }
                }
            },
        );
    }

    /// Replaces the colours by each camera's multiband correction, which the main pass adds to its pixels.
    ///
    /// The pyramids hold each camera's difference from the picture with hard seams, so cameras that agree
    /// need no correction. Where a camera sees nothing, its differences are extrapolated from the coarser
    /// levels.
    pub fn blend(&mut self, overlap_map: &OverlapMap, gains: Option<&[Vec3]>) {
        self.subtract_owners(overlap_map, gains);
        for level in 1..self.0.len() {
            let (finer, coarser) = self.0.split_at_mut(level);
            reduce_all(Level(level as u32), &finer[level - 1], &mut coarser[0]);
        }
        let mut blended = Vec::new();
        for level in (0..self.0.len()).rev() {
            blended = self.collapse(Level(level as u32), overlap_map, &blended);
        }
    }

    /// Replaces each colour by its difference from the owner's. The fourth component is 1 where that is
    /// known, and else 0.
    fn subtract_owners(&mut self, overlap_map: &OverlapMap, gains: Option<&[Vec3]>) {
        let matched = |colour: Vec4, camera: usize| match gains {
            Some(gains) => apply_gains(colour.xyz(), gains[camera]),
            None => colour.xyz(),
        };
        let rows = by_row(Level::FINEST, &mut self.0[0])
            .into_par_iter()
            .enumerate();
        rows.for_each(|(row, mut cameras)| {
            let first = row * Level::FINEST.width();
            for column in 0..Level::FINEST.width() {
                let owner = usize::from(overlap_map.owners[first + column]);
                let (mut others, mut cut) = (
                    overlap_map.overlaps.sampled_by[first + column] & !(1 << owner),
                    Vec3::ZERO,
                );
                match others != 0 && cameras[owner][column].w == 0.0 {
                    true => cut = matched(cameras[owner][column], owner),
                    false => others = 0,
                }
                for (camera, texels) in cameras.iter_mut().enumerate() {
                    let texel = &mut texels[column];
                    *texel = match others >> camera & 1 != 0 && texel.w == 0.0 {
                        true => (matched(*texel, camera) - cut).extend(1.0),
                        false => Vec4::ZERO,
                    };
                }
            }
        });
    }

    /// Adds one band to `so_far`, the blend of the coarser ones. Afterwards each camera's texel on this level
    /// holds its difference times the other cameras' total share, with that share as the fourth component. The
    /// finest level is left with the corrections instead.
    fn collapse(&mut self, level: Level, overlap_map: &OverlapMap, so_far: &[Vec4]) -> Vec<Vec4> {
        let (own, coarser) = self.0[level.0 as usize..].split_at_mut(1);
        let above = Level(level.0 + 1);
        let mut blended = vec![Vec4::ZERO; level.texels()];
        let rows = blended
            .par_chunks_mut(level.width())
            .zip(by_row(level, &mut own[0]));
        rows.enumerate().for_each(|(row, (blended, mut cameras))| {
            let mut wider = vec![Vec4::ZERO; level.width()];
            if !coarser.is_empty() {
                above.expand_row(so_far, row, blended);
            }
            for (camera, texels) in cameras.iter_mut().enumerate() {
                if let Some(all) = coarser.first() {
                    above.expand_row(&all[camera * above.texels()..], row, &mut wider);
                }
                let shares = overlap_map.row_of_shares(level, camera, row);
                for (((texel, blended), wider), share) in texels
                    .iter_mut()
                    .zip(&mut *blended)
                    .zip(&wider)
                    .zip(&*shares)
                {
                    let known = if texel.w > 0.0 { *texel } else { *wider };
                    *texel = known * ((1.0 - share) / known.w.max(LEAST_WEIGHT));
                    *blended += share * (*texel - wider);
                }
            }
            for texels in cameras.into_iter().filter(|_| level == Level::FINEST) {
                (texels.iter_mut().zip(&*blended))
                    .for_each(|(texel, blended)| *texel = blended - *texel);
            }
        });
        blended
    }
}

/// The rows of all cameras on one level, by row and then by camera.
fn by_row(level: Level, texels: &mut [Vec4]) -> Vec<Vec<&mut [Vec4]>> {
    let mut rows = Vec::from_iter((0..level.height()).map(|_| Vec::new()));
    for (index, texels) in texels.chunks_mut(level.width()).enumerate() {
        rows[index % level.height()].push(texels);
    }
    rows
}

#[inline(always)]
fn colours(source: &CameraSource, taps: &Taps) -> [Vec4; LANES] {
    let (mut scratch, mut means) = (Scratch::<LANES>::default(), [[0.0; LANES]; 3]);
    let mut alphas = [[f32::from(source.alpha.is_none()); LANES]];
    for tap in 0..Taps::COUNT {
        let sites = Sites::from_fn(
            #[inline(always)]
            |axis, lane| taps.place(tap, axis, lane),
        );
        let add = |sum, value, _| sum + value / 4.0;
        scratch.tap(&source.channels, &sites, Vec2::ZERO, &mut means, add);
        scratch.tap(
            source.alpha.as_slice(),
            &sites,
            Vec2::ZERO,
            &mut alphas,
            add,
        );
    }
    source.make_rgb(&mut means, &taps.vignetting_gains);
    let mut colours = [Vec4::ZERO; LANES];
    for (lane, colour) in colours.iter_mut().enumerate() {
        let is_transparent = alphas[0][lane] < OPAQUE;
        *colour = Vec4::new(
            means[0][lane],
            means[1][lane],
            means[2][lane],
            is_transparent.into(),
        );
    }
    colours
}

/// The integer luma sum at each sample point, as [`crate::stitch::render::sample_luma`] defines it.
pub fn sample_luma(source: &CameraSource, points: &[SamplePoint], shifts: &[Vec2]) -> Vec<u16> {
    let mut sums = vec![0; points.len()];
    each_row(
        &mut sums,
        LANES,
        #[inline(always)]
        |batch, sums| {
            let taps = Taps::new(&points[batch * LANES..][..sums.len()], shifts);
            let found: [_; LANES] = source.luma_sums(
                Taps::COUNT,
                #[inline(always)]
                |tap, axis, lane| (taps.place(tap, axis, lane) * TAP_GRID + 0.5).floor() / TAP_GRID,
            );
            (sums.iter_mut().zip(found)).for_each(|(sum, found)| *sum = found as u16);
        },
    );
    sums
}

/// Up to [`LANES`] sample points after the flow, with each quantity by axis and then by point.
struct Taps {
    centres: [[f32; LANES]; 2],
    diagonals: [[[f32; LANES]; 2]; 2],
    vignetting_gains: [f32; LANES],
}

impl Taps {
    const COUNT: usize = 4;

    #[inline(always)]
    fn new(points: &[SamplePoint], shifts: &[Vec2]) -> Self {
        let mut taps = Self {
            centres: [[0.0; _]; _],
            diagonals: [[[0.0; _]; _]; _],
            vignetting_gains: [1.0; _],
        };
        for (lane, point) in (0..LANES).zip(points) {
            let shift = shifts.get(point.texel as usize).unwrap_or(&Vec2::ZERO);
            for axis in 0..2 {
                taps.centres[axis][lane] = point.position[axis] + shift[axis];
                taps.diagonals[0][axis][lane] = point.diagonals[0][axis];
                taps.diagonals[1][axis][lane] = point.diagonals[1][axis];
            }
            taps.vignetting_gains[lane] = point.vignetting_gain;
        }
        taps
    }

    #[inline(always)]
    fn place(&self, tap: usize, axis: usize, lane: usize) -> f32 {
        self.centres[axis][lane] + [1.0, -1.0][tap % 2] * self.diagonals[tap / 2][axis][lane]
    }
}
