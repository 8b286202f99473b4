//! `nvh264dec` and `nvh265dec`: one element, to which a codec adds its caps.
//!
//! `input` runs on the streaming thread and `output` on whichever thread `runner` gives it.

mod backend;
mod format;
pub mod hardware;
mod health;
mod imp;
mod input;
mod length;
mod negotiation;
mod output;
mod runner;
mod settings;
mod variants;

use super::base;
use super::base::per_gpu;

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
