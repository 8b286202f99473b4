//! `cudadeinterlace`. Its properties, frame rates and timestamps are those of GStreamer's `deinterlace`.

mod caps;
mod history;
mod imp;
mod metadata;
mod settings;
mod timing;
mod weave;

use gst::prelude::*;

use super::base;
use super::base::filter::Filter;

glib::wrapper! {
    pub struct Deinterlace(ObjectSubclass<imp::Deinterlace>) @extends Filter, gst_base::BaseTransform, gst::Element, gst::Object;
}

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    let (class, on_gpu) = (Deinterlace::static_type(), base::check_kernels().is_ok());
    base::register(plugin, "cudadeinterlace", gst::Rank::NONE, class, on_gpu)
}
