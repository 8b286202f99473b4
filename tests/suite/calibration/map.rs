use std::path::Path;

use gstnvcodec::testing::stitch::calibration::map;

use super::{HUGIN, assert_near, assert_refused, parse, seen_by, towards};
use crate::case;

/// A map as the documentation says to write one: a single camera whose frame is the whole sphere.
pub fn written_by_hand() -> Vec<u8> {
    let header = br#"{"cameras": [{"input": 0, "size": [360, 180], "nodes": [2, 2]}]}"#;
    let positions = [-0.5, -0.5, 359.5, -0.5, -0.5, 179.5, 359.5, 179.5].map(f32::to_le_bytes);
    [
        b"GSTNVMAP\x01\0\0\0",
        &(header.len() as u32).to_le_bytes()[..],
        header,
        positions.as_flattened(),
    ]
    .concat()
}

case!(the_documented_layout_is_read, [NoGpu], {
    let rig = map::parse(&written_by_hand(), Path::new("a.map"))
        .unwrap()
        .rig;
    assert_near(
        rig.cameras[0].project(towards(30.0, 10.0)),
        [209.5, 79.5],
        1e-6,
    );
});

case!(an_exported_map_keeps_geometry_masks_and_canvas, [NoGpu], {
    let exact = parse(HUGIN).rig;
    let tabled = map::parse(&map::export(&exact).unwrap(), Path::new("a.map"))
        .unwrap()
        .rig;
    assert_eq!(tabled.canvas.size(), exact.canvas.size());
    assert!(
        tabled
            .canvas
            .ray(5.0, 5.0)
            .unwrap()
            .distance(exact.canvas.ray(5.0, 5.0).unwrap())
            < 1e-9
    );
    let mut compared = 0;
    for (yaw, pitch) in (0..120).flat_map(|yaw| (0..60).map(move |pitch| (yaw, pitch))) {
        let ray = towards(f64::from(yaw) * 3.001, f64::from(pitch) * 3.01 - 89.0);
        for camera in 0..2 {
            let found = tabled.locate(camera, ray).filter(|hit| hit.edge > 0.0);
            match exact.locate(camera, ray) {
                Some(hit) if hit.edge > 1.5 => {
                    assert_near(found.map(|hit| hit.pixel), hit.pixel.into(), 0.01);
                    compared += 1;
                }
                Some(hit) if hit.edge > -1.5 => {}
                _ => assert_eq!(found, None),
            }
        }
    }
    assert!(compared > 4000);
    assert!(
        !seen_by(&tabled, 180.1, 0.1).contains(&0),
        "nothing is interpolated across the back of a fisheye"
    );
});

case!(a_foreign_or_damaged_map_is_refused, [NoGpu], {
    let good = written_by_hand();
    let changed = |from: &str, to: &str| {
        let at = good
            .windows(from.len())
            .position(|bytes| bytes == from.as_bytes())
            .unwrap();
        [&good[..at], to.as_bytes(), &good[at + to.len()..]].concat()
    };
    for (bytes, word) in [
        (b"VRv10".to_vec(), "export-map"),
        (changed("\x01", "\x02"), "version 2"),
        (changed("[2, 2]", "[9,99]"), "ends early"),
        (changed("[2, 2]", "[1, 4]"), "2 x 2"),
        (good[..good.len() - 1].to_vec(), "ends early"),
        ([&good[..], b"x"].concat(), "follow"),
    ] {
        let message = map::parse(&bytes, Path::new("a.map"))
            .unwrap_err()
            .to_string();
        assert!(
            message.starts_with("a.map: ") && message.contains(word),
            "{message}"
        );
    }
    assert_refused(good, &["`map`"]);
});
