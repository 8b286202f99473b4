//! The SEI messages that every backend's stream carries: closed captions and HDR metadata.

use gst_video::{
    VideoCaptionMeta, VideoCaptionType, VideoContentLightLevel, VideoMasteringDisplayInfo,
};

const NAL_SEI: u8 = 6;
const REGISTERED_USER_DATA: u8 = 4;
const MASTERING_DISPLAY: u8 = 137;
const CONTENT_LIGHT_LEVEL: u8 = 144;

/// ATSC A/53 part 4: United States, ATSC, "GA94", `cc_data`.
const A53_HEADER: [u8; 8] = [0xb5, 0x00, 0x31, b'G', b'A', b'9', b'4', 0x03];
/// `cc_count` has five bits, and each caption packet three bytes.
const MAX_CAPTION_BYTES: usize = 31 * 3;

/// One NAL unit for each message that the buffer's raw CEA-708 captions need.
pub fn captions(buffer: &gst::BufferRef) -> Vec<Vec<u8>> {
    let mut units = Vec::new();
    for meta in buffer.iter_meta::<VideoCaptionMeta>() {
        if meta.caption_type() != VideoCaptionType::Cea708Raw {
            continue;
        }
        let whole_packets = &meta.data()[..meta.data().len() / 3 * 3];
        units.extend(whole_packets.chunks(MAX_CAPTION_BYTES).map(|packets| {
            let process_and_count = 0x40 | (packets.len() / 3) as u8;
            let payload = [
                &A53_HEADER[..],
                &[process_and_count, 0xff],
                packets,
                &[0xff],
            ];
            nal_unit(REGISTERED_USER_DATA, &payload.concat())
        }));
    }
    units
}

pub fn remove_captions(buffer: &mut gst::BufferRef) {
    while buffer
        .meta_mut::<VideoCaptionMeta>()
        .is_some_and(|meta| meta.remove().is_ok())
    {}
}

/// The NAL units that carry the HDR fields of the input's caps (H.264 D.1.29 and D.1.31).
pub fn hdr(caps: &gst::CapsRef) -> Vec<Vec<u8>> {
    let display = VideoMasteringDisplayInfo::from_caps(caps)
        .ok()
        .map(|display| {
            let [red, green, blue] = display.display_primaries();
            let points = [green, blue, red, display.white_point()];
            let coordinates = points.into_iter().flat_map(|point| [point.x, point.y]);
            let mut payload: Vec<_> = coordinates.flat_map(u16::to_be_bytes).collect();
            payload.extend(display.max_display_mastering_luminance().to_be_bytes());
            payload.extend(display.min_display_mastering_luminance().to_be_bytes());
            nal_unit(MASTERING_DISPLAY, &payload)
        });
    let light = VideoContentLightLevel::from_caps(caps).ok().map(|light| {
        let levels = [
            light.max_content_light_level(),
            light.max_frame_average_light_level(),
        ];
        nal_unit(
            CONTENT_LIGHT_LEVEL,
            levels.map(u16::to_be_bytes).as_flattened(),
        )
    });
    display.into_iter().chain(light).collect()
}

/// Every payload here is shorter than 255 bytes, so its size takes one byte.
fn nal_unit(payload_type: u8, payload: &[u8]) -> Vec<u8> {
    let mut unit = vec![NAL_SEI, payload_type, payload.len() as u8];
    for &byte in payload {
        if byte <= 3 && unit.ends_with(&[0, 0]) {
            unit.push(3);
        }
        unit.push(byte);
    }
    unit.push(0x80);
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
        gst::init().unwrap();
        let mut buffer = gst::Buffer::new();
        VideoCaptionMeta::add(buffer.make_mut(), VideoCaptionType::Cea708Raw, &[0xfc; 100]);
        let counts: Vec<_> = captions(&buffer)
            .iter()
            .map(|unit| unit[11] & 0x1f)
            .collect();
        assert_eq!(counts, [31, 2]);
    }
}
