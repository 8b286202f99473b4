//! Nothing builds up over restarts, size changes or a long stream.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use gst::prelude::*;

use super::usage::Usage;
use super::{CLIP_FRAMES, clip, main_job, open_gpu, rounds};
use crate::case;
use crate::support::{launch, run_pipeline};

/// Enough for the driver, GLib and the thread pools to have made what they keep for good.
const WARM_UP: usize = 4;
/// glibc counts the freed blocks in each thread's cache as used, which makes megabytes on a machine with many cores.
const NO_THREAD_CACHES: [(&str, &str); 1] = [("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")];

/// The main job, beside a branch that takes system memory through the other elements.
fn every_element() -> String {
    format!(
        "{} ! appsink name=sink \
         videotestsrc num-buffers=4 ! video/x-raw,format=UYVY,width=320,height=240 ! cudaupload \
         ! cudaconvertscale ! cudadownload ! video/x-raw,format=RGBA,width=64,height=48 ! fakesink",
        main_job(&clip(96, 64, ""), 1)
    )
}

#[track_caller]
fn play_clip(pipeline: &gst::Pipeline) {
    let outcome = run_pipeline(pipeline);
    assert_eq!(
        (outcome.error(), outcome.samples.len()),
        (None, CLIP_FRAMES)
    );
}

case!(
    restarts,
    [NoGpu, TestDriver, Gpu],
    env = NO_THREAD_CACHES,
    timeout = 900,
    {
        let cycles = rounds(500, 8);
        let (gpu, description) = (open_gpu(), every_element());
        let kept = launch(&description);
        let cycle = |index: usize| match index % 2 {
            0 => play_clip(&kept),
            _ => play_clip(&launch(&description)),
        };
        (0..WARM_UP).for_each(cycle);
        let baseline = Usage::baseline(gpu.as_ref());
        (0..cycles).for_each(cycle);
        baseline.assert_back_at_baseline(gpu.as_ref());
    }
);

/// Calls `each` with the number of buffers that have reached the element `name`.
fn watch(
    pipeline: &gst::Pipeline,
    name: &str,
    each: impl Fn(usize) + Send + Sync + 'static,
) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&count);
    let pad = &pipeline.by_name(name).unwrap().sink_pads()[0];
    pad.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        each(counter.fetch_add(1, Ordering::Relaxed) + 1);
        gst::PadProbeReturn::Ok
    });
    count
}

/// Plays a pipeline in which each of the sinks `names` must get `frames` buffers. It reads the
/// process's resource usage at the two frame counts in `readings`, and fails if that has grown.
fn assert_no_growth(description: &str, names: &[&str], frames: usize, readings: [usize; 2]) {
    let (pipeline, gpu) = (launch(description), open_gpu());
    let (sender, usages) = mpsc::channel();
    watch(&pipeline, names[0], move |count| {
        if readings.contains(&count) {
            sender.send(Usage::at_rest(gpu.as_ref())).unwrap();
        }
    });
    let counts = Vec::from_iter(names.iter().map(|name| watch(&pipeline, name, |_| ())));
    assert_eq!(run_pipeline(&pipeline).error(), None);
    for (name, count) in names.iter().zip(counts) {
        assert_eq!(count.load(Ordering::Relaxed), frames, "{name}");
    }
    let early = usages.try_recv().unwrap();
    usages.try_recv().unwrap().assert_same_as(&early);
}

case!(size_changes, [NoGpu, TestDriver, Gpu], timeout = 900, {
    const SIZES: [(u32, u32); 4] = [(64, 48), (160, 96), (98, 66), (128, 128)];
    const CYCLE_FRAMES: usize = SIZES.len() * CLIP_FRAMES;
    let cycles = rounds(200, 12) / SIZES.len() + 1;
    let gpu = open_gpu();
    let cycle = SIZES.map(|(width, height)| std::fs::read(clip(width, height, "")).unwrap());
    let play = |cycles: usize| {
        let path = crate::support::scratch("sizes.h264");
        std::fs::write(&path, cycle.concat().repeat(cycles)).unwrap();
        let sink = "fakesink async=false name";
        let description = format!(
            "filesrc location={} ! h264parse ! nvh264dec ! tee name=tee \
             tee. ! queue ! nvh264enc ! {sink}=encoded \
             tee. ! queue ! videostitcher width=128 height=64 ! video/x-raw ! {sink}=stitched \
             tee. ! queue ! cudaconvert ! video/x-raw,format=RGBA ! {sink}=converted",
            path.display()
        );
        let frames = cycles * CYCLE_FRAMES;
        // Both readings fall in the first size of a cycle, with frames still to come.
        let readings = [CYCLE_FRAMES + 2, frames - CYCLE_FRAMES + 2];
        assert_no_growth(
            &description,
            &["encoded", "stitched", "converted"],
            frames,
            readings,
        );
    };
    play(3);
    let baseline = Usage::baseline(gpu.as_ref());
    play(cycles);
    baseline.assert_back_at_baseline(gpu.as_ref());
});

case!(a_long_stream, [NoGpu, TestDriver, Gpu], timeout = 1800, {
    let frames = rounds(500_000, 600);
    let job = main_job(&clip(64, 48, ""), frames / CLIP_FRAMES);
    let description = format!("{job} ! fakesink name=encoded");
    assert_no_growth(
        &description,
        &["encoded"],
        frames,
        [frames / 3, frames - 100],
    );
});

/// For each type, how many more objects the leaks tracer saw made than freed since it was last asked.
fn balance(tracer: &gst::Tracer) -> BTreeMap<String, i64> {
    let activity = tracer.emit_by_name::<gst::Structure>("activity-get-checkpoint", &[]);
    let mut balance = BTreeMap::new();
    for (list, step) in [("objects-created-list", 1), ("objects-removed-list", -1)] {
        for entry in activity.get::<gst::List>(list).unwrap().iter() {
            let entry = entry.get::<gst::Structure>().unwrap();
            *balance.entry(entry.get("type-name").unwrap()).or_default() += step;
        }
    }
    balance
}

case!(
    the_leaks_tracer_finds_nothing,
    [NoGpu, TestDriver, Gpu],
    env = [("GST_TRACERS", "leaks")],
    {
        let description = every_element();
        let tracer = gst::active_tracers().into_iter().next().unwrap();
        play_clip(&launch(&description));
        tracer.emit_by_name::<()>("activity-start-tracking", &[]);
        let runs = 4;
        (0..runs).for_each(|_| play_clip(&launch(&description)));
        let mut left = balance(&tracer);
        assert!(left.contains_key("GstBuffer"), "the tracer saw nothing");
        left.retain(|_, count| *count > 0);
        assert_eq!(left, BTreeMap::new());
    }
);
