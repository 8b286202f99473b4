//! Follows what `mp4mux` writes, and where, and makes room for the larger `moov` box.
//!
//! The muxer sends each `moov` as a buffer of its own, and goes back in the file with a new segment.
//!
//! | The muxer's mode | The file | Room is made by |
//! |---|---|---|
//! | Default | `mdat`, `moov` | Nothing: no offset points past `moov` |
//! | Fast start | `moov`, `mdat` | Shifting the chunk offsets |
//! | Fragmented | `moov`, fragments, `mfra` | Shifting the offsets in `mfra` |
//! | Reserved space | `moov`, `free`, `mdat`, with `moov` written again and again | Shrinking `free` |

use super::boxes::{self, FourCc, HEADER, Mp4Box};
use super::metadata::Crop;
use super::movie::{self, Shift};

#[derive(Default)]
pub struct Rewriter {
    /// Where the muxer takes its next byte to go.
    position: u64,
    shift: Shift,
    first_media: Option<u64>,
    has_reserved_space: bool,
    /// A `moov` and its position. It waits for the next buffer, which may be a `free` box.
    held: Option<(gst::Buffer, u64)>,
    is_marked: bool,
}

impl Rewriter {
    /// Whether the latest `moov` has the metadata.
    pub fn is_marked(&self) -> bool {
        self.is_marked
    }

    /// Notes that the muxer goes on at `position`, and gives that place in the new file.
    pub fn seek(&mut self, position: u64) -> u64 {
        self.position = position;
        self.shift.apply(position)
    }

    /// The buffers to write for one from the muxer.
    pub fn rewrite(&mut self, buffer: gst::Buffer, crop: &Crop) -> Vec<gst::Buffer> {
        let position = self.position;
        self.position = position.saturating_add(buffer.size() as u64);
        let mut start = [0; 2 * HEADER];
        let start = &mut start[..buffer.size().min(2 * HEADER)];
        buffer.copy_to_slice(0, start).ok();
        // An empty `free` box may keep room in front of `mdat` for a 64-bit size.
        if (start.chunks(HEADER).filter_map(boxes::header)).any(|(_, kind)| kind == *b"mdat") {
            self.first_media.get_or_insert(position);
        }
        let header = boxes::header(start);
        if let Some((room, [b'f', b'r', b'e', b'e'])) = header
            && buffer.size() == HEADER
            && let Some(pair) = self.grow_into(&buffer, room, crop)
        {
            return pair.into();
        }
        let mut buffers = Vec::from_iter(self.release(crop));
        let is_whole = |kind: &FourCc| header == Some((buffer.size(), *kind));
        if is_whole(b"moov") {
            self.held = Some((buffer, position));
        } else if is_whole(b"mfra") {
            let shifted = edit(&buffer, |it| movie::shifted_fragment_index(it, self.shift));
            buffers.push(shifted.unwrap_or(buffer));
        } else {
            buffers.push(buffer);
        }
        buffers
    }

    /// The `moov` that is held, if any. Call it before passing on a segment or EOS.
    pub fn release(&mut self, crop: &Crop) -> Option<gst::Buffer> {
        let (buffer, position) = self.held.take()?;
        let marked = edit(&buffer, |movie| {
            // With `fragment-mode=first-moov-then-finalise` this one ends up inside `mdat`, whose size
            // the muxer has counted. The final `moov` follows at the end.
            let is_interim = movie.child(b"mvex").is_some()
                && self.first_media.is_some_and(|media| media < position);
            if is_interim || self.has_reserved_space || !movie::has_video(movie) {
                return None;
            }
            let (marked, shift) = movie::marked_and_grown(movie, crop, position)?;
            self.shift = shift;
            Some(marked)
        });
        self.is_marked = marked.is_some();
        Some(marked.unwrap_or(buffer))
    }

    /// The held `moov` and the header of the `free` box behind it, if that has `room` for the metadata.
    fn grow_into(
        &mut self,
        free: &gst::Buffer,
        room: usize,
        crop: &Crop,
    ) -> Option<[gst::Buffer; 2]> {
        let (buffer, _) = self.held.as_ref().filter(|_| self.shift.bytes == 0)?;
        let marked = edit(buffer, |movie| {
            movie::marked(movie, crop, Shift::default()).filter(|_| movie::has_video(movie))
        })?;
        let left = (buffer.size() + room).checked_sub(marked.size());
        let left = left.filter(|&left| left >= HEADER)? as u32;
        (self.held, self.has_reserved_space, self.is_marked) = (None, true, true);
        let header = [left.to_be_bytes(), *b"free"].concat();
        Some([marked, in_place_of(free, header)])
    }
}

/// Changes a buffer that is one box.
fn edit(
    buffer: &gst::Buffer,
    change: impl FnOnce(Mp4Box) -> Option<Vec<u8>>,
) -> Option<gst::Buffer> {
    let bytes = buffer.map_readable().ok()?;
    let changed = change(*boxes::read_all(&bytes)?.first()?)?;
    Some(in_place_of(buffer, changed))
}

/// Keeps the flags, one of which tells `filesink` to sync the file.
fn in_place_of(old: &gst::Buffer, bytes: Vec<u8>) -> gst::Buffer {
    let mut buffer = old.copy();
    (buffer.make_mut()).replace_all_memory(gst::Memory::from_mut_slice(bytes));
    buffer
}
