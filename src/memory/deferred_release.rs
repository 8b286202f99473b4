//! Holds the inputs of frames that went downstream unfinished, until the GPU has read them.
//!
//! Its thread sleeps once for all the inputs that have gathered, so a frame costs the streaming
//! thread no driver call, and an input goes back to its pool even if no other follows.

use std::any::Any;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::driver::cuda::Stream;
use crate::error::{Error, Result};
use crate::trace;

/// How far the streaming thread may run ahead. Short kernels need many frames to bridge a thread's
/// waking, and large frames must not fill the GPU's memory.
const MOST_BYTES: usize = 400 << 20;
const FRAMES: std::ops::RangeInclusive<usize> = 6..=64;
/// The pause after a batch of small frames, since waking the thread takes longer than queuing one.
/// Too few large frames may run ahead to keep the GPU busy through it.
const NAP: Duration = Duration::from_micros(150);

#[derive(Default)]
struct State {
    gathered: Vec<Box<dyn Any + Send>>,
    /// Those gathered, and those that the thread waits for.
    held: usize,
    naps: bool,
    failure: Option<Error>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    arrived: Condvar,
    /// Ends the thread's nap.
    awaited: Condvar,
    released: Condvar,
}

pub(super) struct DeferredRelease {
    shared: Arc<Shared>,
    stream: Stream,
    thread: Option<JoinHandle<()>>,
}

impl DeferredRelease {
    pub fn new(stream: &Stream, name: &str) -> Self {
        let (shared, stream) = (Arc::<Shared>::default(), stream.clone());
        let (worker, watched) = (shared.clone(), stream.clone());
        let thread = Some(trace::spawn(format!("{name}:keep"), move || {
            worker.run(&watched)
        }));
        Self {
            shared,
            stream,
            thread,
        }
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Keeps `inputs` until the stream has passed what is queued now, and sleeps if it is far
    /// behind, with frames of `bytes` each. An error is that of an earlier frame.
    pub fn keep(&self, inputs: impl Any + Send, bytes: usize) -> Result<()> {
        let most = (MOST_BYTES / bytes.max(1)).clamp(*FRAMES.start(), *FRAMES.end());
        let mut state = self.shared.state.lock();
        state.gathered.push(Box::new(inputs));
        state.held += 1;
        state.naps = most == *FRAMES.end();
        self.shared.arrived.notify_one();
        self.wait_below(state, most)
    }

    /// Sleeps until nothing is held.
    pub fn settle(&self) -> Result<()> {
        self.wait_below(self.shared.state.lock(), 1)
    }

    fn wait_below(&self, mut state: MutexGuard<'_, State>, limit: usize) -> Result<()> {
        while state.held >= limit {
            self.shared.awaited.notify_one();
            self.shared.released.wait(&mut state);
        }
        state.failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for DeferredRelease {
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        self.shared.arrived.notify_one();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn run(&self, stream: &Stream) {
        let mut state = self.state.lock();
        loop {
            self.arrived.wait_while(&mut state, |state| {
                state.gathered.is_empty() && !state.closed
            });
            let batch = std::mem::take(&mut state.gathered);
            let count = batch.len();
            if count == 0 {
                return;
            }
            let outcome = MutexGuard::unlocked(&mut state, || {
                let outcome = stream.synchronize();
                drop(batch);
                outcome
            });
            state.failure = state.failure.take().or(outcome.err());
            state.held -= count;
            if self.released.notify_all() == 0 && state.naps {
                self.awaited.wait_for(&mut state, NAP);
            }
        }
    }
}
