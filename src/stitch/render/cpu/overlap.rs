//! Samples the cameras on the overlap map, and blends the coarse bands there. This is the CPU reference for
//! `stitch_overlap.cu`.

use std::array::from_fn;

use glam::{Vec2, Vec3, Vec4, Vec4Swizzles};
use rayon::prelude::*;

use super::camera::CameraSource;
use super::sample::{Scratch, Sites};
use super::shifts_of;
use super::simd::with_widest_vectors;
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{OverlapMap, SamplePoint, reduce_all};
use crate::stitch::render::alpha::OPAQUE;
use crate::stitch::render::exposure::apply_gains;
use crate::stitch::render::sample_luma::TAP_GRID;

const TEXELS: usize = Level::FINEST.texels();
/// The floor of a weight that is divided by. Anything smaller is rounding error.
const LEAST_WEIGHT: f32 = 1e-9;
const LANES: usize = 128;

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
        let cameras = (self.0[0].par_chunks_mut(TEXELS))
            .zip(sources)
            .zip(&overlap_map.overlaps.points);
        cameras
            .enumerate()
            .for_each(|(camera, ((texels, source), points))| {
                let Some(source) = source else { return };
                let mut sampled = vec![[Vec4::ZERO; LANES]; points.len().div_ceil(LANES)];
                (sampled.par_iter_mut().zip(points.par_chunks(LANES))).for_each(
                    |(sampled, points)| {
                        with_widest_vectors(
                            #[inline(always)]
                            || *sampled = colours(source, points, shifts_of(shifts, camera)),
                        );
                    },
                );
                for (point, colour) in points.iter().zip(sampled.as_flattened()) {
                    texels[point.texel as usize] = *colour;
                }
            });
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
            blended = self.collapse(Level(level as u32), &overlap_map.shares[level], &blended);
        }
        self.0[0].par_chunks_mut(TEXELS).for_each(|texels| {
            for (texel, blended) in texels.iter_mut().zip(&blended) {
                *texel = *blended - *texel;
            }
        });
    }

    /// Replaces each colour by its difference from the owner's. The fourth component is 1 where that is
    /// known, and else 0.
    fn subtract_owners(&mut self, overlap_map: &OverlapMap, gains: Option<&[Vec3]>) {
        let matched = |colour: Vec4, camera: usize| match gains {
            Some(gains) => apply_gains(colour.xyz(), gains[camera]),
            None => colour.xyz(),
        };
        let colours = &self.0[0];
        let cut: Vec<Vec4> = (overlap_map.owners.par_iter().enumerate())
            .map(|(texel, &owner)| {
                let colour = colours[usize::from(owner) * TEXELS + texel];
                match overlap_map.overlaps.sampled_by[texel] {
                    0 => Vec4::ZERO,
                    _ => matched(colour, owner.into()).extend(colour.w),
                }
            })
            .collect();
        (self.0[0].par_chunks_mut(TEXELS).enumerate()).for_each(|(camera, texels)| {
            for (index, texel) in texels.iter_mut().enumerate() {
                let known = overlap_map.overlaps.sampled_by[index] >> camera & 1 != 0
                    && usize::from(overlap_map.owners[index]) != camera
                    && texel.w + cut[index].w == 0.0;
                *texel = match known {
                    true => (matched(*texel, camera) - cut[index].xyz()).extend(1.0),
                    false => Vec4::ZERO,
                };
            }
        });
    }

    /// Adds one band to `so_far`, the blend of the coarser ones. Afterwards each camera's texel on this level
    /// holds its difference times the other cameras' total share, with that share as the fourth component.
    fn collapse(&mut self, level: Level, shares: &[f32], so_far: &[Vec4]) -> Vec<Vec4> {
        let (own, coarser) = self.0[level.0 as usize..].split_at_mut(1);
        let above = Level(level.0 + 1);
        let expand = |texels: Option<&[Vec4]>, column, row| {
            texels.map_or(Vec4::ZERO, |texels| above.expand(texels, column, row))
        };
        let mut rows: Vec<Vec<&mut [Vec4]>> = (0..level.height()).map(|_| Vec::new()).collect();
        for (index, texels) in own[0].chunks_mut(level.width()).enumerate() {
            rows[index % level.height()].push(texels);
        }
        let mut blended = vec![Vec4::ZERO; level.texels()];
        let rows = blended.par_chunks_mut(level.width()).zip(rows).enumerate();
        rows.for_each(|(row, (blended, mut cameras))| {
            for (column, blended) in blended.iter_mut().enumerate() {
                *blended = expand(coarser.first().map(|_| so_far), column, row);
                for (camera, texels) in cameras.iter_mut().enumerate() {
                    let wider = coarser.first().map(|all| &all[camera * above.texels()..]);
                    let (wider, sum) = (expand(wider, column, row), texels[column]);
                    let known = if sum.w > 0.0 { sum } else { wider };
                    let share = shares[camera * level.texels() + row * level.width() + column];
                    texels[column] = known * ((1.0 - share) / known.w.max(LEAST_WEIGHT));
                    *blended += share * (texels[column] - wider);
                }
            }
        });
        blended
    }
}

#[inline(always)]
fn colours(source: &CameraSource, points: &[SamplePoint], shifts: &[Vec2]) -> [Vec4; LANES] {
    let point = |lane: usize| &points[lane.min(points.len() - 1)];
    let (mut scratch, mut means) = (Scratch::<LANES>::default(), [[0.0; LANES]; 3]);
    let mut alphas = [[f32::from(source.alpha.is_none()); LANES]];
    for sites in taps(points, shifts, |position| position) {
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
    source.make_rgb(&mut means, &from_fn(|lane| point(lane).vignetting_gain));
    from_fn(|lane| {
        let is_transparent = alphas[0][lane] < OPAQUE;
        Vec4::new(
            means[0][lane],
            means[1][lane],
            means[2][lane],
            is_transparent.into(),
        )
    })
}

/// The integer luma sum at each sample point, as [`crate::stitch::render::sample_luma`] defines it.
pub fn sample_luma(source: &CameraSource, points: &[SamplePoint], shifts: &[Vec2]) -> Vec<u16> {
    let sums = |points: &[SamplePoint]| {
        let sums = source.luma_sums(taps(points, shifts, |at| {
            (at * TAP_GRID + 0.5).floor() / TAP_GRID
        }));
        sums.into_iter().take(points.len()).map(|sum| sum as u16)
    };
    points.par_chunks(LANES).flat_map_iter(sums).collect()
}

/// The four taps of up to [`LANES`] sample points, with each coordinate passed through `place`.
fn taps(
    points: &[SamplePoint],
    shifts: &[Vec2],
    place: impl Fn(f32) -> f32,
) -> impl Iterator<Item = Sites<LANES>> {
    let ways = [(0, 1.0), (0, -1.0), (1, 1.0), (1, -1.0)];
    ways.into_iter().map(move |(diagonal, sign)| {
        let [x, y] = [0, 1].map(|axis| {
            from_fn(|lane| {
                let point = &points[lane.min(points.len() - 1)];
                let shift = shifts.get(point.texel as usize).map_or(0.0, |it| it[axis]);
                place(point.position[axis] + shift + sign * point.diagonals[diagonal][axis])
            })
        });
        Sites { x, y }
    })
}
