//! Shows each frame of a recording in the output frame that begins nearest to it.
//!
//! The base class takes a frame for the first output frame that it overlaps at all. At 30 frames a second, a
//! `ts-offset` of 33 ms would then do nothing.

use gst_video::VideoInfo;

use super::cameras::OutputTime;
use super::pad::Offered;

/// The buffer that the base class has chosen from one pad.
pub struct Choice {
    pub buffer: Option<gst::Buffer>,
    pub info: Option<VideoInfo>,
    /// `None` unless the buffer is new.
    pub offered: Option<Offered>,
}

#[derive(Default)]
pub struct NearestFrame {
    /// A choice that is kept for the next output frame.
    early: Option<Choice>,
}

impl NearestFrame {
    /// The choice that applies now. `None` if the camera is to stay as it is for one more output frame.
    pub fn choose(&mut self, choice: Choice, now: OutputTime) -> Option<Choice> {
        let waiting = self.early.take();
        let Some(offered) = &choice.offered else {
            return waiting.or(Some(choice));
        };
        // Times that waver round the middle of the output's frames must not repeat and skip frames by turns.
        let most_lead = now.duration / if waiting.is_some() { 4 } else { 2 };
        // Unless the frame lasts into the next output frame, there may be no such frame.
        let is_early = offered.span.as_ref().is_some_and(|span| {
            span.start > now.running_time + most_lead && span.end > now.running_time + now.duration
        });
        if now.live || !is_early {
            return Some(choice);
        }
        self.early = Some(choice);
        waiting
    }

    pub fn is_waiting(&self) -> bool {
        self.early.is_some()
    }
}
