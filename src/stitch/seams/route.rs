//! Finds where the seams show least, by a minimum cut of the overlap of each pair of neighbouring cameras in
//! turn.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::cut::{self, NO_NODE, Node};
use super::mismatch::Mismatch;
use crate::stitch::plan::sphere::{Level, around};
use crate::stitch::plan::{NO_OWNER, Overlaps};

const SPHERE: Level = Level::FINEST;

// Costs are in the units of `Mismatch::at`, for one texel of seam or of area at the equator.
/// The cost of a seam anywhere but in its geometric place. It keeps moved seams short.
const MOVED_SEAM_COST: f32 = 1.0;
/// The cost of a moved seam where one of its cameras has no sample point, so that the mismatch is unknown.
const UNSAMPLED_COST: f32 = 60.0;
/// The cost of area that a camera takes from the geometric owner. It keeps seams near the middle of overlaps.
const AREA_COST: f32 = 0.02;
/// A seam moves only if that lowers the cost by this much.
const LEAST_SAVING: f32 = 30.0;
/// The cost of a seam that is already on screen is multiplied by this, which keeps seams from wavering.
const HYSTERESIS: f32 = 0.7;
/// Costs are multiplied by this, because the minimum cut works on integers.
const COST_SCALE: f32 = 256.0;

/// The owner of each texel after moving the seams of `current`, or `None` if no move is worth making.
/// `brightness` is indexed by camera, then sample point. If `shown`, [`HYSTERESIS`] favours the current
/// seams.
pub fn reroute(
    overlaps: &Overlaps,
    brightness: &[Vec<f32>],
    current: &[u8],
    shown: bool,
) -> Option<Vec<u8>> {
    let luma_of = |camera: u8| {
        let camera = usize::from(camera);
        (&overlaps.points[camera][..], &brightness[camera][..])
    };
    let mismatches = (neighbours(&overlaps.geometric_owners).into_par_iter())
        .map(|pair| (pair, Mismatch::between(luma_of(pair[0]), luma_of(pair[1]))));
    let costs = Costs {
        overlaps,
        mismatches: mismatches.collect(),
        shown: shown.then_some(current),
    };
    let mut owners = current.to_vec();
    let mut waiting: Vec<[u8; 2]> = costs.mismatches.keys().copied().collect();
    while !waiting.is_empty() {
        // Pairs with no camera in common own different texels, so they can be cut at the same time.
        let mut busy = BTreeSet::new();
        let is_free = |pair: &mut [u8; 2]| {
            pair.iter().all(|camera| !busy.contains(camera))
                && pair.iter().all(|it| busy.insert(*it))
        };
        let round: Vec<_> = waiting.extract_if(.., is_free).collect();
        let moves: Vec<_> = (round.par_iter())
            .flat_map_iter(|&pair| costs.cut_overlap(pair, &owners))
            .collect();
        (moves.into_iter()).for_each(|(texel, owner)| owners[texel] = owner);
    }
    (owners != current).then_some(owners)
}

/// The pairs of cameras that meet at a seam, each in ascending order.
fn neighbours(owners: &[u8]) -> BTreeSet<[u8; 2]> {
    let meeting = (0..owners.len())
        .flat_map(|texel| [1, 3].map(|way| (owners[texel], owners[around(texel)[way]])))
        .filter(|(own, other)| own != other && *own.max(other) != NO_OWNER);
    meeting.map(|(a, b)| [a.min(b), a.max(b)]).collect()
}

struct Costs<'a> {
    overlaps: &'a Overlaps,
    mismatches: BTreeMap<[u8; 2], Mismatch>,
    shown: Option<&'a [u8]>,
}

impl Costs<'_> {
    /// Finds the best seam through the texels that two cameras own in their overlap. Returns each texel with
    /// its new owner, or nothing if the saving is too small.
    fn cut_overlap(&self, pair: [u8; 2], owners: &[u8]) -> Vec<(usize, u8)> {
        let (overlap, both) = (&self.mismatches[&pair].overlap, 1 << pair[0] | 1 << pair[1]);
        let texels: Vec<usize> = (overlap.iter().map(|&texel| texel as usize))
            .filter(|&it| pair.contains(&owners[it]) && self.overlaps.eligible[it] & both == both)
            .collect();
        let mut numbers = vec![NO_NODE; SPHERE.texels()];
        (0..)
            .zip(&texels)
            .for_each(|(node, &it)| numbers[it] = node);
        let mut nodes: Vec<_> = (texels.par_iter().with_min_len(1024))
            .map(|&texel| self.node(pair, texel, &numbers, owners))
            .collect();
        let sides = cut::min_cut(&mut nodes);
        let saving = cut::cost(&nodes, |node| owners[texels[node]] == pair[1]);
        if (saving as f32) < LEAST_SAVING * COST_SCALE {
            return Vec::new();
        }
        let cameras = sides.into_iter().map(|side| pair[usize::from(side)]);
        texels.into_iter().zip(cameras).collect()
    }

    fn node(&self, pair: [u8; 2], texel: usize, numbers: &[u32], owners: &[u8]) -> Node {
        let scaled = |cost: f32| (cost * COST_SCALE) as i32;
        let width = SPHERE.texel_area(texel / SPHERE.width());
        let area_cost =
            |camera| f32::from(camera != self.overlaps.geometric_owners[texel]) * AREA_COST;
        let mut node = Node {
            neighbours: [NO_NODE; 4],
            capacities: [0; 4],
            excess: scaled(width * (area_cost(pair[1]) - area_cost(pair[0]))),
        };
        for (way, other) in around(texel).into_iter().enumerate() {
            if other == texel {
                continue;
            }
            let length = if way < 2 { 1.0 } else { width };
            let seam = |cameras| scaled(length * self.seam([texel, other], cameras));
            match numbers[other] {
                NO_NODE => {
                    node.excess += seam([pair[1], owners[other]]) - seam([pair[0], owners[other]]);
                }
                number => (node.neighbours[way], node.capacities[way]) = (number, seam(pair)),
            }
        }
        node
    }

    /// The cost of giving two adjacent texels to these cameras.
    fn seam(&self, texels: [usize; 2], cameras: [u8; 2]) -> f32 {
        let [a, b] = cameras;
        if a == b || b == NO_OWNER {
            return 0.0;
        }
        let is_in = |owners: &[u8]| texels.map(|texel| owners[texel]) == cameras;
        let (moved_cost, unsampled_cost) = match is_in(&self.overlaps.geometric_owners) {
            true => (0.0, 0.0),
            false => (MOVED_SEAM_COST, UNSAMPLED_COST),
        };
        let mismatch = self.mismatches.get(&[a.min(b), a.max(b)]);
        let at = |texel| {
            mismatch
                .and_then(|it| it.at(texel))
                .map_or(unsampled_cost, f32::from)
        };
        let cost = moved_cost + (at(texels[0]) + at(texels[1])) / 2.0;
        match self.shown.is_some_and(is_in) {
            true => HYSTERESIS * cost,
            false => cost,
        }
    }
}
