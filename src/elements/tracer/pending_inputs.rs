//! The buffers that entered an element and have not been seen to leave it.

use std::collections::VecDeque;

use crate::trace::Moment;

/// More frames than a decoder's engines hold. A sink's inputs are never claimed, and stop here.
const CAPACITY: usize = 1024;

type Timestamp = Option<gst::ClockTime>;

pub struct PendingInputs {
    /// Oldest first.
    waiting: VecDeque<(Timestamp, Moment)>,
    /// Several inputs may go into one output.
    mixes: bool,
    /// Without any timestamps, as from a raw H.264 file, there is nothing to search for.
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

    /// The input for an output with this timestamp. Of a mixer's inputs it is the last to arrive,
    /// which the output waited for. With no match it is the oldest, unless the caller knows better.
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
