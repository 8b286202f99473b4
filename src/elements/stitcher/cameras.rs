//! The frame that each camera shows now, and the bus messages about cameras that come and go.

use std::collections::BTreeMap;

use gst::ClockTime;
use gst_base::prelude::*;
use gst_video::prelude::*;
use gst_video::subclass::AggregateFramesToken;
use gst_video::{VideoBufferFlags, VideoInfo};

use super::nearest_frame::{Choice, NearestFrame};
use super::pad::{CameraPad, Offered, StreamInfo};
use super::properties::Span;
use crate::memory::shape;
use crate::stitch::render::inputs::{CameraFrame, Fields};

/// A live camera is reported if its frames have come over `LATE_MARGIN` after their time for `LATE_SPELL`.
const LATE_MARGIN: ClockTime = ClockTime::from_mseconds(200);
const LATE_SPELL: ClockTime = ClockTime::SECOND;

/// The output frame that inputs are being gathered for.
#[derive(Clone, Copy)]
pub struct OutputTime {
    pub running_time: ClockTime,
    pub duration: ClockTime,
    pub live: bool,
    /// How many frames have been stitched. Skipped ones do not count.
    pub stitched: u64,
    /// The stitcher is behind the clock, or has just skipped a frame to catch up.
    pub lags: bool,
    /// How long a camera's last frame stays after it should have been replaced. `None` is for ever.
    pub hold: Option<ClockTime>,
    pub span: Span,
}

#[derive(Default)]
pub struct CameraStates {
    cameras: BTreeMap<usize, CameraState>,
    started: bool,
    /// Every camera has had a frame at some time.
    was_complete: bool,
}

#[derive(Default)]
struct CameraState {
    frame: Option<CameraFrame>,
    /// What the pad knew of `frame`.
    offered: Offered,
    /// When its second field is to be shown, if it has one.
    second_field: Option<ClockTime>,
    /// When the next frame was expected.
    due: Option<ClockTime>,
    /// Where the newest frame to arrive ends, and `OutputTime::stitched` when that was first seen.
    arrival: (Option<ClockTime>, u64),
    presence: Presence,
    nearest: NearestFrame,
    /// `None` unless the newest frame came late.
    late: Option<Lateness>,
    is_reported_late: bool,
}

/// Frames in a row that have come late.
#[derive(Clone, Copy)]
struct Lateness {
    /// When the first of them came, and when the last.
    first: ClockTime,
    last: ClockTime,
    /// How late the last was.
    delay: ClockTime,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    #[default]
    Awaited,
    Showing,
    Lost,
}

impl CameraStates {
    /// Takes each pad's current frame, and gives a `videostitcher-camera` structure for each change.
    pub fn update(
        &mut self,
        pads: &[CameraPad],
        token: &AggregateFramesToken,
        now: OutputTime,
    ) -> Vec<gst::Structure> {
        let is_gone =
            |number: &usize, _: &mut CameraState| pads.iter().all(|pad| pad.number() != *number);
        let mut changes: Vec<_> = self
            .cameras
            .extract_if(.., is_gone)
            .map(|(number, _)| (number, "removed"))
            .collect();
        for pad in pads {
            let change = self
                .cameras
                .entry(pad.number())
                .or_default()
                .update(pad, token, now);
            changes.extend(change.map(|change| (pad.number(), change)));
        }
        if !std::mem::replace(&mut self.started, true) {
            changes.retain(|&(_, change)| match change {
                "ended" => now.span == Span::Shared,
                _ => now.live && change == "stalled",
            });
        }
        self.was_complete |= self.cameras.values().all(|it| it.frame.is_some());
        let messages = |(number, change): (usize, &str)| {
            gst::Structure::builder("videostitcher-camera")
                .field("pad", format!("sink_{number}"))
                .field("change", change)
                .field("running-time", now.running_time)
                .build()
        };
        changes.into_iter().map(messages).collect()
    }

    /// The number and the delay of each live camera whose frames keep coming too late to be matched with those of
    /// the others. A camera is given once.
    pub fn take_late(&mut self) -> Vec<(usize, ClockTime)> {
        let has_others = self.cameras.len() > 1;
        let late = |(&number, camera): (&usize, &mut CameraState)| {
            let Lateness { first, last, delay } = camera.late?;
            let is_lasting = has_others && last >= first + LATE_SPELL;
            (is_lasting && !std::mem::replace(&mut camera.is_reported_late, true))
                .then_some((number, delay))
        };
        self.cameras.iter_mut().filter_map(late).collect()
    }

    /// Counts the wait for these cameras from running time 0, and not from the first output frame.
    pub fn await_since_start(&mut self, pads: &[CameraPad]) {
        for pad in pads {
            self.cameras.entry(pad.number()).or_default().due = Some(ClockTime::ZERO);
        }
    }

    /// Forgets the frames of cameras that begin a new segment.
    pub fn restart(&mut self, numbers: impl Iterator<Item = usize>) {
        numbers.for_each(|number| drop(self.cameras.remove(&number)));
        self.started = false;
    }

    /// Whether the output has frames from now on.
    pub fn has_begun(&self, now: OutputTime) -> bool {
        now.span == Span::Longest || self.was_complete
    }

    /// Whether the output ends before this frame.
    pub fn is_over(&self, pads: &[CameraPad], now: OutputTime) -> bool {
        let has_ended = |pad: &CameraPad| {
            let camera = self.cameras.get(&pad.number());
            pad.is_eos() && camera.is_some_and(|it| it.presence == Presence::Lost)
        };
        let is_cut = now.span == Span::Shared && pads.iter().any(has_ended);
        // Rounded timestamps leave a sliver of the last frame, for which the base class asks for one more.
        is_cut || !pads.is_empty() && pads.iter().all(|pad| pad.is_eos()) && self.have_expired(now)
    }

    /// Whether the last frame of every camera has been shown for its whole duration.
    fn have_expired(&self, now: OutputTime) -> bool {
        let has_expired = |camera: &CameraState| {
            !camera.nearest.is_waiting()
                && (camera.due).is_some_and(|due| due < now.running_time + now.duration / 2)
        };
        self.cameras.values().all(has_expired)
    }

    /// The frames to stitch, with the numbers of their pads and their streams.
    pub fn frames(&self) -> Vec<(usize, CameraFrame, StreamInfo)> {
        let showing = self
            .cameras
            .iter()
            .filter(|(_, camera)| camera.presence == Presence::Showing);
        showing
            .filter_map(|(&number, camera)| {
                Some((number, camera.frame.clone()?, camera.offered.stream.clone()))
            })
            .collect()
    }
}

impl CameraState {
    fn update(
        &mut self,
        pad: &CameraPad,
        token: &AggregateFramesToken,
        now: OutputTime,
    ) -> Option<&'static str> {
        let newest = pad.timeline().newest;
        if newest != self.arrival.0 {
            self.note_arrival(newest, now);
        }
        let buffer = pad.current_buffer(token);
        let choice = Choice {
            offered: pad.take_current(buffer.as_ref()),
            info: pad.video_info(),
            buffer,
        };
        let Choice {
            buffer: current,
            info,
            offered,
        } = self.nearest.choose(choice, now)?;
        let is_new = |buffer: &gst::Buffer| {
            buffer.size() > 0
                && self
                    .frame
                    .as_ref()
                    .is_none_or(|known| known.buffer.as_ptr() != buffer.as_ptr())
        };
        if let Some((buffer, info)) = current.clone().filter(is_new).zip(info) {
            let offered = offered.unwrap_or_else(|| self.offered.clone());
            let fields = self.fields(&buffer, &info, &offered);
            self.offered = offered;
            return self.show(
                CameraFrame {
                    buffer,
                    info,
                    fields,
                },
                now,
            );
        }
        // The same buffer may be pushed twice.
        if let Some(offered) = offered {
            self.offered = offered;
        }
        if let Some(fields) = self.frame.as_mut().and_then(|frame| frame.fields.as_mut())
            && (self.second_field).is_some_and(|due| due <= now.running_time + now.duration / 2)
        {
            fields.shown = fields.first.other();
        }
        // In a file, a frame with no duration lasts until the next one.
        let lasting = current
            .is_some_and(|buffer| buffer.size() > 0 && buffer.duration().is_none())
            && !now.live;
        if lasting || (pad.is_eos() && pad.is_repeat_after_eos() && self.frame.is_some()) {
            self.due = None;
            return None;
        }
        let due = *self.due.get_or_insert(now.running_time);
        // A file's last frame is not held into the next file, though it may have been taken up to one output
        // frame early. A live camera that starts again is still the same camera.
        let is_over =
            !now.live && self.frame.is_some() && self.offered.stream.start != pad.stream().start;
        let mut hold = match pad.max_last_buffer_repeat() {
            _ if now.span == Span::Shared && pad.is_eos() => Some(ClockTime::ZERO),
            // A recording may have no frames for a while, and a player would go on showing the last.
            u64::MAX if !now.live && !is_over && !pad.is_eos() && self.frame.is_some() => None,
            u64::MAX => now.hold,
            own => Some(ClockTime::from_nseconds(own)),
        };
        if is_over {
            hold = Some(hold.map_or(now.duration, |hold| hold.min(now.duration)));
        }
        // A stitcher that lags skips frames faster than a camera can hand over those that have piled up.
        let is_held_up =
            now.lags && !pad.is_eos() && newest.is_some() && now.stitched <= self.arrival.1 + 2;
        // Half a frame absorbs the rounding of timestamps.
        if self.presence == Presence::Lost
            || is_held_up
            || now.running_time + now.duration / 2 < due.saturating_add(hold?)
        {
            return None;
        }
        self.presence = Presence::Lost;
        Some(if pad.is_eos() || is_over {
            "ended"
        } else {
            "stalled"
        })
    }

    /// Lateness is judged here and not when a frame is shown, because the base class drops some late frames.
    fn note_arrival(&mut self, end: Option<ClockTime>, now: OutputTime) {
        self.arrival = (end, now.stitched);
        let delay = end.and_then(|end| now.running_time.checked_sub(end));
        let is_late = |delay: &ClockTime| now.live && !now.lags && *delay > LATE_MARGIN;
        self.late = delay.filter(is_late).map(|delay| Lateness {
            first: self.late.map_or(now.running_time, |late| late.first),
            last: now.running_time,
            delay,
        });
    }

    /// How to deinterlace the frame that replaces the current one, if it is interlaced.
    fn fields(&self, buffer: &gst::Buffer, info: &VideoInfo, offered: &Offered) -> Option<Fields> {
        let first = offered.first_field?;
        let follows = self.presence == Presence::Showing
            && offered.number == self.offered.number + 1
            && offered.stream.start == self.offered.stream.start
            && !buffer.flags().contains(gst::BufferFlags::DISCONT);
        let previous = (self.frame.as_ref())
            .filter(|known| follows && shape(&known.info) == shape(info))
            .map(|known| known.buffer.clone());
        // Half of the rows of a buffer with one field hold nothing.
        let previous =
            previous.filter(|previous| has_two_fields(previous) && has_two_fields(buffer));
        Some(Fields {
            first,
            shown: first,
            previous,
        })
    }

    fn show(&mut self, frame: CameraFrame, now: OutputTime) -> Option<&'static str> {
        let size = |frame: &CameraFrame| (frame.info.width(), frame.info.height());
        let resized = self
            .frame
            .as_ref()
            .is_some_and(|known| size(known) != size(&frame));
        // Counted from when it is first used, so a camera whose frames all come late is still shown.
        let lasts = frame
            .buffer
            .duration()
            .unwrap_or_default()
            .max(now.duration);
        self.due = Some(now.running_time.saturating_add(lasts));
        self.second_field = (frame.buffer.duration().or(self.offered.stream.period))
            .filter(|_| has_two_fields(&frame.buffer))
            .map(|duration| now.running_time.saturating_add(duration / 2));
        self.frame = Some(frame);
        match std::mem::replace(&mut self.presence, Presence::Showing) {
            Presence::Showing => resized.then_some("resized"),
            Presence::Awaited | Presence::Lost => Some("joined"),
        }
    }
}

fn has_two_fields(buffer: &gst::Buffer) -> bool {
    !buffer.video_flags().contains(VideoBufferFlags::ONEFIELD)
}
