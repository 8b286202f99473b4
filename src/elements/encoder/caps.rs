//! The pad templates, and the caps that make the base class notice a change.

use std::ops::RangeInclusive;

use gst_video::VideoFormat::{self, *};
use gst_video::VideoInfo;

use crate::codec::syntax::h264::profile::Profile;
use crate::memory::{MemoryKind, template_caps};

/// Those of both eras of upstream's element, and what capture cards give.
const FORMATS: [VideoFormat; 11] = [
    Nv12, I420, Yv12, Y444, Vuya, Rgba, Rgbx, Bgra, Bgrx, Uyvy, Yuy2,
];
/// The backends have narrower limits, and name them when they refuse a size.
const SIZES: RangeInclusive<i32> = 2..=16384;

pub fn sink(kinds: &[MemoryKind]) -> gst::Caps {
    let mut caps = template_caps(kinds, &FORMATS);
    let (writable, sizes) = (
        caps.make_mut(),
        gst::IntRange::new(*SIZES.start(), *SIZES.end()),
    );
    writable.set("width", sizes);
    writable.set("height", sizes);
    caps
}

/// `caps`, preceded by their part within these widths and heights, so that a scaler upstream chooses
/// a size that the fastest backend takes.
pub fn preferring(caps: gst::Caps, sizes: [RangeInclusive<u32>; 2]) -> gst::Caps {
    let [widths, heights] = sizes.map(|sides| *sides.start() as i32..=*sides.end() as i32);
    let within = gst_video::VideoCapsBuilder::new()
        .any_features()
        .width_range(widths)
        .height_range(heights)
        .build();
    let mut preferred = caps.intersect_with_mode(&within, gst::CapsIntersectMode::First);
    preferred.merge(caps);
    preferred
}

/// The field that marks caps as made by [`placeholder_between`].
const PLACEHOLDER: &str = "nvcodec-placeholder";

/// The base class ignores new caps that have the `VideoInfo` of the old ones, and would go on with the old
/// HDR metadata. In that case, these are caps of another size to give it first.
pub fn placeholder_between(old: &gst::Caps, new: &gst::CapsRef) -> Option<gst::Caps> {
    let info = VideoInfo::from_caps(old).ok()?;
    (**old != *new && info == VideoInfo::from_caps(new).ok()?).then(|| {
        let mut caps = old.clone();
        caps.make_mut().set("width", info.width() as i32 + 2);
        caps.make_mut().set(PLACEHOLDER, true);
        caps
    })
}

pub fn is_placeholder(caps: &gst::CapsRef) -> bool {
    caps.iter().any(|fields| fields.has_field(PLACEHOLDER))
}

pub fn source() -> gst::Caps {
    gst_video::VideoCapsBuilder::for_encoding("video/x-h264")
        .width_range(SIZES)
        .height_range(SIZES)
        .field("stream-format", gst::List::new(["byte-stream", "avc"]))
        .field("alignment", "au")
        .field("profile", gst::List::new(Profile::ALL.map(Profile::name)))
        .build()
}
