//! SEI messages (Annex D). Each writer returns a NAL unit with one message and no start code.

use h264_reader::nal::sei::{HeaderType, SeiReader};
use h264_reader::rbsp::{BitRead, BitReader, ByteReader};

use super::{TRAILING_BITS, nal_type};
use crate::codec::syntax::bits::BitWriter;
use crate::codec::syntax::nal::append_escaped;

const PICTURE_TIMING: u8 = 1;
const REGISTERED_USER_DATA: u8 = 4;
const RECOVERY_POINT: u8 = 6;
const MASTERING_DISPLAY: u8 = 137;
const CONTENT_LIGHT_LEVEL: u8 = 144;

/// ATSC A/53 part 4: United States, ATSC, "GA94", `cc_data`.
const A53_HEADER: [u8; 8] = [0xb5, 0x00, 0x31, b'G', b'A', b'9', b'4', 0x03];
/// `cc_count` has five bits.
const MAX_CAPTION_PACKETS: usize = 31;

/// The `recovery_frame_cnt` of the NAL unit's recovery point message (D.1.8), if it has one.
pub fn recovery_frame_count(nal: &[u8]) -> Option<u32> {
    let mut scratch = Vec::new();
    let payload = ByteReader::skipping_h264_header(nal);
    let mut messages = SeiReader::from_rbsp_bytes(payload, &mut scratch);
    loop {
        let message = messages.next().ok()??;
        if message.payload_type == HeaderType::RecoveryPoint {
            let mut bits = BitReader::new(message.payload);
            return bits.read_ue("recovery_frame_cnt").ok();
        }
    }
}

/// D.1.8: decoding from this picture on is exact after `frames` more.
pub fn recovery_point(frames: u32) -> Vec<u8> {
    let mut bits = BitWriter::new();
    bits.ue(frames)
        .flag(true) // exact_match_flag
        .u(3, 0u8) // no broken link, and no slice groups
        .flag(true); // The payload has an odd number of bits, so it ends with bit_equal_to_one.
    nal_unit(RECOVERY_POINT, &bits.into_bytes())
}

/// As many A/53 messages as these CEA-708 packets of three bytes need.
pub fn closed_captions(cc_data: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let (packets, _) = cc_data.as_chunks::<3>();
    packets.chunks(MAX_CAPTION_PACKETS).map(|packets| {
        let flag_and_count = [0x40 | packets.len() as u8, 0xff];
        let payload = [
            &A53_HEADER[..],
            &flag_and_count,
            packets.as_flattened(),
            &[0xff],
        ];
        nal_unit(REGISTERED_USER_DATA, &payload.concat())
    })
}

/// D.1.3, for an SPS without HRD parameters. It gives the field order of a frame, and no clock timestamp.
pub fn picture_timing(top_field_first: Option<bool>) -> Vec<u8> {
    // `pic_struct`, a cleared `clock_timestamp_flag` for the frame or each field, and the alignment bits.
    let payload = match top_field_first {
        None => 0b0000_0100,
        Some(true) => 0b0011_0010,
        Some(false) => 0b0100_0010,
    };
    nal_unit(PICTURE_TIMING, &[payload])
}

/// D.1.29. `points` are the x and y of green, blue, red and white.
pub fn mastering_display(points: [[u16; 2]; 4], max_luminance: u32, min_luminance: u32) -> Vec<u8> {
    let coordinates = points.into_iter().flatten().flat_map(u16::to_be_bytes);
    let luminances = [max_luminance, min_luminance].map(u32::to_be_bytes);
    let payload: Vec<_> = coordinates.chain(luminances.concat()).collect();
    nal_unit(MASTERING_DISPLAY, &payload)
}

/// D.1.31, with MaxCLL and MaxFALL.
pub fn content_light_level(max_content: u16, max_frame_average: u16) -> Vec<u8> {
    let levels = [max_content, max_frame_average].map(u16::to_be_bytes);
    nal_unit(CONTENT_LIGHT_LEVEL, levels.as_flattened())
}

/// Every payload here is shorter than 255 bytes, so its size takes one byte.
fn nal_unit(payload_type: u8, payload: &[u8]) -> Vec<u8> {
    let mut unit = vec![nal_type::SEI, payload_type, payload.len() as u8];
    append_escaped(&mut unit, &[payload, &[TRAILING_BITS]]);
    unit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prevents_start_code_emulation() {
        let unit = nal_unit(4, &[0, 0, 1, 0, 0, 0, 0, 9]);
        assert_eq!(unit, [6, 4, 8, 0, 0, 3, 1, 0, 0, 3, 0, 0, 9, 0x80]);
    }

    #[test]
    fn splits_captions_that_overflow_the_count() {
        let counts = closed_captions(&[0xfc; 100]).map(|unit| unit[11] & 0x1f);
        assert_eq!(counts.collect::<Vec<_>>(), [31, 2]);
    }
}
