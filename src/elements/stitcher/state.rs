//! What the stitcher does between `start` and `stop`: following the calibration, and making each frame.

use std::collections::BTreeMap;
use std::sync::Arc;

use glam::UVec2;
use gst::ClockTime;
use gst_base::prelude::*;
use gst_video::prelude::*;
use gst_video::subclass::AggregateFramesToken;
use gst_video::subclass::prelude::*;

use super::VideoStitcher;
use super::engine::{Engine, Input, Job};
use super::feeds::{Feeds, Moment};
use super::imp::Stitcher;
use super::pad::CameraPad;
use super::properties::Paths;
use crate::elements::base::output_queue::{OutputFrame, OutputQueue};
use crate::error;
use crate::error::{Flow, Result};
use crate::memory::{Exporter, Importer, MemoryKind};
use crate::stitch::plan::Plan;
use crate::stitch::planner::{Pads, PlanKey, Planner};
use crate::stitch::rig::MAX_CAMERAS;
use crate::stitch::seams::SeamUpdater;

/// Frames in flight when the stream is not live: enough to overlap upload, stitch and download.
const DEPTH: usize = 6;
/// The same with GL memory, where one hop to the GL thread carries all the frames that wait for it.
const GL_DEPTH: usize = 12;

/// The state of the streaming thread.
pub struct State {
    engine: Engine,
    feeds: Feeds,
    seam_updater: SeamUpdater,
    importers: BTreeMap<usize, Arc<Importer>>,
    exporter: Option<Arc<Exporter>>,
    /// The frame between `aggregate_frames` and `finish_buffer`.
    staged: Option<Job>,
    news: Vec<gst::Structure>,
    frames: u64,
}

impl State {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            feeds: Feeds::default(),
            seam_updater: SeamUpdater::default(),
            importers: BTreeMap::new(),
            exporter: None,
            staged: None,
            news: Vec::new(),
            frames: 0,
        }
    }

    pub fn flush(&mut self) {
        self.feeds = Feeds::default();
        self.engine.flush();
    }
}

/// The calibration files and, while there is a stream, the director that works from them.
#[derive(Default)]
pub struct Calibrated {
    pub paths: Paths,
    pub planner: Option<Planner>,
}

impl Stitcher {
    pub fn with_stream<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        work(self.stream.lock().as_mut().ok_or_else(stopped)?)
    }

    pub fn with_planner<T>(&self, work: impl FnOnce(&mut Planner) -> Result<T>) -> Result<T> {
        work(
            self.calibrated
                .lock()
                .planner
                .as_mut()
                .ok_or_else(stopped)?,
        )
    }

    pub fn importer(&self, stream: &mut State, pad: usize) -> Result<Arc<Importer>> {
        if let Some(importer) = stream.importers.get(&pad) {
            return Ok(importer.clone());
        }
        let importer = Arc::new(Importer::new(&self.contexts, &*self.obj(), &self.metrics)?);
        Ok(stream.importers.entry(pad).or_insert(importer).clone())
    }

    pub fn cameras(&self) -> Vec<CameraPad> {
        let pads = self.obj().sink_pads().into_iter();
        let mut cameras: Vec<CameraPad> = pads.filter_map(|pad| pad.downcast().ok()).collect();
        cameras.sort_by_cached_key(CameraPad::number);
        cameras
    }

    /// Sets `map` or `pts`. While playing, the caller's thread reads the file and makes the plan, so the
    /// stream misses no frame, and a bad file changes nothing.
    pub fn recalibrate(&self, name: &str, value: &glib::Value) {
        let mut calibrated = self.calibrated.lock();
        let paths = calibrated.paths.clone().with(name, value);
        let Some(previous) = calibrated.planner.clone() else {
            calibrated.paths = paths;
            return;
        };
        drop(calibrated);
        let succeed = |paths: &Paths| {
            Planner::load(paths.map.as_deref(), paths.project.as_deref())?.succeed(&previous)
        };
        let next = match (&paths.map, &paths.project) {
            // The new file is tried alone first, because the other would stand in for a bad one.
            (Some(_), Some(_)) => {
                succeed(&Paths::default().with(name, value)).and_then(|_| succeed(&paths))
            }
            _ => succeed(&paths),
        };
        match next {
            Ok(next) => {
                let mut calibrated = self.calibrated.lock();
                calibrated.paths = paths;
                calibrated.planner = calibrated.planner.is_some().then_some(next);
            }
            Err(cause) => self.warn(&format!("{cause}; the previous calibration stays in force")),
        }
    }

    fn warn(&self, warning: &str) {
        gst::element_imp_warning!(self, gst::ResourceError::Settings, ("{warning}"));
    }

    /// Posts what has gathered. No lock may be held, because a bus handler can call back.
    pub fn post_news(&self) {
        for warning in self
            .with_planner(|planner| Ok(planner.take_warnings()))
            .unwrap_or_default()
        {
            self.warn(&warning);
        }
        for news in self
            .with_stream(|stream| Ok(std::mem::take(&mut stream.news)))
            .unwrap_or_default()
        {
            self.post_message(
                gst::message::Element::builder(news)
                    .src(&*self.obj())
                    .build(),
            );
        }
    }

    pub fn set_exporter(&self, exporter: Option<Exporter>) -> Result<()> {
        self.with_stream(|stream| {
            Ok(std::mem::replace(
                &mut stream.exporter,
                exporter.map(Arc::new),
            ))
        })
        .map(drop)
    }

    /// Chooses the inputs and the plan for the frame at the time of `output`.
    pub fn stage(&self, token: &AggregateFramesToken, output: &gst::BufferRef) -> Result<Flow> {
        let element = self.obj();
        let info = element.video_info().ok_or_else(stopped)?;
        let segment = element
            .src_pad()
            .segment()
            .downcast::<ClockTime>()
            .unwrap_or_default();
        if let Some(stream_time) = segment.to_stream_time(output.pts()) {
            // It fails only where a control source has no value yet, which leaves the property as it is.
            let _ = element.sync_values(stream_time);
        }
        let (settings, cameras) = (*self.settings.lock(), self.cameras());
        let now = Moment {
            running_time: segment.to_running_time(output.pts()).unwrap_or_default(),
            duration: output.duration().unwrap_or_default(),
            live: element.latency().is_some(),
            hold: settings.hold_time(),
        };
        self.with_stream(|stream| {
            let news = stream.feeds.update(&cameras, token, now);
            stream.news.extend(news);
            // Rounded timestamps leave a sliver of the last frame, for which the base class asks for one more.
            if !cameras.is_empty()
                && cameras.iter().all(|pad| pad.is_eos())
                && stream.feeds.are_spent(now)
            {
                return Ok(Err(gst::FlowError::Eos));
            }
            let (mut pads, mut present, mut inputs) =
                (sizes(&cameras), [false; MAX_CAMERAS], Vec::new());
            for (pad, frame) in stream.feeds.frames() {
                pads.insert(pad, Some(size_of(&frame.info)));
                present[pad] = true;
                inputs.push(Input {
                    pad,
                    frame,
                    importer: self.importer(stream, pad)?,
                });
            }
            let key = PlanKey {
                pads,
                present,
                size: size_of(&info),
                look: settings.look(stream.engine.backend()),
            };
            let plan = self.with_planner(|planner| planner.plan(&key))?;
            let mut job = Job {
                number: stream.frames,
                plan,
                inputs,
            };
            let sample_luma = || stream.engine.sample_luma(&job);
            if let Some(plan) =
                stream
                    .seam_updater
                    .before_frame(&job.plan, now.live, sample_luma)?
            {
                self.replace_plan(&job, &plan)?;
                job.plan = plan;
            }
            stream.staged = Some(job);
            stream.frames += 1;
            Ok(Ok(gst::FlowSuccess::Ok))
        })
    }

    /// Renders the staged frame. A live one goes out at once. Otherwise the next ones are submitted while
    /// it is being finished.
    pub fn dispatch(&self, metadata: gst::Buffer) -> Flow {
        let live = self.obj().latency().is_some();
        let submitted = self.with_stream(|stream| {
            let (job, exporter) = stream
                .staged
                .take()
                .zip(stream.exporter.as_ref())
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
            let work = stream.engine.submit(&job, exporter, &self.metrics)?;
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
        let (parcel, depth, job) = submitted.map_err(|error| error.post(&*self.obj()))?;
        let flow = self.output_queue().send(parcel, depth)?;
        self.with_stream(|stream| self.tend_seams(stream, &job, live))
            .map_err(|error| error.post(&*self.obj()))?;
        Ok(flow)
    }

    fn tend_seams(&self, stream: &mut State, job: &Job, live: bool) -> Result<()> {
        let sample_luma = || stream.engine.sample_luma(job);
        let Some(plan) = stream
            .seam_updater
            .after_frame(&job.plan, live, sample_luma)?
        else {
            return Ok(());
        };
        self.replace_plan(job, &plan)?;
        stream.engine.prepare(&plan)
    }

    fn replace_plan(&self, job: &Job, plan: &Arc<Plan>) -> Result<()> {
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
            OutputQueue::new(self.obj().src_pad().upcast_ref(), &self.metrics, finish)
        })
    }

    /// Waits until every frame has gone, so that whatever is sent next comes after them.
    pub fn drain(&self) {
        self.output_queue().drain();
    }

    /// Drains, and forgets that downstream refused those frames.
    pub fn settle(&self) {
        self.drain();
        self.output_queue().forget_failure();
    }
}

fn stopped() -> error::Error {
    error!(Flushing, "the stitcher is stopped")
}

fn size_of(info: &gst_video::VideoInfo) -> UVec2 {
    UVec2::new(info.width(), info.height())
}

pub fn sizes(cameras: &[CameraPad]) -> Pads {
    cameras
        .iter()
        .map(|pad| (pad.number(), pad.video_info().as_ref().map(size_of)))
        .collect()
}
