//! GPU time of a stream's work, for the tracer. Nothing here waits for the GPU.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::{Event, Stream};
use crate::error::Result;
use crate::trace::clock::{self, Nanos, nanos};
use crate::trace::{EventSource, GpuTrack, Metrics, Stage, Work};

impl Stream {
    /// Traces the GPU time of the work that is queued while the guard lives, as `stage` of `frame` on the
    /// stream's track. Without a trace it does nothing, and at high rates it times only a sample of the calls.
    /// Use [`Metrics::span`] for the calling thread's own time.
    #[must_use = "the timed work ends when the guard is dropped"]
    pub fn timed(&self, metrics: &Metrics, stage: Stage, frame: u64) -> Timed {
        let begin = |calls| {
            let timed = TimedWork {
                source: metrics.source().clone(),
                calls,
                work: Work::starting(stage, frame),
                start: self.record_timed().ok()?,
            };
            Some((self.clone(), timed))
        };
        Timed(metrics.sample_on_gpu(stage).and_then(begin))
    }
}

pub struct Timed(Option<(Stream, TimedWork)>);

struct TimedWork {
    source: EventSource,
    /// The number of calls that this sample represents.
    calls: u64,
    /// Its start is the host's time just before the event was recorded.
    work: Work,
    start: Event,
}

impl Drop for Timed {
    fn drop(&mut self) {
        // A failing GPU fails the element's own next call too, which reports it.
        if let Some((stream, timed)) = self.0.take()
            && let Ok(end) = stream.record_timed()
        {
            let timeline = stream.timeline();
            timeline.collect();
            timeline.state.lock().queued.push_back((timed, end));
        }
    }
}

/// A stream's timed work that has not reached the trace yet.
pub(super) struct Timeline {
    track: GpuTrack,
    state: Mutex<TimelineState>,
}

#[derive(Default)]
struct TimelineState {
    /// The work, and the event after it.
    queued: VecDeque<(TimedWork, Event)>,
    /// The first event of the last collected work, and when it happened on the host's clock.
    anchor: Option<(Event, Nanos)>,
}

impl Timeline {
    pub(super) fn new(name: &str, stream: usize) -> Self {
        Self {
            track: GpuTrack::new(name, stream),
            state: Mutex::default(),
        }
    }

    /// Sends the work that the GPU has finished to the trace.
    pub(super) fn collect(&self) {
        let mut state = self.state.lock();
        while state
            .queued
            .front()
            .is_some_and(|(.., end)| end.is_done().unwrap_or(true))
        {
            let (timed, end) = state.queued.pop_front().expect("it has a front");
            if let Ok(work) = state.place(timed.work, timed.start, &end) {
                self.track.record(&timed.source, work, timed.calls);
            }
        }
    }
}

impl TimelineState {
    /// Converts GPU times to the host's clock. CUDA events give only intervals, so the start is estimated from
    /// that of the previous work. It is then clamped, since work cannot begin before it was queued nor end
    /// after now. Work on an idle stream begins at once, which corrects any drift.
    fn place(&mut self, mut work: Work, start: Event, end: &Event) -> Result<Work> {
        work.duration = nanos(end.since(&start)?);
        if let Some((event, time)) = &self.anchor {
            let estimate = *time + nanos(start.since(event)?);
            let latest = clock::now().saturating_sub(work.duration);
            work.start = estimate.min(latest).max(work.start);
        }
        self.anchor = Some((start, work.start));
        Ok(work)
    }
}
