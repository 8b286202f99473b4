//! The stitcher's sink pad, which places its frames in time and remembers the stream that each came in.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use gst::ClockTime;
use gst_base::prelude::*;
use gst_video::prelude::*;
use gst_video::subclass::AggregateFramesToken;
use gst_video::subclass::prelude::*;
use gst_video::video_frame::{Readable, VideoFrame};
use gst_video::{VideoInfo, VideoOrientationMethod};
use parking_lot::{Mutex, MutexGuard};

use super::CAT;
use super::frame_time::{FrameTime, period_of, period_on};
use super::timeline::{self, Segment, Timeline};
use crate::convert::Orientation;
use crate::deinterlace::Field;
use crate::elements::base::properties::{HasProperties, Property, object_properties};
use crate::error::Flow;

glib::wrapper! {
    pub struct CameraPad(ObjectSubclass<Imp>)
        @extends gst_video::VideoAggregatorPad, gst_base::AggregatorPad, gst::Pad, gst::Object;
}

/// What the events in front of a frame say about it.
#[derive(Clone, Default)]
pub struct StreamInfo {
    /// The number of the stream's STREAM_START. Its id would not do: a playlist may play one file twice.
    pub start: Option<gst::Seqnum>,
    pub orientation: Orientation,
    pub period: Option<ClockTime>,
    pub caps: Option<gst::Caps>,
}

/// A frame that the base class has been given. Later events may be handled before it is stitched.
#[derive(Clone, Default)]
pub struct Offered {
    /// Identifies the buffer without keeping it from its pool.
    address: usize,
    pts: ClockTime,
    /// Its running times, if it has a duration.
    pub span: Option<Range<ClockTime>>,
    /// Counts the pad's buffers.
    pub number: u64,
    pub stream: StreamInfo,
    /// `None` if the frame is progressive.
    pub first_field: Option<Field>,
}

impl CameraPad {
    /// The stream that the pad's next frame will belong to.
    pub fn stream(&self) -> StreamInfo {
        self.imp().stream.lock().clone()
    }

    pub fn ts_offset(&self) -> i64 {
        self.imp().offset.load(Ordering::Relaxed)
    }

    pub fn copy_settings_to(&self, other: &gst::Pad) {
        for name in [
            "ts-offset",
            "offset",
            "repeat-after-eos",
            "max-last-buffer-repeat",
        ] {
            other.set_property_from_value(name, &self.property_value(name));
        }
    }

    pub fn timeline(&self) -> MutexGuard<'_, Timeline> {
        self.imp().timeline.lock()
    }

    /// The camera's stream time at the output's time 0. It is not 0 in a transport stream.
    pub fn origin(&self) -> ClockTime {
        self.imp().origin.lock().unwrap_or_default()
    }

    /// Takes the origin from the first segment since the start.
    pub fn note_origin(&self, own: &Segment, output: &Segment) {
        let is_sought = self.imp().flushing_seek.lock().is_some();
        let [time, base, start] =
            [own.time(), own.base(), output.start()].map(Option::unwrap_or_default);
        let origin = time.saturating_sub(base).saturating_sub(start);
        (self.imp().origin.lock()).get_or_insert(if is_sought { ClockTime::ZERO } else { origin });
    }

    /// Forgets what outlasts a flush.
    pub fn stop(&self) {
        *self.imp().origin.lock() = None;
        *self.imp().flushing_seek.lock() = None;
        self.accept_any_time();
    }

    /// Notes the part of `ts-offset` that a flushing seek will apply.
    pub fn expect_seek(&self, seek: gst::Seqnum, offset: i64) {
        *self.imp().flushing_seek.lock() = Some((seek, offset));
    }

    /// Puts that in force, if an event with this `seqnum` answers the seek.
    pub fn note_seek(&self, seqnum: gst::Seqnum) {
        let seek = *self.imp().flushing_seek.lock();
        if let Some((_, offset)) = seek.filter(|(seek, _)| *seek == seqnum) {
            self.timeline().seek_offset = offset;
        }
    }

    /// Forgets the frames that have left the pad's queue.
    pub fn forget_frames(&self, aggregator: &gst_base::Aggregator) -> Flow {
        *self.imp().previous.lock() = None;
        self.imp().offered.lock().clear();
        self.accept_any_time();
        self.imp().parent_flush(aggregator)
    }

    /// Lets the next frame lie before the earlier ones, as that of a live camera may after a stall.
    pub fn accept_any_time(&self) {
        *self.imp().latest_end.lock() = None;
    }

    /// Notes the end of a frame, and says whether an earlier frame ended after it. The base class drops such a
    /// frame too, but then repeats the last picture instead of looking at the next frame.
    fn is_from_the_past(&self, segment: &Segment, pts: ClockTime, duration: ClockTime) -> bool {
        let end = timeline::running_span(segment, pts, duration).map(|span| span.end);
        let mut latest = self.imp().latest_end.lock();
        *latest = end.max(*latest);
        end < *latest
    }

    pub fn log_outside(&self, pts: Option<ClockTime>) {
        let pts = pts.display();
        gst::debug!(
            CAT,
            obj = self,
            "Dropping the frame at {pts}: it is outside the segment"
        );
    }

    /// Takes note of an event that has reached the head of the pad's queue.
    pub fn follow(&self, event: &gst::Event) {
        let mut stream = self.imp().stream.lock();
        match event.view() {
            gst::EventView::StreamStart(_) if stream.start != Some(event.seqnum()) => {
                (stream.start, stream.orientation) = (Some(event.seqnum()), Orientation::default());
            }
            gst::EventView::Caps(event) => {
                stream.period = period_of(event.caps());
                stream.caps = Some(event.caps_owned());
                *self.imp().info.lock() = VideoInfo::from_caps(event.caps()).ok();
            }
            gst::EventView::Segment(_) => {
                *self.imp().own_segment.lock() = timeline::own_segment(event);
            }
            gst::EventView::Tag(event) => {
                if let Some(method) = VideoOrientationMethod::from_tag(event.tag()) {
                    stream.orientation = method.into();
                }
            }
            _ => {}
        }
    }

    /// Call it for each output frame with the buffer that the base class has chosen. If that is a new one, it
    /// gives what is known of it. The frames that were passed over are logged.
    pub fn take_current(&self, current: Option<&gst::Buffer>) -> Option<Offered> {
        let (address, has_ended) = (current.map(|it| it.as_ptr().addr()), self.is_eos());
        let mut offered = self.imp().offered.lock();
        // A skipped buffer may have come round again, so the last with the address is the one.
        let place = (offered.iter()).rposition(|frame| Some(frame.address) == address);
        let newest_waits = !has_ended && place.is_none_or(|place| place + 1 < offered.len());
        let settled = offered.len().saturating_sub(usize::from(newest_waits));
        let mut taken = None;
        for (index, frame) in offered.drain(..settled).enumerate() {
            if Some(index) == place {
                taken = Some(frame);
            } else {
                gst::debug!(
                    CAT,
                    obj = self,
                    "Skipping the frame at {}: no output frame shows that time",
                    frame.pts
                );
            }
        }
        taken
    }

    /// How many buffers the pad has had, if the stitcher now lacks one from it.
    pub fn awaited_after(&self) -> Option<u64> {
        (!self.has_buffer() && !self.is_eos()).then(|| self.imp().buffers.load(Ordering::Relaxed))
    }

    /// The N of `sink_N`.
    pub fn number(&self) -> usize {
        number_in(&self.name()).unwrap_or_default()
    }

    /// Notes new caps, and says whether they are the first since a stop and differ from those before it.
    pub fn caps_changed_since_stop(&self, caps: &gst::Caps) -> bool {
        let before = self.imp().last_caps.lock().replace(caps.clone());
        self.video_info().is_none() && before.is_some_and(|before| before != *caps)
    }

    /// The buffer at the time it should be stitched, or `None` if that is outside the segment or has passed.
    /// The `output` pad's rate stands in if the camera has neither times nor a rate.
    pub fn place(&self, mut buffer: gst::Buffer, output: &gst::Pad) -> Option<gst::Buffer> {
        let number = self.imp().buffers.fetch_add(1, Ordering::Relaxed);
        let segment = self.imp().own_segment.lock().clone()?;
        let stream = self.stream();
        let period = || (stream.period).or_else(|| period_on(output));
        let mut previous = self.imp().previous.lock();
        // The base class fails on a buffer with no time.
        let time = FrameTime::next(previous.as_ref(), &buffer, &segment, period)?;
        let (own, duration) = (time.pts(), time.duration());
        *previous = Some(time);
        let moved = self.segment().downcast().ok()?;
        let Some((pts, duration)) = timeline::shown_part(&moved, own, duration) else {
            self.log_outside(Some(own));
            return None;
        };
        if duration.is_some_and(|duration| self.is_from_the_past(&moved, pts, duration)) {
            gst::debug!(
                CAT,
                obj = self,
                "Skipping the frame at {pts}: the frame before it had a later time"
            );
            return None;
        }
        if (buffer.pts(), buffer.duration()) != (Some(pts), duration) {
            let buffer = buffer.make_mut();
            buffer.set_pts(pts);
            buffer.set_duration(duration);
        }
        // An empty buffer stands for a gap.
        if buffer.size() > 0 {
            let first_field =
                (self.imp().info.lock().as_ref()).and_then(|info| Field::first_in(&buffer, info));
            let address = buffer.as_ptr().addr();
            (self.imp().offered.lock()).push_back(Offered {
                address,
                pts,
                span: duration.and_then(|it| timeline::running_span(&moved, pts, it)),
                number,
                stream,
                first_field,
            });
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
    timeline: Mutex<Timeline>,
    origin: Mutex<Option<ClockTime>>,
    flushing_seek: Mutex<Option<(gst::Seqnum, i64)>>,
    /// The segment of the next frame, before `ts-offset`.
    own_segment: Mutex<Option<Segment>>,
    buffers: AtomicU64,
    previous: Mutex<Option<FrameTime>>,
    /// The latest running time at which a frame has ended.
    latest_end: Mutex<Option<ClockTime>>,
    stream: Mutex<StreamInfo>,
    /// The latest caps, with the interlacing that the base class is not told of.
    info: Mutex<Option<VideoInfo>>,
    /// The frames that have been neither stitched nor logged as skipped, oldest first.
    offered: Mutex<VecDeque<Offered>>,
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
    fn flush(&self, aggregator: &gst_base::Aggregator) -> Flow {
        *self.timeline.lock() = Timeline::default();
        *self.own_segment.lock() = None;
        self.obj().forget_frames(aggregator)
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
