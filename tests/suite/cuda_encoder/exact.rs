//! The encoder's own reconstruction against a decoder's, for every QP, size, preset and tool.

use gstnvcodec::testing::codec::encode::settings::{Preset, RcMode, Settings};
use gstnvcodec::testing::codec::syntax::h264::profile::Profile;

use super::decode::intra_maps;
use super::fixture::{TestStream, at_qp, at_rate, by_level, for_files};
use super::scenes::{self, Scene};
use crate::case;

case!(
    decodes_to_its_reconstruction_at_every_qp,
    [TestDriver, Gpu],
    {
        let mut test = TestStream::new(by_level((64, 48), (176, 144)));
        for qp in 0..=51 {
            test.profile = [Profile::High, Profile::ConstrainedBaseline][qp as usize % 2];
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

// NVDEC stops at 4096 pixels, so FFmpeg decodes these.
case!(takes_the_sides_of_level_6, [TestDriver], {
    for size in [(8192, 32), (32, 4320)] {
        let mut test = TestStream::new(size);
        assert!(
            test.encode(&for_files(at_qp(27)), Scene::Pan(13, -7), 3)
                .psnr
                > 35.0
        );
        test.check();
    }
});

case!(codes_the_largest_picture, [Gpu], {
    let encoded = TestStream::new((8192, 4320)).encode(&at_qp(27), Scene::Text, 2);
    assert!(encoded.psnr > 36.0 && encoded.sizes[1] * 10 < encoded.sizes[0]);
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

case!(
    any_tools_decode_to_their_reconstruction,
    [TestDriver, Gpu],
    {
        use Preset::{P1, P2, P3, P4, P5, P6, P7};
        for seed in crate::support::seeds(0..by_level(4, 6)) {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = by_level((48, 64), (160, 240));
            let mut side = |least: u32| least + 2 * random.u32(..least / 3);
            let mut test = TestStream::new((side(size.1), side(size.0)));
            for _ in 0..by_level(12, 40) {
                let profiles = [
                    Profile::High,
                    Profile::High,
                    Profile::Main,
                    Profile::ConstrainedHigh,
                    Profile::Baseline,
                ];
                test.profile = random.choice(profiles).unwrap();
                let rate = match random.u8(..3) {
                    0 => at_rate(RcMode::Cbr, random.u32(20..600), random.u32(..100)),
                    _ => at_qp(random.i32(0..=51)),
                };
                let settings = Settings {
                    preset: random.choice([P1, P2, P3, P4, P5, P6, P7]).unwrap(),
                    gop_size: random.i32(3..14),
                    bframes: random.u32(..8).saturating_sub(random.u32(..3)),
                    b_adapt: random.bool(),
                    i_adapt: random.bool(),
                    rc_lookahead: random.u32(..9),
                    temporal_aq: random.bool(),
                    spatial_aq: random.bool(),
                    aq_strength: random.u32(..16),
                    weighted_pred: random.bool(),
                    intra_refresh: random.u8(..6) == 0,
                    cabac: random.u8(..4) > 0,
                    num_slices: random.u32(..4),
                    ..rate
                };
                let pan = Scene::Pan(random.i32(-40..40), random.i32(-40..40));
                let scene =
                    random.choice([&scenes::ALL[..], &[pan; 4], &[Scene::Fade; 2]].concat());
                test.encode(&settings, scene.unwrap(), random.usize(1..14));
            }
            test.check();
        }
    }
);

case!(
    cabac_zero_words_keep_the_limit_on_bins,
    [TestDriver, Gpu],
    {
        let mut test = TestStream::new((256, 192));
        let encoded = test.encode(&at_qp(24), Scene::Chequers, 1);
        let words = test
            .bytes
            .rchunks(3)
            .take_while(|word| word == &[0, 0, 3])
            .count();
        assert!(
            3 * words > encoded.sizes[0] / 10,
            "{words} in {:?}",
            encoded.sizes
        );
        test.check();
    }
);

case!(does_not_drift_without_an_idr, [TestDriver, Gpu], {
    let mut test = TestStream::new(by_level((48, 48), (176, 144)));
    assert!(test.encode(&at_qp(30), Scene::Pan(3, 1), 1100).psnr > 33.0);
    // Frame numbers and picture order counts wrap here too.
    let reordered = Settings {
        bframes: 2,
        gop_size: 1000,
        ..at_qp(30)
    };
    assert!(test.encode(&reordered, Scene::Pan(3, 1), 420).psnr > 33.0);
    test.check();
});

case!(intra_runs_in_p_pictures_are_cut, [TestDriver], {
    let mut test = TestStream::new((320, 192));
    let settings = Settings {
        preset: Preset::P4,
        ..at_qp(34)
    };
    test.encode(&settings, Scene::Noise, 2);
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
            for_files(at_rate(RcMode::Cbr, kilobits, kilobits)),
        ] {
            let mut test = TestStream::new(size);
            test.encode(&settings, Scene::Cuts, 32);
            let bytes = test.encode_with_full_queue(&settings, Scene::Cuts, 32);
            assert!(bytes == test.bytes, "{:?}", settings.rc_mode);
        }
    }
);

case!(
    constant_rate_never_overdraws_the_buffer,
    [TestDriver, Gpu],
    timeout = 300,
    {
        let (size, kilobits) = by_level(((48, 48), 60), ((320, 240), 600));
        let mut test = TestStream::new(size);
        let (plain, files): (fn(_) -> _, fn(_) -> _) = (|settings| settings, for_files);
        for (scene, vbv_pictures, tools) in [
            (Scene::Pan(7, 2), 30, plain),
            (Scene::Pan(7, 2), 1, plain),
            (Scene::Cuts, 1, plain),
            (Scene::Cuts, 30, plain),
            (Scene::Pan(7, 2), 30, files),
            (Scene::Cuts, 6, files),
        ] {
            let settings = tools(at_rate(RcMode::Cbr, kilobits, kilobits / 30 * vbv_pictures));
            let encoded = test.encode(&settings, scene, 300);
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
