//! The encoder below the element, where its own reconstruction can be compared with a decoder's.

use std::collections::VecDeque;

use gstnvcodec::testing::codec::encode::backend::{Encoder, Packet, PendingPackets, Picture};
use gstnvcodec::testing::codec::encode::config::{Config, DownstreamCaps};
use gstnvcodec::testing::codec::encode::h264_cuda::CudaEncoder;
use gstnvcodec::testing::codec::encode::settings::{QpSetting, RcMode, Settings};
use gstnvcodec::testing::codec::syntax::h264::profile::Profile;
use gstnvcodec::testing::driver::cuda::{DeviceBuffer, Plane, Stream};
use gstnvcodec::testing::trace::Metrics;

use super::decode::{decode, psnr};
use super::scenes::Scene;
use crate::support::{Level, level, primary_context};

type Size = (u32, u32);

pub fn at_qp(all: i32) -> Settings {
    Settings {
        qp_const: QpSetting {
            all,
            ..QpSetting::UNSET
        },
        gop_size: -1,
        ..Settings::default()
    }
}

pub fn at_rate(rc_mode: RcMode, bitrate: u32, vbv_buffer_size: u32) -> Settings {
    Settings {
        rc_mode,
        bitrate,
        vbv_buffer_size,
        aud: false,
        gop_size: 30,
        ..Settings::default()
    }
}

/// The test driver, which is slow, gets `small`, and a real GPU gets `large`.
pub fn by_level<T>(small: T, large: T) -> T {
    if level() == Level::Gpu { large } else { small }
}

/// The same with the settings that the manual gives for files, and a shorter lookahead.
pub fn for_files(settings: Settings) -> Settings {
    Settings {
        bframes: 3,
        b_adapt: true,
        rc_lookahead: 8,
        temporal_aq: true,
        gop_size: if settings.gop_size < 0 {
            1000
        } else {
            settings.gop_size
        },
        ..settings
    }
}

/// Streams of one size, end to end, and what they must decode to.
pub struct TestStream {
    stream: Stream,
    pub size: Size,
    /// Of the next stream.
    pub profile: Profile,
    pub bytes: Vec<u8>,
    pub expected: Vec<u8>,
    labels: Vec<String>,
}

/// In coding order.
pub struct Encoded {
    pub numbers: Vec<u64>,
    pub sizes: Vec<usize>,
    pub idrs: Vec<u64>,
    pub psnr: f64,
}

impl Encoded {
    pub fn bytes(&self) -> usize {
        self.sizes.iter().sum()
    }
}

impl TestStream {
    pub fn new(size: Size) -> Self {
        let context = primary_context(0);
        let stream = Stream::new(&context, "test").unwrap();
        Self {
            stream,
            size,
            profile: Profile::High,
            bytes: Vec::new(),
            expected: Vec::new(),
            labels: Vec::new(),
        }
    }

    fn open(&self, settings: &Settings) -> CudaEncoder {
        let info =
            gst_video::VideoInfo::builder(gst_video::VideoFormat::Nv12, self.size.0, self.size.1);
        let downstream = DownstreamCaps {
            profiles: vec![self.profile],
            levels: gstnvcodec::testing::codec::syntax::h264::levels::Level::all().collect(),
            avc: false,
        };
        let config =
            Config::new(settings, &info.fps((30, 1)).build().unwrap(), &downstream).unwrap();
        CudaEncoder::new(&config, &self.stream, &Metrics::default()).unwrap()
    }

    fn submit(&self, encoder: &mut CudaEncoder, number: usize, samples: &[u8]) -> PendingPackets {
        let (row_bytes, rows) = (self.size.0 as usize, self.size.1 as usize);
        let pitch = row_bytes.next_multiple_of(4) + 4;
        let mut padded = vec![0x5a; pitch * rows * 3 / 2];
        for (to, from) in padded.chunks_mut(pitch).zip(samples.chunks(row_bytes)) {
            to[..row_bytes].copy_from_slice(from);
        }
        let frame = DeviceBuffer::from_slice(&self.stream, &padded).unwrap();
        let luma = Plane {
            ptr: frame.ptr(),
            pitch,
            row_bytes,
            rows,
        };
        let chroma = Plane {
            ptr: luma.ptr + (pitch * rows) as u64,
            rows: rows / 2,
            ..luma
        };
        let picture = Picture {
            number: number as u64,
            frame,
            force_idr: false,
            top_field_first: None,
            caption_bytes: 0,
        };
        // SAFETY: the planes lie in the picture's buffer.
        unsafe { encoder.encode(&[luma, chroma], picture) }.unwrap()
    }

    /// It waits for each packet as soon as the encoder has started it.
    pub fn encode(&mut self, settings: &Settings, scene: Scene, frames: usize) -> Encoded {
        let mut encoder = self.open(settings);
        encoder.keep_reconstructions();
        let sources: Vec<_> = (0..frames)
            .map(|time| scene.frame(self.size, time))
            .collect();
        let wait =
            |packets: PendingPackets| packets.into_iter().map(|packet| packet.wait().unwrap());
        let mut packets = Vec::new();
        for (time, samples) in sources.iter().enumerate() {
            packets.extend(wait(self.submit(&mut encoder, time, samples)));
            assert!(packets.len() + encoder.capabilities().delay as usize > time);
        }
        packets.extend(wait(encoder.finish().unwrap()));
        let start = self.expected.len();
        for time in 0..frames {
            let (size, profile) = (self.size, self.profile);
            (self.labels).push(format!(
                "{scene:?} at {size:?}, frame {time}, {profile:?}, {settings:?}"
            ));
            self.expected
                .extend(encoder.take_reconstruction(time as u64).unwrap());
        }
        self.bytes
            .extend(packets.iter().flat_map(|packet| &packet.data));
        let is_idr =
            |packet: &&Packet| packet.data.windows(4).any(|start| start == [0, 0, 1, 0x65]);
        Encoded {
            numbers: packets.iter().map(|packet| packet.number).collect(),
            sizes: packets.iter().map(|packet| packet.data.len()).collect(),
            idrs: packets
                .iter()
                .filter(is_idr)
                .map(|packet| packet.number)
                .collect(),
            psnr: psnr(&sources.concat(), &self.expected[start..]),
        }
    }

    /// The bytes of a stream whose packets are waited for as late as the encoder allows.
    pub fn encode_with_full_queue(
        &self,
        settings: &Settings,
        scene: Scene,
        frames: usize,
    ) -> Vec<u8> {
        let mut encoder = self.open(settings);
        let (mut pending, mut bytes) = (VecDeque::from(PendingPackets::new()), Vec::new());
        for time in 0..frames {
            while pending.len() >= encoder.capabilities().depth {
                bytes.extend(pending.pop_front().unwrap().wait().unwrap().data);
            }
            pending.extend(self.submit(&mut encoder, time, &scene.frame(self.size, time)));
        }
        pending.extend(encoder.finish().unwrap());
        drop(encoder);
        bytes.extend(
            pending
                .into_iter()
                .flat_map(|packet| packet.wait().unwrap().data),
        );
        bytes
    }

    pub fn check(self) {
        let decoded = decode(&self.bytes);
        assert_eq!(
            decoded.len(),
            self.expected.len(),
            "frames of {:?} are missing",
            self.size
        );
        if decoded != self.expected {
            let at = decoded
                .iter()
                .zip(&self.expected)
                .position(|(a, b)| a != b)
                .unwrap();
            let (frame_bytes, width) = (decoded.len() / self.labels.len(), self.size.0 as usize);
            let (label, within) = (&self.labels[at / frame_bytes], at % frame_bytes);
            panic!(
                "{label}: byte {} of line {} differs",
                within % width,
                within / width
            );
        }
    }
}
