//! `videoretime`: corrects the times that a demuxer or a parser has given a track's frames.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gst::ClockTime;
use gst_base::prelude::*;
use gst_base::subclass::BaseTransformMode;
use gst_base::subclass::prelude::*;
use parking_lot::{Mutex, MutexGuard};

use crate::elements::base;
use crate::elements::base::properties::{
    HasProperties, Property, boolean, int64, object_properties, setting,
};
use crate::error::Flow;

/// Times are nanoseconds.
struct Settings {
    /// Negative for none.
    origin: i64,
    frame_duration: i64,
    delay: i64,
    drop_gaps: bool,
    drop_pts: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            origin: -1,
            frame_duration: 0,
            delay: 0,
            drop_gaps: false,
            drop_pts: false,
        }
    }
}

glib::wrapper! {
    pub struct VideoRetime(ObjectSubclass<Imp>) @extends gst_base::BaseTransform, gst::Element, gst::Object;
}

#[derive(Default)]
pub struct Imp {
    settings: Mutex<Settings>,
    /// After a seek, running time counts from where that went.
    has_flushed: AtomicBool,
    passed: Mutex<Passed>,
}

/// What the frames have shown since the start or the last flush.
#[derive(Default)]
struct Passed {
    has_frames: bool,
    /// How far the encoder's delay has built up.
    delay: ClockTime,
    /// The DTS at which the last frame ends. After a seek it is 0, so a place far into the file has the whole delay.
    due: ClockTime,
}

impl Passed {
    fn take_out_delay(&mut self, frame: &mut gst::BufferRef, limit: ClockTime) {
        if let Some(dts) = frame.dts() {
            self.delay = limit.min(self.delay + dts.saturating_sub(self.due));
            self.due = dts + frame.duration().unwrap_or_default();
        }
        frame.set_pts(frame.pts().map(|it| it.saturating_sub(self.delay)));
        frame.set_dts(frame.dts().map(|it| it.saturating_sub(self.delay)));
    }
}

impl Imp {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstRsVideoRetime";
    type Type = VideoRetime;
    type ParentType = gst_base::BaseTransform;
}

impl HasProperties for Imp {
    #[rustfmt::skip]
    fn declare() -> Vec<Property<Self>> {
        vec![
            setting!(int64("origin", -1).mutable_ready(), origin, "Origin",
                "The timestamp at which running time begins, until a flushing seek (-1: as the segments say)"),
            setting!(int64("frame-duration", 0).mutable_ready(), frame_duration, "Frame duration",
                "Nanoseconds that a frame lasts if it states under half as many, or none (0: as it states)"),
            setting!(int64("encoder-delay", 0).mutable_ready(), delay, "Encoder delay",
                "Nanoseconds of pauses between coded frames that are the encoder's delay. The first so many are closed up"),
            setting!(boolean("drop-gaps").mutable_ready(), drop_gaps, "Drop gaps",
                "Drop GAP events, with which a demuxer stretches video that has ended to the length of its sound"),
            setting!(boolean("drop-pts").mutable_ready(), drop_pts, "Drop PTS",
                "Remove the PTS of all coded frames but the first, so that the decoder goes by their DTS"),
        ]
    }
}

impl ObjectImpl for Imp {
    fn constructed(&self) {
        self.parent_constructed();
        base::name_after_factory(&*self.obj());
    }

    object_properties!();
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    base::element_metadata!(
        "Video time corrector",
        "Filter/Video",
        "Corrects the start and end of a recording, and the times of its frames"
    );

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            let caps = gst::Caps::new_any();
            base::always_pads(&caps, &caps)
        });
        &*TEMPLATES
    }
}

impl BaseTransformImpl for Imp {
    const MODE: BaseTransformMode = BaseTransformMode::AlwaysInPlace;
    const PASSTHROUGH_ON_SAME_CAPS: bool = false;
    const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        self.has_flushed.store(false, Relaxed);
        *self.passed.lock() = Passed::default();
        // Otherwise each frame is made writable, which can keep it from returning to its pool.
        let Settings {
            frame_duration,
            delay,
            drop_pts,
            ..
        } = *self.settings();
        let keeps_frames = frame_duration == 0 && delay == 0 && !drop_pts;
        self.obj().set_passthrough(keeps_frames);
        Ok(())
    }

    fn sink_event(&self, mut event: gst::Event) -> bool {
        let origin = u64::try_from(self.settings().origin).map(ClockTime::from_nseconds);
        match (event.type_(), origin) {
            (gst::EventType::Gap, _) if self.settings().drop_gaps => return true,
            (gst::EventType::FlushStop, _) => {
                self.has_flushed.store(true, Relaxed);
                *self.passed.lock() = Passed::default();
            }
            (gst::EventType::Segment, Ok(origin)) if !self.has_flushed.load(Relaxed) => {
                let mut segment = gst::FormattedSegment::<ClockTime>::new();
                segment.set_start(origin);
                segment.set_position(origin);
                event = (gst::event::Segment::builder(&segment).seqnum(event.seqnum())).build();
            }
            _ => {}
        }
        self.parent_sink_event(event)
    }

    fn transform_ip(&self, frame: &mut gst::BufferRef) -> Flow {
        let (settings, mut passed) = (self.settings(), self.passed.lock());
        let duration = ClockTime::from_nseconds(settings.frame_duration.unsigned_abs());
        if frame.duration().unwrap_or_default() < duration / 2 {
            frame.set_duration(duration);
        }
        let delay = ClockTime::from_nseconds(settings.delay.unsigned_abs());
        passed.take_out_delay(frame, delay);
        // From the first frame, a decoder learns how far the PTS lies after the DTS.
        if std::mem::replace(&mut passed.has_frames, true) && settings.drop_pts {
            frame.set_pts(None);
        }
        Ok(gst::FlowSuccess::Ok)
    }
}
