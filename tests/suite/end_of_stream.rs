//! How elements that queue frames end their streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gst::prelude::*;

use crate::case;
use crate::support::{CUDA, launch, run, run_pipeline};

/// `source` ends in an element named `last`. The sink answers EOS to its third buffer.
pub fn assert_stops_with_its_sink(source: &str) {
    let pipeline = launch(&format!("{source} ! video/x-raw ! fakesink num-buffers=3"));
    let pushes = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&pushes);
    let last = pipeline.by_name("last").unwrap();
    last.src_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        counter.fetch_add(1, Ordering::Relaxed);
        gst::PadProbeReturn::Ok
    });
    assert_eq!(run_pipeline(&pipeline).error(), None);
    assert_eq!(pushes.load(Ordering::Relaxed), 3);
}

case!(a_filter_drops_its_queue, [TestDriver, Gpu], {
    assert_stops_with_its_sink(
        "videotestsrc num-buffers=40 ! video/x-raw,format=NV12,width=64,height=64 ! cudaupload ! video/x-raw(memory:CUDAMemory) ! cudadownload name=last",
    );
});

case!(a_stitch_that_nothing_takes_is_an_error, [TestDriver], {
    let pipeline = launch(
        "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=64,height=64 ! videostitcher width=128 height=64",
    );
    let error = run_pipeline(&pipeline).error().unwrap();
    assert!(error.contains("linked"), "{error}");
});

case!(
    a_codecs_refused_last_frame_is_an_error,
    [NoGpu, TestDriver],
    {
        let source = "videotestsrc num-buffers=1 ! video/x-raw,format=I420,width=64,height=64";
        for codec in ["nvh264enc", "x264enc ! nvh264dec ! video/x-raw"] {
            let pipeline = launch(&format!(
                "{source} ! {codec} ! fakesink name=end async=false"
            ));
            let end = pipeline.by_name("end").unwrap();
            end.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, |_, info| {
                info.flow_res = Err(gst::FlowError::NotNegotiated);
                gst::PadProbeReturn::Handled
            });
            assert!(run_pipeline(&pipeline).error().is_some(), "{codec}");
        }
    }
);

case!(
    an_element_on_a_loose_branch_is_no_error,
    [NoGpu, TestDriver],
    {
        for branch in ["nvh264enc", &format!("cudaupload ! {CUDA} ! cudadownload")] {
            let pipeline = launch(&format!(
                "videotestsrc num-buffers=60 ! video/x-raw,format=NV12,width=64,height=64,framerate=60/1 ! tee name=t \
             t. ! queue max-size-buffers=0 ! identity sync=true ! fakesink t. ! {branch}",
            ));
            assert_eq!(run_pipeline(&pipeline).error(), None, "{branch}");
        }
    }
);

case!(
    a_filters_position_is_the_end_of_its_last_frame,
    [NoGpu, TestDriver],
    {
        for (filter, tail) in [
            ("videoconvert", "video/x-raw,format=RGBA"),
            ("cudaconvert", "video/x-raw,format=RGBA"),
            ("cudaconvert", "video/x-raw,format=NV12"),
            ("cudaupload", CUDA),
        ] {
            let outcome = run(&format!(
                "videotestsrc num-buffers=10 ! video/x-raw,format=NV12,width=64,height=64,framerate=25/1 \
             ! {filter} name=filter ! {tail} ! fakesink"
            ));
            let position = outcome.element("filter").src_pads()[0].query_position();
            assert_eq!(position, Some(10 * FRAME), "{filter}");
        }
    }
);

const SEGMENT_FRAMES: u64 = 6;
const FRAME: gst::ClockTime = gst::ClockTime::from_mseconds(40);

/// Pushes two segments of what `source` makes through `chain`. Downstream answers EOS to the first
/// segment's frames from number `refused` on. Gives the frames that come out for the second segment.
fn after_a_refused_segment(source: &str, chain: &str, refused: u64) -> Vec<gst::Sample> {
    let input = run(&format!(
        "videotestsrc num-buffers={} pattern=ball ! video/x-raw,format=NV12,width=64,height=64,framerate=25/1 \
         ! {source} ! appsink name=sink",
        2 * SEGMENT_FRAMES
    ));
    let mut harness = gst_check::Harness::new_parse(&format!("{chain} ! identity"));
    // A live decoder pushes on this thread, so its answer to each buffer does not depend on timing.
    harness.set_live(true);
    harness.set_src_caps(input.samples[0].caps_owned().unwrap());
    // Encoders shift their times by whole hours.
    let hour = gst::ClockTime::from_seconds(3600);
    let number = move |buffer: &gst::BufferRef| buffer.pts().unwrap() % hour / FRAME;
    let sink = harness.sinkpad().unwrap();
    sink.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        if !(refused..SEGMENT_FRAMES).contains(&number(info.buffer().unwrap())) {
            return gst::PadProbeReturn::Ok;
        }
        info.flow_res = Err(gst::FlowError::Eos);
        gst::PadProbeReturn::Handled
    });
    let mut buffers = input.samples.iter().map(|sample| {
        let mut buffer = sample.buffer().unwrap().copy();
        let pts = buffer.pts().unwrap() % hour;
        buffer.make_mut().set_pts(pts);
        buffer.make_mut().set_dts(None);
        buffer
    });
    for buffer in buffers.by_ref().take(SEGMENT_FRAMES as usize) {
        // The result may be EOS or not, depending on how far the output thread has come.
        let _ = harness.push(buffer);
    }
    let mut segment = gst::FormattedSegment::<gst::ClockTime>::new();
    segment.set_time(hour);
    assert!(harness.push_event(gst::event::Segment::new(&segment)));
    for buffer in buffers {
        assert_eq!(harness.push(buffer), Ok(gst::FlowSuccess::Ok), "{chain}");
    }
    assert!(harness.push_event(gst::event::Eos::new()));
    let caps = sink.current_caps().unwrap();
    let output = std::iter::from_fn(|| harness.try_pull());
    let second = output.filter(|buffer| number(buffer) >= SEGMENT_FRAMES);
    let samples: Vec<_> = second
        .map(|buffer| gst::Sample::builder().buffer(&buffer).caps(&caps).build())
        .collect();
    assert_eq!(samples.len() as u64, SEGMENT_FRAMES, "{chain}");
    samples
}

case!(a_filter_forgets_eos_at_a_new_segment, [TestDriver, Gpu], {
    for chain in [
        format!("cudaupload ! {CUDA} ! cudadownload ! video/x-raw"),
        "cudaconvertscale ! video/x-raw,format=RGBA,width=32,height=32".into(),
    ] {
        after_a_refused_segment("identity", &chain, SEGMENT_FRAMES - 1);
    }
});

case!(
    a_decoder_forgets_eos_at_a_new_segment,
    [NoGpu, TestDriver],
    {
        // With B-frames, the first segment's last frames come out during the second.
        let source = format!("x264enc bframes=2 b-adapt=false key-int-max={SEGMENT_FRAMES}");
        after_a_refused_segment(&source, "nvh264dec ! video/x-raw", SEGMENT_FRAMES - 1);
    }
);

case!(
    an_encoder_forgets_eos_at_a_new_segment,
    [NoGpu, TestDriver],
    {
        let encode = |settings, refused| {
            let chain = format!(
                "nvh264enc gop-size=100 {settings} ! video/x-h264,stream-format=byte-stream"
            );
            after_a_refused_segment("identity", &chain, refused)
        };
        // Packets of the first segment were lost, so the second must not refer to them. With B-frames,
        // the refused frames are still in the encoder when the second segment comes.
        for settings in ["zerolatency=true", "bframes=3"] {
            let first = &encode(settings, SEGMENT_FRAMES - 1)[0];
            let flags = first.buffer().unwrap().flags();
            assert!(!flags.contains(gst::BufferFlags::DELTA_UNIT), "{settings}");
        }
    }
);

case!(
    b_frames_keep_their_times_across_segments,
    [NoGpu, TestDriver],
    {
        let clip = "videotestsrc num-buffers=6 ! video/x-raw,format=NV12,width=160,height=64,framerate=25/1";
        let outcome = run(&format!(
            "concat name=c ! nvh264enc bframes=3 ! appsink name=sink {clip} ! c. {clip} ! c."
        ));
        let running_time = |sample: &gst::Sample| {
            let segment = sample
                .segment()
                .unwrap()
                .downcast_ref::<gst::ClockTime>()
                .unwrap();
            segment
                .to_running_time(sample.buffer().unwrap().pts())
                .unwrap()
                / FRAME
        };
        let mut frames = Vec::from_iter(outcome.samples.iter().map(running_time));
        frames.sort();
        assert_eq!(frames, Vec::from_iter(0..12));
    }
);
