//! A track's edit list, in which `qtdemux` has two faults.
//!
//! - Without a list, it makes up a segment that may end before the last frames are shown, and before a last one
//!   that has no duration. So it gets to read longer durations of the movie and the track.
//! - It ends an edit by decoding time. That loses frames which are shown earlier than they are decoded, as in
//!   trimmed iPhone recordings. So it gets to read a longer last edit, and we apply the true end.
//!
//! FFmpeg hides no frame of a track whose samples are all in fragments, so `qtdemux` does not see that list.

use std::fs::File;

use gst::ClockTime;
use gst::prelude::*;

use super::Track;
use super::boxes::{Duration, Patch, after_dates, find, named_boxes, number, time_width};

pub struct EditList {
    /// Ticks in a second.
    timescale: u64,
    /// The ticks before the last edit, and in it. A length of 0 lasts to the end of the track.
    last_start: u64,
    last_length: u64,
}

impl EditList {
    /// The track's list if it has one that counts, and what the demuxer is to read differently.
    pub fn of(file: &File, track: &Track) -> Option<(Option<Self>, Vec<Patch>)> {
        let header = find(file, &track.movie, &[b"mvhd"])?.start;
        let list = find(file, &track.contents, &[b"edts", b"elst"]);
        let Some(list) = list.filter(|_| !track.is_all_in_fragments(file)) else {
            let longer = |header| Duration::read(file, header)?.lengthened();
            let media = find(file, &track.contents, &[b"mdia", b"mdhd"])?.start;
            let lists = named_boxes(file, track.contents.clone(), b"edts");
            let hidden = lists.map(|(name, _)| Patch::hiding(name));
            let patches = [header, media].into_iter().flat_map(longer).chain(hidden);
            return Some((None, patches.collect()));
        };
        let width = time_width(file, list.start)?;
        let mut entries = (list.start + 8..list.end)
            .step_by(2 * width as usize + 4)
            .take(number(file, list.start + 4, 4)? as usize);
        let (mut last, mut last_start) = (entries.next()?, 0u64);
        for entry in entries {
            last_start = last_start.checked_add(number(file, last, width)?)?;
            last = entry;
        }
        let edits = Self {
            timescale: after_dates(file, header).filter(|&it| it > 0)?,
            last_start,
            last_length: number(file, last, width)?,
        };
        let length = Duration {
            offset: last,
            width,
            ticks: edits.last_length,
            timescale: edits.timescale,
        };
        Some((Some(edits), Vec::from_iter(length.lengthened())))
    }

    /// Whether a frame with this timestamp is shown, in the segment that `qtdemux` has made of an edit.
    pub fn shows(
        &self,
        segment: &gst::FormattedSegment<ClockTime>,
        pts: Option<ClockTime>,
    ) -> bool {
        let time = |ticks| ClockTime::SECOND.mul_div_floor(ticks, self.timescale);
        // Half a tick allows for the demuxer's rounding.
        let half_tick = ClockTime::SECOND / (2 * self.timescale);
        let is_last =
            segment.time().map(|it| it.saturating_add(half_tick)) >= time(self.last_start);
        let end = match segment.start().zip(time(self.last_length)) {
            Some((start, length)) if is_last && self.last_length > 0 => start.checked_add(length),
            _ => segment.stop(),
        };
        pts >= segment.start() && end.is_none_or(|end| pts < Some(end))
    }
}
