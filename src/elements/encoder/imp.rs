//! The virtual methods of `nvh264enc`, which delegate to a [`Session`].

mod downstream;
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
use parking_lot::Mutex;

use super::deliver::FRAME_STATS;
use super::{caps, properties};
use crate::codec::encode::availability;
use crate::codec::encode::choice::Resources;
use crate::codec::encode::feeder::Feeder;
use crate::codec::encode::session::{Format, Frame, Session};
use crate::codec::encode::settings::{BackendChoice, Settings};
use crate::codec::stream_lock::unlocked;
use crate::elements::base;
use crate::elements::base::per_gpu;
use crate::error;
use crate::error::{Flow, Result};
use crate::memory::{Contexts, Importer, MemoryKind};
use crate::trace::Metrics;

/// Makes room for a DTS before the first PTS. It is what other GStreamer encoders use.
const REORDERING_SHIFT: gst::ClockTime = gst::ClockTime::from_seconds(1000 * 3600);

static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    gst::DebugCategory::new(
        "rsnvh264enc",
        gst::DebugColorFlags::empty(),
        Some("H.264 encoder"),
    )
});

#[derive(Default)]
pub struct H264Encoder {
    pub(super) settings: Mutex<Settings>,
    pub(super) active_backend: Mutex<BackendChoice>,
    pub(super) input_state: Mutex<Option<VideoCodecState<'static, Readable>>>,
    pub(super) fallback: base::Fallback,
    pub(super) key_units: KeyUnits,
    /// Locked only with the stream lock released, and never by the output thread.
    session: Mutex<Option<Session>>,
    /// Whether frames go through `feeder`. The streaming thread then leaves `session` to it.
    batches: AtomicBool,
    /// Started by the first frame that needs it.
    feeder: Mutex<Option<Arc<Feeder>>>,
    contexts: Contexts,
    external_pool: Mutex<Option<gst::Object>>,
    metrics: Metrics,
}

impl H264Encoder {
    pub(super) fn setting(&self, name: &str) -> glib::Value {
        let property = properties::find(name).expect("GObject knows only our properties");
        (property.get)(&self.settings.lock())
    }

    pub(super) fn set_setting(&self, name: &str, value: &glib::Value) {
        let property = properties::find(name).expect("GObject knows only our properties");
        (property.set)(&mut self.settings.lock(), value);
    }

    /// Lets the output thread run while `work` does, and then passes the session's notices on.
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

    /// GL frames gain from sharing a hop, but a live stream must not be queued.
    fn should_batch(&self, caps: &gst::Caps) -> bool {
        let mut query = gst::query::Latency::new();
        MemoryKind::of_caps(caps) == MemoryKind::Gl
            && self.unlocked(|| self.obj().sink_pad().peer_query(&mut query))
            && !query.result().0
    }

    fn feed(&self, frame: Frame) -> Flow {
        let start = || {
            let weak = self.obj().downgrade();
            Arc::new(Feeder::new(move |batch| {
                let element = weak.upgrade().ok_or(gst::FlowError::Flushing)?;
                let imp = element.imp();
                imp.flow(imp.with_session(|session, _| session.encode_batch(batch)))
            }))
        };
        let feeder = Arc::clone(self.feeder.lock().get_or_insert_with(start));
        let settings = self.settings.lock().clone();
        self.unlocked(move || feeder.push(frame, settings))
    }

    /// Has every queued frame submitted, so that what follows keeps its place in the stream.
    fn settle_feeder(&self) -> Flow {
        let feeder = self.feeder.lock().clone();
        feeder.map_or(Ok(gst::FlowSuccess::Ok), |feeder| {
            self.unlocked(move || feeder.settle())
        })
    }

    /// Discards the queued frames, and forgets any failure.
    fn stop_feeder(&self) {
        let feeder = self.feeder.lock().take();
        self.unlocked(|| drop(feeder));
    }

    fn unlocked<T>(&self, wait: impl FnOnce() -> T) -> T {
        unlocked(self.obj().upcast_ref::<gst_video::VideoEncoder>(), wait)
    }

    /// Lets the element, and neighbours that start before it, prefer a GPU with NVENC.
    fn choose_suitable_gpus(&self) {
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

    /// Waits for the first caps, when upstream has chosen its GPU and the encoder can follow.
    fn start_session(&self) -> Result<()> {
        let (element, wanted) = (self.obj(), self.settings.lock().backend);
        let mut resources = Resources::new(
            element.upcast_ref(),
            &self.contexts,
            wanted,
            base::fallback_allowed(),
            &self.metrics,
        );
        resources.lent_pool = self.lent_pool();
        let importer = Importer::new(&self.contexts, &*element, &self.metrics)?;
        let weak = element.downgrade();
        let sink = move |coded| {
            weak.upgrade()
                .ok_or(gst::FlowError::Flushing)?
                .imp()
                .deliver(coded)
        };
        let pad = element.src_pad().clone();
        let downstream_follows = move || downstream::follows_new_parameter_sets(&pad);
        let session = Session::new(resources, importer, Box::new(sink), downstream_follows);
        self.replace_session(Some(session));
        Ok(())
    }

    /// `extern-cuda-bufferpool`, activated. The application may share it, so it is left active.
    fn lent_pool(&self) -> Option<gst::BufferPool> {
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

    /// The base class can do this only from the start of a stream, or after a flush.
    fn shift_timestamps(&self, reorders: bool) {
        self.obj().set_min_pts(reorders.then_some(REORDERING_SHIFT));
    }

    fn flow(&self, result: Result<Flow>) -> Flow {
        result.map_err(|error| error.post(&*self.obj()))?
    }

    fn loggable(&self, error: error::Error) -> gst::LoggableError {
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
    fn properties() -> &'static [glib::ParamSpec] {
        static SPECS: Lazy<Vec<glib::ParamSpec>> = Lazy::new(|| {
            let active = glib::ParamSpecEnum::builder::<BackendChoice>("active-backend")
                .nick("Active backend")
                .blurb("The backend in use (auto until the format is known)")
                .read_only();
            let pool = glib::ParamSpecObject::builder::<gst::Object>("extern-cuda-bufferpool")
                .nick("External CUDA buffer pool")
                .blurb("A GstCudaBufferPool for the copies of CUDA frames that cannot be encoded in place")
                .mutable_ready();
            let others = [
                active.build(),
                pool.build(),
                base::device_id_property(),
                base::stats_property(),
            ];
            properties::ALL
                .iter()
                .map(|property| property.spec.clone())
                .chain(others)
                .collect()
        });
        &SPECS
    }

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

    fn set_property(&self, _id: usize, value: &glib::Value, spec: &glib::ParamSpec) {
        match spec.name() {
            "cuda-device-id" => self.contexts.set_device_id(value.get().unwrap_or(-1)),
            "extern-cuda-bufferpool" => {
                *self.external_pool.lock() = value.get().unwrap_or_default()
            }
            name => self.set_setting(name, value),
        }
        if spec.name() == "backend" {
            self.choose_suitable_gpus();
        }
    }

    fn property(&self, _id: usize, spec: &glib::ParamSpec) -> glib::Value {
        match spec.name() {
            "active-backend" => self.active_backend.lock().to_value(),
            "cuda-device-id" => self.contexts.device_id().to_value(),
            "extern-cuda-bufferpool" => self.external_pool.lock().to_value(),
            "stats" => self.metrics.stats().to_value(),
            name => self.setting(name),
        }
    }
}

impl GstObjectImpl for H264Encoder {}

impl ElementImpl for H264Encoder {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: Lazy<gst::subclass::ElementMetadata> = Lazy::new(|| {
            gst::subclass::ElementMetadata::new(
                "NVIDIA H.264 video encoder",
                "Codec/Encoder/Video/Hardware",
                "Encodes H.264 on NVENC, in CUDA kernels or in software",
                base::AUTHOR,
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: Lazy<[gst::PadTemplate; 2]> = Lazy::new(|| {
            [
                (
                    "sink",
                    gst::PadDirection::Sink,
                    caps::sink(&MemoryKind::ALL),
                ),
                ("src", gst::PadDirection::Src, caps::source()),
            ]
            .map(|(name, direction, caps)| {
                gst::PadTemplate::new(name, direction, gst::PadPresence::Always, &caps)
                    .expect("the template is valid")
            })
        });
        &*TEMPLATES
    }
}

impl VideoEncoderImpl for H264Encoder {
    /// Applications go to READY to learn whether an encoder can be used.
    fn open(&self) -> Result<(), gst::ErrorMessage> {
        let wanted = self.settings.lock().backend;
        Ok(availability::check(
            wanted,
            self.known_gpu(),
            base::fallback_allowed(),
        )?)
    }

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        self.metrics.set_name(&self.obj().name());
        self.metrics.set_memory_out(MemoryKind::System.name());
        self.metrics.reset();
        self.fallback.reset();
        self.key_units.reset();
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.stop_feeder();
        self.replace_session(None);
        self.contexts.release();
        *self.input_state.lock() = None;
        Ok(())
    }

    fn set_format(
        &self,
        state: &VideoCodecState<'static, Readable>,
    ) -> Result<(), gst::LoggableError> {
        let element = self.obj();
        let format = Format {
            info: state.info().clone(),
            caps: state
                .caps_owned()
                .ok_or_else(|| gst::loggable_error!(CAT, "the input has no caps"))?,
            allowed: element
                .src_pad()
                .allowed_caps()
                .unwrap_or_else(caps::source),
        };
        // A failure stays on record for the next frame.
        let _ = self.settle_feeder();
        self.batches
            .store(self.should_batch(&format.caps), Ordering::Relaxed);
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
        let input = Frame {
            id,
            force_idr: self.key_units.forces(self.obj().upcast_ref(), id, &buffer),
            buffer,
            pts: frame.pts(),
        };
        drop(frame);
        if self.batches.load(Ordering::Relaxed) {
            return self.feed(input);
        }
        self.flow(self.with_session(|session, settings| session.encode(input, settings)))
    }

    fn finish(&self) -> Flow {
        if self.input_state.lock().is_none() {
            return Ok(gst::FlowSuccess::Ok);
        }
        let fed = self.settle_feeder();
        self.stop_feeder();
        let drained = self.flow(self.with_session(|session, _| session.drain()));
        base::end_codec_stream(&*self.obj(), fed.and(drained))
    }

    fn flush(&self) -> bool {
        self.stop_feeder();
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
        self.key_units.take(&event) || self.parent_sink_event(event)
    }

    fn src_event(&self, event: gst::Event) -> bool {
        self.key_units.take(&event) || self.parent_src_event(event)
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
        let _ = self.settle_feeder();
        self.with_session(|session, _| session.propose_allocation(&self.contexts, query))
            .map_err(|error| gst::loggable_error!(CAT, "{error}"))
    }
}
