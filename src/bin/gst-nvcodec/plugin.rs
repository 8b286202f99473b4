//! Finds the plugin through GStreamer's registry, as any application does.

use std::path::PathBuf;

use gst::prelude::*;
use gstnvcodec::command::error::Result;

use crate::output::error;

pub fn init_gstreamer() -> Result<()> {
    gst::init().map_err(|cause| error!(Unavailable, "cannot start GStreamer: {cause}"))
}

/// The plugin file that a build leaves next to this command.
pub fn beside_command() -> Option<PathBuf> {
    let path = std::env::current_exe()
        .ok()?
        .with_file_name("libgstnvcodec.so");
    path.is_file().then_some(path)
}

/// The factory of `nvtrace`. Upstream's plugin has none, so this also tells whether ours is loaded.
pub fn tracer_factory() -> Option<gst::TracerFactory> {
    let feature = gst::Registry::get().lookup_feature("nvtrace")?;
    feature.load().ok()?.downcast().ok()
}

/// What to do when GStreamer does not find our plugin.
pub fn install_advice() -> String {
    match beside_command().as_deref().and_then(|path| path.parent()) {
        Some(folder) => format!(
            "Run scripts/install, or put {} first in GST_PLUGIN_PATH.",
            folder.display()
        ),
        None => "Run scripts/install, or put the folder that holds our libgstnvcodec.so first in \
                 GST_PLUGIN_PATH."
            .into(),
    }
}
