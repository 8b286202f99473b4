//! The output thread of the filters and the stitcher. It waits for the GPU to finish
//! each frame and pushes it, while the streaming thread queues the next.
//!
//! [`WorkQueue`] has the rules for refused frames. A flush needs nothing more: the first push fails at
//! once, and the queue is emptied.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gst::prelude::*;

use super::check_last_frames;
use crate::error::Flow;
use crate::memory::{FrameWork, Pending};
use crate::trace::{Counter, LatencySpan, Metrics};
use crate::work_queue::{WorkQueue, Worker};

/// How many frames in a row may be dropped for their old caps. A chain of our elements has fewer in
/// flight, so past this number no new caps are coming.
const MAX_OUTDATED: usize = 64;

/// How the element's base class wants a buffer sent from its source pad.
type Push = fn(&gst::Pad, gst::Buffer) -> Flow;

/// A frame on its way out.
pub struct OutputFrame {
    pub work: FrameWork,
    /// A buffer without memory that carries the timestamps, flags and metas. It lets the input buffer go
    /// back to its pool before the frame is pushed.
    pub metadata: gst::Buffer,
    pub latency_span: LatencySpan,
}

pub struct OutputQueue {
    source: Arc<SourcePad>,
    /// Started by the first frame that is not complete when it is sent.
    queue: OnceLock<WorkQueue<OutputFrame>>,
}

struct SourcePad {
    pad: gst::Pad,
    push: Push,
    metrics: Metrics,
    category: gst::DebugCategory,
    /// How many frames in a row downstream has refused for their old caps.
    outdated: AtomicUsize,
}

impl OutputQueue {
    pub fn new(
        pad: &gst::Pad,
        metrics: &Metrics,
        category: gst::DebugCategory,
        push: Push,
    ) -> Self {
        let source = SourcePad {
            pad: pad.clone(),
            push,
            metrics: metrics.clone(),
            category,
            outdated: AtomicUsize::new(0),
        };
        Self {
            source: Arc::new(source),
            queue: OnceLock::new(),
        }
    }

    /// Queues a frame, and sleeps if `depth` are then unfinished. A failure may be that of an earlier
    /// frame. A complete frame with none ahead of it is pushed at once, on this thread.
    pub fn send(&self, frame: OutputFrame, depth: usize) -> Flow {
        if self.queue.get().is_none_or(WorkQueue::is_idle) && frame.work.is_ready() {
            return self.source.push(frame);
        }
        let element = self.source.element()?;
        let start = || WorkQueue::new(&element, "out", Arc::clone(&self.source));
        self.queue.get_or_init(start).send_bounded(frame, depth)
    }

    /// Sleeps until every frame has been pushed.
    pub fn drain(&self) {
        self.queue.get().inspect(|queue| queue.drain());
    }

    /// Drains ahead of a serialised event, and gives a refusal that the event ends.
    pub fn drain_before(&self, event: gst::EventType) -> Option<gst::FlowError> {
        let refusal = self.queue.get()?.drain_before(event)?;
        if event == gst::EventType::Eos {
            let _ = check_last_frames(&self.source.element().ok()?, Err(refusal));
        }
        Some(refusal)
    }
}

impl Worker for Arc<SourcePad> {
    type Item = OutputFrame;

    fn prepare(&mut self, batch: Vec<OutputFrame>) -> Vec<OutputFrame> {
        let start = |frame: OutputFrame| OutputFrame {
            work: (frame.work.start()).map_or_else(FrameWork::Failed, FrameWork::Queued),
            ..frame
        };
        batch.into_iter().map(start).collect()
    }

    fn process(&mut self, frame: OutputFrame) -> Flow {
        self.push(frame)
    }

    fn discard(&mut self, frame: OutputFrame, reason: gst::FlowError) {
        let pts = frame.metadata.pts().display();
        gst::debug!(
            self.category,
            obj = self.pad,
            "Dropping the frame at {pts}: {reason:?}"
        );
    }
}

impl SourcePad {
    fn element(&self) -> Result<gst::Element, gst::FlowError> {
        self.pad.parent_element().ok_or(gst::FlowError::Flushing)
    }

    fn push(&self, frame: OutputFrame) -> Flow {
        let element = self.element()?;
        let finished = frame.work.start().and_then(Pending::wait);
        let mut buffer = finished.map_err(|error| error.post(&element))?;
        let what = gst::BufferCopyFlags::FLAGS
            | gst::BufferCopyFlags::TIMESTAMPS
            | gst::BufferCopyFlags::META;
        if frame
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
        drop(frame.latency_span);
        self.metrics.count(Counter::Frames);
        let pts = buffer.pts().display();
        gst::log!(self.category, obj = self.pad, "Pushing the frame at {pts}");
        match (self.push)(&self.pad, buffer) {
            // Downstream has asked for other caps since this frame was made. Ending the stream over
            // it would lose all the frames to come.
            Err(gst::FlowError::NotNegotiated)
                if self.pad.needs_reconfigure()
                    && self.outdated.fetch_add(1, Ordering::Relaxed) < MAX_OUTDATED =>
            {
                gst::debug!(
                    self.category,
                    obj = self.pad,
                    "Dropping the frame at {pts}: downstream wants new caps"
                );
                self.metrics.count(Counter::Dropped);
                Ok(gst::FlowSuccess::Ok)
            }
            flow => flow.inspect(|_| self.outdated.store(0, Ordering::Relaxed)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work_queue::tests::{assert_panic_was_posted, element_with_bus};

    #[test]
    fn a_panic_in_deferred_work_is_an_error() {
        let (element, bus) = element_with_bus();
        let (pad, metrics) = (&element.src_pads()[0], Metrics::default());
        let queue = OutputQueue::new(pad, &metrics, *gst::CAT_RUST, |pad, buffer| {
            pad.push(buffer)
        });
        let frame = OutputFrame {
            work: FrameWork::Deferred(Box::new(|| panic!("on purpose"))),
            metadata: gst::Buffer::new(),
            latency_span: metrics.latency_span(0),
        };
        assert_eq!(queue.send(frame, 1), Err(gst::FlowError::Error));
        assert_panic_was_posted(&bus, "on purpose");
    }
}
