//! `gst-nvcodec stitch` and `rig calibrate`, run as a user runs them. FFmpeg makes the footage and reads
//! the results.

mod bad_input;
mod calibrating;
mod containers;
mod damage;
mod exposure;
mod footage;
mod inputs;
mod sync;
mod virtual_camera;

use std::process::Command;

use crate::support::{ffmpeg, gst_nvcodec, scratch, tool};

/// The command with these arguments, which are split at spaces, in the case's folder.
fn command(arguments: &str) -> Command {
    let mut command = gst_nvcodec();
    command
        .args(arguments.split_whitespace())
        .current_dir(scratch(""));
    command
}

/// All that the command printed, once it has ended with this code.
#[track_caller]
fn ends_with(code: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{text}");
    text
}

#[track_caller]
fn succeeds(arguments: &str) -> String {
    ends_with(0, &mut command(arguments))
}

/// Runs a line as it would be pasted into a shell.
#[track_caller]
fn paste(line: &str) {
    ends_with(0, tool("sh").args(["-c", line]).current_dir(scratch("")));
}

/// Runs the line that the command prints for these arguments.
#[track_caller]
fn paste_printed(arguments: &str) {
    let printed = command(arguments).arg("--print-pipeline").output().unwrap();
    assert!(printed.status.success(), "{printed:?}");
    paste(&String::from_utf8(printed.stdout).unwrap());
}

/// Checks that the command fails with this message, and leaves the case's folder as it was.
#[track_caller]
fn fails(arguments: &str, message: &str) {
    let files = || {
        let entries = std::fs::read_dir(scratch("")).unwrap().map(Result::unwrap);
        // GStreamer rewrites its registry whenever it scans a plugin again.
        let files = entries.filter(|it| it.path().is_file() && it.file_name() != "registry.bin");
        std::collections::BTreeMap::from_iter(
            files.map(|it| (it.path(), std::fs::read(it.path()).unwrap())),
        )
    };
    let before = files();
    let text = ends_with(1, &mut command(arguments));
    assert!(text.contains(message), "{arguments}\n{text}");
    let after = files();
    let changed = (before.keys().chain(after.keys())).find(|&it| before.get(it) != after.get(it));
    assert_eq!(changed, None, "{arguments} changed a file");
}

/// Values of a file's first video stream, such as `width,height`, joined by commas.
fn video_facts(name: &str, entries: &str) -> String {
    let options = format!(
        "-v error -select_streams v:0 -show_entries stream={entries} -of default=nw=1:nk=1"
    );
    let output = tool("ffprobe")
        .args(options.split(' '))
        .arg(scratch(name))
        .output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    Vec::from_iter(text.lines()).join(",")
}
