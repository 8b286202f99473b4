//! Streams that are not live: order, offsets, seeking and the end.

use gst::ClockTime;
use gst::prelude::*;

use super::harness::{FRAME, StitcherHarness};
use super::{BLACK, BLUE, GREEN, Picture, RED, assert_colours, source};
use crate::case;
use crate::support::{launch, run, run_pipeline};

const SMALL: &str = "format=RGBx,width=32,height=32,framerate=25/1";

case!(
    a_finished_frame_never_waits_for_more_input,
    [NoGpu, TestDriver, Gpu],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, false);
        for (number, colour) in (0..).zip([RED, GREEN, BLUE]) {
            harness.push(0, number, colour);
            assert_colours([harness.pull(number).at(0.5, 0.5)], [colour]);
        }
    }
);

case!(
    frames_in_flight_keep_their_order_and_their_caps,
    [NoGpu, TestDriver, Gpu],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, false);
        let (log, events) = std::sync::mpsc::channel();
        let kinds = gst::PadProbeType::BUFFER | gst::PadProbeType::EVENT_DOWNSTREAM;
        harness
            .output
            .sinkpad()
            .unwrap()
            .add_probe(kinds, move |pad, info| {
                let picture = info
                    .buffer()
                    .map(|buffer| Picture::new(buffer, &pad.current_caps().unwrap()));
                if picture.is_some()
                    || info
                        .event()
                        .is_some_and(|event| event.type_() == gst::EventType::Eos)
                {
                    log.send(picture).unwrap();
                }
                gst::PadProbeReturn::Ok
            });
        for number in 0..60 {
            harness.push(0, number, [number as u8 * 4; 3]);
            if number == 30 {
                harness.stitcher.set_property("width", 64u32);
            }
        }
        harness.cameras[0].push_event(gst::event::Eos::new());
        let pictures: Vec<Picture> = events.iter().map_while(|picture| picture).collect();
        let greys: Vec<u8> = pictures
            .iter()
            .map(|picture| picture.at(0.5, 0.9)[0])
            .collect();
        assert_eq!(greys, (0..60).map(|number| number * 4).collect::<Vec<u8>>());
        assert_eq!(
            (pictures[0].size(), pictures[59].size()),
            ((32, 32), (64, 64))
        );
    }
);

case!(an_offset_shifts_one_camera_in_time, [NoGpu], {
    let (red, green) = (source(6, RED, SMALL), source(4, GREEN, SMALL));
    for (offset, shown) in [
        ("ts-offset=80000000", 2..6),
        ("ts-offset=-80000000", 0..2),
        // Most of the third frame is left, so the output starts with it.
        ("ts-offset=-81000000", 0..2),
        ("offset=80000000", 2..6),
        // Each frame is shown at the nearest time.
        ("ts-offset=15000000", 0..4),
        ("ts-offset=25000000", 1..5),
        ("ts-offset=79000000", 2..6),
        ("offset=79000000", 2..6),
    ] {
        let outcome = run(&format!(
            "videostitcher name=st layout=grid hold-time=0 sink_1::{offset} ! appsink name=sink {red} ! st. {green} ! st."
        ));
        assert_eq!(outcome.samples.len(), 6, "{offset}");
        for (number, sample) in outcome.samples.iter().enumerate() {
            let picture = Picture::of(sample);
            assert_colours(
                [picture.at(0.25, 0.5), picture.at(0.75, 0.5)],
                [
                    RED,
                    if shown.contains(&number) {
                        GREEN
                    } else {
                        BLACK
                    },
                ],
            );
        }
    }
});

case!(
    times_that_waver_between_two_frames_lose_none,
    [NoGpu, TestDriver],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, false);
        let grey = |number: u64| [20 * number as u8 + 20; 3];
        let start = |number: u64| FRAME * number + [19, 21][number as usize % 2].mseconds();
        for number in 0..8 {
            let (pts, end) = (start(number), start(number + 1));
            harness.push_at(0, pts, end - pts, grey(number)).unwrap();
        }
        harness.cameras[0].push_event(gst::event::Eos::new());
        let shown = Vec::from_iter((0..9).map(|number| harness.pull(number).at(0.5, 0.5)));
        assert_eq!(shown, [0, 0, 1, 2, 3, 4, 5, 6, 7].map(grey));
    }
);

case!(a_still_stays_if_its_pad_repeats_after_the_end, [NoGpu], {
    let (red, green) = (source(6, RED, SMALL), source(1, GREEN, SMALL));
    let outcome = run(&format!(
        "videostitcher name=st layout=grid hold-time=0 sink_1::repeat-after-eos=true ! appsink name=sink {red} ! st. {green} ! st."
    ));
    assert_colours([Picture::of(&outcome.samples[5]).at(0.75, 0.5)], [GREEN]);
});

case!(
    seeking_and_restarting_give_the_right_frames,
    [NoGpu, TestDriver, Gpu],
    {
        let camera = format!("videotestsrc pattern=ball ! video/x-raw,{SMALL} ! queue ! st.");
        let pipeline = launch(&format!(
            "videostitcher name=st ! appsink name=sink sync=false max-buffers=1 {camera} {camera}"
        ));
        let sink = pipeline
            .by_name("sink")
            .unwrap()
            .downcast::<gst_app::AppSink>()
            .unwrap();
        for _ in 0..2 {
            pipeline.set_state(gst::State::Playing).unwrap();
            let next = || sink.pull_sample().unwrap().buffer().unwrap().pts().unwrap();
            assert_eq!([next(), next()], [ClockTime::ZERO, FRAME]);
            for number in [100, 20, 60] {
                pipeline
                    .seek_simple(gst::SeekFlags::FLUSH, FRAME * number)
                    .unwrap();
                assert_eq!([next(), next()], [FRAME * number, FRAME * (number + 1)]);
            }
            pipeline.set_state(gst::State::Null).unwrap();
        }
    }
);

case!(
    downstream_can_end_or_fail_the_stream,
    [NoGpu, TestDriver],
    {
        let endless = format!("videotestsrc ! video/x-raw,{SMALL} ! videostitcher");
        assert_eq!(
            run(&format!("{endless} ! fakesink num-buffers=3"))
                .messages
                .last()
                .unwrap()
                .type_(),
            gst::MessageType::Eos
        );
        assert!(
            run_pipeline(&launch(&format!(
                "{endless} ! identity error-after=4 ! fakesink"
            )))
            .error()
            .is_some()
        );
    }
);

case!(inputs_with_no_frames_or_no_time_end_cleanly, [NoGpu], {
    let mut harness = StitcherHarness::new("", 0, false);
    harness.add_camera();
    harness.cameras[0].push_event(gst::event::Eos::new());
    while harness.output.pull_event().unwrap().type_() != gst::EventType::Eos {}
    let bytes = format!(
        "fakesrc num-buffers=1 sizetype=fixed sizemax=4096 ! video/x-raw,{SMALL} ! videostitcher ! fakesink"
    );
    assert!(
        run_pipeline(&launch(&bytes))
            .error()
            .unwrap()
            .contains("time format")
    );
});

case!(a_short_buffer_is_an_error, [NoGpu, TestDriver], {
    let short = format!(
        "fakesrc format=time num-buffers=1 sizetype=fixed sizemax=100 ! video/x-raw,{SMALL} ! videostitcher ! fakesink"
    );
    let error = run_pipeline(&launch(&short)).error().unwrap();
    assert!(error.contains("sink_0"), "{error}");
});

case!(rounded_timestamps_add_no_frame_at_the_end, [NoGpu], {
    let mut harness = StitcherHarness::new("layout=grid", 1, false);
    for number in 0..3 {
        harness
            .push_at(0, FRAME * number + ClockTime::MSECOND, FRAME, RED)
            .unwrap();
    }
    harness.cameras[0].push_event(gst::event::Eos::new());
    while harness.output.pull_event().unwrap().type_() != gst::EventType::Eos {}
    assert_eq!(harness.output.buffers_received(), 3);
});

case!(
    a_frame_that_downstream_calls_late_is_skipped_and_counted,
    [NoGpu],
    {
        let mut harness = StitcherHarness::new("layout=grid", 1, true);
        harness.push(0, 0, RED);
        harness.pull(0);
        let late = gst::event::Qos::new(gst::QOSType::Underflow, 1.0, 60_000_000, ClockTime::ZERO);
        harness.output.push_upstream_event(late);
        harness.push(0, 1, GREEN);
        harness.push(0, 2, BLUE);
        assert_colours([harness.pull(2).at(0.5, 0.5)], [BLUE]);
        assert_eq!(super::counted(&harness.stitcher, &["dropped"]), 1);
    }
);

case!(
    frames_with_no_times_follow_one_another,
    [NoGpu, TestDriver, Gpu],
    {
        for (rate, output, period) in [
            ("30/1", "", 33_333_333),
            ("30000/1001", "", 33_366_666),
            ("0/1", "", 33_333_333),
            ("0/1", ",framerate=50/1", 20_000_000),
        ] {
            let source = |name| {
                format!(
                    "appsrc name={name} format=time caps=video/x-raw,format=RGBx,width=8,height=8,framerate={rate} ! st."
                )
            };
            let pipeline = launch(&format!(
                "videostitcher name=st layout=grid ! video/x-raw,format=RGBA{output} ! appsink name=sink {} {}",
                source("a"),
                source("b")
            ));
            for name in ["a", "b"] {
                let source: gst_app::AppSrc = pipeline.by_name(name).and_downcast().unwrap();
                for number in 0..30 {
                    source
                        .push_buffer(gst::Buffer::from_slice([8 * number; 256]))
                        .unwrap();
                }
                source.end_of_stream().unwrap();
            }
            let samples = run_pipeline(&pipeline).samples.clone();
            assert_eq!(samples.len(), 30, "{rate}");
            for (number, sample) in (0..).zip(&samples) {
                let (picture, pts) = (Picture::of(sample), sample.buffer().unwrap().pts().unwrap());
                assert_eq!(
                    [0.25, 0.75].map(|x| picture.at(x, 0.5)),
                    [[8 * number; 3]; 2],
                    "{rate}"
                );
                assert!(pts.nseconds().abs_diff(period * u64::from(number)) < 30);
            }
        }
    }
);

case!(
    an_interlaced_frame_does_not_wait_for_the_next,
    [NoGpu, TestDriver, Gpu],
    {
        let mut harness = StitcherHarness::new("layout=grid", 0, true);
        harness.add_camera();
        harness.set_caps(
            0,
            32,
            ",interlace-mode=interleaved,field-order=top-field-first",
        );
        for (number, colour) in (0..).zip([RED, GREEN, BLUE]) {
            let fields = |_, row: u32| if row.is_multiple_of(2) { colour } else { BLACK };
            harness
                .push_painted(0, FRAME * number, FRAME, fields)
                .unwrap();
            let picture = harness.pull(number);
            assert_colours([picture.at(0.5, 16.5 / 32.0)], [colour]);
            if number == 0 {
                assert_colours([picture.at(0.5, 17.5 / 32.0)], [colour]);
            }
        }
    }
);

case!(skipped_frames_and_awaited_pads_are_logged, [NoGpu], {
    let (log, lines) = std::sync::mpsc::channel();
    gst::log::remove_default_log_function();
    gst::log::set_active(true);
    gst::log::set_threshold_for_name("rs*", gst::DebugLevel::Debug);
    gst::log::add_log_function(move |_, _, _, _, _, object, message| {
        let object = object.map(ToString::to_string).unwrap_or_default();
        let _ = log.send(format!("{object} {}", message.get().unwrap()));
    });
    // The camera has twice the output's rate.
    let mut harness = StitcherHarness::new("layout=grid", 1, false);
    for half in 0..5 {
        harness
            .push_at(0, FRAME * half / 2, FRAME / 2, GREEN)
            .unwrap();
    }
    (0..3).for_each(|number| drop(harness.pull(number)));
    drop(harness);
    let time = |line: String| Some(line.split_once(" Skipping the frame at ")?.1[..10].to_owned());
    let skipped: Vec<_> = lines.try_iter().filter_map(time).collect();
    assert_eq!(skipped, ["0:00:00.02", "0:00:00.06"]);

    let mut harness = StitcherHarness::new("layout=grid", 2, false);
    harness.push(0, 0, RED);
    let next_wait = || loop {
        let line = lines
            .recv_timeout(std::time::Duration::from_secs(30))
            .unwrap();
        if line.contains("Waiting for a frame") {
            return line;
        }
    };
    for line in [next_wait(), next_wait()] {
        assert!(line.contains("on sink_1,"), "{line}");
    }
});
