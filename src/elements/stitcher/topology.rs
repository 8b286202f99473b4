//! What the pipeline around the stitcher says about cameras that have not come yet.

use std::collections::HashSet;

use gst::prelude::*;

use crate::pads::internal_links;

/// The whole pipeline of an element at one moment.
#[derive(Clone, Copy, Default)]
pub struct Topology {
    /// It changes while an application or a bin is still building.
    pub elements: usize,
    /// An element that adds its source pads once it has data, such as decodebin, has none linked yet.
    /// `no-more-pads` cannot tell this, because decodebin3 and uridecodebin3 never emit it.
    pub expects_pad: bool,
}

impl Topology {
    pub fn around(element: &gst::Element) -> Self {
        let top = std::iter::successors(element.parent(), |bin| bin.parent()).last();
        let Some(pipeline) = top.and_downcast::<gst::Bin>() else {
            return Self::default();
        };
        let elements: Vec<_> = pipeline.iterate_recurse().into_iter().flatten().collect();
        // These wait for the stitcher, so it must not wait for them.
        let downstream: Vec<_> = (element.src_pads().into_iter().flat_map(linked_from))
            .filter_map(|pad| pad.peer()?.parent_element())
            .collect();
        let is_downstream = |element: &gst::Element| {
            (downstream.iter()).any(|other| element.has_as_ancestor(other))
        };
        Self {
            elements: elements.len(),
            expects_pad: (elements.iter()).any(|it| expects_pad(it) && !is_downstream(it)),
        }
    }
}

fn expects_pad(element: &gst::Element) -> bool {
    let is_dynamic = |template: &gst::PadTemplate| {
        template.direction() == gst::PadDirection::Src
            && template.presence() == gst::PadPresence::Sometimes
    };
    element.pad_template_list().iter().any(is_dynamic)
        && !element.src_pads().iter().any(|pad| pad.is_linked())
}

/// Whether the links upstream of a sink pad lead to an element that makes data.
pub fn has_source(pad: &gst::Pad) -> bool {
    let mut peers = linked_from(pad.clone())
        .into_iter()
        .filter_map(|pad| pad.peer());
    // A ghost pad with no target leads on to its unlinked inner pad, and so does not count.
    peers.any(|peer| internal_links(&peer).is_empty())
}

/// Whether the source of a sink pad's data also feeds something else, as a demuxer does with its sound.
pub fn shares_source(pad: &gst::Pad) -> bool {
    let is_end = |pad: &gst::Pad| internal_links(pad).is_empty();
    let upstream = linked_from(pad.clone());
    let sources = upstream.iter().filter_map(|it| it.peer()).filter(is_end);
    let outputs = sources.flat_map(|source| linked_until(source, Some(pad)));
    (outputs.filter_map(|it| it.peer())).any(|it| it != *pad && is_end(&it))
}

/// `start` and every pad of its direction that links lead to, through elements and bins.
fn linked_from(start: gst::Pad) -> HashSet<gst::Pad> {
    linked_until(start, None)
}

/// The same, but for the links that lead through the peer `last`.
fn linked_until(start: gst::Pad, last: Option<&gst::Pad>) -> HashSet<gst::Pad> {
    let (mut found, mut next) = (HashSet::new(), vec![start]);
    while let Some(pad) = next.pop() {
        if found.insert(pad.clone()) {
            let peer = pad.peer().filter(|peer| Some(peer) != last);
            next.extend(peer.iter().flat_map(internal_links));
        }
    }
    found
}
