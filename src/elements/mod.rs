//! The GStreamer classes: properties, pads, negotiation and events.
#![deny(unsafe_code)]

pub mod common;
mod convert;
mod courier;
mod decoder;
mod encoder;
pub mod filter;
mod per_gpu;
mod segment_done;
mod stitcher;
mod tracer;
mod transfer;
pub mod upstream;

/// Registers every element of the plugin.
pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    upstream::declare_dependencies(plugin);
    decoder::hardware::load(plugin);
    upstream::load(plugin);
    decoder::hardware::store(plugin);
    decoder::register(plugin)?;
    encoder::register(plugin)?;
    stitcher::register(plugin)?;
    transfer::register(plugin)?;
    convert::register(plugin)?;
    tracer::register(plugin)
}
