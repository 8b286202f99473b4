//! VP9 superframes and frame headers. Section numbers are those of the VP9 bitstream specification.

mod header;

use std::ops::Range;
use std::sync::Arc;

use self::header::{ColorConfig, Header, Size};
use super::reader::Parser;
use super::sei::Timing;
use super::{
    Access, AccessUnit, Codec, Coding, Crop, Dependence, LeadingPicture, NoPicture, PictureHeader,
    Sequence, Structure, Vui,
};

/// The reference frames that a decoder holds.
pub const SLOTS: usize = 8;

/// One frame of a buffer, which has several if it is a superframe.
#[derive(Debug, Clone)]
pub struct Frame {
    pub bytes: Range<usize>,
    /// A bit for each slot that the frame goes into.
    pub refreshes: u8,
    /// The slot that it shows, if it has no picture of its own.
    pub shows_existing: Option<usize>,
}

#[derive(Default, Clone)]
pub(super) struct Vp9Parser {
    /// From the latest key frame.
    color: Option<ColorConfig>,
    slots: [Size; SLOTS],
    scaled_references: bool,
    sequence: Option<Arc<Sequence>>,
    lost_frame: bool,
}

impl Parser for Vp9Parser {
    fn read(&mut self, buffer: &[u8], discont: bool) -> Result<AccessUnit, NoPicture> {
        if buffer.is_empty() {
            return Err(NoPicture::NoSlices);
        }
        // A buffer counts whole or not at all.
        let mut next = self.clone();
        self.lost_frame = true;
        let unit = next
            .read_frames(buffer, discont)
            .ok_or(NoPicture::Unreadable)?;
        *self = next;
        Ok(unit)
    }

    fn has_parameter_sets(&self) -> bool {
        self.color.is_some()
    }

    fn flush(&mut self) {
        self.color = None;
    }
}

impl Vp9Parser {
    fn read_frames(&mut self, buffer: &[u8], discont: bool) -> Option<AccessUnit> {
        let (mut frames, mut is_key, mut last) = (Vec::new(), false, None);
        for bytes in split_superframe(buffer)? {
            let header = header::read(&buffer[bytes.clone()], &self.slots)?;
            let mut frame = Frame {
                bytes,
                refreshes: 0,
                shows_existing: None,
            };
            match header {
                Header::ShowExisting { slot, bytes } => {
                    // NVIDIA's parser takes any byte after the header for a picture, and then fails on it.
                    frame.bytes.end = frame.bytes.start + bytes;
                    frame.shows_existing = Some(slot);
                    last = Some((self.slots[slot], true));
                }
                Header::Coded {
                    key,
                    size,
                    shown,
                    refreshes,
                } => {
                    // Only a key frame that begins its buffer lets a decoder start over with another size.
                    let starts_over = key.is_some() && frames.is_empty();
                    is_key |= starts_over;
                    self.scaled_references |=
                        !starts_over && self.color.is_some() && self.slots != [size; SLOTS];
                    self.color = key.or(self.color);
                    frame.refreshes = refreshes;
                    frame.refresh(&mut self.slots, size);
                    last = Some((size, shown));
                }
            }
            frames.push(frame);
        }
        // Like libvpx, a buffer gives only its last frame.
        let (size, shown) = last?;
        let sequence = self.describe(self.color?, size);
        let sequence = (self.sequence.take().filter(|old| **old == sequence))
            .unwrap_or_else(|| Arc::new(sequence));
        self.sequence = Some(Arc::clone(&sequence));
        let header = PictureHeader {
            sequence,
            access: if is_key { Access::Idr } else { Access::None },
            structure: Structure::Frame,
            field: None,
            dependence: Dependence {
                // Even a frame that goes into no slot leaves probabilities and motion vectors to the next.
                reference: true,
                intra: is_key,
                recovery: is_key.then_some(0),
            },
            leading: LeadingPicture::Never,
            order: None,
            shown,
            timing: Timing::default(),
            // Frames have no numbers, so only upstream can tell that one is missing.
            follows_loss: std::mem::take(&mut self.lost_frame) || discont,
            is_joint: false,
            orphaned: false,
            incomplete: false,
            open_gop: None,
            references: None,
        };
        Some(AccessUnit {
            data: buffer.to_vec(),
            frames,
            ..AccessUnit::empty(header)
        })
    }

    fn describe(&self, color: ColorConfig, (width, height): Size) -> Sequence {
        Sequence {
            coding: Coding {
                codec: Codec::Vp9,
                width,
                height,
                chroma: color.chroma,
                luma_depth: color.depth,
                chroma_depth: color.depth,
            },
            crop: Crop {
                left: 0,
                top: 0,
                width,
                height,
            },
            interlaced: false,
            field_pictures: false,
            references: SLOTS as u32,
            reorder: 0,
            presumed_in_order: false,
            scaled_references: self.scaled_references,
            vui: Vui {
                signal: Some(color.signal),
                ..Vui::default()
            },
        }
    }
}

impl Frame {
    /// Puts `value` into the slots that the frame goes into.
    pub fn refresh<T: Copy>(&self, slots: &mut [T; SLOTS], value: T) {
        for slot in (0..SLOTS).filter(|slot| self.refreshes >> slot & 1 == 1) {
            slots[slot] = value;
        }
    }
}

/// Annex B: a superframe ends in an index, which has the size of each frame between two equal bytes.
fn split_superframe(buffer: &[u8]) -> Option<Vec<Range<usize>>> {
    let marker = *buffer.last()?;
    let (count, width) = (
        usize::from(marker & 7) + 1,
        usize::from(marker >> 3 & 3) + 1,
    );
    let index = (buffer.len().checked_sub(2 + count * width))
        .filter(|&index| marker >> 5 == 0b110 && buffer[index] == marker);
    let Some(index) = index else {
        return Some(std::iter::once(0..buffer.len()).collect());
    };
    let (mut frames, mut start) = (Vec::new(), 0);
    for size in buffer[index + 1..].chunks_exact(width).take(count) {
        let size = (size.iter().rev()).fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        frames.extend((size > 0).then_some(start..start + size));
        start += size;
    }
    (start <= index).then_some(frames)
}
