//! Calibration from pictures: views with known angles, real rigs, and input that cannot be calibrated.

mod framing;
mod known;
mod level;
mod overlaps;
mod real;
mod refused;
mod scene;

use std::path::Path;

use glam::{DVec2, DVec3, UVec2};
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::rig::{Rig, centre_of};
use gstnvcodec::testing::stitch::solver::{Hints, Input, Picture, Solution, calibrate};

use self::scene::{Scene, Shot};
use crate::support::{data, tool};

const WHICH_WAY: &str = "which way is up";

/// The grey pictures that FFmpeg reads from a file through `filter`.
fn decode(path: &Path, filter: &str) -> Vec<Picture> {
    let output = tool("ffmpeg")
        .args(["-v", "error", "-i"])
        .arg(path)
        .args([
            "-vf",
            filter,
            "-vsync",
            "0",
            "-pix_fmt",
            "gray",
            "-c:v",
            "pgm",
            "-f",
            "image2pipe",
            "-",
        ])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let lines: Vec<_> = output
        .stdout
        .splitn(4, |&byte| byte == b'\n')
        .take(3)
        .collect();
    let (width, height) = str::from_utf8(lines[1]).unwrap().split_once(' ').unwrap();
    let size = UVec2::new(width.parse().unwrap(), height.parse().unwrap());
    let header = lines.concat().len() + 3;
    let picture = |file: &[u8]| Picture {
        size,
        luma: file[header..].to_vec(),
    };
    let files = (output.stdout).chunks_exact(header + size.element_product() as usize);
    files.map(picture).collect()
}

/// A wood, as a GoPro Fusion saw it.
fn wood() -> impl Fn(DVec3) -> f64 + Sync {
    let folder = data("rigs/gopro-fusion");
    let mut rig = Calibration::load(&folder.join("made.pto")).unwrap().rig;
    let mut pictures = Vec::new();
    for camera in &mut rig.cameras {
        pictures.extend(decode(&folder.join(&camera.name), "scale=iw/2:ih/2"));
        camera.size /= 2;
    }
    move |ray| {
        let hits = [0, 1].map(|camera| Some((rig.locate(camera, ray)?, &pictures[camera])));
        let deepest = hits
            .into_iter()
            .flatten()
            .max_by(|a, b| a.0.edge.total_cmp(&b.0.edge));
        let (hit, Picture { size, luma }) = deepest.unwrap();
        let (at, share) = (hit.pixel.as_uvec2(), hit.pixel.fract());
        let value = |x, y| f64::from(luma[((at.y + y) * size.x + at.x + x) as usize]);
        let row = |y| value(0, y) * (1.0 - share.x) + value(1, y) * share.x;
        row(0) * (1.0 - share.y) + row(1) * share.y
    }
}

/// A scene whose edges are soft, as through a real lens, and do not step from pixel to pixel.
fn smoothed(scene: impl Fn(DVec3) -> f64 + Sync) -> impl Fn(DVec3) -> f64 + Sync {
    move |ray| {
        let (across, down) = ray.any_orthonormal_pair();
        let offsets = [[-3.0, -1.0], [1.0, -3.0], [3.0, 1.0], [-1.0, 3.0]];
        let values = offsets.map(|[x, y]| scene(ray + (across * x + down * y) * 8e-4));
        values.iter().sum::<f64>() / 4.0
    }
}

#[track_caller]
fn solve(inputs: &[Input]) -> Solution {
    solve_with(inputs, &Hints::default())
}

/// Also checks that the cameras fill the panorama, and that an encoder can take its size.
#[track_caller]
fn solve_with(inputs: &[Input], hints: &Hints) -> Solution {
    let solution = calibrate(inputs, hints).unwrap();
    println!("{}", solution.summary);
    let (rig, size) = (&solution.rig, solution.rig.canvas.size());
    assert_eq!(size % 2, UVec2::ZERO);
    let across = (0..size.x).flat_map(|x| [[x, 0], [x, size.y / 2], [x, size.y - 1]]);
    let down = (0..size.y).flat_map(|y| [[0, y], [size.x - 1, y]]);
    let has_holes = solution
        .warnings
        .iter()
        .any(|it| it.contains("stays black"));
    for [x, y] in across.chain(down).filter(|_| !has_holes) {
        let ray = rig.canvas.ray(x.into(), y.into()).unwrap();
        let sees = |camera| rig.locate(camera, ray).is_some_and(|hit| hit.edge > 0.0);
        assert!(
            (0..rig.cameras.len()).any(sees),
            "{x}, {y} is black in {}",
            solution.rig_file
        );
    }
    solution
}

#[track_caller]
fn assert_warns(solution: &Solution, words: &str) {
    assert!(
        solution.warnings.iter().any(|it| it.contains(words)),
        "{:?}",
        solution.warnings
    );
}

/// The warnings, without the one for a scene that does not show which way is up.
fn other_warnings(solution: &Solution) -> Vec<&String> {
    let warnings = solution.warnings.iter();
    warnings.filter(|it| !it.contains(WHICH_WAY)).collect()
}

/// One frame with a scene as two cameras see it.
fn side_by_side(shots: &[Shot], scene: Scene) -> Picture {
    let [left, right] = [0, 1].map(|index| shots[index].picture(scene, index as u64));
    let width = left.size.x as usize;
    let rows = left.luma.chunks(width).zip(right.luma.chunks(width));
    Picture {
        size: left.size * UVec2::new(2, 1),
        luma: rows
            .flat_map(|(left, right)| [left, right].concat())
            .collect(),
    }
}

/// The worst error, in degrees, of the angle between any two of some points. Each point is given as its
/// true ray and the one that was found, so the rig's own direction does not matter.
fn worst_error(rays: &[[DVec3; 2]]) -> f64 {
    let error = |a: &[DVec3; 2], b: &[DVec3; 2]| {
        (a[0].angle_between(b[0]) - a[1].angle_between(b[1])).abs()
    };
    let errors = rays
        .iter()
        .flat_map(|a| rays.iter().map(move |b| error(a, b)));
    errors.fold(0.0, f64::max).to_degrees()
}

/// The middle of a frame, and points most of the way to each side.
fn points(size: UVec2) -> [DVec2; 5] {
    [DVec2::ZERO, DVec2::X, DVec2::Y, DVec2::NEG_X, DVec2::NEG_Y]
        .map(|way| centre_of(size) + 0.4 * way * size.as_dvec2())
}

/// The true and the found ray of points in each camera. `place` gives a point's pixel in its input.
fn rays(shots: &[Shot], rig: &Rig, place: impl Fn(usize, DVec2) -> DVec2) -> Vec<[DVec3; 2]> {
    assert_eq!(rig.cameras.len(), shots.len());
    let of_camera = |(index, shot): (usize, &Shot)| {
        points(shot.view.size()).map(|point| {
            let found = rig.cameras[index].unproject(place(index, point));
            [shot.view.ray(point.x, point.y).unwrap(), found.unwrap()]
        })
    };
    shots.iter().enumerate().flat_map(of_camera).collect()
}

#[track_caller]
fn assert_within_a_tenth(shots: &[Shot], solution: &Solution) {
    let error = worst_error(&rays(shots, &solution.rig, |_, point| point));
    println!("worst error: {error:.3} degrees");
    assert!(error < 0.1, "{error} degrees off: {}", solution.rig_file);
}
