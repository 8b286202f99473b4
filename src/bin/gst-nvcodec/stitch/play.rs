//! Plays a job's pipeline to its end, and tells the user how it goes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gst::prelude::*;
use gstnvcodec::command::driver::cuda::devices;
use gstnvcodec::command::error::{Error, Result};

use super::gaps::Gaps;
use super::job::Job;
use super::position::Output;
use super::progress::Status;
use crate::footage::ending::{self, SHORTFALL};
use crate::footage::{Input, Kind};
use crate::output::{self, error};
use crate::playback::{POLL, Progress, bus_error, watch_for_interrupt};

/// How long after a stop the sound may take to catch up with the video.
const SOUND_PATIENCE: Duration = Duration::from_secs(1);
/// How long after a failure the encoder may take to finish the file.
const FAILURE_PATIENCE: Duration = Duration::from_secs(60);
/// Until then the speed says nothing of the time that is left.
const WARM_UP: Duration = Duration::from_secs(1);

/// A file that can be played.
pub struct Outcome {
    pub summary: String,
    /// What ended it early.
    pub failure: Option<Error>,
}

/// `draft` is the file that the pipeline writes.
pub fn play(job: &Job, pipeline: &gst::Pipeline, draft: &Path) -> Result<Outcome> {
    let stitcher = pipeline.by_name("st").expect("the line has one");
    let (written, gaps) = (Output::watch(pipeline), Gaps::watch(job, &stitcher));
    let interrupted = watch_for_interrupt(Some(draft.into()))?;
    let played = play_to_end(job, pipeline, &written, &interrupted);
    let is_interrupted = interrupted.load(Relaxed);
    let caps = stitcher
        .static_pad("src")
        .and_then(|pad| pad.current_caps());
    let undecoded = job.sound.filter(|_| written.lacks_sound_format());
    pipeline.set_state(gst::State::Null).ok();
    let (Ending { failure, short }, position) = (played?, written.position());
    let Some(size) = caps
        .and_then(|caps| crate::footage::reader::shown_size(&caps))
        .filter(|_| position.frames > 0)
    else {
        return Err(failure.unwrap_or_else(|| match short.map(Input::name) {
            Some(name) => error!(Corrupt, "{name} has no picture in the time that the cameras share; it may be damaged or cut off"),
            None => error!(Flushing, "stopped before the first frame, so nothing is written"),
        }));
    };
    if undecoded.is_some() && is_interrupted {
        return Err(error!(
            Flushing,
            "stopped before the first sound, so nothing is written"
        ));
    }
    if let Some(sound) = undecoded {
        let name = job.inputs[sound.input].name();
        return Err(failure.unwrap_or_else(|| error!(
            Corrupt,
            "GStreamer cannot read the sound of {name}, so nothing is written; convert it with `ffmpeg -i IN -c:v copy -c:a aac OUT`"
        )));
    }
    // Such a canvas may be cropped after the stitcher.
    let size = job.canvas.map_or(size, |it| it.size());
    let mut summary = format!("{}x{}", size.x, size.y);
    if job.format.is_video() {
        summary += &format!(", {} frames, {:.1} s", position.frames, position.seconds());
        summary += if position.has_sound {
            ", with sound"
        } else {
            ", no sound"
        };
        summary += if job.sphere.is_some() {
            ", 360 degrees"
        } else {
            ""
        };
        gaps.warn(job, position.seconds());
        if !is_interrupted && failure.is_none() {
            warn_of_early_end(job, short, position.seconds());
        }
    }
    Ok(Outcome { summary, failure })
}

/// The stitcher names no `short` input if all end together.
fn warn_of_early_end(job: &Job, short: Option<&Input>, seconds: f64) {
    let is_suspect = |it: &Input| {
        it.kind == Kind::Recording && short.is_none_or(|short| std::ptr::eq(short, it))
    };
    let suspects = job
        .inputs
        .iter()
        .zip(&job.skips)
        .filter(|it| is_suspect(it.0));
    let is_early = job.stated_length > Some(seconds + SHORTFALL);
    let fault = |(input, skip): (&Input, &f64)| {
        let time = skip + seconds;
        ending::avi_fault(input, time).or_else(|| is_early.then(|| ending::fault(input, time))?)
    };
    for fault in suspects.filter_map(fault) {
        output::warn(format_args!("{fault}. The panorama ends there too"));
    }
}

/// How a pipeline came to the end of its file.
struct Ending<'a> {
    /// The failure of an input, after which the file could still be finished.
    failure: Option<Error>,
    /// The input whose end is the output's.
    short: Option<&'a Input>,
}

fn play_to_end<'a>(
    job: &Job<'a>,
    pipeline: &gst::Pipeline,
    written: &Output,
    interrupted: &AtomicBool,
) -> Result<Ending<'a>> {
    let bus = pipeline.bus().expect("a pipeline has a bus");
    let status = Status::watch(job, pipeline);
    let refused = pipeline.set_state(gst::State::Playing).is_err();
    let (mut progress, mut warned) = (Progress::new(), BTreeSet::new());
    let (mut failure, mut short, mut stopped) = (None, None, None);
    let mut has_stopped_sound = false;
    loop {
        match bus.timed_pop(POLL).as_ref().map(|message| message.view()) {
            Some(gst::MessageView::Eos(_)) => return Ok(Ending { failure, short }),
            Some(gst::MessageView::Element(message)) if stopped.is_none() => {
                let input = |change| changed_input(job, message.structure()?, change);
                short = short.or(input("ended"));
                if let Some(name) = input("stalled").map(Input::name) {
                    progress.clear();
                    output::warn(format_args!(
                        "{name} sends no frames, so its part is filled in or black until it does"
                    ));
                }
            }
            Some(gst::MessageView::Error(message)) => {
                let input = input_of(job, message);
                let error = bus_error(message);
                let error = failure.take().unwrap_or_else(|| match input {
                    Some(name) => error.context(format_args!("cannot read all of {name}")),
                    None => error,
                });
                if is_from(message, &["encoder", "mux", "file"]) || written.position().frames == 0 {
                    return Err(error);
                }
                failure = Some(error);
            }
            Some(gst::MessageView::Warning(message)) => {
                if let Some(text) =
                    worth_telling(job, message).filter(|it| warned.insert(it.clone()))
                {
                    progress.clear();
                    output::warn(text);
                }
            }
            Some(gst::MessageView::Latency(_)) => drop(pipeline.recalculate_latency()),
            None if refused => return Err(error!(Device, "the pipeline does not start")),
            _ => {}
        }
        if stopped.is_none() && (failure.is_some() || interrupted.load(Relaxed)) {
            stopped = Some(Instant::now());
            written.stop();
            if written.position().frames == 0 {
                return Ok(Ending { failure, short });
            }
        }
        let waited = stopped.map_or(Duration::ZERO, |it| it.elapsed());
        if waited > SOUND_PATIENCE && !std::mem::replace(&mut has_stopped_sound, true) {
            written.stop_sound();
        }
        if let Some(failure) = failure.take_if(|_| waited > FAILURE_PATIENCE) {
            return Err(failure);
        }
        if job.format.is_video() && written.position().frames > 0 && progress.elapsed() > WARM_UP {
            progress.show(|elapsed| match stopped {
                Some(_) => "Finishing the file".into(),
                None => status.line(written.position(), elapsed),
            });
        }
    }
}

/// The input to which this `change` has happened, if that is what the stitcher's `message` tells.
fn changed_input<'a>(
    job: &Job<'a>,
    message: &gst::StructureRef,
    change: &str,
) -> Option<&'a Input> {
    let tells = message.has_name("videostitcher-camera") && message.get("change") == Ok(change);
    let pad = message.get::<&str>("pad").ok().filter(|_| tells)?;
    let number = pad.strip_prefix("sink_")?.parse().ok()?;
    job.inputs.get(job.pads().nth(number)?)
}

/// An element's name may go on after an underscore.
fn is_from(message: &gst::MessageRef, names: &[&str]) -> bool {
    let mut ancestors = std::iter::successors(message.src().cloned(), |it| it.parent());
    ancestors.any(|it| (it.name().split('_').next()).is_some_and(|stem| names.contains(&stem)))
}

/// The name of the input whose demuxer or decoder posted the message.
fn input_of<'a>(job: &'a Job, message: &gst::MessageRef) -> Option<&'a str> {
    let mut inputs = job.inputs.iter().enumerate();
    let (_, input) = inputs.find(|(number, _)| is_from(message, &[&format!("in{number}")]))?;
    Some(input.name())
}

/// The text of a warning, unless it is about something that the user neither chose nor needs.
fn worth_telling(job: &Job, message: &gst::message::Warning) -> Option<String> {
    let warning = message.error();
    let is_tuning = is_from(message, &["encoder"]) && warning.matches(gst::LibraryError::Settings);
    // Cameras add tracks of telemetry, for which there is no decoder.
    if is_tuning || warning.matches(gst::StreamError::CodecNotFound) {
        return None;
    }
    Some(
        match (warning.message().split_once(": "), input_of(job, message)) {
            // Without a GPU every element has the same reason, in words of its own. That is worth one line.
            (Some((_, reason)), _)
                if warning.matches(gst::LibraryError::Init) && devices().is_err() =>
            {
                format!("Running on the CPU: {reason}")
            }
            (Some(("CONTINUITY", _)), Some(name)) => {
                format!("{name} has lost packets, so some of its pictures or sound may be damaged")
            }
            // A decoder's own words name properties, for which the command has no flags.
            (_, Some(name)) if warning.matches(gst::StreamError::Decode) => {
                format!(
                    "{name} is damaged in places, so some of its pictures or sound are wrong or left out"
                )
            }
            (_, Some(name)) => format!("{name}: {warning}"),
            _ => warning.to_string(),
        },
    )
}
