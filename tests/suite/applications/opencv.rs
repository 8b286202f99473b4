//! OpenCV's `VideoCapture` and `VideoWriter`, with the GStreamer backend.

use std::fs;
use std::path::Path;

use super::ffmpeg::{MIN_PSNR_CONVERTED, Video, assert_shows};
use super::footage::{Clip, FPS, FRAME_MS, FRAMES, HEIGHT, WIDTH};
use super::process::{self, Finished, need_python, python};
use super::setup::Setup;
use crate::case;
use crate::support::scratch;

/// The frames that `opencv_capture.py` reads in these steps.
fn capture(setup: Setup, source: &str, steps: &str) -> (Vec<u8>, Finished) {
    let pixels = scratch("pixels");
    let mut command = python(include_str!("opencv_capture.py"));
    command.arg(source).arg(&pixels).args(steps.split(' '));
    let finished = process::run(setup, &mut command);
    if setup != Setup::Stock {
        finished.trace.assert_decoded_by("nvh264dec");
    }
    (fs::read(pixels).unwrap(), finished)
}

case!(captures_a_file, [NoGpu, TestDriver], {
    need_python("import cv2");
    let clip = Clip::new();
    let file = clip.path.to_str().unwrap();
    let (pixels, ours) = capture(Setup::for_decoding(), file, "rest");
    assert_shows(&pixels, &clip.video.pictures, MIN_PSNR_CONVERTED, file);
    // OpenCV's own CAP_PROP_POS_MSEC runs ahead of the frame by chance, with any decoder.
    assert_eq!(ours.trace.timestamps_at("appsink"), clip.timestamps());
    assert_eq!(ours.printed, capture(Setup::Stock, file, "1").1.printed);
});

case!(captures_a_pipeline, [NoGpu, TestDriver], {
    need_python("import cv2");
    let clip = Clip::new();
    let nv12 = Video::filtered(&clip.path, "format=nv12");
    for (elements, expected, least_psnr) in [
        ("decodebin ! videoconvert", &clip.video, MIN_PSNR_CONVERTED),
        // OpenCV hands NV12 over as the decoder gave it.
        ("qtdemux ! h264parse ! nvh264dec", &nv12, f64::INFINITY),
    ] {
        let file = clip.path.display();
        let source = format!("filesrc location={file} ! {elements} ! appsink sync=false");
        let (pixels, ours) = capture(Setup::for_decoding(), &source, "rest");
        assert_shows(&pixels, &expected.pictures, least_psnr, elements);
        assert_eq!(ours.trace.timestamps_at("appsink"), clip.timestamps());
    }
});

// With any decoder, OpenCV 4.6 seeks by time only before the first read, and by frame only to the first.
case!(seeks_and_rewinds, [NoGpu, TestDriver], {
    need_python("import cv2");
    let clip = Clip::new();
    let (file, all) = (clip.path.to_str().unwrap(), &clip.video.pictures);
    let target = 13;
    let seek = format!("POS_MSEC={}", target * FRAME_MS);
    let steps = format!("{seek} rest POS_FRAMES=0 3 POS_FRAMES=0 rest");
    let (pixels, ours) = capture(Setup::for_decoding(), file, &steps);
    let expected = [&all[target..], &all[..3], all].concat();
    assert_shows(&pixels, &expected, MIN_PSNR_CONVERTED, &steps);

    // The sink also gets the frame that prerolls before the seek, and some that OpenCV leaves unread.
    let (found, times) = (ours.trace.timestamps_at("appsink"), clip.timestamps());
    assert!(found[1..].starts_with(&times[target..]), "{found:?}");
    assert!(found.ends_with(&times), "{found:?}");
});

/// What is in `file` after `opencv_writer.py` has written the clip's frames to `target`.
fn write(setup: Setup, clip: &Clip, target: &[&str], file: &Path) -> Video {
    let pixels = scratch("pixels");
    fs::write(&pixels, clip.video.pictures.concat()).unwrap();
    let mut command = python(include_str!("opencv_writer.py"));
    command.arg(pixels);
    command.args([WIDTH, HEIGHT, FPS].map(|it| it.to_string()));
    let finished = process::run(setup, command.args(target));
    if setup != Setup::Stock {
        finished.trace.assert_encoded_by_nvh264enc();
    }
    Video::bgr(file)
}

case!(writes_through_a_pipeline, [NoGpu, TestDriver], {
    need_python("import cv2");
    let clip = Clip::new();
    for &setup in Setup::for_encoding() {
        let file = scratch(&format!("{setup:?}.mp4"));
        let pipeline = format!(
            "appsrc ! videoconvert ! nvh264enc bitrate=500 ! h264parse ! mp4mux ! filesink location={}",
            file.display()
        );
        write(setup, &clip, &[&pipeline], &file).assert_encodes(&clip.video, &format!("{setup:?}"));
    }
});

// OpenCV gives a fourcc to encodebin, which chooses the encoder by rank. It cannot write MP4 this way,
// with any encoder.
case!(writes_a_file_by_its_fourcc, [NoGpu, TestDriver], {
    need_python("import cv2");
    let clip = Clip::new();
    let written = |setup, extension, fourcc| {
        let file = scratch(&format!("{setup:?}.{extension}"));
        write(setup, &clip, &[file.to_str().unwrap(), fourcc], &file)
    };
    // On GStreamer 1.28 the last frame is written twice, with any encoder.
    let expected = written(Setup::Stock, "mkv", "avc1");
    assert!(expected.pictures.len() >= FRAMES);
    for &setup in Setup::for_encoding() {
        for (extension, fourcc) in [("mkv", "avc1"), ("avi", "H264")] {
            let context = format!("{setup:?} {extension}");
            written(setup, extension, fourcc).assert_encodes(&expected, &context);
        }
    }
});
