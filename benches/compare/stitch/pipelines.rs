//! Whole pipelines, from cameras in system memory to a sink in system memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use gst::prelude::*;
use gst::{ClockTime, PadProbeReturn, PadProbeType};
use gstnvcodec::testing::trace::CopyRoute;

use super::rigs::TestRig;
use crate::harness::{
    Measurement, Unit, check_elements, context, launch, percentile, throughput_of, wait_for,
};

const RATE: u64 = 60;
/// How many buffers each camera cycles through.
const BUFFERS: u64 = 4;

/// Where the cameras' buffers come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    /// The pool that the pipeline offers.
    Pooled,
    /// Ordinary memory, reused as a camera's driver reuses its buffers. The plugin may page-lock it.
    Recycled,
    /// Ordinary memory, new for each frame.
    Pageable,
}

pub fn throughput(
    test_rig: &TestRig,
    properties: &str,
    memory: Memory,
    frames: u64,
) -> Measurement {
    let pipeline = stitcher(test_rig, properties, memory, frames, false);
    let measurement = throughput_of(&pipeline, frames);
    let stats: gst::Structure = pipeline.by_name("st").unwrap().property("stats");
    let megabytes =
        |route: CopyRoute| stats.get(route.name()).unwrap_or(0u64) as f64 / 1e6 / frames as f64;
    let routes = [
        CopyRoute::HostToDevicePinned,
        CopyRoute::HostToDeviceStaged,
        CopyRoute::DeviceToHostPinned,
        CopyRoute::DeviceToHostStaged,
    ];
    let sent = test_rig.poses.len() as f64 * 2.0 * f64::from(test_rig.size.element_product()) / 1e6;
    match routes.map(megabytes) {
        [0.0, 0.0, ..] => measurement,
        [pinned, staged, ..] if pinned + staged < 0.99 * sent => {
            panic!("not every frame was uploaded: {stats}")
        }
        [pinned, staged, out, staged_out] => measurement.with_note(format!(
            "per frame, {pinned:.1} MB in pinned, {staged:.1} MB in staged and {:.1} MB out",
            out + staged_out
        )),
    }
}

/// Upstream's compositor puts the cameras side by side. It refuses UYVY, so it gets NV12, which is smaller.
pub fn compositor(test_rig: &TestRig, frames: u64) -> Measurement {
    let cell = test_rig.canvas / 2;
    let mut description = "cudacompositor name=st".to_owned();
    for pad in 0..4 {
        let (x, y) = (pad % 2 * cell.x, pad / 2 * cell.y);
        description += &format!(
            " sink_{pad}::xpos={x} sink_{pad}::ypos={y} sink_{pad}::width={} sink_{pad}::height={}",
            cell.x, cell.y
        );
    }
    description += " ! video/x-raw(memory:CUDAMemory),format=I420 ! cudadownload";
    let pipeline = assemble(test_rig, &description, "format=NV12 ! cudaupload", false);
    repeat_cameras(&pipeline, Memory::Pooled, frames);
    throughput_of(&pipeline, frames)
}

/// The virtual camera turns on every frame.
pub fn moving(test_rig: &TestRig, view: &str) -> Measurement {
    const FRAMES: u64 = 1000;
    let pipeline = stitcher(
        test_rig,
        &format!("blend=multiband {view}"),
        Memory::Pooled,
        FRAMES,
        false,
    );
    let element = pipeline.by_name("st").unwrap();
    element.src_pads()[0].add_probe(PadProbeType::BUFFER, |pad, _| {
        let element = pad.parent_element().unwrap();
        element.set_property("yaw", (element.property::<f64>("yaw") + 0.7) % 360.0);
        PadProbeReturn::Ok
    });
    throughput_of(&pipeline, FRAMES)
}

/// From the last of a frame's inputs reaching the stitcher to the output reaching the sink.
pub fn latency(test_rig: &TestRig, properties: &str, memory: Memory) -> Measurement {
    const WARM_UP: u64 = RATE;
    const FRAMES: u64 = WARM_UP + 2 * RATE;
    let pipeline = stitcher(test_rig, properties, memory, FRAMES, true);
    let latest = |pads: Vec<gst::Pad>| {
        let times = Arc::new(Mutex::new(HashMap::new()));
        for pad in pads {
            let times = times.clone();
            pad.add_probe(PadProbeType::BUFFER, move |_, info| {
                let seconds = info.buffer().unwrap().pts().unwrap().seconds_f64();
                times
                    .lock()
                    .unwrap()
                    .insert((seconds * RATE as f64).round() as u64, Instant::now());
                PadProbeReturn::Ok
            });
        }
        times
    };
    let [arrivals, departures] =
        ["st", "sink"].map(|name| latest(pipeline.by_name(name).unwrap().sink_pads()));
    play_until(&pipeline, gst::MessageType::Eos);
    let (arrivals, departures) = (arrivals.lock().unwrap(), departures.lock().unwrap());
    // A frame that left at its deadline, before a late camera came, has no such delay.
    let delay = |frame| {
        departures
            .get(&frame)?
            .checked_duration_since(*arrivals.get(&frame)?)
    };
    let mut delays: Vec<_> = (WARM_UP..FRAMES)
        .filter_map(delay)
        .map(|delay| delay.as_secs_f64() * 1e3)
        .collect();
    let (timed, sent) = (delays.len() as u64, FRAMES - WARM_UP);
    assert!(
        timed * 10 >= sent * 9,
        "only {timed} of {sent} frames had all their inputs"
    );
    let note = format!(
        "median {:.2} ms, {timed} of {sent} frames",
        percentile(&mut delays, 50.0)
    );
    Measurement::new(percentile(&mut delays, 99.0), Unit::Milliseconds).with_note(note)
}

/// From naming the project to the first frame at the sink, in a process that already has a CUDA context.
pub fn first_frame(test_rig: &TestRig) -> Measurement {
    context();
    let start = Instant::now();
    let pipeline = stitcher(
        test_rig,
        "blend=multiband exposure=auto",
        Memory::Pooled,
        1,
        false,
    );
    let end = play_until(&pipeline, gst::MessageType::AsyncDone);
    Measurement::new((end - start).as_secs_f64() * 1e3, Unit::Milliseconds)
        .with_note("without making the CUDA context")
}

/// Returns the time at which the message came, and stops the pipeline.
fn play_until(pipeline: &gst::Pipeline, wanted: gst::MessageType) -> Instant {
    // A failure arrives on the bus, with its reason.
    pipeline.set_state(gst::State::Playing).ok();
    wait_for(pipeline, wanted);
    let end = Instant::now();
    check_elements(pipeline);
    pipeline.set_state(gst::State::Null).unwrap();
    end
}

fn stitcher(
    test_rig: &TestRig,
    properties: &str,
    memory: Memory,
    frames: u64,
    live: bool,
) -> gst::Pipeline {
    let description = format!(
        "videostitcher name=st pts={} {properties}",
        test_rig.project().display()
    );
    let pipeline = assemble(test_rig, &description, "format=UYVY", live);
    repeat_cameras(&pipeline, memory, frames);
    pipeline
}

fn assemble(test_rig: &TestRig, middle: &str, input: &str, live: bool) -> gst::Pipeline {
    let mut description =
        format!("{middle} ! video/x-raw,format=I420 ! fakesink name=sink sync=false");
    for pad in 0..test_rig.poses.len() {
        description += &format!(
            " videotestsrc num-buffers={BUFFERS} is-live={live} ! video/x-raw,width={},height={},framerate={RATE}/1,{input} ! st.sink_{pad}",
            test_rig.size.x, test_rig.size.y
        );
    }
    launch(&description)
}

/// Painting a frame costs more than stitching it, so each source paints a few, which are then sent in turn.
fn repeat_cameras(pipeline: &gst::Pipeline, memory: Memory, frames: u64) {
    for source in pipeline.iterate_sources().into_iter().flatten() {
        let painted = Mutex::new(Vec::new());
        source.src_pads()[0].add_probe(PadProbeType::BUFFER, move |pad, info| {
            let (buffer, mut painted) = (info.buffer().unwrap(), painted.lock().unwrap());
            painted.push(match memory {
                Memory::Pooled => buffer.clone(),
                _ => ordinary_copy(buffer),
            });
            if painted.len() as u64 == BUFFERS.min(frames) {
                send(pad, &painted, memory, frames);
            }
            PadProbeReturn::Drop
        });
    }
}

fn ordinary_copy(buffer: &gst::Buffer) -> gst::Buffer {
    gst::Buffer::from_mut_slice(buffer.map_readable().unwrap().to_vec())
}

fn send(pad: &gst::Pad, buffers: &[gst::Buffer], memory: Memory, frames: u64) {
    let (source, peer) = (pad.parent_element().unwrap(), pad.peer().unwrap());
    let time = |frame: u64| ClockTime::SECOND * frame / RATE;
    for (frame, buffer) in (0..frames).zip(buffers.iter().cycle()) {
        let mut buffer = match memory {
            Memory::Pageable => ordinary_copy(buffer),
            _ => buffer.copy(),
        };
        buffer.make_mut().set_pts(time(frame));
        buffer
            .make_mut()
            .set_duration(time(frame + 1) - time(frame));
        if source.property("is-live") {
            let due = source.base_time().unwrap() + time(frame);
            // A camera that is late sends at once.
            source
                .clock()
                .unwrap()
                .new_single_shot_id(due)
                .wait()
                .0
                .ok();
        }
        if peer.chain(buffer).is_err() {
            return;
        }
    }
}
