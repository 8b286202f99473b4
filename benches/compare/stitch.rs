//! The stitcher: GPU time, whole pipelines, latency, start-up, and the CPU renderer.

mod command;
mod gpu_time;
mod main_job;
mod opencv;
mod pipelines;
mod rigs;

use gpu_time::Frames;
use gstnvcodec::testing::stitch::plan::{Blend, Exposure, Interpolation, Parallax, Settings};
use main_job::Front;
use pipelines::Memory;
use rigs::{FOUR, TWELVE, UPRIGHT};

use crate::harness::{Area, Case, Side, Target};

inventory::submit!(Area(gpu_time_cases));
inventory::submit!(Area(pipeline_cases));

fn gpu_time_cases() -> Vec<Case> {
    let feather = Settings::default();
    let multiband = Settings {
        blend: Blend::Multiband,
        exposure: Exposure::Auto,
        ..feather
    };
    let flow = Settings {
        parallax: Parallax::Flow,
        ..multiband
    };
    let bicubic = Settings {
        interpolation: Interpolation::Bicubic,
        ..feather
    };
    let gpu_time = |name: &str, test_rig, settings| {
        Case::new(format!("stitch/gpu-time/{name}"), move |_| {
            gpu_time::per_frame(test_rig, settings, Frames::Uyvy)
        })
        .once()
    };
    let rgb = |name: &str, frames| {
        Case::new(format!("stitch/gpu-time/feather-{name}"), move |_| {
            gpu_time::per_frame(&FOUR, feather, frames)
        })
        .once()
    };
    vec![
        gpu_time("feather", &FOUR, feather).target(Target::AtMost(35.0)),
        gpu_time("feather-upright", &UPRIGHT, feather),
        gpu_time("multiband-auto", &FOUR, multiband).target(Target::AtMost(400.0)),
        gpu_time("multiband-auto-flow", &FOUR, flow).target(Target::AtMost(500.0)),
        gpu_time("feather-bicubic", &FOUR, bicubic),
        rgb("rgbx", Frames::Rgbx),
        rgb("rgba-opaque", Frames::OpaqueRgba),
        rgb("rgba-transparent", Frames::TransparentRgba),
        gpu_time("12x2160p-feather", &TWELVE, feather),
        gpu_time("12x2160p-multiband-auto", &TWELVE, multiband),
    ]
}

fn pipeline_cases() -> Vec<Case> {
    let cpu = |side| match side {
        Side::Ours => {
            pipelines::throughput(&FOUR, "backend=cpu blend=feather", Memory::Recycled, 60)
        }
        Side::Peer => opencv::throughput(&FOUR, 30),
    };
    let system = |side| match side {
        Side::Ours => pipelines::throughput(&FOUR, "blend=feather", Memory::Pooled, 1000),
        Side::Peer => pipelines::compositor(&FOUR, 100),
    };
    vec![
        Case::new("stitch/system-memory", system)
            .against_upstream_1_28()
            .target(Target::AtLeast(1400.0))
            .target(Target::Ratio(8.0)),
        Case::new("stitch/main-job/uridecodebin", |_| {
            main_job::throughput(Front::Uridecodebin)
        })
        .target(Target::AtLeast(350.0)),
        Case::new("stitch/main-job/explicit", |_| {
            main_job::throughput(Front::Explicit)
        }),
        Case::new("stitch/system-memory-recycled", |_| {
            pipelines::throughput(&FOUR, "blend=feather", Memory::Recycled, 300)
        }),
        Case::new("stitch/moving-view/1080p", |_| {
            pipelines::moving(&FOUR, "projection=rectilinear width=1920 height=1080")
        })
        .target(Target::AtLeast(2000.0))
        .target(Target::CpuAtMost(1000.0)),
        Case::new("stitch/moving-view/sphere", |_| {
            pipelines::moving(&FOUR, "")
        })
        .target(Target::AtLeast(1000.0))
        .target(Target::CpuAtMost(1000.0)),
        Case::new("stitch/live-p99/pooled", |_| {
            pipelines::latency(&FOUR, "parallax=off", Memory::Pooled)
        })
        .once()
        .target(Target::AtMost(3.0)),
        Case::new("stitch/live-p99/pageable", |_| {
            pipelines::latency(&FOUR, "parallax=off", Memory::Pageable)
        })
        .once(),
        Case::new("stitch/live-p99/flow", |_| {
            pipelines::latency(&FOUR, "exposure=auto", Memory::Pooled)
        })
        .once()
        .target(Target::AtMost(4.0)),
        Case::new("stitch/cpu-flow", |_| {
            pipelines::throughput(&FOUR, "backend=cpu blend=multiband", Memory::Recycled, 60)
        })
        .without_gpu()
        .once()
        .target(Target::AtLeast(30.0)),
        Case::new("stitch/first-frame", |_| pipelines::first_frame(&FOUR))
            .target(Target::AtMost(300.0)),
        Case::new("stitch/cpu", cpu)
            .against("OpenCV")
            .without_gpu()
            .once()
            .target(Target::Ratio(2.0)),
    ]
}
