//! The encoder's geometry and memory.

use super::arguments::{
    CODED_BYTES, LEVELS_BYTES, MACROBLOCK_BYTES, MOTION_BYTES, SAMPLE_BYTES, SEARCH_RESULTS_BYTES,
};
use crate::driver::cuda::{DeviceBuffer, PinnedBuffer, Stream};
use crate::error::Result;

/// How many pictures may be in flight at once.
pub const SLOTS: usize = 4;
pub const MAX_SLICES: u32 = 32;
/// The output starts with the size of each slice.
pub const SIZES_BYTES: usize = 4 * MAX_SLICES as usize;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub width: u32,
    pub height: u32,
    pub columns: u32,
    pub rows: u32,
    pub slices: u32,
}

impl Geometry {
    /// Slices are whole rows of macroblocks, so there may be fewer than were asked for.
    pub fn new(width: u32, height: u32, slices: u32) -> Self {
        let (columns, rows) = (width.div_ceil(16), height.div_ceil(16));
        let slices = slices.clamp(1, rows.min(MAX_SLICES));
        Self {
            width,
            height,
            columns,
            rows,
            slices,
        }
    }

    pub fn macroblocks(&self) -> u32 {
        self.columns * self.rows
    }

    pub(super) fn first_row(&self, slice: u32) -> u32 {
        slice * self.rows / self.slices
    }

    /// The order in which `h264_intra` takes macroblocks: diagonal by diagonal, in all slices at once.
    /// Each entry is `row << 16 | column`.
    fn wavefront(&self) -> Vec<u32> {
        let mut order = Vec::new();
        for diagonal in 0..self.columns + self.rows {
            for slice in 0..self.slices {
                let rows = self.first_row(slice)..self.first_row(slice + 1);
                let cells = rows
                    .zip((0..=diagonal).rev())
                    .filter(|&(_, column)| column < self.columns);
                order.extend(cells.map(|(row, column)| row << 16 | column));
            }
        }
        order
    }
}

/// What belongs to one picture from its import until its bytes have been read.
pub(super) struct Slot {
    pub source: DeviceBuffer,
    /// The luma at a quarter and a sixteenth of its width and height, and the vectors found on them.
    pub quarter: DeviceBuffer,
    pub sixteenth: DeviceBuffer,
    pub coarse: DeviceBuffer,
    pub macroblocks: DeviceBuffer,
    pub levels: DeviceBuffer,
    pub mv_field: DeviceBuffer,
    pub picture: DeviceBuffer,
    pub half_pel: DeviceBuffer,
    pub output: PinnedBuffer,
    pub output_address: u64,
}

/// Outside the slots, each buffer is used on one stream only.
pub(super) struct Storage {
    pub slots: Vec<Slot>,
    pub coarsest: DeviceBuffer,
    pub spare_mv_field: DeviceBuffer,
    pub results: DeviceBuffer,
    pub unfiltered: DeviceBuffer,
    pub row_filtered: DeviceBuffer,
    pub finished: DeviceBuffer,
    pub packet: DeviceBuffer,
    pub order: DeviceBuffer,
    pub mb_bits: DeviceBuffer,
    pub lengths: DeviceBuffer,
    pub offsets: DeviceBuffer,
    pub packed: DeviceBuffer,
    pub slice_bytes: DeviceBuffer,
}

impl Storage {
    /// The buffers are zeroed, and any stream may use them when this returns.
    pub fn new(stream: &Stream, geometry: &Geometry) -> Result<Self> {
        let count = geometry.macroblocks() as usize;
        let zeroed = |bytes: usize| -> Result<_> {
            let buffer = DeviceBuffer::new(stream.context(), bytes)?;
            buffer.fill(stream, 0)?;
            Ok(buffer)
        };
        let each = |bytes: usize| zeroed(count * bytes);
        let with_margin = ((geometry.columns + 2) * (geometry.rows + 2)) as usize;
        let slot = |_| {
            let output = PinnedBuffer::new(stream.context(), SIZES_BYTES + count * CODED_BYTES)?;
            Ok(Slot {
                source: each(SAMPLE_BYTES)?,
                quarter: each(16)?,
                sixteenth: each(1)?,
                coarse: each(4)?,
                macroblocks: each(MACROBLOCK_BYTES)?,
                levels: each(LEVELS_BYTES)?,
                mv_field: each(MOTION_BYTES)?,
                picture: each(SAMPLE_BYTES)?,
                half_pel: zeroed(4 * 256 * with_margin)?,
                output_address: output.device_ptr()?,
                output,
            })
        };
        let storage = Self {
            slots: (0..SLOTS).map(slot).collect::<Result<_>>()?,
            coarsest: each(4)?,
            spare_mv_field: each(MOTION_BYTES)?,
            results: each(SEARCH_RESULTS_BYTES)?,
            unfiltered: each(SAMPLE_BYTES)?,
            row_filtered: each(SAMPLE_BYTES)?,
            finished: each(4)?,
            packet: zeroed(4)?,
            order: DeviceBuffer::from_slice(stream, &geometry.wavefront())?,
            mb_bits: each(CODED_BYTES)?,
            lengths: each(4)?,
            offsets: each(8)?,
            packed: each(CODED_BYTES)?,
            slice_bytes: zeroed(SIZES_BYTES)?,
        };
        stream.synchronize()?;
        Ok(storage)
    }

    pub fn slot(&self, picture: u64) -> &Slot {
        &self.slots[(picture % SLOTS as u64) as usize]
    }

    pub fn slot_before(&self, picture: u64) -> &Slot {
        self.slot(picture + SLOTS as u64 - 1)
    }
}
