//! What must hold for any bytes at all. The property tests and the fuzz target share it.

use std::path::Path;

use gstnvcodec::testing::stitch::calibration::{Calibration, map, opencv};
use gstnvcodec::testing::stitch::rig::{MAX_CAMERAS, MAX_SIDE};

pub fn read_as_every_format(bytes: &[u8]) {
    let path = Path::new("no-such-folder/sample");
    for outcome in [Calibration::parse(bytes, path), map::parse(bytes, path)] {
        match outcome {
            Ok(calibration) => check(&calibration),
            Err(error) => assert!(
                error.to_string().contains("sample"),
                "no file named in: {error}"
            ),
        }
    }
    let _ = opencv::parse(bytes, Some(opencv::Model::Pinhole));
}

fn check(calibration: &Calibration) {
    let rig = &calibration.rig;
    assert!((1..=MAX_CAMERAS).contains(&rig.cameras.len()) && rig.pad_count() <= MAX_CAMERAS);
    let pads = rig.cameras.iter().map(|camera| camera.pad).collect();
    assert!(calibration.rig_for(&pads).is_ok());
    for fault in calibration.faults() {
        assert!(fault.problem.contains("camera"), "{fault:?}");
    }
    let size = rig.canvas.size().as_dvec2();
    let rays = [0.1, 0.5, 0.8].map(|share| rig.canvas.ray(size.x * share, size.y * share));
    for (index, camera) in rig.cameras.iter().enumerate() {
        assert!(camera.size.min_element() >= 1 && camera.size.max_element() <= MAX_SIDE);
        assert!(
            camera
                .photometry
                .gain
                .iter()
                .all(|gain| gain.is_finite() && *gain > 0.0)
        );
        for hit in rays
            .iter()
            .flatten()
            .filter_map(|&ray| rig.locate(index, ray))
        {
            let in_frame =
                hit.pixel.min_element() >= -0.5 && hit.pixel.cmple(camera.size.as_dvec2()).all();
            assert!(
                hit.pixel.is_finite() && !hit.edge.is_nan() && (hit.edge <= 0.0 || in_frame),
                "{hit:?}"
            );
        }
    }
}
