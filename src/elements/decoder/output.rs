//! The output side: negotiation, and handing decoded pictures downstream.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoDecoder, VideoDecoderRequestSyncPointFlags};
use parking_lot::Mutex;

use super::corruption::CorruptionTracker;
use super::format::Format;
use super::frame_info::{FrameInfo, set_duration};
use super::report::Reporter;
use super::runner::Flow;
use super::{CAT, metas, negotiation};
use crate::codec::decode::{Decoded, Outcome, OutputPool, Picture, Pixels, PlanarConverter};
use crate::codec::syntax::LeadingPicture;
use crate::elements::base::is_flushing;
use crate::error::{Error, Result, error};
use crate::memory::{Contexts, Exporter, Importer, Pending};
use crate::trace::{Counter, Metrics};

/// A result on its way out.
struct OutputJob {
    /// First, so that the copy ends before its source goes.
    copy: Option<Pending>,
    frame: u32,
    outcome: Outcome,
    info: Option<FrameInfo>,
    /// See [`Picture::second_field`].
    second_field: Option<(u32, FrameInfo)>,
}

/// What the negotiated caps were made for.
#[derive(Clone)]
struct OutputFormat {
    format: Arc<Format>,
    on_gpu: bool,
}

#[derive(Default)]
struct State {
    infos: HashMap<u32, FrameInfo>,
    negotiated: Option<OutputFormat>,
    /// What the negotiation under way is for.
    proposal: Option<OutputFormat>,
    output_pool: Option<Arc<OutputPool>>,
    /// The next picture negotiates again.
    asked_to_negotiate: bool,
    corruption: CorruptionTracker,
    was_corrupt: bool,
    /// A frame has been pushed.
    has_begun: bool,
    /// The key frame at which decoding began, until it has come out.
    entry: Option<u32>,
    /// Counts the input's segments.
    segment: u64,
    /// The segment in which downstream answered EOS. The rest of it is dropped.
    ended: Option<u64>,
}

/// Its lock is never held across a call into the base class.
pub struct DecoderOutput {
    pub reporter: Reporter,
    state: Mutex<State>,
    contexts: Arc<Contexts>,
    metrics: Metrics,
}

impl DecoderOutput {
    pub fn new(contexts: Arc<Contexts>, metrics: Metrics) -> Self {
        Self {
            reporter: Reporter::new(metrics.clone()),
            state: Mutex::default(),
            contexts,
            metrics,
        }
    }

    pub fn expect(&self, frame: u32, info: FrameInfo) {
        self.state.lock().infos.insert(frame, info);
    }

    /// For a frame whose second field has turned out to be wrong.
    pub fn mark_corrupt(&self, frame: u32) {
        if let Some(info) = self.state.lock().infos.get_mut(&frame) {
            info.corrupt = true;
        }
    }

    /// Decoding starts afresh. `open_entry` is the first frame if that begins an open GOP, whose leading
    /// pictures lack their references and are dropped.
    pub fn begin(&self, open_entry: Option<u32>) {
        let mut state = self.state.lock();
        (state.entry, state.corruption, state.was_corrupt) =
            (open_entry, CorruptionTracker::default(), false);
    }

    pub fn forget(&self) {
        let mut state = self.state.lock();
        state.infos.clear();
        state.ended = None;
    }

    pub fn segment(&self) -> u64 {
        self.state.lock().segment
    }

    pub fn next_segment(&self) {
        self.state.lock().segment += 1;
    }

    /// The base class negotiates inside `finish_frame`, when the frame's memory has been chosen already. So
    /// once there are caps, its request is only noted, and carried out before the next frame.
    pub fn defer_negotiation(&self) -> bool {
        let mut state = self.state.lock();
        state.asked_to_negotiate = state.negotiated.is_some();
        state.asked_to_negotiate
    }

    /// Replaces the pool at the next picture, which frees its spare buffers.
    pub fn renew_pool(&self) {
        self.state.lock().asked_to_negotiate = true;
    }

    /// The pool that a frame from NVDEC will go into, unless a negotiation comes first.
    pub fn output_pool_ahead(&self, frame: u32) -> Option<Arc<OutputPool>> {
        let state = self.state.lock();
        let (format, negotiated) = (&state.infos.get(&frame)?.format, state.negotiated.as_ref()?);
        let same = Arc::ptr_eq(format, &negotiated.format) || format.caps == negotiated.format.caps;
        let holds = same && negotiated.on_gpu && !state.asked_to_negotiate;
        state.output_pool.clone().filter(|_| holds)
    }

    pub fn decide_allocation(
        &self,
        element: &VideoDecoder,
        query: &mut gst::query::Allocation,
    ) -> Result<()> {
        // Downstream may offer the same pool again, which has to be inactive by then.
        let old = self.state.lock().output_pool.take();
        drop(old);
        let exporter = Exporter::new(&self.contexts, element, &self.metrics, query)?;
        let (gpu, proposal) = (self.contexts.held_gpu(), self.state.lock().proposal.clone());
        let is_planar =
            |it: &OutputFormat| it.on_gpu && it.format.info.format() != exporter.info().format();
        let planar = (gpu.as_ref().zip(proposal.filter(is_planar))).map(|(gpu, proposal)| {
            let importer = Importer::new(&self.contexts, element, &self.metrics)?;
            PlanarConverter::new(
                gpu,
                importer,
                &proposal.format.info,
                exporter.info(),
                &self.metrics,
            )
        });
        let planar = planar.transpose()?;
        let output_pool = OutputPool::new(exporter, gpu, planar, query);
        self.state.lock().output_pool = Some(Arc::new(output_pool));
        Ok(())
    }

    /// Starts the copies of as many pictures as it can, and then pushes each as it completes.
    pub fn deliver(&self, element: &VideoDecoder, results: Vec<Result<Decoded>>) -> Flow {
        let mut jobs = VecDeque::new();
        let mut failure = None;
        for result in results {
            match result {
                Ok(decoded) => jobs.push_back(self.job(decoded)),
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }
        let frames = Vec::from_iter(jobs.iter().flat_map(OutputJob::frames));
        let flow = self.push_all(element, jobs, failure);
        // Downstream also answers so while it is shut down, and no flush need follow. In a real flush the
        // base class releases the frames itself, and first saves the sticky events that they hold.
        if flow == Err(gst::FlowError::Flushing) && !is_flushing(element.src_pad()) {
            frames.into_iter().for_each(|frame| release(element, frame));
        }
        flow
    }

    /// `failure` is what follows the jobs.
    fn push_all(
        &self,
        element: &VideoDecoder,
        mut jobs: VecDeque<OutputJob>,
        failure: Option<Error>,
    ) -> Flow {
        let mut flow = Ok(());
        while let Some(job) = jobs.front() {
            let segment = job.info.as_ref().map(|info| info.segment);
            let (ended, current) = {
                let state = self.state.lock();
                (state.ended, state.segment)
            };
            // The decoder holds frames back, so a segment's last ones can come out during the next. EOS
            // for those must not stop upstream.
            let eos = match segment.is_none_or(|segment| segment == current) {
                true => Err(gst::FlowError::Eos),
                false => Ok(()),
            };
            if segment.is_some() && segment == ended {
                gst::debug!(CAT, obj = element, "Dropping frame {}: Eos", job.frame);
                job.frames().for_each(|frame| release(element, frame));
                jobs.pop_front();
                flow = flow.and(eos);
                continue;
            }
            let finished = self
                .start_copies(element, &mut jobs)
                .and_then(|()| self.finish(element, jobs.pop_front()));
            match finished {
                Ok(Ok(())) => {}
                Ok(pushed @ Err(gst::FlowError::NotLinked)) => flow = flow.and(pushed),
                Ok(Err(gst::FlowError::Eos)) => {
                    self.state.lock().ended = segment;
                    flow = flow.and(eos);
                }
                Ok(pushed) => return pushed,
                Err(error) => return Err(post(element, &error)),
            }
        }
        failure.map_or(flow, |error| Err(post(element, &error)))
    }

    fn job(&self, Decoded { frame, mut outcome }: Decoded) -> OutputJob {
        let mut state = self.state.lock();
        let mut info = state.infos.remove(&frame);
        let mut second_field = None;
        if let (Some(info), Outcome::Picture(picture)) = (&mut info, &outcome) {
            second_field =
                (picture.second_field).and_then(|second| state.infos.remove_entry(&second));
            if state.entry.is_some() && info.leading == LeadingPicture::Open {
                state
                    .entry
                    .take_if(|entry| Some(*entry) == picture.second_field);
                (outcome, info.corrupt) = (Outcome::Nothing, true);
            } else if !info.shown {
                outcome = Outcome::Nothing;
            } else if info.leading == LeadingPicture::Never
                && let Some(entry) = state.entry.take().filter(|&entry| entry != frame)
            {
                // The decoder lost the key frame, as libav can when frame numbers start high.
                state.corruption.lose(entry);
            }
        }
        if let (Some(info), Outcome::Nothing) = (&info, &outcome)
            && info.shown
            && !info.late
            && !info.is_orphan()
        {
            outcome = Outcome::Lost(error!(
                Corrupt,
                "the backend gave neither a picture nor an error"
            ));
        }
        OutputJob {
            copy: None,
            frame,
            outcome,
            info,
            second_field,
        }
    }

    /// Afterwards the first job, if it is a picture, has its copy under way.
    fn start_copies(&self, element: &VideoDecoder, jobs: &mut VecDeque<OutputJob>) -> Result<()> {
        let Some(wanted) = jobs.front().and_then(OutputJob::wants) else {
            return Ok(());
        };
        let output_pool = match self
            .output_pool_for(&wanted)
            .filter(|_| !element.src_pad().needs_reconfigure())
        {
            Some(output_pool) => output_pool,
            None => {
                jobs.iter_mut().for_each(|job| job.copy = None);
                self.negotiate(element, &wanted)?
            }
        };
        for (index, job) in jobs
            .iter_mut()
            .enumerate()
            .filter(|(_, job)| job.copy.is_none())
        {
            let Outcome::Picture(picture) = &job.outcome else {
                continue;
            };
            if job.wants().is_none_or(|next| !next.is(&wanted)) {
                break;
            }
            job.copy = picture
                .pixels
                .export(&output_pool, job.frame.into(), index == 0)?;
            // The first frame may have to be made again for other caps, and with it all that follow.
            if job.copy.is_none() || !self.state.lock().has_begun {
                break;
            }
        }
        Ok(())
    }

    fn output_pool_for(&self, wanted: &OutputFormat) -> Option<Arc<OutputPool>> {
        let mut state = self.state.lock();
        let negotiated = state
            .negotiated
            .as_ref()
            .filter(|_| !state.asked_to_negotiate)?;
        if !negotiated.is(wanted) {
            // Many streams repeat or vary their headers without changing the caps.
            if negotiated.on_gpu != wanted.on_gpu || negotiated.format.caps != wanted.format.caps {
                return None;
            }
            state.negotiated = Some(wanted.clone());
        }
        state.output_pool.clone()
    }

    fn negotiate(&self, element: &VideoDecoder, wanted: &OutputFormat) -> Result<Arc<OutputPool>> {
        let old = {
            let mut state = self.state.lock();
            (state.asked_to_negotiate, state.negotiated) = (false, None);
            state.proposal = Some(wanted.clone());
            state.output_pool.take()
        };
        drop(old);
        negotiation::negotiate(element, &self.contexts, &wanted.format, wanted.on_gpu)?;
        let mut state = self.state.lock();
        state.negotiated = state.proposal.take();
        (state.output_pool.clone())
            .ok_or_else(|| error!(Device, "The negotiation gave no buffer pool"))
    }

    fn finish(&self, element: &VideoDecoder, job: Option<OutputJob>) -> Result<Flow> {
        let Some(OutputJob {
            copy,
            frame: number,
            outcome,
            info,
            second_field,
        }) = job
        else {
            return Ok(Ok(()));
        };
        let buffer = copy.map(Pending::wait).transpose()?;
        let mut corrupt = info
            .as_ref()
            .is_some_and(|info| self.track_corruption(element, number, info, &outcome));
        if let Some((second, info)) = &second_field {
            corrupt |= self.track_corruption(element, *second, info, &outcome);
        }
        let Some(mut frame) = element.frame(number as i32) else {
            return Ok(Ok(()));
        };
        // Nothing is pushed during a flush: the base class has already removed this frame's pending segment event.
        if is_flushing(element.src_pad()) {
            return Ok(Err(gst::FlowError::Flushing));
        }
        let second = second_field.and_then(|(second, _)| element.frame(second as i32));
        if let Some(info) = &info {
            set_duration(&mut frame, second.as_ref(), info);
        }
        if let Some(second) = second {
            metas::append_second_field(&mut frame, &second);
            element.release_frame(second);
        }
        match (&outcome, &info) {
            (Outcome::Lost(refusal), _) => self.reporter.lost(element, number, refusal),
            (_, Some(info)) if info.late => {
                self.reporter
                    .dropped(element, number, "it is late, and was not decoded")
            }
            (Outcome::Nothing, Some(info)) if info.shown => {
                (self.reporter).dropped(element, number, "it refers to pictures that never came")
            }
            _ => {}
        }
        let (
            Some(mut buffer),
            Outcome::Picture(Picture {
                fields,
                pixels,
                damage,
                ..
            }),
        ) = (buffer, outcome)
        else {
            // `drop_frame` would take this frame's timestamp for the latest shown.
            element.release_frame(frame);
            return Ok(Ok(()));
        };
        let fields = (info.as_ref().and_then(|info| info.fields)).unwrap_or(fields);
        let is_first = !std::mem::replace(&mut self.state.lock().has_begun, true);
        let first = info
            .filter(|_| is_first)
            .map(|info| (Arc::clone(&info.format), pixels));
        buffer.make_mut().set_video_flags(fields);
        if corrupt {
            buffer.make_mut().set_flags(gst::BufferFlags::CORRUPTED);
            match damage {
                Some(cause) => self.reporter.corrupt(element, number, cause),
                None => (self.reporter).corrupt(
                    element,
                    number,
                    "it, or a picture that it depends on, is incomplete or missing",
                ),
            }
        }
        self.metrics.count(Counter::Frames);
        gst::log!(
            CAT,
            obj = element,
            "Pushing frame {number} at {}, corrupt: {corrupt}",
            frame.pts().display()
        );
        frame.set_output_buffer(buffer);
        // With this second reference, the timestamped buffer can be read back if the push is refused.
        let finished = element.frame(number as i32).filter(|_| is_first);
        let flow = element.finish_frame(frame).map(drop);
        // Downstream has changed while the frame was on its way, as when a probe held it up for a link.
        if flow != Err(gst::FlowError::NotNegotiated) || !element.src_pad().needs_reconfigure() {
            return Ok(flow);
        }
        match first.zip(finished.and_then(|frame| frame.output_buffer().map(gst::BufferRef::copy)))
        {
            Some(((format, pixels), refused)) => {
                self.push_again(element, format, &pixels, &refused, number)
            }
            // It is not pushed again, because a `tee` may have given it to its older branches.
            None => {
                self.reporter
                    .dropped(element, number, "downstream wants new caps");
                Ok(Ok(()))
            }
        }
    }

    /// Pushes a picture that downstream has `refused`, in the caps that it asks for now.
    fn push_again(
        &self,
        element: &VideoDecoder,
        format: Arc<Format>,
        pixels: &Pixels,
        refused: &gst::Buffer,
        number: u32,
    ) -> Result<Flow> {
        let on_gpu = !matches!(pixels, Pixels::Host(_));
        let output_pool = self.negotiate(element, &OutputFormat { format, on_gpu })?;
        let Some(copy) = pixels.export(&output_pool, number.into(), true)? else {
            return Ok(Err(gst::FlowError::NotNegotiated));
        };
        let mut buffer = copy.wait()?;
        let what = gst::BufferCopyFlags::FLAGS
            | gst::BufferCopyFlags::TIMESTAMPS
            | gst::BufferCopyFlags::META;
        (refused.copy_into(buffer.make_mut(), what, ..))
            .map_err(|cause| error!(Device, "Cannot copy a frame's metadata: {cause}"))?;
        Ok(element.src_pad().push(buffer).map(drop))
    }

    /// Says whether the picture is wrong, and asks upstream for a key unit where damage begins.
    fn track_corruption(
        &self,
        element: &VideoDecoder,
        frame: u32,
        info: &FrameInfo,
        outcome: &Outcome,
    ) -> bool {
        let mut state = self.state.lock();
        // Damage that the headers show is tracked by the input side, which also knows when it ends.
        let corrupt = match outcome {
            Outcome::Picture(picture) => {
                let damaged = picture.damage.is_some() && !info.corrupt;
                state.corruption.next(frame, info.dependence, damaged) || info.corrupt
            }
            Outcome::Lost(_)
                if info.dependence.reference && !info.corrupt && state.corruption.lose(frame) =>
            {
                true
            }
            Outcome::Lost(_) | Outcome::Nothing => return false,
        };
        // An intra picture is right even while the damage lasts.
        if !corrupt && info.dependence.intra && info.dependence.recovery != Some(0) {
            return false;
        }
        let begins = !std::mem::replace(&mut state.was_corrupt, corrupt) && corrupt;
        drop(state);
        if begins {
            gst::debug!(
                CAT,
                obj = element,
                "Frames are corrupt from {frame} on. Asking for a key frame"
            );
            request_key_unit(element, frame);
        }
        corrupt
    }
}

fn release(element: &VideoDecoder, frame: u32) {
    if let Some(frame) = element.frame(frame as i32) {
        element.release_frame(frame);
    }
}

impl OutputJob {
    fn frames(&self) -> impl Iterator<Item = u32> {
        let second = self.second_field.as_ref().map(|(second, _)| *second);
        std::iter::once(self.frame).chain(second)
    }

    fn wants(&self) -> Option<OutputFormat> {
        let (Outcome::Picture(picture), Some(info)) = (&self.outcome, &self.info) else {
            return None;
        };
        Some(OutputFormat {
            format: Arc::clone(&info.format),
            on_gpu: !matches!(picture.pixels, Pixels::Host(_)),
        })
    }
}

impl OutputFormat {
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.format, &other.format) && self.on_gpu == other.on_gpu
    }
}

pub fn request_key_unit(element: &VideoDecoder, frame: u32) {
    if let Some(frame) = element.frame(frame as i32) {
        element.request_sync_point(&frame, VideoDecoderRequestSyncPointFlags::empty());
    }
}

/// Negotiation and pools also fail when a flush or a shutdown interrupts them, which is no fault.
pub fn post(element: &VideoDecoder, error: &Error) -> gst::FlowError {
    let pad = element.src_pad();
    if is_flushing(pad)
        || is_flushing(element.sink_pad())
        || pad.peer().is_some_and(|peer| is_flushing(&peer))
    {
        return gst::FlowError::Flushing;
    }
    error.post(element)
}
