//! Overlaps that are thin, bare or moved by parallax.

use glam::DVec3;
use gstnvcodec::testing::stitch::rig::Projection::{Fisheye, Rectilinear};
use gstnvcodec::testing::stitch::solver::{Hints, Solution, calibrate};

use super::scene::{Shot, cell_grey, input, inputs, shots, speckle};
use super::{
    assert_warns, assert_within_a_tenth, other_warnings, rays, smoothed, solve, solve_with,
    worst_error,
};
use crate::case;

const PAIR: [[f64; 3]; 2] = [[22.0, -3.0, 1.0], [-20.0, 1.0, -1.5]];

case!(a_tenth_of_overlap_is_enough_to_close_a_ring, [NoGpu], {
    let angles = [0.0, 72.0, 144.0, 216.0, 288.0].map(|yaw| [yaw, 0.0, 0.0]);
    let shots = shots(Rectilinear, [640, 480], 79.0, &angles);
    assert_within_a_tenth(&shots, &solve(&inputs(&shots, &speckle)));
});

case!(a_thin_overlap_needs_the_field_of_view, [NoGpu], {
    let angles = [-32.5, 32.5].map(|yaw| [yaw, 0.0, 0.0]);
    let shots = shots(Rectilinear, [1280, 960], 70.0, &angles);
    let inputs = inputs(&shots, &|ray| speckle(3.0 * ray));
    let refusal = calibrate(&inputs, &Hints::default()).unwrap_err();
    assert!(
        refusal.to_string().contains("overlap by only 9%"),
        "{refusal}"
    );
    let hints = Hints {
        fov: Some(70.0),
        ..Hints::default()
    };
    assert_within_a_tenth(&shots, &solve_with(&inputs, &hints));
});

case!(
    cameras_that_move_against_each_other_get_a_warning,
    [NoGpu],
    {
        let solve_for = |nods: [f64; 5]| {
            let film = |camera: usize| {
                let picture = |(moment, nod): (u64, f64)| {
                    let mut angles = PAIR;
                    angles[1][1] += nod;
                    shots(Rectilinear, [640, 480], 70.0, &angles)[camera].picture(&speckle, moment)
                };
                input(
                    &format!("camera{camera}"),
                    (0..).zip(nods).map(picture).collect(),
                )
            };
            solve(&[film(0), film(1)])
        };
        assert_warns(
            &solve_for([0.0, 0.0, 0.0, 0.0, 2.5]),
            "at one moment and only to 2.",
        );
        assert_warns(
            &solve_for([9.0, -12.0, 0.0, 15.0, -7.0]),
            "show different things at most others",
        );
        assert!(other_warnings(&solve_for([0.0, 0.1, 0.0, -0.1, 0.0])).is_empty());
    }
);

/// The degrees between the rays that two cameras are found to have for what both show at `ray`.
fn seam_error(shots: &[Shot], solution: &Solution, ray: DVec3) -> f64 {
    let [first, second] = [0, 1].map(|index| {
        let view = shots[index].view;
        let pixels =
            (0..view.size().y).flat_map(|y| (0..view.size().x).map(move |x| [x, y].map(f64::from)));
        let likeness = |&[x, y]: &[f64; 2]| view.ray(x, y).unwrap().normalize().dot(ray);
        let pixel = pixels
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
            .unwrap();
        solution.rig.cameras[index].unproject(pixel.into()).unwrap()
    });
    first.angle_between(second).to_degrees()
}

case!(heavy_parallax_gives_a_rig_and_a_warning, [NoGpu], {
    let shots = shots(Rectilinear, [640, 480], 70.0, &PAIR);
    // The second camera sees each part of the scene moved in its own way, by up to 1.8 degrees each way.
    let moved = |ray: DVec3| {
        let way = |seed: f64| 2.0 * cell_grey((ray * 9.0).with_z(seed)) - 1.0;
        speckle((ray + DVec3::new(way(1.0), way(2.0), 0.0) * 1.8f64.to_radians()).normalize())
    };
    let mut inputs = inputs(&shots, &speckle);
    inputs[1].pictures = vec![shots[1].picture(&moved, 1)];
    let solution = solve(&inputs);
    assert_warns(&solution, "the pictures agree only to");
    assert_warns(&solution, "between camera0 and camera1");
    assert!(!solution.warnings.concat().contains("recordings"));
    let error = seam_error(&shots, &solution, DVec3::Z);
    assert!(error < 1.5, "{error} degrees off");
});

case!(
    parallax_that_the_stitcher_aligns_gives_no_warning,
    [NoGpu],
    {
        // Through a narrow lens, even a small angle is several pixels.
        for (fov, degrees) in [(24.0, 0.15f64), (70.0, 0.5)] {
            let zoom = 70.0 / fov;
            let shots = shots(
                Rectilinear,
                [640, 480],
                fov,
                &PAIR.map(|it| it.map(|angle| angle / zoom)),
            );
            let moved = |ray: DVec3| {
                let way = |seed: f64| 2.0 * cell_grey((ray * 9.0 * zoom).with_z(seed)) - 1.0;
                let shift = DVec3::new(way(1.0), way(2.0), 0.0) * degrees.to_radians();
                speckle((ray + shift).normalize() * zoom)
            };
            let mut inputs = inputs(&shots, &|ray| speckle(ray * zoom));
            inputs[1].pictures = vec![shots[1].picture(&moved, 1)];
            let solution = solve(&inputs);
            let warnings = other_warnings(&solution);
            assert!(warnings.is_empty(), "{fov}: {warnings:?}");
        }
    }
);

case!(
    a_skyline_that_fits_does_not_hide_ground_that_does_not,
    [NoGpu],
    {
        let shots = shots(
            Rectilinear,
            [480, 800],
            50.0,
            &[[-12.0, -15.0, 0.0], [12.0, -15.0, 0.0]],
        );
        // The camera moves sideways by a share of its height above coarse ground.
        let from = |step: f64| {
            move |ray: DVec3| match ray.y > 0.0 {
                true => speckle(0.7 * (ray + DVec3::X * step * ray.y).normalize()),
                false => speckle(2.0 * ray),
            }
        };
        for (step, warns) in [(0.0, false), (0.25, true)] {
            let mut inputs = inputs(&shots, &from(0.0));
            inputs[1].pictures = vec![shots[1].picture(&from(step), 1)];
            let warnings = solve(&inputs).warnings.concat();
            assert_eq!(warnings.contains("agree only to"), warns, "{warnings}");
        }
    }
);

case!(a_near_object_that_breaks_at_a_seam_is_located, [NoGpu], {
    let shots = shots(
        Rectilinear,
        [640, 480],
        50.0,
        &[[-20.0, 0.0, 0.0], [20.0, 0.0, 0.0]],
    );
    // A frame of two bars crosses the whole overlap. The second camera sees it lower by `drop` at each moment.
    let warnings = |drops: &[f64]| {
        let film = |camera: usize| {
            let picture = |(moment, drop): (u64, &f64)| {
                let scene = |ray: DVec3| {
                    let from_bar = (ray.y - 0.16 - drop * camera as f64).abs() - 0.03;
                    match ray.x.abs() < 0.2 && from_bar.abs() < 0.005 {
                        true => 10.0,
                        false => speckle(2.0 * ray),
                    }
                };
                shots[camera].picture(&scene, moment)
            };
            input(
                &format!("camera{camera}"),
                (0..).zip(drops).map(picture).collect(),
            )
        };
        solve(&[film(0), film(1)]).warnings.concat()
    };
    for drops in [&[0.03][..], &[0.03; 3]] {
        let warnings = warnings(drops);
        let (_, place) = warnings
            .split_once("seam between camera0 and camera1, ")
            .expect(&warnings);
        let percent = |word: &str| word.strip_suffix('%')?.parse::<i32>().ok();
        let percents = Vec::from_iter(place.split(' ').filter_map(percent));
        assert!(matches!(percents[..], [42..=58, 70..=85]), "{warnings}");
    }
    for drops in [&[0.0][..], &[0.0, 0.03, 0.0]] {
        assert!(!warnings(drops).contains("seam"), "{drops:?}");
    }
});

case!(a_symmetric_chart_does_not_turn_a_camera_over, [NoGpu], {
    let shots = shots(
        Rectilinear,
        [640, 480],
        60.0,
        &[[-20.0, 0.0, 0.0], [20.0, 0.0, 0.0]],
    );
    // The chart is the same when turned by half a turn. The cameras share only its plainer middle, but each sees an end.
    let scene = |ray: DVec3| {
        let half = ray * DVec3::new(ray.x.signum(), ray.x.signum(), 1.0);
        match (half.x, ray.y.abs() < 0.15) {
            (0.2..0.6, true) => speckle(3.0 * half),
            (..0.2, _) => speckle(ray),
            _ => speckle(0.6 * ray),
        }
    };
    let solution = solve(&inputs(&shots, &scene));
    let error = seam_error(&shots, &solution, DVec3::Z);
    assert!(error < 0.2, "{error} degrees off");
});

case!(edges_without_corners_align_a_360_camera, [NoGpu], {
    // Only slanted stripes cross the overlap.
    let scene = smoothed(|ray| {
        let bearing = ray.x.atan2(ray.y);
        let slanted = bearing + ray.z * (3.0 * bearing).sin();
        match ray.z.abs() < 0.35 {
            true => 60.0 + 120.0 * cell_grey(DVec3::X * slanted * 4.0),
            false => speckle(ray),
        }
    });
    for (fov, roll) in [(192.0, 1.0), (204.0, 90.0)] {
        let shots = shots(Fisheye, [640, 640], fov, &[[0.0; 3], [180.0, 0.0, roll]]);
        let solution = solve(&inputs(&shots, &scene));
        assert_warns(&solution, "aligned only roughly");
        let error = worst_error(&rays(&shots, &solution.rig, |_, point| point));
        assert!(error < 1.0, "{error} degrees off");
    }
});

case!(
    near_ground_in_the_corners_does_not_refute_a_handheld_row,
    [NoGpu],
    {
        // The outer pictures overlap only on the ground, which looks different from each place of the hand.
        let angles = [-18.5, 0.0, 18.5].map(|yaw| [yaw, -20.0, 0.0]);
        let shots = shots(Rectilinear, [450, 800], 40.0, &angles);
        let mut inputs = inputs(&shots, &speckle);
        for (index, (input, shot)) in inputs.iter_mut().zip(&shots).enumerate() {
            let scene = |ray: DVec3| match ray.y > 0.05 {
                true => speckle(2.0 * ray + 0.3 * index as f64),
                false => speckle(2.0 * ray),
            };
            input.pictures = vec![shot.picture(&scene, index as u64)];
        }
        let solution = solve(&inputs);
        let error = seam_error(&shots, &solution, DVec3::new(-0.16, -0.05, 1.0).normalize());
        assert!(error < 0.15, "{error} degrees off");
    }
);
