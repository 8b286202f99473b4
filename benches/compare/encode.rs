//! `nvh264enc backend=cuda` beside x264.

mod curve;
mod footage;
mod quality;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use footage::Footage;
use gst::prelude::*;

use crate::harness::{
    Area, CUDA, Case, Clip, Measurement, Side, Target, Unit, launch, memory_gauge, percentile,
    throughput, throughput_of,
};

inventory::submit!(Area(cases));

const GL: &str = "video/x-raw(memory:GLMemory)";
const SYSTEM: &str = "video/x-raw";

const FOR_FILES: &str = "bframes=3 b-adapt=true rc-lookahead=32 temporal-aq=true";
const BASELINE: &str = "constrained-baseline";

fn ours(gop: u32, options: &str, profile: &str) -> String {
    format!(
        "nvh264enc backend=cuda gop-size={gop} {options} ! video/x-h264,stream-format=byte-stream,profile={profile}"
    )
}

fn x264(gop: u32, options: &str, profile: &str) -> String {
    format!(
        "x264enc key-int-max={gop} {options} ! video/x-h264,stream-format=byte-stream,profile={profile}"
    )
}

/// Ours with its default settings, or x264 `veryfast`.
fn at_bitrate(side: Side, kilobits: u32, profile: &str) -> String {
    match side {
        Side::Ours => ours(75, &format!("bitrate={kilobits}"), profile),
        Side::Peer => x264(
            75,
            &format!("speed-preset=veryfast bitrate={kilobits}"),
            profile,
        ),
    }
}

fn transcode(clip: Clip, memory: &str, encoder: &str) -> Measurement {
    let source = clip.source();
    throughput(
        &format!("{source} ! nvh264dec ! {memory} ! queue ! {encoder} ! fakesink"),
        clip.frames,
    )
}

fn memory_for(side: Side) -> &'static str {
    if side == Side::Ours { CUDA } else { SYSTEM }
}

fn cases() -> Vec<Case> {
    let (small, full, ultra) = (
        Clip::new(320, 240, 3000),
        Clip::new(1920, 1080, 1800),
        Clip::new(3840, 2160, 600),
    );
    let against_x264 = |name: &str, clip: Clip| {
        let measure = move |side| {
            transcode(
                clip,
                memory_for(side),
                &at_bitrate(side, clip.kilobits_per_second, "high"),
            )
        };
        Case::new(format!("encode/transcode-{name}"), measure).against("x264")
    };
    let mut cases = vec![
        against_x264("240p", small).target(Target::AtLeast(2500.0)),
        against_x264("1080p", full)
            .target(Target::AtLeast(1500.0))
            .target(Target::Ratio(3.0))
            .target(Target::Cores(2.0)),
        Case::new("encode/transcode-street", |_| {
            const FRAMES: usize = 960;
            let recorder = x264(
                30,
                "speed-preset=veryfast pass=qual quantizer=23 vbv-buf-capacity=0",
                "high",
            );
            let street = Footage::from_clip("street.mp4")
                .feeding(&format!("{recorder} ! appsink name=sink"), FRAMES);
            let rest = format!(
                "h264parse ! nvh264dec ! {CUDA} ! queue ! {} ! fakesink",
                ours(75, "", "high")
            );
            throughput_of(&Footage::collect(&street).replaying(&rest), FRAMES as u64)
        })
        .target(Target::AtLeast(1500.0))
        .target(Target::Cores(2.0)),
        against_x264("2160p", ultra).target(Target::Ratio(3.0)),
        Case::new("encode/baseline-1080p", |side| {
            speed(
                &Footage::photo_pan(),
                side,
                &at_bitrate(side, 8000, BASELINE),
            )
        })
        .against("x264")
        .target(Target::AtLeast(2100.0)),
        Case::new("encode/stitch-3840x1920", move |_| stitch(full, 3840))
            .target(Target::AtLeast(300.0)),
        Case::new("encode/stitch-5760x2880", move |_| stitch(full, 5760))
            .target(Target::AtLeast(150.0)),
        Case::new("encode/latency-1080p-p99", |_| latency())
            .once()
            .target(Target::AtMost(4.0)),
        Case::new("encode/peak-gpu-memory", |side| {
            peak_memory(if side == Side::Ours { 3000 } else { 300 })
        })
        .against("a tenth of the frames")
        .once()
        .target(Target::AtMost(1000.0))
        .target(Target::Ratio(0.99)),
        Case::new("encode/cbr-error", |_| constant_rate(30))
            .once()
            .target(Target::AtMost(3.0)),
        Case::new("encode/cbr-error-one-frame-vbv", |_| constant_rate(1))
            .once()
            .target(Target::AtMost(3.0)),
    ];
    for (size, clip) in [("240p", small), ("2160p", ultra)] {
        for (name, memory, ratio) in [("gl", GL, 0.8), ("cuda", CUDA, 1.0)] {
            let measure = move |side| {
                let memory = if side == Side::Ours { memory } else { SYSTEM };
                transcode(
                    clip,
                    memory,
                    &at_bitrate(Side::Ours, clip.kilobits_per_second, "high"),
                )
            };
            let case = Case::new(format!("encode/memory-{name}-{size}"), measure);
            cases.push(case.against("system memory").target(Target::Ratio(ratio)));
        }
    }
    cases.extend(quality::cases());
    cases
}

/// The encoder's speed alone, on footage that is already in the memory that it reads.
fn speed(footage: &Footage, side: Side, encoder: &str) -> Measurement {
    // Ours needs more frames to be timed as precisely.
    let (footage, frames) = match side {
        Side::Ours => (footage.on_gpu(), 960),
        Side::Peer => (footage.clone(), 240),
    };
    throughput_of(
        &footage.feeding(&format!("{encoder} ! fakesink"), frames),
        frames as u64,
    )
}

/// Of the encoder with the settings for files, over this many 1080p frames.
fn peak_memory(frames: usize) -> Measurement {
    let footage = Footage::from_clip("street.mp4").on_gpu();
    let (taken, peak) = (memory_gauge(), Arc::new(Mutex::new(0.0f64)));
    let encoder = ours(
        75,
        &format!("rc-mode=vbr const-quality=22 {FOR_FILES}"),
        "high",
    );
    let pipeline = footage.feeding(&format!("{encoder} ! fakesink name=sink"), frames);
    let (seen, pad) = (
        peak.clone(),
        pipeline
            .by_name("sink")
            .unwrap()
            .static_pad("sink")
            .unwrap(),
    );
    pad.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        let mut peak = seen.lock().unwrap();
        *peak = peak.max(taken());
        gst::PadProbeReturn::Ok
    });
    throughput_of(&pipeline, frames as u64);
    let megabytes = *peak.lock().unwrap();
    Measurement::new(megabytes, Unit::Megabytes)
}

fn stitch(clip: Clip, width: u32) -> Measurement {
    let (clip, height) = (
        Clip {
            frames: 300,
            ..clip
        },
        width / 2,
    );
    let cameras = format!("{} ! nvh264dec ! queue ! st. ", clip.source()).repeat(4);
    let encoder = at_bitrate(Side::Ours, 25000, "high");
    throughput(
        &format!(
            "videostitcher name=st width={width} height={height} ! queue ! {encoder} ! fakesink {cameras}"
        ),
        clip.frames,
    )
}

/// From pushing a frame in pageable memory to holding its bytes, at 120 frames a second, IDRs included.
fn latency() -> Measurement {
    let footage = Footage::photo_pan();
    let encoder = ours(75, "zerolatency=true rc-mode=cbr bitrate=8000", "high");
    let pipeline = launch(&format!(
        "appsrc name=source format=time ! {encoder} ! appsink name=sink sync=false"
    ));
    let (source, sink) = (footage.source_in(&pipeline), footage::sink_in(&pipeline));
    pipeline.set_state(gst::State::Playing).unwrap();
    let time = |frame| {
        let start = Instant::now();
        source.push_buffer(footage.frame(frame)).unwrap();
        sink.pull_sample().unwrap();
        let taken = start.elapsed();
        std::thread::sleep((Duration::from_secs(1) / 120).saturating_sub(taken));
        taken.as_secs_f64() * 1e3
    };
    // The first frame opens the encoder.
    let mut times: Vec<_> = (0..=300).map(time).skip(1).collect();
    pipeline.set_state(gst::State::Null).unwrap();
    let note = format!(
        "median {:.2} ms, worst {:.2} ms",
        percentile(&mut times, 50.0),
        percentile(&mut times, 100.0)
    );
    Measurement::new(percentile(&mut times, 99.0), Unit::Milliseconds).with_note(note)
}

/// The bitrate's error over ten seconds. It fails if a picture underflows the VBV.
fn constant_rate(vbv_frames: usize) -> Measurement {
    const KILOBITS: usize = 6000;
    let options = format!(
        "rc-mode=cbr bitrate={KILOBITS} vbv-buffer-size={}",
        KILOBITS / 30 * vbv_frames
    );
    let coded = Footage::collect(&Footage::photo_pan().feeding(
        &format!("{} ! appsink name=sink", ours(75, &options, "high")),
        300,
    ));
    let inflow = KILOBITS * 128 / 30;
    let (mut fullness, mut total, mut filler) = (inflow * vbv_frames, 0, 0);
    for (frame, buffer) in coded.buffers.iter().enumerate() {
        let bytes = buffer.map_readable().unwrap();
        assert!(
            bytes.len() <= fullness,
            "frame {frame} overdraws the buffer"
        );
        fullness = (fullness - bytes.len() + inflow).min(inflow * vbv_frames);
        total += bytes.len();
        filler += memchr::memmem::find(&bytes, &[0, 0, 1, 12]).map_or(0, |at| bytes.len() - at);
    }
    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    let note = format!(
        "no underflow; {:.1}% of the stream is filler",
        percent(filler, total)
    );
    Measurement::new((percent(total, 300 * inflow) - 100.0).abs(), Unit::Percent).with_note(note)
}
