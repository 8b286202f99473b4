//! `gst-nvcodec stitch` on a minute of two cameras with sound, against the same pipeline in `gst-launch-1.0`.
//! Each process is timed from its start to its exit.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use gst::prelude::*;

use crate::harness::{Area, Case, Measurement, Side, Target, Unit, cache, data, launch, wait_for};

const FRAMES: usize = 1800;
const STILLS: [&str; 2] = ["GPFR7152_img1.jpg", "GPBK7152_img1.jpg"];

inventory::submit!(Area(cases));

fn cases() -> Vec<Case> {
    let with_rig = |side| match side {
        Side::Ours => measure(stitch().arg("--rig").arg(project())),
        Side::Peer => measure(&mut by_hand()),
    };
    vec![
        Case::new("stitch/command/with-rig", with_rig)
            .against("gst-launch")
            .target(Target::Ratio(0.85)),
        Case::new("stitch/command/calibrating", |_| measure(&mut stitch())),
    ]
}

fn project() -> PathBuf {
    data("rigs/gopro-fusion/made.pto")
}

fn output() -> PathBuf {
    cache().join("command.mp4")
}

fn stitch() -> Command {
    let program = std::env::current_exe()
        .unwrap()
        .with_file_name("../gst-nvcodec");
    let mut command = Command::new(program);
    command.args(["stitch", "--width", "3840", "--output"]);
    command.arg(output()).args(recordings());
    command
}

fn by_hand() -> Command {
    let [front, back] = recordings().map(|path| format!("filesrc location=\"{}\"", path.display()));
    let line = format!(
        "videostitcher name=st pts=\"{}\" width=3840 exposure=auto \
         ! nvh264enc rc-mode=vbr const-quality=21 bframes=3 b-adapt=true rc-lookahead=32 temporal-aq=true \
         ! h264parse ! mp4mux name=mux ! filesink location=\"{}\" \
         {front} ! qtdemux name=front front.video_0 ! queue ! h264parse ! nvh264dec ! queue ! st.sink_0 \
         front.audio_0 ! queue max-size-buffers=0 max-size-bytes=0 max-size-time=0 ! mux. \
         {back} ! qtdemux ! queue ! h264parse ! nvh264dec ! queue ! st.sink_1",
        project().display(),
        output().display()
    );
    let mut command = Command::new("gst-launch-1.0");
    command.args(line.split(' '));
    command
}

fn measure(command: &mut Command) -> Measurement {
    std::fs::remove_file(output()).ok();
    let started = Instant::now();
    let result = command.env("GST_NVCODEC_FALLBACK", "off").output().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    let text = String::from_utf8_lossy(&result.stderr);
    assert!(
        result.status.success() && !text.contains("--offset"),
        "{text}"
    );
    assert_eq!(frames_in(&output()), FRAMES);
    Measurement::new(FRAMES as f64 / seconds, Unit::Fps)
}

fn frames_in(video: &Path) -> usize {
    let pipeline = launch(&format!(
        "filesrc location=\"{}\" ! qtdemux ! video/x-h264 ! appsink name=sink sync=false",
        video.display()
    ));
    let sink: gst_app::AppSink = pipeline.by_name("sink").and_downcast().unwrap();
    pipeline.set_state(gst::State::Playing).unwrap();
    let frames =
        std::iter::from_fn(|| sink.try_pull_sample(gst::ClockTime::from_seconds(10))).count();
    pipeline.set_state(gst::State::Null).unwrap();
    frames
}

/// A frame of each camera of a GoPro Fusion as a minute of video, with the same noise as sound. Made on
/// first use.
fn recordings() -> [PathBuf; 2] {
    let paths = STILLS.map(|still| cache().join(format!("minute-{still}.mp4")));
    if paths.iter().all(|path| path.exists()) {
        return paths;
    }
    let queue = "queue max-size-buffers=0 max-size-bytes=0 max-size-time=0";
    let mut description = format!(
        "audiotestsrc wave=pink-noise samplesperbuffer=1600 num-buffers={FRAMES} \
         ! audio/x-raw,rate=48000,channels=2 ! voaacenc ! tee name=sound"
    );
    for (number, (still, path)) in STILLS.iter().zip(&paths).enumerate() {
        description += &format!(
            " filesrc location=\"{}\" ! jpegdec ! videoconvert ! video/x-raw,format=NV12,colorimetry=bt709 \
             ! imagefreeze num-buffers={FRAMES} ! video/x-raw,framerate=30/1 \
             ! nvh264enc bitrate=45000 gop-size=30 ! h264parse ! mp4mux name=mux{number} \
             ! filesink location=\"{}\" sound. ! {queue} ! mux{number}.",
            data("rigs/gopro-fusion").join(still).display(),
            path.with_extension("part").display()
        );
    }
    let pipeline = launch(&description);
    // A failure arrives on the bus, with its reason.
    pipeline.set_state(gst::State::Playing).ok();
    wait_for(&pipeline, gst::MessageType::Eos);
    pipeline.set_state(gst::State::Null).unwrap();
    for path in &paths {
        std::fs::rename(path.with_extension("part"), path).unwrap();
    }
    paths
}
