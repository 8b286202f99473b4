//! gst-rtsp-server with `nvh264enc` in its factory, and a client on the loopback interface.

use std::fs;
use std::path::Path;

use super::ffmpeg::{MIN_PSNR_ENCODED, Picture, Video, assert_shows};
use super::footage::{Clip, FRAME_MS, FRAMES, HEIGHT, WIDTH};
use super::process::{self, Process, need_python, python};
use super::setup::Setup;
use super::trace::Trace;
use crate::case;
use crate::support::{bytes_of, run, scratch};

const IMPORT: &str = "import gi; gi.require_version('GstRtspServer', '1.0')";

/// What our decoder must make of a recording, in NV12. The NVDEC stand-in cannot know the pictures
/// of a stream that is encoded as it plays, and gives a pattern for each access unit.
fn decoded(setup: Setup, recording: &Path) -> Vec<Picture> {
    if setup == Setup::NoGpu {
        return Video::filtered(recording, "format=nv12").pictures;
    }
    let pattern = |unit: &gst::Sample| {
        let seed = test_nvdec::seed(&bytes_of(unit));
        let rows = (0..HEIGHT * 3 / 2).map(|row| (row / HEIGHT, row % HEIGHT));
        let bytes =
            |(plane, row)| (0..WIDTH).map(move |x| test_nvdec::pattern(seed, plane, x, row));
        rows.flat_map(bytes).collect()
    };
    let file = recording.display();
    let units = run(&format!(
        "filesrc location={file} ! matroskademux ! appsink name=sink"
    ));
    units.samples.iter().map(pattern).collect()
}

/// Serves the frames of `source` to a client that both decodes and records them. Gives the server's trace.
fn check_stream(setup: Setup, source: &str, expected: &Video) -> Trace {
    let factory = format!("{source} ! nvh264enc bitrate=500 ! rtph264pay name=pay0 pt=96");
    let mut server = Process::start(setup, python(include_str!("rtsp_server.py")).arg(factory));
    let (pixels, recording) = (scratch("pixels"), scratch("recording.mkv"));
    // TCP loses no packet on a busy machine, and without a buffer mode the times are the sender's.
    // The client would cut off a server that falls behind by more than the latency.
    let client = format!(
        "rtspsrc location={} protocols=tcp buffer-mode=none latency=30000 ! tee name=tee \
         ! queue ! decodebin ! video/x-raw,format=NV12 ! identity ! filesink location={} \
         tee. ! queue ! rtph264depay ! h264parse ! matroskamux ! filesink location={}",
        server.first_line(),
        pixels.display(),
        recording.display()
    );
    let client = process::run(setup, python(include_str!("rtsp_client.py")).arg(client)).trace;
    let server = server.wait().trace;
    let context = format!("{setup:?}");

    server.assert_encoded_by_nvh264enc();
    let received = Video::bgr(&recording).pictures.concat();
    assert_shows(&received, &expected.pictures, MIN_PSNR_ENCODED, &context);

    client.assert_decoded_by("nvh264dec");
    let (pixels, exact) = (fs::read(pixels).unwrap(), f64::INFINITY);
    assert_shows(&pixels, &decoded(setup, &recording), exact, &context);
    let times = client.timestamps_at("identity");
    let elapsed_ms = |time: &gst::ClockTime| ((*time - times[0]).useconds() as usize + 500) / 1000;
    assert_eq!(
        Vec::from_iter(times.iter().map(elapsed_ms)),
        Vec::from_iter((0..FRAMES).map(|frame| frame * FRAME_MS)),
        "{context}"
    );
    server
}

case!(serves_a_file, [NoGpu, TestDriver], {
    need_python(IMPORT);
    let clip = Clip::new();
    let source = format!("filesrc location={} ! decodebin", clip.path.display());
    for &setup in Setup::for_encoding() {
        check_stream(setup, &source, &clip.video).assert_decoded_by("nvh264dec");
    }
});

case!(serves_a_live_source, [NoGpu, TestDriver], {
    need_python(IMPORT);
    let source = format!(
        "videotestsrc num-buffers={FRAMES} pattern=smpte75 horizontal-speed=4 \
         ! video/x-raw,format=YUY2,width={WIDTH},height={HEIGHT},framerate=25/1"
    );
    let file = scratch("live.mkv");
    run(&format!(
        "{source} ! matroskamux ! filesink location={}",
        file.display()
    ));
    let expected = Video::bgr(&file);
    let live = source.replace("videotestsrc", "videotestsrc is-live=true");
    for &setup in Setup::for_encoding() {
        check_stream(setup, &live, &expected);
    }
});
