//! Registers the elements, beside those of upstream's plugin that we do not replace.
#![deny(unsafe_code)]

pub mod upstream;

use crate::elements::{
    convert, decoder, deinterlace, encoder, recording, spherical, stitcher, tracer, transfer,
};

/// Registers every element of the plugin.
pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    upstream::declare_dependencies(plugin);
    decoder::hardware::load(plugin);
    upstream::load(plugin);
    decoder::hardware::store(plugin);
    decoder::register(plugin)?;
    encoder::register(plugin)?;
    stitcher::register(plugin)?;
    spherical::register(plugin)?;
    recording::register(plugin)?;
    transfer::register(plugin)?;
    convert::register(plugin)?;
    deinterlace::register(plugin)?;
    tracer::register(plugin)
}
