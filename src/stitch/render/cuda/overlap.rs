//! Uploads a scene's overlap map to the GPU.

use bytemuck::Zeroable;

use super::arena::{Arena, ArenaPart, StagedArena};
use super::kernels::{Band, COMPARISON_BYTES, GainArgs, SampleArgs, SubtractArgs};
use crate::driver::cuda::Stream;
use crate::error::Result;
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{OverlapMap, Overlaps};

const TEXEL_BYTES: usize = size_of::<[f32; 4]>();

/// The arguments of the kernels in `stitch_overlap.cu` and `stitch_exposure.cu`. The renderer fills in the frames
/// and the colour state for each launch.
pub struct OverlapArgs {
    pub sample_args: SampleArgs,
    pub gain_args: GainArgs,
    pub subtract_args: SubtractArgs,
    /// The pyramid's levels, finest first. Empty unless blending is multiband.
    pub bands: Vec<Band>,
}

impl OverlapArgs {
    /// Uploads what does not depend on the seams. Call [`Self::set_seams`] before using the result.
    pub fn load(overlap_map: &OverlapMap, arena: &mut Arena, stream: &Stream) -> Result<Self> {
        let overlaps = &*overlap_map.overlaps;
        let (cameras, points) = (overlaps.points.len(), overlaps.points.concat());
        let levels = (0..overlap_map.shares.len() as u32).map(Level);
        let tap_offsets: Vec<Vec<_>> = (levels.clone())
            .map(|level| {
                (0..level.height())
                    .map(|row| level.tap_offsets(row))
                    .collect()
            })
            .collect();
        let pyramid = |level: Level| ArenaPart::Scratch(cameras * level.texels() * TEXEL_BYTES);
        let mut parts = vec![
            ArenaPart::of(&points),
            ArenaPart::of(&overlaps.pairs),
            ArenaPart::of(&overlaps.pair_texels),
            ArenaPart::Scratch(overlaps.pairs.len() * COMPARISON_BYTES),
            ArenaPart::of(&overlaps.sampled_by),
            pyramid(Level::FINEST),
        ];
        // Each band has three consecutive parts: texels, blend and tap offsets. The finest band's texels are
        // the sampled colours, which are the last part above.
        for (level, tap_offsets) in levels.clone().zip(&tap_offsets) {
            parts.extend((level != Level::FINEST).then(|| pyramid(level)));
            parts.extend([
                ArenaPart::Scratch(level.texels() * TEXEL_BYTES),
                ArenaPart::of(tap_offsets),
            ]);
        }
        let addresses = arena.load(stream, &parts)?;
        let [points, pairs, texels, comparisons, sampled_by, colours] =
            std::array::from_fn(|part| addresses[part]);
        let bands = levels
            .zip(addresses[5..].chunks(3))
            .map(|(level, parts)| Band {
                texels: parts[0],
                shares: 0,
                blended: parts[1],
                tap_offsets: parts[2],
                level: level.0,
                count: level.texels() as u32,
            });
        Ok(Self {
            sample_args: SampleArgs {
                points,
                colours,
                ..sample_args(overlaps)
            },
            gain_args: GainArgs {
                pairs,
                texels,
                colours,
                comparisons,
                ..gain_args(overlaps)
            },
            subtract_args: SubtractArgs {
                texels: colours,
                sampled_by,
                owners: 0,
                log_gains: 0,
            },
            bands: bands.collect(),
        })
    }

    /// Loads what depends on where the seams run. `overlap_map` must have the overlaps that were loaded.
    pub fn set_seams(
        &mut self,
        overlap_map: &OverlapMap,
        arena: &mut StagedArena,
        stream: &Stream,
    ) -> Result<()> {
        let mut parts = vec![ArenaPart::of(&overlap_map.owners)];
        parts.extend(
            overlap_map
                .shares
                .iter()
                .map(|shares| ArenaPart::of(shares)),
        );
        let addresses = arena.load(stream, &parts)?;
        self.subtract_args.owners = addresses[0];
        for (band, shares) in self.bands.iter_mut().zip(&addresses[1..]) {
            band.shares = *shares;
        }
        Ok(())
    }
}

fn sample_args(overlaps: &Overlaps) -> SampleArgs {
    let (mut args, mut start) = (SampleArgs::zeroed(), 0);
    args.cameras = overlaps.points.len() as u32;
    for (range, points) in args.ranges.iter_mut().zip(&overlaps.points) {
        *range = [start, start + points.len() as u32];
        start = range[1];
    }
    args
}

fn gain_args(overlaps: &Overlaps) -> GainArgs {
    GainArgs {
        cameras: overlaps.points.len() as u32,
        pair_count: overlaps.pairs.len() as u32,
        ..GainArgs::zeroed()
    }
}
