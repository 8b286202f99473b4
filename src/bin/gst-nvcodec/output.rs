//! Printing a command's result, for people or as JSON.

use std::fmt::{self, Display};
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use gstnvcodec::command::error::Result;
use serde::Serialize;

/// Builds an error: `error!(Settings, "{width} is wider than {limit}")`.
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {{
        use gstnvcodec::command::error::{Error, Kind};
        Error::new(Kind::$kind, format!($($format)+))
    }};
}
pub(crate) use error;

const LINE_WIDTH: usize = 100;

/// Something wrong, in plain words.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// A fixed name for scripts.
    pub kind: &'static str,
    /// The element or library at fault.
    pub subject: String,
    pub problem: String,
    pub remedy: String,
}

pub fn print(result: &(impl Serialize + Display), json: bool) -> Result<()> {
    let text = if json {
        serde_json::to_string_pretty(result).expect("results are plain data") + "\n"
    } else {
        printable(result)
    };
    print_text(&text)
}

pub fn print_text(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(error!(Device, "cannot print the result: {cause}"))
        }
        _ => Ok(()),
    }
}

/// Writes to standard error. `eprint!` would panic if that is a file on a full disk.
pub fn log(text: fmt::Arguments) {
    std::io::stderr().write_fmt(text).ok();
}

/// Tells the user how the work goes, on standard error.
pub fn note(text: impl Display) {
    log(format_args!("{}\n", printable(&text).trim_end()));
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Replaces control characters. Names come from files and pipelines, and could hold escape sequences.
pub fn printable(text: &impl Display) -> String {
    text.to_string()
        .replace(|c: char| c.is_control() && c != '\n', "?")
}

pub fn exit_code(findings: &[Finding]) -> ExitCode {
    ExitCode::from(if findings.is_empty() { 0 } else { 3 })
}

pub fn write_findings(out: &mut fmt::Formatter, findings: &[Finding]) -> fmt::Result {
    if findings.is_empty() {
        return writeln!(out, "No problems found.");
    }
    writeln!(out, "Findings")?;
    for (number, finding) in (1..).zip(findings) {
        write_wrapped(out, &format!("{number:3}. "), &finding.problem)?;
        write_wrapped(out, "     Remedy: ", &finding.remedy)?;
    }
    Ok(())
}

/// Writes `lead` and then `text`, wrapped, with further lines indented by the length of `lead`.
pub fn write_wrapped(out: &mut fmt::Formatter, lead: &str, text: &str) -> fmt::Result {
    let mut line = lead.to_owned();
    for word in text.split_whitespace() {
        if line.len() > lead.len() && line.len() + word.len() > LINE_WIDTH {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(lead.len());
        }
        line.extend([word, " "]);
    }
    writeln!(out, "{}", line.trim_end())
}

/// Cells of text under headings. The first `labels` columns are words, and the rest figures.
#[derive(Serialize)]
pub struct Table {
    pub labels: usize,
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let headings: Vec<String> = self.headings.iter().map(|&text| text.into()).collect();
        let rows = || std::iter::once(&headings).chain(&self.rows);
        let width = |column: usize| {
            rows()
                .map(|row| row[column].chars().take(LINE_WIDTH).count())
                .max()
        };
        let widths: Vec<usize> = (0..headings.len()).filter_map(width).collect();
        for row in rows() {
            let mut line = String::new();
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                line += &if column < self.labels {
                    format!("{cell:width$}  ")
                } else {
                    format!("{cell:>width$}  ")
                };
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

pub fn duration(microseconds: f64) -> String {
    match microseconds {
        time if time < 1e3 => format!("{time:.1} us"),
        time if time < 1e6 => format!("{:.2} ms", time / 1e3),
        time => format!("{:.2} s", time / 1e6),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes as f64 {
        0.0 => "0".into(),
        bytes if bytes < 1e6 => format!("{:.1} kB", bytes / 1e3),
        bytes if bytes < 1e9 => format!("{:.1} MB", bytes / 1e6),
        bytes => format!("{:.2} GB", bytes / 1e9),
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
