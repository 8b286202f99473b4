//! `nvh264enc`: H.264 encoding on NVENC, in CUDA kernels or in software. See `docs/encoding.md`.

mod caps;
mod deliver;
mod dialect;
mod imp;
mod properties;

use gst::prelude::*;
use gst_video::subclass::prelude::*;

use super::{common, per_gpu};
use crate::driver::nvenc::driver_is_too_old;

glib::wrapper! {
    pub struct H264Encoder(ObjectSubclass<imp::H264Encoder>)
        @extends gst_video::VideoEncoder, gst::Element, gst::Object;
}

glib::wrapper! {
    pub struct CudaH264Encoder(ObjectSubclass<dialect::Dialect>)
        @extends H264Encoder, gst_video::VideoEncoder, gst::Element, gst::Object;
}

crate::derivable!(H264Encoder, VideoEncoderImpl);

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    let (class, on_gpu) = (H264Encoder::static_type(), common::has_gpu());
    // Upstream's encoders work on some drivers that are too old for our NVENC backend.
    if driver_is_too_old() && common::upstream_factory("nvh264enc", class).is_some() {
        return common::register_alias(plugin, "nvh264enc", class);
    }
    common::register(
        plugin,
        "nvh264enc",
        common::codec_rank(on_gpu),
        class,
        on_gpu,
    )?;
    per_gpu::register(plugin, class, per_gpu::rank(), &[], |gpu| {
        format!("nvh264device{gpu}enc")
    })?;
    dialect::register(plugin, on_gpu)
}
