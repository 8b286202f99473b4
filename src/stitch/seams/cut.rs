//! The cheapest way to split a grid's nodes into two sides, by the push-relabel method for maximum flow.

use std::collections::VecDeque;

/// In place of a neighbour.
pub const NO_NODE: u32 = u32::MAX;
/// The height of a node from which flow can go nowhere.
const CUT_OFF: u32 = u32::MAX / 2;

#[derive(Debug, Clone, Copy)]
pub struct Node {
    /// Direction `d ^ 1` is the opposite of `d`.
    pub neighbours: [u32; 4],
    /// What it costs to be on the first side while that neighbour is on the second.
    pub capacities: [i32; 4],
    /// How much dearer the second side is for this node than the first.
    pub excess: i32,
}

/// For each node, whether it is on the second side of the cheapest split.
///
/// The nodes are left with costs that differ from the old by the same amount for every split, so that
/// [`cost`] then gives a split's excess over the cheapest.
pub fn min_cut(nodes: &mut [Node]) -> Vec<bool> {
    loop {
        let (mut heights, nearest_first) = distances(nodes);
        let mut active: VecDeque<_> = (nearest_first.into_iter().rev())
            .filter(|&node| nodes[node as usize].excess > 0)
            .collect();
        if active.is_empty() {
            return heights.iter().map(|height| *height < CUT_OFF).collect();
        }
        // Heights go stale, and flow that is trapped would climb for ever.
        for _ in 0..nodes.len() {
            let Some(node) = active.pop_front() else {
                break;
            };
            discharge(nodes, &mut heights, node as usize, &mut active);
        }
    }
}

/// The cost of a split beyond the least that the nodes' leanings allow.
pub fn cost(nodes: &[Node], is_second: impl Fn(usize) -> bool) -> i64 {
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

/// How many open links lie between each node and one that can take flow, and the nodes that reach one.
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

/// Pushes a node's excess downhill, and lifts it if some is left.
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
    fn no_split_of_a_small_grid_is_cheaper() {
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
            let mut spent = nodes.clone();
            let sides = min_cut(&mut spent);
            let least = cost(&nodes, |node| sides[node]);
            for other in 0..1 << NODES {
                let is_second = |node| other >> node & 1 == 1;
                let excess = cost(&spent, is_second);
                assert!(excess >= 0 && cost(&nodes, is_second) == least + excess);
            }
        }
    }
}
