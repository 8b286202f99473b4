//! Fails each call to the CUDA driver in turn, through the start, streaming and stop of each element.

use std::collections::BTreeSet;

use crate::case;
use crate::support::driver::{self, ANY_CALL, Report, Status};
use crate::support::{CUDA, bytes_of, launch, run, run_pipeline, scratch, soon};

const FRAMES: usize = 2;
/// A clear error names the failed call with its status, or says that GPU memory is short.
const CAUSES: [&str; 4] = ["CUDA_ERROR_", "unknown status 4242", "NVENC status", "GPU"];

fn source(format: &str) -> String {
    format!(
        "videotestsrc num-buffers={FRAMES} pattern=ball ! video/x-raw,format={format},width=160,height=64"
    )
}

/// How a run ended, once its pipeline has stopped.
struct Ending {
    output: Vec<Vec<u8>>,
    error: Option<String>,
    warned: bool,
}

fn play(pipeline: &gst::Pipeline) -> Ending {
    let outcome = run_pipeline(pipeline);
    Ending {
        output: outcome.samples.iter().map(bytes_of).collect(),
        error: outcome.error(),
        warned: !outcome.warnings().is_empty(),
    }
}

/// What is wrong with a run in which a call failed.
fn judge(ending: &Ending, expected: &Ending) -> Option<String> {
    match &ending.error {
        Some(error) if error.contains("Panicked") => Some(error.clone()),
        Some(error) if !CAUSES.iter().any(|cause| error.contains(cause)) => {
            Some(format!("unclear error: {error}"))
        }
        Some(_) => (!expected.output.starts_with(&ending.output) && !ending.warned)
            .then(|| "wrong output before the error".into()),
        // A warning announces another backend, whose output may differ.
        None if ending.warned => {
            (ending.output.len() != expected.output.len()).then(|| "frames were lost".into())
        }
        None => (ending.output != expected.output).then(|| "wrong output, and no message".into()),
    }
}

fn leaks(before: &Report) -> Option<String> {
    let before = before.group("live");
    (!soon(|| driver::report().group("live") == before)).then(|| {
        format!(
            "live handles went from {before:?} to {:?}",
            driver::report().group("live")
        )
    })
}

fn sweep_with(
    description: &str,
    inject: fn(&str, u64, Status),
    status: Status,
    findings: &mut BTreeSet<String>,
) {
    let expected = play(&launch(description));
    assert_eq!((&expected.error, expected.output.len()), (&None, FRAMES));
    assert_eq!(leaks(&Report::default()), None);
    for skip in 0.. {
        let before = driver::report();
        let pipeline = launch(description);
        eprintln!("status {status} after {skip} calls");
        inject(ANY_CALL, skip, status);
        let ending = play(&pipeline);
        driver::stop_failing();
        let after = driver::report();
        let struck = after.group("injected").into_keys().filter(|call| {
            let counter = format!("injected.{call}");
            after.count(&counter) > before.count(&counter)
        });
        let calls = struck.collect::<Vec<_>>().join(" ");
        if calls.is_empty() {
            assert!(skip > 10, "the pipeline hardly used the driver");
            return;
        }
        let mut problems = Vec::from_iter(judge(&ending, &expected));
        let again = play(&pipeline);
        if again.error.is_some() || again.output != expected.output {
            problems.push(format!("no clean restart: {:?}", again.error));
        }
        drop(pipeline);
        problems.extend(leaks(&before));
        problems.extend(driver::take_violations());
        findings.extend(
            problems
                .iter()
                .map(|problem| format!("status {status} from {calls}: {problem}")),
        );
    }
}

fn sweep(description: &str) {
    let description = format!("{description} ! appsink name=sink");
    let mut findings = BTreeSet::new();
    sweep_with(
        &description,
        driver::fail_once,
        driver::OUT_OF_MEMORY,
        &mut findings,
    );
    sweep_with(
        &description,
        driver::fail_once,
        driver::UNLISTED_STATUS,
        &mut findings,
    );
    sweep_with(
        &description,
        driver::keep_failing,
        driver::DEVICE_LOST,
        &mut findings,
    );
    assert!(findings.is_empty(), "{findings:#?}");
}

case!(transfers, [TestDriver], {
    sweep(&format!(
        "{} ! cudaupload ! {CUDA} ! cudadownload ! video/x-raw",
        source("NV12")
    ));
});

case!(converter, [TestDriver], {
    sweep(&format!(
        "{} ! cudaconvertscale ! video/x-raw,format=NV12,width=40,height=16",
        source("UYVY")
    ));
});

case!(stitcher, [TestDriver], {
    let camera = source("UYVY");
    sweep(&format!(
        "{camera} ! st. {camera} ! st. videostitcher name=st blend=feather width=64 height=32 ! video/x-raw,format=I420"
    ));
});

case!(decoder, [TestDriver], {
    let clip = scratch("clip.h264");
    run(&format!(
        "{} ! x264enc threads=1 ! video/x-h264,stream-format=byte-stream ! filesink location={}",
        source("I420"),
        clip.display()
    ));
    sweep(&format!(
        "filesrc location={} ! h264parse ! nvh264dec ! video/x-raw",
        clip.display()
    ));
});

case!(nvenc_encoder, [TestDriver], {
    sweep(&format!("{} ! nvh264enc backend=nvenc", source("UYVY")));
});

case!(cuda_encoder, [TestDriver], {
    sweep(&format!(
        "{} ! nvh264enc backend=cuda",
        source("NV12").replace("width=160,height=64", "width=32,height=16")
    ));
});
