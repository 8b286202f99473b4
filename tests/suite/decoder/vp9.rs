//! `nvvp9dec`, against the MD5s of libvpx's pictures.

use gst::prelude::*;

use super::clip::{Clip, DecoderFixture, FRAME, Frame, collect, indices, play};
use super::engines::{painted, size_of};
use super::ffmpeg::{Recording, VP9, VP9_10_BIT, VP9_ODD_SIZE, VP9_RESIZED};
use super::refusals::flagged;
use crate::case;
use crate::support::{Level, active_backend, data, launch, level, run_pipeline};

const ALL_CODECS: (&str, &str) = (test_nvdec::GPUS, "all");

fn demuxed(recording: &Recording) -> String {
    format!(
        "filesrc location={} ! matroskademux",
        recording.path().display()
    )
}

/// With libvpx's pictures, at 25 a second.
fn from_libvpx(recording: &Recording) -> Clip {
    let mut clip = Clip::of(&collect(&demuxed(recording)), recording.digests());
    for (index, unit) in (0..).zip(&mut clip.units) {
        unit.make_mut().set_pts(FRAME * index);
        unit.make_mut().set_duration(FRAME);
    }
    clip
}

/// With the pictures of this level's backend.
fn clip(recording: &Recording) -> Clip {
    let mut clip = from_libvpx(recording);
    if level() == Level::TestDriver {
        let (width, height) = size_of(&clip);
        let packets = Vec::from_iter(
            clip.units
                .iter()
                .map(|it| it.map_readable().unwrap().to_vec()),
        );
        let seeds = test_nvdec::vp9::shown_seeds(packets.iter().map(Vec::as_slice));
        clip.digests = Vec::from_iter(seeds.iter().map(|&seed| painted(seed, width, height)));
    }
    clip
}

fn assert_backend(decoder: &gst::Element) {
    let expected = if level() == Level::NoGpu {
        "software"
    } else {
        "nvdec"
    };
    assert_eq!(active_backend(decoder), expected);
}

case!(
    hidden_and_repeated_frames_at_any_depth_and_size,
    [NoGpu, TestDriver, Gpu],
    env = [ALL_CODECS],
    {
        for recording in [VP9, VP9_ODD_SIZE, VP9_10_BIT] {
            if level() == Level::TestDriver && recording.path() == VP9_10_BIT.path() {
                continue;
            }
            let clip = clip(&recording);
            let has = |is_it: fn(&[u8]) -> bool| {
                clip.units
                    .iter()
                    .any(|it| is_it(&it.map_readable().unwrap()))
            };
            assert!(
                has(|packet| test_nvdec::vp9::frames(packet).len() > 1),
                "no superframe"
            );
            assert!(
                has(|packet| packet[0] & 0x08 != 0),
                "no show_existing_frame"
            );
            for live in [false, true] {
                println!("{}, live: {live}", recording.path().display());
                let mut fixture = DecoderFixture::new("nvvp9dec", live);
                fixture.push(&clip.caps, &clip.units);
                let mut frames = fixture.frames();
                assert!(
                    !live || frames.len() == clip.units.len(),
                    "a live frame was held back"
                );
                frames.extend(fixture.end());
                clip.assert_complete(&frames);
                assert_backend(&fixture.harness.element().unwrap());
            }
            for parser in ["vp9parse", "vp9parse ! video/x-vp9,alignment=frame"] {
                println!("{parser}");
                let source = format!(
                    "{} ! {parser} ! nvvp9dec ! video/x-raw",
                    demuxed(&recording)
                );
                clip.assert_complete(&play(&source, |sample| Frame::of(&sample)).1);
            }
        }
    }
);

case!(
    padding_after_a_repeated_frame_changes_nothing,
    [NoGpu, TestDriver, Gpu],
    env = [ALL_CODECS],
    {
        let mut clip = clip(&VP9);
        for unit in clip.units.iter_mut().filter(|unit| unit.size() == 1) {
            unit.make_mut()
                .append_memory(gst::Memory::from_slice([0; 3]));
        }
        assert!(clip.units.iter().any(|unit| unit.size() == 4));
        let mut fixture = DecoderFixture::new("nvvp9dec", false);
        fixture.push(&clip.caps, &clip.units);
        clip.assert_complete(&fixture.end());
    }
);

case!(
    several_engines_and_new_sizes_at_key_frames,
    [NoGpu, TestDriver, Gpu],
    env = [ALL_CODECS],
    {
        let parts = [
            clip(&VP9),
            clip(&VP9_ODD_SIZE).delayed(60),
            clip(&VP9).delayed(80),
        ];
        let mut whole = parts[0].clone();
        whole.digests = parts.iter().flat_map(|part| part.digests.clone()).collect();
        let mut fixture = DecoderFixture::new("nvvp9dec eager-engines=true", false);
        let caps = gst::Caps::new_empty_simple("video/x-vp9");
        parts
            .iter()
            .for_each(|part| fixture.push(&caps, &part.units));
        whole.assert_complete(&fixture.end());
        assert!(level() == Level::NoGpu || fixture.engines() > 1);
    }
);

case!(
    software_takes_over_where_the_size_changes_between_key_frames,
    [NoGpu, TestDriver, Gpu],
    env = [ALL_CODECS],
    {
        const CHANGE: usize = 30;
        let mut expected = from_libvpx(&VP9_RESIZED);
        expected.digests[..CHANGE].copy_from_slice(&clip(&VP9_RESIZED).digests[..CHANGE]);
        for live in [false, true] {
            let mut fixture = DecoderFixture::new("nvvp9dec", live);
            fixture.push(&expected.caps, &expected.units[..CHANGE]);
            assert_backend(&fixture.harness.element().unwrap());
            fixture.push(&expected.caps, &expected.units[CHANGE..]);
            let frames = fixture.end();
            expected.assert_complete(&frames);
            assert_eq!(
                [CHANGE - 1, CHANGE].map(|at| frames[at].info.width()),
                [640, 480]
            );
        }
        if level() != Level::NoGpu {
            let named = format!(
                "{} ! nvvp9dec backend=nvdec ! fakesink",
                demuxed(&VP9_RESIZED)
            );
            let error = run_pipeline(&launch(&named)).error().unwrap();
            assert!(
                error.contains("changes its size between key frames"),
                "{error}"
            );
        }
    }
);

case!(
    a_join_and_a_loss_last_until_the_next_key_frame,
    [NoGpu, TestDriver, Gpu],
    env = [ALL_CODECS],
    {
        let clip = clip(&VP9);
        let mut fixture = DecoderFixture::new("nvvp9dec", true);
        fixture.push(&clip.caps, &clip.units[7..]);
        let frames = fixture.end();
        assert_eq!(
            (indices(&frames), fixture.key_unit_requests()),
            (Vec::from_iter(20..60), 1)
        );
        clip.assert_right(&frames);

        let mut after_gap = clip.units.clone();
        after_gap.remove(25);
        after_gap[25]
            .make_mut()
            .set_flags(gst::BufferFlags::DISCONT);
        let mut cut_short = clip.units.clone();
        cut_short[25] = gst::Buffer::from_slice([0x86, 0, 0x40]);
        for units in [after_gap, cut_short] {
            let mut fixture = DecoderFixture::new("nvvp9dec", false);
            fixture.push(&clip.caps, &units);
            let mut frames = fixture.end();
            assert!(
                flagged(&frames)
                    .iter()
                    .all(|index| (26..40).contains(index))
            );
            frames.retain(|frame| !frame.corrupt);
            assert_eq!(indices(&frames), Vec::from_iter((0..25).chain(40..60)));
            clip.assert_right(&frames);
        }
    }
);

case!(real_footage_equals_libvpx, [NoGpu, Gpu], {
    let source = format!(
        "filesrc location={} ! matroskademux",
        data("clips/vp9.webm").display()
    );
    let decode = |decoder: &str| {
        let describe = |sample: gst::Sample| (Frame::of(&sample).digest, Frame::of(&sample).pts);
        play(
            &format!("{source} ! {decoder} name=decoder ! video/x-raw"),
            describe,
        )
    };
    let (pipeline, ours) = decode("nvvp9dec");
    assert_eq!((ours.len(), &ours), (60, &decode("vp9dec").1));
    assert_backend(&pipeline.by_name("decoder").unwrap());
});
