//! Every element follows one rule when the GPU's memory is full as it starts.

use gstnvcodec::testing::driver::cuda::DeviceBuffer;
use gstnvcodec::testing::driver::gstcuda::Gpu;

use crate::case;
use crate::decoder::ffmpeg::BASELINE;
use crate::support::{driver, launch, run_pipeline};

const SOURCE: &str = "videotestsrc num-buffers=20 ! video/x-raw,format=NV12,width=160,height=64";

/// A pipeline for each element, with these properties. Each gives 20 frames.
fn pipelines(decoder: &str, encoder: &str, stitcher: &str) -> [String; 3] {
    let file = BASELINE.path();
    [
        format!(
            "filesrc location={} ! qtdemux ! h264parse ! nvh264dec {decoder}",
            file.display()
        ),
        format!("{SOURCE} ! nvh264enc {encoder}"),
        format!("{SOURCE} ! videostitcher {stitcher} width=128 height=64"),
    ]
}

fn with_auto() -> impl Iterator<Item = String> {
    let filters = [
        "cudaupload",
        "cudadownload",
        "cudadeinterlace mode=interlaced fields=top",
        "cudaconvertscale ! video/x-raw,format=RGBA,width=32",
    ];
    (pipelines("", "", "").into_iter()).chain(filters.map(|filter| format!("{SOURCE} ! {filter}")))
}

/// A context is the first thing that needs the GPU's memory.
fn fill_the_gpu() {
    driver::keep_failing("cuDevicePrimaryCtxRetain", 0, driver::OUT_OF_MEMORY);
}

#[track_caller]
fn assert_falls_back(chain: &str) {
    let outcome = run_pipeline(&launch(&format!("{chain} ! appsink name=sink")));
    assert_eq!(
        (outcome.error(), outcome.samples.len()),
        (None, 20),
        "{chain}"
    );
    let mut warnings = outcome.warnings();
    warnings.retain(|text| !text.contains("for want of pinned memory"));
    assert!(
        matches!(&warnings[..], [only] if only.contains("nvidia-smi shows who holds")),
        "{chain}: {warnings:?}"
    );
}

#[track_caller]
fn assert_fails(chain: &str, word: &str) {
    let error = run_pipeline(&launch(&format!("{chain} ! fakesink"))).error();
    let is_clear =
        |text: &String| text.contains("nvidia-smi shows who holds") && text.contains(word);
    assert!(error.as_ref().is_some_and(is_clear), "{chain}: {error:?}");
}

case!(auto_takes_the_cpu_with_one_warning, [TestDriver], {
    fill_the_gpu();
    with_auto().for_each(|chain| assert_falls_back(&chain));
});

case!(a_chain_that_would_use_cuda_memory_runs_too, [TestDriver], {
    fill_the_gpu();
    let chain = "cudaupload ! cudaconvertscale ! nvh264enc ! nvh264dec ! cudadownload";
    let outcome = run_pipeline(&launch(&format!("{SOURCE} ! {chain} ! appsink name=sink")));
    assert_eq!((outcome.error(), outcome.samples.len()), (None, 20));
    assert_eq!(outcome.warnings().len(), 5, "{:?}", outcome.warnings());
});

case!(
    a_decoder_with_a_context_but_no_room_takes_the_cpu,
    [TestDriver],
    {
        let gpu = Gpu::primary(0).unwrap();
        let _taken =
            DeviceBuffer::new(gpu.context(), gpu.context().free_memory().unwrap() - 4096).unwrap();
        let [decoder, ..] = pipelines("", "", "");
        assert_falls_back(&decoder);
    }
);

case!(a_named_backend_is_an_error, [TestDriver], {
    fill_the_gpu();
    for chain in pipelines("backend=nvdec", "backend=cuda", "backend=cuda") {
        assert_fails(&chain, "backend=");
    }
});

case!(
    without_a_fallback_it_is_an_error,
    [TestDriver],
    env = [("GST_NVCODEC_FALLBACK", "off")],
    {
        fill_the_gpu();
        with_auto().for_each(|chain| assert_fails(&chain, "GST_NVCODEC_FALLBACK=off"));
    }
);
