//! Finds which way is up: from how the cameras are held, and from upright edges in the scene.

use glam::{DMat3, DQuat, DVec3};
use nalgebra::Matrix3;
use rayon::prelude::*;

use super::model::{Camera, Model};
use super::source::Source;
use super::texture::{Edge, Texture};

/// How far from what the cameras suggest the scene may put the vertical, in degrees.
const REACH: f64 = 36.0;
/// The degrees between the directions that are tried.
const STEP: f64 = 2.0;
const MAX_EDGES: usize = 3000;

/// Turns the rig until it is level, with the first camera facing forward. Returns whether the scene showed
/// which way is up.
pub(super) fn level(model: &mut Model, textures: &[Texture]) -> bool {
    let cameras = model.cameras();
    let held = match is_ricoh_theta(&cameras) {
        true => cameras[0].rotation.x_axis,
        false => down_of_cameras(&cameras),
    };
    let seen = down_of_scene(&cameras, textures, held);
    let down = seen.unwrap_or(held);
    let first = cameras[0].rotation;
    let right = down.cross(first.z_axis);
    let right = match right.length() > 0.2 {
        true => right.normalize(),
        false => first.x_axis.reject_from(down).normalize(),
    };
    let axes = DMat3::from_cols(right, down, right.cross(down));
    model.turn(DQuat::from_mat3(&axes.transpose()));
    seen.is_some()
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
fn down_of_cameras(cameras: &[Camera]) -> DVec3 {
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

/// A short straight edge: its ray, and the normal of the plane through it and the rig.
struct Line {
    ray: DVec3,
    normal: DVec3,
}

impl Line {
    fn new(camera: &Camera, edge: &Edge) -> Option<Self> {
        let ray = camera.ray(edge.pixel)?;
        let normal = (ray.cross(camera.ray(edge.pixel + edge.direction)?)).try_normalize()?;
        Some(Self { ray, normal })
    }

    /// From 1 if it points at `down`, to 0 if it misses by a few degrees. Near `down` itself too many would.
    fn vote(&self, down: DVec3) -> f64 {
        const TOLERANCE: f64 = 2.5f64.to_radians();
        match 1.0 - self.ray.dot(down).powi(2) {
            ..0.25 => 0.0,
            off_pole => (1.0 - (self.normal.dot(down) / TOLERANCE).powi(2) / off_pole).max(0.0),
        }
    }
}

/// The vanishing point near `guess` of many separate edges, if there is a clear one.
fn down_of_scene(cameras: &[Camera], textures: &[Texture], guess: DVec3) -> Option<DVec3> {
    let total: usize = textures.iter().map(|it| it.edges.len()).sum();
    let mut lines = Vec::new();
    for (camera, texture) in cameras.iter().zip(textures) {
        let edges = texture
            .edges
            .iter()
            .step_by(total.div_ceil(MAX_EDGES).max(1));
        lines.extend(edges.filter_map(|edge| Line::new(camera, edge)));
    }
    let (across, along) = guess.any_orthonormal_pair();
    let steps = (REACH / STEP) as i32;
    let offsets = (-steps..=steps).flat_map(|x| (-steps..=steps).map(move |y| (x, y)));
    let offsets: Vec<_> = offsets
        .filter(|(x, y)| x * x + y * y <= steps * steps)
        .collect();
    let scored = |(x, y): (i32, i32)| {
        let turn = (across * f64::from(x) + along * f64::from(y)) * STEP.to_radians();
        let down = DQuat::from_scaled_axis(turn) * guess;
        (support(&lines, down, across), down)
    };
    let scores: Vec<(f64, DVec3)> = offsets.into_par_iter().map(scored).collect();
    let &(score, mut down) = scores.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let is_far = |it: &&(f64, DVec3)| it.1.angle_between(down) > 12f64.to_radians();
    let rival = scores
        .iter()
        .filter(is_far)
        .map(|it| it.0)
        .fold(0.0, f64::max);
    for _ in 0..8 {
        let scatter = lines
            .iter()
            .map(|it| outer(it.normal) * it.vote(down).powi(2));
        let closer = least_axis(scatter.sum());
        down = closer * closer.dot(down).signum();
    }
    let is_inside = down.angle_between(guess) < (REACH - STEP).to_radians();
    (is_inside && score > 1.4 * rival + 3.0).then_some(down)
}

fn outer(vector: DVec3) -> Matrix3<f64> {
    Matrix3::from_fn(|row, column| vector[row] * vector[column])
}

/// The direction that is most nearly square to the vectors whose outer products add up to `scatter`.
fn least_axis(scatter: Matrix3<f64>) -> DVec3 {
    let eigen = scatter.symmetric_eigen();
    let least = eigen.eigenvectors.column(eigen.eigenvalues.imin());
    DVec3::new(least[0], least[1], least[2])
}

/// How many edges point at `down`. Those that lie on one line count for little more than one does.
fn support(lines: &[Line], down: DVec3, reference: DVec3) -> f64 {
    const BEARINGS: usize = 180;
    let east = reference.reject_from_normalized(down).normalize();
    let north = east.cross(down);
    let mut votes = [0.0; BEARINGS];
    for line in lines {
        let vote = line.vote(down);
        if vote > 0.0 {
            let turns = line.ray.dot(east).atan2(line.ray.dot(north)) / std::f64::consts::TAU;
            votes[((turns + 0.5) * BEARINGS as f64) as usize % BEARINGS] += vote;
        }
    }
    votes.iter().map(|&votes: &f64| votes.ln_1p()).sum()
}
