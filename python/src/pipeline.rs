//! A pipeline that ends in an `appsink`, and waits on it that end at an error, an interrupt or a stall.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use gst::prelude::*;
use gst_app::AppSink;
use gst_base::prelude::BaseSinkExt;

use crate::error::{Result, failed};
use crate::interrupt::Check;
use crate::runtime;

const PULL_STEP: Duration = Duration::from_millis(20);
/// A pipeline that does nothing for this long has hung. Waits are summed, so time in suspension does not count.
const STALL_LIMIT: Duration = Duration::from_secs(120);

/// How the warning of an element that could not take the GPU begins. Other warnings are not for our users.
const FALLBACK_WARNING: &str = "Running on the CPU";

/// What the pipeline's threads tell the thread that waits for it.
#[derive(Default)]
pub struct Status {
    error: OnceLock<String>,
    progress: AtomicU64,
}

impl Status {
    /// Only the first failure is kept, since later ones follow from it.
    pub fn fail(&self, cause: String) {
        self.error.set(cause).ok();
    }

    pub fn note_progress(&self) {
        self.progress.fetch_add(1, Ordering::Relaxed);
    }

    fn check(&self) -> Result<()> {
        (self.error.get()).map_or(Ok(()), |cause| Err(failed!("{cause}")))
    }

    fn read(&self, message: &gst::Message) {
        match message.view() {
            gst::MessageView::Error(error) => {
                // The last line of the debug text has the detail, after the place in the source.
                let debug = error.debug().unwrap_or_default();
                self.fail(match debug.split_once('\n') {
                    Some((_, detail)) => format!("{} ({})", error.error(), detail.trim()),
                    None => error.error().to_string(),
                });
            }
            gst::MessageView::Warning(warning) => {
                let text = warning.error().to_string();
                if text.starts_with(FALLBACK_WARNING) {
                    runtime::warn(text);
                }
            }
            _ => {}
        }
    }
}

pub struct Pipeline {
    pub bin: gst::Pipeline,
    pub status: Arc<Status>,
    sink: AppSink,
}

impl Pipeline {
    /// `description` has an `appsink name=sink`, and no text of the user's.
    pub fn new(description: &str) -> Result<Self> {
        let bin = gst::parse::launch_full(description, None, gst::ParseFlags::FATAL_ERRORS)?;
        let bin: gst::Pipeline = bin.downcast().expect("there are several elements");
        let status = Arc::<Status>::default();
        let reader = Arc::clone(&status);
        let bus = bin.bus().expect("a pipeline has a bus");
        bus.set_sync_handler(move |_, message| {
            reader.read(message);
            gst::BusSyncReply::Drop
        });
        let sink: AppSink = named(&bin, "sink");
        sink.set_property("sync", false);
        sink.set_property("async", false);
        sink.set_property("enable-last-sample", false);
        // Pictures outside an edit may be references of those inside it.
        named::<gst_base::BaseSink>(&bin, "sink").set_drop_out_of_segment(false);
        // It would wait with a lock held that `play` needs, if the stream ends that early.
        sink.set_wait_on_eos(false);
        Ok(Self { bin, status, sink })
    }

    pub fn element<T: IsA<gst::Element>>(&self, name: &str) -> T {
        named(&self.bin, name)
    }

    pub fn play(&self) -> Result<()> {
        let started = self.bin.set_state(gst::State::Playing);
        self.status.check()?;
        started.map(drop).map_err(|cause| failed!("{cause}"))
    }

    /// The next sample, or none at the end of the stream.
    pub fn pull(&self, check: Check) -> Result<Option<gst::Sample>> {
        let timeout = gst::ClockTime::from_nseconds(PULL_STEP.as_nanos() as u64);
        self.wait(check, PULL_STEP, || {
            let sample = self.sink.try_pull_sample(timeout);
            (sample.is_some() || self.sink.is_eos()).then_some(sample)
        })
    }

    /// Repeats `attempt`, which takes `step` to fail, until it gives a value.
    pub fn wait<T>(
        &self,
        check: Check,
        step: Duration,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let (mut progress, mut idle) = (0, Duration::ZERO);
        while idle < STALL_LIMIT {
            check()?;
            let outcome = attempt();
            self.status.check()?;
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
            let now = self.status.progress.load(Ordering::Relaxed);
            idle = if now == progress { idle + step } else { step };
            progress = now;
        }
        Err(failed!(
            "the pipeline did nothing for {} seconds. Run with GST_DEBUG=3 to see why",
            STALL_LIMIT.as_secs()
        ))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.bin.set_state(gst::State::Null).ok();
    }
}

fn named<T: IsA<gst::Element>>(bin: &gst::Pipeline, name: &str) -> T {
    let element = bin.by_name(name).and_then(|it| it.downcast().ok());
    element.expect("the description has this element")
}

/// The name under which an element can open a file that we hold open, and that may have no other name.
pub fn descriptor_path(file: &std::fs::File) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))
}
