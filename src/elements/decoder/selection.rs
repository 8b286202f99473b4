//! Which frames are to go downstream: those that the application names, and none before a seek's target.

use std::sync::Arc;

use gst::ClockTime;
use gst_video::VideoDecoder;
use gst_video::prelude::*;
use parking_lot::Mutex;

use super::format::Format;
use crate::codec::syntax::{Access, PictureHeader, Structure};

/// Matroska keeps timestamps in milliseconds, so a time that is computed from the frame rate is off by less.
const TOLERANCE: u64 = ClockTime::MSECOND.nseconds();
/// The most frame periods for which H.264 and H.265 can have one frame shown.
const LONGEST_FRAME: u32 = 3;

/// The value of `wanted-times`, in ascending order.
pub type WantedTimes = Arc<Mutex<Vec<u64>>>;

#[derive(Default)]
pub struct Selection {
    times: WantedTimes,
    /// The verdict on the last frame, which also holds for its second field and for hidden frames after it.
    last_is_unwanted: bool,
    /// The frames that have been wanted, the units that have been decoded for them, and whether the application
    /// has left any out.
    wanted: u64,
    decoded: u64,
    is_sparse: bool,
    /// The order count and the timestamp of the last frame.
    last: Option<(i32, ClockTime)>,
    /// The timestamps are in decoding order. The base class sorts them, so they say nothing of their own frames.
    is_misordered: bool,
}

impl Selection {
    pub fn new(times: WantedTimes) -> Self {
        Self {
            times,
            ..Self::default()
        }
    }

    pub fn names_times(&self) -> bool {
        !self.times.lock().is_empty()
    }

    pub fn has_wanted_any(&self) -> bool {
        self.wanted > 0
    }

    /// Whether the application leaves frames out.
    pub fn is_sparse(&self) -> bool {
        self.is_sparse
    }

    pub fn begin_stream(&mut self) {
        self.flush();
        self.is_misordered = false;
    }

    pub fn flush(&mut self) {
        (self.last, self.last_is_unwanted, self.is_sparse) = (None, false, false);
    }

    pub fn note_decoded(&mut self, units: usize) {
        self.decoded += units as u64;
    }

    /// About how many units the named frames take to decode.
    pub fn length(&self) -> Option<u64> {
        let named = Some(self.times.lock().len() as u64).filter(|&named| named > 0)?;
        Some(named * self.decoded.div_ceil(self.wanted.max(1)))
    }

    /// It must see every picture that is admitted, in decoding order.
    pub fn wants(
        &mut self,
        element: &VideoDecoder,
        buffer: &gst::Buffer,
        header: &PictureHeader,
        format: &Format,
    ) -> bool {
        if header.structure == Structure::SecondField || !header.shown {
            return !self.last_is_unwanted;
        }
        let now = header.order.zip(buffer.pts());
        if let Some(((last_order, last_pts), (order, pts))) =
            std::mem::replace(&mut self.last, now).zip(now)
        {
            self.is_misordered |=
                header.access == Access::None && order < last_order && pts > last_pts;
        }
        let segment = element.input_segment().downcast::<ClockTime>().ok();
        let timed = segment.as_ref().zip(buffer.pts());
        let is_named = !buffer.flags().contains(gst::BufferFlags::DECODE_ONLY)
            && timed.is_none_or(|(segment, pts)| self.names(segment.to_stream_time(pts)));
        let is_clipped = timed.is_some_and(|(segment, pts)| {
            let own = buffer
                .duration()
                .filter(|_| header.structure == Structure::Frame && header.field.is_none());
            let end = pts.saturating_add(own.unwrap_or_else(|| format.duration(LONGEST_FRAME)));
            segment.rate() > 0.0
                && segment
                    .start()
                    .is_some_and(|start| pts < start && end <= start)
        });
        // The base class takes a stream for broken unless it gets one frame, if only to clip it.
        let is_wanted = is_named && (!is_clipped || self.is_misordered || self.wanted == 0);
        self.is_sparse |= !is_named;
        self.wanted += u64::from(is_wanted);
        self.last_is_unwanted = !is_wanted;
        is_wanted
    }

    fn names(&self, stream_time: Option<ClockTime>) -> bool {
        let times = self.times.lock();
        times.is_empty()
            || stream_time.map(ClockTime::nseconds).is_some_and(|own| {
                let first = times.partition_point(|time| time.saturating_add(TOLERANCE) <= own);
                times
                    .get(first)
                    .is_some_and(|time| time.abs_diff(own) < TOLERANCE)
            })
    }
}
