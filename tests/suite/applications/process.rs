//! Starting an application, and making sure that it ends well.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use wait_timeout::ChildExt;

use super::setup::Setup;
use super::trace::Trace;
use crate::support::{scratch, skip, tool};

/// Less than the case's own limit, at which the application would be left running.
const TIMEOUT: Duration = Duration::from_secs(40);
/// The interpreter for which Debian's packages install their modules. Another may be first in the path.
pub const PYTHON: &str = "/usr/bin/python3";
/// How the libcuda stand-in begins its line about a call that breaks the driver's contract.
const VIOLATION: &str = "test driver: ";

/// Skips the case unless Python can run this statement.
pub fn need_python(import: &str) {
    let output = tool(PYTHON).args(["-c", import]).output().unwrap();
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        let reason = errors.lines().last().unwrap_or("it crashes");
        skip(format_args!("{PYTHON} cannot {import}: {reason}"));
    }
}

pub fn python(script: &str) -> Command {
    let mut command = tool(PYTHON);
    command.args(["-c", script]);
    command
}

/// A running application. Dropping this ends it.
pub struct Process {
    child: Child,
    setup: Setup,
    command_line: String,
    /// Holds what it prints, and its trace.
    folder: PathBuf,
}

impl Process {
    pub fn start(setup: Setup, command: &mut Command) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let folder = scratch(&format!("process-{}", STARTED.fetch_add(1, Relaxed)));
        fs::create_dir(&folder).unwrap();
        // A script has many lines, and its arguments say enough.
        let words = command.get_args().map(|word| word.to_string_lossy());
        let arguments = Vec::from_iter(words.filter(|word| !word.contains('\n'))).join(" ");
        let command_line = format!("{} {arguments}", command.get_program().display());
        setup.apply(command);
        if setup != Setup::Stock {
            command.env("GST_TRACERS", "nvtrace(file=trace.json)");
        }
        command
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(File::create(folder.join("stdout")).unwrap())
            .stderr(File::create(folder.join("stderr")).unwrap());
        Self {
            child: command.spawn().unwrap(),
            setup,
            command_line,
            folder,
        }
    }

    /// Waits until it has printed a line.
    #[track_caller]
    pub fn first_line(&mut self) -> String {
        let start = Instant::now();
        while start.elapsed() < TIMEOUT && self.child.try_wait().unwrap().is_none() {
            if let Some((line, _)) = self.read("stdout").split_once('\n') {
                return line.into();
            }
            thread::sleep(Duration::from_millis(10));
        }
        self.fail("did not start")
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        match self.child.wait_timeout(TIMEOUT).unwrap() {
            None => self.fail("hangs"),
            Some(status) if !status.success() => self.fail(&format!("failed with {status}")),
            Some(_) if self.read("stderr").contains(VIOLATION) => {
                self.fail("broke the CUDA driver's contract")
            }
            Some(_) => Finished {
                printed: self.read("stdout"),
                trace: Trace::new(self.setup, &self.read("trace.json")),
            },
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into()
    }

    #[track_caller]
    fn fail(&self, how: &str) -> ! {
        let (printed, errors) = (self.read("stdout"), self.read("stderr"));
        let (setup, command_line) = (self.setup, &self.command_line);
        panic!("{setup:?}: {command_line} {how}\n{printed}\n{errors}")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    pub printed: String,
    pub trace: Trace,
}

#[track_caller]
pub fn run(setup: Setup, command: &mut Command) -> Finished {
    Process::start(setup, command).wait()
}
