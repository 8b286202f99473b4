//! Calibrating a ring of six 1080p cameras from five moments, with no hints. The pictures are drawn beforehand.

#[path = "../../tests/suite/calibration/solver/scene.rs"]
#[allow(dead_code)]
mod scene;

use gstnvcodec::testing::stitch::rig::Projection;
use gstnvcodec::testing::stitch::solver::{Hints, MOMENTS, calibrate};

use crate::harness::*;

inventory::submit!(Area(cases));

fn cases() -> Vec<Case> {
    let case = Case::new("calibrate/six-1080p-two-threads", |_| six_cameras());
    vec![
        (case.without_gpu())
            .with_variable("RAYON_NUM_THREADS", "2".into())
            .target(Target::AtMost(5000.0)),
    ]
}

fn six_cameras() -> Measurement {
    let angles = [0.0, 61.0, 119.0, 182.0, 240.0, 298.0].map(|yaw| [yaw, 0.0, 0.0]);
    let shots = scene::shots(Projection::Rectilinear, [1920, 1080], 95.0, &angles);
    let input = |shot: &scene::Shot| {
        let pictures = (0..MOMENTS as u64).map(|moment| shot.picture(&scene::speckle, moment));
        scene::input("camera", pictures.collect())
    };
    let inputs: Vec<_> = shots.iter().map(input).collect();
    let stopwatch = Stopwatch::start();
    let solution = calibrate(&inputs, &Hints::default()).unwrap();
    let rate = stopwatch.frames(1);
    assert_eq!(solution.rig.canvas.fov(), 360.0, "the ring is not closed");
    Measurement {
        value: 1e3 / rate.value,
        unit: Unit::Milliseconds,
        ..rate
    }
}
