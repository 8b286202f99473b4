//! Keeps the elements of upstream's nvcodec plugin, whose file ours hides by having its name.

use std::env;
use std::path::PathBuf;

use gst::PluginDependencyFlags as Flags;
use once_cell::sync::Lazy;

use crate::driver::plugin::{NvcodecFile, gstreamer_library_folder};
use crate::elements::base::AUTHOR;

const FILE_NAME: &str = "libgstnvcodec.so";
const UPSTREAM_VARIABLE: &str = "GST_NVCODEC_UPSTREAM";

static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    let description = Some("Loading of upstream's nvcodec plugin");
    gst::DebugCategory::new("nvupstream", gst::DebugColorFlags::empty(), description)
});

/// Registers upstream's elements as part of `plugin`, if its file is installed and wanted.
pub fn load(plugin: &gst::Plugin) {
    let candidates = candidates();
    for path in &candidates {
        if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
            let (folder, name) = (folder.to_string_lossy(), name.to_string_lossy());
            plugin.add_dependency(&[], &[&folder], &[&name], Flags::empty());
        }
    }
    let found = find();
    // Other threads can make elements meanwhile, and would get upstream's under the names that are ours.
    let protection = found
        .as_ref()
        .map(|(_, file)| file.protect_factories_by(AUTHOR));
    if let Some(Err(error)) = &protection {
        gst::warning!(CAT, "{error}");
    }
    match found {
        Some((path, file)) if file.init(plugin) => gst::info!(CAT, "loaded {}", path.display()),
        Some((path, _)) => gst::warning!(CAT, "{} failed to start", path.display()),
        None if candidates.is_empty() => {}
        None => gst::warning!(CAT, "upstream's plugin is not among {candidates:?}"),
    }
}

/// Upstream's plugin, opened but not started: the first candidate that is no copy of ours.
pub fn find() -> Option<(PathBuf, NvcodecFile)> {
    candidates()
        .into_iter()
        .filter(|path| path.exists())
        .find_map(|path| {
            let file = NvcodecFile::open(&path)
                .inspect_err(|error| gst::warning!(CAT, "{error}"))
                .ok()?;
            let ours = file.source().to_bytes() == env!("CARGO_PKG_NAME").as_bytes();
            (!ours).then_some((path, file))
        })
}

/// The files that GStreamer would have considered, in its order, and those that a package of ours
/// has moved from there into a folder such as `gstreamer-1.0-upstream`.
fn candidates() -> Vec<PathBuf> {
    match env::var_os(UPSTREAM_VARIABLE) {
        Some(value) if value.eq_ignore_ascii_case("off") => return Vec::new(),
        Some(path) if !path.is_empty() => return std::path::absolute(path).into_iter().collect(),
        _ => {}
    }
    let mut folders = search_path("GST_PLUGIN_PATH").unwrap_or_default();
    folders.extend(search_path("GST_PLUGIN_SYSTEM_PATH").unwrap_or_else(|| {
        let user = glib::user_data_dir().join("gstreamer-1.0/plugins");
        let system = gstreamer_library_folder().map(|folder| folder.join("gstreamer-1.0"));
        [user].into_iter().chain(system).collect()
    }));
    let places = |folder: &PathBuf| {
        let folder = std::path::absolute(folder).ok()?;
        let mut diverted = folder.file_name()?.to_owned();
        diverted.push("-upstream");
        Some([
            folder.join(FILE_NAME),
            folder.with_file_name(diverted).join(FILE_NAME),
        ])
    };
    folders.iter().filter_map(places).flatten().collect()
}

fn search_path(variable: &str) -> Option<Vec<PathBuf>> {
    let value = env::var_os(format!("{variable}_1_0")).or_else(|| env::var_os(variable))?;
    Some(env::split_paths(&value).collect())
}

/// Tells the registry what the set of elements and their ranks depend on, so that it scans again.
pub fn declare_dependencies(plugin: &gst::Plugin) {
    let variables = [
        UPSTREAM_VARIABLE,
        crate::fallback::VARIABLE,
        "GST_PLUGIN_PATH",
        "GST_PLUGIN_PATH_1_0",
        "GST_PLUGIN_SYSTEM_PATH",
        "GST_PLUGIN_SYSTEM_PATH_1_0",
        "CUDA_VISIBLE_DEVICES",
        "CUDA_DEVICE_ORDER",
        "NVIDIA_VISIBLE_DEVICES",
        "NVIDIA_DRIVER_CAPABILITIES",
    ];
    // One each, because GStreamer's hash of a list forgets all but its last few variables.
    for variable in variables {
        plugin.add_dependency(&[variable], &[], &[], Flags::empty());
    }

    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let folders = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/lib/wsl/lib"];
    let libraries = ["libcuda.so.1", "libnvcuvid.so.1", "libnvidia-encode.so.1"];
    plugin.add_dependency(&["LD_LIBRARY_PATH"], &folders, &libraries, Flags::empty());
    // The loader's cache changes when a driver is installed in any other folder.
    plugin.add_dependency(&[], &["/etc"], &["ld.so.cache"], Flags::empty());
    let nodes = ["nvidiactl", "nvidia-uvm", "nvidia0", "dxg"];
    plugin.add_dependency(&[], &["/dev"], &nodes, Flags::empty());
}
