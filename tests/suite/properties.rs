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
            let encode = |meanwhile: fn(&gst::Element)| {
                let pipeline = launch(&format!(
                    "videotestsrc num-buffers=4 pattern=ball ! video/x-raw,format=NV12,width=160,height=64 \
                     ! {encoder} name=encoder ! appsink name=sink"
                ));
                let element = pipeline.by_name("encoder").unwrap();
                element.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
                    if info.buffer().unwrap().offset() == 2 {
                        meanwhile(&pad.parent_element().unwrap());
                    }
                    gst::PadProbeReturn::Ok
                });
                let outcome = run_pipeline(&pipeline);
                let stream = Vec::from_iter(outcome.samples.iter().map(bytes_of));
                assert_eq!(stream.len(), 4, "{encoder}");
                (stream, outcome.warnings().len())
            };
            assert!(encode(|_| {}) == encode(write_back), "{encoder}");
        }
    }
);
