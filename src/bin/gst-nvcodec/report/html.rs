//! The report as one page that needs no network. The page's script builds it from embedded JSON,
//! and puts names in as text only.

use std::collections::BTreeMap;

use gstnvcodec::command::trace::format::{Category, GPU_PROCESS};
use serde::Serialize;
use serde_json::json;

use super::load::{Slice, Trace, Track};
use super::summary::Summary;
use super::timing::Timing;

/// Keeps the page at a few megabytes. Perfetto shows the rest.
const SLICE_LIMIT: usize = 60_000;

/// A track of the timeline.
#[derive(Serialize, Default)]
struct TimelineTrack {
    name: String,
    /// Each is its activity, row, start, duration and frame.
    slices: Vec<(usize, usize, f64, f64, Option<u32>)>,
    /// When the last slice in each row ends.
    #[serde(skip)]
    ends: Vec<f64>,
    /// The pipeline depth of the most downstream element on this track, by which tracks are sorted.
    #[serde(skip)]
    depth: Option<usize>,
}

impl TimelineTrack {
    /// Puts the slice in the first free row, so that nested calls and overlapping latencies are
    /// stacked.
    fn place(&mut self, slice: &Slice) {
        let free = self.ends.iter().position(|&end| end <= slice.start + 1e-3);
        let row = free.unwrap_or(self.ends.len());
        self.ends.resize(self.ends.len().max(row + 1), 0.0);
        self.ends[row] = slice.end();
        let duration = (slice.duration * 1e3).round() / 1e3;
        self.slices
            .push((slice.activity, row, slice.start, duration, slice.frame));
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum TrackKey {
    Track(Track),
    Latency(usize),
}

/// Whether a file that starts like this is such a page.
pub fn is_page(start: &[u8]) -> bool {
    let (head, _) = include_str!("page.html")
        .split_once("<style>")
        .expect("the page has a style");
    start.starts_with(head.as_bytes())
}

pub fn page(title: &str, trace: &Trace, timing: &Timing, summary: &Summary) -> String {
    let shown = &trace.slices[..trace.slices.len().min(SLICE_LIMIT)];
    let tracks = tracks(trace, shown);
    let end = shown.iter().map(Slice::end).fold(0.0, f64::max);
    let index_of = |track| {
        tracks
            .iter()
            .position(|(key, _)| *key == TrackKey::Track(track))
    };
    let arrows = trace.arrows.iter().filter(|[_, head]| head.1 <= end);
    let arrows = arrows
        .filter_map(|[tail, head]| Some((index_of(tail.0)?, tail.1, index_of(head.0)?, head.1)));
    let activities = trace.activities.iter();
    let data = json!({
        "title": title,
        "summary": summary,
        "stageTable": summary.stage_table(),
        "elementTable": summary.element_table(),
        "activities": activities.map(|it| (&it.element, &it.stage)).collect::<Vec<_>>(),
        "tracks": tracks.iter().map(|(_, timeline_track)| timeline_track).collect::<Vec<_>>(),
        "arrows": arrows.collect::<Vec<_>>(),
        "start": shown[0].start,
        "steady": timing.window.start,
        "end": end,
        "omitted": trace.slices.len() - shown.len(),
    });
    include_str!("page.html")
        .replacen("/* timeline.js */", include_str!("timeline.js"), 1)
        // With no `<` in it, nothing in the data can end its script element.
        .replacen("\"DATA\"", &data.to_string().replace('<', "\\u003c"), 1)
}

/// The timeline's tracks, from upstream to downstream.
fn tracks(trace: &Trace, slices: &[Slice]) -> Vec<(TrackKey, TimelineTrack)> {
    let mut tracks = BTreeMap::new();
    for slice in slices {
        let activity = &trace.activities[slice.activity];
        let key = match activity.category {
            Category::Latency => TrackKey::Latency(slice.activity),
            _ => TrackKey::Track(slice.track),
        };
        let timeline_track = tracks.entry(key).or_insert_with_key(|key| {
            let name = match (key, trace.track_names.get(&slice.track)) {
                (TrackKey::Latency(_), _) => format!("{}: {}", activity.element, activity.stage),
                (_, Some(name)) if slice.track.0 == GPU_PROCESS => format!("GPU: {name}"),
                (_, Some(name)) => format!("Thread: {name}"),
                (_, None) => format!("Thread {}", slice.track.1),
            };
            TimelineTrack {
                name,
                ..TimelineTrack::default()
            }
        });
        timeline_track.place(slice);
        timeline_track.depth = timeline_track
            .depth
            .max(trace.graph.depth(&activity.element));
    }
    let mut tracks: Vec<_> = tracks.into_iter().collect();
    tracks.sort_by_key(|(_, timeline_track)| timeline_track.depth);
    tracks
}
