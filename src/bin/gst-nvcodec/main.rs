//! The `gst-nvcodec` command.
//!
//! It links the crate only for code that registers no GType. Elements always come from the plugin file,
//! through GStreamer's registry, because a process cannot register the same GType twice.

mod calibrate;
mod doctor;
mod footage;
mod launch;
mod output;
mod picture;
mod playback;
mod plugin;
mod profile;
mod report;
mod rig;
mod seam_picture;
mod stitch;
mod sync;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

const VERSION: &str = concat!(
    env!("CARGO_PKG_VERSION"),
    " (",
    env!("COMMIT_ID"),
    " ",
    env!("BUILD_REL_DATE"),
    ")"
);
const EXIT_CODES: &str = "Exit codes:
  0  success, with nothing to report
  1  the command or the pipeline failed
  2  the arguments are wrong
  3  the command ran and found problems, which it printed";

// scripts/install knows the command by the last five words of this.
/// Stitches footage, calibrates rigs, checks a machine and profiles pipelines for the nvcodec GStreamer plugin.
#[derive(Parser)]
#[command(name = "gst-nvcodec", version = VERSION, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Stitch(stitch::Arguments),
    Doctor(doctor::Arguments),
    Profile(profile::Arguments),
    Report(report::Arguments),
    Rig(rig::Arguments),
}

fn main() -> ExitCode {
    // With this signal caught, a write beyond `ulimit -f` is an error that can be explained.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default()).ok();
    let outcome = match Arguments::parse().command {
        Command::Stitch(arguments) => stitch::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Profile(arguments) => profile::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Rig(arguments) => rig::run(arguments),
    };
    outcome.unwrap_or_else(|error| {
        output::log(format_args!("gst-nvcodec: {}\n", output::printable(&error)));
        ExitCode::FAILURE
    })
}
