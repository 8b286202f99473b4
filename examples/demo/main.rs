//! Films a generated scene with four cameras, then decodes, stitches and encodes the footage.
//!
//! `scripts/demo` builds this and runs it with the plugin on GStreamer's path.

mod footage;
mod outputs;
mod scene;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use footage::{CAMERAS, FRAME_RATE};
use glam::UVec2;
use gstnvcodec::testing::output_file::cannot_write;
use outputs::{Drafts, Outputs, PICTURE, VIDEO};
use support::{Outcome, Running};

const CAMERA_SIZE: UVec2 = UVec2::new(1920, 1080);

/// Makes footage for a four-camera rig and stitches it into a 360-degree video.
#[derive(Parser)]
#[command(name = "scripts/demo", args_override_self = true)]
struct Arguments {
    /// Where the footage, the video and the picture go.
    #[arg(long, default_value = "target/demo")]
    folder: PathBuf,
    /// The length of the video.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

fn main() -> ExitCode {
    support::exit_code(demonstrate(&Arguments::parse()))
}

fn demonstrate(arguments: &Arguments) -> Outcome {
    gst::init()?;
    let folder = std::path::absolute(&arguments.folder)?;
    std::fs::create_dir_all(&folder)
        .map_err(|cause| format!("cannot make {}: {cause}", folder.display()))?;
    let frames = arguments.seconds * FRAME_RATE;
    let project = footage::project(CAMERA_SIZE);
    let outputs = Outputs::new(&folder, &project)?;
    support::fail_on_ctrl_c()?;
    let drafts = outputs.drafts()?;
    std::fs::write(drafts.project.path(), project)
        .map_err(|cause| cannot_write(&folder, &cause))?;
    for (camera, draft) in drafts.cameras.iter().enumerate() {
        println!("Filming camera {} of {CAMERAS}", camera + 1);
        footage::film(camera, CAMERA_SIZE, frames, draft.path())?;
    }
    stitch(&drafts, frames)?;
    snapshot(drafts.video.path(), drafts.picture.path())?;
    outputs.commit(drafts)?;
    println!(
        "Video:    {}\nPicture:  {}",
        folder.join(VIDEO).display(),
        folder.join(PICTURE).display()
    );
    Ok(())
}

fn stitch(files: &Drafts, frames: u64) -> Outcome {
    let branch = |camera| {
        format!(
            " filesrc name=in{camera} ! qtdemux ! h264parse ! nvh264dec name=decoder{camera} ! queue ! st.sink_{camera}"
        )
    };
    let branches: String = (0..CAMERAS).map(branch).collect();
    let running = Running::new(&format!(
        "videostitcher name=st width=3840 height=1920 ! nvh264enc name=encoder ! h264parse ! mp4mux ! filesink name=out{branches}"
    ))?;
    running.set_path("st", "pts", files.project.path())?;
    running.set_path("out", "location", files.video.path())?;
    for (camera, footage) in files.cameras.iter().enumerate() {
        running.set_path(&format!("in{camera}"), "location", footage.path())?;
    }
    println!(
        "Stitching {CAMERAS} x {}x{} to 3840x1920",
        CAMERA_SIZE.x, CAMERA_SIZE.y
    );
    let started = Instant::now();
    running.play()?;
    running.wait(|position| {
        let done = (position * FRAME_RATE).seconds();
        support::status(format_args!("  frame {done} of {frames}"));
    })?;
    let seconds = started.elapsed().as_secs_f64();
    println!(
        "Stitched {frames} frames in {seconds:.1} s: {:.1} fps, start-up included",
        frames as f64 / seconds
    );
    for (label, name) in [
        ("Decoder: ", "decoder0"),
        ("Stitcher:", "st"),
        ("Encoder: ", "encoder"),
    ] {
        println!("{label} {}", running.backend(name));
    }
    Ok(())
}

fn snapshot(video: &Path, picture: &Path) -> Outcome {
    let running = Running::new(
        "filesrc name=in ! qtdemux ! h264parse ! nvh264dec ! video/x-raw ! imagefreeze num-buffers=1 ! videoconvert \
         ! video/x-raw,format=RGB ! pngenc compression-level=3 ! filesink name=out",
    )?;
    running.set_path("in", "location", video)?;
    running.set_path("out", "location", picture)?;
    running.play()?;
    running.wait(|_| ())
}
