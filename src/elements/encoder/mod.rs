//! `nvh264enc`: H.264 encoding on NVENC, in CUDA kernels or in software. See `docs/encoding.md`.

mod caps;
mod cuda_names;
mod imp;
mod output;
mod properties;

use gst::prelude::*;
use gst_video::subclass::prelude::*;
use once_cell::sync::Lazy;

use super::base::{self, per_gpu};
use crate::codec::encode::availability;
use crate::driver::cuda;
use crate::driver::nvenc::driver_is_too_old;

static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    gst::DebugCategory::new(
        "rsnvh264enc",
        gst::DebugColorFlags::empty(),
        Some("H.264 encoder"),
    )
});

glib::wrapper! {
    pub struct H264Encoder(ObjectSubclass<imp::H264Encoder>)
        @extends gst_video::VideoEncoder, gst::Element, gst::Object;
}

glib::wrapper! {
    pub struct CudaH264Encoder(ObjectSubclass<cuda_names::CudaH264Encoder>)
        @extends H264Encoder, gst_video::VideoEncoder, gst::Element, gst::Object;
}

crate::driver::plugin::derivable!(H264Encoder, VideoEncoderImpl);

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    let class = H264Encoder::static_type();
    let on_gpu = availability::is_on_gpu();
    // Upstream's encoders work on some drivers that are too old for our NVENC backend.
    if driver_is_too_old() && base::upstream_factory("nvh264enc", class).is_some() {
        return base::register_alias(plugin, "nvh264enc", class);
    }
    base::register(plugin, "nvh264enc", base::codec_rank(on_gpu), class, on_gpu)?;
    // Upstream numbers the GPUs that have NVENC. The others, which encode in kernels, come after those.
    let mut gpus: Vec<_> = cuda::devices()
        .unwrap_or_default()
        .iter()
        .map(|gpu| gpu.id)
        .collect();
    let with_nvenc = availability::gpus_with_nvenc();
    gpus.sort_by_key(|id| !with_nvenc.contains(id));
    per_gpu::register(plugin, class, per_gpu::rank(), &gpus, |index| {
        format!("nvh264device{index}enc")
    })?;
    cuda_names::register(plugin, on_gpu, &gpus)
}
