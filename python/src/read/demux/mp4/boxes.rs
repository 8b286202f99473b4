//! Reads the boxes of an MP4 file (ISO/IEC 14496-12, 4.2), and changes what a demuxer sees of them.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use gst::prelude::*;

pub const WHOLE_FILE: Range<u64> = 0..u64::MAX;

/// Bytes that the demuxer is to read in place of the file's own.
pub struct Patch {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Patch {
    /// Turns the box whose name is at `offset` into padding.
    pub fn hiding(offset: u64) -> Self {
        let bytes = b"free".into();
        Self { offset, bytes }
    }

    /// Changes the bytes that a demuxer pulls through `pad`.
    pub fn apply_on(self, pad: &gst::Pad) {
        let kind = gst::PadProbeType::PULL | gst::PadProbeType::BUFFER;
        pad.add_probe(kind, move |_, probed| {
            if let Some(buffer) = probed.buffer_mut() {
                for (offset, &byte) in (self.offset..).zip(&self.bytes) {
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

/// A duration, and where the file has it.
pub struct Duration {
    pub offset: u64,
    /// In bytes.
    pub width: u64,
    pub ticks: u64,
    /// Ticks in a second.
    pub timescale: u64,
}

impl Duration {
    /// That of the `mvhd` or `mdhd` whose contents begin at `header`. It follows two dates and the timescale.
    pub fn read(file: &File, header: u64) -> Option<Self> {
        let width = time_width(file, header)?;
        let offset = header + 8 + 2 * width;
        Some(Self {
            offset,
            width,
            ticks: number(file, offset, width)?,
            timescale: after_dates(file, header)?,
        })
    }

    /// Adds a second. A duration of 0 needs none, since it stands for all that there is.
    pub fn lengthened(&self) -> Option<Patch> {
        let largest = u64::MAX >> (64 - 8 * self.width);
        let longer = self.ticks.saturating_add(self.timescale).min(largest);
        (self.ticks > 0).then(|| Patch {
            offset: self.offset,
            bytes: longer.to_be_bytes()[8 - self.width as usize..].into(),
        })
    }
}

/// The boxes of this name that lie side by side in a part of the file: where each has its name, and its contents.
pub fn named_boxes(
    file: &File,
    mut rest: Range<u64>,
    name: &[u8; 4],
) -> impl Iterator<Item = (u64, Range<u64>)> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let start = rest.start;
            let (header, size) = match number(file, start, 4)? {
                0 => (8, rest.end - start),
                1 => (16, number(file, start + 8, 8)?),
                size => (8, size),
            };
            rest.start = start.checked_add(size).filter(|_| size >= header)?;
            if read(file, start + 4)? == *name {
                return Some((start + 4, start + header..rest.start));
            }
        }
        None
    })
}

/// The contents of [`named_boxes`].
pub fn boxes(file: &File, within: Range<u64>, name: &[u8; 4]) -> impl Iterator<Item = Range<u64>> {
    named_boxes(file, within, name).map(|(_, contents)| contents)
}

/// The contents of the first box at a path of names.
pub fn find(file: &File, within: &Range<u64>, path: &[&[u8; 4]]) -> Option<Range<u64>> {
    (path.iter()).try_fold(within.clone(), |within, name| {
        boxes(file, within, name).next()
    })
}

/// The flags of the box whose contents begin at `start`.
pub fn flags(file: &File, start: u64) -> Option<u64> {
    Some(number(file, start, 4)? & 0xff_ffff)
}

/// The bytes of a time in that box: eight in version 1, and otherwise four.
pub fn time_width(file: &File, start: u64) -> Option<u64> {
    Some(if read(file, start)? == [1] { 8 } else { 4 })
}

/// The number after the two dates of a header: the timescale in `mvhd` and `mdhd`, and the track's ID in `tkhd`.
pub fn after_dates(file: &File, start: u64) -> Option<u64> {
    number(file, start + 4 + 2 * time_width(file, start)?, 4)
}

/// `width` is 4 or 8.
pub fn number(file: &File, offset: u64, width: u64) -> Option<u64> {
    match width {
        8 => read(file, offset).map(u64::from_be_bytes),
        _ => read(file, offset).map(|it| u32::from_be_bytes(it).into()),
    }
}

pub fn read<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}
