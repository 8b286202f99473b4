//! Keeps one stream's pictures from showing in another that takes over its session.
//!
//! The session's surfaces still hold them, and the driver has no call that clears a surface. A sound picture
//! overwrites its surface and reads only those of its own stream. But the engine may fill a damaged picture from
//! any surface, or leave a part of it as it was. So until the new stream has overwritten every surface, its units
//! are kept. If damage shows in that time, nothing more goes out, and they are decoded again in a new session.

use crate::codec::decode::Unit;
use crate::codec::syntax::{Access, LeadingPicture, PictureHeader, Structure};
use crate::driver::nvdec::DecodeStatus;

/// The parser cycles through the surfaces. One that it has not come to after this many units is not in use.
const MAX_UNITS: usize = 96;

/// What is in a session's surfaces. It stays with the session while that is idle.
#[derive(Debug, Clone, Copy, Default)]
pub struct History {
    /// The last stream to use it.
    stream: u64,
    /// A bit for each surface that may hold a picture of an earlier stream.
    foreign: u32,
    /// A picture has been decoded in it.
    is_used: bool,
    /// The engine tells whether a picture is damaged.
    gives_status: bool,
}

impl History {
    pub fn is_of(&self, stream: u64) -> bool {
        self.stream == stream
    }

    pub fn allows(&self, stream: u64, may_inherit: bool) -> bool {
        !self.is_used
            || (self.is_of(stream) && self.foreign == 0)
            || (may_inherit && self.gives_status)
    }
}

pub struct Inheritance {
    history: History,
    /// The units since the parser began, for as long as they may have to be decoded again.
    units: Option<Vec<Unit>>,
    /// Those of them that have had their result.
    emitted: Vec<u32>,
    /// The frames that had their result before they were decoded again.
    repeated: Vec<u32>,
    /// The leading pictures of the first key frame. They lack their references, and never go downstream.
    orphans: Vec<u32>,
    phase: Phase,
    saw_damage: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    BeforeKey,
    Leading,
    Trailing,
}

impl Inheritance {
    pub fn new(stream: u64) -> Self {
        Self {
            history: History {
                stream,
                ..History::default()
            },
            units: Some(Vec::new()),
            emitted: Vec::new(),
            repeated: Vec::new(),
            orphans: Vec::new(),
            phase: Phase::BeforeKey,
            saw_damage: false,
        }
    }

    pub fn history(&self) -> History {
        self.history
    }

    /// For a new parser on the same session.
    pub fn begin(&mut self) {
        *self = Self {
            history: self.history,
            ..Self::new(0)
        };
    }

    pub fn may_inherit(&self) -> bool {
        self.units.is_some() && !self.saw_damage
    }

    /// The stream has another session now: a new one, or an idle one with its history and number of surfaces.
    pub fn take_over(&mut self, idle: Option<(History, u32)>) {
        let stream = self.history.stream;
        self.history = match idle {
            Some((history, _)) if history.is_of(stream) || !history.is_used => {
                History { stream, ..history }
            }
            Some((history, surfaces)) => History {
                stream,
                foreign: u32::MAX >> (u32::BITS - surfaces),
                ..history
            },
            None => History {
                stream,
                ..History::default()
            },
        };
    }

    pub fn note_unit(&mut self, unit: &Unit) {
        let is_settled = self.phase != Phase::BeforeKey && self.history.foreign == 0;
        if self
            .units
            .take_if(|units| is_settled || units.len() >= MAX_UNITS)
            .is_some()
        {
            self.history.foreign = 0;
        }
        if let Some(coded) = &unit.coded {
            self.units
                .iter_mut()
                .for_each(|units| units.push(unit.clone()));
            self.note_header(unit.frame, &coded.header);
        }
    }

    fn note_header(&mut self, frame: u32, header: &PictureHeader) {
        let is_entry = self.phase == Phase::BeforeKey;
        if is_entry {
            self.phase = if header.access == Access::Idr {
                Phase::Trailing
            } else {
                Phase::Leading
            };
        } else if (header.leading == LeadingPicture::Never
            && header.structure != Structure::SecondField)
            || self.orphans.len() >= MAX_UNITS
        {
            self.phase = Phase::Trailing;
        } else if self.phase == Phase::Leading && header.leading == LeadingPicture::Open {
            self.orphans.push(frame);
            return;
        }
        self.saw_damage |= header.incomplete
            || match is_entry {
                true => header.dependence.recovery != Some(0) || !header.dependence.intra,
                false => header.follows_loss || header.orphaned,
            };
    }

    pub fn note_decoding(&mut self) {
        self.history.is_used = true;
    }

    pub fn orphans(&self) -> &[u32] {
        &self.orphans
    }

    /// The driver has refused or skipped a picture, or a part of one.
    pub fn note_damage(&mut self, frame: u32) {
        self.saw_damage |= !self.orphans.contains(&frame);
    }

    /// A picture is finished.
    pub fn note_status(&mut self, frame: u32, surface: i32, status: DecodeStatus) {
        let History {
            foreign,
            gives_status,
            ..
        } = &mut self.history;
        let own = 1u32.wrapping_shl(surface.cast_unsigned());
        *gives_status |= status == DecodeStatus::Clean;
        if self.orphans.contains(&frame) {
            // It may have been filled from any surface.
            *foreign |= if *foreign == 0 { 0 } else { own };
        } else if status != DecodeStatus::Clean {
            self.saw_damage = true;
        } else if !self.saw_damage {
            *foreign &= !own;
        }
    }

    /// Whether no surface holds a picture of another stream.
    pub fn is_overwritten(&self) -> bool {
        self.history.foreign == 0
    }

    /// Whether a picture from now on may show something of another stream.
    pub fn is_exposed(&self) -> bool {
        self.saw_damage && self.history.foreign != 0
    }

    /// Says whether a frame's result is to go out, which it does once.
    pub fn note_result(&mut self, frame: u32) -> bool {
        if self.units.is_some() {
            self.emitted.push(frame);
        }
        let index = self.repeated.iter().position(|&done| done == frame);
        index
            .map(|index| self.repeated.swap_remove(index))
            .is_none()
    }

    /// Gives the units to decode again, for which the stream opens a new session.
    pub fn start_over(&mut self) -> Vec<Unit> {
        self.take_over(None);
        self.repeated = std::mem::take(&mut self.emitted);
        self.units.take().unwrap_or_default()
    }
}
