//! Writing back the value that a property has must change nothing. Tools that save and restore an
//! element's settings, such as `GstPreset`, do that for every property.

use gst::prelude::*;

use crate::case;
use crate::support::{bytes_of, launch, run_pipeline};

pub fn write_back(element: &gst::Element) {
    let is_ours = |spec: &&glib::ParamSpec| {
        spec.owner_type().name().starts_with("GstRs")
            && spec.flags().contains(glib::ParamFlags::READWRITE)
    };
    let specs = element.list_properties();
    let names = Vec::from_iter(specs.iter().filter(is_ours).map(|spec| spec.name()));
    assert!(names.contains(&"cuda-device-id"));
    for name in names {
        element.set_property_from_value(name, &element.property_value(name));
    }
}

case!(
    an_encoder_gives_the_same_stream_and_warnings,
    [TestDriver],
    {
        for encoder in [
            "nvh264enc",
            "nvh264enc backend=cuda",
            "nvcudah264enc",
            "nvcudah264enc preset=low-latency",
            "nvautogpuh264enc qp-const=20",
        ] {
            let encode = |prepare: fn(&gst::Element)| {
                let pipeline = launch(&format!(
                    "videotestsrc num-buffers=3 pattern=ball ! video/x-raw,format=NV12,width=160,height=64 \
                     ! {encoder} name=encoder ! appsink name=sink"
                ));
                prepare(&pipeline.by_name("encoder").unwrap());
                let outcome = run_pipeline(&pipeline);
                let stream = Vec::from_iter(outcome.samples.iter().map(bytes_of));
                assert_eq!(stream.len(), 3, "{encoder}");
                // The CUDA encoder has no CABAC, and says so to whoever asks for it.
                let warnings = outcome.warnings().into_iter();
                (
                    stream,
                    warnings
                        .filter(|it| !it.contains("stream: cabac ("))
                        .count(),
                )
            };
            assert!(encode(|_| {}) == encode(write_back), "{encoder}");
        }
    }
);
