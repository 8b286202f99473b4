//! Decoding files and live streams.

mod footage;
mod live;

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use gst::prelude::*;

use self::footage::{Coding, GOP_30, GOP_250, H265, MINUTE, OPEN_GOP, TEN_SECONDS, VP9};
use crate::harness::*;

inventory::submit!(Area(cases));

const SYSTEM: &str = "video/x-raw";
const GL: &str =
    "video/x-raw(memory:GLMemory) ! glcolorconvert ! video/x-raw(memory:GLMemory),format=RGBA";

fn cases() -> Vec<Case> {
    let make_footage = |_| milliseconds(footage::encode_all);
    let mut cases = vec![Case::new("decode/encoding-the-footage", make_footage).once()];
    cases.extend(real_footage());
    cases.extend(test_pictures());
    cases.extend([
        Case::new("decode/live-p99", live::latency)
            .against_upstream()
            .once()
            .target(Target::Ratio(1.0)),
        Case::new("decode/live-64-streams", |side| {
            live::many_streams(side, "")
        })
        .against_upstream()
        .once()
        .target(Target::Ratio(1.0))
        .target(Target::CpuRatio(1.0)),
        // Upstream 1.28 holds one frame back, and so never waits for the engine.
        Case::new("decode/live-64-streams-one-held", |side| {
            live::many_streams(side, "max-display-delay=1")
        })
        .once(),
    ]);
    cases
}

fn real_footage() -> Vec<Case> {
    let mut cases = Vec::new();
    for (coding, ratio) in [
        (GOP_30, 5.0),
        (GOP_250, 4.0),
        (OPEN_GOP, 4.5),
        (H265, 3.5),
        (VP9, 3.5),
    ] {
        cases.push(minute(coding.name, coding, CUDA).target(Target::Ratio(ratio)));
        cases.push(whole_process("minute", coding, MINUTE));
    }
    let ten_seconds = |coding: Coding, decoder: &str, output, files| {
        decode(
            &coding.source(TEN_SECONDS),
            decoder,
            output,
            TEN_SECONDS,
            files,
        )
    };
    let seven_files = |name: &str, output: &'static str, ratio| {
        let measure = move |side| ten_seconds(GOP_30, &cold("nvh264dec", side, ""), output, 7);
        Case::new(format!("decode/{name}"), measure)
            .against_upstream()
            .target(Target::Ratio(ratio))
    };
    cases.extend([
        whole_process("ten-seconds", GOP_30, TEN_SECONDS),
        whole_process("ten-seconds", GOP_250, TEN_SECONDS),
        // `identity` hides from the decoder that the sink is fast, so it has to measure that.
        minute(
            "measured",
            GOP_30,
            "video/x-raw(memory:CUDAMemory) ! identity",
        ),
        minute("to-system", GOP_30, SYSTEM)
            .target(Target::Ratio(4.0))
            .target(Target::CpuRatio(1.0)),
        Case::new("decode/ten-seconds-cold", move |side| {
            ten_seconds(GOP_30, &cold("nvh264dec", side, ""), CUDA, 1)
        })
        .against_upstream(),
        Case::new("decode/ten-seconds-again", move |side| {
            if side == Side::Ours {
                // The first clip opens the sessions that pay for themselves, and the second the others.
                (0..2).for_each(|_| drop(ten_seconds(GOP_30, "nvh264dec", CUDA, 1)));
            }
            ten_seconds(GOP_30, "nvh264dec", CUDA, 1)
        })
        .against_upstream()
        .target(Target::Ratio(4.5)),
        Case::new("decode/eight-frames", eight_frames).against("every frame"),
        Case::new("decode/one-engine", move |side| {
            ten_seconds(GOP_30, &cold("nvh264dec", side, "max-engines=1"), CUDA, 1)
        })
        .against_upstream()
        .target(Target::Ratio(0.97)),
        seven_files("seven-files", CUDA, 0.97),
        seven_files("seven-files-to-system", SYSTEM, 2.3).target(Target::CpuRatio(1.0)),
        Case::new("decode/peak-gpu-memory", |side| {
            peak_memory(if side == Side::Ours { 12000 } else { 1200 })
        })
        .against("a tenth of the file")
        .once()
        .target(Target::Ratio(0.9)),
    ]);
    cases
}

/// For the sizes of which there is no real footage.
fn test_pictures() -> Vec<Case> {
    let decode_clip = |clip: Clip, side, output: &str| {
        decode(
            &clip.source(),
            &cold("nvh264dec", side, ""),
            output,
            clip.frames,
            1,
        )
    };
    // Upstream runs at one rate from its first frame on, so it gets the first tenth of the file.
    let long_file = |name: &str, clip: Clip, output: &'static str, ratio| {
        let start = Clip {
            frames: (clip.frames / 10).next_multiple_of(clip.gop),
            ..clip
        };
        let measure =
            move |side| decode_clip(if side == Side::Ours { clip } else { start }, side, output);
        Case::new(format!("decode/{name}"), measure)
            .against_upstream()
            .target(Target::Ratio(ratio))
    };
    let mut cases = vec![
        long_file("2160p", Clip::new(3840, 2160, 1800), CUDA, 5.0),
        long_file("240p-to-gl", Clip::new(320, 240, 9000), GL, 2.5).target(Target::CpuRatio(1.0)),
    ];
    let sizes = [
        (320, 240, 3000),
        (1280, 720, 1500),
        (1920, 1080, 900),
        (3840, 2160, 300),
    ];
    cases.extend(sizes.map(|(width, height, frames)| {
        Case::new(format!("decode/gl-or-glupload-{height}p"), move |side| {
            let upload = format!("{SYSTEM} ! glupload ! {GL}");
            decode_clip(
                Clip::new(width, height, frames),
                Side::Ours,
                if side == Side::Ours { GL } else { &upload },
            )
        })
        .against("system + glupload")
        .target(Target::Ratio(0.97))
    }));
    cases
}

/// A decoder that takes no session from an earlier run. Only ours gets the `properties`.
fn cold(decoder: &str, side: Side, properties: &str) -> String {
    match side {
        Side::Ours => format!("{decoder} idle-session-time=0 {properties}"),
        Side::Peer => decoder.into(),
    }
}

/// Upstream runs at one rate from its first frame on, so it gets the first ten seconds. Ours gets the whole
/// minute, and pays for opening its sessions.
fn minute(name: &str, coding: Coding, output: &'static str) -> Case {
    let measure = move |side| {
        let frames = if side == Side::Ours {
            MINUTE
        } else {
            TEN_SECONDS
        };
        let decoder = cold(&format!("nv{}dec", coding.codec), side, "");
        decode(&coding.source(frames), &decoder, output, frames, 1)
    };
    Case::new(format!("decode/minute-{name}"), measure).against_upstream()
}

/// gst-launch from its start to its exit, with default settings. Upstream's plugin loads beside ours then, and
/// takes much longer for that in 1.22.
fn whole_process(length: &str, coding: Coding, frames: u64) -> Case {
    let measure = move |side| {
        let run = |program: &str, argument: &str| {
            let output = Command::new(program)
                .args(argument.split(' '))
                .env_remove("GST_NVCODEC_UPSTREAM")
                .env(
                    "GST_REGISTRY",
                    cache().join(format!("registry-process-{side:?}.bin")),
                )
                .output()
                .unwrap();
            let text =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(
                output.status.success() && !text.contains("WARNING"),
                "{text}"
            );
            text
        };
        let decoder = format!("nv{}dec", coding.codec);
        let description = format!("{} ! {decoder} ! {CUDA} ! fakesink", coding.source(frames));
        // This brings the registry up to date.
        run("gst-inspect-1.0", &format!("--exists {decoder}"));
        let mut log = String::new();
        let measurement = milliseconds(|| log = run("gst-launch-1.0", &description));
        let playing = log.lines().find(|line| line.starts_with("Execution ended"));
        measurement.with_note(playing.unwrap_or_default())
    };
    Case::new(format!("decode/process-{length}-{}", coding.name), measure)
        .against_upstream_1_28()
        .target(Target::Ratio(1.0))
}

fn milliseconds(work: impl FnOnce()) -> Measurement {
    let began = Instant::now();
    work();
    Measurement::new(began.elapsed().as_secs_f64() * 1e3, Unit::Milliseconds)
}

/// From NULL to NULL, for eight frames spread over a minute, in a process that has done so before.
fn eight_frames(side: Side) -> Measurement {
    let times = (0..8).map(|index| {
        footage::time_of(100 + index * MINUTE / 8)
            .nseconds()
            .to_string()
    });
    let (decoder, frames) = match side {
        Side::Ours => (
            format!(
                "nvh264dec wanted-times=\"<{}>\"",
                Vec::from_iter(times).join(",")
            ),
            8,
        ),
        Side::Peer => ("nvh264dec".into(), MINUTE),
    };
    let run = || decode(&GOP_250.source(MINUTE), &decoder, CUDA, frames, 1);
    let note = run().note;
    Measurement {
        note,
        ..milliseconds(|| drop(run()))
    }
}

/// Its note tells where the time went.
fn decode(source: &str, decoder: &str, output: &str, frames: u64, files: usize) -> Measurement {
    context();
    let pipeline = launch(&format!("{source} ! {decoder} ! {output} ! fakesink ").repeat(files));
    let arrivals = Arc::new(Mutex::new(Vec::with_capacity(frames as usize)));
    let (seen, began) = (Arc::clone(&arrivals), Instant::now());
    let sink = pipeline.iterate_sinks().next().unwrap().unwrap();
    sink.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        seen.lock().unwrap().push(began.elapsed().as_millis());
        gst::PadProbeReturn::Ok
    });
    let mut measurement = throughput_of(&pipeline, frames * files as u64);
    let (stopped, arrivals) = (began.elapsed().as_millis(), arrivals.lock().unwrap());
    let quarters = [0, 1, 2, 3, 4].map(|quarter| arrivals[(arrivals.len() - 1) * quarter / 4]);
    let decoders = measurement
        .note
        .take()
        .map(|note| note + "; ")
        .unwrap_or_default();
    measurement.with_note(format!(
        "{decoders}first frame and each quarter at {quarters:?} ms, stopped at {stopped}{}",
        stage_times(&pipeline)
    ))
}

/// The count and the median time of the stages of one of our decoders.
fn stage_times(pipeline: &gst::Pipeline) -> String {
    let has_stats =
        |it: &gst::Element| it.is::<gst_video::VideoDecoder>() && it.has_property("stats");
    let Some(decoder) = pipeline.children().into_iter().find(has_stats) else {
        return String::new();
    };
    let stats: gst::Structure = decoder.property("stats");
    let describe = |(name, _): (&glib::GStr, _)| {
        let stage = name.strip_suffix("-count")?;
        let [count, median] =
            ["count", "p50-ns"].map(|it| stats.get::<u64>(format!("{stage}-{it}").as_str()));
        Some(format!(
            "; {stage} {} x {} us",
            count.ok()?,
            median.ok()? / 1000
        ))
    };
    stats.iter().filter_map(describe).collect()
}

/// Over the first `frames` of one file, since a shorter file would get fewer engines.
fn peak_memory(frames: u64) -> Measurement {
    let decoder = cold("nvh264dec", Side::Ours, "");
    let pipeline = launch(&format!(
        "{} ! {decoder} ! {CUDA} ! fakesink",
        GOP_30.source(12000)
    ));
    let (taken, peak) = (memory_gauge(), Arc::new(Mutex::new((0, 0.0f64))));
    let seen = Arc::clone(&peak);
    let sink = pipeline.iterate_sinks().next().unwrap().unwrap();
    sink.set_property("num-buffers", frames as i32);
    sink.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        let (count, peak) = &mut *seen.lock().unwrap();
        *count += 1;
        if *count % 100 == 0 {
            *peak = peak.max(taken());
        }
        gst::PadProbeReturn::Ok
    });
    throughput_of(&pipeline, frames);
    let megabytes = peak.lock().unwrap().1;
    Measurement::new(megabytes, Unit::Megabytes)
}
