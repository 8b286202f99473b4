//! `wanted-times` and `DECODE_ONLY`: only what the named frames need is decoded.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use gst::prelude::*;

use super::clip::{Clip, DecoderFixture, FRAME, Frame, indices, play};
use super::conformance::{BEYOND_SOME_GPUS, manifest};
use super::engines::as_decoded_here;
use super::ffmpeg::*;
use crate::case;
use crate::support::{Level, launch, level, run_pipeline};

fn times(frames: &[usize]) -> String {
    let times = frames
        .iter()
        .map(|&index| (FRAME * index as u64).nseconds().to_string());
    format!("wanted-times=\"<{}>\"", Vec::from_iter(times).join(","))
}

/// Checks the frames, named in either way, and gives the number of pictures that were decoded for them.
fn cost(decoder: &str, clip: &Clip, wanted: &[usize], live: bool) -> u64 {
    let mut flagged = clip.units.clone();
    for unit in &mut flagged {
        if !wanted.contains(&((unit.pts().unwrap() / FRAME) as usize)) {
            unit.make_mut().set_flags(gst::BufferFlags::DECODE_ONLY);
        }
    }
    let [by_time, by_flag] =
        [(times(wanted), &clip.units), (String::new(), &flagged)].map(|(property, units)| {
            let mut fixture = DecoderFixture::new(&format!("{decoder} {property}"), live);
            fixture.push(&clip.caps, units);
            let frames = fixture.end();
            assert_eq!(
                (indices(&frames), fixture.dropped()),
                (wanted.to_vec(), 0),
                "{decoder} {property}"
            );
            clip.assert_right(&frames);
            let element: gst_video::VideoDecoder =
                fixture.harness.element().and_downcast().unwrap();
            assert_eq!(
                gst_video::prelude::VideoDecoderExtManual::frames(&element).len(),
                0
            );
            fixture.counted("decode-count")
        });
    by_time.max(by_flag)
}

case!(
    other_b_frames_and_whole_gops_are_never_decoded,
    [NoGpu, TestDriver, Gpu],
    {
        // Four GOPs of I P B B P B B ..., in decoding order.
        let clip = as_decoded_here(Clip::new(
            176,
            144,
            80,
            "keyint=20:bframes=2:b-pyramid=none",
        ));
        let cost = |wanted: &[usize], live| cost("nvh264dec", &clip, wanted, live);
        assert_eq!(cost(&[0], false), 1);
        assert_eq!(cost(&[20, 60], false), 2);
        assert_eq!(cost(&[46], false), 3);
        assert_eq!(cost(&[4, 5, 67], false), 5 + 5);
        // A live stream keeps up with its references.
        assert_eq!(cost(&[4], true), 4 * 8 + 1);
    }
);

case!(
    references_that_no_wanted_frame_needs_are_not_decoded,
    [TestDriver, Gpu],
    {
        // I, then P B b b ten times in decoding order. The capital B is a reference.
        let clip = |options: &str| {
            let options = format!("keyint=41:bframes=3:b-pyramid=normal:{options}");
            as_decoded_here(Clip::new(176, 144, 82, &options))
        };
        let decoder = "nvh264dec idle-session-time=0";
        let (near, far) = (clip("ref=1"), clip("ref=3"));
        // Each P picture lists only the one before it. The last B may yet be needed when frame 40 comes.
        assert_eq!(cost(decoder, &near, &[40], false), 1 + 10 + 1);
        assert_eq!(cost(decoder, &near, &[21], false), 1 + 6 + 2);
        assert!(cost(decoder, &far, &[40], false) >= 1 + 10 + 8);
        // The test driver's parser does not put the frames of a pyramid in order.
        if level() == Level::TestDriver {
            return;
        }
        let mut random = fastrand::Rng::with_seed(1);
        for clip in [near, far, clip("ref=2:weightp=2:direct=temporal")] {
            for _ in 0..4 {
                let wanted = (0..82).filter(|&index| index == 80 || random.u8(..16) == 0);
                // These take over each other's sessions.
                cost("nvh264dec", &clip, &Vec::from_iter(wanted), false);
            }
        }
    }
);

case!(
    a_few_frames_of_each_conformance_stream_are_those_of_the_whole,
    [NoGpu, Gpu],
    timeout = 300,
    {
        for stream in manifest("h264") {
            // h264parse refuses the last.
            if BEYOND_SOME_GPUS.contains(&stream.name.as_str())
                || stream.name == "FRExt2_Panasonic.avc"
            {
                continue;
            }
            let digests = |one_in: u32| {
                let pipeline = launch(&format!(
                    "filesrc location={} ! h264parse ! video/x-h264,alignment=au ! nvh264dec name=decoder \
                     ! video/x-raw ! appsink name=sink sync=false",
                    stream.path.display()
                ));
                let units = AtomicU32::new(0);
                let pad = &pipeline.by_name("decoder").unwrap().sink_pads()[0];
                pad.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
                    if !units.fetch_add(1, Relaxed).is_multiple_of(one_in) {
                        let unit = info.buffer_mut().unwrap().make_mut();
                        unit.set_flags(gst::BufferFlags::DECODE_ONLY);
                    }
                    gst::PadProbeReturn::Ok
                });
                let outcome = run_pipeline(&pipeline);
                assert_eq!(outcome.error(), None, "{}", stream.name);
                let frames = outcome.samples.iter().map(Frame::of);
                Vec::from_iter(frames.map(|frame| (frame.digest, frame.corrupt)))
            };
            let (all, few) = (digests(1), digests(13));
            let mut rest = all.iter();
            let is_among = few.iter().all(|frame| rest.any(|other| other == frame));
            assert!(is_among && few.len() >= all.len() / 26, "{}", stream.name);
        }
    }
);

case!(
    open_gops_are_left_out_too,
    [NoGpu, TestDriver, Gpu],
    env = [(test_nvdec::GPUS, "all")],
    {
        let recordings = match level() {
            Level::TestDriver => [OPEN_GOP, H265_OPEN_GOP_FLAT],
            _ => [OPEN_GOP_PYRAMID, H265_OPEN_GOP],
        };
        for recording in recordings {
            let clip = as_decoded_here(recording.clip("byte-stream"));
            let cost = |wanted: &[usize]| {
                cost(&format!("nv{}dec", recording.codec()), &clip, wanted, false)
            };
            // With a leading reference, at most.
            assert!(cost(&[40]) <= 2);
            assert!(cost(&[0, 45]) <= 8);
            // A leading picture needs the GOP before it.
            assert!((8..=16).contains(&cost(&[39])));
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..4 {
                cost(&Vec::from_iter(
                    (0..clip.units.len()).filter(|&index| index == 57 || random.u8(..12) == 0),
                ));
            }
        }
    }
);

case!(
    the_wanted_gops_are_spread_over_the_engines,
    [TestDriver, Gpu],
    {
        // Small pictures take too little time for a second engine to pay.
        let (width, height) = if level() == Level::Gpu {
            (1280, 720)
        } else {
            (96, 64)
        };
        let mut clip = as_decoded_here(Clip::new(width, height, 160, "keyint=40:bframes=0"));
        for (index, unit) in clip.units.iter_mut().enumerate() {
            if index % 40 != 35 {
                unit.make_mut().set_flags(gst::BufferFlags::DECODE_ONLY);
            }
        }
        let mut fixture = DecoderFixture::new("nvh264dec", false);
        fixture.push(&clip.caps, &clip.units);
        let frames = fixture.end();
        assert_eq!(indices(&frames), [35, 75, 115, 155]);
        clip.assert_right(&frames);
        assert!(fixture.engines() > 1);
    }
);

case!(
    times_are_stream_times_to_within_a_millisecond,
    [NoGpu, Gpu],
    {
        // The edit list of this file puts its first frame at a timestamp of 80 ms.
        let source = format!(
            "filesrc location={} ! qtdemux ! h264parse",
            CLOSED_GOP.path().display()
        );
        let named = format!(
            "{source} ! nvh264dec wanted-times=\"<3000000000,1080600000,0,20000000>\" ! video/x-raw"
        );
        let digests = play(&named, |sample| Frame::of(&sample).digest).1;
        assert_eq!(
            digests,
            [0, 27, 75].map(|index| CLOSED_GOP.digests()[index])
        );

        let bare = CLOSED_GOP.clip("byte-stream").file(1);
        for (source, cause) in [
            (source, "No frame begins within"),
            (bare, "has no timestamps"),
        ] {
            let description =
                format!("{source} ! nvh264dec wanted-times=\"<20000000>\" ! fakesink");
            let error = run_pipeline(&launch(&description)).error().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
);
