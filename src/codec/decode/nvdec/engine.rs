//! One NVDEC session with its parser.

use std::sync::Arc;

use gst_video::VideoBufferFlags;
use parking_lot::Mutex;

use super::SharedState;
use super::picture::DevicePicture;
use super::surface_map::{Ready, SurfaceMap};
use crate::codec::decode::{
    Decoded, Decoder, Emit, FrameTag, Outcome, Parallel, Picture, Pixels, Unit,
};
use crate::codec::syntax::{HeaderFeed, Sequence};
use crate::driver::cuda::Stream;
use crate::driver::nvdec::{CodedPicture, Display, Listener, Parser, Session};
use crate::error;
use crate::error::{Error, Kind, Result};
use crate::memory::WrappedSurfaces;
use crate::trace::Stage;

/// The driver refuses some damaged pictures. So many in a row mean that it refuses them all.
const MAX_REFUSALS: u32 = 30;

pub struct Engine {
    /// Absent between runs: a new parser has no memory of the old one's pictures.
    parser: Option<Parser>,
    feed: HeaderFeed,
    sequence: Option<Arc<Sequence>>,
    surfaces: Surfaces,
}

/// All that the parser's callbacks touch.
struct Surfaces {
    /// Of the session's output surfaces.
    loans: Arc<Mutex<WrappedSurfaces>>,
    session: Option<Session>,
    stream: Stream,
    surface_map: SurfaceMap,
    refusals: u32,
    family: Arc<SharedState>,
}

impl Engine {
    pub(super) fn new(family: Arc<SharedState>, session: Option<Session>) -> Result<Self> {
        let stream = Stream::new(&family.context, &family.metrics.name())?;
        Ok(Self {
            parser: None,
            feed: HeaderFeed::default(),
            sequence: None,
            surfaces: Surfaces {
                loans: Arc::new(WrappedSurfaces::new(family.settings.loans as usize).into()),
                session,
                stream,
                surface_map: SurfaceMap::default(),
                refusals: 0,
                family,
            },
        })
    }
}

impl Decoder for Engine {
    fn decode(&mut self, Unit { frame, coded }: Unit, emit: Emit) -> Result<()> {
        let keep = self.surfaces.family.settings.display_delay as usize;
        let Some(coded) = coded else {
            self.surfaces.surface_map.push(Ready::Nothing(frame));
            return self.surfaces.emit_due(keep, emit);
        };
        let sequence = &coded.header.sequence;
        // A new parser is sure to announce the sequence, even if only its surface count changed.
        if coded.header.access.is_key() && self.sequence.as_ref() != Some(sequence) {
            self.drain(emit)?;
            self.sequence = Some(Arc::clone(sequence));
        }
        let parser = match &mut self.parser {
            Some(parser) => parser,
            empty => empty.insert(Parser::new(self.surfaces.family.profile.codec)?),
        };
        let tag = Some(FrameTag {
            frame,
            sequence: Arc::clone(sequence),
        });
        let mut pass = Pass {
            surfaces: &mut self.surfaces,
            frame,
            tag,
            surface: None,
            emit,
        };
        let refusal = parser.parse(&self.feed.packet(&coded), &mut pass)?;
        let (unused, surface) = (pass.tag.is_some(), pass.surface);
        let refusal = match refusal {
            Some(refusal) if unused && coded.header.access.is_key() => {
                Some(self.surfaces.tolerate(refusal)?)
            }
            // Not counted, as one damaged header can cost every picture up to the next key frame.
            Some(refusal) => Some(self.surfaces.excuse(refusal)?),
            None => None,
        };
        if unused {
            self.surfaces
                .surface_map
                .push(Ready::missing(frame, refusal));
        } else if let Some((surface, refusal)) = surface.zip(refusal) {
            self.surfaces.surface_map.mark_corrupt(surface, refusal);
        }
        self.surfaces.emit_due(keep, emit)
    }

    fn emit_kept(&mut self, emit: Emit) -> Result<bool> {
        self.surfaces.emit_next(emit)
    }

    fn drain(&mut self, emit: Emit) -> Result<()> {
        self.feed = HeaderFeed::default();
        let mut pass = Pass {
            surfaces: &mut self.surfaces,
            frame: 0,
            tag: None,
            surface: None,
            emit,
        };
        let refusal = (self.parser.take())
            .map_or(Ok(None), |parser| parser.finish(&mut pass))?
            .map(|refusal| self.surfaces.tolerate(refusal))
            .transpose()?;
        self.surfaces.surface_map.abandon(refusal);
        self.surfaces.emit_due(0, emit)
    }

    fn flush(&mut self) {
        self.parser = None;
        self.feed = HeaderFeed::default();
        self.surfaces.surface_map = SurfaceMap::default();
        self.surfaces.family.shelf.clear();
    }

    fn parallel(&self) -> Option<Parallel> {
        Some(self.surfaces.family.parallel())
    }
}

impl Surfaces {
    fn session(&mut self) -> Result<&mut Session> {
        self.session
            .as_mut()
            .ok_or_else(|| error!(Device, "NVDEC's parser announced no sequence"))
    }

    /// Gives a refusal back if damage can explain it, and otherwise fails with it.
    fn excuse(&self, refusal: Error) -> Result<Error> {
        // No status is set aside for damage, but a lost GPU fails every other call too.
        match refusal.kind() == Kind::Device && self.stream.synchronize().is_ok() {
            true => Ok(refusal),
            false => Err(refusal),
        }
    }

    /// Like [`Surfaces::excuse`], for no more than [`MAX_REFUSALS`] in a row.
    fn tolerate(&mut self, refusal: Error) -> Result<Error> {
        self.refusals += 1;
        match self.refusals <= MAX_REFUSALS {
            true => self.excuse(refusal),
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
            Some(Ready::Nothing(frame)) => (frame, Outcome::Nothing),
            Some(Ready::Lost(frame, refusal)) => (frame, Outcome::Lost(refusal)),
            Some(Ready::Picture(tag, display)) => {
                (tag.frame, Outcome::Picture(self.picture(tag, display)?))
            }
        };
        emit(Decoded { frame, outcome }).map(|()| true)
    }

    fn picture(&mut self, tag: FrameTag, display: Display) -> Result<Picture> {
        let (family, stream) = (Arc::clone(&self.family), self.stream.clone());
        let loans = Arc::clone(&self.loans);
        loans.lock().reclaim(&stream)?;
        let spoilt = self.surface_map.is_spoilt(display.surface);
        let session = self.session()?;
        let span = family.metrics.span(Stage::SurfaceMap, tag.frame.into());
        let mapped = session.map(display, &stream)?;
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
            damaged: spoilt || session.is_damaged(display.surface),
            pixels: Pixels::Device(DevicePicture::new(mapped, loans, stream, tag, family)?),
        })
    }
}

/// One call into the parser.
struct Pass<'a> {
    surfaces: &'a mut Surfaces,
    frame: u32,
    /// The submitted frame, until a surface takes it.
    tag: Option<FrameTag>,
    /// The surface that was last decoded into.
    surface: Option<i32>,
    emit: Emit<'a>,
}

impl Listener for Pass<'_> {
    fn sequence(&mut self, size: (u32, u32), needed: u32) -> Result<u32> {
        self.surfaces.emit_due(0, self.emit)?;
        let Surfaces {
            loans,
            session,
            family,
            ..
        } = self.surfaces;
        let crop = self.tag.as_ref().map(|tag| tag.sequence.crop);
        let wanted = family.shape(size, needed, crop);
        if !session
            .as_ref()
            .is_some_and(|open| open.shape().serves(&wanted))
        {
            // Surfaces that are still downstream keep the old session open.
            *loans.lock() = WrappedSurfaces::new(family.settings.loans as usize);
            if !session.as_mut().is_some_and(|open| open.adapt(&wanted)) {
                // The old session goes first, so that the two never need memory together.
                *session = None;
                *session = Some(Session::open(&family.context, wanted)?);
            }
        }
        *family.current_shape.lock() = Some(wanted);
        Ok(self.surfaces.session()?.shape().decode_surfaces)
    }

    fn decode(&mut self, picture: CodedPicture) -> Result<()> {
        let surfaces = &mut *self.surfaces;
        let (surface, second_field) = (picture.surface(), picture.is_second_field());
        while !second_field && surfaces.surface_map.is_unread(surface) {
            surfaces.emit_next(self.emit)?;
        }
        let metrics = surfaces.family.metrics.clone();
        let span = metrics.span(Stage::Decode, self.frame.into());
        let queued = surfaces.session()?.decode(picture);
        drop(span);
        self.surface = Some(surface);
        match queued {
            Ok(()) => surfaces.refusals = 0,
            Err(refusal) => {
                let refusal = surfaces.tolerate(refusal)?;
                if second_field {
                    surfaces.surface_map.mark_corrupt(surface, refusal.clone());
                }
                if let Some(tag) = self.tag.take() {
                    surfaces.surface_map.push(Ready::Lost(tag.frame, refusal));
                }
            }
        }
        if second_field {
            return Ok(());
        }
        // The parser holds pictures back unless the VUI says that it need not.
        let live = surfaces.family.settings.live;
        let in_order = |t: &FrameTag| !t.sequence.interlaced && t.sequence.reorder_delay(live) == 0;
        let due_now = self.tag.as_ref().is_some_and(in_order);
        surfaces.surface_map.assign(surface, self.tag.take());
        if due_now {
            surfaces.surface_map.display(Display::progressive(surface));
        }
        Ok(())
    }

    fn display(&mut self, display: Display) -> Result<()> {
        self.surfaces.surface_map.display(display);
        Ok(())
    }
}
