//! Finds where the seams show least, by a minimum cut of the overlap of each pair of neighbouring cameras in
//! turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::cut::{self, NO_NODE, Node};
use super::mismatch::Mismatch;
use super::overlap::Overlap;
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

/// The directions in which a texel's flow is remembered: to the right and down.
const FORWARD: [usize; 2] = [1, 3];

/// Keep one for as long as the overlaps last: each search starts from the flows of the one before.
pub struct Router {
    overlaps: Arc<Overlaps>,
    pairs: Vec<Pair>,
}

/// Two cameras that meet at a seam.
struct Pair {
    cameras: [u8; 2],
    overlap: Overlap,
    /// For each place in the overlap, what the last cut sent [`FORWARD`].
    flows: Vec<[i32; 2]>,
}

impl Router {
    pub fn new(overlaps: &Arc<Overlaps>) -> Self {
        let pair = |cameras: [u8; 2]| {
            let overlap = Overlap::new(cameras.map(|it| &overlaps.points[usize::from(it)][..]));
            let flows = vec![[0; 2]; overlap.area()];
            Pair {
                cameras,
                overlap,
                flows,
            }
        };
        let neighbours = neighbours(&overlaps.geometric_owners);
        Self {
            overlaps: overlaps.clone(),
            pairs: neighbours.into_par_iter().map(pair).collect(),
        }
    }

    /// The owner of each texel after moving the seams of `current`, or `None` if no move is worth making.
    /// `brightness` is indexed by camera, then sample point. If `shown`, [`HYSTERESIS`] favours the current
    /// seams.
    pub fn reroute(
        &mut self,
        brightness: &[Vec<f32>],
        current: &[u8],
        shown: bool,
    ) -> Option<Vec<u8>> {
        let mismatches = self.pairs.par_iter().map(|pair| {
            let luma = pair.cameras.map(|it| &brightness[usize::from(it)][..]);
            (pair.cameras, Mismatch::between(&pair.overlap, luma))
        });
        let costs = Costs {
            overlaps: &self.overlaps,
            mismatches: mismatches.collect(),
            shown: shown.then_some(current),
        };
        let mut owners = current.to_vec();
        let mut waiting = Vec::from_iter(&mut self.pairs);
        while !waiting.is_empty() {
            // Pairs with no camera in common own different texels, so they can be cut at the same time.
            let mut busy = BTreeSet::new();
            let is_free = |pair: &mut &mut Pair| {
                pair.cameras.iter().all(|camera| !busy.contains(camera))
                    && pair.cameras.iter().all(|it| busy.insert(*it))
            };
            let round: Vec<_> = waiting.extract_if(.., is_free).collect();
            let moves: Vec<_> = (round.into_par_iter())
                .flat_map_iter(|pair| pair.cut(&costs, &owners))
                .collect();
            (moves.into_iter()).for_each(|(texel, owner)| owners[texel] = owner);
        }
        (owners != current).then_some(owners)
    }
}

impl Pair {
    /// Finds the best seam through the texels that the two cameras own in their overlap. Returns each texel with
    /// its new owner, or nothing if the saving is too small.
    fn cut(&mut self, costs: &Costs, owners: &[u8]) -> Vec<(usize, u8)> {
        let [first, second] = self.cameras;
        let both = 1 << first | 1 << second;
        let (mut texels, mut places) = (Vec::new(), Vec::new());
        for run in &self.overlap.runs {
            for (texel, place) in run.texels().zip(run.places()) {
                let is_owned = owners[texel] == first || owners[texel] == second;
                if is_owned && costs.overlaps.eligible[texel] & both == both {
                    texels.push(texel);
                    places.push(place);
                }
            }
        }
        let mut nodes = costs.graph(self.cameras, &texels, owners);
        let forward = |node: &Node| FORWARD.map(|way| node.capacities[way]);
        let capacities = Vec::from_iter(nodes.iter().map(forward));
        for (node, &place) in places.iter().enumerate() {
            for (way, flow) in FORWARD.into_iter().zip(self.flows[place]) {
                cut::send(&mut nodes, node, way, flow);
            }
        }
        let current = Vec::from_iter(texels.iter().map(|&texel| owners[texel] == second));
        let sides = cut::better_cut(&mut nodes, &current, scaled(LEAST_SAVING).into());
        for ((place, node), full) in places.into_iter().zip(&nodes).zip(capacities) {
            let left = forward(node);
            self.flows[place] = [full[0] - left[0], full[1] - left[1]];
        }
        let cameras = sides
            .into_iter()
            .flatten()
            .map(|side| self.cameras[usize::from(side)]);
        texels.into_iter().zip(cameras).collect()
    }
}

fn scaled(cost: f32) -> i32 {
    (cost * COST_SCALE) as i32
}

/// The pairs of cameras that meet at a seam, each in ascending order.
fn neighbours(owners: &[u8]) -> BTreeSet<[u8; 2]> {
    let meeting = (0..owners.len())
        .flat_map(|texel| FORWARD.map(|way| (owners[texel], owners[around(texel)[way]])))
        .filter(|(own, other)| own != other && *own.max(other) != NO_OWNER);
    meeting.map(|(a, b)| [a.min(b), a.max(b)]).collect()
}

struct Costs<'a> {
    overlaps: &'a Overlaps,
    mismatches: BTreeMap<[u8; 2], Mismatch>,
    shown: Option<&'a [u8]>,
}

impl Costs<'_> {
    /// A node for each of `texels`, whose first side is the first camera.
    fn graph(&self, pair: [u8; 2], texels: &[usize], owners: &[u8]) -> Vec<Node> {
        let mut numbers = vec![NO_NODE; SPHERE.texels()];
        (0..).zip(texels).for_each(|(node, &it)| numbers[it] = node);
        let widths = Vec::from_iter((0..SPHERE.height()).map(|row| SPHERE.texel_area(row)));
        let (mismatch, geometric) = (&self.mismatches[&pair], &self.overlaps.geometric_owners);
        let shown = self.shown.unwrap_or(geometric);
        let node = |&texel: &usize| {
            let width = widths[texel / SPHERE.width()];
            let area_cost = |camera| f32::from(camera != geometric[texel]) * AREA_COST;
            let mut node = Node {
                neighbours: [NO_NODE; 4],
                capacities: [0; 4],
                excess: scaled(width * (area_cost(pair[1]) - area_cost(pair[0]))),
            };
            let level = |texel| mismatch.at(texel).map_or(UNSAMPLED_COST, f32::from);
            let own = (level(texel), geometric[texel], shown[texel]);
            for (way, other) in around(texel).into_iter().enumerate() {
                let length = if way < 2 { 1.0 } else { width };
                let seam = |cameras| scaled(length * self.seam([texel, other], cameras));
                if other == texel {
                    continue;
                } else if numbers[other] == NO_NODE {
                    node.excess += seam([pair[1], owners[other]]) - seam([pair[0], owners[other]]);
                    continue;
                }
                node.neighbours[way] = numbers[other];
                // Nearly all edges lie on no geometric or shown seam, and need no more than the mismatch.
                node.capacities[way] = match geometric[other] == own.1 && shown[other] == own.2 {
                    true => scaled(length * (MOVED_SEAM_COST + (own.0 + level(other)) / 2.0)),
                    false => seam(pair),
                };
            }
            node
        };
        texels.iter().map(node).collect()
    }

    /// The cost of giving two adjacent texels to these cameras.
    fn seam(&self, texels: [usize; 2], cameras: [u8; 2]) -> f32 {
        let [a, b] = cameras;
        if a == b || b == NO_OWNER {
            return 0.0;
        }
        let is_in = |owners: &[u8]| owners[texels[0]] == a && owners[texels[1]] == b;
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
