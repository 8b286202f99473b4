//! A scene's survey on the GPU.

use bytemuck::Zeroable;

use super::arena::{Arena, Part};
use super::kernels::{Band, Matching, Probing, Subtracting};
use crate::driver::cuda::Stream;
use crate::error::Result;
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{OverlapMap, Overlaps};
use crate::stitch::render::exposure::{BRIGHTEST, DARKEST, FEWEST_TEXELS, LARGEST_LOG_RATIO, PULL};

const TEXEL_BYTES: usize = size_of::<[f32; 4]>();

/// The arguments of the survey's kernels, but for the frames and what the renderer keeps per camera.
pub struct Jobs {
    pub probing: Probing,
    pub matching: Matching,
    pub subtracting: Subtracting,
    /// From the finest on. Empty unless blending is multiband.
    pub bands: Vec<Band>,
}

impl Jobs {
    /// [`Self::set_seams`] must follow.
    pub fn load(survey: &OverlapMap, arena: &mut Arena, stream: &Stream) -> Result<Self> {
        let overlaps = &*survey.overlaps;
        let (cameras, probes) = (overlaps.probes.len(), overlaps.probes.concat());
        let levels = (0..survey.shares.len() as u32).map(Level);
        let reaches: Vec<Vec<_>> = (levels.clone())
            .map(|level| (0..level.height()).map(|row| level.reach(row)).collect())
            .collect();
        let pyramid = |level: Level| Part::Scratch(cameras * level.texels() * TEXEL_BYTES);
        let mut parts = vec![
            Part::of(&probes),
            Part::of(&overlaps.pairs),
            Part::of(&overlaps.pair_texels),
            Part::Scratch(overlaps.pairs.len() * TEXEL_BYTES),
            Part::of(&overlaps.probed),
            pyramid(Level::FINEST),
        ];
        // The finest band works on the colours in place, so each band's texels come just before its other parts.
        for (level, reaches) in levels.clone().zip(&reaches) {
            parts.extend((level != Level::FINEST).then(|| pyramid(level)));
            parts.extend([
                Part::Scratch(level.texels() * TEXEL_BYTES),
                Part::of(reaches),
            ]);
        }
        let addresses = arena.load(stream, &parts)?;
        let [probes, pairs, texels, ratios, probed, colours] =
            std::array::from_fn(|part| addresses[part]);
        let bands = levels
            .zip(addresses[5..].chunks(3))
            .map(|(level, parts)| Band {
                texels: parts[0],
                shares: 0,
                blended: parts[1],
                reaches: parts[2],
                level: level.0,
                count: level.texels() as u32,
            });
        Ok(Self {
            probing: Probing {
                probes,
                colours,
                ..probing(overlaps)
            },
            matching: Matching {
                pairs,
                texels,
                colours,
                ratios,
                ..matching(overlaps)
            },
            subtracting: Subtracting {
                texels: colours,
                probed,
                owners: 0,
                log_gains: 0,
            },
            bands: bands.collect(),
        })
    }

    /// Loads what depends on where the seams run. `survey` must have the overlaps that were loaded.
    pub fn set_seams(
        &mut self,
        survey: &OverlapMap,
        arena: &mut Arena,
        stream: &Stream,
    ) -> Result<()> {
        let mut parts = vec![Part::of(&survey.owners)];
        parts.extend(survey.shares.iter().map(|shares| Part::of(shares)));
        let addresses = arena.load(stream, &parts)?;
        self.subtracting.owners = addresses[0];
        for (band, shares) in self.bands.iter_mut().zip(&addresses[1..]) {
            band.shares = *shares;
        }
        Ok(())
    }
}

fn probing(overlaps: &Overlaps) -> Probing {
    let (mut job, mut start) = (Probing::zeroed(), 0);
    job.cameras = overlaps.probes.len() as u32;
    for (range, probes) in job.ranges.iter_mut().zip(&overlaps.probes) {
        *range = [start, start + probes.len() as u32];
        start = range[1];
    }
    job
}

fn matching(overlaps: &Overlaps) -> Matching {
    Matching {
        cameras: overlaps.probes.len() as u32,
        pair_count: overlaps.pairs.len() as u32,
        darkest: DARKEST,
        brightest: BRIGHTEST,
        fewest_texels: FEWEST_TEXELS,
        largest_log_ratio: LARGEST_LOG_RATIO,
        pull: PULL,
        ..Matching::zeroed()
    }
}
