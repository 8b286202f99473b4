//! A first model from matches of which many are wrong.
//!
//! With a given lens, two matches fix the rotation between two cameras. So each likely lens is tried with
//! RANSAC on every pair, and the pairs that agree best are chained into a rig. A lens scores by the matches
//! that agree with that rig, which favours the one that closes a ring.

use glam::{DMat3, DQuat, DVec3};

use super::model::{Camera, Match, Model};

/// How far apart, in units, the two ends of a match may be under a lens that is only roughly right.
pub(super) const TOLERANCE: f64 = 14.0;
const MIN_INLIERS: usize = 6;
/// How far a pair's rotation may be from that of the chain, for the adjustment to close the gap.
const MAX_GAP: f64 = 25f64.to_radians();

/// The matches between two cameras, all in the same order.
#[derive(Clone)]
pub(super) struct Pair {
    pub cameras: [usize; 2],
    pub matches: Vec<Match>,
}

/// A rotation between two cameras.
struct Link {
    cameras: [usize; 2],
    /// From the second camera's axes to the first one's.
    rotation: DQuat,
    inliers: Vec<Match>,
    score: f64,
}

pub(super) struct Estimate<'a> {
    pub model: Model<'a>,
    pub inliers: Vec<Match>,
    /// The pairs that were chained. They join all the cameras if there is one fewer than cameras.
    pub chain: Vec<[usize; 2]>,
    /// The inliers of each pair that is up to three times too far from the chain, best first.
    pub rejected: Vec<Vec<Match>>,
    pub score: f64,
}

/// Finds the rotations for the lens of `model`, whose cameras all face forward.
pub(super) fn estimate<'a>(mut model: Model<'a>, pairs: &[Pair]) -> Estimate<'a> {
    let cameras = model.cameras();
    let mut links: Vec<Link> = pairs.iter().filter_map(|it| link(&cameras, it)).collect();
    links.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut groups: Vec<usize> = (0..cameras.len()).collect();
    let (mut inliers, mut chain, mut rejected, mut score) = (vec![], vec![], vec![], 0.0);
    for link in links {
        let [first, second] = link.cameras;
        let gap = model.rotations[first] * link.rotation * model.rotations[second].inverse();
        let (kept, joined) = (groups[first], groups[second]);
        let agreement = if kept == joined {
            1.0 - gap.angle_between(DQuat::IDENTITY) / MAX_GAP
        } else {
            for (group, rotation) in groups.iter_mut().zip(&mut model.rotations) {
                if *group == joined {
                    (*group, *rotation) = (kept, gap * *rotation);
                }
            }
            chain.push(link.cameras);
            1.0
        };
        if agreement > 0.0 {
            // The root keeps one pair with very many matches from deciding alone.
            score += agreement * link.score.sqrt();
            inliers.extend(link.inliers);
        } else if agreement > -2.0 {
            rejected.push(link.inliers);
        }
    }
    Estimate {
        model,
        inliers,
        chain,
        rejected,
        score,
    }
}

fn link(cameras: &[Camera], pair: &Pair) -> Option<Link> {
    const TRIALS: usize = 1500;
    const MAX_ROTATIONS: usize = 80;
    let [first, second] = pair.cameras.map(|index| &cameras[index]);
    let rays: Vec<(DVec3, DVec3, &Match)> = (pair.matches.iter())
        .filter_map(|it| Some((first.ray(it.pixels[0])?, second.ray(it.pixels[1])?, it)))
        .collect();
    if rays.len() < MIN_INLIERS {
        return None;
    }
    let tolerance = TOLERANCE * (first.unit / first.focal).max(second.unit / second.focal);
    let mut random = fastrand::Rng::with_seed(1);
    let sample = |_| {
        let [(a, b, _), (c, d, _)] = [(); 2].map(|()| rays[random.usize(..rays.len())]);
        let (apart, also) = (a.distance(c), b.distance(d));
        (apart > 4.0 * tolerance && (apart - also).abs() < tolerance)
            .then(|| axes_of(a, c) * axes_of(b, d).transpose())
    };
    let scored = |rotation: DMat3| {
        let miss = |(a, b, _): &(DVec3, DVec3, _)| a.distance_squared(rotation * *b);
        let fit = |it| (1.0 - miss(it) / (tolerance * tolerance)).max(0.0);
        (rays.iter().map(fit).sum::<f64>(), rotation)
    };
    let rotations = (0..TRIALS).filter_map(sample).take(MAX_ROTATIONS);
    let (_, rotation) = rotations.map(scored).max_by(|a, b| a.0.total_cmp(&b.0))?;
    // Angles shrink towards the edge of a wide flat lens, so lenses are compared in pixels.
    let (mut inliers, mut score, mut in_overlap) = (Vec::new(), 0.0, 0);
    for &(a, b, it) in &rays {
        let Some(pixel) = first.pixel_within(rotation * b, -TOLERANCE * first.unit) else {
            continue;
        };
        in_overlap += usize::from(second.pixel_within(rotation.transpose() * a, 0.0).is_some());
        let error = pixel.distance(it.pixels[0]) / first.unit / TOLERANCE;
        if error < 1.0 {
            score += 1.0 - error * error;
            // Each camera takes its turn as the one in which the error is measured.
            inliers.push(it.reversed_if(inliers.len() % 2 == 1));
        }
    }
    (inliers.len() >= MIN_INLIERS.max(in_overlap / 8)).then(|| Link {
        cameras: pair.cameras,
        rotation: DQuat::from_mat3(&rotation),
        inliers,
        score,
    })
}

/// Three axes that two unit rays fix.
fn axes_of(a: DVec3, b: DVec3) -> DMat3 {
    let (between, across) = ((a + b).normalize(), (a - b).normalize());
    DMat3::from_cols(between, across, between.cross(across))
}
