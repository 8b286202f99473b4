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
