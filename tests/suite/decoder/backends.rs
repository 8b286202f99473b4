//! Which backend and which GPU the element uses, and what it says when it cannot.

use gst::prelude::*;

use super::clip::{Clip, Frame};
use super::engines;
use crate::case;
use crate::support::{Outcome, active_backend, driver, ffmpeg, launch, run, run_pipeline, scratch};

fn attempt(clip: &Clip, decoder: &str) -> Outcome {
    run_pipeline(&launch(&format!(
        "{} ! {decoder} name=decoder ! video/x-raw ! appsink name=sink",
        clip.file(1)
    )))
}

/// Narrower than NVDEC takes.
fn tiny() -> Clip {
    Clip::new(32, 32, 5, "bframes=0")
}

case!(
    auto_falls_back_with_one_warning_and_a_named_backend_does_not,
    [NoGpu, TestDriver, Gpu],
    {
        let clip = tiny();
        let outcome = attempt(&clip, "nvh264dec");
        clip.assert_complete(&Vec::from_iter(outcome.samples.iter().map(Frame::of)));
        assert_eq!(active_backend(&outcome.element("decoder")), "software");
        let [warning] = &outcome.warnings()[..] else {
            panic!("{:?}", outcome.warnings());
        };
        assert!(
            warning.contains("libcuda") || warning.contains("32x32"),
            "{warning}"
        );

        assert!(
            attempt(&clip, "nvh264dec backend=software")
                .warnings()
                .is_empty()
        );
        let error = attempt(&clip, "nvh264dec backend=nvdec").error().unwrap();
        assert!(
            error.contains("libcuda") || error.contains("from 48x16"),
            "{error}"
        );
    }
);

case!(
    auto_stays_off_the_cpu_when_told_to,
    [NoGpu, TestDriver],
    env = [("GST_NVCODEC_FALLBACK", "off")],
    {
        assert!(
            attempt(&tiny(), "rsnvh264dec")
                .error()
                .unwrap()
                .contains("GST_NVCODEC_FALLBACK=off")
        );
    }
);

case!(
    openh264_stands_in_for_libav_and_then_the_package_is_named,
    [NoGpu],
    {
        let remove =
            |name| gst::Registry::get().remove_feature(&gst::ElementFactory::find(name).unwrap());
        let clip = Clip::new(178, 146, 20, "bframes=0");
        remove("avdec_h264");
        clip.assert_complete(&Vec::from_iter(
            attempt(&clip, "nvh264dec").samples.iter().map(Frame::of),
        ));
        let with_b_frames = attempt(&Clip::new(178, 146, 5, "bframes=2"), "nvh264dec");
        assert!(
            with_b_frames
                .error()
                .unwrap()
                .contains("gstreamer1.0-libav")
        );
        remove("openh264dec");
        assert!(
            attempt(&clip, "nvh264dec")
                .error()
                .unwrap()
                .contains("gstreamer1.0-libav")
        );
    }
);

case!(deep_monochrome_is_refused_before_libav_sees_it, [NoGpu], {
    for (format, bits) in [("gray10le", 10), ("gray12le", 12)] {
        let path = scratch(&format!("{format}.h265"));
        ffmpeg(&format!(
            "-f lavfi -i testsrc2=d=0.2 -pix_fmt {format} -x265-params log-level=none {format}.h265"
        ));
        let source = format!("filesrc location={}", path.display());
        let outcome = run_pipeline(&launch(&format!("{source} ! nvh265dec ! fakesink")));
        let error = outcome.error().unwrap();
        assert!(
            error.contains(&format!("{bits}-bit monochrome H.265")) && error.contains("Convert"),
            "{error}"
        );
    }
});

case!(data_that_is_not_video_is_an_error, [NoGpu, TestDriver], {
    let path = scratch("noise");
    std::fs::write(
        &path,
        Vec::from_iter((0..200_000u64).map(|index| (index * index % 251) as u8)),
    )
    .unwrap();
    for decoder in ["nvh264dec", "nvh265dec"] {
        let pipeline = launch(&format!(
            "filesrc location={} ! {decoder} ! fakesink",
            path.display()
        ));
        assert!(
            run_pipeline(&pipeline)
                .error()
                .unwrap()
                .contains("use decodebin3")
        );
    }
});

case!(
    a_format_that_downstream_refuses_is_an_error,
    [NoGpu, TestDriver],
    {
        let source = engines::clip(96, 64, 3, "").file(1);
        let pipeline = launch(&format!(
            "{source} ! nvh264dec ! video/x-raw,format=Y444 ! fakesink"
        ));
        let error = run_pipeline(&pipeline).error().unwrap();
        assert!(error.contains("NV12"), "{error}");
    }
);

case!(
    each_further_gpu_has_factories_that_use_only_it,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,discrete")],
    {
        let rank = |name| gst::ElementFactory::find(name).unwrap().rank();
        assert_eq!(rank("nvh264dec"), gst::Rank::PRIMARY + 1);
        assert_eq!(rank("nvh264device1dec"), gst::Rank::PRIMARY);
        let clip = engines::clip(96, 64, 6, "");
        for decoder in [
            "nvh264device1dec",
            "rsnvh264device1dec",
            "nvh264dec cuda-device-id=1",
        ] {
            let outcome = run(&format!(
                "{} ! {decoder} name=decoder ! video/x-raw ! appsink name=sink",
                clip.file(1)
            ));
            clip.assert_complete(&Vec::from_iter(outcome.samples.iter().map(Frame::of)));
            assert_eq!(
                outcome.element("decoder").property::<i32>("cuda-device-id"),
                1
            );
        }
        assert!(driver::count("work.gpu0") == 0 && driver::count("work.gpu1") > 0);
        assert!(
            attempt(&clip, "nvh264dec cuda-device-id=2")
                .error()
                .is_some()
        );
    }
);
