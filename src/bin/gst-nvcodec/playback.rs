//! What the commands that play a pipeline share: Ctrl-C, errors from the bus, and a line of progress.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gst::prelude::*;
use gstnvcodec::command::error::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::output::{self, error};

/// How long to wait on a bus before looking at anything else.
pub const POLL: gst::ClockTime = gst::ClockTime::from_mseconds(100);

/// Reads the value of `--duration`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0);
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds above 0".into())
}

/// A flag that the first Ctrl-C sets. The second removes the `draft` of the output, and ends the process.
pub fn watch_for_interrupt(draft: Option<PathBuf>) -> Result<Arc<AtomicBool>> {
    let mut signals = Signals::new([SIGINT, SIGTERM])
        .map_err(|cause| error!(Device, "cannot catch Ctrl-C: {cause}"))?;
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    std::thread::spawn(move || {
        for signal in signals.forever() {
            if flag.swap(true, Ordering::Relaxed) {
                draft.as_deref().map(std::fs::remove_file);
                signal_hook::low_level::emulate_default_handler(signal).ok();
            }
        }
    });
    Ok(interrupted)
}

pub fn bus_error(failure: &gst::message::Error) -> Error {
    let source = failure
        .src()
        .map_or("the pipeline".into(), |source| source.name());
    let detail = failure.debug().map(|detail| format!("\n{detail}"));
    error!(
        Device,
        "{source} failed: {}{}",
        failure.error(),
        detail.unwrap_or_default()
    )
}

/// One line on standard error, rewritten in place on a terminal and repeated slowly in a log.
pub struct Progress {
    started: Instant,
    shown: Option<Instant>,
    terminal: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            shown: None,
            terminal: std::io::stderr().is_terminal(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Shows what `line` makes of the time since the start, if a new line is due.
    pub fn show(&mut self, line: impl FnOnce(Duration) -> String) {
        let period = Duration::from_millis(if self.terminal { 250 } else { 2000 });
        if self.shown.is_some_and(|shown| shown.elapsed() < period) {
            return;
        }
        self.shown = Some(Instant::now());
        let line = line(self.elapsed());
        self.clear();
        let end = if self.terminal { "" } else { "\n" };
        output::log(format_args!("{line}{end}"));
    }

    /// Makes way for other text.
    pub fn clear(&self) {
        if self.terminal {
            output::log(format_args!("\r\x1b[K"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
