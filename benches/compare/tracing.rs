//! What the instrumentation costs on the fastest pipeline there is, the 320x240 decode.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use gst::prelude::*;
use gstnvcodec::testing::trace::{CopyRoute, Counter, Metrics, Stage};

use crate::harness::{
    Area, CUDA, Case, Clip, Measurement, Side, Stopwatch, Target, Unit, launch, throughput_of,
};

const CLIP: Clip = Clip::new(320, 240, 30_000);
/// The decoder opens its engines within these frames, in a time that varies by more than the targets.
const WARM_UP_FRAMES: u64 = 6000;
const ONE_ENGINE: Clip = Clip::new(320, 240, 9000);

inventory::submit!(Area(cases));

fn cases() -> Vec<Case> {
    let tracer = format!("nvtrace(file=\"{}\")", trace_file("%p").display());
    let traced = |name: &str, clip: Clip, engines: u32| {
        let measure = move |side| {
            let (measurement, _) = decode(clip, engines);
            if side == Side::Ours {
                check_trace(&trace_file(&std::process::id().to_string()), clip.frames);
            }
            measurement
        };
        Case::new(format!("tracing/{name}-with-tracer"), measure)
            .with_variable("GST_TRACERS", tracer.clone())
            .against("no tracer")
            .target(Target::Ratio(0.953))
    };
    vec![
        Case::new("tracing/overhead-without-tracer", |_| idle_overhead())
            .once()
            .target(Target::AtMost(1.0)),
        traced("decode-240p", CLIP, 0),
        traced("one-engine", ONE_ENGINE, 1),
        // GStreamer's `factories` does nothing for a frame, so this is what enabling any tracer costs.
        Case::new("tracing/decode-240p-with-idle-tracer", |_| {
            decode(CLIP, 0).0
        })
        .with_variable("GST_TRACERS", "factories".into())
        .against("no tracer"),
    ]
}

fn trace_file(process: &str) -> PathBuf {
    std::env::temp_dir().join(format!("compare-trace-{process}.json"))
}

/// The rate after the warm-up, and the decoder's `stats`.
fn decode(clip: Clip, engines: u32) -> (Measurement, gst::Structure) {
    let pipeline = launch(&format!(
        "{} ! rsnvh264dec name=dec backend=nvdec max-engines={engines} idle-session-time=0 ! {CUDA} ! fakesink",
        clip.source()
    ));
    let decoder = pipeline.by_name("dec").unwrap();
    let (frames, stopwatch) = (AtomicU64::new(0), OnceLock::new());
    let result = Arc::new(Mutex::new(None));
    let (steady, pad) = (Arc::clone(&result), decoder.static_pad("src").unwrap());
    pad.add_probe(gst::PadProbeType::BUFFER, move |pad, _| {
        let frames = frames.fetch_add(1, Relaxed) + 1;
        if frames == WARM_UP_FRAMES {
            stopwatch.get_or_init(Stopwatch::start);
        } else if frames == clip.frames {
            let rate = stopwatch.wait().frames(frames - WARM_UP_FRAMES);
            let stats: gst::Structure = pad.parent().unwrap().property("stats");
            let engines = stats.get::<u32>("engines").unwrap();
            *steady.lock().unwrap() = Some(rate.with_note(format!("{engines} decoders")));
        }
        gst::PadProbeReturn::Ok
    });
    throughput_of(&pipeline, clip.frames);
    let measurement = result.lock().unwrap().take().unwrap();
    (measurement, decoder.property("stats"))
}

/// The cost of the spans and counters when no tracer runs. They cannot be compiled out for comparison,
/// so this repeats the calls of a real decode on their own and times them. All count as delaying the
/// frame, though a decoder spreads them over several threads.
fn idle_overhead() -> Measurement {
    let (rate, stats) = decode(CLIP, 0);
    let frame_seconds = rate.value.recip();
    let calls = |stage: Stage| stats.get(format!("{}-count", stage.name())).unwrap_or(0u64);
    assert_eq!(calls(Stage::Latency), CLIP.frames);

    let metrics = Metrics::default();
    let start = Instant::now();
    for &stage in Stage::ALL {
        for frame in 0..calls(stage) {
            if stage == Stage::Latency {
                drop(metrics.latency_span(frame));
                metrics.count(Counter::Frames);
            } else {
                drop(metrics.span(stage, frame).bytes(1));
                metrics.count_copy(CopyRoute::DeviceToDevice, 1);
            }
        }
    }
    let seconds = start.elapsed().as_secs_f64() / CLIP.frames as f64;
    Measurement::new(100.0 * seconds / frame_seconds, Unit::Percent).with_note(format!(
        "{:.2} us of instrumentation in a frame of {:.0} us",
        seconds * 1e6,
        frame_seconds * 1e6
    ))
}

/// Checks that the trace holds every frame of the last run. The file is large, so it is unlinked while
/// open, and disappears when the process ends.
fn check_trace(path: &Path, expected: u64) {
    static TRACE: OnceLock<File> = OnceLock::new();
    let file = TRACE.get_or_init(|| {
        let file = File::open(path).expect("the tracer ran");
        std::fs::remove_file(path).unwrap();
        file
    });
    let mut frames = 0;
    for record in BufReader::new(file).lines().map(Result::unwrap) {
        assert!(!record.contains(r#""kind":"lost""#), "{record}");
        frames += u64::from(record.contains(r#""name":"dec frames""#));
    }
    assert_eq!(frames, expected);
}
