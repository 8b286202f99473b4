use gst::prelude::*;

use super::harness::{FRAME, StitcherHarness};
use super::{BLACK, BLUE, GREEN, GREY, Picture, RED, assert_colours, project};
use crate::case;

/// Two live cameras, back to back, whose last frames are held for two more.
fn back_to_back() -> StitcherHarness {
    let mut harness = StitcherHarness::new(
        &format!(
            "pts={} hold-time=80000000",
            project("a.pto", &[0, 180]).display()
        ),
        2,
        true,
    );
    harness.push(0, 0, RED);
    harness.push(1, 0, GREEN);
    assert_colours(sides(&harness.pull(0)), [RED, GREEN, GREEN]);
    harness
}

/// What only the first camera sees, what both see but the second owns, and what only the second sees.
fn sides(picture: &Picture) -> [[u8; 3]; 3] {
    [0, 125, 180].map(|yaw| picture.towards(yaw))
}

case!(
    a_stalled_camera_is_held_then_filled_in_and_may_return,
    [NoGpu, TestDriver, Gpu],
    {
        let mut harness = back_to_back();
        for number in 1..5 {
            harness.push(0, number, RED);
            let expected = if number < 3 {
                [RED, GREEN, GREEN]
            } else {
                [RED, RED, BLACK]
            };
            assert_colours(sides(&harness.pull_late(number)), expected);
        }
        harness.push(0, 5, RED);
        harness.push(1, 5, BLUE);
        assert_colours(sides(&harness.pull(5)), [RED, BLUE, BLUE]);
        assert_eq!(
            [harness.camera_message(), harness.camera_message()],
            ["sink_1 stalled at 3", "sink_1 joined at 5"]
        );
    }
);

case!(
    output_goes_on_when_every_camera_stalls,
    [NoGpu, TestDriver, Gpu],
    {
        let mut harness = back_to_back();
        let pictures = [1, 2, 3].map(|number| harness.pull_late(number));
        assert_colours(
            pictures.map(|picture| picture.towards(0)),
            [RED, RED, BLACK],
        );
    }
);

case!(
    an_ended_camera_is_held_then_filled_in,
    [NoGpu, TestDriver],
    {
        let mut harness = back_to_back();
        harness.cameras[1].push_event(gst::event::Eos::new());
        for number in 1..4 {
            harness.push(0, number, RED);
            assert_colours(
                [harness.pull(number).towards(125)],
                [if number < 3 { GREEN } else { RED }],
            );
        }
        assert_eq!(harness.camera_message(), "sink_1 ended at 3");
    }
);

case!(a_camera_may_change_size, [NoGpu, TestDriver, Gpu], {
    let mut harness = back_to_back();
    harness.resize(1, 80);
    harness.push(0, 1, RED);
    harness.push(1, 1, BLUE);
    harness.push(0, 2, RED);
    harness.push(1, 2, BLUE);
    let picture = harness.pull(1);
    assert_colours(sides(&picture), [RED, BLUE, BLUE]);
    assert_eq!(
        (picture.size(), harness.camera_message().as_str()),
        ((72, 36), "sink_1 resized at 1")
    );
});

case!(
    a_camera_may_be_unplugged_and_plugged_in_again,
    [NoGpu, TestDriver],
    {
        let mut harness = back_to_back();
        harness
            .stitcher
            .release_request_pad(&harness.stitcher.static_pad("sink_1").unwrap());
        harness.push(0, 1, RED);
        assert_colours(sides(&harness.pull(1)), [RED, RED, BLACK]);
        harness.add_camera();
        harness.resize(2, 32);
        harness.push(0, 2, RED);
        harness.push(2, 2, BLUE);
        assert_colours(sides(&harness.pull(2)), [RED, BLUE, BLUE]);
        assert_eq!(
            [harness.camera_message(), harness.camera_message()],
            ["sink_1 removed at 1", "sink_1 joined at 2"]
        );
    }
);

case!(output_starts_without_a_camera_that_is_not_ready, [NoGpu], {
    let mut harness = StitcherHarness::new(
        &format!("pts={}", project("a.pto", &[0, 180]).display()),
        0,
        true,
    );
    harness.add_camera();
    harness.add_camera();
    harness.resize(0, 32);
    harness.push(0, 0, RED);
    assert_colours(sides(&harness.pull_late(0)), [RED, RED, BLACK]);
    harness.resize(1, 48);
    harness.push(0, 1, RED);
    harness.push(1, 1, GREEN);
    assert_colours(sides(&harness.pull(1)), [RED, GREEN, GREEN]);
    assert_eq!(harness.camera_message(), "sink_1 joined at 1");
});

case!(
    a_camera_beyond_the_calibration_is_ignored_with_a_warning,
    [NoGpu],
    {
        let mut harness = back_to_back();
        harness.add_camera();
        harness.resize(2, 32);
        [RED, GREEN, GREY]
            .into_iter()
            .enumerate()
            .for_each(|(camera, colour)| harness.push(camera, 1, colour));
        assert_colours(sides(&harness.pull(1)), [RED, GREEN, GREEN]);
        assert!(harness.warning().contains("no camera for sink_2"));
    }
);

case!(
    a_new_calibration_applies_to_the_next_frame_and_a_bad_one_never,
    [NoGpu, TestDriver, Gpu],
    {
        let mut harness = back_to_back();
        let turned = project("turned.pto", &[180, 0]);
        let attempts = [
            (turned.clone(), ""),
            (project("three.pto", &[0, 90, 180]), "3 images"),
            (project("none.pto", &[]), "no image"),
        ];
        for (number, (path, complaint)) in (1..).zip(attempts) {
            harness.stitcher.set_property("pts", path.to_str());
            if !complaint.is_empty() {
                let warning = harness.warning();
                assert!(
                    warning.contains(complaint) && warning.contains("stays in force"),
                    "{warning}"
                );
            }
            harness.push(0, number, RED);
            harness.push(1, number, GREEN);
            assert_colours(sides(&harness.pull(number)), [GREEN, RED, RED]);
            assert_eq!(
                harness.stitcher.property::<String>("pts"),
                turned.to_str().unwrap()
            );
        }
    }
);

case!(live_seams_move_between_frames, [NoGpu, TestDriver, Gpu], {
    let path = project("a.pto", &[0, 180]);
    let view = "projection=rectilinear yaw=90 fov=16 width=16 height=16";
    let properties = format!("pts={} blend=multiband {view}", path.display());
    let mut harness = StitcherHarness::new(&properties, 0, true);
    (0..2).for_each(|_| harness.add_camera());
    (0..2).for_each(|camera| harness.resize(camera, 180));
    // Stripes that only the first camera sees, around the point that the view faces.
    let striped = |x: u32, y: u32| match (x.abs_diff(150).max(y.abs_diff(90)) < 6, y % 4 < 2) {
        (true, true) => [188; 3],
        (true, false) => [68; 3],
        (false, _) => GREY,
    };
    let mut is_cut = |number: u64| {
        (harness.push_painted(0, FRAME * number, FRAME, striped)).unwrap();
        harness.push(1, number, GREY);
        let picture = harness.pull(number);
        let is_striped = |x| (4..12).any(|y| picture.at(x, f64::from(y) / 16.0)[1] > 155);
        is_striped(0.25) != is_striped(0.75)
    };
    assert!(is_cut(0), "the first frame waited for the search");
    let whole = (1..).find(|&number| !is_cut(number)).unwrap();
    assert!(!is_cut(whole + 1));
});

case!(time_goes_on_when_the_first_frame_is_late, [NoGpu], {
    let outcome = crate::support::run(
        "videotestsrc is-live=true num-buffers=3 ! video/x-raw,width=64,height=48,framerate=50/1 \
         ! identity sleep-time=300000 ! videostitcher width=64 ! appsink name=sink",
    );
    let times = outcome.samples.iter();
    let times: Vec<_> = times.map(|it| it.buffer().unwrap().pts()).collect();
    assert!(
        times.len() > 2 && times.is_sorted_by(|a, b| a < b),
        "{times:?}"
    );
});
