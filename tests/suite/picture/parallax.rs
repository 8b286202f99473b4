//! Optical flow and camera positions, against what is seen from the rig's centre.

use glam::{DVec2, DVec3, UVec2};

use super::fixture::*;
use super::frame::{Frame, info};
use super::walker::{OVERLAP, VIEW_FOV, Walker, texture};
use crate::case;

/// Names a PNG file, in which the first case draws the manual's picture.
const PICTURE_VARIABLE: &str = "NVCODEC_TEST_PARALLAX_PICTURE";

fn walker(distance: f64, resolution: u32) -> Walker {
    Walker {
        distance,
        resolution,
        is_walking: true,
        is_before_windows: false,
    }
}

fn stitch_walker(
    walker: &Walker,
    inputs: &[Vec<Frame>],
    properties: &str,
    format: &str,
) -> Vec<Frame> {
    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    stitch_all(
        &format!("{} {properties}", walker.properties()),
        &inputs,
        &walker.output(format),
    )
}

fn capture_frames(walker: &Walker, format: &str, count: usize) -> Vec<Vec<Frame>> {
    (0..count)
        .map(|frame| walker.capture(format, frame))
        .collect()
}

/// The luma of the overlap, row by row.
fn overlap(frame: &Frame) -> Vec<Vec<f64>> {
    let width = frame.info.width() as usize;
    let margin = (width as f64 * (1.0 - OVERLAP / VIEW_FOV) / 2.0) as usize;
    (0..frame.info.height())
        .map(|y| frame.row(0, y)[margin..width - margin].to_vec())
        .collect()
}

/// 1 - SSIM in the overlap, over windows of 8x8 pixels that are 4 apart, as FFmpeg takes them.
fn perceptual_error(frames: &[Frame], truths: &[Frame]) -> f64 {
    let mut errors = Vec::new();
    for (a, b) in frames.iter().map(overlap).zip(truths.iter().map(overlap)) {
        for top in (0..a.len() - 7).step_by(4) {
            for left in (0..a[0].len() - 7).step_by(4) {
                let mean = |of: &dyn Fn(f64, f64) -> f64| {
                    let pixels = (0..64).map(|at| (top + at / 8, left + at % 8));
                    pixels.map(|(y, x)| of(a[y][x], b[y][x])).sum::<f64>() / 64.0
                };
                let (x, y) = (mean(&|a, _| a), mean(&|_, b| b));
                let (variances, covariance) = (
                    mean(&|a, b| a * a + b * b) - x * x - y * y,
                    mean(&|a, b| a * b) - x * y,
                );
                errors.push(
                    1.0 - (2.0 * x * y + 6.5) * (2.0 * covariance + 58.5)
                        / ((x * x + y * y + 6.5) * (variances + 58.5)),
                );
            }
        }
    }
    errors.iter().sum::<f64>() / errors.len() as f64
}

/// How much the error in the overlap changes from frame to frame, in levels.
fn flicker(frames: &[Frame], truths: &[Frame]) -> f64 {
    let error = |(frame, truth)| {
        Vec::from_iter(
            overlap(frame)
                .concat()
                .iter()
                .zip(overlap(truth).concat())
                .map(|(a, b)| a - b),
        )
    };
    let errors: Vec<_> = frames.iter().zip(truths).map(error).collect();
    let changes = (errors.windows(2))
        .flat_map(|pair| pair[0].iter().zip(&pair[1]).map(|(a, b)| (a - b).abs()));
    changes.sum::<f64>() / ((errors.len() - 1) * errors[0].len()) as f64
}

fn save_side_by_side(frames: &[Frame], path: &std::ffi::OsStr) {
    let (width, rows) = (
        frames[0].info.width(),
        frames[0].info.height() / 5..frames[0].info.height() * 7 / 8,
    );
    let row = |y| {
        frames.iter().flat_map(move |frame| {
            (0..3 * width).map(move |at| frame.at((at % 3) as u8, at / 3, y) as u8)
        })
    };
    let mut encoder = png::Encoder::new(
        std::fs::File::create(path).unwrap(),
        width * frames.len() as u32,
        rows.len() as u32,
    );
    encoder.set_color(png::ColorType::Rgb);
    encoder
        .write_header()
        .unwrap()
        .write_image_data(&Vec::from_iter(rows.flat_map(row)))
        .unwrap();
}

case!(
    flow_brings_a_near_figure_closer_to_the_truth,
    [NoGpu, Gpu],
    timeout = 300,
    {
        let mut picture = Vec::new();
        let results = [1.0, 2.0, 5.0].map(|distance| {
            let walker = walker(distance, 3840);
            let inputs = capture_frames(&walker, "NV12", 4);
            let truths = Vec::from_iter((0..4).map(|frame| walker.truth("NV12", frame)));
            let settings = ["blend=multiband parallax=off", "blend=multiband"];
            if distance < 5.0 && std::env::var_os(PICTURE_VARIABLE).is_some() {
                picture.extend(
                    settings.map(|it| stitch_walker(&walker, &inputs, it, "RGBA").remove(2)),
                );
                picture.push(walker.truth("RGBA", 2));
            }
            let frames = settings.map(|it| stitch_walker(&walker, &inputs, it, "NV12"));
            [perceptual_error, flicker]
                .map(|measure| frames.each_ref().map(|it| measure(it, &truths)))
        });
        if let Some(path) = std::env::var_os(PICTURE_VARIABLE) {
            save_side_by_side(&picture, &path);
        }
        println!("error and flicker, without and with flow, at 1, 2 and 5 m: {results:.4?}");
        for ([errors, flickers], most) in results.into_iter().zip([0.5, 0.5, 1.0]) {
            assert!(
                errors[1] < most * errors[0] && flickers[1] <= flickers[0],
                "{results:.4?}"
            );
        }
    }
);

case!(
    flow_leaves_a_distant_scene_alone,
    [NoGpu, TestDriver, Gpu],
    {
        // Its plain sky and repeating fence invite false matches, and the cameras differ in noise and exposure.
        let walker = walker(f64::INFINITY, 1920);
        let mut inputs = capture_frames(&walker, "RGBx", 2);
        (inputs.iter_mut().flat_map(|it| &mut it[1].bytes)).for_each(|it| *it -= *it / 4);
        let [off, flow] = ["off", "flow"].map(|it| {
            stitch_walker(
                &walker,
                &inputs,
                &format!("parallax={it} blend=feather"),
                "RGBA",
            )
        });
        for (off, flow) in off.iter().zip(&flow) {
            flow.assert_within(1.0, off, "with flow");
        }
    }
);

case!(
    a_figure_does_not_drag_a_repeating_background,
    [NoGpu, TestDriver, Gpu],
    {
        let walker = Walker {
            is_before_windows: true,
            ..walker(1.0, 1440)
        };
        // The figure leaves the overlap, and the last frame should show the wall as it is.
        let inputs = [3, 5, 7, 9, 11, 13].map(|frame| walker.capture("NV12", frame));
        let truth = [walker.truth("NV12", 13)];
        let [off, flow] = ["off", "flow"].map(|it| {
            let properties = format!("parallax={it} blend=multiband");
            let frames = stitch_walker(&walker, &inputs, &properties, "NV12");
            perceptual_error(&frames[5..], &truth)
        });
        assert!(flow <= off, "{flow} against {off}");
    }
);

case!(flow_stands_still_on_a_figure_that_does, [NoGpu, Gpu], {
    let walker = Walker {
        is_walking: false,
        ..walker(1.0, 1920)
    };
    let (inputs, truths) = (
        capture_frames(&walker, "NV12", 10),
        vec![walker.truth("NV12", 0); 10],
    );
    let [off, flow] = ["off", "flow"].map(|it| {
        stitch_walker(
            &walker,
            &inputs,
            &format!("parallax={it} blend=multiband"),
            "NV12",
        )
    });
    assert!(flow[9].psnr(&truths[0]) > off[9].psnr(&truths[0]) + 1.0);
    let [off, flow] = [off, flow].map(|it| flicker(&it, &truths));
    assert!(flow < 1.05 * off, "{flow} against {off}");
});

case!(
    both_renderers_find_the_same_flow,
    [TestDriver, Gpu],
    timeout = 180,
    {
        let walker = walker(1.0, 1440);
        for (input, properties, output) in [
            ("NV12", "blend=multiband", "NV12"),
            ("UYVY", "blend=feather parallax=flow", "RGBA"),
            (
                "RGBA",
                "blend=multiband exposure=auto interpolation=bicubic",
                "I420",
            ),
        ] {
            let mut inputs = capture_frames(&walker, input, 3);
            if input == "RGBA" {
                // A transparent band across one camera, over the figure's legs.
                let bytes = &mut inputs[2][0].bytes;
                let band = bytes.len() * 12 / 20..bytes.len() * 13 / 20;
                bytes[band].fill(0);
            }
            let [cuda, cpu, off] = ["", "backend=cpu", "backend=cpu parallax=off"]
                .map(|it| stitch_walker(&walker, &inputs, &format!("{properties} {it}"), output));
            for frame in 0..3 {
                cuda[frame].assert_within(2.0, &cpu[frame], properties);
                assert!(
                    cuda[frame].psnr(&off[frame]) < 35.0,
                    "{properties}: the flow does nothing"
                );
            }
        }
    }
);

case!(flow_never_reads_outside_a_lens, [NoGpu, TestDriver, Gpu], {
    // So near, the figure's parallax is a third of the overlap. Only what lies outside the circles is white.
    let walker = walker(0.5, 1440);
    let inputs = capture_frames(&walker, "RGBx", 2);
    for frame in stitch_walker(&walker, &inputs, "blend=feather parallax=flow", "RGBA") {
        let whiteness = |x, y| (0..3).map(|it| frame.at(it, x, y)).fold(255.0, f64::min);
        let (width, height) = (frame.info.width(), frame.info.height());
        let most = (0..width * height)
            .map(|at| whiteness(at % width, at / width))
            .fold(0.0, f64::max);
        assert!(most < 170.0, "{most}");
    }
});

case!(
    a_new_stream_does_not_inherit_the_flow,
    [NoGpu, TestDriver, Gpu],
    {
        let (near, far) = (walker(1.0, 1440), walker(2.0, 1440));
        let (before, after) = (near.capture("NV12", 0), far.capture("NV12", 0));
        let clips = [0, 1].map(|pad| vec![Clip::of([&before[pad]]), Clip::of([&after[pad]])]);
        let properties = format!("{} blend=feather parallax=flow", near.properties());
        let joined = stitch_clips(&properties, &clips, &near.output("NV12")).0;
        let alone = stitch(&properties, &after, &near.output("NV12"));
        joined
            .last()
            .unwrap()
            .assert_within(0.0, &alone, "after another stream");
    }
);

case!(
    cameras_with_positions_agree_at_the_distance,
    [NoGpu, TestDriver, Gpu],
    {
        let positions = [
            [0.1, 0.0, 0.1],
            [0.1, 0.1, -0.1],
            [-0.1, -0.05, -0.1],
            [-0.1, 0.0, 0.15],
        ];
        // The scenery is painted on a ball of 2 m round the rig.
        let camera = |index: usize| {
            let lens = DVec3::from(positions[index]);
            capture(index, &info("RGBx", CAMERA), |ray| {
                let along = lens.dot(ray);
                scenery(
                    (lens + ray * ((along * along + 4.0 - lens.length_squared()).sqrt() - along))
                        / 2.0,
                )
            })
        };
        let inputs = Vec::from_iter((0..4).map(camera));
        let entry = |((yaw, pitch), position)| {
            serde_json::json!({"size": [192, 192], "lens": "fisheye", "fov": 170, "circle": [95.5, 95.5, 96],
            "yaw": yaw, "pitch": pitch, "position": position})
        };
        let cameras = Vec::from_iter(POSES.into_iter().zip(positions).map(entry));
        let rig = project(&serde_json::json!({"version": 1, "cameras": cameras}).to_string());
        let output = info("RGBA", CANVAS);
        let frames = stitch_changing(
            &format!("{rig} blend=feather"),
            &inputs,
            &output,
            &["", "distance=2", "distance=0"],
        );
        let [far, near, far_again] =
            [0, 1, 2].map(|it| frames[it].psnr(&panorama(&output, scenery)));
        assert!(
            near > 46.0 && far < 30.0 && far_again == far,
            "{far}, {near} and {far_again}"
        );
    }
);

case!(a_distance_without_positions_warns, [NoGpu], {
    let inputs = capture_all("NV12", [DVec3::ONE; 4], scenery);
    let clips = Vec::from_iter(inputs.iter().map(|it| vec![Clip::of([it])]));
    let output = info("NV12", UVec2::new(64, 32));
    let warnings = stitch_clips(&format!("{} distance=2", fisheyes()), &clips, &output).1;
    assert!(
        warnings.len() == 1 && warnings[0].contains("`position`"),
        "{warnings:?}"
    );
});

case!(
    a_distance_inside_the_rig_warns_and_loses_no_camera,
    [NoGpu],
    {
        let walker = walker(1.0, 480);
        let inputs = walker.capture("NV12", 0);
        let clips = Vec::from_iter(inputs.iter().map(|it| vec![Clip::of([it])]));
        let [(inside, warnings), (far, _)] = [0.02, 0.0].map(|distance| {
            let properties = format!("{} distance={distance}", walker.properties());
            stitch_clips(&properties, &clips, &walker.output("NV12"))
        });
        inside[0].assert_within(0.0, &far[0], "inside the rig");
        assert!(
            warnings.len() == 1 && warnings[0].contains("0.030 m"),
            "{warnings:?}"
        );
    }
);

case!(
    upright_lines_do_not_kink_where_a_camera_has_turned,
    [NoGpu, TestDriver, Gpu],
    {
        // Red less blue tells the longitude, and does not change the luma that the flow is found from.
        const TINT_PER_DEGREE: f64 = 0.02;
        // Storeys of rough stone, between bands of level slats that match at any disparity.
        let facade = |ray: DVec3| {
            let (x, y) = (ray.x.atan2(ray.z).to_degrees(), ray.y.asin().to_degrees());
            let pattern = match y.rem_euclid(10.0) < 3.0 {
                true => (3.5 * y).sin(),
                false => texture(DVec2::new(x, y), 1.5, 0.3),
            };
            0.5 + 0.15 * pattern
                + DVec3::new(1.0, 0.0, -1.0) * TINT_PER_DEGREE * x.clamp(-12.0, 12.0)
        };
        let input = info("RGBx", UVec2::new(640, 360));
        let camera = |yaw: f64| {
            let (size, turn) = (size_of(&input), turned(yaw, 0.0));
            let focal = size.x / 2.0 / 35f64.to_radians().tan();
            Frame::paint(&input, |pixel| {
                facade(turn * (pixel + 0.5 - size / 2.0).extend(focal).normalize())
            })
        };
        let rig = project(
            "p f2 w160 h320 v16\ni w640 h360 f0 v70 y-24 p0 r0 n\"a.jpg\"\ni w640 h360 f0 v70 y24 p0 r0 n\"b.jpg\"\n",
        );
        let properties = format!("{rig} blend=none parallax=flow");
        let frame = stitch(
            &properties,
            &[camera(-24.0), camera(25.5)],
            &info("RGBA", UVec2::new(160, 320)),
        );
        // How far the scene lies from where the calibration puts it, in degrees. A pixel is a tenth of one.
        let offset = |left: u32, top: u32| {
            let offsets = (0..100).map(|at| {
                let (x, y) = (left + at % 20, top + at / 20);
                let tint = (frame.at(0, x, y) - frame.at(2, x, y)) / 255.0;
                tint / (2.0 * TINT_PER_DEGREE) - (f64::from(x) - 79.5) / 10.0
            });
            offsets.sum::<f64>() / 100.0
        };
        let mut sharpest = 0f64;
        for left in [10, 30, 50, 90, 110, 130] {
            let offsets = Vec::from_iter((0..320).step_by(5).map(|top| offset(left, top)));
            let kinks = offsets
                .windows(9)
                .map(|it| (it[0] - 2.0 * it[4] + it[8]).abs());
            sharpest = kinks.fold(sharpest, f64::max);
        }
        let step = offset(90, 180) - offset(50, 180);
        println!("a kink of {sharpest:.3} degrees, and a step of {step:.3} at the seam");
        assert!(sharpest < 0.15 && step.abs() < 0.3, "{sharpest} and {step}");
    }
);
