//! A sequence's colorimetry, chroma site and HDR fields, from its headers and the input caps.

use gst_video::{
    VideoChromaSite, VideoColorMatrix, VideoColorPrimaries, VideoColorRange, VideoColorimetry,
    VideoContentLightLevel, VideoInfo, VideoMasteringDisplayInfo,
    VideoMasteringDisplayInfoCoordinate, VideoTransferFunction,
};

use crate::codec::syntax::Vui;
use crate::codec::syntax::sei::Presentation;

/// Each part comes from the caps, else from the headers, else from what is `usual` at that size.
pub fn colorimetry(
    stated: Option<VideoColorimetry>,
    vui: &Vui,
    presentation: &Presentation,
    usual: &VideoInfo,
) -> VideoColorimetry {
    let signalled = vui.signal.map(|signal| {
        VideoColorimetry::new(
            match signal.full_range {
                true => VideoColorRange::Range0_255,
                false => VideoColorRange::Range16_235,
            },
            VideoColorMatrix::from_iso(signal.matrix.into()),
            VideoTransferFunction::from_iso(signal.transfer.into()),
            VideoColorPrimaries::from_iso(signal.primaries.into()),
        )
    });
    let default = usual.colorimetry();
    let sources = || stated.iter().chain(&signalled);
    // Demuxers say "limited" also where the container has no field for the range, so that proves nothing.
    let range = match vui.signal.is_some_and(|signal| signal.full_range) {
        true => Some(VideoColorRange::Range0_255),
        false => (sources().map(|it| it.range())).find(|&it| it != VideoColorRange::Unknown),
    };
    let matrix = sources().map(|it| it.matrix()).find(|&it| {
        it != VideoColorMatrix::Unknown && (it == VideoColorMatrix::Rgb) == usual.is_rgb()
    });
    let is_known = |it: &VideoTransferFunction| *it != VideoTransferFunction::Unknown;
    let transfer = sources().map(|it| it.transfer()).find(is_known);
    // The message corrects the VUI, and with it caps that only repeat the VUI.
    let preferred = (presentation.preferred_transfer)
        .filter(|_| transfer == signalled.map(|it| it.transfer()).filter(is_known))
        .map(|code| VideoTransferFunction::from_iso(code.into()))
        .filter(is_known);
    let primaries =
        (sources().map(|it| it.primaries())).find(|&it| it != VideoColorPrimaries::Unknown);
    VideoColorimetry::new(
        range.unwrap_or(default.range()),
        matrix.unwrap_or(default.matrix()),
        preferred.or(transfer).unwrap_or(default.transfer()),
        primaries.unwrap_or(default.primaries()),
    )
}

/// Both standards infer location 0 where the VUI has none (E.2.1 of H.264, E.3.1 of H.265). Caps with
/// GStreamer's default for the size say nothing, since elements fill that in without knowing.
pub fn chroma_site(
    stated: Option<VideoChromaSite>,
    vui: &Vui,
    usual: &VideoInfo,
) -> Option<VideoChromaSite> {
    let is_subsampled = usual.format_info().w_sub()[1] > 0;
    let location = vui.chroma_location.or(is_subsampled.then_some(0));
    // Figure E-1 of H.264. GStreamer has no name for sites 4 and 5, which get the nearest that it has.
    let signalled = location.map(|location| match location {
        1 | 5 => VideoChromaSite::JPEG,
        2 => VideoChromaSite::COSITED,
        3 => VideoChromaSite::V_COSITED,
        _ => VideoChromaSite::MPEG2,
    });
    let default = match usual.height() > 576 {
        true => VideoChromaSite::MPEG2,
        false => VideoChromaSite::JPEG,
    };
    (stated.filter(|&site| !site.is_empty() && site != default)).or(signalled)
}

/// Adds the HDR10 fields of the `input` caps, or else those of the SEI messages.
pub fn add_hdr_fields(
    caps: &mut gst::CapsRef,
    input: Option<&gst::StructureRef>,
    presentation: &Presentation,
) {
    if let Some(display) = presentation.mastering_display {
        let [green, blue, red, white] =
            (display.points).map(|[x, y]| VideoMasteringDisplayInfoCoordinate { x, y });
        let (max, min) = (display.max_luminance, display.min_luminance);
        VideoMasteringDisplayInfo::new([red, green, blue], white, max, min).add_to_caps(caps);
    }
    if let Some([content, frame_average]) = presentation.light_level {
        VideoContentLightLevel::new(content, frame_average).add_to_caps(caps);
    }
    for name in ["mastering-display-info", "content-light-level"] {
        if let Some(value) = input.and_then(|fields| fields.value(name).ok()) {
            caps.set_value(name, value.clone());
        }
    }
}
