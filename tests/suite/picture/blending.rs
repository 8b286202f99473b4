//! Seams, with each kind of blend.

use glam::{DVec3, UVec2};

use super::fixture::*;
use super::frame::{Frame, info, spread};
use crate::case;

const LEVELS: [f64; 4] = [0.3, 0.6, 0.4, 0.7];

/// Cameras that each show one grey.
fn greys(properties: &str, size: UVec2) -> Frame {
    let inputs = capture_all("RGBA", LEVELS.map(DVec3::splat), |_| DVec3::ONE);
    stitch(
        &format!("{} {properties}", fisheyes()),
        &inputs,
        &info("RGBA", size),
    )
}

/// The largest difference between neighbouring pixels, those across the wrap included.
fn largest_step(frame: &Frame) -> f64 {
    let (width, height) = (frame.info.width(), frame.info.height());
    let steps = (0..height).flat_map(|y| {
        (0..width).map(move |x| {
            spread(
                [(x, y), ((x + 1) % width, y), (x, (y + 1).min(height - 1))]
                    .map(|(x, y)| frame.at(0, x, y)),
            )
        })
    });
    steps.fold(0.0, f64::max)
}

case!(
    a_hard_cut_shows_the_nearest_camera,
    [NoGpu, TestDriver, Gpu],
    {
        let stitched = greys("blend=none", CANVAS);
        let nearest = panorama(&stitched.info, |ray| {
            let nearness =
                |camera: &usize| ray.dot(turned(POSES[*camera].0, POSES[*camera].1) * DVec3::Z);
            DVec3::splat(
                LEVELS[(0..4)
                    .max_by(|a, b| nearness(a).total_cmp(&nearness(b)))
                    .unwrap()],
            )
        });
        let greys = LEVELS.map(|level| (level * 255.0).round());
        assert!(stitched.values().all(|value| greys.contains(&value)));
        let astray = stitched
            .values()
            .zip(nearest.values())
            .filter(|(own, nearest)| own != nearest);
        assert!(astray.count() < stitched.values().count() / 100);
    }
);

case!(
    blends_leave_no_step_at_seams_wrap_or_poles,
    [NoGpu, TestDriver, Gpu],
    {
        for (properties, most) in [
            ("blend=feather", 12.0),
            ("blend=multiband", 8.0),
            ("blend=multiband pitch=70 yaw=30", 8.0),
        ] {
            let stitched = greys(properties, CANVAS);
            assert!(
                largest_step(&stitched) <= most,
                "{properties}: {}",
                largest_step(&stitched)
            );
            // Each of these rows circles one point, within half a pixel.
            for row in [0, CANVAS.y - 1].map(|y| stitched.row(0, y)) {
                assert!(spread(row.clone()) <= most, "{properties}: {row:?}");
            }
            let (darkest, brightest) = (LEVELS[0] * 255.0, LEVELS[3] * 255.0);
            assert!(
                stitched
                    .values()
                    .all(|value| (darkest - 2.0..=brightest + 2.0).contains(&value)),
                "{properties}"
            );
        }
    }
);

case!(
    multiband_does_not_depend_on_the_view,
    [NoGpu, TestDriver, Gpu],
    {
        let (ahead, behind) = (
            greys("blend=multiband", CANVAS),
            greys("blend=multiband yaw=180", CANVAS),
        );
        for y in 0..CANVAS.y {
            let mut turned = behind.row(0, y);
            turned.rotate_left(CANVAS.x as usize / 2);
            assert!(
                ahead
                    .row(0, y)
                    .iter()
                    .zip(turned)
                    .all(|(a, b)| (a - b).abs() <= 1.0),
                "row {y}"
            );
        }
    }
);

case!(
    multiband_keeps_the_detail_that_a_feather_ghosts,
    [NoGpu, TestDriver, Gpu],
    {
        // Neighbours see the same fine stripes half a period apart, as parallax would have it.
        let stripes = |camera: usize| {
            move |ray: DVec3| {
                DVec3::splat(0.5 + 0.3 * (ray.y * 150.0).sin() * [1.0, -1.0][camera % 2])
            }
        };
        let inputs: Vec<_> = (0..4)
            .map(|camera| capture(camera, &info("I420", CAMERA * 3), stripes(camera)))
            .collect();
        let washed_out_columns = |blend: &str| {
            let properties = format!("{} blend={blend} projection=rectilinear fov=60", fisheyes());
            let stitched = stitch(&properties, &inputs, &info("I420", UVec2::new(240, 12)));
            (0..240)
                .filter(|&x| spread((0..12).map(|y| stitched.at(0, x, y))) < 70.0)
                .count()
        };
        let (feather, multiband) = (
            washed_out_columns("feather"),
            washed_out_columns("multiband"),
        );
        assert!(
            feather > 25 && multiband * 4 < feather,
            "{feather} and {multiband}"
        );
    }
);

case!(
    cameras_that_agree_blend_to_the_truth,
    [NoGpu, TestDriver, Gpu],
    {
        let (inputs, output) = (
            capture_all("UYVY", [DVec3::ONE; 4], scenery),
            info("I420", CANVAS),
        );
        let truth = panorama(&output, scenery);
        for blend in ["none", "multiband"] {
            stitch(&format!("{} blend={blend}", fisheyes()), &inputs, &output)
                .assert_within(2.0, &truth, blend);
        }
    }
);
