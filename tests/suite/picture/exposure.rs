//! Matching the cameras' brightness and colour.

use glam::{DVec2, DVec3};

use super::fixture::*;
use super::frame::{Frame, info, spread};
use crate::case;
use crate::support::psnr;

const GAINS: [DVec3; 4] = [
    DVec3::splat(0.7),
    DVec3::splat(1.4),
    DVec3::new(1.1, 1.0, 0.8),
    DVec3::new(0.9, 1.0, 1.25),
];

/// The PSNR against the scenery, after applying the single gain that fits best.
fn psnr_after_gain(stitched: &Frame) -> f64 {
    let truth = panorama(&stitched.info, scenery);
    let pairs = || stitched.values().zip(truth.values());
    let gain = pairs().map(|(own, truth)| own * truth).sum::<f64>()
        / pairs().map(|(own, _)| own * own).sum::<f64>();
    psnr(pairs().map(|(own, truth)| own * gain - truth))
}

case!(
    automatic_gains_recover_a_known_panorama,
    [NoGpu, TestDriver, Gpu],
    {
        let inputs = capture_all("UYVY", GAINS, scenery);
        let score = |properties: &str| {
            let score = psnr_after_gain(&stitch(
                &format!("{} {properties}", fisheyes()),
                &inputs,
                &info("RGBA", CANVAS),
            ));
            println!("{properties}: {score:.1} dB");
            score
        };
        assert!(score("blend=multiband exposure=auto") >= 38.0);
        assert!(score("blend=feather exposure=auto") >= 38.0);
        assert!(score("blend=feather exposure=off") < 25.0);
    }
);

case!(
    gains_follow_a_change_without_flicker,
    [NoGpu, TestDriver, Gpu],
    {
        const STEADY: usize = 3;
        let before = capture_all("NV12", [DVec3::ONE; 4], |_| DVec3::splat(0.5));
        let after = capture_all("NV12", [1.4, 1.0, 1.0, 1.0].map(DVec3::splat), |_| {
            DVec3::splat(0.5)
        });
        let frames: Vec<&[Frame]> = (0..50)
            .map(|index| if index < STEADY { &before[..] } else { &after })
            .collect();
        let stitched = stitch_all(
            &format!("{} blend=none exposure=auto", fisheyes()),
            &frames,
            &info("RGBA", CANVAS / 8),
        );
        // The middle of a camera that did not change.
        let levels: Vec<_> = stitched.iter().map(|frame| frame.at(1, 42, 16)).collect();
        assert_eq!(spread(levels[..STEADY].iter().copied()), 0.0);
        assert!(
            levels
                .windows(2)
                .all(|pair| (0.0..=2.0).contains(&(pair[1] - pair[0]))),
            "{levels:?}"
        );
        assert!(spread(stitched[STEADY].values()) > 40.0 && spread(stitched[49].values()) <= 3.0);
    }
);

case!(
    gains_follow_as_soon_at_a_low_frame_rate,
    [NoGpu, TestDriver, Gpu],
    {
        let grey = |gain: f64| {
            capture_all("NV12", [gain, 1.0, 1.0, 1.0].map(DVec3::splat), |_| {
                DVec3::splat(0.5)
            })
        };
        let (before, after) = (grey(1.0), grey(1.4));
        // The change comes after half a second, and two seconds follow it.
        let clips = Vec::from_iter((0..4).map(|pad| {
            vec![Clip::of((0..75).map(|index| {
                if index < 15 {
                    &before[pad]
                } else {
                    &after[pad]
                }
            }))]
        }));
        let properties = format!("{} blend=none exposure=auto", fisheyes());
        let stitched = stitch_clips(&properties, &clips, &info("RGBA,framerate=2/1", CANVAS / 8)).0;
        let spreads = Vec::from_iter(stitched.iter().map(|it| spread(it.values())));
        assert!(spreads.len() == 5 && spreads[3] <= 3.0, "{spreads:?}");
    }
);

case!(
    a_covered_camera_does_not_darken_the_others,
    [NoGpu, TestDriver, Gpu],
    {
        let inputs = capture_all("NV12", [0.1, 1.0, 1.0, 1.0].map(DVec3::splat), scenery);
        let [matched, untouched] = ["auto", "off"].map(|exposure| {
            stitch(
                &format!("{} blend=none exposure={exposure}", fisheyes()),
                &inputs,
                &info("NV12", CANVAS / 2),
            )
        });
        matched.assert_within(1.0, &untouched, "exposure=auto");
    }
);

/// The picture with `exposure=auto` and with `off`.
fn with_and_without(inputs: &[Frame]) -> [Frame; 2] {
    ["auto", "off"].map(|exposure| {
        let properties = format!("{} blend=feather exposure={exposure}", fisheyes());
        stitch(&properties, inputs, &info("RGBA", CANVAS / 2))
    })
}

/// The four cameras' frames, where the first sees `first` and the others see `others`.
fn with_odd_camera(first: impl Fn(DVec3) -> DVec3, others: impl Fn(DVec3) -> DVec3) -> Vec<Frame> {
    let mut inputs = capture_all("NV12", [DVec3::ONE; 4], others);
    inputs[0] = capture(0, &inputs[0].info, first);
    inputs
}

case!(
    what_only_one_camera_sees_tints_nothing,
    [NoGpu, TestDriver, Gpu],
    {
        // It hides a part of the first camera's overlaps, and then all of them.
        for horizon in [0.0, -1.0] {
            let bonnet = |ray: DVec3| match ray.y > horizon {
                true => DVec3::new(0.7, 0.2, 0.3),
                false => scenery(ray),
            };
            let [matched, untouched] = with_and_without(&with_odd_camera(bonnet, scenery));
            matched.assert_within(2.0, &untouched, &format!("hidden below {horizon}"));
        }
    }
);

case!(
    flare_in_a_blue_sky_leaves_grey_ground_grey,
    [NoGpu, TestDriver, Gpu],
    {
        let landscape = |flare: f64| {
            move |ray: DVec3| match ray.y > 0.2 {
                true => DVec3::splat(scenery(ray).x),
                false => DVec3::new(0.15, 0.3, 0.6).map(|value| value.hypot(flare)),
            }
        };
        let [matched, _] = with_and_without(&with_odd_camera(landscape(0.25), landscape(0.0)));
        let ground = (0..CANVAS.x / 2).flat_map(|x| (60..CANVAS.y / 2).map(move |y| (x, y)));
        let tints = ground.map(|(x, y)| spread([0, 1, 2].map(|it| matched.at(it, x, y))));
        let tint = tints.fold(0.0, f64::max);
        assert!(tint <= 3.0, "{tint}");
    }
);

case!(
    white_stays_white_and_nothing_else_clips,
    [NoGpu, TestDriver, Gpu],
    {
        // Each camera has a lamp in its middle, and round that a wall that it records as 0.9.
        let inputs = [0, 1, 2, 3].map(|camera| {
            let axis = turned(POSES[camera].0, POSES[camera].1) * DVec3::Z;
            capture(camera, &info("RGBA", CAMERA), |ray| {
                match ray.angle_between(axis).to_degrees() {
                    ..10.0 => DVec3::ONE,
                    ..20.0 => DVec3::splat(0.9),
                    _ => scenery(ray) * GAINS[camera],
                }
            })
        });
        let [matched, untouched] = with_and_without(&inputs);
        assert!(matched.psnr(&untouched) < 30.0, "the gains are not applied");
        let pairs = || untouched.values().zip(matched.values());
        assert!(pairs().filter(|(before, _)| *before == 255.0).count() > 100);
        for (before, after) in pairs() {
            let is_kept = match before {
                255.0 => after >= 253.0,
                ..=230.0 => after < 248.0,
                _ => true,
            };
            assert!(is_kept, "{before} became {after}");
        }
    }
);

case!(
    gains_outlast_a_hand_before_a_lens,
    [NoGpu, TestDriver, Gpu],
    {
        let clear = with_odd_camera(|ray| 0.6 * scenery(ray), scenery);
        let hidden = with_odd_camera(|_| DVec3::new(0.5, 0.3, 0.25), scenery);
        let mut frames = vec![&hidden[..]; 12];
        (frames[0], frames[11]) = (&clear, &clear);
        let stitched = stitch_all(
            &format!("{} blend=none exposure=auto", fisheyes()),
            &frames,
            &info("RGBA", CANVAS / 4),
        );
        stitched[11].assert_within(6.0, &stitched[0], "after the hand");
    }
);

case!(
    a_project_undoes_exposure_balance_and_vignetting,
    [NoGpu, TestDriver, Gpu],
    {
        // With a linear response, Hugin's formula is out = in · 2^Eev / (vignetting · balance).
        let keys = [
            "Rt1 Eev0.5",
            "Rt1 Er1.2 Eb0.8",
            "Rt1 Vb-0.6",
            "Rt1 Eev-0.3 Vc-0.9",
        ];
        let mut inputs = capture_all(
            "RGBA",
            [
                DVec3::splat(0.5f64.sqrt()),
                DVec3::new(1.2, 1.0, 0.8),
                DVec3::ONE,
                DVec3::splat(0.3f64.exp2()),
            ],
            scenery,
        );
        for (camera, strength, power) in [(2, 0.6, 1), (3, 0.9, 2)] {
            let (frame, half) = (inputs[camera].clone(), CAMERA.as_dvec2() / 2.0);
            inputs[camera] = Frame::paint(&frame.info, |pixel: DVec2| {
                let squared = (pixel + 0.5).distance_squared(half) / half.length_squared();
                let seen = [0, 1, 2]
                    .map(|component| frame.at(component, pixel.x as u32, pixel.y as u32) / 255.0);
                DVec3::from(seen) * (1.0 - strength * squared.powi(power))
            });
        }
        for (blend, format) in [("feather", "RGBA"), ("multiband", "I420")] {
            let stitched = stitch(
                &format!("{} blend={blend} exposure=project", fisheyes_with(keys)),
                &inputs,
                &info(format, CANVAS),
            );
            stitched.assert_within(3.0, &panorama(&stitched.info, scenery), blend);
        }
    }
);

case!(
    automatic_gains_follow_the_undoing_of_vignetting,
    [NoGpu, TestDriver, Gpu],
    {
        let half = CAMERA.as_dvec2() / 2.0;
        let inputs = Vec::from_iter(capture_all("RGBA", GAINS, scenery).iter().map(|frame| {
            Frame::paint(&frame.info, |pixel: DVec2| {
                let squared = (pixel + 0.5).distance_squared(half) / half.length_squared();
                let seen = [0, 1, 2].map(|it| frame.at(it, pixel.x as u32, pixel.y as u32) / 255.0);
                DVec3::from(seen) * (1.0 - 0.8 * squared)
            })
        }));
        // The project's exposures are not those of these frames, and must not be used.
        let rig = fisheyes_with([
            "Rt1 Vb-0.8 Eev3",
            "Rt1 Vb-0.8 Eev-2",
            "Rt1 Vb-0.8",
            "Rt1 Vb-0.8",
        ]);
        for blend in ["feather", "multiband"] {
            let [without, with] = ["auto", "vignetting"].map(|exposure| {
                let properties = format!("{rig} blend={blend} exposure={exposure}");
                psnr_after_gain(&stitch(&properties, &inputs, &info("RGBA", CANVAS)))
            });
            assert!(with >= 38.0 && without < 33.0, "{blend}: {with} {without}");
        }
    }
);
