//! Estimates the optical flow between neighbouring cameras, and turns it into shifts of their source positions.
//! This is the CPU reference for `stitch_flow.cu`, which gives the same bits.
//!
//! ```text
//! frames -> rectified pictures -> census -> costs -> semi-global matching -> matches -> flow -> shifts
//! ```

mod census;
mod matches;
mod paths;
mod pictures;
mod smooth;

use std::sync::Arc;

use glam::Vec2;
use pictures::Pictures;
use rayon::prelude::*;

use super::camera::CameraSource;
use super::shifts_of;
use crate::stitch::plan::flow_map::{FlowMap, ShiftPoint, ShiftTerm};
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{Field, Layer, Mesh, Scene, TILE};

/// Keep one for the whole stream: each frame's flow starts from that of the one before.
#[derive(Default)]
pub struct Flow {
    previous: Option<Previous>,
    shifts: Vec<Vec2>,
}

/// What is remembered of a frame.
struct Previous {
    map: Arc<FlowMap>,
    pictures: Pictures,
    /// For each cell, the way from the left picture to the right one, in rectified pixels.
    flow: Vec<Vec2>,
}

impl Flow {
    /// What to add to each camera's source positions, by camera and then texel. Empty if the scene has no flow.
    pub fn shifts(&self) -> &[Vec2] {
        &self.shifts
    }

    pub fn update(&mut self, scene: &Scene, sources: &[Option<CameraSource>]) {
        let Some(map) = &scene.flow_map else {
            return *self = Self::default();
        };
        let previous = (self.previous.take()).filter(|previous| Arc::ptr_eq(&previous.map, map));
        if previous.is_none() {
            self.shifts = vec![Vec2::ZERO; sources.len() * Level::FINEST.texels()];
        }
        let pictures = Pictures::sample(map, sources);
        let census = census::Census::of(&pictures);
        let costs = census.costs(map.most_disparity, previous.as_ref().map(|it| &it.flow[..]));
        let totals = paths::aggregate(&costs, map.width / 2);
        let matches = matches::select(&pictures, &census, &totals);
        let matches = matches::supported(&matches, pictures.size / 2);
        let flow = smooth::flow(&matches, &pictures, previous.as_ref());
        let shifts = (map.points.par_iter()).map(|point| shift(point, &flow, map.width / 2));
        for (point, shift) in map.points.iter().zip(shifts.collect::<Vec<_>>()) {
            self.shifts[point.index as usize] = shift;
        }
        let map = map.clone();
        self.previous = Some(Previous {
            map,
            pictures,
            flow,
        });
    }
}

/// Every camera is shifted to show what would be seen from the middle between the lenses. Near a camera's border,
/// that viewpoint slides over to the other lenses. The cameras so agree all across an overlap, and the one that
/// goes on beyond it is left unshifted at its edge.
fn shift(point: &ShiftPoint, flow: &[Vec2], columns: usize) -> Vec2 {
    let flows = point.terms.map(|term| {
        let cell = Vec2::from(term.cell);
        let (index, part) = (
            cell.y as usize * columns + cell.x as usize,
            cell - cell.floor(),
        );
        let mix = |a: Vec2, b: Vec2, part: f32| a + (b - a) * part;
        let row = |index: usize| mix(flow[index], flow[index + 1], part.x);
        mix(row(index), row(index + columns), part.y)
    });
    // Half of the flow fades out over the length of the whole, which squeezes the picture by a third at most.
    let fade_width = flows[0].length().max(flows[1].length()).max(1.0);
    // With this curve, the shift of one of two cameras grows evenly with the other's room.
    let presence = |room: f32| room.min(fade_width) / (2.0 * fade_width - room.min(fade_width));
    let of_term = |at: usize| {
        let ShiftTerm { gains, room, .. } = point.terms[at];
        (Vec2::from(gains[0]) * flows[at].x + Vec2::from(gains[1]) * flows[at].y) * presence(room)
    };
    let total =
        presence(point.room) + presence(point.terms[0].room) + presence(point.terms[1].room);
    let shift = (of_term(0) + of_term(1)) / total.max(1.0);
    shift * (point.longest / shift.length().max(point.longest))
}

/// Shifts the source positions of one row of a tile's layer.
#[inline(always)]
pub fn add_shifts(
    mesh: &Mesh,
    tile: usize,
    layer: &Layer,
    shifts: &[Vec2],
    row: usize,
    [x, y]: [&mut [f32; TILE]; 2],
) {
    if layer.is_shifted == 0 {
        return;
    }
    let shifts = shifts_of(shifts, layer.camera as usize);
    let [columns, rows] =
        [Field::X, Field::Y].map(|field| mesh.row(&mesh.spheres[tile], field, row));
    Level::FINEST.sample_each(shifts, [&columns, &rows], |pixel, shift| {
        (x[pixel], y[pixel]) = (x[pixel] + shift.x, y[pixel] + shift.y);
    });
}
