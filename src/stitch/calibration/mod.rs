//! Reads calibration files: Hugin and PTGui projects, files of Kalibr and OpenCV, our rig file and our look-up table.
//!
//! A format is recognised by content. Every error names the file, and the line if the format has lines.

mod canvas;
mod faults;
mod file;
mod hugin;
mod kalibr;
pub(super) mod lenses;
pub mod map;
mod mask;
pub mod opencv;
mod pads;
mod ptgui_json;
mod ptgui_text;
pub(super) mod rig_file;
mod script;
mod yaml;

use std::path::{Path, PathBuf};

pub(super) use canvas::Canvas;
pub use faults::Fault;
use glam::{DVec2, UVec2};

use super::rig::{Camera, MAX_CAMERAS, MAX_SIDE, Rig, View};
use crate::error::{Result, error};

/// The largest project file. Embedded masks and control points make real ones a few megabytes at most.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// The most corners in the masks of one camera.
const MAX_MASK_CORNERS: usize = 4096;

/// A rig as a file describes it.
#[derive(Debug, Clone, PartialEq)]
pub struct Calibration {
    pub path: PathBuf,
    /// The name of the file's format, for people.
    pub format: &'static str,
    /// Each camera's `pad` is its number in the file. [`Self::rig_for`] matches them to real pads.
    pub rig: Rig,
    /// How many images the file lists, counting those that are turned off.
    images: usize,
    pub control_points: Vec<ControlPoint>,
    /// Features of the file that are ignored.
    pub warnings: Vec<String>,
    /// Ignored exposure and colour features. These are shown only with `exposure=project`.
    pub photometry_warnings: Vec<String>,
}

/// One feature of the scene, seen in two images.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ControlPoint {
    pub images: [usize; 2],
    pub pixels: [DVec2; 2],
}

impl Calibration {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&file::read(path, MAX_FILE_BYTES)?, path)
    }

    /// Reads the contents of the file at `path`. Lens files are looked for beside it.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let calibration = if bytes.starts_with(map::MAGIC) {
            Err(error!(
                Settings,
                "this is a look-up table; give it as `map`, not `pts`"
            ))
        } else {
            file::parse_text(bytes, |text| parse_any_format(text, path))
        };
        let calibration = calibration.map_err(|error| error.context(path.display()))?;
        Ok(calibration.located_at(path))
    }

    /// The angle, in degrees, between the two rays of a control point. `None` if an image is turned off
    /// or does not show the point.
    pub fn control_point_error(&self, point: &ControlPoint) -> Option<f64> {
        let ray = |end: usize| {
            let camera = self
                .rig
                .cameras
                .iter()
                .find(|camera| camera.pad == point.images[end])?;
            camera.unproject(point.pixels[end])
        };
        Some(ray(0)?.angle_between(ray(1)?).to_degrees())
    }

    fn new(format: &'static str) -> Self {
        Self {
            path: PathBuf::new(),
            format,
            rig: Rig {
                cameras: Vec::new(),
                canvas: View::sphere(canvas::DEFAULT_SIZE),
            },
            images: 0,
            control_points: Vec::new(),
            warnings: Vec::new(),
            photometry_warnings: Vec::new(),
        }
    }

    fn located_at(mut self, path: &Path) -> Self {
        for warning in self
            .warnings
            .iter_mut()
            .chain(&mut self.photometry_warnings)
        {
            *warning = format!("{}: {warning}", path.display());
        }
        self.path = path.to_owned();
        self
    }

    /// Takes the file's images in order, `None` for one that is turned off.
    fn set_images(&mut self, images: Vec<Option<Camera>>) -> Result<()> {
        let listed = images.len();
        self.rig.cameras = images.into_iter().flatten().collect();
        if self.rig.cameras.is_empty() {
            return Err(error!(
                Settings,
                "every image is turned off; turn on at least one"
            ));
        }
        self.images = match self.rig.cameras.len() {
            used if used < listed => listed,
            _ => self.rig.pad_count(),
        };
        Ok(())
    }

    fn warn_of_photometry(&mut self, warning: &str) {
        if !self
            .photometry_warnings
            .iter()
            .any(|known| known == warning)
        {
            self.photometry_warnings.push(warning.to_owned());
        }
    }
}

/// Rejects NaN and numbers far beyond those of any real project, so that no later arithmetic overflows.
fn is_usable(number: &f64) -> bool {
    number.abs() < 1e9
}

/// Converts an exposure difference in stops to a linear gain.
fn gain_of(stops: f64) -> f64 {
    stops.clamp(-32.0, 32.0).exp2()
}

fn parse_any_format(text: &str, path: &Path) -> Result<Calibration> {
    let start = text.trim_start();
    let heading = script::lines(start)
        .next()
        .unwrap_or_default()
        .to_lowercase();
    if heading.starts_with('#') && heading.contains("ptgui trial") {
        Err(error!(
            Settings,
            "PTGui's trial version encrypts its projects; save it with a licensed copy"
        ))
    } else if script::lines(text).any(|line| line.trim_start().starts_with('{')) {
        let json: serde_json::Value = serde_json::from_str(text)
            .map_err(|cause| error!(Settings, "not valid JSON: {cause}"))?;
        if json.get("contenttype").is_some() {
            ptgui_json::read(&json)
        } else {
            rig_file::read(text, path.parent().unwrap_or(Path::new("")))
        }
    } else if script::lines(start).any(opencv::is_marker) {
        opencv::read_rig(text)
    } else {
        let script = script::Script::parse(text)?;
        match (script.lines('i').count(), script.lines('o').count()) {
            (0, 0) => Err(error!(
                Settings,
                "no image lines found; expected a Hugin .pto, a PTGui .pts (not from its trial version), a Kalibr camchain or a JSON rig file"
            )),
            (0, _) => ptgui_text::read(&script),
            _ => hugin::read(&script),
        }
    }
}

fn check_image_count(count: usize) -> Result<()> {
    match count {
        0 => Err(error!(Settings, "it lists no cameras")),
        1..=MAX_CAMERAS => Ok(()),
        _ => Err(error!(
            Settings,
            "it lists {count} cameras, and the limit is {MAX_CAMERAS}"
        )),
    }
}

fn frame_size(width: f64, height: f64) -> Result<UVec2> {
    let allowed = |side: f64| side.fract() == 0.0 && (1.0..=f64::from(MAX_SIDE)).contains(&side);
    if !allowed(width) || !allowed(height) {
        return Err(error!(
            Settings,
            "the image size is {width}x{height}, and each side must be a whole number from 1 to {MAX_SIDE}"
        ));
    }
    Ok(DVec2::new(width, height).as_uvec2())
}
