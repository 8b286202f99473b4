//! What each of the lookahead's tools is for, and the pictures that rate control leaves.

use gstnvcodec::testing::codec::encode::settings::{RcMode, Settings};

use super::decode::psnr;
use super::fixture::{TestStream, at_qp, at_rate, for_files};
use super::scenes::Scene;
use crate::case;
use crate::support::{data, run, scratch, tool};

const SIZE: (u32, u32) = (96, 80);

case!(weighted_prediction_follows_a_fade, [TestDriver, Gpu], {
    let mut test = TestStream::new(SIZE);
    let [plain, weighted] = [(false, 26), (true, 22)].map(|(weighted_pred, qp)| {
        test.encode(
            &Settings {
                weighted_pred,
                ..at_qp(qp)
            },
            Scene::Fade,
            12,
        )
    });
    assert!(
        weighted.psnr > plain.psnr,
        "{} dB, and {}",
        weighted.psnr,
        plain.psnr
    );
    assert!(
        weighted.bytes() * 10 < plain.bytes() * 8,
        "{:?}, and {:?}",
        weighted.sizes,
        plain.sizes
    );
    test.check();
});

case!(a_fade_to_black_leaves_no_trace, [TestDriver, Gpu], {
    let mut test = TestStream::new(SIZE);
    let settings = Settings {
        weighted_pred: true,
        ..at_qp(30)
    };
    test.encode(&settings, Scene::FadeOut, 8);
    let area = (SIZE.0 * SIZE.1) as usize;
    let last = &test.expected[test.expected.len() - area * 3 / 2..][..area];
    let (darkest, brightest) = (last.iter().min().unwrap(), last.iter().max().unwrap());
    assert_eq!((*darkest, *brightest), (16, 16));
    test.check();
});

case!(scrolling_is_not_taken_for_a_fade, [TestDriver, Gpu], {
    let mut test = TestStream::new((96, 160));
    let [plain, weighted] = [false, true].map(|weighted_pred| {
        let settings = Settings {
            weighted_pred,
            ..at_qp(26)
        };
        test.encode(&settings, Scene::Page, 16)
    });
    // Each slice header says that it has no weights.
    assert!(
        weighted.bytes() <= plain.bytes() + 3 * plain.sizes.len(),
        "{:?}, and {:?}",
        weighted.sizes,
        plain.sizes
    );
    assert_eq!(weighted.psnr, plain.psnr);
    test.check();
});

case!(
    a_cut_after_a_still_scene_starves_no_picture,
    [TestDriver, Gpu],
    {
        for rc_mode in [RcMode::Cbr, RcMode::Vbr] {
            let plain = Settings {
                gop_size: 200,
                ..at_rate(rc_mode, 30, 0)
            };
            for settings in [for_files(plain.clone()), plain] {
                let mut test = TestStream::new((64, 64));
                test.encode(&settings, Scene::Awakening, 90);
                for (time, frame) in test.expected.chunks(64 * 64 * 3 / 2).enumerate().skip(61) {
                    let quality = psnr(frame, &Scene::Awakening.frame(test.size, time));
                    assert!(
                        quality > 31.0,
                        "{rc_mode:?}, {} B-frames: frame {time} has {quality} dB",
                        settings.bframes
                    );
                }
            }
        }
    }
);

// On a smooth surface most vectors match, and the cost is in their disorder. `p6` orders them with a serial pass.
case!(parallel_passes_settle_on_smooth_motion, [TestDriver], {
    let frames = scratch("smooth.nv12");
    let cropped = tool("ffmpeg")
        .args(["-v", "error", "-i"])
        .arg(data("clips/talking-head.mp4"))
        .args(["-vf", "trim=start_frame=40:end_frame=52,crop=384:224"])
        .args([
            "-fps_mode",
            "passthrough",
            "-pix_fmt",
            "nv12",
            "-f",
            "rawvideo",
        ])
        .arg(&frames)
        .status();
    assert!(cropped.unwrap().success());
    let [parallel, serial] = ["p3", "p6"].map(|preset| {
        let outcome = run(&format!(
            "filesrc location={} ! rawvideoparse format=nv12 width=384 height=224 \
             ! nvh264enc backend=cuda preset={preset} qp-const-p=35 aud=false \
             ! video/x-h264,profile=constrained-baseline ! appsink name=sink",
            frames.display()
        ));
        assert_eq!(outcome.samples.len(), 12);
        let sizes = outcome.samples[1..]
            .iter()
            .map(|it| it.buffer().unwrap().size());
        sizes.sum::<usize>()
    });
    assert!(
        parallel * 10 < serial * 12,
        "{parallel} bytes, and {serial}"
    );
});

case!(a_scene_cut_starts_a_gop, [TestDriver, Gpu], {
    let mut test = TestStream::new(SIZE);
    let adaptive = Settings {
        i_adapt: true,
        ..at_qp(30)
    };
    assert_eq!(test.encode(&adaptive, Scene::Cuts, 6).idrs, [0, 3]);
    assert_eq!(
        test.encode(&for_files(adaptive.clone()), Scene::Cuts, 6)
            .idrs,
        [0, 3]
    );
    assert_eq!(test.encode(&at_qp(30), Scene::Cuts, 6).idrs, [0]);
    for scene in [Scene::Pan(30, -11), Scene::Noise] {
        assert_eq!(test.encode(&adaptive, scene, 6).idrs, [0], "{scene:?}");
    }
    test.check();
});

case!(a_flash_starts_no_gop, [TestDriver, Gpu], {
    let mut test = TestStream::new(SIZE);
    let adaptive = Settings {
        i_adapt: true,
        ..at_qp(30)
    };
    let file = for_files(adaptive.clone());
    for length in [1, 2] {
        assert_eq!(
            test.encode(&file, Scene::Flash(length), 9).idrs,
            [0],
            "{length} frames"
        );
    }
    // With no frame held back, its start cannot be told from a cut.
    assert_eq!(test.encode(&adaptive, Scene::Flash(2), 9).idrs, [0, 4]);
    test.check();
});

case!(
    b_frames_go_where_they_can_be_predicted,
    [TestDriver, Gpu],
    {
        let mut test = TestStream::new(SIZE);
        let adaptive = for_files(at_qp(34));
        assert_eq!(
            test.encode(&adaptive, Scene::Pan(5, 2), 9).numbers,
            [0, 4, 2, 1, 3, 8, 6, 5, 7]
        );
        assert!(test.encode(&adaptive, Scene::Noise, 5).numbers[1] < 4);
        let fixed = Settings {
            b_adapt: false,
            ..adaptive
        };
        assert_eq!(
            test.encode(&fixed, Scene::Noise, 5).numbers,
            [0, 4, 2, 1, 3]
        );
        test.check();
    }
);

case!(temporal_aq_spends_bits_on_what_lasts, [TestDriver, Gpu], {
    let mut test = TestStream::new(SIZE);
    let mut first_picture = |temporal_aq, scene| {
        let settings = Settings {
            rc_mode: RcMode::Vbr,
            const_quality: 30.0,
            temporal_aq,
            rc_lookahead: 16,
            ..Settings::default()
        };
        test.encode(&settings, scene, 17).sizes[0]
    };
    assert!(first_picture(true, Scene::Pan(0, 0)) > first_picture(false, Scene::Pan(0, 0)));
    assert!(first_picture(true, Scene::Noise) < first_picture(false, Scene::Noise));
    test.check();
});

case!(
    spatial_aq_moves_errors_from_smooth_to_busy_pictures,
    [TestDriver, Gpu],
    {
        let mut test = TestStream::new(SIZE);
        let mut quality = |scene| {
            [(false, 0), (true, 4), (true, 15)].map(|(spatial_aq, aq_strength)| {
                test.encode(
                    &Settings {
                        spatial_aq,
                        aq_strength,
                        ..at_qp(30)
                    },
                    scene,
                    1,
                )
                .psnr
            })
        };
        let (smooth, busy) = (quality(Scene::Haze), quality(Scene::Noise));
        assert!(
            smooth.is_sorted() && smooth[2] > smooth[0] + 1.0,
            "{smooth:?}"
        );
        assert!(
            busy[0] > busy[1] + 1.0 && busy[1] > busy[2] + 1.0,
            "{busy:?}"
        );
        test.check();
    }
);

case!(a_decoder_can_join_at_an_intra_refresh, [TestDriver], {
    const PERIOD: usize = 4;
    for scene in [Scene::Pan(6, 40), Scene::Pan(-9, -21), Scene::Text] {
        let mut test = TestStream::new((96, 160));
        let settings = Settings {
            intra_refresh: true,
            gop_size: PERIOD as i32,
            ..at_qp(28)
        };
        let encoded = test.encode(&settings, scene, 3 * PERIOD);
        assert_eq!(encoded.idrs, [0]);
        let path = scratch("joined.264");
        std::fs::write(&path, &test.bytes[encoded.sizes[..PERIOD].iter().sum()..]).unwrap();
        let mut ffmpeg = tool("ffmpeg");
        ffmpeg
            .args("-v quiet -flags2 +showall -f h264 -i".split(' '))
            .arg(&path);
        ffmpeg.args("-fps_mode passthrough -pix_fmt nv12 -f rawvideo -".split(' '));
        let (joined, frame) = (ffmpeg.output().unwrap().stdout, 96 * 160 * 3 / 2);
        let expected = &test.expected[PERIOD * frame..];
        assert!(
            psnr(&joined[..frame], &expected[..frame]) < 25.0,
            "{scene:?}"
        );
        assert!(
            joined[(PERIOD - 1) * frame..] == expected[(PERIOD - 1) * frame..],
            "{scene:?}"
        );
        test.check();
    }
});
