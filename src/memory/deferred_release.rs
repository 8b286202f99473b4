//! Holds the inputs of frames that went downstream unfinished, until the GPU has read them.
//!
//! A thread waits for the CUDA stream and then drops all the inputs that had gathered. So a frame costs the
//! streaming thread no driver call, and the last input of a stream goes back to its pool too.

use std::any::Any;
use std::ops::RangeInclusive;
use std::time::Duration;

use gst::prelude::*;

use crate::driver::cuda::Stream;
use crate::error::{Flow, Result, error};
use crate::work_queue::{WorkQueue, Worker};

/// How far the streaming thread may run ahead of the GPU. Short kernels need many frames to keep the GPU
/// busy while a thread wakes, and large frames must not fill its memory.
const MAX_BYTES: usize = 400 << 20;
const MAX_FRAMES: RangeInclusive<usize> = 6..=64;
/// The thread sleeps this long after a few small frames, because waking it for each would take longer than
/// queuing their kernels.
const PAUSE: Duration = Duration::from_micros(150);

pub(super) struct DeferredRelease {
    queue: WorkQueue<Inputs>,
    stream: Stream,
}

struct Inputs {
    _held: Box<dyn Any + Send>,
    /// The frame is small enough for the most frames to be queued, which keep the GPU busy through a [`PAUSE`].
    is_small: bool,
}

impl DeferredRelease {
    pub fn new(stream: &Stream, element: &gst::Element) -> Self {
        let worker = Releaser {
            stream: stream.clone(),
            element: element.downgrade(),
            flow: Ok(gst::FlowSuccess::Ok),
            until_pause: None,
        };
        Self {
            queue: WorkQueue::new(element, "keep", worker),
            stream: stream.clone(),
        }
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Keeps `inputs` until the stream has passed what is queued now. It sleeps if the GPU is too far
    /// behind, for frames of `bytes` each. An error is that of an earlier frame.
    pub fn keep(&self, inputs: impl Any + Send, bytes: usize) -> Result<()> {
        let limit = (MAX_BYTES / bytes.max(1)).clamp(*MAX_FRAMES.start(), *MAX_FRAMES.end());
        self.queue.send(Inputs {
            _held: Box::new(inputs),
            is_small: limit == *MAX_FRAMES.end(),
        });
        self.wait_below(limit)
    }

    /// Sleeps until nothing is held.
    pub fn settle(&self) -> Result<()> {
        self.wait_below(1)
    }

    fn wait_below(&self, limit: usize) -> Result<()> {
        self.queue.wait_below(limit);
        let failed = |_| {
            error!(
                Device,
                "an earlier frame failed, as the error before this one says"
            )
        };
        self.queue.take_flow().map(drop).map_err(failed)
    }
}

struct Releaser {
    stream: Stream,
    element: glib::WeakRef<gst::Element>,
    /// The result of the wait for the current batch.
    flow: Flow,
    /// The items left in the batch, if a pause is to follow it.
    until_pause: Option<usize>,
}

impl Worker for Releaser {
    type Item = Inputs;

    fn prepare(&mut self, batch: Vec<Inputs>) -> Vec<Inputs> {
        self.flow = match (self.stream.synchronize(), self.element.upgrade()) {
            (Err(error), Some(element)) => Err(error.post(&element)),
            _ => Ok(gst::FlowSuccess::Ok),
        };
        // There is no pause after a long batch, because the streaming thread is probably waiting for room.
        let pauses = batch.len() < MAX_FRAMES.end() / 2 && batch.iter().all(|it| it.is_small);
        self.until_pause = pauses.then_some(batch.len());
        batch
    }

    fn process(&mut self, inputs: Inputs) -> Flow {
        drop(inputs);
        self.until_pause = self.until_pause.map(|left| left - 1);
        if self.until_pause == Some(0) {
            std::thread::sleep(PAUSE);
        }
        self.flow
    }

    fn discard(&mut self, inputs: Inputs, _reason: gst::FlowError) {
        // If this fails the context is lost, and nothing reads the inputs any more.
        let _ = self.stream.synchronize();
        drop(inputs);
    }
}
