//! What the plugin registers, with and without a driver.

use gst::prelude::*;

use crate::case;
use crate::support::{Level, active_backend, launch, level, run, run_pipeline, tool};

/// Each element, a part of its classification, and the values of its `backend`.
const ELEMENTS: [(&str, &str, &[&str]); 11] = [
    (
        "nvh264dec",
        "Codec/Decoder/Video",
        &["auto", "nvdec", "software"],
    ),
    (
        "nvh265dec",
        "Codec/Decoder/Video",
        &["auto", "nvdec", "software"],
    ),
    (
        "nvvp9dec",
        "Codec/Decoder/Video",
        &["auto", "nvdec", "software"],
    ),
    (
        "nvh264enc",
        "Codec/Encoder/Video",
        &["auto", "nvenc", "cuda", "software"],
    ),
    ("cudaupload", "Filter/Video", &[]),
    ("cudadownload", "Filter/Video", &[]),
    ("cudaconvert", "Filter/Converter/Video", &[]),
    ("cudascale", "Filter/Converter/Video/Scaler", &[]),
    ("cudaconvertscale", "Filter/Converter/Video/Scaler", &[]),
    ("cudadeinterlace", "Filter/Effect/Video/Deinterlace", &[]),
    ("videostitcher", "Video", &["auto", "cuda", "cpu"]),
];

fn factory(name: &str) -> gst::ElementFactory {
    gst::ElementFactory::find(name).unwrap_or_else(|| panic!("{name} is not registered"))
}

case!(
    every_element_and_alias_describes_itself,
    [NoGpu, TestDriver, Gpu],
    {
        for (plain, klass, backends) in ELEMENTS {
            for name in [plain.to_owned(), format!("rs{plain}")] {
                let factory = factory(&name);
                assert!(
                    factory.klass().contains(klass),
                    "{name}: {}",
                    factory.klass()
                );
                for text in [factory.longname(), factory.description(), factory.author()] {
                    assert!(!text.is_empty(), "{name}");
                }
                let cuda = |template: &gst::StaticPadTemplate| {
                    template.caps().to_string().contains("memory:CUDAMemory")
                };
                assert!(factory.static_pad_templates().iter().any(cuda), "{name}");

                let element = factory.create().build().unwrap();
                assert!(element.type_().name().starts_with("GstRs"), "{name}");
                assert_eq!(element.factory().unwrap(), factory, "{name}");
                check_properties(&element, backends);
            }
        }
    }
);

case!(
    an_unnamed_element_is_named_after_its_factory,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,discrete")],
    {
        let features = gst::Registry::get().features_by_plugin("nvcodec");
        let factories: Vec<gst::ElementFactory> =
            features.into_iter().flat_map(Cast::downcast).collect();
        assert!(factories.len() > ELEMENTS.len());
        for factory in factories {
            for number in 0..2 {
                let element = factory.create().build().unwrap();
                assert_eq!(element.name(), format!("{}{number}", factory.name()));
            }
            let named = factory.create().name("mine0").build().unwrap();
            assert_eq!(named.name(), "mine0");
        }
    }
);

fn check_properties(element: &gst::Element, backends: &[&str]) {
    let class = element.type_();
    for property in element.list_properties() {
        let described = property.blurb().is_some_and(|blurb| !blurb.is_empty());
        assert!(described, "{class}: {} has no description", property.name());
    }
    assert_eq!(element.property::<i32>("cuda-device-id"), -1, "{class}");
    element.set_property("cuda-device-id", 1);
    assert_eq!(element.property::<i32>("cuda-device-id"), 1, "{class}");

    let read_only = |name| {
        let flags = element.find_property(name).expect(name).flags();
        assert!(
            !flags.contains(glib::ParamFlags::WRITABLE),
            "{class}: {name}"
        );
    };
    read_only("stats");
    if !backends.is_empty() {
        read_only("active-backend");
        let backend = element.property_value("backend");
        let (values, default) = glib::EnumValue::from_value(&backend).unwrap();
        let nicks: Vec<_> = values.values().iter().map(|value| value.nick()).collect();
        assert_eq!((&nicks[..], default.nick()), (backends, "auto"), "{class}");
    }
}

case!(gst_inspect_prints_every_element, [NoGpu, TestDriver], {
    for (plain, ..) in ELEMENTS {
        for name in [plain.to_owned(), format!("rs{plain}")] {
            let exists = tool("gst-inspect-1.0").args(["--exists", &name]).status();
            assert!(exists.unwrap().success(), "{name}");
            let output = tool("gst-inspect-1.0").arg(&name).output().unwrap();
            let text = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success(), "{name}: {output:?}");
            assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{name}");
            for part in [
                "GstRs",
                "SINK template",
                "SRC template",
                "cuda-device-id",
                "MIT",
            ] {
                assert!(text.contains(part), "{name} lacks {part}:\n{text}");
            }
        }
    }
});

/// The test driver's GPU decodes H.264, and neither H.265 nor VP9, as a GTX 970 does.
fn runs_on_the_gpu(name: &str) -> bool {
    match level() {
        Level::NoGpu => false,
        Level::TestDriver => !["nvh265dec", "nvvp9dec"].contains(&name),
        Level::Gpu => true,
    }
}

case!(
    only_codecs_on_a_gpu_have_a_rank,
    [NoGpu, TestDriver, Gpu],
    {
        for (name, klass, _) in ELEMENTS {
            let ranked = klass.starts_with("Codec") && runs_on_the_gpu(name);
            assert_eq!(
                i32::from(factory(name).rank()),
                if ranked { 257 } else { 0 },
                "{name}"
            );
            assert_eq!(factory(&format!("rs{name}")).rank(), gst::Rank::NONE);
        }
    }
);

case!(
    fallback_off_keeps_the_plain_names_for_a_gpu,
    [NoGpu, TestDriver, Gpu],
    env = [("GST_NVCODEC_FALLBACK", "off")],
    {
        for (name, ..) in ELEMENTS {
            assert_eq!(
                gst::ElementFactory::find(name).is_some(),
                runs_on_the_gpu(name),
                "{name}"
            );
            factory(&format!("rs{name}"));
        }
    }
);

/// A pipeline for each element that has a CPU backend, and that backend's name.
fn cpu_pipelines() -> [(String, &'static str); 3] {
    let source = "videotestsrc num-buffers=5 ! video/x-raw,format=I420,width=256,height=128";
    [
        ("x264enc ! rsnvh264dec name=it BACKEND", "software"),
        ("rsnvh264enc name=it BACKEND", "software"),
        ("rsvideostitcher name=it width=128 height=64 BACKEND", "cpu"),
    ]
    .map(|(middle, backend)| (format!("{source} ! {middle} ! appsink name=sink"), backend))
}

case!(auto_warns_once_when_it_lands_on_the_cpu, [NoGpu], {
    for (description, backend) in cpu_pipelines() {
        let outcome = run(&description.replace("BACKEND", ""));
        let warnings = outcome.warnings();
        assert!(
            matches!(&warnings[..], [only] if only.contains("driver")),
            "{description}: {warnings:?}"
        );
        assert_eq!(active_backend(&outcome.element("it")), backend);
        assert_eq!(outcome.samples.len(), 5, "{description}");
    }
});

case!(
    fallback_off_allows_the_cpu_only_by_name,
    [NoGpu],
    env = [("GST_NVCODEC_FALLBACK", "off")],
    {
        for (description, backend) in cpu_pipelines() {
            let error = run_pipeline(&launch(&description.replace("BACKEND", ""))).error();
            assert!(
                error
                    .as_ref()
                    .is_some_and(|text| text.contains("GST_NVCODEC_FALLBACK")),
                "{description}: {error:?}"
            );

            let outcome = run(&description.replace("BACKEND", &format!("backend={backend}")));
            assert_eq!(
                (outcome.samples.len(), outcome.warnings()),
                (5, vec![]),
                "{description}"
            );
        }
    }
);

case!(
    a_gpu_that_is_too_old_for_the_kernels_converts_and_stitches_on_the_cpu,
    [TestDriver],
    env = [("TEST_CUDA_KEPLER", "0")],
    {
        for element in ["cudaconvertscale", "videostitcher"] {
            let outcome = run(&format!(
                "videotestsrc num-buffers=3 ! video/x-raw,width=256,height=128 ! {element} ! video/x-raw,format=I420,width=128,height=64 ! appsink name=sink"
            ));
            let warnings = outcome.warnings();
            assert!(
                matches!(&warnings[..], [only] if only.contains("compute capability 3.")),
                "{warnings:?}"
            );
            assert_eq!(outcome.samples.len(), 3);
        }
        assert_eq!(crate::support::driver::count("calls.cuModuleLoadData"), 0);
    }
);
