//! Flushes, and refusals that come too late to be returned upstream.

use gst::prelude::*;

use crate::error::Flow;

/// Whether the pad is in a flush, or shut down.
pub fn flushes(pad: &impl IsA<gst::Pad>) -> bool {
    pad.pad_flags().contains(gst::PadFlags::FLUSHING)
}

/// Posts an error for the last frames of a stream. No later buffer can take their refusal back to the source.
pub fn report_refusal_at_eos(element: &impl IsA<gst::Element>, failure: gst::FlowError) {
    gst::element_error!(
        element.as_ref(),
        gst::StreamError::Failed,
        ("The next element did not take the last frames: {failure}. Link one that takes these caps")
    );
}

/// Passes on the result of a codec's drain at EOS, and posts an error if its caps were refused. Being
/// unlinked is no error here, because a `tee` allows such a branch.
pub fn end_codec_stream(element: &impl IsA<gst::Element>, flow: Flow) -> Flow {
    if let Err(failure @ gst::FlowError::NotNegotiated) = flow {
        report_refusal_at_eos(element, failure);
    }
    flow
}
