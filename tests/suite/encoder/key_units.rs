//! Force-key-unit events, from either side, timed and untimed.

use std::sync::{Arc, Mutex};

use gst::ClockTime;
use gst::prelude::*;
use gst_video::{DownstreamForceKeyUnitEvent, UpstreamForceKeyUnitEvent};

use super::pictures::assert_shows;
use super::rig::*;
use super::stream::FINE;

/// Settings with which the encoder holds no frame, a few, and many.
const DELAYS: [&str; 3] = ["zerolatency=true", "", "bframes=2 rc-lookahead=8"];

fn endless_gop(backend: &str, properties: &str) -> Rig {
    Rig::new(
        backend,
        &format!("{FINE} preset=p1 gop-size=1000 {properties}"),
    )
}

fn time_of(frame: u64) -> ClockTime {
    ClockTime::SECOND * frame / 30
}

/// A request with an odd count travels downstream and asks for all headers. The others travel upstream.
fn request(rig: &mut Rig, time: Option<ClockTime>, count: u32) {
    assert!(if count % 2 == 1 {
        let event = DownstreamForceKeyUnitEvent::builder().running_time(time);
        rig.harness
            .push_event(event.all_headers(true).count(count).build())
    } else {
        let event = UpstreamForceKeyUnitEvent::builder().running_time(time);
        rig.harness
            .push_upstream_event(event.all_headers(false).count(count).build())
    });
}

/// Collects the running time and count of each event that goes downstream, and checks that the
/// event comes directly before its IDR.
fn announcements(rig: &Rig) -> Arc<Mutex<Vec<(ClockTime, u32)>>> {
    let (seen, latest) = (Arc::new(Mutex::new(Vec::new())), Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let pad = rig.harness.sinkpad().unwrap();
    pad.add_probe(gst::PadProbeType::DATA_DOWNSTREAM, move |_, info| {
        let mut latest = latest.lock().unwrap();
        latest.extend(
            info.event()
                .and_then(|it| DownstreamForceKeyUnitEvent::parse(it).ok()),
        );
        if let Some(buffer) = info.buffer() {
            for event in latest.drain(..) {
                assert!(!buffer.flags().contains(gst::BufferFlags::DELTA_UNIT));
                assert_eq!(event.timestamp, buffer.pts());
                assert_eq!(event.all_headers, event.count % 2 == 1);
                record
                    .lock()
                    .unwrap()
                    .push((event.running_time.unwrap(), event.count));
            }
        }
        gst::PadProbeReturn::Ok
    });
    seen
}

on_every_encoder!(each_untimed_request_gives_an_idr, |backend| {
    let frames = [1, 2, 5, 20, 21, 30];
    for properties in DELAYS {
        let mut rig = endless_gop(backend, properties);
        let seen = announcements(&rig);
        for (frame, count) in frames.into_iter().zip(0..) {
            rig.feed(frame - rig.number);
            request(&mut rig, None, count);
        }
        rig.feed(3);
        let samples = rig.finish();
        assert_eq!(idrs(&samples)[1..], frames, "{properties}");
        let expected: Vec<_> = frames.map(time_of).into_iter().zip(0..).collect();
        assert_eq!(*seen.lock().unwrap(), expected, "{properties}");
        assert_shows(&samples[21..], 21..33);
    }
});

// splitmuxsink and hlssink2 send such requests ahead of time.
on_every_encoder!(each_timed_request_gives_an_idr, |backend| {
    for properties in DELAYS {
        let mut rig = endless_gop(backend, properties);
        let seen = announcements(&rig);
        for (frame, count) in [(14, 2), (4, 0), (4, 1)] {
            request(&mut rig, Some(time_of(frame)), count);
        }
        rig.feed(16);
        // The IDR at frame 14 has answered the first of these.
        request(&mut rig, Some(time_of(13)), 3);
        request(&mut rig, Some(time_of(18)), 4);
        rig.feed(4);
        assert_eq!(idrs(&rig.finish()), [0, 4, 14, 18], "{properties}");
        let expected = [(4, 0), (4, 1), (14, 2), (18, 3), (18, 4)];
        let expected = expected.map(|(frame, count)| (time_of(frame), count));
        assert_eq!(*seen.lock().unwrap(), expected, "{properties}");
    }
});

on_every_encoder!(requests_keep_the_minimum_interval, |backend| {
    let mut rig = endless_gop(backend, "min-force-key-unit-interval=190000000");
    for count in 0..14 {
        request(&mut rig, None, count);
        rig.feed(1);
    }
    assert_eq!(idrs(&rig.finish()), [0, 6, 12]);

    // The request of frame 13 is still waiting, and a flush cancels it.
    rig.flush();
    rig.feed(10);
    assert_eq!(idrs(&rig.finish()), [14]);
});
