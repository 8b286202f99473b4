//! `nvh264dec`, `nvh265dec` and `nvvp9dec`.

mod backends;
pub mod clip;
mod colour;
mod conformance;
mod damage;
mod engines;
pub mod ffmpeg;
mod field_headers;
mod fields;
mod hardware;
mod idle_sessions;
mod joints;
mod messages;
mod next_stream;
mod open_gop;
mod playback;
mod real_streams;
mod refusals;
mod sei;
mod selection;
mod surfaces;
mod vp9;

use gst::prelude::*;

/// The element named `decoder`.
fn decoder_of(pipeline: &gst::Pipeline) -> gst::Element {
    pipeline.by_name("decoder").unwrap()
}

fn dropped_by(decoder: &gst::Element) -> u64 {
    let stats: gst::Structure = decoder.property("stats");
    stats.get("dropped").unwrap()
}
