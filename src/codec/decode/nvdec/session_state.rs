//! One NVDEC session: getting it, and reading its pictures out in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use gst_video::VideoBufferFlags;
use parking_lot::Mutex;

use super::inheritance::Inheritance;
use super::picture::DevicePicture;
use super::surface_map::{ReadyFrame, SurfaceMap};
use super::wait::EngineWait;
use super::{SharedState, idle, usual_frame_time};
use crate::codec::decode::{Decoded, Emit, FrameTag, Outcome, Picture, Pixels};
use crate::driver::cuda::Stream;
use crate::driver::nvdec::{
    CodedPicture, DecodeStatus, DisplayInfo, MappedSurface, Session, SessionConfig,
};
use crate::error::{Error, Kind, Result, error};
use crate::memory::WrappedSurfaces;
use crate::trace::Stage;

/// The driver refuses some damaged pictures. More refusals in a row than this mean that it cannot decode the
/// stream at all, which is an error.
const MAX_REFUSALS: u32 = 30;

/// All that the parser's callbacks touch.
pub struct SessionState {
    /// The session's output surfaces that have been wrapped as CUDA memory for downstream.
    wrapped: Arc<Mutex<WrappedSurfaces>>,
    session: Option<Session>,
    stream: Stream,
    refusals: u32,
    /// The surface that was last decoded into, and when, until it has been mapped.
    queued: Option<(i32, Instant)>,
    wait: EngineWait,
    pub surface_map: SurfaceMap,
    pub inheritance: Inheritance,
    pub shared: Arc<SharedState>,
}

impl SessionState {
    pub fn new(shared: Arc<SharedState>) -> Result<Self> {
        let wrapped = WrappedSurfaces::new(shared.settings.downstream_surfaces as usize);
        let size = shared.current_config.lock().size;
        Ok(Self {
            wrapped: Arc::new(wrapped.into()),
            session: None,
            stream: Stream::new(&shared.context, &shared.metrics.name())?,
            refusals: 0,
            queued: None,
            wait: EngineWait::new(usual_frame_time(size)),
            surface_map: SurfaceMap::default(),
            inheritance: Inheritance::new(shared.id),
            shared,
        })
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.session
            .as_mut()
            .ok_or_else(|| error!(Device, "NVDEC's parser announced no sequence"))
    }

    /// Gets a session that has room for `wanted`: an idle one if it can, and else a new one.
    pub fn acquire(&mut self, wanted: SessionConfig) -> Result<()> {
        // The old session goes first, so that the two never need memory together.
        self.close();
        let request = self.shared.request(wanted, self.inheritance.may_inherit());
        let Some((idle, history)) = request.as_ref().and_then(idle::take) else {
            return self.open(wanted);
        };
        self.shared.log_session("took over", &idle.config());
        (self.shared.has_inherited).fetch_or(!history.is_of(self.shared.id), Relaxed);
        (self.inheritance).take_over(Some((history, idle.config().decode_surfaces)));
        self.session = Some(idle.resume(&self.stream));
        Ok(())
    }

    fn open(&mut self, config: SessionConfig) -> Result<()> {
        self.close();
        let mut session = Session::open(&self.stream, config);
        if session
            .as_ref()
            .is_err_and(|error| error.kind() == Kind::OutOfMemory)
            && self.shared.close_idle_sessions()
        {
            session = Session::open(&self.stream, config);
        }
        let action = if session.is_ok() {
            "opened"
        } else {
            "cannot open"
        };
        self.shared.log_session(action, &config);
        self.session = Some(session?);
        Ok(())
    }

    pub fn close(&mut self) {
        self.release_surfaces();
        self.session = None;
        self.inheritance.take_over(None);
    }

    /// Surfaces that are still downstream keep their session open.
    fn release_surfaces(&mut self) -> bool {
        let mut wrapped = self.wrapped.lock();
        let is_ordered = wrapped.reclaim(&self.stream).is_ok();
        *wrapped = WrappedSurfaces::new(self.shared.settings.downstream_surfaces as usize);
        is_ordered
    }

    /// Makes the session ready for a sequence, and gives its number of decode surfaces. The driver allows
    /// that only from the parser's sequence callback.
    pub fn configure(&mut self, wanted: SessionConfig) -> Result<u32> {
        if !(self.session.as_ref()).is_some_and(|open| open.config().has_room_for(&wanted)) {
            self.acquire(wanted)?;
        }
        if !self.session()?.config().satisfies(&wanted) {
            if self.release_surfaces() && self.session()?.reconfigure(&wanted) {
                self.shared.log_session("reconfigured", &wanted);
            } else {
                self.open(wanted)?;
            }
        }
        Ok(self.session()?.config().decode_surfaces)
    }

    /// Queues a picture on the engine. `Ok(Some(_))` is a refusal that a damaged stream can explain.
    pub fn decode(&mut self, picture: CodedPicture, frame: u32) -> Result<Option<Error>> {
        let (metrics, surface) = (self.shared.metrics.clone(), picture.surface());
        self.inheritance.note_decoding();
        let span = metrics.span(Stage::Decode, frame.into());
        let queued = self.session()?.decode(picture);
        drop(span);
        self.queued = Some((surface, Instant::now()));
        let Err(refusal) = queued else {
            self.refusals = 0;
            return Ok(None);
        };
        self.inheritance.note_damage(frame);
        self.count_refusal(refusal).map(Some)
    }

    /// Returns the driver's error as `Ok` if a damaged stream can explain it, and as `Err` if it is fatal.
    pub fn accept_as_damage(&self, refusal: Error) -> Result<Error> {
        // NVDEC has no status code for damaged input. A lost GPU is told apart by failing the next call too.
        match refusal.kind() == Kind::Device && self.stream.synchronize().is_ok() {
            true => Ok(refusal),
            false => Err(refusal),
        }
    }

    /// Like [`SessionState::accept_as_damage`], for no more than [`MAX_REFUSALS`] in a row.
    pub fn count_refusal(&mut self, refusal: Error) -> Result<Error> {
        self.refusals += 1;
        match self.refusals <= MAX_REFUSALS {
            true => self.accept_as_damage(refusal),
            false => Err(refusal),
        }
    }

    pub fn emit_due(&mut self, keep: usize, emit: Emit) -> Result<()> {
        while self.surface_map.is_due(keep) {
            self.emit_next(emit)?;
        }
        Ok(())
    }

    /// Fails with [`Kind::Corrupt`] where the picture may show something of another stream.
    pub fn emit_next(&mut self, emit: Emit) -> Result<bool> {
        let (frame, outcome) = match self.surface_map.pop() {
            None => return Ok(false),
            Some(ReadyFrame::Skipped(frame)) => {
                let outcome = Outcome::Nothing;
                return emit(Decoded { frame, outcome }).map(|()| true);
            }
            Some(ReadyFrame::Nothing(frame)) => (frame, Outcome::Nothing),
            Some(ReadyFrame::Lost(frame, refusal)) => (frame, Outcome::Lost(refusal)),
            Some(ReadyFrame::Picture(tag, display)) => {
                (tag.frame, Outcome::Picture(self.picture(tag, display)?))
            }
        };
        if self.inheritance.is_exposed() {
            return Err(error!(
                Corrupt,
                "A damaged picture is in a session of another stream"
            ));
        }
        if self.inheritance.note_result(frame) {
            emit(Decoded { frame, outcome })?;
        }
        Ok(true)
    }

    fn picture(&mut self, tag: FrameTag, mut display: DisplayInfo) -> Result<Picture> {
        let (shared, stream) = (Arc::clone(&self.shared), self.stream.clone());
        let wrapped = Arc::clone(&self.wrapped);
        wrapped.lock().reclaim(&stream)?;
        if tag.sequence.field_pictures {
            // The surface holds one field as if it were a frame, and NVDEC is to leave its rows alone.
            display = DisplayInfo::progressive(display.surface);
        }
        let mapped = self.map(tag.frame, display)?;
        let mut fields = VideoBufferFlags::empty();
        if tag.sequence.interlaced {
            fields.set(VideoBufferFlags::INTERLACED, !display.progressive);
            fields.set(VideoBufferFlags::TFF, display.top_field_first);
            fields.set(VideoBufferFlags::RFF, display.repeated_fields == 1);
            fields.set(VideoBufferFlags::ONEFIELD, display.repeated_fields < 0);
        }
        if display.repeated_fields < 0 {
            self.inheritance.note_damage(tag.frame);
        }
        Ok(Picture {
            fields,
            damage: self.damage(tag.frame, display.surface),
            second_field: None,
            pixels: Pixels::Device(DevicePicture::new(mapped, wrapped, stream, tag, shared)?),
        })
    }

    fn map(&mut self, frame: u32, display: DisplayInfo) -> Result<MappedSurface> {
        let metrics = self.shared.metrics.clone();
        let _span = metrics.span(Stage::SurfaceMap, frame.into());
        self.session()?;
        let session = self.session.as_mut().expect("it was there a moment ago");
        let queued = self.queued.take_if(|(last, _)| *last == display.surface);
        match queued.filter(|_| self.shared.settings.live) {
            Some((_, at)) => {
                (self.wait).wait(|| metrics.name().to_string(), at, || session.map(display))
            }
            None => session.map(display),
        }
    }

    /// What is wrong with a picture that has been mapped. A B-frame comes out before a picture that it
    /// refers to, and a hidden frame never does, so those count too.
    fn damage(&mut self, frame: u32, surface: i32) -> Option<Error> {
        let session = self.session.as_mut()?;
        let found = || {
            error!(
                Corrupt,
                "NVDEC found errors in it or in a picture that it refers to"
            )
        };
        let unseen = self
            .surface_map
            .take_unseen_references(frame, self.inheritance.orphans());
        let (surfaces, status) = (&self.surface_map, session.status(surface));
        let own = match &status {
            Ok(status) => (*status == DecodeStatus::Damaged).then(found),
            // A picture whose status cannot be read is not known to be right.
            Err(unread) => Some(unread.clone()),
        };
        let damage = own
            .or_else(|| surfaces.refusal(surface).cloned())
            .or_else(|| {
                // A failure to read the status of these is met again when their turn comes.
                let is_damaged = |other| {
                    surfaces.refusal(other).is_some()
                        || session
                            .status(other)
                            .is_ok_and(|it| it == DecodeStatus::Damaged)
                };
                unseen.into_iter().any(is_damaged).then(found)
            });
        let status = status.ok().filter(|_| damage.is_none());
        (self.inheritance).note_status(frame, surface, status.unwrap_or(DecodeStatus::Damaged));
        damage
    }
}

impl Drop for SessionState {
    fn drop(&mut self) {
        let time = self.shared.settings.idle_time;
        if self.release_surfaces()
            && !time.is_zero()
            && let Some(session) = self.session.take().and_then(Session::into_idle)
        {
            idle::keep(session, self.inheritance.history(), time);
        }
    }
}
