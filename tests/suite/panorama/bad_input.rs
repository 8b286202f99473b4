//! Input and names that are wrong.

use std::fs;

use super::damage::cut;
use super::footage::{LEFT, RIGHT, write_rig};
use super::{fails, ffmpeg, succeeds};
use crate::case;
use crate::support::scratch;

const STITCH: &str = "stitch --rig rig.json left.mp4";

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
