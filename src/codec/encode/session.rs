//! Drives whichever backend runs: changes of format and settings, back-pressure, drain and flush.

mod configure;

use gst::ClockTime;
use gst_video::prelude::*;
use gst_video::{
    VideoBufferFlags, VideoChromaSite, VideoFieldOrder, VideoInfo, VideoInterlaceMode,
};

use super::backend::{CAT, Capabilities, PendingPackets, Picture};
use super::choice::{Resources, Running};
use super::config::{Config, DownstreamCaps};
use super::frame_rate::FrameRateMeter;
use super::input::InputConverter;
use super::output::{PacketOutput, Sink, Submitted};
use super::sei;
use super::settings::{BackendChoice, CaptionMode, Settings};
use crate::codec::syntax::h264::levels::Level;
use crate::error::{Error, Flow, Result, ends_stream, error};
use crate::fallback::Choice;
use crate::memory::{Contexts, Importer, Incoming, MemoryKind};
use crate::trace::Stage;

/// What the element is to tell the application, once it holds no lock.
pub enum Notice {
    Backend {
        choice: Choice<BackendChoice>,
        /// Whether the GPU has an NVENC engine, so that any other backend is worth a warning.
        has_nvenc: bool,
    },
    /// Properties that were set and have no effect on the backend.
    Ignored(BackendChoice, Vec<&'static str>),
    /// A property whose new value is not used, and why.
    Refused(String, Error),
    /// The rates are lower than their properties, to stay within this level.
    RateLimited(Level),
    /// Frames of the first caps are converted to the second, for the sake of a recording.
    Fitted(gst::Caps, gst::Caps),
    Latency {
        min: ClockTime,
        max: ClockTime,
    },
}

/// What a new SPS or PPS in the middle of the stream does downstream, from the best case to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consumer {
    /// It follows them.
    Follows,
    /// It may be a recorder, but may also want pictures of a new size.
    Unknown,
    /// A muxer has stored the first ones, and would stop or write a damaged file.
    Recorder,
}

pub struct Frame {
    /// Comes back in [`super::output::Coded::id`].
    pub id: u32,
    pub buffer: gst::Buffer,
    pub pts: Option<ClockTime>,
    /// What rate control measures time by.
    pub running_time: Option<ClockTime>,
    pub force_idr: bool,
}

/// What has been negotiated on the two pads.
#[derive(Clone)]
pub struct Format {
    pub info: VideoInfo,
    pub caps: gst::Caps,
    /// The caps that the source pad may have.
    pub allowed: gst::Caps,
}

impl Format {
    /// Subsampled chroma whose siting neither the caps nor GStreamer's defaults give is left-sited, as in
    /// H.264 itself.
    pub fn new(mut caps: gst::Caps, allowed: gst::Caps) -> Result<Self> {
        let parse = |caps: &gst::Caps| {
            VideoInfo::from_caps(caps)
                .map_err(|cause| error!(Unsupported, "cannot encode {caps}: {cause}"))
        };
        let usual = parse(&caps)?;
        if let Some(fields) = caps.make_mut().structure_mut(0).filter(|_| usual.is_yuv()) {
            // Without a colorimetry, GStreamer would replace the stated siting by its default too.
            if fields.has_field("chroma-site") && !fields.has_field("colorimetry") {
                fields.set("colorimetry", usual.colorimetry().to_string());
            } else if usual.chroma_site().is_empty() {
                fields.set("chroma-site", "mpeg2");
            }
        }
        Ok(Self {
            info: parse(&caps)?,
            caps,
            allowed,
        })
    }
}

struct OpenEncoder {
    choice: Choice<BackendChoice>,
    running: Running,
    config: Config,
    capabilities: Capabilities,
    input_converter: InputConverter,
    /// The backend has been drained, and must restart before the next picture.
    finished: bool,
    meter: FrameRateMeter,
    /// What the backend was last told. In `config` it is always `None`.
    measured_frame_rate: Option<(u32, u32)>,
}

impl OpenEncoder {
    /// Has the backend budget the next picture for the time that it really lasts.
    fn follow_time(&mut self, running_time: Option<ClockTime>) -> Result<()> {
        if !self.config.has_bitrate() {
            return Ok(());
        }
        let measured = self.meter.measure(running_time);
        if std::mem::replace(&mut self.measured_frame_rate, measured) != measured {
            let config = self.config.with_measured_frame_rate(measured);
            if !self.running.set_rate(&config)? {
                gst::warning!(CAT, "The encoder refuses the frame rate {measured:?}");
            }
        }
        Ok(())
    }
}

pub struct Session {
    // Dropped first, since it waits for packets of the encoder.
    output: PacketOutput,
    open: Option<OpenEncoder>,
    importer: Importer,
    resources: Resources,
    format: Option<(Format, DownstreamCaps)>,
    /// The frames that arrive, where a recording keeps the stream at an earlier format.
    fitted_input: Option<Format>,
    consumer: Box<dyn Fn() -> Consumer + Send>,
    /// The properties as they were last seen.
    requested: Settings,
    /// Those in force: the same, but for refused changes.
    settings: Settings,
    /// The level of the stream. `None` until a picture of the current format has been submitted.
    level: Option<Level>,
    /// Where the chroma samples of the stream lie. Input with another siting is resampled.
    chroma_site: VideoChromaSite,
    /// The level that was last reported to lower the rates.
    limiting_level: Option<Level>,
    next_number: u64,
    backend: Option<BackendChoice>,
    warned: Vec<&'static str>,
    notices: Vec<Notice>,
}

impl Session {
    pub fn new(
        element: &gst::Element,
        resources: Resources,
        importer: Importer,
        sink: Sink,
        consumer: impl Fn() -> Consumer + Send + 'static,
    ) -> Self {
        Self {
            output: PacketOutput::new(element, sink, resources.metrics.clone()),
            open: None,
            importer,
            resources,
            format: None,
            fitted_input: None,
            consumer: Box::new(consumer),
            requested: Settings::default(),
            settings: Settings::default(),
            level: None,
            chroma_site: VideoChromaSite::MPEG2,
            limiting_level: None,
            next_number: 0,
            backend: None,
            warned: Vec::new(),
            notices: Vec::new(),
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Whether pictures are decoded out of order, so that the first DTS precedes the first PTS.
    pub fn reorders(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.capabilities.reorder > 0)
    }

    /// Answers upstream's allocation query.
    pub fn propose_allocation(
        &self,
        contexts: &Contexts,
        query: &mut gst::query::Allocation,
    ) -> Result<()> {
        let held = self.open.as_ref().map_or(0, |open| {
            open.capabilities.delay + open.capabilities.depth as u32
        });
        self.importer.propose_allocation(contexts, query, held)
    }

    /// Starts copying a frame to the GPU, where `ahead` others will be encoded before it. If that fails,
    /// [`Session::encode`] tries again and reports it, after the earlier frames are coded.
    pub fn prefetch(&self, buffer: &gst::Buffer, ahead: u64) -> Option<Incoming> {
        let number = self.next_number + ahead;
        let (open, (format, _)) = self.open.as_ref().zip(self.format.as_ref())?;
        let format = self.fitted_input.as_ref().unwrap_or(format);
        match open.running {
            Running::Device(_) => self.importer.fetch(buffer, &format.info, number).ok(),
            Running::Host(_) => None,
        }
    }

    /// Sleeps while the encoder is full. The flow is downstream's answer to earlier frames. If that ends the
    /// stream, this frame and all others in the encoder are discarded, and the next one is an IDR.
    pub fn encode(
        &mut self,
        frame: Frame,
        incoming: Option<Incoming>,
        settings: &Settings,
    ) -> Result<Flow> {
        let depth = self.open.as_ref().map_or(1, |open| open.capabilities.depth);
        let span = self.resources.metrics.span(Stage::Wait, self.next_number);
        self.output.queue.wait_below(depth);
        drop(span);
        let flow = self.output.queue.take_flow();
        if ends_stream(flow) {
            self.flush();
            return Ok(flow);
        }
        if self.open.as_ref().is_none_or(|open| open.finished) {
            self.resume()?;
        }
        if *settings != self.requested {
            self.follow(settings)?;
        }
        let packets = self.submit(frame, incoming)?;
        self.output.send(packets);
        Ok(flow)
    }

    /// Delivers every frame. The next one starts a new stream.
    pub fn drain(&mut self) -> Result<Flow> {
        self.finish()?;
        Ok(self.output.queue.take_flow())
    }

    /// Discards every frame. The next one starts a new stream.
    pub fn flush(&mut self) {
        self.output.queue.start_flush();
        // After a failure the next frame opens another encoder.
        let _ = self.finish();
        let _ = self.output.queue.take_flow();
    }

    /// Delivers the finished frames ahead of a new segment or stream. If downstream has refused the old one,
    /// it flushes, and gives the refusal.
    ///
    /// A stream that `is_new` starts with an IDR and fresh rate control. Before a segment that is, frames that
    /// are held for B-frames or lookahead are coded now, and the next is an IDR. They would otherwise go out
    /// after the new segment, and be timed by that.
    pub fn drain_before(
        &mut self,
        event: gst::EventType,
        is_new: bool,
    ) -> Result<Option<gst::FlowError>> {
        let holds_frames = |open: &OpenEncoder| open.capabilities.delay > 0;
        let is_stream = event == gst::EventType::StreamStart;
        if is_new && (is_stream || self.open.as_ref().is_some_and(holds_frames)) {
            self.finish()?;
        }
        let refusal = self.output.queue.drain_before(event);
        Ok(refusal
            .filter(|&refusal| ends_stream(Err(refusal)))
            .inspect(|_| self.flush()))
    }

    fn finish(&mut self) -> Result<()> {
        let unfinished = self.open.as_mut().filter(|open| !open.finished);
        let packets = unfinished.map_or(Ok(PendingPackets::new()), |open| {
            open.finished = true;
            open.running.finish()
        });
        let result = packets.map(|packets| self.output.send(packets));
        self.output.queue.drain();
        // It may still hold pictures, which must not come out in a later stream.
        result.inspect_err(|_| self.open = None)
    }

    fn submit(&mut self, frame: Frame, incoming: Option<Incoming>) -> Result<PendingPackets> {
        let (open, (format, _)) = self
            .open
            .as_mut()
            .zip(self.format.as_ref())
            .ok_or_else(not_negotiated)?;
        let format = self.fitted_input.as_ref().unwrap_or(format);
        let Frame {
            id,
            buffer,
            pts,
            running_time,
            force_idr,
        } = frame;
        open.follow_time(running_time)?;
        let (number, metrics) = (self.next_number, &self.resources.metrics);
        let top_field_first = top_field_first(&format.info, &buffer);
        let wants_captions = self.settings.cc_insert != CaptionMode::Disabled;
        let sei = if wants_captions {
            sei::captions(&buffer)
        } else {
            Vec::new()
        };
        // Each NAL unit has a start code or a length before it.
        let caption_bytes = sei.iter().map(|unit| 4 + unit.len()).sum();
        let submitted = Submitted {
            id,
            pts,
            sei,
            top_field_first,
            latency_span: metrics.latency_span(number),
        };
        let picture = Picture {
            number,
            frame: &buffer,
            force_idr,
            top_field_first,
            caption_bytes,
        };
        let packets = match &mut open.running {
            Running::Device(encoder) => {
                let stream = &self.resources.gpu.as_ref().map_err(Clone::clone)?.stream;
                let fetch = || self.importer.fetch(&buffer, &format.info, number);
                let picture = picture.try_map(|_| incoming.map_or_else(fetch, Ok))?;
                let can_read = |frame: &_| encoder.can_read(frame, number);
                let is_cuda = MemoryKind::of_buffer(&buffer) == MemoryKind::Cuda;
                let pool = self.resources.application_pool.as_ref().filter(|_| is_cuda);
                let converter = &mut open.input_converter;
                let picture =
                    converter.on_device(&self.importer, picture, pool, stream, can_read)?;
                let _span = metrics.span(Stage::EncodeSubmit, number);
                encoder.submit(picture)
            }
            Running::Host(encoder) => {
                let picture = open.input_converter.on_host(&self.importer, picture)?;
                let _span = metrics.span(Stage::EncodeSubmit, number);
                encoder.submit(picture)
            }
        }?;
        self.output.expect(number, submitted);
        self.level = Some(open.config.level);
        self.next_number += 1;
        Ok(packets)
    }
}

impl Drop for Session {
    /// An encoder must give up the pictures that it holds before their memory is released.
    fn drop(&mut self) {
        self.flush();
    }
}

fn not_negotiated() -> Error {
    error!(Unsupported, "a frame arrived before its caps")
}

fn top_field_first(info: &VideoInfo, buffer: &gst::BufferRef) -> Option<bool> {
    let flags = buffer.video_flags();
    let interlaced = match info.interlace_mode() {
        VideoInterlaceMode::Progressive => false,
        VideoInterlaceMode::Mixed => flags.contains(VideoBufferFlags::INTERLACED),
        _ => true,
    };
    interlaced.then(|| {
        info.field_order() == VideoFieldOrder::TopFieldFirst
            || flags.contains(VideoBufferFlags::TFF)
    })
}
