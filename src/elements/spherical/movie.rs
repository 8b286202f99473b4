//! Adds the metadata to a `moov` box, and corrects the file offsets that its growth makes wrong.
//!
//! Each function gives `None` for a box that is malformed.

use super::boxes::{HEADER, Mp4Box, map_children, read_all, read_number, write};
use super::metadata::{self, Crop};

/// The bytes of a table's version, flags and number of entries.
const TABLE_HEAD: usize = 8;
/// The bytes of a `VisualSampleEntry` in front of its boxes.
const VISUAL_FIELDS: usize = 78;

/// Everything in the file after the position `after` has moved by `bytes`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Shift {
    pub after: u64,
    pub bytes: u64,
}

impl Shift {
    pub fn apply(self, position: u64) -> u64 {
        position.saturating_add(if position > self.after { self.bytes } else { 0 })
    }
}

pub fn has_video(movie: Mp4Box) -> bool {
    read_all(movie.body).is_some_and(|children| children.into_iter().any(is_video_track))
}

fn is_video_track(track: Mp4Box) -> bool {
    let handler = || track.child(b"mdia")?.child(b"hdlr")?.body.get(8..12);
    track.kind == *b"trak" && handler() == Some(b"vide")
}

/// The marked movie for a file in which it lies at `position` and pushes back what follows it.
pub fn marked_and_grown(movie: Mp4Box, crop: &Crop, position: u64) -> Option<(Vec<u8>, Shift)> {
    let mut shift = Shift {
        after: position,
        bytes: 0,
    };
    // The shift can take offsets past 32 bits. Their table then widens, which adds to the shift.
    loop {
        let marked = marked(movie, crop, shift)?;
        let growth = marked.len().checked_sub(HEADER + movie.body.len())? as u64;
        if growth == shift.bytes {
            return Some((marked, shift));
        }
        shift.bytes = growth;
    }
}

/// The movie with both versions of the metadata in each video track.
pub fn marked(movie: Mp4Box, crop: &Crop, shift: Shift) -> Option<Vec<u8>> {
    map_children(movie, |child| {
        if !is_video_track(child) {
            return edited(child, None, shift);
        }
        let path = [b"mdia", b"minf", b"stbl", b"stsd"];
        let entries = path.into_iter().try_fold(child, Mp4Box::child)?;
        let first = *read_all(entries.body.get(TABLE_HEAD..)?)?.first()?;
        let (width, height) = first.body.get(24..28)?.split_at(2);
        let xml = metadata::version_1(crop, read_number(width), read_number(height));
        let track = edited(child, Some(crop), shift)?;
        Some(write(b"trak", &[&track[HEADER..], &xml]))
    })
}

/// A box of a movie, with its chunk offsets shifted. With `crop`, its sample entries are marked.
fn edited(it: Mp4Box, crop: Option<&Crop>, shift: Shift) -> Option<Vec<u8>> {
    match (&it.kind, crop) {
        (b"trak" | b"mdia" | b"minf" | b"stbl", _) => {
            map_children(it, |child| edited(child, crop, shift))
        }
        (b"stsd", Some(crop)) => {
            let (head, entries) = it.body.split_at_checked(TABLE_HEAD)?;
            let entries = read_all(entries)?.into_iter();
            let entries: Option<Vec<_>> = entries.map(|entry| marked_entry(entry, crop)).collect();
            Some(write(&it.kind, &[head, &entries?.concat()]))
        }
        (b"stco", _) => shifted_chunk_offsets(it.body, 4, shift),
        (b"co64", _) => shifted_chunk_offsets(it.body, 8, shift),
        _ => Some(it.to_bytes()),
    }
}

/// The RFC puts its boxes after the codec's configuration, and before the optional ones.
fn marked_entry(entry: Mp4Box, crop: &Crop) -> Option<Vec<u8>> {
    let (fields, children) = entry.body.split_at_checked(VISUAL_FIELDS)?;
    let is_optional = |it: &Mp4Box| matches!(&it.kind, b"clap" | b"pasp" | b"colr" | b"btrt");
    let required = (read_all(children)?.into_iter()).take_while(|it| !is_optional(it));
    let (before, after) = children.split_at(required.map(|it| HEADER + it.body.len()).sum());
    let added = metadata::version_2(crop);
    Some(write(&entry.kind, &[fields, before, &added, after]))
}

fn shifted_chunk_offsets(body: &[u8], width: usize, shift: Shift) -> Option<Vec<u8>> {
    let (head, table) = body.split_at_checked(TABLE_HEAD)?;
    let offsets = || (table.chunks_exact(width)).map(|offset| shift.apply(read_number(offset)));
    let (kind, width) = match width == 4 && offsets().all(|it| u32::try_from(it).is_ok()) {
        true => (b"stco", 4),
        false => (b"co64", 8),
    };
    let bytes = offsets().flat_map(|offset| offset.to_be_bytes().into_iter().skip(8 - width));
    Some(write(kind, &[head, &Vec::from_iter(bytes)]))
}

/// The `mfra` box that ends a fragmented file, with the positions of the fragments shifted.
pub fn shifted_fragment_index(index: Mp4Box, shift: Shift) -> Option<Vec<u8>> {
    map_children(index, |child| {
        if child.kind != *b"tfra" {
            return Some(child.to_bytes());
        }
        // An entry has a time and an offset, then three numbers whose lengths the head gives (8.8.10).
        let mut body = child.body.to_vec();
        let (head, entries) = body.split_at_mut_checked(16)?;
        let width = if head[0] == 1 { 8 } else { 4 };
        let numbers = [0, 2, 4].map(|bit| usize::from(head[11] >> bit & 3) + 1);
        for entry in entries.chunks_exact_mut(2 * width + numbers.iter().sum::<usize>()) {
            let offset = &mut entry[width..2 * width];
            offset.copy_from_slice(&shift.apply(read_number(offset)).to_be_bytes()[8 - width..]);
        }
        Some(write(&child.kind, &[&body]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_that_pass_four_gigabytes_are_widened() {
        let offsets = [5000, u32::MAX - 100];
        let head = [0, 0, 0, 0, 0, 0, 0, 2];
        let chunks = write(
            b"stco",
            &[&head, offsets.map(u32::to_be_bytes).as_flattened()],
        );
        let entries = write(b"stsd", &[&head, &write(b"avc1", &[&[0; VISUAL_FIELDS]])]);
        let media = write(b"minf", &[&write(b"stbl", &[&entries, &chunks])]);
        let handler = write(b"hdlr", &[&[0; 8], b"vide"]);
        let track = write(b"trak", &[&write(b"mdia", &[&handler, &media])]);
        let movie = write(b"moov", &[&track]);

        let old = read_all(&movie).unwrap()[0];
        let (marked, shift) = marked_and_grown(old, &Crop::default(), 32).unwrap();
        let growth = (marked.len() - movie.len()) as u64;
        assert_eq!(shift.bytes, growth);
        let path = [b"trak", b"mdia", b"minf", b"stbl", b"co64"];
        let table = (path.into_iter()).try_fold(read_all(&marked).unwrap()[0], Mp4Box::child);
        let found = Vec::from_iter(table.unwrap().body[8..].chunks(8).map(read_number));
        assert_eq!(found, offsets.map(|offset| u64::from(offset) + growth));
    }
}
