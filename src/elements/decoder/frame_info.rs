//! What the headers say about a frame, kept while the backend has it.

use std::sync::Arc;

use gst::prelude::*;
use gst_video::{VideoBufferFlags, VideoCodecFrame};

use super::format::Format;
use crate::codec::syntax::{Dependence, LeadingPicture};
use crate::trace::LatencySpan;

/// What the input side knows about a frame that it submits.
pub struct FrameInfo {
    pub format: Arc<Format>,
    pub dependence: Dependence,
    /// It should give a picture of its own.
    pub shown: bool,
    /// Its picture is to go downstream.
    pub wanted: bool,
    /// How long the headers say that it is shown, if that is not one frame period.
    pub duration: Option<gst::ClockTime>,
    /// The field flags, where the headers know better than the backend.
    pub fields: Option<VideoBufferFlags>,
    pub leading: LeadingPicture,
    /// The headers show that it, or what it refers to, is incomplete.
    pub corrupt: bool,
    /// It is not being decoded, because downstream is past it.
    pub late: bool,
    /// From [`super::output::DecoderOutput::segment`].
    pub segment: u64,
    pub begins_segment: bool,
    pub _latency_span: LatencySpan,
}

impl FrameInfo {
    /// It is a leading picture that lacks its references, which a decoder is free to skip.
    pub fn is_orphan(&self) -> bool {
        self.leading == LeadingPicture::Open && self.corrupt
    }
}

/// The base class makes up for a missing duration with one frame period, and for a missing timestamp by
/// adding up durations.
pub fn set_duration(
    frame: &mut VideoCodecFrame,
    second_field: Option<&VideoCodecFrame>,
    info: &FrameInfo,
) {
    let has_rate = info.format.info.fps().numer() > 0;
    if let Some(second) = second_field {
        // h265parse can give a field half of its length, so only timestamps vouch for the durations. The
        // frame lasts at least twice the time from its first field to its second.
        let is_timed = second.pts().is_some() || !has_rate;
        let stated = frame.duration().opt_add(second.duration());
        let field = second.pts().opt_checked_sub(frame.pts()).ok().flatten();
        let by_timestamps = field.filter(|it| !it.is_zero()).map(|it| it * 2);
        frame.set_duration(stated.filter(|_| is_timed).max(by_timestamps));
    }
    if frame.duration().is_none() {
        let assumed = (!has_rate && frame.pts().is_none()).then(|| info.format.duration(1));
        frame.set_duration(info.duration.filter(|_| has_rate).or(assumed));
    }
}
