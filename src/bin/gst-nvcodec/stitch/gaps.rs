//! Notices where a recording lacks pictures. Demuxers skip a damaged stretch, and seldom tell of it.

use std::sync::Arc;

use gst::prelude::*;
use gst::{PadProbeReturn, PadProbeType};
use parking_lot::Mutex;

use super::job::Job;
use crate::footage::Kind;
use crate::output;

/// A camera may drop a few frames for no fault. This many seconds are worth a warning.
const LEAST: f64 = 0.5;

/// What is known of one track so far. Times are the seconds of its timestamps.
#[derive(Default)]
struct Seen {
    first: Option<f64>,
    last: Option<f64>,
    /// How long after the first frame each gap begins, and how long it lasts.
    gaps: Vec<(f64, f64)>,
}

impl Seen {
    fn add_frame(&mut self, time: f64, period: f64) {
        let first = *self.first.get_or_insert(time);
        let due = self.last.replace(time).map_or(time, |last| last + period);
        if time - due > LEAST {
            self.gaps.push((due - first, time - due));
        }
    }
}

/// The tracks of the recordings, each with the number of its input.
pub struct Gaps(Vec<(usize, Arc<Mutex<Seen>>)>);

impl Gaps {
    pub fn watch(job: &Job, stitcher: &gst::Element) -> Self {
        let tracks = job.inputs.iter().flat_map(|input| &input.tracks);
        let mut watched = Vec::new();
        for (pad, (input, track)) in job.pads().zip(tracks).enumerate() {
            if job.inputs[input].kind != Kind::Recording {
                continue;
            }
            let seen = Arc::<Mutex<Seen>>::default();
            watched.push((input, seen.clone()));
            let period = track.period();
            let pad = stitcher.static_pad(&format!("sink_{pad}"));
            let pad = pad.expect("the line links it");
            pad.add_probe(PadProbeType::BUFFER, move |_, info| {
                if let Some(time) = info.buffer().and_then(|it| it.pts()) {
                    seen.lock().add_frame(time.seconds_f64(), period);
                }
                PadProbeReturn::Ok
            });
        }
        Self(watched)
    }

    /// Only gaps within the output's `seconds` count. Decoders drop frames once the stitcher has ended.
    pub fn warn(&self, job: &Job, seconds: f64) {
        for (number, seen) in &self.0 {
            let (input, seen) = (&job.inputs[*number], seen.lock());
            let end = job.skips[*number] + seconds - input.start;
            let gaps = || seen.gaps.iter().filter(|it| it.0 < end - LEAST);
            if let Some((time, _)) = gaps().next() {
                let (name, missing) = (input.name(), gaps().map(|it| it.1).sum::<f64>());
                output::warn(format_args!(
                    "{name} lacks {missing:.1} s of pictures, first at {time:.1} s, and its part stands still there; \
                     if it is damaged, copy it from the camera again"
                ));
            }
        }
    }
}
