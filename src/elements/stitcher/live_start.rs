//! When a live output begins: with the first camera, or after a second without any.
//!
//! The base class counts time while it waits, but goes back to 0 at the first buffer, and would then make
//! all the frames since at once.

use gst::ClockTime;
use gst_base::AGGREGATOR_FLOW_NEED_DATA;
use gst_base::prelude::*;
use gst_video::prelude::*;
use gst_video::subclass::prelude::*;

use super::frame_time::period_of;
use super::imp::Stitcher;
use super::pad::CameraPad;
use crate::error::Flow;

/// How long the output waits for a camera to tell its rate and size. Most do so at once.
const CAPS_LIMIT: ClockTime = ClockTime::SECOND;

#[derive(Default)]
pub struct LiveStart {
    /// The time of the first output frame is decided, here or by a seek.
    pub is_settled: bool,
    /// The output has begun without any camera's caps, and takes the rate and size of the first that come.
    pub lacks_caps: bool,
}

impl Stitcher {
    /// `Ok` if the base class may go on to the next frame.
    pub fn start_live(&self, cameras: &[CameraPad], timeout: bool) -> Flow {
        let element = self.obj();
        let has_caps = element.video_info().is_some();
        if has_caps && self.live_start.lock().is_settled {
            return Ok(gst::FlowSuccess::Ok);
        }
        let latency = element.latency();
        let mut start = self.live_start.lock();
        let mut segment = self.output_segment();
        let position = segment.position().or(segment.start());
        let next = segment.to_running_time(position).unwrap_or_default();
        if !has_caps {
            if timeout && next >= CAPS_LIMIT && !std::mem::replace(&mut start.lacks_caps, true) {
                drop(start);
                if let Some(state) = self.state.lock().as_mut() {
                    state.await_since_start(cameras);
                }
                element.src_pad().mark_reconfigure();
                return Err(AGGREGATOR_FLOW_NEED_DATA);
            }
        } else if !std::mem::replace(&mut start.is_settled, true)
            && let Some(latency) = latency
        {
            let first = self.first_frame_time(cameras, next, latency);
            segment.set_position(segment.position_from_running_time(first).or(position));
            // The first restarts the base class's count of frames. After the second it keeps the position.
            self.parent_flush()?;
            element.update_segment(&segment);
        }
        Ok(gst::FlowSuccess::Ok)
    }

    /// The first of the frames from `next` on that shows a camera, or whose time has not passed.
    fn first_frame_time(
        &self,
        cameras: &[CameraPad],
        next: ClockTime,
        latency: ClockTime,
    ) -> Option<ClockTime> {
        let queued = |pad: &CameraPad| {
            let segment = pad.segment().downcast::<ClockTime>().ok()?;
            segment.to_running_time(pad.peek_buffer()?.pts().max(segment.start()))
        };
        let due = self.playing_time()?.saturating_sub(latency);
        let first = cameras.iter().filter_map(queued).fold(due, ClockTime::min);
        let period = period_of(self.obj().src_pad().current_caps()?.as_ref())?;
        let passed = (first.saturating_sub(next).nseconds()).checked_div(period.nseconds())?;
        Some(next + period * passed)
    }

    /// The running time by the clock, which means nothing unless the element plays.
    pub fn playing_time(&self) -> Option<ClockTime> {
        let element = self.obj();
        (element.current_state() == gst::State::Playing).then(|| element.current_running_time())?
    }
}
