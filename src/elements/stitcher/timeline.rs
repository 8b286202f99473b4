//! Where a camera's frames lie in the output's running time.
//!
//! `ts-offset` moves the camera's segment, as a pad offset does, and leaves the timestamps alone. Moved
//! timestamps would fall outside the segment, which in an MP4 file ends with the last frame. Offsets are
//! signed nanoseconds.

use std::ops::Range;

use gst::{ClockTime, Seqnum};

use crate::elements::base::signed_time::{running_time, signed, time};

pub type Segment = gst::FormattedSegment<ClockTime>;

/// The field of a moved segment's event that has the camera's own segment.
const OWN_SEGMENT: &str = "own-segment";

/// What a pad knows where its data arrives, ahead of the base class's queue. A flush clears it.
#[derive(Default)]
pub struct Timeline {
    /// The camera's latest segment.
    own: Option<(Seqnum, Segment)>,
    /// That segment as the base class has it.
    moved: Option<Segment>,
    /// The part of `ts-offset` that the last seek has applied, by taking the camera to another place.
    pub seek_offset: i64,
    /// The running time at which the first segment began. It comes from pad offsets, which a loop must keep.
    first_start: Option<i64>,
    /// What makes the camera begin a pass of a loop with the others, however long its last pass was.
    loop_offset: i64,
    /// A seek whose segment has yet to come, and the running time at which that is to begin.
    unaligned: Option<(Seqnum, ClockTime)>,
    /// The camera has sent all that belongs in the output's current segment.
    pub is_done: bool,
    /// How many later passes it has ended without sending anything.
    pub empty_passes: u32,
    /// The running time at which its newest frame ends.
    pub newest: Option<ClockTime>,
    /// It has sent a GAP event since that frame.
    has_gap: bool,
    /// The latest frame, with its caps, while all have lain before the output's start.
    pub skipped: Option<(gst::Buffer, Option<gst::Caps>)>,
}

impl Timeline {
    pub fn seqnum(&self) -> Option<Seqnum> {
        self.own.as_ref().map(|(seqnum, _)| *seqnum)
    }

    pub fn set_segment(&mut self, seqnum: Seqnum, segment: Segment) {
        self.first_start = self.first_start.or(start_of(&segment));
        (self.own, self.moved, self.skipped) = (Some((seqnum, segment)), None, None);
        if let Some((_, base)) = self.unaligned.take_if(|(seek, _)| *seek == seqnum) {
            self.align(seqnum, base);
        }
    }

    /// The running time at which the camera's source begins its latest pass.
    pub fn own_base(&self) -> Option<ClockTime> {
        let base = start_of(&self.own.as_ref()?.1)?.saturating_sub(self.first_start?);
        Some(time(base))
    }

    /// Makes the pass that `seek` asked for begin at the running time `base`.
    pub fn align(&mut self, seek: Seqnum, base: ClockTime) {
        self.loop_offset = signed(base) - self.own_base().map_or(0, signed);
        self.unaligned = (self.seqnum() != Some(seek)).then_some((seek, base));
    }

    /// The segment event to queue for the base class, unless it already has that one.
    pub fn update(&mut self, ts_offset: i64) -> Option<gst::Event> {
        let (seqnum, own) = self.own.as_ref()?;
        let offset = ts_offset.saturating_sub(self.seek_offset) as f64 / own.rate();
        let moved = moved(own, (offset as i64).saturating_add(self.loop_offset));
        if self.moved.as_ref() == Some(&moved) {
            return None;
        }
        let event = gst::event::Segment::builder(self.moved.insert(moved)).seqnum(*seqnum);
        Some(event.other_field(OWN_SEGMENT, own.upcast_ref()).build())
    }

    /// Notes a frame's arrival. False if it lies outside the output.
    pub fn accept(&mut self, buffer: &gst::BufferRef) -> bool {
        let (Some(segment), Some(pts)) = (&self.moved, buffer.pts()) else {
            return true;
        };
        let Some((pts, duration)) = shown_part(segment, pts, buffer.duration()) else {
            return false;
        };
        self.newest = duration.and_then(|it| segment.to_running_time(pts.saturating_add(it)));
        self.has_gap = false;
        true
    }

    /// Whether a frame that lies outside the output lies before it, in forward play.
    pub fn is_before_start(&self, buffer: &gst::BufferRef) -> bool {
        let zero = self.zero().zip(buffer.pts());
        zero.is_some_and(|(zero, pts)| pts < zero)
    }

    /// If the output starts in a gap before `next`, the last skipped frame, timed to fill that.
    pub fn fill_gap_before(
        &mut self,
        next: &gst::BufferRef,
        caps: impl FnOnce() -> Option<gst::Caps>,
    ) -> Option<gst::Buffer> {
        let (mut frame, _) = self.skipped.take().filter(|(_, own)| *own == caps())?;
        let (zero, half) = (self.zero()?, next.duration()? / 2);
        let gap = next.pts()?.checked_sub(zero).filter(|&gap| gap > half)?;
        frame.make_mut().set_pts(zero);
        frame.make_mut().set_duration(gap);
        Some(frame)
    }

    /// The timestamp at the output's start, in forward play.
    fn zero(&self) -> Option<ClockTime> {
        let segment = self.moved.as_ref().filter(|it| it.rate() > 0.0)?;
        segment.position_from_running_time(ClockTime::ZERO)
    }

    /// Notes a GAP event's arrival. False if it seems to have overtaken frames, which the base class would drop
    /// after it. That happens in a decoder that reorders. A second gap in a row always counts, since the
    /// camera may be unable to go on until the output has.
    pub fn accept_gap(&mut self, start: ClockTime) -> bool {
        /// For timestamps that are rounded.
        const SLACK: ClockTime = ClockTime::from_mseconds(2);
        let start = (self.moved.as_ref()).and_then(|segment| segment.to_running_time(start));
        let is_early = (start.zip(self.newest)).is_some_and(|(start, end)| start > end + SLACK);
        std::mem::replace(&mut self.has_gap, true) || !is_early
    }
}

/// The camera's own segment, from an event that [`Timeline::update`] has made.
pub fn own_segment(event: &gst::Event) -> Option<Segment> {
    let segment = event.structure()?.get::<gst::Segment>(OWN_SEGMENT).ok()?;
    segment.downcast().ok()
}

/// The running time at which a segment begins to play, which a negative pad offset puts below zero.
fn start_of(segment: &Segment) -> Option<i64> {
    let start = match segment.rate() > 0.0 {
        true => segment.start(),
        false => segment.stop(),
    };
    running_time(segment, start?)
}

/// The segment with `offset` added to every running time. `gst_segment_offset_running_time` would refuse an
/// offset that is longer than the segment, and forget an earlier one.
fn moved(segment: &Segment, offset: i64) -> Segment {
    let mut moved = segment.clone();
    if offset != 0 {
        let speed = segment.rate().abs();
        let skipped = segment.offset().map_or(0, signed) as f64 / speed;
        let base = (segment.base().map_or(0, signed) - skipped as i64).saturating_add(offset);
        moved.set_base(time(base));
        moved.set_offset(time((-(base as f64) * speed) as i64));
    }
    moved
}

/// The running times at which a frame begins and ends, within the segment.
pub fn running_span(
    segment: &Segment,
    pts: ClockTime,
    duration: ClockTime,
) -> Option<Range<ClockTime>> {
    let first = pts.max(segment.start().unwrap_or_default());
    let last = (pts.saturating_add(duration)).min(segment.stop().unwrap_or(ClockTime::MAX));
    let (first, last) = (
        segment.to_running_time(first)?,
        segment.to_running_time(last)?,
    );
    Some(first.min(last)..first.max(last))
}

/// The time and duration of the part of a frame that has a running time. The base class aborts on any other.
///
/// A frame that lies across running time 0 is kept if its middle is inside. The output then begins with the
/// nearest frame, and neither with a gap nor with a sliver of the frame before.
pub fn shown_part(
    segment: &Segment,
    pts: ClockTime,
    duration: Option<ClockTime>,
) -> Option<(ClockTime, Option<ClockTime>)> {
    let (stop, length) = (
        segment.stop().unwrap_or(ClockTime::MAX),
        duration.unwrap_or_default(),
    );
    if pts >= stop {
        return None;
    }
    let (end, is_forward) = (pts.saturating_add(length), segment.rate() > 0.0);
    let first = match is_forward {
        true => pts.max(segment.start()?),
        false => end.min(stop),
    };
    if segment.to_running_time(first).is_some() {
        return Some((pts, duration));
    }
    let zero = segment.position_from_running_time(ClockTime::ZERO)?;
    let (pts, inside) = match is_forward {
        true => (zero, end.checked_sub(zero)?),
        false => (pts, zero.checked_sub(pts)?),
    };
    (inside <= length && inside >= length / 2 && end > segment.start()?)
        .then_some((pts, Some(inside)))
}
