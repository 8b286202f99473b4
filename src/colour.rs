//! Matrices between the colour encodings of video formats.
//!
//! They act on three samples, Y'CbCr or R'G'B', normalised to 0..1 by the largest value of their bit
//! depth. Primaries and transfer functions are the job of [`ToneMap`].

mod primaries;
mod tone;
mod transfer;

use glam::{Affine3A, DAffine3, DMat3, DVec3};
use gst_video::{VideoColorMatrix, VideoColorRange, VideoInfo};
pub use tone::{ToneMap, ToneTables, is_hdr, is_ordinary};
pub use transfer::Curve;

/// A matrix entry that cannot move even a 16-bit code.
pub const NEGLIGIBLE: f32 = 1e-6;

/// A 3x4 matrix: a linear map and an offset.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Affine(DAffine3);

impl Affine {
    pub const IDENTITY: Self = Self(DAffine3::IDENTITY);

    /// From the samples of `info` to full-range R'G'B'.
    pub fn to_rgb(info: &VideoInfo) -> Self {
        Self(Self::from_rgb(info).0.inverse())
    }

    /// From full-range R'G'B' to the samples of `info`.
    pub fn from_rgb(info: &VideoInfo) -> Self {
        let is_rgb = info.format_info().is_rgb();
        let largest = f64::from((1u32 << info.format_info().depth()[0]) - 1);
        // The normalised size of one 8-bit code. The standards give their ranges, such as 16..235, in
        // those.
        let step = (largest + 1.0) / 256.0 / largest;
        let limited = match info.colorimetry().range() {
            VideoColorRange::Range16_235 => true,
            VideoColorRange::Range0_255 => false,
            _ => !is_rgb,
        };
        let (black, luma_span, chroma_span) = match limited {
            true => (16.0 * step, 219.0 * step, 224.0 * step),
            false => (0.0, 1.0, 1.0),
        };
        if is_rgb {
            let scale = DMat3::from_diagonal(DVec3::splat(luma_span));
            return Self(DAffine3::from_mat3_translation(scale, DVec3::splat(black)));
        }
        let (kr, kb) = luma_weights(info);
        let luma = DVec3::new(kr, 1.0 - kr - kb, kb);
        let rows = DMat3::from_cols(
            luma * luma_span,
            (DVec3::Z - luma) * (chroma_span / (2.0 * (1.0 - kb))),
            (DVec3::X - luma) * (chroma_span / (2.0 * (1.0 - kr))),
        );
        let offset = DVec3::new(black, 128.0 * step, 128.0 * step);
        Self(DAffine3::from_mat3_translation(rows.transpose(), offset))
    }

    /// From the samples of `from` to those of `to`. Exactly the identity where they are encoded alike.
    pub fn between(from: &VideoInfo, to: &VideoInfo) -> Self {
        match Self::from_rgb(from) == Self::from_rgb(to) {
            true => Self::IDENTITY,
            false => Self::to_rgb(from).then(Self::from_rgb(to)),
        }
    }

    /// The linear part alone.
    pub fn without_offset(self) -> Self {
        Self(DAffine3::from_mat3(self.0.matrix3))
    }

    /// This map followed by `next`.
    pub fn then(self, next: Self) -> Self {
        Self(next.0 * self.0)
    }

    pub fn apply(&self, samples: [f64; 3]) -> [f64; 3] {
        self.0.transform_point3(samples.into()).into()
    }

    /// Whether component `output` of the result changes with component `input`.
    pub fn depends_on(&self, output: usize, input: usize) -> bool {
        self.0.matrix3.col(input)[output].abs() > NEGLIGIBLE.into()
    }

    pub fn single_precision(&self) -> Affine3A {
        Affine3A::from_cols_array(&self.0.to_cols_array().map(|entry| entry as f32))
    }

    /// Three rows of three factors and an offset, as the kernels take it.
    pub fn rows(&self) -> [f32; 12] {
        let columns = self.0.to_cols_array_2d();
        std::array::from_fn(|index| columns[index % 4][index / 4] as f32)
    }
}

/// Kr and Kb. Untagged video is BT.709 above 576 lines and BT.601 up to there, as everywhere in GStreamer.
fn luma_weights(info: &VideoInfo) -> (f64, f64) {
    const BT709: (f64, f64) = (0.2126, 0.0722);
    const BT601: (f64, f64) = (0.299, 0.114);
    match info.colorimetry().matrix() {
        VideoColorMatrix::Bt709 => BT709,
        VideoColorMatrix::Bt601 => BT601,
        VideoColorMatrix::Fcc => (0.30, 0.11),
        VideoColorMatrix::Smpte240m => (0.212, 0.087),
        VideoColorMatrix::Bt2020 => (0.2627, 0.0593),
        _ if info.height() > 576 => BT709,
        _ => BT601,
    }
}

#[cfg(test)]
mod tests {
    use gst_video::VideoFormat;

    use super::*;

    fn info(format: VideoFormat, colorimetry: &str) -> VideoInfo {
        gst::init().unwrap();
        let colorimetry = colorimetry.parse().unwrap();
        VideoInfo::builder(format, 64, 64)
            .colorimetry(&colorimetry)
            .build()
            .unwrap()
    }

    /// Pure red as the standards tabulate it.
    #[test]
    fn red_has_the_code_values_of_the_standards() {
        for (format, colorimetry, largest, expected) in [
            (VideoFormat::I420, "bt601", 255.0, [81.0, 90.0, 240.0]),
            (VideoFormat::I420, "bt709", 255.0, [63.0, 102.0, 240.0]),
            (
                VideoFormat::I42010le,
                "bt709",
                1023.0,
                [250.0, 409.0, 960.0],
            ),
            (VideoFormat::Y42b, "1:4:0:0", 255.0, [76.0, 85.0, 256.0]),
        ] {
            let red = Affine::from_rgb(&info(format, colorimetry)).apply([1.0, 0.0, 0.0]);
            assert_eq!(
                red.map(|value| (value * largest + 1e-6).round()),
                expected,
                "{colorimetry}"
            );
        }
    }

    #[test]
    fn rows_convert_between_matrices() {
        let (sd, hd) = (
            info(VideoFormat::Nv12, "bt601"),
            info(VideoFormat::Uyvy, "bt709"),
        );
        let rows = Affine::between(&sd, &hd).rows();
        let red = [81.481, 90.203, 240.0, 255.0];
        let dot = |row: &[f32]| row.iter().zip(red).map(|(a, b)| a * b).sum::<f32>().round();
        assert_eq!(
            rows.chunks(4).map(dot).collect::<Vec<_>>(),
            [63.0, 102.0, 240.0]
        );
        assert_eq!(Affine::between(&sd, &sd), Affine::IDENTITY);
    }
}
