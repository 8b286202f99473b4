//! `nvh264enc backend=cuda` beside x264 `veryfast` in baseline profile.

mod footage;
mod quality;

use std::time::{Duration, Instant};

use footage::{CameraMove, Footage};
use gst::prelude::*;

use crate::harness::{
    Area, CUDA, Case, Clip, Measurement, Side, Target, Unit, launch, percentile, throughput,
    throughput_of,
};

inventory::submit!(Area(cases));

const GL: &str = "video/x-raw(memory:GLMemory)";
const SYSTEM: &str = "video/x-raw";

/// Both encoders at the presets that quality is judged at, with fixed GOPs.
fn encoder(side: Side, gop: u32, options: &str) -> String {
    let element = match side {
        Side::Ours => format!("nvh264enc backend=cuda gop-size={gop}"),
        Side::Peer => {
            format!("x264enc speed-preset=veryfast key-int-max={gop} option-string=scenecut=0")
        }
    };
    format!(
        "{element} {options} ! video/x-h264,stream-format=byte-stream,profile=constrained-baseline"
    )
}

fn at_bitrate(side: Side, kilobits: u32) -> String {
    encoder(side, 75, &format!("bitrate={kilobits}"))
}

/// x264 lowers the QP of I pictures by three, so ours is set to do the same.
fn at_qp(side: Side, gop: u32, qp: u32) -> String {
    let options = match side {
        Side::Ours => format!("rc-mode=constqp qp-const-p={qp} qp-const-i={}", qp - 3),
        Side::Peer => format!("pass=quant quantizer={qp} psy-tune=psnr"),
    };
    encoder(side, gop, &options)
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
                &at_bitrate(side, clip.kilobits_per_second),
            )
        };
        Case::new(format!("encode/transcode-{name}"), measure).against("x264")
    };
    let mut cases = vec![
        against_x264("240p", small).target(Target::AtLeast(2500.0)),
        against_x264("1080p", full)
            .target(Target::Ratio(3.0))
            .target(Target::Cores(2.0)),
        against_x264("2160p", ultra).target(Target::Ratio(3.0)),
        Case::new("encode/alone-1080p-bitrate", |side| {
            alone(side, &at_bitrate(side, 8000))
        })
        .against("x264"),
        Case::new("encode/alone-1080p-qp", |side| {
            alone(side, &at_qp(side, 75, 27))
        })
        .against("x264"),
        Case::new("encode/stitch-3840x1920", move |_| {
            stitch(Clip {
                frames: 300,
                ..full
            })
        })
        .target(Target::AtLeast(300.0)),
        Case::new("encode/latency-1080p-p99", |_| latency())
            .once()
            .target(Target::AtMost(5.0)),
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
                    &at_bitrate(Side::Ours, clip.kilobits_per_second),
                )
            };
            let case = Case::new(format!("encode/memory-{name}-{size}"), measure);
            cases.push(case.against("system memory").target(Target::Ratio(ratio)));
        }
    }
    cases.extend(quality::cases());
    cases
}

fn photo_pan() -> Footage {
    Footage::over_photo(footage::GOPRO, CameraMove::Pan)
}

/// The encoder's speed alone, on a pan over a photograph that is already in the memory that it reads.
fn alone(side: Side, encoder: &str) -> Measurement {
    const FRAMES: usize = 600;
    let footage = match side {
        Side::Ours => photo_pan().through(&format!("cudaupload ! {CUDA}")),
        Side::Peer => photo_pan(),
    };
    throughput_of(
        &footage.feeding(&format!("{encoder} ! fakesink"), FRAMES),
        FRAMES as u64,
    )
}

fn stitch(clip: Clip) -> Measurement {
    let cameras = format!("{} ! nvh264dec ! queue ! st. ", clip.source()).repeat(4);
    let encoder = at_bitrate(Side::Ours, 25000);
    throughput(
        &format!(
            "videostitcher name=st width=3840 height=1920 ! queue ! {encoder} ! fakesink {cameras}"
        ),
        clip.frames,
    )
}

/// From pushing a frame in pageable memory to holding its bytes, at 120 frames a second, IDRs included.
fn latency() -> Measurement {
    let footage = photo_pan();
    let encoder = encoder(Side::Ours, 75, "zerolatency=true rc-mode=cbr bitrate=8000");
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
    let coded = Footage::collect(&photo_pan().feeding(
        &format!("{} ! appsink name=sink", encoder(Side::Ours, 75, &options)),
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
