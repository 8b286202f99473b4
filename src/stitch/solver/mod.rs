//! Calibrates a rig from its own pictures. `docs/calibration.md` explains the method.
//!
//! `source` finds the cameras in the inputs, whose lenses may come from a `lens_file`. `fit` matches their
//! `features`, lets `start` choose the lens with the best `estimate`, and refines that `model` with `patches`
//! and `adjust`. `rim` helps with 360 cameras, and `verdict` judges the result by its `evidence` and `parallax`. `level`, `framing` and
//! `vignetting` complete it, `describe` writes it down, and `breaks` looks along its seams.

mod adjust;
mod breaks;
mod circle;
mod describe;
mod estimate;
mod evidence;
mod features;
mod fit;
mod framing;
mod lens_file;
mod level;
mod model;
mod parallax;
mod patches;
mod picture;
mod rim;
mod select;
mod source;
mod start;
mod texture;
mod verdict;
mod vignetting;

use std::path::{Path, PathBuf};

pub use framing::{Crop, Projection};
use glam::UVec2;
pub use picture::Picture;
use rayon::prelude::*;

use self::fit::Fitter;
use self::lens_file::LensFile;
use self::picture::Pyramid;
use self::source::Source;
use self::texture::Texture;
use super::calibration::{Calibration, rig_file};
use super::rig::{MAX_CAMERAS, MAX_SIDE, Rig};
use crate::error::{Result, error};

/// How many moments of the footage are used. One is enough.
pub const MOMENTS: usize = 5;

/// The size to scale an input's pictures to. More pixels would take longer and gain nothing.
pub fn picture_size(size: UVec2) -> UVec2 {
    const MAX_PIXELS: f64 = 2048.0 * 2048.0;
    let scale = (MAX_PIXELS / size.as_dvec2().element_product()).sqrt();
    (size.as_dvec2() * scale.min(1.0)).round().as_uvec2()
}

/// The stream of one pad.
#[derive(Debug, Clone)]
pub struct Input {
    pub name: String,
    /// The full size of its frames, upright and with square pixels.
    pub size: UVec2,
    /// Pictures with the same index show the same moment in all inputs.
    pub pictures: Vec<Picture>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "_command", derive(clap::ValueEnum))]
pub enum LensKind {
    Rectilinear,
    Fisheye,
}

/// What the user knows or wants.
#[derive(Debug, Clone, Default)]
pub struct Hints {
    pub lens: Option<LensKind>,
    /// Roughly the degrees across the frame, or across the image circle.
    pub fov: Option<f64>,
    /// An OpenCV, ROS or Kalibr file with one lens for all cameras, or with one for each.
    pub lens_file: Option<PathBuf>,
    /// The width of the cropped panorama. By default it has the cameras' own resolution.
    pub width: Option<u32>,
    /// The longest side that the panorama gets by default.
    pub max_side: Option<u32>,
    /// The yaw, pitch and roll, in degrees, by which the view is turned once it is level and centred.
    pub turn: [f64; 3],
    /// Keeps the view from tilting towards pictures that lie far above or below the horizon.
    pub keeps_level: bool,
    /// By default it suits what the cameras cover.
    pub projection: Option<Projection>,
    pub crop: Crop,
}

#[derive(Debug, Clone)]
pub struct Solution {
    /// The text of a rig file.
    pub rig_file: String,
    /// What that text describes.
    pub rig: Rig,
    /// Whether the panorama is a whole equirectangular sphere.
    pub is_sphere: bool,
    /// Lines for the user.
    pub summary: String,
    pub warnings: Vec<String>,
}

/// Finds the lenses and directions of the cameras, and a level panorama that they fill.
pub fn calibrate(inputs: &[Input], hints: &Hints) -> Result<Solution> {
    check_request(inputs, hints)?;
    let pyramids: Vec<Vec<Pyramid>> = (inputs.par_iter())
        .map(|input| (input.pictures.iter().take(MOMENTS).map(Pyramid::new)).collect())
        .collect();
    let mut sources = source::sources(inputs, &pyramids, hints.lens != Some(LensKind::Rectilinear));
    check_count(&sources)?;
    let lens_file = (hints.lens_file.as_deref())
        .map(|path| LensFile::load(path, hints.lens, &mut sources))
        .transpose()?;
    let textures: Vec<Texture> = sources.par_iter().map(Texture::of).collect();
    verdict::check_pictures(&sources, &textures)?;
    let fitter = Fitter {
        sources: &sources,
        textures: &textures,
        hints,
        known_lenses: lens_file.as_ref().map(|it| &it.lenses[..]),
        is_lens_fixed: false,
    };
    let (mut model, evidence) = fitter.fit()?;
    let levelling = level::level(&mut model, &textures);
    let names = verdict::listed(&sources);
    let framing = framing::frame(&mut model, inputs, hints).ok_or_else(|| {
        error!(
            Settings,
            "{names} fill no rectangle of the panorama; give --crop never, or another --projection or direction"
        )
    })?;
    let vignetting = vignetting::fit(&model);
    let cameras = describe::entries(&model, inputs, lens_file.as_ref(), vignetting.as_ref());
    let rig_file = rig_file::write(&framing.canvas, &cameras);
    let calibration = Calibration::parse(rig_file.as_bytes(), Path::new("the calibration"))?;
    if let Some(fault) = calibration.faults().first() {
        return Err(error!(Settings, "{} {}", fault.problem, fault.remedy));
    }
    let mut warnings = Vec::from_iter(verdict::warning(evidence.as_ref(), &model));
    if warnings.is_empty() {
        let place = breaks::find(&model, &calibration.rig, inputs)?;
        warnings.extend(place.map(|it| verdict::break_warning(&sources, it)));
    }
    // Someone who gives a pitch or a roll has already seen which way is up.
    warnings.extend(
        levelling
            .warning(&model)
            .filter(|_| hints.turn[1..] == [0.0; 2]),
    );
    warnings.extend(framing.warning);
    Ok(Solution {
        summary: describe::summary(
            &model,
            hints.lens,
            evidence.as_ref(),
            vignetting.is_some(),
            levelling.cue,
            framing.tilt,
            &calibration.rig.canvas,
        ),
        rig_file,
        rig: calibration.rig,
        is_sphere: framing.is_sphere,
        warnings,
    })
}

fn check_request(inputs: &[Input], hints: &Hints) -> Result<()> {
    let widest = match hints.lens {
        Some(LensKind::Rectilinear) => 170.0,
        _ => 290.0,
    };
    if let Some(fov) = hints.fov.filter(|fov| !(2.0..=widest).contains(fov)) {
        return Err(error!(
            Settings,
            "--fov is {fov}, and must be from 2 to {widest} degrees"
        ));
    }
    if let Some(width) = hints.width.filter(|it| !(4..=MAX_SIDE).contains(it)) {
        return Err(error!(
            Settings,
            "--width is {width}, and must be from 4 to {MAX_SIDE}"
        ));
    }
    if !hints.turn.iter().all(|angle| angle.is_finite()) {
        return Err(error!(
            Settings,
            "--yaw, --pitch and --roll must be numbers of degrees"
        ));
    }
    if inputs.len() > MAX_CAMERAS {
        return Err(too_many(inputs.len()));
    }
    for Input {
        name,
        size,
        pictures,
    } in inputs
    {
        let is_whole =
            |it: &Picture| it.luma.len() as u64 == it.size.as_u64vec2().element_product();
        if pictures.is_empty() || !pictures.iter().all(is_whole) {
            return Err(error!(Settings, "{name} gave no whole picture"));
        }
        let is_usable = |size: UVec2| {
            size.min_element() >= Pyramid::MIN_SIDE.max(size.max_element() / 16)
                && size.max_element() <= MAX_SIDE
        };
        if !is_usable(*size) || !pictures.iter().all(|it| is_usable(it.size)) {
            return Err(error!(
                Settings,
                "{name} is {}x{}; to be calibrated, each side must have from {} to {MAX_SIDE} pixels and be at \
                 least a sixteenth of the other",
                size.x,
                size.y,
                Pyramid::MIN_SIDE
            ));
        }
    }
    Ok(())
}

fn check_count(sources: &[Source]) -> Result<()> {
    match sources {
        [] => Err(error!(Settings, "there are no cameras to calibrate")),
        [only] => Err(error!(
            Settings,
            "{} shows one camera, and not two fisheye circles; give the other cameras' footage too",
            only.name
        )),
        _ if sources.len() > MAX_CAMERAS => Err(too_many(sources.len())),
        _ => Ok(()),
    }
}

fn too_many(cameras: usize) -> crate::error::Error {
    error!(
        Settings,
        "there are {cameras} cameras, and the limit is {MAX_CAMERAS}"
    )
}
