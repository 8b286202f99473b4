//! Takes frames from every camera at a few moments, in a time that does not grow with the footage.

use std::time::Duration;

use glam::UVec2;
use gst::SeekFlags;
use gst::prelude::*;
use gst_app::AppSink;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::solver::{MOMENTS, picture_size};

use super::reader::{Reader, shown_size, time_of};
use super::{Input, Kind, at_once, common_span};

/// How long a live camera gets to settle its exposure.
pub const SETTLING: Duration = Duration::from_secs(1);
/// The time between the moments of inputs that cannot seek.
const STEP: Duration = Duration::from_millis(400);

/// The frames of one track.
pub struct Frames {
    pub name: String,
    /// The size at which a player shows the track. The frames may be smaller.
    pub size: UVec2,
    /// At least one, in NV12.
    pub samples: Vec<gst::Sample>,
}

/// Which frame of a recording stands for a moment.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    /// A key frame near it, which takes one frame to decode. That is enough for a rig that stands still.
    KeyFrame,
    Exact,
}

/// The frames of each track of each input. `offsets` puts the recordings on one timeline.
pub fn sample(inputs: &[Input], offsets: &[f64], precision: Precision) -> Result<Vec<Frames>> {
    let span = common_span(inputs, offsets)?;
    let can_seek = (inputs.iter()).all(|it| it.kind != Kind::Recording || it.is_seekable);
    let step = match can_seek {
        true => (span.end - span.start) / MOMENTS as f64,
        false => (STEP.as_secs_f64()).min((span.end - span.start) / MOMENTS as f64),
    };
    // Live cameras are opened first, so that they are then read at the same moments.
    let longest_side = |size| picture_size(size).max_element();
    let readers = at_once(inputs, |input| Reader::pictures(input, longest_side))?;
    let work = |((input, offset), reader): ((&Input, &f64), Reader)| {
        let times = (0..MOMENTS).map(|it| span.start + (it as f64 + 0.5) * step - offset);
        let sinks = reader.track_sinks(input)?;
        let moments = match input.kind {
            Kind::Still => Vec::from_iter(every(&sinks, |sink| reader.current(sink))?),
            Kind::Live => watch(&reader, &sinks)?,
            Kind::Recording if input.is_seekable => seek(&reader, &sinks, times, precision)?,
            Kind::Recording => read_on(&reader, &sinks, times)?,
        };
        let frames = (sinks.iter().enumerate()).map(|(track, sink)| {
            let samples = Vec::from_iter(moments.iter().map(|moment| moment[track].clone()));
            Some(Frames {
                name: match sinks.len() {
                    1 => input.name().into(),
                    _ => format!("{}, track {}", input.name(), track + 1),
                },
                size: upright_size(sink, samples.first()?)?,
                samples,
            })
        });
        (frames.collect::<Option<Vec<_>>>()).ok_or_else(|| reader.lacks_frames())
    };
    let frames = at_once(inputs.iter().zip(offsets).zip(readers), work)?;
    Ok(frames.into_iter().flatten().collect())
}

/// A frame of each track.
type Moment = Vec<gst::Sample>;

/// `None` if a track has ended.
fn every(
    sinks: &[AppSink],
    pull: impl Fn(&AppSink) -> Result<Option<gst::Sample>>,
) -> Result<Option<Moment>> {
    sinks
        .iter()
        .map(|sink| Ok(pull(sink)?.and_then(copied)))
        .collect()
}

/// The same in memory of its own, which holds neither a pool nor the GPU.
fn copied(sample: gst::Sample) -> Option<gst::Sample> {
    let (buffer, caps) = (sample.buffer()?.copy_deep().ok()?, sample.caps_owned()?);
    let copy = gst::Sample::builder().buffer(&buffer).caps(&caps);
    Some(copy.segment(sample.segment()?).build())
}

fn seek(
    reader: &Reader,
    sinks: &[AppSink],
    times: impl Iterator<Item = f64>,
    precision: Precision,
) -> Result<Vec<Moment>> {
    let current = || every(sinks, |sink| reader.current(sink));
    let first = current()?;
    let flags = match precision {
        Precision::KeyFrame => SeekFlags::KEY_UNIT | SeekFlags::SNAP_BEFORE,
        Precision::Exact => SeekFlags::ACCURATE,
    };
    // Positions in a transport stream do not start at 0.
    let segment = first.as_ref().and_then(|moment| moment[0].segment());
    let origin = segment.and_then(|it| it.downcast_ref::<gst::ClockTime>()?.time());
    // A file that is cut off ends, or fails, before its later moments.
    let at = |time: f64| {
        let position = origin.unwrap_or_default() + gst::ClockTime::from_seconds_f64(time.max(0.0));
        let has_moved = sinks[0]
            .seek_simple(flags | SeekFlags::FLUSH, position)
            .is_ok();
        has_moved.then(|| current().ok()?)?
    };
    let mut moments = Vec::from_iter(times.map_while(at));
    if moments.is_empty() {
        moments.extend(first);
    }
    Ok(moments)
}

fn read_on(
    reader: &Reader,
    sinks: &[AppSink],
    times: impl Iterator<Item = f64>,
) -> Result<Vec<Moment>> {
    reader.play();
    let (mut moments, mut last) = (Vec::new(), None);
    let mut times = times.peekable();
    while let Some(&time) = times.peek()
        && let Some(moment) = every(sinks, |sink| reader.next(sink))?
    {
        if time_of(&moment[0]).is_none_or(|it| it >= time) {
            times.next();
            moments.push(moment);
        } else {
            last = Some(moment);
        }
    }
    if moments.is_empty() {
        moments.extend(last);
    }
    Ok(moments)
}

fn watch(reader: &Reader, sinks: &[AppSink]) -> Result<Vec<Moment>> {
    sinks.iter().for_each(|sink| sink.set_max_buffers(1));
    let newest = |moment| {
        std::thread::sleep(if moment == 0 { SETTLING } else { STEP });
        every(sinks, |sink| reader.next(sink)).transpose()
    };
    (0..MOMENTS).map_while(newest).collect()
}

/// The size of the frames in front of the scaler, turned as `scaled` is.
fn upright_size(sink: &AppSink, scaled: &gst::Sample) -> Option<UVec2> {
    let scaler = sink.parent().and_downcast::<gst::Bin>()?.by_name("scale")?;
    let size = shown_size(&scaler.static_pad("sink")?.current_caps()?)?;
    let scaled = shown_size(&scaled.caps_owned()?)?;
    Some(match (size.x > size.y) == (scaled.x > scaled.y) {
        true => size,
        false => UVec2::new(size.y, size.x),
    })
}
