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

/// What is known of one track so far. Times are seconds of running time, before any offset.
#[derive(Default)]
struct Seen {
    last: Option<f64>,
    /// When each gap begins, and how long it lasts.
    gaps: Vec<(f64, f64)>,
}

impl Seen {
    fn add_frame(&mut self, time: f64, period: f64) {
        let due = self.last.replace(time).map_or(time, |last| last + period);
        if time - due > LEAST {
            self.gaps.push((due, time - due));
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
            let pad = pad.and_then(|it| it.peer()).expect("the line links it");
            pad.add_probe(PadProbeType::BUFFER, move |pad, info| {
                if let Some(time) = info.buffer().and_then(|it| running_time(pad, it)) {
                    seen.lock().add_frame(time.seconds_f64(), period);
                }
                PadProbeReturn::Ok
            });
        }
        Self(watched)
    }

    /// Only gaps within the output's `seconds` count. Decoders skip frames before its start and after its end.
    pub fn warn(&self, job: &Job, seconds: f64) {
        for (number, seen) in &self.0 {
            let (input, seen) = (&job.inputs[*number], seen.lock());
            let (start, end) = (job.skips[*number], job.skips[*number] + seconds);
            let gaps = || {
                (seen.gaps.iter()).filter(|it| it.0 + it.1 > start + LEAST && it.0 < end - LEAST)
            };
            if let Some(time) = gaps().next().map(|it| it.0 - input.start) {
                let (name, missing) = (input.name(), gaps().map(|it| it.1).sum::<f64>());
                output::warn(format_args!(
                    "{name} lacks {missing:.1} s of pictures, first at {time:.1} s of its own time, and its part stands still there; \
                     if it is damaged, copy it from the camera again"
                ));
            }
        }
    }
}

fn running_time(pad: &gst::Pad, frame: &gst::Buffer) -> Option<gst::ClockTime> {
    let event = pad.sticky_event::<gst::event::Segment>(0)?;
    let segment = event.segment().downcast_ref::<gst::ClockTime>()?;
    segment.to_running_time(frame.pts()?)
}
