//! `gst-nvcodec profile`: runs a pipeline under the tracer, and reports on the trace.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gst::prelude::*;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::output_file::{Draft, is_same_file};
use gstnvcodec::command::trace::trace_file;

use crate::output::error;
use crate::playback::{POLL, Progress, bus_error, seconds, watch_for_interrupt};
use crate::{plugin, report};

/// Runs a gst-launch pipeline, and says where its time went
///
/// Ctrl-C ends the stream cleanly and reports on what ran. A second Ctrl-C quits at once.
#[derive(clap::Args)]
#[command(after_help = "Example:
  gst-nvcodec profile --html run.html -- filesrc location=in.mp4 ! qtdemux ! h264parse ! nvh264dec ! fakesink")]
pub struct Arguments {
    /// Keep the trace in FILE, for Perfetto or `gst-nvcodec report`
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// End the stream after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,
    #[command(flatten)]
    options: report::ReportOptions,
    /// The pipeline, as gst-launch-1.0 takes it or as one quoted string
    #[arg(required = true, trailing_var_arg = true)]
    pipeline: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    if std::env::var("GST_TRACERS").is_ok_and(|tracers| tracers.contains("nvtrace")) {
        return Err(error!(
            Settings,
            "profile starts nvtrace itself; take it out of GST_TRACERS"
        ));
    }
    plugin::init_gstreamer()?;
    let factory = plugin::load()?;
    let pipeline = parse(&arguments.pipeline)?;
    let kept = arguments.trace.as_deref();
    for output in kept.into_iter().chain(arguments.options.page_name()) {
        check_unused(&pipeline, output)?;
    }
    let writer = arguments.options.prepare(kept)?;
    // Without `--trace`, the trace goes to a draft for /dev/null: a temporary file that is never
    // committed.
    let name = kept.unwrap_or(Path::new("/dev/null"));
    let file = trace_file(name)?;
    // A new file is written directly, so that it survives a crash. An existing one is replaced at the
    // end.
    let draft = (!file.is_new()).then(|| file.draft()).transpose()?;
    let path = draft.as_ref().map_or(name, Draft::path);
    let tracer = start_tracer(&factory, path)?;

    let outcome = play(&pipeline, &tracer, arguments.duration);
    // The tracer completes its file as the pipeline stops.
    pipeline.set_state(gst::State::Null).ok();
    outcome.and_then(|()| check_tracer(&tracer))?;
    let summary = writer.read(path, &arguments.pipeline.join(" "))?;
    if let Some(draft) = draft.filter(|_| kept.is_some()) {
        draft.commit()?;
    }
    writer.print(&summary)
}

/// Refuses an output that an element of the pipeline reads or writes.
fn check_unused(pipeline: &gst::Element, output: &Path) -> Result<()> {
    let file_of = |element: &gst::Element| {
        let text = |name| {
            let is_text = element.has_property_with_type(name, String::static_type());
            is_text.then(|| element.property::<Option<String>>(name))?
        };
        let from_uri = || Some(glib::filename_from_uri(&text("uri")?).ok()?.0);
        text("location").map(PathBuf::from).or_else(from_uri)
    };
    let bin = pipeline
        .downcast_ref::<gst::Bin>()
        .expect("a pipeline is a bin");
    let elements = bin.iterate_recurse().into_iter().flatten();
    for element in elements.chain([pipeline.clone()]) {
        if file_of(&element).is_some_and(|file| is_same_file(&file, output)) {
            return Err(error!(
                Settings,
                "{} is a file that {} uses; give the output another name",
                output.display(),
                element.name()
            ));
        }
    }
    Ok(())
}

fn start_tracer(factory: &gst::TracerFactory, path: &Path) -> Result<glib::Object> {
    let file = path.to_str().filter(|file| !file.contains("%p"));
    let file = file.ok_or_else(|| {
        error!(
            NotFound,
            "cannot write a trace to {}: the name must be UTF-8, with no %p",
            path.display()
        )
    })?;
    // The command reports the tracer's failure itself.
    glib::log_set_handler(
        Some("nvtrace"),
        glib::LogLevels::LEVEL_WARNING,
        false,
        false,
        |_, _, _| (),
    );
    let builder = glib::Object::builder_with_type(factory.tracer_type());
    let tracer = builder.property("file", file).build();
    if !tracer.has_property("error") {
        return Err(plugin::too_old());
    }
    check_tracer(&tracer).map(|()| tracer)
}

fn check_tracer(tracer: &glib::Object) -> Result<()> {
    match tracer.property::<Option<String>>("error") {
        Some(cause) => Err(error!(Device, "the trace is incomplete: {cause}")),
        None => Ok(()),
    }
}

fn parse(words: &[String]) -> Result<gst::Element> {
    let flags = gst::ParseFlags::FATAL_ERRORS | gst::ParseFlags::PLACE_IN_BIN;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let parsed = match words[..] {
        [line] => gst::parse::launch_full(line, None, flags),
        _ => gst::parse::launchv_full(&words, None, flags),
    };
    let parsed = parsed.map_err(|cause| error!(Settings, "the pipeline is not valid: {cause}"))?;
    if parsed.is::<gst::Pipeline>() {
        return Ok(parsed);
    }
    let pipeline = gst::Pipeline::new();
    pipeline
        .add(&parsed)
        .expect("a new pipeline takes any element");
    Ok(pipeline.upcast())
}

fn play(pipeline: &gst::Element, tracer: &glib::Object, limit: Option<Duration>) -> Result<()> {
    let interrupted = watch_for_interrupt(None)?;
    let bus = pipeline.bus().expect("a pipeline has a bus");
    let refused = pipeline.set_state(gst::State::Playing).is_err();
    let mut progress = Progress::new();
    let mut ending = false;
    loop {
        match bus.timed_pop(POLL).as_ref().map(|message| message.view()) {
            Some(gst::MessageView::Eos(_)) => return Ok(()),
            Some(gst::MessageView::Error(failure)) => return Err(bus_error(failure)),
            Some(gst::MessageView::Latency(_)) => {
                pipeline
                    .downcast_ref::<gst::Bin>()
                    .map(|bin| bin.recalculate_latency());
            }
            None if refused => return Err(error!(Device, "the pipeline does not start")),
            _ => {}
        }
        check_tracer(tracer)?;
        progress.show(|elapsed| status(pipeline, elapsed));
        let overdue = limit.is_some_and(|limit| progress.elapsed() >= limit);
        if !ending && (overdue || interrupted.load(Relaxed)) {
            // A pipeline that is still waiting for its first buffer may never pass an EOS on.
            if pipeline.current_state() != gst::State::Playing {
                return Ok(());
            }
            pipeline.send_event(gst::event::Eos::new());
            ending = true;
        }
    }
}

fn status(pipeline: &gst::Element, elapsed: Duration) -> String {
    let mut line = format!("Running for {:.1} s", elapsed.as_secs_f64());
    if let Some(position) = pipeline.query_position::<gst::ClockTime>() {
        line += &format!(", at {position:.1}");
        if let Some(duration) = pipeline.query_duration::<gst::ClockTime>() {
            line += &format!(" of {duration:.1}");
        }
    }
    line
}
