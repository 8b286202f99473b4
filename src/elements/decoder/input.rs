//! The streaming thread's side: reads each buffer, decides whether to decode it, and submits it.

use std::sync::Arc;

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoCodecFrame, VideoDecoder};

use super::backend::{Chooser, upstream_is_live};
use super::format::{Format, InputState};
use super::frame_info::FrameInfo;
use super::gop_history::GopHistory;
use super::length::LengthEstimate;
use super::output::DecoderOutput;
use super::runner::{Flow, Runner, SharedCanceller};
use super::scan::ScanDetector;
use super::selection::Selection;
use super::submitter::Submitter;
use super::{CAT, metas, pace};
use crate::codec::decode::{Action, Hints, Unit};
use crate::codec::syntax::{
    Access, AccessUnit, Admission, Codec, NoPicture, PictureHeader, Reader, Structure,
    SyncPointGate,
};
use crate::error::{Result, error};
use crate::trace::{Metrics, Stage};

/// The ids of a stream and of its group.
pub type StreamIdentity = (String, Option<gst::GroupId>);

pub struct DecoderInput {
    stream: Stream,
    reader: Reader,
    gate: SyncPointGate,
    state: Option<InputState>,
    /// Follows `state` and the latest picture's sequence.
    format: Option<Arc<Format>>,
    new_state: bool,
    first_field: Option<u32>,
    length: LengthEstimate,
    /// Buffers came, and none of them has been a picture with its parameter sets.
    nothing_readable: bool,
    chooser: Chooser,
    history: GopHistory,
    /// The segment of the last frame that was admitted.
    segment: Option<u64>,
    submitter: Submitter,
    output: Arc<DecoderOutput>,
    canceller: SharedCanceller,
    metrics: Metrics,
}

/// What is known of the current stream, beyond its headers.
#[derive(Default)]
struct Stream {
    identity: Option<StreamIdentity>,
    /// A picture of it has been read.
    has_begun: bool,
    /// The last known frame rate.
    frame_rate: Option<gst::Fraction>,
    /// Whether upstream gives timestamps.
    timed: Option<bool>,
    /// Whether decoding is yet to start after a seek or a live join, where undecodable pictures are no fault.
    is_joining: Option<bool>,
    /// Whether the elements downstream are sure to keep up.
    is_fast: Option<bool>,
    scan: ScanDetector,
}

/// What is needed of a `VideoCodecFrame`. That holds the stream lock for as long as it lives, so it is not kept.
struct InputFrame {
    number: u32,
    buffer: gst::Buffer,
    late: bool,
}

impl DecoderInput {
    pub fn new(
        codec: Codec,
        chooser: Chooser,
        selection: Selection,
        output: Arc<DecoderOutput>,
        canceller: SharedCanceller,
        metrics: Metrics,
    ) -> Self {
        Self {
            stream: Stream::default(),
            reader: Reader::new(codec),
            gate: SyncPointGate::default(),
            state: None,
            format: None,
            new_state: false,
            first_field: None,
            length: LengthEstimate::default(),
            nothing_readable: false,
            chooser,
            history: GopHistory::default(),
            segment: None,
            submitter: Submitter::new(selection, Arc::clone(&output)),
            output,
            canceller,
            metrics,
        }
    }

    /// Takes new caps, and says whether each buffer will be one access unit.
    pub fn set_state(&mut self, state: &InputState) -> Result<bool> {
        let fields = state.caps().and_then(|caps| caps.structure(0));
        let text = |name: &str| fields?.get::<&str>(name).ok();
        let codec_data = state.codec_data().and_then(|data| data.map_readable().ok());
        let byte_stream =
            text("stream-format").map_or(codec_data.is_none(), |name| name == "byte-stream");
        self.reader.configure(byte_stream, codec_data.as_deref())?;
        self.state = Some(state.clone());
        self.new_state = true;
        let has_frames = self.reader.codec().nal().is_none();
        Ok(has_frames || !byte_stream || text("alignment") == Some("au"))
    }

    /// Forgets the stream before, which has been drained. Its caps hold until others come, since elements
    /// do not send equal caps again.
    pub fn begin_stream(&mut self, element: &VideoDecoder, identity: StreamIdentity) {
        let identity = Some(identity);
        if self.stream.identity == identity {
            return;
        }
        self.stream = Stream {
            identity,
            ..Stream::default()
        };
        self.reader = Reader::new(self.reader.codec());
        self.first_field = None;
        self.length = LengthEstimate::default();
        self.submitter.selection.begin_stream();
        self.output.reporter.begin_stream();
        if let Some(state) = self.state.take() {
            element.set_packetized(self.set_state(&state).unwrap_or(false));
        }
    }

    /// The input is a file's bytes, and any timestamp on them means nothing.
    pub fn note_untimed(&mut self) {
        self.stream.timed = Some(false);
    }

    pub fn handle(&mut self, element: &VideoDecoder, frame: VideoCodecFrame) -> Flow {
        let input = InputFrame {
            number: frame.system_frame_number(),
            buffer: frame.input_buffer_owned().ok_or(gst::FlowError::Error)?,
            late: element.max_decode_time(&frame) < 0,
        };
        drop(frame);
        let read = self.read(&input).map_err(|error| error.post(element))?;
        if read
            .as_ref()
            .is_err_and(|&why| why == NoPicture::Unreadable)
        {
            let reason = match self.reader.codec().nal() {
                Some(_) => {
                    "its header is damaged, its key frame is lost, or its parameter sets are missing"
                }
                None => "it is damaged, or its key frame is missing",
            };
            self.leave_out(element, input.number, reason);
        }
        let coded = read.ok();
        let unreadable = coded.is_none() && self.format.is_none();
        let is_first = !std::mem::replace(&mut self.nothing_readable, unreadable);
        if unreadable && is_first && !self.reader.has_parameter_sets() {
            // The stream was joined in the middle of a GOP. The next key frame brings the parameter sets.
            super::output::request_key_unit(element, input.number);
        }
        let Some(coded) = coded else {
            return self.keep_place(element, input.number);
        };
        if coded.header.is_joint && self.gate.has_entered() {
            self.output.reporter.joint(element, input.number);
            self.drain_to_go_on(element)?;
        }
        let is_timed = *(self.stream.timed).get_or_insert(input.buffer.pts().is_some());
        if !is_timed && self.submitter.selection.names_times() {
            return Err(error!(
                Settings,
                "wanted-times is set, but the stream has no timestamps. Put it in a container, or flag the \
                 other buffers as DECODE_ONLY"
            )
            .post(element));
        }
        let fields = self.stream.scan.fields(&coded.header);
        let format = self.follow(element, &coded)?;
        if metas::has_any(&coded)
            && let Some(mut frame) = element.frame(input.number as i32)
        {
            metas::attach(&mut frame, &coded, format.info.fps());
        }
        let Some(is_wanted) =
            self.admit(element, &input, &coded.header, Arc::clone(&format), fields)
        else {
            return self.keep_place(element, input.number);
        };
        let is_live = self.chooser.is_live();
        if !is_live {
            self.submitter.hints = self.hints(element, &input.buffer, &format);
        }
        let header = &coded.header;
        let (is_key, is_reference) = (header.access.is_key(), header.dependence.reference);
        // A live stream has no time to catch up later. The weaver needs both fields of a frame.
        let is_due = is_wanted || (is_live && is_reference) || header.field.is_some();
        let unit = Unit::new(input.number, Some(Arc::new(coded)));
        if self.reader.codec() == Codec::Vp9 && self.chooser.is_on_nvdec() {
            self.history.note(&unit, is_key);
        }
        let flow = self.submitter.push(element, unit, is_due, is_reference);
        self.note_engines(element);
        flow
    }

    /// For a frame that is not decoded.
    fn keep_place(&mut self, element: &VideoDecoder, frame: u32) -> Flow {
        (self.submitter).perform(element, [Action::Decode(Unit::skipped(frame))])
    }

    fn note_engines(&self, element: &VideoDecoder) {
        if let Some(runner) = &self.submitter.runner {
            self.chooser.note_engines(element, runner.engines());
        }
    }

    fn hints(&mut self, element: &VideoDecoder, buffer: &gst::Buffer, format: &Format) -> Hints {
        let selection = &self.submitter.selection;
        let is_eager = self.chooser.starts_on_all_engines();
        let length = (!is_eager)
            .then(|| self.length.update(element, format, buffer.size()))
            .flatten();
        let is_fast = || pace::is_known_to_be_fast(element.src_pad());
        Hints {
            length,
            is_fast: is_eager
                || selection.is_sparse()
                || *self.stream.is_fast.get_or_insert_with(is_fast),
        }
    }

    fn read(&mut self, input: &InputFrame) -> Result<Result<AccessUnit, NoPicture>> {
        let _span = self.metrics.span(Stage::Parse, input.number.into());
        let data = input
            .buffer
            .map_readable()
            .map_err(|_| error!(Corrupt, "Cannot read an input buffer"))?;
        let flags = input.buffer.flags();
        let mut unit = self
            .reader
            .read(&data, flags.contains(gst::BufferFlags::DISCONT));
        if let Ok(unit) = &mut unit {
            unit.header.incomplete |= flags.contains(gst::BufferFlags::CORRUPTED);
        }
        Ok(unit)
    }

    /// Reports a picture that cannot be decoded.
    fn leave_out(&mut self, element: &VideoDecoder, frame: u32, reason: &str) {
        match *(self.stream.is_joining).get_or_insert_with(|| upstream_is_live(element)) {
            true => self.output.reporter.dropped(element, frame, reason),
            false => self.output.reporter.lost(element, frame, reason),
        }
    }

    /// Keeps the format and the backend in step with the stream.
    fn follow(
        &mut self,
        element: &VideoDecoder,
        unit: &AccessUnit,
    ) -> Result<Arc<Format>, gst::FlowError> {
        let sequence = &unit.header.sequence;
        let is_new_stream = !std::mem::replace(&mut self.stream.has_begun, true);
        let interlaced = self.stream.scan.is_interlaced();
        let old = self.format.clone();
        if let Some(format) = old
            .as_ref()
            .filter(|_| !self.new_state && !is_new_stream)
            .filter(|old| old.sequence == *sequence && old.presentation == unit.presentation)
            .filter(|old| old.interlaced == interlaced)
        {
            return Ok(Arc::clone(format));
        }
        let post = |error: crate::error::Error| error.post(element);
        let format = Format::new(
            Arc::clone(sequence),
            unit.presentation,
            interlaced,
            self.state.clone(),
            self.stream.timed == Some(true),
            self.stream.frame_rate,
        );
        let format = Arc::new(format.map_err(post)?);
        self.prepare_backend(
            element,
            &unit.header,
            old.as_deref().filter(|_| !is_new_stream),
            &format,
        )?;
        // Without a parser, only the start of the next frame shows where one ends.
        let framing = u32::from(!element.is_packetized());
        let latency = format.duration(self.chooser.delay(sequence) + framing);
        if old.is_none() || element.latency().0 != latency {
            element.set_latency(latency, latency);
        }
        self.new_state = false;
        self.stream.frame_rate = Some(format.info.fps()).filter(|rate| rate.numer() > 0);
        self.format = Some(Arc::clone(&format));
        Ok(format)
    }

    /// Opens a backend for `format`, unless the one that has this stream's `old` format will do.
    fn prepare_backend(
        &mut self,
        element: &VideoDecoder,
        header: &PictureHeader,
        old: Option<&Format>,
        format: &Format,
    ) -> Flow {
        let layout = |format: &Format| {
            let sequence = &format.sequence;
            (
                sequence.coding,
                [
                    sequence.interlaced,
                    sequence.field_pictures,
                    sequence.scaled_references,
                ],
                sequence.reorder_delay(true) > 0,
                format.info.format(),
            )
        };
        let resizes_within_gop = header.sequence.scaled_references && !header.access.is_key();
        let software_goes_on = resizes_within_gop && old.is_some() && !self.chooser.is_on_nvdec();
        if software_goes_on || old.map(layout) == Some(layout(format)) {
            return Ok(());
        }
        let gop = Some(self.history.take()).filter(|gop| resizes_within_gop && !gop.is_empty());
        let gate = std::mem::take(&mut self.gate);
        self.drain_to_go_on(element)?;
        self.format = None;
        // A new stream starts with a new decoder, which gets this one's session if it can.
        let previous = (self.submitter.runner.take())
            .and_then(|runner| runner.into_decoder(element))
            .filter(|_| old.is_some());
        let decoder = (self.chooser.open(element, &header.sequence, previous))
            .map_err(|error| error.post(element))?;
        let (output, canceller) = (Arc::clone(&self.output), Arc::clone(&self.canceller));
        let (live, bytes) = (self.chooser.is_live(), format.info.size());
        self.submitter.runner = Some(Runner::new(decoder, live, bytes, output, canceller));
        let Some(gop) = gop else {
            return Ok(());
        };
        self.gate = gate;
        (self.submitter).perform(element, gop.into_iter().map(Action::DecodeBlind))
    }

    /// Gives `None` for a picture that is not to be decoded, and otherwise whether it is to go downstream. It
    /// tells the output side what to expect.
    fn admit(
        &mut self,
        element: &VideoDecoder,
        input: &InputFrame,
        header: &PictureHeader,
        format: Arc<Format>,
        fields: Option<VideoBufferFlags>,
    ) -> Option<bool> {
        let first_field = self
            .first_field
            .take()
            .filter(|_| header.structure == Structure::SecondField);
        let keys_only = element
            .input_segment()
            .flags()
            .contains(gst::SegmentFlags::TRICKMODE_KEY_UNITS);
        if keys_only && !header.access.is_key() && first_field.is_none() {
            gst::debug!(
                CAT,
                obj = element,
                "Dropping frame {}: the seek asked for key frames only",
                input.number
            );
            return None;
        }
        let corrupt = match self.gate.admit(header) {
            Admission::Refused { first } => {
                if first {
                    super::output::request_key_unit(element, input.number);
                }
                if header.structure != Structure::SecondField {
                    self.leave_out(element, input.number, "it comes before the first key frame");
                }
                return None;
            }
            Admission::Entry { corrupt } => {
                self.stream.is_joining = Some(false);
                let open = header.access == Access::Intra;
                self.output.begin(open.then_some(input.number));
                corrupt
            }
            Admission::Admitted { corrupt } => corrupt,
        };
        let is_frame = header.structure == Structure::Frame && header.field.is_none();
        let wanted = (self.submitter.selection).wants(element, &input.buffer, header, &format);
        let skipped =
            wanted && is_frame && !header.dependence.reference && input.late && element.is_qos();
        if let Some(first) = first_field {
            add_second_field(element, first, input.number);
            if corrupt {
                self.output.mark_corrupt(first);
            }
        } else if header.structure == Structure::FirstField {
            self.first_field = Some(input.number);
        }
        let segment = self.output.segment();
        let info = FrameInfo {
            wanted,
            begins_segment: self.segment.replace(segment) != Some(segment),
            duration: (header.timing.repeated_length()).map(|fields| format.duration(fields) / 2),
            fields,
            format,
            dependence: header.dependence,
            shown: header.shown && header.structure != Structure::SecondField,
            leading: header.leading,
            corrupt,
            late: skipped,
            segment,
            _latency_span: self.metrics.latency_span(input.number.into()),
        };
        self.output.expect(input.number, info);
        (!skipped).then_some(wanted)
    }

    pub fn settle(&mut self, element: &VideoDecoder) -> Flow {
        self.submitter.settle(element)
    }

    pub fn drain(&mut self, element: &VideoDecoder) -> Flow {
        self.gate = SyncPointGate::default();
        self.history.take();
        let flow = self.submitter.drain(element);
        self.note_engines(element);
        flow
    }

    /// Drains within a stream, whose next picture must be decoded also while downstream is unlinked.
    fn drain_to_go_on(&mut self, element: &VideoDecoder) -> Flow {
        match self.drain(element) {
            Err(gst::FlowError::NotLinked) => Ok(()),
            flow => flow,
        }
    }

    /// Drains at the end of the stream.
    pub fn finish(&mut self, element: &VideoDecoder) -> Flow {
        let (codec, selection) = (self.reader.codec(), &self.submitter.selection);
        if self.nothing_readable {
            let start = match codec.nal() {
                Some(_) => "picture that follows its parameter sets",
                None => "key frame that is whole, in 4:2:0, 4:2:2 or 4:4:4",
            };
            return Err(error!(
                Corrupt,
                "The stream has no {codec} {start}. If it is in a container or of another codec, use decodebin3"
            )
            .post(element));
        }
        if selection.is_sparse() && selection.names_times() && !selection.has_wanted_any() {
            return Err(error!(
                Settings,
                "No frame begins within a millisecond of any of the wanted-times. Give stream times in nanoseconds"
            )
            .post(element));
        }
        self.drain(element)
    }

    pub fn flush(&mut self, element: &VideoDecoder) {
        self.gate = SyncPointGate::default();
        self.reader.flush();
        self.history.take();
        self.stream.is_joining = Some(true);
        // A seek is often for one frame, so from then on the demand is measured.
        self.stream.is_fast = self.stream.is_fast.and(Some(false));
        self.first_field = None;
        self.length = LengthEstimate::default();
        self.submitter.flush(element);
        self.output.forget();
    }
}

/// A frame whose fields came in two buffers lasts as long as both, and has the captions of both.
fn add_second_field(element: &VideoDecoder, first: u32, second: u32) {
    if let Some((mut frame, second)) = element
        .frame(first as i32)
        .zip(element.frame(second as i32))
    {
        frame.set_duration(frame.duration().opt_add(second.duration()));
        metas::append_second_field(&mut frame, &second);
    }
}
