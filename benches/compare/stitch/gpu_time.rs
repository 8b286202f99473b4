//! The time that the GPU spends on one frame, between two events.

use std::sync::Arc;

use glam::UVec2;
use gst_video::{VideoFormat, VideoInfo};
use gstnvcodec::testing::driver::cuda::Stream;
use gstnvcodec::testing::memory::{Contexts, Importer};
use gstnvcodec::testing::stitch::plan::Settings;
use gstnvcodec::testing::stitch::render::CudaRenderer;
use gstnvcodec::testing::trace::Metrics;

use super::rigs::TestRig;
use crate::harness::{Measurement, Unit};

/// Several sets of frames are used in turn, so that together they exceed the GPU's cache.
const SETS: usize = 4;
const FRAMES: usize = 200;

/// What the cameras send.
#[derive(Clone, Copy, PartialEq)]
pub enum Frames {
    Uyvy,
    Rgbx,
    OpaqueRgba,
    TransparentRgba,
}

pub fn per_frame(test_rig: &TestRig, settings: Settings, frames: Frames) -> Measurement {
    let (element, contexts) = (gst::Bin::new(), Contexts::default());
    let context = contexts.gpu(&element).unwrap().context().clone();
    let stream = Stream::new(&context, "benchmark").unwrap();
    let importer = Importer::new(&contexts, &element, &Metrics::default()).unwrap();
    let noise = |format, size: UVec2| {
        let info = VideoInfo::builder(format, size.x, size.y).build().unwrap();
        let mut bytes = vec![0; info.size()];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        if frames == Frames::OpaqueRgba {
            bytes
                .iter_mut()
                .skip(3)
                .step_by(4)
                .for_each(|alpha| *alpha = u8::MAX);
        }
        importer
            .to_device(&gst::Buffer::from_mut_slice(bytes), &info, &stream, 0)
            .unwrap()
    };
    let format = match frames {
        Frames::Uyvy => VideoFormat::Uyvy,
        Frames::Rgbx => VideoFormat::Rgbx,
        Frames::OpaqueRgba | Frames::TransparentRgba => VideoFormat::Rgba,
    };
    let cameras = || test_rig.poses.iter().map(|_| noise(format, test_rig.size));
    let sets: [(Vec<_>, _); SETS] = std::array::from_fn(|_| {
        (
            cameras().collect(),
            noise(VideoFormat::I420, test_rig.canvas),
        )
    });

    let plan = Arc::new(test_rig.plan(settings));
    let free = context.free_memory().unwrap();
    let mut renderer = CudaRenderer::new(&stream).unwrap();
    let mut run = || {
        let start = stream.record_timed().unwrap();
        for (inputs, output) in sets.iter().cycle().take(FRAMES) {
            let inputs: Vec<_> = inputs.iter().map(Some).collect();
            renderer.render(&plan, &inputs, output).unwrap();
        }
        let end = stream.record_timed().unwrap();
        end.wait().unwrap();
        end.since(&start).unwrap().as_secs_f64() * 1e6 / FRAMES as f64
    };
    // The first run loads the kernels and the plan.
    run();
    let time = run();
    let held = free.saturating_sub(context.free_memory().unwrap()) >> 20;
    let layers = plan.mesh().layers.len() as f64 / plan.mesh().tiles.len() as f64;
    Measurement::new(time, Unit::Microseconds).with_note(format!(
        "{held} MB besides the frames, {layers:.2} cameras per tile"
    ))
}
