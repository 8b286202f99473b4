//! Frames of any 8-bit format or P010, painted from a function and compared sample by sample.
//!
//! The colour and siting arithmetic here is written from the standards, not taken from the plugin.

use glam::{DVec2, DVec3, UVec2};
use gst_video::{VideoChromaSite, VideoColorMatrix, VideoColorRange, VideoInfo};

use crate::support::psnr;

#[derive(Clone)]
pub struct Frame {
    pub info: VideoInfo,
    pub bytes: Vec<u8>,
}

/// `format` is a format's name, and any further fields of the caps.
pub fn info(format: &str, size: UVec2) -> VideoInfo {
    let caps = format!(
        "video/x-raw,width={},height={},framerate=30/1,format={format}",
        size.x, size.y
    );
    VideoInfo::from_caps(&caps.parse::<gst::Caps>().unwrap()).unwrap()
}

impl Frame {
    /// `rgb` gives R'G'B' from 0 to 1 at a position where whole numbers are pixel centres.
    pub fn paint(info: &VideoInfo, rgb: impl Fn(DVec2) -> DVec3) -> Self {
        let mut frame = Self {
            info: info.clone(),
            bytes: vec![u8::MAX; info.size()],
        };
        for (component, at) in samples(info) {
            let value = encode(info, rgb(site(info, component, at)))[usize::from(component)];
            let bytes = &mut frame.bytes[offset(info, component, at)..];
            match info.comp_depth(0) {
                8 => bytes[0] = value.round() as u8,
                _ => {
                    bytes[..2].copy_from_slice(&(((4.0 * value).round() as u16) << 6).to_le_bytes())
                }
            }
        }
        frame
    }

    pub fn flat(info: &VideoInfo, rgb: DVec3) -> Self {
        Self::paint(info, |_| rgb)
    }

    pub fn of(sample: &gst::Sample) -> Self {
        let info = VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
        let mapped =
            gst_video::VideoFrameRef::from_buffer_ref_readable(sample.buffer().unwrap(), &info)
                .unwrap();
        let mut frame = Self {
            bytes: vec![0; info.size()],
            info: info.clone(),
        };
        let mut buffer = gst::Buffer::from_mut_slice(std::mem::take(&mut frame.bytes));
        let mut copy =
            gst_video::VideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), &info).unwrap();
        mapped.copy(&mut copy).unwrap();
        drop(copy);
        frame.bytes = buffer.map_readable().unwrap().to_vec();
        frame
    }

    /// In 8-bit levels, of which a 10-bit code is a quarter.
    pub fn at(&self, component: u8, x: u32, y: u32) -> f64 {
        let bytes = &self.bytes[offset(&self.info, component, UVec2::new(x, y))..];
        match self.info.comp_depth(0) {
            8 => bytes[0].into(),
            _ => f64::from(u16::from_le_bytes([bytes[0], bytes[1]])) / 256.0,
        }
    }

    pub fn row(&self, component: u8, y: u32) -> Vec<f64> {
        (0..self.info.comp_width(component))
            .map(|x| self.at(component, x, y))
            .collect()
    }

    /// All samples of the three colour components.
    pub fn values(&self) -> impl Iterator<Item = f64> {
        samples(&self.info).map(|(component, at)| self.at(component, at.x, at.y))
    }

    pub fn psnr(&self, other: &Self) -> f64 {
        psnr(
            self.values()
                .zip(other.values())
                .map(|(own, other)| own - other),
        )
    }

    #[track_caller]
    pub fn assert_within(&self, tolerance: f64, other: &Self, what: &str) {
        let differences = self
            .values()
            .zip(other.values())
            .map(|(own, other)| (own - other).abs());
        let (worst, place) = differences
            .zip(samples(&self.info))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap();
        assert!(
            worst <= tolerance,
            "{what}: off by {worst} at {place:?}, {:.1} dB",
            self.psnr(other)
        );
    }
}

/// The largest value less the smallest.
pub fn spread(values: impl IntoIterator<Item = f64>) -> f64 {
    let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
    let (low, high) = values.into_iter().fold((f64::MAX, f64::MIN), widen);
    high - low
}

fn samples(info: &VideoInfo) -> impl Iterator<Item = (u8, UVec2)> {
    (0..3).flat_map(move |component| {
        let row =
            move |y| (0..info.comp_width(component)).map(move |x| (component, UVec2::new(x, y)));
        (0..info.comp_height(component)).flat_map(row)
    })
}

fn offset(info: &VideoInfo, component: u8, at: UVec2) -> usize {
    let within =
        at.y as i32 * info.comp_stride(component) + at.x as i32 * info.comp_pstride(component);
    // Older versions of GStreamer give the place of P010's V in samples.
    let bytes = info.comp_depth(component).div_ceil(8) as usize;
    info.comp_offset(component).next_multiple_of(bytes) + within as usize
}

fn site(info: &VideoInfo, component: u8, at: UVec2) -> DVec2 {
    let (format, index) = (info.format_info(), usize::from(component));
    let along = |at: u32, halvings: u32, flag| match (halvings, info.chroma_site().contains(flag)) {
        (0, _) => f64::from(at),
        (_, true) => f64::from(2 * at),
        (_, false) => f64::from(2 * at) + 0.5,
    };
    DVec2::new(
        along(at.x, format.w_sub()[index], VideoChromaSite::H_COSITED),
        along(at.y, format.h_sub()[index], VideoChromaSite::V_COSITED),
    )
}

fn encode(info: &VideoInfo, rgb: DVec3) -> DVec3 {
    let rgb = rgb.clamp(DVec3::ZERO, DVec3::ONE);
    let weights = match info.colorimetry().matrix() {
        VideoColorMatrix::Rgb => return rgb * 255.0,
        VideoColorMatrix::Bt709 => DVec3::new(0.2126, 0.7152, 0.0722),
        _ => DVec3::new(0.299, 0.587, 0.114),
    };
    let luma = weights.dot(rgb);
    let differences = (rgb - luma) / (2.0 - 2.0 * weights);
    let (black, luma_span, chroma_span) = match info.colorimetry().range() {
        VideoColorRange::Range0_255 => (0.0, 255.0, 255.0),
        _ => (16.0, 219.0, 224.0),
    };
    let chroma = differences * chroma_span + 128.0;
    DVec3::new(black + luma * luma_span, chroma.z, chroma.x)
}
