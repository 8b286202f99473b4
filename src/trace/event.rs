//! The events that streaming threads queue for the recorder, and their conversion to trace records. An
//! event is cheap to make, because all formatting is left to the recorder's thread.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Stage;
use super::clock::{self, Nanos};
use super::format::{
    Args, Category, Fact, GPU_PROCESS, HOST_PROCESS, LATENCY_SUFFIX, Phase, Record,
};

/// A time, and the thread on which something happened then.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub thread: u32,
    pub time: Nanos,
}

impl Moment {
    pub fn now() -> Self {
        Self {
            thread: super::thread::announced_id(),
            time: clock::now(),
        }
    }
}

/// A stage of work on one frame.
#[derive(Debug, Clone, Copy)]
pub struct Work {
    pub stage: Stage,
    pub frame: u64,
    pub bytes: Option<u64>,
    pub start: Nanos,
    pub duration: Nanos,
}

/// Something that an element did.
#[derive(Debug)]
pub enum Event {
    /// Work on the thread with this id.
    Span(u32, Work),
    /// Work on a GPU track. `calls` counts this call and the untimed ones since the last timed one.
    Gpu { track: u32, calls: u64, work: Work },
    /// A frame's time in the element, from submission to completion.
    Latency(Work),
    /// A chain call. `from` is where the element upstream received the same frame.
    Buffer {
        pts_ns: Option<u64>,
        from: Option<Moment>,
        start: Moment,
        duration: Nanos,
    },
    /// The time between two pushes on the element's own thread.
    Produce {
        start: Moment,
        duration: Nanos,
        cpu: Option<Nanos>,
    },
    Counter {
        name: &'static str,
        time: Nanos,
        value: u64,
        added: Option<u64>,
    },
}

/// A record without a duration that is written once: a track's name, or a fact about the pipeline.
#[derive(Debug)]
pub enum Note {
    TrackName {
        process: u32,
        track: u32,
        name: String,
    },
    Fact(Nanos, Box<Fact>),
}

impl Note {
    pub fn fact(fact: Fact) -> Self {
        Self::Fact(clock::now(), Box::new(fact))
    }

    pub(super) fn record(self, epoch: Nanos) -> Record<'static> {
        match self {
            Self::TrackName {
                process,
                track,
                name,
            } => name_record("thread_name", process, track, name),
            Self::Fact(time, fact) => {
                let mut record = record_at(Moment { thread: 0, time }, epoch);
                (record.ph, record.cat) = (Phase::Instant, Category::Pipeline);
                (record.name, record.args.fact) = ("pipeline".into(), Some(fact));
                record
            }
        }
    }
}

impl Event {
    /// Gives `emit` the event's records, with times counted from `epoch`. `name` is scratch space.
    pub(super) fn records(
        &self,
        element: &str,
        name: &mut String,
        epoch: Nanos,
        emit: &mut impl FnMut(&Record),
    ) {
        name.clear();
        name.push_str(element);
        match self {
            Self::Span(_, work) | Self::Gpu { work, .. } => name.extend([" ", work.stage.name()]),
            Self::Latency(_) => name.push_str(LATENCY_SUFFIX),
            Self::Counter { name: counter, .. } => name.extend([" ", counter]),
            Self::Buffer { .. } | Self::Produce { .. } => {}
        }
        let at = |moment, ph, cat| Record {
            ph,
            cat,
            name: name.as_str().into(),
            ..record_at(moment, epoch)
        };
        let slice = |start, duration, cat| Record {
            dur: Some(micros(duration)),
            ..at(start, Phase::Slice, cat)
        };
        let stage = |thread, work: Work, cat| {
            let time = work.start;
            let mut record = slice(Moment { thread, time }, work.duration, cat);
            (record.args.frame, record.args.bytes) = (Some(work.frame), work.bytes);
            record
        };
        let global = |time, ph, cat| at(Moment { thread: 0, time }, ph, cat);
        match *self {
            Self::Span(thread, work) => emit(&stage(thread, work, Category::Stage)),
            Self::Gpu { track, calls, work } => {
                let mut record = stage(track, work, Category::Gpu);
                (record.pid, record.args.calls) = (GPU_PROCESS, (calls > 1).then_some(calls));
                emit(&record);
            }
            Self::Latency(work) => {
                let id = Some(next_id());
                let end = work.start + work.duration;
                for (time, phase) in [(work.start, Phase::Begin), (end, Phase::End)] {
                    let mut record = global(time, phase, Category::Latency);
                    (record.id, record.args.frame) = (id, Some(work.frame));
                    emit(&record);
                }
            }
            Self::Buffer {
                pts_ns,
                from,
                start,
                duration,
            } => {
                let mut record = slice(start, duration, Category::Element);
                record.args.pts_ns = pts_ns;
                emit(&record);
                if let Some(from) = from {
                    let id = Some(next_id());
                    let head = (start, Phase::FlowEnd, Some('e'));
                    for (moment, phase, bp) in [(from, Phase::FlowStart, None), head] {
                        let mut record = at(moment, phase, Category::Frame);
                        (record.name, record.id, record.bp) = ("frame".into(), id, bp);
                        emit(&record);
                    }
                }
            }
            Self::Produce {
                start,
                duration,
                cpu,
            } => emit(&Record {
                tdur: cpu.map(micros),
                ..slice(start, duration, Category::Produce)
            }),
            Self::Counter {
                time, value, added, ..
            } => {
                let mut record = global(time, Phase::Counter, Category::Counter);
                (record.args.value, record.added) = (Some(value), added);
                emit(&record);
            }
        }
    }
}

impl Work {
    /// Work that begins now, with its duration still to be filled in.
    #[inline]
    pub fn starting(stage: Stage, frame: u64) -> Self {
        Self {
            stage,
            frame,
            bytes: None,
            start: clock::now(),
            duration: 0,
        }
    }
}

fn record_at(Moment { thread, time }: Moment, epoch: Nanos) -> Record<'static> {
    Record {
        pid: HOST_PROCESS,
        tid: thread,
        ts: micros(time.saturating_sub(epoch)),
        ..Record::default()
    }
}

/// The records that open a trace.
pub(super) fn header() -> [Record<'static>; 3] {
    let program = glib::prgname().map_or("Threads".into(), String::from);
    [
        name_record("process_name", HOST_PROCESS, 0, program),
        name_record("thread_name", HOST_PROCESS, 0, "Pipeline".into()),
        name_record(
            "process_name",
            GPU_PROCESS,
            0,
            "GPU, timed by CUDA events".into(),
        ),
    ]
}

fn name_record(what: &'static str, pid: u32, tid: u32, name: String) -> Record<'static> {
    Record {
        ph: Phase::Metadata,
        name: what.into(),
        pid,
        tid,
        args: Args {
            name: Some(name),
            ..Args::default()
        },
        ..Record::default()
    }
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

fn micros(time: Nanos) -> f64 {
    time as f64 / 1e3
}
