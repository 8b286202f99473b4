//! Spans and counters, kept as each element's `stats` and sent to NVTX and to the `nvtrace` tracer.
//!
//! An element owns one [`Metrics`] and hands clones to the code that works for it.

pub mod clock;
mod event;
pub mod format;
mod gpu;
mod histogram;
mod metrics;
mod names;
mod nvtx;
mod queue;
mod recorder;
mod sampler;
mod span;
mod thread;

pub use event::{Event, Moment, Note, Work};
pub use gpu::GpuTrack;
pub use metrics::{Metrics, stats_property};
pub use names::{CopyRoute, Counter, Stage};
pub use queue::{EventSource, note, recording};
pub use recorder::{Recorder, trace_file};
pub use sampler::Sampler;
pub use span::{LatencySpan, Span};
pub use thread::{cpu_time, spawn, thread_reused};
