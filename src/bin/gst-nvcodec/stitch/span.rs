//! Lets through the span that every camera covers, and ends the video and the sound together.
//!
//! A file's header may be wrong about its length, and Ctrl-C may come at any time, so the end is found
//! while the pipeline plays. EOS then goes straight to the encoder and the muxer. One that was sent to
//! the sources would reach each camera at another time. Times are seconds of the output's running time.

use std::sync::Arc;

use gst::prelude::*;
use gst::{PadProbeReturn, PadProbeType};
use parking_lot::Mutex;

use super::job::Job;
use super::pipeline::skipped;
use super::sound::Encoder;
use crate::footage::Kind;
use crate::footage::moments::SETTLING;

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub frames: u64,
    pub seconds: f64,
    pub has_sound: bool,
}

/// The times between which a camera has had frames.
#[derive(Clone, Copy)]
struct Seen {
    first: f64,
    last: f64,
}

struct State {
    /// For each pad of the stitcher that does not show a still.
    cameras: Vec<Option<Seen>>,
    /// How long after every live camera has come the output begins. `None` for recordings.
    delay: Option<f64>,
    limit: f64,
    end: f64,
    /// The input whose end is the output's.
    ended_by: Option<usize>,
    passed: Position,
}

impl State {
    fn begin(&self) -> Option<f64> {
        let Some(delay) = self.delay else {
            return Some(0.0);
        };
        (self.cameras.iter()).try_fold(0.0, |latest: f64, it| {
            Some(latest.max((*it)?.first + delay))
        })
    }
}

#[derive(Clone)]
pub struct Span {
    state: Arc<Mutex<State>>,
    /// The pads in front of the encoder and of the muxer's sound pad.
    video: gst::Pad,
    sound: Option<gst::Pad>,
}

impl Span {
    pub fn watch(job: &Job, pipeline: &gst::Pipeline) -> Self {
        let pad = |element, pad: &str| pipeline.by_name(element)?.static_pad(pad);
        let pads = job.pads().enumerate();
        let moving =
            Vec::from_iter(pads.filter(|&(_, input)| job.inputs[input].kind != Kind::Still));
        let delay = if job.format.is_video() {
            0.0
        } else {
            SETTLING.as_secs_f64()
        };
        let state = State {
            cameras: vec![None; moving.len()],
            delay: job.is_live().then_some(delay),
            limit: job.limit.unwrap_or(f64::INFINITY),
            end: f64::INFINITY,
            ended_by: None,
            passed: Position::default(),
        };
        let video = pad("encoder", "sink").and_then(|pad| pad.peer());
        let span = Self {
            state: Arc::new(Mutex::new(state)),
            video: video.expect("the line has an encoder"),
            sound: pad("sound", "src"),
        };
        for (camera, &(number, input)) in moving.iter().enumerate() {
            let pad = pad("st", &format!("sink_{number}")).expect("the line links it");
            span.watch_camera(&pad, camera, input, job.skips[input]);
        }
        span.guard(&span.video, 0.0, true);
        if let Some((pad, sound)) = span.sound.as_ref().zip(job.sound) {
            let muxer = pad.peer().expect("the line links it");
            // Leaving out the encoder's silence too puts its sound in step.
            let delay = sound.encoder(false).map_or(0, Encoder::delay);
            let skip = skipped(job, sound.input).unwrap_or(0) + delay;
            muxer.set_offset(-skip);
            span.guard(pad, skip as f64 / 1e9, false);
        }
        span
    }

    pub fn position(&self) -> Position {
        self.state.lock().passed
    }

    /// Whether the muxer has a track for sound whose format it was never told. No player opens such a file.
    pub fn lacks_sound_format(&self) -> bool {
        (self.sound.as_ref()).is_some_and(|pad| !pad.has_current_caps())
    }

    pub fn ended_by(&self) -> Option<usize> {
        self.state.lock().ended_by
    }

    /// Ends the video after the frames that have passed. The sound ends when it has caught up.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.end = state.begin().unwrap_or(0.0) + state.passed.seconds;
        state.ended_by = None;
        end_from_outside(&self.video);
    }

    /// Ends the sound too if none is waiting, as when its source has failed.
    pub fn stop_stalled_sound(&self) {
        let is_empty = |pad: &&gst::Pad| {
            (pad.parent()).is_some_and(|queue| queue.property::<u32>("current-level-buffers") == 0)
        };
        self.sound
            .iter()
            .filter(is_empty)
            .for_each(end_from_outside);
    }

    fn watch_camera(&self, pad: &gst::Pad, camera: usize, input: usize, skip: f64) {
        let state = self.state.clone();
        let kinds = PadProbeType::BUFFER | PadProbeType::EVENT_DOWNSTREAM;
        pad.add_probe(kinds, move |pad, info| {
            let mut state = state.lock();
            if let Some((start, length)) = info.buffer().and_then(|it| timing(pad, it)) {
                let start = start - skip;
                let first = state.cameras[camera].map_or(start, |seen| seen.first);
                let last = start + length;
                state.cameras[camera] = Some(Seen { first, last });
            } else if info
                .event()
                .is_some_and(|it| it.type_() == gst::EventType::Eos)
            {
                let last = state.cameras[camera].map_or(0.0, |seen| seen.last);
                if last < state.end {
                    (state.end, state.ended_by) = (last, Some(input));
                }
            }
            PadProbeReturn::Ok
        });
    }

    /// Drops the buffers on `pad` whose middle lies outside the span, and sends EOS at its end.
    fn guard(&self, pad: &gst::Pad, skip: f64, is_video: bool) {
        let state = self.state.clone();
        pad.add_probe(PadProbeType::BUFFER, move |pad, info| {
            let Some((start, length)) = info.buffer().and_then(|it| timing(pad, it)) else {
                return PadProbeReturn::Ok;
            };
            let (mut state, middle) = (state.lock(), start + length / 2.0 - skip);
            let begin = state.begin().unwrap_or(f64::INFINITY);
            if middle >= state.end.min(begin + state.limit) {
                drop(state);
                end(pad);
                return PadProbeReturn::Drop;
            }
            if middle < begin {
                return PadProbeReturn::Drop;
            }
            if is_video {
                state.passed.frames += 1;
                state.passed.seconds = start + length - begin;
            } else {
                state.passed.has_sound = true;
            }
            PadProbeReturn::Ok
        });
    }
}

/// A buffer's running time and duration.
fn timing(pad: &gst::Pad, buffer: &gst::Buffer) -> Option<(f64, f64)> {
    let event = pad.sticky_event::<gst::event::Segment>(0)?;
    let segment = event.segment().downcast_ref::<gst::ClockTime>()?;
    let start = match segment.to_running_time_full(buffer.pts()?)? {
        gst::Signed::Positive(time) => time.seconds_f64(),
        gst::Signed::Negative(time) => -time.seconds_f64(),
    };
    Some((start, buffer.duration().unwrap_or_default().seconds_f64()))
}

/// A pad that has had EOS refuses another.
fn end(pad: &gst::Pad) {
    pad.peer()
        .map(|peer| peer.send_event(gst::event::Eos::new()));
}

/// Sending EOS blocks until the encoder is drained, so it takes a thread of its own.
fn end_from_outside(pad: &gst::Pad) {
    let pad = pad.clone();
    std::thread::spawn(move || end(&pad));
}
