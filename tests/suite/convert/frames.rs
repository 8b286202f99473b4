//! Pushing single frames through a converter, and comparing them.

use gst_check::Harness;
use gst_video::prelude::*;
use gst_video::{VideoFormat, VideoFrameRef, VideoInfo};

/// GStreamer's converter, with the filter and the rounding that ours has.
pub const REFERENCE: &str = "videoconvertscale method=bilinear2 dither=none";

#[derive(Clone)]
pub struct Frame {
    pub info: VideoInfo,
    pub buffer: gst::Buffer,
}

/// Takes fields in gst-launch's syntax.
pub fn raw_caps(fields: &str) -> gst::Caps {
    format!("video/x-raw,{fields}").parse().unwrap()
}

pub fn sized(format: impl std::fmt::Display, [width, height]: [u32; 2]) -> String {
    format!("format={format},width={width},height={height},pixel-aspect-ratio=1/1")
}

impl Frame {
    pub fn rgba(size: [u32; 2], pixel: impl Fn(u32, u32) -> [u8; 4]) -> Self {
        let info = VideoInfo::from_caps(&raw_caps(&sized("RGBA", size))).unwrap();
        let bytes: Vec<u8> = (0..size[0] * size[1])
            .flat_map(|n| pixel(n % size[0], n / size[0]))
            .collect();
        Self {
            info,
            buffer: gst::Buffer::from_mut_slice(bytes),
        }
    }

    /// Y, U and V from a function of the sample's column and row in its own plane, for 8-bit planar `fields`.
    pub fn planar(fields: &str, sample: impl Fn(usize, u32, u32) -> u8) -> Self {
        let mut frame = Self::noise(fields);
        let info = &frame.info;
        let mut bytes = frame.buffer.make_mut().map_writable().unwrap();
        for plane in 0..3 {
            for y in 0..info.comp_height(plane as u8) {
                for x in 0..info.comp_width(plane as u8) {
                    let row = info.offset()[plane] + y as usize * info.stride()[plane] as usize;
                    bytes[row + x as usize] = sample(plane, x, y);
                }
            }
        }
        drop(bytes);
        frame
    }

    /// A different slope in every channel. Filters that differ in detail agree on it.
    pub fn ramps(size: [u32; 2]) -> Self {
        Self::rgba(size, |x, y| {
            [40 + 2 * x, 50 + 3 * y, 200 - x - y, 255 - x].map(|value| value as u8)
        })
    }

    /// Seeded random bytes, which no filter leaves alone.
    pub fn noise(fields: &str) -> Self {
        let info = VideoInfo::from_caps(&raw_caps(fields)).unwrap();
        let mut bytes = vec![0; info.size()];
        fastrand::Rng::with_seed(7).fill(&mut bytes);
        Self {
            info,
            buffer: gst::Buffer::from_mut_slice(bytes),
        }
    }

    /// Alpha and then Y, U, V or R, G, B for each pixel, on a scale of 0 to 255.
    pub fn pixels(&self) -> Vec<[f32; 4]> {
        let frame = VideoFrameRef::from_buffer_ref_readable(&self.buffer, &self.info).unwrap();
        let components = [3, 0, 1, 2].map(|index| Component::new(&frame, index));
        let width = self.info.width() as usize;
        let pixel = |n| {
            components.each_ref().map(|component| {
                component
                    .as_ref()
                    .map_or(255.0, |component| component.at(n % width, n / width))
            })
        };
        (0..width * self.info.height() as usize)
            .map(pixel)
            .collect()
    }

    /// The largest difference of any colour sample, in 8-bit codes.
    pub fn colour_difference(&self, other: &Self) -> f32 {
        self.difference_in(other, 1..4)
    }

    pub fn alpha_difference(&self, other: &Self) -> f32 {
        self.difference_in(other, 0..1)
    }

    fn difference_in(&self, other: &Self, channels: std::ops::Range<usize>) -> f32 {
        let shape = |frame: &Self| (frame.info.format(), frame.info.width(), frame.info.height());
        assert_eq!(shape(self), shape(other));
        let pairs = self.pixels().into_iter().zip(other.pixels());
        pairs
            .flat_map(|(a, b)| channels.clone().map(move |n| (a[n] - b[n]).abs()))
            .fold(0.0, f32::max)
    }
}

/// Reads one component by GStreamer's description of the format.
struct Component<'a> {
    bytes: &'a [u8],
    steps: [usize; 2],
    subsampling: [u32; 2],
    first_bit: u32,
    depth: u32,
}

impl<'a> Component<'a> {
    fn new(frame: &'a VideoFrameRef<&gst::BufferRef>, index: usize) -> Option<Self> {
        let format = frame.format_info();
        let depth = *format.depth().get(index)?;
        let first_bit = match format.format() {
            VideoFormat::Rgb10a2Le => [0, 10, 20, 30][index],
            VideoFormat::Bgr10a2Le => [20, 10, 0, 30][index],
            _ => {
                8 * format.poffset()[index].next_multiple_of(depth.div_ceil(8))
                    + format.shift()[index]
            }
        };
        let plane = format.plane()[index];
        Some(Self {
            bytes: frame.plane_data(plane).unwrap(),
            steps: [
                format.pixel_stride()[index],
                frame.plane_stride()[plane as usize],
            ]
            .map(|step| step as usize),
            subsampling: [format.w_sub()[index], format.h_sub()[index]],
            first_bit,
            depth,
        })
    }

    fn at(&self, x: usize, y: usize) -> f32 {
        let start =
            (x >> self.subsampling[0]) * self.steps[0] + (y >> self.subsampling[1]) * self.steps[1];
        let bytes = &self.bytes[start..][..(self.first_bit + self.depth).div_ceil(8) as usize];
        let word = bytes
            .iter()
            .rev()
            .fold(0, |word, byte| word << 8 | u32::from(*byte));
        let largest = (1 << self.depth) - 1;
        (word >> self.first_bit & largest) as f32 * 255.0 / largest as f32
    }
}

/// Elements that stay playing while the caps on both sides change from frame to frame.
pub struct Chain {
    harness: Harness,
    filter: gst::Element,
}

impl Chain {
    pub fn new(description: &str) -> Self {
        let harness = Harness::new_parse(&format!("{description} ! capsfilter name=wanted"));
        let bin = harness.element().and_downcast::<gst::Bin>().unwrap();
        Self {
            filter: bin.by_name("wanted").unwrap(),
            harness,
        }
    }

    pub fn element(&self, name: &str) -> gst::Element {
        self.filter
            .parent()
            .and_downcast::<gst::Bin>()
            .unwrap()
            .by_name(name)
            .unwrap()
    }

    /// The tags that the last element has passed on.
    pub fn tags(&self) -> Option<gst::TagList> {
        let event = self
            .filter
            .static_pad("src")?
            .sticky_event::<gst::event::Tag>(0)?;
        Some(event.tag_owned())
    }

    /// The output caps exactly as they were negotiated.
    pub fn caps(&self) -> gst::Structure {
        let caps = self
            .filter
            .static_pad("src")
            .unwrap()
            .current_caps()
            .unwrap();
        caps.structure(0).unwrap().to_owned()
    }

    pub fn send(&mut self, event: gst::Event) {
        assert!(self.harness.push_event(event));
    }

    #[track_caller]
    pub fn try_convert(&mut self, frame: &Frame, wanted: &str) -> Result<Frame, gst::FlowError> {
        self.try_convert_as(frame, frame.info.to_caps().unwrap(), wanted)
    }

    /// For input caps with more or fewer fields than a `VideoInfo` gives.
    #[track_caller]
    pub fn try_convert_as(
        &mut self,
        frame: &Frame,
        caps: gst::Caps,
        wanted: &str,
    ) -> Result<Frame, gst::FlowError> {
        self.filter.set_property("caps", raw_caps(wanted));
        self.harness.set_src_caps(caps);
        self.harness.push(frame.buffer.clone())?;
        let buffer = self.harness.pull().unwrap();
        let caps = self
            .filter
            .static_pad("src")
            .unwrap()
            .current_caps()
            .unwrap();
        Ok(Frame {
            info: VideoInfo::from_caps(&caps).unwrap(),
            buffer,
        })
    }

    #[track_caller]
    pub fn convert(&mut self, frame: &Frame, wanted: &str) -> Frame {
        let converted = self.try_convert(frame, wanted);
        converted.unwrap_or_else(|flow| {
            panic!(
                "{flow:?} from {} to {wanted}",
                frame.info.to_caps().unwrap()
            )
        })
    }
}

/// Upstream's formats with UYVY and YUY2, as far as this GStreamer knows them.
pub fn formats() -> Vec<VideoFormat> {
    "I420 YV12 NV12 NV21 P010_10LE P012_LE P016_LE I420_10LE I420_12LE Y444 Y444_10LE Y444_12LE \
     Y444_16LE BGRA RGBA RGBx BGRx ARGB ABGR RGB BGR BGR10A2_LE RGB10A2_LE Y42B I422_10LE I422_12LE \
     YUY2 UYVY RGBP BGRP GBR GBRA GBR_10LE GBR_12LE GBR_16LE VUYA"
        .split(' ')
        .filter_map(|name| name.parse().ok())
        .collect()
}
