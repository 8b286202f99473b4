//! An MP4 file's first video track, as far as `qtdemux` cannot be relied on for it.

mod boxes;
mod edit_list;
mod fragment_times;

use std::fs::File;
use std::ops::Range;

use gst::prelude::*;

use self::boxes::{
    Duration, Patch, WHOLE_FILE, after_dates, boxes, find, flags, named_boxes, number, read,
};
pub use self::edit_list::EditList;
pub use self::fragment_times::FragmentTimes;

/// Flags of `tfhd` (ISO/IEC 14496-12, 8.8.7).
const HAS_BASE_OFFSET: u64 = 0x1;
const BASE_IS_MOOF: u64 = 0x2_0000;

pub struct Track {
    /// The contents of `moov`, and of the track's `trak`.
    movie: Range<u64>,
    contents: Range<u64>,
    id: u64,
}

impl Track {
    pub fn first_video(file: &File) -> Option<Self> {
        let movie = find(file, &WHOLE_FILE, &[b"moov"])?;
        let contents = boxes(file, movie.clone(), b"trak").find(|it| is_video(file, it))?;
        Some(Self {
            id: after_dates(file, find(file, &contents, &[b"tkhd"])?.start)?,
            movie,
            contents,
        })
    }

    /// Whether its first sample description is that of protected video (8.12).
    pub fn is_encrypted(&self, file: &File) -> bool {
        let descriptions = find(file, &self.contents, &[b"mdia", b"minf", b"stbl", b"stsd"]);
        descriptions.and_then(|it| read(file, it.start + 12)) == Some(*b"encv")
    }

    /// Hides the tracks that are not video. `qtdemux` reads all tracks in the order of their times,
    /// and ends at the first sample that a cut has taken, though whole pictures may remain.
    pub fn hide_others(&self, file: &File) -> Vec<Patch> {
        let needs_earlier = self.follows_other_tracks(file);
        named_boxes(file, self.movie.clone(), b"trak")
            .filter(|(_, track)| !is_video(file, track))
            .filter(|(_, track)| !needs_earlier || track.start > self.contents.start)
            .map(|(name, _)| Patch::hiding(name))
            .collect()
    }

    /// `qtdemux` takes a track for a preview, and skips it, if it lasts under a fifth of the movie. A late start
    /// or a long sound track has that effect too, so such a track is made to seem as long as the movie.
    pub fn lengthen_if_short(&self, file: &File) -> Option<Patch> {
        let movie = Duration::read(file, find(file, &self.movie, &[b"mvhd"])?.start)?;
        let own = Duration::read(file, find(file, &self.contents, &[b"mdia", b"mdhd"])?.start)?;
        let ticks = (movie.ticks).mul_div_ceil(own.timescale, movie.timescale.max(1))?;
        let is_fragmented = find(file, &self.movie, &[b"mvex"]).is_some();
        (own.ticks < ticks / 4 && !is_fragmented).then(|| Duration { ticks, ..own }.lengthened())?
    }

    /// Whether its fragments place their samples from where those of the track before end.
    fn follows_other_tracks(&self, file: &File) -> bool {
        let first = (self.fragments(file)).find_map(|it| self.parts_of(file, it).next());
        (first.and_then(|(header, _)| flags(file, header)))
            .is_some_and(|flags| flags & (HAS_BASE_OFFSET | BASE_IS_MOOF) == 0)
    }

    fn is_all_in_fragments(&self, file: &File) -> bool {
        let durations = find(file, &self.contents, &[b"mdia", b"minf", b"stbl", b"stts"]);
        durations.and_then(|it| number(file, it.start + 4, 4)) == Some(0)
    }

    /// The contents of each `moof`.
    fn fragments(&self, file: &File) -> impl Iterator<Item = Range<u64>> {
        let after_movie = find(file, &self.movie, &[b"mvex"]).map(|_| self.movie.end..u64::MAX);
        boxes(file, after_movie.unwrap_or_default(), b"moof")
    }

    /// The start of the `tfhd`, and the contents, of each `traf` that this track has in a fragment.
    fn parts_of(
        &self,
        file: &File,
        fragment: Range<u64>,
    ) -> impl Iterator<Item = (u64, Range<u64>)> {
        boxes(file, fragment, b"traf").filter_map(|part| {
            let header = find(file, &part, &[b"tfhd"])?.start;
            (number(file, header + 4, 4)? == self.id).then_some((header, part))
        })
    }
}

fn is_video(file: &File, track: &Range<u64>) -> bool {
    let handler = find(file, track, &[b"mdia", b"hdlr"]);
    handler.and_then(|it| read(file, it.start + 8)) == Some(*b"vide")
}
