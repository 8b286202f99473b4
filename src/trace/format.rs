//! The records of a trace file, in Chrome's trace event format. The tracer writes them and
//! `gst-nvcodec report` reads them.
//!
//! A record about a stage or a counter is named after the element and the stage or counter, as in
//! `nvh264dec0 decode`. NVTX ranges have the same names.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The "process" that holds a track for each thread.
pub const HOST_PROCESS: u32 = 1;
/// The "process" that holds a track for each CUDA stream.
pub const GPU_PROCESS: u32 = 2;
/// Follows the element's name in the records of [`Stage::Latency`](super::Stage::Latency).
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
    /// Pairs the two records of a flow arrow or of a latency span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// The binding point. `e` ties the end of a flow arrow to the slice that encloses it.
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
    /// A frame's time in an element, from submission to completion.
    #[serde(rename = "flight")]
    Latency,
    /// A flow arrow, which follows a frame from one element to the next.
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
    /// On a GPU track where only a sample is timed: this call plus the untimed calls before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fact: Option<Box<Fact>>,
}

/// A statement about the pipeline's structure or state, which a report needs beside the timings.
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
    /// It spends most of its time waiting for the next frame to be captured.
    LiveSource,
    /// A queue, or a mixer that works on its own thread. Its chain calls only wait for room.
    Queue,
    /// A sink with `sync=true`, which spends most of its time waiting for the clock.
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
    /// The memory of the buffer itself. It differs where CUDA memory travels under system-memory caps.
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
