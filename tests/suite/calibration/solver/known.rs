//! Views at known angles, with noise and unequal exposure.

use glam::{DVec2, DVec3, UVec2};
use gstnvcodec::testing::stitch::rig::Projection::{
    Cylindrical, Equisolid, Fisheye, Rectilinear, Stereographic,
};
use gstnvcodec::testing::stitch::rig::{FrameShape, Response, View, centre_of};
use gstnvcodec::testing::stitch::solver::{Hints, LensKind, Picture, calibrate};

use super::scene::{Scene, Shot, cell_grey, input, inputs, shots, speckle};
use super::{
    assert_within_a_tenth, other_warnings, points, rays, side_by_side, solve, solve_with, wood,
    worst_error,
};
use crate::case;
use crate::support::scratch;

const RING: [[f64; 3]; 6] = [
    [0.0, 2.0, 1.0],
    [-118.0, -3.0, 0.0],
    [61.5, 0.0, -2.0],
    [178.0, 1.0, 3.0],
    [-57.0, -1.0, 0.5],
    [122.0, 4.0, -1.0],
];
const PAIR: [[f64; 3]; 2] = [[22.0, -3.0, 1.0], [-20.0, 1.0, -1.5]];
const BACK_TO_BACK: [[f64; 3]; 2] = [[20.0, 0.0, 0.0], [-158.7, 0.8, -1.2]];

case!(
    flat_views_of_a_real_sphere_come_within_a_tenth_of_a_degree,
    [NoGpu],
    {
        let wood = wood();
        let row = [[0.0, -12.0, 0.0], [38.0, -10.0, 2.0], [-35.0, -13.0, -1.0]];
        for (shots, projection) in [
            (shots(Rectilinear, [640, 480], 85.0, &RING), Cylindrical),
            (shots(Rectilinear, [640, 480], 60.0, &row), Cylindrical),
            (
                shots(
                    Rectilinear,
                    [800, 450],
                    62.0,
                    &[[15.0, 0.0, 0.0], [-15.0, 2.0, 1.0]],
                ),
                Rectilinear,
            ),
        ] {
            let solution = solve(&inputs(&shots, &wood));
            assert_within_a_tenth(&shots, &solution);
            assert_eq!(solution.rig.canvas.projection(), projection);
            assert_eq!(solution.rig.canvas.fov() == 360.0, shots.len() == 6);
            assert!(other_warnings(&solution).is_empty() && !solution.is_sphere);
        }
    }
);

case!(
    fisheye_views_of_a_real_sphere_come_within_a_tenth_of_a_degree,
    [NoGpu],
    {
        let wood = wood();
        let four = [
            [0.0, 0.0, 0.0],
            [88.0, 3.0, 1.0],
            [183.0, -2.0, 0.0],
            [-91.0, 1.0, -2.0],
        ];
        let three = [[0.0, 5.0, 0.0], [123.0, -3.0, 1.0], [-119.0, 0.0, 2.0]];
        for (shots, is_sphere) in [
            (shots(Fisheye, [800, 500], 130.0, &four), false),
            (
                shots(
                    Stereographic,
                    [800, 450],
                    115.0,
                    &[[35.0, 0.0, 0.0], [-35.0, 2.0, 1.0]],
                ),
                false,
            ),
            (shots(Equisolid, [800, 800], 190.0, &three), true),
            (shots(Fisheye, [1000, 1000], 197.0, &BACK_TO_BACK), true),
        ] {
            let solution = solve(&inputs(&shots, &wood));
            assert_within_a_tenth(&shots, &solution);
            let size = solution.rig.canvas.size();
            assert_eq!(
                (solution.is_sphere, size.x == 2 * size.y),
                (is_sphere, is_sphere)
            );
        }
    }
);

case!(two_fisheyes_in_a_squeezed_frame_share_a_pad, [NoGpu], {
    let shots = shots(Fisheye, [720, 720], 200.0, &BACK_TO_BACK);
    let mut frame = input("both", vec![side_by_side(&shots, &speckle)]);
    frame.size = UVec2::new(2560, 1440);
    let shape = FrameShape::from(frame.size);
    let solution = solve(&[frame]);
    let rig = solution.rig.fitted(&[Some(shape)]);
    assert!(
        rig.cameras
            .iter()
            .all(|it| it.pad == 0 && !it.is_cropped(&shape))
    );
    let place = |camera, point: DVec2| {
        (point + 0.5 + DVec2::X * 720.0 * camera as f64) * DVec2::new(16.0 / 9.0, 2.0) - 0.5
    };
    let error = worst_error(&rays(&shots, &rig, place));
    assert!(
        solution.is_sphere && error < 0.1,
        "{error}: {}",
        solution.rig_file
    );
});

case!(
    glare_in_the_lens_barrel_does_not_hide_the_circles,
    [NoGpu],
    {
        let mut shots = shots(Fisheye, [640, 640], 200.0, &BACK_TO_BACK);
        shots.iter_mut().for_each(|it| it.exposure = 1.2);
        let mut frame = side_by_side(&shots, &speckle);
        for (index, value) in frame.luma.iter_mut().enumerate() {
            let offset = DVec2::new((index % 640) as f64, (index / 1280) as f64) - 319.5;
            if (320.0..380.0).contains(&offset.length()) && offset.y < 0.0 {
                *value = 75;
            }
        }
        let rig = solve(&[input("both", vec![frame])]).rig;
        let place = |camera, point| point + DVec2::X * 640.0 * camera as f64;
        let error = worst_error(&rays(&shots, &rig, place));
        assert!(error < 0.1, "{error} degrees off");
    }
);

case!(cameras_may_differ_in_size_and_focal_length, [NoGpu], {
    let mut shots = shots(Rectilinear, [640, 400], 75.0, &PAIR);
    shots[1].view = View::new(Rectilinear, UVec2::new(600, 450), 50.0).rotated(-8.0, 1.0, 2.0);
    assert_within_a_tenth(&shots, &solve(&inputs(&shots, &speckle)));
});

case!(a_clock_and_black_bars_are_not_part_of_the_scene, [NoGpu], {
    let shots = shots(Rectilinear, [640, 480], 70.0, &PAIR);
    let mut inputs = inputs(&shots, &speckle);
    for input in &mut inputs {
        for (index, value) in input.pictures[0].luma.iter_mut().enumerate() {
            let (x, y) = (index % 640, index / 640);
            if !(60..420).contains(&y) {
                *value = 16;
            } else if y < 130 {
                *value = (255.0 * cell_grey(DVec3::new(x as f64, y as f64, 0.0) / 7.0)) as u8;
            }
        }
    }
    let solution = solve(&inputs);
    assert_within_a_tenth(&shots, &solution);
    for camera in &solution.rig.cameras {
        let usable =
            [59.0, 66.0, 413.0, 420.0].map(|y| camera.edge_distance(DVec2::new(320.0, y)) > 0.0);
        assert_eq!(usable, [false, true, true, false]);
    }
});

case!(a_blank_moment_is_passed_over, [NoGpu], {
    let shots = shots(Rectilinear, [640, 400], 70.0, &PAIR);
    let mut inputs = inputs(&shots, &speckle);
    for (input, shot) in inputs.iter_mut().zip(&shots) {
        // A recording that fades in, so that only its last picture shows anything.
        let black = shot.picture(&|_| 0.0, 9);
        input.pictures.splice(..0, vec![black; 3]);
    }
    assert_within_a_tenth(&shots, &solve(&inputs));
});

case!(
    the_panorama_has_the_cameras_resolution_or_the_given_width,
    [NoGpu],
    {
        let shots = shots(
            Rectilinear,
            [480, 320],
            70.0,
            &[[-25.0, 0.0, 0.0], [25.0, 0.0, 0.0]],
        );
        let mut inputs = inputs(&shots, &speckle);
        inputs.iter_mut().for_each(|input| input.size *= 4);
        let canvas = |hints| solve_with(&inputs, &hints).rig.canvas;
        // The cameras span 120 degrees, and at their sides they are 4 * 320 * cos(35) pixels of a cylinder high.
        let natural = canvas(Hints::default());
        let focal = 960.0 / 35f64.to_radians().tan();
        let share = natural.size().as_dvec2() / DVec2::new(120f64.to_radians() * focal, 1048.5);
        assert!(
            share.min_element() > 0.96 && share.max_element() < 1.01,
            "{share}"
        );
        let width = Some(1000);
        assert_eq!(
            canvas(Hints {
                width,
                ..Hints::default()
            })
            .size()
            .x,
            1000
        );
        let max_side = Some(2048);
        assert!(
            (2040..=2048).contains(
                &canvas(Hints {
                    max_side,
                    ..Hints::default()
                })
                .size()
                .x
            )
        );
    }
);

/// Multiplies the light at each pixel.
fn darken(picture: &mut Picture, factor: impl Fn(DVec2) -> f64) {
    let (width, slope) = (picture.size.x as usize, Response::TYPICAL.slope);
    for (index, value) in picture.luma.iter_mut().enumerate() {
        let pixel = DVec2::new((index % width) as f64, (index / width) as f64);
        let light = Response::TYPICAL.light(f64::from(*value) / 255.0) * factor(pixel);
        *value = (255.0 * slope * light / (1.0 + (slope - 1.0) * light)).round() as u8;
    }
}

case!(vignetting_is_fitted_where_there_is_some, [NoGpu], {
    let size = UVec2::new(640, 400);
    let falloff = |pixel: DVec2| {
        1.0 - 0.4 * (pixel - centre_of(size)).length_squared() / centre_of(size).length_squared()
    };
    let mut shots = shots(Rectilinear, size.into(), 70.0, &PAIR);
    shots[1].exposure = 1.0;
    let mut inputs = inputs(&shots, &speckle);
    assert!(!solve(&inputs).rig_file.contains("vignetting"));
    for (input, exposure) in inputs.iter_mut().zip([1.0, 0.7]) {
        darken(&mut input.pictures[0], |pixel| exposure * falloff(pixel));
    }
    let cameras = solve(&inputs).rig.cameras;
    for point in points(size) {
        let found = cameras[0].vignetting(point);
        assert!((found - falloff(point)).abs() < 0.02, "{found} at {point}");
    }
    let ratio = cameras[0].photometry.gain[1] / cameras[1].photometry.gain[1];
    assert!((ratio - 0.7).abs() < 0.02, "{ratio}");
});

case!(a_360_cameras_dark_rims_are_told_from_its_scene, [NoGpu], {
    let centre = centre_of(UVec2::splat(720));
    // What the rig says of the light at 0.9 of the radius, which is about where the seam is.
    let at_seam = |fov, scene: Scene, falloff: fn(f64) -> f64| {
        let mut inputs = inputs(&shots(Fisheye, [720, 720], fov, &BACK_TO_BACK), scene);
        for input in &mut inputs {
            darken(&mut input.pictures[0], |pixel| {
                falloff(pixel.distance(centre).min(360.0) / 360.0)
            });
        }
        solve(&inputs).rig.cameras[0].vignetting(centre + DVec2::X * 324.0)
    };
    for fov in [200.0, 192.0] {
        let found = at_seam(fov, &speckle, |radius| 1.0 - 0.5 * radius.powi(4));
        assert!((found - 0.672).abs() < 0.07, "{found} at {fov}");
    }
    let dark_belt = |ray: DVec3| speckle(ray) * (0.6 + ray.z.abs()).min(1.0);
    assert_eq!(at_seam(200.0, &dark_belt, |_| 1.0), 1.0);
    // Only the last degrees are shaded, by the lens's barrel.
    let found = at_seam(200.0, &speckle, |radius| (10.0 - 9.9 * radius).min(1.0));
    assert!(found > 0.9, "{found}");
});

case!(hints_give_the_lens, [NoGpu], {
    let shots = shots(
        Fisheye,
        [640, 400],
        120.0,
        &[[40.0, 0.0, 0.0], [-40.0, 2.0, 1.0]],
    );
    let inputs = inputs(&shots, &speckle);
    let mut hints = Hints {
        lens: Some(LensKind::Fisheye),
        fov: Some(112.0),
        ..Hints::default()
    };
    assert_within_a_tenth(&shots, &solve_with(&inputs, &hints));
    let narrow = super::scene::shots(
        Fisheye,
        [640, 400],
        45.0,
        &[[13.0, 0.0, 0.0], [-13.0, 1.0, 0.0]],
    );
    let narrow_hints = Hints {
        fov: None,
        ..hints.clone()
    };
    let summary = solve_with(&super::scene::inputs(&narrow, &speckle), &narrow_hints).summary;
    assert!(summary.contains("fisheye lens"), "{summary}");

    // The file describes the lens at twice the size.
    let focal = 1280.0 / 120f64.to_radians();
    let lens = format!(
        "K: [{focal}, 0, 639.5, 0, {focal}, 399.5, 0, 0, 1]\nD: [0, 0, 0, 0]\nresolution: [1280, 800]\n"
    );
    std::fs::write(scratch("a \"lens\".yaml"), lens).unwrap();
    (hints.fov, hints.lens_file) = (None, Some(scratch("a \"lens\".yaml")));
    let mut solution = solve_with(&inputs, &hints);
    assert!(solution.rig_file.contains("lens_file") && solution.rig.canvas.size().x < 1200);
    solution.rig = solution.rig.fitted(&[Some(inputs[0].size.into()); 2]);
    assert_within_a_tenth(&shots, &solution);
});

case!(the_circles_of_a_theta_s_lie_on_their_sides, [NoGpu], {
    let shots = shots(
        Fisheye,
        [640, 640],
        195.0,
        &[[0.0, 0.0, 90.0], [180.0, 0.0, -90.0]],
    );
    let mut frame = side_by_side(&shots, &speckle);
    frame.size.y = 720;
    frame.luma.resize(1280 * 720, 8);
    let rig = solve(&[input("theta", vec![frame])]).rig;
    let place = |camera, point| point + DVec2::X * 640.0 * camera as f64;
    for [truth, found] in rays(&shots, &rig, place) {
        assert!(
            (truth.y - found.y).abs() < 0.01,
            "{found} is not as high as {truth}"
        );
    }
});

case!(
    a_narrow_lens_is_no_fisheye_however_it_bends_lines,
    [NoGpu],
    {
        let angles = [[-12.0, 0.0, 0.0], [12.0, 1.0, 1.0]];
        for (fov, words) in [(45.0, "flat lens"), (100.0, "fisheye lens")] {
            let shots = shots(Fisheye, [640, 480], fov, &angles);
            let summary = solve(&inputs(&shots, &|ray| speckle(2.0 * ray))).summary;
            assert_eq!(summary.matches(words).count(), 2, "{summary}");
        }
    }
);

case!(a_camchain_gives_each_camera_its_own_lens, [NoGpu], {
    let mut shots = shots(Fisheye, [640, 400], 120.0, &PAIR);
    shots[1].view = View::new(Fisheye, UVec2::new(600, 450), 95.0).rotated(-30.0, 1.0, 2.0);
    let camera = |(number, shot): (usize, &Shot)| {
        let (size, centre) = (shot.view.size(), centre_of(shot.view.size()));
        let focal = f64::from(size.x) / shot.view.fov().to_radians();
        format!(
            "cam{number}:\n  camera_model: pinhole\n  intrinsics: [{focal}, {focal}, {}, {}]\n  \
             distortion_model: equidistant\n  distortion_coeffs: [0, 0, 0, 0]\n  resolution: {size}\n",
            centre.x, centre.y
        )
    };
    let chain: String = shots.iter().enumerate().map(camera).collect();
    std::fs::write(scratch("chain.yaml"), chain).unwrap();
    let hints = Hints {
        lens_file: Some(scratch("chain.yaml")),
        ..Hints::default()
    };
    let mut inputs = inputs(&shots, &speckle);
    assert_within_a_tenth(&shots, &solve_with(&inputs, &hints));

    inputs.push(inputs[0].clone());
    let message = calibrate(&inputs, &hints).unwrap_err().to_string();
    assert!(
        message.contains("has 2 lenses, and there are 3 cameras"),
        "{message}"
    );
});
