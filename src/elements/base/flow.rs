//! Flushes, late frames, and refusals that come too late to be returned upstream.

use gst::prelude::*;

use crate::error::Flow;
use crate::trace::{Counter, Metrics};

/// Whether the pad is in a flush, or shut down.
pub fn is_flushing(pad: &impl IsA<gst::Pad>) -> bool {
    pad.pad_flags().contains(gst::PadFlags::FLUSHING)
}

/// Deals with downstream's refusal of a stream's last frames, which no later buffer can take back to the
/// source. Refused caps are posted as an error. An unlinked pad is none, because a `tee` allows such a branch.
pub fn check_last_frames(element: &impl IsA<gst::Element>, flow: Flow) -> Flow {
    if let Err(refusal @ gst::FlowError::NotNegotiated) = flow {
        post_refusal(element, refusal);
    }
    flow
}

pub fn post_refusal(element: &impl IsA<gst::Element>, refusal: gst::FlowError) {
    gst::element_error!(
        element.as_ref(),
        gst::StreamError::Failed,
        ("The next element did not take the last frames: {refusal}. Link one that takes these caps")
    );
}

/// Call it from `post_message`. A QoS message is the only sign that a base class has dropped a frame.
pub fn count_qos_drop(message: &gst::Message, category: gst::DebugCategory, metrics: &Metrics) {
    if let (gst::MessageView::Qos(qos), Some(element)) = (message.view(), message.src()) {
        let (pts, jitter) = (qos.get().3.display(), qos.values().0);
        gst::debug!(
            category,
            obj = element,
            "Dropping the frame at {pts}: QoS, {jitter} ns late"
        );
        metrics.count(Counter::Dropped);
    }
}
