//! The line that says how far the stitching is, and how long it will go on.

use std::sync::Arc;
use std::time::Duration;

use gst::format::Bytes;
use gst::prelude::*;
use gst::{PadProbeReturn, PadProbeType};
use parking_lot::Mutex;

use super::job::Job;
use super::position::Position;
use crate::footage::Kind;
use crate::output;

/// A recording that states no length. That is estimated from the share of its bytes that has been read.
#[derive(Default)]
struct Reading {
    skip: f64,
    /// Where in the file the latest block begins, from 0 to 1.
    share: f64,
    /// The seconds that the demuxer had given when it asked for that block, and so had found before it.
    demuxed: Option<f64>,
    /// The first and last PTS that the demuxer has given. It may be many megabytes ahead of the stitching.
    times: Option<(gst::ClockTime, gst::ClockTime)>,
}

pub struct Status {
    stated_length: Option<f64>,
    readings: Vec<Arc<Mutex<Reading>>>,
}

impl Status {
    pub fn watch(job: &Job, pipeline: &gst::Pipeline) -> Self {
        let inputs = job.inputs.iter().enumerate();
        let unknown = inputs.filter(|(_, it)| it.kind == Kind::Recording && it.end.is_none());
        let reading = |(number, _)| {
            let uridecodebin = pipeline.by_name(&format!("in{number}"));
            Reading::follow(&uridecodebin.expect("the line has one"), job.skips[number])
        };
        Self {
            stated_length: job.stated_length,
            readings: unknown.map(reading).collect(),
        }
    }

    pub fn line(&self, position: Position, elapsed: Duration) -> String {
        let (done, elapsed) = (position.seconds(), elapsed.as_secs_f64());
        let speed = format!("{:.0} fps", position.frames as f64 / elapsed);
        let estimates = self.readings.iter().map(|it| it.lock().length(done));
        let lengths = estimates
            .filter(|it| it.is_finite())
            .chain(self.stated_length);
        let Some(length) = lengths.reduce(f64::min) else {
            return format!("{}, {speed}; Ctrl-C ends the video", clock(done));
        };
        let about = if Some(length) == self.stated_length {
            ""
        } else {
            "about "
        };
        let length = length.max(done);
        format!(
            "{}, {} of {about}{}, {speed}, {} left",
            output::percent(done / length),
            clock(done),
            clock(length),
            clock((length - done) * elapsed / done)
        )
    }
}

impl Reading {
    fn follow(uridecodebin: &gst::Element, skip: f64) -> Arc<Mutex<Self>> {
        let reading = Arc::new(Mutex::new(Self {
            skip,
            ..Self::default()
        }));
        let (by_source, by_demuxer) = (reading.clone(), reading.clone());
        uridecodebin.connect("source-setup", false, move |values| {
            let source: gst::Element = values[1].get().expect("the signal has the source");
            follow_bytes(&source.static_pad("src")?, by_source.clone());
            None
        });
        let bin = uridecodebin.downcast_ref::<gst::Bin>().expect("it is one");
        bin.connect_deep_element_added(move |_, _, element| {
            if (element.factory()).is_some_and(|it| it.name() == "multiqueue") {
                let reading = by_demuxer.clone();
                element.connect_pad_added(move |_, pad| follow_times(pad, reading.clone()));
            }
        });
        reading
    }

    /// The seconds that it gives to the video, of which `done` are stitched. They are not finite while unknown.
    fn length(&self, done: f64) -> f64 {
        let read = match self.times {
            Some(_) => self.demuxed.unwrap_or(f64::INFINITY),
            // A bare stream has no demuxer. What is read ahead of the stitching makes its first estimates too short.
            None => self.skip + done,
        };
        read / self.share - self.skip
    }

    fn begin_block(&mut self, share: f64) {
        let span = (self.times).map(|(first, last)| (last - first).seconds_f64());
        (self.share, self.demuxed) = (share, span.filter(|&it| it > 0.0));
    }
}

fn follow_bytes(pad: &gst::Pad, reading: Arc<Mutex<Reading>>) {
    let size = Mutex::new(None);
    pad.add_probe(PadProbeType::BUFFER, move |pad, info| {
        let mut size = size.lock();
        *size = size.or_else(|| pad.query_duration::<Bytes>());
        if let Some((buffer, size)) = info.buffer().zip(*size) {
            (reading.lock()).begin_block(buffer.offset() as f64 / *size as f64);
        }
        PadProbeReturn::Ok
    });
}

fn follow_times(pad: &gst::Pad, reading: Arc<Mutex<Reading>>) {
    pad.add_probe(PadProbeType::BUFFER, move |_, info| {
        if let Some(time) = info.buffer().and_then(|it| it.pts()) {
            let times = &mut reading.lock().times;
            let (first, last) = times.unwrap_or((time, time));
            *times = Some((first.min(time), last.max(time)));
        }
        PadProbeReturn::Ok
    });
}

fn clock(seconds: f64) -> String {
    match seconds.round() as u64 {
        all @ ..3600 => format!("{}:{:02}", all / 60, all % 60),
        all => format!("{}:{:02}:{:02}", all / 3600, all / 60 % 60, all % 60),
    }
}
