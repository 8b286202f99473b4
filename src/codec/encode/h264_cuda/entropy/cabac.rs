//! Launches the kernels of `h264_cabac.cu`, and gives them more memory when a picture needs it.

use super::super::kernels::{CodedPicture, Geometry};
use super::contexts::initial_states;
use super::{CONTEXTS, EntropyCoder, SliceData, arrange};
use crate::driver::cuda::{
    Context, DeviceBuffer, Function, Launch, PinnedBuffer, Ptx, Stream, ptx,
};
use crate::error::{Result, error};

static CABAC: Ptx = ptx!("h264_cabac");

const TILE: u32 = 4096;
const CHUNK: u32 = 128;
/// The room for each macroblock at first. It is enough for an IDR of ordinary quality.
const FIRST_BINS: u32 = 256;
const FIRST_BYTES: u32 = 32;

/// `Summary` of `cabac_buffers.cuh` is these words, then the bins of each context, then their ones.
const BINS: usize = 0;
const SAMPLES: usize = 1;
const BYTES: usize = 2;
const TOTALS: usize = 4;
const SUMMARY_BYTES: usize = 4 * (TOTALS + 2 * CONTEXTS);

/// `CabacBuffers` of `cabac_buffers.cuh`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Buffers {
    macroblock_bins: u64,
    row_bins: u64,
    /// From `summary` to `digits`.
    first_slice: [u64; 11],
    output: u64,
    slice_stride: u64,
    bin_capacity: u32,
    byte_capacity: u32,
}

struct Memory {
    buffers: Buffers,
    // Freeing this waits for the GPU, so it drops before the output.
    scratch: DeviceBuffer,
    output: PinnedBuffer,
}

impl Memory {
    /// Room for at least `bins` and `bytes` in each slice.
    fn new(stream: &Stream, geometry: &Geometry, bins: u32, bytes: u32) -> Result<Self> {
        let (bin_capacity, byte_capacity) =
            (bins.next_multiple_of(TILE), bytes.next_multiple_of(16));
        let (bins, bytes) = (bin_capacity as usize, byte_capacity as usize);
        let (tiles, chunks) = (bins / TILE as usize, bins / CHUNK as usize);
        let value_words = bins / 32 + CONTEXTS;
        let (starts, slice_stride) = arrange([
            SUMMARY_BYTES,        // summary
            4 * bins,             // bins
            bins / 8 + 4,         // tile_values
            4 * CONTEXTS * tiles, // tile_contexts
            4 * value_words,      // values
            8 * value_words,      // states
            2 * bins,             // steps
            chunks,               // anchors
            16 * chunks,          // passages
            8 * chunks,           // starts
            2 * bytes + 64,       // digits
        ]);
        let slices = geometry.slices as usize;
        let ([_, macroblock_bins, row_bins], size) = arrange([
            slices * slice_stride,
            4 * geometry.macroblocks() as usize,
            4 * geometry.rows as usize,
        ]);
        let output = PinnedBuffer::new(stream.context(), slices * (SUMMARY_BYTES + bytes))?;
        let scratch = DeviceBuffer::new(stream.context(), size)?;
        let buffers = Buffers {
            macroblock_bins: scratch.ptr() + macroblock_bins,
            row_bins: scratch.ptr() + row_bins,
            first_slice: starts.map(|start| scratch.ptr() + start),
            output: output.device_ptr()?,
            slice_stride: slice_stride as u64,
            bin_capacity,
            byte_capacity,
        };
        let memory = Self {
            buffers,
            scratch,
            output,
        };
        memory.scratch.fill(stream, 0)?;
        stream.synchronize()?;
        Ok(memory)
    }

    /// The summary of each slice, and the room for its data.
    fn slices(&self) -> impl Iterator<Item = (&[u32], &[u8])> {
        let size = SUMMARY_BYTES + self.buffers.byte_capacity as usize;
        self.output.chunks_exact(size).map(|slice| {
            let (summary, data) = slice.split_at(SUMMARY_BYTES);
            (bytemuck::cast_slice::<u8, u32>(summary), data)
        })
    }

    /// The capacities in bins and bytes to try next, if a slice did not fit.
    fn shortage(&self) -> Option<(u32, u32)> {
        let most = |word: usize| {
            self.slices()
                .map(|(summary, _)| summary[word])
                .fold(0, u32::max)
        };
        let (bins, bytes) = (most(BINS), most(BYTES));
        let Buffers {
            bin_capacity,
            byte_capacity,
            ..
        } = self.buffers;
        if bins > bin_capacity {
            // The bytes are not known yet. A bin takes less than a bit on average.
            let bins = bins + bins / 4;
            Some((bins, byte_capacity.max(bins / 8)))
        } else {
            (bytes > byte_capacity).then_some((bin_capacity, bytes + bytes / 2))
        }
    }
}

struct Kernels {
    count_bins: Function,
    binarise: Function,
    sort_bins: Function,
    follow_states: Function,
    make_steps: Function,
    try_cases: Function,
    scan_cases: Function,
    add_offsets: Function,
    carry: Function,
}

impl Kernels {
    fn load(context: &Context) -> Result<Self> {
        Ok(Self {
            count_bins: context.function(&CABAC, c"h264_count_bins")?,
            binarise: context.function(&CABAC, c"h264_binarise")?,
            sort_bins: context.function(&CABAC, c"h264_sort_bins")?,
            follow_states: context.function(&CABAC, c"h264_follow_states")?,
            make_steps: context.function(&CABAC, c"h264_make_steps")?,
            try_cases: context.function(&CABAC, c"h264_try_cases")?,
            scan_cases: context.function(&CABAC, c"h264_scan_cases")?,
            add_offsets: context.function(&CABAC, c"h264_add_offsets")?,
            carry: context.function(&CABAC, c"h264_carry")?,
        })
    }
}

pub struct Cabac {
    kernels: Kernels,
    geometry: Geometry,
    memory: Memory,
    /// The latest picture, and its `cabac_init_idc`.
    written: Option<(CodedPicture, u8)>,
    counts: [[u32; 2]; CONTEXTS],
}

impl Cabac {
    pub fn new(stream: &Stream, geometry: Geometry) -> Result<Self> {
        let per_slice = geometry.columns * geometry.rows.div_ceil(geometry.slices);
        Ok(Self {
            kernels: Kernels::load(stream.context())?,
            geometry,
            memory: Memory::new(
                stream,
                &geometry,
                FIRST_BINS * per_slice,
                FIRST_BYTES * per_slice,
            )?,
            written: None,
            counts: [[0; 2]; CONTEXTS],
        })
    }

    /// Queues the kernels from the listed bins to the output.
    ///
    /// # Safety
    /// Earlier work on `stream` must list each slice's bins and start its summary, as `h264_binarise` does.
    unsafe fn code_bins(&self, stream: &Stream, states: &[u8; CONTEXTS]) -> Result<()> {
        let (kernels, buffers) = (&self.kernels, &self.memory.buffers);
        let (tiles, chunks) = (buffers.bin_capacity / TILE, buffers.bin_capacity / CHUNK);
        let each_slice =
            |blocks: u32, threads: u32| Launch::new([blocks, self.geometry.slices], threads);
        // Small pictures get small blocks, of whole warps.
        let threads = |most: u32| (4 * tiles).next_multiple_of(32).min(most);
        let followers = each_slice(CONTEXTS as u32, threads(256));
        let steppers = each_slice((chunks / 8).min(2048), 128);
        let carriers = each_slice(buffers.byte_capacity.div_ceil(1024).min(256), 128);
        // SAFETY: the arrays have the sizes that the capacities ask for, and the kernels leave out a slice
        // that exceeds one.
        unsafe {
            stream.launch(&kernels.sort_bins, each_slice(tiles, 256), &[buffers])?;
            stream.launch(&kernels.follow_states, followers, &[buffers, states])?;
            stream.launch(&kernels.make_steps, steppers, &[buffers])?;
            stream.launch(&kernels.try_cases, each_slice(chunks / 32, 128), &[buffers])?;
            stream.launch(&kernels.scan_cases, each_slice(1, threads(512)), &[buffers])?;
            stream.launch(
                &kernels.add_offsets,
                each_slice(chunks.div_ceil(64), 64),
                &[buffers],
            )?;
            stream.launch(&kernels.carry, carriers, &[buffers, &self.geometry.rows])
        }
    }

    /// The data of one slice with these bins, which have the form that `cabac_buffers.cuh` describes.
    ///
    /// # Safety
    /// The bins must be valid, and the last must be a terminating bin of 1.
    #[cfg(feature = "_testing")]
    pub unsafe fn code_slice(
        stream: &Stream,
        bins: &[u32],
        states: &[u8; CONTEXTS],
    ) -> Result<Vec<u8>> {
        let (geometry, count) = (Geometry::new(16, 16, 1), bins.len() as u32);
        let mut coder = Self::new(stream, geometry)?;
        coder.memory = Memory::new(stream, &geometry, count, count + 2)?;
        let Memory {
            buffers, scratch, ..
        } = &coder.memory;
        scratch.write(stream, 4 * BINS, &[count])?;
        scratch.write(
            stream,
            (buffers.first_slice[1] - scratch.ptr()) as usize,
            bins,
        )?;
        // SAFETY: the summary and the bins are in place, and the caller vouches for the bins.
        unsafe { coder.code_bins(stream, states) }?;
        stream.synchronize()?;
        let slices = coder.memory.slices();
        let data = slices
            .flat_map(|(summary, data)| &data[..summary[BYTES] as usize])
            .copied()
            .collect();
        Ok(data)
    }
}

impl EntropyCoder for Cabac {
    unsafe fn write(
        &mut self,
        stream: &Stream,
        picture: &CodedPicture,
        _header_bits: u32,
        cabac_init_idc: u8,
    ) -> Result<()> {
        self.written = Some((*picture, cabac_init_idc));
        let states = initial_states(picture.slice_type, cabac_init_idc, picture.qp as u8);
        let (kernels, buffers) = (&self.kernels, &self.memory.buffers);
        let macroblocks = Launch::new([self.geometry.columns.div_ceil(4), self.geometry.rows], 128);
        // SAFETY: the caller vouches for the picture. The first two kernels list its bins, as far as they fit.
        unsafe {
            stream.launch(&kernels.count_bins, macroblocks, &[picture, buffers])?;
            stream.launch(&kernels.binarise, macroblocks, &[picture, buffers])?;
            self.code_bins(stream, &states)
        }
    }

    unsafe fn read(&mut self, stream: &Stream) -> Result<SliceData<'_>> {
        let (picture, cabac_init_idc) = self
            .written
            .ok_or_else(|| error!(Device, "the entropy coder has no picture to read"))?;
        while let Some((bins, bytes)) = self.memory.shortage() {
            self.memory = Memory::new(stream, &self.geometry, bins, bytes)?;
            // SAFETY: the caller has kept the picture as it was for the first `write`, which has finished.
            unsafe { self.write(stream, &picture, 0, cabac_init_idc) }?;
            stream.synchronize()?;
        }
        self.counts = [[0; 2]; CONTEXTS];
        let (mut slices, mut bins) = (Vec::new(), 0);
        for (slice, (summary, data)) in (0..self.geometry.slices).zip(self.memory.slices()) {
            let first = self.geometry.first_row(slice) * self.geometry.columns;
            slices.push((first, &data[..summary[BYTES] as usize]));
            bins += u64::from(summary[BINS] - summary[SAMPLES]);
            let (totals, ones) = summary[TOTALS..].split_at(CONTEXTS);
            for ((count, total), ones) in self.counts.iter_mut().zip(totals).zip(ones) {
                *count = [count[0] + total - ones, count[1] + ones];
            }
        }
        Ok(SliceData {
            slices,
            bins,
            counts: Some(&self.counts),
        })
    }
}
