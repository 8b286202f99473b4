//! Which rectilinear views lie wholly inside the area that a rig's cameras see.

use glam::{DMat3, DVec3};
use rayon::prelude::*;

use super::keyframes::Aim;
use crate::stitch::rig::{Rig, rotation};

/// The degrees between the directions that are tried for the area's border.
const STEP: f64 = 0.5;
const COLUMNS: usize = (360.0 / STEP) as usize;
const ROWS: usize = (180.0 / STEP) as usize + 1;
/// One in so many rows and columns is a place to which a view may be moved.
const PLACE_STRIDE: usize = 4;
/// The widest view is only as wide as this share of the widest that fits anywhere, so that it can turn.
const ROOM_TO_TURN: f64 = 0.9;

pub struct CoveredArea {
    rig: Rig,
    /// The view's width over its height.
    aspect: f64,
    /// Directions that no camera sees, next to ones that a camera does. None for a whole sphere.
    border: Vec<DVec3>,
    /// Directions within the area, each with the widest view that fits there.
    places: Vec<Aim>,
    widest: f64,
}

impl CoveredArea {
    pub fn new(rig: &Rig, aspect: f64) -> Self {
        let angles = |cell: usize| {
            let (column, row) = ((cell % COLUMNS) as f64, (cell / COLUMNS) as f64);
            (column * STEP - 180.0, 90.0 - row * STEP)
        };
        let ray = |cell| axes(angles(cell).0, angles(cell).1).z_axis;
        let cells = || (0..COLUMNS * ROWS).into_par_iter();
        let seen: Vec<bool> = cells().map(|cell| sees(rig, ray(cell))).collect();
        let is_border = |&cell: &usize| {
            let beside = |step| cell - cell % COLUMNS + (cell + step) % COLUMNS;
            let around = [
                beside(1),
                beside(COLUMNS - 1),
                cell + COLUMNS,
                cell.wrapping_sub(COLUMNS),
            ];
            !seen[cell] && around.iter().any(|&it| seen.get(it) == Some(&true))
        };
        let mut area = Self {
            rig: rig.clone(),
            aspect,
            border: cells().filter(is_border).map(ray).collect(),
            places: Vec::new(),
            widest: 0.0,
        };
        let is_place = |&cell: &usize| {
            seen[cell] && cell % PLACE_STRIDE == 0 && (cell / COLUMNS).is_multiple_of(PLACE_STRIDE)
        };
        let place = |(yaw, pitch)| Aim {
            yaw,
            pitch,
            fov: area.widest_at(yaw, pitch),
        };
        area.places = cells().filter(is_place).map(angles).map(place).collect();
        area.widest = ROOM_TO_TURN * area.places.iter().map(|it| it.fov).fold(0.0, f64::max);
        area
    }

    /// The widest field of view in a direction, which changes smoothly with it. It is 0 outside the area.
    pub fn widest_at(&self, yaw: f64, pitch: f64) -> f64 {
        // The true border lies up to a step inside the directions that stand for it, and runs between them.
        let margin = 1.25 * STEP.to_radians();
        let axes = axes(yaw, pitch);
        if !sees(&self.rig, axes.z_axis) {
            return 0.0;
        }
        let to_view = axes.transpose();
        let in_front = self
            .border
            .iter()
            .map(|&ray| to_view * ray)
            .filter(|ray| ray.z > 0.0);
        let half_width = |ray: DVec3| {
            let reach = |side: f64| (side.abs() - margin * ray.z) / (ray.z + margin * side.abs());
            reach(ray.x).max(reach(ray.y) * self.aspect)
        };
        let least = in_front.map(half_width).fold(f64::INFINITY, f64::min);
        2.0 * least.max(0.0).atan().to_degrees()
    }

    /// The view inside the area that is nearest to `wanted`. It is narrower only if it fits nowhere.
    pub fn nearest(&self, wanted: Aim) -> Option<Aim> {
        let fits = |aim: Aim| self.widest_at(aim.yaw, aim.pitch) >= aim.fov;
        if fits(wanted) {
            return Some(wanted);
        }
        let wanted = Aim {
            fov: wanted.fov.min(self.widest),
            ..wanted
        };
        let turn = |place: &Aim| (place.yaw - wanted.yaw + 180.0).rem_euclid(360.0) - 180.0;
        let distance = |place: &Aim| turn(place).powi(2) + (place.pitch - wanted.pitch).powi(2);
        let wide_enough = self.places.iter().filter(|place| place.fov >= wanted.fov);
        let place = wide_enough.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        // The places are far apart, so the view then goes back along each axis for as long as it fits.
        let mut aim = Aim {
            yaw: wanted.yaw + turn(place),
            pitch: place.pitch,
            ..wanted
        };
        aim.yaw = last_that_fits(aim.yaw, wanted.yaw, |yaw| fits(Aim { yaw, ..aim }));
        aim.pitch = last_that_fits(aim.pitch, wanted.pitch, |pitch| fits(Aim { pitch, ..aim }));
        Some(aim)
    }
}

fn axes(yaw: f64, pitch: f64) -> DMat3 {
    rotation(yaw, pitch, 0.0)
}

fn sees(rig: &Rig, ray: DVec3) -> bool {
    (0..rig.cameras.len()).any(|camera| rig.locate(camera, ray).is_some_and(|hit| hit.edge > 0.0))
}

/// How far one can go from `good`, which fits, towards `wanted`.
fn last_that_fits(mut good: f64, mut wanted: f64, fits: impl Fn(f64) -> bool) -> f64 {
    if fits(wanted) {
        return wanted;
    }
    while (wanted - good).abs() > 0.01 {
        let middle = good.midpoint(wanted);
        *(if fits(middle) { &mut good } else { &mut wanted }) = middle;
    }
    good
}
