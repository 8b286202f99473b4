//! One NVDEC session with its parser.

use std::sync::Arc;

use super::SharedState;
use super::session_state::SessionState;
use super::surface_map::ReadyFrame;
use crate::codec::decode::{CAT, Decoder, Emit, FrameTag, Parallel, Unit};
use crate::codec::syntax::{
    AccessUnit, Codec, Crop, ParameterSetInserter, Sequence, Structure, vp9,
};
use crate::driver::nvdec::{CodedPicture, DisplayInfo, Parser, ParserCallbacks, SessionConfig};
use crate::error::{Error, Kind, Result, error};

pub struct Engine {
    /// Dropped at each drain and flush, so that the next GOP starts without old reference pictures.
    parser: Option<Parser>,
    feed: ParameterSetInserter,
    sequence: Option<Arc<Sequence>>,
    /// The surface that the latest unit was decoded into.
    last_surface: Option<i32>,
    /// The latest unit goes to the parser, and not to the engine.
    omits_picture: bool,
    /// The surface in each of VP9's reference slots.
    slots: [Option<i32>; vp9::SLOTS],
    state: SessionState,
}

/// What became of a packet.
struct Parsed {
    /// The surface that was last decoded into.
    surface: Option<i32>,
    /// The frame, if no picture was decoded for it.
    unused: Option<FrameTag>,
    refusal: Option<Error>,
}

impl Engine {
    /// With a `config`, it gets its session at once.
    pub(super) fn new(shared: Arc<SharedState>, config: Option<SessionConfig>) -> Result<Self> {
        let mut state = SessionState::new(shared)?;
        config.map_or(Ok(()), |config| state.acquire(config))?;
        Ok(Self {
            parser: None,
            feed: ParameterSetInserter::default(),
            sequence: None,
            last_surface: None,
            omits_picture: false,
            slots: Default::default(),
            state,
        })
    }

    fn submit(&mut self, unit: &Unit, emit: Emit) -> Result<()> {
        let frame = unit.frame;
        match &unit.coded {
            None => self.state.surface_map.push(ReadyFrame::Skipped(frame)),
            Some(coded) => {
                let sequence = Arc::clone(&coded.header.sequence);
                let tag = FrameTag { frame, sequence };
                // A picture that is left out does not overwrite what another stream left in its surface.
                self.omits_picture = unit.headers_only && self.state.inheritance.is_overwritten();
                match tag.sequence.coding.codec {
                    Codec::Vp9 => self.submit_vp9(tag, coded, emit)?,
                    Codec::H264 | Codec::H265 => self.submit_nal_units(tag, coded, emit)?,
                }
            }
        }
        let keep = self.state.shared.settings.display_delay as usize;
        self.state.emit_due(keep, emit)
    }

    /// The frame goes with its surface, and comes out when the parser displays that.
    fn submit_nal_units(&mut self, tag: FrameTag, coded: &AccessUnit, emit: Emit) -> Result<()> {
        let (frame, packet) = (tag.frame, self.feed.packet(coded));
        let is_second_field = coded.header.structure == Structure::SecondField;
        let parsed = self.parse(&packet, frame, Some(tag), coded, emit)?;
        let first_field =
            std::mem::replace(&mut self.last_surface, parsed.surface).filter(|_| is_second_field);
        let refusal = parsed.refusal;
        if let Some((surface, refusal)) = parsed.surface.or(first_field).zip(refusal.clone()) {
            self.state.surface_map.mark_corrupt(surface, refusal);
        }
        if parsed.unused.is_some() {
            if parsed.surface.is_none() {
                self.state.inheritance.note_damage(frame);
            }
            (self.state.surface_map).push(ReadyFrame::missing(frame, refusal));
        }
        Ok(())
    }

    /// A buffer may decode several frames or none, and show any that is held. NVIDIA does not document what the
    /// parser displays then. So it gets one frame at a time, and the headers say which surface is shown.
    fn submit_vp9(&mut self, tag: FrameTag, coded: &AccessUnit, emit: Emit) -> Result<()> {
        let (mut last, mut refusal) = (None, None);
        for frame in &coded.frames {
            let parsed = self.parse(
                &coded.data[frame.bytes.clone()],
                tag.frame,
                None,
                coded,
                emit,
            )?;
            if let Some(slot) = frame.shows_existing {
                last = self.slots[slot];
                continue;
            }
            last = parsed.surface.filter(|_| parsed.refusal.is_none());
            frame.refresh(&mut self.slots, last);
            match last {
                Some(surface) => self.state.surface_map.note_hidden(surface, tag.frame),
                None => refusal = parsed.refusal.or_else(|| Some(skipped_frame())),
            }
        }
        let surfaces = &mut self.state.surface_map;
        if let Some((surface, refusal)) = last.zip(refusal.clone()) {
            surfaces.mark_corrupt(surface, refusal);
        }
        if last.is_none() || refusal.is_some() {
            self.state.inheritance.note_damage(tag.frame);
        }
        surfaces.push(match last.filter(|_| coded.header.shown) {
            Some(surface) => ReadyFrame::Picture(tag, DisplayInfo::progressive(surface)),
            None => ReadyFrame::missing(tag.frame, refusal),
        });
        Ok(())
    }

    fn parse(
        &mut self,
        packet: &[u8],
        frame: u32,
        tag: Option<FrameTag>,
        coded: &AccessUnit,
        emit: Emit,
    ) -> Result<Parsed> {
        let parser = match &mut self.parser {
            Some(parser) => parser,
            empty => empty.insert(Parser::new(self.state.shared.profile.codec)?),
        };
        let mut call = ParseCall {
            frame,
            tag,
            crop: Some(coded.header.sequence.crop),
            omits_picture: self.omits_picture,
            ..ParseCall::new(&mut self.state, emit)
        };
        let refusal = parser.parse(packet, &mut call)?;
        let ParseCall {
            surface,
            tag: unused,
            refusal: by_engine,
            ..
        } = call;
        let refusal = match refusal {
            Some(refusal) if surface.is_none() && coded.header.access.is_key() => {
                Some(self.state.count_refusal(refusal)?)
            }
            // This does not count towards the limit, since one damaged header can make the parser refuse
            // every picture up to the next key frame.
            Some(refusal) => Some(self.state.accept_as_damage(refusal)?),
            None => by_engine,
        };
        if refusal.is_some() {
            self.state.inheritance.note_damage(frame);
        }
        Ok(Parsed {
            surface,
            unused,
            refusal,
        })
    }

    /// Has the parser display the pictures that wait for reordering, and emits all results.
    fn finish(&mut self, emit: Emit) -> Result<()> {
        let mut call = ParseCall::new(&mut self.state, emit);
        let refusal = (self.parser.take())
            .map_or(Ok(None), |parser| parser.finish(&mut call))?
            .map(|refusal| self.state.count_refusal(refusal))
            .transpose()?;
        self.state.surface_map.abandon(refusal);
        self.state.emit_due(0, emit)
    }

    fn forget_pictures(&mut self) {
        self.parser = None;
        self.feed = ParameterSetInserter::default();
        (self.last_surface, self.slots) = Default::default();
        self.state.surface_map = Default::default();
    }

    /// Decodes the units so far again in a new session if `result`'s work met damage in an inherited one, and
    /// says whether it did.
    fn start_over_if_exposed(&mut self, result: Result<()>, emit: Emit) -> Result<bool> {
        let has_failed = result
            .as_ref()
            .is_err_and(|error| error.kind() != Kind::Corrupt);
        if has_failed || !self.state.inheritance.is_exposed() {
            return result.map(|()| false);
        }
        gst::debug!(
            CAT,
            "{}: the stream is damaged where its session may still hold pictures of another. Starting over",
            self.state.shared.metrics.name()
        );
        let skipped = self.state.surface_map.skipped();
        self.forget_pictures();
        self.state.close();
        let units = self.state.inheritance.start_over();
        for unit in units
            .into_iter()
            .chain(skipped.into_iter().map(Unit::skipped))
        {
            self.submit(&unit, emit)?;
        }
        Ok(true)
    }
}

fn skipped_frame() -> Error {
    error!(Corrupt, "NVDEC's parser skipped a frame")
}

impl Decoder for Engine {
    fn decode(&mut self, unit: Unit, emit: Emit) -> Result<()> {
        // Draining replaces the parser. Only a new parser is sure to call the sequence callback, even if just
        // the number of surfaces changed.
        if let Some(header) = unit.coded.as_ref().map(|coded| &coded.header)
            && header.access.is_key()
            && self.sequence.as_ref() != Some(&header.sequence)
        {
            self.drain(emit)?;
            self.sequence = Some(Arc::clone(&header.sequence));
        }
        self.state.inheritance.note_unit(&unit);
        let result = self.submit(&unit, emit);
        self.start_over_if_exposed(result, emit).map(drop)
    }

    fn emit_delayed(&mut self, emit: Emit) -> Result<bool> {
        let result = self.state.emit_next(emit);
        let had_one = matches!(result, Ok(true));
        Ok(self.start_over_if_exposed(result.map(drop), emit)? || had_one)
    }

    fn drain(&mut self, emit: Emit) -> Result<()> {
        let result = self.finish(emit);
        if self.start_over_if_exposed(result, emit)? {
            self.finish(emit)?;
        }
        self.forget_pictures();
        self.state.inheritance.begin();
        Ok(())
    }

    fn flush(&mut self) {
        self.forget_pictures();
        self.state.inheritance.begin();
        self.state.shared.spare_pool.clear();
    }

    fn parallel(&self) -> Option<Parallel> {
        Some(self.state.shared.parallel())
    }
}

/// One call into the parser.
struct ParseCall<'a> {
    state: &'a mut SessionState,
    frame: u32,
    /// The submitted frame, until the decode callback assigns it to a surface.
    tag: Option<FrameTag>,
    crop: Option<Crop>,
    omits_picture: bool,
    /// The surface that was last decoded into.
    surface: Option<i32>,
    /// Why the engine refused a picture that has no tag.
    refusal: Option<Error>,
    emit: Emit<'a>,
}

impl<'a> ParseCall<'a> {
    fn new(state: &'a mut SessionState, emit: Emit<'a>) -> Self {
        Self {
            state,
            frame: 0,
            tag: None,
            crop: None,
            omits_picture: false,
            surface: None,
            refusal: None,
            emit,
        }
    }
}

impl ParserCallbacks for ParseCall<'_> {
    fn sequence(&mut self, size: (u32, u32), needed: u32) -> Result<u32> {
        self.state.emit_due(0, self.emit)?;
        let wanted = self.state.shared.announce(size, needed, self.crop);
        self.state.configure(wanted)
    }

    fn decode(&mut self, picture: CodedPicture) -> Result<()> {
        let state = &mut *self.state;
        let (surface, second_field) = (picture.surface(), picture.is_second_field());
        while !second_field && state.surface_map.is_unread(surface) {
            state.emit_next(self.emit)?;
        }
        self.surface = Some(surface);
        if self.omits_picture {
            state.surface_map.assign(surface, None);
            return Ok(());
        }
        if let Some(refusal) = state.decode(picture, self.frame)? {
            if second_field {
                state.surface_map.mark_corrupt(surface, refusal.clone());
            }
            match self.tag.take() {
                Some(tag) => state.surface_map.push(ReadyFrame::Lost(tag.frame, refusal)),
                None => self.refusal = Some(refusal),
            }
        }
        if second_field {
            return Ok(());
        }
        // The parser delays display unless the VUI rules reordering out. Where the stream is known to need
        // none, the picture is displayed here instead.
        let live = state.shared.settings.live;
        let in_order = |t: &FrameTag| !t.sequence.interlaced && t.sequence.reorder_delay(live) == 0;
        let due_now = self.tag.as_ref().is_some_and(in_order);
        state.surface_map.assign(surface, self.tag.take());
        if due_now {
            state.surface_map.display(DisplayInfo::progressive(surface));
        }
        Ok(())
    }

    fn display(&mut self, display: DisplayInfo) -> Result<()> {
        self.state.surface_map.display(display);
        Ok(())
    }
}
