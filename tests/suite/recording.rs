//! `avtrim`, `videoretime` and `recordingsrc` by themselves. `panorama::containers` has them on real files.

use gst::ClockTime;
use gst::prelude::*;
use gst_check::Harness;

use crate::case;
use crate::support::{launch, run, run_pipeline, scratch, soon};

const VIDEO: &str = "video/x-raw,format=NV12,width=16,height=16,framerate=10/1";
/// Buffers of 10 ms.
const SOUND: &str = "audiotestsrc samplesperbuffer=80 ! audio/x-raw,rate=8000";

/// In milliseconds.
fn running_time(sample: &gst::Sample) -> u64 {
    let segment = sample.segment().unwrap().downcast_ref::<ClockTime>();
    let pts = sample.buffer().unwrap().pts();
    segment.unwrap().to_running_time(pts).unwrap().mseconds()
}

case!(endless_sound_is_cut_to_the_video, [NoGpu], {
    for (properties, frames, kept, first_pts) in [
        ("duration=500000000", -1, 2000..2500, 2000),
        ("start=300000000 duration=200000000", -1, 2300..2500, 2300),
        (
            "duration=500000000 audio-offset=-7000000000",
            100,
            2000..2500,
            9000,
        ),
    ] {
        let outcome = run(&format!(
            "videotestsrc timestamp-offset=2000000000 num-buffers={frames} ! {VIDEO} \
             ! avtrim name=trim {properties} ! fakesink name=video \
             {SOUND} ! trim.audio_sink trim.audio_src ! appsink name=sink"
        ));
        let times = Vec::from_iter(outcome.samples.iter().map(running_time));
        assert_eq!(
            times,
            Vec::from_iter(kept.clone().step_by(10)),
            "{properties}"
        );
        let pts = outcome.samples[0].buffer().unwrap().pts();
        assert_eq!(pts, Some(ClockTime::from_mseconds(first_pts)));
        let stats: gst::Structure = outcome.element("video").property("stats");
        assert_eq!(stats.get("rendered"), Ok((kept.end - kept.start) / 100));
    }
});

case!(
    sound_that_waits_for_a_frame_does_not_hold_up_a_stop,
    [NoGpu],
    {
        let pipeline = launch(&format!(
            "appsrc ! avtrim name=trim ! fakesink  {SOUND} ! identity name=sound eos-after=500 ! trim.audio_sink \
         trim.audio_src ! appsink name=sink"
        ));
        pipeline.set_state(gst::State::Playing).unwrap();
        // An ordinary queue would be full long before this.
        let pad = pipeline
            .by_name("sound")
            .unwrap()
            .static_pad("src")
            .unwrap();
        assert!(soon(|| pad.pad_flags().contains(gst::PadFlags::EOS)));
        let sink: gst_app::AppSink = pipeline.by_name("sink").and_downcast().unwrap();
        assert!(sink.try_pull_preroll(ClockTime::ZERO).is_none());
        pipeline.set_state(gst::State::Null).unwrap();
    }
);

case!(times_are_corrected_until_a_seek, [NoGpu], {
    let ms = ClockTime::from_mseconds;
    let mut harness = Harness::new_parse("videoretime origin=1000000000 frame-duration=100000000");
    harness.set_src_caps_str(VIDEO);
    let pass = |harness: &mut Harness, duration: Option<ClockTime>| {
        let mut segment = gst::FormattedSegment::<ClockTime>::new();
        segment.set_start(ms(1200));
        assert!(harness.push_event(gst::event::Segment::new(&segment)));
        let mut frame = gst::Buffer::with_size(384).unwrap();
        frame.make_mut().set_pts(ms(1500));
        frame.make_mut().set_duration(duration);
        let frame = harness.push_and_pull(frame).unwrap();
        let event = harness
            .sinkpad()
            .unwrap()
            .sticky_event::<gst::event::Segment>(0)
            .unwrap();
        let segment = event.segment().downcast_ref::<ClockTime>().unwrap();
        [segment.to_running_time(frame.pts()), frame.duration()].map(|it| it.unwrap().mseconds())
    };
    assert_eq!(pass(&mut harness, None), [500, 100]);
    assert_eq!(pass(&mut harness, Some(ms(1))), [500, 100]);
    assert_eq!(pass(&mut harness, Some(ms(60))), [500, 60]);
    assert!(harness.push_event(gst::event::FlushStart::new()));
    assert!(harness.push_event(gst::event::FlushStop::new(true)));
    assert_eq!(pass(&mut harness, None), [300, 100]);
});

case!(only_the_first_frame_after_a_seek_keeps_its_pts, [NoGpu], {
    let mut harness = Harness::new_parse("videoretime drop-pts=true");
    harness.set_src_caps_str("video/mpeg,mpegversion=4");
    for _ in 0..2 {
        let times = [40, 80].map(|ms| {
            let mut frame = gst::Buffer::with_size(8).unwrap();
            frame.make_mut().set_pts(ClockTime::from_mseconds(ms));
            frame.make_mut().set_dts(ClockTime::from_mseconds(ms));
            let frame = harness.push_and_pull(frame).unwrap();
            [frame.pts(), frame.dts()].map(|it| it.map(ClockTime::mseconds))
        });
        assert_eq!(times, [[Some(40); 2], [None, Some(80)]]);
        assert!(harness.push_event(gst::event::FlushStart::new()));
        assert!(harness.push_event(gst::event::FlushStop::new(true)));
        let segment = gst::FormattedSegment::<ClockTime>::new();
        assert!(harness.push_event(gst::event::Segment::new(&segment)));
    }
});

case!(a_file_is_read_whole_or_named_in_an_error, [NoGpu], {
    let path = scratch("a%20#b.bin");
    let bytes = Vec::from_iter((0..10_001).map(|it: u32| it as u8));
    std::fs::write(&path, &bytes).unwrap();
    let uri = glib::filename_to_uri(&path, None)
        .unwrap()
        .replacen("file", "recording", 1);
    let source = gst::Element::make_from_uri(gst::URIType::Src, &uri, None).unwrap();
    assert_eq!(
        source.property::<String>("location"),
        path.to_str().unwrap()
    );
    assert_eq!(
        source
            .dynamic_cast_ref::<gst::URIHandler>()
            .unwrap()
            .uri()
            .unwrap(),
        uri
    );
    for workaround in ["hide-duration", "broadcast", "keep-gaps"] {
        let line = format!(
            "recordingsrc location={} workaround={workaround} ! appsink name=sink",
            path.display()
        );
        let read = |sample: &gst::Sample| sample.buffer().unwrap().map_readable().unwrap().to_vec();
        assert_eq!(
            Vec::from_iter(run(&line).samples.iter().flat_map(read)),
            bytes
        );
    }
    for (location, cause) in [("missing.mp4", "missing.mp4"), (".", "directory")] {
        let line = format!("recordingsrc location={location} ! fakesink");
        let error = run_pipeline(&launch(&line)).error();
        assert!(error.as_ref().unwrap().contains(cause), "{error:?}");
    }
});
