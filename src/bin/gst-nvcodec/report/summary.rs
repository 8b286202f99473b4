//! The report itself, as data and as text.

use std::collections::BTreeMap;
use std::fmt;

use gstnvcodec::command::trace::format::{Category, Role};
use gstnvcodec::command::trace::{CopyRoute, Counter};
use serde::Serialize;

use super::bottleneck::{self, Bottleneck};
use super::findings;
use super::load::Trace;
use super::timing::Timing;
use crate::output::{self, Finding, Table, duration, percent, size};

#[derive(Serialize)]
pub struct Summary {
    /// From the first buffer at a sink to the end.
    pub seconds: f64,
    pub stages: Vec<StageRow>,
    pub elements: Vec<ElementRow>,
    pub bottleneck: Option<Bottleneck>,
    pub findings: Vec<Finding>,
    /// Why the figures may be incomplete.
    pub caveats: Vec<String>,
}

#[derive(Serialize)]
pub struct StageRow {
    element: String,
    stage: String,
    /// `thread`, `gpu`, or `latency` for the time from submission to completion.
    clock: &'static str,
    calls: u64,
    /// How many of the calls were timed. The figures are estimated from these.
    timed: u64,
    p50_us: f64,
    p99_us: f64,
    /// The share of the run that the stage took. Latencies overlap, so they have none.
    share: Option<f64>,
}

/// One of our elements.
#[derive(Serialize)]
pub struct ElementRow {
    element: String,
    backend: Option<String>,
    #[serde(flatten)]
    totals: BTreeMap<&'static str, u64>,
}

impl Summary {
    pub fn new(trace: &Trace, timing: &Timing) -> Self {
        let lost = trace.lost_events;
        let stages = stage_rows(trace, timing);
        let sampled = stages.iter().filter(|row| row.timed < row.calls);
        let sampled = sampled.map(|row| format!("{} of {} {}", row.timed, row.element, row.stage));
        let sampled = sampled.collect::<Vec<_>>().join(", ");
        let caveats = [
            (lost > 0).then(|| {
                format!("{lost} events came too fast to be written, so the counts are low.")
            }),
            trace
                .cut_short
                .then(|| "The file is cut short; this covers the part that is there.".into()),
            (!sampled.is_empty()).then(|| {
                format!(
                    "Timing every call on the GPU would slow this pipeline, so these rows are \
                     estimated from a sample of the calls: {sampled}."
                )
            }),
        ];
        Self {
            seconds: timing.length() / 1e6,
            stages,
            elements: element_rows(trace),
            bottleneck: bottleneck::find(trace, timing),
            findings: findings::all(trace, timing),
            caveats: caveats.into_iter().flatten().collect(),
        }
    }

    pub fn stage_table(&self) -> Table {
        let row = |row: &StageRow| {
            vec![
                row.element.clone(),
                row.stage.clone(),
                row.clock.into(),
                row.calls.to_string(),
                duration(row.p50_us),
                duration(row.p99_us),
                row.share.map_or(String::new(), percent),
            ]
        };
        Table {
            labels: 3,
            headings: vec!["Element", "Stage", "Clock", "Calls", "p50", "p99", "Of run"],
            rows: self.stages.iter().map(row).collect(),
        }
    }

    pub fn element_table(&self) -> Table {
        let row = |row: &ElementRow| {
            let labels = [row.element.clone(), row.backend.clone().unwrap_or_default()];
            let counts = Counter::ALL
                .iter()
                .map(|counter| row.totals[counter.name()].to_string());
            let bytes = CopyRoute::ALL
                .iter()
                .map(|route| size(row.totals[route.name()]));
            labels.into_iter().chain(counts).chain(bytes).collect()
        };
        Table {
            labels: 2,
            headings: vec![
                "Element",
                "Backend",
                "Frames",
                "Dropped",
                "Corrupt",
                "Lost",
                "Up pinned",
                "Up staged",
                "Down pinned",
                "Down staged",
                "On GPU",
            ],
            rows: self.elements.iter().map(row).collect(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{} of streaming\n", duration(self.seconds * 1e6))?;
        writeln!(out, "{}", self.stage_table())?;
        if !self.elements.is_empty() {
            writeln!(out, "{}", self.element_table())?;
        }
        for caveat in &self.caveats {
            output::write_wrapped(out, "Note: ", caveat)?;
        }
        if let Some(bottleneck) = &self.bottleneck {
            output::write_wrapped(out, "Bottleneck: ", &bottleneck.explanation)?;
            writeln!(out)?;
        }
        output::write_findings(out, &self.findings)
    }
}

fn stage_rows(trace: &Trace, timing: &Timing) -> Vec<StageRow> {
    let mut samples = vec![Vec::new(); trace.activities.len()];
    for (slice, &own) in trace.slices.iter().zip(&timing.own) {
        samples[slice.activity].push((own, u64::from(slice.calls)));
    }
    let mut shares = vec![0.0; trace.activities.len()];
    for (&(_, activity), share) in &timing.shares {
        shares[activity] += share;
    }
    let mut rows = Vec::new();
    for ((activity, mut samples), share) in trace.activities.iter().zip(samples).zip(shares) {
        let Some(depth) = trace.graph.depth(&activity.element) else {
            continue;
        };
        let (order, clock, stage) = match activity.category {
            Category::Element if trace.graph.role(&activity.element) == Role::Queue => {
                (0, "thread", "(wait for room)")
            }
            Category::Element => (0, "thread", "(input)"),
            Category::Produce => (1, "thread", "(output)"),
            Category::Gpu => (3, "gpu", activity.stage.as_str()),
            Category::Latency => (4, "latency", activity.stage.as_str()),
            _ => (2, "thread", activity.stage.as_str()),
        };
        samples.sort_by(|a, b| a.0.total_cmp(&b.0));
        let calls: u64 = samples.iter().map(|(_, calls)| calls).sum();
        let percentile = |percent: f64| {
            let mut seen = 0;
            let reached = samples.iter().find(|(_, weight)| {
                seen += weight;
                seen as f64 * 100.0 >= calls as f64 * percent
            });
            reached.map_or(0.0, |(time, _)| *time)
        };
        let row = StageRow {
            element: activity.element.clone(),
            stage: stage.into(),
            clock,
            calls,
            timed: samples.len() as u64,
            p50_us: percentile(50.0),
            p99_us: percentile(99.0),
            share: (activity.category != Category::Latency).then_some(share),
        };
        rows.push(((depth, &activity.element, order), row));
    }
    rows.sort_by_key(|(key, _)| *key);
    rows.into_iter().map(|(_, row)| row).collect()
}

fn element_rows(trace: &Trace) -> Vec<ElementRow> {
    let row = |element: &String| {
        let counters = Counter::ALL.iter().map(|counter| counter.name());
        let names = counters.chain(CopyRoute::ALL.iter().map(|route| route.name()));
        ElementRow {
            element: element.clone(),
            backend: trace.graph.backends.get(element).cloned(),
            totals: names
                .map(|name| (name, trace.total(element, name)))
                .collect(),
        }
    };
    let mut rows: Vec<_> = trace.totals.keys().map(row).collect();
    rows.sort_by_key(|row| trace.graph.depth(&row.element));
    rows
}
