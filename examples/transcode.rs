//! Transcodes the video of a file to H.264 in MP4, and shows how far it has come.
//!
//! With a GPU, decodebin picks our decoder, and frames stay in CUDA memory until they are encoded.
//! The output is upright, and SDR: asking for BT.709 makes the converter tone-map an HDR file.
//!
//!     cargo run --release --example transcode -- in.mkv out.mp4 --height 720

mod support;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use gst::prelude::*;
use support::{Outcome, Running};

/// Transcodes a file's video to H.264 in MP4, without its sound. Ctrl-C keeps what is done.
#[derive(Parser)]
struct Arguments {
    input: PathBuf,
    /// A file that does not exist yet
    output: PathBuf,
    /// Scale to this height, and keep the shape
    #[arg(long, value_parser = clap::value_parser!(u32).range(16..=4096))]
    height: Option<u32>,
    /// In kbit/s [default: the encoder's choice]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=2_048_000))]
    bitrate: u32,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = &arguments.output;
    support::exit_code(match fs::File::create_new(output) {
        Ok(_) => transcode(&arguments).inspect_err(|_| drop(fs::remove_file(output))),
        Err(cause) => Err(format!("cannot create {}: {cause}", output.display()).into()),
    })
}

fn transcode(arguments: &Arguments) -> Outcome {
    gst::init()?;
    let size = arguments.height.map_or_else(String::new, |height| {
        format!(",height={height},pixel-aspect-ratio=1/1")
    });
    let running = Running::new(&format!(
        "filesrc name=in ! decodebin caps=video/x-raw(ANY) expose-all-streams=false \
         ! cudaconvertscale video-direction=auto \
         ! video/x-raw(ANY),format=NV12,colorimetry=bt709{size} \
         ! nvh264enc name=encoder bitrate={} ! h264parse ! mp4mux ! filesink name=out",
        arguments.bitrate
    ))?;
    running.set_path("in", "location", &arguments.input)?;
    running.set_path("out", "location", &arguments.output)?;
    running.end_on_ctrl_c()?;

    let started = Instant::now();
    let show = |done: gst::ClockTime| {
        let speed = done.seconds_f64() / started.elapsed().as_secs_f64();
        // The length of a bare stream is unknown, or an estimate.
        let length = running.pipeline.query_duration::<gst::ClockTime>();
        let percent = match length.filter(|length| !length.is_zero()) {
            Some(length) => format!("{:.0}", 100.0 * done.seconds_f64() / length.seconds_f64()),
            None => "?".into(),
        };
        support::status(format_args!(
            "{percent:>3}%  {done:.1}  {speed:6.1}x real time"
        ));
    };
    running.play()?;
    running.wait(show)?;
    show(running.pipeline.query_position().unwrap_or_default());
    println!(
        "\nWrote {} (encoder: {})",
        arguments.output.display(),
        running.backend("encoder")
    );
    Ok(())
}
