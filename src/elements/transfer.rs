//! `cudaupload` and `cudadownload`. The [`Filter`] base class does the copying, so all that each adds is the
//! kinds of memory on its pads.

use gst::prelude::*;
use gst::subclass::prelude::*;
use once_cell::sync::Lazy;

use super::base;
use super::base::filter::{self, Filter};
use crate::memory::MemoryKind::{Cuda, Gl, System};

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    for (name, class) in [
        ("cudaupload", Upload::static_type()),
        ("cudadownload", Download::static_type()),
    ] {
        base::register(plugin, name, gst::Rank::NONE, class, base::has_gpu())?;
    }
    Ok(())
}

macro_rules! transfer {
    ($name:ident($imp:ident), $long_name:literal, $description:literal, $sink:expr => $source:expr, $preferred_kind:expr) => {
        filter::element! {
            $name($imp): Filter;
            metadata($long_name, "Filter/Video", $description);
            ObjectImpl {
                fn constructed(&self) {
                    self.parent_constructed();
                    if let Some(kind) = $preferred_kind {
                        self.obj().upcast_ref::<Filter>().prefer(kind);
                    }
                }
            }
            ElementImpl {
                fn pad_templates() -> &'static [gst::PadTemplate] {
                    static TEMPLATES: Lazy<[gst::PadTemplate; 2]> =
                        Lazy::new(|| base::always_pads(&filter::caps(&$sink), &filter::caps(&$source)));
                    &*TEMPLATES
                }
            }
        }
    };
}

transfer!(
    Upload(UploadImp),
    "CUDA uploader",
    "Moves video from system or GL memory into CUDA memory",
    [System, Gl, Cuda] => [Cuda, System],
    // An element that names CUDA memory gets it, even if it takes system memory too.
    base::has_gpu().then_some(Cuda)
);

transfer!(
    Download(DownloadImp),
    "CUDA downloader",
    "Moves video from CUDA memory into system or GL memory",
    [Cuda, System] => [System, Gl, Cuda],
    None
);
