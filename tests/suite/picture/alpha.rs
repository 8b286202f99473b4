//! Cameras with transparent pixels.

use glam::{DVec3, UVec2};

use super::fixture::*;
use super::frame::{Frame, info};
use crate::case;
use crate::support::run;

/// Sets the alpha of an RGBA or BGRA frame. What is wholly transparent turns magenta, which must never show.
fn with_alpha(mut frame: Frame, alpha: impl Fn(UVec2) -> u8) -> Frame {
    let width = frame.info.width();
    for (index, pixel) in (0..).zip(frame.bytes.as_chunks_mut().0) {
        match alpha(UVec2::new(index % width, index / width)) {
            0 => *pixel = [200, 0, 200, 0],
            alpha => pixel[3] = alpha,
        }
    }
    frame
}

case!(
    the_other_cameras_fill_a_transparent_hole,
    [NoGpu, TestDriver, Gpu],
    {
        // A narrow camera, which shows where it is opaque, in front of a wide one.
        let properties = project(
            "p f0 w128 h96 v50\ni w200 h200 f2 v60 n\"a\"\ni w200 h200 f2 v170 y30 n\"b\"\n",
        );
        let seen = |format, size: u32, fov: f64, yaw| {
            Frame::paint(&info(format, UVec2::splat(size)), |pixel| {
                let point = ((pixel + 0.5) / f64::from(size) - 0.5) * fov.to_radians();
                let ray =
                    (point.normalize_or_zero() * point.length().sin()).extend(point.length().cos());
                scenery(turned(yaw, 0.0) * ray)
            })
        };
        let behind = seen("NV12", 200, 170.0, 30.0);
        for (settings, format, size, output) in [
            ("blend=none", "RGBA", 200, "RGBA"),
            ("blend=feather interpolation=bicubic", "BGRA", 200, "I420"),
            ("blend=multiband exposure=auto", "RGBA", 200, "NV12"),
            ("blend=multiband seams=fixed", "BGRA", 500, "RGBA"),
        ] {
            let opaque = seen(format, size, 60.0, 0.0);
            let in_hole =
                |at: UVec2| (at * 200 / size).as_vec2().distance([95.0, 105.0].into()) < 40.0;
            let holed = with_alpha(opaque.clone(), |at| if in_hole(at) { 0 } else { 255 });
            let [opaque, holed] = [opaque, holed].map(|front| [front, behind.clone()]);
            let (properties, output) = (
                format!("{properties} {settings}"),
                info(output, UVec2::new(128, 96)),
            );
            let whole = stitch(&properties, &opaque, &output);
            // A hole may be there from the start, come later, and go again.
            for frames in [&[&holed[..]][..], &[&opaque, &opaque, &holed, &opaque]] {
                for stitched in stitch_all(&properties, frames, &output) {
                    let psnr = stitched.psnr(&whole);
                    assert!(psnr > 43.0, "{settings}: {psnr:.1} dB");
                }
            }
        }
    }
);

/// The colour `front` at this alpha over `behind`, by Porter and Duff.
fn over(front: DVec3, alpha: u8, behind: DVec3) -> DVec3 {
    behind.lerp(front, f64::from(alpha) / 255.0)
}

const RED: DVec3 = DVec3::new(0.8, 0.2, 0.0);
const BLUE: DVec3 = DVec3::new(0.0, 0.4, 1.0);

case!(the_reference_mixes_as_compositor_does, [NoGpu], {
    let source = |colour: u32| {
        format!(
            "videotestsrc num-buffers=1 pattern=solid-color foreground-color={colour} ! video/x-raw,format=RGBA,width=8,height=8 ! mix."
        )
    };
    let outcome = run(&format!(
        "compositor name=mix ! appsink name=sink {} {}",
        source(0xff0066ff),
        source(0x60cc3300)
    ));
    let mixed = Frame::of(&outcome.samples[0]);
    mixed.assert_within(
        1.0,
        &Frame::flat(&mixed.info, over(RED, 0x60, BLUE)),
        "compositor",
    );
});

case!(
    partial_alpha_mixes_with_what_is_behind_or_with_black,
    [NoGpu, TestDriver, Gpu],
    {
        let frames = info("RGBA", UVec2::new(85, 37));
        let alpha = |at: UVec2| 3 * at.x as u8 + (at.y % 4) as u8;
        let front = with_alpha(Frame::flat(&frames, RED), alpha);
        let expected = |behind| Frame::paint(&frames, |at| over(RED, alpha(at.as_uvec2()), behind));
        let alone = stitch("layout=grid", std::slice::from_ref(&front), &frames);
        alone.assert_within(1.0, &expected(DVec3::ZERO), "alone");
        assert!(alone.bytes.iter().skip(3).step_by(4).all(|it| *it == 255));

        // Of two cameras that are alike, the first has every pixel.
        let twins = project("p f0 w85 h37 v60\ni w85 h37 f0 v60 n\"a\"\ni w85 h37 f0 v60 n\"b\"\n");
        let inputs = [front, Frame::flat(&frames, BLUE)];
        stitch(&format!("{twins} blend=none"), &inputs, &frames).assert_within(
            1.5,
            &expected(BLUE),
            "none",
        );
        // Feathered, each has half.
        let half = Frame::paint(&frames, |at| {
            over(RED, alpha(at.as_uvec2()), BLUE).midpoint(BLUE)
        });
        stitch(&format!("{twins} blend=feather"), &inputs, &frames)
            .assert_within(2.0, &half, "feather");
    }
);

case!(
    one_transparent_pixel_is_found_and_padding_is_not_alpha,
    [NoGpu, TestDriver, Gpu],
    {
        let size = UVec2::new(531, 5);
        let output = info("RGBA", size);
        for place in [UVec2::ZERO, UVec2::new(300, 1), size - 1] {
            let alpha = |at| if at == place { 200 } else { 255 };
            for (format, applies) in [("RGBA", true), ("RGBx", false)] {
                let input = with_alpha(Frame::flat(&info(format, size), RED), alpha);
                let expected = Frame::paint(&output, |at| match applies {
                    true => over(RED, alpha(at.as_uvec2()), DVec3::ZERO),
                    false => RED,
                });
                stitch("layout=grid", &[input], &output).assert_within(1.0, &expected, format);
            }
        }
    }
);
