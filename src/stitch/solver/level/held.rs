//! Which way is down, to judge by how cameras are usually held.

use glam::{DQuat, DVec3};

use super::{least_axis, outer};
use crate::stitch::solver::model::{Camera, Model};
use crate::stitch::solver::select::quantile;
use crate::stitch::solver::source::Source;

/// The direction that a 360 camera's build shows to be down, if its circles lie on their sides. The matches
/// cannot tell such a pair from an upright one.
pub(super) fn down_of_sideways_circles(model: &Model) -> Option<DVec3> {
    let cameras = model.cameras();
    match is_ricoh_theta_s(&cameras) {
        true => Some(cameras[0].rotation.x_axis),
        false if model.is_back_to_back() && share_a_frame(&cameras) => body(&cameras),
        false => None,
    }
}

/// Where the body of a slim 360 camera is, if that is at the left or right of its first circle. It hides the
/// outermost degrees of both lenses, straight below them.
fn body(cameras: &[Camera]) -> Option<DVec3> {
    /// The most light that the rim may keep there, and the most compared with the opposite side.
    const MAX_LIGHT: f64 = 0.7;
    const MAX_RATIO: f64 = 0.65;
    let light = |way: DVec3| {
        let [first, second] = [0, 1].map(|it| light_at_rim(&cameras[it], way));
        Some(first?.max(second?))
    };
    let across = cameras[0].rotation.x_axis;
    let (right, left) = (light(across)?, light(-across)?);
    let (darker, brighter) = (right.min(left), right.max(left));
    (darker < MAX_LIGHT.min(MAX_RATIO * brighter)).then(|| across * (left - right).signum())
}

/// The typical brightness at 95 degrees from a camera's axis over that at 89, in an arc around `way`.
/// `None` if the camera has no circle, or its frame cuts off that arc.
fn light_at_rim(camera: &Camera, way: DVec3) -> Option<f64> {
    /// Keeps the noise in a dark scene from counting.
    const DARK: f32 = 4.0;
    let (source, axis) = (camera.source, camera.rotation.z_axis);
    let sampler = source.sampler(0, source.circle?.radius / 100.0);
    let ratio = |bearing: i32| {
        let side = DQuat::from_axis_angle(axis, f64::from(bearing).to_radians()) * way;
        let brightness = |degrees: f64| {
            let (sin, cos) = degrees.to_radians().sin_cos();
            let pixel = camera.pixel(side.reject_from(axis) * sin + axis * cos)?;
            let [min, max] = source.area;
            (pixel == pixel.clamp(min, max)).then(|| sampler.at(pixel) + DARK)
        };
        Some(f64::from(brightness(95.0)? / brightness(89.0)?))
    };
    let ratios: Option<Vec<f64>> = (-36..=36).step_by(2).map(ratio).collect();
    Some(quantile(ratios?, 0.5))
}

/// Whether more than two cameras all look roughly at the horizon of `down`.
pub(super) fn is_ring(cameras: &[Camera], down: DVec3) -> bool {
    cameras.len() > 2 && look_at_horizon(cameras, down)
}

pub(super) fn look_at_horizon(cameras: &[Camera], down: DVec3) -> bool {
    let is_level = |it: &Camera| it.rotation.z_axis.dot(down).abs() < 20f64.to_radians().sin();
    cameras.iter().all(is_level)
}

/// Ricoh's Theta S puts its two circles at the top of the frame, above a black band. They lie on their sides,
/// with the sky outwards.
fn is_ricoh_theta_s(cameras: &[Camera]) -> bool {
    let is_raised = |it: &Camera| {
        let Source { size, .. } = it.source;
        size.x > size.y && (0.43..0.46).contains(&(it.source.centre().y / f64::from(size.y)))
    };
    share_a_frame(cameras) && cameras.iter().all(is_raised)
}

fn share_a_frame(cameras: &[Camera]) -> bool {
    matches!(cameras, [a, b] if a.source.input == b.source.input)
}

/// Cameras are seldom rolled, however far they look up or down. So the vertical is the direction that is
/// most nearly square to all their x axes.
pub(super) fn down_without_roll(cameras: &[Camera]) -> DVec3 {
    /// How much the pictures' own downward direction counts. It decides where the x axes are parallel.
    const UPRIGHT: f64 = 0.004;
    let mean = |axis: usize| {
        let sum: DVec3 = cameras.iter().map(|it| it.rotation.col(axis)).sum();
        sum / cameras.len() as f64
    };
    // In a ring of cameras that lie on their sides, the x axes agree and the y axes do not.
    let is_sideways = cameras.len() > 2 && mean(0).length() > 0.8 && mean(1).length() < 0.5;
    // In a sweep up or down the x axes differ only as the hand wavered, which says nothing of the pitch.
    let spread = |axis: usize| 1.0 - mean(axis).length();
    if !is_sideways && spread(1) > 6.0 * spread(0) && spread(2) > 3.0 * spread(0) {
        return mean(1)
            .reject_from(mean(0))
            .normalize_or(cameras[0].rotation.y_axis);
    }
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
