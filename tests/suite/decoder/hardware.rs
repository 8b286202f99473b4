//! Ranks, caps and the choice of GPU on machines whose GPUs do not decode everything.

use std::path::PathBuf;

use gst::prelude::*;

use super::ffmpeg::BASELINE;
use crate::case;
use crate::support::{
    Level, Outcome, active_backend, driver, launch, level, run, run_pipeline, scratch,
};

const TWO_GPUS: (&str, &str) = ("TEST_CUDA_GPUS", "discrete,discrete");
const NO_FALLBACK: (&str, &str) = ("GST_NVCODEC_FALLBACK", "off");

fn rank(name: &str) -> Option<i32> {
    gst::ElementFactory::find(name).map(|factory| factory.rank().into())
}

fn high_10() -> PathBuf {
    let path = scratch("high-10.mp4");
    run(&format!(
        "videotestsrc num-buffers=20 ! video/x-raw,format=I420_10LE,width=128,height=96 ! x264enc ! mp4mux ! filesink location={}",
        path.display()
    ));
    path
}

/// Plays twenty frames through each autoplugger, and expects that decoder and no warning.
fn assert_autoplugged(path: PathBuf, decoder: &str) {
    let uri = format!("uri=file://{}", path.display());
    for front in ["uridecodebin", "uridecodebin3", "playbin", "playbin3"] {
        let outcome = match front.starts_with("play") {
            true => run(&format!("{front} {uri} video-sink=\"fakesink sync=false\"")),
            false => run(&format!("{front} {uri} ! fakesink")),
        };
        let elements = outcome.pipeline.iterate_recurse().into_iter().flatten();
        let decoders = elements.filter(|element| element.is::<gst_video::VideoDecoder>());
        let names = Vec::from_iter(decoders.map(|element| element.factory().unwrap().name()));
        assert_eq!(
            (names, outcome.warnings()),
            (vec![decoder.into()], vec![]),
            "{front}"
        );
    }
}

fn decode_by_name(path: PathBuf, decoder: &str) -> Outcome {
    let source = format!("filesrc location={} ! qtdemux ! h264parse", path.display());
    run_pipeline(&launch(&format!(
        "{source} ! {decoder} name=decoder ! appsink name=sink"
    )))
}

case!(
    a_gpu_without_nvdec_leaves_playback_to_others,
    [TestDriver],
    env = [(test_nvdec::GPUS, "none")],
    {
        assert_eq!([rank("nvh264dec"), rank("nvh265dec")], [Some(0); 2]);
        assert_autoplugged(BASELINE.path(), "avdec_h264");
        assert_eq!(driver::count("contexts"), 0);
    }
);

case!(
    a_refused_query_costs_the_rank_and_no_stream,
    [TestDriver],
    env = [(test_nvdec::GPUS, "refusing")],
    {
        assert_eq!(rank("nvh264dec"), Some(0));
        let outcome = decode_by_name(BASELINE.path(), "nvh264dec");
        assert_eq!((outcome.error(), outcome.samples.len()), (None, 20));
        assert_eq!(active_backend(&outcome.element("decoder")), "software");
        let warnings = outcome.warnings();
        assert!(
            matches!(&warnings[..], [only] if only.contains("containers")),
            "{warnings:?}"
        );
    }
);

case!(
    the_names_count_the_gpus_that_decode,
    [TestDriver],
    env = [
        ("TEST_CUDA_GPUS", "discrete,discrete,discrete"),
        (test_nvdec::GPUS, "none,h264,h264")
    ],
    {
        assert_eq!(
            [
                rank("nvh264dec"),
                rank("nvh264device1dec"),
                rank("nvh264device2dec")
            ],
            [Some(257), Some(256), None]
        );
        for (name, gpu) in [("nvh264dec", 1), ("nvh264device1dec", 2)] {
            let work = format!("work.gpu{gpu}");
            assert_eq!(driver::count(&work), 0);
            let outcome = decode_by_name(BASELINE.path(), name);
            assert_eq!(active_backend(&outcome.element("decoder")), "nvdec");
            assert!(driver::count(&work) > 0, "{name}");
        }
        assert_eq!(driver::count("work.gpu0"), 0);
    }
);

case!(
    loading_the_plugin_takes_the_capabilities_from_the_registry,
    [TestDriver],
    env = [TWO_GPUS],
    {
        let decoder = gst::ElementFactory::make("nvh264device1dec")
            .build()
            .unwrap();
        assert_eq!(decoder.property::<i32>("cuda-device-id"), 1);
        assert_eq!(driver::count("contexts"), 0);
    }
);

case!(
    autopluggers_pass_us_over_for_what_the_gpu_does_not_decode,
    [TestDriver],
    {
        assert_autoplugged(high_10(), "avdec_h264");
        assert_autoplugged(BASELINE.path(), "nvh264dec");
        let by_name = decode_by_name(high_10(), "nvh264dec");
        assert_eq!((by_name.error(), by_name.samples.len()), (None, 20));
    }
);

case!(
    without_a_fallback_the_caps_state_what_the_gpu_decodes,
    [TestDriver, Gpu],
    env = [NO_FALLBACK],
    {
        let factory = gst::ElementFactory::find("nvh264dec").unwrap();
        let takes = |fields: &str| {
            let caps = format!("video/x-h264,stream-format=avc,alignment=au,{fields}");
            factory.can_sink_all_caps(&caps.parse::<gst::Caps>().unwrap())
        };
        assert!(takes("profile=high,width=1920,height=1080"));
        assert!(!takes("profile=high-4:2:2,width=1920,height=1080"));
        assert!(!takes("profile=high,width=16384,height=1080"));
        if level() == Level::TestDriver {
            assert_autoplugged(high_10(), "avdec_h264");
            run(&format!(
                "filesrc location={} ! qtdemux ! h264parse ! video/x-h264,stream-format=byte-stream ! filesink location={}",
                high_10().display(),
                scratch("high-10.h264").display()
            ));
            let by_name = launch(&format!(
                "filesrc location={} ! h264parse ! nvh264dec ! fakesink",
                scratch("high-10.h264").display()
            ));
            let error = run_pipeline(&by_name).error().unwrap();
            assert!(
                error.contains("10-bit") && error.contains(NO_FALLBACK.0),
                "{error}"
            );
        }
        let outcome = decode_by_name(BASELINE.path(), "nvh264dec");
        assert_eq!((outcome.error(), outcome.samples.len()), (None, 20));
    }
);
