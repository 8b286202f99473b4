//! Rotation tags and pixel aspect ratios.

use std::io::Write;
use std::process::Stdio;

use glam::{DVec2, DVec3, UVec2};
use gst_video::VideoInfo;

use super::fixture::*;
use super::frame::{Frame, info};
use crate::case;
use crate::support::tool;

/// Each tag, and the FFmpeg filter that shows such a frame upright. A flip comes before the rotation.
const TAGS: [(&str, &str); 8] = [
    ("rotate-0", "null"),
    ("rotate-90", "transpose=clock"),
    ("rotate-180", "hflip,vflip"),
    ("rotate-270", "transpose=cclock"),
    ("flip-rotate-0", "hflip"),
    ("flip-rotate-90", "hflip,transpose=clock"),
    ("flip-rotate-180", "vflip"),
    ("flip-rotate-270", "hflip,transpose=cclock"),
];

/// Where a player shows a stored point. Both are from -0.5 to 0.5 across the picture.
fn shown_at(tag: &str, DVec2 { x, y }: DVec2) -> DVec2 {
    DVec2::from(match tag {
        "rotate-0" => [x, y],
        "rotate-90" => [-y, x],
        "rotate-180" => [-x, -y],
        "rotate-270" => [y, -x],
        "flip-rotate-0" => [-x, y],
        "flip-rotate-90" => [-y, -x],
        "flip-rotate-180" => [x, -y],
        _ => [y, x],
    })
}

/// The size that is stored for an upright picture of 96x64.
fn stored_size(tag: &str) -> UVec2 {
    match tag.ends_with("90") || tag.ends_with("270") {
        true => UVec2::new(64, 96),
        false => UVec2::new(96, 64),
    }
}

/// What a level camera stores if its upright picture is 3:2 and 90 degrees wide.
fn stored(tag: &str, info: &VideoInfo) -> Frame {
    Frame::paint(info, |pixel| {
        let point = shown_at(tag, (pixel + 0.5) / size_of(info) - 0.5);
        scenery((point * DVec2::new(2.0, 4.0 / 3.0)).extend(1.0).normalize() * 0.5)
    })
}

fn upright(size: UVec2) -> Frame {
    stored("rotate-0", &info("RGBA", size))
}

#[track_caller]
fn assert_upright(properties: &str, tag: &'static str, input: &VideoInfo) {
    let clip = Clip {
        orientation: Some(tag),
        ..Clip::of([&stored(tag, input)])
    };
    let truth = upright(UVec2::new(96, 64));
    let (stitched, warnings) = stitch_clips(properties, &[vec![clip]], &truth.info);
    let psnr = stitched[0].psnr(&truth);
    assert!(psnr > 40.0, "{tag} of {input:?}: {psnr:.1} dB");
    assert_eq!(warnings, [""; 0], "{tag}");
}

/// A project of that camera, with these keys for its still.
fn calibrated(keys: &str) -> String {
    project(&format!("p f0 w96 h64 v90\ni {keys} f0 n\"a.png\"\n"))
}

case!(the_reference_turns_as_ffmpeg_does, [NoGpu], {
    for (tag, filter) in TAGS {
        let size = stored_size(tag);
        let command = format!(
            "-v error -f rawvideo -pix_fmt rgba -s {}x{} -i - -vf {filter} -f rawvideo -",
            size.x, size.y
        );
        let mut ffmpeg = (tool("ffmpeg").args(command.split(' ')))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let bytes = stored(tag, &info("RGBA", size)).bytes;
        ffmpeg.stdin.take().unwrap().write_all(&bytes).unwrap();
        let truth = upright(UVec2::new(96, 64));
        let turned = Frame {
            bytes: ffmpeg.wait_with_output().unwrap().stdout,
            ..truth.clone()
        };
        turned.assert_within(1.0, &truth, tag);
    }
});

case!(
    a_tagged_camera_is_stitched_upright,
    [NoGpu, TestDriver, Gpu],
    {
        for (tag, _) in TAGS {
            assert_upright("layout=grid", tag, &info("RGBx", stored_size(tag)));
            assert_upright(
                &calibrated("w192 h128 v90"),
                tag,
                &info("NV12", stored_size(tag)),
            );
        }
    }
);

case!(
    a_calibration_of_the_stored_pixels_is_not_turned_twice,
    [NoGpu, TestDriver, Gpu],
    {
        // The narrow side spans 2·atan(2/3).
        for (tag, keys) in [
            ("rotate-90", "w64 h96 v67.3801 r90"),
            ("rotate-270", "w64 h96 v67.3801 r-90"),
            ("rotate-180", "w96 h64 v90 r180"),
        ] {
            assert_upright(&calibrated(keys), tag, &info("NV12", stored_size(tag)));
        }
    }
);

case!(masks_turn_with_the_picture, [NoGpu, TestDriver, Gpu], {
    let properties = project(
        "p f0 w96 h64 v90\ni w96 h64 v90 f0 S8,96,0,40 n\"a.png\"\nk i0 t0 p\"60.5 4.5 80.5 4.5 80.5 20.5 60.5 20.5\"\n",
    );
    let output = info("RGBA", UVec2::new(96, 64));
    let stitched = TAGS.map(|(tag, _)| {
        let frame = stored(tag, &info("RGBx", stored_size(tag)));
        let clip = Clip {
            orientation: Some(tag),
            ..Clip::of([&frame])
        };
        stitch_clips(&properties, &[vec![clip]], &output)
            .0
            .remove(0)
    });
    assert_eq!(
        [(70, 10), (4, 10), (40, 50), (40, 10)].map(|(x, y)| stitched[0].at(1, x, y) > 0.0),
        [false, false, false, true]
    );
    for (frame, (tag, _)) in stitched.iter().zip(TAGS) {
        frame.assert_within(1.0, &stitched[0], tag);
    }
});

case!(
    pixels_that_are_not_square_keep_their_shape,
    [NoGpu, TestDriver, Gpu],
    {
        let wide = info("Y444,pixel-aspect-ratio=4/3", UVec2::new(72, 64));
        // Its stored size has the shape of the upright picture, so the size alone would mislead.
        let turned = info("Y444,pixel-aspect-ratio=4/9", UVec2::new(144, 96));
        for (tag, input) in [("rotate-0", &wide), ("rotate-90", &turned)] {
            assert_upright("layout=grid", tag, input);
            assert_upright(&calibrated("w96 h64 v90"), tag, input);
        }
        let truth = stored(
            "rotate-0",
            &info("RGBA,pixel-aspect-ratio=4/3", UVec2::new(72, 64)),
        );
        for properties in ["layout=grid".into(), calibrated("w96 h64 v90")] {
            let stitched = stitch(&properties, &[upright(UVec2::new(96, 64))], &truth.info);
            assert!(stitched.psnr(&truth) > 40.0, "{properties}");
        }
    }
);

case!(
    a_ring_is_laid_out_from_the_pictures_as_they_are_shown,
    [NoGpu],
    {
        let output = info("RGBA", UVec2::new(192, 96));
        let ring = |tag, input: VideoInfo| {
            let clip = Clip {
                orientation: Some(tag),
                ..Clip::of([&stored(tag, &input)])
            };
            stitch_clips("blend=feather", &vec![vec![clip]; 4], &output)
                .0
                .remove(0)
        };
        let plain = ring("rotate-0", info("RGBx", UVec2::new(96, 64)));
        let other = ring(
            "rotate-270",
            info("RGBx,pixel-aspect-ratio=8/9", UVec2::new(72, 96)),
        );
        assert!(plain.psnr(&Frame::flat(&output, DVec3::ZERO)) < 20.0);
        assert!(other.psnr(&plain) > 38.0, "{}", other.psnr(&plain));
    }
);

// The calibration is of a square sensor, or of a wider one, of which the video has the middle.
case!(
    frames_of_another_shape_are_the_middle_of_the_calibrated_picture,
    [NoGpu, TestDriver],
    {
        let wider = format!("w144 h64 v{}", 2.0 * 1.5f64.atan().to_degrees());
        for (keys, tag) in [
            ("w192 h192 v90", "rotate-0"),
            ("w192 h192 v90", "rotate-90"),
            (&wider, "rotate-0"),
        ] {
            let clip = Clip {
                orientation: Some(tag),
                ..Clip::of([&stored(tag, &info("RGBx", stored_size(tag)))])
            };
            let truth = upright(UVec2::new(96, 64));
            let (stitched, warnings) = stitch_clips(&calibrated(keys), &[vec![clip]], &truth.info);
            let psnr = stitched[0].psnr(&truth);
            assert!(psnr > 40.0, "{keys}, {tag}: {psnr:.1} dB");
            assert!(
                matches!(&warnings[..], [only] if only.contains("another shape")),
                "{warnings:?}"
            );
        }
    }
);
