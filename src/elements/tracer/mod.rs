//! `nvtrace`: writes a pipeline's timeline as Chrome trace JSON.
//!
//! ```sh
//! GST_TRACERS="nvtrace(file=trace.json)" gst-launch-1.0 videotestsrc num-buffers=30 ! nvh264enc ! fakesink
//! ```

mod buffer_tracker;
mod describe;
mod imp;
mod pending_inputs;

use glib::prelude::*;

glib::wrapper! {
    pub struct NvTrace(ObjectSubclass<imp::NvTrace>) @extends gst::Tracer, gst::Object;
}

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    gst::Tracer::register(Some(plugin), "nvtrace", NvTrace::static_type())
}
