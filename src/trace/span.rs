//! Guards that time their own lifetime.

use ::nvtx::domain::{LocalRange, Range};

use super::{Event, Metrics, Stage, Work, nvtx, recording, thread};

/// A stage of work on the calling thread. Spans nest: drop the inner one first.
///
/// It borrows the [`Metrics`], because an element's threads would contend for a clone's reference
/// count.
pub struct Span<'a> {
    _range: Option<LocalRange<'static>>,
    metrics: &'a Metrics,
    work: Work,
}

impl<'a> Span<'a> {
    #[inline]
    pub(super) fn new(metrics: &'a Metrics, stage: Stage, frame: u64) -> Self {
        let label = || {
            thread::current_id();
            metrics.label(stage)
        };
        Self {
            _range: nvtx::push(label, frame),
            metrics,
            work: Work::starting(stage, frame),
        }
    }

    /// Notes how many bytes the stage handled. [`Metrics::moved`] counts them for `stats`.
    #[inline]
    pub fn bytes(mut self, bytes: usize) -> Self {
        let label = || format!("{} bytes", self.metrics.label(self.work.stage));
        nvtx::mark(label, bytes as u64);
        self.work.bytes = Some(bytes as u64);
        self
    }
}

impl Drop for Span<'_> {
    #[inline]
    fn drop(&mut self) {
        let event = |work| Event::Span(thread::announced_id(), work);
        self.metrics.finish(self.work, event);
    }
}

/// A frame's time from submission to completion. Any thread may end it, in any order.
pub struct LatencySpan {
    _range: Option<Range<'static>>,
    metrics: Metrics,
    work: Work,
    /// Whether this frame was added to `frames-in-flight`, which is counted only while a trace is
    /// recorded.
    counted: bool,
}

impl LatencySpan {
    pub(super) fn new(metrics: &Metrics, frame: u64) -> Self {
        let latency_span = Self {
            _range: nvtx::start(|| metrics.label(Stage::Latency), frame),
            metrics: metrics.clone(),
            work: Work::starting(Stage::Latency, frame),
            counted: recording(),
        };
        if latency_span.counted {
            metrics.add_in_flight(1);
        }
        latency_span
    }
}

impl Drop for LatencySpan {
    fn drop(&mut self) {
        self.metrics.finish(self.work, Event::Latency);
        if self.counted {
            self.metrics.add_in_flight(-1);
        }
    }
}
