//! Decides whether a model can be trusted, and says why not.

use glam::DVec2;

use super::breaks::Place;
use super::evidence::{Drift, Evidence, VISIBLE};
use super::model::{Camera, Model, groups, pairs};
use super::source::Source;
use super::texture::Texture;
use crate::error::{Error, Result, error};

/// What the user should know of a model that was accepted.
pub(super) fn warning(evidence: Option<&Evidence>, model: &Model) -> Option<String> {
    let sources = model.sources;
    let Some(evidence) = evidence else {
        return Some(format!(
            "{} have little detail where they overlap and were aligned only roughly, so the seams may show; \
             calibrate on a scene with more detail there, and give that rig file with --rig",
            listed(sources)
        ));
    };
    if let Some(pair) = evidence.inverted_pair(model) {
        return Some(format!(
            "{} match only if one is upside down, and only in part. If both are upright, a symmetric pattern has \
             misled the fit; calibrate on a scene without it, and give that rig file with --rig",
            listed(pair.map(|it| &sources[it]))
        ));
    }
    if let Some(Drift {
        pair,
        degrees: [least, most],
    }) = evidence.drift
    {
        return Some(format!(
            "{} agree to {least:.2} degrees at one moment and only to {most:.2} at another, so the seam will \
             show at times; fix the cameras to one mount, or give --offset if the recordings are out of step",
            listed(pair.map(|it| &sources[it]))
        ));
    }
    if let Some(pair) = evidence.fleeting_pair(model) {
        return Some(format!(
            "{} agree at one moment and show different things at most others, so the calibration is probably \
             wrong; fix the cameras to one mount, or give each a file of its own and --offset if they are out of step",
            listed(pair.map(|it| &sources[it]))
        ));
    }
    let (pair, degrees) = evidence.weakest_link(model).filter(|it| it.1 > VISIBLE)?;
    Some(format!(
        "the pictures agree only to {degrees:.2} degrees between {}, so the seam may show; {}",
        listed(pair.map(|it| &sources[it])),
        parallax_remedy(sources)
    ))
}

pub(super) fn break_warning(sources: &[Source], place: Place) -> String {
    let DVec2 { x, y } = 100.0 * place.position;
    format!(
        "something is broken or doubled on the seam between {}, {x:.0}% across and {y:.0}% down the panorama; {}",
        listed(place.cameras.map(|it| &sources[it])),
        parallax_remedy(sources)
    )
}

fn parallax_remedy(sources: &[Source]) -> &'static str {
    match are_stills(sources) {
        _ if sources.iter().all(|it| it.input == 0) => {
            "keep near things farther from the camera, or in front of a lens and away from the seams"
        }
        true => {
            "take the pictures from one point, or farther from the scene, while nothing in it moves"
        }
        false => {
            "move the cameras closer together or farther from the scene, or give --offset if the recordings \
             are out of step"
        }
    }
}

/// Refuses pictures from which nothing can come.
pub(super) fn check_pictures(sources: &[Source], textures: &[Texture]) -> Result<()> {
    let blank = (sources.iter().zip(textures)).filter(|(_, texture)| texture.corners.len() < 10);
    let blank: Vec<_> = blank.map(|(source, _)| source).collect();
    if !blank.is_empty() {
        return Err(error!(
            Settings,
            "there is too little detail to match in {}; calibrate on a well-lit scene with detail where the \
             pictures overlap",
            listed(blank)
        ));
    }
    let thumbnails: Vec<_> = sources.iter().zip(textures).map(thumbnail).collect();
    let likeness = |[a, b]: &[usize; 2]| -> f32 {
        let products = thumbnails[*a].iter().zip(&thumbnails[*b]);
        products.map(|(a, b)| a * b).sum()
    };
    match pairs(sources.len()).iter().find(|it| likeness(it) > 0.98) {
        Some(pair) => Err(error!(
            Settings,
            "{} show the same picture; give each camera's footage once",
            listed(pair.map(|it| &sources[it]))
        )),
        None => Ok(()),
    }
}

/// The steps in brightness across a small copy of the picture that has the strongest corner, scaled to length 1.
fn thumbnail((source, texture): (&Source, &Texture)) -> Vec<f32> {
    const SIDE: u32 = 48;
    let [min, max] = source.bounds();
    let cell = (max - min) / f64::from(SIDE);
    let sampler = source.sampler(texture.corners[0].moment, cell.min_element() / 2.0);
    let step = |index: u32| {
        let pixel = min + cell * (DVec2::new((index % SIDE).into(), (index / SIDE).into()) + 0.5);
        match source.edge_distance(pixel) > 2.0 * cell.max_element() {
            true => sampler.at(pixel + cell) - sampler.at(pixel),
            false => 0.0,
        }
    };
    let steps: Vec<f32> = (0..SIDE * SIDE).map(step).collect();
    let length = steps.iter().map(|it| it * it).sum::<f32>().sqrt();
    steps.iter().map(|it| it / length).collect()
}

pub(super) fn judge(model: &Model, evidence: &Evidence) -> Result<()> {
    let sources = model.sources;
    let groups = groups(sources.len(), evidence.confirmed(model));
    if groups.iter().any(|&group| group != 0) {
        return Err(unmatched(sources, &groups));
    }
    if let Some(pair) = evidence.contradicting_pair() {
        return Err(error!(
            Settings,
            "{} would overlap in the best fit, but show different things there; they may have been taken too far \
             apart for so near a scene. Leave one out, calibrate on a distant scene that stands still, or give \
             the lens with --lens and --fov, or with --lens-file",
            listed(pair.map(|it| &sources[it]))
        ));
    }
    if model.known_lenses.is_none() && !has_sound_lenses(model) {
        return Err(error!(
            Settings,
            "no real lens explains how {} overlap; the cameras must turn about one point and not stand apart. \
             If they do, give the lens with --lens and --fov, or with --lens-file",
            listed(sources)
        ));
    }
    Ok(())
}

pub(super) fn too_thin(sources: &[Source], overlap: f64) -> Error {
    error!(
        Settings,
        "{} overlap by only {:.0}%, which is too little to tell the lens; give it with --fov or --lens-file, or \
         turn the cameras until they overlap by a fifth",
        listed(sources),
        (100.0 * overlap).floor()
    )
}

pub(super) fn has_sound_lenses(model: &Model) -> bool {
    model.cameras().iter().all(is_sound)
}

/// Whether the lens has a plausible field of view, and maps the whole picture without folding back.
fn is_sound(camera: &Camera) -> bool {
    let pixel = camera.centre + DVec2::X * camera.source.farthest();
    let back = camera.ray(pixel).and_then(|ray| camera.pixel(ray));
    back.is_some_and(|back| back.distance(pixel) < 1.0)
        && camera.fov().is_some_and(|fov| (2.0..290.0).contains(&fov))
}

/// The error for cameras that fall into several `groups` with nothing in common.
pub(super) fn unmatched(sources: &[Source], groups: &[usize]) -> Error {
    let members = |group: usize| groups.iter().filter(|&&it| it == group).count();
    let largest = (0..groups.len()).rev().max_by_key(|&group| members(group));
    let names = |inside: bool| {
        let cameras = sources.iter().zip(groups);
        let cameras = cameras.filter(|(_, group)| (Some(**group) == largest) == inside);
        listed(cameras.map(|(source, _)| source))
    };
    let in_step = match are_stills(sources) {
        true => "",
        false => ", and recordings must be in step",
    };
    error!(
        Settings,
        "nothing in {} matches {}; each picture must overlap another by about a fifth, with detail there \
         that is far from the cameras{in_step}. Move the cameras closer together, or calibrate them on a scene \
         with more detail and give that rig file with --rig",
        names(false),
        names(true)
    )
}

fn are_stills(sources: &[Source]) -> bool {
    sources.iter().all(|source| source.moments.len() == 1)
}

/// Names as in "a, b and c".
pub(super) fn listed<'a>(sources: impl IntoIterator<Item = &'a Source<'a>>) -> String {
    let names: Vec<&str> = sources.into_iter().map(|it| it.name.as_str()).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}
