//! Times as signed nanoseconds, for offsets and for running times below zero.

use gst::{ClockTime, FormattedSegment};

pub fn signed(time: ClockTime) -> i64 {
    i64::try_from(time.nseconds()).unwrap_or(i64::MAX)
}

/// Zero for a negative number.
pub fn time(nanoseconds: i64) -> ClockTime {
    ClockTime::from_nseconds(nanoseconds.max(0) as u64)
}

/// That of a timestamp, which may lie outside the segment.
pub fn running_time(segment: &FormattedSegment<ClockTime>, timestamp: ClockTime) -> Option<i64> {
    Some(match segment.to_running_time_full(timestamp)? {
        gst::Signed::Positive(time) => signed(time),
        gst::Signed::Negative(time) => -signed(time),
    })
}
