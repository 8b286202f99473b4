//! The seek that each camera gets when the output is asked to seek.

use gst::prelude::*;
use gst::{ClockTime, SeekFlags, SeekType};

use super::pad::CameraPad;
use super::topology;
use crate::elements::base::signed_time::{signed, time};

/// A camera is taken no nearer to its end than this, because a demuxer may refuse a seek that finds no frame.
const END_MARGIN: ClockTime = ClockTime::SECOND;

/// The values of a seek in time.
#[derive(Clone, Copy)]
pub struct TimeSeek {
    pub seqnum: gst::Seqnum,
    pub rate: f64,
    pub flags: SeekFlags,
    pub start: (SeekType, Option<ClockTime>),
    pub stop: (SeekType, Option<ClockTime>),
}

pub struct CameraSeek {
    pub pad: CameraPad,
    pub event: gst::Event,
    /// The part of the camera's `ts-offset` that the seek applies.
    pub offset: i64,
    /// The seek also moves another stream, such as the file's sound.
    pub is_shared: bool,
}

impl TimeSeek {
    /// `None` for a seek in another format, and for one that only changes the rate at once.
    pub fn of(seek: &gst::event::Seek) -> Option<Self> {
        let (rate, flags, start_type, start, stop_type, stop) = seek.get();
        let time = |value| Option::<ClockTime>::try_from(value).ok();
        Some(Self {
            seqnum: seek.seqnum(),
            rate,
            flags,
            start: (start_type, time(start)?),
            stop: (stop_type, time(stop)?),
        })
        .filter(|_| !flags.contains(SeekFlags::INSTANT_RATE_CHANGE))
    }

    /// Whether it goes on from wherever the stream is.
    pub fn keeps_position(&self) -> bool {
        let (kind, _) = if self.rate > 0.0 {
            self.start
        } else {
            self.stop
        };
        kind == SeekType::None
    }

    /// The seeks that take each camera to the frames between this one's start and stop.
    pub fn for_cameras(&self, pads: &[CameraPad]) -> Vec<CameraSeek> {
        let is_shared = |pad: &CameraPad| topology::shares_source(pad.upcast_ref());
        // The other streams of a source get the seek as it is, so the output counts time as that source does.
        let origin = pads
            .iter()
            .find(|pad| is_shared(pad))
            .map(CameraPad::origin);
        let seek = |pad| self.for_camera(pad, is_shared(pad), origin.unwrap_or_default());
        pads.iter().map(seek).collect()
    }

    /// A shared source is not moved by the camera's offset, because its other streams have none.
    fn for_camera(&self, pad: &CameraPad, is_shared: bool, origin: ClockTime) -> CameraSeek {
        let first = pad.origin();
        let end = || Some(first.saturating_add(pad.peer_query_duration()?));
        // The camera's own time for a time of the output, without and with its offset.
        let own = |place: ClockTime| place.saturating_sub(origin).saturating_add(first);
        let wanted = |place| time(signed(own(place)).saturating_sub(pad.ts_offset())).max(first);
        let (mut seek, mut offset) = (*self, 0);
        if self.keeps_position() {
            offset = pad.timeline().seek_offset;
        }
        if let (SeekType::Set, Some(start)) = &mut seek.start {
            let place = own(*start);
            let last = end().map_or(ClockTime::MAX, |end| end.saturating_sub(END_MARGIN));
            if !is_shared {
                *start = wanted(*start).min(last.max(place));
            }
            if self.rate > 0.0 {
                offset = signed(place) - signed(first.max(*start));
            }
        }
        if let (SeekType::Set, Some(stop)) = &mut seek.stop {
            let place = own(*stop);
            if !is_shared {
                // In reverse, a demuxer would begin at its end all the same, and too early.
                let last = end().filter(|_| self.rate < 0.0).unwrap_or(ClockTime::MAX);
                let start = seek.start.1.filter(|_| seek.start.0 == SeekType::Set);
                let least = start.unwrap_or_default().saturating_add(ClockTime::NSECOND);
                *stop = wanted(*stop).min(last).max(least);
            }
            if self.rate < 0.0 {
                offset = signed(place) - signed(*stop);
            }
        }
        // Each camera would start at a key frame of its own, out of step with the others.
        seek.flags -= SeekFlags::KEY_UNIT | SeekFlags::SNAP_NEAREST;
        seek.flags |= SeekFlags::ACCURATE;
        CameraSeek {
            pad: pad.clone(),
            event: seek.event(),
            offset,
            is_shared,
        }
    }

    fn event(&self) -> gst::Event {
        let (start, stop) = (self.start, self.stop);
        gst::event::Seek::builder(self.rate, self.flags, start.0, start.1, stop.0, stop.1)
            .seqnum(self.seqnum)
            .build()
    }
}

/// Calls `send`, and gives each camera its own seek in place of the one that the base class sends to all.
pub fn with_camera_seeks<T>(seeks: Vec<CameraSeek>, send: impl FnOnce() -> T) -> T {
    // The base class sends to the peer, past any probe on the stitcher's own pad.
    let replace = |seek: CameraSeek| {
        seek.pad.expect_seek(seek.event.seqnum(), seek.offset);
        let (peer, own) = (seek.pad.peer()?, seek.event);
        let probe = peer.add_probe(gst::PadProbeType::EVENT_UPSTREAM, move |_, info| {
            if (info.event())
                .is_some_and(|it| (it.type_(), it.seqnum()) == (own.type_(), own.seqnum()))
            {
                info.data = Some(gst::PadProbeData::Event(own.clone()));
            }
            gst::PadProbeReturn::Ok
        })?;
        Some((peer, probe))
    };
    let probes: Vec<_> = seeks.into_iter().filter_map(replace).collect();
    let result = send();
    for (peer, probe) in probes {
        peer.remove_probe(probe);
    }
    result
}
