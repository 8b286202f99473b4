//! `nvh264dec` and `nvh265dec`: one element, to which a codec adds its caps.
//!
//! `input` runs on the streaming thread and `output` on whichever thread `runner` gives it.

mod backend;
mod format;
mod health;
mod imp;
mod input;
mod length;
mod output;
mod runner;
mod settings;
mod variants;

use super::{common, per_gpu};
use crate::codec::decoder::nvdec;

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    let on_gpu = common::has_gpu() && nvdec::load().is_ok();
    for (stem, class) in variants::all() {
        common::register(
            plugin,
            &format!("{stem}dec"),
            common::codec_rank(on_gpu),
            class,
            on_gpu,
        )?;
        if on_gpu {
            per_gpu::register(plugin, class, per_gpu::rank(), |gpu| {
                format!("{stem}device{gpu}dec")
            })?;
        }
    }
    Ok(())
}
