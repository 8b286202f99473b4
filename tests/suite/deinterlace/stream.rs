//! Caps, timestamps, flags, metas and events.

use gst::prelude::*;
use gst::{BufferFlags, ClockTime};
use gst_check::Harness;
use gst_video::prelude::*;
use gst_video::{
    VideoBufferFlags as Flags, VideoCaptionMeta, VideoCaptionType, VideoInfo, VideoTimeCodeMeta,
};

use super::fixture::{caps, frame, harness, output, play, summary};
use crate::case;
use crate::support::{launch, need_elements, run, run_pipeline};

const TFF: Flags = Flags::INTERLACED.union(Flags::TFF);
const BFF: Flags = Flags::INTERLACED;
const INTERLEAVED: &str = "framerate=25/1,interlace-mode=interleaved";
const MIXED: &str = "framerate=25/1,interlace-mode=mixed";

fn two_frames(flags: Flags) -> [gst::Buffer; 2] {
    [frame(0, [20, 60], flags), frame(40, [100, 140], flags)]
}

fn output_info(harness: &Harness) -> VideoInfo {
    VideoInfo::from_caps(&harness.sinkpad().unwrap().current_caps().unwrap()).unwrap()
}

fn segment(edit: impl FnOnce(&mut gst::FormattedSegment<ClockTime>)) -> gst::Event {
    let mut segment = gst::FormattedSegment::new();
    edit(&mut segment);
    gst::event::Segment::new(&segment)
}

fn flagged(mut buffer: gst::Buffer, flags: BufferFlags) -> gst::Buffer {
    buffer.make_mut().set_flags(flags);
    buffer
}

case!(fields_come_in_their_order, [NoGpu, TestDriver, Gpu], {
    let top_first = [(0, 20, 20), (20, 20, 60), (40, 20, 100), (60, 20, 140)];
    let bottom_first = [(0, 20, 60), (20, 20, 20), (40, 20, 140), (60, 20, 100)];
    let tops = [(0, 40, 20), (40, 40, 100)];
    let ordered = format!("{INTERLEAVED},field-order=top-field-first");
    for (settings, fields, flags, expected) in [
        ("", INTERLEAVED, TFF, &top_first[..]),
        ("", INTERLEAVED, BFF, &bottom_first),
        ("", &ordered, Flags::empty(), &top_first),
        ("", MIXED, BFF, &bottom_first),
        ("tff=tff", INTERLEAVED, BFF, &top_first),
        ("tff=bff", &ordered, TFF, &bottom_first),
        (
            "mode=interlaced",
            "framerate=25/1",
            Flags::empty(),
            &top_first,
        ),
        (
            "mode=interlaced fields=top",
            "framerate=25/1,interlace-mode=progressive",
            Flags::empty(),
            &tops,
        ),
        ("fields=top", INTERLEAVED, BFF, &tops),
        (
            "fields=bottom",
            INTERLEAVED,
            TFF,
            &[(0, 40, 60), (40, 40, 140)],
        ),
        ("fields=auto", INTERLEAVED, TFF, &top_first),
        (
            "fields=auto ! capsfilter caps=video/x-raw,framerate=25/1",
            INTERLEAVED,
            TFF,
            &tops,
        ),
    ] {
        let mut harness = harness(&format!("cudadeinterlace {settings}"), &caps(fields));
        let frames = play(&mut harness, two_frames(flags));
        assert_eq!(summary(&frames), expected, "{settings} on {fields}");
        assert!(frames.iter().all(|frame| frame.video_flags().is_empty()));
        let info = output_info(&harness);
        assert!(!info.is_interlaced());
        assert_eq!(info.fps(), gst::Fraction::from(1000 / expected[0].1 as i32));
    }
});

case!(
    caps_times_and_flags_are_those_of_the_stock_element,
    [NoGpu],
    {
        need_elements(&["deinterlace"]);
        let behaviour = |chain: &str, fields: &str, flags: [Flags; 6]| {
            let mut harness = harness(chain, &caps(&format!("framerate=30000/1001,{fields}")));
            let time = |field: u64| {
                ClockTime::SECOND
                    .mul_div_floor(field * 1001, 60_000)
                    .unwrap()
            };
            let mut start = 0;
            let frames = flags.map(|flags| {
                let end = start + 2 + u64::from(flags.contains(Flags::RFF))
                    - u64::from(flags.contains(Flags::ONEFIELD));
                let mut buffer = frame(0, [20, 60], flags);
                buffer.make_mut().set_pts(time(start));
                buffer.make_mut().set_duration(time(end) - time(start));
                if std::mem::replace(&mut start, end) == 0 {
                    buffer.make_mut().set_flags(BufferFlags::DISCONT);
                }
                buffer
            });
            // The stock element shows a lone bottom field one field late, on top of the next frame.
            let lone = frames
                .iter()
                .find(|it| it.video_flags() == BFF | Flags::ONEFIELD);
            let lone = lone
                .and_then(|it| it.pts())
                .filter(|_| chain.starts_with("deinterlace"));
            let describe = |it: &gst::Buffer| {
                let pts = lone
                    .filter(|&lone| it.pts() == Some(lone + time(1)))
                    .or(it.pts());
                // With bottom fields only, it loses the first frame's DISCONT.
                let discont =
                    it.flags().contains(BufferFlags::DISCONT) && !chain.contains("bottom");
                (pts, it.duration(), it.video_flags(), discont)
            };
            let frames = Vec::from_iter(play(&mut harness, frames).iter().map(describe));
            let info = output_info(&harness);
            (
                info.fps(),
                info.interlace_mode(),
                info.field_order(),
                frames,
            )
        };
        let (none, rff, one) = (Flags::empty(), Flags::RFF, Flags::ONEFIELD);
        let streams = [
            ("interlace-mode=progressive", [none; 6]),
            (
                "interlace-mode=interleaved,field-order=top-field-first",
                [TFF; 6],
            ),
            ("interlace-mode=interleaved", [BFF; 6]),
            (
                "interlace-mode=mixed",
                [TFF, TFF | rff, BFF, BFF | rff, TFF, TFF],
            ),
            ("interlace-mode=mixed", [none, none, none, TFF, TFF, TFF]),
            (
                "interlace-mode=mixed",
                [TFF, TFF, TFF | one, BFF | one, TFF, TFF],
            ),
        ];
        let mut differences = Vec::new();
        for (fields, flags) in streams {
            for settings in [
                "",
                "mode=interlaced",
                "mode=disabled",
                "mode=auto-strict",
                "fields=top",
                "fields=bottom",
                "fields=auto",
                "! capsfilter caps=video/x-raw,interlace-mode={interleaved,mixed,progressive}",
            ] {
                let ours = behaviour(&format!("cudadeinterlace {settings}"), fields, flags);
                let stock = behaviour(&format!("deinterlace {settings}"), fields, flags);
                if ours != stock {
                    differences.push(format!(
                        "{settings} on {fields} {flags:?}:\n{ours:?}\n{stock:?}"
                    ));
                }
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
        let [ours, stock] = ["cudadeinterlace", "deinterlace"].map(|name| {
            let element = gst::ElementFactory::make(name).build().unwrap();
            ["mode", "fields", "tff"].map(|property| {
                let value = element.property_value(property);
                let (class, default) = glib::EnumValue::from_value(&value).unwrap();
                let values = class
                    .values()
                    .iter()
                    .map(|it| (it.value(), it.nick().to_owned()));
                (default.value(), Vec::from_iter(values))
            })
        });
        assert_eq!(ours, stock);
    }
);

case!(
    progressive_frames_are_not_touched,
    [NoGpu, TestDriver, Gpu],
    {
        for (chain, fields, flags) in [
            ("cudadeinterlace", "framerate=25/1", Flags::empty()),
            ("cudadeinterlace", MIXED, Flags::empty()),
            ("cudadeinterlace mode=disabled", INTERLEAVED, TFF),
            (
                "cudadeinterlace ! capsfilter caps=video/x-raw,interlace-mode=interleaved",
                INTERLEAVED,
                TFF,
            ),
        ] {
            let mut harness = harness(chain, &caps(fields));
            for input in two_frames(flags) {
                harness.push(input.clone()).unwrap();
                assert_eq!(
                    harness.try_pull().unwrap().as_ptr(),
                    input.as_ptr(),
                    "{chain} on {fields}"
                );
            }
        }
    }
);

case!(a_mixed_stream_keeps_its_order, [NoGpu, TestDriver, Gpu], {
    let frames = [
        frame(0, [20, 50], TFF),
        frame(40, [80, 80], Flags::empty()),
        frame(80, [140, 110], BFF),
        // Its bottom rows hold no picture, and must show in no frame.
        frame(120, [170, 0], TFF | Flags::ONEFIELD),
        frame(140, [230, 200], BFF),
    ];
    assert_eq!(
        summary(&play(&mut harness("cudadeinterlace", &caps(MIXED)), frames)),
        [
            (0, 20, 20),
            (20, 20, 50),
            (40, 40, 80),
            (80, 20, 110),
            (100, 20, 140),
            (120, 20, 170),
            (140, 20, 200),
            (160, 20, 230)
        ]
    );
});

case!(timestamps_win_over_the_frame_rate, [NoGpu], {
    for rate in ["0/1", "10/1", "60/1"] {
        for has_durations in [true, false] {
            let mut frames = two_frames(TFF);
            if !has_durations {
                frames
                    .iter_mut()
                    .for_each(|frame| frame.make_mut().set_duration(None));
            }
            let mut harness = harness(
                "cudadeinterlace",
                &caps(&format!("framerate={rate},interlace-mode=interleaved")),
            );
            assert_eq!(
                summary(&play(&mut harness, frames)),
                [(0, 20, 20), (20, 20, 60), (40, 20, 100), (60, 20, 140)],
                "{rate}, durations: {has_durations}"
            );
        }
    }
});

// A live source that is paused and resumed stamps its next frame with the time at which it resumes.
case!(
    times_rise_when_a_frame_comes_early_after_a_break,
    [NoGpu, TestDriver, Gpu],
    {
        let ordered = format!("{INTERLEAVED},field-order=top-field-first");
        let fields = [(21, 3, 100), (24, 20, 100)];
        let (none, discont) = (BufferFlags::empty(), BufferFlags::DISCONT);
        for (next_caps, video_flags, flags, start_ms, expected) in [
            (&ordered[..], TFF, none, 4, &fields[..]),
            (INTERLEAVED, TFF, discont, 4, &fields),
            (INTERLEAVED, TFF, discont, 1, &[(21, 1, 100), (22, 19, 100)]),
            (MIXED, Flags::empty(), none, 4, &[(21, 23, 100)]),
            ("framerate=25/1", Flags::empty(), none, 4, &[(21, 23, 100)]),
            // Times that do not rise at the input are the source's own.
            (INTERLEAVED, TFF, discont, 0, &[(0, 20, 100), (20, 20, 100)]),
        ] {
            let mut harness = harness("cudadeinterlace", &caps(INTERLEAVED));
            harness.push(frame(0, [20, 60], TFF)).unwrap();
            assert!(harness.push_event(gst::event::Caps::new(&caps(next_caps).parse().unwrap())));
            let early = flagged(frame(start_ms, [100, 100], video_flags), flags);
            assert_eq!(
                summary(&play(&mut harness, [early])),
                [&[(0, 20, 20), (20, 20, 60)], expected].concat(),
                "{next_caps}, {flags:?}, at {start_ms} ms"
            );
        }

        let mut restarted = harness("cudadeinterlace", &caps(INTERLEAVED));
        restarted.push(frame(0, [20, 60], TFF)).unwrap();
        restarted.push_event(segment(|it| it.set_base(ClockTime::SECOND)));
        let frames = play(&mut restarted, [frame(4, [100, 100], TFF)]);
        assert_eq!(summary(&frames[2..]), [(4, 20, 100), (24, 20, 100)]);
    }
);

case!(fields_follow_the_segment, [NoGpu, TestDriver], {
    let mut clipped = harness("cudadeinterlace", &caps(INTERLEAVED));
    clipped.push_event(segment(|it| {
        it.set_start(ClockTime::from_mseconds(25));
        it.set_stop(ClockTime::from_mseconds(55));
    }));
    let mut frames = two_frames(TFF);
    frames[0].make_mut().set_flags(BufferFlags::DISCONT);
    frames[1]
        .make_mut()
        .set_duration(ClockTime::from_mseconds(15));
    let frames = play(&mut clipped, frames);
    assert_eq!(summary(&frames), [(25, 15, 60), (40, 15, 100)]);
    assert!(frames[0].flags().contains(BufferFlags::DISCONT));

    let mut reversed = harness("cudadeinterlace", &caps(INTERLEAVED));
    reversed.push_event(segment(|it| {
        it.set_rate(-1.0);
        it.set_stop(ClockTime::from_mseconds(80));
    }));
    assert_eq!(
        summary(&play(&mut reversed, two_frames(TFF).into_iter().rev())),
        [(60, 20, 140), (40, 20, 100), (20, 20, 60), (0, 20, 20)]
    );
});

// Two equal frames of stripes are a still picture, and are woven. A frame alone gives two flat fields.
case!(nothing_is_kept_across_a_break, [NoGpu, TestDriver, Gpu], {
    let stripes = |start_ms| frame(start_ms, [20, 200], TFF);
    let alone = |start_ms| [(start_ms, 20, 20), (start_ms + 20, 20, 200)];
    let start = || {
        let mut harness = harness("cudadeinterlace", &caps(INTERLEAVED));
        harness.push(stripes(0)).unwrap();
        assert!(output(&mut harness).is_empty());
        harness
    };
    for woven in play(&mut start(), [stripes(40)]) {
        assert_eq!(
            *woven.map_readable().unwrap(),
            *stripes(0).map_readable().unwrap()
        );
    }
    let other_caps = caps(MIXED).parse().unwrap();
    for event in [
        segment(|_| ()),
        gst::event::StreamStart::new("next"),
        gst::event::Caps::new(&other_caps),
        gst::event::Gap::new(ClockTime::from_mseconds(40), ClockTime::NONE),
        gst::event::SegmentDone::new(ClockTime::from_mseconds(40)),
        gst_video::video_event::StillFrameEvent::builder(true).build(),
    ] {
        let mut harness = start();
        assert!(harness.push_event(event.clone()));
        assert_eq!(summary(&output(&mut harness)), alone(0), "{event:?}");
        assert_eq!(
            summary(&play(&mut harness, [stripes(40)])),
            alone(40),
            "{event:?}"
        );
    }

    let mut drained = start();
    drained
        .srcpad()
        .unwrap()
        .peer_query(&mut gst::query::Drain::new());
    assert_eq!(summary(&output(&mut drained)), alone(0));

    let mut flushed = start();
    flushed.push_event(gst::event::FlushStart::new());
    flushed.push_event(gst::event::FlushStop::new(true));
    flushed.push_event(segment(|_| ()));
    assert_eq!(summary(&play(&mut flushed, [stripes(40)])), alone(40));

    let frames = play(&mut start(), [flagged(stripes(40), BufferFlags::DISCONT)]);
    assert_eq!(summary(&frames), [alone(0), alone(40)].concat());
    let have = |frames: &[gst::Buffer], flag| {
        Vec::from_iter(frames.iter().map(|it| it.flags().contains(flag)))
    };
    assert_eq!(
        have(&frames, BufferFlags::DISCONT),
        [false, false, true, false]
    );

    // A damaged frame is not read for a sound one.
    let frames = play(&mut start(), [flagged(stripes(40), BufferFlags::CORRUPTED)]);
    assert_eq!(summary(&frames[..2]), alone(0));
    assert_eq!(
        have(&frames, BufferFlags::CORRUPTED),
        [false, false, true, true]
    );
});

case!(
    captions_go_once_and_time_codes_count_fields,
    [NoGpu, TestDriver],
    {
        let mut input = frame(0, [20, 60], TFF);
        VideoCaptionMeta::add(
            input.make_mut(),
            VideoCaptionType::Cea708Raw,
            &[0xfc, 0x80, 0x80],
        );
        let flags = gst_video::VideoTimeCodeFlags::INTERLACED;
        let code = gst_video::ValidVideoTimeCode::new(25.into(), None, flags, 1, 2, 3, 24, 1);
        VideoTimeCodeMeta::add(input.make_mut(), &code.unwrap());
        for (fields, expected) in [
            ("all", &[(1, 50, 48), (0, 50, 49)][..]),
            ("bottom", &[(1, 25, 24)]),
        ] {
            let mut harness = harness(
                &format!("cudadeinterlace fields={fields}"),
                &caps(INTERLEAVED),
            );
            let describe = |frame: &gst::Buffer| {
                let code = frame.meta::<VideoTimeCodeMeta>().unwrap().tc();
                assert!(code.flags().is_empty());
                (
                    frame.iter_meta::<VideoCaptionMeta>().count(),
                    code.fps().numer(),
                    code.frames(),
                )
            };
            assert_eq!(
                Vec::from_iter(play(&mut harness, [input.clone()]).iter().map(describe)),
                expected
            );
        }
    }
);

case!(the_latency_is_one_frame_while_deinterlacing, [NoGpu], {
    for (fields, expected_ms) in [
        ("framerate=20/1,interlace-mode=interleaved", 50),
        ("framerate=0/1,interlace-mode=mixed", 40),
        ("framerate=20/1", 0),
    ] {
        let harness = harness("cudadeinterlace", &caps(fields));
        assert_eq!(
            harness.query_latency(),
            Some(ClockTime::from_mseconds(expected_ms)),
            "{fields}"
        );
    }
});

case!(
    properties_change_between_frames,
    [NoGpu, TestDriver, Gpu],
    {
        let mut harness = Harness::new("cudadeinterlace");
        harness.set_src_caps_str(&caps(INTERLEAVED));
        let mut rates = Vec::new();
        let changes = [
            ("fields", "all"),
            ("fields", "top"),
            ("fields", "bottom"),
            ("mode", "disabled"),
            ("mode", "auto"),
        ];
        for (index, (name, value)) in (0..).zip(changes) {
            harness
                .element()
                .unwrap()
                .set_property_from_str(name, value);
            let levels = if value == "disabled" {
                [100, 100]
            } else {
                [20, 60]
            };
            harness.push(frame(40 * index, levels, TFF)).unwrap();
            let info = output_info(&harness);
            rates.push((info.fps().numer(), info.is_interlaced()));
        }
        assert_eq!(
            rates,
            [
                (50, false),
                (25, false),
                (25, false),
                (25, true),
                (25, false)
            ]
        );
        assert_eq!(
            summary(&play(&mut harness, [])),
            [
                (0, 20, 20),
                (20, 20, 60),
                (40, 40, 20),
                (80, 40, 60),
                (120, 40, 100),
                (160, 40, 60)
            ]
        );
    }
);

case!(
    the_frame_rate_is_agreed_or_refused_with_a_remedy,
    [NoGpu],
    {
        let source = "videotestsrc num-buffers=2 ! video/x-raw,interlace-mode=interleaved";
        let outcome = run(&format!(
            "{source} ! cudadeinterlace ! video/x-raw,framerate=48/1 ! appsink name=sink"
        ));
        assert_eq!(outcome.samples.len(), 4);
        let error = run_pipeline(&launch(&format!(
            "{source},framerate=25/1 ! cudadeinterlace ! video/x-raw,framerate=25/1 ! fakesink"
        )))
        .error();
        assert!(
            error
                .as_ref()
                .is_some_and(|text| text.contains("fields=auto")),
            "{error:?}"
        );
    }
);

case!(a_short_buffer_is_an_error, [NoGpu, TestDriver], {
    let outcome = run_pipeline(&launch(&format!(
        "fakesrc num-buffers=3 sizetype=fixed sizemax=100 filltype=zero ! {} ! cudadeinterlace ! fakesink",
        caps(INTERLEAVED)
    )));
    let error = outcome.error();
    assert!(
        error
            .as_ref()
            .is_some_and(|text| text.contains("Correct the caps")),
        "{error:?}"
    );
});

case!(
    the_position_is_known_while_a_push_is_paused,
    [NoGpu],
    timeout = 30,
    {
        let pipeline = launch(&format!(
            "videotestsrc ! {} ! cudadeinterlace name=it ! fakesink",
            caps(INTERLEAVED)
        ));
        pipeline.set_state(gst::State::Paused).unwrap();
        pipeline.state(ClockTime::NONE).0.unwrap();
        let position = pipeline.by_name("it").unwrap().src_pads()[0].query_position();
        assert_eq!(position, Some(ClockTime::from_mseconds(20)));
        pipeline.set_state(gst::State::Null).unwrap();
    }
);
