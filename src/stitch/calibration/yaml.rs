//! The YAML that OpenCV, ROS and Kalibr write, and the matrices in it.

use glam::{DMat3, DQuat};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use crate::error::{Result, error};

const MAX_DEPTH: usize = 16;

pub fn document(text: &str) -> Result<Yaml> {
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

pub fn number(yaml: &Yaml) -> Option<f64> {
    let number = yaml.as_f64().or(yaml.as_i64().map(|whole| whole as f64));
    let number = number.or_else(|| yaml.as_str()?.trim().parse().ok());
    number.filter(super::is_usable)
}

/// The numbers under the first of `keys` that is present. They may be a matrix with `data`, a list or a list
/// of rows.
pub fn numbers(yaml: &Yaml, keys: &[&str]) -> Result<Option<Vec<f64>>> {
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

/// The rotation with these rows, which may have been rounded to three decimals.
pub fn rotation_of(rows: [[f64; 3]; 3]) -> Result<DMat3> {
    let matrix = DMat3::from_cols_array_2d(&rows).transpose();
    if !(matrix * matrix.transpose()).abs_diff_eq(DMat3::IDENTITY, 2e-3)
        || matrix.determinant() < 0.0
    {
        return Err(error!(
            Settings,
            "the matrix is not a rotation, because it stretches or mirrors; check its numbers and their signs"
        ));
    }
    Ok(DMat3::from_quat(DQuat::from_mat3(&matrix).normalize()))
}
