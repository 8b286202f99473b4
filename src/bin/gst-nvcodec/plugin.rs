//! Finds the plugin through GStreamer's registry, as any application does.

use std::path::PathBuf;

use gst::prelude::*;
use gstnvcodec::command::driver::cuda::{Context, devices};
use gstnvcodec::command::error::{Error, Result};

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

/// Makes sure that our plugin is there, from the registry or else from the build, and gives the factory
/// of its tracer.
pub fn load() -> Result<gst::TracerFactory> {
    let from_build = || {
        gst::Plugin::load_file(beside_command()?).ok()?;
        tracer_factory()
    };
    tracer_factory().or_else(from_build).ok_or_else(|| {
        error!(
            MissingPlugin,
            "GStreamer does not find our plugin. {}",
            install_advice()
        )
    })
}

/// Starts GStreamer with our plugin, and runs `work` while the first GPU is held open.
///
/// Opening a GPU takes a good part of a second. It thus happens while the work reads its inputs'
/// headers, and only once however many pipelines that runs.
pub fn with_elements<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    init_gstreamer()?;
    load()?;
    if gst::ElementFactory::find("avtrim").is_none() {
        return Err(too_old());
    }
    // libav's elements believe a demuxer that takes full-range video for limited, and ours read the stream's headers.
    for name in ["nvh264dec", "nvh265dec"] {
        let decoder = gst::ElementFactory::find(name).filter(|it| it.rank() == gst::Rank::NONE);
        decoder.inspect(|it| it.set_rank(gst::Rank::PRIMARY + 1));
    }
    std::thread::scope(|scope| {
        let context = scope.spawn(|| Context::primary(devices().ok()?.first()?).ok());
        let result = work();
        drop(context.join());
        result
    })
}

pub fn too_old() -> Error {
    error!(
        MissingPlugin,
        "the plugin that GStreamer finds is older than this command. {}",
        install_advice()
    )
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
