//! The processes that run the pipelines: this case again, with the plugin or without it.
//!
//! A worker reads one scenario a line and answers with one line. One that crashes or hangs is replaced.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use super::application::{self, Report};
use super::scenario::Scenario;
use crate::support::contexts::{primary_context, private_context};
use crate::support::{Level, driver, level, nvdec, scratch};

/// Set in a worker, to the name of its side.
const SIDE: &str = "NVCODEC_TEST_SIDE";
/// Marks an answer among whatever else the elements print.
const ANSWER: &str = "answer: ";
const TIMEOUT: Duration = Duration::from_secs(15);

type Answer = Result<Report, String>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Side {
    Stock,
    Ours,
}

impl Side {
    fn command(self) -> Command {
        // The first worker of a side brings a copy of the registry up to date for the others.
        let registry = scratch(&format!("registry-{self:?}.bin"));
        let _ = fs::hard_link(env::var_os("GST_REGISTRY").unwrap(), &registry);
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .env(SIDE, format!("{self:?}"))
            .env("GST_REGISTRY", registry);
        match (self, level()) {
            (Self::Stock, Level::TestDriver) => driver::hide_stand_ins(&mut command),
            (Self::Stock, _) => &mut command,
            // Without a GPU our decoders have no rank, and no autoplugger would try them.
            (Self::Ours, Level::NoGpu) => {
                command.env("GST_PLUGIN_FEATURE_RANK", "nvh264dec:257,nvh265dec:257")
            }
            (Self::Ours, Level::TestDriver) => {
                command.env(test_nvdec::PICTURES, nvdec::pictures_folder())
            }
            (Self::Ours, Level::Gpu) => &mut command,
        };
        if self == Self::Stock {
            command.env_remove("GST_PLUGIN_PATH");
        }
        command
    }
}

pub struct Worker {
    side: Side,
    process: Option<(Child, Lines<BufReader<ChildStdout>>)>,
}

impl Worker {
    pub fn new(side: Side) -> Self {
        Self {
            side,
            process: None,
        }
    }

    pub fn run(&mut self, scenario: &Scenario) -> Answer {
        let (child, lines) = self.process.get_or_insert_with(|| {
            let mut command = self.side.command();
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.spawn().unwrap();
            let lines = BufReader::new(child.stdout.take().unwrap()).lines();
            (child, lines)
        });
        let request = serde_json::to_string(scenario).unwrap();
        // If the worker has died, the missing answer tells.
        let _ = writeln!(child.stdin.as_ref().unwrap(), "{request}");
        let parse = |line: String| serde_json::from_str::<Answer>(line.split_once(ANSWER)?.1).ok();
        match lines.map_while(Result::ok).find_map(parse) {
            Some(answer) => answer,
            None => {
                let status = child.wait().unwrap();
                self.process = None;
                Err(format!("the process hung or crashed ({status})"))
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((mut child, _)) = self.process.take() {
            // This closes its input, at which it ends.
            let _ = child.wait();
        }
    }
}

/// In a worker, runs the scenarios that are sent to it and never returns.
pub fn serve_if_asked() {
    let Ok(side) = env::var(SIDE) else { return };
    let is_ours = side == format!("{:?}", Side::Ours);
    let has_test_driver = level() == Level::TestDriver && is_ours;
    // A GPU makes one context at a time, each in about half a second. So upstream's pipelines are given
    // one to share, ours find the primary context open, and upstream's init does not count as a hang.
    let on_gpu = level() == Level::Gpu;
    let _ = gst::Plugin::load_by_name("nvcodec");
    let _primary = (on_gpu && is_ours).then(|| primary_context(0));
    let context = (on_gpu && !is_ours).then(|| private_context(0));
    for line in std::io::stdin().lines() {
        let scenario: Scenario = serde_json::from_str(&line.unwrap()).unwrap();
        let (done, result) = mpsc::channel();
        let context = context.clone();
        thread::spawn(move || done.send(application::run(&scenario, context.as_ref())));
        let Ok(mut answer) = result.recv_timeout(TIMEOUT) else {
            // Exit handlers could wait for the threads that are stuck.
            std::process::abort();
        };
        if let Some(violation) = has_test_driver
            .then(driver::take_violations)
            .and_then(|mut all| all.pop())
        {
            answer = Err(violation);
        }
        println!("{ANSWER}{}", serde_json::to_string(&answer).unwrap());
    }
    std::process::exit(0);
}
