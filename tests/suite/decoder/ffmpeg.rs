//! The MP4 and WebM files that `scripts/test-streams` made with FFmpeg.

use std::path::PathBuf;

use super::clip::{Clip, collect};
use crate::support::scratch;

pub struct Recording {
    name: &'static str,
    extension: &'static str,
    file: &'static [u8],
    /// The MD5 of each frame, as FFmpeg decodes it.
    digests: &'static str,
}

macro_rules! recordings {
    ($extension:literal: $($constant:ident = $name:literal,)*) => {$(
        pub const $constant: Recording = Recording {
            name: $name,
            extension: $extension,
            file: include_bytes!(concat!("streams/", $name, ".", $extension)),
            digests: include_str!(concat!("streams/", $name, ".md5")),
        };
    )*};
}

recordings! {
    "mp4":
    CLOSED_GOP = "closed-gop",
    OPEN_GOP = "open-gop",
    NO_B_FRAMES = "no-b-frames",
    INTRA_REFRESH = "intra-refresh",
    BASELINE = "baseline",
    HIGH = "high",
    MANY_REFERENCES = "many-references",
    LARGER = "larger",
    H265_OPEN_GOP = "h265-open-gop",
    FLASH = "flash",
    H265_TOP_FIELD_FIRST = "h265-top-field-first",
    H265_BOTTOM_FIELD_FIRST = "h265-bottom-field-first",
    OPEN_GOP_PYRAMID = "open-gop-pyramid",
    H265_OPEN_GOP_FLAT = "h265-open-gop-flat",
}

recordings! {
    "webm":
    VP9 = "vp9",
    VP9_10_BIT = "vp9-10-bit",
    VP9_ODD_SIZE = "vp9-odd-size",
    VP9_RESIZED = "vp9-resized",
}

impl Recording {
    pub fn path(&self) -> PathBuf {
        let path = scratch(&format!("{}.{}", self.name, self.extension));
        if !path.exists() {
            std::fs::write(&path, self.file).unwrap();
        }
        path
    }

    /// The codec as element names spell it, such as `h264`.
    pub fn codec(&self) -> &'static str {
        let named = ["h265", "vp9"]
            .into_iter()
            .find(|it| self.name.starts_with(it));
        named.unwrap_or("h264")
    }

    pub fn digests(&self) -> Vec<md5::Digest> {
        let digest = |hex| md5::Digest(u128::from_str_radix(hex, 16).unwrap().to_be_bytes());
        self.digests.lines().map(digest).collect()
    }

    pub fn clip(&self, stream_format: &str) -> Clip {
        let (path, codec) = (self.path(), self.codec());
        // A byte stream has its parameter sets before each key frame.
        let repeat = if stream_format == "byte-stream" {
            -1
        } else {
            0
        };
        let samples = collect(&format!(
            "filesrc location={} ! qtdemux ! {codec}parse config-interval={repeat} \
             ! video/x-{codec},stream-format={stream_format},alignment=au",
            path.display()
        ));
        Clip::of(&samples, self.digests())
    }
}
