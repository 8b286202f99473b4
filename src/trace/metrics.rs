//! One element's timings and counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use glib::prelude::*;
use parking_lot::Mutex;

use super::format::Fact;
use super::histogram::Histogram;
use super::{
    CopyRoute, Counter, Event, EventSource, LatencySpan, Note, Sampler, Span, Stage, Work, clock,
    note, recording,
};

/// An element's timings and counters. The element and the code that works for it hold clones, which all
/// write to the same values.
#[derive(Clone, Default)]
pub struct Metrics(Arc<MetricsInner>);

#[derive(Default)]
struct MetricsInner {
    source: EventSource,
    times: [OnceLock<Histogram>; Stage::ALL.len()],
    totals: Totals,
    identity: Mutex<Identity>,
}

/// The values that change with every frame. The alignment keeps them off the cache lines that every
/// span reads, to avoid false sharing.
#[derive(Default)]
#[repr(align(128))]
struct Totals {
    counts: [AtomicU64; Counter::ALL.len()],
    bytes: [AtomicU64; CopyRoute::ALL.len()],
    in_flight: AtomicU64,
    gpu_calls: [Mutex<Sampler>; Stage::ALL.len()],
}

#[derive(Default)]
struct Identity {
    backend: String,
    memory_in: &'static str,
    memory_out: &'static str,
}

impl Metrics {
    /// Sets the element's name for traces and NVTX. Call it when the element starts.
    pub fn set_name(&self, name: &str) {
        // The clock's first use takes a millisecond, which should not delay the first frame.
        clock::now();
        self.0.source.set_name(name);
        self.record_backend();
    }

    /// The nick of the backend in use, such as `nvdec` or `cpu`.
    pub fn set_backend(&self, backend: &str) {
        self.0.identity.lock().backend = backend.to_owned();
        self.record_backend();
    }

    /// Where input buffers live: `system`, `cuda` or `gl`.
    pub fn set_memory_in(&self, kind: &'static str) {
        self.0.identity.lock().memory_in = kind;
    }

    /// Where output buffers live: `system`, `cuda` or `gl`.
    pub fn set_memory_out(&self, kind: &'static str) {
        self.0.identity.lock().memory_out = kind;
    }

    #[must_use = "a span ends when it is dropped"]
    #[inline]
    pub fn span(&self, stage: Stage, frame: u64) -> Span<'_> {
        Span::new(self, stage, frame)
    }

    #[must_use = "a span ends when it is dropped"]
    pub fn latency_span(&self, frame: u64) -> LatencySpan {
        LatencySpan::new(self, frame)
    }

    /// Counts the bytes of a copy that was given to the GPU.
    pub fn count_copy(&self, route: CopyRoute, bytes: usize) {
        self.add(
            &self.0.totals.bytes[route as usize],
            route.name(),
            bytes as u64,
        );
    }

    pub fn count(&self, counter: Counter) {
        self.add(&self.0.totals.counts[counter as usize], counter.name(), 1);
    }

    /// The value of the `stats` property.
    pub fn stats(&self) -> gst::Structure {
        let mut stats = gst::Structure::new_empty("application/x-nvcodec-stats");
        let identity = self.0.identity.lock();
        for (field, value) in [
            ("backend", identity.backend.as_str()),
            ("memory-in", identity.memory_in),
            ("memory-out", identity.memory_out),
        ] {
            stats.set(field, if value.is_empty() { "none" } else { value });
        }
        for (counter, count) in Counter::ALL.iter().zip(&self.0.totals.counts) {
            stats.set(counter.name(), count.load(Relaxed));
        }
        for (route, bytes) in CopyRoute::ALL.iter().zip(&self.0.totals.bytes) {
            stats.set(route.name(), bytes.load(Relaxed));
        }
        for (stage, times) in Stage::ALL.iter().zip(&self.0.times) {
            if let Some(times) = times.get().filter(|times| times.count() > 0) {
                stats.set(format!("{}-count", stage.name()), times.count());
                stats.set(format!("{}-p50-ns", stage.name()), times.percentile(50));
                stats.set(format!("{}-p99-ns", stage.name()), times.percentile(99));
            }
        }
        stats
    }

    /// Zeroes the counts and timings. Call it when the element starts, so that `stats` can still
    /// be read after it has stopped.
    pub fn reset(&self) {
        for total in self.0.totals.counts.iter().chain(&self.0.totals.bytes) {
            total.store(0, Relaxed);
        }
        for times in self.0.times.iter().filter_map(OnceLock::get) {
            times.clear();
        }
    }

    pub fn name(&self) -> Arc<str> {
        self.0.source.name()
    }

    pub fn source(&self) -> &EventSource {
        &self.0.source
    }

    /// Decides whether to time this call on the GPU. If so, it returns the number of calls since the
    /// last timed one, this one included. Without a trace it returns `None`.
    #[inline]
    pub fn sample_on_gpu(&self, stage: Stage) -> Option<u64> {
        let sampler = recording().then(|| &self.0.totals.gpu_calls[stage as usize])?;
        let now = clock::now();
        sampler.lock().choose(now)
    }

    pub(super) fn label(&self, stage: Stage) -> String {
        format!("{} {}", self.name(), stage.name())
    }

    pub(super) fn add_in_flight(&self, change: i64) {
        let before = self.0.totals.in_flight.fetch_add(change as u64, Relaxed);
        self.record_counter("frames-in-flight", before.wrapping_add_signed(change), None);
    }

    fn add(&self, total: &AtomicU64, name: &'static str, amount: u64) {
        self.record_counter(
            name,
            total.fetch_add(amount, Relaxed) + amount,
            Some(amount),
        );
    }

    fn record_counter(&self, name: &'static str, value: u64, added: Option<u64>) {
        self.0.source.record(|| Event::Counter {
            name,
            time: clock::now(),
            value,
            added,
        });
    }

    fn record_backend(&self) {
        let (element, identity) = (self.name(), self.0.identity.lock());
        if !element.is_empty() && !identity.backend.is_empty() {
            note(|| {
                Note::fact(Fact::Backend {
                    element: element.to_string(),
                    backend: identity.backend.clone(),
                })
            });
        }
    }

    /// Ends the work now, adds its duration to the stage's histogram, and sends it to the trace.
    #[inline]
    pub(super) fn finish(&self, mut work: Work, event: impl FnOnce(Work) -> Event) {
        work.duration = clock::now().saturating_sub(work.start);
        let times = self.0.times[work.stage as usize].get_or_init(Histogram::default);
        times.add(work.duration);
        self.0.source.record(|| event(work));
    }
}

impl std::fmt::Debug for Metrics {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Metrics({})", self.name())
    }
}

/// The read-only `stats` property, whose value is [`Metrics::stats`].
pub fn stats_property() -> glib::ParamSpec {
    glib::ParamSpecBoxed::builder::<gst::Structure>("stats")
        .nick("Statistics")
        .blurb("Backend, memory kinds, frame counts, bytes moved and time per stage")
        .read_only()
        .build()
}
