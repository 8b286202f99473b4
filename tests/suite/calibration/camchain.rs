//! Kalibr's camchains and OpenCV's stereo files, as rigs and as lens files.

use std::path::Path;

use glam::DVec3;
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::rig::Camera;
use serde_json::json;

use super::{KALIBR, assert_near, assert_refused, parse, towards};
use crate::applications::process::{PYTHON, need_python};
use crate::case;
use crate::support::{data, scratch, tool};

/// For each camera, rays in the first camera's axes with the pixels on which OpenCV says they land.
type Projections = Vec<Vec<([f64; 3], [f64; 2])>>;

fn ask_opencv(mode: &str, path: &Path) -> Projections {
    need_python("import cv2");
    let mut python = tool(PYTHON);
    python.args(["-c", include_str!("opencv_projections.py"), mode]);
    let output = python.arg(path).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_agree(cameras: &[Camera], expected: &[Vec<([f64; 3], [f64; 2])>]) {
    assert_eq!(cameras.len(), expected.len());
    for (camera, points) in cameras.iter().zip(expected) {
        assert!(points.len() > 50);
        for &(ray, pixel) in points {
            assert_near(camera.project(DVec3::from(ray)), pixel, 1e-3);
        }
    }
}

/// A rig file with these cameras, in the case's folder.
fn rig_of(cameras: serde_json::Value) -> Result<Vec<Camera>, String> {
    let text = json!({"version": 1, "cameras": cameras}).to_string();
    let calibration = Calibration::parse(text.as_bytes(), &scratch("rig.json"));
    calibration
        .map(|it| it.rig.cameras)
        .map_err(|it| it.to_string())
}

case!(each_model_of_a_camchain_agrees_with_opencv, [NoGpu], {
    let path = scratch("chain.yaml");
    std::fs::write(&path, KALIBR).unwrap();
    let cameras = Calibration::load(&path).unwrap().rig.cameras;
    let expected = ask_opencv("kalibr", &path);
    assert_agree(&cameras, &expected);
    // Beyond the angle at which an omni lens folds back, it would show a second copy of the scene.
    assert!(cameras[0].project(towards(115.0, 0.0)).is_some());
    assert_eq!(cameras[0].project(towards(125.0, 0.0)), None);
    let named = rig_of(json!([{"lens_file": "chain.yaml", "lens_camera": 0}])).unwrap();
    assert_agree(&named, &expected[..1]);
    assert_eq!(named[0].size, cameras[0].size);
    let first = KALIBR.split("cam1:").next().unwrap();
    std::fs::write(&path, first).unwrap();
    let only = rig_of(json!([{"lens_file": "chain.yaml"}])).unwrap();
    assert_eq!(only[0].optics, named[0].optics);
});

case!(positions_come_from_the_translations, [NoGpu], {
    // The second lens is where T_cn_cnm1 gives zero: R p + t = 0, with R and t as in the file.
    let second = DVec3::new(0.01, 0.0, 0.07);
    let stereo = "%YAML:1.0\nimage_width: 64\nimage_height: 48\nR: [0.6, 0, -0.8, 0, 1, 0, 0.8, 0, 0.6]\nT: [0.05, 0, -0.05]\n\
        M1: [50, 0, 32, 0, 50, 24, 0, 0, 1]\nD1: [0, 0, 0, 0, 0]\nM2: [50, 0, 32, 0, 50, 24, 0, 0, 1]\nD2: [0, 0, 0, 0, 0]\n";
    for text in [KALIBR, stereo] {
        let positions = Vec::from_iter(parse(text).rig.cameras.iter().map(Camera::position));
        assert!(
            (positions[1] - positions[0]).abs_diff_eq(second, 1e-9),
            "{positions:?}"
        );
        assert!(positions.iter().sum::<DVec3>().length() < 1e-9);
    }
    let path = data("uncalibrated/kalibr/quad-fisheye-camchain.yaml");
    // Each of a drone's four cameras stands on the side to which it looks.
    for camera in Calibration::load(&path).unwrap().rig.cameras {
        let pixel = camera.project(camera.position().normalize()).unwrap();
        assert!(
            pixel.distance(camera.size.as_dvec2() / 2.0) < 150.0,
            "camera {}: {pixel}",
            camera.pad
        );
    }
});

case!(real_camchains_agree_with_opencv, [NoGpu], {
    // The four fisheyes form a ring, but by their `T_cn_cnm1` the third would face as the first does.
    for (name, mode, warnings) in [("quad-fisheye", "imu", 1), ("stereo", "kalibr", 0)] {
        let path = data(&format!("uncalibrated/kalibr/{name}-camchain.yaml"));
        let calibration = Calibration::load(&path).unwrap();
        assert_agree(&calibration.rig.cameras, &ask_opencv(mode, &path));
        assert_eq!(calibration.warnings.len(), warnings);
    }
});

case!(a_camchain_may_place_its_cameras_by_the_imu, [NoGpu], {
    let path = data("uncalibrated/kalibr/stereo-camchain.yaml");
    // With the IMU at the first camera, the second camera's `T_cn_cnm1` is its `T_cam_imu`.
    let at_imu = "cam0:\n  T_imu_cam: [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]";
    let text = std::fs::read_to_string(&path).unwrap();
    let text = text
        .replace("T_cn_cnm1", "T_cam_imu")
        .replace("cam0:", at_imu);
    assert_agree(&parse(&text).rig.cameras, &ask_opencv("kalibr", &path));
});

case!(a_stereo_file_and_its_rotation_agree_with_opencv, [NoGpu], {
    let path = scratch("stereo.yml");
    let expected = ask_opencv("stereo", &path);
    assert_agree(&Calibration::load(&path).unwrap().rig.cameras, &expected);
    let rotation = std::fs::read(scratch("stereo.json")).unwrap();
    let rotation: serde_json::Value = serde_json::from_slice(&rotation).unwrap();
    let cameras = rig_of(json!([
        {"lens_file": "stereo.yml", "lens_camera": 0},
        {"lens_file": "stereo.yml", "lens_camera": 1, "rotation": rotation},
    ]));
    assert_agree(&cameras.unwrap(), &expected);
    let text = std::fs::read_to_string(&path).unwrap();
    assert_refused(text.replace("R:", "Q:"), &["no `R`", "`rotation`"]);
    assert_refused(text.replace("image_width", "w"), &["`image_width`"]);
});

case!(mistakes_in_a_camchain_are_named, [NoGpu], {
    assert_eq!(parse(KALIBR).format, "Kalibr camchain");
    for (old, new, words) in [
        (
            "model: pinhole",
            "model: ds",
            ["camera 2", "camera model ds is not supported"],
        ),
        (
            "model: pinhole",
            "model: omni",
            ["camera 2", "five for omni"],
        ),
        (
            "equidistant",
            "fov",
            ["camera 1", "distortion model fov is not supported"],
        ),
        ("T_cn_cnm1", "T", ["camera 1", "no `T_cn_cnm1`"]),
        (
            "[0.6, 0.0, -0.8",
            "[0.6, 0.0, 0.8",
            ["camera 1", "not a rotation"],
        ),
        ("[2.0, 900", "[2.0, -900", ["camera 0", "positive focal"]),
        ("[1280, 800]", "[1280]", ["camera 0", "`resolution`"]),
    ] {
        assert_refused(KALIBR.replace(old, new), &words);
    }
    std::fs::write(scratch("chain.yaml"), KALIBR).unwrap();
    let turned = |rotation, yaw| json!({"lens_file": "chain.yaml", "lens_camera": 0, "rotation": rotation, "yaw": yaw});
    for (camera, words) in [
        (json!({"lens_file": "chain.yaml"}), "holds 4 cameras"),
        (
            json!({"lens_file": "chain.yaml", "lens_camera": 4}),
            "from 0 to 3",
        ),
        (
            turned([[1, 0, 0], [0, 1, 0], [0, 0, -1]], 0),
            "not a rotation",
        ),
        (
            turned([[1, 0, 0], [0, 1, 0], [0, 0, 1]], 5),
            "either `rotation` or",
        ),
    ] {
        let error = rig_of(json!([camera])).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
});
