//! Running a pipeline to its end and looking at what came out.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gst::prelude::*;

use super::skip;

pub const CUDA: &str = "video/x-raw(memory:CUDAMemory)";
pub const GL: &str = "video/x-raw(memory:GLMemory)";

/// Skips the case unless every one of these elements is installed.
pub fn need_elements(names: &[&str]) {
    for name in names {
        if gst::ElementFactory::find(name).is_none() {
            skip(format_args!("the element {name} is not installed"));
        }
    }
}

/// Parses a description of two or more elements in gst-launch's syntax.
#[track_caller]
pub fn launch(description: &str) -> gst::Pipeline {
    match gst::parse::launch_full(description, None, gst::ParseFlags::FATAL_ERRORS) {
        Ok(pipeline) => pipeline.downcast().unwrap(),
        Err(error) => panic!("{error}: {description}"),
    }
}

/// Goes to READY, and starts the decodebin3 in each uridecodebin3. GStreamer 1.22 starts that after
/// the source, and loses the stream if the source is quick.
pub fn prepare(element: &impl IsA<gst::Element>) {
    // A failure here is posted, and comes again at the next change of state.
    if element.current_state() != gst::State::Null || element.set_state(gst::State::Ready).is_err()
    {
        return;
    }
    let is_a = |it: &gst::Element, name| it.factory().is_some_and(|it| it.name() == name);
    let bin = element.upcast_ref().downcast_ref::<gst::Bin>();
    for inner in bin.iter().flat_map(|bin| bin.iterate_recurse()).flatten() {
        let parent: gst::Element = inner.parent().and_downcast().unwrap();
        if is_a(&inner, "decodebin3") && is_a(&parent, "uridecodebin3") && !parent.is_locked_state()
        {
            inner.set_state(gst::State::Paused).unwrap();
        }
    }
}

pub fn active_backend(element: &gst::Element) -> String {
    let backend = element.property_value("active-backend");
    backend.serialize().unwrap().into()
}

/// Answers the allocation queries that reach `pad` with a pool of at most `most` buffers.
pub fn offer_pool(pad: &gst::Pad, pool: &gst::BufferPool, most: u32) {
    let pool = pool.clone();
    pad.add_probe(gst::PadProbeType::QUERY_DOWNSTREAM, move |_, info| {
        let gst::QueryViewMut::Allocation(query) = info.query_mut().unwrap().view_mut() else {
            return gst::PadProbeReturn::Ok;
        };
        query.add_allocation_pool(Some(&pool), 0, 0, most);
        gst::PadProbeReturn::Handled
    });
}

/// Whether a condition becomes true within a few seconds. A GStreamer thread can briefly hold the last
/// reference to a stopped pipeline, so its resources are not always freed at once.
pub fn soon(mut is_true: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_true() {
        if start.elapsed() > Duration::from_secs(5) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// A pipeline that has reached EOS or an error. It keeps its state until this is dropped.
pub struct Outcome {
    pub pipeline: gst::Pipeline,
    /// What reached the appsink named `sink`, if there is one, with the buffers as they arrived.
    pub samples: Vec<gst::Sample>,
    pub messages: Vec<gst::Message>,
}

/// Plays a description to EOS, and fails on an error.
#[track_caller]
pub fn run(description: &str) -> Outcome {
    let outcome = run_pipeline(&launch(description));
    if let Some(error) = outcome.error() {
        panic!("{error}\nin: {description}");
    }
    outcome
}

/// Plays a pipeline until EOS or the first error.
pub fn run_pipeline(pipeline: &gst::Pipeline) -> Outcome {
    let samples = Arc::new(Mutex::new(Vec::new()));
    if let Some(sink) = pipeline.by_name("sink").and_downcast::<gst_app::AppSink>() {
        let samples = Arc::clone(&samples);
        let collect = move |sink: &gst_app::AppSink| {
            let sample = sink.pull_sample().map_err(|_| gst::FlowError::Flushing)?;
            samples.lock().unwrap().push(sample);
            Ok(gst::FlowSuccess::Ok)
        };
        sink.set_sync(false);
        let callbacks = gst_app::AppSinkCallbacks::builder().new_sample(collect);
        sink.set_callbacks(callbacks.build());
    }
    prepare(pipeline);
    let patience = match pipeline.set_state(gst::State::Playing) {
        Ok(_) => gst::ClockTime::NONE,
        Err(_) => Some(gst::ClockTime::SECOND),
    };
    let mut messages = Vec::new();
    for message in pipeline.bus().unwrap().iter_timed(patience) {
        let last = [gst::MessageType::Eos, gst::MessageType::Error].contains(&message.type_());
        messages.push(message);
        if last {
            let samples = std::mem::take(&mut *samples.lock().unwrap());
            let pipeline = pipeline.clone();
            return Outcome {
                pipeline,
                samples,
                messages,
            };
        }
    }
    panic!("the pipeline failed to start and posted no error");
}

impl Outcome {
    #[track_caller]
    pub fn element(&self, name: &str) -> gst::Element {
        self.pipeline
            .by_name(name)
            .expect("no element has that name")
    }

    /// The text and the debug detail of the error that ended the run.
    pub fn error(&self) -> Option<String> {
        let gst::MessageView::Error(error) = self.messages.last()?.view() else {
            return None;
        };
        Some(describe(error.error(), error.debug()))
    }

    /// The text and the debug detail of each warning.
    pub fn warnings(&self) -> Vec<String> {
        let text = |message: &gst::Message| match message.view() {
            gst::MessageView::Warning(warning) => Some(describe(warning.error(), warning.debug())),
            _ => None,
        };
        self.messages.iter().filter_map(text).collect()
    }
}

fn describe(text: glib::Error, detail: Option<glib::GString>) -> String {
    format!("{text} ({})", detail.unwrap_or_default())
}

impl Drop for Outcome {
    fn drop(&mut self) {
        self.samples.clear();
        if std::thread::panicking() {
            // Stopping a pipeline that is stuck would hide the failure behind a timeout.
            std::mem::forget(self.pipeline.clone());
        } else {
            self.pipeline.set_state(gst::State::Null).unwrap();
        }
    }
}
