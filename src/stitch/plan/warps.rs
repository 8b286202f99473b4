//! The cameras in a form that a kernel can evaluate for any ray, so that a moving view needs no mesh.
//!
//! Lenses are evaluated exactly. Borders, masks and vignetting are interpolated from a grid over each frame.

use bytemuck::{Pod, Zeroable};
use glam::{DVec2, UVec2};
use rayon::prelude::*;

use super::Scene;
use crate::stitch::rig::{Hit, OpticsParams};

/// The most cells along a side of a camera's grid.
const MOST_CELLS: u32 = 512;

/// Mirrors `Warp` in `view.cuh`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Warp {
    optics: OpticsParams,
    camera: u32,
    /// The index of the grid's first node in [`Warps::nodes`].
    first_node: u32,
    /// The size of the frame, and the number of cells into which the grid divides that.
    size: [f32; 2],
    cells: [u32; 2],
    padding: [u32; 3],
}

#[derive(Debug)]
pub struct Warps {
    /// One for each camera that has a frame.
    pub cameras: Vec<Warp>,
    /// The depth and the gain that undoes the vignetting, at the corners of each camera's cells, row by row.
    pub nodes: Vec<[f32; 2]>,
}

impl Warps {
    /// `None` if a camera is a look-up table, or if an include mask makes a depth depend on other cameras.
    pub(super) fn new(scene: &Scene) -> Option<Self> {
        if scene.has_include_masks {
            return None;
        }
        let (mut cameras, mut nodes) = (Vec::new(), Vec::new());
        for &index in &scene.present {
            let camera = &scene.rig.cameras[index];
            let spacing = camera.size.max_element().div_ceil(MOST_CELLS);
            let cells = camera.size.map(|side| side.div_ceil(spacing));
            cameras.push(Warp {
                optics: OpticsParams::of(camera)?,
                camera: index as u32,
                first_node: nodes.len() as u32,
                size: camera.size.as_vec2().into(),
                cells: cells.into(),
                padding: [0; 3],
            });
            let cell: DVec2 = camera.size.as_dvec2() / cells.as_dvec2();
            let grid = (0..(cells + 1).element_product()).into_par_iter();
            nodes.par_extend(grid.map(|node| {
                let corner = UVec2::new(node % (cells.x + 1), node / (cells.x + 1));
                let pixel = corner.as_dvec2() * cell - 0.5;
                let edge = camera.edge_distance(pixel);
                let depth = scene.depths[index].at(Hit { pixel, edge });
                [depth as f32, scene.fields(index, pixel)[2] as f32]
            }));
        }
        Some(Self { cameras, nodes })
    }
}
