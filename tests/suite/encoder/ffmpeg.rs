//! What FFmpeg makes of a file.

use std::path::{Path, PathBuf};

use crate::support::{bytes_of, scratch, tool};

/// Writes byte-stream samples to a file.
pub fn save(samples: &[gst::Sample]) -> PathBuf {
    let path = scratch("stream.h264");
    let bytes: Vec<_> = samples.iter().flat_map(bytes_of).collect();
    std::fs::write(&path, bytes).unwrap();
    path
}

/// The values of ffprobe's `entries`, such as `frame=key_frame`: one line for each item.
pub fn probe(file: &Path, entries: &str) -> Vec<String> {
    let mut ffprobe = tool("ffprobe");
    ffprobe.args(["-v", "error", "-of", "csv=p=0", "-show_entries", entries]);
    let output = ffprobe.arg(file).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let text = String::from_utf8(output.stdout).unwrap();
    // Side data adds empty fields and lines.
    let lines = text.lines().map(|line| line.trim_end_matches(','));
    let filled = lines.filter(|line| !line.is_empty());
    filled.map(String::from).collect()
}

/// The MD5 of each picture, from a decoding that must meet no fault in the stream or its timestamps.
#[track_caller]
pub fn picture_sums(file: &Path) -> Vec<String> {
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg.args("-v warning -err_detect explode -threads 1 -i".split(' '));
    ffmpeg
        .arg(file)
        .args("-fps_mode passthrough -f framemd5 -".split(' '));
    let output = ffmpeg.output().unwrap();
    // flvmux pads its index with a string that is too long for FFmpeg, whatever the encoder.
    let is_fault = |line: &&str| !line.ends_with("AMF_DATA_TYPE_STRING parsing failed");
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert_eq!(complaints.lines().find(is_fault), None, "{file:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let pictures = text.lines().filter(|line| !line.starts_with('#'));
    pictures
        .map(|line| line.rsplit(' ').next().unwrap().into())
        .collect()
}

/// Each value that a syntax element of the headers has, in the order of the stream, without repeats.
pub fn header_values(file: &Path, element: &str) -> Vec<u32> {
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg.args(["-nostats", "-i"]).arg(file);
    ffmpeg.args("-c copy -bsf:v trace_headers -f null -".split(' '));
    let log = String::from_utf8(ffmpeg.output().unwrap().stderr).unwrap();
    let lines = log
        .lines()
        .filter(|line| line.split(' ').any(|word| word == element));
    let mut values: Vec<_> = lines
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
        .collect();
    values.dedup();
    values
}
