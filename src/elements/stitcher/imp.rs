//! The stitcher's virtual methods.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use gst_base::prelude::*;
use gst_base::{AGGREGATOR_FLOW_NEED_DATA, AggregatorPad};
use gst_video::prelude::*;
use gst_video::subclass::AggregateFramesToken;
use gst_video::subclass::prelude::*;
use parking_lot::{Mutex, MutexGuard, ReentrantMutex};

use super::camera_seek::TimeSeek;
use super::live_start::LiveStart;
use super::pad::{self, CameraPad};
use super::properties::{Settings, Span};
use super::segments::Segments;
use super::startup::Startup;
use super::state::{Calibration, State};
use super::{CAT, VideoStitcher, caps};
use crate::elements::base::output_queue::OutputQueue;
use crate::elements::base::properties::object_properties;
use crate::elements::base::signed_time::{signed, time};
use crate::elements::base::{self, FallbackWarning, KernelBackend};
use crate::error::{Flow, error};
use crate::fallback::{self, Backend};
use crate::memory::{self, Contexts, Exporter, MemoryKind};
use crate::stitch::render::backend::Renderer;
use crate::stitch::render::{INPUT_FORMATS, OUTPUT_FORMATS};
use crate::stitch::rig::MAX_CAMERAS;
use crate::trace::Metrics;

/// The buffers of one camera that are held at once: one queued on the pad, one being shown, and the one
/// before that. Frames in flight make the camera's pool grow further.
const HELD_INPUTS: u32 = 3;

/// `state` or `loading` may be held while `calibration` is taken, and `segments` while `state` is. No other two of
/// these locks are held together.
#[derive(Default)]
pub struct Stitcher {
    pub(super) settings: Mutex<Settings>,
    pub(super) active: Mutex<KernelBackend>,
    pub(super) calibration: Mutex<Calibration>,
    /// Held from reading the paths of the calibration until their planner is in place, so that no change is lost.
    pub(super) loading: Mutex<()>,
    pub(super) state: Mutex<Option<State>>,
    pub(super) startup: Mutex<Startup>,
    pub(super) live_start: Mutex<LiveStart>,
    pub(super) segments: Segments,
    /// The latency at which the sinks play. They may hold each frame for that long.
    pub(super) pipeline_latency: Mutex<gst::ClockTime>,
    /// Held from finding a free pad number until the pad is added. A `pad-added` handler may ask for more.
    numbering: ReentrantMutex<()>,
    /// The pads that were released before they had a stream, by name. While `decodebin` has no pad to link,
    /// gst-launch requests ours, sets its properties and releases it. It does not set them again.
    unused_pads: Mutex<HashMap<glib::GString, CameraPad>>,
    pub(super) output_queue: OnceLock<OutputQueue>,
    pub(super) contexts: Contexts,
    pub(super) metrics: Metrics,
}

impl Stitcher {
    pub(super) fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    /// The time at which the output ends, by the cameras' durations and offsets.
    fn duration(&self) -> Option<gst::ClockTime> {
        let end = |pad: &CameraPad| {
            let duration = signed(pad.peer_query_duration()?);
            Some(time(duration.saturating_add(pad.ts_offset())))
        };
        let (mut cameras, span) = (self.cameras(), self.settings().span);
        cameras.retain(|pad| span == Span::Longest || !pad.is_repeat_after_eos());
        let ends = cameras.iter().map(end).collect::<Option<Vec<_>>>()?;
        match span {
            Span::Longest => ends.into_iter().max(),
            Span::Shared => ends.into_iter().min(),
        }
    }

    fn stitch_next(&self, timeout: bool) -> Flow {
        let cameras = self.cameras();
        // The base class would go ahead without a camera whose buffer `clip` drops when it looks.
        for pad in &cameras {
            if pad.peek_buffer().is_none() && !pad.is_eos() {
                if !timeout {
                    return Err(AGGREGATOR_FLOW_NEED_DATA);
                }
                pad.accept_any_time();
            }
        }
        self.await_cameras(&cameras, timeout)?;
        // The base class would wait for ever for the caps of inputs that ended without any.
        if self.obj().video_info().is_none()
            && !cameras.is_empty()
            && cameras.iter().all(|pad| pad.is_eos())
        {
            return Err(gst::FlowError::Eos);
        }
        self.start_live(&cameras, timeout)?;
        let flow = self.parent_aggregate(timeout);
        self.post_messages();
        if flow.is_err_and(|flow| flow != AGGREGATOR_FLOW_NEED_DATA) {
            self.drain();
        }
        // The stitcher is the source of its stream, so nothing upstream can report an unlinked pad for it.
        if flow == Err(gst::FlowError::Eos)
            && let Some(refusal @ gst::FlowError::NotLinked) =
                self.output_queue().drain_before(gst::EventType::Eos)
        {
            base::post_refusal(&*self.obj(), refusal);
        }
        flow
    }
}

#[glib::object_subclass]
impl ObjectSubclass for Stitcher {
    const NAME: &'static str = "GstRsVideoStitcher";
    type Type = VideoStitcher;
    type ParentType = gst_video::VideoAggregator;
    type Interfaces = (gst::ChildProxy,);
}

impl ObjectImpl for Stitcher {
    fn constructed(&self) {
        self.parent_constructed();
        base::name_after_factory(&*self.obj());
    }

    object_properties!();
}

impl GstObjectImpl for Stitcher {}

impl ElementImpl for Stitcher {
    base::element_metadata!(
        "Video stitcher",
        "Filter/Editor/Video/Compositor",
        "Joins the frames of several cameras into one panorama, with CUDA or on the CPU"
    );

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            use gst::{PadDirection, PadPresence};
            let template =
                |name, direction, presence, formats: &[gst_video::VideoFormat], pad_type| {
                    let caps = caps::limited(memory::template_caps(&MemoryKind::ALL, formats));
                    gst::PadTemplate::with_gtype(name, direction, presence, &caps, pad_type)
                        .expect("the template is valid")
                };
            [
                template(
                    "sink_%u",
                    PadDirection::Sink,
                    PadPresence::Request,
                    &memory::FORMATS,
                    CameraPad::static_type(),
                ),
                template(
                    "src",
                    PadDirection::Src,
                    PadPresence::Always,
                    OUTPUT_FORMATS,
                    AggregatorPad::static_type(),
                ),
            ]
        });
        &*TEMPLATES
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        if transition == gst::StateChange::NullToReady {
            let wanted = self.settings().backend;
            wanted.check(&*self.obj())?;
        }
        self.parent_change_state(transition)
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        name: Option<&str>,
        caps: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        // Two `decodebin`s ask from threads of their own, and must not be given the same number.
        let numbering = self.numbering.lock();
        // The lowest free number, so that a camera that is plugged in again gets its place back.
        let is_free = |number: &usize| self.obj().static_pad(&format!("sink_{number}")).is_none();
        let number = match name.filter(|name| !name.contains('%')) {
            Some(name) => {
                pad::number_in(name).filter(|number| *number < MAX_CAMERAS && is_free(number))
            }
            None => (0..MAX_CAMERAS).find(is_free),
        };
        let pad =
            self.parent_request_new_pad(template, Some(&format!("sink_{}", number?)), caps)?;
        drop(numbering);
        let unused = self.unused_pads.lock().remove(&pad.name());
        unused.inspect(|unused| unused.copy_settings_to(&pad));
        pad.add_probe(gst::PadProbeType::BUFFER, before_queue);
        self.obj().child_added(&pad, &pad.name());
        Some(pad)
    }

    fn post_message(&self, message: gst::Message) -> bool {
        base::count_qos_drop(&message, *CAT, &self.metrics);
        self.parent_post_message(message)
    }

    fn release_pad(&self, pad: &gst::Pad) {
        if let Some(camera) = pad.downcast_ref::<CameraPad>()
            && camera.stream().start.is_none()
        {
            self.unused_pads.lock().insert(pad.name(), camera.clone());
        }
        self.obj().child_removed(pad, &pad.name());
        self.parent_release_pad(pad);
    }
}

/// Lets `gst-launch-1.0` set pad properties, as in `sink_1::ts-offset=40000000`.
impl ChildProxyImpl for Stitcher {
    fn children_count(&self) -> u32 {
        self.obj().num_sink_pads().into()
    }

    fn child_by_name(&self, name: &str) -> Option<glib::Object> {
        self.obj().static_pad(name).map(Cast::upcast)
    }

    fn child_by_index(&self, index: u32) -> Option<glib::Object> {
        self.obj()
            .sink_pads()
            .into_iter()
            .nth(index as usize)
            .map(Cast::upcast)
    }
}

impl AggregatorImpl for Stitcher {
    fn start(&self) -> Result<(), gst::ErrorMessage> {
        self.load_calibration()?;
        self.metrics.reset();
        self.metrics.set_name(&self.obj().name());
        let wanted = self.settings().backend;
        let (choice, renderer) = fallback::choose(wanted, |backend| match backend {
            KernelBackend::Cuda => (self.contexts.gpu(&*self.obj()))
                .and_then(|gpu| Renderer::cuda(&gpu, &self.metrics))
                .inspect_err(|_| self.contexts.release()),
            _ => Ok(Renderer::cpu()),
        })
        .inspect_err(|_| self.calibration.lock().planner = None)?;
        FallbackWarning::default().announce(&*self.obj(), *CAT, &choice);
        *self.active.lock() = choice.backend;
        self.metrics.set_backend(choice.backend.nick());
        self.obj().notify("active-backend");
        *self.state.lock() = Some(State::new(choice.backend, renderer));
        self.begin_startup();
        self.post_messages();
        self.parent_start()
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.flush_output();
        *self.startup.lock() = Startup::default();
        *self.live_start.lock() = LiveStart::default();
        *self.pipeline_latency.lock() = gst::ClockTime::ZERO;
        self.segments.stop();
        self.cameras().iter().for_each(CameraPad::stop);
        *self.state.lock() = None;
        self.calibration.lock().planner = None;
        self.contexts.release();
        self.parent_stop()
    }

    fn flush(&self) -> Flow {
        self.segments.flush();
        if let Some(state) = self.state.lock().as_mut() {
            state.flush();
        }
        self.parent_flush()
    }

    fn clip(&self, pad: &AggregatorPad, buffer: gst::Buffer) -> Option<gst::Buffer> {
        (pad.downcast_ref::<CameraPad>()?).place(buffer, self.obj().src_pad().upcast_ref())
    }

    fn sink_event_pre_queue(&self, pad: &AggregatorPad, event: gst::Event) -> Flow {
        let Some(camera) = pad.downcast_ref::<CameraPad>() else {
            return self.parent_sink_event_pre_queue(pad, event);
        };
        let seqnum = event.seqnum();
        match event.view() {
            gst::EventView::Segment(event) => match event.segment().downcast_ref() {
                Some(segment) => self.begin_segment(camera, seqnum, segment.clone()),
                // The base class aborts on any other format.
                None => Err(error!(
                    Unsupported,
                    "{} needs a stream in time format; set format=time on an appsrc",
                    pad.name()
                )
                .post(&*self.obj())),
            },
            gst::EventView::SegmentDone(_) if self.expects_segment_done() => self.end_pass(camera),
            gst::EventView::Gap(gap) if !camera.timeline().accept_gap(gap.get().0) => {
                Ok(gst::FlowSuccess::Ok)
            }
            gst::EventView::FlushStop(_) => {
                let flow = self.parent_sink_event_pre_queue(pad, event);
                camera.note_seek(seqnum);
                flow
            }
            _ => self.parent_sink_event_pre_queue(pad, event),
        }
    }

    fn sink_event(&self, pad: &AggregatorPad, event: gst::Event) -> bool {
        if event.is_serialized()
            && !matches!(
                event.type_(),
                gst::EventType::FlushStop | gst::EventType::Gap
            )
        {
            self.drain();
        }
        let camera = pad.downcast_ref::<CameraPad>();
        camera.inspect(|camera| camera.follow(&event));
        match event.view() {
            gst::EventView::Segment(_) => {
                self.output_queue().drain_before(event.type_());
                self.parent_sink_event(pad, event)
            }
            gst::EventView::Caps(event) => {
                gst::debug!(CAT, obj = pad, "Negotiated {}", event.caps());
                let caps = caps::as_progressive(event.caps());
                let send = || self.parent_sink_event(pad, gst::event::Caps::new(&caps));
                // The base class applies a pad's first caps at once and keeps later ones for the next
                // buffer, even across a stop. A second call replaces any that are left from before.
                let twice = camera.is_some_and(|camera| camera.caps_changed_since_stop(&caps));
                send() && (!twice || send())
            }
            gst::EventView::FlushStart(_) => {
                let handled = self.parent_sink_event(pad, event);
                // The queue is emptied now. In `flush` it would be too late: pushing an old frame there makes
                // the base class send the new segment. But downstream starts flushing only when every
                // camera has, and before that a push may block for ever.
                if base::is_flushing(self.obj().src_pad()) {
                    self.flush_output();
                }
                handled
            }
            _ => self.parent_sink_event(pad, event),
        }
    }

    /// The base class answers serialised queries on its own thread, and in 1.22 a flush frees one even
    /// while it is being answered. The pools do not depend on downstream, so they are offered here.
    fn sink_query_pre_queue(&self, pad: &AggregatorPad, query: &mut gst::QueryRef) -> bool {
        let gst::QueryViewMut::Allocation(query) = query.view_mut() else {
            return self.parent_sink_query_pre_queue(pad, query);
        };
        let number = pad.downcast_ref().map_or(0, CameraPad::number);
        // Deinterlacing keeps one more.
        let info = (query.get().0).and_then(|caps| gst_video::VideoInfo::from_caps(caps).ok());
        let held = HELD_INPUTS + u32::from(info.is_some_and(|info| info.is_interlaced()));
        self.with_state(|state| self.importer(state, number))
            .and_then(|importer| importer.propose_allocation(&self.contexts, query, held))
            .inspect_err(|error| gst::warning!(CAT, imp = self, "{error}"))
            .is_ok()
    }

    fn sink_query(&self, pad: &AggregatorPad, query: &mut gst::QueryRef) -> bool {
        if let gst::QueryView::Drain(_) = query.view() {
            self.drain();
            // A flush during the wait may have freed `query`, so a new one is sent.
            return self.parent_sink_query(pad, &mut gst::query::Drain::new());
        }
        self.answer(&[INPUT_FORMATS, &memory::FORMATS], query) || self.parent_sink_query(pad, query)
    }

    fn src_event(&self, event: gst::Event) -> bool {
        match event.view() {
            gst::EventView::Seek(seek) => {
                if let Some(answer) = self.defer_seek(seek) {
                    return answer;
                }
                if let Some(seek) = TimeSeek::of(seek) {
                    return self.seek(seek, event);
                }
            }
            gst::EventView::Latency(event) => *self.pipeline_latency.lock() = event.latency(),
            _ => {}
        }
        self.parent_src_event(event)
    }

    fn src_query(&self, query: &mut gst::QueryRef) -> bool {
        if let gst::QueryViewMut::Duration(query) = query.view_mut()
            && query.format() == gst::Format::Time
            && let Some(duration) = self.duration()
        {
            query.set(duration);
            return true;
        }
        self.answer(&[OUTPUT_FORMATS], query) || self.parent_src_query(query)
    }

    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        // The old exporter goes first, because downstream may offer its pool again.
        let decided = self.set_exporter(None).and_then(|()| {
            self.set_exporter(Some(Exporter::new(
                &self.contexts,
                &*self.obj(),
                &self.metrics,
                query,
            )?))
        });
        // The base class would stop a pool that it knows of at the next negotiation, even one still in use.
        while query.allocation_pools().next().is_some() {
            query.remove_nth_allocation_pool(0);
        }
        decided.map_err(|error| gst::loggable_error!(CAT, "{}", error.post(&*self.obj())))
    }

    fn negotiate(&self) -> bool {
        // The output's size and rate depend on every camera.
        if self.startup.lock().is_holding() {
            self.obj().src_pad().mark_reconfigure();
            return true;
        }
        self.drain();
        self.parent_negotiate()
    }

    fn update_src_caps(&self, offered: &gst::Caps) -> Result<gst::Caps, gst::FlowError> {
        self.choose_caps(offered)
            .map_err(|error| error.post(&*self.obj()))?
            .ok_or(AGGREGATOR_FLOW_NEED_DATA)
    }

    fn fixate_src_caps(&self, caps: gst::Caps) -> gst::Caps {
        gst::debug!(CAT, imp = self, "Negotiated {caps} out");
        caps
    }

    fn aggregate(&self, timeout: bool) -> Flow {
        self.aggregate_in_segment(|| self.stitch_next(timeout))
    }

    fn finish_buffer(&self, buffer: gst::Buffer) -> Flow {
        self.render_and_push(buffer)
    }
}

impl VideoAggregatorImpl for Stitcher {
    /// This empty buffer only collects the timestamps. `finish_buffer` copies them to the real one.
    fn create_output_buffer(&self) -> Result<Option<gst::Buffer>, gst::FlowError> {
        Ok(Some(gst::Buffer::new()))
    }

    fn aggregate_frames(&self, token: &AggregateFramesToken, output: &mut gst::BufferRef) -> Flow {
        if let Some(info) = self.obj().video_info() {
            keep_to_one_frame(output, info.fps());
        }
        self.select_inputs(token, output)
            .map_err(|error| error.post(&*self.obj()))?
    }
}

/// Sees each frame on its camera's thread, so that a new `ts-offset` goes into the queue ahead of it. A frame
/// that is skipped at the start is dropped here, because the queue's limit counts only running time.
fn before_queue(pad: &gst::Pad, info: &mut gst::PadProbeInfo) -> gst::PadProbeReturn {
    let element = pad.parent().and_downcast::<VideoStitcher>();
    if let (Some(element), Some(pad), Some(buffer)) = (element, pad.downcast_ref::<CameraPad>(), info.buffer())
        // After a failure the base class refuses the frame, and so tells upstream.
        && element.imp().queue_segment(pad, false).is_ok()
    {
        let mut timeline = pad.timeline();
        if let Some(filler) = timeline.fill_gap_before(buffer, || pad.current_caps()) {
            // If the pad refuses it, it refuses this frame too.
            let _ = MutexGuard::unlocked(&mut timeline, || pad.chain(filler));
        }
        if !timeline.accept(buffer) {
            let is_early = timeline.is_before_start(buffer);
            timeline.skipped = is_early.then(|| (buffer.clone(), pad.current_caps()));
            pad.log_outside(buffer.pts());
            // `Drop` on a sink pad makes GStreamer 1.22 log a critical.
            return gst::PadProbeReturn::Handled;
        }
    }
    gst::PadProbeReturn::Ok
}

/// Shortens an output buffer that the base class has made longer than one frame, keeping its end.
///
/// That happens in a seek, which moves the position before it flushes.
fn keep_to_one_frame(output: &mut gst::BufferRef, rate: gst::Fraction) {
    let frame =
        gst::ClockTime::SECOND.mul_div_round(rate.denom() as u64, rate.numer().max(1) as u64);
    if let (Some(start), Some(duration), Some(frame)) = (output.pts(), output.duration(), frame)
        && duration > frame + frame / 2
    {
        // The duration is negative if a seek has moved the start past the end.
        output.set_pts(start.wrapping_add(duration).saturating_sub(frame));
        output.set_duration(frame);
    }
}
