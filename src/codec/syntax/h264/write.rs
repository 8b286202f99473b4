//! Writes the headers (7.3) of a stream with the tools of Constrained Baseline: progressive 8-bit 4:2:0,
//! CAVLC, and IDR and P pictures with one reference. The output is an Annex B byte stream.

use super::levels::Level;
use super::profile::{Profile, constraint_set, profile_idc};
use super::{NAL_REF_IDC, TRAILING_BITS, nal_type, slice_type};
use crate::codec::syntax::Signal;
use crate::codec::syntax::bits::BitWriter;
use crate::codec::syntax::nal::{START_CODE, append_escaped};

const FRAME_NUM_BITS: u32 = 8;
const PIC_INIT_QP: i32 = 26;

/// An access unit delimiter that allows slices of every type, without a start code.
pub const AUD: [u8; 2] = [nal_type::AUD, 0xf0];
/// The size of a filler NAL unit that has only its start code, header and trailing bits.
pub const MIN_FILLER_BYTES: usize = START_CODE.len() + 2;

/// Appends a parameter set or a slice. All of them are marked as references.
fn append_unit(stream: &mut Vec<u8>, nal_type: u8, payload: &[&[u8]]) {
    stream.extend(START_CODE);
    stream.push(NAL_REF_IDC | nal_type);
    append_escaped(stream, payload);
}

/// Appends a filler NAL unit of `bytes` bytes, or of [`MIN_FILLER_BYTES`] if that is more.
pub fn append_filler(stream: &mut Vec<u8>, bytes: usize) {
    stream.extend(START_CODE);
    stream.push(nal_type::FILLER);
    stream.resize(stream.len() + bytes.saturating_sub(MIN_FILLER_BYTES), 0xff);
    stream.push(TRAILING_BITS);
}

/// The values of a sequence parameter set that differ between streams.
pub struct Sps {
    /// The profile to signal. Every profile has the tools of Constrained Baseline.
    pub profile: Profile,
    pub level: Level,
    /// The size after cropping, which must be even.
    pub width: u32,
    pub height: u32,
    pub sample_aspect: (u16, u16),
    pub signal: Signal,
    pub frame_rate: Option<(u32, u32)>,
}

/// The SPS and the PPS that goes with it.
pub fn parameter_sets(sps: &Sps) -> Vec<u8> {
    let mut stream = Vec::new();
    for (nal_type, mut bits) in [(nal_type::SPS, sps.write()), (nal_type::PPS, pps())] {
        bits.flag(true); // rbsp_stop_one_bit
        append_unit(&mut stream, nal_type, &[&bits.into_bytes()]);
    }
    stream
}

fn pps() -> BitWriter {
    let mut bits = BitWriter::new();
    bits.ue(0) // pic_parameter_set_id
        .ue(0) // seq_parameter_set_id
        .u(2, 0u8) // CAVLC, no field order
        .ue(0) // one slice group
        .ue(0) // one reference in list 0
        .ue(0) // and in list 1
        .u(3, 0u8) // no weighted prediction
        .se(PIC_INIT_QP - 26)
        .se(0) // pic_init_qs_minus26
        .se(0) // chroma_qp_index_offset
        .u(3, 0u8); // default deblocking, unconstrained intra, no redundant pictures
    bits
}

impl Sps {
    fn write(&self) -> BitWriter {
        let (idc, constraints) = match self.profile {
            Profile::Baseline | Profile::ConstrainedBaseline => {
                (profile_idc::BASELINE, constraint_set(0) | constraint_set(1))
            }
            Profile::Main => (profile_idc::MAIN, constraint_set(1)),
            Profile::High444 => (profile_idc::HIGH_444, 0),
            _ => (profile_idc::HIGH, 0),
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
        bits.ue(FRAME_NUM_BITS - 4)
            .ue(2) // pic_order_cnt_type: display order is decoding order
            .ue(1) // max_num_ref_frames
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
            .ue(11) // log2_max_mv_length_horizontal
            .ue(11) // log2_max_mv_length_vertical
            .ue(0) // max_num_reorder_frames, so a decoder shows each picture at once
            .ue(1); // max_dec_frame_buffering
    }
}

/// The values that all slice headers of one picture share.
#[derive(Debug, Clone, Copy)]
pub struct SliceHeader {
    /// The number of pictures since the last IDR. It is zero for the IDR itself.
    pub gop_index: u64,
    /// Consecutive IDRs must differ in this.
    pub idr_pic_id: bool,
    pub qp: u8,
}

impl SliceHeader {
    pub fn is_idr(&self) -> bool {
        self.gop_index == 0
    }

    /// Writes everything after `first_mb_in_slice`.
    fn write(&self, bits: &mut BitWriter) {
        let kind = if self.is_idr() {
            slice_type::I
        } else {
            slice_type::P
        };
        let frame_num = self.gop_index % (1 << FRAME_NUM_BITS);
        bits.ue(kind + slice_type::WHOLE_PICTURE)
            .ue(0) // pic_parameter_set_id
            .u(FRAME_NUM_BITS, frame_num as u32);
        if self.is_idr() {
            // Earlier pictures are still shown, and this one is a short-term reference.
            bits.ue(self.idr_pic_id.into()).u(2, 0u8);
        } else {
            // The default count, order and marking of references.
            bits.u(3, 0u8);
        }
        bits.se(i32::from(self.qp) - PIC_INIT_QP);
    }

    /// The header's length in bits, without `first_mb_in_slice`.
    pub fn common_bits(&self) -> u32 {
        let mut bits = BitWriter::new();
        self.write(&mut bits);
        bits.bit_count()
    }

    /// Appends a slice. A header rarely ends at a byte boundary, so `data` must start with a zero for
    /// each of the header's bits in the byte that they share: three zeros after a header of 19 bits.
    pub fn append_slice(&self, stream: &mut Vec<u8>, first_macroblock: u32, mut data: &[u8]) {
        let mut bits = BitWriter::new();
        self.write(bits.ue(first_macroblock));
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
        append_unit(stream, nal_type, &[&header, data]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hex(bytes: &[u8]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn writes_a_cropped_sps_with_its_vui() {
        let sets = parameter_sets(&Sps {
            profile: Profile::Main,
            level: Level::from_idc(31),
            width: 130,
            height: 98,
            sample_aspect: (4, 3),
            signal: Signal::new(false, Some([1, 1, 1])),
            frame_rate: Some((30000, 1001)),
        });
        let sps = "674d401f95a093f8888ffc0010000da808080a000007d20001d4c11e306540";
        assert_eq!(hex(&sets), format!("00000001{sps}0000000168ce3880"));
    }

    #[test]
    fn slice_data_starts_inside_the_last_byte_of_the_header() {
        let header = SliceHeader {
            gop_index: 0,
            idr_pic_id: false,
            qp: 30,
        };
        let mut stream = Vec::new();
        header.append_slice(&mut stream, 0, &[0x1f, 0xff]);
        assert_eq!(header.common_bits(), 26);
        assert_eq!(hex(&stream), "00000001658880411fff");
    }
}
