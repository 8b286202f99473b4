//! Automatic exposure on real footage, against the same picture without it.

use std::ops::Range;

use glam::{DVec3, UVec2};

use super::fixture::*;
use super::frame::{Frame, info, spread};
use crate::case;
use crate::support::{Level, data, level, need_elements, run, scratch};

/// What `gst-nvcodec rig calibrate` finds for the footage of these names.
const QUAD_BIKE: &str = r#"{"version": 1, "cameras": [
    {"input": 0, "pitch": -0.065, "roll": -0.138, "size": [1440, 720], "frame_size": [1280, 720],
     "lens": "fisheye", "fov": 190.2, "centre": [360.48, 357.99], "circle": [357.7, 351.4, 359.03]},
    {"input": 0, "yaw": -179.813, "pitch": 0.048, "roll": -0.138, "size": [1440, 720], "frame_size": [1280, 720],
     "lens": "fisheye", "fov": 190.2, "centre": [1081.93, 359.04], "circle": [1079.5, 359.5, 359.03]}]}"#;
const WEIR: &str = r#"{"version": 1,
  "output": {"projection": "rectilinear", "width": 2776, "height": 798, "fov": 47.239, "crop": [0, 2776, 106, 798]},
  "cameras": [
    {"yaw": -10.238, "pitch": -1.839, "roll": 0.074, "size": [1333, 750], "lens": 1.1503, "fov": 26.66,
     "centre": [680.39, 348.14]},
    {"yaw": 0.206, "pitch": -0.654, "roll": -0.182, "size": [1333, 750], "lens": 1.1503, "fov": 23.555,
     "centre": [672.08, 367.83]},
    {"yaw": 11.881, "pitch": 0.07, "roll": 0.113, "size": [1333, 750], "lens": 1.1503, "fov": 23.588,
     "centre": [660.47, 346.34]}]}"#;

const SPHERE: UVec2 = UVec2::new(640, 320);

fn rig(text: &str) -> String {
    std::fs::write(scratch("rig.json"), text).unwrap();
    format!("pts={}", scratch("rig.json").display())
}

fn decode(name: &str, decoder: &str) -> Vec<Frame> {
    let path = data(name).display().to_string();
    let outcome = run(&format!(
        "filesrc location={path} ! {decoder} ! appsink name=sink"
    ));
    outcome.samples.iter().map(Frame::of).collect()
}

fn stills(names: [&str; 3], folder: &str) -> [Frame; 3] {
    need_elements(&["jpegdec"]);
    names.map(|name| decode(&format!("{folder}/{name}.jpg"), "jpegdec").remove(0))
}

/// The first frame with `exposure=auto` and with `off`. On a GPU, the first must also be what the CPU draws.
fn with_and_without(properties: &str, inputs: &[Frame], size: UVec2) -> [Frame; 2] {
    let draw = |more: &str| stitch(&format!("{properties} {more}"), inputs, &info("RGBA", size));
    let matched = draw("exposure=auto");
    if level() != Level::NoGpu {
        matched.assert_within(2.0, &draw("exposure=auto backend=cpu"), properties);
    }
    [matched, draw("exposure=off")]
}

fn colours(frame: &Frame, columns: Range<u32>, rows: Range<u32>) -> Vec<DVec3> {
    let places = rows.flat_map(|y| columns.clone().map(move |x| (x, y)));
    (places.map(|(x, y)| DVec3::from([0, 1, 2].map(|it| frame.at(it, x, y))))).collect()
}

fn mean(frame: &Frame, columns: Range<u32>, rows: Range<u32>) -> DVec3 {
    let colours = colours(frame, columns, rows);
    colours.iter().sum::<DVec3>() / colours.len() as f64
}

case!(
    a_red_bonnet_tints_neither_road_nor_sun,
    [NoGpu, TestDriver, Gpu],
    {
        need_elements(&["qtdemux", "avdec_h264"]);
        let frames = decode(
            "uncalibrated/quad-bike/dual-fisheye.mp4",
            "qtdemux ! h264parse ! avdec_h264",
        );
        let properties = format!("{} blend=multiband", rig(QUAD_BIKE));
        let [matched, untouched] = with_and_without(&properties, &frames[..1], SPHERE);
        let [road, plain] = [&matched, &untouched].map(|it| mean(it, 600..636, 185..215));
        let sun = mean(&matched, 268..284, 70..84);
        println!("the road is {road:.0} and was {plain:.0}, and the sun is {sun:.0}");
        assert!(spread(road.to_array()) <= 4.0 && road.abs_diff_eq(plain, 12.0));
        assert!(sun.min_element() >= 252.0);
    }
);

case!(gains_are_steady_on_a_moving_quad_bike, [NoGpu], {
    need_elements(&["qtdemux", "avdec_h264"]);
    let frames = decode(
        "uncalibrated/quad-bike/dual-fisheye.mp4",
        "qtdemux ! h264parse ! avdec_h264",
    );
    let [matched, untouched] = ["auto", "off"].map(|exposure| {
        let road = "projection=rectilinear yaw=168 pitch=-22 fov=12";
        let properties = format!("{} {road} blend=none exposure={exposure}", rig(QUAD_BIKE));
        let stitched = stitch_all(
            &properties,
            &Vec::from_iter(frames.chunks(1)),
            &info("RGBA", UVec2::splat(32)),
        );
        Vec::from_iter(stitched.iter().map(|it| mean(it, 0..32, 0..32)))
    });
    let changes = Vec::from_iter(matched.iter().zip(untouched).map(|(it, plain)| it - plain));
    let steps = changes
        .windows(2)
        .map(|it| (it[1] - it[0]).abs().max_element());
    let step = steps.fold(0.0, f64::max);
    let tint = (changes.iter().map(|it| spread(it.to_array()))).fold(0.0, f64::max);
    println!("the road's correction has steps of {step:.1} and a tint of {tint:.1}");
    assert!(step <= 1.5 && tint <= 6.0);
});

case!(a_sunlit_wall_keeps_its_detail, [NoGpu, TestDriver, Gpu], {
    let inputs = stills(["weir_1", "weir_2", "weir_3"], "uncalibrated/weir");
    let properties = format!("{} blend=multiband", rig(WEIR));
    let [matched, untouched] = with_and_without(&properties, &inputs, UVec2::new(640, 160));
    let wall = colours(&matched, 142..200, 5..65);
    let clipped = wall.iter().filter(|it| it.max_element() >= 254.0).count();
    let clipped = clipped as f64 / wall.len() as f64;
    // The first photograph is far darker than the others.
    let [shade, plain] = [&matched, &untouched].map(|it| mean(it, 0..60, 20..120).y);
    println!(
        "{clipped:.3} of the wall is clipped, and the shade went from {plain:.0} to {shade:.0}"
    );
    assert!(clipped <= 0.06 && shade > 1.3 * plain);
});

case!(
    flare_under_a_bridge_does_not_tint_the_sky,
    [NoGpu, TestDriver, Gpu],
    {
        let names = ["CameraA.0001", "CameraB.0001", "CameraC.0001"];
        let inputs = stills(names, "rigs/bridge-3fisheye/Media");
        let project = data("rigs/bridge-3fisheye/converted.pto");
        let properties = format!("pts={} blend=multiband", project.display());
        let [sky, plain] =
            with_and_without(&properties, &inputs, SPHERE).map(|it| mean(&it, 150..280, 20..50));
        println!("the sky is {sky:.0} and was {plain:.0}");
        assert!(sky.abs_diff_eq(plain, 6.0));
    }
);
