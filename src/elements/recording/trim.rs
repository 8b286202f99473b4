//! `avtrim`: begins and ends sound with its video, in front of a muxer. It decodes neither.
//!
//! A file's header may be wrong about its length, and Ctrl-C may come at any time, so the end is found while the
//! streams pass. The muxer keeps the sound from running ahead of the video, so none passes that lies beyond it.
//! Times are nanoseconds of running time.

use std::sync::LazyLock;
use std::time::Duration;

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst::{EventType, PadProbeInfo, PadProbeReturn, PadProbeType};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::elements::base;
use crate::elements::base::properties::{
    HasProperties, Property, int64, object_properties, setting,
};
use crate::elements::base::signed_time::{running_time, signed};

/// How often waiting sound looks for a flush or a stop.
const WAIT_STEP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
struct Settings {
    start: i64,
    /// Negative for no limit.
    duration: i64,
    audio_offset: i64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            start: 0,
            duration: -1,
            audio_offset: 0,
        }
    }
}

/// What is known of the video so far.
#[derive(Clone, Copy, Default)]
struct Video {
    /// When its first frame starts.
    first: Option<i64>,
    /// When the last frame that has passed ends.
    last: Option<i64>,
    has_ended: bool,
}

/// Where the middle of a buffer lies, against the part that is kept.
#[derive(PartialEq)]
enum Place {
    Before,
    Inside,
    After,
}

impl Video {
    fn place(&self, middle: i64, settings: Settings) -> Place {
        let Some(begin) = self.first.map(|it| it.saturating_add(settings.start)) else {
            return Place::After;
        };
        let is_over = self.has_ended && self.last.is_none_or(|last| middle >= last);
        if is_over || (0..=middle.saturating_sub(begin)).contains(&settings.duration) {
            Place::After
        } else if middle < begin {
            Place::Before
        } else {
            Place::Inside
        }
    }
}

glib::wrapper! {
    pub struct AvTrim(ObjectSubclass<Imp>) @extends gst::Bin, gst::Element, gst::Object;
}

#[derive(Default)]
pub struct Imp {
    settings: Mutex<Settings>,
    video: Mutex<Video>,
    video_changed: Condvar,
}

impl Imp {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    fn trim_video(&self, pad: &gst::Pad, info: &PadProbeInfo) -> Place {
        let (settings, mut place) = (*self.settings(), Place::Inside);
        let mut video = self.video.lock();
        match info.event().map(|it| it.type_()) {
            Some(EventType::Eos) => video.has_ended = true,
            Some(EventType::FlushStop) => *video = Video::default(),
            _ => {}
        }
        if let Some((start, length)) = timing(pad, info) {
            video.first.get_or_insert(start);
            place = video.place(start.saturating_add(length / 2), settings);
            if place == Place::Inside {
                video.last = Some(start.saturating_add(length));
            }
        }
        self.video_changed.notify_all();
        place
    }

    fn trim_sound(&self, pad: &gst::Pad, info: &PadProbeInfo) -> Place {
        let Some((start, length)) = timing(pad, info) else {
            return Place::Inside;
        };
        let mut video = self.video.lock();
        while video.first.is_none() && !video.has_ended {
            if base::is_flushing(pad) {
                return Place::Before;
            }
            self.video_changed.wait_for(&mut video, WAIT_STEP);
        }
        let settings = *self.settings();
        let start = start.saturating_add(settings.audio_offset);
        video.place(start.saturating_add(length / 2), settings)
    }

    /// Leads the pads `<stream>_sink` and `<stream>_src` through `child`, behind which `trim` judges each buffer.
    fn add_stream(
        &self,
        stream: &str,
        child: &gst::Element,
        trim: fn(&Self, &gst::Pad, &PadProbeInfo) -> Place,
    ) {
        let bin = self.obj();
        bin.add(child).expect("the names differ");
        let pad = |name| child.static_pad(name).expect("a filter has both");
        for name in ["sink", "src"] {
            let template = bin.pad_template(&format!("{stream}_{name}"));
            let ghost = gst::GhostPad::from_template_with_target(
                &template.expect("the class has it"),
                &pad(name),
            );
            (bin.add_pad(&ghost.expect("the directions agree"))).expect("the names differ");
        }
        let bin = bin.downgrade();
        let kinds =
            PadProbeType::BUFFER | PadProbeType::EVENT_DOWNSTREAM | PadProbeType::EVENT_FLUSH;
        pad("src").add_probe(kinds, move |pad, info| {
            match bin.upgrade().map(|bin| trim(bin.imp(), pad, info)) {
                Some(Place::Before) => PadProbeReturn::Drop,
                Some(Place::After) => {
                    // The pad then refuses the next buffer, which tells upstream.
                    pad.push_event(gst::event::Eos::new());
                    PadProbeReturn::Drop
                }
                Some(Place::Inside) | None => PadProbeReturn::Ok,
            }
        });
    }

    fn apply_audio_offset(&self) {
        let pad = self.obj().static_pad("audio_src").expect("it has one");
        pad.set_offset(self.settings().audio_offset);
    }
}

fn core_element(factory: &str) -> gst::Element {
    let element = gst::ElementFactory::make(factory).build();
    element.expect("GStreamer always has its core elements")
}

/// The running time and the duration of the buffer in `info`, if it has one with a time.
fn timing(pad: &gst::Pad, info: &PadProbeInfo) -> Option<(i64, i64)> {
    let (buffer, event) = (info.buffer()?, pad.sticky_event::<gst::event::Segment>(0)?);
    let segment = event.segment().downcast_ref::<gst::ClockTime>()?;
    let start = running_time(segment, buffer.pts()?)?;
    Some((start, signed(buffer.duration().unwrap_or_default())))
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstRsAvTrim";
    type Type = AvTrim;
    type ParentType = gst::Bin;
}

impl HasProperties for Imp {
    #[rustfmt::skip]
    fn declare() -> Vec<Property<Self>> {
        vec![
            setting!(int64("start", 0).mutable_ready(), start, "Start",
                "Nanoseconds that are left out, from the first frame on"),
            setting!(int64("duration", -1).mutable_playing(), duration, "Duration",
                "Nanoseconds after which both streams end (-1: when the video does)"),
            setting!(int64("audio-offset", -i64::MAX).mutable_ready(), audio_offset, "Audio offset",
                "Nanoseconds added to the sound's running time").on_change(Self::apply_audio_offset),
        ]
    }
}

impl ObjectImpl for Imp {
    fn constructed(&self) {
        self.parent_constructed();
        base::name_after_factory(&*self.obj());
        // The first frame may be minutes of skipped frames away. With a limit, the queue would stop the demuxer
        // before then.
        let queue = core_element("queue");
        for limit in ["max-size-buffers", "max-size-bytes", "max-size-time"] {
            queue.set_property_from_str(limit, "0");
        }
        self.add_stream("video", &core_element("identity"), Self::trim_video);
        self.add_stream("audio", &queue, Self::trim_sound);
    }

    object_properties!();
}

impl GstObjectImpl for Imp {}
impl BinImpl for Imp {}

impl ElementImpl for Imp {
    base::element_metadata!(
        "Audio and video trimmer",
        "Filter/Audio/Video",
        "Begins and ends raw or coded sound with its video, in front of a muxer"
    );

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 4]> = LazyLock::new(|| {
            use gst::PadDirection::{Sink, Src};
            let video = gst::Caps::builder("video/x-raw").any_features().build();
            let any = gst::Caps::new_any();
            let pads = [
                ("video_sink", Sink, &video),
                ("video_src", Src, &video),
                ("audio_sink", Sink, &any),
                ("audio_src", Src, &any),
            ];
            pads.map(|(name, direction, caps)| {
                gst::PadTemplate::new(name, direction, gst::PadPresence::Always, caps)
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
            *self.video.lock() = Video::default();
        }
        self.parent_change_state(transition)
    }
}
