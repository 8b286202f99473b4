//! Whether an MP4 file has an edit list.
//!
//! `qtdemux` does not tell. Without one, it makes up a segment that may end before the last frames are shown.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// For the first video track.
pub fn has_edit_list(file: &File) -> bool {
    let find = |within: Range<u64>, path: &[&[u8; 4]]| {
        (path.iter()).try_fold(within, |within, name| boxes(file, within, name).next())
    };
    let is_video = |track: &Range<u64>| {
        let handler = find(track.clone(), &[b"mdia", b"hdlr"]);
        handler.and_then(|it| read(file, it.start + 8)) == Some(*b"vide")
    };
    find(0..u64::MAX, &[b"moov"])
        .and_then(|movie| boxes(file, movie, b"trak").find(is_video))
        .and_then(|track| find(track, &[b"edts", b"elst"]))
        .and_then(|list| read(file, list.start + 4))
        .is_some_and(|entries| u32::from_be_bytes(entries) > 0)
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
