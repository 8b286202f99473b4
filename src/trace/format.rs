//! The records of a trace file, in Chrome's trace event format. The tracer writes them and
//! `gst-nvcodec report` reads them.
//!
//! A record about a stage or a counter is named `ELEMENT TERM`, like its NVTX range.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The "process" that holds a track for each thread.
pub const HOST_PROCESS: u32 = 1;
/// The "process" that holds a track for each CUDA stream.
pub const GPU_PROCESS: u32 = 2;
/// What the tracks of [`Stage::Latency`](super::Stage::Flight) are called, after the element's name.
pub const LATENCY_SUFFIX: &str = " submission to completion";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record<'a> {
    pub ph: Phase,
    pub cat: Category,
    pub name: Cow<'a, str>,
    pub pid: u32,
    pub tid: u32,
    /// Microseconds since the trace began.
    pub ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dur: Option<f64>,
    /// The CPU time within `dur`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tdur: Option<f64>,
    /// Pairs the two ends of an arrow or a flight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// `e` ties an arrow's head to the slice around it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bp: Option<char>,
    /// How far a counter rose. Viewers would plot it if it were in `args`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added: Option<u64>,
    pub args: Args,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[serde(rename = "X")]
    Slice,
    #[serde(rename = "b")]
    Begin,
    #[serde(rename = "e")]
    End,
    #[serde(rename = "s")]
    FlowStart,
    #[serde(rename = "f")]
    FlowEnd,
    #[serde(rename = "C")]
    Counter,
    #[serde(rename = "i")]
    Instant,
    #[serde(rename = "M")]
    Metadata,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    /// An element handling a buffer, including the elements after it on the same thread.
    Element,
    /// An element's own thread, between two of its pushes.
    Produce,
    /// A stage of one of our elements on a thread.
    Stage,
    /// A stage on the GPU, timed by CUDA events.
    Gpu,
    #[serde(rename = "flight")]
    Latency,
    Frame,
    Counter,
    Pipeline,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Args {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pts_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// On a GPU track, the calls that the slice stands for, if some before it were not timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fact: Option<Box<Fact>>,
}

/// Something true of the pipeline, as opposed to a timing.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Fact {
    Element(Element),
    Link(Link),
    Backend {
        element: String,
        backend: String,
    },
    /// A warning that an element posted on the bus.
    Warning {
        element: String,
        text: String,
    },
    /// Events were discarded because the disk did not keep up.
    Lost {
        events: u64,
    },
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Element {
    pub name: String,
    pub factory: String,
    pub role: Role,
    /// The `backend` property of one of our elements.
    pub requested_backend: Option<String>,
}

/// What the time spent in an element means.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Source,
    /// Its time is mostly the wait for the next frame to happen.
    LiveSource,
    /// Its inputs only wait for room: a queue, or a mixer that works on its own thread.
    Queue,
    /// Its time is mostly the wait for the clock.
    ClockedSink,
    #[default]
    Worker,
}

/// Two linked elements, and the first buffer that passed between them under some caps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub from: String,
    pub to: String,
    pub media_type: String,
    /// The memory that the caps promise.
    pub caps_memory: Memory,
    /// The same, but CUDA wherever the buffer is: that can travel under system-memory caps.
    pub memory: Memory,
    pub width: Option<i32>,
    pub height: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Memory {
    System,
    Cuda,
    Gl,
}
