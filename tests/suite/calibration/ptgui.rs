use glam::{DVec2, UVec2};
use gstnvcodec::testing::stitch::calibration::Calibration;

use super::{PTGUI_JSON, PTGUI_TEXT, assert_near, assert_refused, parse, seen_by, towards};
use crate::case;
use crate::support::data;

case!(
    text_geometry_reproduces_the_distances_that_ptgui_stored,
    [NoGpu],
    {
        let text = std::fs::read_to_string(data("projects/stitchEm/input_panorama.pts")).unwrap();
        let stored = text
            .lines()
            .filter_map(|line| line.strip_prefix("# Control Point No ")?.split_once(": "));
        let stored: Vec<f64> = stored
            .map(|(_, distance)| distance.trim().parse().unwrap())
            .filter(|&distance| distance >= 0.0)
            .collect();
        let Calibration {
            rig,
            control_points,
            ..
        } = parse(text);
        assert_eq!((control_points.len(), stored.len()), (261, 261));
        for (point, stored) in control_points.iter().zip(stored) {
            let ray = rig.cameras[point.images[0]]
                .unproject(point.pixels[0])
                .unwrap();
            let distance = rig.cameras[point.images[1]]
                .project(ray)
                .unwrap()
                .distance(point.pixels[1]);
            assert!(
                (distance - stored).abs() < 0.01,
                "{point:?} is {distance} apart, and PTGui says {stored}"
            );
        }
    }
);

case!(json_control_points_meet, [NoGpu], {
    let project =
        Calibration::load(&data("rigs/bridge-3fisheye/Under the Bridge PTGui.pts")).unwrap();
    assert_eq!(project.control_points.len(), 29);
    for point in &project.control_points {
        assert!(
            project.control_point_error(point).unwrap() < 0.2,
            "{point:?}"
        );
    }
    assert!(
        project.rig.cameras[0].area.masks.is_empty()
            && project.rig.cameras[1].area.masks.len() == 1
    );
});

case!(painted_masks_exclude_and_include, [NoGpu], {
    for text in [PTGUI_TEXT, PTGUI_JSON] {
        let project = parse(text);
        let rig = &project.rig;
        assert_eq!(rig.cameras[1].name, "right.jpg");
        assert_eq!(
            rig.canvas.size().x,
            4 * rig.canvas.size().y,
            "{}",
            project.format
        );
        assert!((rig.cameras[0].edge_distance(DVec2::new(24.5, 30.0)) - 5.0).abs() < 0.1);
        assert!(seen_by(rig, -35.0, 0.0).is_empty(), "red");
        assert_eq!(seen_by(rig, 15.0, 0.0), [0, 1]);
        assert_eq!(seen_by(rig, 35.0, 0.0), [0], "green");
    }
});

case!(a_text_crop_moves_the_lens, [NoGpu], {
    let rig = parse(PTGUI_TEXT).rig;
    assert_eq!(rig.cameras[1].size, UVec2::new(80, 60));
    assert_near(
        rig.cameras[1].project(towards(45.0, 0.0)),
        [49.5, 29.5],
        1e-9,
    );
    assert_near(
        rig.cameras[1].project(towards(90.0, 0.0)),
        [79.5, 29.5],
        1e-9,
    );
    assert_eq!(rig.cameras[0].photometry.gain, [2.0; 3]);
});

case!(what_would_give_a_wrong_picture_is_refused, [NoGpu], {
    assert_refused(
        PTGUI_TEXT.replace("#-viewpoint 0 0", "#-viewpoint 0 1"),
        &["line 15", "viewpoint"],
    );
    assert_refused(
        PTGUI_TEXT.replace("sourcemask iVBOR", "sourcemask AAAAA"),
        &["line 15", "PNG"],
    );
    assert_refused("# PTGui Trial Project File\nx9Qz", &["trial"]);
    assert_refused(
        r#"{"contenttype": "com.ptgui.project", "project": "x9Qz"}"#,
        &["trial"],
    );
    assert_refused(
        PTGUI_JSON.replace("\"vpx\": 0", "\"vpx\": 1"),
        &["image 0", "viewpoint"],
    );
    assert_refused(
        PTGUI_JSON.replace("\"mirrored\": false", "\"mirrored\": true"),
        &["mirrored"],
    );
    assert_refused(
        PTGUI_JSON.replace("\"globallens\": 0", "\"globallens\": 4"),
        &["lens"],
    );
    assert_refused(&PTGUI_JSON[..200], &["JSON", "line"]);
});
