//! How elements that queue frames end their streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gst::prelude::*;

use crate::case;
use crate::support::{launch, run_pipeline};

/// `source` ends in an element named `last`. The sink answers EOS to its third buffer.
pub fn assert_stops_with_its_sink(source: &str) {
    let pipeline = launch(&format!("{source} ! video/x-raw ! fakesink num-buffers=3"));
    let pushes = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&pushes);
    let last = pipeline.by_name("last").unwrap();
    last.src_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        counter.fetch_add(1, Ordering::Relaxed);
        gst::PadProbeReturn::Ok
    });
    assert_eq!(run_pipeline(&pipeline).error(), None);
    assert_eq!(pushes.load(Ordering::Relaxed), 3);
}

case!(a_filter_drops_its_queue, [TestDriver, Gpu], {
    assert_stops_with_its_sink(
        "videotestsrc num-buffers=40 ! video/x-raw,format=NV12,width=64,height=64 ! cudaupload ! video/x-raw(memory:CUDAMemory) ! cudadownload name=last",
    );
});

case!(a_stitch_that_nothing_takes_is_an_error, [TestDriver], {
    let pipeline = launch(
        "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=64,height=64 ! videostitcher width=128 height=64",
    );
    let error = run_pipeline(&pipeline).error().unwrap();
    assert!(error.contains("linked"), "{error}");
});

case!(
    a_codecs_refused_last_frame_is_an_error,
    [NoGpu, TestDriver],
    {
        let source = "videotestsrc num-buffers=1 ! video/x-raw,format=I420,width=64,height=64";
        for codec in ["nvh264enc", "x264enc ! nvh264dec ! video/x-raw"] {
            let pipeline = launch(&format!(
                "{source} ! {codec} ! fakesink name=end async=false"
            ));
            let end = pipeline.by_name("end").unwrap();
            end.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, |_, info| {
                info.flow_res = Err(gst::FlowError::NotNegotiated);
                gst::PadProbeReturn::Handled
            });
            assert!(run_pipeline(&pipeline).error().is_some(), "{codec}");
        }
    }
);

case!(an_encoder_on_a_loose_branch_is_no_error, [NoGpu], {
    let pipeline = launch(
        "videotestsrc num-buffers=60 ! video/x-raw,format=NV12,width=64,height=64,framerate=60/1 ! tee name=t \
         t. ! queue max-size-buffers=0 ! identity sync=true ! fakesink t. ! nvh264enc",
    );
    assert_eq!(run_pipeline(&pipeline).error(), None);
});
