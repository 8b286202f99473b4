//! `examples/pytorch`. Its files are compiled in, because a GPU host has no checkout.

use std::fs;
use std::path::Path;
use std::process::Output;

use super::{FRAMES, SCENE, record};
use crate::case;
use crate::support::{bytes_of, need_elements, run, scratch, skip, tool};

const FILES: [(&str, &str); 3] = [
    (
        "gpu_frames.py",
        include_str!("../../../examples/pytorch/gpu_frames.py"),
    ),
    (
        "mean_colour.py",
        include_str!("../../../examples/pytorch/mean_colour.py"),
    ),
    ("check_frames.py", include_str!("check_frames.py")),
];
const NO_PYTORCH: i32 = 77;
const WIDTH: usize = 192;
const HEIGHT: usize = 108;
const H264: &str = "x264enc pass=quant quantizer=10 speed-preset=ultrafast";

fn python(consumer: &str, video: &Path) -> Output {
    for (name, text) in FILES {
        fs::write(scratch(name), text).unwrap();
    }
    let mut command = tool("python3");
    command
        .arg(scratch("check_frames.py"))
        .arg(consumer)
        .arg(video)
        .args([WIDTH.to_string(), HEIGHT.to_string()])
        .arg(scratch("pixels"));
    command.output().unwrap()
}

/// The pixels that Python saw, and what it printed.
fn read(consumer: &str, video: &Path) -> (Vec<u8>, String) {
    let output = python(consumer, video);
    if output.status.code() == Some(NO_PYTORCH) {
        skip("python3 has no PyTorch with CUDA");
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {errors}", output.status);
    let pixels = fs::read(scratch("pixels")).unwrap();
    assert_eq!(pixels.len(), FRAMES * 3 * WIDTH * HEIGHT);
    (pixels, String::from_utf8(output.stdout).unwrap())
}

/// Planar RGB at our size, whose rows need no padding in system memory.
fn planes(source: &str) -> Vec<u8> {
    let outcome = run(&format!(
        "{source} ! video/x-raw,format=RGBP,width={WIDTH},height={HEIGHT} ! appsink name=sink"
    ));
    outcome.samples.iter().flat_map(bytes_of).collect()
}

fn assert_same_as_a_download(pixels: &[u8], video: &Path) {
    fs::copy(video, scratch("clip")).unwrap();
    let downloaded = planes(&format!(
        "filesrc location={} ! matroskademux ! h264parse ! nvh264dec backend=nvdec ! cudaconvertscale",
        scratch("clip").display()
    ));
    assert!(pixels == downloaded);
}

fn assert_shows_the_scene(pixels: &[u8]) {
    let expected = planes(&format!("{SCENE} ! videoconvertscale method=bilinear2"));
    let differences = pixels.iter().zip(expected).map(|(a, b)| a.abs_diff(b));
    let mean = differences.map(f64::from).sum::<f64>() / pixels.len() as f64;
    assert!(mean < 4.0, "the mean difference is {mean}");
}

case!(pytorch_gets_the_buffers_own_pixels, [Gpu], {
    need_elements(&["x264enc"]);
    // A bundle's libraries come before the host's, and may be older than those that Python needs.
    if !tool("python3").args(["-c", ""]).status().unwrap().success() {
        skip("python3 does not start with this library path");
    }
    let video = record(H264);
    let (pixels, printed) = read("torch", &video);
    assert_same_as_a_download(&pixels, &video);
    assert_shows_the_scene(&pixels);

    let means = printed.split_whitespace();
    let means: Vec<f64> = means.map(|mean| mean.parse().unwrap()).collect();
    assert_eq!(means.len(), 3 * FRAMES);
    for (mean, plane) in means.iter().zip(pixels.chunks(WIDTH * HEIGHT)) {
        let expected = plane.iter().copied().map(f64::from).sum::<f64>() / plane.len() as f64;
        assert!((mean - expected).abs() < 0.02, "{mean} is not {expected}");
    }
});

case!(python_gets_the_buffers_own_pixels, [TestDriver], {
    need_elements(&["x264enc", "jpegenc"]);
    let video = record(H264);
    assert_same_as_a_download(&read("stand-in", &video).0, &video);
    // The stand-in for NVDEC decodes no pictures, so the scene comes through a software decoder.
    let video = record("videoconvert ! video/x-raw,colorimetry=1:4:0:0 ! jpegenc quality=100");
    assert_shows_the_scene(&read("stand-in", &video).0);
});

case!(python_reports_why_a_file_does_not_play, [TestDriver], {
    fs::write(scratch("notes.txt"), "This is no video.\n".repeat(9)).unwrap();
    for (name, reason) in [("absent.mp4", "not found"), ("notes.txt", "text file")] {
        let errors = String::from_utf8(python("stand-in", &scratch(name)).stderr).unwrap();
        let last = errors.lines().last().unwrap();
        assert!(
            last.contains("PipelineError") && last.contains(reason),
            "{errors}"
        );
    }
});
