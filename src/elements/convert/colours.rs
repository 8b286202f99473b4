//! The colorimetry, chroma siting and HDR fields of the output caps, where downstream leaves a choice.

use gst_video::{
    VideoChromaSite, VideoColorMatrix, VideoColorRange, VideoColorimetry, VideoFormatInfo,
    VideoInfo,
};

use super::Scope;
use super::fixate::format_of;
use crate::colour::{is_hdr, is_ordinary};

/// They describe the light of one transfer function, and do not hold after a change to another.
pub const HDR_FIELDS: [&str; 2] = ["mastering-display-info", "content-light-level"];

/// The frames of fixed `caps`. GStreamer alone would ignore a `chroma-site` that has no `colorimetry` beside it.
pub fn describe(caps: &gst::CapsRef) -> Result<VideoInfo, glib::BoolError> {
    let info = VideoInfo::from_caps(caps)?;
    if !caps
        .iter()
        .all(|it| it.has_field("chroma-site") && !it.has_field("colorimetry"))
    {
        return Ok(info);
    }
    let mut completed = caps.to_owned();
    completed
        .make_mut()
        .set("colorimetry", info.colorimetry().to_string());
    VideoInfo::from_caps(&completed)
}

/// Completes `to`, whose format and size are fixed, for the input `from`.
pub fn fixate(from: &gst::StructureRef, to: &mut gst::StructureRef, scope: Scope) {
    let input = describe(&gst::Caps::from(from.to_owned()));
    let (Ok(input), Some(output)) = (input, format_of(to)) else {
        return;
    };
    if scope.colour {
        fixate_light(from, &input, to, &output);
    }
    if let Some(site) = chroma_site(from, &input, to, &output) {
        prefer(to, "chroma-site", &site);
        make_siting_count(to, &output);
    }
}

/// Names the default colorimetry where other elements would otherwise read the default siting and not ours.
fn make_siting_count(to: &mut gst::StructureRef, output: &VideoFormatInfo) -> Option<()> {
    let [width, height] = ["width", "height"].map(|field| to.get::<i32>(field).ok());
    let default = VideoInfo::builder(output.format(), width? as u32, height? as u32)
        .build()
        .ok()?;
    let site: VideoChromaSite = to.get::<&str>("chroma-site").ok()?.parse().ok()?;
    if !to.has_field("colorimetry") && site != default.chroma_site() {
        to.set("colorimetry", default.colorimetry().to_string());
    }
    Some(())
}

fn fixate_light(
    from: &gst::StructureRef,
    input: &VideoInfo,
    to: &mut gst::StructureRef,
    output: &VideoFormatInfo,
) {
    if let Some(colorimetry) = colorimetry(from, input, output) {
        // Of a list without that value, the input's own is the next best.
        let own = from.get::<String>("colorimetry").ok();
        let offered = to.get::<gst::List>("colorimetry").unwrap_or_default();
        let is_offered = |name: &String| offered.iter().any(|it| it.get() == Ok(name.as_str()));
        let listed = [Some(colorimetry.clone()), own]
            .into_iter()
            .flatten()
            .find(is_offered);
        prefer(to, "colorimetry", &listed.unwrap_or(colorimetry));
    }
    let transfer = |caps: &gst::StructureRef| {
        let colorimetry: VideoColorimetry = caps.get::<&str>("colorimetry").ok()?.parse().ok()?;
        Some(colorimetry.transfer())
    };
    if transfer(from) == transfer(to) {
        for field in HDR_FIELDS {
            if let Ok(value) = from.get::<&str>(field) {
                prefer(to, field, value);
            }
        }
    }
}

/// Sets `field` to `value`, or to the first of its values if that is not among them.
fn prefer(to: &mut gst::StructureRef, field: &str, value: &str) {
    if !to.has_field(field) {
        to.set(field, value);
    } else if !to.fixate_field_str(field, value) {
        to.fixate_field(field);
    }
}

/// The best colorimetry for the output, or `None` if GStreamer's default will do.
fn colorimetry(
    from: &gst::StructureRef,
    input: &VideoInfo,
    output: &VideoFormatInfo,
) -> Option<String> {
    let (name, colorimetry) = (from.get::<String>("colorimetry").ok()?, input.colorimetry());
    let same_model = input.is_yuv() == output.is_yuv();
    // Eight bits are too few for HDR, and what asks for them expects SDR.
    if is_hdr(&colorimetry) && output.depth()[0] == 8 && (input.comp_depth(0) > 8 || !same_model) {
        return Some(if output.is_yuv() { "bt709" } else { "sRGB" }.into());
    }
    if same_model {
        return Some(name);
    }
    // Only the matrix changes, so the caps have to go on naming unusual primaries or an unusual curve.
    let (range, matrix) = match (output.is_yuv(), colorimetry.primaries()) {
        (false, _) => (VideoColorRange::Range0_255, VideoColorMatrix::Rgb),
        (true, gst_video::VideoColorPrimaries::Bt2020) => {
            (VideoColorRange::Range16_235, VideoColorMatrix::Bt2020)
        }
        (true, _) => (VideoColorRange::Range16_235, VideoColorMatrix::Bt709),
    };
    let kept = VideoColorimetry::new(
        range,
        matrix,
        colorimetry.transfer(),
        colorimetry.primaries(),
    );
    (!is_ordinary(&colorimetry)).then(|| kept.to_string())
}

/// The siting to state. Caps without one leave it to each element's guess, so they only stay so where chroma
/// is not resampled.
fn chroma_site(
    from: &gst::StructureRef,
    input: &VideoInfo,
    to: &gst::StructureRef,
    output: &VideoFormatInfo,
) -> Option<String> {
    let subsampling = |format: &VideoFormatInfo| [format.w_sub()[1], format.h_sub()[1]];
    let (before, after) = (subsampling(&input.format_info()), subsampling(output));
    let named = from.get::<String>("chroma-site").ok();
    if before == after && input.is_yuv() == output.is_yuv() && named.is_some() {
        return named;
    }
    let same_size = ["width", "height"]
        .iter()
        .all(|field| from.get::<i32>(*field).ok() == to.get(*field).ok());
    if after == [0, 0] || (before == after && same_size && !to.has_field("chroma-site")) {
        return None;
    }
    // Chroma that is subsampled already stays in its columns. New chroma is sited as codecs assume.
    let is_centred = before[0] > 0 && !input.chroma_site().contains(VideoChromaSite::H_COSITED);
    Some(if is_centred { "jpeg" } else { "mpeg2" }.into())
}
