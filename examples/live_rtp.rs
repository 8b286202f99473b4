//! Stitches four live cameras and sends the panorama over RTP to this machine's loopback address.
//!
//!     cargo run --release --example live_rtp
//!     cargo run --release --example live_rtp -- --pts rig.pto /dev/video0 /dev/video1 /dev/video2 /dev/video3

mod support;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gst::prelude::*;
use support::{Outcome, Running};

const HOST: &str = "127.0.0.1";
/// The backgrounds of the test cameras, as ARGB: red, green, blue and grey.
const COLOURS: [u32; 4] = [0xffc8_1e1e, 0xff1e_c81e, 0xff1e_1ec8, 0xff80_8080];
/// How long an output frame waits for a late camera.
const LATENCY: gst::ClockTime = gst::ClockTime::from_mseconds(20);

/// Sends a live stitch over RTP to 127.0.0.1, until Ctrl-C.
#[derive(Parser)]
struct Arguments {
    /// The receiver's UDP port
    #[arg(long, default_value_t = 5004, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The rig's calibration [default: an even ring]
    #[arg(long)]
    pts: Option<PathBuf>,
    /// The panorama's width
    #[arg(long, default_value_t = 1920, value_parser = clap::value_parser!(u32).range(160..=4096))]
    width: u32,
    /// A V4L2 device for each camera [default: four test patterns]
    devices: Vec<PathBuf>,
}

fn main() -> ExitCode {
    support::exit_code(send(&Arguments::parse()))
}

fn send(arguments: &Arguments) -> Outcome {
    gst::init()?;
    let Arguments { port, width, .. } = *arguments;
    let device = |pad| format!(" v4l2src name=camera{pad} ! queue ! st.");
    let pattern = |colour| {
        format!(
            " videotestsrc is-live=true pattern=ball background-color={colour} \
             ! video/x-raw,format=NV12,width={},height={},framerate=30/1 ! queue ! st.",
            width / 3,
            width / 4
        )
    };
    let cameras: String = match arguments.devices.len() {
        0 => COLOURS.map(pattern).concat(),
        count => (0..count).map(device).collect(),
    };
    // A receiver can join at each IDR, which carries the parameter sets. The sources set the pace,
    // so the sink need not wait for the clock.
    let running = Running::new(&format!(
        "videostitcher name=st width={width} blend=feather latency={} ! video/x-raw(ANY),format=NV12 \
         ! nvh264enc tune=low-latency zerolatency=true rc-mode=cbr bitrate=6000 gop-size=30 \
         ! rtph264pay config-interval=-1 aggregate-mode=zero-latency \
         ! udpsink host={HOST} bind-address={HOST} port={port} sync=false{cameras}",
        LATENCY.nseconds()
    ))?;
    for (pad, device) in arguments.devices.iter().enumerate() {
        running.set_path(&format!("camera{pad}"), "device", device)?;
    }
    if let Some(calibration) = &arguments.pts {
        running.set_path("st", "pts", calibration)?;
    }
    report_cameras(&running.bus());
    running.end_on_ctrl_c()?;

    running.play()?;
    println!(
        "Watch it with:\n  gst-launch-1.0 udpsrc address={HOST} port={port} \
         caps=application/x-rtp,media=video,encoding-name=H264,clock-rate=90000 \
         ! rtpjitterbuffer latency=50 ! rtph264depay ! nvh264dec ! glimagesink sync=false"
    );
    running.wait(|_| {
        let stats = running.element("st").property::<gst::Structure>("stats");
        let frames = stats.get::<u64>("frames").unwrap_or_default();
        support::status(format_args!("{frames} frames"));
    })
}

/// Prints a line when a camera stalls, ends or comes back. The stitch goes on without it.
fn report_cameras(bus: &gst::Bus) {
    bus.enable_sync_message_emission();
    bus.connect_sync_message(Some("element"), |_, message| {
        if let Some(change) = message.structure()
            && change.has_name("videostitcher-camera")
        {
            eprintln!("{change}");
        }
    });
}
