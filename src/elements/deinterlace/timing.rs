//! How long the fields of a frame last.

use gst::ClockTime;
use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoInfo};

/// The frame time of 50 fields a second, the slowest interlaced video in use. It stands in for an unknown rate.
const USUAL_FRAME: ClockTime = ClockTime::from_mseconds(40);

/// The time from one frame to the next, by the caps.
fn nominal_frame(info: &VideoInfo) -> Option<ClockTime> {
    let rate = Some(info.fps()).filter(|rate| rate.numer() > 0)?;
    ClockTime::SECOND.mul_div_floor(rate.denom() as u64, rate.numer() as u64)
}

/// A frame waits for the next one.
pub fn latency(info: &VideoInfo) -> ClockTime {
    nominal_frame(info).unwrap_or(USUAL_FRAME)
}

/// The time from a frame's first field to its second.
///
/// That is what the caps say, unless the timestamps disagree by more than a container's rounding explains.
/// `earlier` and `later` are the timestamps of the frames on either side, and `stop` is the segment's.
pub fn field_duration(
    buffer: &gst::BufferRef,
    info: &VideoInfo,
    [earlier, later]: [Option<ClockTime>; 2],
    stop: Option<ClockTime>,
) -> ClockTime {
    let flags = buffer.video_flags();
    let fields = match flags {
        _ if flags.contains(VideoBufferFlags::ONEFIELD) => 1,
        _ if flags.contains(VideoBufferFlags::RFF) => 3,
        _ => 2,
    };
    let nominal = nominal_frame(info).map(|frame| frame / 2);
    let pts = buffer.pts();
    let between = |from: Option<ClockTime>, to: Option<ClockTime>| {
        to?.checked_sub(from?).filter(|it| !it.is_zero())
    };
    // A decoder cuts the last frame short at the end of the segment, which does not move its second field.
    let is_cut = |duration: ClockTime| stop.is_some() && pts.opt_saturating_add(duration) == stop;
    let stated = (buffer.duration()).filter(|&duration| !duration.is_zero() && !is_cut(duration));
    let (before, after) = (between(earlier, pts), between(pts, later));
    // The stated duration comes first, because the next frame may follow a pause or a loss.
    let span = match stated {
        Some(stated) => Some(after.map_or(stated, |after| after.min(stated))),
        None => [before.filter(|_| fields == 2), after]
            .into_iter()
            .flatten()
            .min(),
    };
    let Some(span) = span else {
        return nominal.unwrap_or(USUAL_FRAME / 2);
    };
    // Not every source lengthens or shortens a frame that has three fields or one.
    let agrees = |field: &ClockTime| {
        [fields, 2]
            .iter()
            .any(|&count| (span / count).absdiff(*field) <= *field / 16)
    };
    nominal.filter(agrees).unwrap_or(span / fields)
}
