//! Video on NVIDIA GPUs for GStreamer: decoding, stitching and encoding with frames that stay on the GPU.
//!
//! The modules are layers, and each imports only from those after it: [`elements`], [`codec`],
//! [`stitch`], [`memory`], [`kernels`], [`driver`], [`trace`], then [`output_file`], [`colour`] and [`error`].

pub mod codec;
pub mod colour;
pub mod convert;
pub mod driver;
pub mod elements;
pub mod error;
mod fallback;
pub mod memory;
pub mod output_file;
mod pads;
pub mod plugin;
pub mod stitch;
pub mod trace;
mod work_queue;

fn plugin_init(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    plugin::register(plugin)
}

gst::plugin_define!(
    nvcodec,
    env!("CARGO_PKG_DESCRIPTION"),
    plugin_init,
    // Version checks such as `gst-inspect-1.0 --exists` read the leading numbers as a GStreamer
    // version, and want a recent one. They stop reading at the `+`.
    concat!(
        "1.28.0+rs",
        env!("CARGO_PKG_VERSION"),
        "-",
        env!("COMMIT_ID")
    ),
    "MIT/X11",
    env!("CARGO_PKG_NAME"),
    env!("CARGO_PKG_NAME"),
    "Unknown package origin",
    env!("BUILD_REL_DATE")
);
