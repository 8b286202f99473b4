//! The canvas for a given rig in a projection other than its own.

use glam::UVec2;
use gstnvcodec::command::stitch::rig::{Projection, Rig, View};
use gstnvcodec::command::stitch::solver;

use crate::output;

/// What the rig's canvas shows, `width` pixels across. Where that cannot be drawn, it is the projection's
/// default field of view.
pub fn reprojected(rig: &Rig, projection: solver::Projection, width: u32) -> View {
    projection.reproject(&rig.canvas, width).unwrap_or_else(|| {
        let projection = Projection::from(projection);
        let rows = match projection {
            Projection::Rectilinear => width * 9 / 16,
            Projection::Fisheye | Projection::Stereographic => width,
            _ => width / 2,
        };
        let size = UVec2::new(width, rows.next_multiple_of(2));
        View::new(projection, size, projection.default_fov())
    })
}

/// Warns if no camera sees most of `view`.
pub fn warn_if_mostly_black(rig: &Rig, view: &View) {
    const STEPS: u32 = 40;
    let places = (0..STEPS * STEPS).map(|it| UVec2::new(it % STEPS, it / STEPS).as_dvec2() + 0.5);
    let pixels = places.map(|place| place / f64::from(STEPS) * view.size().as_dvec2() - 0.5);
    let is_seen = |ray| {
        (0..rig.cameras.len()).any(|it| rig.locate(it, ray).is_some_and(|hit| hit.edge > 0.0))
    };
    let black = pixels.filter(|it| !view.ray(it.x, it.y).is_some_and(is_seen));
    let percent = 100 * black.count() as u32 / (STEPS * STEPS);
    if percent > 50 {
        output::warn(format_args!(
            "{percent}% of this view of --rig is black; to have it cropped anew, give --projection, --yaw, \
             --pitch and --roll to `rig calibrate`, or leave out --rig"
        ));
    }
}
