//! A queue of frames with the thread that works through them, like GStreamer's `queue` element.
//!
//! An element that pushes from such a thread learns of a refusal only after it has accepted further
//! frames. Every element that uses this queue deals with that in the same way:
//!
//! - The refusal goes upstream once, as the result of the next frame.
//! - Until then the frames behind the refused one are dropped. NOT_LINKED drops none, because the pad may
//!   be linked in time for them.
//! - A new segment clears a refusal with EOS. A flush, a new stream or the end of the stream clears any refusal.
//! - A panic in the thread posts an error, and every later frame fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};
use gst::prelude::*;
use gst::{EventType, FlowError, FlowSuccess};
use parking_lot::Mutex;

use crate::error::{Flow, ends_stream};
use crate::trace;

/// What the thread of a [`WorkQueue`] does.
pub trait Worker: Send + 'static {
    type Item: Send + 'static;

    /// Sees all the items that were waiting when the thread looked, before any of them is processed.
    /// Work with a high fixed cost, such as a call to the GL thread, can then be done once for all.
    fn prepare(&mut self, batch: Vec<Self::Item>) -> Vec<Self::Item> {
        batch
    }

    fn process(&mut self, item: Self::Item) -> Flow;

    /// Takes the place of `process` for the items behind one that failed with `reason`.
    fn discard(&mut self, item: Self::Item, reason: FlowError);
}

/// The sender's side of the queue. [`WorkQueue::wait_below`] is what bounds it.
pub struct WorkQueue<T> {
    /// Absent only while the queue is being dropped.
    items: Option<Sender<T>>,
    backlog: Mutex<Backlog>,
    status: Arc<Mutex<Status>>,
    thread: Option<JoinHandle<()>>,
}

struct Backlog {
    /// The items that were sent, less the messages that were taken from `finished`.
    unfinished: usize,
    /// Brings one message for each finished item. It closes if the thread dies, so no wait outlasts that.
    finished: Receiver<()>,
}

#[derive(Default)]
struct Status {
    /// The failure that has yet to go upstream.
    failure: Option<FlowError>,
    panicked: bool,
}

impl Status {
    /// The failure for which items are being dropped.
    fn drop_reason(&self) -> Option<FlowError> {
        let failure = self.panicked.then_some(FlowError::Error).or(self.failure);
        failure.filter(|&failure| ends_stream(Err(failure)))
    }
}

impl<T: Send + 'static> WorkQueue<T> {
    /// The thread is named after the element and `role`, as in `cudaupload0:out`.
    pub fn new(element: &gst::Element, role: &str, worker: impl Worker<Item = T>) -> Self {
        let (items, queued) = crossbeam_channel::unbounded();
        let (report_finished, finished) = crossbeam_channel::unbounded();
        let status = Arc::<Mutex<Status>>::default();
        let (shared, weak) = (Arc::clone(&status), element.downgrade());
        let thread = trace::spawn(format!("{}:{role}", element.name()), move || {
            let work = || run(worker, queued, &shared, &report_finished);
            if catch_panic(&weak, work).is_none() {
                shared.lock().panicked = true;
            }
        });
        Self {
            items: Some(items),
            backlog: Mutex::new(Backlog {
                unfinished: 0,
                finished,
            }),
            status,
            thread: Some(thread),
        }
    }

    /// Queues an item without waiting.
    pub fn send(&self, item: T) {
        self.backlog.lock().unfinished += 1;
        // This fails only after a panic, which `take_flow` reports.
        let _ = self.items.as_ref().map(|items| items.send(item));
    }

    /// Queues an item, and gives the result of earlier ones. If `depth` items are then unfinished, it
    /// sleeps until half of them are done, so that the thread finds several at a time.
    pub fn send_bounded(&self, item: T, depth: usize) -> Flow {
        self.send(item);
        if self.unfinished() >= depth {
            self.wait_below(depth / 2 + 1);
        }
        self.take_flow()
    }

    /// The items that are queued or being worked on.
    fn unfinished(&self) -> usize {
        let mut backlog = self.backlog.lock();
        backlog.unfinished -= backlog.finished.try_iter().count();
        backlog.unfinished
    }

    /// Whether nothing is queued and no failure is waiting, so that an item may skip the queue.
    pub fn is_idle(&self) -> bool {
        self.unfinished() == 0 && {
            let status = self.status.lock();
            status.failure.is_none() && !status.panicked
        }
    }

    /// Sleeps until fewer than `limit` items are unfinished.
    pub fn wait_below(&self, limit: usize) {
        let mut backlog = self.backlog.lock();
        while backlog.unfinished >= limit && backlog.finished.recv().is_ok() {
            backlog.unfinished -= 1;
        }
    }

    /// Sleeps until every item has been processed or discarded.
    pub fn drain(&self) {
        self.wait_below(1);
    }

    /// Makes the thread discard its items, until [`WorkQueue::take_flow`] is called.
    pub fn start_flush(&self) {
        self.status.lock().failure = Some(FlowError::Flushing);
    }

    /// The result to return upstream. A failure is given once, after the items behind it are gone.
    pub fn take_flow(&self) -> Flow {
        let mut status = self.status.lock();
        if status.drop_reason().is_some() {
            parking_lot::MutexGuard::unlocked(&mut status, || self.drain());
        }
        let failure = status.drop_reason().or(status.failure);
        status.failure = None;
        failure.map_or(Ok(FlowSuccess::Ok), Err)
    }

    /// Drains the queue ahead of a serialised event, and forgets a refusal that the event ends.
    /// It gives that refusal.
    pub fn drain_before(&self, event: EventType) -> Option<FlowError> {
        self.drain();
        self.status.lock().failure.take_if(|failure| match event {
            EventType::Segment => *failure == FlowError::Eos,
            EventType::FlushStop | EventType::StreamStart | EventType::Eos => true,
            _ => false,
        })
    }
}

impl<T> Drop for WorkQueue<T> {
    /// Discards the queued items, and waits for the one that is being worked on.
    fn drop(&mut self) {
        self.status.lock().failure = Some(FlowError::Flushing);
        self.items = None;
        // The thread catches its own panics.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run<W: Worker>(
    mut worker: W,
    queued: Receiver<W::Item>,
    status: &Mutex<Status>,
    finished: &Sender<()>,
) {
    let drop_reason = || status.lock().drop_reason();
    let mut batch = Vec::new();
    while let Ok(first) = queued.recv() {
        batch.push(first);
        batch.extend(queued.try_iter());
        if drop_reason().is_none() {
            batch = worker.prepare(batch);
        }
        for item in batch.drain(..) {
            if let Some(reason) = drop_reason() {
                worker.discard(item, reason);
            } else if let Err(failure) = worker.process(item) {
                let mut status = status.lock();
                status.failure = status.drop_reason().or(Some(failure));
            }
            // The queue joins this thread before it drops the receiver.
            let _ = finished.send(());
        }
    }
}

/// Runs the body of one of the element's threads. If that panics, it posts an error and gives `None`.
pub fn catch_panic<T>(
    element: &glib::WeakRef<gst::Element>,
    work: impl FnOnce() -> T,
) -> Option<T> {
    let post = |panic| {
        if let Some(element) = element.upgrade() {
            gst::subclass::post_panic_error_message(&element, element.upcast_ref(), Some(panic));
        }
    };
    catch_unwind(AssertUnwindSafe(work)).map_err(post).ok()
}

#[cfg(test)]
pub mod tests;
