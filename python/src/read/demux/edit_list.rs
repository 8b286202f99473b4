//! The edit list of an MP4 file's first video track, as far as `qtdemux` cannot be relied on for it.
//!
//! - Without a list, it makes up a segment that may end before the last frames are shown, and before a last one
//!   that has no duration. So it gets to read longer durations of the movie and the track.
//! - It ends an edit by decoding time. That loses frames which are shown earlier than they are decoded, as in
//!   trimmed iPhone recordings. So it gets to read a longer last edit, and we apply the true end.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use gst::ClockTime;
use gst::prelude::*;

pub struct EditList {
    /// Ticks in a second.
    timescale: u64,
    /// The ticks before the last edit, and in it. A length of 0 lasts to the end of the track.
    last_start: u64,
    last_length: u64,
}

/// A duration in the file, and the longer one that the demuxer is to read there.
pub struct Lengthening {
    field: Range<u64>,
    ticks: u64,
}

impl EditList {
    /// The track's list if it has one, and what must be lengthened. `None` if there is no video track.
    pub fn of(file: &File) -> Option<(Option<Self>, Vec<Lengthening>)> {
        let find = |within: &Range<u64>, path: &[&[u8; 4]]| {
            (path.iter()).try_fold(within.clone(), |within, name| {
                boxes(file, within, name).next()
            })
        };
        let is_video = |track: &Range<u64>| {
            let handler = find(track, &[b"mdia", b"hdlr"]);
            handler.and_then(|it| read(file, it.start + 8)) == Some(*b"vide")
        };
        // Times have eight bytes in version 1 of a box, and otherwise four.
        let width_in = |start| Some(if read(file, start)? == [1] { 8 } else { 4 });
        let number = |offset, width| match width {
            8 => read(file, offset).map(u64::from_be_bytes),
            _ => read(file, offset).map(|it| u32::from_be_bytes(it).into()),
        };
        let movie = find(&(0..u64::MAX), &[b"moov"])?;
        let header = find(&movie, &[b"mvhd"])?.start;
        let track = boxes(file, movie, b"trak").find(is_video)?;
        let Some(list) = find(&track, &[b"edts", b"elst"]) else {
            // Both headers have two dates, the timescale and the duration.
            let lengthening = |header: u64| {
                let width = width_in(header)?;
                let (timescale, duration) = (header + 4 + 2 * width, header + 8 + 2 * width);
                let (timescale, ticks) = (number(timescale, 4)?, number(duration, width)?);
                Lengthening::new(duration..duration + width, ticks, timescale)
            };
            let headers = [header, find(&track, &[b"mdia", b"mdhd"])?.start];
            return Some((None, headers.into_iter().flat_map(lengthening).collect()));
        };
        let width = width_in(list.start)?;
        let mut entries = (list.start + 8..list.end)
            .step_by(2 * width as usize + 4)
            .take(number(list.start + 4, 4)? as usize);
        let (mut last, mut last_start) = (entries.next()?, 0u64);
        for entry in entries {
            last_start = last_start.checked_add(number(last, width)?)?;
            last = entry;
        }
        let edits = Self {
            timescale: number(header + 4 + 2 * width_in(header)?, 4).filter(|&it| it > 0)?,
            last_start,
            last_length: number(last, width)?,
        };
        let lengthening = Lengthening::new(last..last + width, edits.last_length, edits.timescale);
        Some((Some(edits), Vec::from_iter(lengthening)))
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

impl Lengthening {
    /// Adds a second. A duration of 0 needs none, since it stands for all that there is.
    fn new(field: Range<u64>, ticks: u64, timescale: u64) -> Option<Self> {
        let largest = u64::MAX >> (64 - 8 * (field.end - field.start));
        (ticks > 0).then_some(Self {
            ticks: ticks.saturating_add(timescale).min(largest),
            field,
        })
    }

    /// Changes the bytes that a demuxer pulls through `pad`.
    pub fn apply_on(self, pad: &gst::Pad) {
        let kind = gst::PadProbeType::PULL | gst::PadProbeType::BUFFER;
        pad.add_probe(kind, move |_, probed| {
            if let Some(buffer) = probed.buffer_mut() {
                for (offset, byte) in self.field.clone().rev().zip(self.ticks.to_le_bytes()) {
                    let place = offset.checked_sub(buffer.offset());
                    if let Some(place) = place.filter(|&it| it < buffer.size() as u64) {
                        (buffer.make_mut().copy_from_slice(place as usize, &[byte])).ok();
                    }
                }
            }
            gst::PadProbeReturn::Ok
        });
    }
}

/// The contents of the boxes of this name that lie side by side in a part of the file (ISO/IEC 14496-12, 4.2).
fn boxes(file: &File, mut rest: Range<u64>, name: &[u8; 4]) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let start = rest.start;
            let (header, size) = match u32::from_be_bytes(read(file, start)?) {
                0 => (8, rest.end - start),
                1 => (16, u64::from_be_bytes(read(file, start + 8)?)),
                size => (8, size.into()),
            };
            rest.start = start.checked_add(size).filter(|_| size >= header)?;
            if read(file, start + 4)? == *name {
                return Some(start + header..rest.start);
            }
        }
        None
    })
}

fn read<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}
