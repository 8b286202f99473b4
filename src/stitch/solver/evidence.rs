//! Measures how well a model agrees with the pictures, for each pair of cameras.

use std::collections::{BTreeMap, BTreeSet};

use glam::{DVec2, DVec3};

use super::MOMENTS;
use super::estimate::{Pair, TOLERANCE};
use super::model::{Camera, Match, Model, groups};
use super::parallax;
use super::patches::Trial;
use super::select::quantile;

/// The error, in units, up to which a patch confirms a model.
const CLOSE: f64 = 4.0;
/// The least share of a pair's patches that must be found at all, and that must confirm the model. Parallax
/// moves patches without hiding them, whereas a row of equal windows in two places matches only in part.
const MIN_FOUND: f64 = 0.22;
const MIN_SHARE: f64 = 0.12;
/// The degrees by which two pictures may differ before the stitcher's optical flow can no longer align them.
pub(super) const VISIBLE: f64 = 0.7;
/// The degrees beyond which a match of features is taken to be false.
const FALSE_MATCH: f64 = 5.0;
/// The fewest matches of features whose median error tells how well two pictures agree.
const MIN_FEATURES: usize = 12;
/// In a smaller share of a picture, a little parallax fits a wholly wrong lens better than the right one.
const MIN_OVERLAP: f64 = 0.1;

/// How many patches were looked for between two cameras, how many were found, and how many confirm the model.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    tried: usize,
    found: usize,
    close: usize,
    /// Those of the close ones that the model was not fitted to.
    close_held_out: usize,
    /// For each moment, how many were tried and how many are close.
    by_moment: [[usize; 2]; MOMENTS],
    /// Those that are not close, and lie where no other cameras join the two.
    unexplained: usize,
    /// How many matches of features lie in the overlap, and how many of those roughly agree with the model.
    features: usize,
    agreeing: usize,
    /// The median error in degrees of the features, if there are enough. Patches would understate it, since
    /// they are looked for only near their places.
    degrees: Option<f64>,
    /// The same by area, if that is well beyond what the stitcher aligns. It rests on fewer features.
    degrees_by_area: Option<f64>,
}

impl Tally {
    fn share(&self) -> f64 {
        self.close as f64 / self.tried.max(1) as f64
    }

    /// `None` if too few patches were tried at that moment.
    fn share_at(&self, moment: usize) -> Option<f64> {
        const ENOUGH: usize = 30;
        let [tried, close] = self.by_moment[moment];
        (tried >= ENOUGH).then(|| close as f64 / tried as f64)
    }

    /// Whether the pictures fit well at one moment, and not at most others.
    fn fits_only_at_times(&self) -> bool {
        let shares = Vec::from_iter((0..MOMENTS).filter_map(|it| self.share_at(it)));
        let misfits = shares.iter().filter(|&&it| it < MIN_SHARE).count();
        2 * misfits > shares.len() && shares.iter().any(|&it| it > 3.0 * MIN_SHARE)
    }

    fn confirms(&self, is_back_to_back: bool) -> bool {
        let is_enough = self.close >= 8 && self.close_held_out >= 2;
        let is_widespread =
            self.found as f64 >= MIN_FOUND * self.tried as f64 && self.share() >= MIN_SHARE;
        // Between two fisheyes back to back, much of the thin overlap is blurred, flared or taken by the mount.
        // There it is enough that most of the patches that were found agree.
        let is_consistent = is_back_to_back && self.close >= 12.max(self.found * 3 / 5);
        is_enough && (is_widespread || is_consistent || !is_back_to_back && self.has_parallax())
    }

    /// Whether the pictures show the same things, though parallax moves many out of the patches' reach. The
    /// features then tell, by the test of Brown and Lowe's "Automatic Panoramic Image Stitching".
    fn has_parallax(&self) -> bool {
        self.agreeing as f64 > 8.0 + 0.3 * self.features as f64
            && self.found as f64 >= MIN_FOUND / 2.0 * self.tried as f64
    }

    fn contradicts(&self) -> bool {
        self.unexplained >= 100 && self.share() < MIN_SHARE / 4.0 && !self.has_parallax()
    }
}

/// Two cameras that agree much less at one moment than where the model was fitted.
pub(super) struct Drift {
    pub pair: [usize; 2],
    /// Their median errors in degrees: where the model was fitted, and at that moment.
    pub degrees: [f64; 2],
}

/// How well a model agrees with the pictures.
pub(super) struct Evidence {
    tallies: BTreeMap<[usize; 2], Tally>,
    /// The pair and the ray of each patch that was not found close to its place.
    misses: Vec<([usize; 2], DVec3)>,
    /// The number of matches that the model was fitted to.
    pub fitted: usize,
    /// The number of matches that it was not fitted to, and their median error in degrees.
    pub held_out: usize,
    pub degrees: f64,
    pub drift: Option<Drift>,
}

impl Evidence {
    pub fn new(model: &Model, fitted: &[Trial], held_out: &[Trial]) -> Self {
        let cameras = model.cameras();
        let mut tallies: BTreeMap<_, Tally> = BTreeMap::new();
        let mut misses = Vec::new();
        for (trials, is_held_out) in [(fitted, false), (held_out, true)] {
            for trial in trials {
                let [a, b] = trial.cameras;
                let pair = [a.min(b), a.max(b)];
                let tally = tallies.entry(pair).or_default();
                let is_close = trial.matched().is_some_and(|it| it.error(&cameras) < CLOSE);
                tally.tried += 1;
                tally.found += usize::from(trial.found.is_some());
                tally.close += usize::from(is_close);
                tally.close_held_out += usize::from(is_close && is_held_out);
                tally.by_moment[trial.moment][0] += 1;
                tally.by_moment[trial.moment][1] += usize::from(is_close);
                let ray = cameras[a].ray(trial.pixel).filter(|_| !is_close);
                misses.extend(ray.map(|ray| (pair, ray)));
            }
        }
        let matches: Vec<_> = held_out.iter().filter_map(Trial::matched).collect();
        let angles = matches.iter().filter_map(|it| degrees_apart(it, &cameras));
        Self {
            tallies,
            misses,
            fitted: fitted.iter().filter_map(Trial::matched).count(),
            held_out: matches.len(),
            degrees: quantile(angles, 0.5),
            drift: None,
        }
    }

    pub fn add_features(&mut self, model: &Model, pairs: &[Pair]) {
        let cameras = model.cameras();
        for pair in pairs {
            let tally = self.tallies.entry(pair.cameras).or_default();
            for it in in_overlap(pair, &cameras) {
                tally.features += 1;
                tally.agreeing += usize::from(it.error(&cameras) < TOLERANCE);
            }
            tally.degrees = median_error(pair, &cameras);
            tally.degrees_by_area =
                parallax::median_by_area(pair, &cameras).filter(|&it| it > 2.0 * VISIBLE);
        }
        self.count_unexplained(model);
    }

    /// The first and the last moment at which few patches confirm two cameras that the model joins.
    pub fn doubtful_moments(&self, model: &Model) -> BTreeSet<usize> {
        let links = self.confirmed(model);
        let is_doubtful = |&moment: &usize| {
            let mut shares = links
                .iter()
                .filter_map(|it| self.tallies[it].share_at(moment));
            shares.any(|share| share < MIN_SHARE)
        };
        let mut moments = (0..MOMENTS).filter(is_doubtful);
        moments
            .next()
            .into_iter()
            .chain(moments.next_back())
            .collect()
    }

    /// Takes the features of a further moment, and keeps the worst drift between cameras that overlap widely.
    pub fn add_moment(&mut self, model: &Model, pairs: &[Pair]) {
        let cameras = model.cameras();
        for pair in pairs
            .iter()
            .filter(|it| overlap(model, it.cameras) >= MIN_OVERLAP)
        {
            let fitted = self.tallies.get(&pair.cameras).and_then(|it| it.degrees);
            let worst = self.drift.as_ref().map_or(VISIBLE, |it| it.degrees[1]);
            if let Some((fitted, now)) = fitted.zip(median_error(pair, &cameras))
                && now > worst.max(2.0 * fitted)
            {
                let (pair, degrees) = (pair.cameras, [fitted, now]);
                self.drift = Some(Drift { pair, degrees });
            }
        }
    }

    /// The widest overlap, if none is wide enough to tell the lens. A ring that closes tells it anyway, and so do
    /// two fisheyes back to back.
    pub fn thin_overlap(&self, model: &Model) -> Option<f64> {
        let links = self.confirmed(model);
        let widest = (links.iter().map(|&it| overlap(model, it))).fold(0.0, f64::max);
        let is_open = links.len() < model.sources.len() && !model.is_back_to_back();
        (is_open && widest < MIN_OVERLAP).then_some(widest)
    }

    /// Counts the misses that speak against the model. Where a third camera sees the same place and agrees with
    /// both of a pair, it already vouches for them. A pair that fails there only shows that the place is hard
    /// to match, like the near ground in the corners of two pictures that are not neighbours.
    fn count_unexplained(&mut self, model: &Model) {
        let cameras = model.cameras();
        let confirmed = self.confirmed(model);
        for (pair, ray) in &self.misses {
            let sees = Vec::from_iter(
                cameras
                    .iter()
                    .map(|it| it.pixel_within(*ray, 0.0).is_some()),
            );
            let links = confirmed.iter().filter(|[a, b]| sees[*a] && sees[*b]);
            let groups = groups(cameras.len(), links.copied());
            self.tallies.entry(*pair).or_default().unexplained +=
                usize::from(groups[pair[0]] != groups[pair[1]]);
        }
    }

    /// The pairs of cameras whose pictures confirm the model.
    pub fn confirmed(&self, model: &Model) -> Vec<[usize; 2]> {
        let tallies = self.tallies.iter();
        let confirmed = tallies.filter(|(_, tally)| tally.confirms(model.is_back_to_back()));
        confirmed.map(|(pair, _)| *pair).collect()
    }

    /// The pair that agrees least among those that are needed to join all cameras, and its error in degrees.
    /// Other pairs seldom meet at a seam.
    pub fn weakest_link(&self, model: &Model) -> Option<([usize; 2], f64)> {
        let with_error = |pair| {
            let tally = &self.tallies[&pair];
            let degrees = tally.degrees.unwrap_or(self.degrees);
            (pair, degrees.max(tally.degrees_by_area.unwrap_or(0.0)))
        };
        let mut links = Vec::from_iter(self.confirmed(model).into_iter().map(with_error));
        links.sort_by(|a, b| a.1.total_cmp(&b.1));
        let joins_all = |last: &usize| {
            let groups = groups(model.sources.len(), links[..=*last].iter().map(|it| it.0));
            groups.iter().all(|&group| group == 0)
        };
        (0..links.len()).find(joins_all).map(|last| links[last])
    }

    /// Two joined cameras of which one is upside down, unless most of their overlap, or other cameras, confirm that.
    pub fn inverted_pair(&self, model: &Model) -> Option<[usize; 2]> {
        const SURE_SHARE: f64 = 0.6;
        let links = self.confirmed(model);
        let is_doubtful = |pair: &[usize; 2]| {
            let [first, second] = pair.map(|it| model.rotations[it]);
            let turn = first.inverse() * second;
            let is_inverted = (turn * DVec3::Y).y < -0.7 && (turn * DVec3::Z).z > 0.0;
            let others = links.iter().copied().filter(|it| it != pair);
            let groups = groups(model.sources.len(), others);
            is_inverted && self.share_of(*pair) < SURE_SHARE && groups[pair[0]] != groups[pair[1]]
        };
        links.iter().copied().find(is_doubtful)
    }

    /// Two cameras that overlap widely, and fit at one moment but not at most others.
    pub fn fleeting_pair(&self, model: &Model) -> Option<[usize; 2]> {
        let is_fleeting = |pair: &[usize; 2]| {
            self.tallies[pair].fits_only_at_times() && overlap(model, *pair) >= MIN_OVERLAP
        };
        (self.confirmed(model).into_iter().find(is_fleeting)).filter(|_| !model.is_back_to_back())
    }

    /// Two cameras that should show the same things, and do not.
    pub fn contradicting_pair(&self) -> Option<[usize; 2]> {
        Some(*self.tallies.iter().find(|it| it.1.contradicts())?.0)
    }

    /// The share of a pair's patches that confirm the model.
    pub fn share_of(&self, pair: [usize; 2]) -> f64 {
        self.tallies.get(&pair).map_or(0.0, Tally::share)
    }
}

fn in_overlap<'a>(pair: &'a Pair, cameras: &[Camera]) -> impl Iterator<Item = &'a Match> {
    let [first, second] = pair.cameras.map(|index| &cameras[index]);
    let is_shared = |ray| second.pixel_within(ray, 0.0).is_some();
    (pair.matches.iter()).filter(move |it| first.ray(it.pixels[0]).is_some_and(is_shared))
}

/// That of a pair's features in degrees, if there are enough.
fn median_error(pair: &Pair, cameras: &[Camera]) -> Option<f64> {
    let angles = in_overlap(pair, cameras).filter_map(|it| degrees_apart(it, cameras));
    let angles = Vec::from_iter(angles.filter(|&it| it < FALSE_MATCH));
    (angles.len() >= MIN_FEATURES).then(|| quantile(angles, 0.5))
}

/// The larger share of either camera's picture that the other sees too.
fn overlap(model: &Model, pair: [usize; 2]) -> f64 {
    const SIDE: u32 = 64;
    let share = |own: &Camera, other: &Camera| {
        let [min, max] = own.source.bounds();
        let place = |index: u32| DVec2::new((index % SIDE).into(), (index / SIDE).into()) + 0.5;
        let pixels = (0..SIDE * SIDE).map(|it| min + (max - min) * place(it) / f64::from(SIDE));
        let rays = pixels
            .filter(|&it| own.source.edge_distance(it) > 0.0)
            .filter_map(|it| own.ray(it));
        let seen = Vec::from_iter(rays.map(|ray| other.pixel_within(ray, 0.0).is_some()));
        seen.iter().filter(|&&it| it).count() as f64 / seen.len().max(1) as f64
    };
    let [first, second] = pair.map(|it| model.camera(it));
    share(&first, &second).max(share(&second, &first))
}

/// The angle between the rays of a match's two ends.
fn degrees_apart(matched: &Match, cameras: &[Camera]) -> Option<f64> {
    let ray = |end: usize| cameras[matched.cameras[end]].ray(matched.pixels[end]);
    Some(ray(0)?.angle_between(ray(1)?).to_degrees())
}
