//! The presentation times of a fragmented track that has negative composition offsets.
//!
//! `qtdemux` delays all times by the most negative offset of the fragment that it has parsed last. That changes
//! from one fragment to the next, so we take its decoding times and add the file's own offsets.

use std::fs::File;
use std::iter::repeat_n;
use std::ops::Range;

use gst::ClockTime;
use gst::prelude::*;

use super::boxes::{Patch, after_dates, boxes, find, flags, number, time_width};
use super::{HAS_BASE_OFFSET, Track};
use crate::error::Result;
use crate::interrupt::Check;

/// More samples than `qtdemux` takes. It bounds the work for a damaged count.
const MAX_SAMPLES: usize = 1 << 23;
/// No stream has a sample further in than this that is shown before its first.
const MAX_LEADING_SAMPLES: usize = 64;
/// Flags of `tfhd` (ISO/IEC 14496-12, 8.8.7).
const HAS_DESCRIPTION: u64 = 0x2;
const HAS_DEFAULT_DURATION: u64 = 0x8;
/// Flags of `trun` (8.8.8). Each stands for four bytes, of the run's header or of each of its samples.
const RUN_FIELDS: u64 = 0x5;
const SAMPLE_FIELDS: u64 = 0xf00;
const HAS_DURATIONS: u64 = 0x100;
const HAS_OFFSETS: u64 = 0x800;

#[derive(Default)]
pub struct FragmentTimes {
    /// Ticks in a second.
    timescale: u64,
    /// The decoding time and the composition offset of each sample, in ticks.
    samples: Vec<(u64, i32)>,
    /// The decoding time after the last of them.
    end: u64,
    /// Where the file has the offsets that lead to a time before zero.
    before_zero: Vec<u64>,
    /// The ticks by which the demuxer has delayed the current segment.
    delay: Option<i64>,
}

impl FragmentTimes {
    /// None if the demuxer's times are right, or if decoding times do not tell the samples apart.
    pub fn of(file: &File, track: &Track, check: Check) -> Result<Option<Self>> {
        let mut fragments = track.fragments(file).peekable();
        let Some(mut times) = fragments.peek().and_then(|_| Self::of_movie(file, track)) else {
            return Ok(None);
        };
        let default_duration = default_duration(file, track).unwrap_or(0);
        for (header, part) in fragments.flat_map(|it| track.parts_of(file, it)) {
            check()?;
            if (times.add_fragment(file, header, part, default_duration)).is_none() {
                break;
            }
        }
        let is_needed = times.samples.iter().any(|&(_, offset)| offset < 0);
        Ok((is_needed && times.samples.is_sorted_by_key(|it| it.0)).then_some(times))
    }

    /// Clears the offsets of leading pictures that are shown before zero. `qtdemux` may delay them too little,
    /// and then takes the negative time for one after the track's end.
    pub fn patches(file: &File, track: &Track) -> Vec<Patch> {
        let mut times = Self::default();
        if track.is_all_in_fragments(file) {
            let default_duration = default_duration(file, track).unwrap_or(0);
            for (header, part) in (track.fragments(file)).flat_map(|it| track.parts_of(file, it)) {
                let added = times.add_fragment(file, header, part, default_duration);
                if added.is_none() || times.samples.len() >= MAX_LEADING_SAMPLES {
                    break;
                }
            }
        }
        let clear = |offset| Patch {
            offset,
            bytes: vec![0; 4],
        };
        times
            .before_zero
            .into_iter()
            .take(MAX_LEADING_SAMPLES)
            .map(clear)
            .collect()
    }

    /// The time at which a packet is shown, with the delay of the first packet in its segment.
    pub fn pts(&mut self, packet: &gst::BufferRef, begins_segment: bool) -> Option<ClockTime> {
        let second = ClockTime::SECOND.nseconds();
        let ticks = |time: ClockTime| time.nseconds().mul_div_round(self.timescale, second);
        let (dts, pts) = (ticks(packet.dts()?)?, ticks(packet.pts()?)?);
        let sample = self.samples.binary_search_by_key(&dts, |it| it.0).ok()?;
        let shown = (i64::try_from(dts).ok()?).checked_add(self.samples[sample].1.into())?;
        self.delay.take_if(|_| begins_segment);
        let delay = (self.delay).get_or_insert(i64::try_from(pts).ok()?.checked_sub(shown)?);
        let delayed = u64::try_from(shown.checked_add(*delay)?).ok()?;
        ClockTime::SECOND.mul_div_floor(delayed, self.timescale)
    }

    /// The samples that the movie lists itself, before the first fragment.
    fn of_movie(file: &File, track: &Track) -> Option<Self> {
        let media = find(file, &track.contents, &[b"mdia"])?;
        let mut times = Self {
            timescale: after_dates(file, find(file, &media, &[b"mdhd"])?.start)
                .filter(|&it| it > 0)?,
            ..Self::default()
        };
        let table = |name| values(file, find(file, &media, &[b"minf", b"stbl", name]));
        let mut offsets = table(b"ctts");
        for duration in table(b"stts") {
            times.add(duration, offsets.next().unwrap_or(0))?;
        }
        Some(times)
    }

    /// Adds the samples of a `traf`, whose `tfhd` begins at `header`.
    fn add_fragment(
        &mut self,
        file: &File,
        header: u64,
        part: Range<u64>,
        mut default_duration: u64,
    ) -> Option<()> {
        let stated = flags(file, header)?;
        if stated & HAS_DEFAULT_DURATION != 0 {
            let bytes = |flag, width| if stated & flag == 0 { 0 } else { width };
            let before = bytes(HAS_BASE_OFFSET, 8) + bytes(HAS_DESCRIPTION, 4);
            default_duration = number(file, header + 8 + before, 4)?;
        }
        if let Some(Range { start, .. }) = find(file, &part, &[b"tfdt"]) {
            self.end = number(file, start + 4, time_width(file, start)?)?;
        }
        for run in boxes(file, part, b"trun") {
            let stated = flags(file, run.start)?;
            let bytes = |fields: u64| 4 * u64::from((stated & fields).count_ones());
            let field = |flag, offset, default| match stated & flag {
                0 => Some(default),
                _ => number(file, offset, 4),
            };
            let (first, size) = (run.start + 8 + bytes(RUN_FIELDS), bytes(SAMPLE_FIELDS));
            for sample in (0..number(file, run.start + 4, 4)?).map(|it| first + it * size) {
                let duration = field(HAS_DURATIONS, sample, default_duration)?;
                let place = sample + size - 4;
                let offset = field(HAS_OFFSETS, place, 0)?;
                if i128::from(self.end) + i128::from(offset as i32) < 0 {
                    self.before_zero.push(place);
                }
                self.add(duration, offset)?;
            }
        }
        Some(())
    }

    /// Like other demuxers, we take an offset as signed in any version of its box.
    fn add(&mut self, duration: u64, offset: u64) -> Option<()> {
        // The least number marks a sample that is never shown (8.6.1.1), and is no offset.
        let offset = Some(offset as i32).filter(|&it| it != i32::MIN);
        self.samples.push((self.end, offset.unwrap_or(0)));
        self.end = self.end.checked_add(duration)?;
        (self.samples.len() < MAX_SAMPLES).then_some(())
    }
}

/// The duration of the track's samples where a fragment states none (8.8.3).
fn default_duration(file: &File, track: &Track) -> Option<u64> {
    let mut all = boxes(file, find(file, &track.movie, &[b"mvex"])?, b"trex");
    let defaults = all.find(|it| number(file, it.start + 4, 4) == Some(track.id))?;
    number(file, defaults.start + 12, 4)
}

/// The value for each sample, from a table of counts and values.
fn values(file: &File, table: Option<Range<u64>>) -> impl Iterator<Item = u64> {
    let Range { start, end } = table.unwrap_or_default();
    (start + 8..end)
        .step_by(8)
        .map_while(|entry| number(file, entry + 4, 4).zip(number(file, entry, 4)))
        .flat_map(|(value, count)| repeat_n(value, count as usize))
}
