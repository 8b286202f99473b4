//! Caps, memory kinds, pass-through and what else travels with a frame.

use gst::prelude::*;
use gst_video::VideoInfo;

use super::frames::{Chain, Frame, REFERENCE, sized};
use crate::case;
use crate::support::{CUDA, Level, driver, launch, level, run, run_pipeline};

case!(sizes_are_chosen_as_videoscale_chooses_them, [NoGpu], {
    let (mut ours, mut reference) = (Chain::new("cudascale"), Chain::new("videoscale"));
    for input in [
        "width=64,height=36,pixel-aspect-ratio=1/1",
        "width=72,height=48,pixel-aspect-ratio=32/27",
    ] {
        let frame = Frame::noise(&format!("format=I420,{input}"));
        for wanted in [
            "format=I420",
            "width=32",
            "height=18",
            "width=32,height=32",
            "pixel-aspect-ratio=1/1",
            "width=32,pixel-aspect-ratio=1/1",
            "height=90,pixel-aspect-ratio=1/1",
            "width=[1,32],height=[1,32],pixel-aspect-ratio=1/1",
            "width=[96,400],pixel-aspect-ratio=1/1",
            "width=[1,32],height=[1,32]",
            "height=18,pixel-aspect-ratio=[1/1,2/1]",
        ] {
            let shape = |Frame { info, .. }| (info.width(), info.height(), info.par());
            assert_eq!(
                shape(ours.convert(&frame, wanted)),
                shape(reference.convert(&frame, wanted)),
                "{input} to {wanted}"
            );
        }
    }
});

case!(the_format_that_loses_least_is_chosen, [NoGpu], {
    let mut ours = Chain::new("cudaconvert");
    for (input, offered, expected) in [
        ("NV12", "{RGBA,I420,NV12}", "NV12"),
        ("NV12", "{P010_10LE,RGBA,Y444,I420}", "I420"),
        ("UYVY", "{NV12,Y444,Y42B}", "Y42B"),
        ("BGRA", "{NV12,BGRx,RGBA}", "RGBA"),
        ("P010_10LE", "{NV12,I420_10LE}", "I420_10LE"),
    ] {
        let got = ours.convert(
            &Frame::noise(&sized(input, [16, 16])),
            &format!("format={offered}"),
        );
        assert_eq!(got.info.format().to_str(), expected, "{input} to {offered}");
    }
});

case!(colorimetry_is_kept_unless_the_peer_names_one, [NoGpu], {
    let frame =
        Frame::noise("format=NV12,width=1280,height=720,pixel-aspect-ratio=1/1,colorimetry=bt709");
    let small = Chain::new("cudaconvertscale").convert(&frame, &sized("I420", [320, 180]));
    assert_eq!(small.info.colorimetry(), frame.info.colorimetry());
});

case!(each_element_changes_only_what_its_name_says, [NoGpu], {
    let frame = Frame::noise(&sized("NV12", [16, 16]));
    for (element, wanted) in [("cudaconvert", "width=8"), ("cudascale", "format=RGBA")] {
        assert_eq!(
            Chain::new(element).try_convert(&frame, wanted).err(),
            Some(gst::FlowError::NotNegotiated),
            "{element}"
        );
    }
});

case!(
    equal_caps_pass_the_buffer_through,
    [NoGpu, TestDriver, Gpu],
    {
        let frame = Frame::noise(&sized("NV12", [16, 16]));
        for element in ["cudaconvert", "cudascale", "cudaconvertscale"] {
            let got = Chain::new(element).convert(&frame, "format=NV12");
            assert_eq!(
                got.buffer.peek_memory(0).as_ptr(),
                frame.buffer.peek_memory(0).as_ptr(),
                "{element}"
            );
        }
    }
);

case!(
    timestamps_and_fitting_metas_are_kept,
    [NoGpu, TestDriver],
    {
        let mut frame = Frame::noise(&sized("NV12", [64, 32]));
        let buffer = frame.buffer.make_mut();
        buffer.set_pts(gst::ClockTime::SECOND);
        buffer.set_duration(gst::ClockTime::MSECOND);
        gst_video::VideoCaptionMeta::add(buffer, gst_video::VideoCaptionType::Cea608Raw, &[1, 2]);
        gst_video::VideoRegionOfInterestMeta::add(buffer, "face", (16, 8, 32, 16));
        let got = Chain::new("cudaconvertscale")
            .convert(&frame, &sized("RGBA", [32, 16]))
            .buffer;
        assert_eq!(
            (got.pts(), got.duration()),
            (frame.buffer.pts(), frame.buffer.duration())
        );
        assert_eq!(
            got.meta::<gst_video::VideoCaptionMeta>().unwrap().data(),
            [1, 2]
        );
        assert_eq!(
            got.meta::<gst_video::VideoRegionOfInterestMeta>()
                .unwrap()
                .rect(),
            (8, 4, 16, 8)
        );
    }
);

fn frames_of(chain: &str) -> Vec<Frame> {
    let source =
        "videotestsrc pattern=ball num-buffers=12 ! video/x-raw,format=RGBA,width=96,height=64";
    let outcome = run(&format!(
        "{source} ! {chain} ! video/x-raw,{} ! appsink name=sink",
        sized("NV12", [48, 32])
    ));
    let frame = |sample: &gst::Sample| Frame {
        info: VideoInfo::from_caps(sample.caps().unwrap()).unwrap(),
        buffer: sample.buffer().unwrap().copy_deep().unwrap(),
    };
    outcome.samples.iter().map(frame).collect()
}

case!(every_memory_kind_in_and_out, [NoGpu, TestDriver, Gpu], {
    let expected = frames_of(REFERENCE);
    let scaled = sized("NV12", [48, 32]);
    let mut kinds = vec![
        ("identity".to_owned(), "identity".to_owned()),
        (
            "glupload".to_owned(),
            format!("video/x-raw(memory:GLMemory),{scaled} ! gldownload"),
        ),
    ];
    if level() != Level::NoGpu {
        kinds.push((
            format!("cudaupload ! {CUDA}"),
            format!("{CUDA},{scaled} ! cudadownload"),
        ));
    }
    for (before, _) in &kinds {
        for (_, after) in &kinds {
            let got = frames_of(&format!("{before} ! cudaconvertscale ! {after}"));
            assert_eq!(got.len(), expected.len());
            for (got, expected) in got.iter().zip(&expected) {
                assert_eq!(got.buffer.pts(), expected.buffer.pts());
                let difference = got.colour_difference(expected);
                assert!(difference <= 5.0, "{before} to {after}: {difference}");
            }
        }
    }
});

case!(the_cpu_is_used_with_one_warning, [NoGpu], {
    let outcome = run(
        "videotestsrc num-buffers=3 ! video/x-raw,format=NV12 ! cudaconvert ! video/x-raw,format=RGBA ! fakesink",
    );
    let warnings = outcome.warnings();
    assert!(
        matches!(&warnings[..], [only] if only.contains("CPU")),
        "{warnings:?}"
    );
});

case!(
    the_cpu_can_be_ruled_out,
    [NoGpu],
    env = [("GST_NVCODEC_FALLBACK", "off")],
    {
        let description = "videotestsrc num-buffers=3 ! video/x-raw,format=NV12 ! rscudaconvert ! video/x-raw,format=RGBA ! fakesink";
        let error = run_pipeline(&launch(description)).error().unwrap();
        assert!(error.contains("GST_NVCODEC_FALLBACK"), "{error}");
    }
);

case!(
    videocrop_leaves_its_work_to_the_converter,
    [TestDriver, Gpu],
    {
        let crop = "videocrop left=20 right=28 top=12 bottom=20";
        let expected = frames_of(&format!("{crop} ! {REFERENCE}"));
        let got = frames_of(&format!("cudaupload ! {CUDA} ! {crop} ! cudaconvertscale"));
        assert_eq!(got.len(), expected.len());
        for (got, expected) in got.iter().zip(&expected) {
            assert!(got.colour_difference(expected) <= 3.0);
        }
    }
);

case!(
    work_lands_on_the_chosen_gpu,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,discrete")],
    {
        assert_eq!(frames_of("cudaconvertscale cuda-device-id=1").len(), 12);
        let report = driver::report();
        assert_eq!(Vec::from_iter(report.group("work").into_keys()), ["gpu1"]);
        assert_eq!(
            report.group("launches").into_values().sum::<u64>(),
            12,
            "one launch a frame"
        );
    }
);

case!(only_cudaconvertscale_is_a_video_direction, [NoGpu], {
    let implements = |name| {
        let class = gst::ElementFactory::make(name).build().unwrap().type_();
        class.is_a(glib::Type::from_name("GstVideoDirection").unwrap())
    };
    assert_eq!(
        ["cudaconvertscale", "rscudaconvertscale", "cudascale"].map(implements),
        [true, true, false]
    );
});

case!(
    sizes_past_the_limits_are_refused_with_the_remedy,
    [TestDriver],
    {
        for (from, to, limit) in [
            ([200_000, 2], [20, 2], "131072x65000"),
            ([64, 48], [70_000, 70_000], "70000"),
        ] {
            let [from, to] = [from, to].map(|size| sized("NV12", size));
            let description = format!(
                "videotestsrc num-buffers=1 ! video/x-raw,{from} ! cudascale ! video/x-raw,{to} ! fakesink"
            );
            let error = run_pipeline(&launch(&description)).error().unwrap();
            assert!(
                error.contains(limit) && error.contains("smaller size"),
                "{error}"
            );
        }
    }
);
