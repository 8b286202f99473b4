//! Input and names that are wrong, and files that are damaged.

use std::fs;

use super::footage::{LEFT, RIGHT, check_frames, check_sound, ticks, write_rig};
use super::{fails, ffmpeg, succeeds};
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

case!(a_mistake_is_named_and_nothing_is_written, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    RIGHT.write("right.mp4", "");
    ffmpeg("-i right.mp4 -vn -c copy sound.m4a -frames:v 1 still.png -frames:v 1 still.jpg");
    fs::write(scratch("notes.txt"), "Camera two was late.\n".repeat(20)).unwrap();
    fs::write(scratch("empty.mp4"), "").unwrap();
    fs::copy(scratch("right.mp4"), scratch("cut.mp4")).unwrap();
    cut("cut.mp4", 0.6);
    std::os::unix::fs::symlink("left.mp4", scratch("link.mp4")).unwrap();
    for (rest, message) in [
        ("absent.mp4 -o out.mp4", "cannot read absent.mp4"),
        (". -o out.mp4", "it is a folder"),
        ("notes.txt -o out.mp4", "notes.txt"),
        ("empty.mp4 -o out.mp4", "cannot read empty.mp4"),
        ("cut.mp4 -o out.mp4", "cut off"),
        ("sound.m4a -o out.mp4", "sound.m4a"),
        (
            "nosuch://user:secret@camera -o out.mp4",
            "cannot read nosuch://camera",
        ),
        (
            "-o out.mp4",
            "is for 2 video streams, and the inputs have 1",
        ),
        ("right.mp4 -o out.avi", "end its name in"),
        ("right.mp4 -o absent/out.mp4", "cannot write absent/out.mp4"),
        ("right.mp4 -o cut.mp4", "add --force"),
        ("right.mp4 -o link.mp4 --force", "is one of the inputs"),
        ("right.mp4 -o out.mp4 --width 9000", "the limit is 8192"),
    ] {
        fails(&format!("{STITCH} {rest}"), message);
    }
    fails(
        "stitch still.png still.jpg -o out.mp4",
        "the inputs are stills",
    );
    fails(
        "stitch left.mp4 link.mp4 -o out.mp4",
        "link.mp4 is given twice",
    );
    fails(
        "stitch left.mp4 right.mp4 -o out.mp4 --save-rig out.mp4",
        "two purposes",
    );
    fails(
        "stitch left.mp4 right.mp4 -o out.mp4 --save-rig rig.json",
        "add --force",
    );
    fails(
        "rig calibrate left.mp4 right.mp4 -o rig.json",
        "add --force",
    );
    fails(
        "rig calibrate left.mp4 still.jpg -o new.json --force --preview still.jpg",
        "is one of the inputs",
    );
});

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
    let mut bytes = fs::read(scratch("right.mp4")).unwrap();
    let written = bytes.len() * 6 / 10;
    bytes[written..].fill(0);
    fs::write(scratch("right.mp4"), bytes).unwrap();
    let text = succeeds(&format!("{STITCH} right.mp4 -o out.mp4 --offset 0"));
    let missing = 4.0 - ticks("out.mp4").len() as f64 / 30.0;
    assert!((1.2..2.2).contains(&missing), "{missing}");
    let warning = format!("the last {missing:.1} s of right.mp4 cannot be decoded");
    assert!(text.contains(&warning), "{text}");
});

case!(a_damaged_stretch_in_the_middle_is_named, [NoGpu, Gpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "");
    for (name, options, warning) in [
        (
            "right.mkv",
            "-c:a aac -cluster_time_limit 200",
            "right.mkv lacks ",
        ),
        (
            "right.ts",
            "-c:v libx264 -c:a aac",
            "right.ts has lost packets",
        ),
    ] {
        RIGHT.write(name, options);
        let line = format!("{STITCH} {name} -o out.mp4 --offset 0 --force");
        assert!(!succeeds(&line).contains(warning));
        let mut bytes = fs::read(scratch(name)).unwrap();
        let third = bytes.len() / 3;
        bytes[third..2 * third].fill(0);
        fs::write(scratch(name), bytes).unwrap();
        let text = succeeds(&line);
        assert!(text.contains(warning), "{text}");
    }
});

case!(inputs_in_another_order_than_the_rig_s_are_named, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    let mut rig: serde_json::Value =
        serde_json::from_slice(&fs::read(scratch("rig.json")).unwrap()).unwrap();
    rig["cameras"][0]["name"] = "monday/left.mp4".into();
    rig["cameras"][1]["name"] = "monday/right.mp4".into();
    fs::write(scratch("rig.json"), rig.to_string()).unwrap();
    LEFT.write("left.mp4", "");
    RIGHT.write("right.mp4", "");
    let warns = |inputs: &str| {
        succeeds(&format!(
            "stitch --rig rig.json {inputs} -o out.png --force"
        ))
        .contains("give them as monday/left.mp4 monday/right.mp4")
    };
    assert!(warns("right.mp4 left.mp4") && !warns("left.mp4 right.mp4"));

    ffmpeg("-i left.mp4 -frames:v 1 left.jpg -frames:v 1 cut.jpg");
    cut("cut.jpg", 0.6);
    fails(
        "stitch --rig rig.json left.jpg cut.jpg -o new.png",
        "cannot read all of cut.jpg",
    );
});
