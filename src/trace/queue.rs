//! Where events wait for the recorder's thread, in bounded memory.
//!
//! Adding an event touches nothing that another streaming thread writes to, as a contended cache
//! line costs more than all the rest.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::event::{Event, Note};

/// Threads take the lanes in turn, and share them only beyond this many.
const LANES: usize = 16;
/// About 2 MB in each lane. Further events are counted and discarded, so that a slow disk never
/// slows the pipeline.
const LIMIT: usize = 1 << 15;

pub(super) static RECORDING: AtomicBool = AtomicBool::new(false);
pub(super) static EVENTS: [Lane; LANES] = [const { Lane(Mutex::new(Batch::EMPTY)) }; LANES];
/// Apart from the events, which make no sense without them and must not crowd them out.
pub(super) static NOTES: Mutex<Bounded<Note>> = Mutex::new(Bounded::EMPTY);

/// Whether a trace is being written.
#[inline]
pub fn recording() -> bool {
    RECORDING.load(Relaxed)
}

/// Adds a note to the trace. With no trace, `note` is not called.
pub fn note(note: impl FnOnce() -> Note) {
    if recording() {
        let note = note();
        NOTES.lock().push(note);
    }
}

/// The element that events are about. Clones share one name.
#[derive(Clone, Default)]
pub struct Subject(Arc<Mutex<Arc<str>>>);

impl Subject {
    pub fn name(&self) -> Arc<str> {
        self.0.lock().clone()
    }

    pub fn set_name(&self, name: &str) {
        *self.0.lock() = name.into();
    }

    /// Adds an event to the trace. With no trace, `event` is not called.
    #[inline]
    pub fn record(&self, event: impl FnOnce() -> Event) {
        if recording() {
            self.push(event());
        }
    }

    fn push(&self, event: Event) {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static LANE: Cell<Option<usize>> = const { Cell::new(None) };
        }
        let lane = LANE.with(|lane| {
            let index = lane.get().unwrap_or_else(|| NEXT.fetch_add(1, Relaxed));
            lane.set(Some(index));
            index % LANES
        });
        EVENTS[lane].0.lock().push(self, event);
    }
}

#[repr(align(128))]
pub(super) struct Lane(pub Mutex<Batch>);

pub(super) struct Batch {
    pub subjects: Vec<Subject>,
    /// Each with the index of its subject.
    pub events: Bounded<(usize, Event)>,
}

impl Batch {
    pub const EMPTY: Self = Self {
        subjects: Vec::new(),
        events: Bounded::EMPTY,
    };

    fn push(&mut self, subject: &Subject, event: Event) {
        let is_it = |known: &Subject| Arc::ptr_eq(&known.0, &subject.0);
        let known = self.subjects.iter().rposition(is_it);
        let index = known.unwrap_or(self.subjects.len());
        if self.events.push((index, event)) && known.is_none() {
            self.subjects.push(subject.clone());
        }
    }
}

pub(super) struct Bounded<T> {
    pub kept: Vec<T>,
    pub lost: u64,
}

impl<T> Bounded<T> {
    pub const EMPTY: Self = Self {
        kept: Vec::new(),
        lost: 0,
    };

    fn push(&mut self, item: T) -> bool {
        let fits = self.kept.len() < LIMIT;
        if fits {
            self.kept.push(item);
        } else {
            self.lost += 1;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_lane_counts_what_it_discards_and_keeps_nothing_of_it() {
        let event = || Event::Counter {
            name: "frames",
            time: 0,
            value: 1,
            added: None,
        };
        let (mut batch, first) = (Batch::EMPTY, Subject::default());
        (0..LIMIT).for_each(|_| batch.push(&first, event()));
        (0..5).for_each(|_| batch.push(&Subject::default(), event()));
        assert_eq!((batch.events.kept.len(), batch.events.lost), (LIMIT, 5));
        assert_eq!(batch.subjects.len(), 1);
    }
}
