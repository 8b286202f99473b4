//! Turns the input's closed captions and HDR metadata into SEI NAL units, for every backend.

use gst_video::{
    VideoCaptionMeta, VideoCaptionType, VideoContentLightLevel, VideoMasteringDisplayInfo,
};

use crate::codec::syntax::h264::sei;

/// The first byte of a `cc_data` packet that holds valid CEA-608 data of the first or the second field.
const FIRST_FIELD: u8 = 0xfc;
const SECOND_FIELD: u8 = 0xfd;

/// The NAL units that carry all of the buffer's captions, in the order of their metas. They share one
/// message where they fit, because `h264parse` keeps only the last of a picture.
pub fn captions(buffer: &gst::BufferRef) -> Vec<Vec<u8>> {
    let mut packets = Vec::new();
    for meta in buffer.iter_meta::<VideoCaptionMeta>() {
        let data = meta.data();
        match meta.caption_type() {
            VideoCaptionType::Cea708Raw => packets.extend(data.as_chunks::<3>().0),
            VideoCaptionType::Cea708Cdp => packets.extend(cdp_packets(data).unwrap_or_default()),
            VideoCaptionType::Cea608Raw => {
                let pairs = data.as_chunks().0.iter();
                packets.extend(pairs.map(|&[first, second]| [FIRST_FIELD, first, second]));
            }
            VideoCaptionType::Cea608S3341a => {
                packets.extend(data.as_chunks().0.iter().map(|&[line, first, second]| {
                    let field = if line & 0x80 != 0 {
                        FIRST_FIELD
                    } else {
                        SECOND_FIELD
                    };
                    [field, first, second]
                }));
            }
            _ => {}
        }
    }
    sei::closed_captions(packets.as_flattened()).collect()
}

/// The `cc_data` packets of a caption distribution packet (SMPTE ST 334-2), if it has any and is whole.
fn cdp_packets(cdp: &[u8]) -> Option<&[[u8; 3]]> {
    let [0x96, 0x69, _length, _rate, _flags, _, _, sections @ ..] = cdp else {
        return None;
    };
    // A time code may come first.
    let ([0x71, _, _, _, _, 0x72, count, data @ ..] | [0x72, count, data @ ..]) = sections else {
        return None;
    };
    data.as_chunks().0.get(..usize::from(count & 0x1f))
}

pub fn remove_captions(buffer: &mut gst::BufferRef) {
    while buffer
        .meta_mut::<VideoCaptionMeta>()
        .is_some_and(|meta| meta.remove().is_ok())
    {}
}

/// The NAL units that carry the HDR fields of the input's caps.
pub fn hdr(caps: &gst::CapsRef) -> Vec<Vec<u8>> {
    let mut units = Vec::new();
    if let Ok(display) = VideoMasteringDisplayInfo::from_caps(caps) {
        let [red, green, blue] = display.display_primaries();
        units.push(sei::mastering_display(
            [green, blue, red, display.white_point()].map(|point| [point.x, point.y]),
            display.max_display_mastering_luminance(),
            display.min_display_mastering_luminance(),
        ));
    }
    if let Ok(light) = VideoContentLightLevel::from_caps(caps) {
        units.push(sei::content_light_level(
            light.max_content_light_level(),
            light.max_frame_average_light_level(),
        ));
    }
    units
}
