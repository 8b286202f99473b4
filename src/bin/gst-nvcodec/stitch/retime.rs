//! Corrects the times that a demuxer or a parser gives a track's frames.

use gst::prelude::*;
use gst::{ClockTime, FormattedSegment, PadProbeData, PadProbeReturn, PadProbeType};

use super::job::Job;

pub fn correct(job: &Job, stitcher: &gst::Element) {
    let tracks = job.inputs.iter().flat_map(|input| &input.tracks);
    for (number, track) in tracks.enumerate() {
        let pad = stitcher.static_pad(&format!("sink_{number}"));
        // Upstream of the stitcher's pad, whose own probes would see the frames first.
        let pad = pad.and_then(|it| it.peer()).expect("the line links it");
        if let Some(rate) = track.rate().filter(|_| track.has_short_frames) {
            lengthen_frames(&pad, rate);
        }
        if let Some(restart) = track.restart.clone() {
            begin_with(&pad, restart);
        }
    }
}

/// A parser that takes the encoder's clock for the frame rate makes each frame last one tick.
fn lengthen_frames(pad: &gst::Pad, rate: f64) {
    let period = ClockTime::from_seconds_f64(rate.recip());
    pad.add_probe(PadProbeType::BUFFER, move |_, info| {
        if let Some(frame) = info
            .buffer_mut()
            .filter(|it| it.duration() < Some(period / 2))
        {
            frame.make_mut().set_duration(period);
        }
        PadProbeReturn::Ok
    });
}

/// Puts `restart` in place of the segments that come before it.
fn begin_with(pad: &gst::Pad, restart: FormattedSegment<ClockTime>) {
    pad.add_probe(PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
        if let Some(PadProbeData::Event(event)) = &mut info.data
            && let gst::EventView::Segment(given) = event.view()
        {
            if given.segment().start() == restart.start().into() {
                return PadProbeReturn::Remove;
            }
            let right = gst::event::Segment::builder(&restart);
            *event = right.seqnum(event.seqnum()).build();
        }
        PadProbeReturn::Ok
    });
}
