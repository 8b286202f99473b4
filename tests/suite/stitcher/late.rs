//! Cameras whose pads are requested or linked after the first camera has begun.

use std::time::Duration;

use gst::ClockTime;
use gst::prelude::*;

use super::harness::{FRAME, StitcherHarness};
use super::{BLACK, GREEN, Picture, RED, assert_colours, project, source};
use crate::case;
use crate::support::pipeline::prepare;
use crate::support::{launch, need_elements, run, run_pipeline, scratch, soon};

const FRAMES: u64 = 12;
const SMALL: &str = "format=RGBx,width=32,height=32,framerate=25/1";
/// Ample time for the first camera to reach the stitcher.
const MOMENT: Duration = Duration::from_millis(400);
/// More than the stitcher waits for a pipeline in which nothing is under way.
const LONG: Duration = Duration::from_secs(7);
const PATIENCE: ClockTime = ClockTime::from_seconds(30);

/// Each frame of each camera has a colour of its own.
fn colour(camera: usize, frame: u64) -> [u8; 3] {
    let mut colour = [40; 3];
    colour[camera] = 60 + 15 * frame as u8;
    colour
}

/// Records two cameras, and gives the `pts` property for them.
fn record() -> String {
    need_elements(&["jpegenc", "jpegdec", "qtmux"]);
    for camera in 0..2 {
        let pixels = (0..FRAMES).flat_map(|frame| colour(camera, frame).repeat(32 * 32));
        std::fs::write(scratch("raw"), pixels.collect::<Vec<_>>()).unwrap();
        run(&format!(
            "filesrc location={} ! rawvideoparse format=rgb width=32 height=32 framerate=25/1 ! videoconvert \
             ! video/x-raw,format=I420,colorimetry=1:4:0:0 ! jpegenc quality=100 ! qtmux ! filesink location={}",
            scratch("raw").display(),
            file(camera)
        ));
    }
    format!("pts={}", project("two.pto", &[0, 180]).display())
}

fn file(camera: usize) -> String {
    scratch(&format!("{camera}.mov")).display().to_string()
}

/// A camera's recording through a decodebin of this kind, which is named `source0` or `source1`.
fn decoded(bin: &str, camera: usize) -> String {
    let (name, file) = (format!("name=source{camera}"), file(camera));
    match bin.starts_with("uri") {
        true => format!("{bin} {name} uri=file://{file}"),
        false => format!("filesrc name=file{camera} location={file} ! {bin} {name}"),
    }
}

/// A playing pipeline in which the source of one camera has not been started.
struct Late {
    pipeline: gst::Pipeline,
    /// Its elements in the order in which they start, which is downstream first.
    held_back: Vec<gst::Element>,
}

impl Late {
    fn new(properties: &str, cameras: &str, late: usize) -> Self {
        let pipeline = launch(&format!(
            "videostitcher name=st blend=feather {properties} ! appsink name=sink sync=false {cameras}"
        ));
        let names = ["source", "file"].map(|name| format!("{name}{late}"));
        let held_back: Vec<_> = names.iter().filter_map(|it| pipeline.by_name(it)).collect();
        for element in &held_back {
            element.set_locked_state(true);
        }
        prepare(&pipeline);
        pipeline.set_state(gst::State::Playing).unwrap();
        Self {
            pipeline,
            held_back,
        }
    }

    /// Both cameras through `bin`, and then `tail` to their pads.
    fn through(bin: &str, tail: &str, properties: &str, late: usize) -> Self {
        let cameras = [0, 1].map(|it| format!("{} ! {tail} st.sink_{it}", decoded(bin, it)));
        Self::new(properties, &cameras.join(" "), late)
    }

    fn arrive(&self) {
        let stitcher = self.pipeline.by_name("st").unwrap();
        let has_begun = |pad: &&gst::Pad| pad.has_current_caps();
        let begun = || stitcher.sink_pads().iter().filter(has_begun).count();
        assert!(soon(|| begun() == 1), "{} cameras have begun", begun());
        for element in &self.held_back {
            element.set_locked_state(false);
            prepare(element);
            element.set_state(gst::State::Playing).unwrap();
        }
    }

    #[track_caller]
    fn assert_frames_from(&self, first: u64) {
        assert_frames(&self.pipeline, first);
    }
}

impl Drop for Late {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return std::mem::forget(self.pipeline.clone());
        }
        self.pipeline.set_state(gst::State::Null).unwrap();
    }
}

/// The output is each frame of both cameras from `first` on, and nothing else.
#[track_caller]
fn assert_frames(pipeline: &gst::Pipeline, first: u64) {
    let sink: gst_app::AppSink = pipeline.by_name("sink").and_downcast().unwrap();
    let samples: Vec<_> = std::iter::from_fn(|| sink.try_pull_sample(PATIENCE)).collect();
    let error = pipeline
        .bus()
        .unwrap()
        .pop_filtered(&[gst::MessageType::Error]);
    assert!(error.is_none() && sink.is_eos(), "{error:?}");
    assert_eq!(samples.len() as u64, FRAMES - first);
    for (frame, sample) in (first..).zip(samples) {
        let picture = Picture::of(&sample);
        assert_eq!(sample.buffer().unwrap().pts(), Some(FRAME * frame));
        assert_colours(
            [picture.towards(0), picture.towards(180)],
            [colour(0, frame), colour(1, frame)],
        );
    }
}

case!(pad_properties_last_until_a_decodebin_links, [NoGpu], {
    let cameras = [0, 1].map(|it| format!("{} ! st.sink_{it}", decoded("decodebin", it)));
    let outcome = run(&format!(
        "videostitcher name=st blend=feather {} sink_0::repeat-after-eos=true sink_1::ts-offset=120000000 \
         hold-time=0 ! appsink name=sink {}",
        record(),
        cameras.join(" ")
    ));
    assert_eq!(outcome.samples.len() as u64, FRAMES + 3);
    let last = Picture::of(outcome.samples.last().unwrap());
    assert_colours(
        [last.towards(0), last.towards(180)],
        [0, 1].map(|it| colour(it, FRAMES - 1)),
    );
});

case!(
    no_frame_is_lost_behind_any_decodebin_in_either_order,
    [NoGpu, TestDriver, Gpu],
    {
        let pts = record();
        for bin in ["decodebin", "decodebin3", "uridecodebin", "uridecodebin3"] {
            for late in 0..2 {
                println!("{bin}, camera {late} late");
                let job = Late::through(bin, "", &pts, late);
                std::thread::sleep(MOMENT);
                job.arrive();
                job.assert_frames_from(0);
            }
        }
    }
);

case!(
    a_decodebin_is_awaited_for_longer_with_a_project_or_a_map,
    [NoGpu, TestDriver],
    {
        let pts = record();
        super::files::export("two.map", &[0, 180], 32);
        let map = format!("map={}", scratch("two.map").display());
        let jobs = [("decodebin", &pts), ("uridecodebin3", &map)];
        let jobs = jobs.map(|(bin, properties)| Late::through(bin, "", properties, 1));
        std::thread::sleep(LONG);
        for job in jobs {
            job.arrive();
            job.assert_frames_from(0);
        }
    }
);

case!(a_camera_is_awaited_even_if_fewer_would_do, [NoGpu], {
    let pts = record();
    // Images that name one file may share a pad, and an uncalibrated ring takes any number.
    let same = std::fs::read_to_string(scratch("two.pto")).unwrap();
    std::fs::write(scratch("same.pto"), same.replace("1.png", "0.png")).unwrap();
    for properties in [&pts.replace("two.pto", "same.pto"), ""] {
        let job = Late::through("decodebin", "", properties, 1);
        std::thread::sleep(MOMENT);
        job.arrive();
        job.assert_frames_from(0);
    }
});

case!(
    an_application_may_add_a_source_and_link_it_from_pad_added,
    [NoGpu],
    {
        let pipeline = launch(&format!(
            "videostitcher name=st blend=feather {} ! appsink name=sink sync=false",
            record()
        ));
        pipeline.set_state(gst::State::Playing).unwrap();
        for (camera, delay) in [(1, Duration::ZERO), (0, Duration::from_secs(2))] {
            std::thread::sleep(delay);
            let source = gst::parse::launch(&decoded("uridecodebin", camera)).unwrap();
            let stitcher = pipeline.by_name("st").unwrap();
            source.connect_pad_added(move |_, pad| {
                let input = stitcher.request_pad_simple(&format!("sink_{camera}"));
                std::thread::sleep(MOMENT);
                pad.link(&input.unwrap()).unwrap();
            });
            pipeline.add(&source).unwrap();
            source.sync_state_with_parent().unwrap();
        }
        assert_frames(&pipeline, 0);
        pipeline.set_state(gst::State::Null).unwrap();
    }
);

case!(
    a_seek_during_the_wait_moves_every_camera,
    [NoGpu, TestDriver],
    {
        let pts = record();
        let (flushing, plain) = (gst::SeekFlags::FLUSH, gst::SeekFlags::empty());
        for (tail, flags) in [("", flushing), ("", plain), ("queue !", flushing)] {
            let job = Late::through("decodebin", tail, &pts, 1);
            std::thread::sleep(MOMENT);
            for frame in [9, 5] {
                job.pipeline.seek_simple(flags, FRAME * frame).unwrap();
            }
            job.arrive();
            job.assert_frames_from(5);
            job.pipeline.seek_simple(flushing, FRAME * 2).unwrap();
            job.assert_frames_from(2);
        }
    }
);

case!(
    a_flush_or_a_stop_interrupts_the_wait,
    [NoGpu, TestDriver],
    {
        let job = Late::through("uridecodebin", "", &record(), 1);
        std::thread::sleep(MOMENT);
        // A seek that the stop must forget.
        (job.pipeline.seek_simple(gst::SeekFlags::FLUSH, FRAME * 5)).unwrap();
        job.pipeline.set_state(gst::State::Null).unwrap();

        // The delayed link is made only once, and its pad outlives the stop.
        let stitcher = job.pipeline.by_name("st").unwrap();
        let pad = stitcher.static_pad("sink_0").unwrap();
        let (first, input) = (job.pipeline.by_name("source0").unwrap(), pad.clone());
        first.connect_pad_added(move |_, pad| assert!(pad.link(&input).is_ok()));
        job.pipeline.set_state(gst::State::Playing).unwrap();
        std::thread::sleep(MOMENT);
        let rewind = gst::event::Seek::new(
            1.0,
            gst::SeekFlags::FLUSH,
            gst::SeekType::Set,
            ClockTime::ZERO,
            gst::SeekType::None,
            ClockTime::NONE,
        );
        // Sent past the stitcher, it comes back as a flush of the one camera.
        assert!(pad.push_event(rewind));
        std::thread::sleep(MOMENT);
        job.arrive();
        job.assert_frames_from(0);
    }
);

case!(too_few_cameras_end_in_an_error, [NoGpu, TestDriver], {
    record();
    let pts = project("three.pto", &[0, 120, 240]);
    let live = "videotestsrc is-live=true ! video/x-raw,width=32,height=32";
    let (front, back) = (decoded("uridecodebin3", 0), decoded("decodebin", 1));
    let endings = [
        // With `st.`, gst-launch can give one late link the pad that it has just requested for the other.
        format!("fakesink {front} ! st.sink_0 {back} ! st.sink_1"),
        // This decodebin has no pad only because it waits for the stitcher.
        format!("jpegenc ! decodebin ! fakesink {front} ! st.sink_0 {back} ! st.sink_1"),
        format!("fakesink {live} ! st. {live} ! st."),
        format!(
            "fakesink {0} ! st. {0} ! st.",
            live.replacen(" ", " num-buffers=2 ", 1)
        ),
    ];
    std::thread::scope(|scope| {
        for ending in &endings {
            let pipeline = launch(&format!(
                "videostitcher name=st pts={} ! {ending}",
                pts.display()
            ));
            prepare(&pipeline);
            scope.spawn(move || {
                let error = run_pipeline(&pipeline).error().expect(ending);
                let words = "three.pto has 3 images, but the stitcher has 2 inputs";
                assert!(error.contains(words) && !error.contains("60 s"), "{error}");
            });
        }
    });
});

case!(
    a_pad_that_gets_no_source_ends_in_an_error_unless_one_is_under_way,
    [NoGpu],
    {
        let pts = record();
        let slow = Late::through("decodebin", "queue !", &pts, 1);
        let live = launch(&format!(
            "videostitcher name=st {pts} ! fakesink queue ! st.sink_1 \
         videotestsrc is-live=true ! video/x-raw,width=32,height=32,framerate=2/1 ! st.sink_0"
        ));
        live.set_state(gst::State::Playing).unwrap();
        std::thread::sleep(Duration::from_secs(2));
        let outcome = run_pipeline(&launch(&format!(
            "videostitcher name=st {pts} ! fakesink {} ! st.sink_0 ( queue ) ! st.sink_1",
            source(3, RED, SMALL)
        )));
        let error = outcome.error().unwrap();
        assert!(
            error.contains("no source has been linked to sink_1"),
            "{error}"
        );

        assert!(
            live.bus()
                .unwrap()
                .pop_filtered(&[gst::MessageType::Error])
                .is_none()
        );
        live.set_state(gst::State::Null).unwrap();
        slow.arrive();
        slow.assert_frames_from(0);
    }
);

case!(
    a_live_stream_starts_without_a_pad_and_its_camera_joins,
    [NoGpu, TestDriver, Gpu],
    {
        let pts = format!("pts={}", project("two.pto", &[0, 180]).display());
        let mut harness = StitcherHarness::new(&pts, 1, true);
        let sides = |picture: Picture| [0, 180].map(|yaw| picture.towards(yaw));
        harness.push(0, 0, RED);
        assert_colours(sides(harness.pull(0)), [RED, BLACK]);
        harness.add_camera();
        harness.resize(1, 48);
        harness.push(0, 1, RED);
        harness.push(1, 1, GREEN);
        assert_colours(sides(harness.pull(1)), [RED, GREEN]);
        assert_eq!(harness.camera_message(), "sink_1 joined at 1");
    }
);

case!(
    a_network_camera_may_begin_to_send_long_after_the_other,
    [NoGpu],
    {
        let pts = format!("pts={}", project("two.pto", &[0, 180]).display());
        let receiver = |camera| {
            format!(
                "udpsrc name=socket{camera} address=127.0.0.1 port=0 reuse=false \
             caps=application/x-rtp,media=video,encoding-name=JPEG,clock-rate=90000,payload=26 \
             ! rtpjitterbuffer latency=50 ! decodebin ! st.sink_{camera}"
            )
        };
        // A sink that prerolls would not play until every decodebin has data.
        let pipeline = launch(&format!(
            "videostitcher name=st blend=feather {pts} ! appsink name=sink async=false drop=true max-buffers=1 {} {}",
            receiver(0),
            receiver(1)
        ));
        pipeline.set_state(gst::State::Playing).unwrap();
        let sink: gst_app::AppSink = pipeline.by_name("sink").and_downcast().unwrap();
        let mut senders = Vec::new();
        for (camera, colour, shown) in [(1, GREEN, [BLACK, GREEN]), (0, RED, [RED, GREEN])] {
            let port: i32 = pipeline
                .by_name(&format!("socket{camera}"))
                .unwrap()
                .property("port");
            senders.push(launch(&format!(
            "{} ! videoconvert ! video/x-raw,format=I420,colorimetry=1:4:0:0 ! jpegenc quality=100 \
                 ! rtpjpegpay ! udpsink host=127.0.0.1 bind-address=127.0.0.1 port={port}",
            source(10_000, colour, SMALL)
        )));
            senders
                .last()
                .unwrap()
                .set_state(gst::State::Playing)
                .unwrap();
            let pictures =
                (0..1000).map(|_| Picture::of(&sink.try_pull_sample(PATIENCE).expect("a frame")));
            let mut sides = pictures.map(|picture| [0, 180].map(|yaw| picture.towards(yaw)));
            assert_colours(sides.find(|it| it[camera] != BLACK).unwrap(), shown);
            if camera == 1 {
                std::thread::sleep(LONG);
            }
        }
        assert!(
            pipeline
                .bus()
                .unwrap()
                .pop_filtered(&[gst::MessageType::Error])
                .is_none()
        );
        for pipeline in senders.iter().chain([&pipeline]) {
            pipeline.set_state(gst::State::Null).unwrap();
        }
    }
);

case!(pads_requested_at_once_get_numbers_of_their_own, [NoGpu], {
    const THREADS: usize = 8;
    for _ in 0..200 {
        let stitcher = gst::ElementFactory::make("videostitcher").build().unwrap();
        let start = std::sync::Barrier::new(THREADS);
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    start.wait();
                    stitcher.request_pad_simple("sink_%u").unwrap()
                });
            }
        });
        assert_eq!(stitcher.sink_pads().len(), THREADS);
    }
});

case!(a_camera_may_be_a_pad_of_the_application, [NoGpu], {
    let stitcher = gst::ElementFactory::make("videostitcher")
        .property("pts", project("two.pto", &[0, 180]).to_str())
        .build()
        .unwrap();
    let bus = gst::Bus::new();
    let mut harness = gst_check::Harness::with_element(&stitcher, Some("sink_0"), Some("src"));
    stitcher.set_bus(Some(&bus));
    harness.set_live(false);
    harness.set_src_caps_str("video/x-raw,format=RGBA,width=32,height=32,framerate=25/1");
    let mut frame = gst::Buffer::from_slice([0; 32 * 32 * 4]);
    frame.make_mut().set_pts(gst::ClockTime::ZERO);
    harness.push(frame).unwrap();
    let error = bus
        .timed_pop_filtered(30.seconds(), &[gst::MessageType::Error])
        .unwrap();
    let is_missed = |error: &gst::message::Error| error.error().message().contains("has 2 images");
    assert!(matches!(error.view(), gst::MessageView::Error(error) if is_missed(error)));
});
