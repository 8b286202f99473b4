//! Reads a trace file one record at a time, and keeps only the fields that a report needs.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader};

use encoding_rs_io::DecodeReaderBytes;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::trace::format::{Category, Fact, LATENCY_SUFFIX, Phase, Record};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::graph::Graph;
use crate::output::error;

/// Three centuries in microseconds. Sums of times within it stay finite.
const LONGEST: f64 = 1e16;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// A record's `pid` and `tid`.
pub type Track = (u32, u32);

/// What a slice is about.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Activity {
    pub category: Category,
    pub element: String,
    /// Empty for an element's time outside any stage.
    pub stage: String,
}

/// Times are in microseconds.
pub struct Slice {
    /// An index into [`Trace::activities`].
    pub activity: usize,
    pub track: Track,
    pub start: f64,
    pub duration: f64,
    pub cpu: Option<f32>,
    pub frame: Option<u32>,
    /// The slice's weight. It is above 1 where only a sample of the calls was timed on the GPU.
    pub calls: u32,
}

impl Slice {
    pub fn end(&self) -> f64 {
        self.start + self.duration
    }
}

#[derive(Default)]
pub struct Trace {
    pub activities: Vec<Activity>,
    /// In order of their start, and the outer one first.
    pub slices: Vec<Slice>,
    /// The tail and the head of each arrow.
    pub arrows: Vec<[(Track, f64); 2]>,
    pub track_names: HashMap<Track, String>,
    /// By element, then by counter.
    pub totals: BTreeMap<String, BTreeMap<String, u64>>,
    pub graph: Graph,
    pub lost_events: u64,
    /// The file ends in the middle of a record.
    pub cut_short: bool,
}

impl Trace {
    pub fn total(&self, element: &str, counter: &str) -> u64 {
        let totals = self.totals.get(element);
        totals
            .and_then(|totals| totals.get(counter))
            .map_or(0, |total| *total)
    }
}

pub fn unreadable(name: &str, cause: std::io::Error) -> gstnvcodec::command::error::Error {
    error!(NotFound, "cannot read {name}: {cause}")
}

/// `name` is the file's, for messages.
pub fn read(mut file: impl BufRead, name: &str) -> Result<Trace> {
    let start = file.fill_buf().map_err(|cause| unreadable(name, cause))?;
    if start.starts_with(GZIP_MAGIC) {
        return Err(error!(Unsupported, "{name} is compressed; gunzip it first"));
    }
    let file = BufReader::new(DecodeReaderBytes::new(file));
    let mut loader = Loader::default();
    match (&mut loader).deserialize(&mut serde_json::Deserializer::from_reader(file)) {
        Ok(()) => {}
        Err(cause) if cause.is_eof() => loader.trace.cut_short = true,
        Err(cause) => {
            return Err(error!(
                Corrupt,
                "{name} is not a trace from nvtrace: {cause}"
            ));
        }
    }
    let mut trace = loader.trace;
    trace.slices.sort_by(|a, b| {
        a.start
            .total_cmp(&b.start)
            .then(b.duration.total_cmp(&a.duration))
    });
    trace.graph.measure_depths();
    Ok(trace)
}

#[derive(Default)]
struct Loader {
    trace: Trace,
    activities: HashMap<Activity, usize>,
    /// The starts of latency spans and flow arrows whose end has not been read yet, by their `id`.
    open: HashMap<u64, (Track, f64)>,
}

impl Loader {
    fn add(&mut self, record: Record) {
        let here = ((record.pid, record.tid), record.ts);
        match (record.ph, record.cat) {
            (Phase::Metadata, _) if record.name == "thread_name" => {
                self.trace
                    .track_names
                    .extend(record.args.name.map(|name| (here.0, name)));
            }
            (_, Category::Other) => {}
            (Phase::Slice, _) => self.add_slice(&record, record.ts, record.dur.unwrap_or(0.0)),
            (Phase::Begin | Phase::FlowStart, _) => {
                self.open.extend(record.id.map(|id| (id, here)))
            }
            (Phase::End | Phase::FlowEnd, category) => {
                match record.id.and_then(|id| self.open.remove(&id)) {
                    Some(tail) if category == Category::Frame => {
                        self.trace.arrows.push([tail, here])
                    }
                    Some((_, start)) => self.add_slice(&record, start, record.ts - start),
                    None => {}
                }
            }
            (Phase::Counter, _) => {
                if let Some(((element, counter), added)) =
                    record.name.rsplit_once(' ').zip(record.added)
                {
                    let totals = self.trace.totals.entry(element.into()).or_default();
                    let total = totals.entry(counter.into()).or_default();
                    *total = total.saturating_add(added);
                }
            }
            _ => match record.args.fact.map(|fact| *fact) {
                Some(Fact::Lost { events }) => {
                    self.trace.lost_events = self.trace.lost_events.saturating_add(events);
                }
                Some(fact) => self.trace.graph.add_fact(fact),
                None => {}
            },
        }
    }

    fn add_slice(&mut self, record: &Record, start: f64, duration: f64) {
        let name = &*record.name;
        let (element, stage) = match record.cat {
            Category::Stage | Category::Gpu => name.rsplit_once(' ').unwrap_or((name, "")),
            Category::Latency => (
                name.trim_end_matches(LATENCY_SUFFIX),
                LATENCY_SUFFIX.trim_start(),
            ),
            _ => (name, ""),
        };
        let activity = Activity {
            category: record.cat,
            element: element.into(),
            stage: stage.into(),
        };
        let activity = *self
            .activities
            .entry(activity)
            .or_insert_with_key(|activity| {
                self.trace.activities.push(activity.clone());
                self.trace.activities.len() - 1
            });
        self.trace.slices.push(Slice {
            activity,
            track: (record.pid, record.tid),
            start,
            duration: duration.max(0.0),
            cpu: record.tdur.map(|time| time.max(0.0) as f32),
            frame: record.args.frame.and_then(|frame| frame.try_into().ok()),
            calls: record.args.calls.unwrap_or(1).clamp(1, u32::MAX.into()) as u32,
        });
    }
}

impl<'de> DeserializeSeed<'de> for &mut Loader {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, file: D) -> Result<(), D::Error> {
        file.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Loader {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a list of trace events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut records: A) -> Result<(), A::Error> {
        while let Some(record) = records.next_element::<Record>()? {
            let Record { ts, dur, tdur, .. } = record;
            let mut times = [Some(ts), dur, tdur].into_iter().flatten();
            if let Some(time) = times.find(|time| time.abs() > LONGEST) {
                return Err(de::Error::custom(format!("{time:e} us is too long a time")));
            }
            self.add(record);
        }
        Ok(())
    }

    /// Reads the format's object form, `{"traceEvents": [...]}`, in which viewers save a trace.
    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            if key == "traceEvents" {
                fields.next_value_seed(&mut *self)?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
