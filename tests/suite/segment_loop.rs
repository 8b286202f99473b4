//! Looping a segment, as players do: each SEGMENT_DONE message is answered with a non-flushing seek.

use std::sync::mpsc;
use std::time::Duration;

use gst::prelude::*;
use gst::{ClockTime, MessageType, SeekFlags, SeekType, State};

use crate::case;
use crate::decoder::ffmpeg::NO_B_FRAMES;
use crate::support::{CUDA, launch};

fn seek(pipeline: &gst::Pipeline, flags: SeekFlags, stop: ClockTime) {
    let (pipeline, (done, returned)) = (pipeline.clone(), mpsc::channel());
    let start = Some(ClockTime::ZERO);
    std::thread::spawn(move || {
        done.send(pipeline.seek(1.0, flags, SeekType::Set, start, SeekType::Set, Some(stop)))
    });
    returned
        .recv_timeout(Duration::from_secs(20))
        .expect("the seek returns")
        .unwrap();
}

fn await_message(pipeline: &gst::Pipeline, kind: MessageType) {
    let message = pipeline
        .bus()
        .unwrap()
        .timed_pop_filtered(20.seconds(), &[kind, MessageType::Error]);
    assert_eq!(
        message.as_ref().map(|message| message.type_()),
        Some(kind),
        "{message:?}"
    );
}

/// The segment is short enough for the elements to take all of it in while the sink is paused.
fn loop_while_paused(chain: &str, frames: u64) {
    let pipeline = launch(&format!(
        "{chain} ! appsink name=sink sync=false wait-on-eos=false"
    ));
    let sink: gst_app::AppSink = pipeline.by_name("sink").and_downcast().unwrap();
    pipeline.set_state(State::Paused).unwrap();
    await_message(&pipeline, MessageType::AsyncDone);
    let frame = sink
        .pull_preroll()
        .unwrap()
        .buffer()
        .unwrap()
        .duration()
        .unwrap();
    seek(
        &pipeline,
        SeekFlags::FLUSH | SeekFlags::SEGMENT,
        frame * frames,
    );
    await_message(&pipeline, MessageType::SegmentDone);
    seek(&pipeline, SeekFlags::empty(), frame * frames);

    pipeline.set_state(State::Playing).unwrap();
    let running_time = |sample: gst::Sample| {
        let segment = sample
            .segment()
            .unwrap()
            .downcast_ref::<ClockTime>()
            .unwrap();
        segment
            .to_running_time(sample.buffer().unwrap().pts())
            .unwrap()
    };
    let times = std::iter::from_fn(|| sink.pull_sample().ok()).map(running_time);
    assert_eq!(
        Vec::from_iter(times),
        Vec::from_iter((0..2 * frames).map(|index| frame * index)),
        "{chain}"
    );
    pipeline.set_state(State::Null).unwrap();
}

case!(
    the_seek_does_not_wait_for_a_decoders_frames,
    [NoGpu, TestDriver, Gpu],
    {
        let file = format!(
            "filesrc location={} ! qtdemux ! h264parse",
            NO_B_FRAMES.path().display()
        );
        loop_while_paused(&format!("{file} ! nvh264dec"), 7);
        loop_while_paused(&format!("{file} ! nvh264dec ! nvh264enc"), 10);
    }
);

case!(the_seek_does_not_wait_for_a_filters_frames, [TestDriver], {
    loop_while_paused(
        &format!("videotestsrc ! video/x-raw,framerate=25/1 ! cudaupload ! {CUDA} ! cudadownload"),
        4,
    );
});
