//! The base class of the transfers, the converters and the deinterlacer.
//!
//! It owns the contexts, the pools and the output thread. On its own it moves frames unchanged
//! between the kinds of memory that a subclass's pad templates allow.

mod imp;
mod order;

use std::sync::Arc;

use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::BaseTransformImpl;
use once_cell::sync::Lazy;

use crate::error::{Flow, Result};
use crate::memory::{Exporter, FORMATS, FrameWork, Gpu, Importer, MemoryKind, template_caps};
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
            $crate::elements::base::element_metadata!($long_name, $klass, $description);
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

/// All formats in the given kinds of memory.
pub fn caps(kinds: &[MemoryKind]) -> gst::Caps {
    template_caps(kinds, &FORMATS)
}

/// The methods of `ElementImpl` for a subclass that runs kernels. Its pads take every kind of memory, and
/// it fails on the way to READY if it has no backend.
macro_rules! kernel_element {
    ($sink_caps:expr) => {
        fn pad_templates() -> &'static [gst::PadTemplate] {
            static TEMPLATES: Lazy<[gst::PadTemplate; 2]> = Lazy::new(|| {
                let all = filter::caps(&MemoryKind::ALL);
                $crate::elements::base::always_pads(&$sink_caps(all.clone()), &all)
            });
            &*TEMPLATES
        }

        fn change_state(
            &self,
            transition: gst::StateChange,
        ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
            if transition == gst::StateChange::NullToReady {
                $crate::elements::base::KernelBackend::Auto.check(&*self.obj())?;
            }
            self.parent_change_state(transition)
        }
    };
}
pub(crate) use kernel_element;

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

/// The work of a subclass that holds frames back, or makes several from one. It gives its results to
/// [`Filter::send`] and [`Filter::forward`], and keeps at most [`SEQUENCE_HOLDS`] inputs between calls.
pub trait Sequence: Send {
    fn push(&mut self, input: gst::Buffer, filter: &Filter) -> Flow;

    /// Sends what is held back, and forgets all frames. Nothing that follows belongs with them.
    fn finish(&mut self, filter: &Filter) -> Flow;

    /// Forgets all frames, after a flush.
    fn discard(&mut self, filter: &Filter);
}

pub const SEQUENCE_HOLDS: u32 = 2;

impl Filter {
    /// Like [`Filter::set_operation`]. The sequence that it replaces is finished first.
    pub fn set_sequence(&self, sequence: Option<Box<dyn Sequence>>) {
        self.imp().finish_sequence();
        self.imp().drain();
        self.imp().set_sequence(sequence);
    }

    /// A buffer without memory that has the timestamps and flags of `input`, and the metas that `transform_meta` keeps.
    pub fn metadata_of(&self, input: &gst::BufferRef) -> Result<gst::Buffer, gst::FlowError> {
        self.imp().metadata_of(input)
    }

    /// Sends the frame that `work` makes from `input`, with the timestamps, flags and metas of `metadata`.
    pub fn send(
        &self,
        input: &gst::BufferRef,
        metadata: gst::Buffer,
        work: impl FnOnce(&Io<'_>) -> Result<FrameWork>,
    ) -> Flow {
        self.imp()
            .send(MemoryKind::of_buffer(input), metadata, work)
    }

    /// Sends a frame unchanged, after those that were sent before it.
    pub fn forward(&self, input: gst::Buffer) -> Flow {
        self.imp().forward(input)
    }

    /// Says that the frame just sent, at `output`, was timed from the input at `input` alone. A frame that
    /// starts between the two is then delayed until after it.
    pub fn guessed_time(&self, input: gst::ClockTime, output: gst::ClockTime) {
        self.imp().order.lock().guessed(input, output);
    }

    /// Call it from `set_caps`, after chaining up. Without an operation, frames are only copied.
    pub fn set_operation(&self, operation: Arc<dyn Operation>) {
        *self.imp().operation.lock() = Some(operation);
    }

    /// Gives downstream this kind of memory if it names that, even where the input's kind would do. Call
    /// it from `constructed`.
    pub fn prefer(&self, kind: MemoryKind) {
        self.imp().preferred_kind.get_or_init(|| kind);
    }

    /// Opens a subclass's backend by the rule of [`crate::fallback`], and reports which one it is.
    pub fn open_backend<T>(
        &self,
        on_gpu: impl Fn(&Gpu) -> Result<T>,
        on_cpu: impl Fn() -> Result<T>,
    ) -> Result<T> {
        self.imp().open_backend(on_gpu, on_cpu)
    }

    /// Has both pads negotiate again after a change of settings, and calls `configure` with their current
    /// caps, because the base class calls `set_caps` only if those change.
    pub fn renegotiate(
        &self,
        configure: impl FnOnce(&gst::Caps, &gst::Caps) -> Result<(), glib::BoolError>,
    ) {
        if self.configure_again(configure) {
            self.reconfigure_src();
            self.reconfigure_sink();
        }
    }

    /// Calls `configure` with the caps of the two pads, and says whether there are any.
    pub fn configure_again(
        &self,
        configure: impl FnOnce(&gst::Caps, &gst::Caps) -> Result<(), glib::BoolError>,
    ) -> bool {
        let caps = (self.sink_pad().current_caps()).zip(self.src_pad().current_caps());
        // It has accepted these caps before.
        caps.is_some_and(|(input, output)| configure(&input, &output).is_ok())
    }

    pub fn metrics(&self) -> &Metrics {
        &self.imp().metrics
    }
}
