//! Hugin as the reference for a rig's geometry.

use std::fs::{self, File};
use std::path::Path;

use glam::DVec2;

use super::{scratch, tool};

/// Where a project's cameras see points of its canvas. Each query is a line `CAMERA X Y`.
pub fn camera_pixels(project: &Path, queries: &str) -> Vec<DVec2> {
    pano_trafo(&["-r"], project, queries)
}

/// Where pixels of a project's cameras lie on its canvas. The queries have the same form.
pub fn canvas_points(project: &Path, queries: &str) -> Vec<DVec2> {
    pano_trafo(&[], project, queries)
}

fn pano_trafo(options: &[&str], project: &Path, queries: &str) -> Vec<DVec2> {
    let input = scratch("queries");
    fs::write(&input, queries).unwrap();
    let output = tool("pano_trafo")
        .args(options)
        .arg(project)
        .stdin(File::open(input).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{project:?}: {output:?}");
    let numbers: Vec<f64> = str::from_utf8(&output.stdout)
        .unwrap()
        .split_whitespace()
        .map(|number| number.parse().unwrap())
        .collect();
    numbers.chunks(2).map(DVec2::from_slice).collect()
}
