//! The bitrate holds over the time that the timestamps say, whatever frame rate the caps claim.

use gst::ClockTime;
use gst_video::{VideoFormat, VideoInfo};

use super::rig::*;
use super::{ffmpeg, pictures, stand_in};
use crate::case;

const KBIT: f64 = 300.0;
const AVC: &str = "video/x-h264,stream-format=avc";

fn claiming(fps: i32) -> VideoInfo {
    let info = VideoInfo::builder(VideoFormat::Nv12, SMALL.0, SMALL.1);
    info.fps((fps, 1)).build().unwrap()
}

fn open(backend: &str, properties: &str, downstream: &str, claimed: i32) -> Rig {
    let chain =
        format!("nvh264enc name=encoder backend={backend} preset=p1 bitrate={KBIT} {properties}");
    let mut rig = Rig::parse(&chain, downstream);
    rig.set_info(claiming(claimed));
    rig
}

/// Feeds noise during these seconds. The intervals between frames repeat.
fn feed(rig: &mut Rig, seconds: std::ops::Range<u64>, intervals_ms: &[u64]) {
    let mut now = 1000 * seconds.start;
    for interval in intervals_ms.iter().cycle() {
        let mut frame = pictures::noise(&rig.info, rig.number);
        frame.make_mut().set_pts(ClockTime::from_mseconds(now));
        rig.push(frame);
        now += interval;
        if now >= 1000 * seconds.end {
            break;
        }
    }
}

#[track_caller]
fn assert_rate(samples: &[gst::Sample], seconds: std::ops::Range<u64>, case: &str) {
    let within = samples
        .iter()
        .filter(|it| seconds.contains(&running_time(it).seconds()));
    let bytes: usize = within.map(|it| it.buffer().unwrap().size()).sum();
    let rate = bytes as f64 / 128.0 / (seconds.end - seconds.start) as f64;
    println!("{case}: {rate:.0} kbit/s in {seconds:?}");
    assert!((rate / KBIT - 1.0).abs() < 0.1, "{case}: {rate:.0} kbit/s");
}

on_every_encoder!(holds_whatever_the_caps_claim, |backend| {
    for (mode, claimed, intervals, seconds) in [
        ("cbr", 0, &[16, 17, 17][..], 4),
        ("cbr", 0, &[100], 8),
        ("vbr", 60, &[100], 8),
        ("cbr", 0, &[10, 120, 30, 5, 85], 6),
    ] {
        let mut rig = open(backend, &format!("rc-mode={mode}"), "video/x-h264", claimed);
        feed(&mut rig, 0..seconds, intervals);
        let case = format!("{mode}, {claimed} fps claimed, {intervals:?} ms");
        assert_rate(&rig.finish(), 0..seconds, &case);
    }
});

// The application that takes `avc` may be a recorder. The caps change with the frame rate or stay at 0/1.
on_every_encoder!(follows_a_new_frame_rate_within_one_stream, |backend| {
    for claims in [[0, 0, 0], [40, 10, 25]] {
        let mut rig = open(backend, "rc-mode=cbr gop-size=-1", AVC, claims[0]);
        let parts = [(0..3, 25), (3..8, 100), (8..12, 40)];
        for ((seconds, interval), claimed) in parts.clone().into_iter().zip(claims) {
            rig.set_info(claiming(claimed));
            feed(&mut rig, seconds, &[interval]);
        }
        let samples = rig.finish();
        assert_eq!(idrs(&samples), [0]);
        assert!(samples.iter().all(|it| it.caps() == samples[0].caps()));
        assert!(samples.iter().all(|it| !kinds(it).contains(&SPS)));
        for (seconds, _) in parts {
            assert_rate(&samples, seconds, &format!("{claims:?}"));
        }
    }
});

on_every_encoder!(the_sps_states_only_the_frame_rate_of_the_caps, |backend| {
    for (claimed, expected) in [(0, None), (30, Some(30.0))] {
        let mut rig = open(backend, "gop-size=4", "video/x-h264", claimed);
        feed(&mut rig, 0..1, &[100]);
        let samples = rig.finish();
        assert_eq!(sps(&samples[0]).fps(), expected);
        assert_eq!(sps(&samples[8]), sps(&samples[0]));
    }
});

case!(x264_follows_through_its_lookahead, [NoGpu], {
    let mut rig = open(
        "software",
        "rc-mode=cbr rc-lookahead=20 bframes=2",
        "video/x-h264",
        0,
    );
    feed(&mut rig, 0..4, &[20]);
    feed(&mut rig, 4..12, &[100]);
    let samples = rig.finish();
    assert_rate(&samples, 0..4, "fast");
    assert_rate(&samples, 4..12, "slow");
    assert_eq!(ffmpeg::picture_sums(&ffmpeg::save(&samples)).len(), 280);
});

case!(
    nvenc_is_reconfigured_only_if_the_caps_are_wrong,
    [TestDriver],
    {
        stand_in::set("");
        for (claimed, reconfigured) in [(30, 0), (15, 1)] {
            let mut rig = open("nvenc", "", "video/x-h264", claimed);
            feed(&mut rig, 0..3, &[33, 34, 33]);
            rig.finish();
            let events = stand_in::events("reconfigure");
            assert_eq!(events.len(), reconfigured);
            assert!(
                events
                    .iter()
                    .all(|it| it["resetEncoder"] == "0" && it["forceIDR"] == "0")
            );
        }
    }
);
