//! The output thread: it waits for each frame and pushes it, while the streaming thread queues the next.
//!
//! Flushing needs no state here. Once the pad flushes every push fails at once, and the queue empties.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use gst::prelude::*;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::error::{Flow, Result, ends_stream};
use crate::memory::Pending;
use crate::trace::{
    Counter, LatencySpan, Metrics, {self},
};

/// More frames than a chain of these elements has in flight. Past it, no new caps are coming.
const MAX_OUTDATED: usize = 64;

/// How the element's base class wants a buffer sent from its source pad.
type Push = fn(&gst::Pad, gst::Buffer) -> Flow;

/// The making of a frame.
pub enum FrameWork {
    Queued(Pending),
    /// Left to the output thread, which starts all that have gathered at once. Their GL inputs
    /// then share one hop to the GL thread, and none waits for a later one.
    Deferred(Box<dyn FnOnce() -> Result<Pending> + Send>),
    Failed(crate::error::Error),
}

impl FrameWork {
    /// Runs `queue` now, or on the output thread if it is to be `deferred`. It must not wait for a buffer.
    pub fn new(
        deferred: bool,
        queue: impl FnOnce() -> Result<Pending> + Send + 'static,
    ) -> Result<Self> {
        match deferred {
            true => Ok(Self::Deferred(Box::new(queue))),
            false => queue().map(Self::Queued),
        }
    }

    fn start(self) -> Result<Pending> {
        match self {
            Self::Queued(pending) => Ok(pending),
            Self::Deferred(queue) => queue(),
            Self::Failed(error) => Err(error),
        }
    }
}

/// A frame on its way out.
pub struct OutputFrame {
    pub work: FrameWork,
    /// A buffer without memory that carries the timestamps, flags and metas, so that the input can go back to its pool.
    pub metadata: gst::Buffer,
    pub latency_span: LatencySpan,
}

impl OutputFrame {
    fn started(self) -> Self {
        let work = self
            .work
            .start()
            .map_or_else(FrameWork::Failed, FrameWork::Queued);
        Self { work, ..self }
    }
}

#[derive(Default)]
struct Queue {
    parcels: VecDeque<OutputFrame>,
    /// Those queued and the one being delivered.
    unfinished: usize,
    failure: Option<gst::FlowError>,
    closed: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    arrived: Condvar,
    delivered: Condvar,
    pad: gst::Pad,
    metrics: Metrics,
    push: Push,
    /// How many frames in a row downstream has refused for their old caps.
    outdated: AtomicUsize,
}

pub struct OutputQueue {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl OutputQueue {
    pub fn new(pad: &gst::Pad, metrics: &Metrics, push: Push) -> Self {
        let shared = Shared {
            queue: Mutex::default(),
            arrived: Condvar::new(),
            delivered: Condvar::new(),
            pad: pad.clone(),
            metrics: metrics.clone(),
            push,
            outdated: AtomicUsize::new(0),
        };
        Self {
            shared: Arc::new(shared),
            thread: Mutex::default(),
        }
    }

    /// Queues a frame, and waits while `depth` are unfinished. An error may be that of an earlier frame.
    pub fn send(&self, parcel: OutputFrame, depth: usize) -> Flow {
        let mut queue = self.shared.queue.lock();
        if let Some(failure) = queue.failure.take_if(|failure| ends_stream(Err(*failure))) {
            drop(queue);
            return Err(failure);
        }
        if queue.unfinished == 0
            && queue.failure.is_none()
            && matches!(&parcel.work, FrameWork::Queued(pending) if pending.is_ready())
        {
            drop(queue);
            return self.shared.deliver(parcel);
        }
        self.thread.lock().get_or_insert_with(|| {
            let shared = self.shared.clone();
            trace::spawn(format!("{}:out", shared.metrics.name()), move || {
                shared.run()
            })
        });
        queue.parcels.push_back(parcel);
        queue.unfinished += 1;
        self.shared.arrived.notify_one();
        if queue.unfinished >= depth {
            // Waking for half a queue and not for each frame saves CPU time, and lets GL hops carry several.
            self.shared
                .delivered
                .wait_while(&mut queue, |queue| queue.unfinished > depth / 2);
        }
        queue.failure.take().map_or(Ok(gst::FlowSuccess::Ok), Err)
    }

    /// Waits until every frame has been pushed.
    pub fn drain(&self) {
        let mut queue = self.shared.queue.lock();
        self.shared
            .delivered
            .wait_while(&mut queue, |queue| queue.unfinished > 0);
    }

    /// Forgets a failure that no `send` has reported yet.
    pub fn forget_failure(&self) {
        self.shared.queue.lock().failure = None;
    }

    /// Posts such a failure at the end of the stream, as `queue` does.
    pub fn report_failure(&self) {
        let failure = self.shared.queue.lock().failure.take();
        if let Some(flow @ (gst::FlowError::NotLinked | gst::FlowError::NotNegotiated)) = failure
            && let Some(element) = self.shared.pad.parent_element()
        {
            super::report_last_push(&element, flow);
        }
    }
}

impl Drop for OutputQueue {
    fn drop(&mut self) {
        self.shared.queue.lock().closed = true;
        self.shared.arrived.notify_one();
        if let Some(thread) = self.thread.get_mut().take() {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn run(&self) {
        loop {
            let mut queue = self.queue.lock();
            self.arrived.wait_while(&mut queue, |queue| {
                queue.parcels.is_empty() && !queue.closed
            });
            if let Some(FrameWork::Deferred(_)) = queue.parcels.front().map(|parcel| &parcel.work) {
                let batch = std::mem::take(&mut queue.parcels).into_iter();
                let mut batch: VecDeque<_> =
                    MutexGuard::unlocked(&mut queue, || batch.map(OutputFrame::started).collect());
                batch.append(&mut queue.parcels);
                queue.parcels = batch;
            }
            let Some(parcel) = queue.parcels.pop_front() else {
                return;
            };
            drop(queue);
            let flow = self.deliver(parcel);
            let mut queue = self.queue.lock();
            queue.failure = flow.err().or(queue.failure);
            if ends_stream(flow) {
                let refused = std::mem::take(&mut queue.parcels);
                let count = refused.len();
                // Each waits for its GPU work as it goes.
                MutexGuard::unlocked(&mut queue, || drop(refused));
                queue.unfinished -= count;
            }
            queue.unfinished -= 1;
            self.delivered.notify_all();
        }
    }

    fn deliver(&self, parcel: OutputFrame) -> Flow {
        let element = self.pad.parent_element().ok_or(gst::FlowError::Flushing)?;
        let mut buffer = parcel
            .work
            .start()
            .and_then(Pending::wait)
            .map_err(|error| error.post(&element))?;
        let what = gst::BufferCopyFlags::FLAGS
            | gst::BufferCopyFlags::TIMESTAMPS
            | gst::BufferCopyFlags::META;
        if parcel
            .metadata
            .copy_into(buffer.make_mut(), what, ..)
            .is_err()
        {
            gst::element_warning!(
                element,
                gst::StreamError::Failed,
                ("Cannot copy a buffer's metadata")
            );
        }
        drop(parcel.latency_span);
        self.metrics.count(Counter::Frames);
        match (self.push)(&self.pad, buffer) {
            // Downstream has asked for other caps since this frame was made. Ending the stream over
            // it would lose all the frames to come.
            Err(gst::FlowError::NotNegotiated)
                if self.pad.needs_reconfigure()
                    && self.outdated.fetch_add(1, Ordering::Relaxed) < MAX_OUTDATED =>
            {
                self.metrics.count(Counter::Dropped);
                Ok(gst::FlowSuccess::Ok)
            }
            flow => flow.inspect(|_| self.outdated.store(0, Ordering::Relaxed)),
        }
    }
}
