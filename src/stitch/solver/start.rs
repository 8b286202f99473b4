//! Chooses the lens to start from, by how well each likely one explains the features.

use std::ops::RangeInclusive;

use glam::DQuat;
use rayon::prelude::*;

use super::LensKind;
use super::adjust::{Fit, Prior, Term};
use super::estimate::{Pair, TOLERANCE, estimate};
use super::features::Keypoint;
use super::fit::Fitter;
use super::model::{Camera, Match, Model, groups, pairs};
use super::select::quantile;
use super::source::Source;
use super::verdict;
use crate::error::Result;
use crate::stitch::rig::LensMapping;

/// A kind of ideal lens. Its fields of view are degrees along the picture's longer side.
struct Guess {
    factor: f64,
    usual: f64,
    tried: Vec<f64>,
}

/// A model that is close enough to look for patches.
pub(super) struct Start<'a> {
    pub fit: Fit<'a>,
    /// The matches that agree with it.
    pub inliers: Vec<Match>,
    /// The pairs that it rests on.
    pub chain: Vec<[usize; 2]>,
    score: f64,
}

impl<'a> Start<'a> {
    /// Adjusts `fit` to `trusted`, and then to whichever matches of `pairs` agree with the result.
    fn new(mut fit: Fit<'a>, trusted: &[Match], chain: Vec<[usize; 2]>, pairs: &[Pair]) -> Self {
        let terms = fit.terms.clone();
        // With a wide scale and a stiff lens, the pair that closes a ring pulls its ends together.
        fit.terms = vec![Term::Focal];
        fit.adjust_at(&thinned(trusted), 30.0 * TOLERANCE);
        fit.terms = terms;
        let mut inliers = trusted.to_vec();
        for (scale, tolerance) in [(2.0, 2.0), (0.5, 1.5), (0.3, 1.0)] {
            fit.adjust_at(&thinned(&inliers), scale * TOLERANCE);
            let cameras = fit.model.cameras();
            let all = pairs.iter().flat_map(|it| &it.matches);
            let near = all.filter(|it| it.error(&cameras) < tolerance * TOLERANCE);
            // The cameras take turns in runs of three, so that thinning leaves some to each.
            let in_turn = |(index, it): (usize, &Match)| it.reversed_if(index / 3 % 2 == 1);
            inliers = near.enumerate().map(in_turn).collect();
        }
        let cameras = fit.model.cameras();
        let agreement = |it: &Match| (1.0 - it.error(&cameras) / TOLERANCE).max(0.0);
        let score_of = |pair: &Pair| pair.matches.iter().map(agreement).sum::<f64>().sqrt();
        let is_sound = verdict::has_sound_lenses(&fit.model);
        // In a narrow view a fisheye differs little from a flat lens, and could win by chance.
        let is_narrow_fisheye = fit.prior.factor == 0.0 && cameras.iter().all(Camera::is_narrow);
        let likelihood = match (is_sound, is_narrow_fisheye) {
            (false, _) => 0.8,
            (true, true) => 0.95,
            (true, false) => 1.0,
        };
        Self {
            score: pairs.iter().map(score_of).sum::<f64>() * likelihood,
            fit,
            inliers: thinned(&inliers),
            chain,
        }
    }
}

/// No more than a rough fit needs of each pair's matches, which come pair by pair.
fn thinned(matches: &[Match]) -> Vec<Match> {
    const ENOUGH: usize = 50;
    let pairs = matches.chunk_by(|a, b| a.pair() == b.pair());
    let some = pairs.flat_map(|pair| pair.iter().step_by(pair.len().div_ceil(ENOUGH)));
    some.copied().collect()
}

impl<'a> Fitter<'a> {
    /// Tries each kind of lens, with equal focal lengths and with `zooms`.
    pub fn start(&self, pairs: &[Pair], zooms: Option<&[f64]>) -> Result<Start<'a>> {
        let count = self.sources.len();
        let alike = vec![0.0; count];
        let zooms = zooms.filter(|_| self.known_lenses.is_none() && !self.is_lens_fixed);
        let mut best: Option<Start> = None;
        for lens in self.lenses() {
            let tried = [&alike[..]].into_iter().chain(zooms);
            for start in tried.filter_map(|zooms| self.start_from(&lens, zooms, pairs)) {
                // The likelier lenses come first, and keep their place in a near tie.
                if (best.as_ref()).is_none_or(|best| start.score > 1.01 * best.score) {
                    best = Some(start);
                }
            }
        }
        match best {
            Some(start) if start.chain.len() + 1 == count => Ok(start),
            _ => {
                let chain = best.map(|it| it.chain).unwrap_or_default();
                Err(verdict::unmatched(self.sources, &groups(count, chain)))
            }
        }
    }

    fn start_from(&self, lens: &Guess, zooms: &[f64], pairs: &[Pair]) -> Option<Start<'a>> {
        let (factor, usual) = (lens.factor, lens.usual);
        let estimates = lens.tried.par_iter().filter_map(|&fov| {
            let mut model = Model::new(self.sources, factor, fov)?;
            (model.known_lenses, model.zooms) = (self.known_lenses, zooms.to_vec());
            Some(estimate(model, pairs))
        });
        let rough = estimates.max_by(|a, b| a.score.total_cmp(&b.score))?;
        let mut terms = vec![Term::Focal, Term::Zooms, Term::Shifts];
        terms.extend((!rough.model.is_back_to_back()).then_some(Term::Factor));
        let fit = Fit {
            model: rough.model,
            prior: Prior {
                focal: Model::new(self.sources, factor, usual)?.focal,
                factor,
                is_fixed: self.is_lens_fixed,
            },
            terms,
        };
        let mut start = Start::new(fit, &rough.inliers, rough.chain, pairs);

        // The better lens may join further pairs, or close a ring that the ideal one left open.
        let mut model = start.fit.model.clone();
        model.rotations.fill(DQuat::IDENTITY);
        let again = estimate(model, pairs);
        let further = again.rejected.iter().take(2).map(Vec::as_slice);
        for further in [&[][..]].into_iter().chain(further) {
            let fit = Fit {
                model: again.model.clone(),
                ..start.fit.clone()
            };
            let trusted = [&again.inliers[..], further].concat();
            let other = Start::new(fit, &trusted, again.chain.clone(), pairs);
            if other.score > start.score {
                start = other;
            }
        }
        Some(start)
    }

    /// The kinds of lens that the cameras may have, the likeliest first.
    fn lenses(&self) -> Vec<Guess> {
        const WIDEST_FLAT: u32 = 128;
        let guess = |factor, usual, range: RangeInclusive<u32>, step| Guess {
            factor,
            usual,
            tried: range.step_by(step).map(f64::from).collect(),
        };
        let has_circle = self.sources.iter().any(|it| it.circle.is_some());
        let flat = guess(1.0, 65.0, 16..=WIDEST_FLAT, 7);
        let fisheye = match has_circle {
            true => guess(0.0, 190.0, 110..=250, 6),
            false => guess(0.0, 130.0, 70..=220, 10),
        };
        let lenses = match self.hints.lens {
            // The known lens overrides this one.
            _ if self.known_lenses.is_some() => return vec![guess(0.0, 90.0, 90..=90, 1)],
            Some(LensKind::Rectilinear) => vec![flat],
            // The overlap does not tell the kind of lens either.
            None if self.is_lens_fixed
                && !has_circle
                && self.hints.fov < Some(WIDEST_FLAT.into()) =>
            {
                vec![flat]
            }
            None if !has_circle && !self.is_lens_fixed => vec![flat, fisheye],
            _ => vec![fisheye],
        };
        let Some(fov) = self.hints.fov else {
            return lenses;
        };
        let near_hint = |Guess { factor, .. }| {
            let (mapping, source) = (LensMapping::Factor(factor), &self.sources[0]);
            let focal = mapping.focal_length(source.width(), fov)?;
            let usual = 2.0
                * mapping
                    .angle(source.longer_side() / 2.0 / focal)?
                    .to_degrees();
            let tried = match self.is_lens_fixed {
                true => vec![usual],
                false => [0.9, 0.95, 1.0, 1.05, 1.1].map(|it| it * usual).to_vec(),
            };
            Some(Guess {
                factor,
                usual,
                tried,
            })
        };
        lenses.into_iter().filter_map(near_hint).collect()
    }
}

/// Each camera's zoom as the sizes of its features suggest it, if the cameras clearly differ.
pub(super) fn zooms(sources: &[Source], keypoints: &[Vec<[Keypoint; 2]>]) -> Option<Vec<f64>> {
    let count = sources.len();
    let mut pairs: Vec<_> = pairs(count).into_iter().zip(keypoints).collect();
    pairs.sort_by_key(|(_, matches)| std::cmp::Reverse(matches.len()));
    let (mut zooms, mut chain) = (vec![0.0; count], Vec::new());
    for ([first, second], matches) in pairs.into_iter().filter(|it| !it.1.is_empty()) {
        let groups = groups(count, chain.iter().copied());
        if groups[first] != groups[second] {
            let sides = sources[first].longer_side() / sources[second].longer_side();
            let ratios = matches.iter().map(|[a, b]| (b.size / a.size * sides).ln());
            let change = zooms[first] + quantile(ratios, 0.5) - zooms[second];
            for camera in (0..count).filter(|&it| groups[it] == groups[second]) {
                zooms[camera] += change;
            }
            chain.push([first, second]);
        }
    }
    let mean = zooms.iter().sum::<f64>() / count as f64;
    let zooms: Vec<f64> = zooms.iter().map(|zoom| zoom - mean).collect();
    zooms.iter().any(|zoom| zoom.abs() > 0.04).then_some(zooms)
}
