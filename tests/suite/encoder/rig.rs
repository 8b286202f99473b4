//! An encoder between two test pads, fed one frame at a time.

use std::sync::{Arc, Mutex};

use gst::prelude::*;
use gst_video::{VideoFormat, VideoInfo};
use h264_reader::nal::sps::SeqParameterSet;
use h264_reader::rbsp::{self, BitReader};

use super::pictures;
use crate::support::active_backend;

/// Just above NVENC's smallest size.
pub const SMALL: (u32, u32) = (160, 64);
pub const IDR: u8 = 5;
pub const SEI: u8 = 6;
pub const SPS: u8 = 7;
pub const PPS: u8 = 8;
pub const DELIMITER: u8 = 9;

pub struct Rig {
    pub harness: gst_check::Harness,
    pub encoder: gst::Element,
    pub info: VideoInfo,
    /// The number of the next frame.
    pub number: u64,
    bus: gst::Bus,
    samples: Arc<Mutex<Vec<gst::Sample>>>,
}

impl Rig {
    /// `nvh264enc` with these properties. It is fed small NV12 frames, and downstream takes any H.264.
    pub fn new(backend: &str, properties: &str) -> Self {
        Self::with_downstream(backend, properties, "video/x-h264")
    }

    pub fn with_downstream(backend: &str, properties: &str, downstream: &str) -> Self {
        let mut rig = Self::parse(
            &format!("nvh264enc name=encoder backend={backend} {properties}"),
            downstream,
        );
        rig.set_size(SMALL);
        rig
    }

    /// Any chain that ends in an element named `encoder`. It has no input format yet.
    pub fn parse(description: &str, downstream: &str) -> Self {
        let bin = gst::parse::bin_from_description(description, true).unwrap();
        let (encoder, bus) = (bin.by_name("encoder").unwrap(), gst::Bus::new());
        bin.set_bus(Some(&bus));
        let samples = Arc::new(Mutex::new(Vec::new()));
        let collected = Arc::clone(&samples);
        let mut harness = gst_check::Harness::with_element(&bin, Some("sink"), Some("src"));
        harness.set_sink_caps_str(downstream);
        harness.set_drop_buffers(true);
        harness
            .sinkpad()
            .unwrap()
            .add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
                let (buffer, caps) = (info.buffer().unwrap(), pad.current_caps().unwrap());
                let segment = pad.sticky_event::<gst::event::Segment>(0).unwrap();
                let sample = gst::Sample::builder()
                    .buffer(buffer)
                    .caps(&caps)
                    .segment(segment.segment());
                collected.lock().unwrap().push(sample.build());
                gst::PadProbeReturn::Ok
            });
        let info = pictures::info(VideoFormat::Nv12, SMALL.0, SMALL.1);
        Self {
            harness,
            encoder,
            info,
            number: 0,
            bus,
            samples,
        }
    }

    pub fn set_size(&mut self, (width, height): (u32, u32)) {
        self.set_info(pictures::info(VideoFormat::Nv12, width, height));
    }

    pub fn set_info(&mut self, info: VideoInfo) {
        self.set_caps(info.to_caps().unwrap());
    }

    pub fn set_caps(&mut self, caps: gst::Caps) {
        self.info = VideoInfo::from_caps(&caps).unwrap();
        let pad = self.harness.srcpad().unwrap();
        pad.push_event(gst::event::Caps::new(&caps));
        self.start_segment();
    }

    fn start_segment(&mut self) {
        let pad = self.harness.srcpad().unwrap();
        if pad.sticky_event::<gst::event::Segment>(0).is_none() {
            pad.push_event(gst::event::Segment::new(&gst::FormattedSegment::<
                gst::ClockTime,
            >::new()));
        }
    }

    /// Pushes a buffer as the next frame, at 30 frames a second unless it has a timestamp.
    pub fn try_push(
        &mut self,
        mut buffer: gst::Buffer,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let pts = buffer
            .pts()
            .unwrap_or(gst::ClockTime::SECOND * self.number / 30);
        buffer.make_mut().set_pts(pts);
        self.number += 1;
        self.harness.push(buffer)
    }

    #[track_caller]
    pub fn push(&mut self, buffer: gst::Buffer) {
        let flow = self.try_push(buffer);
        assert!(
            flow.is_ok(),
            "{flow:?}: {:?}",
            self.messages(gst::MessageType::Error)
        );
    }

    pub fn next_frame(&self) -> gst::Buffer {
        pictures::frame(&self.info, self.number)
    }

    #[track_caller]
    pub fn feed(&mut self, count: u64) {
        for _ in 0..count {
            self.push(self.next_frame());
        }
    }

    pub fn request_key_unit(&mut self) {
        let request = gst_video::UpstreamForceKeyUnitEvent::builder().all_headers(true);
        assert!(self.harness.push_upstream_event(request.build()));
    }

    /// Flushes, and forgets what came out before.
    pub fn flush(&mut self) {
        assert!(self.harness.push_event(gst::event::FlushStart::new()));
        assert!(self.harness.push_event(gst::event::FlushStop::new(true)));
        self.start_segment();
        self.samples.lock().unwrap().clear();
    }

    /// Ends the stream, and gives all that came out.
    pub fn finish(&mut self) -> Vec<gst::Sample> {
        self.harness.push_event(gst::event::Eos::new());
        std::mem::take(&mut self.samples.lock().unwrap())
    }

    /// The texts of the messages of one type. Messages of other types are lost.
    pub fn messages(&self, kind: gst::MessageType) -> Vec<String> {
        let text = |message: gst::Message| {
            message
                .structure()
                .unwrap()
                .get::<glib::Error>("gerror")
                .unwrap()
                .to_string()
        };
        self.bus.iter_filtered(&[kind]).map(text).collect()
    }

    pub fn active_backend(&self) -> String {
        active_backend(&self.encoder)
    }
}

/// The first SPS of a byte stream.
pub fn sps(sample: &gst::Sample) -> SeqParameterSet {
    let unit = units(sample).into_iter().find(|unit| unit[0] & 0x1f == SPS);
    let unit = unit.unwrap();
    SeqParameterSet::from_bits(BitReader::new(&rbsp::decode_nal(&unit).unwrap()[..])).unwrap()
}

/// Takes an element out of this process's registry.
pub fn uninstall(name: &str) {
    gst::Registry::get().remove_feature(&gst::ElementFactory::find(name).unwrap());
}

/// A string field of a sample's caps.
pub fn field(sample: &gst::Sample, name: &str) -> Option<String> {
    sample.caps().unwrap().structure(0).unwrap().get(name).ok()
}

/// The NAL units of a sample, in either stream format.
pub fn units(sample: &gst::Sample) -> Vec<Vec<u8>> {
    let map = sample.buffer().unwrap().map_readable().unwrap();
    let avc = field(sample, "stream-format").unwrap() == "avc";
    let (mut rest, mut units) = (map.as_slice(), Vec::new());
    while let Some((prefix, body)) = rest.split_first_chunk::<4>() {
        let length = if avc {
            u32::from_be_bytes(*prefix) as usize
        } else {
            assert_eq!(prefix, &[0, 0, 0, 1]);
            body.windows(4)
                .position(|bytes| bytes == prefix)
                .unwrap_or(body.len())
        };
        units.push(body[..length].to_vec());
        rest = &body[length..];
    }
    units
}

pub fn kinds(sample: &gst::Sample) -> Vec<u8> {
    units(sample).iter().map(|unit| unit[0] & 0x1f).collect()
}

pub fn running_time(sample: &gst::Sample) -> gst::ClockTime {
    let segment = sample
        .segment()
        .unwrap()
        .downcast_ref::<gst::ClockTime>()
        .unwrap();
    segment
        .to_running_time(sample.buffer().unwrap().pts())
        .unwrap()
}

/// The numbers of the IDR frames, which must be exactly the buffers that are not flagged as deltas.
pub fn idrs(samples: &[gst::Sample]) -> Vec<u64> {
    let is_idr = |sample: &&gst::Sample| {
        let is_delta = sample
            .buffer()
            .unwrap()
            .flags()
            .contains(gst::BufferFlags::DELTA_UNIT);
        assert_ne!(kinds(sample).contains(&IDR), is_delta);
        !is_delta
    };
    let number = |sample| (running_time(sample).seconds_f64() * 30.0).round() as u64;
    samples.iter().filter(is_idr).map(number).collect()
}

#[track_caller]
pub fn assert_dts_is_sound(samples: &[gst::Sample]) {
    let times: Vec<_> = samples
        .iter()
        .map(|sample| sample.buffer().unwrap())
        .map(|b| (b.dts(), b.pts()))
        .collect();
    assert!(
        times.iter().all(|(dts, pts)| dts.is_some() && dts <= pts),
        "{times:?}"
    );
    assert!(
        times.is_sorted_by(|earlier, later| earlier.0 < later.0),
        "{times:?}"
    );
}

/// In units of 1024 bits a second, at 30 frames a second.
pub fn kbit_rate(samples: &[gst::Sample]) -> f64 {
    let bytes: usize = samples
        .iter()
        .map(|sample| sample.buffer().unwrap().size())
        .sum();
    bytes as f64 * 8.0 * 30.0 / 1024.0 / samples.len() as f64
}
