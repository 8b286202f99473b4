//! Video on NVIDIA GPUs for GStreamer: decoding, stitching and encoding with frames that stay on the GPU.
//!
//! The interface is GStreamer's: elements, properties and caps. An application that links the plugin in,
//! instead of installing it, calls [`plugin_register_static`] once after `gst::init`.

// Each module imports only from those in the groups below it. `docs/architecture.md` describes them.
mod plugin;

mod elements;

mod codec;

mod stitch;

mod convert;
mod deinterlace;

mod memory;

mod driver;

mod fallback;
mod work_queue;

mod trace;

mod colour;
mod error;
mod output_file;
mod pads;
mod property_enum;
mod rounding;

/// What the `gst-nvcodec` command uses. It may change in any release.
#[cfg(feature = "_command")]
#[doc(hidden)]
pub mod command;

/// What the Python package uses. It may change in any release.
#[cfg(feature = "_command")]
#[doc(hidden)]
pub mod python;

/// Every layer, for the tests and benchmarks.
#[cfg(feature = "_testing")]
#[doc(hidden)]
pub mod testing {
    macro_rules! export {
        ($($layer:ident),+) => {$(
            pub mod $layer {
                pub use crate::$layer::*;
            }
        )+};
    }
    export!(
        codec,
        convert,
        deinterlace,
        driver,
        error,
        memory,
        output_file,
        plugin,
        stitch,
        trace
    );
}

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
