//! The minimum cut of a grid graph, by the push-relabel method for maximum flow.
//!
//! The first side of the cut is the source's, and the second the sink's.

use std::collections::VecDeque;

/// Marks a direction in which a node has no neighbour.
pub const NO_NODE: u32 = u32::MAX;
/// The height of a node that has no path to the sink.
const CUT_OFF: u32 = u32::MAX / 2;

#[derive(Debug, Clone, Copy)]
pub struct Node {
    /// Direction `d ^ 1` is the opposite of `d`.
    pub neighbours: [u32; 4],
    /// The residual capacity towards each neighbour: the cost of putting this node on the first side and that
    /// neighbour on the second.
    pub capacities: [i32; 4],
    /// The capacity from the source less that to the sink: how much more the second side costs for this node
    /// than the first.
    pub excess: i32,
}

/// For each node, whether it is on the second side of the minimum cut. `None` if that costs less than the
/// `current` cut by under `least_saving`, which is often certain long before the flow is at its maximum.
///
/// `nodes` is left holding the residual graph.
pub fn better_cut(nodes: &mut [Node], current: &[bool], least_saving: i64) -> Option<Vec<bool>> {
    // No cut has a negative cost, and the minimum has none once the flow is at its maximum.
    while cost(nodes, |node| current[node]) >= least_saving {
        let (mut heights, nearest_first) = distances(nodes);
        let mut active: VecDeque<_> = (nearest_first.into_iter().rev())
            .filter(|&node| nodes[node as usize].excess > 0)
            .collect();
        if active.is_empty() {
            return Some(heights.iter().map(|height| *height < CUT_OFF).collect());
        }
        // Heights are recomputed after this many steps (global relabelling). Otherwise nodes with trapped
        // flow would keep raising each other.
        for _ in 0..nodes.len() {
            let Some(node) = active.pop_front() else {
                break;
            };
            discharge(nodes, &mut heights, node as usize, &mut active);
        }
    }
    None
}

/// Sends as much of `flow` from a node to its neighbour as the edge can carry. A negative one goes the other way.
///
/// This changes the cost of all cuts alike. So a search may start from the flow that it found in a similar
/// graph, and has less left to do (Kohli and Torr's dynamic graph cuts).
pub fn send(nodes: &mut [Node], node: usize, direction: usize, flow: i32) {
    let other = nodes[node].neighbours[direction] as usize;
    let Some(back) = nodes.get(other).map(|it| it.capacities[direction ^ 1]) else {
        return;
    };
    let flow = flow.max(-back).min(nodes[node].capacities[direction]);
    nodes[node].capacities[direction] -= flow;
    nodes[node].excess -= flow;
    nodes[other].capacities[direction ^ 1] += flow;
    nodes[other].excess += flow;
}

/// The cost of a cut, less a constant that is the same for all cuts of `nodes`.
fn cost(nodes: &[Node], is_second: impl Fn(usize) -> bool) -> i64 {
    let of = |(index, node): (usize, &Node)| {
        if is_second(index) {
            return i64::from(node.excess.max(0));
        }
        let cut = (node.neighbours.iter().zip(node.capacities))
            .filter(|(other, _)| **other != NO_NODE && is_second(**other as usize));
        i64::from(cut.map(|(_, capacity)| capacity).sum::<i32>() - node.excess.min(0))
    };
    nodes.iter().enumerate().map(of).sum()
}

/// Each node's distance to the sink in the residual graph, and the nodes that can reach it, nearest first.
fn distances(nodes: &[Node]) -> (Vec<u32>, Vec<u32>) {
    let mut heights = vec![CUT_OFF; nodes.len()];
    let mut reached: Vec<u32> = (0..nodes.len() as u32)
        .filter(|&node| nodes[node as usize].excess < 0)
        .collect();
    reached.iter().for_each(|&node| heights[node as usize] = 0);
    let mut done = 0;
    while let Some(&node) = reached.get(done) {
        for (direction, &other) in nodes[node as usize].neighbours.iter().enumerate() {
            if heights.get(other as usize) == Some(&CUT_OFF)
                && nodes[other as usize].capacities[direction ^ 1] > 0
            {
                heights[other as usize] = heights[node as usize] + 1;
                reached.push(other);
            }
        }
        done += 1;
    }
    (heights, reached)
}

/// Pushes a node's excess to lower neighbours, and relabels the node if some is left.
fn discharge(nodes: &mut [Node], heights: &mut [u32], node: usize, active: &mut VecDeque<u32>) {
    let mut lowest = CUT_OFF;
    for direction in 0..4 {
        let Node {
            neighbours,
            capacities,
            excess,
        } = &mut nodes[node];
        let other = neighbours[direction] as usize;
        if capacities[direction] == 0 {
            continue;
        }
        if heights[other] >= heights[node] {
            lowest = lowest.min(heights[other]);
            continue;
        }
        let flow = capacities[direction].min(*excess);
        capacities[direction] -= flow;
        *excess -= flow;
        let is_spent = *excess == 0;
        nodes[other].capacities[direction ^ 1] += flow;
        nodes[other].excess += flow;
        if (1..=flow).contains(&nodes[other].excess) {
            active.push_back(other as u32);
        }
        if is_spent {
            return;
        }
    }
    heights[node] = CUT_OFF.min(lowest + 1);
    if heights[node] < CUT_OFF {
        active.push_back(node as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_split_of_a_small_grid_is_cheaper_whatever_flow_it_starts_from() {
        const WIDTH: u32 = 4;
        const NODES: u32 = 12;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let node = |index: u32| {
                let beside = |step| index / WIDTH * WIDTH + (index + step) % WIDTH;
                let (above, below) = (index.wrapping_sub(WIDTH), index + WIDTH);
                let neighbours = [beside(WIDTH - 1), beside(1), above, below]
                    .map(|other| if other < NODES { other } else { NO_NODE });
                Node {
                    neighbours,
                    capacities: neighbours
                        .map(|other| i32::from(other != NO_NODE) * random.i32(0..9)),
                    excess: random.i32(-12..=12),
                }
            };
            let nodes: Vec<_> = (0..NODES).map(node).collect();
            let cuts = (0..1 << NODES).map(|cut| cost(&nodes, |node| cut >> node & 1 == 1));
            let least = cuts.min().unwrap();
            let current = Vec::from_iter((0..NODES).map(|_| random.bool()));
            let saving = cost(&nodes, |node| current[node]) - least;
            let mut started = nodes.clone();
            for edge in 0..4 * NODES as usize {
                send(&mut started, edge / 4, edge % 4, random.i32(-12..=12));
            }
            let sides = better_cut(&mut nodes.clone(), &current, saving).unwrap();
            assert_eq!(cost(&nodes, |node| sides[node]), least);
            assert_eq!(
                better_cut(&mut started.clone(), &current, saving),
                Some(sides)
            );
            assert_eq!(better_cut(&mut started, &current, saving + 1), None);
        }
    }
}
