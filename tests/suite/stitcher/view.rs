//! The virtual camera and the grid.

use gst::prelude::*;

use super::harness::StitcherHarness;
use super::{BLACK, BLUE, Colour, GREEN, GREY, Picture, RED, assert_colours, source};
use crate::case;
use crate::support::{run, scratch};

const YELLOW: Colour = [200, 200, 30];
const PURPLE: Colour = [200, 30, 200];

/// Looks out from inside a cube: red ahead, green right, blue behind, grey left, yellow up, purple down.
fn inside_a_cube(properties: &str) -> Picture {
    let faces = [
        ("y0", RED),
        ("y90", GREEN),
        ("y180", BLUE),
        ("y-90", GREY),
        ("p90", YELLOW),
        ("p-90", PURPLE),
    ];
    let images = faces
        .map(|(pose, _)| format!("i w32 h32 f0 v92 {pose}\n"))
        .concat();
    std::fs::write(scratch("cube.pto"), format!("p f2 w128 h64 v360\n{images}")).unwrap();
    let cameras = faces
        .map(|(_, colour)| source(1, colour, "format=RGBx,width=32,height=32") + " ! st.")
        .join(" ");
    let path = scratch("cube.pto");
    let stitcher = format!(
        "videostitcher name=st blend=none pts={} {properties}",
        path.display()
    );
    Picture::of(
        &run(&format!(
            "{stitcher} ! video/x-raw,format=RGBA ! appsink name=sink {cameras}"
        ))
        .samples[0],
    )
}

case!(
    the_view_turns_and_zooms_in_every_projection,
    [NoGpu, TestDriver, Gpu],
    {
        for (properties, middle_right_top) in [
            ("", [RED, BLUE, YELLOW]),
            ("projection=cylindrical yaw=90", [GREEN, GREY, YELLOW]),
            ("projection=rectilinear fov=60", [RED, RED, RED]),
            (
                "projection=rectilinear fov=150 yaw=-90",
                [GREY, RED, YELLOW],
            ),
            ("projection=fisheye pitch=90", [YELLOW, GREEN, BLUE]),
            ("projection=fisheye roll=90", [RED, PURPLE, GREEN]),
            (
                "projection=stereographic pitch=-90 fov=240",
                [PURPLE, GREEN, RED],
            ),
        ] {
            let picture = inside_a_cube(properties);
            assert_colours(
                [
                    picture.at(0.5, 0.5),
                    picture.at(0.97, 0.5),
                    picture.at(0.5, 0.03),
                ],
                middle_right_top,
            );
        }
        let cubemap = inside_a_cube("projection=cubemap");
        let faces = [0.25, 0.75].map(|y| [0.17, 0.5, 0.83].map(|x| cubemap.at(x, y)));
        assert_colours(faces[0], [GREEN, GREY, YELLOW]);
        assert_colours(faces[1], [PURPLE, RED, BLUE]);
    }
);

case!(
    the_view_can_move_on_every_frame,
    [NoGpu, TestDriver, Gpu],
    {
        let colours = [RED, GREEN, BLUE, GREY];
        let mut harness = StitcherHarness::new("projection=rectilinear fov=40", 4, false);
        assert!(
            harness
                .stitcher
                .find_property("yaw")
                .unwrap()
                .flags()
                .contains(gst::PARAM_FLAG_CONTROLLABLE)
        );
        for (number, expected) in (0..).zip(colours) {
            harness.stitcher.set_property("yaw", 90.0 * number as f64);
            colours
                .into_iter()
                .enumerate()
                .for_each(|(camera, colour)| harness.push(camera, number, colour));
            assert_colours([harness.pull(number).at(0.5, 0.5)], [expected]);
        }
    }
);

case!(
    a_grid_at_its_own_size_copies_the_pictures,
    [NoGpu, TestDriver, Gpu],
    {
        let camera = |pattern| {
            format!(
                "videotestsrc num-buffers=1 pattern={pattern} ! video/x-raw,format=RGBA,width=40,height=24"
            )
        };
        let cameras = ["smpte75", "zone-plate kx2=20", "colors"].map(camera);
        let grid = Picture::of(&run(&format!(
        "videostitcher name=st layout=grid ! video/x-raw,format=RGBA ! appsink name=sink {} ! st.",
        cameras.join(" ! st. ")
    )).samples[0]);
        assert_eq!(grid.size(), (80, 48));
        for (cell, camera) in cameras.iter().enumerate() {
            let original = Picture::of(&run(&format!("{camera} ! appsink name=sink")).samples[0]);
            for pixel in 0..40 * 24 {
                let (x, y) = (
                    (f64::from(pixel % 40) + 0.5) / 40.0,
                    (f64::from(pixel / 40) + 0.5) / 24.0,
                );
                assert_colours(
                    [grid.at((x + (cell % 2) as f64) / 2.0, (y + (cell / 2) as f64) / 2.0)],
                    [original.at(x, y)],
                );
            }
        }
        assert_eq!(grid.at(0.75, 0.75), BLACK);
    }
);
