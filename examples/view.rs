//! Shows a stitch in a window, with a virtual camera that pans round the rig.
//!
//! On an NVIDIA GPU the picture goes from CUDA to OpenGL without crossing to the host.
//!
//!     cargo run --release --example view
//!     cargo run --release --example view -- --pts rig.pto front.mp4 back.mp4

mod support;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gst_base::prelude::*;
use support::{Outcome, Running};

const DEGREES_PER_SECOND: f64 = 20.0;
const PATTERNS: [&str; 4] = ["smpte", "ball", "pinwheel", "colors"];

/// Shows a stitch in glimagesink.
#[derive(Parser)]
struct Arguments {
    /// The rig's calibration [default: an even ring]
    #[arg(long)]
    pts: Option<PathBuf>,
    /// Stop after this many frames of the test patterns
    #[arg(long, default_value_t = -1, hide_default_value = true)]
    frames: i32,
    /// An H.264 MP4 file for each camera [default: four test patterns]
    videos: Vec<PathBuf>,
}

fn main() -> ExitCode {
    support::exit_code(show(&Arguments::parse()))
}

fn show(arguments: &Arguments) -> Outcome {
    gst::init()?;
    let file =
        |pad| format!(" filesrc name=file{pad} ! qtdemux ! h264parse ! nvh264dec ! queue ! st.");
    let pattern = |name| {
        format!(
            " videotestsrc pattern={name} num-buffers={} ! video/x-raw,format=NV12,width=1280,height=720 ! queue ! st.",
            arguments.frames
        )
    };
    let cameras: String = match arguments.videos.len() {
        0 => PATTERNS.map(pattern).concat(),
        count => (0..count).map(file).collect(),
    };
    let running = Running::new(&format!(
        "videostitcher name=st projection=rectilinear fov=75 width=1280 height=720 \
         ! video/x-raw(memory:GLMemory),format=RGBA ! glimagesink{cameras}"
    ))?;
    for (pad, video) in arguments.videos.iter().enumerate() {
        running.set_path(&format!("file{pad}"), "location", video)?;
    }
    if let Some(calibration) = &arguments.pts {
        running.set_path("st", "pts", calibration)?;
    }
    pan(&running.element("st"));
    running.play()?;
    running.wait(|_| ())
}

/// Turns the view just before each frame is stitched.
fn pan(stitcher: &gst::Element) {
    let stitcher = stitcher
        .downcast_ref::<gst_base::Aggregator>()
        .expect("videostitcher is an aggregator");
    stitcher.set_emit_signals(true);
    stitcher.connect_samples_selected(|stitcher, _segment, pts, _dts, _duration, _info| {
        let yaw = pts.unwrap_or_default().seconds_f64() * DEGREES_PER_SECOND;
        stitcher.set_property("yaw", yaw % 360.0);
    });
}
