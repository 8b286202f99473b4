//! One NVDEC session with its parser.

use std::sync::Arc;

use gst_video::VideoBufferFlags;
use parking_lot::Mutex;

use super::SharedState;
use super::picture::DevicePicture;
use super::surface_map::{ReadyFrame, SurfaceMap};
use crate::codec::decode::{
    Decoded, Decoder, Emit, FrameTag, Outcome, Parallel, Picture, Pixels, Unit,
};
use crate::codec::syntax::{ParameterSetInserter, Sequence, Structure};
use crate::driver::cuda::Stream;
use crate::driver::nvdec::{
    CodedPicture, DisplayInfo, Parser, ParserCallbacks, Session, SessionConfig,
};
use crate::error::{Error, Kind, Result, error};
use crate::memory::WrappedSurfaces;
use crate::trace::Stage;

/// The driver refuses some damaged pictures. More refusals in a row than this mean that it cannot decode the
/// stream at all, which is an error.
const MAX_REFUSALS: u32 = 30;

pub struct Engine {
    /// Dropped at each drain and flush, so that the next GOP starts without old reference pictures.
    parser: Option<Parser>,
    feed: ParameterSetInserter,
    sequence: Option<Arc<Sequence>>,
    /// The surface that the latest unit was decoded into.
    last_surface: Option<i32>,
    state: SessionState,
}

/// All that the parser's callbacks touch.
struct SessionState {
    /// The session's output surfaces that have been wrapped as CUDA memory for downstream.
    wrapped: Arc<Mutex<WrappedSurfaces>>,
    session: Option<Session>,
    stream: Stream,
    surface_map: SurfaceMap,
    refusals: u32,
    shared: Arc<SharedState>,
}

impl Engine {
    /// With a `config`, the session is opened at once.
    pub(super) fn new(shared: Arc<SharedState>, config: Option<SessionConfig>) -> Result<Self> {
        let stream = Stream::new(&shared.context, &shared.metrics.name())?;
        let session = (config.map(|config| shared.open_session(&stream, config))).transpose()?;
        Ok(Self {
            parser: None,
            feed: ParameterSetInserter::default(),
            sequence: None,
            last_surface: None,
            state: SessionState {
                wrapped: Arc::new(
                    WrappedSurfaces::new(shared.settings.downstream_surfaces as usize).into(),
                ),
                session,
                stream,
                surface_map: SurfaceMap::default(),
                refusals: 0,
                shared,
            },
        })
    }
}

impl Decoder for Engine {
    fn decode(&mut self, Unit { frame, coded }: Unit, emit: Emit) -> Result<()> {
        let keep = self.state.shared.settings.display_delay as usize;
        let Some(coded) = coded else {
            self.state.surface_map.push(ReadyFrame::Nothing(frame));
            return self.state.emit_due(keep, emit);
        };
        let sequence = &coded.header.sequence;
        // Draining replaces the parser. Only a new parser is sure to call the sequence callback, even if just
        // the number of surfaces changed.
        if coded.header.access.is_key() && self.sequence.as_ref() != Some(sequence) {
            self.drain(emit)?;
            self.sequence = Some(Arc::clone(sequence));
        }
        let parser = match &mut self.parser {
            Some(parser) => parser,
            empty => empty.insert(Parser::new(self.state.shared.profile.codec)?),
        };
        let tag = Some(FrameTag {
            frame,
            sequence: Arc::clone(sequence),
        });
        let mut call = ParseCall {
            state: &mut self.state,
            frame,
            tag,
            surface: None,
            emit,
        };
        let refusal = parser.parse(&self.feed.packet(&coded), &mut call)?;
        let (unused, surface) = (call.tag.is_some(), call.surface);
        let refusal = match refusal {
            Some(refusal) if unused && coded.header.access.is_key() => {
                Some(self.state.count_refusal(refusal)?)
            }
            // This does not count towards `MAX_REFUSALS`, since one damaged header can make the parser refuse
            // every picture up to the next key frame.
            Some(refusal) => Some(self.state.accept_as_damage(refusal)?),
            None => None,
        };
        let first_field = std::mem::replace(&mut self.last_surface, surface)
            .filter(|_| coded.header.structure == Structure::SecondField);
        if let Some((surface, refusal)) = surface.or(first_field).zip(refusal.clone()) {
            self.state.surface_map.mark_corrupt(surface, refusal);
        }
        if unused {
            self.state
                .surface_map
                .push(ReadyFrame::missing(frame, refusal));
        }
        self.state.emit_due(keep, emit)
    }

    fn emit_delayed(&mut self, emit: Emit) -> Result<bool> {
        self.state.emit_next(emit)
    }

    fn drain(&mut self, emit: Emit) -> Result<()> {
        self.feed = ParameterSetInserter::default();
        let mut call = ParseCall {
            state: &mut self.state,
            frame: 0,
            tag: None,
            surface: None,
            emit,
        };
        let refusal = (self.parser.take())
            .map_or(Ok(None), |parser| parser.finish(&mut call))?
            .map(|refusal| self.state.count_refusal(refusal))
            .transpose()?;
        self.state.surface_map.abandon(refusal);
        self.state.emit_due(0, emit)
    }

    fn flush(&mut self) {
        self.parser = None;
        self.feed = ParameterSetInserter::default();
        self.state.surface_map = SurfaceMap::default();
        self.state.shared.spare_pool.clear();
    }

    fn parallel(&self) -> Option<Parallel> {
        Some(self.state.shared.parallel())
    }
}

impl SessionState {
    fn session(&mut self) -> Result<&mut Session> {
        self.session
            .as_mut()
            .ok_or_else(|| error!(Device, "NVDEC's parser announced no sequence"))
    }

    /// Returns the driver's error as `Ok` if a damaged stream can explain it, and as `Err` if it is fatal.
    fn accept_as_damage(&self, refusal: Error) -> Result<Error> {
        // NVDEC has no status code for damaged input. A lost GPU is told apart by failing the next call too.
        match refusal.kind() == Kind::Device && self.stream.synchronize().is_ok() {
            true => Ok(refusal),
            false => Err(refusal),
        }
    }

    /// Like [`SessionState::accept_as_damage`], for no more than [`MAX_REFUSALS`] in a row.
    fn count_refusal(&mut self, refusal: Error) -> Result<Error> {
        self.refusals += 1;
        match self.refusals <= MAX_REFUSALS {
            true => self.accept_as_damage(refusal),
            false => Err(refusal),
        }
    }

    fn emit_due(&mut self, keep: usize, emit: Emit) -> Result<()> {
        while self.surface_map.is_due(keep) {
            self.emit_next(emit)?;
        }
        Ok(())
    }

    fn emit_next(&mut self, emit: Emit) -> Result<bool> {
        let (frame, outcome) = match self.surface_map.pop() {
            None => return Ok(false),
            Some(ReadyFrame::Nothing(frame)) => (frame, Outcome::Nothing),
            Some(ReadyFrame::Lost(frame, refusal)) => (frame, Outcome::Lost(refusal)),
            Some(ReadyFrame::Picture(tag, display)) => {
                (tag.frame, Outcome::Picture(self.picture(tag, display)?))
            }
        };
        emit(Decoded { frame, outcome }).map(|()| true)
    }

    fn picture(&mut self, tag: FrameTag, mut display: DisplayInfo) -> Result<Picture> {
        let (shared, stream) = (Arc::clone(&self.shared), self.stream.clone());
        let wrapped = Arc::clone(&self.wrapped);
        wrapped.lock().reclaim(&stream)?;
        if tag.sequence.field_pictures {
            // The surface holds one field as if it were a frame, and NVDEC is to leave its rows alone.
            display = DisplayInfo::progressive(display.surface);
        }
        let session = self.session()?;
        let span = shared.metrics.span(Stage::SurfaceMap, tag.frame.into());
        let mapped = session.map(display)?;
        drop(span);
        let mut fields = VideoBufferFlags::empty();
        if tag.sequence.interlaced {
            fields.set(VideoBufferFlags::INTERLACED, !display.progressive);
            fields.set(VideoBufferFlags::TFF, display.top_field_first);
            fields.set(VideoBufferFlags::RFF, display.repeated_fields == 1);
            fields.set(VideoBufferFlags::ONEFIELD, display.repeated_fields < 0);
        }
        Ok(Picture {
            fields,
            damage: self.damage(tag.frame, display.surface),
            second_field: None,
            pixels: Pixels::Device(DevicePicture::new(mapped, wrapped, stream, tag, shared)?),
        })
    }

    /// What is wrong with a picture that has been mapped. A B-frame comes out before a picture that it
    /// refers to, so the pictures that it has overtaken count too.
    fn damage(&mut self, frame: u32, surface: i32) -> Option<Error> {
        let session = self.session.as_mut()?;
        let found = || {
            error!(
                Corrupt,
                "NVDEC found errors in it or in a picture that it refers to"
            )
        };
        let own = match session.is_damaged(surface) {
            Ok(damaged) => damaged.then(found),
            // A picture whose status cannot be read is not known to be right.
            Err(unread) => Some(unread),
        };
        let surfaces = &self.surface_map;
        own.or_else(|| surfaces.refusal(surface).cloned())
            .or_else(|| {
                // A failure to read the status of these is met again when their turn comes.
                let is_damaged = |other| {
                    surfaces.refusal(other).is_some() || session.is_damaged(other).unwrap_or(false)
                };
                surfaces
                    .overtaken_by(frame)
                    .into_iter()
                    .any(is_damaged)
                    .then(found)
            })
    }
}

/// One call into the parser.
struct ParseCall<'a> {
    state: &'a mut SessionState,
    frame: u32,
    /// The submitted frame, until the decode callback assigns it to a surface.
    tag: Option<FrameTag>,
    /// The surface that was last decoded into.
    surface: Option<i32>,
    emit: Emit<'a>,
}

impl ParserCallbacks for ParseCall<'_> {
    fn sequence(&mut self, size: (u32, u32), needed: u32) -> Result<u32> {
        self.state.emit_due(0, self.emit)?;
        let SessionState {
            wrapped,
            session,
            shared,
            stream,
            ..
        } = self.state;
        let crop = self.tag.as_ref().map(|tag| tag.sequence.crop);
        let wanted = shared.config(size, needed, crop);
        if !session
            .as_ref()
            .is_some_and(|open| open.config().satisfies(&wanted))
        {
            // Surfaces that are still downstream keep the old session open.
            *wrapped.lock() = WrappedSurfaces::new(shared.settings.downstream_surfaces as usize);
            if let Some(open) = session
                && open.reconfigure(&wanted)
            {
                shared.log_session("reconfigured", &open.config());
            } else {
                // The old session goes first, so that the two never need memory together.
                *session = None;
                *session = Some(shared.open_session(stream, wanted)?);
            }
        }
        *shared.current_config.lock() = Some(wanted);
        Ok(self.state.session()?.config().decode_surfaces)
    }

    fn decode(&mut self, picture: CodedPicture) -> Result<()> {
        let state = &mut *self.state;
        let (surface, second_field) = (picture.surface(), picture.is_second_field());
        while !second_field && state.surface_map.is_unread(surface) {
            state.emit_next(self.emit)?;
        }
        let metrics = state.shared.metrics.clone();
        let span = metrics.span(Stage::Decode, self.frame.into());
        let queued = state.session()?.decode(picture);
        drop(span);
        self.surface = Some(surface);
        match queued {
            Ok(()) => state.refusals = 0,
            Err(refusal) => {
                let refusal = state.count_refusal(refusal)?;
                if second_field {
                    state.surface_map.mark_corrupt(surface, refusal.clone());
                }
                if let Some(tag) = self.tag.take() {
                    state.surface_map.push(ReadyFrame::Lost(tag.frame, refusal));
                }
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
