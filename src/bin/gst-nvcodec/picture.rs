//! Writing one stitched frame as a PNG or JPEG file.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PictureFormat {
    Png,
    Jpeg,
}

impl PictureFormat {
    pub fn of(name: &Path) -> Option<Self> {
        match name.extension()?.to_ascii_lowercase().to_str()? {
            "png" => Some(Self::Png),
            "jpg" | "jpeg" => Some(Self::Jpeg),
            _ => None,
        }
    }

    /// The elements between the stitcher and the file. The encoder ends the stream after one frame.
    pub fn elements(self) -> String {
        let encoder = match self {
            Self::Png => "pngenc",
            Self::Jpeg => "jpegenc quality=92",
        };
        // `jpegenc` takes any YUV for JPEG's own, so it gets RGB.
        format!(
            "video/x-raw,format=RGBA ! videoconvert ! video/x-raw,format=RGB ! {encoder} name=encoder snapshot=true"
        )
    }
}
