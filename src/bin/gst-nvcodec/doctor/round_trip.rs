//! Encodes a clip, decodes it, and compares what comes back with what went in.

use gst::prelude::*;
use gst_video::{VideoFormat, VideoFrameRef, VideoInfo};
use gstnvcodec::command::hosted::{Candidate, Hosted, HostedOutput};

use super::clip::{Change, Clip, lowest_psnr};

/// A correct encoder gives over 35 dB on these clips, and a wrong frame or plane gives under 22.
const MIN_PSNR: f64 = 28.0;

const ENCODER: Candidate = Candidate {
    factory: "rsnvh264enc",
    package: "gst-plugin-nvcodec",
};
pub const LIBAV: Candidate = Candidate {
    factory: "avdec_h264",
    package: "gstreamer1.0-libav",
};
pub const NVDEC: Candidate = Candidate {
    factory: "rsnvh264dec",
    package: "gst-plugin-nvcodec",
};
pub const OPENH264: Candidate = Candidate {
    factory: "openh264dec",
    package: "gstreamer1.0-plugins-bad",
};

/// An element that this module drives, and the properties that it starts with.
#[derive(Clone)]
pub struct Codec {
    pub element: Candidate,
    properties: Vec<(&'static str, String)>,
}

impl Codec {
    pub fn new(element: Candidate) -> Self {
        Self {
            element,
            properties: Vec::new(),
        }
    }

    pub fn encoder() -> Self {
        Self::new(ENCODER)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.properties.push((name, value.to_string()));
        self
    }

    /// Whether the element is installed and can go to READY, where it opens its device.
    pub fn opens(&self) -> bool {
        let hosted = self.host(gst::Caps::new_any());
        hosted.is_ok_and(|hosted| hosted.element().set_state(gst::State::Ready).is_ok())
    }

    fn host(&self, output: gst::Caps) -> gstnvcodec::command::error::Result<Hosted> {
        let hosted = Hosted::new("H.264 codec", &[self.element], output)?;
        for (name, value) in &self.properties {
            hosted.element().set_property_from_str(name, value);
        }
        Ok(hosted)
    }
}

/// The error says what is wrong, as a part of a sentence.
pub fn check(clip: &Clip, encoder: &Codec, decoder: &Codec) -> Result<(), String> {
    let packets = encode(clip, encoder).map_err(|cause| format!("encoding fails: {cause}"))?;
    check_timestamps(clip, &packets)?;
    check_bitrate(clip, &packets)?;
    let pictures = decode(&packets, decoder).map_err(|cause| format!("decoding fails: {cause}"))?;
    check_pictures(clip, &pictures, packets[0].buffer.pts())
}

fn encode(clip: &Clip, encoder: &Codec) -> gstnvcodec::command::error::Result<Vec<HostedOutput>> {
    let output = gst::Caps::builder("video/x-h264").field("stream-format", clip.stream_format);
    let mut hosted = encoder.host(output.build())?;
    for (name, value) in clip.properties {
        hosted.element().set_property_from_str(name, value);
    }
    for number in 0..clip.frames {
        let info = clip.info_of(number);
        if number == 0 || info != clip.info_of(number - 1) {
            hosted.set_caps(&info.to_caps().expect("the clip's format has caps"))?;
        }
        if let (Change::Bitrate(kbit), true) = (clip.change, number == clip.middle()) {
            hosted.element().set_property("bitrate", kbit);
        }
        hosted.push(clip.picture(number))?;
    }
    hosted.drain()?;
    Ok(std::iter::from_fn(|| hosted.pull()).collect())
}

fn decode(
    packets: &[HostedOutput],
    decoder: &Codec,
) -> gstnvcodec::command::error::Result<Vec<HostedOutput>> {
    let formats = [VideoFormat::I420, VideoFormat::Nv12];
    let mut hosted = decoder.host(
        gst_video::VideoCapsBuilder::new()
            .format_list(formats)
            .build(),
    )?;
    let mut caps = None;
    for packet in packets {
        if caps.replace(&packet.caps) != Some(&packet.caps) {
            hosted.set_caps(&packet.caps)?;
        }
        hosted.push(packet.buffer.clone())?;
    }
    hosted.drain()?;
    Ok(std::iter::from_fn(|| hosted.pull()).collect())
}

fn check_timestamps(clip: &Clip, packets: &[HostedOutput]) -> Result<(), String> {
    if packets.len() as u64 != clip.frames {
        return Err(format!(
            "{} of {} frames come out",
            packets.len(),
            clip.frames
        ));
    }
    let mut previous_dts = None;
    for (place, packet) in packets.iter().enumerate() {
        let (dts, pts) = (packet.buffer.dts(), packet.buffer.pts());
        if dts <= previous_dts || dts > pts {
            let (dts, pts) = (dts.display(), pts.display());
            return Err(format!(
                "packet {place} has the DTS {dts}, which must rise and not exceed its PTS {pts}"
            ));
        }
        previous_dts = dts;
    }
    if clip.has_b_frames() && packets.is_sorted_by_key(|packet| packet.buffer.pts()) {
        return Err("the timestamps show no B-frame".into());
    }
    Ok(())
}

/// Checks that the bitrate falls after the change. It compares the last third of each half of the clip,
/// where rate control has settled. It asks only for a fall by a third, because encoders differ in how
/// closely they meet a rate in so short a time.
fn check_bitrate(clip: &Clip, packets: &[HostedOutput]) -> Result<(), String> {
    let Change::Bitrate(kbit) = clip.change else {
        return Ok(());
    };
    let settled_bytes = |half: &[HostedOutput]| -> usize {
        let settled = &half[half.len() * 2 / 3..];
        settled.iter().map(|packet| packet.buffer.size()).sum()
    };
    let (before, after) = packets.split_at(clip.middle() as usize);
    let (before, after) = (settled_bytes(before), settled_bytes(after));
    if after > before * 2 / 3 {
        return Err(format!(
            "after the change down to {kbit} kbit/s the frames take {after} bytes, and {before} before it"
        ));
    }
    Ok(())
}

/// `start` is the first frame's PTS, which the encoder shifts when there are B-frames.
fn check_pictures(
    clip: &Clip,
    pictures: &[HostedOutput],
    start: Option<gst::ClockTime>,
) -> Result<(), String> {
    if pictures.len() as u64 != clip.frames {
        return Err(format!(
            "{} of {} frames can be decoded",
            pictures.len(),
            clip.frames
        ));
    }
    for (number, picture) in (0..).zip(pictures) {
        let time = picture.buffer.pts().opt_saturating_sub(start);
        if time != Some(clip.time_of(number)) {
            let (time, expected) = (time.display(), clip.time_of(number));
            return Err(format!(
                "frame {number} has the timestamp {time} instead of {expected}"
            ));
        }
    }
    (0..)
        .zip(pictures)
        .try_for_each(|(number, picture)| check_pixels(clip, number, picture))
}

fn check_pixels(clip: &Clip, number: u64, picture: &HostedOutput) -> Result<(), String> {
    let unreadable = |cause| format!("frame {number} cannot be read: {cause}");
    let (input, input_info) = (clip.picture(number), clip.info_of(number));
    let info = VideoInfo::from_caps(&picture.caps).map_err(unreadable)?;
    let size = |info: &VideoInfo| format!("{}x{}", info.width(), info.height());
    if size(&info) != size(&input_info) {
        return Err(format!(
            "frame {number} is {} instead of {}",
            size(&info),
            size(&input_info)
        ));
    }
    let expected =
        VideoFrameRef::from_buffer_ref_readable(&input, &input_info).map_err(unreadable)?;
    let decoded =
        VideoFrameRef::from_buffer_ref_readable(&picture.buffer, &info).map_err(unreadable)?;
    match lowest_psnr([&expected, &decoded]) {
        psnr if psnr < MIN_PSNR => Err(format!(
            "frame {number} does not show its input (PSNR {psnr:.0} dB, and {MIN_PSNR} is needed)"
        )),
        _ => Ok(()),
    }
}
