//! For each finding, a real pipeline that has the fault, and a corrected one that gets no finding.

use serde_json::Value;

use super::{clip, json_of, kinds, pageable, pictures, profile_command, stitch};
use crate::case;
use crate::support::scratch;

#[track_caller]
fn findings_of(line: &str, expected: &[(&str, &str)]) -> Value {
    let line = format!("{line} ! fakesink");
    let report = json_of(&mut profile_command(&line, &scratch("trace.json")));
    assert_eq!(kinds(&report), expected, "{line}\n{report}");
    report
}

case!(a_host_round_trip, [TestDriver, Gpu], {
    let scaled_by = |scaler| {
        format!(
            "{} ! nvh264dec ! {scaler} name=scaler ! video/x-raw(ANY),width=160,height=128 ! nvh264enc",
            clip(6)
        )
    };
    findings_of(&scaled_by("videoscale"), &[("host-round-trip", "scaler")]);
    findings_of(&scaled_by("cudascale"), &[]);
});

case!(a_slow_pageable_source, [Gpu], {
    let upload = "cudaupload ! video/x-raw(memory:CUDAMemory)";
    findings_of(
        &format!("{} ! {upload}", pageable(300, 1920, 1080)),
        &[("pageable-source", "camera")],
    );
    findings_of(
        &format!(
            "videotestsrc num-buffers=100 ! video/x-raw,format=NV12,width=1920,height=1080 ! {upload}"
        ),
        &[],
    );
});

case!(the_fixed_cost_of_gl, [Gpu], {
    // Frames from a file are batched into one call to the GL thread. Live frames cannot be, and this
    // stream is always late.
    let live = "identity sync=true ts-offset=-3600000000000";
    let decode = format!("{} ! {live} ! nvh264dec name=dec", clip(600));
    let in_gl =
        "video/x-raw(memory:GLMemory) ! glcolorconvert ! video/x-raw(memory:GLMemory),format=RGBA";
    findings_of(&format!("{decode} ! {in_gl}"), &[("gl-fixed-cost", "dec")]);
    findings_of(
        &format!("{decode} ! cudaconvert ! video/x-raw(memory:CUDAMemory),format=RGBA"),
        &[],
    );
});

case!(
    a_stream_that_the_engine_refuses_falls_back,
    [TestDriver, Gpu],
    {
        let decode = |side| {
            format!(
                "videotestsrc num-buffers=3 ! video/x-raw,format=I420,width={side},height={side} ! x264enc \
             ! video/x-h264,profile=constrained-baseline ! h264parse ! nvh264dec name=dec"
            )
        };
        findings_of(&decode(32), &[("cpu-fallback", "dec")]);
        findings_of(&decode(256), &[]);
    }
);

case!(
    a_fallback_gives_its_reason_unless_the_cpu_was_asked_for,
    [NoGpu],
    {
        let report = findings_of(&stitch(3), &[("cpu-fallback", "it")]);
        assert!(
            report["findings"][0]["problem"]
                .as_str()
                .unwrap()
                .contains("cu"),
            "{report}"
        );
        findings_of(&format!("{} backend=cpu", stitch(3)), &[]);
        findings_of(
            &format!("{} ! nvh264enc backend=software", pictures(3)),
            &[],
        );
    }
);
