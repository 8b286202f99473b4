//! Rigs that are not held level.

use glam::{DVec2, DVec3, EulerRot};
use gstnvcodec::testing::stitch::rig::Projection::{Fisheye, Rectilinear};
use gstnvcodec::testing::stitch::rig::rotation;
use gstnvcodec::testing::stitch::solver::{Hints, Solution};

use super::scene::{Scene, Shot, cell_grey, input, inputs, shots, speckle};
use super::{WHICH_WAY, assert_warns, rays, side_by_side, smoothed, solve, solve_with, wood};
use crate::case;

/// The angles of cameras at `yaws` on a mount that has this pitch and roll.
fn mounted(yaws: [f64; 2], pitch: f64, roll: f64) -> [[f64; 3]; 2] {
    yaws.map(|yaw| {
        let angles = (rotation(0.0, pitch, roll) * rotation(yaw, 0.0, 0.0)).to_euler(EulerRot::YXZ);
        <[f64; 3]>::from(angles).map(f64::to_degrees)
    })
}

fn camera_360(pitch: f64, roll: f64) -> Vec<Shot> {
    shots(
        Fisheye,
        [640, 640],
        200.0,
        &mounted([0.0, 180.0], pitch, roll),
    )
}

/// The most by which the found pitch of a point differs from its true one, in degrees.
fn tilt(shots: &[Shot], scene: Scene) -> f64 {
    tilt_of(shots, &solve(&inputs(shots, scene)))
}

fn tilt_of(shots: &[Shot], solution: &Solution) -> f64 {
    let rays = rays(shots, &solution.rig, |_, point| point);
    let tilts = rays
        .iter()
        .map(|[truth, found]| (truth.y.asin() - found.y.asin()).abs());
    tilts.fold(0.0, f64::max).to_degrees()
}

/// Tall panels all round, with no ground or sky.
fn walls(ray: DVec3) -> f64 {
    let point = DVec3::new(ray.x.atan2(ray.z), ray.y / ray.x.hypot(ray.z), 0.0);
    0.3 * speckle(ray) + 150.0 * cell_grey(point * DVec3::new(14.0, 4.0, 0.0))
}

/// The hints that follow the first remedy in a warning about which way is up.
#[track_caller]
fn as_advised(solution: &Solution) -> Hints {
    assert_warns(solution, WHICH_WAY);
    let warnings = solution.warnings.join(" ");
    let after = |flag: &str| {
        let mut words = warnings.split([' ', ',']).skip_while(|it| *it != flag);
        words.nth(1).unwrap().parse().unwrap()
    };
    Hints {
        turn: [0.0, after("--pitch"), after("--roll")],
        ..Hints::default()
    }
}

case!(a_rig_that_looks_down_has_a_level_horizon, [NoGpu], {
    let each_tilted = [[-25.0, -25.0, 0.0], [25.0, -25.0, 0.0]];
    let error = tilt(
        &shots(Rectilinear, [640, 400], 75.0, &each_tilted),
        &speckle,
    );
    assert!(error < 1.0, "{error} degrees off");

    // On a tilted bar the cameras alone look level, and only upright edges show that they are not.
    let on_a_bar = mounted([-25.0, 25.0], -22.0, 4.0);
    let error = tilt(&shots(Rectilinear, [640, 400], 75.0, &on_a_bar), &walls);
    assert!(error < 1.0, "{error} degrees off");
});

case!(cameras_may_be_upside_down_or_on_their_sides, [NoGpu], {
    let sky = |ray: DVec3| speckle(ray) - 40.0 * ray.y;
    let one_inverted = [[-50.0, 0.0, 180.0], [0.0, 0.0, 0.0], [50.0, 0.0, 0.0]];
    let sideways = |roll| [0.0, 90.0, 180.0, 270.0].map(|yaw| [yaw, 0.0, roll]);
    for shots in [
        shots(Rectilinear, [480, 320], 75.0, &one_inverted),
        shots(Fisheye, [480, 400], 140.0, &sideways(90.0)),
        shots(Fisheye, [480, 400], 140.0, &sideways(-90.0)),
    ] {
        let error = tilt(&shots, &sky);
        assert!(error < 1.0, "{error} degrees off");
    }
});

/// Mottled ground under bright clouds, with nothing upright. Haze hides the distance.
fn plain(ray: DVec3) -> f64 {
    let point = DVec2::new(ray.x, ray.z) / ray.y.abs().max(0.01);
    let layer = |index: u8| {
        let turned = DVec2::from_angle(index.into()).rotate(point) * 1.4f64.powi(index.into());
        cell_grey(turned.extend(ray.y.signum() * f64::from(index + 1))) - 0.5
    };
    let mottle = (0..7).map(layer).sum::<f64>() * (5.0 * ray.y.abs()).min(1.0);
    30.0 * mottle + if ray.y < 0.0 { 160.0 } else { 80.0 }
}

case!(a_360_camera_is_levelled_by_the_horizon, [NoGpu], {
    for (pitch, roll) in [(7.0, 0.0), (-60.0, 20.0), (0.0, 90.0)] {
        let error = tilt(&camera_360(pitch, roll), &plain);
        assert!(error < 2.0, "{error} degrees off at {pitch}, {roll}");
    }
});

/// The plain with the lines of a pitch, seen from a mast behind the middle of its near side.
fn sports_ground(ray: DVec3) -> f64 {
    let point = DVec2::new(ray.x.abs(), ray.z) / ray.y;
    let is_near = |value: f64, lines: &[f64]| lines.iter().any(|it| (value - it).abs() < 0.02);
    let is_inside = ray.y > 0.0 && point.x < 6.02 && (0.48..8.02).contains(&point.y);
    match is_inside && (is_near(point.x, &[0.0, 4.0, 6.0]) || is_near(point.y, &[0.5, 8.0])) {
        true => 200.0,
        false => plain(ray),
    }
}

case!(
    a_bar_that_looks_steeply_down_is_levelled_by_the_horizon,
    [NoGpu],
    {
        for (pitch, roll) in [
            (0.0, 0.0),
            (-25.0, 0.0),
            (-38.0, 3.0),
            (-48.0, 0.0),
            (-56.0, 0.0),
        ] {
            let shots = shots(
                Fisheye,
                [800, 600],
                125.0,
                &mounted([-30.0, 30.0], pitch, roll),
            );
            let solution = solve(&inputs(&shots, &smoothed(sports_ground)));
            let error = tilt_of(&shots, &solution);
            assert!(error < 3.0, "{error} degrees off at {pitch}, {roll}");
            assert!(!doubts(&solution));
        }
    }
);

/// Two flat cameras on a bar. From 25 degrees down they see no horizon.
fn flat_pair(yaw: f64, pitch: f64, roll: f64) -> Vec<Shot> {
    let angles = mounted([-25.0, 25.0], pitch, roll).map(|[y, p, r]| [y + yaw, p, r]);
    shots(Rectilinear, [640, 400], 75.0, &angles)
}

/// A solution whose view faces the horizon, even if the pictures lie far from it.
fn levelled(shots: &[Shot], scene: Scene) -> Solution {
    let hints = Hints {
        keeps_level: true,
        ..Hints::default()
    };
    solve_with(&inputs(shots, scene), &hints)
}

fn doubts(solution: &Solution) -> bool {
    solution.warnings.concat().contains(WHICH_WAY)
}

/// Lines at right angles on the ground. What lies between them is not foreshortened, so only they show the tilt.
fn court(ray: DVec3) -> f64 {
    let point = DVec2::new(ray.x, ray.z) / ray.y;
    let is_line = |value: f64| (value / 0.45 + 0.3).rem_euclid(1.0) < 0.05;
    match ray.y > 0.2 && (is_line(point.x) || is_line(point.y)) {
        true => 210.0,
        false => 0.6 * speckle(rotation(25.0, 35.0, 50.0) * ray),
    }
}

case!(
    lines_on_the_ground_level_a_rig_that_sees_no_horizon,
    [NoGpu],
    {
        for (yaw, pitch, roll) in [(0.0, -35.0, 0.0), (30.0, -45.0, 3.0), (-15.0, -55.0, -2.0)] {
            let shots = flat_pair(yaw, pitch, roll);
            let solution = levelled(&shots, &smoothed(court));
            let error = tilt_of(&shots, &solution);
            assert!(error < 2.0, "{error} degrees off at {pitch}, {roll}");
            assert!(solution.summary.contains("Levelled by lines") && !doubts(&solution));
        }
    }
);

case!(upright_edges_level_a_rig_that_is_far_from_level, [NoGpu], {
    for (pitch, roll) in [(-45.0, 0.0), (42.0, 0.0), (-10.0, 40.0)] {
        let shots = flat_pair(0.0, pitch, roll);
        let solution = levelled(&shots, &smoothed(walls));
        let error = tilt_of(&shots, &solution);
        assert!(error < 2.0, "{error} degrees off: {:?}", solution.warnings);
    }
});

case!(
    a_scene_with_no_up_gives_a_warning_of_what_was_assumed,
    [NoGpu],
    {
        let scene = |ray| speckle(rotation(25.0, 35.0, 50.0) * ray);
        let inputs = inputs(&flat_pair(0.0, -40.0, 0.0), &scene);
        let solution = solve(&inputs);
        for words in [WHICH_WAY, "taken to be level", "--pitch", "--roll"] {
            assert_warns(&solution, words);
        }
        let hints = Hints {
            turn: [0.0, 40.0, 0.0],
            ..Hints::default()
        };
        assert!(!doubts(&solve_with(&inputs, &hints)));
    }
);

case!(
    a_level_rig_gets_no_warning_if_the_scene_confirms_it,
    [NoGpu],
    {
        let shots = flat_pair(20.0, 0.0, 0.0);
        for scene in [walls, room, plain] {
            let solution = solve(&inputs(&shots, &smoothed(scene)));
            let error = tilt_of(&shots, &solution);
            assert!(
                error < 1.0 && !doubts(&solution),
                "{error}: {:?}",
                solution.warnings
            );
        }
    }
);

case!(
    no_view_of_a_real_woods_floor_is_tilted_in_silence,
    [NoGpu],
    {
        let wood = wood();
        for (yaw, pitch) in [(0.0, -50.0), (90.0, -35.0), (180.0, -45.0), (270.0, -20.0)] {
            let shots = flat_pair(yaw, pitch, 0.0);
            let solution = levelled(&shots, &wood);
            let error = tilt_of(&shots, &solution);
            // The camera that filmed it was only roughly upright.
            assert!(
                error < 6.0 || doubts(&solution),
                "{error} degrees off at {yaw}, {pitch}"
            );
        }
    }
);

case!(the_warning_offers_the_most_probable_other_tilt, [NoGpu], {
    let shots = flat_pair(0.0, -50.0, 0.0);
    let inputs = inputs(&shots, &wood());
    let doubtful = solve(&inputs);
    let error = tilt_of(&shots, &solve_with(&inputs, &as_advised(&doubtful)));
    assert!(error < 8.0, "{error} degrees off: {:?}", doubtful.warnings);
});

/// A tiled room with a lamp in its ceiling. Each of its three axes is a vanishing point.
fn room(ray: DVec3) -> f64 {
    let point = ray / (ray.abs() / DVec3::new(3.0, 1.3, 2.2)).max_element();
    match point.y < -1.29 && point.x.abs().max(point.z.abs()) < 0.6 {
        true => 255.0,
        false => 30.0 + 80.0 * (cell_grey(point * 2.1) + cell_grey(point * 4.7)),
    }
}

case!(a_360_camera_is_levelled_by_the_walls_of_a_room, [NoGpu], {
    for (pitch, roll) in [(10.0, -5.0), (50.0, 0.0), (-30.0, 45.0)] {
        let error = tilt(&camera_360(pitch, roll), &smoothed(room));
        assert!(error < 2.0, "{error} degrees off at {pitch}, {roll}");
    }
});

case!(a_small_360_picture_is_never_tilted_in_silence, [NoGpu], {
    let lit_from_below = smoothed(|ray| room(ray) * (0.8 + 0.4 * ray.y));
    for scene in [&lit_from_below as Scene, &smoothed(room)] {
        for (side, pitch, roll) in [(260, -18.0, 26.0), (300, 35.0, 10.0), (340, -18.0, 26.0)] {
            let shots = shots(
                Fisheye,
                [side; 2],
                200.0,
                &mounted([0.0, 180.0], pitch, roll),
            );
            let solution = solve(&inputs(&shots, scene));
            let (error, warnings) = (tilt_of(&shots, &solution), solution.warnings.concat());
            assert!(
                error < 4.0 || warnings.contains("which way is up"),
                "{side}: {error} degrees off"
            );
        }
    }
});

case!(a_360_camera_is_levelled_in_a_real_wood, [NoGpu], {
    // The camera that filmed it was only roughly upright, and so are the trees.
    let error = tilt(&camera_360(45.0, -30.0), &wood());
    assert!(error < 6.0, "{error} degrees off");
});

/// Two fisheyes in one frame that lie on their sides, as in a Ricoh Theta V.
fn sideways_pair() -> Vec<Shot> {
    let angles = [[0.0, 0.0, 90.0], [180.0, 0.0, -90.0]];
    shots(Fisheye, [640, 640], 200.0, &angles)
}

/// The most by which the found pitch of a point in such a frame differs from its true one, in degrees.
fn tilt_of_frame(solution: &Solution) -> f64 {
    let place = |camera, point| point + DVec2::X * 640.0 * camera as f64;
    let rays = rays(&sideways_pair(), &solution.rig, place).into_iter();
    let tilts = rays.map(|[truth, found]| (truth.y.asin() - found.y.asin()).abs());
    tilts.fold(0.0, f64::max).to_degrees()
}

case!(
    a_360_cameras_body_shows_that_its_circles_lie_sideways,
    [NoGpu],
    {
        let shots = sideways_pair();
        let mut frame = side_by_side(&shots, &smoothed(room));
        for (index, value) in frame.luma.iter_mut().enumerate() {
            let view = shots[index / 640 % 2].view;
            let ray = |x, y| view.ray(x, y).unwrap();
            let own = ray((index % 640) as f64, (index / 1280) as f64);
            if own.y > 0.7 && own.angle_between(ray(319.5, 319.5)).to_degrees() > 93.0 {
                *value = (*value).min(20);
            }
        }
        let solution = solve(&[input("theta", vec![frame])]);
        assert!(tilt_of_frame(&solution) < 2.0, "{}", solution.summary);
        assert!(solution.warnings.is_empty(), "{:?}", solution.warnings);
    }
);

case!(
    a_wall_that_may_be_the_floor_gives_a_warning_and_its_remedy,
    [NoGpu],
    {
        let inputs = [input(
            "frame",
            vec![side_by_side(&sideways_pair(), &smoothed(room))],
        )];
        let doubtful = solve(&inputs);
        let turned = solve_with(&inputs, &as_advised(&doubtful));
        assert!(tilt_of_frame(&turned) < 3.0, "{:?}", doubtful.warnings);
        assert!(turned.warnings.is_empty(), "{:?}", turned.warnings);
    }
);
