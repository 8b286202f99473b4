//! Which way is down, to judge by how cameras are usually held.

use glam::DVec3;

use super::{least_axis, outer};
use crate::stitch::solver::model::Camera;
use crate::stitch::solver::source::Source;

pub(super) fn down(cameras: &[Camera]) -> DVec3 {
    match is_ricoh_theta(cameras) {
        true => cameras[0].rotation.x_axis,
        false => down_without_roll(cameras),
    }
}

/// Whether more than two cameras all look roughly at the horizon of `down`.
pub(super) fn is_ring(cameras: &[Camera], down: DVec3) -> bool {
    let is_level = |it: &Camera| it.rotation.z_axis.dot(down).abs() < 20f64.to_radians().sin();
    cameras.len() > 2 && cameras.iter().all(is_level)
}

/// Ricoh's Theta S puts its two circles at the top of the frame, above a black band. They lie on their sides,
/// with the sky outwards, which the matches cannot tell from an upright pair.
fn is_ricoh_theta(cameras: &[Camera]) -> bool {
    let is_raised = |it: &Camera| {
        let Source { size, .. } = it.source;
        size.x > size.y && (0.43..0.46).contains(&(it.source.centre().y / f64::from(size.y)))
    };
    matches!(cameras, [a, b] if a.source.input == b.source.input && is_raised(a) && is_raised(b))
}

/// Cameras are seldom rolled, however far they look up or down. So the vertical is the direction that is
/// most nearly square to all their x axes.
fn down_without_roll(cameras: &[Camera]) -> DVec3 {
    /// How much the pictures' own downward direction counts. It decides where the x axes are parallel.
    const UPRIGHT: f64 = 0.004;
    let mean = |axis: usize| {
        let sum: DVec3 = cameras.iter().map(|it| it.rotation.col(axis)).sum();
        sum / cameras.len() as f64
    };
    // In a ring of cameras that lie on their sides, the x axes agree and the y axes do not.
    let is_sideways = cameras.len() > 2 && mean(0).length() > 0.8 && mean(1).length() < 0.5;
    let (level, upright) = if is_sideways { (1, 0) } else { (0, 1) };
    let scatter =
        |it: &Camera| outer(it.rotation.col(level)) - outer(it.rotation.col(upright)) * UPRIGHT;
    let down = least_axis(cameras.iter().map(scatter).sum());
    let roughly = match mean(upright) {
        along if is_sideways => along * cameras.iter().map(left_over_right).sum::<f64>(),
        along if along.length() > 0.1 => along,
        _ => cameras[0].rotation.y_axis,
    };
    // Cameras that differ mostly in roll would all seem to look straight down.
    match down.dot(mean(2)).abs() > 60f64.to_radians().sin() {
        true => roughly.normalize_or(down),
        false => down * down.dot(roughly).signum(),
    }
}

/// How much brighter a picture is on its left than on its right. The brighter side is most likely the sky.
fn left_over_right(camera: &Camera) -> f64 {
    let grid = camera.source.grid(0, camera.source.span() / 16.0);
    let half = grid.width / 2;
    let difference = |row: &[f32]| {
        row[..half].iter().sum::<f32>() - row[grid.width - half..].iter().sum::<f32>()
    };
    grid.values
        .chunks(grid.width)
        .map(difference)
        .sum::<f32>()
        .into()
}
