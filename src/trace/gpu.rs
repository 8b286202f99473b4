//! A CUDA stream as profilers see it. The driver layer does the timing.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::format::GPU_PROCESS;
use super::{Event, EventSource, Note, Work, note, nvtx};

/// A track for a stream in the trace, and the stream's name in NVTX until this is dropped.
pub struct GpuTrack {
    id: u32,
    _name: Option<nvtx::StreamName>,
}

impl GpuTrack {
    /// `stream` is the driver's handle.
    pub fn new(name: &str, stream: usize) -> Self {
        // Past Linux's largest thread id, as some viewers take equal ids for one thread.
        static NEXT: AtomicU32 = AtomicU32::new(1 << 22);
        let id = NEXT.fetch_add(1, Relaxed);
        note(|| Note::TrackName {
            process: GPU_PROCESS,
            track: id,
            name: name.into(),
        });
        Self {
            id,
            _name: nvtx::name_stream(name, stream),
        }
    }

    /// Records timed work. `calls` counts it and the untimed calls before it.
    pub fn record(&self, source: &EventSource, work: Work, calls: u64) {
        let track = self.id;
        source.record(|| Event::Gpu { track, calls, work });
    }
}
