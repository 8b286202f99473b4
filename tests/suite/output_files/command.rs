//! Every output of `gst-nvcodec`.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use super::{THEIRS, after, fails, read, snapshot, succeeds, with_room_for, write};
use crate::case;
use crate::support::{gst_nvcodec, scratch, tool};

/// Each command that writes a file, whose name goes in place of the `@`, and how that file starts.
const WRITERS: [(&str, &[u8]); 5] = [
    (
        "profile --trace @ -- videotestsrc num-buffers=30 ! fakesink",
        b"[\n{",
    ),
    (
        "profile --html @ -- videotestsrc num-buffers=3 ! fakesink",
        b"<!doctype",
    ),
    ("report in.json --html @", b"<!doctype"),
    ("rig check in.pto --png @", b"\x89PNG"),
    ("rig export-map in.pto @", b"GSTNVMAP"),
];

fn command(line: &str, output: &str) -> Command {
    let mut command = gst_nvcodec();
    command.args(line.replace('@', output).split(' '));
    command
}

fn write_inputs() {
    write("in.pto", "p f2 w400 h200 v360\ni w90 h90 f2 v200 n\"a\"\n");
    succeeds(&mut command(WRITERS[0].0, "in.json"));
}

fn write_png(name: &str, pixels: &[u8]) {
    let mut encoder = png::Encoder::new(File::create(scratch(name)).unwrap(), 1440, 720);
    encoder.set_color(png::ColorType::Rgb);
    (encoder.write_header().unwrap().write_image_data(pixels)).unwrap();
}

fn inode(name: &str) -> u64 {
    scratch(name).metadata().unwrap().ino()
}

case!(no_command_replaces_a_file_that_it_did_not_write, [NoGpu], {
    write_inputs();
    write("in.mp4", THEIRS);
    symlink("in.mp4", scratch("symbolic")).unwrap();
    fs::hard_link(scratch("in.mp4"), scratch("hard")).unwrap();
    fs::create_dir(scratch("folder")).unwrap();
    // Of the same formats as ours.
    write(
        "theirs.json",
        "[\n{\"ph\":\"M\",\"name\":\"process_name\"}\n]\n",
    );
    write(
        "theirs.html",
        "<!doctype html>\n<html lang=\"en\">\n<head>\n",
    );
    write(
        "theirs.map",
        b"GSTNVMAP\x01\0\0\0\x0f\0\0\0{\"cameras\": []}",
    );
    write_png("camera0.png", &vec![90; 1440 * 720 * 3]);
    write_png("dark.png", &vec![0; 1440 * 720 * 3]);
    for name in snapshot("").keys().filter(|name| *name != "in.json") {
        for (line, _) in WRITERS {
            let error = fails(
                &mut command(line, name),
                &format!("{name} exists and is not"),
            );
            assert!(!error.contains("Running for"), "the work began: {error}");
        }
    }
    fs::rename(scratch("camera0.png"), scratch("in-seams.png")).unwrap();
    fails(&mut command("rig check in.pto", ""), "in-seams.png exists");
});

case!(an_output_cannot_be_an_input_or_another_output, [NoGpu], {
    write_inputs();
    fs::hard_link(scratch("in.json"), scratch("hard")).unwrap();
    symlink("new", scratch("link")).unwrap();
    let uri = format!(
        "profile --trace hard -- uridecodebin uri=file://{} ! fakesink",
        scratch("in.json").display()
    );
    for (line, cause) in [
        (
            "profile --trace in.json -- filesrc location=./in.json ! fakesink",
            "filesrc0 uses",
        ),
        (&uri, "uridecodebin0 uses"),
        (
            "profile --html link -- fakesrc num-buffers=1 ! filesink location=new",
            "filesink0 uses",
        ),
        (
            "profile --trace new --html link -- fakesrc num-buffers=1 ! fakesink",
            "the trace itself",
        ),
        ("report in.json --html hard", "the trace itself"),
    ] {
        fails(&mut command(line, ""), cause);
    }
    // No property says which name this sink will write.
    let line = "profile --html out0 -- videotestsrc num-buffers=1 ! multifilesink location=out%d";
    let output = command(line, "").current_dir(scratch("")).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(!read("out0").starts_with(b"<!doctype"));
});

case!(
    a_command_replaces_its_own_output_and_keeps_links_and_modes,
    [NoGpu],
    {
        write_inputs();
        let mode = || scratch("kept/out").metadata().unwrap().mode() & 0o777;
        let set_mode =
            |mode| fs::set_permissions(scratch("kept/out"), fs::Permissions::from_mode(mode));
        fs::create_dir(scratch("kept")).unwrap();
        symlink("kept/out", scratch("link")).unwrap();
        for (line, start) in WRITERS {
            succeeds(&mut after("umask 027", &command(line, "link")));
            assert_eq!(mode(), 0o640, "{line}");
            fs::hard_link(scratch("kept/out"), scratch("backup")).unwrap();
            let first = read("backup");
            set_mode(0o664).unwrap();
            succeeds(&mut after("umask 027", &command(line, "link")));
            assert!(
                scratch("link").is_symlink() && read("link").starts_with(start),
                "{line}"
            );
            assert!(
                inode("link") != inode("backup") && read("backup") == first,
                "{line}"
            );
            assert_eq!((mode(), snapshot("kept").len()), (0o664, 1), "{line}");

            set_mode(0o444).unwrap();
            fails(&mut command(line, "link"), "read-only");
            for name in ["kept/out", "backup"] {
                fs::remove_file(scratch(name)).unwrap();
            }
            write("empty", "");
            succeeds(&mut command(line, "empty"));
            assert!(read("empty").starts_with(start), "{line}");
        }
    }
);

case!(the_outputs_of_version_0_1_0_are_recognised, [NoGpu], {
    write_inputs();
    write("old.json", include_str!("released/trace.json"));
    write("old.html", include_str!("released/page-start.html"));
    write("old.png", include_bytes!("released/seams.png"));
    write("old.map", include_bytes!("released/map-start.bin"));
    let names = ["old.json", "old.html", "old.html", "old.png", "old.map"];
    for ((line, _), name) in WRITERS.into_iter().zip(names) {
        let old = inode(name);
        succeeds(&mut command(line, name));
        assert_ne!(inode(name), old, "{line}");
    }
});

case!(pipes_and_devices_are_written_to_and_stay, [NoGpu], {
    write_inputs();
    succeeds(tool("mkfifo").arg("pipe"));
    for (line, start) in WRITERS {
        succeeds(&mut command(line, "/dev/null"));
        let piped = succeeds(&mut command(line, "/dev/stdout"));
        assert!(piped.stdout.starts_with(start), "{line}");

        write("log", THEIRS);
        succeeds(&mut after("exec >>log", &command(line, "/dev/stdout")));
        assert!(read("log").starts_with(&[THEIRS, start].concat()), "{line}");
        fails(
            &mut after("exec 3<log", &command(line, "/dev/fd/3")),
            "exists",
        );

        let reader = std::thread::spawn(|| read("pipe"));
        succeeds(&mut command(line, "pipe"));
        assert!(reader.join().unwrap().starts_with(start), "{line}");
    }
    fails(&mut command(WRITERS[0].0, "pipe"), "nothing reads");
    assert!(scratch("pipe").metadata().unwrap().file_type().is_fifo());
});

case!(
    a_full_disk_is_a_failure_that_leaves_the_previous_output,
    [NoGpu],
    {
        write_inputs();
        for (line, _) in WRITERS {
            fails(&mut command(line, "/dev/full"), "No space left");
            fails(
                &mut after("exec >/dev/full", &command(line, "/dev/null")),
                "No space left",
            );
            succeeds(&mut after("exec 2>/dev/full", &command(line, "out")));
            fails(
                &mut after("ulimit -f 4", &command(line, "out")),
                "File too large",
            );
            fs::remove_file(scratch("out")).unwrap();
        }
        // This pipeline has no end of its own.
        let endless = "profile -- videotestsrc ! fakesink";
        fails(
            &mut with_room_for(64, &command(endless, "")),
            "File too large",
        );
        let first = with_room_for(4, &command(WRITERS[0].0, "out"))
            .output()
            .unwrap();
        assert_eq!((first.status.code(), first.stdout), (Some(1), vec![]));
    }
);

case!(
    a_failed_pipeline_leaves_the_previous_trace_and_page,
    [NoGpu],
    {
        let profile = |pipeline| command("profile --trace t.json --html p.html -- @", pipeline);
        succeeds(&mut profile("videotestsrc num-buffers=3 ! fakesink"));
        for (pipeline, cause) in [
            ("filesrc location=absent.mp4 ! fakesink", "absent.mp4"),
            (
                "videotestsrc ! identity error-after=5 ! fakesink",
                "identity0 failed",
            ),
            ("videotestsrc num-buffers=0 ! fakesink", "no buffers"),
        ] {
            fails(&mut profile(pipeline), cause);
        }
    }
);
