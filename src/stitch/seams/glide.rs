//! The places that a seam passes on its way from one course to another.

use std::collections::VecDeque;

use crate::stitch::plan::sphere::around;

/// A seam moves by one texel a frame, or faster if it would otherwise need more frames than this.
const MOST_FRAMES: u32 = 15;

/// The owners of the texels for each frame after `from` and before `to`.
pub fn between(from: &[u8], to: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
    let distances = distances(from, to);
    let reached = distances.iter().filter(|it| **it != u32::MAX);
    let furthest = reached.max().copied().unwrap_or(0);
    let (frames, from, to) = (furthest.min(MOST_FRAMES), from.to_vec(), to.to_vec());
    (1..frames).map(move |frame| {
        let owner = |texel: usize| match distances[texel] <= furthest * frame / frames {
            true => to[texel],
            false => from[texel],
        };
        (0..from.len()).map(owner).collect()
    })
}

/// How many texels each texel is from the area that its new owner already has. It is `u32::MAX` for an island
/// that does not touch that area.
fn distances(from: &[u8], to: &[u8]) -> Vec<u32> {
    let unchanged = |texel: &usize| from[*texel] == to[*texel];
    let mut queue: VecDeque<_> = (0..from.len()).filter(unchanged).collect();
    let mut distances = vec![u32::MAX; from.len()];
    queue.iter().for_each(|&texel| distances[texel] = 0);
    while let Some(texel) = queue.pop_front() {
        for next in around(texel) {
            if distances[next] == u32::MAX && to[next] == to[texel] {
                distances[next] = distances[texel] + 1;
                queue.push_back(next);
            }
        }
    }
    distances
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stitch::plan::sphere::Level;

    /// The column at which the seam stands in each frame, when it moves from column 100 to `last`.
    fn columns(last: usize) -> Vec<usize> {
        let width = Level::FINEST.width();
        let split =
            |at| Vec::from_iter((0..Level::FINEST.texels()).map(|it| u8::from(it % width >= at)));
        let column = |owners: Vec<u8>| {
            let at = owners.iter().position(|owner| *owner == 1).unwrap();
            assert!(owners == split(at));
            at
        };
        between(&split(100), &split(last)).map(column).collect()
    }

    #[test]
    fn a_seam_moves_by_a_texel_a_frame_and_faster_over_a_long_way() {
        assert_eq!(columns(101), [0; 0]);
        assert_eq!(columns(96), [99, 98, 97]);
        assert_eq!(columns(130), Vec::from_iter((102..130).step_by(2)));
    }
}
