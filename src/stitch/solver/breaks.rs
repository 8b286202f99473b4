//! Finds where the finished panorama has a break: edges at a seam that one camera shows and the other does not.
//!
//! Matches cannot tell, since a small near object has few, or none. So the stitcher's own flow and seams are
//! computed for the pictures, and the cameras are compared in small squares along those seams.

use glam::{DVec2, DVec3, IVec2, UVec2, Vec2};
use gst_video::{VideoFormat, VideoFrameRef, VideoInfo};
use rayon::prelude::*;

use super::Input;
use super::model::{Camera, Model};
use super::picture::Picture;
use crate::error::Result;
use crate::stitch::plan::sphere::{self, Level};
use crate::stitch::plan::{Blend, NO_OWNER, Parallax, Plan, Settings};
use crate::stitch::render::CpuRenderer;
use crate::stitch::rig::{Rig, View};
use crate::stitch::seams::SeamUpdater;

/// The side of a square in samples, and the units between samples.
const SIDE: i32 = 8;
const STEP: f64 = 3.0;
/// How many samples an edge must go on each way. Those of leaves and gravel do not, and they hide a seam.
const EDGE_LENGTH: i32 = 2;
/// The samples around a square that are needed to follow its edges.
const BORDER: i32 = EDGE_LENGTH + 1;
const BORDERED_SIDE: i32 = SIDE + 2 * BORDER;
/// The least step in brightness of an edge, as a share of the brightness around it.
const EDGE_CONTRAST: f32 = 0.2;
/// A break has at least this many samples on unmatched edges, within this many units of its middle.
const FEWEST_SAMPLES: usize = 18;
const RADIUS: f64 = 60.0;

/// A place on a seam.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub cameras: [usize; 2],
    /// From 0 to 1 across and down the panorama.
    pub position: DVec2,
    ray: DVec3,
}

/// The worst break at the middle moment. Footage must have one at its first moment too, because anyone who walks
/// past the cameras makes one for a while.
pub(super) fn find(model: &Model, rig: &Rig, inputs: &[Input]) -> Result<Option<Place>> {
    let shapes = Vec::from_iter(inputs.iter().map(|it| Some(it.pictures[0].size.into())));
    let settings = Settings {
        blend: Blend::Multiband,
        parallax: Parallax::Flow,
        ..Settings::default()
    };
    // Nothing is drawn, so the view does not matter.
    let (view, present) = (View::sphere(UVec2::new(4, 2)), vec![true; inputs.len()]);
    let plan = Plan::new(&rig.fitted(&shapes), view, settings, &present);
    let at = |moment| worst_at(moment, &plan, &model.cameras(), inputs);
    let moments = model.sources.iter().map(|it| it.moments.len());
    let middle = moments.max().unwrap_or(0) / 2;
    Ok(match at(middle)? {
        Some(_) if middle > 0 && at(0)?.is_none() => None,
        worst => worst,
    })
}

fn worst_at(
    moment: usize,
    plan: &Plan,
    cameras: &[Camera],
    inputs: &[Input],
) -> Result<Option<Place>> {
    let frame = |input: &Input| grey_frame(&input.pictures[moment.min(input.pictures.len() - 1)]);
    let buffers = Vec::from_iter(inputs.iter().map(frame));
    let frames = (buffers.iter())
        .map(|(buffer, info)| VideoFrameRef::from_buffer_ref_readable(buffer.as_ref(), info).ok());
    let (luma, flow) = CpuRenderer::sample_luma_and_flow(plan.scene(), &Vec::from_iter(frames))?;
    let rerouted = SeamUpdater::default().before_frame(plan, false, || Ok(luma))?;
    let scene = rerouted.as_deref().unwrap_or(plan).scene();
    let Some(map) = &scene.overlap_map else {
        return Ok(None);
    };
    let radians = |place: &Place, units: f64| {
        let [first, second] = place.cameras.map(|it| cameras[it].unit / cameras[it].focal);
        units * first.max(second)
    };
    let mut places = Vec::<Place>::new();
    for place in seam_places(&scene.rig.canvas, map.seams()) {
        let side = radians(&place, f64::from(SIDE) * STEP);
        if places.iter().all(|it| it.ray.distance(place.ray) > side) {
            places.push(place);
        }
    }
    let unmatched = |place: &Place| {
        let square = |index: usize| {
            Square::new(
                &cameras[index],
                flow.shifts_of(index),
                moment,
                place.ray,
                radians(place, STEP),
            )
        };
        let (first, second) = (square(place.cameras[0])?, square(place.cameras[1])?);
        Some(first.unmatched_in(&second) + second.unmatched_in(&first))
    };
    let counts: Vec<_> = places.par_iter().map(unmatched).collect();
    let total_around = |own: &Place| {
        let is_near = |it: &Place| it.ray.distance(own.ray) < radians(own, RADIUS);
        let near = places.iter().zip(&counts).filter(|it| is_near(it.0));
        (near.filter_map(|it| *it.1).sum::<usize>(), *own)
    };
    let worst = places.iter().map(total_around).max_by_key(|it| it.0);
    Ok(worst.filter(|it| it.0 >= FEWEST_SAMPLES).map(|it| it.1))
}

/// The picture in a format that the renderer reads.
fn grey_frame(picture: &Picture) -> (gst::Buffer, VideoInfo) {
    let info = VideoInfo::builder(VideoFormat::Nv12, picture.size.x, picture.size.y).build();
    let info = info.expect("the size has been checked");
    let mut bytes = vec![128; info.size()];
    for (row, luma) in bytes
        .chunks_mut(info.stride()[0] as usize)
        .zip(picture.rows())
    {
        row[..luma.len()].copy_from_slice(luma);
    }
    (gst::Buffer::from_mut_slice(bytes), info)
}

/// Closely spaced places on the seams that the canvas shows. `owners` has the camera for each texel of the sphere.
fn seam_places(canvas: &View, owners: &[u8]) -> Vec<Place> {
    const POINTS: usize = 384;
    /// Further below the horizon than this, a panorama that goes all round shows the cameras' own mount.
    const LOWEST: f64 = 60f64.to_radians();
    let is_mount = |ray: DVec3| canvas.fov() >= 360.0 && ray.y > LOWEST.sin();
    let point = |index: usize| {
        let position =
            (DVec2::new((index % POINTS) as f64, (index / POINTS) as f64) + 0.5) / POINTS as f64;
        let pixel = position * canvas.size().as_dvec2() - 0.5;
        let ray = canvas.ray(pixel.x, pixel.y).filter(|&it| !is_mount(it))?;
        let texel = sphere::position(ray).round().as_ivec2();
        let owner = owners[Level::FINEST.index(texel.x, texel.y)];
        (owner != NO_OWNER).then_some((usize::from(owner), position, ray))
    };
    let points: Vec<_> = (0..POINTS * POINTS).into_par_iter().map(point).collect();
    let between = |(index, next): (usize, usize)| {
        let ((own, position, ray), (other, ..)) = (points[index]?, (*points.get(next)?)?);
        let cameras = [own.min(other), own.max(other)];
        (own != other).then_some(Place {
            cameras,
            position,
            ray,
        })
    };
    let indices = (0..points.len()).filter(|it| it % POINTS + 1 < POINTS);
    let neighbours = indices.flat_map(|it| [(it, it + 1), (it, it + POINTS)]);
    neighbours.filter_map(between).collect()
}

/// The gradients of what one camera shows in a square and its border, as shares of its brightness.
struct Square(Vec<Vec2>);

impl Square {
    /// The square around `ray` after the flow's `shifts`, with samples `step` radians apart. `None` if the camera
    /// does not see all of it.
    fn new(camera: &Camera, shifts: &[Vec2], moment: usize, ray: DVec3, step: f64) -> Option<Self> {
        /// It is added to the brightness, so that noise in the dark makes no edges.
        const DARK: f32 = 30.0;
        let (source, side) = (camera.source, BORDERED_SIDE as usize);
        let scale = source.size.as_dvec2() / source.moments[0].picture.size.as_dvec2();
        let sampler = source.sampler(moment, step * camera.focal);
        let (across, down) = ray.any_orthonormal_pair();
        let sample = |index: usize| {
            let [x, y] = [index % side, index / side].map(|it| it as f64 - (side - 1) as f64 / 2.0);
            let ray = (ray + (across * x + down * y) * step).normalize();
            let texel = sphere::position(ray).as_vec2();
            let shift = match shifts.is_empty() {
                true => Vec2::ZERO,
                false => Level::FINEST.sample(shifts, texel),
            };
            let pixel = camera.pixel(ray)? + shift.as_dvec2() * scale;
            (source.edge_distance(pixel) > 0.0).then(|| sampler.at(pixel))
        };
        let luma: Vec<f32> = (0..side * side).map(sample).collect::<Option<_>>()?;
        let brightness = luma.iter().sum::<f32>() / luma.len() as f32 + DARK;
        let mut gradients = vec![Vec2::ZERO; luma.len()];
        for at in side..luma.len() - side {
            let steps = Vec2::new(
                luma[at + 1] - luma[at - 1],
                luma[at + side] - luma[at - side],
            );
            gradients[at] = steps / brightness;
        }
        Some(Self(gradients))
    }

    fn at(&self, sample: IVec2) -> Vec2 {
        self.0[((sample.y + BORDER) * BORDERED_SIDE + sample.x + BORDER) as usize]
    }

    /// How many samples lie on an edge that `other` does not show within a sample of them.
    fn unmatched_in(&self, other: &Self) -> usize {
        let square = |side: i32| (0..side * side).map(move |it| IVec2::new(it % side, it / side));
        let is_unmatched = |&sample: &IVec2| {
            let gradient = self.at(sample);
            let share = |it: Vec2| it.dot(gradient) / gradient.length_squared();
            let along = gradient.normalize_or_zero().perp() * EDGE_LENGTH as f32;
            let ends = [along, -along].map(|it| self.at(sample + it.round().as_ivec2()));
            gradient.length() > EDGE_CONTRAST
                && ends.into_iter().all(|it| share(it) > 0.6)
                && square(3).all(|it| share(other.at(sample + it - 1)) < 0.33)
        };
        square(SIDE).filter(is_unmatched).count()
    }
}
