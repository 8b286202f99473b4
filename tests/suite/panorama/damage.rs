//! Recordings that are cut off, or have lost a stretch.

use std::fs;
use std::ops::Range;

use super::footage::{
    LEFT, RIGHT, Recording, check_frames, check_sound, check_sound_after, ticks, write_rig,
};
use super::{ffmpeg, succeeds};
use crate::case;
use crate::support::scratch;

const STITCH: &str = "stitch --rig rig.json left.mp4";

pub fn cut(name: &str, share: f64) {
    let bytes = fs::read(scratch(name)).unwrap();
    fs::write(
        scratch(name),
        &bytes[..(bytes.len() as f64 * share) as usize],
    )
    .unwrap();
}

/// Overwrites the part between these shares of a file with zeros.
pub fn erase(name: &str, shares: Range<f64>) {
    let mut bytes = fs::read(scratch(name)).unwrap();
    let [start, end] = [shares.start, shares.end].map(|it| (bytes.len() as f64 * it) as usize);
    bytes[start..end].fill(0);
    fs::write(scratch(name), bytes).unwrap();
}

case!(the_panorama_ends_where_a_file_is_cut_off, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    for (name, options) in [
        ("right.mp4", "-movflags faststart"),
        ("right.mkv", "-c:a flac"),
    ] {
        RIGHT.write(name, &format!("{options} -bf 0"));
        cut(name, 0.6);
        let text = succeeds(&format!("{STITCH} {name} -o out.mp4 --force --quality 8"));
        assert!(
            text.contains(&format!("warning: {name} ends")) && text.contains("cut off"),
            "{text}"
        );
        let seconds = ticks("out.mp4").len() as f64 / 30.0;
        assert!((1.8..2.8).contains(&seconds), "{seconds}");
        check_frames("out.mp4", 0.0, seconds);
        check_sound("out.mp4", 0.0);
    }
});

case!(a_file_whose_end_was_never_written_is_named, [NoGpu, Gpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    RIGHT.write("right.mp4", "-movflags faststart -bf 0");
    erase("right.mp4", 0.6..1.0);
    let text = succeeds(&format!("{STITCH} right.mp4 -o out.mp4 --offset 0"));
    let missing = 4.0 - ticks("out.mp4").len() as f64 / 30.0;
    assert!((1.2..2.2).contains(&missing), "{missing}");
    let warning = format!("the last {missing:.1} s of right.mp4 cannot be decoded");
    assert!(text.contains(&warning), "{text}");
});

case!(a_damaged_stretch_in_the_middle_is_named, [NoGpu, Gpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    RIGHT.write("right.mkv", "-c:a aac -cluster_time_limit 200");
    RIGHT.write("right.ts", "-c:v libx264 -c:a aac");
    let stitch = |name| succeeds(&format!("{STITCH} {name} -o out.mp4 --offset 0 --force"));
    assert!(!stitch("right.mkv").contains("lacks"));
    erase("right.mkv", 0.33..0.67);
    let text = stitch("right.mkv");
    assert!(text.contains("right.mkv lacks "), "{text}");

    assert!(!stitch("right.ts").contains("lost packets"));
    let mut bytes = fs::read(scratch("right.ts")).unwrap();
    // The demuxer reports a loss only inside a frame. These are the flags and the PID of such a packet.
    let is_inside = |at: usize| bytes[at + 1..at + 3] == [0x01, 0x00];
    let mut packets = (0..bytes.len()).step_by(188).skip(bytes.len() / 188 / 2);
    let lost = (packets.find(|&at| is_inside(at) && is_inside(at + 188))).unwrap();
    bytes.drain(lost..lost + 188);
    fs::write(scratch("right.ts"), bytes).unwrap();
    let text = stitch("right.ts");
    assert!(text.contains("right.ts has lost packets"), "{text}");
});

/// Stitches ten seconds of a left camera that has lost a stretch, and checks the last of them. The ticks are colours,
/// so they are right only once the white balance has recovered from the picture that stood still.
#[track_caller]
fn check_hole(name: &str, options: &str) {
    write_rig(&[-20.0, 20.0]);
    let seconds = 10.0;
    Recording { seconds, ..LEFT }.write(name, options);
    Recording { seconds, ..RIGHT }.write("right.mp4", "");
    erase(name, 0.2..0.36);
    let line = format!("stitch --rig rig.json {name} right.mp4 --offset 0 -o out.mp4");
    let text = succeeds(&format!("{line} --force --quality 8"));
    assert!(text.contains(&format!("{name} lacks ")), "{text}");
    let expected = Vec::from_iter((270..300).map(|tick| [tick % 32; 2]));
    assert_eq!(ticks("out.mp4")[270..], expected, "{name}");
    check_sound_after("out.mp4", 0.0, 9.0);
}

case!(a_transport_stream_is_in_step_after_a_hole, [NoGpu, Gpu], {
    check_hole("left.ts", "-c:v libx264 -c:a aac");
});

case!(avchd_is_in_step_after_a_hole, [NoGpu], {
    // This has packets of 192 bytes.
    check_hole("left.m2ts", "-c:v libx264 -c:a ac3");
});

case!(a_program_stream_is_in_step_after_a_hole, [NoGpu], {
    for container in ["mpeg", "vob"] {
        check_hole(
            "left.mpg",
            &format!("-c:v mpeg2video -q:v 2 -f {container}"),
        );
    }
});

case!(a_clock_that_starts_anew_is_named, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    RIGHT.write("whole.ts", "-c:v libx264 -c:a aac");
    let part = ffmpeg("-i whole.ts -t 2 -c copy -f mpegts -");
    fs::write(scratch("joined.ts"), part.repeat(2)).unwrap();
    let warns = |name: &str| {
        succeeds(&format!("{STITCH} {name} --offset 0 -o out.mp4 --force"))
            .contains(&format!("{name}: its clock starts anew"))
    };
    assert!(warns("joined.ts") && !warns("whole.ts"));
});

case!(a_time_lapse_is_not_taken_for_joined_recordings, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    // Its clock references come with its frames, four seconds apart.
    let (seconds, rate, sound) = (900.0, 0.25, None);
    for (camera, name) in [(LEFT, "left.ts"), (RIGHT, "right.ts")] {
        let camera = Recording {
            seconds,
            rate,
            sound,
            ..camera
        };
        camera.write(name, "-c:v libx264 -bf 0");
    }
    let text = succeeds("stitch --rig rig.json left.ts right.ts --offset 0 -o out.mp4");
    assert!(!text.contains(".ts"), "{text}");
    assert!(text.contains("225 frames, 900.0 s"), "{text}");
});

case!(a_gap_is_placed_in_the_time_of_its_own_file, [NoGpu, Gpu], {
    write_rig(&[-20.0, 20.0]);
    let with_gap = "-vf select=not(between(n\\,75\\,104)) -fps_mode passthrough";
    Recording {
        seconds: 5.0,
        ..LEFT
    }
    .write("left.mp4", with_gap);
    RIGHT.write("right.mp4", "");
    let line = format!("{STITCH} right.mp4 -o out.mp4 --force");
    let text = succeeds(&format!("{line} --offset 1"));
    assert!(
        text.contains("left.mp4 lacks 1.0 s of pictures, first at 2.5 s"),
        "{text}"
    );
    for outside in ["--offset 1 --duration 1.4", "--offset 3.6"] {
        let text = succeeds(&format!("{line} {outside}"));
        assert!(!text.contains("lacks"), "{outside}: {text}");
    }
});

case!(a_file_that_ends_at_missing_bytes_is_named, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    for (name, options) in [
        ("right.avi", "-c:v mjpeg -q:v 2 -c:a pcm_s16le"),
        ("right.mkv", "-c:a aac"),
    ] {
        RIGHT.write(name, options);
        let line = format!("{STITCH} {name} -o out.mp4 --offset 0 --force");
        assert!(!succeeds(&line).contains("header"));
        let mut bytes = fs::read(scratch(name)).unwrap();
        bytes.drain(bytes.len() / 2..bytes.len() * 3 / 4);
        fs::write(scratch(name), bytes).unwrap();
        let text = succeeds(&line);
        let names_it = |it: &str| it.contains(name) && it.contains("cut off or damaged");
        assert!(text.lines().any(names_it), "{text}");
        assert!(!succeeds(&format!("{line} --duration 1")).contains("header"));
    }
});
