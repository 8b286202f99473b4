//! Launches the kernels of the H.264 encoder, from a planned picture to slice data in host memory.
//!
//! Each picture in flight has a slot of memory, and waits only for its references. Pictures of each type take
//! turns on a few CUDA streams. B pictures are therefore coded beside each other and beside later P pictures, and
//! entropy coding runs beside the next picture.

mod arguments;
mod storage;

use std::array::from_fn;
use std::sync::Arc;

pub use arguments::{CodedPicture, IntraSearch, Search};
use arguments::{DecisionPass, Filter, Frame, QpMap, SearchPass};
use storage::Slot;
pub use storage::{Geometry, Reconstruction};

use super::effort::Effort;
use super::entropy::SliceData;
use super::headers::{Refresh, implicit_weight};
use super::prices::Prices;
use super::tools::Tools;
use crate::codec::encode::gop::PictureType;
use crate::codec::encode::planner::PlannedPicture;
use crate::codec::encode::pool::Pool;
use crate::codec::encode::rate_control::Attempt;
use crate::codec::syntax::h264::write::SliceHeader;
use crate::driver::cuda::{Context, DeviceBuffer, Event, Function, Launch, Ptx, Stream, ptx};
use crate::error::Result;
use crate::trace::{Metrics, Stage};

static PICTURE: Ptx = ptx!("h264_picture");
static SEARCH: Ptx = ptx!("h264_search");
static ESTIMATE: Ptx = ptx!("h264_estimate");
static DECIDE: Ptx = ptx!("h264_decide");
static INTER: Ptx = ptx!("h264_inter");
static INTRA: Ptx = ptx!("h264_intra");
static FILTER: Ptx = ptx!("h264_filter");

/// `Frame::lambda` by picture type. It is lower where more pictures inherit the quality.
const LAMBDAS: [f32; PictureType::COUNT] = [0.083, 0.087, 0.108, 0.11];
/// `Frame::satd_lambda`, for a lambda of one.
const SATD_LAMBDA: f32 = 0.55;
/// With a weight of one, chroma would get fewer bits than other encoders give it.
const CHROMA_WEIGHT: f32 = 1.8;

struct Kernels {
    prepare: Function,
    search: Function,
    estimate: Function,
    decide: Function,
    inter: Function,
    intra: Function,
    syntax: Function,
    deblock_rows: Function,
    deblock_columns: Function,
    interpolate: Function,
}

impl Kernels {
    fn load(context: &Context) -> Result<Self> {
        Ok(Self {
            prepare: context.function(&PICTURE, c"h264_prepare")?,
            search: context.function(&SEARCH, c"h264_search")?,
            estimate: context.function(&ESTIMATE, c"h264_estimate")?,
            decide: context.function(&DECIDE, c"h264_decide")?,
            inter: context.function(&INTER, c"h264_inter")?,
            intra: context.function(&INTRA, c"h264_intra")?,
            syntax: context.function(&PICTURE, c"h264_syntax")?,
            deblock_rows: context.function(&FILTER, c"h264_deblock_rows")?,
            deblock_columns: context.function(&FILTER, c"h264_deblock_columns")?,
            interpolate: context.function(&FILTER, c"h264_interpolate")?,
        })
    }
}

/// How hard to work on the choice of modes. See h264_decide.cu, and `Frame` for the gaps.
#[derive(Debug, Clone, Copy)]
pub struct Decision {
    /// The number of parallel passes, and whether a serial one follows.
    pub passes: u32,
    pub serial: bool,
    /// Whether a P picture starts from the motion of the one before. It rules out `serial`.
    pub inherits: bool,
    /// The first passes make all proposals, and mix if `mixes`.
    pub thorough_passes: u32,
    pub later_proposals: u32,
    /// In the second pass, when the neighbours have made their first choice, and in the serial pass.
    pub refinements: u32,
    pub serial_refinements: u32,
    pub mixes: bool,
    pub hope: f32,
    /// In a parallel pass, and in the serial one.
    pub shared_motion_bits: [f32; 2],
    pub least_motion_bits: f32,
    pub gap_tolerance: f32,
}

/// A picture, with the memory that it reads and writes.
pub struct Job {
    pub planned: PlannedPicture,
    pub header: SliceHeader,
    pub refresh: Refresh,
    pub lists: [Vec<Arc<Reconstruction>>; 2],
    /// Where the picture goes, if it is a reference.
    pub target: Option<Arc<Reconstruction>>,
}

/// The events of one coding of a picture.
pub struct Progress {
    /// Later pictures may predict from it.
    pub reconstructed: Option<Event>,
    /// Its slice data can be read.
    pub written: Arc<Event>,
}

/// Pictures are numbered in coding order without gaps, and take the slots in turn.
pub struct Coder {
    // Freeing device memory waits for the GPU.
    slots: Vec<Slot>,
    reconstructions: Pool<Reconstruction>,
    /// By picture type. The first of each is next. IDRs that have none take those of P pictures.
    streams: [Vec<Stream>; PictureType::COUNT],
    wavefront: DeviceBuffer,
    kernels: Kernels,
    geometry: Geometry,
    tools: Tools,
    max_vertical_mv: i32,
    metrics: Metrics,
}

impl Coder {
    /// `max_vertical_mv` is the level's limit, in quarter samples.
    pub fn new(
        stream: &Stream,
        geometry: Geometry,
        tools: Tools,
        max_vertical_mv: i32,
        metrics: &Metrics,
    ) -> Result<Self> {
        let context = stream.context();
        let slots = (0..tools.slots).map(|_| Slot::new(stream, &geometry, tools.cabac));
        // A reference stays while the decoder stores it, and while a picture in flight reads it. With B
        // pictures, at most every other picture is one as a rule.
        let structure = &tools.structure;
        let references =
            structure.stored as usize + tools.slots / (1 + structure.bframes.min(1) as usize);
        // The GPU has eight queues by default, and further streams would share them.
        let streams = |count: u8, name: &str, new: fn(&Context, &str) -> Result<Stream>| {
            (0..count)
                .map(|_| new(context, name))
                .collect::<Result<_>>()
        };
        let (has_b, has_pyramid) = (
            u8::from(structure.bframes > 0),
            u8::from(structure.has_pyramid()),
        );
        let streams = [
            streams(1 - has_b, "H.264 IDR pictures", Stream::urgent)?,
            streams(3 - has_b, "H.264 P pictures", Stream::urgent)?,
            streams(2 * has_pyramid, "H.264 reference B pictures", Stream::new)?,
            streams(3 * has_b, "H.264 B pictures", Stream::new)?,
        ];
        Ok(Self {
            kernels: Kernels::load(context)?,
            slots: slots.collect::<Result<_>>()?,
            reconstructions: Pool::new(references, || Reconstruction::new(stream, &geometry))?,
            streams,
            // This waits for the stream, and so for the zeroing of all the above.
            wavefront: DeviceBuffer::from_slice(stream, &geometry.wavefront())?,
            geometry,
            tools,
            max_vertical_mv,
            metrics: metrics.clone(),
        })
    }

    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    pub fn reconstructions(&self) -> &Pool<Reconstruction> {
        &self.reconstructions
    }

    /// Gives a picture its stream, before it is first coded.
    pub fn assign_stream(&mut self, picture: u64, picture_type: PictureType) {
        let kind = match self.streams[picture_type as usize].is_empty() {
            true => PictureType::P,
            false => picture_type,
        };
        let (index, streams) = (self.slot_of(picture), &mut self.streams[kind as usize]);
        self.slots[index].stream = streams[0].clone();
        streams.rotate_left(1);
    }

    fn slot_of(&self, picture: u64) -> usize {
        (picture % self.slots.len() as u64) as usize
    }

    /// Codes a picture once the events of its `references` have completed. It may be coded again.
    ///
    /// # Safety
    /// The job must live until the picture has been written, and the last picture of its slot must have been
    /// read.
    pub unsafe fn code<'a>(
        &mut self,
        picture: u64,
        job: &Job,
        references: impl Iterator<Item = &'a Event>,
        attempt: &Attempt,
        prices: &Prices,
    ) -> Result<Progress> {
        let index = self.slot_of(picture);
        let (slot, picture_type) = (&self.slots[index], job.planned.gop.picture_type);
        let stream = slot.stream.clone();
        let effort = self.tools.effort(picture_type);
        let frame = self.frame_arguments(slot, job, attempt, effort);
        stream.wait(&job.planned.ready)?;
        self.prepare(slot, &frame, job, attempt, prices)?;
        self.estimate_intra(slot, &frame, job, effort)?;
        for reference in references {
            stream.wait(reference)?;
        }
        let timed = stream.timed(&self.metrics, Stage::EncodeSubmit, job.planned.number);
        let field = match picture_type {
            PictureType::Idr => None,
            _ if attempt.skip_all => Some(0),
            _ => {
                self.search(slot, &frame, job, effort)?;
                Some(self.decide(slot, &frame, job, &effort.decision)?)
            }
        };
        self.reconstruct(slot, &frame, field, job.target.is_some())?;
        let reconstructed = match &job.target {
            Some(target) => {
                self.filter(slot, target)?;
                Some(stream.record()?)
            }
            None => None,
        };
        let (header, entropy) = (&job.header, &mut self.slots[index].entropy);
        // SAFETY: the kernels above have written the picture into the slot, which the caller leaves alone.
        unsafe {
            entropy.write(
                &stream,
                &frame.picture,
                header.common_bits(),
                header.cabac_init_idc,
            )
        }?;
        drop(timed);
        Ok(Progress {
            reconstructed,
            written: Arc::new(stream.record()?),
        })
    }

    fn frame_arguments(&self, slot: &Slot, job: &Job, attempt: &Attempt, effort: &Effort) -> Frame {
        let (
            Job {
                planned,
                header,
                lists,
                ..
            },
            geometry,
        ) = (job, &self.geometry);
        let picture_type = planned.gop.picture_type;
        let distances = planned.gop.lists.each_ref().map(|list| {
            from_fn(|index| {
                list.get(index)
                    .map_or(1, |it| it.frame.abs_diff(planned.gop.frame))
            })
        });
        let lambda = LAMBDAS[picture_type as usize] * attempt.lambda_scale() as f32;
        let is_searched = picture_type != PictureType::Idr && !attempt.skip_all;
        Frame {
            picture: CodedPicture {
                macroblocks: slot.macroblocks,
                levels: slot.levels,
                source: planned.prediction.source.samples(),
                columns: geometry.columns,
                rows: geometry.rows,
                slices: geometry.slices,
                slice_type: header.slice_type,
                qp: header.qp.into(),
                references: lists.each_ref().map(|list| list.len() as u32),
                transform_8x8_mode: self.tools.transform_8x8.into(),
            },
            unfiltered: slot.unfiltered,
            planes: (lists.each_ref())
                .map(|list| from_fn(|index| list.get(index).map_or(0, |it| it.planes))),
            colocated_zero: lists[1].first().map_or(0, |it| it.zero_vectors),
            own_zero: job.target.as_ref().map_or(0, |it| it.zero_vectors),
            prices: slot.prices,
            qps: slot.qps,
            intra: slot.intra,
            borders: slot.borders,
            sends_qp: slot.sends_qp,
            counters: slot.counters,
            weights: from_fn(|index| {
                let weights = header.weights.get(index);
                weights.map_or([0; 4], |it| {
                    [
                        it.scale.into(),
                        it.offsets[0].into(),
                        it.offsets[1].into(),
                        0,
                    ]
                })
            }),
            implicit_weights: distances[0]
                .map(|earlier| distances[1].map(|later| implicit_weight(earlier, later))),
            distances: distances.map(|list| list.map(|distance| distance.min(255) as u8)),
            weighted: (!header.weights.is_empty()).into(),
            qp_varies: planned.mean_qp_offset.is_some().into(),
            max_vertical_mv: self.max_vertical_mv,
            refresh_rows: job.refresh.rows,
            clean_rows: job.refresh.clean_rows,
            lambda,
            satd_lambda: SATD_LAMBDA * lambda.sqrt(),
            chroma_weight: CHROMA_WEIGHT,
            gap_tolerance: if is_searched {
                effort.decision.gap_tolerance
            } else {
                1.0
            },
        }
    }

    fn prepare(
        &self,
        slot: &Slot,
        frame: &Frame,
        job: &Job,
        attempt: &Attempt,
        prices: &Prices,
    ) -> Result<()> {
        let mean_offset = job.planned.mean_qp_offset;
        let map = QpMap {
            offsets: mean_offset.map_or(0, |_| job.planned.prediction.source.qp_offsets()),
            base: (attempt.qp - mean_offset.unwrap_or(0.0)) as f32,
            lowest: attempt.bounds[0] as f32,
            highest: attempt.bounds[1] as f32,
            hysteresis: self.tools.qp_hysteresis,
        };
        let rows = Launch::new([self.geometry.rows, 1], 32);
        let is_serial = self
            .tools
            .effort(job.planned.gop.picture_type)
            .decision
            .serial;
        let serial_field = if is_serial { slot.serial_field } else { 0 };
        // SAFETY: every buffer is sized for the geometry.
        unsafe {
            (slot.stream).launch(
                &self.kernels.prepare,
                rows,
                &[frame, &map, prices, &serial_field],
            )
        }
    }

    fn warp_per_macroblock(&self) -> Launch {
        Launch::new([self.geometry.columns, self.geometry.rows], 32)
    }

    /// Leaves the candidates in the slot, and a first motion field in its first field.
    fn search(&self, slot: &Slot, frame: &Frame, job: &Job, effort: &Effort) -> Result<()> {
        let mut seeds = job.planned.prediction.vectors();
        for left in (0..=effort.seed_passes as usize).rev() {
            let found = if left > 0 { slot.seeds[left % 2] } else { 0 };
            let pass = SearchPass {
                seeds,
                found,
                candidates: slot.candidates,
                field: slot.fields[0],
                search: effort.search,
            };
            // SAFETY: every buffer is sized for the geometry, and the kernels clamp what vectors reach.
            unsafe {
                (slot.stream).launch(
                    &self.kernels.search,
                    self.warp_per_macroblock(),
                    &[frame, &pass],
                )
            }?;
            seeds = [found, found + 4 * u64::from(self.geometry.macroblocks())];
        }
        Ok(())
    }

    fn estimate_intra(&self, slot: &Slot, frame: &Frame, job: &Job, effort: &Effort) -> Result<()> {
        let costs = job.planned.prediction.costs();
        // SAFETY: every buffer is sized for the geometry.
        unsafe {
            (slot.stream).launch(
                &self.kernels.estimate,
                self.warp_per_macroblock(),
                &[frame, &effort.intra, &costs],
            )
        }
    }

    /// Returns the address of the final motion field.
    fn decide(&self, slot: &Slot, frame: &Frame, job: &Job, decision: &Decision) -> Result<u64> {
        // A picture that skips every macroblock keeps the field of its earlier attempt.
        let mut before = match decision.inherits && job.planned.gop.since_idr > 1 {
            true => job.lists[0][0].field,
            false => slot.fields[0],
        };
        for number in 0..decision.passes + u32::from(decision.serial) {
            let is_serial = number == decision.passes;
            let refinements = match is_serial {
                true => decision.serial_refinements,
                false => decision.refinements * u32::from(number == 1),
            };
            let after = match &job.target {
                _ if is_serial => slot.serial_field,
                Some(target) if decision.inherits && number + 1 == decision.passes => target.field,
                _ => slot.fields[(number as usize + 1) % 2],
            };
            let pass = DecisionPass {
                before,
                after,
                candidates: slot.candidates,
                is_serial: is_serial.into(),
                proposals: if number < decision.thorough_passes {
                    4
                } else {
                    decision.later_proposals
                },
                visits_all: (number == 0 || refinements > 0).into(),
                refinements,
                mixes: (decision.mixes && number < decision.thorough_passes).into(),
                hope: decision.hope,
                shared_motion_bits: decision.shared_motion_bits[usize::from(is_serial)],
                least_motion_bits: decision.least_motion_bits,
                is_first: (number == 0).into(),
            };
            let launch = match is_serial {
                true => Launch::new([1, self.geometry.rows], 32),
                false => self.warp_per_macroblock(),
            };
            // SAFETY: every buffer is sized for the geometry, and the kernels clamp what vectors reach.
            unsafe {
                slot.stream
                    .launch(&self.kernels.decide, launch, &[frame, &pass])
            }?;
            before = after;
        }
        Ok(before)
    }

    /// `field` is the address of the motion field: `None` for an IDR, and 0 to skip every macroblock.
    fn reconstruct(
        &self,
        slot: &Slot,
        frame: &Frame,
        field: Option<u64>,
        is_filtered: bool,
    ) -> Result<()> {
        let (stream, kernels, geometry) = (&slot.stream, &self.kernels, &self.geometry);
        // In an IDR only about one diagonal of macroblocks can run at once, so more blocks would just wait.
        let workers = if field.is_some() {
            512
        } else {
            3 * geometry.rows
        };
        let workers = Launch::new([workers.min(geometry.macroblocks()), 1], 96);
        let syntax = Launch::new([geometry.columns.div_ceil(16), geometry.rows], 128);
        // SAFETY: every buffer is sized for the geometry, and the kernels clamp what vectors reach.
        unsafe {
            if let Some(field) = field {
                stream.launch(&kernels.inter, self.warp_per_macroblock(), &[frame, &field])?;
            }
            stream.launch(&kernels.intra, workers, &[frame, &self.wavefront.ptr()])?;
            stream.launch(
                &kernels.syntax,
                syntax,
                &[frame, &if is_filtered { slot.edges } else { 0 }],
            )
        }
    }

    fn filter(&self, slot: &Slot, target: &Reconstruction) -> Result<()> {
        let (stream, kernels) = (&slot.stream, &self.kernels);
        let Geometry { columns, rows, .. } = self.geometry;
        let filter = Filter {
            unfiltered: slot.unfiltered,
            row_filtered: slot.candidates,
            picture: slot.picture.ptr(),
            planes: target.planes,
            edges: slot.edges,
            columns,
            rows,
        };
        let lines = |threads: u32| Launch {
            grid: [threads.div_ceil(64), rows + 1, 2],
            block: [64, 1, 1],
        };
        let tiles = Launch::new([(columns + 2).div_ceil(4), rows + 2], 256);
        // SAFETY: every buffer is sized for the geometry.
        unsafe {
            stream.launch(&kernels.deblock_rows, lines(16 * (columns + 1)), &[&filter])?;
            stream.launch(&kernels.deblock_columns, lines(12 * columns), &[&filter])?;
            stream.launch(&kernels.interpolate, tiles, &[&filter])
        }
    }

    /// # Safety
    /// The picture's latest [`code`](Self::code) must have been written.
    pub unsafe fn slice_data(&mut self, picture: u64) -> Result<SliceData<'_>> {
        let index = self.slot_of(picture);
        let Slot {
            stream, entropy, ..
        } = &mut self.slots[index];
        // SAFETY: the GPU has finished, and the slot still holds the picture.
        unsafe { entropy.read(stream) }
    }

    /// The reconstruction of a picture that had a target and is still in its slot, as NV12 without padding.
    #[cfg(feature = "_testing")]
    pub fn reconstruction(&self, picture: u64, width: u32, height: u32) -> Result<Vec<u8>> {
        let Geometry { columns, rows, .. } = self.geometry;
        let slot = &self.slots[self.slot_of(picture)];
        let mut whole = vec![0; slot.picture.len()];
        slot.picture.read(&slot.stream, 0, &mut whole)?;
        let lines: Vec<_> = whole
            .chunks(16 * columns as usize)
            .map(|line| &line[..width as usize])
            .collect();
        let (luma, chroma) = lines.split_at(16 * rows as usize);
        Ok([&luma[..height as usize], &chroma[..height as usize / 2]]
            .concat()
            .concat())
    }
}
