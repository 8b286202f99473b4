//! Keeps output timestamps rising where a subclass had to guess one.
//!
//! Before new caps or a discontinuity, the deinterlacer times a second field without knowing when the next
//! frame starts. That frame may start sooner, as when a live source resumes after a pause.

use std::ops::Bound::{Excluded, Included};
use std::ops::RangeBounds;

use gst::ClockTime;
use gst::prelude::*;

/// The shortest time that containers such as Matroska and FLV tell apart.
const STEP: ClockTime = ClockTime::MSECOND;

#[derive(Default)]
pub struct Order {
    /// The timestamp of an input, and that of the latest output since, while a frame may still start between them.
    guess: Option<(ClockTime, ClockTime)>,
}

impl Order {
    pub fn guessed(&mut self, input: ClockTime, output: ClockTime) {
        let latest = self.guess.map_or(output, |(_, latest)| latest.max(output));
        self.guess = Some((input, latest));
    }

    /// Delays the start of `frame` if it follows the input but not the guess. Its end stays where it can.
    pub fn keep(&mut self, frame: &mut gst::Buffer) {
        if let Some(((input, latest), pts)) = self.guess.take().zip(frame.pts())
            && (Excluded(input), Included(latest)).contains(&pts)
        {
            let start = latest.saturating_add(STEP);
            let rest = frame.duration().opt_saturating_sub(start - pts);
            let frame = frame.make_mut();
            frame.set_pts(start);
            frame.set_duration(rest.map(|rest| rest.max(STEP)));
            self.guess = Some((input, start));
        }
    }
}
