//! `gst-nvcodec report`: from a trace to a table of stages, the bottleneck and findings.

mod bottleneck;
mod findings;
mod graph;
mod html;
mod load;
mod summary;
mod timing;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use gstnvcodec::error;
use gstnvcodec::error::Result;

use crate::output;
use summary::Summary;

/// Reads a saved trace, and says where the pipeline's time went
#[derive(clap::Args)]
#[command(after_help = "Example:
  GST_TRACERS=\"nvtrace(file=trace.json)\" ./my-application
  gst-nvcodec report trace.json --html trace.html")]
pub struct Arguments {
    /// A file that the nvtrace tracer wrote
    trace: PathBuf,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args)]
pub struct Style {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report, with a timeline, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Style {
    /// Refuses a page that has no folder to go in, or would replace the trace, before any work is done.
    pub fn check(&self, trace: &Path) -> Result<()> {
        let Some(page) = &self.html else {
            return Ok(());
        };
        let resolve = |path: &Path| {
            let path = std::path::absolute(path).ok()?;
            let planned = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            path.canonicalize().ok().or_else(planned)
        };
        match resolve(page) {
            None => Err(error!(
                NotFound,
                "cannot write {}: no such folder",
                page.display()
            )),
            same if same == resolve(trace) => Err(error!(
                Settings,
                "--html names the trace itself; give the page another name"
            )),
            Some(_) => Ok(()),
        }
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    arguments.style.check(&arguments.trace)?;
    let title = arguments.trace.display().to_string();
    present(&arguments.trace, &title, &arguments.style)
}

pub fn present(path: &Path, title: &str, style: &Style) -> Result<ExitCode> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|cause| load::unreadable(&name, cause))?;
    let title = style.html.is_some().then_some(title);
    let (summary, page) = explain(BufReader::new(file), &name, title)?;
    output::print(&summary, style.json)?;
    if let Some((path, page)) = style.html.as_ref().zip(page) {
        std::fs::write(path, page)
            .map_err(|cause| error!(NotFound, "cannot write {}: {cause}", path.display()))?;
    }
    Ok(output::exit_code(&summary.findings))
}

/// The report on the file called `name` and, given a title, its page.
pub fn explain(
    file: impl BufRead,
    name: &str,
    title: Option<&str>,
) -> Result<(Summary, Option<String>)> {
    let trace = load::read(file, name)?;
    let timing = timing::Timing::new(&trace)?;
    let summary = Summary::new(&trace, &timing);
    let page = title.map(|title| html::page(title, &trace, &timing, &summary));
    Ok((summary, page))
}
