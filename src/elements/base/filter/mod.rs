//! The base class of elements that turn each frame into one other: the transfers and the converters.
//!
//! It owns the contexts, the pools and the output thread. On its own it moves frames unchanged
//! between the kinds of memory that a subclass's pad templates allow.

mod imp;

use std::sync::Arc;

use gst::subclass::prelude::*;
use gst_base::subclass::prelude::BaseTransformImpl;
use once_cell::sync::Lazy;

use super::KernelBackend;
use crate::error::Result;
use crate::fallback::Choice;
use crate::memory::{Contexts, Exporter, FORMATS, FrameWork, Importer, MemoryKind, template_caps};
use crate::trace::Metrics;

pub static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    gst::DebugCategory::new(
        "rscudafilter",
        gst::DebugColorFlags::empty(),
        Some("CUDA transfers and converters"),
    )
});

glib::wrapper! {
    pub struct Filter(ObjectSubclass<imp::Filter>) @extends gst_base::BaseTransform, gst::Element, gst::Object;
}

pub trait FilterImpl: BaseTransformImpl + ObjectSubclass<Type: glib::object::IsA<Filter>> {}

crate::driver::plugin::derivable!(Filter, FilterImpl);

/// Declares an element derived from [`Filter`], with its metadata and its own items of each subclassing trait.
macro_rules! element {
    (
        $name:ident($imp:ident): $parent:ty $(, $ancestor:ty)*;
        metadata($long_name:literal, $klass:literal, $description:literal);
        $(ObjectSubclass { $($subclass:tt)* })?
        $(ObjectImpl { $($object:tt)* })?
        $(ElementImpl { $($element:tt)* })?
    ) => {
        glib::wrapper! {
            pub struct $name(ObjectSubclass<$imp>)
                @extends $parent, $($ancestor,)* gst_base::BaseTransform, gst::Element, gst::Object;
        }

        #[derive(Default)]
        pub struct $imp;

        #[glib::object_subclass]
        impl ObjectSubclass for $imp {
            const NAME: &'static str = concat!("GstRsCuda", stringify!($name));
            type Type = $name;
            type ParentType = $parent;
            $($($subclass)*)?
        }

        impl ObjectImpl for $imp {
            $($($object)*)?
        }

        impl GstObjectImpl for $imp {}
        impl $crate::elements::base::filter::FilterImpl for $imp {}

        impl ElementImpl for $imp {
            fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
                static METADATA: Lazy<gst::subclass::ElementMetadata> = Lazy::new(|| {
                    let author = $crate::elements::base::AUTHOR;
                    gst::subclass::ElementMetadata::new($long_name, $klass, $description, author)
                });
                Some(&METADATA)
            }
            $($($element)*)?
        }

        impl gst_base::subclass::prelude::BaseTransformImpl for $imp {
            const MODE: gst_base::subclass::BaseTransformMode =
                gst_base::subclass::BaseTransformMode::NeverInPlace;
            const PASSTHROUGH_ON_SAME_CAPS: bool = false;
            const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;
        }
    };
}
pub(crate) use element;

/// Pads for all formats in the given kinds of memory.
pub fn templates(sink: &[MemoryKind], source: &[MemoryKind]) -> [gst::PadTemplate; 2] {
    [
        ("sink", gst::PadDirection::Sink, sink),
        ("src", gst::PadDirection::Src, source),
    ]
    .map(|(name, direction, kinds)| {
        gst::PadTemplate::new(
            name,
            direction,
            gst::PadPresence::Always,
            &template_caps(kinds, &FORMATS),
        )
        .expect("the template's name and caps are constant")
    })
}

/// What an [`Operation`] works with.
pub struct Io<'a> {
    pub importer: &'a Importer,
    pub exporter: &'a Arc<Exporter>,
    pub frame: u64,
}

/// The work that a subclass does in place of a plain move.
pub trait Operation: Send + Sync {
    /// Queues the work on one frame. The base class adds timestamps, flags and the metas that `transform_meta` keeps.
    fn process(&self, input: gst::Buffer, io: &Io<'_>) -> Result<FrameWork>;
}

impl Filter {
    /// Call it from `set_caps`, after chaining up. Without an operation, frames are only copied.
    pub fn set_operation(&self, operation: Arc<dyn Operation>) {
        *self.imp().operation.lock() = Some(operation);
    }

    /// Gives downstream this kind of memory if it names that, even where the input's kind would do. Call
    /// it from `constructed`.
    pub fn prefer(&self, kind: MemoryKind) {
        self.imp().preferred_kind.get_or_init(|| kind);
    }

    /// Reports the backend that an [`Operation`] has opened.
    pub fn announce(&self, choice: &Choice<KernelBackend>) {
        self.imp().announce(choice);
    }

    pub fn contexts(&self) -> &Contexts {
        &self.imp().contexts
    }

    pub fn metrics(&self) -> &Metrics {
        &self.imp().metrics
    }
}
