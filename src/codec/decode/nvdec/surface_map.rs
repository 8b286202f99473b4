//! Matches the parser's surfaces to the frames that were submitted.
//!
//! The parser's timestamps cannot identify frames, because it sorts them into display order.

use std::collections::{BTreeMap, VecDeque};

use crate::codec::decode::{FrameTag, precedes};
use crate::driver::nvdec::DisplayInfo;
use crate::error::Error;

/// A result whose place in the output is fixed.
pub enum ReadyFrame {
    Picture(FrameTag, DisplayInfo),
    Nothing(u32),
    /// The unit had nothing to decode.
    Skipped(u32),
    Lost(u32, Error),
}

impl ReadyFrame {
    /// A frame without a picture, and the driver's error if it gave one.
    pub fn missing(frame: u32, refusal: Option<Error>) -> Self {
        refusal.map_or(Self::Nothing(frame), |refusal| Self::Lost(frame, refusal))
    }
}

#[derive(Default)]
pub struct SurfaceMap {
    /// Decoded or being decoded, by surface, and not yet due for display.
    waiting: BTreeMap<i32, FrameTag>,
    ready: VecDeque<ReadyFrame>,
    /// The frame that each VP9 picture came with, by surface, until a picture after it has been read.
    hidden: BTreeMap<i32, u32>,
    /// The driver's error, by surface, where it refused a part of the picture such as its second field.
    refusals: BTreeMap<i32, Error>,
}

impl SurfaceMap {
    /// Whether a surface holds a picture that must be taken before it is decoded into again.
    pub fn is_unread(&self, surface: i32) -> bool {
        let holds = |ready: &ReadyFrame| matches!(ready, ReadyFrame::Picture(_, at) if at.surface == surface);
        self.ready.iter().any(holds)
    }

    /// Records that a new picture is decoded into `surface`. A picture there that was never displayed is given
    /// up.
    pub fn assign(&mut self, surface: i32, tag: Option<FrameTag>) {
        let displaced = match tag {
            Some(tag) => self.waiting.insert(surface, tag),
            None => self.waiting.remove(&surface),
        };
        let refusal = self.refusals.remove(&surface);
        self.hidden.remove(&surface);
        self.ready
            .extend(displaced.map(|tag| ReadyFrame::missing(tag.frame, refusal)));
    }

    /// Records that the driver refused a part of the picture in `surface`.
    pub fn mark_corrupt(&mut self, surface: i32, refusal: Error) {
        self.refusals.insert(surface, refusal);
    }

    pub fn refusal(&self, surface: i32) -> Option<&Error> {
        self.refusals.get(&surface)
    }

    /// Records a picture that may never be displayed.
    pub fn note_hidden(&mut self, surface: i32, frame: u32) {
        self.hidden.insert(surface, frame);
    }

    /// The frames without a coded picture that wait for their turn.
    pub fn skipped(&self) -> Vec<u32> {
        let frame = |ready: &ReadyFrame| match ready {
            ReadyFrame::Skipped(frame) => Some(*frame),
            _ => None,
        };
        self.ready.iter().filter_map(frame).collect()
    }

    /// The surfaces of the pictures that were decoded before `frame`'s, and are shown after it or never. It leaves out
    /// the `orphans`, on which no picture depends that goes downstream.
    pub fn take_unseen_references(&mut self, frame: u32, orphans: &[u32]) -> Vec<i32> {
        let ready = self.ready.iter().filter_map(|ready| match ready {
            ReadyFrame::Picture(tag, at) => Some((&at.surface, tag)),
            _ => None,
        });
        let earlier = ready
            .chain(&self.waiting)
            .filter(|(_, tag)| precedes(tag.frame, frame) && !orphans.contains(&tag.frame));
        let hidden = (self.hidden).extract_if(.., |_, own| !precedes(frame, *own));
        (earlier.map(|(surface, _)| *surface))
            .chain(hidden.map(|(surface, _)| surface))
            .collect()
    }

    /// Queues the surface's picture for output, unless it has been displayed already.
    pub fn display(&mut self, display: DisplayInfo) {
        let tag = self.waiting.remove(&display.surface);
        self.ready
            .extend(tag.map(|tag| ReadyFrame::Picture(tag, display)));
    }

    pub fn push(&mut self, ready: ReadyFrame) {
        self.ready.push_back(ready);
    }

    /// Gives up on the pictures that the parser has not displayed.
    pub fn abandon(&mut self, refusal: Option<Error>) {
        for (surface, tag) in std::mem::take(&mut self.waiting) {
            let refusal = self.refusals.remove(&surface).or(refusal.clone());
            self.ready
                .push_back(ReadyFrame::missing(tag.frame, refusal));
        }
    }

    fn ready_pictures(&self) -> usize {
        self.ready
            .iter()
            .filter(|ready| matches!(ready, ReadyFrame::Picture(..)))
            .count()
    }

    /// Whether the next result should be emitted now, given a display delay of `keep` pictures.
    pub fn is_due(&self, keep: usize) -> bool {
        match self.ready.front() {
            Some(ReadyFrame::Picture(..)) => self.ready_pictures() > keep,
            other => other.is_some(),
        }
    }

    pub fn pop(&mut self) -> Option<ReadyFrame> {
        self.ready.pop_front()
    }
}
