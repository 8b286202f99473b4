//! The pictures in flight, shared between the thread that submits them and the one that collects them.
//!
//! A picture is started, and when the GPU has written it, rate control accepts it or has it coded again. The bytes
//! must not depend on timing. So a picture's QP and prices come from the pictures up to a fixed distance before
//! it, even where later ones have been accepted already.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::entropy::cabac_zero_words;
use super::headers::{self, Refresh};
use super::kernels::{Coder, Geometry, Job, Progress, Reconstruction};
use super::prices::{BinStatistics, Prices};
use super::tools::Tools;
use crate::codec::encode::backend::{CAT, Packet};
use crate::codec::encode::config::Config;
use crate::codec::encode::gop::PictureType;
use crate::codec::encode::planner::PlannedPicture;
use crate::codec::encode::rate_control::{Attempt, Decision, Outlook, RateControl};
use crate::codec::syntax::h264::{sei, write};
use crate::codec::syntax::nal::START_CODE;
use crate::driver::cuda::{Event, Stream};
use crate::error::{Result, error};
use crate::trace::{CopyRoute, Metrics, Stage};

/// What the accepted pictures have taught.
#[derive(Clone)]
struct Feedback {
    rate: RateControl,
    bins: Arc<BinStatistics>,
}

struct Coding {
    job: Job,
    attempt: Attempt,
    /// As they were known when the picture started.
    bins: Arc<BinStatistics>,
    /// Or why the GPU has not been given the work.
    progress: Result<Progress>,
}

pub struct Queue {
    // Dropping the coder waits for the GPU, which until then reads the jobs' memory.
    coder: Coder,
    config: Config,
    tools: Tools,
    metrics: Metrics,
    /// After each of the latest accepted pictures, from the oldest. There is always one.
    feedback: VecDeque<Feedback>,
    /// The pictures that have been started and not yet accepted, in coding order.
    coding: VecDeque<Coding>,
    accepted: u64,
    /// By coding order.
    packets: BTreeMap<u64, Packet>,
    /// The references that a decoder stores, by their frame.
    stored: BTreeMap<u64, Arc<Reconstruction>>,
    idr_pic_id: bool,
    /// If it is set, every picture is reconstructed, and its samples are put here by its number.
    #[cfg(feature = "_testing")]
    pub reconstructions: Option<BTreeMap<u64, Vec<u8>>>,
}

/// Sleeps until rate control has accepted the first `count` pictures, and codes again those that it rejects.
/// Both the streaming thread and the output thread call this. Neither holds the lock while it sleeps, so the
/// other may have evaluated the picture in the meantime.
pub fn finish(queue: &Mutex<Queue>, count: u64) -> Result<()> {
    loop {
        let Some(written) = queue.lock().first_in_progress(count)? else {
            return Ok(());
        };
        written.wait()?;
        let mut queue = queue.lock();
        if (queue.first_in_progress(count)?).is_some_and(|now| Arc::ptr_eq(&now, &written)) {
            queue.evaluate()?;
        }
    }
}

/// Sleeps until the next picture may be started.
pub fn make_room(queue: &Mutex<Queue>) -> Result<()> {
    let mut count = Some(queue.lock().prerequisite());
    while let Some(wanted) = count {
        finish(queue, wanted)?;
        count = queue.lock().shortage();
    }
    Ok(())
}

impl Queue {
    pub fn new(config: &Config, tools: Tools, stream: &Stream, metrics: &Metrics) -> Result<Self> {
        let geometry = Geometry::new(config.width, config.height, config.settings.num_slices);
        let rate = RateControl::new(config);
        let (name, level) = (metrics.name(), config.level);
        gst::debug!(
            CAT,
            "{name}: CUDA encoder opened: {geometry:?}, level {level}, {rate}, {tools:?}"
        );
        let bins = Arc::new(BinStatistics::new());
        Ok(Self {
            coder: Coder::new(stream, geometry, tools, level.max_vertical_mv(), metrics)?,
            config: config.clone(),
            tools,
            metrics: metrics.clone(),
            feedback: [Feedback { rate, bins }].into(),
            coding: VecDeque::new(),
            accepted: 0,
            packets: BTreeMap::new(),
            stored: BTreeMap::new(),
            idr_pic_id: false,
            #[cfg(feature = "_testing")]
            reconstructions: None,
        })
    }

    pub fn started(&self) -> u64 {
        self.accepted + self.coding.len() as u64
    }

    /// How many pictures must have been accepted before the next is started.
    fn prerequisite(&self) -> u64 {
        let for_slot = (self.started() + 1).saturating_sub(self.tools.slots as u64);
        for_slot.max(self.feedback[0].rate.prerequisite(self.started()))
    }

    /// If the next picture would find no memory for its reconstruction: how many must be accepted to free some.
    fn shortage(&self) -> Option<u64> {
        (self.coder.reconstructions().is_exhausted()).then_some(self.accepted + 1)
    }

    /// What was known when the [`Queue::prerequisite`] had been accepted.
    fn known(&self) -> &Feedback {
        let newer = self.accepted.saturating_sub(self.prerequisite()) as usize;
        &self.feedback[self.feedback.len().saturating_sub(newer + 1)]
    }

    /// Call this only when every picture has been accepted.
    pub fn set_rate(&mut self, config: &Config) {
        self.feedback.drain(..self.feedback.len() - 1);
        let rate = &mut self.feedback[0].rate;
        rate.retarget(config);
        gst::debug!(
            CAT,
            "{}: CUDA encoder reconfigured: {rate}",
            self.metrics.name()
        );
        self.config = config.clone();
    }

    pub fn parameter_sets(&self) -> Vec<u8> {
        headers::parameter_sets(&self.config, &self.tools)
    }

    /// The QP that rate control expects before a picture's offsets. Call [`make_room`] first.
    pub fn expected_qp(&self) -> f64 {
        self.known().rate.expected_qp()
    }

    /// Starts the next picture, after [`make_room`].
    pub fn start(&mut self, planned: PlannedPicture) -> Result<()> {
        let gop = &planned.gop;
        let Feedback { rate, bins } = self.known().clone();
        let attempt = rate.plan(Outlook {
            picture_type: gop.picture_type,
            since_idr: gop.since_idr,
            mean_qp_offset: planned.mean_qp_offset,
            cost: planned.cost,
            coming_cost: planned.coming_cost,
            frame_cost: planned.frame_cost,
        });
        let lists = (gop.lists.each_ref()).map(|list| {
            list.iter()
                .map(|it| self.stored[&it.frame].clone())
                .collect()
        });
        let is_reconstructed = gop.picture_type.is_reference();
        #[cfg(feature = "_testing")]
        let is_reconstructed = is_reconstructed || self.reconstructions.is_some();
        let target = (is_reconstructed.then(|| self.coder.reconstructions().take())).transpose()?;
        if gop.picture_type == PictureType::Idr {
            self.idr_pic_id ^= true;
            self.stored.clear();
        }
        self.stored.retain(|&frame, _| Some(frame) != gop.replaces);
        let kept = target.clone().filter(|_| gop.picture_type.is_reference());
        self.stored.extend(kept.map(|target| (gop.frame, target)));
        let job = Job {
            header: headers::slice_header(&self.tools, &planned, self.idr_pic_id),
            refresh: Refresh::new(&self.tools, gop, self.coder.geometry().rows),
            lists,
            target,
            planned,
        };
        self.coder
            .assign_stream(self.started(), job.planned.gop.picture_type);
        self.coding.push_back(Coding {
            job,
            attempt,
            bins,
            progress: Err(unknown_picture()),
        });
        self.code(self.coding.len() - 1)
    }

    /// Gives the GPU the picture at this place of `coding`.
    fn code(&mut self, place: usize) -> Result<()> {
        let (earlier, [own, ..]) = self.coding.make_contiguous().split_at_mut(place) else {
            return Err(unknown_picture());
        };
        let Coding {
            job,
            attempt,
            bins,
            progress,
        } = own;
        let (header, gop) = (&mut job.header, &job.planned.gop);
        header.qp = attempt.slice_qp();
        let prices = if self.tools.cabac {
            header.cabac_init_idc =
                bins.best_init_idc(gop.picture_type, header.slice_type, header.qp);
            bins.prices(
                gop.picture_type,
                header.slice_type,
                header.cabac_init_idc,
                header.qp,
            )
        } else {
            Prices::cavlc(header.slice_type)
        };
        let is_read = |other: &&Coding| {
            gop.lists
                .iter()
                .flatten()
                .any(|it| it.frame == other.job.planned.gop.frame)
        };
        let references = (earlier.iter().filter(is_read))
            .filter_map(|other| other.progress.as_ref().ok()?.reconstructed.as_ref());
        // SAFETY: the job stays in `coding` until it is accepted or the coder is dropped, and the prerequisite
        // covers the last picture of the slot.
        *progress = unsafe {
            self.coder.code(
                self.accepted + place as u64,
                job,
                references,
                attempt,
                &prices,
            )
        };
        progress.as_ref().map(drop).map_err(Clone::clone)
    }

    /// The event of the first picture that is being coded, if that is among the first `count`.
    fn first_in_progress(&self, count: u64) -> Result<Option<Arc<Event>>> {
        if self.accepted >= count {
            return Ok(None);
        }
        let progress = &self.coding.front().ok_or_else(unknown_picture)?.progress;
        Ok(Some(
            progress.as_ref().map_err(Clone::clone)?.written.clone(),
        ))
    }

    /// Assembles the first picture, whose event has completed, and lets rate control accept it or have it
    /// coded again.
    fn evaluate(&mut self) -> Result<()> {
        let Some((Coding { job, attempt, .. }, feedback)) =
            self.coding.front().zip(self.feedback.back())
        else {
            return Err(unknown_picture());
        };
        let (planned, mut feedback) = (&job.planned, feedback.clone());
        let span = self.metrics.span(Stage::Readback, planned.number);
        let mut data = Vec::new();
        if planned.gop.picture_type == PictureType::Idr || job.refresh.recovery_frames.is_some() {
            data = self.parameter_sets();
        }
        if let Some(frames) = job.refresh.recovery_frames {
            data.extend(START_CODE.into_iter().chain(sei::recovery_point(frames)));
        }
        let (start, macroblocks) = (data.len(), self.coder.geometry().macroblocks());
        // SAFETY: `finish` has waited for this attempt, and no other starts while the queue is locked.
        let written = unsafe { self.coder.slice_data(self.accepted) }?;
        for &(first_macroblock, slice) in &written.slices {
            job.header.append_slice(&mut data, first_macroblock, slice);
        }
        let unit_bytes = data.len() - start - START_CODE.len() * written.slices.len();
        write::append_cabac_zero_words(
            &mut data,
            cabac_zero_words(written.bins, unit_bytes, macroblocks),
        );
        let moved = written.slices.iter().map(|(_, slice)| slice.len()).sum();
        self.metrics
            .count_copy(CopyRoute::DeviceToHostPinned, moved);
        drop(span.bytes(moved));
        let filler_bytes = match feedback
            .rate
            .evaluate(*attempt, data.len() + planned.caption_bytes)
        {
            Decision::Accept { filler_bytes } => filler_bytes,
            Decision::Reencode(next) => {
                self.coding[0].attempt = next;
                // The later pictures may have been predicted from the attempt that this one replaces.
                return (0..self.coding.len()).try_for_each(|place| self.code(place));
            }
        };
        if let Some(counts) = written.counts.filter(|_| !attempt.skip_all) {
            Arc::make_mut(&mut feedback.bins).add(planned.gop.picture_type, counts);
        }
        if filler_bytes > 0 {
            write::append_filler(&mut data, filler_bytes);
        }
        #[cfg(feature = "_testing")]
        if let Some(reconstructions) = &mut self.reconstructions {
            let Config { width, height, .. } = self.config;
            let samples = self.coder.reconstruction(self.accepted, width, height)?;
            reconstructions.insert(planned.number, samples);
        }
        let packet = Packet {
            number: planned.number,
            data,
            average_qp: Some(attempt.slice_qp().into()),
        };
        self.packets.insert(self.accepted, packet);
        self.accepted += 1;
        self.coding.pop_front();
        self.feedback.push_back(feedback);
        if self.feedback.len() > self.tools.slots {
            self.feedback.pop_front();
        }
        Ok(())
    }

    /// The packet of an accepted picture, by its place in coding order.
    pub fn take(&mut self, picture: u64) -> Result<Packet> {
        self.packets.remove(&picture).ok_or_else(unknown_picture)
    }
}

fn unknown_picture() -> crate::error::Error {
    error!(
        Device,
        "the CUDA encoder does not hold the picture that was asked for"
    )
}
