//! What happens to streams in the field: changes, joins, losses and lateness.

use gst_video::{VideoBufferFlags, VideoInterlaceMode};

use super::clip::{Clip, DecoderFixture, FRAME, Frame, indices, live_and_not, play};
use super::ffmpeg::*;
use super::refusals::{assert_complains_once, decoder};
use crate::case;

case!(b_frames_come_out_in_order_in_both_framings, [NoGpu, Gpu], {
    for framing in ["byte-stream", "avc"] {
        let clip = Clip::framed(322, 182, 40, "keyint=15:bframes=3", framing);
        live_and_not(|mut fixture| {
            fixture.push(&clip.caps, &clip.units);
            clip.assert_complete(&fixture.end());
        });
    }
});

case!(
    size_profile_and_reference_count_change_in_mid_stream,
    [NoGpu, Gpu],
    {
        let mut start = 0;
        let parts = [BASELINE, HIGH, MANY_REFERENCES, CLOSED_GOP, LARGER].map(|recording| {
            let part = recording.clip("byte-stream").delayed(start);
            start += part.units.len() as u64;
            part
        });
        let mut whole = parts[0].clone();
        whole.digests = parts.iter().flat_map(|part| part.digests.clone()).collect();
        let bare = "video/x-h264,stream-format=byte-stream,alignment=au"
            .parse()
            .unwrap();
        for (decoder, live) in [
            ("nvh264dec", false),
            ("nvh264dec init-max-width=640 init-max-height=480", true),
        ] {
            for announced in [true, false] {
                let mut fixture = DecoderFixture::new(decoder, live);
                for part in &parts {
                    fixture.push(if announced { &part.caps } else { &bare }, &part.units);
                }
                whole.assert_complete(&fixture.end());
            }
        }
    }
);

case!(
    a_join_in_mid_gop_asks_for_a_key_unit_and_starts_there,
    [NoGpu, Gpu],
    {
        for (recording, framing) in [
            (CLOSED_GOP, "byte-stream"),
            (CLOSED_GOP, "avc"),
            (OPEN_GOP, "avc"),
            (H265_OPEN_GOP, "hvc1"),
        ] {
            let clip = recording.clip(framing);
            for live in [false, true] {
                let mut fixture = DecoderFixture::new(&format!("nv{}dec", recording.codec()), live);
                fixture.push(&clip.caps, &clip.units[7..]);
                let frames = fixture.end();
                assert_eq!(indices(&frames), Vec::from_iter(20..clip.units.len()));
                clip.assert_right(&frames);
                assert_eq!(fixture.key_unit_requests(), 1);
            }
        }
    }
);

case!(
    intra_refresh_is_joined_and_flagged_until_it_is_whole,
    [NoGpu, Gpu],
    {
        let clip = INTRA_REFRESH.clip("avc");
        live_and_not(|mut fixture| {
            fixture.push(&clip.caps, &clip.units[5..]);
            let (corrupt, clean): (Vec<_>, Vec<_>) =
                fixture.end().into_iter().partition(|frame| frame.corrupt);
            assert!(
                indices(&clean).ends_with(&Vec::from_iter(41..80)),
                "{:?}",
                indices(&clean)
            );
            assert!(corrupt.iter().all(|frame| frame.index() < clean[0].index()));
            clip.assert_right(&clean);
        });
    }
);

/// Frame 25 is damaged, and the next key frame is 40.
fn assert_recovers(clip: &Clip, units: &[gst::Buffer]) {
    live_and_not(|mut fixture| {
        fixture.push(&clip.caps, units);
        let (corrupt, clean): (Vec<_>, Vec<_>) =
            fixture.end().into_iter().partition(|frame| frame.corrupt);
        assert_eq!(indices(&clean), Vec::from_iter((0..25).chain(40..60)));
        assert!(
            indices(&corrupt).ends_with(&Vec::from_iter(26..40)),
            "{:?}",
            indices(&corrupt)
        );
        clip.assert_right(&clean);
        assert_eq!(fixture.key_unit_requests(), 1);
    });
}

fn cut_in_half(clip: &Clip, index: usize) -> Vec<gst::Buffer> {
    let mut units = clip.units.clone();
    let size = units[index].size();
    units[index].make_mut().set_size(size / 2);
    units
}

case!(
    a_lost_frame_is_flagged_until_the_next_key_frame,
    [NoGpu, Gpu],
    {
        let clip = NO_B_FRAMES.clip("byte-stream");
        assert_recovers(&clip, &[&clip.units[..25], &clip.units[26..]].concat());
    }
);

case!(
    a_truncated_sample_is_flagged_until_the_next_key_frame,
    [NoGpu, Gpu],
    {
        let clip = NO_B_FRAMES.clip("avc");
        assert_recovers(&clip, &cut_in_half(&clip, 25));
    }
);

// A recorder that loses power can leave them, with a header that lists every sample.
case!(samples_of_zeros_are_lost_pictures, [NoGpu, Gpu], {
    let mut clip = NO_B_FRAMES.clip("avc");
    let count = clip.units.len();
    for unit in &mut clip.units[25..] {
        unit.make_mut().map_writable().unwrap().fill(0);
    }
    let (mut fixture, bus) = decoder();
    fixture.push(&clip.caps, &clip.units);
    assert_eq!(fixture.end().len(), 25);
    assert_eq!(fixture.counted("lost"), count as u64 - 25);
    assert_complains_once(&bus, &["is left out", "damaged"]);
});

// Nothing but the engine's own report shows that a byte-stream slice is short.
case!(nvdec_reports_a_truncated_slice, [Gpu], {
    let clip = NO_B_FRAMES.clip("byte-stream");
    assert_recovers(&clip, &cut_in_half(&clip, 25));
});

case!(noise_in_the_stream_spoils_only_its_own_gop, [NoGpu, Gpu], {
    let clip = CLOSED_GOP.clip("byte-stream");
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut units = clip.units.clone();
        for unit in &mut units[21..38] {
            let mut bytes = unit.make_mut().map_writable().unwrap();
            let at = random.usize(..bytes.len().min(40));
            bytes[at] = random.u8(..);
        }
        live_and_not(|mut fixture| {
            fixture.push(&clip.caps, &units);
            let frames = fixture.end();
            let (before, after) = (&frames[..20], &frames[frames.len() - 40..]);
            let digests = before.iter().chain(after).map(|frame| frame.digest);
            assert!(
                digests.eq([&clip.digests[..20], &clip.digests[40..]].concat()),
                "seed {seed}"
            );
        });
    }
});

case!(
    live_frames_wait_only_for_reordering_and_the_latency_says_so,
    [NoGpu, Gpu],
    {
        for (options, delay) in [
            ("bframes=0", 0),
            ("bframes=2:b-pyramid=none", 1),
            ("bframes=3", 2),
        ] {
            let clip = Clip::new(176, 144, 30, &format!("keyint=12:{options}"));
            let mut fixture = DecoderFixture::new("nvh264dec", true);
            let mut frames = Vec::new();
            for (pushed, unit) in (1..).zip(&clip.units) {
                fixture.push(&clip.caps, [unit]);
                frames.extend(fixture.frames());
                assert!(
                    frames.len() + delay >= pushed,
                    "{options}: {} out after {pushed} in",
                    frames.len()
                );
            }
            assert_eq!(fixture.harness.query_latency(), Some(FRAME * delay as u64));
            frames.extend(fixture.end());
            clip.assert_complete(&frames);
        }
    }
);

case!(
    the_latency_of_an_unparsed_stream_counts_the_wait_for_the_next_frame,
    [NoGpu, TestDriver],
    {
        let clip = NO_B_FRAMES.clip("byte-stream");
        let caps = "video/x-h264,stream-format=byte-stream,alignment=nal,framerate=25/1";
        let mut fixture = DecoderFixture::new("nvh264dec", true);
        fixture.push(&caps.parse().unwrap(), &clip.units[..10]);
        assert_eq!(
            (fixture.frames().len(), fixture.harness.query_latency()),
            (9, Some(FRAME))
        );
    }
);

case!(
    a_gap_does_not_overtake_the_frames_before_it,
    [TestDriver, Gpu],
    {
        let clip = Clip::new(176, 144, 10, "bframes=0");
        let mut fixture = DecoderFixture::new("nvh264dec", false);
        fixture.push(&clip.caps, &clip.units);
        assert!(
            fixture
                .harness
                .push_event(gst::event::Gap::new(FRAME * 10, FRAME))
        );
        assert_eq!(fixture.frames().len(), 10);
    }
);

case!(
    late_frames_are_dropped_and_the_rest_are_right,
    [NoGpu, Gpu],
    {
        let clip = CLOSED_GOP.clip("byte-stream");
        let mut fixture = DecoderFixture::new("nvh264dec", true);
        fixture.push(&clip.caps, &clip.units[..10]);
        let late = gst::event::Qos::new(gst::QOSType::Underflow, 1.0, 0, FRAME * 30 + FRAME / 2);
        fixture.harness.push_upstream_event(late);
        let early = fixture.frames().len();
        fixture.push(&clip.caps, &clip.units[10..]);
        let frames = fixture.end();
        assert!(early <= 10 && (30..=31).contains(&frames[0].index()));
        assert_eq!(indices(&frames), Vec::from_iter(frames[0].index()..80));
        assert_eq!(fixture.dropped(), (80 - early - frames.len()) as u64);
        clip.assert_right(&frames);
    }
);

case!(metas_stay_with_their_frames, [NoGpu, Gpu], {
    let mut clip = Clip::new(176, 144, 20, "bframes=3");
    let clock = gst::Caps::new_empty_simple("timestamp/x-ntp");
    for unit in &mut clip.units {
        let pts = unit.pts().unwrap();
        let caption = [0xfc, (pts.mseconds() / 40) as u8, 0x80];
        gst::ReferenceTimestampMeta::add(unit.make_mut(), &clock, pts, None);
        gst_video::VideoCaptionMeta::add(
            unit.make_mut(),
            gst_video::VideoCaptionType::Cea708Raw,
            &caption,
        );
    }
    live_and_not(|mut fixture| {
        fixture.harness.set_drop_buffers(false);
        fixture.push(&clip.caps, &clip.units);
        fixture.end();
        for index in 0..20 {
            let buffer = fixture.harness.try_pull().unwrap();
            let stamps = buffer
                .iter_meta::<gst::ReferenceTimestampMeta>()
                .map(|meta| meta.timestamp());
            assert_eq!(Vec::from_iter(stamps), [FRAME * index]);
            assert_eq!(
                buffer.meta::<gst_video::VideoCaptionMeta>().unwrap().data()[1],
                index as u8
            );
        }
    });
});

case!(
    an_unparsed_file_gets_its_caps_and_times_from_its_headers,
    [NoGpu, Gpu],
    {
        let options = "bframes=2:sar=4/3:colormatrix=bt2020nc";
        let clip = Clip::new(176, 144, 20, options);
        let source = format!(
            "{} blocksize=997 ! video/x-h264,stream-format=byte-stream ! nvh264dec ! video/x-raw",
            clip.file(1)
        );
        let (_, frames) = play(&source, |sample| Frame::of(&sample));
        clip.assert_complete(&frames);
        let info = &frames[0].info;
        assert_eq!(
            (info.par(), info.fps()),
            (gst::Fraction::new(4, 3), gst::Fraction::new(25, 1))
        );
        assert_eq!(
            info.colorimetry().matrix(),
            gst_video::VideoColorMatrix::Bt2020
        );
        assert_eq!(
            info.colorimetry().primaries(),
            gst_video::VideoColorPrimaries::Bt2020
        );
    }
);

case!(interlaced_frames_carry_their_field_order, [NoGpu, Gpu], {
    for (order, top_first) in [("tff", true), ("bff", false)] {
        let clip = Clip::new(320, 256, 10, &format!("{order}=1:bframes=2"));
        let mut fixture = DecoderFixture::new("nvh264dec", false);
        fixture.push(
            &"video/x-h264,stream-format=byte-stream,alignment=au"
                .parse()
                .unwrap(),
            &clip.units,
        );
        let frames = fixture.end();
        clip.assert_complete(&frames);
        for frame in frames {
            assert_eq!(frame.info.interlace_mode(), VideoInterlaceMode::Mixed);
            assert!(
                frame.fields.contains(VideoBufferFlags::INTERLACED),
                "{order}"
            );
            assert_eq!(
                frame.fields.contains(VideoBufferFlags::TFF),
                top_first,
                "{order}"
            );
        }
    }
});
