//! Writes a model down: as the cameras of a rig file, and as a summary for the user.

use std::fmt::Write;

use glam::{DVec2, EulerRot};

use super::evidence::Evidence;
use super::lens_file::LensFile;
use super::level::Cue;
use super::model::{Camera, Model};
use super::source::Source;
use super::vignetting::Vignetting;
use super::{Input, LensKind};
use crate::stitch::calibration::rig_file::{Entry, IdealLens, Mapping};
use crate::stitch::rig::{LensMapping, View, centre_of};

pub(super) fn entries(
    model: &Model,
    inputs: &[Input],
    lens_file: Option<&LensFile>,
    vignetting: Option<&Vignetting>,
) -> Vec<Entry> {
    let entry = |(index, camera): (usize, &Camera)| {
        let source = camera.source;
        let [yaw, pitch, roll] = angles(model, index).map(|it| rounded(it, 3));
        let frames = inputs[source.input].size;
        let mut entry = Entry {
            name: source.name.clone(),
            input: Some(source.input),
            size: Some(source.size.into()).map(|it: [u32; 2]| it.map(f64::from)),
            frame_size: (frames != source.size && lens_file.is_none())
                .then(|| frames.as_dvec2().into()),
            yaw,
            pitch,
            roll,
            circle: (source.circle)
                .map(|it| [it.centre.x, it.centre.y, it.radius].map(|it| rounded(it, 2))),
            masks: bars(source),
            vignetting: vignetting.map(|it| it.coefficients.map(|it| rounded(it, 4))),
            gain: vignetting.map(|it| rounded(it.gains[index], 4)),
            ..Entry::default()
        };
        match lens_file {
            Some(file) => {
                (entry.lens_file, entry.model) = (Some(file.path.clone()), file.model);
                entry.lens_camera = file.has_several.then_some(index);
            }
            None => describe_lens(&mut entry, model, camera),
        }
        entry
    };
    model.cameras().iter().enumerate().map(entry).collect()
}

fn describe_lens(entry: &mut Entry, model: &Model, camera: &Camera) {
    let (source, [a, b]) = (camera.source, model.radial);
    let half = LensMapping::Factor(model.factor).angle(source.width() / 2.0 / camera.focal);
    entry.lens = Some(match model.factor {
        1.0 => Mapping::Named(IdealLens::Rectilinear),
        0.0 => Mapping::Named(IdealLens::Fisheye),
        factor => Mapping::Factor(rounded(factor, 5)),
    });
    entry.fov = half.map(|half| rounded(2.0 * half.to_degrees(), 4));
    entry.distortion = ([a, b] != [0.0; 2]).then(|| [a, b, 0.0].map(|it| rounded(it, 6)));
    entry.centre = (camera.centre != source.centre())
        .then(|| camera.centre.to_array().map(|it| rounded(it, 2)));
}

/// Masks for what cuts into a camera's picture: black bars, or the other half of the frame.
fn bars(source: &Source) -> Vec<Vec<[f64; 2]>> {
    let (frame, [min, max]) = (source.size.as_dvec2(), source.area);
    let (middle, reach) = match source.circle {
        Some(circle) => (circle.centre, DVec2::splat(circle.radius)),
        None => (centre_of(source.size), frame / 2.0),
    };
    let from = (middle - reach).max(DVec2::splat(-0.5));
    let to = (middle + reach).min(frame - 0.5);
    let outside = DVec2::splat(-1.0);
    let bars = [
        (min.x > from.x, outside, frame.with_x(min.x.ceil())),
        (min.y > from.y, outside, frame.with_y(min.y.ceil())),
        (max.x < to.x, outside.with_x(max.x.floor()), frame),
        (max.y < to.y, outside.with_y(max.y.floor()), frame),
    ];
    (bars.into_iter().filter(|bar| bar.0))
        .map(|(_, a, b)| vec![[a.x, a.y], [b.x, a.y], [b.x, b.y], [a.x, b.y]])
        .collect()
}

/// A camera's yaw, pitch and roll.
fn angles(model: &Model, camera: usize) -> [f64; 3] {
    <[f64; 3]>::from(model.rotations[camera].to_euler(EulerRot::YXZ)).map(f64::to_degrees)
}

/// Adding 0 turns -0 into 0.
fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals) + 0.0
}

pub(super) fn summary(
    model: &Model,
    given_lens: Option<LensKind>,
    evidence: Option<&Evidence>,
    has_vignetting: bool,
    cue: Cue,
    tilt: Option<f64>,
    canvas: &View,
) -> String {
    let lens = match model.factor {
        _ if model.known_lenses.is_some() => "given",
        _ if given_lens == Some(LensKind::Fisheye) => "fisheye",
        _ if model.cameras().iter().all(Camera::is_narrow) => "flat",
        0.7.. => "flat",
        _ => "fisheye",
    };
    let mut text = String::new();
    for (index, camera) in model.cameras().iter().enumerate() {
        let [yaw, pitch, roll] = angles(model, index).map(|it| rounded(it, 1));
        let fov = (camera.fov()).map_or(String::new(), |fov| format!(" of {fov:.0} degrees"));
        let name = &camera.source.name;
        let _ = writeln!(
            text,
            "{name}: yaw {yaw:.1}, pitch {pitch:.1}, roll {roll:.1}, {lens} lens{fov}"
        );
    }
    let fit = match evidence {
        Some(it) => format!(
            "Fitted to {} matches. The median error of {} others is {:.2} degrees.",
            it.fitted, it.held_out, it.degrees
        ),
        None => "Fitted to the rims of the two circles as wholes.".to_owned(),
    };
    let vignetting = if has_vignetting {
        " Vignetting was fitted too."
    } else {
        ""
    };
    let level = match cue {
        Cue::Edges => "Levelled by upright edges in the scene.",
        Cue::Lines => "Levelled by lines in the scene that meet at right angles.",
        Cue::Horizon => "Levelled by the horizon and the texture of the scene.",
        Cue::Held => "Levelled by how the cameras are held, as the scene shows no clear tilt.",
    };
    let tilt = (tilt.filter(|it| it.abs() >= 1.0)).map_or(String::new(), |degrees| {
        let way = if degrees < 0.0 { "down" } else { "up" };
        format!(
            " The view looks {:.0} degrees {way}, at the middle of the pictures.",
            degrees.abs()
        )
    });
    let projection = format!("{:?}", canvas.projection()).to_lowercase();
    let [width, height] = canvas.size().to_array();
    text + &format!(
        "{fit}{vignetting}\n{level}{tilt}\nPanorama: {width}x{height}, {projection}, {:.0} degrees wide\n",
        canvas.fov()
    )
}
