//! The virtual methods of `nvh264enc`, which delegate to a [`Session`].

mod downstream;
mod input_queue;
mod key_units;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_video::prelude::*;
use gst_video::subclass::prelude::*;
use gst_video::video_codec_state::Readable;
use gst_video::{VideoCodecFrame, VideoCodecState};
use key_units::KeyUnits;
use once_cell::sync::Lazy;
use parking_lot::{Mutex, MutexGuard};

use self::input_queue::QueuedFrame;
use super::output::FRAME_STATS;
use super::{CAT, caps};
use crate::codec::encode::availability;
use crate::codec::encode::choice::Resources;
use crate::codec::encode::session::{Format, Frame, Session};
use crate::codec::encode::settings::{BackendChoice, Settings};
use crate::codec::stream_lock::unlocked;
use crate::elements::base;
use crate::elements::base::per_gpu;
use crate::elements::base::properties::object_properties;
use crate::error::{Flow, Result, ends_stream, error};
use crate::memory::{Contexts, Importer, MemoryKind};
use crate::trace::Metrics;
use crate::work_queue::WorkQueue;

/// Makes room for a DTS before the first PTS. It is what other GStreamer encoders use.
const REORDERING_SHIFT: gst::ClockTime = gst::ClockTime::from_seconds(1000 * 3600);

#[derive(Default)]
pub struct H264Encoder {
    pub(super) settings: Mutex<Settings>,
    pub(super) active_backend: Mutex<BackendChoice>,
    pub(super) input_state: Mutex<Option<VideoCodecState<'static, Readable>>>,
    pub(super) fallback_warning: base::FallbackWarning,
    pub(super) key_units: KeyUnits,
    /// Locked only with the stream lock released, and never by the output thread.
    session: Mutex<Option<Session>>,
    /// Whether frames go through `input_queue`. The streaming thread must drain that before it uses `session`.
    queues_input: AtomicBool,
    /// Started by the first frame that needs it.
    input_queue: Mutex<Option<Arc<WorkQueue<QueuedFrame>>>>,
    pub(super) contexts: Contexts,
    pub(super) external_pool: Mutex<Option<gst::Object>>,
    pub(super) metrics: Metrics,
}

impl H264Encoder {
    pub(super) fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    /// Runs `work` with the stream lock released, so that the output thread can push meanwhile. Then it posts
    /// what the session has to tell the application.
    fn with_session<T>(
        &self,
        work: impl FnOnce(&mut Session, &Settings) -> Result<T>,
    ) -> Result<T> {
        let settings = self.settings.lock().clone();
        let (result, notices) = self.unlocked(|| match self.session.lock().as_mut() {
            Some(session) => (work(session, &settings), session.take_notices()),
            None => (Err(error!(Flushing, "the encoder has stopped")), Vec::new()),
        });
        notices.into_iter().for_each(|notice| self.announce(notice));
        result
    }

    /// Queuing speeds up frames in GL memory, but would add latency to a live stream.
    fn should_queue_input(&self, caps: &gst::Caps) -> bool {
        let mut query = gst::query::Latency::new();
        MemoryKind::of_caps(caps) == MemoryKind::Gl
            && self.unlocked(|| self.obj().sink_pad().peer_query(&mut query))
            && !query.result().0
    }

    /// Whether frames of these caps are converted to the format of a recording. See [`Session::fit_input`].
    fn fit_input(&self, caps: gst::Caps) -> Result<bool> {
        if self.input_state.lock().is_none() {
            return Ok(false);
        }
        let format = self.prepare_for(caps)?;
        self.with_session(|session, _| session.fit_input(format))
    }

    /// Encodes the frames that wait, which have the old caps, and describes the new ones.
    fn prepare_for(&self, caps: gst::Caps) -> Result<Format> {
        let allowed = self.obj().src_pad().allowed_caps();
        let format = Format::new(caps, allowed.unwrap_or_else(caps::source))?;
        self.with_input_queue(WorkQueue::drain);
        self.queues_input
            .store(self.should_queue_input(&format.caps), Ordering::Relaxed);
        Ok(format)
    }

    /// Finishes the old segment or stream, and ends any refusal of it, so that the next one is encoded whole.
    fn begin_segment(&self, event: &gst::Event) {
        let kind = event.type_();
        let element = self.obj();
        let is_new = match event.view() {
            gst::EventView::Segment(new) => *new.segment() != element.input_segment(),
            // A sticky event is sent again after a relink, and then starts nothing.
            _ => (element
                .sink_pad()
                .sticky_event::<gst::event::StreamStart>(0))
            .is_some_and(|old| old.seqnum() != event.seqnum()),
        };
        let queued = self.with_input_queue(|queue| queue.drain_before(kind));
        let coded = self.with_session(|session, _| session.drain_before(kind, is_new));
        let coded = coded.unwrap_or_else(|error| Some(error.post(&*self.obj())));
        // Before the first caps there is no session, and that counts as flushing. No frame is waiting then.
        if let Some(refusal) = coded.or(queued.flatten()) {
            self.drop_frames_after(refusal);
        }
        if is_new && kind == gst::EventType::StreamStart {
            self.key_units.end_stream();
        }
    }

    /// Logs the frames that were discarded behind a refused one. Unless a flush or an error follows, the
    /// stream may go on, so the base class is told to release them.
    fn drop_frames_after(&self, refusal: gst::FlowError) {
        if !ends_stream(Err(refusal)) {
            return;
        }
        let element = self.obj();
        let may_go_on = match refusal {
            gst::FlowError::Eos | gst::FlowError::NotNegotiated => true,
            // Downstream alone may be shut down, as while an application replaces the muxer.
            gst::FlowError::Flushing => {
                !base::is_flushing(element.sink_pad()) && !base::is_flushing(element.src_pad())
            }
            _ => false,
        };
        let releases = may_go_on && element.output_state().is_some();
        for frame in element.frames() {
            if releases {
                // Without an output buffer it pushes nothing, and posts a QoS message, which is logged.
                let _ = element.finish_frame(frame);
            } else {
                let number = frame.system_frame_number();
                gst::debug!(CAT, imp = self, "Dropping frame {number}: {refusal:?}");
            }
        }
    }

    fn unlocked<T>(&self, wait: impl FnOnce() -> T) -> T {
        unlocked(self.obj().upcast_ref::<gst_video::VideoEncoder>(), wait)
    }

    /// Lets the element, and neighbours that start before it, prefer a GPU with NVENC.
    pub(super) fn choose_suitable_gpus(&self) {
        let wants_nvenc = matches!(
            self.settings.lock().backend,
            BackendChoice::Auto | BackendChoice::Nvenc
        );
        let gpus = wants_nvenc.then(availability::gpus_with_nvenc);
        self.contexts.set_suitable(gpus.unwrap_or_default());
    }

    /// The GPU in use, or else the one that `cuda-device-id` names.
    fn known_gpu(&self) -> Option<u32> {
        let held = self
            .contexts
            .held_gpu()
            .map(|gpu| gpu.context().device().id);
        held.or(self.contexts.device_id().try_into().ok())
    }

    /// Called for the first caps. By then upstream has chosen its GPU, and the encoder can take the same.
    fn start_session(&self) -> Result<()> {
        let (element, wanted) = (self.obj(), self.settings.lock().backend);
        let mut resources =
            Resources::new(element.upcast_ref(), &self.contexts, wanted, &self.metrics);
        resources.application_pool = self.application_pool();
        let importer = Importer::new(&self.contexts, &*element, &self.metrics)?;
        let weak = element.downgrade();
        let sink = move |coded| {
            weak.upgrade()
                .ok_or(gst::FlowError::Flushing)?
                .imp()
                .deliver(coded)
        };
        let pad = element.src_pad().clone();
        let consumer = move || downstream::worst_consumer(&pad);
        let session = Session::new(
            element.upcast_ref(),
            resources,
            importer,
            Box::new(sink),
            consumer,
        );
        self.replace_session(Some(session));
        Ok(())
    }

    /// `extern-cuda-bufferpool`, activated. The application may share it, so it is left active.
    fn application_pool(&self) -> Option<gst::BufferPool> {
        let (object, gpu) = self
            .external_pool
            .lock()
            .clone()
            .zip(self.contexts.held_gpu())?;
        let pool = object.downcast::<gst::BufferPool>().ok();
        let usable = pool.filter(|pool| gpu.owns_pool(pool) && pool.set_active(true).is_ok());
        if usable.is_none() {
            gst::element_imp_warning!(
                self,
                gst::LibraryError::Settings,
                ("extern-cuda-bufferpool is not used: give it a configured GstCudaBufferPool of the pipeline's CUDA context")
            );
        }
        usable
    }

    fn replace_session(&self, session: Option<Session>) {
        self.unlocked(|| *self.session.lock() = session);
    }

    /// Shifts the output's times if there are B-frames. The base class can do that only at the start of a
    /// stream, or after a flush.
    fn shift_timestamps(&self, reorders: bool) {
        self.obj().set_min_pts(reorders.then_some(REORDERING_SHIFT));
    }

    fn flow(&self, result: Result<Flow>) -> Flow {
        result.map_err(|error| error.post(&*self.obj()))?
    }

    fn loggable(&self, error: crate::error::Error) -> gst::LoggableError {
        let _ = error.post(&*self.obj());
        gst::loggable_error!(CAT, "{error}")
    }
}

#[glib::object_subclass]
impl ObjectSubclass for H264Encoder {
    const NAME: &'static str = "GstRsNvH264Enc";
    type Type = super::H264Encoder;
    type ParentType = gst_video::VideoEncoder;
}

impl ObjectImpl for H264Encoder {
    object_properties!();

    fn signals() -> &'static [glib::subclass::Signal] {
        static SIGNALS: Lazy<[glib::subclass::Signal; 1]> = Lazy::new(|| {
            [glib::subclass::Signal::builder(FRAME_STATS)
                .param_types([gst::Structure::static_type()])
                .build()]
        });
        &*SIGNALS
    }

    fn constructed(&self) {
        self.parent_constructed();
        base::name_after_factory(&*self.obj());
        self.contexts
            .set_device_id(per_gpu::default_device_id(&*self.obj()));
        self.choose_suitable_gpus();
        let element = self.obj().downgrade();
        self.obj()
            .src_pad()
            .add_probe(gst::PadProbeType::BUFFER, move |_, info| {
                if let Some((element, buffer)) = element.upgrade().zip(info.buffer_mut()) {
                    element.imp().before_push(buffer);
                }
                gst::PadProbeReturn::Ok
            });
    }
}

impl GstObjectImpl for H264Encoder {}

impl ElementImpl for H264Encoder {
    base::element_metadata!(
        "NVIDIA H.264 video encoder",
        "Codec/Encoder/Video/Hardware",
        "Encodes H.264 on NVENC, in CUDA kernels or in software"
    );

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: Lazy<[gst::PadTemplate; 2]> =
            Lazy::new(|| base::always_pads(&caps::sink(&MemoryKind::ALL), &caps::source()));
        &*TEMPLATES
    }

    fn post_message(&self, message: gst::Message) -> bool {
        base::count_qos_drop(&message, *CAT, &self.metrics);
        self.parent_post_message(message)
    }
}

impl VideoEncoderImpl for H264Encoder {
    /// Applications go to READY to learn whether an encoder can be used.
    fn open(&self) -> Result<(), gst::ErrorMessage> {
        let wanted = self.settings.lock().backend;
        Ok(availability::check(wanted, self.known_gpu())?)
    }

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        self.metrics.set_name(&self.obj().name());
        self.metrics.set_memory_out(MemoryKind::System.name());
        self.metrics.reset();
        self.fallback_warning.reset();
        self.key_units.reset();
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.stop_input_queue();
        self.replace_session(None);
        self.contexts.release();
        *self.input_state.lock() = None;
        Ok(())
    }

    fn set_format(
        &self,
        state: &VideoCodecState<'static, Readable>,
    ) -> Result<(), gst::LoggableError> {
        let caps = (state.caps_owned())
            .ok_or_else(|| gst::loggable_error!(CAT, "the input has no caps"))?;
        if caps::is_placeholder(&caps) {
            return Ok(());
        }
        let format = self
            .prepare_for(caps)
            .map_err(|error| self.loggable(error))?;
        gst::debug!(
            CAT,
            imp = self,
            "Negotiated {} in. Downstream allows {}",
            format.caps,
            format.allowed
        );
        let is_first = self.input_state.lock().is_none();
        if is_first {
            self.start_session().map_err(|error| self.loggable(error))?;
        }
        let reorders = self
            .with_session(|session, settings| {
                session
                    .set_format(format, settings)
                    .map(|()| session.reorders())
            })
            .map_err(|error| self.loggable(error))?;
        *self.input_state.lock() = Some(state.clone());
        if is_first {
            self.shift_timestamps(reorders);
        }
        Ok(())
    }

    fn handle_frame(&self, frame: VideoCodecFrame) -> Flow {
        let id = frame.system_frame_number();
        let buffer = frame.input_buffer_owned().ok_or(gst::FlowError::Error)?;
        let segment = self.obj().input_segment().downcast::<gst::ClockTime>().ok();
        let running_time =
            segment.and_then(|it| it.to_running_time(buffer.pts()?.max(it.start()?)));
        let input = Frame {
            id,
            running_time,
            force_idr: self
                .key_units
                .forces(self.obj().upcast_ref(), id, running_time),
            buffer,
            pts: frame.pts(),
        };
        drop(frame);
        let flow = match self.queues_input.load(Ordering::Relaxed) {
            true => self.queue_input(input),
            false => self
                .flow(self.with_session(|session, settings| session.encode(input, None, settings))),
        };
        flow.inspect_err(|&refusal| self.drop_frames_after(refusal))
    }

    fn finish(&self) -> Flow {
        if self.input_state.lock().is_none() {
            return Ok(gst::FlowSuccess::Ok);
        }
        let queued = self.with_input_queue(|queue| {
            queue.drain();
            queue.take_flow()
        });
        self.stop_input_queue();
        let drained = self.flow(self.with_session(|session, _| session.drain()));
        let flow = queued.map_or(drained, |queued| queued.and(drained));
        base::check_last_frames(&*self.obj(), flow)
            .inspect_err(|&refusal| self.drop_frames_after(refusal))
    }

    fn flush(&self) -> bool {
        self.stop_input_queue();
        let flush = |session: &mut Session, _: &Settings| {
            session.flush();
            Ok(session.reorders())
        };
        // Before the first caps there is no session, and nothing to flush.
        if let Ok(reorders) = self.with_session(flush) {
            self.shift_timestamps(reorders);
        }
        self.key_units.reset();
        true
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> gst::Caps {
        let wanted = self.settings.lock().backend;
        let kinds = MemoryKind::preferred(wanted != BackendChoice::Software);
        let all = self.obj().proxy_getcaps(Some(&caps::sink(kinds)), filter);
        match availability::preferred_sizes(wanted, self.known_gpu()) {
            Some(sizes) => caps::preferring(all, sizes),
            None => all,
        }
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if let gst::EventType::Segment | gst::EventType::StreamStart = event.type_() {
            self.begin_segment(&event);
        }
        if let gst::EventView::Caps(new) = event.view() {
            match self.fit_input(new.caps_owned()) {
                Ok(false) => {}
                // The base class would copy the new size and colours into the output caps.
                Ok(true) => return true,
                Err(error) => {
                    let _ = error.post(&*self.obj());
                    return false;
                }
            }
            let old = self
                .input_state
                .lock()
                .as_ref()
                .and_then(|it| it.caps_owned());
            if let Some(between) = old.and_then(|old| caps::placeholder_between(&old, new.caps())) {
                self.parent_sink_event(gst::event::Caps::new(&between));
            }
        }
        self.key_units.intercept_request(&event) || self.parent_sink_event(event)
    }

    fn src_event(&self, event: gst::Event) -> bool {
        self.key_units.intercept_request(&event) || self.parent_src_event(event)
    }

    fn sink_query(&self, query: &mut gst::QueryRef) -> bool {
        self.contexts.answer(&*self.obj(), query) || self.parent_sink_query(query)
    }

    fn src_query(&self, query: &mut gst::QueryRef) -> bool {
        self.contexts.answer(&*self.obj(), query) || self.parent_src_query(query)
    }

    fn propose_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        self.with_input_queue(WorkQueue::drain);
        self.with_session(|session, _| session.propose_allocation(&self.contexts, query))
            .map_err(|error| gst::loggable_error!(CAT, "{error}"))
    }
}
