//! From pictures to a model: features give a first estimate, and patches refine it.

use glam::DVec3;
use rayon::prelude::*;

use super::Hints;
use super::adjust::{Fit, Term, loss, outlier_scale};
use super::estimate::{Pair, TOLERANCE};
use super::evidence::Evidence;
use super::features::{Detail, Features, Keypoint};
use super::model::{Match, Model, pairs};
use super::patches::{self, Search, Trial, found};
use super::rim;
use super::source::Source;
use super::start;
use super::texture::Texture;
use super::verdict;
use crate::error::Result;
use crate::stitch::rig::Lens;

const COARSE: Search = Search {
    step: 2.6,
    reach: 10,
    count: 120,
    correlation: 0.7,
};
const FINE: Search = Search {
    step: 1.5,
    reach: 8,
    count: 360,
    correlation: 0.7,
};
/// How much a further term must lower the loss on matches that it was not fitted to.
const MIN_GAIN: f64 = 0.04;

#[derive(Clone, Copy)]
pub(super) struct Fitter<'a> {
    pub sources: &'a [Source<'a>],
    pub textures: &'a [Texture],
    pub hints: &'a Hints,
    pub known_lenses: Option<&'a [Lens]>,
    /// Whether the lens is an ideal one with exactly the hinted field of view.
    pub is_lens_fixed: bool,
}

impl<'a> Fitter<'a> {
    /// There is no evidence if the model rests on no matches, but on the rims of two fisheyes as wholes.
    pub fn fit(&self) -> Result<(Model<'a>, Option<Evidence>)> {
        let (model, mut evidence) = match self.fit_to_features() {
            Ok(fitted) => fitted,
            Err(error) => return Ok((self.align_rims().ok_or(error)?, None)),
        };
        let has_fitted_lens = self.known_lenses.is_none() && !self.is_lens_fixed;
        if let Some(overlap) = evidence.thin_overlap(&model).filter(|_| has_fitted_lens) {
            let fixed = Self {
                is_lens_fixed: true,
                ..*self
            };
            return match self.hints.fov {
                Some(_) => fixed.fit(),
                None => Err(verdict::too_thin(self.sources, overlap)),
            };
        }
        // Patches are looked for only near their places, so it takes features to tell how far they have moved.
        if self.moments() > 1 && !model.is_back_to_back() {
            for moment in evidence.doubtful_moments(&model) {
                let mut keypoints = vec![Vec::new(); pairs(self.sources.len()).len()];
                self.match_features(moment, Detail::USUAL, &mut keypoints);
                evidence.add_moment(&model, &self.pairs_of(&keypoints, &[]));
            }
        }
        Ok((model, Some(evidence)))
    }

    fn moments(&self) -> usize {
        (self.sources.iter().map(|it| it.moments.len())).fold(1, usize::max)
    }

    /// Features are the slow part. They come from the moment with most detail, and only if the fit fails from
    /// the next two, and then from a closer look at the first.
    fn fit_to_features(&self) -> Result<(Model<'a>, Evidence)> {
        let corners = || self.textures.iter().flat_map(|it| &it.corners);
        let corners_at = |&moment: &usize| corners().filter(|it| it.moment == moment).count();
        let mut moments: Vec<usize> = (0..self.moments()).collect();
        moments.sort_by_cached_key(|moment| std::cmp::Reverse(corners_at(moment)));
        moments.truncate(3);
        let mut keypoints = vec![Vec::new(); pairs(self.sources.len()).len()];
        let rim = self.rim_matches();
        let mut attempt = |moment, detail| {
            self.match_features(moment, detail, &mut keypoints);
            self.fit_to(&keypoints, &rim)
        };
        (moments
            .iter()
            .find_map(|&moment| attempt(moment, Detail::USUAL).ok()))
        .map_or_else(|| attempt(moments[0], Detail::high(self.sources.len())), Ok)
    }

    /// Adds the matches of a moment to those of each pair.
    fn match_features(&self, moment: usize, detail: Detail, keypoints: &mut [Vec<[Keypoint; 2]>]) {
        let detect = |source| Features::detect(source, moment, detail);
        let features: Vec<_> = self
            .sources
            .par_iter()
            .with_max_len(1)
            .map(detect)
            .collect();
        let pairs = pairs(self.sources.len());
        (keypoints.par_iter_mut().zip(pairs)).for_each(|(known, [first, second])| {
            let is_near = |a: &Keypoint, b: &Keypoint| {
                a.pixel.distance(b.pixel) < 2.0 * self.sources[first].unit()
            };
            for [a, b] in features[first].matches(&features[second]) {
                // What is at the same place in both frames is a logo or a clock, and not the scene.
                if !is_near(&a, &b) && !known.iter().any(|[other, _]| is_near(&a, other)) {
                    known.push([a, b]);
                }
            }
        });
    }

    fn pairs_of(&self, keypoints: &[Vec<[Keypoint; 2]>], rim: &[Match]) -> Vec<Pair> {
        let pair = |(cameras, keypoints): ([usize; 2], &Vec<[Keypoint; 2]>)| {
            let matches = keypoints.iter().map(|ends| Match {
                cameras,
                pixels: ends.map(|it| it.pixel),
            });
            let matches = matches.chain(rim.iter().copied()).collect();
            Pair { cameras, matches }
        };
        (pairs(self.sources.len())
            .into_iter()
            .zip(keypoints)
            .map(pair))
        .collect()
    }

    fn fit_to(
        &self,
        keypoints: &[Vec<[Keypoint; 2]>],
        rim: &[Match],
    ) -> Result<(Model<'a>, Evidence)> {
        let mut pairs = self.pairs_of(keypoints, rim);
        let zooms = start::zooms(self.sources, keypoints);
        let (model, evidence) = self.fit_to_pairs(&pairs, zooms.as_deref())?;
        // A symmetric pattern also matches its own other end, upside down. A fit without those matches is then
        // preferred, if there is one.
        let Some(inverted) = evidence.inverted_pair(&model) else {
            return Ok((model, evidence));
        };
        let cameras = model.cameras();
        for pair in pairs.iter_mut().filter(|it| it.cameras == inverted) {
            (pair.matches).retain(|it| it.error(&cameras) > 3.0 * TOLERANCE);
        }
        let other = self.fit_to_pairs(&pairs, zooms.as_deref()).ok();
        let upright = other.filter(|(model, evidence)| evidence.inverted_pair(model).is_none());
        Ok(upright.unwrap_or((model, evidence)))
    }

    fn fit_to_pairs(&self, pairs: &[Pair], zooms: Option<&[f64]>) -> Result<(Model<'a>, Evidence)> {
        let (mut pairs, mut first_error) = (pairs.to_vec(), None);
        // A pattern that repeats can join the wrong cameras. The patches show that, and the pair is left out.
        for _ in 0..3 {
            let start = (self.start(&pairs, zooms))
                .map_err(|error| first_error.clone().unwrap_or(error))?;
            let (model, mut evidence) = self.refine(start.fit, start.inliers);
            evidence.add_features(&model, &pairs);
            match verdict::judge(&model, &evidence) {
                Ok(()) => return Ok((model, evidence)),
                Err(error) => first_error.get_or_insert(error),
            };
            let share = |pair: &[usize; 2]| evidence.share_of(*pair);
            let worst = start
                .chain
                .iter()
                .min_by(|a, b| share(a).total_cmp(&share(b)));
            pairs.retain(|pair| Some(&pair.cameras) != worst);
        }
        Err(first_error.expect("each round has failed"))
    }

    /// Fits every term to patches, and then gives up those that the patches do not support.
    fn refine(&self, mut fit: Fit<'a>, mut matches: Vec<Match>) -> (Model<'a>, Evidence) {
        let search = |model: &Model, mut search: Search| {
            if model.is_back_to_back() {
                search.correlation = rim::SEARCH.correlation;
            }
            patches::search(model, self.textures, search)
        };
        matches.extend(found(&search(&fit.model, COARSE)));
        fit.adjust(&matches);

        let mut parts: [Vec<Trial>; 4] = Default::default();
        for trial in search(&fit.model, FINE) {
            parts[part_of(&fit.model, &trial)].push(trial);
        }
        let (fitting, choosing) = (found(&parts[..2].concat()), found(&parts[2]));
        fit.adjust(&fitting);
        for term in [Term::Factor, Term::Zooms, Term::Shifts, Term::Radial] {
            let mut other = fit.toggled(term);
            other.adjust(&fitting);
            let [plain, rich] = match fit.terms.contains(&term) {
                true => [other, fit],
                false => [fit, other],
            };
            // A thin overlap says little about the rest of the lens, and parallax there looks like distortion.
            let gain = match term {
                Term::Factor | Term::Radial if plain.model.is_back_to_back() => 10.0 * MIN_GAIN,
                _ => MIN_GAIN,
            };
            let scale = outlier_scale(&plain.model, &choosing);
            let [without, with] = [&plain, &rich].map(|it| loss(&it.model, &choosing, scale));
            let is_better = with < (1.0 - gain) * without && verdict::has_sound_lenses(&rich.model);
            fit = if is_better { rich } else { plain };
        }
        fit.adjust(&[fitting, choosing].concat());
        let evidence = Evidence::new(&fit.model, &parts[..3].concat(), &parts[3]);
        (fit.model, evidence)
    }
}

/// Divides trials into four parts by their place in the scene, so that no part repeats another's places,
/// whether from another moment or from the other camera.
fn part_of(model: &Model, trial: &Trial) -> usize {
    let (camera, first) = (model.camera(trial.cameras[0]), model.camera(0));
    let side = 20.0 * first.unit / first.focal;
    let cell = (camera.ray(trial.pixel).unwrap_or_default() / side).floor();
    (cell.dot(DVec3::new(1.0, 2.0, 3.0)).rem_euclid(4.0)) as usize
}
