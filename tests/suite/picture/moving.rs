//! Views and seams that move. CUDA draws them without a mesh, and must show what the CPU's mesh does.

use glam::{DVec2, DVec3, UVec2};
use gst_video::VideoInfo;

use super::fixture::*;
use super::frame::{Frame, info};
use super::seams::passer_by;
use crate::case;
use crate::support::{Level, driver, level};

const TURN: &str = "yaw=33 pitch=-24 roll=10";

/// The view after [`TURN`], and the one that the CPU draws when it starts there.
fn turned_and_still(properties: &str, inputs: &[Frame], output: &VideoInfo) -> [Frame; 2] {
    [
        stitch_changing(properties, inputs, output, &["", TURN]).remove(1),
        stitch(&format!("{properties} {TURN} backend=cpu"), inputs, output),
    ]
}

fn assert_turns(properties: &str, inputs: &[Frame], output: &str, size: UVec2) {
    let output = info(output, size);
    let [moved, still] = turned_and_still(properties, inputs, &output);
    // A pixel whose centre lies on a border or on a hard seam may fall to either side.
    let differences = moved
        .values()
        .zip(still.values())
        .map(|(a, b)| (a - b).abs());
    let wrong = differences.filter(|it| *it > 3.0).count();
    assert!(
        wrong * 2000 <= still.values().count(),
        "{properties}: {wrong} samples differ, {:.1} dB",
        moved.psnr(&still)
    );
    assert!(
        still.psnr(&Frame::flat(&output, DVec3::ZERO)) < 25.0,
        "{properties} shows nothing"
    );
}

fn assert_no_mesh_was_needed() {
    if level() == Level::TestDriver {
        let report = driver::report();
        let launches = report.group("launches");
        assert!(
            launches.keys().any(|name| name.starts_with("stitch_view")),
            "{launches:?}"
        );
    }
}

/// Smooth, and steep enough that a third of a pixel shows.
fn waves(format: &str, size: UVec2) -> Frame {
    let rgb = |at: DVec2| {
        0.5 + 0.3 * DVec3::new(at.x * 0.17, at.y * 0.19, (at.x + at.y) * 0.07).map(f64::sin)
    };
    Frame::paint(&info(format, size), rgb)
}

case!(
    every_projection_and_blend_moves,
    [TestDriver, Gpu],
    timeout = 180,
    {
        let inputs = capture_all("NV12", [0.8, 1.2, 1.0, 1.1].map(DVec3::splat), scenery);
        let rig = fisheyes_with(["Eev1 Vb-0.3", "Eev1.4", "Er1.1", "Eev0.8"]);
        for (properties, output, size) in [
            ("blend=none", "NV12", [384, 192]),
            (
                "blend=feather projection=cylindrical exposure=project",
                "RGBA",
                [381, 131],
            ),
            (
                "blend=multiband projection=rectilinear interpolation=bicubic",
                "I420",
                [161, 91],
            ),
            (
                "blend=multiband projection=fisheye fov=360 exposure=project",
                "BGRA",
                [360, 360],
            ),
            (
                "blend=feather projection=stereographic exposure=auto",
                "P010_10LE",
                [320, 320],
            ),
            ("blend=multiband projection=cubemap", "NV12", [398, 267]),
            ("blend=multiband exposure=vignetting", "NV12", [384, 192]),
        ] {
            assert_turns(&format!("{rig} {properties}"), &inputs, output, size.into());
        }
        for projection in ["f15 v360", "f5 v360"] {
            let rig = project(&format!(
                "p {projection} w360 h300\ni w192 h192 f2 v170 n\"a\"\n"
            ));
            assert_turns(&rig, &[waves("NV12", CAMERA)], "NV12", UVec2::new(360, 300));
        }
        assert_no_mesh_was_needed();
    }
);

case!(every_lens_moves, [TestDriver, Gpu], timeout = 180, {
    let size = UVec2::new(200, 160);
    for lens in [
        "f0 v100 a0.01 b-0.03 c0.01 d5 e-3 g2 t-1",
        "f1 v200",
        "f8 v150",
        "f10 v200",
        "f20 v170",
        "f21 v200 S20,180,0,160",
        "f0 v90 TrX0.2 TrY-0.1 TrZ0.1 Tpy20 Tpp10",
        "f3 v170 n\"a\"\nk i0 t0 p\"60 50 130 60 100 120\"\n#",
    ] {
        let rig = project(&format!(
            "p f2 w600 h300 v360\ni w200 h160 y20 p-10 r5 {lens} n\"a\"\n"
        ));
        assert_turns(
            &format!("{rig} blend=feather"),
            &[waves("I420", size)],
            "NV12",
            UVec2::new(600, 300),
        );
    }
    let kalibr = project(include_str!("../calibration/samples/kalibr.yaml"));
    let sizes = [[320, 200], [320, 200], [256, 256], [188, 120]];
    let inputs = sizes.map(|size| waves("RGBx", size.into()));
    assert_turns(
        &format!("{kalibr} blend=feather distance=0.5"),
        &inputs,
        "RGBA",
        UVec2::new(1200, 600),
    );
    assert_no_mesh_was_needed();
});

// With pixels this small, most positions are interpolated. The edges of cube faces, the wrap of a panoramic
// input, and the rim of a lens are where they must not be.
case!(fine_views_move, [TestDriver, Gpu], timeout = 180, {
    for (lens, size, view, output) in [
        ("f4 v360", [600, 150], "projection=cubemap", [1150, 767]),
        ("f4 v360 y170", [600, 150], "fov=100", [500, 400]),
        ("f21 v200 y120", [500, 400], "fov=100", [450, 300]),
        ("f0 v40 y40 p-20", [800, 600], "fov=70", [300, 200]),
    ] {
        let [width, height] = size;
        let rig = project(&format!(
            "p f2 w600 h300 v360\ni w{width} h{height} {lens} n\"a\"\n"
        ));
        let properties = format!("{rig} blend=feather {view}");
        assert_turns(
            &properties,
            &[waves("NV12", size.into())],
            "NV12",
            output.into(),
        );
    }
    assert_no_mesh_was_needed();
});

// The mesh has one anti-aliasing filter for a tile, and a moving view one for each thread. They differ where the
// scale changes within a tile: on a very small output, and at the poles of a panoramic input.
case!(
    a_filter_that_changes_within_a_tile_stays_close,
    [TestDriver, Gpu],
    {
        let inputs = capture_all("NV12", [DVec3::ONE; 4], scenery);
        let small = turned_and_still(
            &format!("{} blend=feather", fisheyes()),
            &inputs,
            &info("NV12", CANVAS / 4),
        );
        let rig = project("p f2 w600 h300 v360\ni w200 h160 y20 p-10 r5 f4 v360 n\"a\"\n");
        let inputs = [waves("I420", UVec2::new(200, 160))];
        let panoramic = turned_and_still(&rig, &inputs, &info("NV12", UVec2::new(600, 300)));
        for ([moved, still], least) in [(small, 45.0), (panoramic, 55.0)] {
            assert!(moved.psnr(&still) > least, "{}", moved.psnr(&still));
        }
    }
);

case!(
    include_masks_and_transparency_move_with_a_mesh,
    [TestDriver, Gpu],
    {
        let inputs = [0, 1].map(|_| waves("RGBA", UVec2::new(200, 160)));
        let rig = project(include_str!("../calibration/samples/hugin.pto"));
        assert_turns(
            &format!("{rig} blend=feather"),
            &inputs,
            "RGBA",
            UVec2::new(400, 170),
        );
        let mut inputs = capture_all("RGBA", [DVec3::ONE; 4], scenery);
        let rig = format!("{} blend=feather", fisheyes());
        assert_turns(&rig, &inputs, "RGBA", CANVAS);
        inputs[0].bytes[60_000..90_000].fill(0);
        assert_turns(&rig, &inputs, "RGBA", CANVAS);
    }
);

case!(
    moved_seams_and_flow_turn_with_the_view,
    [TestDriver, Gpu],
    {
        assert_turns(
            &format!("{} blend=multiband", fisheyes()),
            &passer_by(),
            "NV12",
            CANVAS,
        );
        let walker = super::walker::Walker {
            is_before_windows: false,
            distance: 1.0,
            resolution: 1440,
            is_walking: false,
        };
        let properties = format!(
            "{} blend=feather parallax=flow fov=120",
            walker.properties()
        );
        assert_turns(
            &properties,
            &walker.capture("NV12", 0),
            "NV12",
            UVec2::new(480, 300),
        );
        assert_no_mesh_was_needed();
    }
);

case!(a_view_that_stops_is_baked_again, [TestDriver], {
    let inputs = capture_all("NV12", [DVec3::ONE; 4], scenery);
    let changes = [&["", TURN][..], &[""; 38]].concat();
    stitch_changing(
        &format!("{} blend=feather", fisheyes()),
        &inputs,
        &info("NV12", UVec2::new(64, 32)),
        &changes,
    );
    let report = driver::report();
    let launches = report.group("launches");
    assert_eq!(
        (launches["stitch_view_yuv"], launches["stitch_yuv"]),
        (30, 10)
    );
});
