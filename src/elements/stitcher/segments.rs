//! Segment seeks and seeks without a flush, with which an application loops a clip.
//!
//! The base class ends the stream at a segment's stop, and applies a seek to the output while frames of the
//! old segment are still queued. Here such a seek goes to the cameras at once, and the output follows later:
//!
//! 1. A camera ends its pass with SEGMENT_DONE, or with the segment of the next. The base class is told EOS,
//!    so that it goes on with the other cameras. The camera's thread waits with its new segment.
//! 2. When the output has reached its end, it sends one SEGMENT_DONE, and waits for a seek and for the cameras.
//! 3. The output takes the seek's segment, and all cameras start in it at the same running time.

use std::collections::VecDeque;
use std::time::Duration;

use gst::{ClockTime, EventType, FlowError, FlowSuccess, SeekFlags};
use gst_base::AGGREGATOR_FLOW_NEED_DATA;
use gst_base::prelude::*;
use gst_video::subclass::prelude::*;
use parking_lot::{Condvar, Mutex};

use super::camera_seek::{CameraSeek, TimeSeek, with_camera_seeks};
use super::frame_time::period_on;
use super::imp::Stitcher;
use super::pad::CameraPad;
use super::timeline::Segment;
use crate::elements::base;
use crate::error::Flow;

/// How often a waiting thread looks for a flush or a stop, which the base class does not tell it of.
const WAIT_STEP: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Segments {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// A seek comes once from each sink downstream.
    last_seek: Option<gst::Seqnum>,
    /// The seeks that the cameras have had and the output has not, each with the cameras that took it.
    pending: VecDeque<(TimeSeek, Vec<CameraSeek>)>,
    /// The cameras whose threads wait with a new segment.
    waiting: Vec<CameraPad>,
    /// The output has reached the end of its segment.
    is_finished: bool,
}

impl State {
    fn is_pending(&self, seqnum: Option<gst::Seqnum>) -> bool {
        (self.pending.iter()).any(|(seek, _)| Some(seek.seqnum) == seqnum)
    }

    /// Whether the base class has had all of a camera's old pass, and what follows that is known.
    fn has_arrived(&self, pad: &CameraPad) -> bool {
        let is_released = pad.parent().is_none();
        let is_known =
            || self.waiting.contains(pad) || pad.timeline().empty_passes > 0 || has_ended(pad);
        is_released || (pad.is_eos() && is_known())
    }
}

impl Segments {
    pub fn flush(&self) {
        let mut state = self.state.lock();
        state.pending.clear();
        state.is_finished = false;
    }

    pub fn stop(&self) {
        *self.state.lock() = State::default();
    }
}

impl Stitcher {
    pub fn output_segment(&self) -> Segment {
        let segment = self.obj().src_pad().segment();
        segment.downcast().unwrap_or_default()
    }

    pub fn seek(&self, seek: TimeSeek, event: gst::Event) -> bool {
        let is_flushing = seek.flags.contains(SeekFlags::FLUSH);
        if !is_flushing && !self.is_seekable() {
            return false;
        }
        let cameras = seek.for_cameras(&self.cameras());
        let mut state = self.segments.state.lock();
        if state.last_seek.replace(seek.seqnum) == Some(seek.seqnum) {
            return true;
        }
        if is_flushing {
            state.pending.clear();
            drop(state);
            self.live_start.lock().is_settled = true;
            return with_camera_seeks(cameras, || self.parent_src_event(event));
        }
        let events = Vec::from_iter(cameras.iter().map(|it| (it.pad.clone(), it.event.clone())));
        state.pending.push_back((seek, cameras));
        drop(state);
        let (asked, mut refused) = (events.len(), Vec::new());
        for (pad, event) in events {
            if !pad.push_event(event) {
                refused.push(pad);
            }
        }
        self.segments
            .state
            .lock()
            .pending
            .retain_mut(|(it, cameras)| {
                cameras.retain(|camera| it.seqnum != seek.seqnum || !refused.contains(&camera.pad));
                !cameras.is_empty()
            });
        self.segments.changed.notify_all();
        refused.len() < asked
    }

    /// Whether a camera's SEGMENT_DONE answers a seek of the stitcher. An application may also loop one source.
    pub fn expects_segment_done(&self) -> bool {
        self.is_segment_seek() || !self.segments.state.lock().pending.is_empty()
    }

    fn is_segment_seek(&self) -> bool {
        (self.output_segment().flags()).contains(gst::SegmentFlags::SEGMENT)
    }

    /// Takes a camera's SEGMENT_DONE, on its thread.
    pub fn end_pass(&self, pad: &CameraPad) -> Flow {
        let mut timeline = pad.timeline();
        if std::mem::replace(&mut timeline.is_done, true) {
            timeline.empty_passes += 1;
            return Ok(FlowSuccess::Ok);
        }
        drop(timeline);
        self.parent_sink_event_pre_queue(pad.upcast_ref(), gst::event::Eos::new())
    }

    /// Takes a camera's segment, on its thread.
    pub fn begin_segment(&self, pad: &CameraPad, seqnum: gst::Seqnum, segment: Segment) -> Flow {
        pad.note_seek(seqnum);
        pad.note_origin(&segment, &self.output_segment());
        let mut timeline = pad.timeline();
        // The source may have had the seek from another sink, before the stitcher has.
        let follows_pass = timeline.is_done && timeline.seqnum() != Some(seqnum);
        timeline.set_segment(seqnum, segment);
        drop(timeline);
        self.queue_segment(pad, follows_pass)
    }

    /// Gives the base class the camera's segment, if that or its offset is new. One that belongs to a later
    /// segment of the output is held until the output is there.
    pub fn queue_segment(&self, pad: &CameraPad, follows_pass: bool) -> Flow {
        let seqnum = pad.timeline().seqnum();
        if follows_pass || self.segments.state.lock().is_pending(seqnum) {
            if !pad.timeline().is_done {
                self.end_pass(pad)?;
            }
            self.await_output(pad)?;
        }
        let event = pad.timeline().update(pad.ts_offset());
        event.map_or(Ok(FlowSuccess::Ok), |event| {
            self.parent_sink_event_pre_queue(pad.upcast_ref(), event)
        })
    }

    fn await_output(&self, pad: &CameraPad) -> Flow {
        let mut state = self.segments.state.lock();
        state.waiting.push(pad.clone());
        self.segments.changed.notify_all();
        while state.waiting.contains(pad) {
            if base::is_flushing(pad) {
                state.waiting.retain(|it| it != pad);
                return Err(FlowError::Flushing);
            }
            self.segments.changed.wait_for(&mut state, WAIT_STEP);
        }
        Ok(FlowSuccess::Ok)
    }

    /// Runs `aggregate`, or between two segments takes a step towards the next.
    pub fn aggregate_in_segment(&self, aggregate: impl FnOnce() -> Flow) -> Flow {
        let cameras = self.cameras();
        let is_over = || cameras.iter().all(has_ended);
        if !self.segments.state.lock().is_finished {
            // A seek in the middle of a segment cuts each camera at another frame, and the first cut counts.
            // A camera that was sought past its end may send EOS alone, and is not cut.
            let is_cut = cameras
                .iter()
                .any(|pad| pad.is_eos() && pad.timeline().is_done && !has_ended(pad))
                && !self.is_segment_seek();
            let flow = if is_cut {
                Err(FlowError::Eos)
            } else {
                aggregate()
            };
            if flow != Err(FlowError::Eos) || !self.expects_segment_done() || is_over() {
                return flow;
            }
            self.finish_segment();
        } else if is_over() {
            return Err(FlowError::Eos);
        }
        // A camera may have frames beyond the output's stop.
        let dropped = cameras.iter().filter(|pad| pad.drop_buffer()).count();
        let mut state = self.segments.state.lock();
        let have_arrived = |(_, cameras): &(_, Vec<CameraSeek>)| {
            cameras.iter().all(|camera| state.has_arrived(&camera.pad))
        };
        if state.pending.front().is_some_and(have_arrived) {
            self.next_segment(&mut state)?;
        } else if dropped == 0 {
            self.segments.changed.wait_for(&mut state, WAIT_STEP);
        }
        Err(AGGREGATOR_FLOW_NEED_DATA)
    }

    fn finish_segment(&self) {
        self.segments.state.lock().is_finished = true;
        self.output_queue().drain_before(EventType::Segment);
        if self.is_segment_seek() {
            let mut event = gst::event::SegmentDone::builder(self.output_segment().position());
            let element = self.obj();
            if let Some(sent) = element.src_pad().sticky_event::<gst::event::Segment>(0) {
                event = event.seqnum(sent.seqnum());
            }
            element.src_pad().push_event(event.build());
        }
    }

    /// Applies the oldest pending seek to the output, and lets the cameras into its segment.
    fn next_segment(&self, state: &mut State) -> Flow {
        let Some((seek, mut cameras)) = state.pending.pop_front() else {
            return Ok(FlowSuccess::Ok);
        };
        cameras.retain(|camera| {
            let mut timeline = camera.pad.timeline();
            let is_empty = timeline.empty_passes > 0;
            timeline.empty_passes -= u32::from(is_empty);
            !is_empty && state.waiting.contains(&camera.pad) && !state.is_pending(timeline.seqnum())
        });
        let mut segment = self.output_segment();
        segment.set_position(segment.position().or(segment.start()));
        let (start, stop) = (seek.start, seek.stop);
        segment.do_seek(seek.rate, seek.flags, start.0, start.1, stop.0, stop.1);
        let mut base = segment.base().unwrap_or_default();
        if !seek.keeps_position() {
            base = self.shared_base(&cameras, base).unwrap_or(base);
            segment.set_base(base);
        }
        // This restarts the base class's count of frames.
        self.parent_flush()?;
        self.obj().update_segment(&segment);
        for CameraSeek { pad, offset, .. } in &cameras {
            let mut timeline = pad.timeline();
            (timeline.is_done, timeline.seek_offset) = (false, *offset);
            if !seek.keeps_position() {
                timeline.align(seek.seqnum, base);
            }
            drop(timeline);
            pad.forget_frames(self.obj().upcast_ref())?;
            // Only this event makes the base class take back an EOS.
            self.parent_sink_event(pad.upcast_ref(), gst::event::StreamStart::new("next-pass"));
            state.waiting.retain(|it| it != pad);
        }
        if let Some(stream) = self.state.lock().as_mut() {
            stream.restart(cameras.iter().map(|camera| camera.pad.number()));
        }
        state.is_finished = false;
        self.segments.changed.notify_all();
        Ok(FlowSuccess::Ok)
    }

    /// Where a camera's source begins the pass for its other streams, which the picture must stay in step with.
    /// `None` if that is well before the output's `end`, as for a camera that is shorter than another.
    fn shared_base(&self, cameras: &[CameraSeek], end: ClockTime) -> Option<ClockTime> {
        let period = period_on(self.obj().src_pad())?;
        let shared = cameras.iter().filter(|camera| camera.is_shared);
        let base = (shared.filter_map(|camera| camera.pad.timeline().own_base())).max()?;
        (base.saturating_add(2 * period) > end).then_some(base)
    }
}

/// Whether the camera itself has sent EOS.
fn has_ended(pad: &CameraPad) -> bool {
    pad.is_eos() && pad.pad_flags().contains(gst::PadFlags::EOS)
}
