//! Follows the marking of reference frames and the reference lists (clauses 8.2.4 and 8.2.5), as far as an
//! [`OpenGopProof`] and a [`ReferenceUse`] need. A stream with long-term references gets neither.

use h264_reader::nal::pps::PicParameterSet;
use h264_reader::nal::slice::{
    DecRefPicMarking, Field, FieldPic, MemoryManagementControlOperation as Operation,
    ModificationOfPicNums as Modification, NumRefIdxActive, RefPicListModifications, SliceHeader,
};
use h264_reader::nal::sps::SeqParameterSet;
use h264_reader::nal::{Nal, RefNal};

use crate::codec::syntax::open_gop::OpenGopProof;
use crate::codec::syntax::{OpenGopPart, ReferenceUse};

/// A set of a frame's fields.
type Fields = u8;
const TOP: Fields = 1;
const BOTTOM: Fields = 2;
const BOTH: Fields = TOP | BOTTOM;

/// An entry of a reference list: the index of a frame, and the fields of it.
type Entry = (usize, Fields);

struct Frame {
    /// Its name in a [`ReferenceUse`].
    number: u32,
    frame_num: u32,
    order: i32,
    /// The fields that are marked as used for reference.
    fields: Fields,
}

/// A frame or a field.
pub struct Picture<'a> {
    pub slices: &'a [&'a [u8]],
    pub is_second_field: bool,
    pub is_recovery_point: bool,
    /// From `pic_order_cnt_lsb`, where the slices have that.
    pub order: Option<i32>,
    pub reorder: u32,
}

#[derive(Default)]
pub struct References {
    /// In decoding order.
    frames: Vec<Frame>,
    /// A decoder holds no frame beside `frames`. After a join or a loss that is sure once they fill it.
    is_complete: bool,
    has_long_term: bool,
    /// The order count of the latest frame, and the highest so far.
    order: i32,
    highest_order: Option<i32>,
    after_key: bool,
    next_number: u32,
    latest_use: Option<ReferenceUse>,
    proof: OpenGopProof,
}

pub fn parse_slice<'a>(
    sets: &'a h264_reader::Context,
    nal: &[u8],
) -> Option<(SliceHeader, &'a SeqParameterSet, &'a PicParameterSet)> {
    let nal = RefNal::new(nal, &[], true);
    SliceHeader::from_bits(sets, &mut nal.rbsp_bits(), nal.header().ok()?, None).ok()
}

/// How a slice names its references by picture numbers (clause 8.2.4.1).
#[derive(Clone, Copy)]
struct Numbering {
    fields: Fields,
    current: u32,
    mask: u32,
}

impl Numbering {
    fn of(slice: &SliceHeader, sps: &SeqParameterSet) -> Self {
        let fields = match slice.field_pic {
            FieldPic::Frame => BOTH,
            FieldPic::Field(Field::Top) => TOP,
            FieldPic::Field(Field::Bottom) => BOTTOM,
        };
        let is_field = u32::from(fields != BOTH);
        Self {
            fields,
            current: u32::from(slice.frame_num) << is_field | is_field,
            mask: (1 << (u32::from(sps.log2_max_frame_num()) + is_field)) - 1,
        }
    }

    fn find(self, frames: &[Frame], number: u32) -> Option<Entry> {
        let number = number & self.mask;
        let (frame_num, fields) = match self.fields {
            BOTH => (number, BOTH),
            same if number % 2 == 1 => (number / 2, same),
            same => (number / 2, BOTH ^ same),
        };
        let index = frames.iter().rposition(|it| it.frame_num == frame_num)?;
        Some((index, fields))
    }
}

impl References {
    /// A picture is missing or unreadable.
    pub fn forget(&mut self) {
        *self = Self {
            has_long_term: self.has_long_term,
            ..Self::default()
        };
    }

    /// That of the latest picture. Fields have none.
    pub fn take_latest_use(&mut self) -> Option<ReferenceUse> {
        self.latest_use.take()
    }

    /// Moves on by one picture.
    pub fn advance(
        &mut self,
        sets: &h264_reader::Context,
        picture: &Picture,
    ) -> Option<OpenGopPart> {
        self.try_advance(sets, picture).unwrap_or_else(|| {
            self.forget();
            None
        })
    }

    fn try_advance(
        &mut self,
        sets: &h264_reader::Context,
        picture: &Picture,
    ) -> Option<Option<OpenGopPart>> {
        let (slice, sps, _) = parse_slice(sets, picture.slices[0])?;
        if let Some(DecRefPicMarking::Idr {
            long_term_reference_flag,
            ..
        }) = slice.dec_ref_pic_marking
        {
            *self = Self {
                is_complete: true,
                has_long_term: long_term_reference_flag,
                ..Self::default()
            };
        }
        let numbering = Numbering::of(&slice, sps);
        let next_in_order = (picture.reorder == 0).then(|| self.order.wrapping_add(1));
        if !picture.is_second_field {
            self.order = picture.order.or(next_in_order)?;
            // Frames that a gap in `frame_num` stands for take places in the lists.
            let max = 1 << sps.log2_max_frame_num();
            let follows = |last: &Frame| (last.frame_num + 1) % max == u32::from(slice.frame_num);
            self.frames.last().is_none_or(follows).then_some(())?;
        }
        let is_key = picture.is_recovery_point
            && self.is_complete
            && slice.dec_ref_pic_marking.is_some()
            && self
                .highest_order
                .is_some_and(|highest| highest < self.order);
        self.highest_order = self.highest_order.max(Some(self.order));
        let key_order = self.proof.key_order();
        let lists = (picture.slices.iter()).map(|nal| self.listed_frames(sets, nal));
        let listed = lists.collect::<Option<Vec<_>>>().map(|it| it.concat());
        let is_independent = |key| {
            let is_later = |&index: &usize| self.frames[index].order >= key;
            listed.as_ref().is_some_and(|it| it.iter().all(is_later))
        };
        let is_independent = match is_key {
            true => is_independent(self.order),
            false => key_order.is_some_and(|key| self.order >= key && is_independent(key)),
        };
        let listed = listed
            .filter(|_| self.is_complete && numbering.fields == BOTH)
            .map(|it| it.iter().map(|&index| self.frames[index].number).collect());
        let own = (slice.dec_ref_pic_marking.is_some()).then_some(self.next_number);
        if let Some(marking) = &slice.dec_ref_pic_marking {
            self.mark(marking, numbering, picture, &slice, sps)?;
        }
        let kept = self.frames.iter().map(|frame| frame.number).collect();
        self.latest_use = (listed.filter(|_| !self.has_long_term)).map(|listed| ReferenceUse {
            own,
            listed,
            kept,
        });
        let after_key = std::mem::replace(&mut self.after_key, is_key);
        Some(match key_order {
            _ if self.has_long_term => self.proof.abandon(),
            _ if is_key && is_independent => Some(self.proof.begin(self.order, picture.reorder)),
            None => self.proof.settled(),
            Some(key) if self.order < key => {
                self.proof.leading(slice.dec_ref_pic_marking.is_some())
            }
            Some(_) if !is_independent => self.proof.abandon(),
            Some(_) if after_key && picture.is_second_field => Some(OpenGopPart::KeySecondField),
            Some(key) => {
                let holds_older = self.frames.iter().any(|frame| frame.order < key);
                self.proof.trailing(!picture.is_second_field, holds_older)
            }
        })
    }

    fn mark(
        &mut self,
        marking: &DecRefPicMarking,
        numbering: Numbering,
        picture: &Picture,
        slice: &SliceHeader,
        sps: &SeqParameterSet,
    ) -> Option<()> {
        let operations = match marking {
            DecRefPicMarking::Adaptive(operations) => &operations[..],
            _ => &[],
        };
        for operation in operations {
            match *operation {
                Operation::ShortTermUnusedForRef {
                    difference_of_pic_nums_minus1: difference,
                } => {
                    let number = numbering.current.wrapping_sub(difference).wrapping_sub(1);
                    if let Some((index, fields)) = numbering.find(&self.frames, number) {
                        self.frames[index].fields &= !fields;
                    }
                }
                Operation::AllRefPicturesUnused => {
                    self.has_long_term = false;
                    return None;
                }
                Operation::ShortTermUsedForLongTerm { .. }
                | Operation::CurrentUsedForLongTerm { .. } => {
                    self.has_long_term = true;
                }
                Operation::LongTermUnusedForRef { .. }
                | Operation::MaxUsedLongTermFrameRef { .. } => {}
            }
        }
        match self.frames.last_mut() {
            Some(frame) if picture.is_second_field => frame.fields |= numbering.fields,
            _ => self.frames.push(Frame {
                number: self.next_number,
                frame_num: slice.frame_num.into(),
                order: self.order,
                fields: numbering.fields,
            }),
        }
        self.next_number = self.next_number.wrapping_add(1);
        self.frames.retain(|frame| frame.fields != 0);
        let capacity = sps.max_num_ref_frames.clamp(1, 16) as usize;
        self.is_complete |= self.frames.len() >= capacity;
        self.frames
            .drain(..self.frames.len().saturating_sub(capacity));
        Some(())
    }

    /// The indices of the frames in a slice's reference lists. `None` if those cannot be made.
    fn listed_frames(&self, sets: &h264_reader::Context, nal: &[u8]) -> Option<Vec<usize>> {
        let (slice, sps, pps) = parse_slice(sets, nal)?;
        let numbering = Numbering::of(&slice, sps);
        let last_indices = match slice.num_ref_idx_active {
            Some(NumRefIdxActive::P {
                num_ref_idx_l0_active_minus1: first,
            }) => [first, 0],
            Some(NumRefIdxActive::B {
                num_ref_idx_l0_active_minus1: first,
                num_ref_idx_l1_active_minus1: second,
            }) => [first, second],
            None => [
                pps.num_ref_idx_l0_default_active_minus1,
                pps.num_ref_idx_l1_default_active_minus1,
            ],
        };
        let lists = match slice.ref_pic_list_modification.as_ref()? {
            RefPicListModifications::I => Vec::new(),
            RefPicListModifications::P {
                ref_pic_list_modification_l0: changes,
            } => {
                let newest_first = Vec::from_iter((0..self.frames.len()).rev());
                vec![(self.entries(&newest_first, numbering.fields), changes)]
            }
            RefPicListModifications::B {
                ref_pic_list_modification_l0: first_changes,
                ref_pic_list_modification_l1: second_changes,
            } => {
                let [first, second] = self.b_lists(numbering.fields);
                vec![(first, first_changes), (second, second_changes)]
            }
        };
        let mut listed = Vec::new();
        for ((initial, changes), last_index) in lists.into_iter().zip(last_indices) {
            let list = self.modified(initial, changes, numbering)?;
            let indices = list.iter().map(|&(index, _)| index);
            listed.extend(indices.take(last_index as usize + 1));
        }
        Some(listed)
    }

    /// Clauses 8.2.4.2.3 and 8.2.4.2.4.
    fn b_lists(&self, fields: Fields) -> [Vec<Entry>; 2] {
        let mut by_order = Vec::from_iter(0..self.frames.len());
        by_order.sort_by_key(|&index| self.frames[index].order);
        let shown = by_order.partition_point(|&index| self.frames[index].order <= self.order);
        let (past, future) = by_order.split_at_mut(shown);
        past.reverse();
        let [first, mut second] = [[&*past, &*future], [&*future, &*past]]
            .map(|halves| self.entries(&halves.concat(), fields));
        if second.len() > 1 && second == first {
            second.swap(0, 1);
        }
        [first, second]
    }

    /// The initial list from these frames. A field's list takes the two parities in turn (clause 8.2.4.2.5).
    fn entries(&self, frames: &[usize], current: Fields) -> Vec<Entry> {
        let having = |fields: Fields| {
            let has = move |index: &&usize| self.frames[**index].fields & fields == fields;
            frames.iter().filter(has).map(move |&index| (index, fields))
        };
        if current == BOTH {
            return having(BOTH).collect();
        }
        let (mut same, mut other) = (having(current), having(BOTH ^ current));
        let pairs = frames.iter().flat_map(|_| [same.next(), other.next()]);
        pairs.flatten().collect()
    }

    /// Clause 8.2.4.3.
    fn modified(
        &self,
        mut initial: Vec<Entry>,
        changes: &[Modification],
        numbering: Numbering,
    ) -> Option<Vec<Entry>> {
        let (mut list, mut number) = (Vec::new(), numbering.current);
        for change in changes {
            number = match *change {
                Modification::Subtract(difference) => {
                    number.wrapping_sub(difference).wrapping_sub(1)
                }
                Modification::Add(difference) => number.wrapping_add(difference).wrapping_add(1),
                _ => return None,
            };
            list.push(numbering.find(&self.frames, number)?);
        }
        initial.retain(|entry| !list.contains(entry));
        list.extend(initial);
        Some(list)
    }
}
