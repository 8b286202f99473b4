//! Force-key-unit events: which frames become IDRs, and the events that announce them downstream.
//!
//! The base class has this too, but assumes that a frame comes out before the next goes in. It
//! drops an untimed request while an earlier key frame is still inside the encoder. In GStreamer
//! 1.22 it also compares timed requests with the output's segment, which lags behind the input's.

use gst::ClockTime;
use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{DownstreamForceKeyUnitEvent, UpstreamForceKeyUnitEvent, VideoEncoder};
use parking_lot::Mutex;

struct Request {
    /// `None` asks for the next frame.
    running_time: Option<ClockTime>,
    all_headers: bool,
    count: u32,
    /// Whether it came with the input, and not from downstream.
    is_in_stream: bool,
}

impl Request {
    fn parse(event: &gst::EventRef) -> Option<Self> {
        let (running_time, all_headers, count) = match event.type_() {
            gst::EventType::CustomUpstream => {
                let it = UpstreamForceKeyUnitEvent::parse(event).ok()?;
                (it.running_time, it.all_headers, it.count)
            }
            gst::EventType::CustomDownstream => {
                let it = DownstreamForceKeyUnitEvent::parse(event).ok()?;
                (it.running_time, it.all_headers, it.count)
            }
            _ => return None,
        };
        Some(Self {
            running_time,
            all_headers,
            count,
            is_in_stream: event.is_downstream(),
        })
    }
}

#[derive(Default)]
struct State {
    /// Requests whose frame has not arrived.
    waiting: Vec<Request>,
    /// Requests whose frame is in the encoder, with its number.
    submitted: Vec<(u32, Request)>,
    /// Requests that the IDR on its way out answers.
    answered: Vec<Request>,
    /// The running time of the latest frame that was forced or came out as an IDR.
    last_key_unit: Option<ClockTime>,
}

#[derive(Default)]
pub struct KeyUnits(Mutex<State>);

impl KeyUnits {
    /// Notes the event if it is a request, and tells whether it is.
    pub fn intercept_request(&self, event: &gst::EventRef) -> bool {
        Request::parse(event).is_some_and(|request| {
            self.0.lock().waiting.push(request);
            true
        })
    }

    pub fn reset(&self) {
        *self.0.lock() = State::default();
    }

    /// Forgets what belongs to an input stream whose frames have all been pushed. Requests from downstream
    /// stay: they are about the output, which goes on, and `splitmuxsink` does not repeat them.
    pub fn end_stream(&self) {
        let state = &mut *self.0.lock();
        state.waiting.retain(|request| !request.is_in_stream);
        state.submitted.retain(|(_, request)| !request.is_in_stream);
        state.last_key_unit = None;
    }

    /// Whether the frame with this number, whose running time is `now`, must be an IDR.
    pub fn forces(&self, encoder: &VideoEncoder, number: u32, now: Option<ClockTime>) -> bool {
        if self.0.lock().waiting.is_empty() {
            return false;
        }
        let interval = encoder.min_force_key_unit_interval().unwrap_or_default();

        let state = &mut *self.0.lock();
        let last = state.last_key_unit;
        let too_soon = |(last, now): (ClockTime, ClockTime)| now < last.saturating_add(interval);
        if !interval.is_zero() && last.zip(now).is_some_and(too_soon) {
            return false;
        }
        let is_due = |request: &mut Request| now.is_none() || request.running_time <= now;
        let mut forces = false;
        for request in state.waiting.extract_if(.., is_due) {
            // A request for a time that an IDR has already followed needs no other.
            forces |= request.running_time.is_none() || request.running_time > last;
            state.submitted.push((number, request));
        }
        if forces {
            state.last_key_unit = last.max(now);
        }
        forces
    }

    /// Notes that the frame with this number is about to be pushed as an IDR.
    pub fn answer(&self, number: u32) {
        let state = &mut *self.0.lock();
        let due = state
            .submitted
            .extract_if(.., |(asked, _)| *asked <= number);
        state.answered.extend(due.map(|(_, request)| request));
    }

    /// Pushes an event for each request that this IDR answers. Call it from a probe of the source
    /// pad: only there has the base class sent the caps and the segment, and not yet the buffer.
    pub fn announce(&self, pad: &gst::Pad, idr: &gst::BufferRef) {
        let event = pad.sticky_event::<gst::event::Segment>(0);
        let segment = event.and_then(|event| event.segment().clone().downcast::<ClockTime>().ok());
        let segment = segment.unwrap_or_default();
        let running_time = segment.to_running_time(idr.pts());
        let answered = {
            let mut state = self.0.lock();
            state.last_key_unit = state.last_key_unit.max(running_time);
            std::mem::take(&mut state.answered)
        };
        for request in answered {
            let event = DownstreamForceKeyUnitEvent::builder()
                .timestamp(idr.pts())
                .stream_time(segment.to_stream_time(idr.pts()))
                .running_time(running_time)
                .all_headers(request.all_headers)
                .count(request.count);
            pad.push_event(event.build());
        }
    }
}
