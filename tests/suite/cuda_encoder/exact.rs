//! The encoder below the element, where its own reconstruction can be compared with a decoder's.

use std::collections::VecDeque;

use gstnvcodec::testing::codec::encode::backend::{Encoder, PendingPacket, Picture};
use gstnvcodec::testing::codec::encode::config::{Config, DownstreamCaps};
use gstnvcodec::testing::codec::encode::h264_cuda::CudaEncoder;
use gstnvcodec::testing::codec::encode::settings::{Preset, QpSetting, RcMode, Settings};
use gstnvcodec::testing::codec::syntax::h264::profile::Profile;
use gstnvcodec::testing::driver::cuda::{DeviceBuffer, Plane, Stream};
use gstnvcodec::testing::trace::Metrics;

use super::decode::{decode, intra_maps, psnr};
use super::scenes::{self, Scene};
use crate::case;
use crate::support::{Level, level, primary_context};

type Size = (u32, u32);

fn at_qp(all: i32) -> Settings {
    Settings {
        qp_const: QpSetting {
            all,
            ..QpSetting::UNSET
        },
        gop_size: -1,
        ..Settings::default()
    }
}

fn at_rate(rc_mode: RcMode, bitrate: u32, vbv_buffer_size: u32) -> Settings {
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
fn by_level<T>(small: T, large: T) -> T {
    if level() == Level::Gpu { large } else { small }
}

/// Streams of one size, end to end, and what they must decode to.
struct TestStream {
    stream: Stream,
    size: Size,
    bytes: Vec<u8>,
    expected: Vec<u8>,
    labels: Vec<String>,
}

struct Encoded {
    sizes: Vec<usize>,
    psnr: f64,
}

impl TestStream {
    fn new(size: Size) -> Self {
        let context = primary_context(0);
        let stream = Stream::new(&context, "test").unwrap();
        Self {
            stream,
            size,
            bytes: Vec::new(),
            expected: Vec::new(),
            labels: Vec::new(),
        }
    }

    fn open(&self, settings: &Settings) -> CudaEncoder {
        let info =
            gst_video::VideoInfo::builder(gst_video::VideoFormat::Nv12, self.size.0, self.size.1);
        let downstream = DownstreamCaps {
            profiles: Profile::ALL.to_vec(),
            levels: gstnvcodec::testing::codec::syntax::h264::levels::Level::all().collect(),
            avc: false,
        };
        let config =
            Config::new(settings, &info.fps((30, 1)).build().unwrap(), &downstream).unwrap();
        CudaEncoder::new(&config, &self.stream, &Metrics::default()).unwrap()
    }

    fn submit(
        &self,
        encoder: &mut CudaEncoder,
        number: usize,
        samples: &[u8],
    ) -> Box<dyn PendingPacket> {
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

    fn encode(&mut self, settings: &Settings, scene: Scene, frames: usize) -> Encoded {
        let mut encoder = self.open(settings);
        let (start, mut source, mut sizes) = (self.expected.len(), Vec::new(), Vec::new());
        for time in 0..frames {
            let samples = scene.frame(self.size, time);
            let packet = self.submit(&mut encoder, time, &samples).wait().unwrap();
            self.labels.push(format!(
                "{scene:?} at {:?}, frame {time}, QP {:?}",
                self.size, packet.average_qp
            ));
            sizes.push(packet.data.len());
            self.bytes.extend(packet.data);
            self.expected.extend(encoder.reconstruction().unwrap());
            source.extend(samples);
        }
        Encoded {
            sizes,
            psnr: psnr(&source, &self.expected[start..]),
        }
    }

    fn check(self) {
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

case!(
    decodes_to_its_reconstruction_at_every_qp,
    [TestDriver, Gpu],
    {
        let mut test = TestStream::new(by_level((64, 48), (176, 144)));
        for qp in 0..=51 {
            for scene in scenes::ALL {
                let frames = if matches!(scene, Scene::Cuts) { 10 } else { 3 };
                let encoded = test.encode(&at_qp(qp), scene, frames);
                // An error of one whole quantiser step in every sample would give this.
                let floor = 52.0 - f64::from(qp);
                assert!(
                    encoded.psnr > floor,
                    "{scene:?} at QP {qp}: {} dB",
                    encoded.psnr
                );
            }
        }
        test.check();
    }
);

case!(takes_any_even_size_and_slice_count, [TestDriver, Gpu], {
    let small = [
        ((48, 48), 1),
        ((50, 62), 2),
        ((130, 98), 3),
        ((66, 530), 32),
        ((4096, 48), 32),
        ((48, 4096), 5),
    ];
    let large = [((1920, 1080), 1), ((1918, 1082), 7), ((4096, 4096), 1)];
    for &(size, num_slices) in small.iter().chain(by_level(&[][..], &large)) {
        let mut test = TestStream::new(size);
        let settings = Settings {
            num_slices,
            ..at_qp(27)
        };
        assert!(test.encode(&settings, Scene::Pan(13, -7), 2).psnr > 36.0);
        test.check();
    }
});

case!(
    every_preset_is_right_and_slower_ones_are_smaller,
    [TestDriver, Gpu],
    {
        use Preset::{P1, P2, P3, P4, P5, P6, P7};
        let mut test = TestStream::new((144, 96));
        let bytes = [P1, P2, P3, P4, P5, P6, P7].map(|preset| {
            let encoded = test.encode(
                &Settings {
                    preset,
                    ..at_qp(24)
                },
                Scene::Pan(9, 6),
                6,
            );
            encoded.sizes[1..].iter().sum::<usize>()
        });
        assert!(bytes[6] < bytes[0], "{bytes:?}");
        test.check();
    }
);

case!(does_not_drift_without_an_idr, [TestDriver, Gpu], {
    let mut test = TestStream::new(by_level((48, 48), (176, 144)));
    assert!(test.encode(&at_qp(30), Scene::Pan(3, 1), 1100).psnr > 33.0);
    test.check();
});

case!(intra_runs_in_p_pictures_are_cut, [TestDriver], {
    let mut test = TestStream::new((320, 192));
    test.encode(&at_qp(34), Scene::Noise, 2);
    let intra = &intra_maps(&test.bytes, test.size)[1];
    assert!(
        intra.concat().iter().filter(|&&is| is).count() > 120,
        "{intra:?}"
    );
    // How many must be coded in turn, if each waits for those to its left and above.
    let mut waits = vec![0; intra[0].len() + 1];
    for row in intra {
        for (column, &is_intra) in row.iter().enumerate() {
            waits[column + 1] = usize::from(is_intra) * (1 + waits[column].max(waits[column + 1]));
            assert!(waits[column + 1] < 16, "{intra:?}");
        }
    }
    test.check();
});

case!(follows_a_fast_pan, [TestDriver, Gpu], {
    let mut test = TestStream::new(by_level((512, 192), (1280, 720)));
    let encoded = test.encode(&at_qp(26), Scene::Pan(4 * 70 + 1, -4 * 9 - 2), 2);
    assert!(
        encoded.sizes[1] * 5 < encoded.sizes[0] * 2,
        "{:?}",
        encoded.sizes
    );
    test.check();
});

case!(
    noise_never_takes_more_than_raw_samples,
    [TestDriver, Gpu],
    {
        let mut test = TestStream::new(by_level((96, 64), (1280, 720)));
        let macroblocks = (test.size.0 * test.size.1 / 256) as usize;
        for qp in [0, 12, 18] {
            let encoded = test.encode(&at_qp(qp), Scene::Noise, 2);
            assert!(
                encoded
                    .sizes
                    .iter()
                    .all(|&bytes| bytes < 400 * macroblocks + 64),
                "{:?}",
                encoded.sizes
            );
        }
        test.check();
    }
);

case!(
    the_bytes_do_not_depend_on_what_is_in_flight,
    [TestDriver, Gpu],
    {
        let (size, kilobits) = by_level(((80, 64), 60), ((640, 368), 2000));
        for settings in [
            at_qp(24),
            at_rate(RcMode::Cbr, kilobits, kilobits / 10),
            at_rate(RcMode::Cbr, kilobits, kilobits / 2),
            at_rate(RcMode::Vbr, kilobits, 0),
        ] {
            let mut test = TestStream::new(size);
            test.encode(&settings, Scene::Cuts, 32);
            let mut encoder = test.open(&settings);
            let (mut pending, mut bytes) = (VecDeque::<Box<dyn PendingPacket>>::new(), Vec::new());
            for time in 0..32 {
                if pending.len() == encoder.capabilities().depth {
                    bytes.extend(pending.pop_front().unwrap().wait().unwrap().data);
                }
                pending.push_back(test.submit(&mut encoder, time, &Scene::Cuts.frame(size, time)));
            }
            drop(encoder);
            bytes.extend(
                pending
                    .into_iter()
                    .flat_map(|packet| packet.wait().unwrap().data),
            );
            assert!(bytes == test.bytes, "{:?}", settings.rc_mode);
        }
    }
);

case!(
    constant_rate_never_overdraws_the_buffer,
    [TestDriver, Gpu],
    {
        let (size, kilobits) = by_level(((48, 48), 60), ((320, 240), 600));
        let mut test = TestStream::new(size);
        for (scene, vbv_pictures) in [
            (Scene::Pan(7, 2), 30),
            (Scene::Pan(7, 2), 1),
            (Scene::Cuts, 1),
            (Scene::Cuts, 30),
        ] {
            let encoded = test.encode(
                &at_rate(RcMode::Cbr, kilobits, kilobits / 30 * vbv_pictures),
                scene,
                300,
            );
            let inflow = kilobits as usize * 128 / 30;
            let capacity = inflow * vbv_pictures as usize;
            let mut fullness = capacity;
            for (frame, &bytes) in encoded.sizes.iter().enumerate() {
                assert!(
                    bytes <= fullness,
                    "{scene:?}: frame {frame} has {bytes} bytes, the buffer {fullness}"
                );
                fullness = capacity.min(fullness - bytes + inflow);
            }
            let share = encoded.sizes.iter().sum::<usize>() as f64 / (300 * inflow) as f64;
            assert!(
                (share - 1.0).abs() < 0.03,
                "{scene:?} with {vbv_pictures} held: {share} of the rate"
            );
        }
        test.check();
    }
);

case!(
    repeats_the_picture_when_nothing_else_fits,
    [TestDriver, Gpu],
    {
        let mut test = TestStream::new((176, 144));
        let settings = Settings {
            gop_size: -1,
            ..at_rate(RcMode::Cbr, 3, 1)
        };
        let encoded = test.encode(&settings, Scene::Speckle, 4);
        assert!(
            encoded.sizes[1..].iter().all(|&bytes| bytes <= 13),
            "{:?}",
            encoded.sizes
        );
        test.check();
    }
);
