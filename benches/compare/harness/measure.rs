//! Timing pipelines, and checking that they ran what they claim.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gst::prelude::*;
use gstnvcodec::testing::driver::cuda;

use super::{Measurement, Unit};

pub const CUDA: &str = "video/x-raw(memory:CUDAMemory)";

/// The first GPU's context. It stays open, which shortens the untimed start of later cases.
pub fn context() -> &'static cuda::Context {
    static CONTEXT: OnceLock<cuda::Context> = OnceLock::new();
    CONTEXT.get_or_init(|| cuda::Context::primary(cuda::device(0).unwrap()).unwrap())
}

/// Wall time, and the CPU time of the whole process.
pub struct Stopwatch {
    wall: Instant,
    cpu: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self {
            wall: Instant::now(),
            cpu: cpu_time(),
        }
    }

    /// The frame rate and CPU time per frame since the start.
    pub fn frames(&self, frames: u64) -> Measurement {
        let frames = frames as f64;
        Measurement {
            cpu_us_per_frame: Some((cpu_time() - self.cpu).as_secs_f64() * 1e6 / frames),
            ..Measurement::new(frames / self.wall.elapsed().as_secs_f64(), Unit::Fps)
        }
    }
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The smallest sample that `percent` of all samples do not exceed.
pub fn percentile(samples: &mut [f64], percent: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    let rank = (samples.len() as f64 * percent / 100.0).ceil() as usize;
    samples[rank.max(1) - 1]
}

pub fn launch(description: &str) -> gst::Pipeline {
    let pipeline = gst::parse::launch_full(description, None, gst::ParseFlags::FATAL_ERRORS);
    pipeline
        .unwrap_or_else(|error| panic!("{error}"))
        .downcast()
        .unwrap()
}

/// [`throughput_of`] a pipeline in gst-launch's syntax.
pub fn throughput(description: &str, frames: u64) -> Measurement {
    throughput_of(&launch(description), frames)
}

/// Times a pipeline from preroll to EOS, as gst-launch does, then stops it.
///
/// Its sinks must receive `frames` buffers in all.
pub fn throughput_of(pipeline: &gst::Pipeline, frames: u64) -> Measurement {
    let received = Arc::new(AtomicU64::new(0));
    for sink in pipeline.iterate_sinks().into_iter().flatten() {
        sink.set_property("sync", false);
        let received = Arc::clone(&received);
        sink.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, info| {
            let filled = info.buffer().is_some_and(|buffer| buffer.size() > 0);
            received.fetch_add(filled.into(), Ordering::Relaxed);
            gst::PadProbeReturn::Ok
        });
    }
    if let Ok(gst::StateChangeSuccess::Async) | Err(_) = pipeline.set_state(gst::State::Paused) {
        wait_for(pipeline, gst::MessageType::AsyncDone);
    }
    let prerolled = received.load(Ordering::Relaxed);
    let stopwatch = Stopwatch::start();
    // A failure arrives on the bus, with its reason.
    pipeline.set_state(gst::State::Playing).ok();
    wait_for(pipeline, gst::MessageType::Eos);
    let measurement = stopwatch.frames(frames - prerolled);
    check_elements(pipeline);
    pipeline.set_state(gst::State::Null).unwrap();
    assert_eq!(received.load(Ordering::Relaxed), frames, "frames received");
    match decoders_opened(pipeline) {
        0 => measurement,
        decoders => measurement.with_note(format!("{decoders} decoders")),
    }
}

/// The NVDEC sessions that all of our decoding elements opened. Opening each one takes time out of the
/// run.
fn decoders_opened(pipeline: &gst::Pipeline) -> u32 {
    let engines = |element: gst::Element| {
        let stats: gst::Structure = element.property("stats");
        stats.get::<u32>("engines").ok()
    };
    (pipeline.children().into_iter())
        .filter(|element| is_ours(element) && element.has_property("stats"))
        .filter_map(engines)
        .sum()
}

fn is_ours(element: &gst::Element) -> bool {
    element.type_().name().starts_with("GstRs")
}

pub fn wait_for(pipeline: &gst::Pipeline, wanted: gst::MessageType) {
    let bus = pipeline.bus().unwrap();
    let message = bus.timed_pop_filtered(gst::ClockTime::NONE, &[wanted, gst::MessageType::Error]);
    if let gst::MessageView::Error(error) = message.unwrap().view() {
        panic!("{} ({})", error.error(), error.debug().unwrap_or_default());
    }
}

/// Checks that a running pipeline's nvcodec elements are this side's, and that none fell to the CPU.
pub fn check_elements(pipeline: &gst::Pipeline) {
    for element in pipeline.iterate_recurse().into_iter().flatten() {
        let plugin = element.factory().and_then(|factory| factory.plugin_name());
        if plugin.as_deref() != Some("nvcodec") {
            continue;
        }
        let class = element.type_().name();
        assert_eq!(
            is_ours(&element),
            super::worker::has_our_plugin(),
            "{class} is the other side's"
        );
        let text = |name| element.property_value(name).serialize().unwrap_or_default();
        if element.has_property("active-backend") && text("backend") == "auto" {
            let backend = text("active-backend");
            assert!(
                backend != "software" && backend != "cpu",
                "{class} ran on the CPU"
            );
        }
    }
}

/// Gives the megabytes of GPU memory that have been taken since it was made.
pub fn memory_gauge() -> impl Fn() -> f64 + Send + Sync {
    let context = context();
    let before = context.free_memory().unwrap() as f64;
    move || (before - context.free_memory().unwrap() as f64) / 1e6
}
