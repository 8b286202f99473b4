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

use gstnvcodec::command::error::Result;
use gstnvcodec::command::output_file::{OutputFile, is_same_file, start_of};
use summary::Summary;

use crate::output;
use crate::output::error;

/// Reads a saved trace, and says where the pipeline's time went
#[derive(clap::Args)]
#[command(after_help = "Example:
  GST_TRACERS=\"nvtrace(file=trace.json)\" ./my-application
  gst-nvcodec report trace.json --html trace.html")]
pub struct Arguments {
    /// A file that the nvtrace tracer wrote
    trace: PathBuf,
    #[command(flatten)]
    options: ReportOptions,
}

#[derive(clap::Args)]
pub struct ReportOptions {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report, with a timeline, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl ReportOptions {
    pub fn page_name(&self) -> Option<&Path> {
        self.html.as_deref()
    }

    /// Refuses a page that cannot be written, or would replace another file, before any work is done.
    pub fn prepare(&self, trace: Option<&Path>) -> Result<ReportWriter> {
        if (self.page_name().zip(trace)).is_some_and(|(page, trace)| is_same_file(page, trace)) {
            return Err(error!(
                Settings,
                "--html names the trace itself; give the page another name"
            ));
        }
        let is_ours = |file: &File| html::is_page(&start_of(file));
        let page = |name| OutputFile::new(name, "a page of gst-nvcodec", is_ours);
        Ok(ReportWriter {
            json: self.json,
            page: self.page_name().map(page).transpose()?,
        })
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let writer = arguments.options.prepare(Some(&arguments.trace))?;
    let title = arguments.trace.display().to_string();
    writer.print(&writer.read(&arguments.trace, &title)?)
}

/// Gives a report in the forms that the arguments ask for.
pub struct ReportWriter {
    json: bool,
    page: Option<OutputFile>,
}

impl ReportWriter {
    /// Reads a trace, and writes its page.
    pub fn read(&self, path: &Path, title: &str) -> Result<Summary> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|cause| load::unreadable(&name, cause))?;
        let title = self.page.is_some().then_some(title);
        let (summary, page) = explain(BufReader::new(file), &name, title)?;
        if let Some((file, page)) = self.page.as_ref().zip(page) {
            file.write(page.as_bytes())?;
        }
        Ok(summary)
    }

    /// This comes last, so that "No problems found" never precedes a failure.
    pub fn print(&self, summary: &Summary) -> Result<ExitCode> {
        output::print(summary, self.json)?;
        Ok(output::exit_code(&summary.findings))
    }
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
