//! The streaming thread's side: reads each buffer, decides whether to decode it, and submits it.

use std::sync::Arc;

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoCodecFrame, VideoDecoder};

use super::CAT;
use super::backend::Chooser;
use super::format::{Format, InputState};
use super::length::LengthEstimate;
use super::output::{DecoderOutput, FrameInfo};
use super::runner::{Flow, Runner, SharedCanceller};
use crate::codec::decode::{Hints, Unit};
use crate::codec::syntax::{
    Access, AccessUnit, Admission, Codec, PictureHeader, Reader, Sequence, Structure, SyncPointGate,
};
use crate::error::{Result, error};
use crate::trace::{Counter, Metrics, Stage};

pub struct DecoderInput {
    reader: Reader,
    gate: SyncPointGate,
    state: Option<InputState>,
    /// Follows `state` and the latest picture's sequence.
    format: Option<Arc<Format>>,
    new_state: bool,
    /// The last known frame rate of this stream.
    frame_rate: Option<gst::Fraction>,
    first_field: Option<u32>,
    length: LengthEstimate,
    /// Buffers came, and none of them has been a picture with its parameter sets.
    nothing_readable: bool,
    chooser: Chooser,
    runner: Option<Runner>,
    output: Arc<DecoderOutput>,
    canceller: SharedCanceller,
    metrics: Metrics,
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
        output: Arc<DecoderOutput>,
        canceller: SharedCanceller,
        metrics: Metrics,
    ) -> Self {
        Self {
            reader: Reader::new(codec),
            gate: SyncPointGate::default(),
            state: None,
            format: None,
            new_state: false,
            frame_rate: None,
            first_field: None,
            length: LengthEstimate::default(),
            nothing_readable: false,
            chooser,
            runner: None,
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
        Ok(!byte_stream || text("alignment") == Some("au"))
    }

    pub fn begin_stream(&mut self) {
        self.frame_rate = None;
    }

    pub fn handle(&mut self, element: &VideoDecoder, frame: VideoCodecFrame) -> Flow {
        let input = InputFrame {
            number: frame.system_frame_number(),
            buffer: frame.input_buffer_owned().ok_or(gst::FlowError::Error)?,
            late: element.max_decode_time(&frame) < 0,
        };
        drop(frame);
        let mut coded = self.read(&input).map_err(|error| error.post(element))?;
        let unreadable = coded.is_none() && self.format.is_none();
        let is_first = !std::mem::replace(&mut self.nothing_readable, unreadable);
        if unreadable && is_first && !self.reader.has_parameter_sets() {
            // The stream was joined in the middle of a GOP. The next key frame brings the parameter sets.
            super::output::request_key_unit(element, input.number);
        }
        if coded.is_none() {
            let number = input.number;
            gst::debug!(
                CAT,
                obj = element,
                "Dropping frame {number}: it has no picture with known parameter sets"
            );
        }
        if let Some(unit) = &coded {
            let format = self.follow(element, &unit.header.sequence)?;
            if !self.admit(element, &input, &unit.header, format) {
                coded = None;
            }
        }
        let Some(runner) = &mut self.runner else {
            element
                .frame(input.number as i32)
                .into_iter()
                .for_each(|frame| element.release_frame(frame));
            return Ok(());
        };
        let file = self.format.as_ref().filter(|_| !self.chooser.is_live());
        let hints = file.map_or_else(Hints::default, |format| Hints {
            before_segment: is_before_segment(element, &input.buffer),
            length: self.length.update(element, format, input.buffer.size()),
        });
        let flow = runner.submit(
            element,
            Unit {
                frame: input.number,
                coded,
            },
            hints,
        );
        self.chooser.note_engines(element, runner.engines());
        flow
    }

    fn read(&mut self, input: &InputFrame) -> Result<Option<AccessUnit>> {
        let _span = self.metrics.span(Stage::Parse, input.number.into());
        let data = input
            .buffer
            .map_readable()
            .map_err(|_| error!(Corrupt, "Cannot read an input buffer"))?;
        let flags = input.buffer.flags();
        let mut unit = self
            .reader
            .read(&data, flags.contains(gst::BufferFlags::DISCONT));
        if let Some(unit) = &mut unit {
            unit.header.incomplete |= flags.contains(gst::BufferFlags::CORRUPTED);
        }
        Ok(unit)
    }

    /// Keeps the format and the backend in step with the stream.
    fn follow(
        &mut self,
        element: &VideoDecoder,
        sequence: &Arc<Sequence>,
    ) -> Result<Arc<Format>, gst::FlowError> {
        let old = self.format.clone();
        if let Some(format) = old
            .as_ref()
            .filter(|old| !self.new_state && old.sequence == *sequence)
        {
            return Ok(Arc::clone(format));
        }
        let post = |error: crate::error::Error| error.post(element);
        let format = Format::new(
            Arc::clone(sequence),
            self.state.clone(),
            element.is_packetized(),
            self.frame_rate,
        );
        let format = Arc::new(format.map_err(post)?);
        let layout = |format: &Format| {
            let Sequence {
                coding, interlaced, ..
            } = *format.sequence;
            (
                coding,
                interlaced,
                format.sequence.reorder_delay(true) > 0,
                format.info.format(),
            )
        };
        if old.as_deref().map(layout) != Some(layout(&format)) {
            match self.drain(element) {
                Err(gst::FlowError::NotLinked) => {}
                flow => flow?,
            }
            self.format = None;
            let previous = self
                .runner
                .take()
                .and_then(|runner| runner.into_decoder(element));
            let decoder = self
                .chooser
                .open(element, sequence, previous)
                .map_err(post)?;
            let (output, canceller) = (Arc::clone(&self.output), Arc::clone(&self.canceller));
            let live = self.chooser.is_live();
            self.runner = Some(Runner::new(
                decoder,
                live,
                format.info.size(),
                output,
                canceller,
            ));
        }
        // Without a parser, only the start of the next frame shows where one ends.
        let framing = u32::from(!element.is_packetized());
        let latency = format.duration(self.chooser.delay(sequence) + framing);
        if old.is_none() || element.latency().0 != latency {
            element.set_latency(latency, latency);
        }
        self.new_state = false;
        self.frame_rate = Some(format.info.fps()).filter(|rate| rate.numer() > 0);
        self.format = Some(Arc::clone(&format));
        Ok(format)
    }

    /// Says whether to decode a picture, and if so tells the output side what to expect.
    fn admit(
        &mut self,
        element: &VideoDecoder,
        input: &InputFrame,
        header: &PictureHeader,
        format: Arc<Format>,
    ) -> bool {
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
            return false;
        }
        let corrupt = match self.gate.admit(header) {
            Admission::Refused { first } => {
                if first {
                    super::output::request_key_unit(element, input.number);
                }
                gst::debug!(
                    CAT,
                    obj = element,
                    "Dropping frame {}: waiting for a key frame",
                    input.number
                );
                self.metrics.count(Counter::Dropped);
                return false;
            }
            Admission::Entry { corrupt } => {
                let open = header.access == Access::Intra;
                self.output.begin(open.then_some(input.number));
                corrupt
            }
            Admission::Admitted { corrupt } => corrupt,
        };
        let dispensable = !header.reference && header.structure == Structure::Frame;
        let skipped = dispensable && input.late && element.is_qos();
        if let Some(first) = first_field {
            add_duration(element, first, input.buffer.duration());
        } else if header.structure == Structure::FirstField {
            self.first_field = Some(input.number);
        }
        let info = FrameInfo {
            format,
            access: header.access,
            reference: header.reference,
            leading: header.leading,
            corrupt,
            late: skipped,
            segment: self.output.segment(),
            _latency_span: self.metrics.latency_span(input.number.into()),
        };
        self.output.expect(input.number, info);
        !skipped
    }

    pub fn settle(&mut self, element: &VideoDecoder) -> Flow {
        self.runner
            .as_mut()
            .map_or(Ok(()), |runner| runner.settle(element))
    }

    pub fn drain(&mut self, element: &VideoDecoder) -> Flow {
        self.gate = SyncPointGate::default();
        self.runner
            .as_mut()
            .map_or(Ok(()), |runner| runner.drain(element))
    }

    /// Drains at the end of the stream.
    pub fn finish(&mut self, element: &VideoDecoder) -> Flow {
        if self.nothing_readable {
            let codec = self.reader.codec();
            return Err(error!(
                Corrupt,
                "The stream has no {codec} picture that follows its parameter sets. If it is in a \
                 container or of another codec, use decodebin3"
            )
            .post(element));
        }
        self.drain(element)
    }

    pub fn flush(&mut self, element: &VideoDecoder) {
        self.gate = SyncPointGate::default();
        self.first_field = None;
        self.length = LengthEstimate::default();
        if let Some(runner) = &mut self.runner {
            runner.flush(element);
        }
        self.output.forget();
    }
}

fn is_before_segment(element: &VideoDecoder, buffer: &gst::Buffer) -> bool {
    let start = element
        .input_segment()
        .downcast::<gst::ClockTime>()
        .ok()
        .and_then(|segment| segment.start());
    buffer
        .pts()
        .zip(start)
        .is_some_and(|(pts, start)| pts < start)
}

/// A frame whose fields came in two buffers lasts as long as both.
fn add_duration(element: &VideoDecoder, number: u32, more: Option<gst::ClockTime>) {
    if let Some(mut frame) = element.frame(number as i32) {
        frame.set_duration(frame.duration().opt_add(more));
    }
}
