//! The transcoder, the live stitch and the viewer.

use std::fs;
use std::process::Child;

use gst::prelude::*;

use super::{FRAMES, record};
use crate::case;
use crate::support::files::example;
use crate::support::{launch, need_elements, run, scratch};

const TIMEOUT: gst::ClockTime = gst::ClockTime::from_seconds(90);
const TO_RGB: &str =
    "nvh264dec ! video/x-raw ! videoconvert ! video/x-raw,format=RGBx ! appsink name=sink";

fn is_near(found: [u8; 3], expected: [u8; 3]) -> bool {
    found.iter().zip(expected).all(|(a, b)| a.abs_diff(b) < 24)
}

/// The colour of an RGBx frame at these fractions of its width and height.
fn colour(sample: &gst::Sample, x: f64, y: f64) -> [u8; 3] {
    let info = gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
    let row = (y * f64::from(info.height())) as usize * info.stride()[0] as usize;
    let at = row + 4 * (x * f64::from(info.width())) as usize;
    let pixels = sample.buffer().unwrap().map_readable().unwrap();
    pixels[at..at + 3].try_into().unwrap()
}

case!(transcode_scales_and_shows_progress, [NoGpu, Gpu], {
    need_elements(&["x264enc"]);
    let (input, output) = (record("x264enc"), scratch("out.mp4"));
    let transcode = || {
        let mut command = example("transcode");
        command.arg(&input).arg(&output).args(["--height", "90"]);
        command.output().unwrap()
    };
    let first = transcode();
    assert!(first.status.success(), "{first:?}");
    assert!(
        String::from_utf8_lossy(&first.stdout).contains("100%"),
        "{first:?}"
    );
    let decoded = run(&format!(
        "filesrc location={} ! qtdemux ! h264parse ! {TO_RGB}",
        output.display()
    ));
    assert_eq!(decoded.samples.len(), FRAMES);
    let last = decoded.samples.last().unwrap();
    let info = gst_video::VideoInfo::from_caps(last.caps().unwrap()).unwrap();
    assert_eq!((info.width(), info.height()), (160, 90));
    let corner = colour(last, 0.01, 0.01);
    assert!(is_near(corner, [0x20, 0x40, 0xc0]), "{corner:?}");

    let written = fs::read(&output).unwrap();
    assert_eq!(transcode().status.code(), Some(1));
    assert!(fs::read(&output).unwrap() == written);
});

// Reference white is 58% in PQ. With a peak of 1000 cd/m², the EETF of ITU-R BT.2390 takes it to 159 cd/m²,
// which is 90% in SDR.
case!(transcode_gives_sdr, [NoGpu], {
    need_elements(&["x264enc"]);
    let (input, output) = (scratch("hdr.mkv"), scratch("out.mp4"));
    run(&format!(
        "videotestsrc num-buffers=3 pattern=solid-color foreground-color=0xff949494 \
         ! video/x-raw,format=I420,width=320,height=180,colorimetry=bt2100-pq \
         ! x264enc ! matroskamux ! filesink location={}",
        input.display()
    ));
    let outcome = example("transcode").arg(input).arg(&output).output();
    assert!(outcome.unwrap().status.success());
    let decoded = run(&format!(
        "filesrc location={} ! qtdemux ! h264parse name=parser ! {TO_RGB}",
        output.display()
    ));
    let white = colour(&decoded.samples[0], 0.5, 0.5);
    assert!(is_near(white, [230; 3]), "{white:?}");
    let parsed = decoded.element("parser").static_pad("src").unwrap();
    let caps = parsed.current_caps().unwrap();
    assert_eq!(caps.structure(0).unwrap().get("colorimetry"), Ok("bt709"));
});

case!(a_failed_transcode_leaves_no_file, [NoGpu], {
    let (sound, output) = (scratch("sound.mka"), scratch("out.mp4"));
    run(&format!(
        "audiotestsrc num-buffers=3 ! matroskamux ! filesink location={}",
        sound.display()
    ));
    for input in [sound, scratch("absent.mp4")] {
        let outcome = example("transcode").arg(input).arg(&output).output();
        assert_eq!(outcome.unwrap().status.code(), Some(1));
        assert!(!output.exists());
    }
});

/// A program that a failing case does not leave running.
struct Sender(Child);

impl Drop for Sender {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

case!(live_rtp_reaches_a_receiver_on_loopback, [NoGpu, Gpu], {
    let receiver = launch(&format!(
        "udpsrc name=socket address=127.0.0.1 port=0 reuse=false buffer-size=200000 \
           caps=application/x-rtp,media=video,encoding-name=H264,clock-rate=90000 \
         ! queue ! rtph264depay ! h264parse ! {TO_RGB} sync=false"
    ));
    receiver.set_state(gst::State::Playing).unwrap();
    let port: i32 = receiver.by_name("socket").unwrap().property("port");
    let mut command = example("live_rtp");
    command.args(["--width", "384", "--port", &port.to_string()]);
    let mut sender = Sender(command.spawn().unwrap());

    // The cameras face 0, 90, 180 and -90 degrees. A ball or a late camera spoils some frames.
    let cameras = [
        (0.5, [200, 30, 30]),
        (0.75, [30, 200, 30]),
        (0.0, [30, 30, 200]),
        (0.25, [128; 3]),
    ];
    let sink: gst_app::AppSink = receiver.by_name("sink").and_downcast().unwrap();
    let frames = (0..1000).map(|_| sink.try_pull_sample(TIMEOUT).expect("no frame arrives"));
    let whole = frames.filter(|frame| {
        let found = cameras.map(|(x, _)| colour(frame, x, 0.5));
        println!("{found:?}");
        (found.iter().zip(cameras)).all(|(found, (_, expected))| is_near(*found, expected))
    });
    assert_eq!(whole.take(10).count(), 10);

    // SAFETY: takes no pointers, and the child has not been waited for, so the number is still its own.
    unsafe { libc::kill(sender.0.id() as i32, libc::SIGINT) };
    assert!(sender.0.wait().unwrap().success());
    receiver.set_state(gst::State::Null).unwrap();
});

case!(view_plays_to_its_end, [NoGpu], {
    let output = example("view").args(["--frames", "2"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
});
