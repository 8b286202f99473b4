//! Names what limits the pipeline's speed.
//!
//! A slow element holds up every thread before it, so those look busy too, while the threads after
//! it wait for input. The limit is therefore on the last thread that is busy nearly all the time.

use std::collections::BTreeMap;

use gstnvcodec::command::trace::Stage;
use gstnvcodec::command::trace::format::Role;
use serde::Serialize;

use super::load::{Activity, Trace, Track};
use super::timing::{Timing, occupies_thread};
use crate::output::percent;

const SATURATED: f64 = 0.75;
/// A thread that waits this much for the clock is keeping up.
const KEEPING_UP: f64 = 0.15;

#[derive(Serialize)]
pub struct Bottleneck {
    pub element: String,
    /// Known for our elements only.
    pub stage: Option<String>,
    /// The share of its thread's time that the element takes, from 0 to 1.
    pub share: f64,
    pub explanation: String,
}

/// What one thread did, as shares of the run.
type Load<'a> = Vec<(&'a Activity, f64)>;

pub fn find(trace: &Trace, timing: &Timing) -> Option<Bottleneck> {
    let mut threads: BTreeMap<Track, Load> = BTreeMap::new();
    for (&(track, activity), &share) in &timing.shares {
        let activity = &trace.activities[activity];
        if occupies_thread(trace, activity) {
            threads.entry(track).or_default().push((activity, share));
        }
    }
    let busy = |load: &Load| load.iter().map(|(_, share)| share).sum::<f64>();
    // Within one element, the thread that takes its input comes before the element's own.
    let position = |load: &Load| {
        let depths = || {
            load.iter()
                .filter_map(|(activity, _)| trace.graph.depth(&activity.element))
        };
        (depths().max(), depths().min())
    };
    let by_load = |a: &&Load, b: &&Load| busy(a).total_cmp(&busy(b));
    let saturated = threads.values().filter(|load| busy(load) >= SATURATED);
    let last = saturated.max_by(|a, b| position(a).cmp(&position(b)).then(by_load(a, b)));
    let load = last.or_else(|| threads.values().max_by(by_load))?;
    describe(trace, load, last.is_some())
}

fn describe(trace: &Trace, load: &Load, saturated: bool) -> Option<Bottleneck> {
    let mut elements: BTreeMap<&str, f64> = BTreeMap::new();
    for (activity, share) in load {
        *elements.entry(&activity.element).or_default() += share;
    }
    let pacing = elements.iter().find(|(element, share)| {
        let role = trace.graph.role(element);
        matches!(role, Role::LiveSource | Role::ClockedSink) && **share >= KEEPING_UP
    });
    let (&element, &share) = pacing.or(elements.iter().max_by(|a, b| a.1.total_cmp(b.1)))?;
    let stages = load
        .iter()
        .filter(|(activity, _)| activity.element == element);
    let stage = stages
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(activity, _)| &activity.stage);
    let stage = stage.filter(|stage| !stage.is_empty()).cloned();

    let time = percent(share);
    let explanation = match trace.graph.role(element) {
        Role::LiveSource => format!(
            "{element} is live and sets the pace: its thread waits for it {time} of the time."
        ),
        Role::ClockedSink => format!(
            "{element} plays to the clock and sets the pace: its thread waits in it {time} of the \
             time. Give it sync=false to measure the top speed."
        ),
        _ => {
            let lead = if saturated {
                ""
            } else {
                "No thread is fully busy. "
            };
            let detail = stage.as_deref().map_or(String::new(), |stage| {
                format!(", most of all in {stage}{}", meaning(trace, element, stage))
            });
            format!("{lead}{element} takes {time} of its thread's time{detail}.")
        }
    };
    Some(Bottleneck {
        element: element.into(),
        stage,
        share,
        explanation,
    })
}

fn meaning(trace: &Trace, element: &str, stage: &str) -> &'static str {
    match Stage::ALL.iter().find(|known| known.name() == stage) {
        _ if trace.graph.runs_on_cpu_backend(element) => ", on the CPU",
        Some(Stage::Decode | Stage::SurfaceMap) => ", where it waits for the decoding engine",
        Some(Stage::EncodeWait | Stage::Wait) => ", where it waits for the GPU",
        Some(Stage::Staging) => ", a CPU copy to or from pinned memory",
        Some(Stage::GlDispatch | Stage::GlMap) => ", where it hands frames between CUDA and OpenGL",
        _ => "",
    }
}
