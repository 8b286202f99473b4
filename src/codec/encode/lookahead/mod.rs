//! Launches the kernels that look at source frames, for any codec: they import each frame, find its motion, and
//! estimate what it costs and how much later pictures depend on it. All run on the caller's stream.

mod arguments;

use std::sync::Arc;

use arguments::{Adaptation, Estimate, Match, Pyramid, PyramidLevel, SourcePlanes};
pub use arguments::{Costs, Summary};

use super::pool::{Pool, allocate_arrays};
use crate::driver::cuda::{
    Context, DeviceBuffer, Event, Function, Launch, PinnedBuffer, Plane, Ptx, Stream, ptx,
};
use crate::error::{Result, error};

static MOTION: Ptx = ptx!("lookahead_motion");
static COSTS: Ptx = ptx!("lookahead_costs");

/// The addresses of a vector and of two costs for each block.
#[derive(Clone, Copy, Default)]
struct Matches {
    vectors: u64,
    costs: u64,
}

/// A frame, from its import until its picture has been coded and no other is compared with it.
pub struct Source {
    _memory: DeviceBuffer,
    pyramid: Pyramid,
    intra_costs: u64,
    offsets: u64,
    /// With the frame before, with another earlier one, and with a later one.
    matches: [Matches; 3],
}

impl Source {
    fn new(stream: &Stream, columns: u32, rows: u32) -> Result<Self> {
        let blocks = (columns * rows) as usize;
        // Interpolation at half size reads a word of the row after the last.
        let half_size = 64 * blocks + 8 * columns as usize + 4;
        let per_block = [384, 0, 16, 1, 8, 8, 2, 4, 8, 8, 8];
        let sizes = per_block.map(|bytes| if bytes > 0 { bytes * blocks } else { half_size });
        let (memory, addresses) = allocate_arrays(stream, sizes)?;
        let [
            source,
            half,
            quarter,
            sixteenth,
            moments,
            importance,
            intra_costs,
            offsets,
            matches @ ..,
        ] = addresses;
        Ok(Self {
            _memory: memory,
            pyramid: Pyramid {
                source,
                half,
                quarter,
                sixteenth,
                moments,
                importance,
                columns,
                rows,
            },
            intra_costs,
            offsets,
            matches: matches.map(|vectors| Matches {
                vectors,
                costs: vectors + 4 * blocks as u64,
            }),
        })
    }

    /// The address of the frame as NV12 in whole 16x16 blocks, with no padding between rows.
    pub fn samples(&self) -> u64 {
        self.pyramid.source
    }

    /// The address of a float for each block, which [`Lookahead::summarise`] writes.
    pub fn qp_offsets(&self) -> u64 {
        self.offsets
    }
}

/// A frame, and what has been found of it in its nearest earlier and later references.
#[derive(Clone)]
pub struct Prediction {
    pub source: Arc<Source>,
    matches: [Matches; 2],
}

impl Prediction {
    pub fn intra(source: &Arc<Source>) -> Self {
        Self {
            source: source.clone(),
            matches: Default::default(),
        }
    }

    /// For each of the two references, the address of a vector for each block, or 0.
    pub fn vectors(&self) -> [u64; 2] {
        self.matches.map(|matches| matches.vectors)
    }

    pub fn costs(&self) -> Costs {
        Costs {
            intra: self.source.intra_costs,
            inter: self.matches.map(|matches| matches.costs),
        }
    }
}

/// How QP offsets are found.
#[derive(Clone, Copy, Default)]
pub struct Adaptivity {
    /// The QP that pictures are expected to have.
    pub qp: f32,
    /// In QP for each doubling of how often a block is seen, and of its variance.
    pub temporal_strength: f32,
    pub spatial_strength: f32,
    /// How many later pictures are assumed to depend on this one, beyond those that have been propagated.
    pub unseen_pictures: f32,
}

struct CostKernels {
    propagate: Function,
    summarise: Function,
}

impl CostKernels {
    fn load(context: &Context) -> Result<Self> {
        Ok(Self {
            propagate: context.function(&COSTS, c"lookahead_propagate")?,
            summarise: context.function(&COSTS, c"lookahead_summarise")?,
        })
    }
}

/// How many summaries may be asked for before they are read.
const SUMMARIES: usize = 64;

pub struct Lookahead {
    stream: Stream,
    import: Function,
    intra: Function,
    coarse: Function,
    refine: Function,
    costs: Option<CostKernels>,
    size: (u32, u32),
    // Freeing device memory waits for the GPU, so that drops before the summaries.
    sources: Pool<Source>,
    _scratch: DeviceBuffer,
    /// The vectors of the two levels of the coarse search.
    coarse_vectors: [u64; 2],
    summaries: PinnedBuffer,
    summaries_address: u64,
    /// How many summaries have been asked for since they were last read.
    unread: usize,
}

impl Lookahead {
    /// It holds up to `frames` frames of `size`. Without `summarises`, it can neither propagate nor summarise.
    pub fn new(stream: &Stream, size: (u32, u32), frames: usize, summarises: bool) -> Result<Self> {
        let context = stream.context();
        let (columns, rows) = (size.0.div_ceil(16), size.1.div_ceil(16));
        let summaries = PinnedBuffer::new(context, SUMMARIES * size_of::<Summary>())?;
        let (scratch, coarse_vectors) =
            allocate_arrays(stream, [4 * (columns * rows) as usize; 2])?;
        Ok(Self {
            stream: stream.clone(),
            import: context.function(&MOTION, c"lookahead_import")?,
            intra: context.function(&MOTION, c"lookahead_intra")?,
            coarse: context.function(&MOTION, c"lookahead_coarse")?,
            refine: context.function(&MOTION, c"lookahead_match")?,
            costs: (summarises.then(|| CostKernels::load(context))).transpose()?,
            size,
            sources: Pool::new(frames, || Source::new(stream, columns, rows))?,
            _scratch: scratch,
            coarse_vectors,
            summaries_address: summaries.device_ptr()?,
            summaries,
            unread: 0,
        })
    }

    /// An event that completes with all that has been queued.
    pub fn record(&self) -> Result<Event> {
        self.stream.record()
    }

    /// Copies an NV12 frame.
    ///
    /// # Safety
    /// The planes must stay valid until the stream has passed this.
    pub unsafe fn import(&self, planes: &[Plane]) -> Result<Arc<Source>> {
        let (width, height) = self.size;
        let covers = |plane: &Plane, lines: u32| {
            plane.row_bytes >= width as usize
                && plane.rows >= lines as usize
                && (plane.ptr | plane.pitch as u64).is_multiple_of(4)
        };
        let (luma, chroma) = match planes {
            [luma, chroma] if covers(luma, height) && covers(chroma, height / 2) => (luma, chroma),
            _ => {
                return Err(error!(
                    Device,
                    "the encoder's input is not an aligned NV12 frame of {width}x{height}"
                ));
            }
        };
        let input = SourcePlanes {
            luma: luma.ptr,
            chroma: chroma.ptr,
            luma_pitch: luma.pitch as u32,
            chroma_pitch: chroma.pitch as u32,
            width,
            height,
        };
        let source = self.sources.take()?;
        let Pyramid {
            half,
            columns,
            rows,
            ..
        } = source.pyramid;
        // SAFETY: the planes were checked and the caller keeps them; the rest is sized for the frame.
        unsafe {
            let pairs = Launch::new([columns.div_ceil(2), rows], 32);
            self.stream
                .launch(&self.import, pairs, &[&input, &source.pyramid])?;
            let quarters = Launch::new([columns.div_ceil(32), rows], 128);
            (self.stream).launch(
                &self.intra,
                quarters,
                &[&half, &source.intra_costs, &columns],
            )?;
        }
        Ok(source)
    }

    /// Finds a frame's motion from the frame just before it.
    pub fn match_previous(&self, source: &Arc<Source>, previous: &Source) -> Result<Prediction> {
        self.search(source, previous, source.matches[0], None)?;
        Ok(Prediction {
            source: source.clone(),
            matches: [source.matches[0], Matches::default()],
        })
    }

    /// Finds a frame's motion from a frame further back.
    pub fn match_earlier(&self, source: &Arc<Source>, earlier: &Source) -> Result<Prediction> {
        self.search(source, earlier, source.matches[1], None)?;
        Ok(Prediction {
            source: source.clone(),
            matches: [source.matches[1], Matches::default()],
        })
    }

    /// Adds the motion from a later frame to a prediction from `earlier`.
    pub fn match_later(
        &self,
        prediction: &mut Prediction,
        earlier: &Source,
        later: &Source,
    ) -> Result<()> {
        let Prediction { source, matches } = prediction;
        matches[1] = source.matches[2];
        self.search(source, later, matches[1], Some((earlier, matches[0])))
    }

    fn search(
        &self,
        source: &Source,
        reference: &Source,
        result: Matches,
        first: Option<(&Source, Matches)>,
    ) -> Result<()> {
        let (own, other) = (&source.pyramid, &reference.pyramid);
        let Pyramid { columns, rows, .. } = *own;
        let small = PyramidLevel {
            current: own.sixteenth,
            reference: other.sixteenth,
            parents: 0,
            vectors: self.coarse_vectors[0],
            width: columns,
            height: rows,
        };
        let large = PyramidLevel {
            current: own.quarter,
            reference: other.quarter,
            parents: small.vectors,
            vectors: self.coarse_vectors[1],
            width: 4 * columns,
            height: 4 * rows,
        };
        for level in [small, large] {
            let cells = Launch::new([level.width.div_ceil(4), level.height.div_ceil(4)], 32);
            // SAFETY: the level's buffers hold its size.
            unsafe { self.stream.launch(&self.coarse, cells, &[&level]) }?;
        }
        let arguments = Match {
            current: own.half,
            reference: other.half,
            coarse: large.vectors,
            first_reference: first.map_or(0, |(reference, _)| reference.pyramid.half),
            first_vectors: first.map_or(0, |(_, matches)| matches.vectors),
            vectors: result.vectors,
            costs: result.costs,
            columns,
            rows,
        };
        // SAFETY: every buffer is sized for the frame, and the kernel clamps what vectors reach.
        unsafe {
            (self.stream).launch(
                &self.refine,
                Launch::new([columns, rows], 32),
                &[&arguments],
            )
        }
    }

    fn cost_kernels(&self) -> Result<&CostKernels> {
        (self.costs.as_ref()).ok_or_else(|| error!(Device, "the lookahead estimates no costs"))
    }

    /// Credits the blocks of `references` with what this picture inherits from them. Do it once for a B
    /// picture. For a P picture it `is_repeated` whenever more is known of the pictures after it.
    pub fn propagate(
        &self,
        prediction: &Prediction,
        references: [Option<&Source>; 2],
        adaptivity: &Adaptivity,
        is_repeated: bool,
    ) -> Result<()> {
        let estimate = estimate(prediction, adaptivity);
        let [earlier, later] = references.map(|it| it.map_or(0, |it| it.pyramid.importance));
        assert!(
            references.map(|it| it.is_some()) == prediction.vectors().map(|it| it != 0),
            "a prediction has vectors for each of its references"
        );
        // SAFETY: every buffer is sized for the frame, and the kernel leaves out blocks beyond it.
        unsafe {
            self.stream.launch(
                &self.cost_kernels()?.propagate,
                Launch::new([estimate.columns.div_ceil(128), estimate.rows], 128),
                &[&estimate, &earlier, &later, &u32::from(is_repeated)],
            )
        }
    }

    /// Queues a picture's summary for [`Lookahead::read_summaries`], and writes its QP offsets.
    pub fn summarise(&mut self, prediction: &Prediction, adaptivity: &Adaptivity) -> Result<()> {
        assert!(self.unread < SUMMARIES, "summaries are read in time");
        let estimate = estimate(prediction, adaptivity);
        let adaptation = Adaptation {
            moments: prediction.source.pyramid.moments,
            offsets: prediction.source.offsets,
            temporal_strength: adaptivity.temporal_strength,
            spatial_strength: adaptivity.spatial_strength,
        };
        let summary = self.summaries_address + (self.unread * size_of::<Summary>()) as u64;
        let threads = (estimate.columns * estimate.rows / 8).clamp(1, 1024);
        self.unread += 1;
        // SAFETY: every buffer is sized for the frame, and the summary's place was checked above.
        unsafe {
            self.stream.launch(
                &self.cost_kernels()?.summarise,
                Launch::new([1, 1], threads.next_multiple_of(32)),
                &[&estimate, &adaptation, &summary],
            )
        }
    }

    /// Sleeps until the queued summaries are there.
    pub fn read_summaries(&mut self) -> Result<&[Summary]> {
        if self.unread > 0 {
            self.stream.synchronize()?;
        }
        Ok(&bytemuck::cast_slice(&self.summaries)[..std::mem::take(&mut self.unread)])
    }
}

fn estimate(Prediction { source, matches }: &Prediction, adaptivity: &Adaptivity) -> Estimate {
    // Both are described in lookahead_costs.cu. The first is in quantiser steps.
    const HALF_INHERITED_STEPS: f32 = 110.0;
    const INTRA_DISCOUNT: f32 = 2.2;
    let step = ((adaptivity.qp - 4.0) / 6.0).exp2();
    Estimate {
        intra: source.intra_costs,
        vectors: matches.map(|matches| matches.vectors),
        costs: matches.map(|matches| matches.costs),
        importance: source.pyramid.importance,
        columns: source.pyramid.columns,
        rows: source.pyramid.rows,
        half_inherited_cost: HALF_INHERITED_STEPS * step,
        intra_discount: INTRA_DISCOUNT,
        unseen_pictures: adaptivity.unseen_pictures,
    }
}
