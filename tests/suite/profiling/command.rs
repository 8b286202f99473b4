//! `profile`, as a command: its arguments, exit codes and page.

use std::process::Stdio;

use super::tracer::{signal, wait_for_frames};
use super::{json_of, list, profile_command, text};
use crate::case;
use crate::support::{gst_nvcodec, scratch};

case!(
    profile_takes_words_or_one_string_and_keeps_odd_names_as_text,
    [NoGpu],
    {
        let trace = scratch("a trace, (odd)=\".json");
        let words = [
            "videotestsrc",
            "num-buffers=7",
            "!",
            "fakesink",
            "name=the end",
        ];
        let as_words = json_of(gst_nvcodec().args(["profile", "--json", "--"]).args(words));
        let line = "videotestsrc num-buffers=7 ! fakesink name=\"the end\"";
        let as_string = json_of(&mut profile_command(line, &trace));
        let saved = json_of(gst_nvcodec().args(["report", "--json"]).arg(&trace));
        assert_eq!(saved, as_string);
        for report in [as_words, as_string] {
            let last = list(&report["stages"]).last().unwrap();
            assert_eq!(
                (&last["element"], &last["calls"]),
                (&"the end".into(), &7.into())
            );
        }
    }
);

case!(profile_reports_after_ctrl_c_or_its_duration, [NoGpu], {
    let (endless, trace) = (
        "videotestsrc num-buffers=6000 ! fakesink sync=true",
        scratch("trace.json"),
    );
    let mut child = profile_command(endless, &trace)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_for_frames(&mut child, &trace);
    signal(&child, libc::SIGINT);
    let interrupted = child.wait_with_output().unwrap();
    let limited = gst_nvcodec()
        .args(["profile", "--duration", "0.3", endless])
        .output()
        .unwrap();
    for output in [interrupted, limited] {
        assert_eq!(output.status.code(), Some(0), "{output:?}");
        assert!(text(&output.stdout).contains("fakesink0"), "{output:?}");
    }
});

case!(bad_requests_fail_with_their_cause, [NoGpu], {
    std::env::set_current_dir(scratch("")).unwrap();
    for (file, content) in [
        ("empty.json", ""),
        ("notes.txt", "hello"),
        ("other.json", "{\"a\": 1}"),
    ] {
        std::fs::write(file, content).unwrap();
    }
    for (line, code, cause) in [
        ("profile", 2, "PIPELINE"),
        ("profile --duration 0 fakesrc", 2, "above 0"),
        ("profile -- nosuchsrc ! fakesink", 1, "nosuchsrc"),
        (
            "profile -- filesrc location=absent.mp4 ! fakesink",
            1,
            "absent.mp4",
        ),
        (
            "profile --trace absent/t.json -- fakesrc ! fakesink",
            1,
            "absent/t.json",
        ),
        (
            "profile --html absent/p.html -- fakesrc ! fakesink",
            1,
            "absent/p.html",
        ),
        ("report absent.json", 1, "cannot read absent.json"),
        ("report empty.json", 1, "no buffers"),
        ("report other.json", 1, "no buffers"),
        ("report notes.txt", 1, "not a trace"),
        ("report notes.txt --html ./notes.txt", 1, "the trace itself"),
    ] {
        let output = gst_nvcodec().args(line.split(' ')).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}: {output:?}");
        assert!(text(&output.stderr).contains(cause), "{line}: {output:?}");
    }
    assert_eq!(std::fs::read("notes.txt").unwrap(), b"hello");
});

case!(
    the_page_builds_itself_in_a_browser_and_keeps_names_as_text,
    [NoGpu],
    timeout = 300,
    {
        let page = scratch("page.html");
        let words = [
            "videotestsrc",
            "num-buffers=20",
            "!",
            "queue",
            "!",
            "fakesink",
            "name=</script><b>end</b>",
        ];
        let made = gst_nvcodec()
            .arg("profile")
            .arg("--html")
            .arg(&page)
            .args(words)
            .output()
            .unwrap();
        assert!(made.status.success(), "{made:?}");

        let shown = crate::support::browser()
            .args(["--dump-dom"])
            .arg(&page)
            .output()
            .unwrap();
        let (dom, log) = (text(&shown.stdout), text(&shown.stderr));
        assert!(!log.contains("Uncaught"), "{log}");
        assert!(
            dom.contains(">&lt;/script&gt;&lt;b&gt;end&lt;/b&gt;</td>"),
            "{dom}\n{log}"
        );
        assert!(!dom.contains("<b>"), "{dom}");
        // The timeline sizes its canvas as it draws.
        assert!(dom.contains("style=\"height:"), "{dom}");
    }
);
