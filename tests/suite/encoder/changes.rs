//! Changes while playing: of rate, size and properties, and flushes.

use gst::prelude::*;
use gst_video::VideoFormat;

use super::pictures::{self, assert_shows};
use super::rig::*;
use super::stream::FINE;
use crate::support::{Level, level};

on_every_backend!(bitrate_changes_without_an_idr, |backend| {
    let mut rig = Rig::new(
        backend,
        "rc-mode=cbr gop-size=-1 zerolatency=true preset=p1",
    );
    for kbit in [600u32, 200] {
        rig.encoder.set_property("bitrate", kbit);
        rig.encoder.set_property("vbv-buffer-size", kbit / 6);
        for _ in 0..50 {
            rig.push(pictures::noise(&rig.info, rig.number));
        }
    }
    let samples = rig.finish();
    assert_eq!(idrs(&samples), [0]);
    for (settled, kbit) in [(&samples[20..50], 600.0), (&samples[70..], 200.0)] {
        let rate = kbit_rate(settled);
        assert!(
            (rate / kbit - 1.0).abs() < 0.2,
            "{rate:.0} kbit/s for {kbit}"
        );
    }
});

on_every_backend!(the_caps_follow_a_change_of_view_layout, |backend| {
    let mut rig = Rig::new(backend, "");
    for mode in ["mono", "side-by-side"] {
        let mut caps = rig.info.to_caps().unwrap();
        caps.make_mut().set("multiview-mode", mode);
        rig.set_caps(caps);
        rig.feed(2);
    }
    let samples = rig.finish();
    assert_eq!(
        field(&samples[3], "multiview-mode").as_deref(),
        Some("side-by-side")
    );
});

// A sender under congestion control.
on_every_backend!(follows_a_webrtc_sender, |backend| {
    let on_gpu = level() == Level::Gpu;
    let sizes = if on_gpu {
        [(1920, 1080), (1280, 720), (640, 360)]
    } else {
        [(320, 180), (240, 136), (160, 90)]
    };
    let downstream = "video/x-h264,stream-format=avc,profile=constrained-baseline";
    let mut rig = Rig::with_downstream(
        backend,
        "rc-mode=cbr-ld-hq zerolatency=true gop-size=2560 qp-max=20",
        downstream,
    );
    for size in [sizes[0], sizes[1], sizes[2], sizes[0]] {
        rig.set_size(size);
        for step in 0..3 {
            rig.encoder
                .set_property("bitrate", size.0 * size.1 / 40 - step * 50);
            if step == 2 {
                rig.request_key_unit();
            }
            rig.feed(2);
        }
    }
    let samples = rig.finish();
    assert_eq!(idrs(&samples), [0, 4, 6, 10, 12, 16, 18, 22]);
    assert_dts_is_sound(&samples);
    assert!(
        samples
            .iter()
            .all(|sample| field(sample, "profile").unwrap() == "constrained-baseline")
    );
    let width = |sample: &gst::Sample| {
        sample
            .caps()
            .unwrap()
            .structure(0)
            .unwrap()
            .get::<i32>("width")
            .unwrap() as u32
    };
    let decoded = assert_shows(&samples, 0..24);
    for (index, size) in [(5, 0), (6, 1), (11, 1), (12, 2), (18, 0)] {
        assert_eq!(
            [width(&samples[index]), width(&decoded[index])],
            [sizes[size].0; 2]
        );
    }
});

on_every_backend!(a_new_stream_loses_no_held_frame, |backend| {
    let mut rig = Rig::new(backend, &format!("{FINE} rc-lookahead=3"));
    rig.feed(4);
    rig.encoder.set_property("bframes", 2u32);
    rig.feed(5);
    rig.set_size((192, 80));
    rig.feed(5);
    rig.encoder.set_property("qp-const", 12);
    rig.feed(3);
    let samples = rig.finish();
    assert_eq!(idrs(&samples), [0, 4, 9, 14]);
    assert_dts_is_sound(&samples);
    assert_shows(&samples, 0..17);
    assert!(!samples[4..9].is_sorted_by_key(running_time));
});

on_every_backend!(a_new_input_format_alone_needs_no_idr, |backend| {
    let mut rig = Rig::new(backend, FINE);
    for format in [VideoFormat::Nv12, VideoFormat::Uyvy, VideoFormat::I420] {
        rig.set_info(pictures::info(format, SMALL.0, SMALL.1));
        rig.feed(2);
    }
    let samples = rig.finish();
    assert_eq!(idrs(&samples), [0]);
    assert_shows(&samples, 0..6);
});

on_every_backend!(a_flush_discards_held_frames_and_starts_anew, |backend| {
    let mut rig = Rig::new(backend, &format!("{FINE} bframes=2 rc-lookahead=3"));
    for _ in 0..3 {
        let first = rig.number;
        rig.feed(5);
        rig.flush();
        rig.feed(4);
        let samples = rig.finish();
        assert_eq!(idrs(&samples), [first + 5]);
        assert_shows(&samples, first + 5..first + 9);
        rig.flush();
    }
    // The element stops with frames in it.
    rig.feed(4);
});

on_every_backend!(stops_and_restarts_while_downstream_blocks, |backend| {
    let pipeline = crate::support::launch(&format!(
        "videotestsrc ! video/x-raw,width=160,height=64 ! nvh264enc backend={backend} bframes=1 ! fakesink"
    ));
    for _ in 0..3 {
        pipeline.set_state(gst::State::Paused).unwrap();
        pipeline.state(gst::ClockTime::NONE).0.unwrap();
        pipeline
            .seek_simple(gst::SeekFlags::FLUSH, gst::ClockTime::SECOND)
            .unwrap();
        pipeline.state(gst::ClockTime::NONE).0.unwrap();
        pipeline.set_state(gst::State::Ready).unwrap();
    }
    assert!(
        pipeline
            .bus()
            .unwrap()
            .pop_filtered(&[gst::MessageType::Error])
            .is_none()
    );
    pipeline.set_state(gst::State::Null).unwrap();
});

// An application shuts the muxer down to replace it, and nothing flushes the encoder.
crate::case!(frames_that_downstream_refuses_are_released, [NoGpu], {
    use gst_video::prelude::*;
    let mut rig = Rig::new("software", "rc-lookahead=3");
    rig.feed(8);
    rig.harness.sinkpad().unwrap().set_active(false).unwrap();
    let refusal = (0..50).find_map(|_| rig.try_push(rig.next_frame()).err());
    assert_eq!(refusal, Some(gst::FlowError::Flushing));
    let encoder = rig
        .encoder
        .downcast_ref::<gst_video::VideoEncoder>()
        .unwrap();
    assert_eq!(encoder.frames().len(), 0);
});
