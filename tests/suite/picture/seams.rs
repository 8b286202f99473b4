//! Seams that follow the content.

use std::sync::Arc;
use std::time::{Duration, Instant};

use glam::{DVec3, UVec2};
use gst_video::VideoFrameRef;
use gstnvcodec::testing::driver::cuda::Stream;
use gstnvcodec::testing::memory::{Contexts, Importer};
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::plan::sphere::around;
use gstnvcodec::testing::stitch::plan::{Blend, Plan, Settings};
use gstnvcodec::testing::stitch::render::{CpuRenderer, CudaRenderer};
use gstnvcodec::testing::stitch::rig::View;
use gstnvcodec::testing::stitch::seams::{LumaSamples, SeamUpdater};
use gstnvcodec::testing::trace::Metrics;

use super::colour::{MIXES, mixed};
use super::fixture::*;
use super::frame::{Frame, info};
use crate::case;
use crate::support::scratch;

/// The scenery, with a chequered disc straight ahead. That is on the seam of the first and the last camera.
fn with_disc(ray: DVec3) -> DVec3 {
    let chequer = (ray.x * 70.0).sin() * (ray.y * 70.0).sin();
    let inside = ((ray.z - 0.99) * 500.0).clamp(0.0, 1.0);
    scenery(ray) + 0.2 * chequer * inside
}

/// Only the first camera sees the disc, as it might something close to its lens.
pub fn passer_by() -> Vec<Frame> {
    let mut inputs = capture_all("NV12", [DVec3::ONE; 4], scenery);
    inputs[0] = capture(0, &inputs[0].info, with_disc);
    inputs
}

fn multiband(sizes: impl Iterator<Item = UVec2>) -> Arc<Plan> {
    fisheyes();
    let rig = Calibration::load(&scratch("rig.pto")).unwrap().rig;
    let settings = Settings {
        blend: Blend::Multiband,
        ..Settings::default()
    };
    let rig = rig.fitted(&sizes.map(|size| Some(size.into())).collect::<Vec<_>>());
    let view = View::new(rig.canvas.projection(), UVec2::splat(32), 10.0);
    Arc::new(Plan::new(&rig, view, settings, &[true; 4]))
}

fn buffer(frame: &Frame) -> gst::Buffer {
    gst::Buffer::from_slice(frame.bytes.clone())
}

fn sample_luma_on_cpu(plan: &Plan, inputs: &[Frame]) -> LumaSamples {
    let buffers: Vec<_> = inputs.iter().map(buffer).collect();
    let frames: Vec<_> = (buffers.iter().zip(inputs))
        .map(|(buffer, it)| VideoFrameRef::from_buffer_ref_readable(buffer, &it.info).ok())
        .collect();
    CpuRenderer::sample_luma(plan.scene(), &frames).unwrap()
}

case!(
    a_seam_goes_round_what_only_one_camera_sees,
    [NoGpu, TestDriver, Gpu],
    {
        let (inputs, output) = (passer_by(), info("RGBA", CANVAS));
        let truths = [with_disc, scenery].map(|scene| panorama(&output, scene));
        // The largest error against the picture with the whole disc or with none of it, whichever is smaller.
        let error = |seams: &str| {
            let properties = format!("{} blend=multiband {seams}", fisheyes());
            let stitched = stitch(&properties, &inputs, &output);
            let from = |truth: &Frame| {
                let errors = stitched.values().zip(truth.values());
                errors.map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
            };
            from(&truths[0]).min(from(&truths[1]))
        };
        let (content, fixed) = (error(""), error("seams=fixed"));
        assert!(content <= 18.0 && fixed >= 35.0, "{content} and {fixed}");
    }
);

case!(both_renderers_see_the_same_overlaps, [TestDriver, Gpu], {
    let (element, contexts) = (gst::Bin::new(), Contexts::default());
    let stream = Stream::new(contexts.gpu(&element).unwrap().context(), "test").unwrap();
    let importer = Importer::new(&contexts, &element, &Metrics::default()).unwrap();
    let mut renderer = CudaRenderer::new(&stream).unwrap();
    for formats in MIXES {
        let mut inputs = mixed(formats, |_, _| DVec3::ZERO);
        let mut random = fastrand::Rng::with_seed(1);
        (inputs.iter_mut()).for_each(|frame| random.fill(&mut frame.bytes));
        let plan = multiband(inputs.iter().map(|it| size_of(&it.info).as_uvec2()));
        let frames: Vec<_> = (inputs.iter())
            .map(|it| {
                importer
                    .to_device(&buffer(it), &it.info, &stream, 0)
                    .unwrap()
            })
            .collect();
        let frames: Vec<_> = frames.iter().map(Some).collect();
        let cuda = renderer
            .sample_luma(plan.scene(), &frames)
            .unwrap()
            .concat();
        let cpu = sample_luma_on_cpu(&plan, &inputs).concat();
        assert!(cuda.len() == cpu.len() && cpu.len() > 10_000);
        let differing: Vec<_> = cuda.iter().zip(&cpu).filter(|(a, b)| a != b).collect();
        assert!(
            differing.is_empty(),
            "{formats:?}: {} differ, such as {:?}",
            differing.len(),
            differing[0]
        );
    }
});

case!(
    seams_glide_once_for_a_change_and_never_for_noise,
    [NoGpu],
    {
        const ARRIVAL: usize = 45;
        let mut plan = multiband([CAMERA; 4].into_iter());
        let gains = [0.7, 1.4, 1.0, 1.2].map(DVec3::splat);
        let [empty, busy] = [capture_all("NV12", gains, scenery), passer_by()]
            .map(|it| sample_luma_on_cpu(&plan, &it));
        let (mut seam_updater, mut moves) = (SeamUpdater::default(), Vec::new());
        for frame in 0..240 {
            let sample_luma = || {
                let mut sample_luma = if frame < ARRIVAL { &empty } else { &busy }.clone();
                let mut random = fastrand::Rng::with_seed(frame as u64);
                (sample_luma.iter_mut().flatten())
                    .for_each(|it| *it += 0.03 * (random.f32() - 0.5));
                Ok(sample_luma)
            };
            assert!(
                seam_updater
                    .before_frame(&plan, false, sample_luma)
                    .unwrap()
                    .is_none()
            );
            if let Some(better) = seam_updater.after_frame(&plan, false, sample_luma).unwrap() {
                let [old, new] =
                    [&plan, &better].map(|it| it.scene().overlap_map.as_ref().unwrap().seams());
                for texel in (0..old.len()).filter(|it| old[*it] != new[*it]) {
                    assert!(
                        (around(texel).into_iter().flat_map(around))
                            .any(|it| old[it] == new[texel]),
                        "the seam jumps"
                    );
                }
                plan = better;
                moves.push(frame);
            }
        }
        // The luma is sampled after every 30th frame, and the result takes effect 30 frames later.
        assert!(
            moves.len() > 5 && moves.iter().copied().eq(89..89 + moves.len()),
            "{moves:?}"
        );
        assert!(!plan.is_moving());
    }
);

case!(a_search_does_not_outlive_its_scene, [NoGpu], {
    let [old, new] = [(); 2].map(|()| multiband([CAMERA; 4].into_iter()));
    let inputs = [capture_all("NV12", [DVec3::ONE; 4], scenery), passer_by()];
    let [empty, busy] = inputs.map(|inputs| sample_luma_on_cpu(&old, &inputs));
    let mut seam_updater = SeamUpdater::default();
    // The search that begins after frame 29 finds better seams, but the scene changes before they apply.
    for frame in 0..100 {
        let plan = if frame < 40 { &old } else { &new };
        let sample_luma = || Ok(if frame == 29 { &busy } else { &empty }.clone());
        assert!(
            seam_updater
                .before_frame(plan, false, sample_luma)
                .unwrap()
                .is_none()
        );
        assert!(
            seam_updater
                .after_frame(plan, false, sample_luma)
                .unwrap()
                .is_none()
        );
    }
});

case!(a_panic_in_the_search_becomes_an_error, [NoGpu], {
    let plan = multiband([CAMERA; 4].into_iter());
    let rig = &plan.scene().rig;
    let feathered = Arc::new(Plan::new(
        rig,
        *plan.view(),
        Settings::default(),
        &[true; 4],
    ));
    // Samples that lack every camera make the search index out of bounds.
    let no_samples = || Ok(LumaSamples::new());
    for (live, later_plan) in [(false, &plan), (true, &plan), (false, &feathered)] {
        let mut seam_updater = SeamUpdater::default();
        seam_updater.after_frame(&plan, live, no_samples).unwrap();
        let deadline = Instant::now() + Duration::from_secs(20);
        let error = loop {
            if let Err(error) = seam_updater.after_frame(later_plan, live, no_samples) {
                break error;
            }
            assert!(Instant::now() < deadline, "the panic was lost");
            std::thread::yield_now();
        };
        assert!(error.to_string().contains("panicked"), "{error}");
    }
});
