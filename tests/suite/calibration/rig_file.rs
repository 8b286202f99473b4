use glam::{DVec3, UVec2};
use gstnvcodec::testing::error::Result;
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::rig::{Camera, Projection};

use super::{OPENCV, RIG_FILE, ROS, assert_near, assert_refused, parse, seen_by, towards};
use crate::case;
use crate::support::{data, scratch};

fn with_lens_file(contents: &str, more: &str) -> Result<Camera> {
    std::fs::create_dir_all(scratch("lenses")).unwrap();
    std::fs::write(scratch("lenses/a.yaml"), contents).unwrap();
    let text =
        format!(r#"{{"version": 1, "cameras": [{{"lens_file": "lenses\\a.yaml" {more}}}]}}"#);
    Ok(Calibration::parse(text.as_bytes(), &scratch("rig.json"))?
        .rig
        .cameras
        .remove(0))
}

case!(ideal_lenses_and_the_output_are_read, [NoGpu], {
    let rig = parse(RIG_FILE).rig;
    assert_eq!(parse(RIG_FILE.replace("400", "400.0")).rig, rig);
    assert_eq!(
        (rig.canvas.projection(), rig.canvas.size()),
        (Projection::Cylindrical, UVec2::new(400, 100))
    );
    assert_near(
        rig.cameras[0].project(towards(5.0, 0.0)),
        [199.5, 49.5],
        1e-9,
    );
    assert_near(
        rig.cameras[1].project(towards(130.0, 0.0)),
        [180.0, 50.0],
        1e-9,
    );
    assert_eq!(seen_by(&rig, 0.0, 0.0), [0, 1]);
    assert_eq!(
        seen_by(&rig, -35.0, 0.0),
        [0],
        "the mask hides it from the fisheye"
    );
});

case!(
    a_lens_factor_distortion_and_vignetting_mean_what_hugin_means,
    [NoGpu],
    {
        let text = r#"{"version": 1, "cameras": [{"size": [400, 300], "lens": 0.5, "fov": 120, "yaw": 10,
        "distortion": [0.01, -0.03, 0.02], "vignetting": [-0.3, 0.05], "gain": 2}]}"#;
        let ours = parse(text).rig.cameras.remove(0);
        let project = "p f2 w400 h200 v360 E0\ni w400 h300 f10 v120 y10 a0.01 b-0.03 c0.02 Vb-0.3 Vc0.05 Vm5 Eev1\n";
        let hugins = parse(project).rig.cameras.remove(0);
        let pixel = hugins.project(towards(55.0, 20.0)).unwrap();
        assert_near(ours.project(towards(55.0, 20.0)), pixel.into(), 1e-9);
        assert_eq!(ours.photometry, hugins.photometry);
        assert_refused(text.replace("0.5", "\"wide\""), &["wide", "rectilinear"]);
        assert_refused(text.replace("\"gain\": 2", "\"gain\": 0"), &["`gain`"]);
    }
);

case!(inputs_keep_their_order_when_gaps_are_closed, [NoGpu], {
    let text = RIG_FILE
        .replace("\"yaw\": -40", "\"input\": 5")
        .replace("\"yaw\": 40", "\"input\": 2");
    let rig = parse(text).rig_for(&[0, 1].into()).unwrap();
    assert_eq!([rig.cameras[0].pad, rig.cameras[1].pad], [1, 0]);
});

case!(lens_files_agree_with_opencv, [NoGpu], {
    // From projectPoints and fisheye::projectPoints of OpenCV 5.1.
    for (contents, more, expected) in [
        (
            OPENCV,
            r#", "model": "fisheye""#,
            [[460.952895, 150.594147], [130.917517, 388.246308]],
        ),
        (
            OPENCV,
            r#", "model": "pinhole""#,
            [[476.96156, 139.61808], [84.0564, 422.574]],
        ),
        (
            ROS,
            "",
            [[464.909891, 148.127168], [113.216767, 402.082986]],
        ),
    ] {
        let camera = with_lens_file(contents, more).unwrap();
        assert_eq!(camera.size, UVec2::new(640, 480));
        for (ray, expected) in [DVec3::new(0.5, -0.3, 1.0), DVec3::new(-0.8, 0.6, 1.0)]
            .into_iter()
            .zip(expected)
        {
            assert_near(camera.project(ray.normalize()), expected, 1e-5);
        }
    }
});

case!(a_real_opencv_file_is_read, [NoGpu], {
    let contents = std::fs::read_to_string(data("rigs/surround-4fisheye/front.yaml")).unwrap();
    let camera = with_lens_file(&contents, r#", "model": "fisheye""#).unwrap();
    assert_eq!(camera.size, UVec2::new(960, 640));
    assert_near(camera.project(DVec3::Z), [496.640, 331.200], 1e-3);
});

case!(a_doubtful_lens_file_is_refused, [NoGpu], {
    for (contents, more, word) in [
        (OPENCV.to_owned(), "", "two models"),
        (ROS.to_owned(), r#", "model": "fisheye""#, "Pinhole"),
        (
            ROS.replace("0.001]", "0.001, 0.5, 0, 0, 0]"),
            "",
            "12 distortion",
        ),
        (ROS.replace("image_width", "other"), "", "size"),
        (ROS.replace("310,", "fast,"), "", "numbers"),
        (format!("{ROS}a: &a [1, 1]\nb: [*a, *a]"), "", "aliases"),
        ("- ".repeat(100_000), "", "nesting"),
    ] {
        let message = with_lens_file(&contents, more).unwrap_err().to_string();
        assert!(
            message.contains("camera 0") && message.contains(word),
            "{message}"
        );
    }
});

case!(a_mistaken_rig_file_is_refused, [NoGpu], {
    assert_refused(
        RIG_FILE.replace("\"version\": 1", "\"version\": 2, \"new\": 0"),
        &["version 2"],
    );
    assert_refused(RIG_FILE.replace("\"version\": 1,", ""), &["version"]);
    assert_refused(
        RIG_FILE.replace("\"yaw\": 40", "\"jaw\": 40"),
        &["jaw", "line 6"],
    );
    assert_refused(RIG_FILE.replace("\"fov\": 90,", ""), &["camera 0", "fov"]);
    assert_refused(
        RIG_FILE.replace("\"yaw\": 40", "\"input\": 32"),
        &["camera 1", "below 32"],
    );
    assert_refused(
        r#"{"version": 1, "cameras": [{"lens_file": "none.yaml"}]}"#,
        &["cannot read none.yaml"],
    );
    assert_refused(format!("// My rig\n{RIG_FILE}"), &["JSON", "line 1"]);
    assert_refused(OPENCV, &["lens_file"]);
    let one_face = r#""cubemap", "crop": [0, 100, 0, 50]"#;
    assert_refused(
        RIG_FILE
            .replace("\"cylindrical\"", one_face)
            .replace(", \"fov\": 180 }", "}"),
        &["cubemap cannot be cropped"],
    );
});
