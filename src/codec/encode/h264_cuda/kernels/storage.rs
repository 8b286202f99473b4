//! The encoder's geometry and memory.

use super::super::entropy::{self, EntropyCoder};
use super::super::prices::Prices;
use super::arguments::{
    CANDIDATES_BYTES, EDGES_BYTES, INTRA_ESTIMATE_BYTES, LEVELS_BYTES, MACROBLOCK_BYTES,
    MOTION_BYTES, SAMPLE_BYTES,
};
use crate::codec::encode::pool::allocate_arrays;
use crate::driver::cuda::{DeviceBuffer, Stream};
use crate::error::Result;

const MAX_SLICES: u32 = 32;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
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
            columns,
            rows,
            slices,
        }
    }

    pub fn macroblocks(&self) -> u32 {
        self.columns * self.rows
    }

    pub fn first_row(&self, slice: u32) -> u32 {
        slice * self.rows / self.slices
    }

    /// The order in which `h264_intra` takes macroblocks: diagonal by diagonal, in all slices at once.
    /// A diagonal goes two columns left for each row down, so that the top right neighbour comes earlier.
    /// Each entry is `row << 16 | column`.
    pub(super) fn wavefront(&self) -> Vec<u32> {
        let mut order = Vec::new();
        for diagonal in 0..self.columns + 2 * self.rows {
            for slice in 0..self.slices {
                let rows = self.first_row(slice)..self.first_row(slice + 1);
                let cells = rows
                    .zip((0..=diagonal).rev().step_by(2))
                    .filter(|&(_, column)| column < self.columns);
                order.extend(cells.map(|(row, column)| row << 16 | column));
            }
        }
        order
    }
}

/// A reconstructed picture that others are predicted from.
pub struct Reconstruction {
    _memory: DeviceBuffer,
    /// As in `Frame::planes` and `Frame::own_zero`.
    pub(super) planes: u64,
    pub(super) zero_vectors: u64,
    /// Its final motion field, if the next picture starts from that.
    pub(super) field: u64,
}

impl Reconstruction {
    pub(super) fn new(stream: &Stream, geometry: &Geometry) -> Result<Self> {
        let with_margin = ((geometry.columns + 2) * (geometry.rows + 2)) as usize;
        let sizes = [
            (4 * 256 + 128) * with_margin,
            geometry.macroblocks() as usize,
            MOTION_BYTES * geometry.macroblocks() as usize,
        ];
        let (memory, [planes, zero_vectors, field]) = allocate_arrays(stream, sizes)?;
        Ok(Self {
            _memory: memory,
            planes,
            zero_vectors,
            field,
        })
    }
}

/// What belongs to one picture from the start of its coding until its bytes have been read.
pub(super) struct Slot {
    /// That of the picture in the slot.
    pub stream: Stream,
    pub entropy: Box<dyn EntropyCoder>,
    _memory: DeviceBuffer,
    /// After deblocking.
    pub picture: DeviceBuffer,
    pub unfiltered: u64,
    pub macroblocks: u64,
    pub levels: u64,
    /// Deblocking uses their memory once the decisions are made.
    pub candidates: u64,
    pub fields: [u64; 2],
    pub serial_field: u64,
    pub seeds: [u64; 2],
    pub intra: u64,
    pub edges: u64,
    pub qps: u64,
    pub borders: u64,
    pub sends_qp: u64,
    pub counters: u64,
    pub prices: u64,
}

impl Slot {
    pub fn new(stream: &Stream, geometry: &Geometry, cabac: bool) -> Result<Self> {
        let each = |bytes: usize| bytes * geometry.macroblocks() as usize;
        let per_row = 4 * geometry.rows as usize;
        let (memory, addresses) = allocate_arrays(
            stream,
            [
                each(SAMPLE_BYTES),
                each(MACROBLOCK_BYTES),
                each(LEVELS_BYTES),
                each(CANDIDATES_BYTES),
                each(MOTION_BYTES),
                each(MOTION_BYTES),
                each(MOTION_BYTES),
                each(8),
                each(8),
                each(INTRA_ESTIMATE_BYTES),
                each(EDGES_BYTES),
                each(8),
                each(32 * 4),
                per_row * geometry.columns.div_ceil(32) as usize,
                8,
                size_of::<Prices>(),
            ],
        )?;
        // In the order of the sizes above.
        let mut addresses = addresses.into_iter();
        let mut next = || addresses.next().unwrap_or_default();
        Ok(Self {
            entropy: entropy::open(stream, *geometry, cabac)?,
            picture: DeviceBuffer::new(stream.context(), each(SAMPLE_BYTES))?,
            stream: stream.clone(),
            _memory: memory,
            unfiltered: next(),
            macroblocks: next(),
            levels: next(),
            candidates: next(),
            fields: [next(), next()],
            serial_field: next(),
            seeds: [next(), next()],
            intra: next(),
            edges: next(),
            qps: next(),
            borders: next(),
            sends_qp: next(),
            counters: next(),
            prices: next(),
        })
    }
}
