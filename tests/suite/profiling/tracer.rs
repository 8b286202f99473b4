use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use gstnvcodec::testing::driver::cuda;
use gstnvcodec::testing::trace::{Metrics, Recorder, Stage};
use serde_json::Value;

use super::{json_of, kinds, named, records, stitch, text};
use crate::case;
use crate::support::{gst_nvcodec, primary_context, scratch, tool};

fn traced_launch(pipeline: &str, file: &Path) -> Command {
    let mut command = tool("gst-launch-1.0");
    command.env("GST_TRACERS", format!("nvtrace(file={})", file.display()));
    command.arg("-q").args(pipeline.split(' '));
    command
}

fn trace_of(pipeline: &str) -> Vec<Value> {
    let file = scratch("trace.json");
    assert!(traced_launch(pipeline, &file).status().unwrap().success());
    records(&file)
}

/// Waits until a running process has put some frames in its trace.
pub fn wait_for_frames(child: &mut Child, file: &Path) {
    while std::fs::metadata(file).map_or(0, |file| file.len()) < 20_000 {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

pub fn signal(child: &Child, signal: i32) {
    // SAFETY: kill takes no pointers, and the id is still the child's as it has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

case!(arrows_follow_each_frame_across_threads_and_bins, [NoGpu], {
    let trace = trace_of(
        "videotestsrc num-buffers=12 ! queue name=first ! ( identity name=inner ) ! queue name=second ! fakesink name=last",
    );
    let slice_at = |end: &Value| {
        let starts_there =
            |it: &&Value| it["ph"] == "X" && it["tid"] == end["tid"] && it["ts"] == end["ts"];
        trace
            .iter()
            .find(starts_there)
            .expect("an arrow ends at a slice")
    };
    let arrows = named(&trace, "frame", "frame");
    for (from, to) in [("first", "inner"), ("inner", "second"), ("second", "last")] {
        let heads = arrows
            .iter()
            .filter(|end| end["ph"] == "f" && slice_at(end)["name"] == to);
        let followed = heads.map(|head| {
            let tail = arrows
                .iter()
                .find(|end| end["ph"] == "s" && end["id"] == head["id"]);
            let (tail, head) = (slice_at(tail.unwrap()), slice_at(head));
            assert_eq!(tail["name"], from);
            assert_eq!(tail["args"]["pts_ns"], head["args"]["pts_ns"]);
            head["args"]["pts_ns"].as_u64().unwrap()
        });
        let expected: Vec<u64> = (0..12).map(|frame| frame * 1_000_000_000 / 30).collect();
        assert_eq!(followed.collect::<Vec<_>>(), expected, "{from} to {to}");
    }
    let thread = &named(&trace, "element", "last")[0]["tid"];
    let name = trace
        .iter()
        .find(|it| it["name"] == "thread_name" && it["tid"] == *thread);
    assert_eq!(name.unwrap()["args"]["name"], "second:src");
});

case!(the_cpu_backend_is_traced_too, [NoGpu], {
    let trace = trace_of(&format!("{} ! fakesink", stitch(5)));
    let frames = named(&trace, "flight", "it submission to completion").into_iter();
    let frames = frames.filter(|end| end["ph"] == "e");
    let frames: Vec<_> = frames
        .map(|span| span["args"]["frame"].as_u64().unwrap())
        .collect();
    assert_eq!(frames, [0, 1, 2, 3, 4]);
    assert_eq!(
        named(&trace, "counter", "it frames").last().unwrap()["args"]["value"],
        5
    );
});

case!(a_trace_survives_ctrl_c_and_a_kill, [NoGpu], {
    for ending in [libc::SIGINT, libc::SIGKILL] {
        let file = scratch(&format!("{ending}.json"));
        let mut command = traced_launch(
            "videotestsrc num-buffers=6000 ! fakesink name=last sync=true",
            &file,
        );
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        wait_for_frames(&mut child, &file);
        signal(&child, ending);
        child.wait().unwrap();

        let report = json_of(gst_nvcodec().args(["report", "--json"]).arg(&file));
        assert_eq!(kinds(&report), []);
        assert!(
            report["stages"][1]["calls"].as_u64().unwrap() > 10,
            "{report}"
        );
        if ending == libc::SIGINT {
            assert_eq!(
                report["stages"][1]["calls"],
                named(&records(&file), "element", "last").len()
            );
        }
    }
});

case!(
    a_trace_that_cannot_be_written_warns_and_the_pipeline_runs,
    [NoGpu],
    {
        let pipeline = "videotestsrc num-buffers=2 ! fakesink";
        let output = traced_launch(pipeline, &scratch("missing/trace.json"))
            .output()
            .unwrap();
        assert!(output.status.success());
        assert!(
            text(&output.stderr).contains("missing/trace.json"),
            "{output:?}"
        );
    }
);

case!(
    gpu_timing_is_sampled_and_accounts_for_the_calls,
    [TestDriver, Gpu],
    {
        const CALLS: u64 = 5000;
        let (file, metrics) = (scratch("trace.json"), Metrics::default());
        let context = primary_context(0);
        let (began, recorder) = (Instant::now(), Recorder::start(&file).unwrap());
        metrics.set_name("it");
        let stream = cuda::Stream::new(&context, "it").unwrap();
        (0..CALLS).for_each(|frame| drop(stream.timed(&metrics, Stage::Convert, frame)));
        drop((stream, recorder));
        let milliseconds = began.elapsed().as_millis() as usize;

        let trace = records(&file);
        let slices = named(&trace, "gpu", "it convert");
        assert!(slices.len() < 700 + milliseconds / 2, "{}", slices.len());
        let mut calls = 0;
        for args in slices.iter().map(|slice| &slice["args"]) {
            calls += args["calls"].as_u64().unwrap_or(1);
            assert_eq!(args["frame"], calls - 1);
        }
        assert!(CALLS - calls < 200, "{calls}");
    }
);
