//! No wrong frame passes as clean, and no picture vanishes unreported.

use serde_json::Value;

use super::clip::{Clip, DecoderFixture, Frame, collect, indices, play};
use super::ffmpeg::*;
use super::refusals::{assert_complains_once, decoder, flagged, reordered};
use crate::case;
use crate::support::{Level, driver, gst_nvcodec, level, need_elements};

fn without(units: &[gst::Buffer], lost: usize) -> Vec<gst::Buffer> {
    [&units[..lost], &units[lost + 1..]].concat()
}

/// The frames that are not flagged, each checked against FFmpeg's picture from the whole stream.
fn clean(clip: &Clip, mut frames: Vec<Frame>) -> Vec<usize> {
    frames.retain(|frame| !frame.corrupt);
    clip.assert_right(&frames);
    indices(&frames)
}

case!(an_intra_picture_heals_only_itself, [NoGpu, Gpu], {
    let clip = FLASH.clip("byte-stream");
    let idr = 40;
    for live in [false, true] {
        let mut fixture = DecoderFixture::new("nvh264dec discard-corrupted-frames=true", live);
        fixture.push(&clip.caps, &without(&clip.units, 18));
        let frames = fixture.end();
        clip.assert_right(&frames);
        assert_eq!(
            indices(&frames),
            Vec::from_iter((0..18).chain([20]).chain(idr..60))
        );
        assert_eq!(fixture.dropped(), 59 - frames.len() as u64);

        // The same holds for a join there.
        let (mut fixture, samples) = (DecoderFixture::new("nvh264dec", live), FLASH.clip("avc"));
        fixture.push(&samples.caps, &samples.units[20..]);
        assert!(clean(&clip, fixture.end()).ends_with(&Vec::from_iter(idr..60)));
    }
});

// No buffer has the DISCONT flag, so only the headers show the loss.
case!(
    whichever_picture_is_lost_no_wrong_frame_is_clean,
    [NoGpu, Gpu],
    {
        for recording in [CLOSED_GOP, OPEN_GOP, H265_OPEN_GOP] {
            let clip = recording.clip("byte-stream");
            let mut spared = 0;
            for lost in 12..24 {
                println!("{} without unit {lost}", recording.path().display());
                let mut fixture =
                    DecoderFixture::new(&format!("nv{}dec", recording.codec()), false);
                fixture.push(&clip.caps, &without(&clip.units, lost));
                let frames = fixture.end();
                let (count, clean) = (frames.len(), clean(&clip, frames));
                assert!(
                    clean.ends_with(&Vec::from_iter(40..clip.units.len())),
                    "{clean:?}"
                );
                assert_eq!(count + fixture.dropped() as usize, clip.units.len() - 1);
                spared += usize::from(clean.len() == clip.units.len() - 1);
            }
            assert!(
                spared > 0,
                "the loss of a picture that is no reference spoils nothing"
            );
        }
    }
);

/// Thirty frames, and thirty more whose SPS has another id and is missing.
fn half_without_sps() -> Clip {
    let mut clip = Clip::new(176, 144, 30, "bframes=0");
    let mut rest = Clip::new(176, 144, 30, "bframes=0:sps-id=1").delayed(30);
    let first = rest.units[0].map_readable().unwrap().to_vec();
    let start = |header| memchr::memmem::find(&first, &[0, 0, 1, header]).unwrap();
    rest.units[0] =
        gst::Buffer::from_slice([&first[..start(0x67)], &first[start(0x68)..]].concat());
    clip.units.extend(rest.units);
    clip
}

case!(
    pictures_without_their_sps_are_counted_and_announced,
    [NoGpu, TestDriver, Gpu],
    {
        let clip = half_without_sps();
        let (mut fixture, bus) = decoder();
        fixture.push(&clip.caps, &clip.units);
        assert_eq!(indices(&fixture.end()), Vec::from_iter(0..30));
        assert_eq!((fixture.dropped(), fixture.counted("lost")), (30, 30));
        assert_complains_once(&bus, &["is left out", "parameter sets are missing"]);
    }
);

case!(
    profile_reports_lost_and_corrupt_frames,
    [NoGpu, TestDriver, Gpu],
    {
        let problem_with = |clip: &Clip| {
            let backend = if level() == Level::NoGpu {
                "software"
            } else {
                "nvdec"
            };
            let line = format!("{} ! nvh264dec backend={backend} ! fakesink", clip.file(1));
            let output = gst_nvcodec()
                .args(["profile", "--json", "--", &line])
                .output()
                .unwrap();
            let report: Value = serde_json::from_slice(&output.stdout).unwrap();
            let mut findings = report["findings"].as_array().unwrap().iter();
            let found = findings.find(|it| it["kind"] == "damaged-stream")?;
            assert_eq!(output.status.code(), Some(3));
            Some(found["problem"].as_str().unwrap().to_owned())
        };
        let problem = problem_with(&half_without_sps()).unwrap();
        assert!(problem.contains("could not decode: 30."), "{problem}");
        let mut clip = NO_B_FRAMES.clip("byte-stream");
        assert_eq!(problem_with(&clip), None);
        clip.units.remove(25);
        let problem = problem_with(&clip).unwrap();
        assert!(problem.contains("as corrupt: 14."), "{problem}");
    }
);

case!(
    a_picture_that_the_parser_skips_in_silence_is_lost,
    [TestDriver],
    env = [(test_nvdec::SKIPPED, "3")],
    {
        let clip = Clip::new(176, 144, 12, "keyint=8:bframes=0");
        let (mut fixture, bus) = decoder();
        fixture.push(&clip.caps, &clip.units);
        let frames = fixture.end();
        assert_eq!((frames.len(), fixture.counted("lost")), (11, 1));
        assert_eq!(flagged(&frames), [4, 5, 6, 7]);
        assert_complains_once(&bus, &["is left out", "neither a picture nor an error"]);
    }
);

case!(
    b_frames_that_are_shown_before_their_damaged_reference_are_flagged,
    [TestDriver],
    env = [(test_nvdec::DAMAGED, "4")],
    {
        let clip = reordered();
        let (mut fixture, bus) = decoder();
        fixture.push(&clip.caps, &clip.units);
        assert_eq!(flagged(&fixture.end()), [4, 5, 6]);
        assert_complains_once(&bus, &["flagged as corrupt", "NVDEC found errors"]);
    }
);

case!(
    a_status_that_cannot_be_read_is_not_taken_for_success,
    [TestDriver],
    {
        const NOT_SUPPORTED: driver::Status = 801;
        let clip = Clip::new(176, 144, 12, "keyint=8:bframes=0");
        let (mut fixture, bus) = decoder();
        driver::fail_once("cuvidGetDecodeStatus", 5, driver::UNLISTED_STATUS);
        fixture.push(&clip.caps, &clip.units);
        assert_eq!(flagged(&fixture.end()), [5, 6, 7]);
        assert_complains_once(&bus, &["flagged as corrupt", "cuvidGetDecodeStatus"]);

        // That is the answer of a GPU that never gives one.
        let (mut fixture, _bus) = decoder();
        driver::fail_once("cuvidGetDecodeStatus", 5, NOT_SUPPORTED);
        fixture.push(&clip.caps, &clip.units);
        assert!(flagged(&fixture.end()).is_empty());
    }
);

// As from a depayloader that has lost a packet. libav hides the hole, and its element does not tell.
case!(
    a_lost_slice_is_flagged_until_the_next_key_frame,
    [NoGpu, TestDriver],
    {
        let mut clip = Clip::new(176, 144, 12, "keyint=8:bframes=0:slices=3");
        let bytes = clip.units[4].map_readable().unwrap().to_vec();
        let slices = Vec::from_iter(memchr::memmem::find_iter(&bytes, &[0, 0, 1, 0x41]));
        let mut unit = gst::Buffer::from_slice([&bytes[..slices[1]], &bytes[slices[2]..]].concat());
        unit.make_mut().set_pts(clip.units[4].pts());
        unit.make_mut().set_flags(gst::BufferFlags::DISCONT);
        clip.units[4] = unit;
        let (mut fixture, _bus) = decoder();
        fixture.push(&clip.caps, &clip.units);
        assert_eq!(flagged(&fixture.end()), [4, 5, 6, 7]);
    }
);

/// An access unit without one of its slices, which are its last `count` NAL units.
fn without_slice(unit: &gst::Buffer, slice: usize, count: usize) -> gst::Buffer {
    let bytes = unit.map_readable().unwrap();
    let mut starts = Vec::from_iter(memchr::memmem::find_iter(&bytes, &[0, 0, 1]));
    starts.push(bytes.len());
    let starts = &starts[starts.len() - count - 1..];
    let mut cut =
        gst::Buffer::from_slice([&bytes[..starts[slice]], &bytes[starts[slice + 1]..]].concat());
    cut.make_mut().set_pts(unit.pts());
    cut
}

case!(
    a_slice_that_is_missing_from_a_file_is_flagged,
    [NoGpu, TestDriver],
    {
        let clip = Clip::new(176, 144, 14, "keyint=6:bframes=0:slices=3");
        for (frame, slice, spoilt) in [(4, 1, 4..6), (4, 2, 4..6), (6, 1, 6..12)] {
            let mut units = clip.units.clone();
            units[frame] = without_slice(&units[frame], slice, 3);
            let (mut fixture, _bus) = decoder();
            fixture.push(&clip.caps, &units);
            assert_eq!(flagged(&fixture.end()), Vec::from_iter(spoilt));
        }
    }
);

case!(
    h265_slices_that_are_missing_or_astray_spoil_no_clean_frame,
    [NoGpu],
    {
        need_elements(&["x265enc", "avdec_h265"]);
        let source = "videotestsrc num-buffers=12 horizontal-speed=3 ! video/x-raw,format=I420,width=320,height=256,framerate=25/1 \
        ! x265enc speed-preset=ultrafast log-level=none key-int-max=8 \
          option-string=slices=4:bframes=0:scenecut=0:open-gop=0:info=0:repeat-headers=1";
        let mut clip = Clip::of(&collect(source), Vec::new());
        let reference = format!("{} ! h265parse ! avdec_h265", clip.file(1));
        clip.digests = play(&reference, |sample| Frame::of(&sample).digest).1;
        let decode = |units: &[gst::Buffer]| {
            let mut fixture = DecoderFixture::new("nvh265dec", false);
            fixture.push(&clip.caps, units);
            let frames = fixture.end();
            clip.assert_right(frames.iter().filter(|frame| !frame.corrupt));
            flagged(&frames)
        };
        assert_eq!(decode(&clip.units), [0; 0]);
        for slice in [1, 3] {
            let mut units = clip.units.clone();
            units[5] = without_slice(&units[5], slice, 4);
            assert_eq!(decode(&units), [5, 6, 7]);
        }
        // A parser joins a picture that lacks its first slice to the one before.
        let mut units = clip.units.clone();
        let rest = without_slice(&units.remove(5), 0, 4);
        units[4].append(rest);
        assert_eq!(decode(&units), [6, 7]);
    }
);
