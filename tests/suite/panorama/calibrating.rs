//! From footage to a rig, and on to a panorama, with no flags.

use std::fs;
use std::time::{Duration, Instant};

use gst::prelude::*;
use serde_json::{Value, json};

use super::damage::{cut, erase};
use super::footage::{LEFT, RIGHT, write_rig};
use super::inputs::broadcast;
use super::{command, ends_with, fails, ffmpeg, succeeds, video_facts};
use crate::case;
use crate::spherical::mapping;
use crate::support::{Level, data, level, need_elements, run, scratch};

/// Films a real sphere with a level camera that is 80 degrees wide. `turning` are filters that move the
/// sphere, and `options` are FFmpeg's for the output.
fn film(yaw: i32, turning: &str, options: &str) {
    let sphere = data("rigs/gopro-fusion/preview-nona-enblend.jpg");
    let view = format!("v360=e:flat:yaw={yaw}:h_fov=80:v_fov=64.366:w=480:h=360");
    let repeat = "scale=1920:960,format=yuv420p,loop=-1:1,setpts=N/10/TB";
    let filters = format!("{repeat},{turning}{view},setsar=1");
    ffmpeg(&format!(
        "-i {} -vf {filters} -r 10 {options}",
        sphere.display()
    ));
}

/// Checks that the rig's second camera looks this many degrees to the right of its first.
#[track_caller]
fn check_turn(rig: &str, degrees: f64) {
    let rig: Value = serde_json::from_slice(&fs::read(scratch(rig)).unwrap()).unwrap();
    let yaw = |camera: usize| rig["cameras"][camera]["yaw"].as_f64().unwrap_or(0.0);
    assert!((yaw(1) - yaw(0) - degrees).abs() < 0.5, "{rig}");
}

/// Whether there is any warning but that of which way is up, which a narrow view of a wood may not show.
fn warns_of_the_fit(text: &str) -> bool {
    (text.lines()).any(|it| it.contains("warning") && !it.contains("which way is up"))
}

/// The share of a picture that is black.
fn black_share(name: &str) -> f64 {
    let levels = ffmpeg(&format!(
        "-i {name} -frames:v 1 -pix_fmt gray -f rawvideo -"
    ));
    levels.iter().filter(|&&level| level < 3).count() as f64 / levels.len() as f64
}

case!(
    a_rig_that_stands_still_is_calibrated_from_any_container,
    [NoGpu],
    {
        film(0, "", "-t 3 -g 5 -preset veryfast left.mp4");
        film(50, "", "-t 3 -g 5 -preset veryfast right.mp4");
        let text = succeeds("rig calibrate right.mp4 left.mp4 -o rig.json");
        assert!(!warns_of_the_fit(&text), "{text}");
        check_turn("rig.json", -50.0);
        assert!(black_share("rig-preview.jpg") < 0.01);

        ffmpeg("-i left.mp4 -c copy left.ts -c copy left.h264 -frames:v 1 left.png");
        ffmpeg("-i right.mp4 -vf transpose=clock,scale=360:360 -preset veryfast turned.mp4");
        ffmpeg("-i turned.mp4 -c copy -metadata:s:v rotate=90 tagged.mp4");
        ffmpeg("-i left.mp4 -i right.mp4 -map 0 -map 1 -c copy both.mkv");
        ffmpeg("-i left.mp4 -c:v mpeg2video -q:v 3 -r 25 -g 40 left.mpg");
        for inputs in [
            "left.mpg right.mp4",
            "left.ts tagged.mp4",
            "left.h264 right.mp4",
            "left.png right.mp4",
            "both.mkv",
        ] {
            succeeds(&format!(
                "rig calibrate {inputs} -o rig.json --preview it.png --width 300 --force"
            ));
            check_turn("rig.json", 50.0);
            assert_eq!(video_facts("it.png", "width"), "300");
        }
    }
);

case!(
    recordings_whose_times_do_not_meet_are_synchronised_first,
    [NoGpu],
    {
        LEFT.write("sound.mp4", "");
        for (yaw, side) in [(0, "left"), (50, "right")] {
            film(yaw, "", "-t 3 -g 5 -preset veryfast silent.mp4");
            let delay = if side == "right" { 4 } else { 0 };
            ffmpeg(&format!(
                "-i silent.mp4 -i sound.mp4 -map 0:v -map 1:a -c copy -output_ts_offset {delay} {side}.mp4"
            ));
        }
        let text = succeeds("rig calibrate left.mp4 right.mp4 -o rig.json");
        assert!(text.contains("by their sound"), "{text}");
        check_turn("rig.json", 50.0);
    }
);

case!(a_rig_that_turns_is_synchronised_first, [NoGpu], {
    let turning = "split,hstack,crop=1920:960:120+60*sin(n*n/40)+40*sin(n*0.9):0,";
    film(0, turning, "-t 6 -g 10 -preset veryfast left.mp4");
    film(50, turning, "-ss 0.7 -t 6 -g 10 -preset veryfast right.mp4");
    let text = succeeds("stitch left.mp4 right.mp4 -o out.mp4 --save-rig rig.json --width 320");
    assert!(
        text.contains("0.700 s after left.mp4, by their motion"),
        "{text}"
    );
    check_turn("rig.json", 50.0);
    // FFmpeg may leave out the first frame of the file that it cuts.
    let facts = video_facts("out.mp4", "width,nb_frames");
    assert!(["320,52", "320,53"].contains(&&*facts), "{facts}");
    assert!(black_share("out.mp4") < 0.01);
    assert_eq!(mapping(&scratch("out.mp4")), None);
});

case!(
    a_rig_that_turns_under_flickering_light_is_synchronised,
    [NoGpu],
    {
        let turning = "split,hstack,crop=1920:960:120+12*sin(n*n/40)+8*sin(n*0.9):0,\
        eq=eval=frame:brightness=0.1*mod(n\\,3),";
        film(0, turning, "-t 6 -g 10 -preset veryfast left.mp4");
        film(50, turning, "-ss 0.7 -t 6 -g 10 -preset veryfast right.mp4");
        let text = succeeds("rig calibrate left.mp4 right.mp4 -o rig.json");
        assert!(
            text.contains("0.700 s after left.mp4, by their motion"),
            "{text}"
        );
        check_turn("rig.json", 50.0);
    }
);

case!(
    a_rig_that_turns_and_cannot_be_synchronised_gets_one_warning,
    [NoGpu],
    {
        film_a_pan();
        // It is too short to be compared.
        ffmpeg("-i right.mp4 -an -t 0.9 -c copy short.mp4");
        for line in ["rig calibrate -o rig.json", "stitch -o out.png"] {
            let text = succeeds(&format!("{line} left.mp4 short.mp4"));
            assert_eq!(
                text.matches("cannot tell when short.mp4").count(),
                1,
                "{text}"
            );
        }
    }
);

case!(live_cameras_are_calibrated, [NoGpu], {
    film(0, "", "-frames:v 1 left.png");
    film(50, "", "-frames:v 1 right.png");
    let (cameras, uris) = broadcast(&["left.png", "right.png"]);
    succeeds(&format!("rig calibrate {uris} -o rig.json"));
    cameras.set_state(gst::State::Null).unwrap();
    check_turn("rig.json", 50.0);
});

case!(pictures_that_cannot_be_joined_are_named, [NoGpu], {
    film(0, "", "-frames:v 1 front.png");
    film(180, "", "-frames:v 1 back.png");
    ffmpeg("-f lavfi -i color=gray:s=480x360 -frames:v 1 wall.png");
    fs::copy(scratch("front.png"), scratch("copy.png")).unwrap();
    for other in ["back.png", "wall.png", "copy.png"] {
        fails(
            &format!("stitch front.png {other} -o out.jpg --save-rig rig.json"),
            other,
        );
    }
    fails("rig calibrate front.png -o rig.json", "front.png");
});

case!(a_360_camera_gives_a_sphere_with_its_sound, [NoGpu, Gpu], {
    need_elements(&["aacparse"]);
    let mut stitch = command("stitch -o sphere.mp4 --width 640");
    if level() == Level::Gpu {
        stitch.env("GST_NVCODEC_FALLBACK", "off");
    }
    let text = ends_with(
        0,
        stitch.arg(data("uncalibrated/quad-bike/dual-fisheye.mp4")),
    );
    // The clip has 92 frames, and lacks the one before its last.
    assert!(
        text.contains("640x320, 93 frames, 3.1 s, with sound, 360 degrees"),
        "{text}"
    );
    assert!(!text.contains("no effect"), "{text}");
    let path = scratch("sphere.mp4");
    let read = |rest| {
        run(&format!(
            "filesrc location={} ! qtdemux ! {rest} ! appsink name=sink",
            path.display()
        ))
    };
    assert_eq!(read("h264parse ! nvh264dec").samples.len(), 93);
    assert!((130..150).contains(&read("audio/mpeg").samples.len()));
    if level() == Level::NoGpu {
        assert_eq!(mapping(&path).unwrap()["projection"], "equirectangular");
        assert!(black_share("sphere.mp4") < 0.02);
        // The road is grey, although only one lens sees the red bodywork in the overlap.
        let road = "crop=40:30:20:190,scale=1:1:flags=area";
        let road = ffmpeg(&format!(
            "-i sphere.mp4 -frames:v 1 -vf {road} -pix_fmt rgb24 -f rawvideo -"
        ));
        assert!(road[0].abs_diff(road[1]) < 12, "{road:?}");
    }
});

/// Six seconds from two cameras that turn by 1.5 degrees a frame, with AAC sound that starts before the
/// first frame, as FFmpeg writes it.
fn film_a_pan() {
    for (yaw, name) in [(0, "left"), (50, "right")] {
        film(
            yaw,
            "split,hstack,crop=1920:960:8*n:0,",
            "-t 6 -g 10 -preset veryfast silent.mp4",
        );
        ffmpeg(&format!(
            "-i silent.mp4 -f lavfi -i anoisesrc=d=6:seed=1 -c:v copy -movflags faststart {name}.mp4"
        ));
    }
}

case!(
    frames_of_different_containers_are_paired_in_step,
    [NoGpu],
    {
        film_a_pan();
        ffmpeg("-i right.mp4 -c copy right.mkv -c copy right.ts");
        ffmpeg("-i right.mp4 -c copy -output_ts_offset 1.5 late.mp4");
        ffmpeg("-i right.mp4 -c copy -live 1 streamed.mkv");
        // The second track's key frames lie between those of the first.
        ffmpeg(
            "-i left.mp4 -i right.mp4 -map 0:v -map 1:v -c:v:0 copy -filter:v:1 trim=0.5 -g 10 -fps_mode passthrough both.mkv",
        );
        // At this length the moments of a Matroska file fall on the borders between frames.
        ffmpeg("-i left.mp4 -t 5.2 -c:a copy -g 10 -preset veryfast short.mp4");
        for (inputs, found) in [
            ("left.mp4 right.mkv", "started 0.00"),
            ("short.mp4 right.mkv", "started 0.00"),
            ("left.mp4 right.mkv --offset 0", "Fitted"),
            ("left.mp4 right.ts", "started 0.00"),
            ("left.mp4 streamed.mkv", "started 0.00"),
            ("both.mkv", "Fitted"),
            ("left.mp4 late.mp4", "s before left.mp4"),
            ("left.mp4 late.mp4 --offset -1.5", "Fitted"),
        ] {
            let text = succeeds(&format!("rig calibrate {inputs} -o rig.json --force"));
            assert!(
                text.contains(found) && !warns_of_the_fit(&text),
                "{inputs}: {text}"
            );
            check_turn("rig.json", 50.0);
        }
    }
);

case!(
    a_file_that_is_cut_off_is_calibrated_from_what_is_left,
    [NoGpu],
    {
        film_a_pan();
        for share in [0.6, 0.15] {
            fs::copy(scratch("right.mp4"), scratch("cut.mp4")).unwrap();
            cut("cut.mp4", share);
            let started = Instant::now();
            let text = succeeds("rig calibrate left.mp4 cut.mp4 --offset 0 -o rig.json --force");
            // A reader that missed the end of the file would wait for this long.
            assert!(started.elapsed() < Duration::from_secs(30));
            assert!(!warns_of_the_fit(&text), "{text}");
            check_turn("rig.json", 50.0);
        }
    }
);

case!(damaged_moments_are_left_out_of_a_calibration, [NoGpu], {
    film_a_pan();
    for shares in [0.15..0.3, 0.25..0.45, 0.4..0.75] {
        ffmpeg("-i right.mp4 -c copy right.ts");
        erase("right.ts", shares.clone());
        let text = succeeds("rig calibrate left.mp4 right.ts --offset 0 -o rig.json --force");
        assert!(!warns_of_the_fit(&text), "{shares:?}: {text}");
        check_turn("rig.json", 50.0);
    }
});

case!(flags_turn_project_and_crop_the_panorama, [NoGpu], {
    film(0, "", "-frames:v 1 left.png");
    film(50, "", "-frames:v 1 right.png");
    let stitch = |flags: &str| succeeds(&format!("stitch left.png right.png --force {flags}"));
    let pixels = |name: &str, filter: &str| {
        ffmpeg(&format!(
            "-i {name} -vf {filter},scale=32:16:flags=area -pix_fmt gray -f rawvideo -"
        ))
    };
    stitch("-o level.png --save-rig rig.json");
    stitch("-o rolled.png --roll 180");
    stitch("-o given.png --roll -180 --rig rig.json");
    let expected = pixels("level.png", "hflip,vflip");
    let difference = |name| {
        let found = pixels(name, "null");
        let differences = found
            .iter()
            .zip(&expected)
            .map(|(a, b)| f64::from(a.abs_diff(*b)));
        differences.sum::<f64>() / expected.len() as f64
    };
    for name in ["rolled.png", "given.png"] {
        assert!(difference(name) < difference("level.png") / 3.0, "{name}");
    }

    let text = stitch("-o tilted.png --pitch -10 --roll 5 --projection stereographic");
    assert!(text.contains("stereographic"), "{text}");
    assert!(black_share("tilted.png") < 0.01);
    stitch("-o all.png --crop never");
    assert!(black_share("all.png") > 0.03);
    stitch("-o other.png --rig rig.json --projection equirectangular --width 400");
    assert_eq!(video_facts("other.png", "width"), "400");
    assert!(black_share("other.png") < 0.01);
    fails(
        "stitch left.png right.png -o view.png --rig rig.json --crop never",
        "give --crop to `rig calibrate`",
    );
    fails(
        "stitch left.png right.png -o view.png --rig rig.json --keyframes keys.csv --pitch 5",
        "--keyframes steers the view",
    );
});

/// Gives `rig.json` this `output`.
fn set_output(output: Value) {
    let mut rig: Value = serde_json::from_slice(&fs::read(scratch("rig.json")).unwrap()).unwrap();
    rig["output"] = output;
    fs::write(scratch("rig.json"), rig.to_string()).unwrap();
}

case!(
    another_projection_keeps_the_extent_of_a_given_rig,
    [NoGpu],
    {
        write_rig(&[-20.0, 20.0]);
        LEFT.write("left.mp4", "-t 0.3");
        RIGHT.write("right.mp4", "-t 0.3");
        let stitch = |flags: &str| {
            succeeds(&format!(
                "stitch left.mp4 right.mp4 --rig rig.json --offset 0 --force {flags}"
            ))
        };
        let pixels = |name: &str| {
            ffmpeg(&format!(
                "-i {name} -frames:v 1 -vf scale=40:8:flags=area -pix_fmt gray -f rawvideo -"
            ))
        };

        // This is 100 degrees wide, and reaches from 2.5 degrees above the horizon to 15 below it.
        set_output(
            json!({"projection": "equirectangular", "width": 400, "height": 120, "fov": 100, "crop": [0, 400, 50, 120]}),
        );
        stitch("-o own.png");
        for name in ["out.png", "out.mp4"] {
            let text = stitch(&format!(
                "-o {name} --projection cylindrical --width 800 --quality 8"
            ));
            assert!(text.contains("800x142"), "{text}");
            assert_eq!(video_facts(name, "width,height"), "800,142");
            // So near the horizon, the two projections are nearly the same.
            let pairs = pixels(name).into_iter().zip(pixels("own.png"));
            let difference = pairs.map(|(a, b)| f64::from(a.abs_diff(b))).sum::<f64>() / 320.0;
            assert!(difference < 4.0, "{name}: {difference}");
        }
        for projection in ["rectilinear", "stereographic", "fisheye"] {
            let text = stitch(&format!("-o out.png --projection {projection}"));
            assert!(
                black_share("out.png") < 0.01 && !text.contains("is black"),
                "{projection}: {text}"
            );
        }
        assert!(stitch("-o out.png --yaw 80").contains("of this view of --rig is black"));

        // A band that goes all round stays whole, and has no sides that a fisheye could keep.
        set_output(json!({"projection": "cylindrical", "width": 720, "height": 60, "fov": 360}));
        stitch("-o out.png --projection equirectangular");
        assert_eq!(video_facts("out.png", "width,height"), "720,58");
        assert!(
            stitch("-o out.png --projection fisheye").contains("of this view of --rig is black")
        );
        assert_eq!(video_facts("out.png", "width,height"), "720,720");

        set_output(json!({"projection": "cubemap", "width": 600, "height": 400}));
        stitch("-o sphere.png --projection equirectangular --width 400");
        assert_eq!(video_facts("sphere.png", "width,height"), "400,200");
    }
);

case!(the_remedy_for_a_camchain_is_about_kalibr, [NoGpu], {
    let chain = data("uncalibrated/kalibr/quad-fisheye-camchain.yaml");
    let text = ends_with(3, command("rig check --json").arg(chain));
    assert!(
        text.contains("one run of Kalibr") && !text.contains("of the project"),
        "{text}"
    );
});
