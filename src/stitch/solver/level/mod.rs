//! Finds which way is up: from how cameras are `held`, from upright `edges`, and from the `horizon`.
//! A rig that does not see all round also needs the `vanishing` points of line `segments`. `posterior` weighs
//! all cues for such a rig, and `partial` decides.

mod edges;
mod held;
mod horizon;
mod partial;
mod posterior;
mod segments;
mod vanishing;

use std::f64::consts::PI;

use glam::{DMat3, DQuat, DVec3};
use nalgebra::Matrix3;
use rayon::prelude::*;

use self::edges::Edges;
use self::horizon::Surroundings;
use super::model::{Camera, Model};
use super::texture::Texture;

/// The support from which edges are trusted, and from which they are if their vanishing point stands out. A small
/// picture has few edges.
const MIN_SUPPORT: f64 = 30.0;
const MIN_CLEAR_SUPPORT: f64 = 20.0;
/// How far from its own vertical a 360 camera is commonly held.
const USUAL_TILT: f64 = 40f64.to_radians();

/// What showed which way is up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cue {
    Edges,
    /// Two sets of level lines at right angles.
    Lines,
    Horizon,
    Held,
}

/// Which way is down in the rig's present axes.
struct Finding {
    down: DVec3,
    cue: Cue,
    is_sure: bool,
    /// Another direction that the scene suggests, if this one is not sure.
    rival: Option<DVec3>,
}

pub(super) struct Levelling {
    pub cue: Cue,
    is_sure: bool,
    /// [`Finding::rival`], in the first camera's axes.
    rival: Option<DVec3>,
    /// The degrees by which the cameras look down, unless they see all round.
    dip: Option<f64>,
}

impl Levelling {
    /// Says what was assumed if the scene leaves doubt, and how to turn the panorama if that was wrong.
    pub fn warning(&self, model: &Model) -> Option<String> {
        let flags = |rival: DVec3| {
            let down = model.rotations[0] * rival;
            let angles = [down.z.atan2(down.y), -down.x.clamp(-1.0, 1.0).asin()];
            let [pitch, roll] = angles.map(|it| it.to_degrees().round() + 0.0);
            format!("try --pitch {pitch} --roll {roll}")
        };
        let remedy = (self.rival).map_or("correct it with --pitch and --roll".to_owned(), flags);
        let doubt = match self.dip {
            None => "; if the panorama is tilted or lies on its side".to_owned(),
            Some(dip) => {
                let assumed = match dip.round() {
                    down @ 2.0.. => format!("look {down} degrees down"),
                    up @ ..=-2.0 => format!("look {} degrees up", -up),
                    _ => "be level".to_owned(),
                };
                format!(
                    ", so the cameras are taken to {assumed}; if the horizon is bent or upright things lean"
                )
            }
        };
        (!self.is_sure)
            .then(|| format!("the scene does not show clearly which way is up{doubt}, {remedy}"))
    }
}

/// Turns the rig until it is level, with the first camera facing forward.
pub(super) fn level(model: &mut Model, textures: &[Texture]) -> Levelling {
    let cameras = model.cameras();
    let built = held::down_of_sideways_circles(model);
    let held = built.unwrap_or_else(|| held::down_without_roll(&cameras));
    let (scene, edges) = (Surroundings::new(&cameras), Edges::new(&cameras, textures));
    let finding = match scene.is_all_round {
        true => find_all_round(&scene, &edges, &cameras, held, built.is_some()),
        false => partial::find(&scene, &edges, &cameras, held),
    };
    let (down, first) = (finding.down, cameras[0].rotation);
    let right = down.cross(first.z_axis);
    let right = match right.length() > 0.2 {
        true => right.normalize(),
        false => first.x_axis.reject_from(down).normalize(),
    };
    let axes = DMat3::from_cols(right, down, right.cross(down));
    model.turn(DQuat::from_mat3(&axes.transpose()));
    Levelling {
        cue: finding.cue,
        is_sure: finding.is_sure,
        rival: finding.rival.map(|it| first.transpose() * it),
        dip: (!scene.is_all_round).then(|| mean_dip(&cameras, down)),
    }
}

/// The degrees by which the cameras look below the horizon of `down`.
fn mean_dip(cameras: &[Camera], down: DVec3) -> f64 {
    let dip = |it: &Camera| 90.0 - it.rotation.z_axis.angle_between(down).to_degrees();
    cameras.iter().map(dip).sum::<f64>() / cameras.len() as f64
}

fn find_all_round(
    scene: &Surroundings,
    edges: &Edges,
    cameras: &[Camera],
    held: DVec3,
    is_recognised: bool,
) -> Finding {
    /// The least tilt that the scene must point to, for a rig that is left as it is held to be in doubt.
    const PLAIN_TILT: f64 = 15f64.to_radians();
    let is_ring = held::is_ring(cameras, held);
    let rough = candidates(scene, edges, held, is_recognised);
    let [seen, rival] = rough.map(|rough| settled(scene, edges, rough?, held, is_ring));
    let (down, cue) = seen.unwrap_or((held, Cue::Held));
    let is_sure = is_ring && down.angle_between(held) < USUAL_TILT;
    // A usual tilt stays a rival even if no cue settles it.
    let usual = rough[1].filter(|it| it.angle_between(held) < USUAL_TILT);
    let rival = rival.map(|(rival, _)| rival).or(usual);
    let rival = rival.filter(|it| !is_sure && it.angle_between(down) > USUAL_TILT);
    let is_doubt = |it: &DVec3| seen.is_none() && !is_sure && it.angle_between(held) > PLAIN_TILT;
    let rival = rough[0].filter(is_doubt).or(rival);
    Finding {
        down,
        cue,
        is_sure: rival.is_none(),
        rival,
    }
}

/// Weighs all cues to find roughly where down is, however the rig is tilted. The second direction is a rival
/// far from the first, if one comes close or loses only by how the cameras are `held`.
///
/// No cue is enough alone: a room has three vanishing points, a slope looks like a horizon, and the sun may
/// be low. The weights are in the unit of [`Surroundings::alignment`], and were chosen on real scenes.
fn candidates(
    scene: &Surroundings,
    edges: &Edges,
    held: DVec3,
    is_recognised: bool,
) -> [Option<DVec3>; 2] {
    const EDGES: f64 = 6.0;
    const LIGHT: f64 = 20.0;
    const HELD: f64 = 30.0;
    /// Only the light could tell that a rig is upside down, and it misleads too often.
    const MAX_TILT: f64 = 108f64.to_radians();
    /// How far from the best direction a rival lies at least, and by how much it may score less.
    const APART: f64 = 60f64.to_radians();
    const CLOSE: f64 = 4.0;
    let score = |down: DVec3| {
        scene.alignment(down) + EDGES * edges.strength(down) - LIGHT * scene.light.dot(down)
    };
    let mut tried = directions_of_sphere(4000);
    tried.retain(|it| it.angle_between(held) < MAX_TILT);
    let scores: Vec<_> = tried.into_par_iter().map(|it| (score(it), it)).collect();
    let total = |(score, down): &(f64, DVec3)| score + HELD * held.dot(*down);
    let Some(best) = scores.iter().max_by(|a, b| total(a).total_cmp(&total(b))) else {
        return [None; 2];
    };
    // A camera whose build was recognised is more surely upright, so the scene must say more against it.
    let lead = if is_recognised { HELD / 2.0 } else { 0.0 };
    let far = || {
        scores
            .iter()
            .filter(|it| it.1.angle_between(best.1) > APART)
    };
    let is_close = |it: &&(f64, DVec3)| it.0 > best.0 + lead || total(it) > total(best) - CLOSE;
    // Lines also meet on the walls of a room. An unusual tilt is thus in doubt if the texture prefers a usual one.
    let is_usual = |down: DVec3| down.angle_between(held) < USUAL_TILT;
    let alignment = scene.alignment(best.1);
    let is_plainer = |(_, down): &&(f64, DVec3)| {
        !is_usual(best.1) && is_usual(*down) && scene.alignment(*down) > alignment + CLOSE
    };
    let by_score = |a: &&(f64, DVec3), b: &&(f64, DVec3)| a.0.total_cmp(&b.0);
    let rival = (far().filter(is_plainer).max_by(by_score))
        .or_else(|| far().filter(is_close).max_by(by_score));
    [Some(best.1), rival.map(|it| it.1)]
}

/// Lets the most exact cue settle a `rough` direction. `None` if the scene gives no reason to depart from
/// `held`.
fn settled(
    scene: &Surroundings,
    edges: &Edges,
    rough: DVec3,
    held: DVec3,
    is_ring: bool,
) -> Option<(DVec3, Cue)> {
    /// The least alignment of a horizon, and by how much it must exceed that of `held`.
    const MIN_ALIGNMENT: f64 = 20.0;
    const MIN_GAIN: f64 = 2.5;
    let (support, down) = highest(directions_around(rough, 5.0, 1.0), |it| edges.support(it))?;
    if support > MIN_SUPPORT || support > MIN_CLEAR_SUPPORT.max(4.0 * edges.support(held)) {
        return Some((edges.refined(down), Cue::Edges));
    }
    let is_near = |it: &DVec3| it.angle_between(rough).to_degrees() < 15.0;
    if let Some(down) = edges.vanishing_point(rough).filter(is_near)
        && edges.support(down) > MIN_CLEAR_SUPPORT
    {
        return Some((down, Cue::Edges));
    }
    let (alignment, down) = highest(directions_around(rough, 9.0, 0.5), |it| scene.alignment(it))?;
    let is_clear = alignment > MIN_ALIGNMENT.max(scene.alignment(held) + MIN_GAIN);
    // Stripes can pass for a horizon. So one far from where it is expected must have the light above it, and
    // the farthest are believed only of rigs that are waved about, which a ring of cameras is not.
    let is_likely = match down.angle_between(held).to_degrees() {
        ..15.0 => true,
        34.0.. if is_ring => false,
        _ => scene.light.dot(down) < -0.1,
    };
    (is_clear && is_likely).then_some((down, Cue::Horizon))
}

/// The highest score among `directions`, and the one that has it.
fn highest(directions: Vec<DVec3>, score: impl Fn(DVec3) -> f64 + Sync) -> Option<(f64, DVec3)> {
    (directions.into_par_iter().map(|it| (score(it), it))).max_by(|a, b| a.0.total_cmp(&b.0))
}

/// Directions up to `reach` degrees from `middle`, and `step` degrees from each other.
fn directions_around(middle: DVec3, reach: f64, step: f64) -> Vec<DVec3> {
    let (across, along) = middle.any_orthonormal_pair();
    let steps = (reach / step) as i32;
    let offsets = (-steps..=steps).flat_map(|x| (-steps..=steps).map(move |y| (x, y)));
    let turned = |(x, y): (i32, i32)| {
        let turn = (across * f64::from(x) + along * f64::from(y)) * step.to_radians();
        DQuat::from_scaled_axis(turn) * middle
    };
    let inside = offsets.filter(|(x, y)| x * x + y * y <= steps * steps);
    inside.map(turned).collect()
}

/// Evenly spread directions: a Fibonacci lattice.
fn directions_of_sphere(count: usize) -> Vec<DVec3> {
    let golden_angle = PI * (3.0 - 5f64.sqrt());
    let direction = |index: usize| {
        let y = 1.0 - (2 * index + 1) as f64 / count as f64;
        let (sin, cos) = (index as f64 * golden_angle).sin_cos();
        (DVec3::new(sin, 0.0, cos) * (1.0 - y * y).sqrt()).with_y(y)
    };
    (0..count).map(direction).collect()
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
