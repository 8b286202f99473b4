//! How many CUDA contexts a process makes, and on which GPUs.

use std::ffi::c_void;

use gst::prelude::*;
use gstnvcodec::testing::driver::library;
use gstnvcodec::testing::memory::Gpu;

use crate::case;
use crate::support::contexts::private_context;
use crate::support::{need_elements, run, skip};

/// Makes a context and gives its id. The driver numbers the contexts of a process as they are made.
fn next_id() -> u64 {
    type GetId = unsafe extern "C" fn(*mut c_void, *mut u64) -> u32;
    let driver = library::open(library::CUDA).unwrap();
    let gpu = Gpu::offered_by(&private_context(0)).unwrap();
    let mut id = 0;
    // SAFETY: this is the function's type, and the context is alive.
    unsafe {
        let Ok(get_id) = driver.get::<GetId>("cuCtxGetId") else {
            skip("the driver is older than CUDA 12");
        };
        assert_eq!(get_id(gpu.context().raw().cast(), &mut id), 0);
    }
    id
}

case!(
    decoding_stitching_and_encoding_make_one_context,
    [TestDriver, Gpu],
    {
        need_elements(&["x264enc"]);
        let (first, before) = (next_id(), next_id());
        assert!(
            before > first,
            "ids do not count contexts: {first}, then {before}"
        );
        let camera = "videotestsrc num-buffers=3 ! video/x-raw,format=I420,width=160,height=96 ! x264enc ! h264parse \
                  ! nvh264dec backend=nvdec ! queue ! st.";
        let outcome = run(&format!(
            "videostitcher name=st backend=cuda width=256 height=128 ! cudaconvertscale ! nvh264enc ! appsink name=sink {camera} {camera}"
        ));
        assert_eq!(outcome.samples.len(), 3);
        let after = next_id();
        let made = (after - before) / (before - first) - 1;
        assert!(
            made <= 1,
            "{made} contexts: ids {first}, {before}, then {after}"
        );
    }
);

case!(
    a_branch_follows_the_one_element_that_names_a_gpu,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,discrete")],
    {
        need_elements(&["x264enc"]);
        let branch = |gpu: u32, chooser: &str| {
            let element = |factory: &str| {
                let id = if factory == chooser { gpu as i32 } else { -1 };
                format!("{factory} name={factory}{gpu} cuda-device-id={id}")
            };
            format!(
                "videotestsrc num-buffers=2 ! video/x-raw,format=I420,width=320,height=128 ! x264enc ! h264parse ! {} ! queue ! {} \
             ! video/x-raw(memory:CUDAMemory),width=160,height=64 ! {} ! fakesink",
                element("nvh264dec"),
                element("cudascale"),
                element("nvh264enc")
            )
        };
        let factories = ["nvh264dec", "cudascale", "nvh264enc"];
        for chooser in factories {
            for gpus in [&[1][..], &[0, 1]] {
                let branches: Vec<_> = gpus.iter().map(|&gpu| branch(gpu, chooser)).collect();
                let outcome = run(&branches.join(" "));
                for (gpu, factory) in gpus
                    .iter()
                    .flat_map(|gpu| factories.map(|factory| (gpu, factory)))
                {
                    let mut query = gst::query::Context::new("gst.cuda.context");
                    assert!(
                        outcome.element(&format!("{factory}{gpu}")).src_pads()[0].query(&mut query)
                    );
                    let used = Gpu::offered_by(query.context().unwrap())
                        .unwrap()
                        .context()
                        .device()
                        .id;
                    assert_eq!(
                        used, *gpu,
                        "{factory}, when {chooser} chooses among {gpus:?}"
                    );
                }
            }
        }
    }
);
