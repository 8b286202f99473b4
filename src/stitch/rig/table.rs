//! A lens given as a look-up table.

use std::f64::consts::{PI, TAU};

use glam::{DVec2, DVec3, UVec2, Vec2};

use super::LensMapping;

/// Source positions at the nodes of a grid of longitudes and latitudes.
///
/// The first and last columns both lie at 180 degrees, and the first and last rows at the zenith and the
/// nadir, so interpolation never wraps.
#[derive(Debug, PartialEq)]
pub struct Table {
    nodes: UVec2,
    /// Row by row. NaN where the lens forms no image.
    positions: Vec<Vec2>,
}

impl Table {
    /// `None` unless there are at least 2 x 2 nodes and a position for each.
    pub fn new(nodes: UVec2, positions: Vec<Vec2>) -> Option<Self> {
        let complete = positions.len() as u64 == nodes.as_u64vec2().element_product();
        (complete && nodes.min_element() >= 2).then_some(Self { nodes, positions })
    }

    /// The ray of one node in a table of `nodes`.
    pub fn ray(nodes: UVec2, node: UVec2) -> DVec3 {
        let angles = (node.as_dvec2() / (nodes - 1).as_dvec2() - 0.5) * DVec2::new(TAU, PI);
        let (down, level) = angles.y.sin_cos();
        DVec3::new(level * angles.x.sin(), down, level * angles.x.cos())
    }

    pub(super) fn look_up(&self, ray: DVec3) -> Option<DVec2> {
        let angles = LensMapping::Equirectangular.image(ray)?;
        let at = (angles / DVec2::new(TAU, PI) + 0.5) * (self.nodes - 1).as_dvec2();
        let low = at.as_uvec2().min(self.nodes - 2);
        let share = at - low.as_dvec2();
        let row = |y: u32| {
            let left = (y * self.nodes.x + low.x) as usize;
            (self.positions[left].as_dvec2()).lerp(self.positions[left + 1].as_dvec2(), share.x)
        };
        Some(row(low.y).lerp(row(low.y + 1), share.y))
    }
}
