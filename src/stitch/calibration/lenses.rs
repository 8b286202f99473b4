//! All the lenses of an OpenCV, ROS or Kalibr file, for calibration that fits only the rotations.

use std::path::Path;

use super::opencv::{self, LensFile, Model};
use super::{MAX_FILE_BYTES, file, kalibr, yaml};
use crate::error::Result;

/// The lenses in the file's order. `model` is for files that do not record theirs.
pub fn load(path: &Path, model: Option<Model>) -> Result<Vec<LensFile>> {
    if let Ok(only) = opencv::load(path, model) {
        return Ok(vec![only]);
    }
    let camera = |number| opencv::load_camera(path, model, Some(number));
    // This also reports a file that cannot be read, or whose only lens has a mistake.
    let first = camera(0)?;
    let in_camchain = |text: &str| Ok(kalibr::cameras(&yaml::document(text)?).len());
    let in_camchain = file::parse_text(&file::read(path, MAX_FILE_BYTES)?, in_camchain)?;
    // What has several cameras and is no camchain is a stereo pair.
    let others = (1..in_camchain.max(2)).map(camera);
    [Ok(first)].into_iter().chain(others).collect()
}
