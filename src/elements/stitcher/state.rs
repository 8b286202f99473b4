//! What the stitcher does between `start` and `stop`: following the calibration, and making each frame.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use glam::UVec2;
use gst::ClockTime;
use gst_base::prelude::*;
use gst_video::VideoInfo;
use gst_video::prelude::*;
use gst_video::subclass::AggregateFramesToken;
use gst_video::subclass::prelude::*;

use super::cameras::{CameraStates, OutputTime};
use super::imp::Stitcher;
use super::pace::{Pace, Turn};
use super::pad::{CameraPad, StreamInfo};
use super::properties::{PathField, Paths};
use super::{CAT, VideoStitcher, caps};
use crate::colour::{ToneMap, is_ordinary};
use crate::convert::Orientation;
use crate::elements::base::KernelBackend;
use crate::elements::base::output_queue::{OutputFrame, OutputQueue};
use crate::elements::base::signed_time::signed;
use crate::error::{Flow, Result, error};
use crate::memory::{Exporter, Importer, MemoryKind};
use crate::stitch::plan::Plan;
use crate::stitch::planner::{Pads, PlanKey, Planner};
use crate::stitch::render::backend::{RenderJob, Renderer};
use crate::stitch::render::inputs::CameraInput;
use crate::stitch::rig::{FrameShape, MAX_CAMERAS};
use crate::stitch::seams::SeamUpdater;

/// Frames in flight when the stream is not live: enough to overlap upload, stitch and download.
const DEPTH: usize = 6;
/// The same with GL memory, where one call to the GL thread copies all the frames that wait for it.
const GL_DEPTH: usize = 12;
/// The `quality` of a QoS message from an element that does not lower it.
const FULL_QUALITY: i32 = 1_000_000;
const TOO_SLOW: &str = "the live stitch cannot keep up, so frames are skipped; make the output smaller, \
    lower its frame rate, or choose a quicker `blend` or encoder";

/// The state of the streaming thread.
pub struct State {
    backend: KernelBackend,
    renderer: Renderer,
    cameras: CameraStates,
    /// The stream that each pad last showed, by the number of its STREAM_START. A seek does not clear it.
    streams: BTreeMap<usize, Option<gst::Seqnum>>,
    seam_updater: SeamUpdater,
    importers: BTreeMap<usize, Arc<Importer>>,
    exporter: Option<Arc<Exporter>>,
    /// The frame between `aggregate_frames` and `finish_buffer`. `None` if it is skipped.
    selected: Option<RenderJob>,
    pace: Pace,
    has_warned_of_pace: bool,
    messages: Vec<gst::Message>,
    frames: u64,
    /// The running time of the first of them.
    began: Option<ClockTime>,
}

impl State {
    pub fn new(backend: KernelBackend, renderer: Renderer) -> Self {
        Self {
            backend,
            renderer,
            cameras: CameraStates::default(),
            streams: BTreeMap::new(),
            seam_updater: SeamUpdater::default(),
            importers: BTreeMap::new(),
            exporter: None,
            selected: None,
            pace: Pace::default(),
            has_warned_of_pace: false,
            messages: Vec::new(),
            frames: 0,
            began: None,
        }
    }

    pub fn flush(&mut self) {
        self.cameras = CameraStates::default();
        self.pace = Pace::default();
        self.renderer.flush();
    }

    /// Begins the next pass of a loop for the cameras with these numbers.
    pub fn restart(&mut self, numbers: impl Iterator<Item = usize>) {
        self.cameras.restart(numbers);
        self.renderer.flush();
    }

    pub fn await_since_start(&mut self, pads: &[CameraPad]) {
        self.cameras.await_since_start(pads);
    }
}

/// The calibration files and, while there is a stream, the planner that works from them.
#[derive(Default)]
pub struct Calibration {
    pub paths: Paths,
    pub planner: Option<Planner>,
}

impl Stitcher {
    pub fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        work(self.state.lock().as_mut().ok_or_else(stopped)?)
    }

    pub fn with_planner<T>(&self, work: impl FnOnce(&mut Planner) -> Result<T>) -> Result<T> {
        work(
            self.calibration
                .lock()
                .planner
                .as_mut()
                .ok_or_else(stopped)?,
        )
    }

    pub fn importer(&self, state: &mut State, pad: usize) -> Result<Arc<Importer>> {
        if let Some(importer) = state.importers.get(&pad) {
            return Ok(importer.clone());
        }
        let importer = Arc::new(Importer::new(&self.contexts, &*self.obj(), &self.metrics)?);
        Ok(state.importers.entry(pad).or_insert(importer).clone())
    }

    pub fn cameras(&self) -> Vec<CameraPad> {
        let pads = self.obj().sink_pads().into_iter();
        let mut cameras: Vec<CameraPad> = pads.filter_map(|pad| pad.downcast().ok()).collect();
        cameras.sort_by_cached_key(CameraPad::number);
        cameras
    }

    /// Reads the files that are set, at the start of a stream.
    pub fn load_calibration(&self) -> Result<()> {
        let _loading = self.loading.lock();
        let paths = self.calibration.lock().paths.clone();
        let planner = paths.load()?;
        self.calibration.lock().planner = Some(planner);
        Ok(())
    }

    /// Sets one of the files. While playing, the caller's thread reads the file and makes the plan, so the
    /// stream misses no frame, and a bad file changes nothing.
    pub fn recalibrate(&self, field: PathField, path: Option<PathBuf>) {
        let loading = self.loading.lock();
        let mut calibration = self.calibration.lock();
        let paths = calibration.paths.clone().with(field, path.clone());
        let Some(previous) = calibration.planner.clone() else {
            calibration.paths = paths;
            return;
        };
        drop(calibration);
        let load = |paths: &Paths| paths.load()?.take_over_from(&previous);
        let alone = Paths::default().with(field, path);
        let next = match (&paths.map, &paths.project) {
            // The new file is tried alone first, because the other would stand in for a bad one.
            (Some(_), Some(_)) if alone.map.is_some() || alone.project.is_some() => {
                load(&alone).and_then(|_| load(&paths))
            }
            _ => load(&paths),
        };
        match next {
            Ok(next) => {
                let mut calibration = self.calibration.lock();
                calibration.paths = paths;
                calibration.planner = calibration.planner.is_some().then_some(next);
            }
            Err(cause) => {
                // A handler of the warning may set another file.
                drop(loading);
                self.warn(&format!("{cause}; the previous calibration stays in force"));
            }
        }
    }

    fn warn(&self, warning: &str) {
        gst::element_imp_warning!(self, gst::ResourceError::Settings, ("{warning}"));
    }

    /// A warning that something does not keep time, to be posted once the state is unlocked.
    fn clock_warning(&self, text: &str) -> gst::Message {
        let warning = gst::message::Warning::builder(gst::CoreError::Clock, text);
        warning.src(&*self.obj()).build()
    }

    /// Posts the warnings and messages that have gathered. No lock may be held, because a bus handler can call back.
    pub fn post_messages(&self) {
        for warning in self
            .with_planner(|planner| Ok(planner.take_warnings()))
            .unwrap_or_default()
        {
            self.warn(&warning);
        }
        for message in self
            .with_state(|state| Ok(std::mem::take(&mut state.messages)))
            .unwrap_or_default()
        {
            self.post_message(message);
        }
    }

    pub fn set_exporter(&self, exporter: Option<Exporter>) -> Result<()> {
        self.with_state(|state| {
            Ok(std::mem::replace(
                &mut state.exporter,
                exporter.map(Arc::new),
            ))
        })
        .map(drop)
    }

    /// Chooses the inputs and the plan for the frame at the time of `output`.
    pub fn select_inputs(
        &self,
        token: &AggregateFramesToken,
        output: &gst::BufferRef,
    ) -> Result<Flow> {
        let element = self.obj();
        let info = element.video_info().ok_or_else(stopped)?;
        let segment = self.output_segment();
        let stream_time = segment.to_stream_time(output.pts());
        if let Some(stream_time) = stream_time {
            // It fails only where a control source has no value yet, which leaves the property as it is.
            let _ = element.sync_values(stream_time);
        }
        let (settings, cameras) = (*self.settings.lock(), self.cameras());
        let latency = element.latency();
        let running_time = segment.to_running_time(output.pts()).unwrap_or_default();
        let duration = output.duration().unwrap_or_default();
        let turn = latency.and_then(|it| self.turn(&cameras, running_time, duration, it));
        self.with_state(|state| {
            let now = OutputTime {
                running_time,
                duration,
                live: latency.is_some(),
                stitched: state.frames,
                lags: turn.as_ref().is_some_and(|turn| state.pace.lags(turn)),
                hold: settings.hold_time(),
                span: settings.span,
            };
            for change in state.cameras.update(&cameras, token, now) {
                gst::debug!(CAT, imp = self, "{change}");
                let message = gst::message::Element::builder(change).src(&*element);
                state.messages.push(message.build());
            }
            for (pad, delay) in state.cameras.take_late() {
                state
                    .messages
                    .push(self.clock_warning(&too_late(pad, delay)));
            }
            if state.cameras.is_over(&cameras, now) {
                return Ok(Err(gst::FlowError::Eos));
            }
            state.selected = None;
            if !state.cameras.has_begun(now)
                || turn.is_some_and(|turn| self.skip_if_late(state, turn, output))
            {
                return Ok(Ok(gst::FlowSuccess::Ok));
            }
            let (mut pads, mut present, mut inputs) =
                (shapes(&cameras), [false; MAX_CAMERAS], Vec::new());
            let mut begins_stream = false;
            for (pad, frame, stream) in state.cameras.frames() {
                let before = state.streams.insert(pad, stream.start);
                begins_stream |= before.is_some_and(|before| before != stream.start);
                pads.insert(pad, Some(shape_of(&frame.info, stream.orientation)));
                present[pad] = true;
                inputs.push(CameraInput {
                    pad,
                    tone: self.tone_map(&frame.info, &stream, &info),
                    is_output_deep: info.comp_depth(0) > 8,
                    frame,
                    importer: self.importer(state, pad)?,
                });
            }
            let began = *state.began.get_or_insert(running_time);
            let time = match now.live {
                true => running_time.saturating_sub(began),
                false => stream_time.unwrap_or_default(),
            };
            let mut key = PlanKey {
                pads,
                present,
                output: shape_of(&info, Orientation::default()),
                options: settings.options(state.backend),
            };
            let plan = self.with_planner(|planner| {
                if begins_stream {
                    planner.reset_seams();
                    state.seam_updater.restart();
                }
                planner.follow_keyframes(&mut key, time.seconds_f64())?;
                planner.plan(&key)
            })?;
            if now.live && state.frames == 0 {
                state.renderer.prepare_to_move(&plan)?;
            }
            let mut job = RenderJob {
                number: state.frames,
                plan,
                inputs,
                begins_stream,
            };
            let sample_luma = || state.renderer.sample_luma(&job);
            if let Some(plan) = state
                .seam_updater
                .before_frame(&job.plan, now.live, sample_luma)?
            {
                self.replace_plan(&job, &plan)?;
                job.plan = plan;
            }
            state.selected = Some(job);
            state.frames += 1;
            Ok(Ok(gst::FlowSuccess::Ok))
        })
    }

    /// How a live frame stands against the clock. `None` unless the element plays.
    fn turn(
        &self,
        cameras: &[CameraPad],
        start: ClockTime,
        duration: ClockTime,
        latency: ClockTime,
    ) -> Option<Turn> {
        let (now, latency) = (
            self.playing_time()?,
            latency.max(*self.pipeline_latency.lock()),
        );
        Some(Turn {
            now,
            start,
            duration,
            delay: now.saturating_sub(start.saturating_add(latency)),
            cameras: cameras.iter().map(|pad| pad.timeline().newest).collect(),
        })
    }

    /// Whether the frame is skipped. If so, the messages that tell of it are queued.
    fn skip_if_late(&self, state: &mut State, turn: Turn, output: &gst::BufferRef) -> bool {
        use gst::format::Buffers;
        let (start, delay) = (turn.start, turn.delay);
        if !state.pace.should_skip(turn) {
            return false;
        }
        let (element, processed, skipped) = (self.obj(), state.pace.processed, state.pace.skipped);
        if !std::mem::replace(&mut state.has_warned_of_pace, true) {
            state.messages.push(self.clock_warning(TOO_SLOW));
        }
        let proportion = (processed + skipped) as f64 / processed.max(1) as f64;
        let qos = gst::message::Qos::builder(true)
            .running_time(start)
            .stream_time(self.output_segment().to_stream_time(output.pts()))
            .timestamp(output.pts())
            .duration(output.duration())
            .values(signed(delay), proportion, FULL_QUALITY)
            .stats(Buffers::from_u64(processed), Buffers::from_u64(skipped));
        state.messages.push(qos.src(&*element).build());
        true
    }

    /// What gives a camera's frames the transfer function and primaries of the output, if they have others.
    fn tone_map(
        &self,
        input: &VideoInfo,
        stream: &StreamInfo,
        output: &VideoInfo,
    ) -> Option<ToneMap> {
        if is_ordinary(&input.colorimetry()) && is_ordinary(&output.colorimetry()) {
            return None;
        }
        let output = self.obj().src_pad().current_caps()?;
        ToneMap::between(stream.caps.as_ref()?, &output)
    }

    /// Renders the selected frame. A live one goes out at once. Otherwise the next ones are submitted while
    /// it is being finished.
    pub fn render_and_push(&self, metadata: gst::Buffer) -> Flow {
        if self
            .state
            .lock()
            .as_ref()
            .is_some_and(|it| it.selected.is_none())
        {
            return Ok(gst::FlowSuccess::Ok);
        }
        let live = self.obj().latency().is_some();
        let submitted = self.with_state(|state| {
            let (job, exporter) = state
                .selected
                .take()
                .zip(state.exporter.as_ref())
                .ok_or_else(stopped)?;
            let inputs = job
                .inputs
                .iter()
                .map(|input| MemoryKind::of_buffer(&input.frame.buffer));
            let depth = match (
                live,
                inputs
                    .chain([exporter.kind()])
                    .any(|kind| kind == MemoryKind::Gl),
            ) {
                (true, _) => 1,
                (false, false) => DEPTH,
                (false, true) => GL_DEPTH,
            };
            let latency_span = self.metrics.latency_span(job.number);
            let work = state.renderer.submit(&job, exporter, &self.metrics)?;
            Ok((
                OutputFrame {
                    work,
                    metadata,
                    latency_span,
                },
                depth,
                job,
            ))
        });
        let (frame, depth, job) = submitted.map_err(|error| error.post(&*self.obj()))?;
        let flow = self.output_queue().send(frame, depth)?;
        self.with_state(|state| self.update_seams(state, &job, live))
            .map_err(|error| error.post(&*self.obj()))?;
        Ok(flow)
    }

    fn update_seams(&self, state: &mut State, job: &RenderJob, live: bool) -> Result<()> {
        let sample_luma = || state.renderer.sample_luma(job);
        let Some(plan) = state
            .seam_updater
            .after_frame(&job.plan, live, sample_luma)?
        else {
            return Ok(());
        };
        self.replace_plan(job, &plan)?;
        state.renderer.prepare(&plan)
    }

    fn replace_plan(&self, job: &RenderJob, plan: &Arc<Plan>) -> Result<()> {
        self.with_planner(|planner| {
            planner.replace_plan(&job.plan, plan);
            Ok(())
        })
    }

    pub fn output_queue(&self) -> &OutputQueue {
        let finish = |pad: &gst::Pad, buffer| {
            let element = pad.parent().and_downcast::<VideoStitcher>();
            element
                .ok_or(gst::FlowError::Flushing)?
                .imp()
                .parent_finish_buffer(buffer)
        };
        self.output_queue.get_or_init(|| {
            OutputQueue::new(
                self.obj().src_pad().upcast_ref(),
                &self.metrics,
                *CAT,
                finish,
            )
        })
    }

    /// Waits until every frame has gone, so that whatever is sent next comes after them.
    pub fn drain(&self) {
        self.output_queue().drain();
    }

    /// Drains, and forgets that downstream refused those frames.
    pub fn flush_output(&self) {
        self.output_queue().drain_before(gst::EventType::FlushStop);
    }
}

fn too_late(pad: usize, delay: ClockTime) -> String {
    format!(
        "the frames on sink_{pad} come {} ms too late to be stitched with those of the same time; \
         raise `latency` by that much, or if the delay grows, put `queue leaky=downstream max-size-buffers=1` \
         before the element that is too slow",
        delay.mseconds()
    )
}

fn stopped() -> crate::error::Error {
    error!(Flushing, "the stitcher is stopped")
}

fn shape_of(info: &VideoInfo, orientation: Orientation) -> FrameShape {
    FrameShape {
        size: UVec2::new(info.width(), info.height()),
        pixel_aspect: caps::pixel_aspect(info.par()),
        orientation,
    }
}

pub fn shapes(cameras: &[CameraPad]) -> Pads {
    let shape = |pad: &CameraPad| Some(shape_of(&pad.video_info()?, pad.stream().orientation));
    (cameras.iter().map(|pad| (pad.number(), shape(pad)))).collect()
}
