//! `gst-nvcodec doctor`: what this machine has, and what the elements will do with it.

mod backends;
mod clip;
mod driver;
mod encoders;
mod gl;
mod gpu;
mod name_owner;
mod round_trip;

use std::fmt;
use std::process::ExitCode;

use gstnvcodec::command::driver::cuda;
use gstnvcodec::command::error::Result;
use serde::Serialize;

use crate::output::{self, Finding};
use crate::plugin;

/// Checks the driver, the GPUs and the plugin, and says how to fix what is wrong
///
/// It needs no GPU. It runs a few frames through each element to see which backend it takes, and
/// copies some megabytes to and from each GPU to measure the rates. It encodes short clips with each
/// encoder backend, decodes them, and compares the pictures and timestamps.
#[derive(clap::Args)]
pub struct Arguments {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    gstreamer: String,
    nvh264dec: name_owner::NameOwner,
    driver: driver::Driver,
    gpus: Vec<gpu::Gpu>,
    gl: gl::Gl,
    elements: Vec<backends::BackendCheck>,
    encoders: Vec<encoders::Encoder>,
    findings: Vec<Finding>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    plugin::init_gstreamer()?;
    let mut findings = Vec::new();
    let nvh264dec = name_owner::check(&mut findings);
    let driver = driver::check(&mut findings);
    let devices = cuda::devices().unwrap_or_default();
    let gpus: Vec<_> = devices
        .iter()
        .filter_map(|device| gpu::check(device, &mut findings))
        .collect();
    let report = Report {
        gstreamer: gst::version_string().into(),
        nvh264dec,
        driver,
        gl: gl::check(!devices.is_empty()),
        elements: backends::check(!devices.is_empty(), &mut findings),
        encoders: encoders::check(&gpus, &mut findings),
        gpus,
        findings,
    };
    output::print(&report, arguments.json)?;
    Ok(output::exit_code(&report.findings))
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "{}\n{}\n{}",
            self.gstreamer, self.nvh264dec, self.driver
        )?;
        for gpu in &self.gpus {
            writeln!(out, "{gpu}")?;
        }
        writeln!(out, "{}", self.gl)?;
        if !self.elements.is_empty() {
            writeln!(out, "Backends")?;
            self.elements
                .iter()
                .try_for_each(|check| write!(out, "{check}"))?;
            writeln!(out)?;
        }
        if !self.encoders.is_empty() {
            writeln!(out, "Test clips, encoded and decoded")?;
            self.encoders
                .iter()
                .try_for_each(|encoder| write!(out, "{encoder}"))?;
            writeln!(out)?;
        }
        output::write_findings(out, &self.findings)
    }
}

/// Writes one line of a section.
fn field(out: &mut fmt::Formatter, name: &str, value: &str) -> fmt::Result {
    output::write_wrapped(out, &format!("  {name:23} "), value)
}

/// A finding from one of the plugin's messages, which give the cause and then the remedy.
fn finding(kind: &'static str, subject: &str, message: &str) -> Finding {
    let (problem, remedy) = message
        .split_once(". ")
        .unwrap_or((message, "See docs/troubleshooting.md"));
    let sentence = |text: &str| format!("{}.", text.trim_end_matches('.'));
    Finding {
        kind,
        subject: subject.into(),
        problem: sentence(problem),
        remedy: sentence(remedy),
    }
}
