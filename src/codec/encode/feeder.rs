//! A thread that takes frames off the streaming thread, so that several can share one GL hop.
//!
//! Each batch is whatever arrived during the one before. Nothing waits for a batch to fill.

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};

use super::session::Frame;
use super::settings::Settings;
use crate::error::{Flow, ends_stream};
use crate::trace;

const MAX_BATCH: usize = 16;

/// Frames in order, each with the settings in force when it arrived.
pub type Batch = Vec<(Frame, Settings)>;

struct State {
    queued: Batch,
    busy: bool,
    closed: bool,
    /// Once this ends the stream, frames are discarded.
    flow: Flow,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Feeder {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Feeder {
    pub fn new(encode: impl FnMut(Batch) -> Flow + Send + 'static) -> Self {
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                queued: Batch::new(),
                busy: false,
                closed: false,
                flow: Ok(gst::FlowSuccess::Ok),
            }),
            changed: Condvar::new(),
        });
        let worker = Arc::clone(&shared);
        let thread = Some(trace::spawn("encode-input", move || worker.run(encode)));
        Self { shared, thread }
    }

    /// Sleeps while the queue is full. The flow is that of the batches encoded so far.
    pub fn push(&self, frame: Frame, settings: Settings) -> Flow {
        let mut state = self.shared.state.lock();
        self.shared
            .changed
            .wait_while(&mut state, |state| state.queued.len() >= MAX_BATCH);
        if ends_stream(state.flow) {
            return state.flow;
        }
        state.queued.push((frame, settings));
        self.shared.changed.notify_all();
        std::mem::replace(&mut state.flow, Ok(gst::FlowSuccess::Ok))
    }

    /// Sleeps until every frame has been submitted, or discarded after a failure.
    pub fn settle(&self) -> Flow {
        let mut state = self.shared.state.lock();
        self.shared
            .changed
            .wait_while(&mut state, |state| state.busy || !state.queued.is_empty());
        state.flow
    }
}

impl Drop for Feeder {
    /// Discards the queue, and waits for the batch under way.
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        self.shared.changed.notify_all();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn run(&self, mut encode: impl FnMut(Batch) -> Flow) {
        let mut state = self.state.lock();
        loop {
            self.changed
                .wait_while(&mut state, |state| state.queued.is_empty() && !state.closed);
            if state.closed {
                return;
            }
            let (batch, before) = (std::mem::take(&mut state.queued), state.flow);
            state.busy = true;
            self.changed.notify_all();
            let flow = parking_lot::MutexGuard::unlocked(&mut state, || {
                if ends_stream(before) {
                    drop(batch);
                    before
                } else {
                    encode(batch)
                }
            });
            state.flow = flow;
            state.busy = false;
            self.changed.notify_all();
        }
    }
}
