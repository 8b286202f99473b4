//! Which caps a converter can reach, and the choice among them that loses least.

use gst::Fraction;
use gst_video::{VideoFormat, VideoFormatInfo};

use super::{Scope, colours};
use crate::convert::Orientation;

const PAR: &str = "pixel-aspect-ratio";

/// `caps` with any value in the fields that an element can change.
pub fn open(caps: &gst::Caps, scope: Scope) -> gst::Caps {
    if caps.is_any() {
        return caps.clone();
    }
    let mut opened = gst::Caps::new_empty();
    for (structure, features) in caps.iter_with_features() {
        let mut structure = structure.to_owned();
        if scope.colour {
            structure.remove_fields(["format", "colorimetry", "chroma-site"]);
            structure.remove_fields(colours::HDR_FIELDS);
        }
        if scope.size {
            structure.set("width", gst::IntRange::new(1, i32::MAX));
            structure.set("height", gst::IntRange::new(1, i32::MAX));
            if structure.has_field(PAR) {
                structure.set(PAR, gst::FractionRange::new((1, i32::MAX), (i32::MAX, 1)));
            }
        }
        opened.merge_structure_full(structure, Some(features.to_owned()));
    }
    opened
}

/// Each structure of `allowed` fixed as close to `known` as it can be, the best format first.
pub fn closest(
    known: &gst::Caps,
    allowed: &gst::Caps,
    scope: Scope,
    orientation: Orientation,
) -> gst::Caps {
    let Some((from, input)) = known
        .structure(0)
        .and_then(|from| Some((from, format_of(from)?)))
    else {
        return allowed.clone();
    };
    let fix = |(structure, features): (&gst::StructureRef, &gst::CapsFeaturesRef)| {
        let mut to = structure.to_owned();
        format(&input, &mut to);
        size(from, &mut to, orientation);
        colours::fixate(from, &mut to, scope);
        (to, features.to_owned())
    };
    let mut candidates: Vec<_> = allowed.iter_with_features().map(fix).collect();
    candidates.sort_by_key(|(to, _)| format_of(to).map(|output| loss(&input, &output)));
    candidates.into_iter().collect()
}

fn format(input: &VideoFormatInfo, to: &mut gst::StructureRef) {
    let offered = to.get::<gst::List>("format").unwrap_or_default();
    let candidates = offered
        .iter()
        .filter_map(|name| format_info(name.get().ok()?));
    if let Some(best) = candidates.min_by_key(|output| loss(input, output)) {
        to.set("format", best.name());
    }
}

pub fn format_of(structure: &gst::StructureRef) -> Option<VideoFormatInfo> {
    format_info(structure.get("format").ok()?)
}

fn format_info(name: &str) -> Option<VideoFormatInfo> {
    name.parse::<VideoFormat>()
        .ok()
        .map(VideoFormatInfo::from_format)
}

/// Orders conversions: first by what they discard, then by what they needlessly change.
fn loss(from: &VideoFormatInfo, to: &VideoFormatInfo) -> impl Ord + use<> {
    let subsampling = |format: &VideoFormatInfo| format.w_sub()[1] + format.h_sub()[1];
    (
        from.has_alpha() && !to.has_alpha(),
        subsampling(to).saturating_sub(subsampling(from)),
        from.depth()[0].saturating_sub(to.depth()[0]),
        from.depth()[0] != to.depth()[0],
        from.is_yuv() != to.is_yuv(),
        subsampling(from) != subsampling(to),
        from.has_alpha() != to.has_alpha(),
        from.format() != to.format(),
    )
}

/// Fixes the size and pixel aspect ratio so that the picture keeps its shape, and its size if it can.
fn size(from: &gst::StructureRef, to: &mut gst::StructureRef, orientation: Orientation) {
    let (Ok(width), Ok(height)) = (from.get::<i32>("width"), from.get::<i32>("height")) else {
        return;
    };
    let par = from
        .get::<Fraction>(PAR)
        .unwrap_or(Fraction::from_integer(1));
    let [width, height] = orientation.swap_axes([width, height]);
    let [par_across, par_down] = orientation.swap_axes([par.numer(), par.denom()]);
    let shape = [
        i128::from(width) * i128::from(par_across),
        i128::from(height) * i128::from(par_down),
    ];

    let kept = [nearest(to, "width", width), nearest(to, "height", height)];
    let exact_par =
        (shape[0] * i128::from(kept[1])) as f64 / (shape[1] * i128::from(kept[0])) as f64;
    let exact_par = Fraction::approximate_f64(exact_par)
        .filter(|par| par.numer() > 0)
        .unwrap_or(par);
    if to.has_field(PAR) {
        to.fixate_field_nearest_fraction(PAR, exact_par);
    } else if exact_par != Fraction::from_integer(1) {
        to.set(PAR, exact_par);
    }
    let par = to.get::<Fraction>(PAR).unwrap_or(exact_par);
    let in_pixels = [
        shape[0] * i128::from(par.denom()),
        shape[1] * i128::from(par.numer()),
    ];
    let width_for = |height| scale(height, in_pixels[0], in_pixels[1]);
    let height_for = |width| scale(width, in_pixels[1], in_pixels[0]);

    let allowed_width = nearest(to, "width", width_for(kept[1]));
    let [width, height] = if allowed_width == width_for(kept[1]) {
        [allowed_width, kept[1]]
    } else {
        [
            allowed_width,
            nearest(to, "height", height_for(allowed_width)),
        ]
    };
    to.set("width", width);
    to.set("height", height);
}

fn nearest(allowed: &gst::StructureRef, field: &str, wanted: i32) -> i32 {
    let mut trial = allowed.to_owned();
    trial.fixate_field_nearest_int(field, wanted);
    trial.get(field).unwrap_or(wanted)
}

fn scale(value: i32, times: i128, over: i128) -> i32 {
    let rounded = (i128::from(value) * times + over / 2)
        .checked_div(over)
        .unwrap_or(value.into());
    rounded.clamp(1, i32::MAX.into()) as i32
}
