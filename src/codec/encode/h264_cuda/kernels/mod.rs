//! Launches the kernels of the H.264 encoder, from NV12 planes to slice data in host memory.
//!
//! Three CUDA streams let consecutive pictures overlap. The caller's stream imports the source and
//! searches coarse motion. The picture stream reconstructs each picture from the one before. The
//! entropy stream writes the slice data.

mod arguments;
mod storage;

use arguments::{CODED_BYTES, EntropyBuffers, Frame, PyramidLevel, SearchPass, SourcePlanes};
pub use storage::{Geometry, SLOTS};
use storage::{SIZES_BYTES, Storage};

use crate::driver::cuda::{Context, Event, Function, Launch, Plane, Ptx, Stream, ptx};
use crate::error::{Result, error};
use crate::trace::{Metrics, Stage};

static SOURCE: Ptx = ptx!("h264_source");
static MOTION: Ptx = ptx!("h264_motion");
static RESIDUAL: Ptx = ptx!("h264_residual");
static FILTER: Ptx = ptx!("h264_filter");
static ENTROPY: Ptx = ptx!("h264_entropy");

struct Kernels {
    import: Function,
    coarse: Function,
    search: Function,
    refine: Function,
    inter: Function,
    intra: Function,
    deblock_rows: Function,
    deblock_columns: Function,
    interpolate: Function,
    cavlc: Function,
    offsets: Function,
    pack: Function,
    export: Function,
}

impl Kernels {
    fn load(context: &Context) -> Result<Self> {
        Ok(Self {
            import: context.function(&SOURCE, c"h264_import")?,
            coarse: context.function(&SOURCE, c"h264_coarse")?,
            search: context.function(&MOTION, c"h264_search")?,
            refine: context.function(&MOTION, c"h264_refine")?,
            inter: context.function(&RESIDUAL, c"h264_inter")?,
            intra: context.function(&RESIDUAL, c"h264_intra")?,
            deblock_rows: context.function(&FILTER, c"h264_deblock_rows")?,
            deblock_columns: context.function(&FILTER, c"h264_deblock_columns")?,
            interpolate: context.function(&FILTER, c"h264_interpolate")?,
            cavlc: context.function(&ENTROPY, c"h264_cavlc")?,
            offsets: context.function(&ENTROPY, c"h264_offsets")?,
            pack: context.function(&ENTROPY, c"h264_pack")?,
            export: context.function(&ENTROPY, c"h264_export")?,
        })
    }
}

/// How hard to search for motion.
#[derive(Debug, Clone, Copy)]
pub struct Search {
    /// Passes after the first, in which macroblocks adapt to their neighbours' vectors.
    pub passes: u32,
    /// How many times a search may move at one step size. At least one.
    pub moves: u32,
    /// Whether macroblocks may be split.
    pub partitions: bool,
    /// The limit on vertical vectors, in quarter samples.
    pub max_vertical_mv: i32,
}

#[derive(Debug, Clone, Copy)]
pub enum Prediction {
    Intra,
    Inter(Search),
    /// A P picture that repeats its reference.
    Repeat,
}

/// How to code a picture.
#[derive(Debug, Clone, Copy)]
pub struct Coding {
    pub prediction: Prediction,
    pub qp: u8,
    /// Multiplies lambda, the weight of bits against distortion in every decision.
    pub lambda_scale: f64,
    /// The length of a slice header without `first_mb_in_slice`.
    pub header_bits: u32,
}

fn shape(grid: [u32; 3], threads: u32) -> Launch {
    Launch {
        grid,
        block: [threads, 1, 1],
    }
}

/// Pictures are numbered from zero without gaps, and picture `n` reuses the memory of `n - SLOTS`.
pub struct Coder {
    // Fields drop in this order. Dropping our two streams waits for their work, and freeing the storage
    // waits for that of the caller's stream.
    source_stream: Stream,
    picture_stream: Stream,
    entropy_stream: Stream,
    kernels: Kernels,
    geometry: Geometry,
    storage: Storage,
    metrics: Metrics,
    generation: u32,
}

impl Coder {
    /// Each frame is read after the work already queued on `stream`.
    pub fn new(stream: &Stream, geometry: Geometry, metrics: &Metrics) -> Result<Self> {
        let context = stream.context();
        Ok(Self {
            source_stream: stream.clone(),
            picture_stream: Stream::new(context, "H.264 pictures")?,
            entropy_stream: Stream::new(context, "H.264 entropy coding")?,
            kernels: Kernels::load(context)?,
            storage: Storage::new(stream, &geometry)?,
            geometry,
            metrics: metrics.clone(),
            generation: 0,
        })
    }

    /// Copies an NV12 frame and, if it will be `predicted`, finds its coarse motion.
    ///
    /// # Safety
    /// The planes must stay valid until the returned event has completed.
    pub unsafe fn import(&self, picture: u64, planes: &[Plane], predicted: bool) -> Result<Event> {
        let Geometry {
            width,
            height,
            columns,
            rows,
            ..
        } = self.geometry;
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
        let (slot, before) = (
            self.storage.slot(picture),
            self.storage.slot_before(picture),
        );
        let (source, quarter, sixteenth) =
            (slot.source.ptr(), slot.quarter.ptr(), slot.sixteenth.ptr());
        let small = PyramidLevel {
            current: sixteenth,
            previous: before.sixteenth.ptr(),
            parents: 0,
            vectors: self.storage.coarsest.ptr(),
            width: columns,
            height: rows,
        };
        let large = PyramidLevel {
            current: quarter,
            previous: before.quarter.ptr(),
            parents: small.vectors,
            vectors: slot.coarse.ptr(),
            width: 4 * columns,
            height: 4 * rows,
        };

        let stream = &self.source_stream;
        let pairs = shape([columns.div_ceil(2), rows, 1], 32);
        // SAFETY: the planes were checked and the caller keeps them; the rest is sized for the geometry.
        unsafe {
            stream.launch(
                &self.kernels.import,
                pairs,
                &[&input, &source, &quarter, &sixteenth, &columns, &rows],
            )
        }?;
        for level in [small, large].iter().filter(|_| predicted) {
            let cells = shape([level.width.div_ceil(4), level.height.div_ceil(4), 1], 32);
            // SAFETY: the level's buffers hold its size.
            unsafe { stream.launch(&self.kernels.coarse, cells, &[level]) }?;
        }
        stream.record()
    }

    /// Codes an imported picture against the one before it. Its [`slices`](Self::slices) are there once
    /// the returned event has completed.
    ///
    /// Either of the last two pictures may be coded again. `ready` is the event of the import the first
    /// time, and then that of the previous coding.
    pub fn code(&mut self, picture: u64, ready: &Event, coding: &Coding) -> Result<Event> {
        self.generation = self.generation.wrapping_add(1);
        let frame = self.frame_arguments(picture, coding);
        let stream = self.picture_stream.clone();
        stream.wait(ready)?;
        let _timed = stream.timed(&self.metrics, Stage::EncodeSubmit, picture);
        let mv_field = match coding.prediction {
            Prediction::Intra => None,
            Prediction::Inter(search) => Some(self.search(picture, &frame, &search)?),
            Prediction::Repeat => Some(0),
        };
        self.reconstruct(&frame, mv_field)?;
        self.entropy_stream.wait(&stream.record()?)?;
        let written = self.write_bits(picture, &frame, coding.header_bits)?;
        self.filter(&frame)?;
        Ok(written)
    }

    fn frame_arguments(&self, picture: u64, coding: &Coding) -> Frame {
        let storage = &self.storage;
        let (slot, before) = (storage.slot(picture), storage.slot_before(picture));
        let predicted = !matches!(coding.prediction, Prediction::Intra);
        // Lambda is lower in an IDR, because the following pictures inherit its quality.
        let lambda = coding.lambda_scale * if predicted { 0.115 } else { 0.1 };
        let step = ((f64::from(coding.qp) - 4.0) / 6.0).exp2();
        Frame {
            source: slot.source.ptr(),
            unfiltered: storage.unfiltered.ptr(),
            picture: slot.picture.ptr(),
            half_pel: slot.half_pel.ptr(),
            reference_picture: before.picture.ptr(),
            reference_half_pel: before.half_pel.ptr(),
            macroblocks: slot.macroblocks.ptr(),
            levels: slot.levels.ptr(),
            finished: storage.finished.ptr(),
            packet: storage.packet.ptr(),
            generation: self.generation,
            columns: self.geometry.columns,
            rows: self.geometry.rows,
            slices: self.geometry.slices,
            predicted: predicted.into(),
            qp: coding.qp.min(51).into(),
            lambda: lambda as f32,
            satd_lambda: (16.0 * 0.3 * step * coding.lambda_scale.sqrt()).round() as u32,
        }
    }

    fn warp_per_macroblock(&self) -> Launch {
        shape([self.geometry.columns, self.geometry.rows, 1], 32)
    }

    /// Returns the address of the final motion field.
    fn search(&self, picture: u64, frame: &Frame, search: &Search) -> Result<u64> {
        let slot = self.storage.slot(picture);
        let mut before = self.storage.slot_before(picture).mv_field.ptr();
        for number in 0..=search.passes {
            let ends_here = (search.passes - number).is_multiple_of(2);
            let after = if ends_here {
                &slot.mv_field
            } else {
                &self.storage.spare_mv_field
            };
            let pass = SearchPass {
                coarse: slot.coarse.ptr(),
                before,
                after: after.ptr(),
                results: self.storage.results.ptr(),
                max_vertical_mv: search.max_vertical_mv,
                moves: search.moves.max(1),
                partitions: search.partitions.into(),
            };
            let kernel = if number == 0 {
                &self.kernels.search
            } else {
                &self.kernels.refine
            };
            // SAFETY: every buffer is sized for the geometry, and the kernels clamp what vectors reach.
            unsafe {
                self.picture_stream
                    .launch(kernel, self.warp_per_macroblock(), &[frame, &pass])
            }?;
            before = pass.after;
        }
        Ok(before)
    }

    /// `mv_field` is the address of the motion field: `None` for an IDR, and 0 to skip every
    /// macroblock.
    fn reconstruct(&self, frame: &Frame, mv_field: Option<u64>) -> Result<()> {
        let stream = &self.picture_stream;
        // In an IDR only about one diagonal of macroblocks can run at once, so more blocks would just
        // wait.
        let width = if mv_field.is_some() {
            1024
        } else {
            3 * self.geometry.rows
        };
        let workers = shape([width.min(self.geometry.macroblocks()), 1, 1], 64);
        // SAFETY: every buffer is sized for the geometry.
        unsafe {
            if let Some(mv_field) = mv_field {
                stream.launch(
                    &self.kernels.inter,
                    self.warp_per_macroblock(),
                    &[frame, &mv_field],
                )?;
            }
            stream.launch(
                &self.kernels.intra,
                workers,
                &[frame, &self.storage.order.ptr()],
            )
        }
    }

    fn filter(&self, frame: &Frame) -> Result<()> {
        let (stream, kernels) = (&self.picture_stream, &self.kernels);
        let Geometry { columns, rows, .. } = self.geometry;
        let row_filtered = self.storage.row_filtered.ptr();
        let lines = |threads: u32| shape([threads.div_ceil(64), rows + 1, 2], 64);
        // SAFETY: every buffer is sized for the geometry.
        unsafe {
            stream.launch(
                &kernels.deblock_rows,
                lines(16 * (columns + 1)),
                &[frame, &row_filtered],
            )?;
            stream.launch(
                &kernels.deblock_columns,
                lines(12 * columns),
                &[frame, &row_filtered],
            )?;
            stream.launch(
                &kernels.interpolate,
                shape([(columns + 2).div_ceil(4), rows + 2, 1], 256),
                &[frame],
            )
        }
    }

    fn write_bits(&self, picture: u64, frame: &Frame, header_bits: u32) -> Result<Event> {
        let (stream, kernels, storage) = (&self.entropy_stream, &self.kernels, &self.storage);
        let buffers = EntropyBuffers {
            mb_bits: storage.mb_bits.ptr(),
            lengths: storage.lengths.ptr(),
            offsets: storage.offsets.ptr(),
            packed: storage.packed.ptr(),
            slice_bytes: storage.slice_bytes.ptr(),
            output: storage.slot(picture).output_address,
            header_bits,
        };
        let (count, slices) = (self.geometry.macroblocks(), self.geometry.slices);
        let per_slice = count / slices;
        for (kernel, launch) in [
            (&kernels.cavlc, self.warp_per_macroblock()),
            (
                &kernels.offsets,
                shape([slices, 1, 1], (per_slice / 2).clamp(32, 512)),
            ),
            (&kernels.pack, shape([(8 * count).div_ceil(128), 1, 1], 128)),
            (
                &kernels.export,
                shape([per_slice.div_ceil(128), slices, 1], 128),
            ),
        ] {
            // SAFETY: every buffer is sized for the longest macroblocks that the kernels make.
            unsafe { stream.launch(kernel, launch, &[frame, &buffers]) }?;
        }
        stream.record()
    }

    /// The first macroblock and the data of each slice. The data starts with zeros where the last bits
    /// of the slice header go.
    ///
    /// # Safety
    /// The event of the picture's latest [`code`](Self::code) must have completed.
    pub unsafe fn slices(&self, picture: u64) -> impl Iterator<Item = (u32, &[u8])> {
        let (sizes, data) = self.storage.slot(picture).output.split_at(SIZES_BYTES);
        (0..self.geometry.slices)
            .zip(sizes.as_chunks().0)
            .map(move |(slice, &size)| {
                let first = self.geometry.first_row(slice) * self.geometry.columns;
                (
                    first,
                    &data[first as usize * CODED_BYTES..][..u32::from_le_bytes(size) as usize],
                )
            })
    }

    /// The reconstruction of one of the last [`SLOTS`] pictures, as NV12 without padding.
    #[cfg(feature = "_testing")]
    pub fn reconstruction(&self, picture: u64) -> Result<Vec<u8>> {
        let Geometry {
            width,
            height,
            columns,
            rows,
            ..
        } = self.geometry;
        let buffer = &self.storage.slot(picture).picture;
        let mut whole = vec![0; buffer.len()];
        buffer.read(&self.picture_stream, 0, &mut whole)?;
        let lines: Vec<_> = whole
            .chunks(16 * columns as usize)
            .map(|line| &line[..width as usize])
            .collect();
        let (luma, chroma) = lines.split_at(16 * rows as usize);
        Ok([
            luma[..height as usize].concat(),
            chroma[..height as usize / 2].concat(),
        ]
        .concat())
    }
}
