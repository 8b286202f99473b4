//! FFmpeg as the judge of what a file holds, and the comparison of pictures.

use std::fs;
use std::path::Path;

use crate::support::{psnr, scratch, tool};

/// The least PSNR of a picture after another library's conversion to BGR, in decibels. Converters
/// interpolate chroma in different ways.
pub const MIN_PSNR_CONVERTED: f64 = 33.0;
/// The same after lossy coding too. A neighbouring frame, or the wrong colour matrix, falls short of it.
pub const MIN_PSNR_ENCODED: f64 = 29.0;

/// Filters that convert by the colour matrix and the range that a file names. H.264 has chroma at the
/// left one of two pixels, and FFmpeg's scaler would take it to lie between them.
pub const TO_BGR: &str =
    "scale=flags=bilinear+accurate_rnd+full_chroma_int:in_h_chr_pos=0,format=bgr24";

/// The bytes of one frame, without padding.
pub type Picture = Vec<u8>;

/// Runs FFmpeg and gives its output. Any complaint is a failure. `arguments` is split at spaces.
#[track_caller]
pub fn run(arguments: &str) -> Vec<u8> {
    let output = tool("ffmpeg")
        .args(["-v", "error", "-xerror", "-y"])
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && complaints.is_empty(),
        "ffmpeg {arguments}: {complaints}"
    );
    output.stdout
}

pub struct Video {
    pub pictures: Vec<Picture>,
    pub times_ms: Vec<i64>,
}

impl Video {
    #[track_caller]
    pub fn bgr(file: &Path) -> Self {
        Self::filtered(file, TO_BGR)
    }

    #[track_caller]
    pub fn filtered(file: &Path, filters: &str) -> Self {
        let list = scratch("frames.txt");
        let each = format!("-an -vf {filters} -fps_mode passthrough -enc_time_base 1/1000");
        let bytes = run(&format!(
            "-copyts -err_detect explode -i {} {each} -f rawvideo - {each} -f framecrc {}",
            file.display(),
            list.display()
        ));
        // The columns are the stream, DTS, PTS, duration, size and checksum.
        let pts = |line: &str| line.split(',').nth(2).unwrap().trim().parse().unwrap();
        let list = fs::read_to_string(list).unwrap();
        let lines = list.lines().filter(|line| !line.starts_with('#'));
        let times_ms: Vec<_> = lines.map(pts).collect();
        assert!(!bytes.is_empty(), "{} has no frames", file.display());
        let pictures = bytes.chunks(bytes.len() / times_ms.len()).map(Vec::from);
        Self {
            pictures: pictures.collect(),
            times_ms,
        }
    }

    /// Fails unless these are the frames of `original`, at the same times, after lossy coding.
    #[track_caller]
    pub fn assert_encodes(&self, original: &Self, context: &str) {
        assert_eq!(self.times_ms, original.times_ms, "{context}");
        assert_shows(
            &self.pictures.concat(),
            &original.pictures,
            MIN_PSNR_ENCODED,
            context,
        );
    }
}

/// The sound of a file, as one channel.
pub fn sound(file: &Path) -> Vec<i16> {
    let bytes = run(&format!("-i {} -vn -ac 1 -f s16le -", file.display()));
    let samples = bytes.as_chunks().0.iter();
    samples.copied().map(i16::from_le_bytes).collect()
}

pub fn picture_psnr(a: &[u8], b: &[u8]) -> f64 {
    psnr(a.iter().zip(b).map(|(a, b)| a.abs_diff(*b).into()))
}

/// Fails unless `bytes` are the `expected` pictures one after another, each with at least this PSNR.
#[track_caller]
pub fn assert_shows(bytes: &[u8], expected: &[Picture], least_psnr: f64, context: &str) {
    let size = expected[0].len();
    let count = bytes.len() as f64 / size as f64;
    assert_eq!(count, expected.len() as f64, "{context}: number of frames");
    for (index, (found, expected)) in bytes.chunks(size).zip(expected).enumerate() {
        let psnr = picture_psnr(found, expected);
        assert!(
            psnr >= least_psnr,
            "{context}: frame {index} has {psnr:.1} dB"
        );
    }
}
