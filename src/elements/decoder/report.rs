//! Tells the application of pictures that are left out or wrong: in the log, the counters and on the bus.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gst::prelude::*;
use gst_video::VideoDecoder;

use super::CAT;
use crate::trace::{Counter, Metrics};

/// Each warning is given once for a stream, since a lossy link can bring a loss with every frame.
pub struct Reporter {
    warned_of_loss: AtomicBool,
    warned_of_damage: AtomicBool,
    metrics: Metrics,
}

impl Reporter {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            warned_of_loss: AtomicBool::new(false),
            warned_of_damage: AtomicBool::new(false),
            metrics,
        }
    }

    pub fn begin_stream(&self) {
        self.warned_of_loss.store(false, Relaxed);
        self.warned_of_damage.store(false, Relaxed);
    }

    /// A frame is left out, and the stream is not at fault.
    pub fn dropped(&self, element: &VideoDecoder, frame: u32, reason: impl Display) {
        gst::debug!(CAT, obj = element, "Dropping frame {frame}: {reason}");
        self.metrics.count(Counter::Dropped);
    }

    /// A picture is left out because it cannot be decoded.
    pub fn lost(&self, element: &VideoDecoder, frame: u32, reason: impl Display) {
        self.dropped(element, frame, &reason);
        self.metrics.count(Counter::Lost);
        // The damage that follows a loss needs no warning of its own.
        self.warned_of_damage.store(true, Relaxed);
        if !self.warned_of_loss.swap(true, Relaxed) {
            gst::element_warning!(
                element,
                gst::StreamError::Decode,
                ("A picture is left out, because the decoder refused it. The stream is probably \
                     damaged or spliced: check its source. The stats property counts such pictures as lost"),
                ["Frame {frame}: {reason}"]
            );
        }
    }

    /// Decoding starts afresh at a key frame, because frames are missing before it.
    pub fn joint(&self, element: &VideoDecoder, frame: u32) {
        gst::debug!(
            CAT,
            obj = element,
            "Starting afresh at frame {frame}: frame_num jumps"
        );
        if !self.warned_of_damage.swap(true, Relaxed) {
            gst::element_warning!(
                element,
                gst::StreamError::Decode,
                ("Frames are missing before a key frame, so the B-frames that need them are left out. \
                     The stream is damaged or was cut there: check its source"),
                ["Frame {frame}"]
            );
        }
    }

    /// A frame is flagged as corrupt.
    pub fn corrupt(&self, element: &VideoDecoder, frame: u32, reason: impl Display) {
        self.metrics.count(Counter::Corrupt);
        if !self.warned_of_damage.swap(true, Relaxed) {
            gst::element_warning!(
                element,
                gst::StreamError::Decode,
                ("Frames are flagged as corrupt, because a part of the stream is damaged or missing: \
                     check its source. Set discard-corrupted-frames=true to drop them"),
                ["Frame {frame}: {reason}"]
            );
        }
        // The base class drops it without a QoS message.
        if element.property("discard-corrupted-frames") {
            self.dropped(element, frame, "it is corrupt");
        }
    }
}
