//! Checks everything that reaches the sink, whatever is being done to the pipeline.

use std::sync::{Arc, Mutex};

use gst::prelude::*;
use gst_video::{VideoFrameRef, VideoInfo};

/// How many frames after a flush are kept for comparison.
pub const KEPT: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    stream_time: Option<gst::ClockTime>,
    /// An encoder's output depends on its history, so only raw frames have one.
    pixels: Option<md5::Digest>,
}

#[derive(Default)]
pub struct Received {
    pub frames: u64,
    pub ended: bool,
    /// The first frames since the last flush or start.
    pub first: Vec<Frame>,
    pub faults: Vec<String>,
    /// The latest timestamp in this segment.
    last: Option<gst::ClockTime>,
}

pub fn watch(sink: &gst::Element) -> Arc<Mutex<Received>> {
    use gst::PadProbeType as Type;
    let received = Arc::new(Mutex::new(Received::default()));
    let shared = received.clone();
    let mask = Type::BUFFER | Type::EVENT_DOWNSTREAM | Type::EVENT_FLUSH;
    sink.sink_pads()[0].add_probe(mask, move |pad, info| {
        let mut received = shared.lock().unwrap();
        if let Some(Err(fault)) = info.buffer().map(|buffer| received.frame(pad, buffer)) {
            received.faults.push(fault);
        }
        match info.event().map(|event| event.type_()) {
            Some(gst::EventType::FlushStop) => received.restart(),
            Some(gst::EventType::Segment) => received.last = None,
            Some(gst::EventType::Eos) => received.ended = true,
            _ => {}
        }
        gst::PadProbeReturn::Ok
    });
    received
}

impl Received {
    pub fn restart(&mut self) {
        self.first.clear();
        (self.ended, self.last) = (false, None);
    }

    fn frame(&mut self, pad: &gst::Pad, buffer: &gst::BufferRef) -> Result<(), String> {
        self.frames += 1;
        let (caps, segment) = (
            pad.current_caps(),
            pad.sticky_event::<gst::event::Segment>(0),
        );
        if pad.pad_flags().contains(gst::PadFlags::FLUSHING) {
            return Ok(());
        }
        let (caps, segment) = caps.zip(segment).ok_or("a frame before caps or segment")?;
        let segment = segment.segment().downcast_ref::<gst::ClockTime>().unwrap();
        let raw = caps.structure(0).unwrap().name() == "video/x-raw";
        let pts = buffer.pts().ok_or("a frame without a timestamp")?;
        let last = self.last.replace(pts);
        if segment
            .clip(pts, pts + buffer.duration().unwrap_or_default())
            .is_none()
        {
            return Err(format!("a frame at {pts} in {segment:?}"));
        }
        if raw && last >= Some(pts) {
            return Err(format!("{buffer:?} follows a frame at {last:?}"));
        }
        if !raw && self.first.is_empty() && buffer.flags().contains(gst::BufferFlags::DELTA_UNIT) {
            return Err("the stream does not begin with a key frame".into());
        }
        let pixels = raw.then(|| digest(buffer, &caps)).transpose()?;
        if self.first.len() < KEPT {
            self.first.push(Frame {
                stream_time: segment.to_stream_time(pts),
                pixels,
            });
        }
        Ok(())
    }
}

/// Of the picture without its padding.
fn digest(buffer: &gst::BufferRef, caps: &gst::Caps) -> Result<md5::Digest, String> {
    let misfit = |error| format!("{buffer:?} is no frame of {caps}: {error}");
    let info = VideoInfo::from_caps(caps).unwrap();
    let mut packed = gst::Buffer::from_mut_slice(vec![0; info.size()]);
    let frame = VideoFrameRef::from_buffer_ref_readable(buffer, &info).map_err(misfit)?;
    let copy = VideoFrameRef::from_buffer_ref_writable(packed.make_mut(), &info);
    frame.copy(&mut copy.unwrap()).map_err(misfit)?;
    Ok(md5::compute(packed.map_readable().unwrap()))
}
