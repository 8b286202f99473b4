//! The choice between system, GL and CUDA memory for a source pad. Every element makes it here.

use gst::prelude::*;

use super::downstream::named_downstream;
use super::{CAT, Contexts, MemoryKind, with_kinds};
use crate::driver::gstcuda;

/// What an element can put out on one source pad.
pub struct OutputChoice<'a> {
    pub pad: &'a gst::Pad,
    pub contexts: &'a Contexts,
    /// The video that it makes, or that it is given. It is `ANY` where that is not known yet.
    pub frames: &'a gst::CapsRef,
    /// The kinds of memory that suit the element, best first.
    pub kinds: &'a [MemoryKind],
}

impl OutputChoice<'_> {
    /// The part of `allowed` that is in the best kind of memory. `allowed` is what both sides accept.
    pub fn among(&self, allowed: &gst::Caps) -> Option<gst::Caps> {
        self.choose(|kind| Some(kind.select(allowed)).filter(|caps| !caps.is_empty()))
    }

    /// `frames`, which must be fixed, in the best kind of memory that downstream accepts them in.
    pub fn by_asking_downstream(&self) -> Option<gst::Caps> {
        let format = (self.frames.structure(0)).and_then(|it| it.get::<&str>("format").ok());
        let format = format.map(gst_video::VideoFormat::from_string);
        // One query for each kind: asked about several, `glupload` names only the one that it is set up for.
        self.choose(|kind| {
            let caps = with_kinds(self.frames, &[kind]);
            let is_accepted = format.is_none_or(|format| kind.holds(format))
                && self.pad.peer_query_caps(Some(&caps)).can_intersect(&caps);
            is_accepted.then_some(caps)
        })
    }

    /// `possible` gives the caps that could be agreed in a kind of memory. The choice is:
    ///
    /// 1. the first of the element's kinds that downstream names, as `nvh264enc` names CUDA memory;
    /// 2. else system memory, since an element that accepts anything, such as `filesink`, reads the bytes;
    /// 3. else the first kind that downstream accepts at all.
    fn choose(&self, possible: impl Fn(MemoryKind) -> Option<gst::Caps>) -> Option<gst::Caps> {
        let named = named_downstream(self.pad, self.frames);
        let as_named = |&kind: &MemoryKind| {
            let named = Some(kind.select(&named)).filter(|named| !named.is_empty())?;
            let caps = possible(kind).filter(|caps| caps.can_intersect(&named))?;
            self.can_allocate(kind).then(|| match caps.is_fixed() {
                true => caps,
                false => caps.intersect_with_mode(&named, gst::CapsIntersectMode::First),
            })
        };
        let as_accepted = |&kind: &MemoryKind| possible(kind).filter(|_| self.can_allocate(kind));
        let chosen = (self.kinds.iter().find_map(as_named))
            .or_else(|| possible(MemoryKind::System))
            .or_else(|| self.kinds.iter().find_map(as_accepted))
            // The GPU cannot be used. Making the pool then fails with the reason.
            .or_else(|| {
                possible(MemoryKind::Cuda).filter(|_| self.kinds.contains(&MemoryKind::Cuda))
            });
        let kind = chosen
            .as_ref()
            .map_or("no", |it| MemoryKind::of_caps(it).name());
        gst::debug!(
            CAT,
            obj = self.pad,
            "Chose {kind} memory. What downstream accepts, without wildcards: {named}"
        );
        chosen
    }

    fn can_allocate(&self, kind: MemoryKind) -> bool {
        let Some(element) = self.pad.parent_element() else {
            return true;
        };
        match kind {
            // Frames that come in this kind prove that it works, and may simply be passed through.
            _ if kind == MemoryKind::of_caps(self.frames) => true,
            MemoryKind::System => true,
            MemoryKind::Gl => self.contexts.gl(&element).is_ok(),
            // Without a driver, CUDA caps carry system memory.
            MemoryKind::Cuda => {
                gstcuda::available().is_err() || self.contexts.gpu(&element).is_ok()
            }
        }
    }
}
