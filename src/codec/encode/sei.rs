//! Turns the input's closed captions and HDR metadata into SEI NAL units, for every backend.

use gst_video::{
    VideoCaptionMeta, VideoCaptionType, VideoContentLightLevel, VideoMasteringDisplayInfo,
};

use crate::codec::syntax::h264::sei;

/// The NAL units that carry the buffer's raw CEA-708 captions.
pub fn captions(buffer: &gst::BufferRef) -> Vec<Vec<u8>> {
    let mut units = Vec::new();
    for meta in buffer.iter_meta::<VideoCaptionMeta>() {
        if meta.caption_type() == VideoCaptionType::Cea708Raw {
            units.extend(sei::closed_captions(meta.data()));
        }
    }
    units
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
