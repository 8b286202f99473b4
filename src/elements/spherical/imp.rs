//! The pads and properties of `mp4spherical`.

use std::sync::LazyLock;

use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::{Mutex, MutexGuard};

use super::metadata::Crop;
use super::rewriter::Rewriter;
use crate::elements::base;
use crate::elements::base::properties::{
    HasProperties, Property, double, object_properties, setting,
};
use crate::error::{Flow, error};

#[derive(Default)]
struct Settings {
    crop: Crop,
}

pub struct Mp4Spherical {
    sink_pad: gst::Pad,
    src_pad: gst::Pad,
    settings: Mutex<Settings>,
    rewriter: Mutex<Rewriter>,
}

impl Mp4Spherical {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    fn chain(&self, buffer: gst::Buffer) -> Flow {
        let crop = self.settings().crop;
        let buffers = self.rewriter.lock().rewrite(buffer, &crop);
        (buffers.into_iter()).try_fold(gst::FlowSuccess::Ok, |_, buffer| self.src_pad.push(buffer))
    }

    fn sink_event(&self, mut event: gst::Event) -> bool {
        use gst::EventType::{Eos, FlushStop, Segment};
        if matches!(event.type_(), Segment | Eos) {
            let crop = self.settings().crop;
            let movie = self.rewriter.lock().release(&crop);
            if movie.is_some_and(|movie| self.src_pad.push(movie).is_err()) {
                return false;
            }
        }
        if let gst::EventView::Segment(segment) = event.view()
            && let Some(segment) = segment.segment().downcast_ref::<gst::format::Bytes>()
        {
            let start = self
                .rewriter
                .lock()
                .seek(segment.start().map_or(0, |it| *it));
            let mut segment = segment.clone();
            segment.set_start(gst::format::Bytes::from_u64(start));
            event = (gst::event::Segment::builder(&segment).seqnum(event.seqnum())).build();
        }
        // `splitmuxsink` starts each file with one of these.
        if matches!(event.type_(), Eos | FlushStop) {
            let ended = std::mem::take(&mut *self.rewriter.lock());
            if event.type_() == Eos && !ended.is_marked() {
                gst::element_imp_warning!(
                    self,
                    gst::StreamError::Format,
                    ("The file has no 360 metadata: no header with a video track came by, or its reserved space is full. Put mp4spherical directly after mp4mux or qtmux")
                );
            }
        }
        gst::Pad::event_default(&self.sink_pad, Some(&*self.obj()), event)
    }
}

#[glib::object_subclass]
impl ObjectSubclass for Mp4Spherical {
    const NAME: &'static str = "GstRsMp4Spherical";
    type Type = super::Mp4Spherical;
    type ParentType = gst::Element;

    fn with_class(class: &Self::Class) -> Self {
        let pad = |name| {
            let template = class.pad_template(name).expect("the class has both");
            gst::Pad::builder_from_template(&template).flags(gst::PadFlags::PROXY_CAPS)
        };
        let sink_pad = pad("sink")
            .chain_function(|_, parent, buffer| {
                let failed = || Err(gst::FlowError::Error);
                Self::catch_panic_pad_function(parent, failed, |it| it.chain(buffer))
            })
            .event_function(|_, parent, event| {
                Self::catch_panic_pad_function(parent, || false, |it| it.sink_event(event))
            });
        Self {
            sink_pad: sink_pad.build(),
            src_pad: pad("src").build(),
            settings: Mutex::default(),
            rewriter: Mutex::default(),
        }
    }
}

impl HasProperties for Mp4Spherical {
    #[rustfmt::skip]
    fn declare() -> Vec<Property<Self>> {
        let degrees = |name, most| double(name, 0.0, most).mutable_ready();
        vec![
            setting!(degrees("crop-top", 180.0), crop.top, "Crop top", "Degrees of the sphere that are missing above the picture"),
            setting!(degrees("crop-bottom", 180.0), crop.bottom, "Crop bottom", "Degrees of the sphere that are missing below the picture"),
            setting!(degrees("crop-left", 360.0), crop.left, "Crop left", "Degrees of the sphere that are missing left of the picture"),
            setting!(degrees("crop-right", 360.0), crop.right, "Crop right", "Degrees of the sphere that are missing right of the picture"),
        ]
    }
}

impl ObjectImpl for Mp4Spherical {
    fn constructed(&self) {
        self.parent_constructed();
        base::name_after_factory(&*self.obj());
        for pad in [&self.sink_pad, &self.src_pad] {
            self.obj().add_pad(pad).expect("their names differ");
        }
    }

    object_properties!();
}

impl GstObjectImpl for Mp4Spherical {}

impl ElementImpl for Mp4Spherical {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: LazyLock<gst::subclass::ElementMetadata> = LazyLock::new(|| {
            gst::subclass::ElementMetadata::new(
                "MP4 spherical video marker",
                "Formatter/Metadata",
                "Marks the output of mp4mux or qtmux as equirectangular 360-degree video",
                base::AUTHOR,
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            use gst::PadDirection::{Sink, Src};
            let caps = gst::Caps::new_empty_simple("video/quicktime");
            [("sink", Sink), ("src", Src)].map(|(name, direction)| {
                gst::PadTemplate::new(name, direction, gst::PadPresence::Always, &caps)
                    .expect("the template is valid")
            })
        });
        &*TEMPLATES
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        if transition == gst::StateChange::ReadyToPaused {
            *self.rewriter.lock() = Rewriter::default();
            if !self.settings().crop.leaves_a_picture() {
                let error = error!(
                    Settings,
                    "the crop leaves no picture; crop-top and crop-bottom must add up to less than 180 degrees, and crop-left and crop-right to less than 360"
                );
                let _ = error.post(&*self.obj());
                return Err(gst::StateChangeError);
            }
        }
        self.parent_change_state(transition)
    }
}
