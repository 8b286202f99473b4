//! Which kinds of memory the elements after a source pad can really work with.
//!
//! A caps query does not tell. Many elements accept any kind with a wildcard, `video/x-raw(ANY)`, and
//! then read the bytes as if they were in system memory, or leave the picture as it is. So CUDA or GL
//! memory is chosen only where every branch leads to an element that names it.

use gst::prelude::*;
use gst_video::VideoFormat;

use super::MemoryKind;
use crate::pads::internal_links;

/// What the elements after `pad` accept in kinds of memory that they name and can work with.
/// `frames` describes the video, and may be `ANY` where that is not known yet.
pub fn named_downstream(pad: &gst::Pad, frames: &gst::CapsRef) -> gst::Caps {
    let Some(peer) = pad.peer().filter(|peer| !leads_nowhere(peer)) else {
        return final_caps_of_bin(pad).map_or_else(gst::Caps::new_empty, |caps| named(&caps));
    };
    let caps = named(&peer.query_caps(None));
    let usable = |&kind: &MemoryKind| {
        kind == MemoryKind::System
            || (!kind.select(&caps).is_empty() && reaches_its_users(&peer, kind, frames))
    };
    let kinds: Vec<_> = MemoryKind::ALL.into_iter().filter(usable).collect();
    caps.iter_with_features()
        .filter(|(_, features)| kinds.contains(&MemoryKind::of_features(Some(features))))
        .map(|(structure, features)| (structure.to_owned(), features.to_owned()))
        .collect()
}

/// Whether no element is linked after `pad` yet.
pub fn awaits_link(pad: &gst::Pad) -> bool {
    pad.peer().is_none_or(|peer| leads_nowhere(&peer))
}

/// Whether the raw frames of `pad` reach a `tee`.
pub fn has_tee_downstream(pad: &gst::Pad) -> bool {
    fn reaches_tee(sink: &gst::Pad) -> bool {
        let factory = element_of(sink).and_then(|element| element.factory());
        let is = |klass| {
            factory
                .as_ref()
                .is_some_and(|it| it.klass().contains(klass))
        };
        factory.as_ref().is_some_and(|it| it.name() == "tee")
            || (!is("Encoder") && following(sink).iter().any(reaches_tee))
    }
    pad.peer().is_some_and(|peer| reaches_tee(&peer))
}

/// Whether an element after `pad` lists the formats that it works on in system memory, and takes
/// `format` only through its wildcard. `videocrop` accepts P010 in that way, and then fails on it.
pub fn is_unlisted_downstream(pad: &gst::Pad, format: VideoFormat) -> bool {
    fn is_unlisted(sink: &gst::Pad, frames: &gst::Caps) -> bool {
        let template = sink.pad_template_caps();
        let listed = MemoryKind::System.select(&named(&template));
        let is_here =
            template.can_intersect(frames) && !listed.is_empty() && !listed.can_intersect(frames);
        is_here || following(sink).iter().any(|sink| is_unlisted(sink, frames))
    }
    let frames = gst_video::VideoCapsBuilder::new().format(format).build();
    pad.peer().is_some_and(|peer| is_unlisted(&peer, &frames))
}

/// The structures of `caps` that have no wildcard for their features.
fn named(caps: &gst::CapsRef) -> gst::Caps {
    caps.iter_with_features()
        .filter(|(_, features)| !features.is_any())
        .map(|(structure, features)| (structure.to_owned(), features.to_owned()))
        .collect()
}

fn names(caps: &gst::CapsRef, kind: MemoryKind) -> bool {
    !kind.select(caps).is_empty()
}

/// `decodebin` exposes a decoder's pad only if its caps are among those of the bin's `caps` property.
fn final_caps_of_bin(pad: &gst::Pad) -> Option<gst::Caps> {
    let bin = pad.parent_element()?.parent()?;
    let has_caps = bin.has_property_with_type("caps", gst::Caps::static_type());
    has_caps.then(|| bin.property("caps"))?
}

/// The linked sink pads that the frames entering `sink` go on to.
fn following(sink: &gst::Pad) -> Vec<gst::Pad> {
    internal_links(sink)
        .iter()
        .filter_map(gst::Pad::peer)
        .collect()
}

/// Whether only the edges of bins lie beyond `sink`, with no element linked to them. `playbin` answers
/// queries there for elements that it has yet to link, and nothing is known of what will lie before those.
fn leads_nowhere(sink: &gst::Pad) -> bool {
    sink.is::<gst::ProxyPad>() && following(sink).iter().all(leads_nowhere)
}

/// The element of `sink`, unless that is the ghost pad of a bin.
fn element_of(sink: &gst::Pad) -> Option<gst::Element> {
    sink.parent_element()
        .filter(|element| !element.is::<gst::Bin>())
}

/// Whether the element of `sink` is written for this kind of memory.
fn is_user(sink: &gst::Pad, kind: MemoryKind) -> bool {
    element_of(sink).is_some() && names(&sink.pad_template_caps(), kind)
}

/// For a pad whose answer to a caps query names `kind`: whether no element on the way to those that
/// asked for it, or on another branch, would go wrong.
fn reaches_its_users(sink: &gst::Pad, kind: MemoryKind, frames: &gst::CapsRef) -> bool {
    if is_user(sink, kind) {
        return true;
    }
    let factory = element_of(sink).and_then(|element| element.factory());
    let is_hindered = match factory.map(|factory| factory.name()).as_deref() {
        // Outside system memory it only attaches a crop meta, and fails unless that is understood.
        Some("videocrop") => !ends_in_converter(sink, kind),
        // Outside system memory it passes interlaced frames on as they are.
        Some("deinterlace") => is_interlaced(frames),
        _ => false,
    };
    let next = following(sink);
    // With one successor, a caps filter right here may have asked for the kind. With several, each must
    // name it: a `tee` answers with what its branches have in common, which hides one that has only a wildcard.
    let is_branch = next.len() > 1;
    let suits = |sink: &gst::Pad| match names(&sink.query_caps(None), kind) {
        true => reaches_its_users(sink, kind, frames),
        false => !is_branch,
    };
    !is_hindered && !leads_nowhere(sink) && next.iter().all(suits)
}

/// Whether every way from `sink` leads to a CUDA converter. Those apply crop metas.
fn ends_in_converter(sink: &gst::Pad, kind: MemoryKind) -> bool {
    if is_user(sink, kind) {
        let klass = element_of(sink)
            .and_then(|it| it.metadata(gst::ELEMENT_METADATA_KLASS).map(str::to_owned));
        return kind == MemoryKind::Cuda && klass.is_some_and(|klass| klass.contains("Converter"));
    }
    let next = following(sink);
    !next.is_empty() && next.iter().all(|sink| ends_in_converter(sink, kind))
}

fn is_interlaced(frames: &gst::CapsRef) -> bool {
    let mode = frames
        .structure(0)
        .and_then(|it| it.get::<&str>("interlace-mode").ok());
    mode.is_some_and(|mode| mode != "progressive")
}
