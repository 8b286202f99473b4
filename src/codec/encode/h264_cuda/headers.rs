//! Parameter sets, slice headers and NAL units (H.264 7.3 and Annex B).

use crate::codec::encode::config::Config;
use crate::codec::encode::profile::Profile;
use crate::codec::syntax::nal::START_CODE;

const FRAME_NUMBER_BITS: u32 = 8;
const PPS_QP: i32 = 26;

/// NAL unit headers. All but filler are references.
const SLICE: u8 = 0x61;
const IDR_SLICE: u8 = 0x65;
const SPS: u8 = 0x67;
const PPS: u8 = 0x68;
const FILLER: u8 = 0x0c;
const TRAILING_BITS: u8 = 0x80;

/// The bytes that the shortest filler unit takes.
const SHORTEST_FILLER: usize = START_CODE.len() + 2;

#[derive(Default)]
struct Bits {
    bytes: Vec<u8>,
    length: u32,
}

impl Bits {
    fn flag(&mut self, set: bool) -> &mut Self {
        let used = self.length % 8;
        if used == 0 {
            self.bytes.push(0);
        }
        self.bytes[self.length as usize / 8] |= u8::from(set) << (7 - used);
        self.length += 1;
        self
    }

    fn fixed(&mut self, length: u32, value: impl Into<u32>) -> &mut Self {
        let value = value.into();
        (0..length)
            .rev()
            .fold(self, |bits, bit| bits.flag(value >> bit & 1 == 1))
    }

    fn unsigned(&mut self, value: u32) -> &mut Self {
        let zeros = (value + 1).ilog2();
        self.fixed(zeros, 0u8).fixed(zeros + 1, value + 1)
    }

    fn signed(&mut self, value: i32) -> &mut Self {
        self.unsigned(2 * value.unsigned_abs() - u32::from(value > 0))
    }

    fn finish(&mut self, header: u8, stream: &mut Vec<u8>) {
        append_unit(stream, header, &self.flag(true).bytes);
    }
}

/// Appends a NAL unit, with the bytes that keep its payload from imitating a start code.
fn append_unit(stream: &mut Vec<u8>, header: u8, mut payload: &[u8]) {
    stream.reserve(payload.len() + payload.len() / 64 + 16);
    stream.extend(START_CODE);
    stream.push(header);
    let zeros = memchr::memmem::Finder::new(&[0, 0]);
    while let Some(at) = zeros.find(payload) {
        let (before, after) = payload.split_at(at + 2);
        stream.extend_from_slice(before);
        if after.first().is_some_and(|&byte| byte <= 3) {
            stream.push(3);
        }
        payload = after;
    }
    stream.extend_from_slice(payload);
}

/// Appends at least `bytes` bytes of filler data.
pub fn append_filler(stream: &mut Vec<u8>, bytes: usize) {
    stream.extend(START_CODE);
    stream.push(FILLER);
    stream.resize(stream.len() + bytes.saturating_sub(SHORTEST_FILLER), 0xff);
    stream.push(TRAILING_BITS);
}

/// The SPS and PPS. The stream is Constrained Baseline, which every other profile contains.
pub fn parameter_sets(config: &Config) -> Vec<u8> {
    let mut stream = Vec::new();
    sequence(config).finish(SPS, &mut stream);
    Bits::default()
        .unsigned(0) // pic_parameter_set_id
        .unsigned(0) // seq_parameter_set_id
        .fixed(2, 0u8) // CAVLC, no field order
        .unsigned(0) // one slice group
        .unsigned(0) // one reference in list 0
        .unsigned(0) // and in list 1
        .fixed(3, 0u8) // no weighted prediction
        .signed(PPS_QP - 26)
        .signed(0) // pic_init_qs_minus26
        .signed(0) // chroma_qp_index_offset
        .fixed(3, 0u8) // default deblocking, unconstrained intra, no redundant pictures
        .finish(PPS, &mut stream);
    stream
}

fn sequence(config: &Config) -> Bits {
    let baseline = config
        .profiles
        .iter()
        .any(|profile| !profile.allows_cabac());
    let (profile_idc, constraints): (u8, u8) = match config.profile() {
        _ if baseline => (66, 0xc0),
        Profile::Main => (77, 0x40),
        Profile::High444 => (244, 0),
        _ => (100, 0),
    };
    let mut bits = Bits::default();
    bits.fixed(8, profile_idc)
        .fixed(8, constraints)
        .fixed(8, config.level.idc())
        .unsigned(0);
    if profile_idc >= 100 {
        // 4:2:0, eight bits of luma and chroma, no bypass and no scaling matrices.
        bits.unsigned(1).unsigned(0).unsigned(0).fixed(2, 0u8);
    }
    let (columns, rows) = (config.width.div_ceil(16), config.height.div_ceil(16));
    let (right, bottom) = (columns * 16 - config.width, rows * 16 - config.height);
    bits.unsigned(FRAME_NUMBER_BITS - 4)
        .unsigned(2) // pic_order_cnt_type: shown as decoded
        .unsigned(1) // max_num_ref_frames
        .flag(false) // gaps_in_frame_num_value_allowed_flag
        .unsigned(columns - 1)
        .unsigned(rows - 1)
        .flag(true) // frame_mbs_only_flag
        .flag(true) // direct_8x8_inference_flag
        .flag(right + bottom > 0);
    if right + bottom > 0 {
        bits.unsigned(0)
            .unsigned(right / 2)
            .unsigned(0)
            .unsigned(bottom / 2);
    }
    usability(bits.flag(true), config);
    bits
}

/// E.1.1.
fn usability(bits: &mut Bits, config: &Config) {
    const SQUARE: u8 = 1;
    const EXTENDED_SAR: u8 = 255;
    const UNSPECIFIED_FORMAT: u8 = 5;
    let vui = config.vui();
    match vui.sample_aspect {
        (1, 1) => bits.flag(true).fixed(8, SQUARE),
        (across, down) => bits
            .flag(true)
            .fixed(8, EXTENDED_SAR)
            .fixed(16, across)
            .fixed(16, down),
    };
    bits.flag(false) // overscan_info_present_flag
        .flag(true) // video_signal_type_present_flag
        .fixed(3, UNSPECIFIED_FORMAT)
        .flag(vui.full_range)
        .flag(true) // colour_description_present_flag
        .fixed(8, vui.primaries)
        .fixed(8, vui.transfer)
        .fixed(8, vui.matrix)
        .flag(false) // chroma_loc_info_present_flag
        .flag(config.frame_rate.is_some());
    if let Some((frames, seconds)) = config.frame_rate {
        // A tick is one field.
        bits.fixed(32, seconds).fixed(32, 2 * frames).flag(true);
    }
    bits.fixed(3, 0u8) // no HRD parameters, no pic_struct
        .flag(true) // bitstream_restriction_flag
        .flag(true) // motion_vectors_over_pic_boundaries_flag
        .unsigned(0) // max_bytes_per_pic_denom
        .unsigned(0) // max_bits_per_mb_denom
        .unsigned(11) // log2_max_mv_length_horizontal
        .unsigned(11) // log2_max_mv_length_vertical
        .unsigned(0) // max_num_reorder_frames, so a decoder shows each picture at once
        .unsigned(1); // max_dec_frame_buffering
}

/// What the slices of one picture have in common.
#[derive(Debug, Clone, Copy)]
pub struct SliceHeader {
    /// Pictures since the IDR: zero is the IDR itself.
    pub position: u64,
    /// Differs between one IDR and the next.
    pub idr_id: bool,
    pub qp: u8,
}

impl SliceHeader {
    fn write(&self, bits: &mut Bits) {
        const ALL_P: u32 = 5;
        const ALL_I: u32 = 7;
        let idr = self.position == 0;
        bits.unsigned(if idr { ALL_I } else { ALL_P })
            .unsigned(0) // pic_parameter_set_id
            .fixed(FRAME_NUMBER_BITS, self.position as u32);
        if idr {
            // Earlier pictures are still shown, and this is a short-term reference.
            bits.unsigned(self.idr_id.into()).fixed(2, 0u8);
        } else {
            // The default count, order and marking of references.
            bits.fixed(3, 0u8);
        }
        bits.signed(i32::from(self.qp) - PPS_QP);
    }

    /// The length without `first_mb_in_slice`.
    pub fn common_bits(&self) -> u32 {
        let mut bits = Bits::default();
        self.write(&mut bits);
        bits.length
    }

    /// Appends a slice. The first byte of `data` has room for what the header leaves of its last byte.
    pub fn append_slice(&self, stream: &mut Vec<u8>, first_macroblock: u32, data: &[u8]) {
        let mut bits = Bits::default();
        self.write(bits.unsigned(first_macroblock));
        let whole = bits.length as usize / 8;
        let mut payload = [&bits.bytes[..whole], data].concat();
        if let (Some(shared), Some(rest)) = (payload.get_mut(whole), bits.bytes.get(whole)) {
            *shared |= rest;
        }
        append_unit(
            stream,
            if self.position == 0 { IDR_SLICE } else { SLICE },
            &payload,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_runs_of_zeros() {
        let mut stream = Vec::new();
        append_unit(
            &mut stream,
            SLICE,
            &[0, 0, 0, 0, 0, 1, 0, 0, 4, 0, 0, 3, 0x80],
        );
        assert_eq!(
            stream[5..],
            [0, 0, 3, 0, 0, 3, 0, 1, 0, 0, 4, 0, 0, 3, 3, 0x80]
        );
    }
}
