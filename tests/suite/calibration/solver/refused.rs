//! Input from which no calibration can come.

use glam::{DVec3, UVec2};
use gstnvcodec::testing::stitch::rig::Projection::{Fisheye, Rectilinear};
use gstnvcodec::testing::stitch::solver::{Hints, Input, Picture, calibrate};

use super::scene::{input, inputs, shots, speckle};
use crate::case;

fn facing(yaws: &[f64], scene: super::scene::Scene) -> Vec<Input> {
    let angles: Vec<_> = yaws.iter().map(|&yaw| [yaw, 0.0, 0.0]).collect();
    inputs(&shots(Rectilinear, [480, 320], 70.0, &angles), scene)
}

#[track_caller]
fn assert_refused(inputs: &[Input], hints: &Hints, words: &str) {
    let outcome = calibrate(inputs, hints).map(|solution| solution.summary);
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "expected {words:?} in: {message}");
}

case!(a_camera_that_matches_nothing_is_named, [NoGpu], {
    let refused = |inputs: &[Input], words| assert_refused(inputs, &Hints::default(), words);
    refused(
        &facing(&[0.0, 90.0], &speckle),
        "nothing in camera1 matches camera0",
    );
    refused(
        &facing(&[180.0, 0.0, 45.0], &speckle),
        "nothing in camera0 matches camera1 and camera2",
    );
    // Fisheyes are tried back to back, which must not succeed by chance.
    let apart = shots(Fisheye, [500, 500], 150.0, &[[0.0; 3], [180.0, 0.0, 0.0]]);
    refused(
        &inputs(&apart, &speckle),
        "nothing in camera1 matches camera0",
    );
});

case!(a_blank_wall_is_named, [NoGpu], {
    let wall = |ray: DVec3| {
        if ray.x > 0.0 {
            speckle(ray)
        } else {
            150.0 + 20.0 * ray.y
        }
    };
    let inputs = facing(&[40.0, -40.0], &wall);
    assert_refused(
        &inputs,
        &Hints::default(),
        "too little detail to match in camera1;",
    );
    let black = facing(&[0.0, 40.0], &|_| -20.0);
    assert_refused(
        &black,
        &Hints::default(),
        "too little detail to match in camera0 and camera1",
    );
});

case!(the_same_view_twice_is_refused, [NoGpu], {
    let mut inputs = facing(&[0.0, 40.0], &speckle);
    inputs.push(input("copy", inputs[1].pictures.clone()));
    assert_refused(
        &inputs,
        &Hints::default(),
        "camera1 and copy show the same picture",
    );
    assert_refused(
        &facing(&[0.0, 1.0], &speckle),
        &Hints::default(),
        "collapsed",
    );
});

case!(impossible_requests_are_refused, [NoGpu], {
    let inputs = facing(&[0.0, 40.0], &speckle);
    let none = Hints::default;
    assert_refused(&inputs[..1], &none(), "camera0 shows one camera");
    assert_refused(&vec![inputs[0].clone(); 33], &none(), "the limit is 32");
    assert_refused(
        &inputs,
        &Hints {
            fov: Some(f64::NAN),
            ..none()
        },
        "--fov is NaN",
    );
    assert_refused(
        &inputs,
        &Hints {
            width: Some(0),
            ..none()
        },
        "--width is 0",
    );
    let lens_file = Some("missing.yaml".into());
    assert_refused(
        &inputs,
        &Hints {
            lens_file,
            ..none()
        },
        "cannot read missing.yaml",
    );
    for (size, words) in [
        ([2, 2], "tiny is 2x2"),
        ([16, 16], "too little detail"),
        ([256, 16], "too little detail"),
    ] {
        let size = UVec2::from(size);
        let luma = (0..size.element_product())
            .map(|it| (it * it % 251) as u8)
            .collect();
        let tiny = input("tiny", vec![Picture { size, luma }]);
        assert_refused(&[inputs[0].clone(), tiny], &none(), words);
    }
});
