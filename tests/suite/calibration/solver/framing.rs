//! The direction, projection and crop of panoramas that are no level row.

use glam::{DVec2, DVec3};
use gstnvcodec::testing::stitch::rig::Projection::{self, Rectilinear};
use gstnvcodec::testing::stitch::rig::{Rig, centre_of};
use gstnvcodec::testing::stitch::solver::{self, Crop, Hints, Solution, calibrate};

use super::scene::{Shot, inputs, shots, speckle};
use super::{assert_warns, other_warnings, solve, solve_with};
use crate::case;

fn photos(angles: &[[f64; 3]]) -> Vec<Shot> {
    shots(Rectilinear, [480, 320], 60.0, angles)
}

/// Where the panorama shows a pixel of a camera, in shares of its sides, if it does.
fn place_of(rig: &Rig, camera: usize, pixel: DVec2) -> Option<DVec2> {
    const STEPS: u32 = 200;
    let ray = rig.cameras[camera].unproject(pixel)?;
    let places = (0..STEPS * STEPS)
        .map(|it| DVec2::new((it % STEPS).into(), (it / STEPS).into()) / f64::from(STEPS - 1));
    let with_distance = |place: DVec2| {
        let at = place * (rig.canvas.size() - 1).as_dvec2();
        Some((rig.canvas.ray(at.x, at.y)?.distance(ray), place))
    };
    let nearest = places
        .filter_map(with_distance)
        .min_by(|a, b| a.0.total_cmp(&b.0))?;
    (nearest.0 < 1f64.to_radians()).then_some(nearest.1)
}

fn middles(solution: &Solution) -> Vec<Option<DVec2>> {
    let cameras = solution.rig.cameras.iter().enumerate();
    (cameras.map(|(index, it)| place_of(&solution.rig, index, centre_of(it.size)))).collect()
}

case!(a_vertical_sweep_gives_a_tall_upright_picture, [NoGpu], {
    // A hand wavers in yaw and roll. The longer sweeps pass the zenith.
    let wavering = [[1.0, 2.0], [-1.5, -1.0], [0.5, 2.5], [2.0, -2.0]];
    for (lowest, count, projection) in [
        (0.0, 3, Rectilinear),
        (-10.0, 5, Projection::Stereographic),
        (-20.0, 7, Projection::Fisheye),
    ] {
        let angles = (0..count).zip(wavering.into_iter().cycle());
        let angles = angles.map(|(it, [yaw, roll])| [yaw, lowest + 25.0 * f64::from(it), roll]);
        let solution = solve(&inputs(&photos(&Vec::from_iter(angles)), &speckle));
        assert_eq!(solution.rig.canvas.projection(), projection);
        assert!(
            other_warnings(&solution).is_empty(),
            "{:?}",
            solution.warnings
        );
        let size = solution.rig.canvas.size();
        assert!(size.y > size.x && size.x > 380, "{size}");
        let places = Vec::from_iter(middles(&solution).into_iter().map(Option::unwrap));
        assert!(places.is_sorted_by(|a, b| a.y > b.y), "{places:?}");
        assert!(
            places.iter().all(|it| (it.x - 0.5).abs() < 0.12),
            "{places:?}"
        );
    }
});

case!(
    a_crop_never_loses_most_of_the_picture_in_silence,
    [NoGpu],
    {
        let stairs = [-2.0, -1.0, 0.0, 1.0, 2.0].map(|it| [34.0 * it, 20.0 * it, 0.0]);
        let inputs = inputs(&photos(&stairs), &speckle);
        let with = |crop| Hints {
            crop,
            ..Hints::default()
        };
        let shown = |solution: &Solution| middles(solution).iter().flatten().count();

        let automatic = solve(&inputs);
        assert_warns(&automatic, "is not cropped");
        assert_eq!(shown(&automatic), 5);
        let cropped = solve_with(&inputs, &with(Crop::Always));
        assert_warns(&cropped, "the crop keeps only");
        assert!(shown(&cropped) < 5);
        let whole = calibrate(&inputs, &with(Crop::Never)).unwrap();
        assert_eq!((shown(&whole), other_warnings(&whole).len()), (5, 0));
    }
);

case!(a_turned_view_is_cropped_anew_in_any_projection, [NoGpu], {
    use solver::Projection::{Cylindrical, Equirectangular, Fisheye, Stereographic};
    let inputs = inputs(&photos(&[[-18.0, 0.0, 0.0], [18.0, 0.0, 0.0]]), &speckle);
    let flat = solver::Projection::Rectilinear;
    for projection in [Equirectangular, Cylindrical, flat, Stereographic, Fisheye] {
        let hints = Hints {
            turn: [0.0, 10.0, 5.0],
            projection: Some(projection),
            ..Hints::default()
        };
        let rig = solve_with(&inputs, &hints).rig;
        assert_eq!(rig.canvas.projection(), projection.into());
        let axis = |it: usize| rig.cameras[it].unproject(centre_of(rig.cameras[it].size));
        let (left, right): (DVec3, DVec3) = (axis(0).unwrap(), axis(1).unwrap());
        // A view that looks up has the scene below its middle, and one that rolls clockwise has its right side raised.
        let below = (left + right).normalize().y.asin().to_degrees();
        let raised = (left - right).normalize().y.asin().to_degrees();
        assert!(
            (below - 10.0).abs() < 1.0 && (raised - 5.0).abs() < 1.0,
            "{below}, {raised}"
        );
    }
});
