//! Reads as much of H.264's headers as a decoder element needs.

mod references;
mod sps;
mod timing;

use std::collections::HashMap;
use std::sync::Arc;

use h264_reader::nal::pps::PicParameterSet;
use h264_reader::nal::slice::{DecRefPicMarking, MemoryManagementControlOperation};
use h264_reader::nal::sps::{FrameMbsFlags, PicOrderCntType, SeqParameterSet};
use h264_reader::nal::{Nal, RefNal};

use self::references::References;
use super::nal_type::{AUD, IDR, PARTITION_A, PPS, SEI, SLICE, SPS, SUBSET_SPS};
use super::{NAL_REF_IDC, sei, slice_type, unit_type};
use crate::codec::syntax::bits::BitReader;
use crate::codec::syntax::nal_parser::take_sized_units;
use crate::codec::syntax::sei::{Message, PICTURE_TIMING, TimeCode, Timing, find};
use crate::codec::syntax::slice_layout::{SliceHistory, SliceLayout};
use crate::codec::syntax::{
    Access, Dependence, HeaderParser, LeadingPicture, NalRole, OpenGopPart, ParameterSetKey,
    PictureHeader, Sequence, Structure, nearest_order,
};

/// Enough of a slice to hold its header.
const HEADER_BYTES: usize = 512;

/// Clause 7.4.1.2.3, for streams whose slices are in order. The top bit of a slice's second byte is set
/// if `first_mb_in_slice` is zero.
pub(in crate::codec::syntax) fn role(nal: &[u8]) -> NalRole {
    match (unit_type(nal), nal.get(1)) {
        (SLICE | PARTITION_A | IDR, Some(0x80..)) => NalRole::FirstSlice,
        (SLICE | PARTITION_A | IDR, _) => NalRole::LaterSlice,
        (SEI..=AUD | SUBSET_SPS, _) => NalRole::Prefix,
        _ => NalRole::Other,
    }
}

pub(in crate::codec::syntax) fn is_reference(slice: &[u8]) -> bool {
    slice[0] & NAL_REF_IDC != 0
}

/// The NAL length size and the parameter sets of an `avcC` box.
pub(in crate::codec::syntax) fn configuration_record(
    mut data: &[u8],
) -> Option<(usize, Vec<&[u8]>)> {
    let &[1, _, _, _, length_size, sps_count] = data.split_off(..6)? else {
        return None;
    };
    let mut sets = take_sized_units(&mut data, usize::from(sps_count & 0x1f))?;
    let pps_count = data.split_off_first().copied().unwrap_or(0);
    sets.extend(take_sized_units(&mut data, pps_count.into())?);
    Some((usize::from(length_size & 3) + 1, sets))
}

struct Sps {
    syntax: SeqParameterSet,
    sequence: Arc<Sequence>,
}

struct Pps {
    sps_id: u32,
    nal: Vec<u8>,
}

/// The start of a slice header.
#[derive(Clone, Copy)]
struct SliceStart {
    kind: u32,
    pps_id: u32,
    frame_num: u32,
    /// For a field, whether it is the bottom one.
    bottom: Option<bool>,
    /// From `pic_order_cnt_lsb`, where the slice has that.
    order: Option<i32>,
}

#[derive(Default)]
pub(in crate::codec::syntax) struct Headers {
    sps: HashMap<u32, Sps>,
    pps: HashMap<u32, Pps>,
    /// The same sets as h264-reader needs them for a whole slice header. Made again after a change.
    parsed_sets: Option<h264_reader::Context>,
    references: References,
    /// From a recovery point message that waits for its picture.
    recovery_frames: Option<u32>,
    /// The last reference picture, and its first slice's header.
    last_reference: Option<(SliceStart, Vec<u8>)>,
    /// A picture that is no reference has had the `frame_num` after that of the last reference.
    counts_non_references: bool,
    unpaired_field: Option<SliceStart>,
    /// The last picture had more than one slice.
    had_several_slices: bool,
    layouts: SliceHistory,
    /// The order count of the last I or P frame.
    anchor_order: Option<i32>,
    time_code: TimeCode,
}

impl HeaderParser for Headers {
    fn read_non_slice(&mut self, nal: &[u8]) -> Option<ParameterSetKey> {
        match unit_type(nal) {
            SPS => {
                let (syntax, sequence) = sps::read(nal)?;
                let id = syntax.id().id().into();
                let sequence = Arc::new(sequence);
                if self.sps.get(&id).is_none_or(|old| old.syntax != syntax) {
                    self.parsed_sets = None;
                }
                self.sps.insert(id, Sps { syntax, sequence });
                Some((SPS, id))
            }
            PPS => {
                let mut bits = BitReader::new(&nal[1..]);
                let (id, sps_id) = (bits.ue_up_to(255)?, bits.ue()?);
                let nal = nal.to_vec();
                if self.pps.get(&id).is_none_or(|old| old.nal != nal) {
                    self.parsed_sets = None;
                }
                self.pps.insert(id, Pps { sps_id, nal });
                Some((PPS, id))
            }
            SEI => {
                self.recovery_frames = sei::recovery_frame_count(nal).or(self.recovery_frames);
                None
            }
            _ => None,
        }
    }

    fn picture(
        &mut self,
        slices: &[&[u8]],
        messages: &[Message],
        discont: bool,
    ) -> Option<PictureHeader> {
        let recovery_frames = self.recovery_frames.take();
        let nal = slices[0];
        let Some(slice) = self.slice(nal) else {
            self.references.forget();
            return None;
        };
        if self.parsed_sets.is_none() {
            self.parsed_sets = Some(self.parse_sets());
        }
        let structure = self.structure(slice, slices);
        let all_intra = || {
            let mut parsed = slices.iter().filter_map(|nal| self.slice(nal));
            parsed.all(|other| other.kind == slice_type::I || other.bottom != slice.bottom)
        };
        let access = match recovery_frames {
            _ if structure == Structure::SecondField => Access::None,
            _ if unit_type(nal) == IDR => Access::Idr,
            _ if slice.kind == slice_type::I && all_intra() => Access::Intra,
            Some(_) => Access::Refresh,
            None => Access::None,
        };
        let reference = is_reference(nal);
        // A break that takes whole pictures shows in `frame_num`. One that takes only some slices does not.
        let had_several = std::mem::replace(&mut self.had_several_slices, slices.len() > 1);
        let may_lack_slices = discont && (had_several || self.had_several_slices);
        let has_gap = access != Access::Idr && self.has_frame_num_gap(slice, structure, reference);
        let follows_loss = has_gap || (access != Access::Idr && may_lack_slices);
        if reference {
            self.last_reference = Some((slice, nal[..nal.len().min(HEADER_BYTES)].to_vec()));
        }
        if slice.kind != slice_type::B && structure != Structure::SecondField {
            self.anchor_order = slice.order;
        }
        let sps = self.sps.get(&self.pps.get(&slice.pps_id)?.sps_id)?;
        let is_intra = |nal: &&[u8]| self.slice(nal).is_some_and(|it| it.kind == slice_type::I);
        let intra = access.is_key() && slices.iter().all(is_intra);
        let recovery = match access {
            Access::Idr => Some(0),
            // There is room for no other reference frame, so nothing can reach past this one.
            Access::Intra if reference && sps.sequence.references <= 1 => Some(0),
            Access::Intra | Access::Refresh => recovery_frames,
            Access::None => None,
        };
        let trails = sps.sequence.reorder == 0
            || (slice.order.zip(self.anchor_order)).is_some_and(|(own, anchor)| own > anchor);
        let mut timing = Timing::default();
        if let Some((bits, vui)) =
            find(messages, PICTURE_TIMING).zip(sps.syntax.vui_parameters.as_ref())
        {
            timing::read(bits, vui, &mut self.time_code, &mut timing);
        }
        let has_mbaff = sps.syntax.frame_mbs_flags
            == FrameMbsFlags::Fields {
                mb_adaptive_frame_field_flag: true,
            };
        timing.has_field_coding = has_mbaff || slice.bottom.is_some();
        let sequence = Arc::clone(&sps.sequence);
        let first_macroblocks = slices
            .iter()
            .filter_map(|nal| BitReader::new(&nal[1..]).ue());
        let layout = SliceLayout::new(
            &sequence,
            slice.bottom.is_some(),
            first_macroblocks.collect(),
        );
        let incomplete = self.layouts.lacks_slices(layout, discont);
        let is_recovery_point = access == Access::Intra && recovery == Some(0);
        let open_gop = self.follow_references(slices, structure, is_recovery_point, &sequence);
        Some(PictureHeader {
            sequence,
            access,
            structure,
            field: None,
            dependence: Dependence {
                reference,
                intra,
                recovery,
            },
            leading: if slice.kind == slice_type::B && !trails {
                LeadingPicture::Open
            } else {
                LeadingPicture::Never
            },
            order: slice.order,
            shown: true,
            timing,
            follows_loss,
            is_joint: is_recovery_point && has_gap,
            orphaned: false,
            incomplete,
            open_gop,
            references: self.references.take_latest_use(),
        })
    }
}

impl Headers {
    fn sps_of(&self, pps_id: u32) -> Option<&Sps> {
        self.sps.get(&self.pps.get(&pps_id)?.sps_id)
    }

    fn parse_sets(&self) -> h264_reader::Context {
        let mut sets = h264_reader::Context::new();
        for sps in self.sps.values() {
            sets.put_seq_param_set(sps.syntax.clone());
        }
        for pps in self.pps.values() {
            let nal = RefNal::new(&pps.nal, &[], true);
            if let Ok(pps) = PicParameterSet::from_bits(&sets, nal.rbsp_bits()) {
                sets.put_pic_param_set(pps);
            }
        }
        sets
    }

    /// Takes the frame, the field or the two fields that the slices make.
    fn follow_references(
        &mut self,
        slices: &[&[u8]],
        structure: Structure,
        is_recovery_point: bool,
        sequence: &Sequence,
    ) -> Option<OpenGopPart> {
        let start = self.slice(slices[0])?;
        let parity = |nal: &&[u8]| self.slice(nal).and_then(|slice| slice.bottom);
        let count = match start.bottom {
            Some(_) => slices.partition_point(|nal| parity(nal) == start.bottom),
            None => slices.len(),
        };
        let (first, second) = slices.split_at(count.max(1));
        let sets = self.parsed_sets.as_ref()?;
        let mut advance = |slices, is_second_field: bool| {
            let picture = references::Picture {
                slices,
                is_second_field,
                is_recovery_point: is_recovery_point && !is_second_field,
                order: start.order,
                reorder: sequence.reorder,
            };
            self.references.advance(sets, &picture)
        };
        let part = advance(first, structure == Structure::SecondField);
        match second.is_empty() {
            true => part,
            false => advance(second, true).and(part),
        }
    }

    fn slice(&self, nal: &[u8]) -> Option<SliceStart> {
        let mut bits = BitReader::new(&nal[1..]);
        bits.skip_golombs(1)?;
        let kind = bits.ue_up_to(9)? % slice_type::WHOLE_PICTURE;
        let pps_id = bits.ue()?;
        let sps = self.sps_of(pps_id)?;
        if sps.syntax.chroma_info.separate_colour_plane_flag {
            bits.skip(2)?;
        }
        let frame_num = bits.u(sps.syntax.log2_max_frame_num().into())?;
        let is_field = sps.sequence.interlaced && bits.flag()?;
        let bottom = if is_field { Some(bits.flag()?) } else { None };
        let mut order = None;
        if let PicOrderCntType::TypeZero {
            log2_max_pic_order_cnt_lsb_minus4: extra_bits,
        } = sps.syntax.pic_order_cnt
        {
            let (is_idr, length) = (unit_type(nal) == IDR, u32::from(extra_bits) + 4);
            let last =
                (self.last_reference.as_ref()).and_then(|(last, _)| last.order.filter(|_| !is_idr));
            let low = bits
                .skip_golombs(is_idr.into())
                .and_then(|()| bits.u(length));
            order = low.map(|low| nearest_order(last.unwrap_or(0), low, length));
        }
        Some(SliceStart {
            order,
            kind,
            pps_id,
            frame_num,
            bottom,
        })
    }

    /// Finds out whether the slices make a frame or one field. `h264parse` puts each field in a buffer
    /// of its own, and an MP4 demuxer puts both in one.
    fn structure(&mut self, first: SliceStart, slices: &[&[u8]]) -> Structure {
        let unpaired = self.unpaired_field.take();
        let pairs_with = |other: SliceStart| other.bottom == first.bottom.map(|bottom| !bottom);
        if first.bottom.is_none() || self.slice(slices[slices.len() - 1]).is_some_and(pairs_with) {
            Structure::Frame
        } else if unpaired.is_some_and(|f| pairs_with(f) && f.frame_num == first.frame_num) {
            Structure::SecondField
        } else {
            self.unpaired_field = Some(first);
            Structure::FirstField
        }
    }

    /// Whether a reference frame was lost. By clause 7.4.3, `frame_num` goes up by one after each.
    fn has_frame_num_gap(
        &mut self,
        slice: SliceStart,
        structure: Structure,
        reference: bool,
    ) -> bool {
        let (Some((last, last_nal)), Some(sps)) = (&self.last_reference, self.sps_of(slice.pps_id))
        else {
            return false;
        };
        let mask = (1 << sps.syntax.log2_max_frame_num()) - 1;
        let step = slice.frame_num.wrapping_sub(last.frame_num) & mask;
        let restarted = || slice.frame_num <= 1 && self.has_mmco5(last_nal) != Some(false);
        // A second field repeats the number, and so do all the non-reference pictures of some Dolby Vision
        // streams. Otherwise the count has gone round, or begun again.
        let may_repeat =
            structure == Structure::SecondField || !(reference || self.counts_non_references);
        let is_gap = (step > 1 || (step == 0 && !may_repeat))
            && !sps.syntax.gaps_in_frame_num_value_allowed_flag
            && !restarted();
        self.counts_non_references |= step == 1 && !reference;
        is_gap
    }

    /// Whether a slice has memory management control operation 5, which resets `frame_num`.
    fn has_mmco5(&self, nal: &[u8]) -> Option<bool> {
        let (slice, ..) = references::parse_slice(self.parsed_sets.as_ref()?, nal)?;
        let Some(DecRefPicMarking::Adaptive(operations)) = slice.dec_ref_pic_marking else {
            return Some(false);
        };
        let resets = |op| matches!(op, &MemoryManagementControlOperation::AllRefPicturesUnused);
        Some(operations.iter().any(resets))
    }
}
