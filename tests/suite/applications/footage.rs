//! The clips that the applications are given.

use std::path::PathBuf;

use gst::ClockTime;

use super::ffmpeg::{self, MIN_PSNR_ENCODED, Video};
use crate::support::{Level, level, need_elements, nvdec, run, scratch};

pub const FPS: usize = 25;
pub const FRAME_MS: usize = 1000 / FPS;
pub const FRAMES: usize = 30;
/// Neither is a multiple of 8, so every picture is cropped and its rows are padded somewhere.
pub const WIDTH: usize = 212;
pub const HEIGHT: usize = 156;
/// GOPs of ten frames, with B-frames that are not references, as the test driver needs.
pub const H264: &str =
    "-c:v libx264 -x264-params keyint=10:scenecut=0:b-adapt=0:bframes=2:b-pyramid=none";

/// An MP4 file with H.264 and AAC.
pub struct Clip {
    pub path: PathBuf,
    /// In BGR.
    pub video: Video,
}

impl Clip {
    pub fn new() -> Self {
        Self::with("clip", &format!("testsrc2=s={WIDTH}x{HEIGHT}"), 440)
    }

    /// `pattern` is one of FFmpeg's video sources.
    pub fn with(name: &str, pattern: &str, tone_hz: u32) -> Self {
        need_elements(&["avdec_h264", "x264enc"]);
        let path = scratch(&format!("{name}.mp4"));
        let ms = FRAMES * FRAME_MS;
        // Blurred, it depends little on how chroma is interpolated. Pictures of this size are taken
        // for BT.601 unless they say otherwise, so BT.709 shows whether the colorimetry is passed on.
        ffmpeg::run(&format!(
            "-f lavfi -i {pattern}:r={FPS}:d={ms}ms -f lavfi -i sine=f={tone_hz}:d={ms}ms \
             -vf scroll=h=0.02,gblur=sigma=3,scale=out_color_matrix=bt709,format=yuv420p \
             -colorspace bt709 -color_primaries bt709 -color_trc bt709 {H264} -crf 18 -c:a aac {}",
            path.display()
        ));
        if level() == Level::TestDriver {
            nvdec::store_pictures(&path);
        }
        let video = Video::bgr(&path);
        assert_eq!(video.pictures.len(), FRAMES);
        for pair in video.pictures.windows(2) {
            let psnr = ffmpeg::picture_psnr(&pair[0], &pair[1]);
            assert!(
                psnr < MIN_PSNR_ENCODED - 3.0,
                "a frame could pass for the next"
            );
        }
        Self { path, video }
    }

    pub fn uri(&self) -> String {
        glib::filename_to_uri(&self.path, None).unwrap().into()
    }

    /// The timestamps that the demuxer gives the frames, in display order. The first is not zero.
    pub fn timestamps(&self) -> Vec<ClockTime> {
        let units = run(&format!(
            "filesrc location={} ! qtdemux ! video/x-h264 ! appsink name=sink",
            self.path.display()
        ));
        let pts = |unit: &gst::Sample| unit.buffer().unwrap().pts().unwrap();
        let mut timestamps: Vec<_> = units.samples.iter().map(pts).collect();
        timestamps.sort();
        timestamps
    }
}
