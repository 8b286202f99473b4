//! When a live output begins: with the first camera, or after a second without any.
//!
//! The base class counts time while it waits, but goes back to 0 at the first buffer, and would then make
//! all the frames since at once.

use gst::ClockTime;
use gst_base::AGGREGATOR_FLOW_NEED_DATA;
use gst_base::prelude::*;
use gst_video::prelude::*;
use gst_video::subclass::prelude::*;

use super::frame_time::period_on;
use super::imp::Stitcher;
use super::pad::CameraPad;
use crate::error::Flow;

/// How long the output waits for the first frame of any camera.
const WAIT_LIMIT: ClockTime = ClockTime::SECOND;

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
        let mut is_overdue = false;
        if !has_caps {
            if timeout && next >= WAIT_LIMIT && !std::mem::replace(&mut start.lacks_caps, true) {
                drop(start);
                self.await_since_start(cameras);
                element.src_pad().mark_reconfigure();
                return Err(AGGREGATOR_FLOW_NEED_DATA);
            }
        } else if !std::mem::replace(&mut start.is_settled, true)
            && let Some(latency) = latency
        {
            // A camera may tell its caps long before its first frame.
            let is_awaited = |pad: &CameraPad| !pad.has_buffer() && !pad.is_eos();
            if timeout && !cameras.is_empty() && cameras.iter().all(is_awaited) {
                if let Some(period) = period_on(element.src_pad()).filter(|_| next < WAIT_LIMIT) {
                    start.is_settled = false;
                    segment.set_position(segment.position_from_running_time(next + period));
                    element.update_segment(&segment);
                    return Err(AGGREGATOR_FLOW_NEED_DATA);
                }
                is_overdue = true;
            }
            let first = self.first_frame_time(cameras, next, latency);
            segment.set_position(segment.position_from_running_time(first).or(position));
            // The first restarts the base class's count of frames. After the second it keeps the position.
            self.parent_flush()?;
            element.update_segment(&segment);
        }
        drop(start);
        if is_overdue {
            self.await_since_start(cameras);
        }
        Ok(gst::FlowSuccess::Ok)
    }

    fn await_since_start(&self, cameras: &[CameraPad]) {
        if let Some(state) = self.state.lock().as_mut() {
            state.await_since_start(cameras);
        }
    }

    /// The first of the frames from `next` on that shows a camera. If no camera has a frame that lies before the
    /// present, it is the first whose time has not passed.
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
        let (now, period) = (self.playing_time()?, period_on(self.obj().src_pad())?);
        let earliest = cameras.iter().filter_map(queued).min();
        let first = earliest
            .filter(|it| *it <= now)
            .unwrap_or(now.saturating_sub(latency));
        let passed = (first.saturating_sub(next).nseconds()).checked_div(period.nseconds())?;
        Some(next + period * passed)
    }

    /// The running time by the clock, which means nothing unless the element plays.
    pub fn playing_time(&self) -> Option<ClockTime> {
        let element = self.obj();
        (element.current_state() == gst::State::Playing).then(|| element.current_running_time())?
    }
}
