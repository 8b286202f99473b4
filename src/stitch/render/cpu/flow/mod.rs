//! Estimates the optical flow between neighbouring cameras, and turns it into shifts of their source positions.
//! This is the CPU reference for `stitch_flow.cu`, which gives the same bits.
//!
//! ```text
//! frames -> rectified pictures -> census -> costs -> semi-global matching -> matches -> flow -> shifts
//! ```

mod census;
mod costs;
mod matches;
mod paths;
mod pictures;
mod smooth;

use std::sync::Arc;

use census::Census;
use costs::{Cell, Costs};
use glam::Vec2;
use pictures::Pictures;

use super::camera::CameraSource;
use super::simd::each_row;
use crate::stitch::plan::Scene;
use crate::stitch::plan::flow_map::{FlowMap, ShiftPoint, ShiftTerm};
use crate::stitch::plan::sphere::Level;

/// How many texels a thread shifts at a time.
const SHIFT_BATCH: usize = 4096;

/// Keep one for the whole stream: each frame's flow starts from that of the one before.
#[derive(Default)]
pub struct Flow {
    previous: Option<Previous>,
    shifts: Vec<Vec2>,
    /// Working memory, which is too large to allocate for each frame.
    census: Census,
    cells: Vec<Cell>,
    totals: Vec<Costs>,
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

    /// One camera's part of the [`shifts`](Self::shifts).
    pub fn shifts_of(&self, camera: usize) -> &[Vec2] {
        super::shifts_of(&self.shifts, camera)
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
        let (columns, count) = (map.width / 2, map.width * map.height() / 4);
        self.census.update(&pictures);
        self.cells.resize(count, Cell::EMPTY);
        self.totals.resize(count, [0; _]);
        let before = previous.as_ref().map(|it| &it.flow[..]);
        costs::update(
            &mut self.cells,
            columns,
            &self.census,
            map.most_disparity,
            before,
        );
        paths::aggregate(&self.cells, columns, &mut self.totals);
        let mut matches = matches::select(&pictures, &self.census, &self.cells, &self.totals);
        matches::require_support(&mut matches, columns);
        let flow = smooth::flow(&matches, &pictures, previous.as_ref());
        each_row(
            &mut self.shifts,
            SHIFT_BATCH,
            #[inline(always)]
            |batch, shifts| {
                let first = batch * SHIFT_BATCH;
                let from = |index| map.points.partition_point(|it| (it.index as usize) < index);
                for point in &map.points[from(first)..from(first + SHIFT_BATCH)] {
                    shifts[point.index as usize - first] = shift(point, &flow, columns);
                }
            },
        );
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
#[inline(always)]
fn shift(point: &ShiftPoint, flow: &[Vec2], columns: usize) -> Vec2 {
    let [first, second] = &point.terms;
    let flows = [
        flow_at(first, flow, columns),
        flow_at(second, flow, columns),
    ];
    if flows == [Vec2::ZERO; 2] {
        return Vec2::ZERO;
    }
    // Half of the flow fades out over the length of the whole, which squeezes the picture by a third at most.
    let fade_width = flows[0].length().max(flows[1].length()).max(1.0);
    // With this curve, the shift of one of two cameras grows evenly with the other's room.
    let presence = |room: f32| room.min(fade_width) / (2.0 * fade_width - room.min(fade_width));
    let of_term = |at: usize| {
        let ShiftTerm { gains, room, .. } = point.terms[at];
        (Vec2::from(gains[0]) * flows[at].x + Vec2::from(gains[1]) * flows[at].y) * presence(room)
    };
    // At the ends of an overlap no camera has room. The shift eases off towards them, as a corner in its course
    // would kink upright lines.
    let absence = 1.0 - presence(point.room.max(first.room));
    let total =
        presence(point.room) + presence(first.room) + presence(second.room) + absence * absence;
    let shift = (of_term(0) + of_term(1)) / total;
    shift * (point.longest / shift.length().max(point.longest))
}

#[inline(always)]
fn flow_at(term: &ShiftTerm, flow: &[Vec2], columns: usize) -> Vec2 {
    let cell = Vec2::from(term.cell);
    let (first, part) = (cell.as_ivec2(), cell - cell.floor());
    let index = first.y as usize * columns + first.x as usize;
    let mix = |a: Vec2, b: Vec2, part: f32| a + (b - a) * part;
    let row = |index: usize| mix(flow[index], flow[index + 1], part.x);
    mix(row(index), row(index + columns), part.y)
}
