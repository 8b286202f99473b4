//! Real rigs, calibrated and checked against what other programs found.

use std::path::Path;

use glam::DVec2;
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::rig::Rig;
use gstnvcodec::testing::stitch::solver::{Hints, Input, Solution, calibrate, picture_size};

use super::scene::input;
use super::{decode, solve, solve_with};
use crate::case;
use crate::support::{data, scratch, tool};

fn still(path: &Path) -> Input {
    let mut input = input(&path.display().to_string(), decode(path, "null"));
    let size = picture_size(input.size);
    if size != input.size {
        input.pictures = decode(path, &format!("scale={}:{}", size.x, size.y));
    }
    input
}

fn stills(folder: &str, names: &[&str]) -> Vec<Input> {
    let path = |name| data(folder).join(format!("{name}.jpg"));
    names.iter().map(|name| still(&path(name))).collect()
}

/// The median distance of the control points of a project in our rig, in degrees.
fn median_error(mut project: Calibration, solution: Solution) -> f64 {
    project.rig = solution.rig;
    let points = project.control_points.iter();
    let mut errors: Vec<f64> = points
        .filter_map(|it| project.control_point_error(it))
        .collect();
    assert!(
        errors.len() >= 8 && errors.len() == project.control_points.len(),
        "{errors:?}"
    );
    errors.sort_by(f64::total_cmp);
    println!(
        "median of {} control points: {:.3} degrees",
        errors.len(),
        errors[errors.len() / 2]
    );
    errors[errors.len() / 2]
}

case!(the_control_points_of_real_projects_agree, [NoGpu], {
    for (project, limit) in [
        ("rigs/bridge-3fisheye/converted.pto", 0.3),
        ("rigs/gopro-fusion/made.pto", 0.5),
        ("rigs/cemetery/hugin.pto", 0.3),
    ] {
        let path = data(project);
        let project = Calibration::load(&path).unwrap();
        let cameras = project.rig.cameras.iter();
        let inputs: Vec<_> = cameras
            .map(|it| still(&path.with_file_name(&it.name)))
            .collect();
        let solution = solve(&inputs);
        assert_eq!(solution.is_sphere, inputs.len() < 5);
        let error = median_error(project, solution);
        assert!(error < limit, "{}: {error} degrees", path.display());
    }
});

case!(the_control_points_that_hugin_finds_agree, [NoGpu], {
    for (folder, names, fov, limit) in [
        // Several of these lie on a person near the cameras, and some are wrong.
        ("uncalibrated/futsal", &["left", "right"][..], "60", 0.25),
        (
            "uncalibrated/weir",
            &["weir_1", "weir_2", "weir_3"],
            "48",
            0.1,
        ),
    ] {
        let (inputs, project) = (stills(folder, names), scratch("points.pto"));
        let run = |program, arguments: &[&str]| {
            let output = tool(program)
                .arg("-o")
                .arg(&project)
                .args(arguments)
                .output();
            assert!(output.unwrap().status.success());
        };
        let files: Vec<_> = inputs.iter().map(|it| it.name.as_str()).collect();
        run("pto_gen", &[&["-f", fov], &files[..]].concat());
        run("cpfind", &["--fullscale", project.to_str().unwrap()]);
        let error = median_error(Calibration::load(&project).unwrap(), solve(&inputs));
        assert!(error < limit, "{folder}: {error} degrees");
    }
});

case!(a_real_court_is_levelled_by_its_lines, [NoGpu], {
    let solution = solve(&stills("uncalibrated/futsal", &["left", "right"]));
    // Two points on the court's end line and on its halfway line. They are parallel, so they meet on the horizon.
    let normal = |camera: usize, points: [[f64; 2]; 2]| {
        let [from, to] =
            points.map(|it| solution.rig.cameras[camera].unproject(it.into()).unwrap());
        from.cross(to)
    };
    let left = normal(0, [[8.0, 232.0], [295.0, 100.0]]);
    let middle = normal(0, [[1012.0, 55.0], [1023.0, 580.0]]);
    let degrees = left.cross(middle).normalize().y.asin().to_degrees();
    assert!(
        degrees.abs() < 3.0,
        "{degrees} degrees: {}",
        solution.summary
    );
});

case!(a_real_ring_closes_in_any_order, [NoGpu], {
    let names = ["cam0", "cam3", "cam1", "cam5", "cam2", "cam4"];
    let rig = solve(&stills("uncalibrated/ring6", &names)).rig;
    assert_eq!(rig.canvas.fov(), 360.0);
    for (camera, place) in rig.cameras.iter().zip([0.0, 3.0, 1.0, 5.0, 2.0, 4.0]) {
        let ray = camera.unproject(super::points(camera.size)[0]).unwrap();
        let off = ray.angle_between(crate::calibration::towards(60.0 * place, 0.0));
        assert!(off.to_degrees() < 6.0, "{}: {ray}", camera.name);
    }
});

case!(a_sliver_of_overlap_is_found_by_a_closer_look, [NoGpu], {
    let middle_of = |name| {
        let path = data("uncalibrated/ring6").join(name);
        input(name, decode(&path, "crop=0.52*iw:ih"))
    };
    // The ring's lenses span 103 degrees, and so their middles 66. The sliver alone suggests 49.
    let hints = Hints {
        fov: Some(66.3),
        ..Hints::default()
    };
    let rig = solve_with(&["cam0.jpg", "cam1.jpg"].map(middle_of), &hints).rig;
    // The whole pictures give the right place in the second camera for the first one's right edge.
    let whole = solve(&stills("uncalibrated/ring6", &["cam0", "cam1"])).rig;
    let cut = (whole.cameras[0].size - rig.cameras[0].size).as_dvec2() / 2.0;
    let seen = |rig: &Rig, pixel| {
        rig.locate(1, rig.cameras[0].unproject(pixel)?)
            .map(|it| it.pixel)
    };
    let edge = rig.cameras[0].size.as_dvec2() * DVec2::new(0.98, 0.5);
    let miss = (seen(&rig, edge).unwrap() + cut).distance(seen(&whole, edge + cut).unwrap());
    assert!(miss < 4.0, "{miss} pixels off");
});

case!(any_moments_of_a_gear_360_video_give_a_sphere, [NoGpu], {
    let frames = decode(
        &data("uncalibrated/quad-bike/dual-fisheye.mp4"),
        "extractplanes=y",
    );
    for first in [0, 9, 15] {
        let moments = frames[first..].iter().step_by(18).cloned().collect();
        let solution = solve(&[input("gear", moments)]);
        let [front, back] = [0, 1].map(|index| {
            let camera = &solution.rig.cameras[index];
            camera.unproject(camera.area.centre().unwrap()).unwrap()
        });
        assert!(solution.is_sphere && front.angle_between(back).to_degrees() > 176.0);
    }
});

case!(pictures_of_different_places_are_refused, [NoGpu], {
    let sets = [
        ["uncalibrated/ring6/cam0", "uncalibrated/ring6/cam3"],
        ["uncalibrated/ring6/cam1", "uncalibrated/ring6/cam4"],
        ["uncalibrated/weir/weir_1", "uncalibrated/futsal/left"],
        [
            "rigs/gopro-fusion/GPFR7152_img1",
            "rigs/bridge-3fisheye/Media/CameraB.0001",
        ],
    ];
    for names in sets {
        let outcome = calibrate(&stills("", &names), &Hints::default());
        let message = outcome.map(|it| it.summary).unwrap_err().to_string();
        assert!(message.starts_with("nothing in"), "{message}");
    }
});
