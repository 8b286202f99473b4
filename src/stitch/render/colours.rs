//! The colour conversions of a frame, in the form that both renderers use.

use glam::Vec2;
use gst_video::VideoInfo;

use crate::colour::Affine;
use crate::convert::cuda::sample::ChromaGrid;
use crate::stitch::rig::Camera;

/// How colours are written. Renderers sum what lies above black, so where no camera sees, black is left.
#[derive(Debug, Clone, Copy)]
pub struct OutputColours {
    /// From R'G'B' to the output's components less `black`.
    pub from_rgb: Affine,
    pub black: [f32; 3],
    /// Where chroma lies from the first pixel of a 2x2 block, if it is subsampled.
    pub chroma_site: Option<Vec2>,
}

impl OutputColours {
    pub fn of(info: &VideoInfo) -> Self {
        let from_rgb = Affine::from_rgb(info);
        Self {
            from_rgb: from_rgb.without_offset(),
            black: from_rgb.apply([0.0; 3]).map(|value| value as f32),
            chroma_site: (info.is_yuv()).then(|| Vec2::from(ChromaGrid::of(info).first) - 0.5),
        }
    }
}

/// A calibration's photometry. Decoding a value `v` to light, scaling that by `g` and encoding it again
/// comes to `g·v / (1 + (g - 1)·knee·v)`.
#[derive(Debug, Clone, Copy)]
pub struct PhotometryParams {
    pub gain: [f32; 3],
    pub knee: f32,
}

impl PhotometryParams {
    pub fn of(camera: &Camera) -> Self {
        Self {
            gain: camera.photometry.gain.map(|gain| gain as f32),
            knee: (1.0 - 1.0 / camera.photometry.response.slope) as f32,
        }
    }
}
