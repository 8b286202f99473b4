//! Every element and backend reports its stages to NVTX, the trace and `stats` alike.

use std::collections::BTreeSet;

use gst::prelude::*;
use serde_json::Value;

use super::{clip, json_of, named, nvtx, pageable, pictures, profile_command, records, stitch};
use crate::case;
use crate::support::{CUDA, run, scratch};

const FRAMES: u32 = 6;

/// What the element named `it` must report.
struct Expected {
    backend: &'static str,
    /// In and out.
    memory: [&'static str; 2],
    /// Stages of every frame, on a thread.
    stages: &'static [&'static str],
    /// Stages of every frame, on the GPU.
    gpu: &'static [&'static str],
    /// The routes that bytes take.
    routes: &'static [&'static str],
}

const ROUTES: [&str; 5] = [
    "host-to-device-pinned",
    "host-to-device-staged",
    "device-to-host-pinned",
    "device-to-host-staged",
    "device-to-device",
];

fn check(line: &str, expected: Expected) -> nvtx::Profile {
    let line = format!("{line} ! fakesink");
    check_stats(&line, &expected);

    let (trace, log) = (scratch("trace.json"), scratch("nvtx.log"));
    let mut command = profile_command(&line, &trace);
    nvtx::inject(&mut command, &log);
    json_of(&mut command);
    let (trace, profile) = (records(&trace), nvtx::read(&log));
    let every_frame = BTreeSet::from_iter(0..u64::from(FRAMES));
    let traced = |category, name: &str| -> BTreeSet<u64> {
        let slices = named(&trace, category, name).into_iter();
        slices
            .map(|slice| slice["args"]["frame"].as_u64().unwrap())
            .collect()
    };
    for &stage in expected.stages {
        let name = format!("it {stage}");
        let ranges = profile.ranges.get(&name).into_iter().flatten().copied();
        assert_eq!(
            BTreeSet::from_iter(ranges),
            every_frame,
            "NVTX has {name}: {profile:?}"
        );
        let slices = match stage {
            "flight" => traced("flight", "it submission to completion"),
            _ => traced("stage", &name),
        };
        assert_eq!(slices, every_frame, "the trace has {name}");
    }
    for stage in expected.gpu {
        assert_eq!(
            traced("gpu", &format!("it {stage}")),
            every_frame,
            "{stage} on the GPU"
        );
        assert!(
            profile.streams.iter().any(|name| name.starts_with("it")),
            "{profile:?}"
        );
    }
    check_gpu_tracks(&trace);
    if expected.stages.contains(&"flight") {
        let in_flight = named(&trace, "counter", "it frames-in-flight");
        assert_eq!(in_flight.len(), 2 * FRAMES as usize);
    }
    profile
}

fn check_stats(line: &str, expected: &Expected) {
    let stats: gst::Structure = run(line).element("it").property("stats");
    let text = |field| stats.get::<&str>(field).unwrap();
    let number = |field: &str| {
        stats
            .get::<u64>(field)
            .unwrap_or_else(|_| panic!("no {field} in {stats}"))
    };
    assert_eq!(text("backend"), expected.backend);
    assert_eq!([text("memory-in"), text("memory-out")], expected.memory);
    assert_eq!(
        ["frames", "dropped", "corrupt"].map(number),
        [FRAMES.into(), 0, 0]
    );
    for route in ROUTES {
        let moved = number(&format!("{route}-bytes")) > 0;
        assert_eq!(moved, expected.routes.contains(&route), "{route}: {stats}");
    }
    for stage in expected.stages {
        let [p50, p99] = ["p50", "p99"].map(|rank| number(&format!("{stage}-{rank}-ns")));
        assert!(0 < p50 && p50 <= p99, "{stats}");
    }
}

/// GPU work lies on a named track, and starts no sooner than the thread that queued it did.
fn check_gpu_tracks(trace: &[Value]) {
    for work in trace.iter().filter(|record| record["cat"] == "gpu") {
        let names_track =
            |it: &Value| it["ph"] == "M" && it["pid"] == work["pid"] && it["tid"] == work["tid"];
        assert!(trace.iter().any(names_track), "{work}");
        let queued = named(trace, "stage", work["name"].as_str().unwrap()).into_iter();
        let queued = queued.filter(|span| span["args"]["frame"] == work["args"]["frame"]);
        let first = queued
            .filter_map(|span| span["ts"].as_f64())
            .reduce(f64::min);
        assert!(first <= work["ts"].as_f64(), "{work}");
    }
}

case!(the_cpu_backends_report_their_stages, [NoGpu], {
    let on_cpu = |backend, stages| Expected {
        backend,
        memory: ["system"; 2],
        stages,
        gpu: &[],
        routes: &[],
    };
    check(&stitch(FRAMES), on_cpu("cpu", &["stitch", "flight"]));
    check(
        &format!("{} ! nvh264dec name=it", clip(FRAMES)),
        on_cpu("software", &["parse", "decode", "flight"]),
    );
    check(
        &format!("{} ! nvh264enc name=it", pictures(FRAMES)),
        on_cpu("software", &["encode-submit", "flight"]),
    );
});

case!(nvdec_reports_its_stages, [TestDriver, Gpu], {
    let expected = Expected {
        backend: "nvdec",
        memory: ["system", "cuda"],
        stages: &["parse", "decode", "surface-map", "device-copy", "flight"],
        gpu: &["device-copy"],
        routes: &["device-to-device"],
    };
    let profile = check(
        &format!("{} ! nvh264dec name=it ! {CUDA}", clip(FRAMES)),
        expected,
    );
    assert!(profile.crossing.contains("it flight"), "{profile:?}");
});

case!(transfers_report_their_stages, [TestDriver, Gpu], {
    let staged = Expected {
        backend: "cuda",
        memory: ["system", "cuda"],
        stages: &["upload", "staging"],
        gpu: &["upload"],
        routes: &["host-to-device-staged"],
    };
    check(
        &format!(
            "{} ! cudaupload name=it ! {CUDA}",
            pageable(FRAMES, 320, 240)
        ),
        staged,
    );
    let download = Expected {
        backend: "cuda",
        memory: ["cuda", "system"],
        stages: &["download"],
        gpu: &["download"],
        routes: &["device-to-host-pinned"],
    };
    check(
        &format!(
            "{} ! cudaupload ! {CUDA} ! cudadownload name=it ! video/x-raw",
            pictures(FRAMES)
        ),
        download,
    );
});

case!(
    registration_of_reused_memory_is_reported,
    [TestDriver, Gpu],
    {
        let source = format!("{} ! identity drop-allocation=true", pictures(20));
        let outcome = run(&format!(
            "{source} ! cudaupload name=it ! {CUDA} ! fakesink"
        ));
        let stats: gst::Structure = outcome.element("it").property("stats");
        assert!(
            stats
                .get::<u64>("registration-count")
                .is_ok_and(|count| count > 0),
            "{stats}"
        );
    }
);

case!(kernels_report_their_stages, [TestDriver, Gpu], {
    let stitcher = Expected {
        backend: "cuda",
        memory: ["system", "cuda"],
        stages: &["upload", "stitch", "flight"],
        gpu: &["upload", "stitch"],
        routes: &["host-to-device-pinned"],
    };
    check(&format!("{} ! {CUDA}", stitch(FRAMES)), stitcher);
    let converter = Expected {
        backend: "cuda",
        memory: ["cuda"; 2],
        stages: &["convert"],
        gpu: &["convert"],
        routes: &[],
    };
    check(
        &format!(
            "{} ! cudaupload ! cudaconvert name=it ! {CUDA},format=RGBA",
            pictures(FRAMES)
        ),
        converter,
    );
});

case!(gl_dispatches_are_reported, [Gpu], {
    let outcome = run(&format!(
        "{} ! nvh264dec name=it ! video/x-raw(memory:GLMemory) ! fakesink",
        clip(FRAMES)
    ));
    let stats: gst::Structure = outcome.element("it").property("stats");
    assert_eq!(stats.get("memory-out"), Ok("gl"));
    for field in ["gl-hop-count", "gl-map-count", "registration-count"] {
        assert!(
            stats.get::<u64>(field).is_ok_and(|count| count > 0),
            "{stats}"
        );
    }
});

/// The marks must cover the stream that came out, less the headers that the element adds. The CUDA
/// backend reads a little more, as it queues the copy before the size is known.
fn check_encoder(
    backend: &'static str,
    routes: &'static [&'static str],
    gpu: &'static [&'static str],
) {
    let line = format!(
        "{} ! cudaupload ! {CUDA} ! nvh264enc name=it backend={backend}",
        pictures(FRAMES)
    );
    let stages = &["encode-submit", "encode-wait", "readback", "flight"];
    let profile = check(
        &line,
        Expected {
            backend,
            memory: ["cuda", "system"],
            stages,
            gpu,
            routes,
        },
    );
    let read_back: u64 = profile.marks["it readback bytes"].iter().sum();
    let outcome = run(&format!("{line} ! appsink name=sink"));
    let stream: u64 = outcome
        .samples
        .iter()
        .map(|it| it.buffer().unwrap().size() as u64)
        .sum();
    assert!(
        (stream - 100 * u64::from(FRAMES)..4 * stream).contains(&read_back),
        "{read_back} of {stream}"
    );
}

case!(nvenc_reports_its_stages, [TestDriver], {
    check_encoder("nvenc", &["device-to-host-pinned"], &[]);
});

case!(the_cuda_encoder_reports_its_stages, [TestDriver, Gpu], {
    check_encoder("cuda", &["device-to-host-pinned"], &["encode-submit"]);
});
