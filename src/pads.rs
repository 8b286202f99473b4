//! Following the links of a pipeline.

use gst::prelude::*;

/// The pads that `pad` is linked to inside its element, or across the edge of a bin for a ghost pad.
/// This avoids `iterate_internal_links`, which panics on a pad that has no parent, such as one that an
/// application made.
pub fn internal_links(pad: &gst::Pad) -> Vec<gst::Pad> {
    let mut links = Vec::new();
    pad.forward(|link| {
        links.push(link.clone());
        false
    });
    links
}
