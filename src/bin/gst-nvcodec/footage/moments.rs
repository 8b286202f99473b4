//! Takes frames from every camera at a few moments, in a time that does not grow with the footage.

use std::time::Duration;

use glam::UVec2;
use gst::SeekFlags;
use gst::prelude::*;
use gst_app::AppSink;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::solver::{MOMENTS, picture_size};

use super::reader::{Reader, shown_size, time_of, time_segment};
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
    /// How often the moments are moved closer to the start, and how many of them are enough.
    const RETRIES: usize = 3;
    const ENOUGH: usize = 3;
    let span = common_span(inputs, offsets)?;
    let can_seek = (inputs.iter()).all(|it| it.kind != Kind::Recording || it.is_seekable);
    let mut step = match can_seek {
        true => (span.end - span.start) / MOMENTS as f64,
        false => (STEP.as_secs_f64()).min((span.end - span.start) / MOMENTS as f64),
    };
    let take = |step: f64| {
        let times = std::array::from_fn(|it| span.start + (it as f64 + 0.5) * step);
        sample_at(inputs, offsets, times, precision)
    };
    let mut frames = take(step)?;
    // A file that is cut off ends long before its header says.
    for _ in 0..RETRIES {
        let recordings = (inputs.iter().zip(&frames)).filter(|it| it.0.kind == Kind::Recording);
        let counts = recordings.map(|(_, tracks)| tracks[0].samples.len());
        let Some(count) = counts.min().filter(|&count| count < ENOUGH) else {
            break;
        };
        step *= count as f64 / (MOMENTS + 1) as f64;
        frames = take(step)?;
    }
    Ok(frames.into_iter().flatten().collect())
}

/// The middle of the frame that a recording has for each of `times` on the common timeline.
///
/// The times are first moved to frames of the slowest recording. One that fell between two frames could
/// otherwise give the earlier in one file and the later in another, as containers round times differently.
fn own_times(inputs: &[Input], offsets: &[f64], input: usize, times: Times) -> Times {
    let period = |it: usize| inputs[it].tracks[0].rate().map_or(0.0, f64::recip);
    let recordings = (0..inputs.len()).filter(|&it| inputs[it].kind == Kind::Recording);
    let slowest = recordings.max_by(|&a, &b| period(a).total_cmp(&period(b)));
    let slowest = slowest.unwrap_or(input);
    let nearest = |it: usize, time: f64| {
        inputs[it].nearest_frame(time - offsets[it], inputs[it].tracks[0].rate())
    };
    times
        .map(|time| nearest(input, nearest(slowest, time) + offsets[slowest]) + period(input) / 2.0)
}

/// The tracks of each input.
fn sample_at(
    inputs: &[Input],
    offsets: &[f64],
    times: Times,
    precision: Precision,
) -> Result<Vec<Vec<Frames>>> {
    // Live cameras are opened first, so that they are then read at the same moments.
    let longest_side = |size| picture_size(size).max_element();
    let readers = at_once(inputs, |input| Reader::pictures(input, longest_side))?;
    let work = |(number, reader): (usize, Reader)| {
        let (input, times) = (&inputs[number], own_times(inputs, offsets, number, times));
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
    at_once(readers.into_iter().enumerate(), work)
}

type Times = [f64; MOMENTS];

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
    times: Times,
    precision: Precision,
) -> Result<Vec<Moment>> {
    let current = || every(sinks, |sink| reader.current(sink));
    let first = current()?;
    let flags = match precision {
        Precision::KeyFrame => SeekFlags::KEY_UNIT | SeekFlags::SNAP_BEFORE,
        Precision::Exact => SeekFlags::ACCURATE,
    };
    // Positions in a transport stream do not start at 0.
    let segment = first.as_ref().and_then(|moment| time_segment(&moment[0]));
    let origin = segment.and_then(|it| Some(it.time()?.saturating_sub(it.base()?)));
    // A file that is cut off ends, or fails, before its later moments.
    let at = |time: f64| {
        let position = origin.unwrap_or_default() + gst::ClockTime::from_seconds_f64(time.max(0.0));
        let has_moved = sinks[0]
            .seek_simple(flags | SeekFlags::FLUSH, position)
            .is_ok();
        has_moved.then(|| current().ok()?)?
    };
    let mut moments = Vec::from_iter(times.into_iter().map_while(at));
    // The cut may have taken the last moment's frame, and left one that is shown after it.
    let is_late = |moment: &mut Moment| {
        let start = moment[0].buffer().and_then(|it| it.pts());
        let delay = time_segment(&moment[0]).and_then(|it| it.to_running_time(start));
        precision == Precision::Exact && delay > Some(gst::ClockTime::ZERO)
    };
    if moments.len() > 1 {
        moments.pop_if(is_late);
    }
    if moments.is_empty() {
        moments.extend(first);
    }
    Ok(moments)
}

fn read_on(reader: &Reader, sinks: &[AppSink], times: Times) -> Result<Vec<Moment>> {
    reader.play();
    let (mut moments, mut last) = (Vec::new(), None);
    let mut times = times.into_iter().peekable();
    while let Some(&time) = times.peek()
        && let Some(moment) = every(sinks, |sink| reader.next(sink))?
    {
        let length = moment[0].buffer().and_then(|it| it.duration());
        let end = time_of(&moment[0]).map(|it| it + length.unwrap_or_default().seconds_f64());
        if end.is_none_or(|end| end >= time) {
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
