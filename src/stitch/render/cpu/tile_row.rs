//! One row of tiles in the output frame, and how strips are stored in it.

use gst_video::prelude::*;
use gst_video::{VideoFormat, VideoFrameRef};

use super::sample::clamp_to;
use super::strip::{BLOCKS, PIXELS, ROWS, Strip};
use crate::rounding::round_to_u32;
use crate::stitch::plan::TILE;

pub struct TileRow<'a> {
    /// The bytes of each plane from this tile row's first line on, and their stride.
    planes: Vec<(&'a mut [u8], usize)>,
    format: VideoFormat,
    black: [f32; 3],
    width: usize,
    pub height: usize,
}

impl<'a> TileRow<'a> {
    pub fn split(frame: &'a mut VideoFrameRef<&mut gst::BufferRef>, black: [f32; 3]) -> Vec<Self> {
        let (format, strides) = (frame.format(), frame.plane_stride().to_vec());
        let (width, height) = (frame.width() as usize, frame.height() as usize);
        let mut tile_rows: Vec<_> = (0..height)
            .step_by(TILE)
            .map(|top| Self {
                planes: Vec::new(),
                format,
                black,
                width,
                height: TILE.min(height - top),
            })
            .collect();
        for (index, (plane, stride)) in frame.planes_data_mut().into_iter().zip(strides).enumerate()
        {
            let (rows, stride) = (if index == 0 { TILE } else { TILE / 2 }, stride as usize);
            for (tile_row, bytes) in tile_rows.iter_mut().zip(plane.chunks_mut(rows * stride)) {
                tile_row.planes.push((bytes, stride));
            }
        }
        tile_rows
    }

    /// Stores a strip whose first pixel is at `column` and `row`, clipped to the frame.
    #[inline(always)]
    pub fn store(&mut self, strip: &Strip, column: usize, row: usize) {
        let (width, rows, black) = (
            TILE.min(self.width - column),
            ROWS.min(self.height - row),
            self.black,
        );
        if self.format == VideoFormat::P01010le {
            return self.store_ten_bits(strip, [column, row], [width, rows]);
        }
        let first = quantised(&strip.pixels[0], black[0]);
        if let VideoFormat::Rgba | VideoFormat::Bgra = self.format {
            let (green, blue) = (
                quantised(&strip.pixels[1], black[1]),
                quantised(&strip.pixels[2], black[2]),
            );
            let (first, third) = if self.format == VideoFormat::Bgra {
                (&blue, &first)
            } else {
                (&first, &blue)
            };
            let mut packed = [[0; 4]; PIXELS];
            for (lane, pixel) in packed.iter_mut().enumerate() {
                *pixel = [first[lane], green[lane], third[lane], u8::MAX];
            }
            return self.put::<{ 4 * TILE }>(
                0,
                [4 * column, row],
                [4 * width, rows],
                packed.as_flattened(),
            );
        }
        self.put::<TILE>(0, [column, row], [width, rows], &first);
        let (u, v) = (
            quantised(&strip.chroma[0], black[1]),
            quantised(&strip.chroma[1], black[2]),
        );
        let (blocks, rows) = (width.div_ceil(2), rows.div_ceil(2));
        if self.format == VideoFormat::Nv12 {
            let mut pairs = u.map(|_| [0; 2]);
            for (lane, pair) in pairs.iter_mut().enumerate() {
                *pair = [u[lane], v[lane]];
            }
            self.put::<TILE>(
                1,
                [column, row / 2],
                [2 * blocks, rows],
                pairs.as_flattened(),
            );
        } else {
            self.put::<{ TILE / 2 }>(1, [column / 2, row / 2], [blocks, rows], &u);
            self.put::<{ TILE / 2 }>(2, [column / 2, row / 2], [blocks, rows], &v);
        }
    }

    #[inline(always)]
    fn store_ten_bits(
        &mut self,
        strip: &Strip,
        [column, row]: [usize; 2],
        [width, rows]: [usize; 2],
    ) {
        let word = |value: f32, black: f32| {
            ((round_to_u32(clamp_to(value + black, 1.0) * 1023.0) << 6) as u16).to_le_bytes()
        };
        let ([u, v], black) = (&strip.chroma, self.black);
        let luma = strip.pixels[0].map(|value| word(value, black[0]));
        let chroma: [_; BLOCKS] =
            std::array::from_fn(|lane| [word(u[lane], black[1]), word(v[lane], black[2])]);
        self.put::<{ 2 * TILE }>(0, [2 * column, row], [2 * width, rows], luma.as_flattened());
        let size = [4 * width.div_ceil(2), rows.div_ceil(2)];
        self.put::<{ 2 * TILE }>(
            1,
            [2 * column, row / 2],
            size,
            chroma.as_flattened().as_flattened(),
        );
    }

    /// Copies the top left `width` bytes by `rows` from rows of `STRIDE` bytes.
    #[inline(always)]
    fn put<const STRIDE: usize>(
        &mut self,
        plane: usize,
        [left, top]: [usize; 2],
        [width, rows]: [usize; 2],
        bytes: &[u8],
    ) {
        let (plane, stride) = &mut self.planes[plane];
        for (row, bytes) in bytes.as_chunks::<STRIDE>().0[..rows].iter().enumerate() {
            let to = &mut plane[(top + row) * *stride + left..][..width];
            // A copy of constant length is inlined, which avoids a call to memcpy.
            match to.first_chunk_mut() {
                Some(whole) => *whole = *bytes,
                None => to.copy_from_slice(&bytes[..width]),
            }
        }
    }
}

#[inline(always)]
fn quantised<const N: usize>(values: &[f32; N], black: f32) -> [u8; N] {
    let mut codes = [0; N];
    for lane in 0..N {
        codes[lane] = round_to_u32(clamp_to(values[lane] + black, 1.0) * 255.0) as u8;
    }
    codes
}
