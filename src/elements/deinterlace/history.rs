//! Holds each interlaced frame until the next has come, and then sends a frame for each of its fields.

use gst::prelude::*;
use gst_base::prelude::*;
use gst_video::VideoInfo;

use super::settings::Settings;
use super::{metadata, timing};
use crate::deinterlace::{Backend, Field, Input, Window};
use crate::elements::base::filter::{CAT, Filter, Io, Sequence};
use crate::error::{Flow, Result};
use crate::trace::Counter;

const OK: Flow = Ok(gst::FlowSuccess::Ok);

/// The work on a stream with one pair of caps and one set of properties.
pub struct History {
    settings: Settings,
    info: VideoInfo,
    /// Whether interlaced caps put the planes elsewhere than progressive ones, as they do at some heights.
    moves_planes: bool,
    only_field: Option<Field>,
    /// Opened for the first interlaced frame.
    backend: Option<Backend>,
    /// That of the frames here. Asking the element takes the stream lock, which `finish` must not wait for.
    segment: Option<gst::FormattedSegment<gst::ClockTime>>,
    previous: Option<Input>,
    /// The frame that waits for the next, with its earlier field.
    waiting: Option<(Input, Field)>,
    /// Whether the next frame that is sent follows a discontinuity.
    discont: bool,
}

impl Sequence for History {
    fn push(&mut self, buffer: gst::Buffer, filter: &Filter) -> Flow {
        let mut flow = OK;
        if buffer.flags().contains(gst::BufferFlags::DISCONT) {
            flow = self.finish(filter);
            self.discont = true;
        }
        self.segment = filter.segment().downcast().ok();
        let first = self.settings.first_field(&buffer, &self.info);
        let input = Input::from(buffer);
        let waited = self.waiting.take();
        if let Some((current, first)) = &waited {
            flow = self.send_fields(current, *first, Some(&input), filter);
        }
        if let Some(first) = first {
            self.previous = waited.map(|(frame, _)| frame).or(self.previous.take());
            self.waiting = Some((input, first));
            return flow;
        }
        let mut buffer = input.buffer.clone();
        // A frame that is held here is not writable downstream, so a run of progressive frames is not held.
        self.previous = waited.and(Some(input));
        if std::mem::take(&mut self.discont) && !buffer.flags().contains(gst::BufferFlags::DISCONT)
        {
            buffer.make_mut().set_flags(gst::BufferFlags::DISCONT);
        }
        if self.moves_planes {
            metadata::state_layout(&mut buffer, &self.info);
        }
        if let Err(reason) = flow {
            let pts = buffer.pts().display();
            gst::debug!(CAT, obj = filter, "Dropping the frame at {pts}: {reason:?}");
        }
        flow.and_then(|_| filter.forward(buffer))
    }

    fn finish(&mut self, filter: &Filter) -> Flow {
        let waiting = self.waiting.take();
        let send = |(current, first)| self.send_fields(&current, first, None, filter);
        let flow = waiting.map_or(OK, send);
        self.previous = None;
        flow
    }

    fn discard(&mut self, filter: &Filter) {
        if let Some((frame, _)) = self.waiting.take() {
            let pts = frame.buffer.pts().display();
            gst::debug!(CAT, obj = filter, "Dropping the frame at {pts}: Flushing");
        }
        self.previous = None;
    }
}

impl History {
    pub fn new(settings: Settings, input: VideoInfo, output: &VideoInfo) -> Self {
        Self {
            settings,
            only_field: settings.only_field(&input, output),
            moves_planes: input.offset() != output.offset(),
            info: input,
            backend: None,
            segment: None,
            previous: None,
            waiting: None,
            discont: false,
        }
    }

    /// Sends the frames that `current` gives. `earlier` is the field that was taken first.
    fn send_fields(
        &mut self,
        current: &Input,
        earlier: Field,
        next: Option<&Input>,
        filter: &Filter,
    ) -> Flow {
        let segment = self.segment.clone();
        let is_reverse = segment.as_ref().is_some_and(|segment| segment.rate() < 0.0);
        let previous = self.previous.as_ref();
        let mut around = [previous, next].map(|frame| frame.and_then(|it| it.buffer.pts()));
        let mut fields = [earlier, earlier.other()];
        if is_reverse {
            around.reverse();
            fields.reverse();
        }
        let stop = segment.as_ref().and_then(|segment| segment.stop());
        let field_duration = timing::field_duration(&current.buffer, &self.info, around, stop);
        let has_one_field = metadata::has_one_field(&current.buffer);
        let is_shown = |&field: &Field| {
            self.only_field.is_none_or(|only| only == field) && (field == earlier || !has_one_field)
        };
        let mut is_repeat = false;
        for field in fields.into_iter().filter(is_shown) {
            let index = self
                .only_field
                .is_none()
                .then_some(u32::from(field != earlier));
            let (delay, duration) = match index {
                Some(index) => (field_duration * u64::from(index), field_duration),
                None => (gst::ClockTime::ZERO, field_duration * 2),
            };
            let start = current.buffer.pts().opt_saturating_add(delay);
            let Some((pts, duration)) = clip(segment.as_ref(), start, duration) else {
                let start = start.display();
                gst::debug!(
                    CAT,
                    obj = filter,
                    "Dropping the field at {start}: outside the segment"
                );
                filter.metrics().count(Counter::Dropped);
                continue;
            };
            let mut stamped = filter.metadata_of(&current.buffer)?;
            let output = stamped.make_mut();
            metadata::make_progressive(output);
            metadata::adjust_time_code(output, index);
            if std::mem::replace(&mut is_repeat, true) {
                metadata::remove_unrepeatable(output);
            }
            if std::mem::take(&mut self.discont) {
                output.set_flags(gst::BufferFlags::DISCONT);
            }
            output.set_pts(pts);
            output.set_duration(duration);
            let window = Window {
                previous: previous.filter(|frame| can_help(frame, current)),
                current,
                next: next.filter(|frame| can_help(frame, current)),
                first: fields[0],
                field,
            };
            filter.send(&current.buffer, stamped, |io: &Io<'_>| {
                let backend = match &mut self.backend {
                    Some(backend) => backend,
                    closed => closed.insert(open_backend(filter)?),
                };
                backend.submit(window, &self.info, io.importer, io.exporter, io.frame)
            })?;
            if let (None, Some(input), Some(output)) = (next, current.buffer.pts(), pts) {
                filter.guessed_time(input, output);
            }
        }
        OK
    }
}

/// Whether `neighbour` may be read for `current`. Half the rows of a ONEFIELD frame hold no picture, and
/// damage must not spread to a frame that is not flagged for it.
fn can_help(neighbour: &Input, current: &Input) -> bool {
    let is_damaged = |frame: &Input| frame.buffer.flags().contains(gst::BufferFlags::CORRUPTED);
    !metadata::has_one_field(&neighbour.buffer)
        && !metadata::has_one_field(&current.buffer)
        && (!is_damaged(neighbour) || is_damaged(current))
}

/// The timestamp and duration of the part of a frame that lies in the segment, if any does.
fn clip(
    segment: Option<&gst::FormattedSegment<gst::ClockTime>>,
    start: Option<gst::ClockTime>,
    duration: gst::ClockTime,
) -> Option<(Option<gst::ClockTime>, gst::ClockTime)> {
    let Some((segment, start)) = segment.zip(start) else {
        return Some((start, duration));
    };
    let (start, end) = segment.clip(start, start.saturating_add(duration))?;
    Some((start, end.opt_saturating_sub(start).unwrap_or(duration)))
}

fn open_backend(filter: &Filter) -> Result<Backend> {
    let metrics = filter.metrics();
    filter.open_backend(
        |gpu| Backend::cuda(gpu, metrics),
        || Ok(Backend::Cpu(metrics.clone())),
    )
}
