//! Times for a camera's frames that have none.

use gst::prelude::*;
use gst::{ClockTime, FormattedSegment};

/// Where a frame lies in its camera's stream.
pub struct FrameTime {
    segment: FormattedSegment<ClockTime>,
    pts: ClockTime,
    duration: Option<ClockTime>,
}

impl FrameTime {
    /// The time and duration of `buffer`. One with no time follows `previous`, and lasts for `period` unless
    /// it says otherwise. That is asked for only then.
    pub fn next(
        previous: Option<&Self>,
        buffer: &gst::BufferRef,
        segment: &FormattedSegment<ClockTime>,
        period: impl Fn() -> Option<ClockTime>,
    ) -> Option<Self> {
        let (pts, duration) = match buffer.pts() {
            Some(pts) => (pts, buffer.duration()),
            None => {
                let period = period();
                let follows = previous.and_then(|previous| previous.end_in(segment, period));
                (follows.or(segment.start())?, buffer.duration().or(period))
            }
        };
        Some(Self {
            segment: segment.clone(),
            pts,
            duration,
        })
    }

    pub fn pts(&self) -> ClockTime {
        self.pts
    }

    pub fn duration(&self) -> Option<ClockTime> {
        self.duration
    }

    /// Where the frame ends in `segment`, which may be a later one than its own.
    fn end_in(
        &self,
        segment: &FormattedSegment<ClockTime>,
        period: Option<ClockTime>,
    ) -> Option<ClockTime> {
        let end = self.pts.checked_add(self.duration.or(period)?)?;
        match *segment == self.segment {
            true => Some(end),
            false => segment.position_from_running_time(self.segment.to_running_time(end)?),
        }
    }
}

/// How long a frame lasts on `pad`, if it has caps with a rate.
pub fn period_on(pad: &impl IsA<gst::Pad>) -> Option<ClockTime> {
    period_of(pad.current_caps()?.as_ref())
}

/// How long a frame lasts, if the caps have a rate.
pub fn period_of(caps: &gst::CapsRef) -> Option<ClockTime> {
    let rate: gst::Fraction = caps.structure(0)?.get("framerate").ok()?;
    let frames = u64::try_from(rate.numer()).ok().filter(|it| *it > 0)?;
    ClockTime::SECOND.mul_div_floor(rate.denom() as u64, frames)
}
