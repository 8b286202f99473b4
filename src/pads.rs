//! Following the links of a pipeline.

use gst::prelude::*;

/// The pads on the other side of `pad`'s element, or of the edge of a bin, that it passes data to or
/// gets data from. `iterate_internal_links` panics on a pad without a parent, such as an application's own.
pub fn internal_links(pad: &gst::Pad) -> Vec<gst::Pad> {
    let mut links = Vec::new();
    pad.forward(|link| {
        links.push(link.clone());
        false
    });
    links
}
