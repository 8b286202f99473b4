//! A live stitch against the clock: cameras that are not up at the start, and a stitcher that is too slow.

use gst::ClockTime;
use gst::prelude::*;

use super::harness::{FRAME, StitcherHarness};
use super::{BLACK, GREEN, RED, assert_colours, counted, project};
use crate::case;

/// As a pipeline does when it starts to play. The stitcher learns from this that its cameras are live.
fn query_latency(harness: &StitcherHarness) {
    let sink = harness.output.sinkpad().unwrap();
    assert!(sink.peer_query(&mut gst::query::Latency::new()));
}

/// Two live cameras that have not even sent caps.
fn without_cameras(properties: &str) -> StitcherHarness {
    let mut harness = StitcherHarness::new(properties, 0, true);
    (0..2).for_each(|_| harness.add_camera());
    query_latency(&harness);
    harness
}

case!(output_starts_when_no_camera_is_up, [NoGpu, TestDriver], {
    let pts = format!("pts={}", project("a.pto", &[0, 180]).display());
    for (properties, size) in [(&*pts, (72, 36)), ("layout=grid", (64, 32))] {
        let mut harness = without_cameras(properties);
        for number in 25..28 {
            assert_colours([harness.pull_late(number).at(0.5, 0.5)], [BLACK]);
        }
        assert_eq!(
            [harness.camera_message(), harness.camera_message()],
            ["sink_0 stalled at 25", "sink_1 stalled at 25"]
        );
        harness.resize(1, 32);
        harness.push(1, 28, GREEN);
        let picture = harness.pull_late(28);
        assert_colours([picture.at(0.95, 0.5)], [GREEN]);
        assert_eq!(picture.size(), size);
        assert_eq!(harness.camera_message(), "sink_1 joined at 28");
    }
});

case!(
    the_rate_follows_a_first_camera_that_is_late,
    [NoGpu, TestDriver],
    {
        let mut harness = without_cameras("width=16 height=16");
        harness.output.set_sink_caps_str("video/x-raw,format=RGBA");
        let first = harness.pull_at(FRAME * 26);
        assert_eq!(first.duration(), Some(ClockTime::SECOND / 30));
        harness.resize(0, 32);
        harness.push(0, 26, RED);
        assert_eq!(harness.pull_at(FRAME * 27).duration(), Some(FRAME));
    }
);

case!(
    a_late_first_camera_brings_no_black_frames,
    [NoGpu, TestDriver],
    {
        let mut harness = without_cameras("layout=grid");
        harness.set_time(FRAME * 21);
        harness.resize(0, 32);
        harness.push(0, 20, RED);
        assert_colours([harness.pull_late(20).at(0.25, 0.5)], [RED]);
    }
);

case!(
    a_camera_that_sends_its_caps_early_brings_none_either,
    [NoGpu, TestDriver],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, true);
        query_latency(&harness);
        harness.pass_deadlines(8);
        harness.set_time(FRAME * 10 + 1.mseconds());
        harness.push(0, 10, RED);
        assert_colours([harness.pull_late(10).at(0.5, 0.5)], [RED]);
    }
);

case!(
    output_starts_when_caps_come_and_no_frames,
    [NoGpu, TestDriver],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, true);
        query_latency(&harness);
        assert_colours([harness.pull_late(25).at(0.5, 0.5)], [BLACK]);
        assert_eq!(harness.camera_message(), "sink_0 stalled at 25");
    }
);

case!(
    a_camera_that_falls_behind_is_reported_once,
    [NoGpu, TestDriver],
    {
        // The second camera lags by a frame, or loses one in two.
        for (lag, expected) in [((|_| 1) as fn(u64) -> u64, 0), (|number| number / 2, 1)] {
            let mut harness = StitcherHarness::new("layout=grid", 2, true);
            let mut sent = 0;
            for number in 0..80u64 {
                while sent <= number.saturating_sub(lag(number)) {
                    harness.push(1, sent, GREEN);
                    sent += 1;
                }
                harness.push(0, number, RED);
                harness.pull_late(number);
            }
            let report = |message: gst::Message| match message.view() {
                gst::MessageView::Warning(it) => {
                    Some(it.error().to_string()).filter(|it| it.contains("too late"))
                }
                _ => None,
            };
            let reports = Vec::from_iter(harness.messages().into_iter().filter_map(report));
            assert_eq!(reports.len(), expected, "{reports:?}");
            assert!(
                reports.iter().all(|it| it.contains("on sink_1 come")),
                "{reports:?}"
            );
        }
    }
);

/// Plays a camera for 100 frames, while downstream takes `cost` over each. It gives the number of each frame
/// that came out, with its delay.
fn play(harness: &mut StitcherHarness, cost: impl Fn(u64) -> ClockTime) -> Vec<(u64, ClockTime)> {
    // Each frame is held at the sink until the test has moved the clock.
    let (arrive, arrivals) = std::sync::mpsc::channel();
    let (release, releases) = crossbeam_channel::bounded(0);
    let sink = harness.output.sinkpad().unwrap();
    sink.add_probe(gst::PadProbeType::DATA_DOWNSTREAM, move |_, info| {
        if let Some(buffer) = info.buffer() {
            let shown = buffer.map_readable().unwrap()[0];
            arrive.send(Some((buffer.pts().unwrap(), shown))).unwrap();
            releases.recv().ok();
        } else if info.event().unwrap().type_() == gst::EventType::Eos {
            arrive.send(None).unwrap();
        }
        gst::PadProbeReturn::Ok
    });
    // The pad's queue is made long enough for the whole stream, so no thread's speed matters.
    harness.cameras[0].set_upstream_latency(LATENCY);
    query_latency(harness);
    (0..100).for_each(|number| harness.push(0, number, [number as u8; 3]));
    harness.cameras[0].push_event(gst::event::Eos::new());
    let (mut now, mut frames) = (LATENCY, Vec::new());
    while let Some((pts, shown)) = arrivals.recv().unwrap() {
        let number = pts / FRAME;
        assert_eq!(u64::from(shown), number);
        now = now.max(pts + LATENCY);
        frames.push((number, now - pts - LATENCY));
        now += cost(number);
        harness.set_time(now);
        release.send(()).unwrap();
    }
    frames
}

const LATENCY: ClockTime = ClockTime::from_seconds(5);

case!(
    a_stitch_that_cannot_keep_up_skips_frames_and_says_so,
    [NoGpu, TestDriver],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, true);
        let frames = play(&mut harness, |_| 100.mseconds());
        for &(number, delay) in &frames {
            let limit = if number < 20 { 1.seconds() } else { 2 * FRAME };
            assert!(delay <= limit, "{frames:?}");
        }
        assert!(frames.len() >= 40, "{frames:?}");
        let skipped =
            Vec::from_iter((0..100).filter(|it| frames.iter().all(|frame| frame.0 != *it)));
        let (mut reported, mut warnings) = (Vec::new(), 0);
        for message in harness.messages() {
            match message.view() {
                gst::MessageView::Qos(qos) => reported.push(qos.get().1.unwrap() / FRAME),
                gst::MessageView::Warning(it)
                    if it.error().message().contains("cannot keep up") =>
                {
                    warnings += 1
                }
                _ => {}
            }
        }
        assert_eq!(
            counted(&harness.stitcher, &["dropped"]),
            skipped.len() as u64
        );
        assert_eq!((reported, warnings), (skipped, 1));
    }
);

case!(
    a_slow_frame_or_a_waiting_sink_costs_no_frame,
    [NoGpu, TestDriver],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, true);
        let cost = |number| if number == 3 { 700 } else { 20 }.mseconds();
        assert_eq!(play(&mut harness, cost).len(), 100);

        // Another branch of the pipeline has two seconds more of latency, which the sink waits for.
        let mut harness = StitcherHarness::new("layout=grid", 1, true);
        harness
            .output
            .push_upstream_event(gst::event::Latency::new(LATENCY + 2.seconds()));
        let cost = |number| if number == 0 { 2.seconds() } else { FRAME };
        assert_eq!(play(&mut harness, cost).len(), 100);
    }
);

case!(
    a_live_offset_may_change_while_playing,
    [NoGpu, TestDriver],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, true);
        let pad = harness.stitcher.static_pad("sink_0").unwrap();
        let grey = |number: u64| [20 * number as u8; 3];
        let mut shown = Vec::new();
        for number in 0..10 {
            match number {
                2 => pad.set_property("ts-offset", 3 * FRAME.nseconds() as i64),
                6 => pad.set_property("ts-offset", FRAME.nseconds() as i64),
                _ => {}
            }
            harness.push(0, number, grey(number));
        }
        for number in 0..11 {
            shown.push(harness.pull(number).at(0.5, 0.5));
        }
        assert_eq!(shown, [0, 1, 1, 1, 1, 2, 3, 4, 5, 8, 9].map(grey));
    }
);

case!(
    a_frame_from_the_past_is_passed_over_whenever_it_arrives,
    [NoGpu, TestDriver],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, false);
        for number in 0..4 {
            harness.push(0, number, RED);
            harness.pull(number);
        }
        // Each of these frames comes while the stitcher waits, and so misses the base class's sweep of the queue.
        for number in 4..20 {
            harness.push(0, number - 3, BLACK);
            harness.push(0, number, [10 * number as u8; 3]);
            assert_eq!(harness.pull(number).at(0.5, 0.5), [10 * number as u8; 3]);
        }
    }
);

case!(
    a_camera_is_not_blamed_for_the_stitchers_delay,
    [NoGpu, TestDriver],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, true);
        query_latency(&harness);
        harness.push(0, 0, RED);
        harness.pull(0);
        // As if that frame had taken three seconds, and the camera's thread had yet to wake.
        let caught_up = harness.pull_at(3.seconds());
        assert!(caught_up.pts() > Some(2.seconds()));
        assert_eq!(caught_up.map_readable().unwrap()[..3], RED);
    }
);

case!(a_gap_that_overtakes_frames_costs_none, [NoGpu], {
    let mut harness = StitcherHarness::new("layout=grid", 1, false);
    let grey = |number: u64| [20 * number as u8; 3];
    harness.push(0, 0, grey(0));
    // As from matroskademux through a decoder that still holds two frames.
    let gap = gst::event::Gap::new(FRAME * 3, FRAME * 4);
    assert!(harness.cameras[0].push_event(gap));
    for number in [1, 2, 6] {
        harness.push(0, number, grey(number));
    }
    let shown = [0, 1, 2, 3, 4, 5, 6].map(|number| harness.pull(number).at(0.5, 0.5));
    assert_eq!(shown, [0, 1, 2, 2, 2, 2, 6].map(grey));
});
