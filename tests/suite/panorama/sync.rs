//! Recordings that start and end at different times.

use super::footage::{
    LEFT, RIGHT, Recording, Scene, check_frames, check_sound, ticks, write_rig, write_staggered,
};
use super::{fails, ffmpeg, paste, paste_printed, succeeds};
use crate::case;
use crate::support::scratch;

const STITCH: &str = "stitch --rig rig.json --force --quality 8 -o out.mp4";

fn later(start: f64, recording: Recording) -> Recording {
    Recording { start, ..recording }
}

case!(sound_puts_the_cameras_in_step, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    for (start, name, options, found) in [
        (
            2.3,
            "right.mp4",
            "",
            "2.300 s after left.mp4, by their sound",
        ),
        (-1.1, "right.mov", "-c:a pcm_s16le", "1.100 s before"),
        (0.7, "right.mkv", "-c:a flac", "0.700 s after"),
    ] {
        later(start, RIGHT).write(name, options);
        let text = succeeds(&format!("{STITCH} left.mp4 {name}"));
        assert!(text.contains(found), "{text}");
        assert_eq!(
            text.matches("warning").count(),
            text.matches("warning: Running on the CPU").count()
        );
        check_frames("out.mp4", start.max(0.0), 4.0 - start.abs());
        check_sound("out.mp4", start.max(0.0));
    }
});

/// Stitches two files of which each in turn starts first. The sound is that of `left`.
fn check_common_span(left: &str, right: &str) {
    // An offset on the output gives an MP4 file an empty edit.
    let coded = |name: &str| match name.rsplit('.').next() {
        Some("mp4") => "-output_ts_offset 1.5",
        Some("mkv") => "-c:a flac",
        _ => "-c:v libx264 -c:a aac",
    };
    write_rig(&[-20.0, 20.0]);
    LEFT.write(left, coded(left));
    for start in [0.9, -0.9] {
        later(start, RIGHT).write(right, coded(right));
        let check = || {
            check_frames("out.mp4", start.max(0.0), 3.1);
            check_sound("out.mp4", start.max(0.0));
        };
        let line = format!("{STITCH} {left} {right}");
        succeeds(&line);
        check();
        // The printed line counts frames by the stated length, which a transport stream only estimates.
        if !line.contains(".ts") {
            paste_printed(&line);
            check();
        }
    }
}

case!(the_whole_span_is_kept_after_empty_edits, [NoGpu], {
    check_common_span("left.mp4", "right.mp4");
});

case!(the_whole_span_is_kept_with_matroskas_sound, [NoGpu], {
    check_common_span("left.mkv", "right.ts");
});

case!(
    the_whole_span_is_kept_with_a_transport_streams_sound,
    [NoGpu],
    {
        check_common_span("left.ts", "right.mkv");
    }
);

case!(three_cameras_skip_to_the_same_instant, [NoGpu], {
    write_rig(&[-20.0, 20.0, 0.0]);
    // Without B-frames a file's times start at 0, and with them a little later.
    Recording {
        seconds: 2.5,
        ..LEFT
    }
    .write("left.mp4", "");
    Recording {
        start: 1.1,
        seconds: 1.4,
        ..RIGHT
    }
    .write("right.mp4", "-bf 0");
    Recording {
        yaw: 0.0,
        start: 1.2,
        seconds: 1.3,
        ..LEFT
    }
    .write("middle.mkv", "-c:a flac");
    succeeds(&format!(
        "{STITCH} left.mp4 right.mp4 middle.mkv --offset 1.105,1.195"
    ));
    check_frames("out.mp4", 1.2, 1.3);
});

case!(
    the_first_inputs_sound_is_kept_whatever_its_format,
    [NoGpu],
    {
        write_rig(&[-20.0, 20.0]);
        later(1.5, RIGHT).write("right.mp4", "");
        for (name, options) in [
            ("left.mov", "-c:a pcm_s16le"),
            ("left.ts", "-c:v libx264 -c:a aac"),
        ] {
            LEFT.write(name, options);
            succeeds(&format!("{STITCH} {name} right.mp4"));
            check_frames("out.mp4", 1.5, 2.5);
            check_sound("out.mp4", 1.5);
        }
        Recording {
            sound: None,
            ..LEFT
        }
        .write("silent.mp4", "");
        succeeds(&format!("{STITCH} silent.mp4 right.mp4 --offset 1.5"));
        check_sound("out.mp4", 1.5);
    }
);

case!(motion_does_where_there_is_no_sound, [NoGpu], {
    // Cameras that share no view can still be shaken together.
    for (scene, yaws, start) in [
        (Scene::Busy, [-20.0, 20.0], 1.4),
        (Scene::Shaken, [-40.0, 40.0], -0.9),
    ] {
        write_rig(&yaws);
        let silent = |yaw| Recording {
            yaw,
            scene,
            seconds: 6.0,
            sound: None,
            ..LEFT
        };
        silent(yaws[0]).write("left.mp4", "");
        later(start, silent(yaws[1])).write("right.mp4", "");
        let text = succeeds(&format!("{STITCH} left.mp4 right.mp4"));
        assert!(text.contains("by their motion"), "{text}");
        check_frames("out.mp4", start.max(0.0), 6.0 - start.abs());
    }
});

case!(
    a_thing_that_happens_twice_does_not_hide_a_long_offset,
    [NoGpu],
    {
        write_rig(&[-20.0, 20.0]);
        let busy = |yaw, start, seconds| Recording {
            yaw,
            start,
            seconds,
            scene: Scene::Busy,
            sound: None,
            ..LEFT
        };
        busy(-20.0, 0.0, 36.0).write("world.mp4", "");
        busy(20.0, 20.0, 16.0).write("right.mp4", "");
        // The first 15 s have none of the shared time, but two stretches that come again in it.
        let parts = [("20:27", 'a'), ("30:32", 'b'), ("9:36", 'c')]
            .map(|(span, name)| format!("[0]trim={span},setpts=PTS-STARTPTS[{name}];"))
            .concat();
        ffmpeg(&format!(
            "-i world.mp4 -filter_complex {parts}[a][b][c]concat=3 -preset veryfast -qp 14 left.mp4"
        ));
        let text = succeeds(&format!("{STITCH} left.mp4 right.mp4 --duration 0.2"));
        assert!(text.contains("started 20.000 s after"), "{text}");
    }
);

case!(an_offset_that_cannot_be_found_is_not_made_up, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    let busy = Recording {
        scene: Scene::Busy,
        ..LEFT
    };
    busy.write("left.mp4", "");
    for (right, cause) in [
        (
            Recording {
                sound: None,
                ..RIGHT
            },
            "right.mp4 has no sound",
        ),
        (
            Recording {
                yaw: 20.0,
                start: 96.0,
                ..busy
            },
            "their sound does not match",
        ),
    ] {
        right.write("right.mp4", "");
        let text = succeeds(&format!("{STITCH} left.mp4 right.mp4"));
        assert!(
            text.contains(cause) && text.contains("give --offset"),
            "{text}"
        );
        assert_eq!(ticks("out.mp4").len(), 120);
    }
});

case!(a_given_offset_overrides_the_sound, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    RIGHT.write("right.mp4", "");
    succeeds(&format!(
        "{STITCH} left.mp4 right.mp4 --offset -0.1 --duration 0.2"
    ));
    let shown = ticks("out.mp4");
    // Exposure matching may draw the two colours together.
    assert!(
        shown.len() == 6 && shown.iter().all(|[left, right]| left + right >= 2),
        "{shown:?}"
    );
    fails(
        &format!("{STITCH} left.mp4 right.mp4 --offset 1,2"),
        "one time for each input after the first",
    );
    fails(
        &format!("{STITCH} left.mp4 right.mp4 --offset 5"),
        "no time in common",
    );
});

case!(
    cameras_are_put_in_step_through_those_between_them,
    [NoGpu],
    {
        write_rig(&[-20.0, 20.0, 0.0]);
        let long = Recording {
            seconds: 5.0,
            ..LEFT
        };
        // The first two share too little to be compared.
        long.write("left.mp4", "");
        Recording {
            yaw: 20.0,
            start: 4.5,
            ..long
        }
        .write("right.mp4", "");
        Recording {
            yaw: 0.0,
            start: 2.0,
            ..long
        }
        .write("middle.mp4", "");
        succeeds(&format!("{STITCH} left.mp4 right.mp4 middle.mp4"));
        check_frames("out.mp4", 4.5, 0.5);
    }
);

case!(the_printed_line_makes_the_same_video, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    let odd = "a \"b\" ! c's $(d) \\e,f=ü;.mp4";
    Recording {
        seconds: 8.0,
        ..LEFT
    }
    .write("left.mp4", "");
    std::fs::rename(scratch("left.mp4"), scratch(odd)).unwrap();
    Recording {
        start: 4.0,
        seconds: 2.0,
        ..RIGHT
    }
    .write("right.mp4", "");
    let mut command = super::command("stitch --rig rig.json --quality 8 --print-pipeline");
    let printed = command
        .args([odd, "right.mp4", "-o", &format!("2{odd}")])
        .output()
        .unwrap();
    assert!(printed.status.success() && !scratch(&format!("2{odd}")).exists());
    let line = String::from_utf8(printed.stdout).unwrap();
    assert!(!line.contains("audioconvert"), "AAC is copied: {line}");
    paste(&line);
    std::fs::rename(scratch(&format!("2{odd}")), scratch("out.mp4")).unwrap();
    check_frames("out.mp4", 4.0, 2.0);
    check_sound("out.mp4", 4.0);
});

case!(the_manuals_pipeline_keeps_its_sound_in_step, [NoGpu], {
    let page = include_str!("../../../docs/stitching.md");
    let line = page
        .split("```")
        .find(|block| block.contains("avtrim"))
        .unwrap();
    write_rig(&[-20.0, 20.0]);
    write_staggered(2.5, 2.0);
    let line = (line.trim_start_matches("sh")).replace("nvh264enc", "nvh264enc qp-const=8");
    paste(&line);
    check_frames("out.mp4", 2.5, 2.0);
    check_sound("out.mp4", 2.5);

    // The sound ends before the first frame.
    super::ffmpeg("-i left.mp4 -c:v copy -af atrim=0:2 short.mp4");
    paste(&line.replace("left.mp4", "short.mp4"));
    check_frames("out.mp4", 2.5, 2.0);
});
