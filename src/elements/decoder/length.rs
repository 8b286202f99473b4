//! Estimates how many frames a segment has, which tells whether more engines are worth opening.

use gst::prelude::*;
use gst_video::VideoDecoder;
use gst_video::prelude::*;

use super::format::Format;

/// Parsers refine their estimate of a file's duration, so upstream is asked again this often.
const FRAMES_BETWEEN_QUERIES: u64 = 16;

#[derive(Default)]
pub struct LengthEstimate {
    frames: u64,
    bytes: u64,
    estimate: Option<u64>,
}

impl LengthEstimate {
    /// Counts a frame of `bytes`. Gives `None` if upstream does not know where the stream ends.
    pub fn update(&mut self, element: &VideoDecoder, format: &Format, bytes: usize) -> Option<u64> {
        self.frames += 1;
        self.bytes += bytes as u64;
        if self.frames.is_multiple_of(FRAMES_BETWEEN_QUERIES) {
            self.estimate = by_time(element, format).or_else(|| self.by_size(element));
        }
        self.estimate.map(|frames| frames.max(self.frames))
    }

    fn by_size(&self, element: &VideoDecoder) -> Option<u64> {
        let size: gst::format::Bytes = element.sink_pad().peer_query_duration()?;
        (*size).mul_div_floor(self.frames, self.bytes.max(1))
    }
}

fn by_time(element: &VideoDecoder, format: &Format) -> Option<u64> {
    let segment = element.input_segment().downcast::<gst::ClockTime>().ok()?;
    let span = segment
        .stop()
        .opt_saturating_sub(segment.start())
        .or_else(|| {
            let duration: gst::ClockTime = element.sink_pad().peer_query_duration()?;
            duration.checked_sub(segment.time()?)
        })?;
    span.nseconds().checked_div(format.duration(1).nseconds())
}
