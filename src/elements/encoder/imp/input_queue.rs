//! A thread that submits frames in GL memory to the encoder.
//!
//! Copying textures to CUDA costs a call to the GL thread, however many it copies. So the streaming thread
//! only queues such frames, and this thread copies all that are waiting in one call. It never waits for more.

use std::sync::Arc;

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::H264Encoder;
use crate::codec::encode::session::Frame;
use crate::codec::encode::settings::Settings;
use crate::elements::encoder;
use crate::error::Flow;
use crate::memory::Incoming;
use crate::work_queue::{WorkQueue, Worker};

/// Enough for 16 frames to gather while another 16 are encoded.
const DEPTH: usize = 32;

pub struct QueuedFrame {
    frame: Frame,
    /// The properties as they were when the frame arrived.
    settings: Settings,
    /// Its copy to the GPU, once that has been started.
    incoming: Option<Incoming>,
}

struct Submitter(glib::WeakRef<encoder::H264Encoder>);

impl Worker for Submitter {
    type Item = QueuedFrame;

    fn prepare(&mut self, mut batch: Vec<QueuedFrame>) -> Vec<QueuedFrame> {
        if let Some(element) = self.0.upgrade()
            && let Some(session) = &*element.imp().session.lock()
        {
            for (queued, ahead) in batch.iter_mut().zip(0..) {
                queued.incoming = session.prefetch(&queued.frame.buffer, ahead);
            }
        }
        batch
    }

    fn process(&mut self, queued: QueuedFrame) -> Flow {
        let element = self.0.upgrade().ok_or(gst::FlowError::Flushing)?;
        let imp = element.imp();
        let QueuedFrame {
            frame,
            settings,
            incoming,
        } = queued;
        imp.flow(imp.with_session(|session, _| session.encode(frame, incoming, &settings)))
    }

    /// The element releases and logs such frames when it learns of the refusal.
    fn discard(&mut self, _queued: QueuedFrame, _reason: gst::FlowError) {}
}

impl H264Encoder {
    /// Sleeps while the queue is full. The flow is that of earlier frames.
    pub(super) fn queue_input(&self, frame: Frame) -> Flow {
        let element = self.obj();
        let start =
            || WorkQueue::new(element.upcast_ref(), "in", Submitter(element.downgrade())).into();
        let queue = Arc::clone(self.input_queue.lock().get_or_insert_with(start));
        let queued = QueuedFrame {
            frame,
            settings: self.settings().clone(),
            incoming: None,
        };
        self.unlocked(move || queue.send_bounded(queued, DEPTH))
    }

    /// Calls `wait` on the queue, if there is one, with the stream lock released.
    pub(super) fn with_input_queue<T>(
        &self,
        wait: impl FnOnce(&WorkQueue<QueuedFrame>) -> T,
    ) -> Option<T> {
        let queue = self.input_queue.lock().clone()?;
        Some(self.unlocked(move || wait(&queue)))
    }

    /// Discards the queued frames, and forgets any failure.
    pub(super) fn stop_input_queue(&self) {
        let queue = self.input_queue.lock().take();
        self.unlocked(|| drop(queue));
    }
}
