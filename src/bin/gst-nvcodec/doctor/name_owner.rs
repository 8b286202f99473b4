//! Whose `nvh264dec` an application gets, and why.

use std::fmt;
use std::path::{Path, PathBuf};

use gst::prelude::*;
use serde::Serialize;

use super::field;
use crate::output::Finding;
use crate::plugin;

#[derive(Serialize)]
pub struct NameOwner {
    /// `ours`, `upstream` or `nobody`.
    owner: &'static str,
    /// The one plugin file of our name that GStreamer uses.
    file: Option<PathBuf>,
    reason: String,
    /// The H.264 decoder of the highest rank.
    decodebin_choice: Option<String>,
}

pub fn check(findings: &mut Vec<Finding>) -> NameOwner {
    let file = gst::Registry::get()
        .find_plugin("nvcodec")
        .and_then(|plugin| plugin.filename());
    let plugin_is_ours = plugin::tracer_factory().is_some();
    let decoder = gst::ElementFactory::find("nvh264dec").and_then(|factory| factory.load().ok());
    let owner = match decoder.map(|factory| factory.element_type().name()) {
        Some(type_name) if type_name.starts_with("GstRs") => "ours",
        Some(_) => "upstream",
        None => "nobody",
    };
    let reason = match &file {
        None => "No libgstnvcodec.so loads from GStreamer's plugin path.".into(),
        Some(file) if !plugin_is_ours => format!(
            "GStreamer uses only the first libgstnvcodec.so in its plugin path, and that is \
             upstream's, {}.",
            place(file)
        ),
        Some(file) if owner == "ours" => format!(
            "GStreamer uses only the first libgstnvcodec.so in its plugin path, and that is ours, {}.",
            place(file)
        ),
        Some(_) => "Our plugin is loaded, but GST_NVCODEC_FALLBACK=off keeps it from taking the \
                    name where NVDEC cannot run."
            .into(),
    };
    if !plugin_is_ours {
        findings.push(Finding {
            kind: "plugin-not-used",
            subject: "libgstnvcodec.so".into(),
            problem: format!("Applications do not get our elements. {reason}"),
            remedy: plugin::install_advice(),
        });
    }
    NameOwner {
        owner,
        file,
        reason,
        decodebin_choice: highest_ranked_decoder(),
    }
}

fn place(file: &Path) -> String {
    let holds_file = |variable: &&str| {
        let folders = std::env::var_os(variable).unwrap_or_default();
        let mut folders = std::env::split_paths(&folders);
        folders.any(|folder| !folder.as_os_str().is_empty() && file.starts_with(folder))
    };
    match ["GST_PLUGIN_PATH_1_0", "GST_PLUGIN_PATH"]
        .into_iter()
        .find(holds_file)
    {
        Some(variable) => format!("found through {variable}"),
        None if file.starts_with(glib::user_data_dir()) => "in your own plugin folder".into(),
        None => "in the system's plugin folder".into(),
    }
}

fn highest_ranked_decoder() -> Option<String> {
    let h264 = gst::Caps::new_empty_simple("video/x-h264");
    let kind = gst::ElementFactoryType::DECODER;
    let decoders = gst::ElementFactory::factories_with_type(kind, gst::Rank::MARGINAL);
    let decoders = decoders
        .into_iter()
        .filter(|factory| factory.can_sink_any_caps(&h264));
    // Equal ranks go by name, as in decodebin.
    let best = decoders.min_by_key(|factory| (std::cmp::Reverse(factory.rank()), factory.name()));
    best.map(|factory| factory.name().into())
}

impl fmt::Display for NameOwner {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        field(
            out,
            "nvh264dec",
            &format!("{}. {}", self.owner, self.reason),
        )?;
        if let Some(file) = &self.file {
            field(out, "Plugin file", &file.display().to_string())?;
        }
        field(
            out,
            "decodebin picks",
            self.decodebin_choice
                .as_deref()
                .unwrap_or("no H.264 decoder"),
        )
    }
}
