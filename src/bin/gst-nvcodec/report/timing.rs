//! Computes self times: each slice's duration without the slices nested in it.

use std::collections::HashMap;
use std::ops::Range;

use gstnvcodec::command::error::Result;
use gstnvcodec::command::trace::Stage;
use gstnvcodec::command::trace::format::{Category, Role};

use super::load::{Activity, Slice, Trace, Track};
use crate::output::error;

/// Times are in microseconds.
pub struct Timing<'a> {
    trace: &'a Trace,
    /// The part of the run that counts. It starts at the first buffer at a sink, so that start-up is
    /// not taken for a bottleneck.
    pub window: Range<f64>,
    /// For each slice, its time without that of the slices in it.
    pub own: Vec<f64>,
    /// The share of the window that each activity took on each track, without the slices in it.
    pub shares: HashMap<(Track, usize), f64>,
}

impl<'a> Timing<'a> {
    pub fn new(trace: &'a Trace) -> Result<Self> {
        let window = window(trace).filter(|window| !window.is_empty()).ok_or_else(|| {
            error!(Corrupt, "the trace holds no buffers: the pipeline never ran, or the file is not from nvtrace")
        })?;
        let own = own_times(trace);
        let mut shares = HashMap::new();
        for (slice, own) in trace.slices.iter().zip(&own) {
            if slice.duration > 0.0 {
                *shares.entry((slice.track, slice.activity)).or_default() +=
                    f64::from(slice.calls) * own / slice.duration * covered(slice, &window);
            }
        }
        Ok(Self {
            trace,
            window,
            own,
            shares,
        })
    }

    pub fn length(&self) -> f64 {
        self.window.end - self.window.start
    }

    /// The share of the window that an element's copies and kernels took, over all of its streams.
    pub fn share_on_gpu(&self, element: &str) -> f64 {
        let on_gpu = self.shares.iter().filter(|((_, activity), _)| {
            let activity = &self.trace.activities[*activity];
            activity.category == Category::Gpu && activity.element == element
        });
        on_gpu.map(|(_, share)| share).sum()
    }

    /// The share of the window that an element's threads spent in these stages, nested ones included.
    pub fn share_in(&self, element: &str, stages: &[Stage]) -> f64 {
        let wanted = |activity: &Activity| {
            activity.category == Category::Stage
                && activity.element == element
                && stages.iter().any(|stage| stage.name() == activity.stage)
        };
        let wanted: Vec<bool> = self.trace.activities.iter().map(wanted).collect();
        let (mut share, mut counted_to) = (0.0, f64::MIN);
        for slice in self
            .trace
            .slices
            .iter()
            .filter(|slice| wanted[slice.activity])
        {
            let from = slice.start.max(counted_to).max(self.window.start);
            share += (slice.end() - from).max(0.0) / self.length();
            counted_to = counted_to.max(slice.end());
        }
        share
    }
}

/// Whether the activity counts towards its thread's load. Waiting for room in a queue does not, because
/// that is back-pressure from downstream.
pub fn occupies_thread(trace: &Trace, activity: &Activity) -> bool {
    match activity.category {
        Category::Element => trace.graph.role(&activity.element) != Role::Queue,
        category => matches!(category, Category::Stage | Category::Produce),
    }
}

/// The share of the window that the slice covers.
fn covered(slice: &Slice, window: &Range<f64>) -> f64 {
    (slice.end() - slice.start.max(window.start)).max(0.0) / (window.end - window.start)
}

fn window(trace: &Trace) -> Option<Range<f64>> {
    let at_sink = |activity: &Activity| {
        activity.category == Category::Element && trace.graph.is_sink(&activity.element)
    };
    let at_sink: Vec<bool> = trace.activities.iter().map(at_sink).collect();
    let first = trace
        .slices
        .iter()
        .position(|slice| at_sink[slice.activity]);
    // If the first buffer reaches a sink late, as behind a muxer that holds everything back, the whole
    // run counts.
    let first = first.filter(|&first| first < trace.slices.len() / 2);
    let end = trace.slices.iter().map(Slice::end).reduce(f64::max)?;
    Some(trace.slices[first.unwrap_or(0)].start..end)
}

fn own_times(trace: &Trace) -> Vec<f64> {
    let mut own: Vec<f64> = trace.slices.iter().map(|slice| slice.duration).collect();
    let mut stacks: HashMap<Track, Vec<usize>> = HashMap::new();
    for (index, slice) in trace.slices.iter().enumerate() {
        let activity = &trace.activities[slice.activity];
        match activity.category {
            Category::Gpu | Category::Latency => continue,
            // A software codec's time belongs to the stage of ours that drives it.
            Category::Element if trace.graph.depth(&activity.element).is_none() => {
                own[index] = 0.0;
                continue;
            }
            _ => {}
        }
        let stack = stacks.entry(slice.track).or_default();
        let middle = slice.start + slice.duration / 2.0;
        while stack
            .pop_if(|outer| trace.slices[*outer].end() <= middle)
            .is_some()
        {}
        if let Some(&outer) = stack.last() {
            own[outer] = (own[outer] - slice.duration).max(0.0);
        }
        stack.push(index);
        own[index] = slice
            .cpu
            .map_or(slice.duration, f64::from)
            .min(slice.duration);
    }
    own
}
