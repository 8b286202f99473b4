//! Writes the headers (7.3) of a progressive 8-bit 4:2:0 stream, in which every I picture is an IDR and
//! references leave by the sliding window. The output is an Annex B byte stream.

use super::levels::Level;
use super::profile::{Profile, constraint_set, profile_idc};
use super::{NAL_REF_IDC, TRAILING_BITS, nal_type, slice_type};
use crate::codec::syntax::Signal;
use crate::codec::syntax::bits::BitWriter;
use crate::codec::syntax::nal::{START_CODE, append_escaped};

const FRAME_NUM_BITS: u32 = 8;
const POC_LSB_BITS: u32 = 8;
/// The weights of explicit weighted prediction are in 64ths.
const LOG2_WEIGHT_DENOMINATOR: u32 = 6;
const PIC_INIT_QP: i32 = 26;

/// An access unit delimiter that allows slices of every type, without a start code.
pub const AUD: [u8; 2] = [nal_type::AUD, 0xf0];
/// The size of a filler NAL unit that has only its start code, header and trailing bits.
const MIN_FILLER_BYTES: usize = START_CODE.len() + 2;

fn append_unit(stream: &mut Vec<u8>, header: u8, payload: &[&[u8]]) {
    stream.extend(START_CODE);
    stream.push(header);
    append_escaped(stream, payload);
}

/// Appends a filler NAL unit of `bytes` bytes, or of [`MIN_FILLER_BYTES`] if that is more.
pub fn append_filler(stream: &mut Vec<u8>, bytes: usize) {
    stream.extend(START_CODE);
    stream.push(nal_type::FILLER);
    stream.resize(stream.len() + bytes.saturating_sub(MIN_FILLER_BYTES), 0xff);
    stream.push(TRAILING_BITS);
}

/// Appends `count` of them, with their emulation prevention, to the slice that ends `stream`.
pub fn append_cabac_zero_words(stream: &mut Vec<u8>, count: usize) {
    stream.extend([0, 0, 3].repeat(count));
}

/// The values of a sequence parameter set that differ between streams.
pub struct Sps {
    pub profile: Profile,
    pub level: Level,
    /// The size after cropping, which must be even.
    pub width: u32,
    pub height: u32,
    pub sample_aspect: (u16, u16),
    pub signal: Signal,
    pub frame_rate: Option<(u32, u32)>,
    /// `max_num_ref_frames`, and `max_num_reorder_frames`.
    pub references: u32,
    pub reorder_depth: u32,
}

/// The same for a picture parameter set.
#[derive(Debug, Clone, Copy)]
pub struct Pps {
    pub cabac: bool,
    /// The length of each reference list, where a slice gives no other.
    pub references: [u32; 2],
    /// Explicit weights in P slices, and implicit ones in B slices.
    pub weighted_pred: bool,
    pub implicit_weights: bool,
    pub transform_8x8: bool,
}

pub fn parameter_sets(sps: &Sps, pps: &Pps) -> Vec<u8> {
    let mut stream = Vec::new();
    for (nal_type, mut bits) in [(nal_type::SPS, sps.write()), (nal_type::PPS, pps.write())] {
        bits.flag(true); // rbsp_stop_one_bit
        append_unit(&mut stream, NAL_REF_IDC | nal_type, &[&bits.into_bytes()]);
    }
    stream
}

impl Pps {
    fn write(&self) -> BitWriter {
        let mut bits = BitWriter::new();
        bits.ue(0) // pic_parameter_set_id
            .ue(0) // seq_parameter_set_id
            .flag(self.cabac)
            .flag(false) // no field order
            .ue(0) // one slice group
            .ue(self.references[0] - 1)
            .ue(self.references[1] - 1)
            .flag(self.weighted_pred)
            .u(2, 2 * u8::from(self.implicit_weights)) // weighted_bipred_idc
            .se(PIC_INIT_QP - 26)
            .se(0) // pic_init_qs_minus26
            .se(0) // chroma_qp_index_offset
            .u(3, 0u8); // default deblocking, unconstrained intra, no redundant pictures
        if self.transform_8x8 {
            // No scaling matrices, and no second_chroma_qp_index_offset.
            bits.flag(true).flag(false).se(0);
        }
        bits
    }
}

impl Sps {
    fn write(&self) -> BitWriter {
        let (idc, constraints) = match self.profile {
            Profile::Baseline | Profile::ConstrainedBaseline => {
                (profile_idc::BASELINE, constraint_set(0) | constraint_set(1))
            }
            Profile::Main => (profile_idc::MAIN, constraint_set(1)),
            Profile::High444 => (profile_idc::HIGH_444, 0),
            Profile::High => (profile_idc::HIGH, 0),
            Profile::ProgressiveHigh => (profile_idc::HIGH, constraint_set(4)),
            Profile::ConstrainedHigh => (profile_idc::HIGH, constraint_set(4) | constraint_set(5)),
        };
        let mut bits = BitWriter::new();
        bits.u(8, idc).u(8, constraints).u(8, self.level.idc());
        bits.ue(0); // seq_parameter_set_id
        if idc >= profile_idc::HIGH {
            // 4:2:0, eight bits of luma and chroma, no transform bypass and no scaling matrices.
            bits.ue(1).ue(0).ue(0).u(2, 0u8);
        }
        let (columns, rows) = (self.width.div_ceil(16), self.height.div_ceil(16));
        let (right, bottom) = (columns * 16 - self.width, rows * 16 - self.height);
        bits.ue(FRAME_NUM_BITS - 4);
        // pic_order_cnt_type 2 says that display order is decoding order.
        match self.reorder_depth {
            0 => bits.ue(2),
            _ => bits.ue(0).ue(POC_LSB_BITS - 4),
        };
        bits.ue(self.references)
            .flag(false) // gaps_in_frame_num_value_allowed_flag
            .ue(columns - 1)
            .ue(rows - 1)
            .flag(true) // frame_mbs_only_flag
            .flag(true) // direct_8x8_inference_flag
            .flag(right + bottom > 0); // frame_cropping_flag
        if right + bottom > 0 {
            bits.ue(0).ue(right / 2).ue(0).ue(bottom / 2);
        }
        bits.flag(true); // vui_parameters_present_flag
        self.write_vui(&mut bits);
        bits
    }

    /// E.1.1.
    fn write_vui(&self, bits: &mut BitWriter) {
        const SQUARE: u8 = 1;
        const EXTENDED_SAR: u8 = 255;
        const UNSPECIFIED_FORMAT: u8 = 5;
        bits.flag(true); // aspect_ratio_info_present_flag
        match self.sample_aspect {
            (1, 1) => bits.u(8, SQUARE),
            (width, height) => bits.u(8, EXTENDED_SAR).u(16, width).u(16, height),
        };
        bits.flag(false) // overscan_info_present_flag
            .flag(true) // video_signal_type_present_flag
            .u(3, UNSPECIFIED_FORMAT)
            .flag(self.signal.full_range)
            .flag(true) // colour_description_present_flag
            .u(8, self.signal.primaries)
            .u(8, self.signal.transfer)
            .u(8, self.signal.matrix)
            .flag(false) // chroma_loc_info_present_flag
            .flag(self.frame_rate.is_some()); // timing_info_present_flag
        if let Some((frames, seconds)) = self.frame_rate {
            // A tick is one field, so a frame lasts two.
            bits.u(32, seconds).u(32, 2 * frames).flag(true);
        }
        bits.u(3, 0u8) // no HRD parameters, no pic_struct
            .flag(true) // bitstream_restriction_flag
            .flag(true) // motion_vectors_over_pic_boundaries_flag
            .ue(0) // max_bytes_per_pic_denom
            .ue(0) // max_bits_per_mb_denom
            .ue(13) // log2_max_mv_length_horizontal
            .ue(12) // log2_max_mv_length_vertical
            .ue(self.reorder_depth)
            .ue(self.references); // max_dec_frame_buffering
    }
}

/// Explicit weighted prediction from one reference.
#[derive(Debug, Clone, Copy)]
pub struct Weights {
    /// Of 64, for luma and chroma.
    pub scale: u8,
    /// For luma, and for chroma.
    pub offsets: [i8; 2],
}

/// The values that all slice headers of one picture share.
#[derive(Debug, Clone)]
pub struct SliceHeader {
    pub pps: Pps,
    pub slice_type: u32,
    pub is_reference: bool,
    /// Before it wraps.
    pub frame_num: u64,
    /// Consecutive IDRs must differ in this.
    pub idr_pic_id: bool,
    /// In display order. It is `None` in a stream that is not reordered.
    pub frames_since_idr: Option<u64>,
    /// The `frame_num` of each reference. Those of a B slice must be in their default order.
    pub lists: [Vec<u64>; 2],
    /// For each reference of a P slice, or empty.
    pub weights: Vec<Weights>,
    pub cabac_init_idc: u8,
    pub qp: u8,
}

impl SliceHeader {
    fn is_idr(&self) -> bool {
        self.slice_type == slice_type::I
    }

    /// Writes everything after `first_mb_in_slice`.
    fn write(&self, bits: &mut BitWriter) {
        bits.ue(self.slice_type + slice_type::WHOLE_PICTURE)
            .ue(0) // pic_parameter_set_id
            .u(
                FRAME_NUM_BITS,
                (self.frame_num % (1 << FRAME_NUM_BITS)) as u32,
            );
        if self.is_idr() {
            bits.ue(self.idr_pic_id.into());
        }
        if let Some(frames) = self.frames_since_idr {
            bits.u(POC_LSB_BITS, (2 * frames % (1 << POC_LSB_BITS)) as u32);
        }
        if self.is_idr() {
            // Earlier pictures are still shown, and this one is a short-term reference.
            bits.u(2, 0u8);
        } else {
            self.write_references(bits);
            if self.is_reference {
                bits.flag(false); // adaptive_ref_pic_marking_mode_flag
            }
            if self.pps.cabac {
                bits.ue(self.cabac_init_idc.into());
            }
        }
        bits.se(i32::from(self.qp) - PIC_INIT_QP);
    }

    fn write_references(&self, bits: &mut BitWriter) {
        let is_b = self.slice_type == slice_type::B;
        if is_b {
            bits.flag(true); // direct_spatial_mv_pred_flag
        }
        let lengths = self.lists.each_ref().map(|list| list.len() as u32);
        let used = ..1 + usize::from(is_b);
        let overrides = lengths[used] != self.pps.references[used];
        bits.flag(overrides);
        for length in lengths[used].iter().filter(|_| overrides) {
            bits.ue(length - 1);
        }
        if is_b {
            bits.u(2, 0u8); // neither list is modified
            return;
        }
        self.write_modification(bits);
        if self.pps.weighted_pred {
            self.write_weights(bits);
        }
    }

    /// 7.3.3.1. By default, a P slice has its references from the one that was coded last.
    fn write_modification(&self, bits: &mut BitWriter) {
        const END: u32 = 3;
        let list = &self.lists[0];
        let is_default = list
            .iter()
            .copied()
            .eq((0..self.frame_num).rev().take(list.len()));
        bits.flag(!is_default);
        if !is_default {
            let mut before = self.frame_num;
            for &next in list {
                bits.ue((next > before).into())
                    .ue(next.abs_diff(before) as u32 - 1);
                before = next;
            }
            bits.ue(END);
        }
    }

    /// 7.3.3.2.
    fn write_weights(&self, bits: &mut BitWriter) {
        bits.ue(LOG2_WEIGHT_DENOMINATOR).ue(LOG2_WEIGHT_DENOMINATOR);
        for index in 0..self.lists[0].len() {
            let weights = self.weights.get(index);
            for (kind, components) in [1, 2].into_iter().enumerate() {
                bits.flag(weights.is_some());
                for weights in weights.into_iter().cycle().take(components) {
                    bits.se(weights.scale.into())
                        .se(weights.offsets[kind].into());
                }
            }
        }
    }

    /// The header's length in bits, without `first_mb_in_slice`.
    pub fn common_bits(&self) -> u32 {
        let mut bits = BitWriter::new();
        self.write(&mut bits);
        bits.bit_count()
    }

    /// Appends a slice. With CAVLC, `data` must start with a zero for each of the header's bits in the byte
    /// that they share: three zeros after a header of 19 bits.
    pub fn append_slice(&self, stream: &mut Vec<u8>, first_macroblock: u32, mut data: &[u8]) {
        let mut bits = BitWriter::new();
        self.write(bits.ue(first_macroblock));
        while self.pps.cabac && !bits.bit_count().is_multiple_of(8) {
            bits.flag(true); // cabac_alignment_one_bit
        }
        let whole_bytes = bits.bit_count() as usize / 8;
        let mut header = bits.into_bytes();
        if let Some(shared) = header.get_mut(whole_bytes) {
            *shared |= data.split_off_first().unwrap_or(&0);
        }
        let nal_type = if self.is_idr() {
            nal_type::IDR
        } else {
            nal_type::SLICE
        };
        let nal_ref_idc = if self.is_reference { NAL_REF_IDC } else { 0 };
        append_unit(stream, nal_ref_idc | nal_type, &[&header, data]);
    }
}

#[cfg(test)]
mod tests {
    use h264_reader::Context;
    use h264_reader::nal::pps::PicParameterSet;
    use h264_reader::nal::slice::{self, ModificationOfPicNums, RefPicListModifications};
    use h264_reader::nal::sps::SeqParameterSet;
    use h264_reader::nal::{Nal, RefNal};

    use super::*;
    use crate::codec::syntax::nal::split_byte_stream;

    const PPS: Pps = Pps {
        cabac: false,
        references: [1, 1],
        weighted_pred: false,
        implicit_weights: true,
        transform_8x8: true,
    };

    fn header(slice_type: u32, frame_num: u64, earlier: &[u64]) -> SliceHeader {
        SliceHeader {
            pps: PPS,
            slice_type,
            is_reference: true,
            frame_num,
            idr_pic_id: false,
            frames_since_idr: Some(2 * frame_num),
            lists: [earlier.into(), Vec::new()],
            weights: Vec::new(),
            cabac_init_idc: 0,
            qp: 30,
        }
    }

    #[test]
    fn another_parser_reads_the_headers() {
        let sps = Sps {
            profile: Profile::High,
            level: Level::from_idc(31),
            width: 130,
            height: 98,
            sample_aspect: (4, 3),
            signal: Signal::new(false, Some([1, 1, 1])),
            frame_rate: Some((30000, 1001)),
            references: 4,
            reorder_depth: 2,
        };
        let mut stream = parameter_sets(&sps, &PPS);
        header(slice_type::P, 257, &[255, 253]).append_slice(&mut stream, 0, &[0, 0xff]);
        let units = split_byte_stream(&stream);
        let unit = |index: usize| RefNal::new(units[index], &[], true);
        let mut context = Context::new();
        let sps = SeqParameterSet::from_bits(unit(0).rbsp_bits()).unwrap();
        assert_eq!(sps.pixel_dimensions().unwrap(), (130, 98));
        let vui = sps.vui_parameters.clone().unwrap();
        assert_eq!(vui.aspect_ratio_info.unwrap().get(), Some((4, 3)));
        assert_eq!(
            vui.bitstream_restrictions.unwrap().max_num_reorder_frames,
            2
        );
        context.put_seq_param_set(sps);
        let pps = PicParameterSet::from_bits(&context, unit(1).rbsp_bits()).unwrap();
        assert!(pps.extension.as_ref().unwrap().transform_8x8_mode_flag);
        context.put_pic_param_set(pps);
        let (read, ..) = slice::SliceHeader::from_bits(
            &context,
            &mut unit(2).rbsp_bits(),
            unit(2).header().unwrap(),
            None,
        )
        .unwrap();
        assert_eq!((read.frame_num, read.slice_qp_delta), (1, 4));
        let Some(RefPicListModifications::P {
            ref_pic_list_modification_l0: steps,
        }) = read.ref_pic_list_modification
        else {
            panic!("list 0 is not modified");
        };
        assert!(matches!(
            steps[..],
            [
                ModificationOfPicNums::Subtract(1),
                ModificationOfPicNums::Subtract(1)
            ]
        ));
    }

    #[test]
    fn cavlc_data_starts_inside_the_last_byte_of_the_header() {
        let (header, mut stream) = (header(slice_type::I, 0, &[]), Vec::new());
        header.append_slice(&mut stream, 0, &[0x1f, 0xff]);
        assert_eq!(header.common_bits(), 34);
        assert_eq!(
            stream,
            [0, 0, 0, 1, 0x65, 0x88, 0x80, 0x40, 0x01, 0x1f, 0xff]
        );
    }
}
