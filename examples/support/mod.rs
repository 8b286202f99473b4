//! Running a pipeline to its end, as every example does.

#![allow(dead_code, reason = "each example uses a part")]

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use gst::prelude::*;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub fn exit_code(outcome: Outcome) -> ExitCode {
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("{}: {error}", env!("CARGO_CRATE_NAME"));
    ExitCode::FAILURE
}

/// Prints a line that the next one replaces, on a terminal.
pub fn status(text: std::fmt::Arguments) {
    let mut out = std::io::stdout();
    let end = if out.is_terminal() { '\r' } else { '\n' };
    let _ = write!(out, "{text}{end}").and_then(|()| out.flush());
}

static CANCELLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes Ctrl-C an error of [`Running::wait`], so that unfinished files are removed. A second one kills.
pub fn fail_on_ctrl_c() -> Outcome {
    catch_ctrl_c(&CANCELLED)
}

fn catch_ctrl_c(caught: &Arc<AtomicBool>) -> Outcome {
    use signal_hook::consts::SIGINT;
    use signal_hook::flag;
    flag::register_conditional_default(SIGINT, Arc::clone(caught))?;
    flag::register(SIGINT, Arc::clone(caught))?;
    Ok(())
}

/// A pipeline that is stopped when dropped.
pub struct Running {
    pub pipeline: gst::Pipeline,
    interrupted: Arc<AtomicBool>,
}

impl Running {
    pub fn new(description: &str) -> Outcome<Self> {
        if gst::ElementFactory::find("videostitcher").is_none() {
            return Err("GStreamer does not find the plugin. Run scripts/install, \
                or set GST_PLUGIN_PATH to the folder of libgstnvcodec.so"
                .into());
        }
        let pipeline = gst::parse::launch_full(description, None, gst::ParseFlags::FATAL_ERRORS)?;
        Ok(Self {
            pipeline: pipeline
                .downcast()
                .expect("several elements make a pipeline"),
            interrupted: Arc::default(),
        })
    }

    pub fn element(&self, name: &str) -> gst::Element {
        self.pipeline
            .by_name(name)
            .expect("the description names it")
    }

    pub fn bus(&self) -> gst::Bus {
        self.pipeline.bus().expect("a pipeline has a bus")
    }

    /// Paths are set apart from the description, whose syntax would trip over spaces and quotes.
    pub fn set_path(&self, element: &str, property: &str, path: &Path) -> Outcome {
        let text = path
            .to_str()
            .ok_or_else(|| format!("the name {} is not UTF-8", path.display()))?;
        self.element(element).set_property(property, text);
        Ok(())
    }

    /// What `backend=auto` chose.
    pub fn backend(&self, element: &str) -> String {
        let element = self.element(element);
        if !element.has_property("active-backend") {
            return "upstream's element".into();
        }
        let value = element.property_value("active-backend").serialize();
        value.map_or_else(|_| "unknown".into(), String::from)
    }

    /// Makes Ctrl-C end the stream, so that a muxer can finish its file. A second one kills.
    pub fn end_on_ctrl_c(&self) -> Outcome {
        catch_ctrl_c(&self.interrupted)
    }

    pub fn play(&self) -> Outcome {
        if self.pipeline.set_state(gst::State::Playing).is_ok() {
            return Ok(());
        }
        let mut messages = self.bus().iter().collect::<Vec<_>>().into_iter();
        messages.try_for_each(|message| check(&message))?;
        Err("the pipeline does not start".into())
    }

    /// Waits for the end, and reports the position twice a second.
    pub fn wait(&self, mut progress: impl FnMut(gst::ClockTime)) -> Outcome {
        use gst::MessageType::{Eos, Error, Warning};
        let (bus, mut ending) = (self.bus(), false);
        loop {
            let patience = gst::ClockTime::from_mseconds(500);
            match bus.timed_pop_filtered(patience, &[Eos, Error, Warning]) {
                Some(message) if message.type_() == Eos => return Ok(()),
                Some(message) => check(&message)?,
                None => progress(self.pipeline.query_position().unwrap_or_default()),
            }
            if CANCELLED.load(Ordering::Relaxed) {
                return Err("interrupted".into());
            }
            if !ending && self.interrupted.load(Ordering::Relaxed) {
                ending = self.pipeline.send_event(gst::event::Eos::new());
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}

/// Returns an error, and prints a warning unless another element has given the same.
fn check(message: &gst::Message) -> Outcome {
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    match message.view() {
        gst::MessageView::Error(error) => {
            // The first line of the detail is a place in the source. The last has the system's reason.
            let detail = error.debug().unwrap_or_default();
            let reason = detail.lines().skip(1).last().map(|it| format!(" ({it})"));
            return Err(format!("{}{}", error.error(), reason.unwrap_or_default()).into());
        }
        gst::MessageView::Warning(warning) => {
            let text = warning.error().to_string();
            if SEEN.lock()?.insert(text.clone()) {
                eprintln!("warning: {text}");
            }
        }
        _ => {}
    }
    Ok(())
}
