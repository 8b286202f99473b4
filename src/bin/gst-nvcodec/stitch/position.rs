//! Follows how far the output has come, and ends it early.
//!
//! EOS goes to `avtrim`, in front of the encoder. One that was sent to the sources would reach each camera at
//! another time.

use std::sync::Arc;

use gst::prelude::*;
use gst::{ClockTime, PadProbeReturn, PadProbeType};
use parking_lot::Mutex;

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub frames: u64,
    /// The timestamp of the first frame.
    first: Option<ClockTime>,
    length: ClockTime,
    pub has_sound: bool,
}

impl Position {
    pub fn seconds(&self) -> f64 {
        self.length.seconds_f64()
    }

    fn add_frame(&mut self, frame: &gst::BufferRef) {
        let start = frame.pts().unwrap_or_default();
        let end = start + frame.duration().unwrap_or_default();
        self.length = end.saturating_sub(*self.first.get_or_insert(start));
        self.frames += 1;
    }
}

pub struct Output {
    trim: gst::Element,
    position: Arc<Mutex<Position>>,
}

impl Output {
    pub fn watch(pipeline: &gst::Pipeline) -> Self {
        let output = Self {
            trim: pipeline.by_name("trim").expect("the line has one"),
            position: Arc::default(),
        };
        output.follow("video_src", Position::add_frame);
        output.follow("audio_src", |position, _| position.has_sound = true);
        output
    }

    pub fn position(&self) -> Position {
        *self.position.lock()
    }

    /// Whether the muxer was never told a format of sound. No player opens a file with such a track.
    pub fn lacks_sound_format(&self) -> bool {
        !self.pad("audio_src").has_current_caps()
    }

    /// Ends the video after the frames that have passed. The sound ends when it has caught up.
    pub fn stop(&self) {
        let passed = self.position().length.nseconds();
        self.trim.set_property("duration", passed as i64);
        // No further frame may come, as when an input has failed.
        self.end("video_sink");
    }

    /// Ends the sound after what has come of it so far.
    pub fn stop_sound(&self) {
        self.end("audio_sink");
    }

    fn pad(&self, name: &str) -> gst::Pad {
        self.trim.static_pad(name).expect("avtrim has it")
    }

    fn follow(&self, pad: &str, note: fn(&mut Position, &gst::BufferRef)) {
        let position = self.position.clone();
        self.pad(pad)
            .add_probe(PadProbeType::BUFFER, move |_, info| {
                info.buffer().inspect(|it| note(&mut position.lock(), it));
                PadProbeReturn::Ok
            });
    }

    /// Sending EOS blocks until the encoder is drained, so it takes a thread of its own.
    fn end(&self, pad: &str) {
        let pad = self.pad(pad);
        std::thread::spawn(move || pad.send_event(gst::event::Eos::new()));
    }
}
