//! Tells from the elements after the decoder that they will take frames as fast as they come.

use gst::prelude::*;

use crate::pads::internal_links;

/// Whether only caps filters and our own GPU filters lie between `pad` and a sink that waits for nothing: not for
/// the clock, and not for the application to take a frame.
pub fn is_known_to_be_fast(pad: &gst::Pad) -> bool {
    let Some(sink) = pad.peer() else {
        return false;
    };
    let element = sink.parent_element().filter(|it| !it.is::<gst::Bin>());
    let factory = element.as_ref().and_then(|it| it.factory());
    let name = factory.as_ref().map(|factory| factory.name());
    let passes_on = match (&element, name.as_deref()) {
        (Some(sink), Some("fakesink")) => {
            return !sink.property::<bool>("sync") && !sink.property::<bool>("signal-handoffs");
        }
        (Some(sink), Some("appsink")) => {
            let has_room = sink.property::<u32>("max-buffers") == 0 || sink.property("drop");
            return !sink.property::<bool>("sync") && has_room;
        }
        (Some(element), name) => {
            name == Some("capsfilter") || element.type_().name().starts_with("GstRsCuda")
        }
        // The edge of a bin.
        (None, _) => true,
    };
    passes_on && matches!(&internal_links(&sink)[..], [only] if is_known_to_be_fast(only))
}
