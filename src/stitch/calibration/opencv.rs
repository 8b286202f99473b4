//! The lens files of OpenCV and ROS.

use std::path::Path;

use glam::{DVec2, UVec2};
use serde::{Deserialize, Serialize};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use super::{file, frame_size};
use crate::error::{Result, error};
use crate::stitch::rig::{Intrinsics, Lens};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    Pinhole,
    Fisheye,
}

/// The lens and, if the file has it, the calibrated size. `model` is for files that do not record theirs.
pub fn load(path: &Path, model: Option<Model>) -> Result<(Lens, Option<UVec2>)> {
    parse(&file::read(path, MAX_FILE_BYTES)?, model).map_err(|error| error.context(path.display()))
}

pub fn parse(bytes: &[u8], model: Option<Model>) -> Result<(Lens, Option<UVec2>)> {
    file::parse_text(bytes, |text| read(text, model))
}

fn read(text: &str, model: Option<Model>) -> Result<(Lens, Option<UVec2>)> {
    let yaml = document(text)?;
    let matrix = numbers(&yaml, &["camera_matrix", "cameraMatrix", "K", "k"])?;
    let Some(&[fx, skew, cx, _, fy, cy, _, _, _]) = matrix.as_deref() else {
        return Err(error!(
            Settings,
            "there is no `camera_matrix` or `K` of nine numbers"
        ));
    };
    if fx <= 0.0 || fy <= 0.0 || skew.abs() > 1e-4 * fx {
        return Err(error!(
            Settings,
            "the camera matrix needs positive focal lengths and no skew; calibrate with the skew fixed"
        ));
    }
    let intrinsics = Intrinsics {
        focal: DVec2::new(fx, fy),
        centre: DVec2::new(cx, cy),
    };
    let distortion = numbers(
        &yaml,
        &[
            "distortion_coefficients",
            "dist_coeffs",
            "distCoeffs",
            "D",
            "d",
        ],
    )?
    .ok_or_else(|| {
        error!(
            Settings,
            "there is no `distortion_coefficients`, `dist_coeffs` or `D`"
        )
    })?;
    let lens = match choose_model(&yaml, model, distortion.len())? {
        Model::Pinhole => Lens::pinhole(intrinsics, padded(&distortion)?),
        Model::Fisheye => Lens::fisheye(intrinsics, padded(&distortion)?),
    };
    let side = |keys: [&str; 2]| keys.iter().find_map(|&key| number(&yaml[key]));
    let sides = side(["image_width", "width"]).zip(side(["image_height", "height"]));
    let size = match (
        sides,
        numbers(&yaml, &["resolution", "image_size"])?.as_deref(),
    ) {
        (Some((width, height)), _) | (None, Some(&[width, height])) => {
            Some(frame_size(width, height)?)
        }
        _ => None,
    };
    Ok((lens, size))
}

fn document(text: &str) -> Result<Yaml> {
    if text.trim_start().starts_with('<') {
        return Err(error!(
            Settings,
            "OpenCV's XML is not supported; save the lens as .yaml"
        ));
    }
    // OpenCV's `%YAML:1.0` is no valid directive. As a comment it keeps the line numbers.
    let text = text.replacen("%YAML", "#", 1);
    let invalid = |cause| error!(Settings, "not valid YAML: {cause}");
    // Loading recurses and expands aliases, so a small file could exhaust the stack or the memory.
    let (mut parser, mut depth) = (Parser::new_from_str(&text), 0);
    loop {
        match parser.next_token().map_err(invalid)?.0 {
            Event::StreamEnd => break,
            Event::MappingStart(..) | Event::SequenceStart(..) if depth < MAX_DEPTH => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            Event::Alias(_) | Event::MappingStart(..) | Event::SequenceStart(..) => {
                return Err(error!(
                    Settings,
                    "YAML aliases and nesting beyond {MAX_DEPTH} levels are not supported"
                ));
            }
            _ => {}
        }
    }
    let documents = YamlLoader::load_from_str(&text).map_err(invalid)?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

fn number(yaml: &Yaml) -> Option<f64> {
    let number = yaml.as_f64().or(yaml.as_i64().map(|whole| whole as f64));
    let number = number.or_else(|| yaml.as_str()?.trim().parse().ok());
    number.filter(super::is_usable)
}

/// The numbers under the first of `keys` that is present. They may be a matrix with `data`, a list or a list
/// of rows.
fn numbers(yaml: &Yaml, keys: &[&str]) -> Result<Option<Vec<f64>>> {
    let Some(key) = keys.iter().copied().find(|&key| !yaml[key].is_badvalue()) else {
        return Ok(None);
    };
    let rows = yaml[key].as_vec().or(yaml[key]["data"].as_vec());
    let numbers = rows.and_then(|rows| {
        let cells = rows.iter().flat_map(|row| {
            row.as_vec()
                .map_or(std::slice::from_ref(row), Vec::as_slice)
        });
        cells.map(number).collect()
    });
    numbers
        .map(Some)
        .ok_or_else(|| error!(Settings, "`{key}` must be a list of numbers"))
}

fn choose_model(yaml: &Yaml, given: Option<Model>, coefficients: usize) -> Result<Model> {
    let recorded = match (
        yaml["distortion_model"].as_str(),
        yaml["fisheye_model"].as_i64(),
    ) {
        (Some("plumb_bob" | "rational_polynomial"), _) | (None, Some(0)) => Some(Model::Pinhole),
        (Some("equidistant" | "fisheye"), _) | (None, Some(_)) => Some(Model::Fisheye),
        (Some(other), _) => {
            return Err(error!(
                Settings,
                "distortion model {other} is not supported"
            ));
        }
        (None, None) => None,
    };
    match (recorded, given) {
        (Some(recorded), Some(given)) if recorded != given => Err(error!(
            Settings,
            "it holds a {recorded:?} lens, but the rig file's `model` or --lens says {given:?}"
        )),
        (Some(model), _) | (None, Some(model)) => Ok(model),
        (None, None) if coefficients != 4 => Ok(Model::Pinhole),
        (None, None) => Err(error!(
            Settings,
            "four distortion coefficients fit two models; set the camera's `model` to \"fisheye\" or \"pinhole\" in the rig file, or give --lens when calibrating"
        )),
    }
}

fn padded<const N: usize>(coefficients: &[f64]) -> Result<[f64; N]> {
    if coefficients.iter().skip(N).any(|&extra| extra != 0.0) {
        let count = coefficients.len();
        return Err(error!(
            Settings,
            "it has {count} distortion coefficients, and only {N} are supported for its model"
        ));
    }
    Ok(std::array::from_fn(|index| {
        coefficients.get(index).copied().unwrap_or(0.0)
    }))
}
