//! Runs each case in a process of its own, because the driver, the registry and the plugin's
//! settings are all fixed once a process has loaded them.

mod level;
mod process;

use std::process::ExitCode;
use std::sync::OnceLock;

use clap::Parser;
pub use level::Level;
use libtest_mimic::{Arguments, Trial};

/// Tells a child process which case to run. With an empty name it only fills the registry.
const CASE_VARIABLE: &str = "NVCODEC_TEST_CASE";
/// The exit status of a skipped case, as in Automake.
const SKIPPED: i32 = 77;

static LEVEL: OnceLock<Level> = OnceLock::new();

/// Declares a test that runs once at each listed level, with GStreamer initialised.
///
/// `case!(name, [NoGpu, Gpu], env = [("NAME", "value")], timeout = 300, { .. })`; the environment and
/// the timeout, in seconds, are optional.
#[macro_export]
macro_rules! case {
    ($name:ident, [$($level:ident),+ $(,)?], $(env = $env:expr,)? $(timeout = $seconds:expr,)? $body:block $(,)?) => {
        const _: () = {
            fn body() $body
            ::inventory::submit! {
                $crate::harness::Case {
                    path: concat!(module_path!(), "::", stringify!($name)),
                    levels: &[$($crate::harness::Level::$level),+],
                    env: [$(&$env as &[_],)? &[]][0],
                    timeout_seconds: [$($seconds,)? 120][0],
                    body,
                }
            }
        };
    };
}

pub struct Case {
    pub path: &'static str,
    pub levels: &'static [Level],
    pub env: &'static [(&'static str, &'static str)],
    pub timeout_seconds: u64,
    pub body: fn(),
}

inventory::collect!(Case);

impl Case {
    fn name(&self, level: Level) -> String {
        format!("{}@{level}", self.path.trim_start_matches("suite::"))
    }
}

fn all_cases() -> impl Iterator<Item = (&'static Case, Level)> {
    inventory::iter::<Case>().flat_map(|case| case.levels.iter().map(move |&level| (case, level)))
}

/// The level at which this process runs.
pub fn level() -> Level {
    *LEVEL.get().expect("called outside a case")
}

/// Ends the case and reports it as ignored.
pub fn skip(reason: impl std::fmt::Display) -> ! {
    eprintln!("\n{reason}");
    std::process::exit(SKIPPED)
}

/// libtest's command line, which takes any number of filters where libtest-mimic takes one.
#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    arguments: Arguments,
    /// Further filters, of which a case must match one
    filters: Vec<String>,
}

pub fn main() -> ExitCode {
    if let Ok(name) = std::env::var(CASE_VARIABLE) {
        run_here(&name);
        return ExitCode::SUCCESS;
    }
    let CommandLine {
        mut arguments,
        mut filters,
    } = CommandLine::parse();
    filters.extend(arguments.filter.take());
    let matches =
        |name: &str, filter: &str| name == filter || !arguments.exact && name.contains(filter);
    let capture = !arguments.nocapture;
    let mut trials: Vec<_> = all_cases()
        .map(|(case, level)| {
            Trial::ignorable_test(case.name(level), move || process::run(case, level, capture))
        })
        .collect();
    if !filters.is_empty() {
        trials.retain(|trial| filters.iter().any(|filter| matches(trial.name(), filter)));
    }
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn run_here(name: &str) {
    gst::init().expect("GStreamer starts");
    if name.is_empty() {
        return;
    }
    let (case, level) = all_cases()
        .find(|(case, level)| case.name(*level) == name)
        .expect("the case exists");
    LEVEL.get_or_init(|| level);
    (case.body)();
    if level == Level::TestDriver {
        crate::support::driver::assert_no_violations();
    }
}
