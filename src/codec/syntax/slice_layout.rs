//! Notices missing slices in a stream whose pictures are all divided at the same places.
//!
//! A slice header says where its slice begins but not where it ends, so one picture alone never shows a gap.

use std::sync::Arc;

use super::Sequence;

/// How many pictures in a row must be divided alike. Slices that are cut by their size hardly ever are.
const LEAST_REPEATS: u32 = 3;

/// How one picture is divided.
#[derive(Debug, Clone, PartialEq)]
pub struct SliceLayout {
    sequence: Arc<Sequence>,
    is_field: bool,
    /// The first macroblock or coding tree block of each slice, in rising order.
    addresses: Vec<u32>,
}

impl SliceLayout {
    pub fn new(sequence: &Arc<Sequence>, is_field: bool, mut addresses: Vec<u32>) -> Self {
        addresses.sort_unstable();
        addresses.dedup();
        Self {
            sequence: Arc::clone(sequence),
            is_field,
            addresses,
        }
    }

    fn is_part_of(&self, whole: &Self, discont: bool) -> bool {
        let (own, all) = (&self.addresses, &whole.addresses);
        let is_subset = (&self.sequence, self.is_field) == (&whole.sequence, whole.is_field)
            && own.len() < all.len()
            && own.iter().all(|it| all.binary_search(it).is_ok());
        // An encoder that changes to fewer slices may keep every second or third boundary, or only the first.
        let is_coarser = || {
            let step = own.get(1).and_then(|it| all.binary_search(it).ok());
            let step = step.unwrap_or(all.len());
            step > 1 && all.iter().step_by(step).eq(own)
        };
        let lacks_one = own.len() + 1 == all.len() && (own.len() > 1 || discont);
        is_subset && (lacks_one || !is_coarser())
    }
}

#[derive(Default)]
pub struct SliceHistory {
    /// The latest layout that was taken for whole, and how many pictures in a row have had it.
    usual: Option<(SliceLayout, u32)>,
    /// That of the picture before, if it lacked slices. A layout that comes twice is the encoder's choice.
    damaged: Option<SliceLayout>,
}

impl SliceHistory {
    /// Takes each picture in decoding order. `discont` says that upstream saw a break.
    pub fn lacks_slices(&mut self, layout: SliceLayout, discont: bool) -> bool {
        let is_repeated = self.damaged.take().as_ref() == Some(&layout);
        match &mut self.usual {
            Some((usual, repeats)) if *usual == layout => *repeats = repeats.saturating_add(1),
            Some((usual, LEAST_REPEATS..)) if !is_repeated && layout.is_part_of(usual, discont) => {
                self.damaged = Some(layout);
            }
            _ => self.usual = Some((layout, 1)),
        }
        self.damaged.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::syntax::{Codec, Reader, nal};

    /// Whether each of these pictures lacks slices, after `repeats` with the `usual` ones.
    fn judge(usual: &[u32], repeats: usize, pictures: &[&[u32]], discont: bool) -> Vec<bool> {
        let headers: [&[u8]; 3] = [
            &[0x67, 0x42, 0xc0, 0x0a, 0xda, 0x10, 0x99],
            &[0x68, 0xce, 0x0f, 0xc8],
            &[0x65, 0x88, 0x84, 0x3a],
        ];
        let unit = Reader::new(Codec::H264).read(&nal::join_byte_stream(&headers), false);
        let (sequence, mut history) = (unit.unwrap().header.sequence, SliceHistory::default());
        let mut next = |addresses: &[u32]| {
            history.lacks_slices(
                SliceLayout::new(&sequence, false, addresses.to_vec()),
                discont,
            )
        };
        assert!((0..repeats).all(|_| !next(usual)));
        pictures.iter().map(|addresses| next(addresses)).collect()
    }

    #[test]
    fn a_gap_in_a_steady_layout_is_a_loss() {
        let pictures: [&[u32]; 4] = [&[0, 4, 12], &[0, 4, 8], &[0, 4], &[0, 4, 8, 12]];
        assert_eq!(
            judge(&[0, 4, 8, 12], 3, &pictures, false),
            [true, true, true, false]
        );
        assert_eq!(judge(&[0, 4, 8], 3, &[&[0, 8]], false), [true]);
        assert_eq!(judge(&[0, 8], 3, &[&[0]], true), [true]);
    }

    #[test]
    fn an_encoders_choice_is_no_loss() {
        for layout in [&[0][..], &[0, 8], &[0, 12], &[0, 5, 10], &[0, 2, 4, 8, 12]] {
            assert_eq!(judge(&[0, 4, 8, 12], 3, &[layout], true), [false]);
        }
        assert_eq!(judge(&[0, 8], 3, &[&[0]], false), [false]);
        assert_eq!(judge(&[0, 4, 8], 2, &[&[0, 4]], false), [false]);
        assert_eq!(
            judge(&[0, 4, 8], 3, &[&[0, 4][..]; 3], false),
            [true, false, false]
        );
    }
}
