//! The choice of backend, and the three kinds of memory.

use gstnvcodec::testing::memory::MemoryKind;

use super::harness::StitcherHarness;
use super::{BLUE, GREEN, Picture, RED, assert_colours, counted, source};
use crate::case;
use crate::support::{
    Level, active_backend, driver, launch, level, need_elements, run, run_pipeline,
};

const SMALL: &str = "format=RGBA,width=32,height=32";

fn one_camera(properties: &str) -> String {
    format!(
        "{} ! videostitcher name=st layout=grid {properties} ! appsink name=sink",
        source(3, RED, SMALL)
    )
}

case!(
    auto_takes_the_gpu_or_says_once_why_not,
    [NoGpu, TestDriver, Gpu],
    {
        let outcome = run(&one_camera(""));
        let expected = if level() == Level::NoGpu {
            ("cpu", 1)
        } else {
            ("cuda", 0)
        };
        assert_eq!(
            (
                active_backend(&outcome.element("st")).as_str(),
                outcome.warnings().len()
            ),
            expected
        );
        assert_eq!(counted(&outcome.element("st"), &["frames"]), 3);
        assert_eq!(
            MemoryKind::of_buffer(outcome.samples[0].buffer().unwrap()),
            MemoryKind::System
        );
        let asked = run(&one_camera("backend=cpu"));
        assert_eq!(
            (
                active_backend(&asked.element("st")).as_str(),
                asked.warnings().len()
            ),
            ("cpu", 0)
        );
    }
);

case!(a_named_backend_never_falls_back, [NoGpu], {
    let error = run_pipeline(&launch(&one_camera("backend=cuda")))
        .error()
        .unwrap();
    assert!(error.contains("backend=cuda"), "{error}");
});

case!(
    auto_stays_off_the_cpu_when_told_to,
    [NoGpu],
    env = [("GST_NVCODEC_FALLBACK", "off")],
    {
        assert!(gst::ElementFactory::find("videostitcher").is_none());
        let error = run_pipeline(&launch(
            &one_camera("").replace("videostitcher", "rsvideostitcher"),
        ))
        .error()
        .unwrap();
        assert!(error.contains("GST_NVCODEC_FALLBACK"), "{error}");
    }
);

case!(a_gpu_that_is_not_there_is_an_error, [TestDriver, Gpu], {
    assert!(
        run_pipeline(&launch(&one_camera("cuda-device-id=77")))
            .error()
            .unwrap()
            .contains("77")
    );
});

case!(
    inputs_and_output_may_be_in_any_memory,
    [NoGpu, TestDriver, Gpu],
    {
        need_elements(&["glupload"]);
        let [red, green, blue] = [RED, GREEN, BLUE].map(|colour| source(4, colour, SMALL));
        let cameras = format!(
            "{red} ! st. {green} ! cudaupload ! st. {blue} ! glupload ! video/x-raw(memory:GLMemory) ! st."
        );
        let kinds = [
            (MemoryKind::System, "video/x-raw"),
            (MemoryKind::Gl, "video/x-raw(memory:GLMemory)"),
            (MemoryKind::Cuda, "video/x-raw(memory:CUDAMemory)"),
        ];
        for backend in ["auto", "cpu"] {
            for (kind, caps) in kinds
                .into_iter()
                .take(if level() == Level::NoGpu { 2 } else { 3 })
            {
                let outcome = run(&format!(
                    "videostitcher name=st layout=grid backend={backend} ! {caps},format=RGBA ! appsink name=sink {cameras}"
                ));
                assert_eq!(
                    MemoryKind::of_buffer(outcome.samples[3].buffer().unwrap()),
                    kind
                );
                let picture = Picture::of(&outcome.samples[3]);
                assert_colours(
                    [(0.25, 0.25), (0.75, 0.25), (0.25, 0.75)].map(|(x, y)| picture.at(x, y)),
                    [RED, GREEN, BLUE],
                );
            }
        }
    }
);

case!(
    neighbours_on_the_gpu_need_no_caps_filter_and_no_copy,
    [TestDriver, Gpu],
    {
        let outcome = run(&format!(
            "{} ! cudaupload ! queue ! videostitcher name=st layout=grid ! cudadownload ! appsink name=sink",
            source(3, GREEN, SMALL)
        ));
        assert_colours([Picture::of(&outcome.samples[2]).at(0.5, 0.5)], [GREEN]);
        assert_eq!(
            counted(&outcome.element("st"), &["host-to-device", "device-to-"]),
            0
        );
    }
);

case!(a_held_frame_is_uploaded_once, [TestDriver, Gpu], {
    let mut harness = StitcherHarness::new("layout=grid", 1, true);
    harness.push(0, 0, RED);
    assert_colours(
        [0, 1, 2].map(|number| harness.pull_late(number).at(0.5, 0.5)),
        [RED; 3],
    );
    assert_eq!(counted(&harness.stitcher, &["host-to-device"]), 32 * 32 * 4);
});

case!(a_lost_gpu_is_an_error_and_leaks_nothing, [TestDriver], {
    driver::keep_failing("cuLaunchKernel", 1, driver::DEVICE_LOST);
    assert!(run_pipeline(&launch(&one_camera(""))).error().is_some());
    driver::stop_failing();
    drop(run(&one_camera("")));
    driver::assert_nothing_lives();
});
