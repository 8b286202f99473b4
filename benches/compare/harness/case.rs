//! What a benchmark case is, and what it measures.

use serde::{Deserialize, Serialize};

/// The cases of one file, which declares them with `inventory::submit!(Area(cases));`.
pub struct Area(pub fn() -> Vec<Case>);

inventory::collect!(Area);

/// Which half of a comparison a measuring function is asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Ours,
    Peer,
}

#[derive(Clone, Copy)]
pub(super) enum Peer {
    None,
    /// Upstream's plugin, in the fastest of these GStreamer versions.
    Upstream(&'static [&'static str]),
    /// Something else, measured in the process that has our plugin.
    Other(&'static str),
}

#[derive(Debug, Clone, Copy)]
pub enum Target {
    /// At least this many times as good as the peer: as fast, or for a time, as short.
    Ratio(f64),
    /// At most this multiple of the peer's CPU time per frame.
    CpuRatio(f64),
    /// At most this many microseconds of CPU time per frame.
    CpuAtMost(f64),
    /// At most this many cores kept busy.
    Cores(f64),
    AtLeast(f64),
    AtMost(f64),
}

pub struct Case {
    pub(super) name: String,
    pub(super) measure: Box<dyn Fn(Side) -> Measurement>,
    pub(super) peer: Peer,
    pub(super) targets: Vec<Target>,
    pub(super) needs_gpu: bool,
    pub(super) once: bool,
    pub(super) environment: Vec<(&'static str, String)>,
}

impl Case {
    /// A case named `area/what`. `measure` makes one run of one side, and panics if that went wrong.
    pub fn new(name: impl Into<String>, measure: impl Fn(Side) -> Measurement + 'static) -> Self {
        Self {
            name: name.into(),
            measure: Box::new(measure),
            peer: Peer::None,
            targets: Vec::new(),
            needs_gpu: true,
            once: false,
            environment: Vec::new(),
        }
    }

    /// Compares with upstream's plugin under GStreamer 1.22 or 1.28, whichever does better.
    pub fn against_upstream(mut self) -> Self {
        self.peer = Peer::Upstream(&["1.22", "1.28"]);
        self
    }

    /// For elements that upstream's plugin lacks in 1.22.
    pub fn against_upstream_1_28(mut self) -> Self {
        self.peer = Peer::Upstream(&["1.28"]);
        self
    }

    /// Compares with whatever `measure` does for [`Side::Peer`], with our plugin loaded.
    pub fn against(mut self, peer: &'static str) -> Self {
        self.peer = Peer::Other(peer);
        self
    }

    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    /// Lets the case run on a machine without a GPU.
    pub fn without_gpu(mut self) -> Self {
        self.needs_gpu = false;
        self
    }

    /// Measures our side in a process of its own, which has this variable.
    pub fn with_variable(mut self, name: &'static str, value: String) -> Self {
        self.environment.push((name, value));
        self
    }

    /// For a figure that does not vary, or that already sums up many samples.
    pub fn once(mut self) -> Self {
        self.once = true;
        self
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Fps,
    Microseconds,
    Milliseconds,
    Megabytes,
    /// An excess or an error, so less is better.
    Percent,
}

impl Unit {
    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::Fps => "fps",
            Self::Microseconds => "us",
            Self::Milliseconds => "ms",
            Self::Megabytes => "MB",
            Self::Percent => "%",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Measurement {
    pub value: f64,
    pub unit: Unit,
    /// Of all threads of the process.
    pub cpu_us_per_frame: Option<f64>,
    /// Printed under the table.
    pub note: Option<String>,
}

impl Measurement {
    pub fn new(value: f64, unit: Unit) -> Self {
        Self {
            value,
            unit,
            cpu_us_per_frame: None,
            note: None,
        }
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.note = Some(note.into());
        self
    }

    /// The value in a form where higher is better, whatever the unit.
    pub(super) fn score(&self) -> f64 {
        match self.unit {
            Unit::Fps => self.value,
            _ => self.value.recip(),
        }
    }
}
