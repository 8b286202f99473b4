//! `nvh264dec` and `nvh265dec`.

mod backends;
mod clip;
mod colour;
mod conformance;
mod damage;
mod engines;
pub mod ffmpeg;
mod fields;
mod hardware;
mod messages;
mod next_stream;
mod playback;
mod real_streams;
mod refusals;
mod sei;
mod surfaces;

use gst::prelude::*;

/// The element named `decoder`.
fn decoder_of(pipeline: &gst::Pipeline) -> gst::Element {
    pipeline.by_name("decoder").unwrap()
}

fn dropped_by(decoder: &gst::Element) -> u64 {
    let stats: gst::Structure = decoder.property("stats");
    stats.get("dropped").unwrap()
}
