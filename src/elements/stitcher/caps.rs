//! Choosing the output's size, rate and colours.

use glam::UVec2;
use gst_video::{VideoColorMatrix, VideoColorRange, VideoFormat, VideoFormatInfo, VideoInfo};

use crate::colour::is_hdr;
use crate::error::{Result, error};
use crate::stitch::rig::MAX_SIDE;

const FALLBACK_RATE: gst::Fraction = gst::Fraction::from_integer(30);

/// Adds the limits on size to template caps.
pub fn limited(mut caps: gst::Caps) -> gst::Caps {
    for structure in caps.make_mut().iter_mut() {
        for side in ["width", "height"] {
            structure.set(side, gst::IntRange::new(1, MAX_SIDE as i32));
        }
    }
    caps
}

/// Narrows `caps` to the size that the properties give, where zero leaves a side open.
pub fn sized(caps: &gst::Caps, width: u32, height: u32) -> gst::Caps {
    let mut wanted = gst::Caps::builder("video/x-raw")
        .any_features()
        .field("interlace-mode", "progressive");
    for (side, pixels) in [("width", width), ("height", height)] {
        wanted = wanted.field_if(side, pixels as i32, pixels > 0);
    }
    caps.intersect_with_mode(&wanted.build(), gst::CapsIntersectMode::First)
}

/// Fixes the first of `caps`. Whatever is left open follows the `natural` size and the inputs.
pub fn fixate(mut caps: gst::Caps, natural: UVec2, inputs: &[VideoInfo]) -> Result<gst::Caps> {
    caps.truncate();
    let Some(structure) = caps.make_mut().structure_mut(0) else {
        return Ok(caps);
    };
    structure.fixate_field("format");
    let format = VideoFormatInfo::from_format(
        structure
            .get("format")
            .map_or(VideoFormat::Nv12, VideoFormat::from_string),
    );
    if structure.has_field("pixel-aspect-ratio") {
        structure
            .fixate_field_nearest_fraction("pixel-aspect-ratio", gst::Fraction::from_integer(1));
    } else {
        structure.set("pixel-aspect-ratio", gst::Fraction::from_integer(1));
    }
    let aspect = structure
        .get("pixel-aspect-ratio")
        .map_or(1.0, pixel_aspect);
    let width = (f64::from(natural.x) / aspect).round().max(1.0) as u32;
    fixate_size(structure, natural.with_x(width), format.is_yuv())?;
    let fastest = inputs
        .iter()
        .map(VideoInfo::fps)
        .filter(|rate| rate.numer() > 0)
        .max();
    structure.fixate_field_nearest_fraction("framerate", fastest.unwrap_or(FALLBACK_RATE));
    // The base class would divide by it, and repeat one frame for ever.
    if structure.get("framerate") == Ok(gst::Fraction::from_integer(0)) {
        return Err(error!(
            Settings,
            "downstream asks for framerate=0/1, and the stitcher needs a fixed rate; leave it out, or give one such as 30/1"
        ));
    }
    if format.is_yuv() {
        // The output is HDR only if every camera is.
        let is_sdr = |input: &VideoInfo| !is_hdr(&input.colorimetry());
        let has_sdr = inputs.iter().any(is_sdr);
        let colorimetry = inputs
            .iter()
            .filter(|input| is_sdr(input) == has_sdr)
            .find_map(broadcast_colorimetry)
            .unwrap_or_else(|| "bt709".into());
        if structure.has_field("colorimetry") {
            structure.fixate_field_str("colorimetry", &colorimetry);
        } else {
            structure.set("colorimetry", colorimetry);
        }
    }
    caps.fixate();
    Ok(caps)
}

/// The width of a pixel over its height. Caps that do not know it say 0/1.
pub fn pixel_aspect(ratio: gst::Fraction) -> f64 {
    match ratio.numer() {
        ..=0 => 1.0,
        width => f64::from(width) / f64::from(ratio.denom()),
    }
}

/// An input's colorimetry, if encoders and players can be relied on to honour it.
fn broadcast_colorimetry(input: &VideoInfo) -> Option<String> {
    let colorimetry = input.colorimetry();
    let usual = input.is_yuv() && colorimetry.range() == VideoColorRange::Range16_235;
    (usual && colorimetry.matrix() != VideoColorMatrix::Unknown).then(|| colorimetry.to_string())
}

/// Keeps the shape of `natural` as far as the structure allows. Subsampled formats get even sides,
/// which encoders need.
fn fixate_size(structure: &mut gst::StructureRef, natural: UVec2, even: bool) -> Result<()> {
    let fixed = |structure: &gst::StructureRef, side: &str| structure.get::<i32>(side).ok();
    if natural.max_element() > MAX_SIDE
        && fixed(structure, "width")
            .or(fixed(structure, "height"))
            .is_none()
    {
        let UVec2 { x, y } = natural;
        return Err(error!(
            Settings,
            "the calibration asks for {x}x{y}, and the limit is {MAX_SIDE} a side; set width and height"
        ));
    }
    let mut sides = [("width", natural.x), ("height", natural.y)];
    if fixed(structure, "height").is_some() {
        sides.reverse();
    }
    let mut scale = 1.0;
    for (side, natural) in sides {
        let wanted = ((f64::from(natural) * scale).round() as u32)
            .clamp(1, MAX_SIDE)
            .next_multiple_of(1 + u32::from(even));
        structure.fixate_field_nearest_int(side, wanted as i32);
        scale = fixed(structure, side).map_or(1.0, |pixels| f64::from(pixels) / f64::from(natural));
    }
    Ok(())
}

/// The caps as the base class should see them. It refuses inputs whose interlacing differs from the
/// output's, and decoders often call progressive video "mixed". The pad keeps track of the fields.
pub fn as_progressive(caps: &gst::CapsRef) -> gst::Caps {
    let mut caps = caps.to_owned();
    for structure in caps.make_mut().iter_mut() {
        structure.remove_fields(["interlace-mode", "field-order"]);
    }
    caps
}
