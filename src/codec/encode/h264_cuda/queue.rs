//! The pictures in flight, shared between the thread that submits them and the one that collects them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::kernels::{Coder, Coding, Geometry, Prediction, SLOTS, Search};
use super::rate::{Attempt, Decision, RateControl};
use crate::codec::encode::backend::{CAT, Packet, Picture};
use crate::codec::encode::config::Config;
use crate::codec::syntax::h264::write::{self, SliceHeader, Sps};
use crate::driver::cuda::{Event, Plane, Stream};
use crate::error::{Result, error};
use crate::trace::{CopyRoute, Metrics, Stage};

/// The `passes`, `moves` and `partitions` of the motion [`Search`], for presets P1 to P7.
const SEARCH_BY_PRESET: [(u32, u32, bool); 7] = [
    (2, 1, false),
    (3, 1, true),
    (6, 2, true),
    (8, 3, true),
    (12, 4, true),
    (16, 6, true),
    (24, 8, true),
];

enum PictureState {
    Imported(Arc<Event>),
    Coding(Attempt, Arc<Event>),
    Done(Packet),
}

struct QueuedPicture {
    number: u64,
    caption_bytes: usize,
    header: SliceHeader,
    state: PictureState,
}

pub struct Queue {
    coder: Coder,
    config: Config,
    rate: RateControl,
    /// The state of `rate` before it accepted the latest picture.
    previous_rate: RateControl,
    metrics: Metrics,
    /// By the coder's picture index.
    pictures: BTreeMap<u64, QueuedPicture>,
    next_index: u64,
    /// The header of the latest picture that was imported.
    previous: Option<SliceHeader>,
}

/// Sleeps until rate control has accepted all pictures up to `last`, and codes again those that it
/// rejects. Both the streaming thread and the output thread call this. Neither holds the lock while it
/// sleeps, so the other may have evaluated the picture in the meantime.
pub fn finish(queue: &Mutex<Queue>, last: u64) -> Result<()> {
    loop {
        let Some((index, written)) = queue.lock().first_in_progress(last) else {
            return Ok(());
        };
        written.wait()?;
        let mut queue = queue.lock();
        if queue
            .first_in_progress(last)
            .is_some_and(|(_, now)| Arc::ptr_eq(&now, &written))
        {
            queue.evaluate(index)?;
        }
    }
}

impl Queue {
    pub fn new(config: &Config, stream: &Stream, metrics: &Metrics) -> Result<Self> {
        let geometry = Geometry::new(config.width, config.height, config.settings.num_slices);
        let rate = RateControl::new(config);
        gst::debug!(
            CAT,
            "{}: CUDA encoder opened: {geometry:?}, preset P{}, level {}, {rate}",
            metrics.name(),
            config.preset.number,
            config.level
        );
        Ok(Self {
            coder: Coder::new(stream, geometry, metrics)?,
            config: config.clone(),
            rate,
            previous_rate: rate,
            metrics: metrics.clone(),
            pictures: BTreeMap::new(),
            next_index: 0,
            previous: None,
        })
    }

    /// The picture that must be accepted before `index` is started. The first three go one at a time,
    /// because rate control knows nothing of the content yet.
    pub fn prerequisite(&self, index: u64) -> Option<u64> {
        let distance = self.rate.feedback_distance()?;
        index.checked_sub(if index < 3 { 1 } else { distance })
    }

    pub fn latest(&self) -> Option<u64> {
        self.next_index.checked_sub(1)
    }

    /// Call this only when every picture has been accepted.
    pub fn set_rate(&mut self, config: &Config) {
        self.rate.retarget(config);
        gst::debug!(
            CAT,
            "{}: CUDA encoder reconfigured: {}",
            self.metrics.name(),
            self.rate
        );
        self.previous_rate = self.rate;
        self.config = config.clone();
    }

    /// Returns the picture's index, and the event after which its planes are no longer read.
    ///
    /// # Safety
    /// The planes must stay valid until then.
    pub unsafe fn import(
        &mut self,
        planes: &[Plane],
        picture: &Picture<impl Sized>,
    ) -> Result<(u64, Arc<Event>)> {
        let index = self.next_index;
        if self
            .pictures
            .keys()
            .next()
            .is_some_and(|oldest| index - oldest >= SLOTS as u64)
        {
            return Err(error!(
                Device,
                "more than {SLOTS} pictures are in the CUDA encoder"
            ));
        }
        let gop = self.config.gop.map_or(u64::MAX, u64::from);
        let header = match self.previous {
            Some(before) if !picture.force_idr && before.gop_index + 1 < gop => SliceHeader {
                gop_index: before.gop_index + 1,
                ..before
            },
            before => SliceHeader {
                gop_index: 0,
                idr_pic_id: before.is_some_and(|header| !header.idr_pic_id),
                qp: 0,
            },
        };
        // SAFETY: the caller keeps the planes valid until the event has completed.
        let imported = Arc::new(unsafe { self.coder.import(index, planes, !header.is_idr()) }?);
        let queued = QueuedPicture {
            number: picture.number,
            caption_bytes: picture.caption_bytes,
            header,
            state: PictureState::Imported(imported.clone()),
        };
        self.pictures.insert(index, queued);
        self.previous = Some(header);
        self.next_index += 1;
        Ok((index, imported))
    }

    pub fn parameter_sets(&self) -> Vec<u8> {
        parameter_sets(&self.config)
    }

    pub fn start(&mut self, index: u64) -> Result<()> {
        // The previous picture may happen to be accepted already, though we need not wait for it. Plan
        // without its result then, or the output would depend on timing.
        let early = self
            .prerequisite(index)
            .is_some_and(|needed| needed + 1 < index && self.first_in_progress(index).is_none());
        let rate = if early {
            &self.previous_rate
        } else {
            &self.rate
        };
        let attempt = rate.plan(self.pictures[&index].header.is_idr());
        self.attempt(index, attempt)
    }

    fn attempt(&mut self, index: u64, attempt: Attempt) -> Result<()> {
        let queued = self.pictures.get_mut(&index).ok_or_else(unknown_picture)?;
        queued.header.qp = attempt.slice_qp();
        let (passes, moves, partitions) =
            SEARCH_BY_PRESET[usize::from(self.config.preset.number.clamp(1, 7)) - 1];
        let prediction = match attempt {
            Attempt { idr: true, .. } => Prediction::Intra,
            Attempt { skip_all: true, .. } => Prediction::Repeat,
            _ => Prediction::Inter(Search {
                passes,
                moves,
                partitions,
                max_vertical_mv: self.config.level.max_vertical_mv(),
            }),
        };
        let coding = Coding {
            prediction,
            qp: attempt.slice_qp(),
            lambda_scale: attempt.lambda_scale(),
            header_bits: queued.header.common_bits(),
        };
        let (PictureState::Imported(ready) | PictureState::Coding(_, ready)) = &queued.state else {
            return Err(unknown_picture());
        };
        let written = self.coder.code(index, ready, &coding)?;
        queued.state = PictureState::Coding(attempt, Arc::new(written));
        // The next picture may already have been predicted from the attempt that this one replaces.
        match self.pictures.get(&(index + 1)).map(|next| &next.state) {
            Some(&PictureState::Coding(planned, _)) => self.attempt(index + 1, planned),
            _ => Ok(()),
        }
    }

    /// The first picture up to `last` that is being coded.
    fn first_in_progress(&self, last: u64) -> Option<(u64, Arc<Event>)> {
        self.pictures
            .range(..=last)
            .find_map(|(&index, queued)| match &queued.state {
                PictureState::Coding(_, written) => Some((index, written.clone())),
                _ => None,
            })
    }

    /// Assembles a picture whose event has completed, and lets rate control accept it or have it coded
    /// again.
    fn evaluate(&mut self, index: u64) -> Result<()> {
        let Some(
            queued @ &mut QueuedPicture {
                state: PictureState::Coding(attempt, _),
                ..
            },
        ) = self.pictures.get_mut(&index)
        else {
            return Ok(());
        };
        let span = self.metrics.span(Stage::Readback, queued.number);
        let mut data = if attempt.idr {
            parameter_sets(&self.config)
        } else {
            Vec::new()
        };
        let mut moved = 0;
        // SAFETY: `finish` has waited for this attempt, and no other starts while the queue is locked.
        for (first_macroblock, slice) in unsafe { self.coder.slices(index) } {
            queued
                .header
                .append_slice(&mut data, first_macroblock, slice);
            moved += slice.len();
        }
        self.metrics
            .count_copy(CopyRoute::DeviceToHostPinned, moved);
        drop(span.bytes(moved));
        let before = self.rate;
        match self
            .rate
            .evaluate(attempt, data.len() + queued.caption_bytes)
        {
            Decision::Reencode(next) => self.attempt(index, next),
            Decision::Accept { filler_bytes } => {
                self.previous_rate = before;
                if filler_bytes > 0 {
                    write::append_filler(&mut data, filler_bytes);
                }
                queued.state = PictureState::Done(Packet {
                    number: queued.number,
                    data,
                    average_qp: Some(attempt.slice_qp().into()),
                });
                Ok(())
            }
        }
    }

    pub fn take(&mut self, index: u64) -> Result<Packet> {
        match self.pictures.remove(&index).map(|queued| queued.state) {
            Some(PictureState::Done(packet)) => Ok(packet),
            _ => Err(unknown_picture()),
        }
    }

    #[cfg(feature = "_testing")]
    pub fn reconstruction(&self) -> Result<Vec<u8>> {
        self.coder
            .reconstruction(self.latest().ok_or_else(unknown_picture)?)
    }
}

/// The stream is marked as Constrained Baseline if downstream takes that, since every decoder can play it.
fn parameter_sets(config: &Config) -> Vec<u8> {
    let baseline = config.profiles.iter().find(|it| !it.allows_cabac());
    write::parameter_sets(&Sps {
        profile: baseline.copied().unwrap_or(config.profile()),
        level: config.level,
        width: config.width,
        height: config.height,
        sample_aspect: config.sample_aspect(),
        signal: config.signal(),
        frame_rate: config.frame_rate,
    })
}

fn unknown_picture() -> crate::error::Error {
    error!(
        Device,
        "the CUDA encoder does not hold the picture that was asked for"
    )
}
