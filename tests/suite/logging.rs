//! What `GST_DEBUG=rs*:5` and `rs*:6` tell about a pipeline.

use std::sync::{Arc, Mutex};

use gst::DebugLevel;
use gst::prelude::*;

use crate::case;
use crate::decoder::ffmpeg::BASELINE;
use crate::support::{launch, run, run_pipeline};

/// The lines of our categories, each with the name of its element.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<(String, DebugLevel, String)>>>);

impl Log {
    fn capture() -> Self {
        let log = Self::default();
        let lines = Arc::clone(&log.0);
        gst::log::remove_default_log_function();
        gst::log::set_active(true);
        gst::log::set_threshold_for_name("rs*", DebugLevel::Log);
        gst::log::add_log_function(move |category, level, _, _, _, object, message| {
            if let (true, Some(object)) = (category.name().starts_with("rs"), object) {
                let text = message.get().unwrap().to_string();
                lines
                    .lock()
                    .unwrap()
                    .push((object.to_string(), level, text));
            }
        });
        log
    }

    fn count(&self, element: &str, level: DebugLevel, words: &[&str]) -> usize {
        let lines = self.0.lock().unwrap();
        let matches = |(object, at, text): &&(String, DebugLevel, String)| {
            object.contains(element) && *at == level && words.iter().all(|it| text.contains(it))
        };
        lines.iter().filter(matches).count()
    }
}

case!(
    every_element_tells_its_caps_backend_and_frames,
    [NoGpu, TestDriver],
    {
        let log = Log::capture();
        let outcome = run(&format!(
            "filesrc location={} ! qtdemux ! h264parse ! nvh264dec name=decoder ! cudadownload name=down \
             ! video/x-raw ! cudaupload name=up ! cudaconvertscale name=converter ! video/x-raw,width=160,height=96 \
             ! cudadeinterlace name=deinterlacer mode=interlaced fields=top \
             ! videostitcher name=stitcher width=192 height=96 ! nvh264enc name=encoder ! appsink name=sink",
            BASELINE.path().display()
        ));
        let frames = outcome.samples.len();
        for name in [
            "decoder",
            "down",
            "up",
            "converter",
            "deinterlacer",
            "stitcher",
            "encoder",
        ] {
            let stats: gst::Structure = outcome.element(name).property("stats");
            let backend = format!("Chose backend={}: ", stats.get::<&str>("backend").unwrap());
            assert_ne!(log.count(name, DebugLevel::Debug, &[&backend]), 0, "{name}");
            let caps = ["Negotiated", "video/x-", "width=(int)"];
            assert_ne!(log.count(name, DebugLevel::Debug, &caps), 0, "{name}");
            assert_eq!(
                log.count(name, DebugLevel::Log, &["frame"]),
                frames,
                "{name}"
            );
            assert_eq!(
                log.count(name, DebugLevel::Debug, &["Dropping"]),
                0,
                "{name}"
            );
        }
    }
);

case!(
    a_decoder_tells_each_frame_that_it_drops,
    [NoGpu, TestDriver],
    {
        let log = Log::capture();
        let pipeline = launch(
            "videotestsrc num-buffers=20 ! video/x-raw,format=I420,width=160,height=64 \
         ! x264enc bframes=0 key-int-max=10 ! nvh264dec name=decoder ! appsink name=sink",
        );
        // Without the first key frame, the nine that follow it cannot be decoded.
        let input = &pipeline.by_name("decoder").unwrap().sink_pads()[0];
        let is_first = Mutex::new(true);
        input.add_probe(gst::PadProbeType::BUFFER, move |_, _| match std::mem::take(
            &mut *is_first.lock().unwrap(),
        ) {
            true => gst::PadProbeReturn::Handled,
            false => gst::PadProbeReturn::Ok,
        });
        let shown = run_pipeline(&pipeline).samples.len();
        assert!((10..19).contains(&shown), "{shown}");
        assert_eq!(
            log.count("decoder", DebugLevel::Debug, &["Dropping frame"]),
            19 - shown
        );
    }
);

case!(late_frames_are_logged_and_counted, [NoGpu], {
    let element = "cudaconvert qos=true";
    let log = Log::capture();
    let mut harness = gst_check::Harness::with_element(
        &gst::parse::launch(element).unwrap(),
        Some("sink"),
        Some("src"),
    );
    harness.set_src_caps_str("video/x-raw,format=NV12,width=64,height=64,framerate=25/1");
    for number in 0..5 {
        let mut buffer = gst::Buffer::from_mut_slice(vec![128; 64 * 96]);
        buffer
            .make_mut()
            .set_pts(gst::ClockTime::from_mseconds(40 * number));
        harness.push(buffer).unwrap();
        if number == 0 {
            let second = gst::ClockTime::SECOND;
            harness.push_upstream_event(gst::event::Qos::new(
                gst::QOSType::Underflow,
                2.0,
                1_000_000_000,
                second,
            ));
        }
    }
    let element = harness.element().unwrap();
    let dropped = element
        .property::<gst::Structure>("stats")
        .get::<u64>("dropped");
    let logged = log.count(&element.name(), DebugLevel::Debug, &["Dropping", "late"]);
    assert_eq!((dropped, logged), (Ok(4), 4));
});
