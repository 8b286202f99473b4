//! The `pts` and `map` properties.

use gst::prelude::*;
use gstnvcodec::testing::stitch::calibration::{Calibration, map};

use super::harness::StitcherHarness;
use super::{GREEN, Picture, RED, assert_colours, project, source};
use crate::case;
use crate::support::{Outcome, launch, run, run_pipeline, scratch};

/// Stitches a red and a green camera. File names in `properties` follow an `@`.
fn stitch(properties: &str) -> Outcome {
    let [red, green] = [RED, GREEN].map(|colour| source(1, colour, "width=64,height=64"));
    let properties = properties.replace('@', scratch("").to_str().unwrap());
    run_pipeline(&launch(&format!(
        "videostitcher name=st blend=feather {properties} ! appsink name=sink {red} ! st. {green} ! st."
    )))
}

fn complaints(outcome: &Outcome) -> Vec<String> {
    outcome
        .warnings()
        .into_iter()
        .filter(|warning| !warning.contains("CPU"))
        .collect()
}

/// Exports a map for cameras at these yaws, whose frames are `width` by 32.
pub fn export(name: &str, yaws: &[i32], width: u32) {
    let mut rig = Calibration::load(&project("exported.pto", yaws))
        .unwrap()
        .rig;
    rig.cameras
        .iter_mut()
        .for_each(|camera| camera.size.x = width);
    std::fs::write(scratch(name), map::export(&rig).unwrap()).unwrap();
}

case!(a_bad_project_is_an_error_that_names_it, [NoGpu], {
    project("three.pto", &[0, 120, 240]);
    project("one.pto", &[0]);
    std::fs::write(scratch("bad.pto"), "p f2 w72 h36 v360\ni w32 h32 f3 v9O\n").unwrap();
    for (properties, words) in [
        ("pts=@absent.pto", "absent.pto: No such file"),
        ("pts=@bad.pto", "bad.pto: line 2"),
        (
            "pts=@three.pto",
            "three.pto has 3 images, but the stitcher has 2 inputs",
        ),
        (
            "pts=@one.pto",
            "one.pto has 1 image, but the stitcher has 2 inputs",
        ),
    ] {
        let error = stitch(properties).error().unwrap();
        assert!(error.contains(words), "{error}");
    }
});

case!(a_map_is_used_where_it_fits, [NoGpu, TestDriver, Gpu], {
    project("a.pto", &[0, 180]);
    export("turned.map", &[180, 0], 32);
    for properties in ["map=@turned.map", "map=@turned.map pts=@a.pto"] {
        let outcome = stitch(properties);
        let picture = Picture::of(&outcome.samples[0]);
        assert_colours([picture.towards(0), picture.towards(180)], [GREEN, RED]);
        assert_eq!((picture.size(), complaints(&outcome)), ((72, 36), vec![]));
    }
});

case!(any_other_map_gives_way_to_the_project_or_fails, [NoGpu], {
    project("a.pto", &[0, 180]);
    export("one.map", &[0], 32);
    export("wide.map", &[180, 0], 48);
    std::fs::write(scratch("foreign.map"), "VRv10").unwrap();
    for (name, reason) in [
        ("absent", "cannot read"),
        ("foreign", "not a look-up table"),
        ("one", "1 image"),
        ("wide", "48x32"),
    ] {
        let outcome = stitch(&format!("map=@{name}.map pts=@a.pto"));
        assert_colours([Picture::of(&outcome.samples[0]).towards(0)], [RED]);
        let warnings = complaints(&outcome);
        assert!(
            matches!(&warnings[..], [only] if only.contains(reason) && only.contains("a.pto instead")),
            "{warnings:?}"
        );
        let error = stitch(&format!("map=@{name}.map")).error().unwrap();
        assert!(error.contains(reason), "{error}");
    }
    assert!(!scratch("absent.map").exists());
    assert_eq!(std::fs::read(scratch("foreign.map")).unwrap(), b"VRv10");
});

case!(frames_of_another_shape_get_a_warning, [NoGpu], {
    std::fs::write(
        scratch("a.pto"),
        "p f2 w72 h36 v360\ni w64 h64 f3 v200\ni w64 h36 f3 v200 y180\n",
    )
    .unwrap();
    let warnings = complaints(&stitch("pts=@a.pto"));
    assert!(
        matches!(&warnings[..], [only] if only.contains("64x36") && only.contains("sink_1")),
        "{warnings:?}"
    );
});

case!(
    two_fisheyes_in_one_frame_share_a_pad,
    [NoGpu, TestDriver, Gpu],
    {
        let lenses = "i w64 h32 f2 v400 d-16 S0,32,0,32 n\"a.jpg\"\ni w64 h32 f2 v400 d16 y180 S32,64,0,32 n\"a.jpg\"";
        std::fs::write(scratch("dual.pto"), format!("p f2 w72 h36 v360\n{lenses}")).unwrap();
        let [red, green] = [RED, GREEN].map(|colour| source(1, colour, "width=32,height=32"));
        let outcome = run(&format!(
            "videostitcher name=halves layout=grid ! videostitcher blend=feather pts={} ! appsink name=sink {red} ! halves. {green} ! halves.",
            scratch("dual.pto").display()
        ));
        let picture = Picture::of(&outcome.samples[0]);
        assert_colours([picture.towards(0), picture.towards(180)], [RED, GREEN]);
    }
);

case!(
    a_bad_map_set_while_playing_leaves_the_old_one_in_force,
    [NoGpu],
    {
        export("turned.map", &[180, 0], 32);
        let (map, project) = (scratch("turned.map"), project("a.pto", &[0, 180]));
        let mut harness = StitcherHarness::new(
            &format!("map={} pts={}", map.display(), project.display()),
            2,
            true,
        );
        for number in 0..2 {
            harness.push(0, number, RED);
            harness.push(1, number, GREEN);
            assert_colours([harness.pull(number).towards(0)], [GREEN]);
            harness
                .stitcher
                .set_property("map", scratch("absent.map").to_str());
            assert!(harness.warning().contains("stays in force"));
        }
    }
);

case!(
    a_project_that_is_set_during_the_start_is_used,
    [NoGpu, TestDriver],
    {
        let (before, after) = (
            project("before.pto", &[0, 180]),
            project("after.pto", &[180, 0]),
        );
        let camera = |colour| source(1, colour, "format=RGBx,width=32,height=32");
        let pipeline = launch(&format!(
            "videostitcher name=st blend=none pts={} ! appsink name=sink {} ! st.sink_0 {} ! st.sink_1",
            before.display(),
            camera(RED),
            camera(GREEN)
        ));
        // The element tells its backend after it has read the files.
        let set =
            move |stitcher: &gst::Element, _: &_| stitcher.set_property("pts", after.to_str());
        pipeline
            .by_name("st")
            .unwrap()
            .connect_notify(Some("active-backend"), set);
        let picture = Picture::of(&run_pipeline(&pipeline).samples[0]);
        assert_colours([picture.towards(0), picture.towards(180)], [GREEN, RED]);
    }
);

case!(
    a_map_and_a_project_that_are_set_at_once_both_stay,
    [NoGpu],
    {
        let (project, map) = (project("rig.pto", &[0, 180]), scratch("rig.map"));
        export("rig.map", &[0, 180], 32);
        let mut harness = StitcherHarness::new("", 2, false);
        (0..2).for_each(|camera| harness.push(camera, 0, RED));
        harness.pull(0);
        let (stitcher, both) = (&harness.stitcher, [("map", &map), ("pts", &project)]);
        for _ in 0..5 {
            let barrier = &std::sync::Barrier::new(2);
            std::thread::scope(|scope| {
                for (name, path) in both {
                    scope.spawn(move || {
                        barrier.wait();
                        stitcher.set_property(name, path.to_str());
                    });
                }
            });
            for (name, path) in both {
                assert_eq!(
                    stitcher.property::<Option<String>>(name).as_deref(),
                    path.to_str()
                );
                stitcher.set_property(name, "");
            }
        }
    }
);
