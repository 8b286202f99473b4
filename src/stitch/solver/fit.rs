//! From pictures to a model: features give a first estimate, and patches refine it.

use std::f64::consts::PI;

use glam::{DQuat, DVec3};
use rayon::prelude::*;

use super::Hints;
use super::adjust::{Fit, Term, loss, outlier_scale};
use super::estimate::Pair;
use super::features::{Features, Keypoint};
use super::model::{Match, Model, pairs};
use super::patches::{self, Search, Trial};
use super::source::Source;
use super::start;
use super::texture::Texture;
use super::verdict::{self, Evidence};
use crate::error::Result;
use crate::stitch::rig::Lens;

const COARSE: Search = Search {
    step: 2.6,
    reach: 10,
    count: 120,
};
const FINE: Search = Search {
    step: 1.5,
    reach: 8,
    count: 360,
};
/// Far enough for a lens whose field of view is 10 degrees off, with patches that fit into a thin overlap.
const RIM: Search = Search {
    step: 1.6,
    reach: 18,
    count: 400,
};
/// How much a further term must lower the loss on matches that it was not fitted to.
const MIN_GAIN: f64 = 0.04;

pub(super) struct Fitter<'a> {
    pub sources: &'a [Source<'a>],
    pub textures: &'a [Texture],
    pub hints: &'a Hints,
    pub known_lens: Option<&'a Lens>,
}

impl<'a> Fitter<'a> {
    /// Features are the slow part. They come from the moment with most detail, and from the next two only if
    /// the fit fails.
    pub fn fit(&self) -> Result<(Model<'a>, Evidence)> {
        let count = (self.sources.iter().map(|it| it.moments.len())).fold(1, usize::max);
        let corners = || self.textures.iter().flat_map(|it| &it.corners);
        let detail = |&moment: &usize| corners().filter(|it| it.moment == moment).count();
        let mut moments: Vec<usize> = (0..count).collect();
        moments.sort_by_cached_key(|moment| std::cmp::Reverse(detail(moment)));
        moments.truncate(3);
        let mut keypoints = vec![Vec::new(); pairs(self.sources.len()).len()];
        let rim = self.back_to_back_matches();
        loop {
            self.match_features(moments.remove(0), &mut keypoints);
            match self.fit_to(&keypoints, &rim) {
                Err(_) if !moments.is_empty() => {}
                outcome => return outcome,
            }
        }
    }

    /// Adds the matches of a moment to those of each pair.
    fn match_features(&self, moment: usize, keypoints: &mut [Vec<[Keypoint; 2]>]) {
        let detect = |source| Features::detect(source, moment);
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

    /// Matches along the rims of two fisheyes that may be back to back. Their overlap is too thin for most
    /// features.
    fn back_to_back_matches(&self) -> Vec<Match> {
        let may_be = match self.sources {
            [a, b] => (a.circle.and(b.circle)).is_some() || self.hints.fov > Some(180.0),
            _ => false,
        };
        let fovs = self.hints.fov.map_or(vec![193.0, 208.0], |fov| vec![fov]);
        let start = |fov: f64, quarters: u8| {
            let mut model = Model::new(self.sources, 0.0, fov)?;
            model.known_lens = self.known_lens;
            model.rotations[1] =
                DQuat::from_rotation_y(PI) * DQuat::from_rotation_z(f64::from(quarters) * PI / 2.0);
            Some(model)
        };
        let starts = (fovs.iter().filter(|_| may_be))
            .flat_map(|&fov| (0..4).filter_map(move |quarters| start(fov, quarters)));
        let matches = starts.map(|model| found(&patches::search(&model, self.textures, RIM)));
        let ordered = |it: Match| [it, it.reversed()][it.cameras[0]];
        let best = matches.max_by_key(Vec::len).unwrap_or_default();
        best.into_iter().map(ordered).collect()
    }

    fn fit_to(
        &self,
        keypoints: &[Vec<[Keypoint; 2]>],
        rim: &[Match],
    ) -> Result<(Model<'a>, Evidence)> {
        let pair = |(cameras, keypoints): ([usize; 2], &Vec<[Keypoint; 2]>)| {
            let matches = keypoints.iter().map(|ends| Match {
                cameras,
                pixels: ends.map(|it| it.pixel),
            });
            let matches = matches.chain(rim.iter().copied()).collect();
            Pair { cameras, matches }
        };
        let count = self.sources.len();
        let mut pairs: Vec<Pair> = pairs(count).into_iter().zip(keypoints).map(pair).collect();
        let zooms = start::zooms(self.sources, keypoints);
        let mut first_error = None;
        // A pattern that repeats can join the wrong cameras. The patches show that, and the pair is left out.
        for _ in 0..3 {
            let start = (self.start(&pairs, zooms.as_deref()))
                .map_err(|error| first_error.clone().unwrap_or(error))?;
            let (model, evidence) = self.refine(start.fit, start.inliers);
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
        let search = |model: &Model, search| patches::search(model, self.textures, search);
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

fn found(trials: &[Trial]) -> Vec<Match> {
    trials.iter().filter_map(Trial::matched).collect()
}
