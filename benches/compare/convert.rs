//! Converting and scaling. Except from GL, both sides get one frame again and again, so the source costs nothing.

use gst::prelude::*;

use crate::harness::*;

inventory::submit!(Area(cases));

const FRAME: &str = "videotestsrc num-buffers=1";

fn cases() -> Vec<Case> {
    let ours_alone = |name: &str, input: &str, element: &str, output: &str, frames: u64| {
        let chain = format!(
            "{FRAME} ! video/x-raw,{input} ! cudaupload ! {CUDA} ! imagefreeze num-buffers={frames} ! {element} ! {CUDA},{output}"
        );
        Case::new(format!("convert/{name}"), move |_| rate(&chain, frames))
    };
    let on_gpu = |name: &str, input: &str, element: &str, output: &str, frames: u64| {
        ours_alone(name, input, element, output, frames).against_upstream_1_28()
    };
    let (hd, uhd) = ("width=1920,height=1080", "width=3840,height=2160");
    let (nv12, bgrx) = (format!("format=NV12,{uhd}"), format!("format=BGRx,{uhd}"));
    let uploaded = format!(
        "{FRAME} ! video/x-raw,format=BGRx,{hd} ! imagefreeze num-buffers=600 ! cudaupload ! cudaconvert ! {CUDA},format=NV12"
    );
    let from_gl = |side| {
        // Upstream's converter takes only CUDA memory.
        let upload = if side == Side::Ours {
            ""
        } else {
            "cudaupload !"
        };
        let source = "gltestsrc num-buffers=1000 pattern=snow ! video/x-raw(memory:GLMemory),width=320,height=240";
        rate(
            &format!("{source} ! {upload} cudaconvert ! {CUDA},format=NV12"),
            1000,
        )
    };
    vec![
        on_gpu(
            "2160p-nv12-to-rgba",
            &nv12,
            "cudaconvert",
            "format=RGBA",
            4000,
        )
        .target(Target::Ratio(1.5)),
        on_gpu(
            "2160p-bgrx-to-nv12",
            &bgrx,
            "cudaconvert",
            "format=NV12",
            4000,
        )
        .target(Target::Ratio(1.5)),
        on_gpu(
            "1080p-nv12-to-360p-rgbp",
            &format!("format=NV12,{hd}"),
            "cudaconvertscale",
            "format=RGBP,width=640,height=360",
            10_000,
        )
        .target(Target::Ratio(1.5)),
        on_gpu("2160p-nv12-to-1080p", &nv12, "cudascale", hd, 4000),
        // Upstream neither maps tones nor keeps fields apart, so there is nothing to compare these with.
        ours_alone(
            "2160p-p010-pq-to-1080p-nv12-bt709",
            &format!("format=P010_10LE,colorimetry=bt2100-pq,{uhd}"),
            "cudaconvertscale",
            &format!("format=NV12,colorimetry=bt709,{hd}"),
            4000,
        )
        .target(Target::AtLeast(5000.0)),
        ours_alone(
            "1080i-uyvy-to-nv12",
            &format!("format=UYVY,interlace-mode=interleaved,{hd}"),
            "cudaconvert",
            "format=NV12",
            10_000,
        ),
        Case::new("convert/1080p-system-bgrx-to-nv12", move |_| {
            rate(&uploaded, 600)
        })
        .against_upstream_1_28()
        .target(Target::Ratio(2.5)),
        Case::new("convert/240p-from-gl", from_gl).against_upstream_1_28(),
    ]
}

fn rate(chain: &str, frames: u64) -> Measurement {
    let pipeline = launch(&format!("{chain} ! fakesink name=sink"));
    let pad = pipeline
        .by_name("sink")
        .unwrap()
        .static_pad("sink")
        .unwrap();
    // CUDA buffers may be pushed while their kernels are still queued, and those must be timed too.
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |pad, info| {
        if info
            .event()
            .is_some_and(|event| event.type_() == gst::EventType::Eos)
        {
            let last: gst::Sample = pad.parent().unwrap().property("last-sample");
            finish_work_on(last.buffer().unwrap().peek_memory(0));
        }
        gst::PadProbeReturn::Ok
    });
    throughput_of(&pipeline, frames)
}

fn finish_work_on(memory: &gst::MemoryRef) {
    type Sync = unsafe extern "C" fn(*mut gst::ffi::GstMemory);
    // SAFETY: the library is already loaded, this is the function's type, and the caps make it CUDA memory.
    unsafe {
        let library = libloading::Library::new("libgstcuda-1.0.so.0").unwrap();
        // GStreamer 1.22 lacks the function, and pushes only finished buffers.
        if let Ok(sync) = library.get::<Sync>("gst_cuda_memory_sync") {
            sync(memory.as_mut_ptr());
        }
    }
}
