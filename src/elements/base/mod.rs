//! What all elements share: their two names, the policy on falling back to the CPU, and properties.

pub mod filter;
pub mod output_queue;
pub mod per_gpu;
pub mod segment_done;

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;

use crate::driver::plugin::empty_subclass;
use crate::driver::{cuda, gstcuda};
use crate::error::{Error, Flow, Result};
pub use crate::trace::stats_property;

pub const AUTHOR: &str = "gst-plugin-nvcodec contributors";
pub const FALLBACK_VARIABLE: &str = "GST_NVCODEC_FALLBACK";

/// Whether `backend=auto` may use the CPU, and the plain names exist without a GPU.
pub fn fallback_allowed() -> bool {
    !std::env::var_os(FALLBACK_VARIABLE).is_some_and(|value| value.eq_ignore_ascii_case("off"))
}

/// Whether any GPU can run kernels and copies.
pub fn has_gpu() -> bool {
    cuda::devices().is_ok()
}

/// Fails, with the reason, unless some GPU can run our kernels.
pub fn check_kernels() -> Result<()> {
    gstcuda::available()?;
    let gpus = cuda::devices()?.iter();
    gpus.map(cuda::Device::check_kernels)
        .reduce(Result::or)
        .unwrap_or(Ok(()))
}

/// Fails, with the `reason` for leaving the GPU, if the CPU is ruled out.
pub fn check_cpu_allowed(reason: &Error) -> Result<()> {
    let policy = format_args!("{FALLBACK_VARIABLE}=off rules out the CPU");
    match fallback_allowed() {
        true => Ok(()),
        false => Err(reason.clone().context(policy)),
    }
}

/// The rank of a codec: above the software codecs if one of its GPU backends can run.
pub fn codec_rank(on_gpu: bool) -> gst::Rank {
    if on_gpu {
        gst::Rank::PRIMARY + 1
    } else {
        gst::Rank::NONE
    }
}

/// Registers an element as `name`, in place of upstream's, and as `rs` + `name`.
///
/// `on_gpu` says whether one of its GPU backends can run.
pub fn register(
    plugin: &gst::Plugin,
    name: &str,
    rank: gst::Rank,
    class: glib::Type,
    on_gpu: bool,
) -> Result<(), glib::BoolError> {
    if on_gpu || fallback_allowed() {
        // Registering over a factory swaps only its type and keeps its rank, caps and metadata.
        // Removing our own cached factory would orphan it in applications that hold it.
        if let Some(factory) = upstream_factory(name, class) {
            gst::Registry::get().remove_feature(&factory);
        }
        gst::Element::register(Some(plugin), name, rank, class)?;
    }
    register_alias(plugin, name, class)
}

/// Registers only `rs` + `name`, which leaves the plain name to upstream.
pub fn register_alias(
    plugin: &gst::Plugin,
    name: &str,
    class: glib::Type,
) -> Result<(), glib::BoolError> {
    // A class remembers one factory, so each name needs its own to report the right one.
    let type_name = format!("{}Alias", class.name());
    let alias = empty_subclass(class, &type_name);
    gst::Element::register(Some(plugin), &format!("rs{name}"), gst::Rank::NONE, alias)
}

/// The factory that holds `name`, if its metadata is not that of our `class`.
pub fn upstream_factory(name: &str, class: glib::Type) -> Option<gst::ElementFactory> {
    let factory = gst::ElementFactory::find(name)?;
    let class = glib::Class::<gst::Element>::from_type(class)?;
    let keys = [
        gst::ELEMENT_METADATA_AUTHOR,
        gst::ELEMENT_METADATA_DESCRIPTION,
    ];
    let differs = keys
        .iter()
        .any(|key| factory.metadata(key) != class.metadata(key));
    differs.then_some(factory)
}

/// Names an unnamed element after its factory, as upstream's are: `nvh264dec0`. GStreamer derives the
/// name from the class, which would give `rsnvh264dec0`. Call it from `constructed`.
pub fn name_after_factory(element: &impl IsA<gst::Element>) {
    let (element, name) = (element.as_ref(), element.as_ref().name());
    let class = element.type_().name().to_ascii_lowercase();
    let number = name
        .strip_prefix(class.trim_start_matches("gst"))
        .and_then(|rest| rest.trim_start_matches('-').parse::<u32>().ok());
    // `Element::factory` can still be unset while the first element of a class is being made.
    let factory = gst::Registry::get()
        .features_by_plugin("nvcodec")
        .into_iter()
        .flat_map(Cast::downcast::<gst::ElementFactory>)
        .find(|factory| factory.element_type() == element.type_());
    if let (Some(factory), Some(number)) = (factory, number) {
        element.set_property("name", format!("{}{number}", factory.name()));
    }
}

/// Whether the pad is in a flush, or shut down.
pub fn flushes(pad: &impl IsA<gst::Pad>) -> bool {
    pad.pad_flags().contains(gst::PadFlags::FLUSHING)
}

/// Posts the refusal of a stream's last frames, which no later buffer carries back to the source.
pub fn report_last_push(element: &impl IsA<gst::Element>, failure: gst::FlowError) {
    gst::element_error!(
        element.as_ref(),
        gst::StreamError::Failed,
        ("The next element did not take the last frames: {failure}. Link one that takes these caps")
    );
}

/// Passes on the result of a codec's last drain. An unlinked codec is left to its upstream, since a
/// `tee` tolerates such a branch.
pub fn end_codec_stream(element: &impl IsA<gst::Element>, flow: Flow) -> Flow {
    if let Err(failure @ gst::FlowError::NotNegotiated) = flow {
        report_last_push(element, failure);
    }
    flow
}

/// The `cuda-device-id` property, an `i32`.
pub fn device_id_property() -> glib::ParamSpec {
    glib::ParamSpecInt::builder("cuda-device-id")
        .nick("CUDA device ID")
        .blurb("The GPU to use (-1: that of the shared CUDA context, else the first that suits)")
        .minimum(-1)
        .default_value(-1)
        .mutable_ready()
        .build()
}

/// Posts the one warning that an element gives when `backend=auto` settles for a slower backend.
#[derive(Debug, Default)]
pub struct Fallback {
    warned: AtomicBool,
}

impl Fallback {
    /// Asks to use the CPU because of `reason`: warns if that is allowed, and fails if it is not.
    pub fn to_cpu(&self, element: &impl IsA<gst::Element>, reason: &Error) -> Result<()> {
        check_cpu_allowed(reason)?;
        self.warn(element, format_args!("Running on the CPU: {reason}"));
        Ok(())
    }

    /// Posts `text`, unless a warning was posted since the last `reset`.
    pub fn warn(&self, element: &impl IsA<gst::Element>, text: impl Display) {
        if !self.warned.swap(true, Ordering::Relaxed) {
            gst::element_warning!(element.as_ref(), gst::LibraryError::Init, ("{text}"));
        }
    }

    pub fn reset(&self) {
        self.warned.store(false, Ordering::Relaxed);
    }
}
