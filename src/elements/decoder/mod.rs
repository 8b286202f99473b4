//! `nvh264dec`, `nvh265dec` and `nvvp9dec`: one element, to which a codec adds its caps.
//!
//! `input` runs on the streaming thread. `output` runs there too if the stream is live, and otherwise on
//! the output thread of the scheduler; `runner` decides which. A new codec starts in `variants`.

mod backend;
mod colour;
mod corruption;
mod format;
mod frame_info;
mod gop_history;
pub mod hardware;
mod imp;
mod input;
mod length;
mod metas;
mod negotiation;
mod output;
mod pace;
mod report;
mod runner;
mod scan;
mod selection;
mod settings;
mod submitter;
mod variants;

use once_cell::sync::Lazy;

use super::base::{self, per_gpu};

static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    gst::DebugCategory::new(
        "rsnvdec",
        gst::DebugColorFlags::empty(),
        Some("H.264, H.265 and VP9 decoders"),
    )
});

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    for (stem, codec, class) in variants::all() {
        let gpus = hardware::gpus_for(codec);
        let on_gpu = !gpus.is_empty();
        base::register(
            plugin,
            &format!("{stem}dec"),
            base::codec_rank(on_gpu),
            class,
            on_gpu,
        )?;
        per_gpu::register(plugin, class, per_gpu::rank(), &gpus, |index| {
            format!("{stem}device{index}dec")
        })?;
    }
    Ok(())
}
