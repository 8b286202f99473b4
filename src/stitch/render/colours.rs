//! The colour conversions of a frame, in the form that both renderers use.

use glam::Vec2;
use gst_video::VideoInfo;

use crate::colour::Affine;
use crate::convert::cuda::sample::ChromaGrid;
use crate::stitch::rig::Camera;

/// The output's colour encoding. Renderers add each camera's colour on top of `black`, so pixels that no
/// camera sees stay black.
#[derive(Debug, Clone, Copy)]
pub struct OutputColours {
    /// Converts R'G'B' to the output's components minus `black`.
    pub from_rgb: Affine,
    /// The inverse of `from_rgb`.
    pub to_rgb: Affine,
    pub black: [f32; 3],
    /// The offset of a chroma sample from the first pixel of its 2x2 block, if chroma is subsampled.
    pub chroma_site: Option<Vec2>,
}

impl OutputColours {
    pub fn of(info: &VideoInfo) -> Self {
        let from_rgb = Affine::from_rgb(info);
        Self {
            from_rgb: from_rgb.without_offset(),
            to_rgb: Affine::to_rgb(info).without_offset(),
            black: from_rgb.apply([0.0; 3]).map(|value| value as f32),
            chroma_site: (info.is_yuv()).then(|| Vec2::from(ChromaGrid::of(info).first) - 0.5),
        }
    }
}

/// A camera's exposure, white balance and response curve. Linearising a value `v`, scaling it by the gain `g`
/// and encoding it again simplifies to `g·v / (1 + (g - 1)·knee·v)`.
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
