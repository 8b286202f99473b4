//! Passes SEGMENT_DONE on without making upstream wait for the frames ahead of it.
//!
//! An application loops a clip by answering the demuxer's SEGMENT_DONE message with a non-flushing seek.
//! That seek needs the demuxer's streaming thread, which is then sending the event of the same name. If
//! the event waited for our queued frames, the seek would wait until they have been shown, and in a
//! paused pipeline for ever. So a thread of its own takes the event, and whatever follows waits for that.

use std::sync::Arc;
use std::thread::JoinHandle;

use gst::prelude::*;
use parking_lot::Mutex;

use crate::trace;

#[derive(Default, Clone)]
pub struct SegmentDone(Arc<Mutex<Option<JoinHandle<()>>>>);

impl SegmentDone {
    /// Runs `handle_event` on another thread. Nothing serialised enters `sink` until it has returned.
    pub fn defer(&self, sink: &gst::Pad, handle_event: impl FnOnce() + Send + 'static) {
        *self.0.lock() = Some(trace::spawn("segment-done", handle_event));
        let this = self.clone();
        let kinds = gst::PadProbeType::DATA_DOWNSTREAM
            | gst::PadProbeType::EVENT_FLUSH
            | gst::PadProbeType::QUERY_DOWNSTREAM;
        sink.add_probe(kinds, move |_, info| {
            let may_overtake = info.event().is_some_and(|event| !event.is_serialized())
                || info.query().is_some_and(|query| !query.is_serialized());
            if may_overtake {
                return gst::PadProbeReturn::Ok;
            }
            this.wait();
            gst::PadProbeReturn::Remove
        });
    }

    /// Waits until the event has gone downstream, or has been refused there.
    pub fn wait(&self) {
        let thread = self.0.lock().take();
        if let Some(thread) = thread {
            // The handlers of events catch their own panics.
            let _ = thread.join();
        }
    }
}
