//! The names and ranks under which elements are registered.

use gst::prelude::*;

use crate::driver::plugin::empty_subclass;
use crate::fallback;

pub const AUTHOR: &str = "gst-plugin-nvcodec contributors";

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
    if on_gpu || fallback::cpu_allowed() {
        // Registering over a factory would keep its rank, caps and metadata, so upstream's is removed
        // first. Our own from the registry's cache must stay, because applications may hold it.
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

/// The templates of an element that has one sink pad and one source pad.
pub fn always_pads(sink: &gst::Caps, source: &gst::Caps) -> [gst::PadTemplate; 2] {
    use gst::PadDirection::{Sink, Src};
    [("sink", Sink, sink), ("src", Src, source)].map(|(name, direction, caps)| {
        gst::PadTemplate::new(name, direction, gst::PadPresence::Always, caps)
            .expect("the template's name and caps are constant")
    })
}

/// The `metadata` method of `ElementImpl`.
macro_rules! element_metadata {
    ($long_name:literal, $klass:literal, $description:literal) => {
        fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
            use gst::subclass::ElementMetadata;
            static METADATA: std::sync::LazyLock<ElementMetadata> =
                std::sync::LazyLock::new(|| {
                    ElementMetadata::new(
                        $long_name,
                        $klass,
                        $description,
                        $crate::elements::base::AUTHOR,
                    )
                });
            Some(&METADATA)
        }
    };
}
pub(crate) use element_metadata;
