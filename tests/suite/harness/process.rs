//! Starts one case's process and turns its end into a verdict.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use gstnvcodec::testing::driver::cuda;
use libtest_mimic::{Completion, Failed};
use wait_timeout::ChildExt;

use super::{CASE_VARIABLE, Case, Level, SKIPPED};
use crate::support::files::link_plugin;

const SCAN_TIMEOUT_SECONDS: u64 = 300;

pub fn run(case: &Case, level: Level, capture: bool) -> Result<Completion, Failed> {
    if level == Level::Gpu
        && let Err(error) = cuda::devices()
    {
        return match std::env::var_os("NVCODEC_REQUIRE_GPU") {
            Some(_) => Err(error.into()),
            None => Ok(Completion::ignored_with("no GPU")),
        };
    }
    scan_plugins(level)?;

    let scratch = tempfile::tempdir()?;
    let registry = scratch.path().join("registry.bin");
    fs::copy(level.registry(), &registry)?;
    let mut command = level.command();
    command
        .env(CASE_VARIABLE, case.name(level))
        .env("GST_REGISTRY", registry)
        .env("TMPDIR", scratch.path());
    if !case.env.is_empty() {
        // Under a new path the plugin is scanned again, and so sees the case's environment.
        let folder = scratch.path().join("plugin");
        link_plugin(&folder);
        command.env("GST_PLUGIN_PATH", folder);
        command.envs(case.env.iter().copied());
    }
    supervise(command, case.timeout_seconds, capture)
}

/// Brings the level's registry up to date, once in a run.
fn scan_plugins(level: Level) -> Result<(), Failed> {
    static SCANS: [OnceLock<Result<(), Failed>>; 3] = [const { OnceLock::new() }; 3];
    let scan = || {
        let mut command = level.command();
        command.env(CASE_VARIABLE, "");
        supervise(command, SCAN_TIMEOUT_SECONDS, true).map(drop)
    };
    SCANS[level as usize].get_or_init(scan).clone()
}

fn supervise(mut command: Command, seconds: u64, capture: bool) -> Result<Completion, Failed> {
    let log = tempfile::NamedTempFile::new()?;
    if capture {
        let file = File::create(log.path())?;
        command.stdout(file.try_clone()?).stderr(file);
    }
    let mut child = command.stdin(Stdio::null()).spawn()?;
    let status = child.wait_timeout(Duration::from_secs(seconds))?;
    if status.is_none() {
        child.kill()?;
        child.wait()?;
    }
    let output = String::from_utf8_lossy(&fs::read(log.path())?).into_owned();
    match status {
        Some(status) if status.success() => Ok(Completion::Completed),
        Some(status) if status.code() == Some(SKIPPED) => Ok(Completion::ignored_with(
            output.lines().last().unwrap_or("skipped"),
        )),
        Some(status) => Err(format!("{output}\n{status}").into()),
        None => Err(format!("{output}\nstill running after {seconds} s").into()),
    }
}
