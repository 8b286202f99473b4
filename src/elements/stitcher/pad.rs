//! The stitcher's sink pad, which places its frames in time.

use std::sync::atomic::{AtomicI64, Ordering};

use gst::ClockTime;
use gst_base::prelude::*;
use gst_video::prelude::*;
use gst_video::subclass::AggregateFramesToken;
use gst_video::subclass::prelude::*;
use gst_video::video_frame::{Readable, VideoFrame};
use parking_lot::Mutex;

use crate::elements::base::properties::{HasProperties, Property, object_properties};

glib::wrapper! {
    pub struct CameraPad(ObjectSubclass<Imp>)
        @extends gst_video::VideoAggregatorPad, gst_base::AggregatorPad, gst::Pad, gst::Object;
}

impl CameraPad {
    /// The N of `sink_N`.
    pub fn number(&self) -> usize {
        number_in(&self.name()).unwrap_or_default()
    }

    /// Notes new caps, and says whether they are the first since a stop and differ from those before it.
    pub fn caps_changed_since_stop(&self, caps: &gst::Caps) -> bool {
        let before = self.imp().last_caps.lock().replace(caps.clone());
        self.video_info().is_none() && before.is_some_and(|before| before != *caps)
    }

    /// The buffer at the time it should be stitched, or `None` if that is before the stream starts.
    pub fn place(&self, mut buffer: gst::Buffer) -> Option<gst::Buffer> {
        let segment = self.segment().downcast::<ClockTime>().ok()?;
        let mut next = self.imp().next_pts.lock();
        // The base class fails on a buffer with no time, as a lone decoded picture is.
        let own = buffer.pts().or(*next).or(segment.start())?;
        *next = own.opt_checked_add(buffer.duration()).ok().flatten();
        let offset = self.imp().offset.load(Ordering::Relaxed);
        let pts = own
            .nseconds()
            .checked_add_signed(offset)
            .filter(|&pts| pts < u64::MAX / 2);
        let pts = ClockTime::from_nseconds(pts?);
        // It also aborts on a buffer with no running time, which a negative pad offset produces.
        let inside = pts.max(segment.start()?);
        if segment.stop().is_none_or(|stop| inside < stop) {
            segment.to_running_time(inside)?;
        }
        if buffer.pts() != Some(pts) {
            buffer.make_mut().set_pts(pts);
        }
        Some(buffer)
    }
}

pub fn number_in(name: &str) -> Option<usize> {
    name.strip_prefix("sink_")?.parse().ok()
}

#[derive(Default)]
pub struct Imp {
    offset: AtomicI64,
    /// Where the previous buffer ended.
    next_pts: Mutex<Option<ClockTime>>,
    last_caps: Mutex<Option<gst::Caps>>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstRsVideoStitcherPad";
    type Type = CameraPad;
    type ParentType = gst_video::VideoAggregatorPad;
}

impl HasProperties for Imp {
    fn declare() -> Vec<Property<Self>> {
        let offset = glib::ParamSpecInt64::builder("ts-offset")
            .nick("Timestamp offset")
            .blurb("Nanoseconds added to this camera's timestamps before frames are matched")
            .mutable_playing();
        vec![Property::<Self>::new(
            offset.build(),
            |pad| pad.offset.load(Ordering::Relaxed),
            |pad, offset| pad.offset.store(offset, Ordering::Relaxed),
        )]
    }
}

impl ObjectImpl for Imp {
    object_properties!();
}

impl GstObjectImpl for Imp {}
impl PadImpl for Imp {}

impl AggregatorPadImpl for Imp {
    fn flush(&self, aggregator: &gst_base::Aggregator) -> crate::error::Flow {
        *self.next_pts.lock() = None;
        self.parent_flush(aggregator)
    }
}

impl VideoAggregatorPadImpl for Imp {
    /// The base class would map the frame for the CPU, which downloads one that is on the GPU.
    fn prepare_frame(
        &self,
        _aggregator: &gst_video::VideoAggregator,
        _token: &AggregateFramesToken,
        _buffer: &gst::Buffer,
    ) -> Option<VideoFrame<Readable>> {
        None
    }
}
