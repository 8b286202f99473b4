//! The `software` backend: an installed H.264 encoder element, driven frame by frame.

mod openh264;
mod pacing;
mod x264;

use gst::ClockTime;
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoFormat, VideoInfo};

use self::pacing::Pacing;
use super::backend::{CAT, Capabilities, Encoder, Packet, PendingPacket, PendingPackets, Picture};
use super::config::Config;
use crate::codec::hosted::{Candidate, Hosted, HostedOutput};
use crate::codec::syntax::h264::profile::Profile;
use crate::error::{Result, error};

const X264: Candidate = Candidate {
    factory: "x264enc",
    package: "gstreamer1.0-plugins-ugly",
};
const OPENH264: Candidate = Candidate {
    factory: "openh264enc",
    package: "gstreamer1.0-plugins-bad",
};

/// The timestamp of the first picture. x264enc shifts earlier timestamps up to 1000 hours. In GStreamer
/// 1.22, a key frame request before its first output then makes it ignore all requests for 1000 hours.
/// Starting here avoids the shift.
const FIRST_PTS: ClockTime = ClockTime::from_seconds(1000 * 3600);
/// A change of field order is followed only next to this many frames of one order. Telecine changes it at
/// every other frame, which must not cost an IDR each time.
const STEADY_FRAMES: u32 = 8;

fn host(output_caps: gst::Caps) -> Result<Hosted> {
    Hosted::new("H.264 encoder", &[X264, OPENH264], output_caps)
}

/// Whether one of the elements is installed.
pub fn available() -> Result<()> {
    host(gst::Caps::new_any()).map(drop)
}

pub struct Software {
    hosted: Hosted,
    config: Config,
    /// What the element is fed.
    info: VideoInfo,
    /// The field order that x264 was given, which holds for its whole stream.
    top_field_first: bool,
    /// The field order of the latest interlaced frame, and how many in a row have had it.
    latest_order: (bool, u32),
    frame_duration: ClockTime,
    bframes: u32,
    ignored: Vec<&'static str>,
    /// The first picture's number.
    first_number: Option<u64>,
    pacing: Pacing,
    /// Set for the rest of the GOP after OpenH264 has failed with a finer quantiser.
    least_qp: Option<u32>,
}

impl Software {
    /// If the element takes the `input` format, frames are not converted.
    pub fn open(config: &Config, input: VideoFormat) -> Result<Self> {
        Self::open_with(config, input, true, None)
    }

    fn open_with(
        config: &Config,
        input: VideoFormat,
        top_field_first: bool,
        least_qp: Option<u32>,
    ) -> Result<Self> {
        let mut caps = output_caps(config);
        let mut hosted = host(caps.clone())?;
        let is_x264 = hosted.name() == X264.factory;
        if !is_x264 {
            // openh264enc takes a level only from its caps. Without one, a change of rate gives level 5.1.
            caps.make_mut().set("level", config.level.to_string());
            hosted = host(caps)?;
        }
        let ignored = if is_x264 {
            x264::configure(hosted.element(), config)
        } else {
            openh264::configure(hosted.element(), config, least_qp)?
        };
        let format = match input {
            _ if config.full_chroma => VideoFormat::Y444,
            VideoFormat::Nv12 | VideoFormat::Yv12 if is_x264 => input,
            _ => VideoFormat::I420,
        };
        let info = config.coded_info(format)?;
        let mut caps = info
            .to_caps()
            .map_err(|cause| error!(Unsupported, "{cause}"))?;
        // The element's clock runs at the nominal frame rate, as the timestamps that `submit` gives it do.
        let (frames, seconds) = config.nominal_frame_rate();
        let frame_rate = gst::Fraction::new(frames as i32, seconds as i32);
        caps.make_mut().set("framerate", frame_rate);
        // x264enc codes fields whenever the caps are interlaced. With `mixed` it marks each frame
        // as its buffer's flags say.
        if is_x264 && config.allows_fields() {
            let order = match top_field_first {
                true => "top-field-first",
                false => "bottom-field-first",
            };
            caps.make_mut().set("interlace-mode", "mixed");
            caps.make_mut().set("field-order", order);
        } else {
            caps.make_mut().set("interlace-mode", "progressive");
        }
        hosted.set_caps(&caps)?;
        let encoder = Self {
            hosted,
            config: config.clone(),
            info,
            top_field_first,
            latest_order: (top_field_first, STEADY_FRAMES),
            frame_duration: config.frame_duration(),
            bframes: if is_x264 { config.bframes } else { 0 },
            ignored,
            first_number: None,
            pacing: Pacing::default(),
            least_qp,
        };
        encoder.log("opened");
        if !is_x264 {
            encoder.apply_rate();
        }
        Ok(encoder)
    }

    fn log(&self, action: &str) {
        gst::debug!(
            CAT,
            "{} {action} for {}: {}",
            self.hosted.name(),
            self.info.format(),
            self.hosted.changed_properties()
        );
    }

    fn apply_rate(&self) {
        let config = self
            .config
            .with_measured_frame_rate(self.pacing.frame_rate());
        match self.hosted.name() == X264.factory {
            true => x264::set_rate(self.hosted.element(), &config),
            false => openh264::set_rate(self.hosted.element(), &config),
        }
    }

    fn follow_frame_rate(&mut self) {
        let lookahead = match self.hosted.name() == X264.factory {
            true => self.config.settings.rc_lookahead.max(self.bframes),
            false => 0,
        };
        if self.pacing.submit(&self.config, lookahead as usize) {
            self.apply_rate();
        }
    }

    /// x264 takes a field order only when it opens, so a new one needs a new element, and with that an IDR.
    /// Gives the packets that the old one held.
    fn follow_field_order(&mut self, top_first: bool) -> Result<PendingPackets> {
        let (latest, run) = self.latest_order;
        let mut packets = PendingPackets::new();
        let codes_fields = self.hosted.name() == X264.factory && self.config.allows_fields();
        if codes_fields && top_first != self.top_field_first && run >= STEADY_FRAMES {
            packets = self.finish()?;
            *self = Self::open_with(&self.config, self.info.format(), top_first, None)?;
        }
        self.latest_order = (
            top_first,
            if top_first == latest {
                run.saturating_add(1)
            } else {
                1
            },
        );
        Ok(packets)
    }

    fn begins_gop(&self, picture: &Picture<gst::Buffer>) -> bool {
        let since_first = picture.number - self.first_number.unwrap_or(picture.number);
        let period = self.config.gop.or(self.config.refresh_period);
        picture.force_idr || period.is_some_and(|period| since_first >= u64::from(period))
    }

    /// OpenH264 takes its quantisers only when it opens. It holds no frames, and the next is an IDR.
    fn reopen_openh264(&mut self, least_qp: Option<u32>) -> Result<()> {
        *self = Self::open_with(&self.config, self.info.format(), true, least_qp)?;
        Ok(())
    }

    fn push(&mut self, picture: &Picture<gst::Buffer>) -> Result<()> {
        let since_first = picture.number - *self.first_number.get_or_insert(picture.number);
        let pts = FIRST_PTS + self.frame_duration * since_first;
        if picture.force_idr {
            let request = gst_video::DownstreamForceKeyUnitEvent::builder().running_time(pts);
            self.hosted.send(request.build());
        }
        let mut buffer = picture.frame.clone();
        let writable = buffer.make_mut();
        writable.set_pts(pts);
        writable.set_dts(None);
        writable.set_duration(self.frame_duration);
        writable.unset_video_flags(VideoBufferFlags::INTERLACED | VideoBufferFlags::TFF);
        writable.set_video_flags(match picture.top_field_first {
            Some(true) => VideoBufferFlags::INTERLACED | VideoBufferFlags::TFF,
            Some(false) => VideoBufferFlags::INTERLACED,
            None => VideoBufferFlags::empty(),
        });
        self.follow_frame_rate();
        self.hosted.push(buffer)
    }

    fn collect(&mut self) -> Result<PendingPackets> {
        let mut packets = PendingPackets::new();
        while let Some(output) = self.hosted.pull() {
            self.pacing.collect(output.buffer.size());
            packets.push(Box::new(self.packet(&output)?) as Box<dyn PendingPacket>);
        }
        Ok(packets)
    }

    /// The picture's number is recovered from the timestamp that `submit` gave it.
    fn packet(&self, output: &HostedOutput) -> Result<Packet> {
        let unusable = || error!(Device, "the software encoder returned an unusable buffer");
        let pts = output.buffer.pts().ok_or_else(unusable)?;
        let since_first = pts.saturating_sub(FIRST_PTS);
        Ok(Packet {
            number: self.first_number.unwrap_or(0)
                + since_first.nseconds() / self.frame_duration.nseconds(),
            data: output
                .buffer
                .map_readable()
                .map_err(|_| unusable())?
                .to_vec(),
            average_qp: None,
        })
    }
}

/// The caps that the element must produce. They name only profiles that both elements know. A subset
/// such as Constrained High comes about by turning its forbidden tools off.
fn output_caps(config: &Config) -> gst::Caps {
    let profile = match config.profile() {
        Profile::ProgressiveHigh | Profile::ConstrainedHigh => Profile::High,
        Profile::Baseline => Profile::ConstrainedBaseline,
        other => other,
    };
    gst::Caps::builder("video/x-h264")
        .field("stream-format", "byte-stream")
        .field("alignment", "au")
        .field("profile", profile.name())
        .build()
}

impl Encoder for Software {
    type Frame = gst::Buffer;

    fn capabilities(&self) -> Capabilities {
        let delay = self.hosted.latency() + self.frame_duration / 2;
        Capabilities {
            formats: vec![self.info.format()],
            reorder: self.bframes.min(1),
            delay: (delay.nseconds() / self.frame_duration.nseconds()) as u32,
            depth: 2,
            ignored: self.ignored.clone(),
        }
    }

    fn submit(&mut self, picture: Picture<gst::Buffer>) -> Result<PendingPackets> {
        let mut packets = match picture.top_field_first {
            Some(top_first) => self.follow_field_order(top_first)?,
            None => PendingPackets::new(),
        };
        if self.least_qp.is_some() && self.begins_gop(&picture) {
            self.reopen_openh264(None)?;
        }
        while let Err(error) = self.push(&picture) {
            let is_openh264 = self.hosted.name() == OPENH264.factory;
            let coarser = is_openh264.then(|| openh264::coarser(self.hosted.element()));
            self.reopen_openh264(Some(coarser.flatten().ok_or(error)?))?;
        }
        packets.extend(self.collect()?);
        Ok(packets)
    }

    fn finish(&mut self) -> Result<PendingPackets> {
        if self.hosted.name() == OPENH264.factory {
            // It holds no frames, and at the end of a stream GStreamer 1.22 has it print an error.
            let packets = self.collect();
            self.hosted.flush();
            return packets;
        }
        self.hosted.drain()?;
        self.collect()
    }

    /// The elements output parameter sets only with a picture, so a second instance encodes a blank
    /// frame.
    fn parameter_sets(&mut self) -> Result<Vec<u8>> {
        let mut second = Self::open(&self.config, self.info.format())?;
        let mut packets = second.submit(Picture {
            number: 0,
            frame: gst::Buffer::from_mut_slice(vec![128; second.info.size()]),
            force_idr: false,
            top_field_first: None,
            caption_bytes: 0,
        })?;
        packets.extend(second.finish()?);
        let packet = packets
            .pop()
            .ok_or_else(|| error!(Device, "the software encoder returned no picture"))?;
        Ok(packet.wait()?.data)
    }

    fn set_rate(&mut self, config: &Config) -> Result<bool> {
        if self.hosted.name() == X264.factory && !x264::can_change_rate(&self.config, config) {
            return Ok(false);
        }
        self.config = config.clone();
        self.apply_rate();
        self.log("reconfigured");
        Ok(true)
    }
}
