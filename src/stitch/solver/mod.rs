//! Calibrates a rig from its own pictures. `docs/calibration.md` explains the method.
//!
//! `source` finds the cameras in the inputs. `fit` matches their `features`, lets `start` choose the lens with
//! the best `estimate`, and refines that `model` with `patches` and `adjust`. `rim` helps with 360 cameras,
//! and `verdict` judges the result. `level`, `framing` and `vignetting` complete it, and `describe` writes
//! it down.

mod adjust;
mod circle;
mod describe;
mod estimate;
mod features;
mod fit;
mod framing;
mod level;
mod model;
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

use glam::UVec2;
pub use picture::Picture;
use rayon::prelude::*;

use self::describe::LensFile;
use self::fit::Fitter;
use self::picture::Pyramid;
use self::source::Source;
use self::texture::Texture;
use super::calibration::{Calibration, opencv, rig_file};
use super::rig::{Lens, MAX_CAMERAS, MAX_SIDE, Rig};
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
    /// An OpenCV or ROS file with the lens of all cameras.
    pub lens_file: Option<PathBuf>,
    /// The width of the cropped panorama. By default it has the cameras' own resolution.
    pub width: Option<u32>,
    /// The longest side that the panorama gets by default.
    pub max_side: Option<u32>,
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
        .map(|path| load_lens(path, hints.lens, &mut sources))
        .transpose()?;
    let textures: Vec<Texture> = sources.par_iter().map(Texture::of).collect();
    verdict::check_pictures(&sources, &textures)?;
    let fitter = Fitter {
        sources: &sources,
        textures: &textures,
        hints,
        known_lens: lens_file.as_ref().map(|it| &it.0),
    };
    let (mut model, evidence) = fitter.fit()?;
    let cue = level::level(&mut model, &textures);
    let names = verdict::listed(&sources);
    let framing = framing::frame(&mut model, inputs, hints).ok_or_else(|| {
        error!(
            Settings,
            "{names} fill no rectangle together; let them overlap more"
        )
    })?;
    let vignetting = vignetting::fit(&model);
    let lens_file = lens_file.as_ref().map(|it| &it.1);
    let cameras = describe::entries(&model, inputs, lens_file, vignetting.as_ref());
    let rig_file = rig_file::write(&framing.canvas, &cameras);
    let calibration = Calibration::parse(rig_file.as_bytes(), Path::new("the calibration"))?;
    if let Some(fault) = calibration.faults().first() {
        return Err(error!(Settings, "{} {}", fault.problem, fault.remedy));
    }
    let mut warnings = Vec::from_iter(verdict::warning(evidence.as_ref(), &sources));
    if framing.is_sphere && framing.coverage < 1.0 {
        let missing = (1e4 * (1.0 - framing.coverage)).ceil() / 100.0;
        warnings.push(format!(
            "no camera sees {missing:.2}% of the sphere, which stays black"
        ));
    }
    Ok(Solution {
        summary: describe::summary(&model, evidence.as_ref(), cue, &calibration.rig.canvas),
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

/// Reads a lens file, and brings the sources to the size that it describes.
fn load_lens(
    path: &Path,
    kind: Option<LensKind>,
    sources: &mut [Source],
) -> Result<(Lens, LensFile)> {
    let model = kind.map(|kind| match kind {
        LensKind::Rectilinear => opencv::Model::Pinhole,
        LensKind::Fisheye => opencv::Model::Fisheye,
    });
    let (lens, size) = opencv::load(path, model)?;
    let shown = path.display();
    if sources.windows(2).any(|it| it[0].input == it[1].input) {
        return Err(error!(
            Settings,
            "{shown} describes one lens, and a frame holds two; leave out --lens-file"
        ));
    }
    for source in sources {
        let size = size.unwrap_or(source.size);
        let scale = size.as_dvec2() / source.size.as_dvec2();
        if scale.max_element() > 1.02 * scale.min_element() {
            return Err(error!(
                Settings,
                "{shown} was made for {}x{} frames, and the {}x{} of {} have another shape",
                size.x,
                size.y,
                source.size.x,
                source.size.y,
                source.name
            ));
        }
        source.resize(size);
    }
    let absolute = std::path::absolute(path).ok();
    let absolute = absolute.and_then(|it| it.into_os_string().into_string().ok());
    let absolute = absolute.ok_or_else(|| {
        error!(
            Settings,
            "a rig file cannot name {shown}, whose path is not UTF-8"
        )
    })?;
    Ok((lens, (absolute, model)))
}
