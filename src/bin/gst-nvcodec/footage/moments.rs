//! Takes frames from every camera at a few moments, in a time that does not grow with the footage.

use std::time::Duration;

use glam::UVec2;
use gst::SeekFlags;
use gst::prelude::*;
use gst_app::AppSink;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::solver::{MOMENTS, picture_size};

use super::reader::{Reader, end_of, shown_size, time_of, time_segment};
use super::{Input, Kind, at_once, common_span};

/// How long a live camera gets to settle its exposure.
pub const SETTLING: Duration = Duration::from_secs(1);
/// The time between the moments of inputs that cannot seek.
const STEP: Duration = Duration::from_millis(400);
/// The seconds before a moment to which a seek goes, until it lands early enough. A demuxer goes to a key frame of
/// one track, and another track then begins only with its own next one.
const LEADS: [f64; 3] = [0.0, 2.0, 10.0];

/// The frames of one track.
pub struct Frames {
    pub name: String,
    /// The size at which a player shows the track. The frames may be smaller.
    pub size: UVec2,
    /// At least one, in NV12.
    pub samples: Vec<gst::Sample>,
    /// The moments for which the input has only a damaged frame, or one of a later time.
    spoilt: Vec<usize>,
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
    let mut frames = Vec::from_iter(frames.into_iter().flatten());
    keep_shared_moments(&mut frames);
    Ok(frames)
}

/// Keeps the moments that all tracks have, and of those the intact ones if there are any. A file that is cut off
/// lacks the last, and a still stands for all.
fn keep_shared_moments(frames: &mut [Frames]) {
    let mut videos = Vec::from_iter(frames.iter_mut().filter(|it| it.samples.len() > 1));
    let fewest = videos.iter().map(|it| it.samples.len()).min().unwrap_or(0);
    let is_intact = |moment: &usize| videos.iter().all(|it| !it.spoilt.contains(moment));
    let mut kept = Vec::from_iter((0..fewest).filter(is_intact));
    if kept.is_empty() {
        kept.extend(0..fewest);
    }
    for video in &mut videos {
        video.samples = Vec::from_iter(kept.iter().map(|&it| video.samples[it].clone()));
    }
}

/// The middle of the frame that a recording has for each of `times` on the common timeline.
///
/// The times are first moved to frames of the slowest recording. One that fell between two frames could
/// otherwise give the earlier in one file and the later in another, as containers round times differently.
fn own_times(inputs: &[Input], offsets: &[f64], input: usize, times: Times) -> Times {
    let period = |it: usize| inputs[it].tracks[0].period();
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
        let tracks = Tracks {
            reader: &reader,
            sinks: &sinks,
            period: input.tracks[0].period(),
        };
        let moments = match input.kind {
            Kind::Still => Vec::from_iter(tracks.current()?.and_then(Taken::of)),
            Kind::Live => tracks.watch()?,
            Kind::Recording if input.is_seekable => tracks.seek(times, precision)?,
            Kind::Recording => tracks.read_on(times)?,
        };
        let frames = (sinks.iter().enumerate()).map(|(track, sink)| {
            let samples = Vec::from_iter(moments.iter().map(|it| it.moment[track].clone()));
            Some(Frames {
                name: match sinks.len() {
                    1 => input.name().into(),
                    _ => format!("{}, track {}", input.name(), track + 1),
                },
                size: upright_size(sink, samples.first()?)?,
                samples,
                spoilt: Vec::from_iter((0..moments.len()).filter(|&it| moments[it].is_spoilt)),
            })
        });
        (frames.collect::<Option<Vec<_>>>()).ok_or_else(|| reader.lacks_frames())
    };
    at_once(readers.into_iter().enumerate(), work)
}

type Times = [f64; MOMENTS];

/// A frame of each track.
type Moment = Vec<gst::Sample>;

/// A moment in memory of its own, which holds neither a pool nor the GPU.
struct Taken {
    moment: Moment,
    is_spoilt: bool,
}

impl Taken {
    fn of(moment: Moment) -> Option<Self> {
        Self::at(moment, f64::INFINITY)
    }

    /// For frames that are wanted at this running time. Those after a gap or a cut come later.
    fn at(moment: Moment, time: f64) -> Option<Self> {
        let copy = |sample: &gst::Sample| {
            let (buffer, caps) = (sample.buffer()?.copy_deep().ok()?, sample.caps_owned()?);
            Some(gst::Sample::builder().buffer(&buffer).caps(&caps).build())
        };
        let mut flags = moment.iter().filter_map(|it| Some(it.buffer()?.flags()));
        Some(Self {
            is_spoilt: flags.any(|it| it.contains(gst::BufferFlags::CORRUPTED))
                || is_after(&moment, time),
            moment: moment.iter().map(copy).collect::<Option<_>>()?,
        })
    }
}

fn is_after(moment: &Moment, time: f64) -> bool {
    moment.iter().any(|it| time_of(it) > Some(time))
}

/// The tracks of one input, as they are read. A moment is `None` once one of them has ended.
struct Tracks<'a> {
    reader: &'a Reader,
    sinks: &'a [AppSink],
    /// The least seconds that a frame lasts, whatever it says.
    period: f64,
}

impl Tracks<'_> {
    fn current(&self) -> Result<Option<Moment>> {
        (self.sinks.iter().map(|it| self.reader.current(it))).collect()
    }

    fn next(&self) -> Result<Option<Moment>> {
        self.sinks.iter().map(|it| self.reader.next(it)).collect()
    }

    /// Reads on from `moment` to the frames at this running time. It returns whether the tracks last that long.
    fn advance(&self, moment: &mut Moment, time: f64) -> Result<bool> {
        let end = |frame: &gst::Sample| end_of(frame, self.period).unwrap_or(time);
        // The tracks share a demuxer, so none may get far ahead.
        loop {
            let ends = moment.iter().map(end).enumerate();
            let Some((track, _)) = ends
                .filter(|it| it.1 < time)
                .min_by(|a, b| a.1.total_cmp(&b.1))
            else {
                return Ok(true);
            };
            match self.reader.next(&self.sinks[track])? {
                Some(frame) => moment[track] = frame,
                None => return Ok(false),
            }
        }
    }

    fn seek(&self, times: Times, precision: Precision) -> Result<Vec<Taken>> {
        let first = self.current()?;
        // Positions in a transport stream do not start at 0.
        let segment = first.as_ref().and_then(|moment| time_segment(&moment[0]));
        let origin = segment.and_then(|it| Some(it.time()?.saturating_sub(it.base()?)));
        let (origin, first) = (origin.unwrap_or_default(), first.and_then(Taken::of));
        // A file that is cut off ends, or fails, before its later moments.
        let mut moments = match precision {
            Precision::KeyFrame => self.key_frames(origin, times),
            Precision::Exact => self.exact_frames(origin, times),
        };
        if moments.is_empty() {
            moments.extend(first);
        }
        Ok(moments)
    }

    fn go_to(&self, origin: gst::ClockTime, time: f64, flags: SeekFlags) -> Option<()> {
        let position = origin + gst::ClockTime::from_seconds_f64(time.max(0.0));
        (self.sinks[0].seek_simple(flags | SeekFlags::FLUSH, position)).ok()
    }

    fn key_frames(&self, origin: gst::ClockTime, times: Times) -> Vec<Taken> {
        let at = |time| {
            self.go_to(origin, time, SeekFlags::KEY_UNIT | SeekFlags::SNAP_BEFORE)?;
            Taken::of(self.current().ok()??)
        };
        times.into_iter().map_while(at).collect()
    }

    fn exact_frames(&self, origin: gst::ClockTime, times: Times) -> Vec<Taken> {
        self.reader.play_through_seeks();
        let at = |time: f64| {
            let mut late = None;
            for lead in LEADS.map(|it| it.min(time.max(0.0))) {
                self.go_to(origin, time - lead, SeekFlags::ACCURATE)?;
                let mut moment = self.next().ok()??;
                if !is_after(&moment, lead) {
                    self.advance(&mut moment, lead).ok()?.then_some(())?;
                    return Taken::at(moment, lead);
                }
                late = Taken::at(moment, lead);
            }
            // The time lies in a long gap, and the moments after it may be intact.
            late
        };
        times.into_iter().map_while(at).collect()
    }

    fn read_on(&self, times: Times) -> Result<Vec<Taken>> {
        self.reader.play();
        let Some(mut moment) = self.next()? else {
            return Ok(Vec::new());
        };
        let mut moments = Vec::new();
        for time in times {
            // If the input ends before the first time, its last frames stand in.
            if self.advance(&mut moment, time)? || moments.is_empty() {
                moments.extend(Taken::at(moment.clone(), time));
            }
        }
        Ok(moments)
    }

    fn watch(&self) -> Result<Vec<Taken>> {
        self.sinks.iter().for_each(|sink| sink.set_max_buffers(1));
        let newest = |moment| {
            std::thread::sleep(if moment == 0 { SETTLING } else { STEP });
            self.next().map(|it| Taken::of(it?)).transpose()
        };
        (0..MOMENTS).map_while(newest).collect()
    }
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
