//! Where events wait for the recorder's thread, in bounded memory.
//!
//! The queue is split into shards so that each streaming thread writes to its own. Sharing a cache line
//! between threads would cost more than all the rest of recording an event.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::event::{Event, Note};

/// Threads are given shards round-robin, so they share one only if there are more threads than this.
const SHARDS: usize = 16;
/// The events that a shard holds, about 2 MB. Further events are counted and discarded, so that a slow
/// disk never slows the pipeline.
const LIMIT: usize = 1 << 15;

pub(super) static RECORDING: AtomicBool = AtomicBool::new(false);
pub(super) static EVENTS: [Shard; SHARDS] = [const { Shard(Mutex::new(Batch::EMPTY)) }; SHARDS];
/// Notes have their own queue, so that a flood of events cannot displace the names that explain them.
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

/// The element that events come from, known by its name. Clones share the name.
#[derive(Clone, Default)]
pub struct EventSource(Arc<Mutex<Arc<str>>>);

impl EventSource {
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
            static SHARD: Cell<Option<usize>> = const { Cell::new(None) };
        }
        let shard = SHARD.with(|shard| {
            let index = shard.get().unwrap_or_else(|| NEXT.fetch_add(1, Relaxed));
            shard.set(Some(index));
            index % SHARDS
        });
        EVENTS[shard].0.lock().push(self, event);
    }
}

#[repr(align(128))]
pub(super) struct Shard(pub Mutex<Batch>);

pub(super) struct Batch {
    pub sources: Vec<EventSource>,
    /// Each event comes with the index of its element in `sources`.
    pub events: Bounded<(usize, Event)>,
}

impl Batch {
    pub const EMPTY: Self = Self {
        sources: Vec::new(),
        events: Bounded::EMPTY,
    };

    fn push(&mut self, source: &EventSource, event: Event) {
        let is_it = |known: &EventSource| Arc::ptr_eq(&known.0, &source.0);
        let known = self.sources.iter().rposition(is_it);
        let index = known.unwrap_or(self.sources.len());
        if self.events.push((index, event)) && known.is_none() {
            self.sources.push(source.clone());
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
    fn a_full_shard_counts_what_it_discards_and_keeps_nothing_of_it() {
        let event = || Event::Counter {
            name: "frames",
            time: 0,
            value: 1,
            added: None,
        };
        let (mut batch, first) = (Batch::EMPTY, EventSource::default());
        (0..LIMIT).for_each(|_| batch.push(&first, event()));
        (0..5).for_each(|_| batch.push(&EventSource::default(), event()));
        assert_eq!((batch.events.kept.len(), batch.events.lost), (LIMIT, 5));
        assert_eq!(batch.sources.len(), 1);
    }
}
