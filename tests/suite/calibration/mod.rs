//! The calibration readers and the rig's geometry, against Hugin, PTGui and OpenCV.

mod camchain;
mod command;
mod exercise;
mod hugin;
mod map;
mod ptgui;
mod rig_file;
mod robustness;
mod solver;

use std::path::Path;

use glam::{DVec2, DVec3};
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::rig::{Rig, rotation};

pub const HUGIN: &str = include_str!("samples/hugin.pto");
const PTGUI_TEXT: &str = include_str!("samples/ptgui-text.pts");
const PTGUI_JSON: &str = include_str!("samples/ptgui-json.pts");
const RIG_FILE: &str = include_str!("samples/rig.json");
const OPENCV: &str = include_str!("samples/opencv.yaml");
const KALIBR: &str = include_str!("samples/kalibr.yaml");
const ROS: &str = include_str!("samples/ros.yaml");

#[track_caller]
fn parse(contents: impl AsRef<[u8]>) -> Calibration {
    Calibration::parse(contents.as_ref(), Path::new("sample.pto")).unwrap()
}

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, words: &[&str]) {
    let outcome = Calibration::parse(contents.as_ref(), Path::new("sample.pto"));
    let message = outcome.map(|_| "accepted").unwrap_err().to_string();
    assert!(message.starts_with("sample.pto: "), "{message}");
    assert!(
        words.iter().all(|word| message.contains(word)),
        "expected {words:?} in: {message}"
    );
}

fn towards(yaw: f64, pitch: f64) -> DVec3 {
    rotation(yaw, pitch, 0.0) * DVec3::Z
}

/// The cameras that may show a direction.
fn seen_by(rig: &Rig, yaw: f64, pitch: f64) -> Vec<usize> {
    let sees = |&camera: &usize| {
        rig.locate(camera, towards(yaw, pitch))
            .is_some_and(|hit| hit.edge > 0.0)
    };
    (0..rig.cameras.len()).filter(sees).collect()
}

#[track_caller]
fn assert_near(found: Option<DVec2>, expected: [f64; 2], tolerance: f64) {
    assert!(
        found.is_some_and(|found| found.distance(expected.into()) < tolerance),
        "{found:?} is not {expected:?}"
    );
}
