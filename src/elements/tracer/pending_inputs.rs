//! Matches an element's output buffers to its input buffers, for the flow arrows of a trace.

use std::collections::VecDeque;

use crate::trace::Moment;

/// More frames than a decoder's engines hold. The limit matters for sinks, whose inputs never match an
/// output.
const CAPACITY: usize = 1024;

type Timestamp = Option<gst::ClockTime>;

pub struct PendingInputs {
    /// Oldest first.
    waiting: VecDeque<(Timestamp, Moment)>,
    /// Several inputs may go into one output.
    mixes: bool,
    /// How many of the inputs have a PTS. With none, as from a raw H.264 file, the search is skipped.
    with_pts: usize,
}

impl PendingInputs {
    pub fn new(mixes: bool) -> Self {
        Self {
            waiting: VecDeque::new(),
            mixes,
            with_pts: 0,
        }
    }

    pub fn add(&mut self, pts: Timestamp, at: Moment) {
        if self.waiting.len() == CAPACITY {
            self.remove(0);
        }
        self.with_pts += usize::from(pts.is_some());
        self.waiting.push_back((pts, at));
    }

    /// Removes the input that has the output's PTS, and returns when it arrived. If several of a
    /// mixer's inputs match, it returns the last, which the output had to wait for. With no match it
    /// takes the oldest input. But `inside_chain` says that the output is pushed from the chain call of
    /// its own input, which the caller knows; then no match clears the list.
    pub fn take_match(&mut self, pts: Timestamp, inside_chain: bool) -> Option<Moment> {
        let mut found = self.take(pts);
        while self.mixes
            && let Some(later) = self.take(pts)
        {
            found = Some(later);
        }
        if found.is_none() && inside_chain {
            self.waiting.clear();
            self.with_pts = 0;
        }
        found.or_else(|| self.remove(0))
    }

    fn take(&mut self, pts: Timestamp) -> Option<Moment> {
        pts.filter(|_| self.with_pts > 0)?;
        self.remove(self.waiting.iter().position(|(other, _)| *other == pts)?)
    }

    fn remove(&mut self, index: usize) -> Option<Moment> {
        let (pts, at) = self.waiting.remove(index)?;
        self.with_pts -= usize::from(pts.is_some());
        Some(at)
    }
}
