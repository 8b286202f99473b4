//! The level of a stream whose bitrate changes.

use gst::prelude::*;
use gst_video::{VideoFormat, VideoInfo};

use super::rig::*;
use super::{pictures, stand_in};
use crate::case;

/// MaxBR and MaxCPB of Table A-1, in units of 1000 bits.
fn limits(level_idc: u8) -> (f64, f64) {
    match level_idc {
        12 => (384.0, 1000.0),
        31 => (14_000.0, 14_000.0),
        _ => panic!("level_idc is {level_idc}"),
    }
}

/// The `level_idc` in the `codec_data` of the caps, which must be the same throughout.
fn only_level(samples: &[gst::Sample]) -> u8 {
    let caps = samples[0].caps().unwrap();
    assert!(samples.iter().all(|sample| sample.caps() == Some(caps)));
    let record = caps.structure(0).unwrap().get::<gst::Buffer>("codec_data");
    record.unwrap().map_readable().unwrap()[3]
}

/// Runs the decoder's buffer of Annex C, with the factor that Table A-2 gives to Baseline's NAL units.
#[track_caller]
fn assert_within(level_idc: u8, samples: &[gst::Sample], frame_rate: f64) {
    let (rate, size) = limits(level_idc);
    let (inflow, size) = (1200.0 * rate / frame_rate, 1200.0 * size);
    let mut fill = size;
    for (number, sample) in samples.iter().enumerate() {
        fill -= 8.0 * sample.buffer().unwrap().size() as f64;
        assert!(fill >= 0.0, "frame {number} overdraws the buffer");
        fill = size.min(fill + inflow);
    }
}

fn feed_noise(rig: &mut Rig, count: u64) {
    for _ in 0..count {
        let mut frame = pictures::noise(&rig.info, rig.number);
        let pts = gst::ClockTime::SECOND * rig.number / rig.info.fps().numer() as u64;
        frame.make_mut().set_pts(pts);
        rig.push(frame);
    }
}

fn recorder(backend: &str, properties: &str, level: &str) -> Rig {
    let downstream = format!("video/x-h264,stream-format=avc,profile=constrained-baseline{level}");
    Rig::with_downstream(
        backend,
        &format!("preset=p1 zerolatency=true {properties}"),
        &downstream,
    )
}

on_every_encoder!(the_level_leaves_the_bitrate_room_to_rise, |backend| {
    let mut rig = recorder(backend, "rc-mode=cbr gop-size=5", "");
    for kbit in [200u32, 1000, 13_000, 50] {
        rig.encoder.set_property("bitrate", kbit);
        feed_noise(&mut rig, 5);
    }
    let samples = rig.finish();
    assert_eq!(only_level(&samples), 31);
    assert!(kbit_rate(&samples[10..15]) > 2.0 * kbit_rate(&samples[..5]));
    assert_eq!(rig.messages(gst::MessageType::Warning), [""; 0]);
});

on_every_encoder!(downstream_s_level_limits_the_bitrate, |backend| {
    for first in [200, 5000] {
        let mut rig = recorder(
            backend,
            &format!("rc-mode=vbr bitrate={first}"),
            ",level=(string)1.2",
        );
        feed_noise(&mut rig, 2);
        for kbit in [3000u32, 4000] {
            rig.encoder.set_property("bitrate", kbit);
            feed_noise(&mut rig, 25);
        }
        let samples = rig.finish();
        assert_eq!(only_level(&samples), 12);
        assert_eq!(field(&samples[0], "level").unwrap(), "1.2");
        assert_within(12, &samples, 30.0);
        assert!(kbit_rate(&samples[20..]) > 250.0);
        let warnings = rig.messages(gst::MessageType::Warning);
        assert!(
            matches!(&warnings[..], [only] if only.contains("1.2, limits the bitrate to 375")),
            "{warnings:?}"
        );
    }
});

case!(a_recording_s_level_limits_the_bitrate, [NoGpu], {
    // At this frame rate the noise alone would take 40 Mbit/s.
    let frames = VideoInfo::builder(VideoFormat::Nv12, SMALL.0, SMALL.1).fps(500);
    let mut rig = recorder("software", "rc-mode=cbr bitrate=200", "");
    rig.set_info(frames.build().unwrap());
    feed_noise(&mut rig, 2);
    rig.encoder.set_property("bitrate", 100_000u32);
    feed_noise(&mut rig, 600);
    let samples = rig.finish();
    assert_eq!(only_level(&samples), 31);
    assert_within(31, &samples, 500.0);
    assert!(kbit_rate(&samples) * 500.0 / 30.0 > 10_000.0);
});

case!(nvenc_is_given_a_peak_within_the_level, [TestDriver], {
    stand_in::set("");
    let mut rig = recorder("nvenc", "rc-mode=vbr bitrate=200", "");
    for (kbit, expected) in [
        (200u32, ["204800", "0"]),
        (9000, ["9216000", "14000000"]),
        (90_000, ["14000000"; 2]),
    ] {
        rig.encoder.set_property("bitrate", kbit);
        rig.feed(1);
        let config = stand_in::events("reconfigure")
            .pop()
            .or(stand_in::events("initialize").pop())
            .unwrap();
        assert_eq!([&config["averageBitRate"], &config["maxBitRate"]], expected);
    }
});

on_every_backend!(a_refused_change_waits_for_the_next_size, |backend| {
    let mut rig = recorder(backend, "bitrate=200", "");
    rig.feed(2);
    rig.encoder.set_property("bitrate", 30_000u32);
    rig.encoder.set_property("gop-size", 0);
    rig.feed(2);
    let before = rig.finish();
    // Neither a seek nor another input format changes what a muxer has stored.
    rig.flush();
    rig.set_info(pictures::info(VideoFormat::I420, SMALL.0, SMALL.1));
    rig.feed(2);
    rig.set_size((176, 64));
    rig.feed(2);
    let after = rig.finish();
    assert_eq!(only_level(&[&before[..], &after[..2]].concat()), 31);
    assert_eq!(only_level(&after[2..]), 41);
    assert_eq!(idrs(&after[2..]), [6, 7]);
});

case!(x264_s_references_fit_the_level, [NoGpu], {
    let mut rig = Rig::with_downstream("software", "preset=p7", "video/x-h264,level=(string)4");
    rig.set_size((1920, 1080));
    rig.feed(1);
    let file = super::ffmpeg::save(&rig.finish());
    let value = |element| super::ffmpeg::header_values(&file, element);
    assert_eq!(
        [value("level_idc"), value("max_dec_frame_buffering")],
        [[40], [4]]
    );
});

case!(
    x264_takes_a_peak_for_a_quality_target_while_playing,
    [NoGpu],
    {
        let mut rig = recorder(
            "software",
            "rc-mode=vbr const-quality=10 vbv-buffer-size=50",
            "",
        );
        feed_noise(&mut rig, 5);
        rig.encoder.set_property("max-bitrate", 200u32);
        feed_noise(&mut rig, 25);
        let samples = rig.finish();
        assert_eq!(only_level(&samples), 31);
        assert!(kbit_rate(&samples[..5]) > 600.0 && kbit_rate(&samples[10..]) < 250.0);
    }
);

// 720p needs level 3.2 at 60 frames a second, and 3.1 at 30.
case!(an_unknown_frame_rate_may_be_60, [NoGpu], {
    for (fps, level, expected) in [(0, "", 32), (30, "", 31), (0, ",level=(string)3.1", 31)] {
        let mut rig = recorder("software", "", level);
        let frames = VideoInfo::builder(VideoFormat::Nv12, 1280, 720).fps((fps, 1));
        rig.set_info(frames.build().unwrap());
        rig.feed(1);
        assert_eq!(only_level(&rig.finish()), expected, "{fps} fps{level}");
    }
});
