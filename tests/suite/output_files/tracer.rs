//! The tracer's `file`. It cannot fail the application, so it warns.

use std::process::Command;

use super::{THEIRS, read, snapshot, succeeds, with_room_for, write};
use crate::case;
use crate::support::{scratch, tool};

const PLAIN: &str = "videotestsrc num-buffers=30 ! fakesink";

fn traced(file: &str, pipeline: &str) -> Command {
    let mut command = tool("gst-launch-1.0");
    command.env("GST_TRACERS", format!("nvtrace(file={file})"));
    command.current_dir(scratch("")).args(pipeline.split(' '));
    command
}

case!(the_tracer_spares_other_files_and_says_why, [NoGpu], {
    write("in.mp4", THEIRS);
    succeeds(tool("mkfifo").arg("pipe"));
    let before = snapshot("");
    for (file, cause) in [
        ("in.mp4", "in.mp4 exists and is not a trace"),
        ("pipe", "is a pipe"),
        ("/dev/full", "No space left"),
    ] {
        let output = succeeds(&mut traced(file, PLAIN));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
        assert_eq!(snapshot(""), before);
    }
    assert_eq!(succeeds(&mut traced("/dev/null", PLAIN)).stderr, b"");
});

case!(an_earlier_trace_stays_until_a_buffer_flows, [NoGpu], {
    succeeds(&mut traced("t.json", PLAIN));
    let before = snapshot("");
    let absent = traced("t.json", "filesrc location=absent.mp4 ! fakesink").output();
    assert!(!absent.unwrap().status.success());
    let full = succeeds(&mut with_room_for(0, &traced("t.json", PLAIN)));
    assert!(
        String::from_utf8_lossy(&full.stderr).contains("File too large"),
        "{full:?}"
    );
    assert_eq!(snapshot(""), before);

    succeeds(&mut traced("t.json", &format!("{PLAIN} name=second")));
    let trace: Vec<serde_json::Value> = serde_json::from_slice(&read("t.json")).unwrap();
    let calls = |name: &str| trace.iter().filter(|it| it["name"] == name).count();
    assert_eq!((calls("second"), calls("fakesink0")), (30, 0));
});
