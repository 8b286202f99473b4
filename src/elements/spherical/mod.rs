//! `mp4spherical`: marks the video of an MP4 file as 360-degree, as the file leaves the muxer.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! nvh264enc ! h264parse ! mp4mux ! mp4spherical \
//!     ! filesink location=sphere.mp4
//! ```

mod boxes;
mod imp;
mod metadata;
mod movie;
mod rewriter;

use gst::prelude::*;

glib::wrapper! {
    pub struct Mp4Spherical(ObjectSubclass<imp::Mp4Spherical>) @extends gst::Element, gst::Object;
}

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    let class = Mp4Spherical::static_type();
    gst::Element::register(Some(plugin), "mp4spherical", gst::Rank::NONE, class)
}
