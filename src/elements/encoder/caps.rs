//! The pad templates.

use std::ops::RangeInclusive;

use gst_video::VideoFormat::{self, *};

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

pub fn source() -> gst::Caps {
    gst_video::VideoCapsBuilder::for_encoding("video/x-h264")
        .width_range(SIZES)
        .height_range(SIZES)
        .field("stream-format", gst::List::new(["byte-stream", "avc"]))
        .field("alignment", "au")
        .field("profile", gst::List::new(Profile::ALL.map(Profile::name)))
        .build()
}
