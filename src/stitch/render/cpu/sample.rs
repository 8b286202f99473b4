//! Reads a frame at many positions at once.
//!
//! Sampling is three plain loops: one finds the samples, one loads them and one mixes them. The compiler
//! vectorises the first and the last, and the second keeps many loads in flight.

use glam::Vec2;
use gst_video::prelude::*;

use super::Frame;
use super::simd::prefetch;
use crate::convert::cuda::sample::ChromaGrid;
use crate::error::{Result, error};
use crate::rounding::round_to_u32;
use crate::stitch::plan::Filter;
use crate::stitch::render::alpha::LEAST_SHARE;

/// Positions are rounded to this fraction of a sample, as in a GPU's texture unit.
const SUBPIXELS: u32 = 256;

/// Positions in luma pixels, with the centre of the first at 0.5.
#[derive(Clone, Copy)]
pub struct Sites<const N: usize> {
    pub x: [f32; N],
    pub y: [f32; N],
}

impl<const N: usize> Sites<N> {
    /// `place` gives a position from the axis and the site's index.
    #[inline(always)]
    pub fn from_fn(place: impl Fn(usize, usize) -> f32) -> Self {
        let mut sites = Self::default();
        for lane in 0..N {
            (sites.x[lane], sites.y[lane]) = (place(0, lane), place(1, lane));
        }
        sites
    }
}

impl<const N: usize> Default for Sites<N> {
    fn default() -> Self {
        Self {
            x: [0.0; N],
            y: [0.0; N],
        }
    }
}

/// Working memory for sampling, kept so that it need not be cleared for each use.
pub struct Scratch<const N: usize> {
    /// For each site, the byte offset of the sample above and to the left of it. `furthest` is the largest.
    starts: [u32; N],
    furthest: u32,
    /// The site's distance from that sample in subpixels: x in the low 16 bits, and y in the high.
    shares: [u32; N],
    /// For that sample's row and the one below, the sample in the low 16 bits and its right neighbour in the high.
    /// An 8-bit sample has a byte of no meaning above it.
    rows: [[u32; N]; 2],
}

impl<const N: usize> Default for Scratch<N> {
    fn default() -> Self {
        Self {
            starts: [0; N],
            furthest: 0,
            shares: [0; N],
            rows: [[0; N]; 2],
        }
    }
}

/// One component of a frame: Y, U, V, or R, G, B, or alpha.
pub struct Channel<'a> {
    bytes: &'a [u8],
    grid: Grid,
    /// Whether a sample is 10 bits at the top of two bytes, as in P010, and not one byte.
    is_deep: bool,
}

/// Where a channel's samples lie.
#[derive(Clone, Copy, PartialEq)]
struct Grid {
    stride: u32,
    pixel_stride: u32,
    /// A luma position times the scale, plus the offset, is in subpixels from the first sample.
    scale: Vec2,
    offset: Vec2,
    /// The position of the last sample, in subpixels.
    last: Vec2,
}

impl<'a> Channel<'a> {
    pub fn new(frame: &'a Frame, component: u32) -> Result<Self> {
        let plane = frame.plane_data(frame.info().comp_plane(component as u8));
        let is_deep = frame.comp_depth(component) > 8;
        let offset = match frame.comp_poffset(component) as usize {
            // Older versions of GStreamer give the place of P010's V in samples.
            offset if is_deep => offset.next_multiple_of(2),
            offset => offset,
        };
        let bytes = (plane.ok())
            .and_then(|plane| plane.get(offset..))
            .ok_or_else(|| error!(Corrupt, "an input frame lacks a plane"))?;
        let chroma = ChromaGrid::of(frame.info());
        let (step, first) = match component {
            0 | 3 => (Vec2::ONE, Vec2::splat(0.5)),
            _ => (
                chroma.step.map(|step| step as f32).into(),
                chroma.first.into(),
            ),
        };
        let size = [frame.comp_width(component), frame.comp_height(component)];
        let scale = SUBPIXELS as f32 / step;
        let grid = Grid {
            stride: frame.comp_stride(component) as u32,
            pixel_stride: frame.comp_pstride(component) as u32,
            scale,
            offset: -first * scale,
            last: size.map(|side| ((side - 1) * SUBPIXELS) as f32).into(),
        };
        Ok(Self {
            bytes,
            grid,
            is_deep,
        })
    }

    /// The least of the samples that a bilinear tap mixes, for a channel with a sample for each pixel.
    #[inline(always)]
    pub fn least_around(&self, at: Vec2) -> u8 {
        let grid = &self.grid;
        let offsets = |at: f32, last: f32, stride: u32| {
            [LEAST_SHARE - 0.5, 0.5 - LEAST_SHARE].map(|reach| {
                clamp_to(at + reach, last / SUBPIXELS as f32) as usize * stride as usize
            })
        };
        let [left, right] = offsets(at.x, grid.last.x, grid.pixel_stride);
        let [top, bottom] = offsets(at.y, grid.last.y, grid.stride);
        let sample = |offset: usize| self.bytes.get(offset).copied().unwrap_or(0);
        let row = |start: usize| sample(start + left).min(sample(start + right));
        row(top).min(row(bottom))
    }

    /// Starts fetching the rows between two positions.
    #[inline(always)]
    pub fn prefetch(&self, min: Vec2, max: Vec2) {
        let grid = &self.grid;
        let [min, max] = [min, max]
            .map(|at| (at * grid.scale + grid.offset).min(grid.last).as_uvec2() / SUBPIXELS);
        let columns = (min.x * grid.pixel_stride) as usize..(max.x * grid.pixel_stride) as usize;
        let rows = self
            .bytes
            .chunks(grid.stride.max(1) as usize)
            .take(max.y as usize + 1)
            .skip(min.y as usize);
        rows.filter_map(|row| row.get(columns.clone()))
            .for_each(prefetch);
    }

    /// Loads the four samples around each site, from the offsets that `Scratch::find` has computed.
    #[inline(always)]
    fn load<const N: usize>(&self, scratch: &mut Scratch<N>) {
        let (right, down) = (self.grid.pixel_stride as usize, self.grid.stride as usize);
        if scratch.furthest as usize + down + size_of::<u64>() > self.bytes.len() {
            return self.load_near_end(scratch);
        }
        for (skip, row) in [0, down].into_iter().zip(&mut scratch.rows) {
            let word = |start: u32| {
                let at = self.bytes.as_ptr().wrapping_add(skip + start as usize);
                // SAFETY: `start` is at most `furthest` and `skip` at most `down`, so by the check above all
                // eight bytes lie within `self.bytes`.
                u64::from_le(unsafe { at.cast::<u64>().read_unaligned() })
            };
            let lanes = row.iter_mut().zip(&scratch.starts);
            match right {
                4 if self.is_deep => lanes.for_each(|(pair, start)| {
                    *pair = (word(*start) & 0xffff | word(*start) >> 32 << 16) as u32
                }),
                1 => lanes.for_each(|(pair, start)| {
                    *pair = (word(*start) & 0xff | word(*start) >> 8 << 16) as u32
                }),
                2 => lanes.for_each(|(pair, start)| *pair = word(*start) as u32),
                _ => lanes.for_each(|(pair, start)| {
                    *pair = (word(*start) & 0xff | word(*start) >> 32 << 16) as u32
                }),
            }
        }
    }

    #[cold]
    fn load_near_end<const N: usize>(&self, scratch: &mut Scratch<N>) {
        // A byte past the end belongs to a tap of weight zero, so any value will do.
        let byte = |index: usize| u32::from(self.bytes.get(index).copied().unwrap_or(0));
        let sample = |index: usize| byte(index) | byte(index + 1) << 8;
        for (skip, row) in [0, self.grid.stride].into_iter().zip(&mut scratch.rows) {
            for (pair, start) in row.iter_mut().zip(scratch.starts) {
                let first = start as usize + skip as usize;
                *pair = sample(first) | sample(first + self.grid.pixel_stride as usize) << 16;
            }
        }
    }
}

impl<const N: usize> Scratch<N> {
    /// Samples each channel through `filter`, widened by `spread`. Values run from 0 to 1.
    #[inline(always)]
    pub fn filtered(
        &mut self,
        channels: &[Channel],
        sites: &Sites<N>,
        filter: &Filter,
        spread: f32,
        values: &mut [[f32; N]],
    ) {
        if filter.is_single_tap() {
            return self.tap(channels, sites, Vec2::ZERO, values, |_, value, _| value);
        }
        values.fill([0.0; N]);
        for (offset, weight) in filter.taps() {
            self.tap(channels, sites, offset * spread, values, |sum, value, _| {
                sum + value * weight
            });
        }
    }

    /// Catmull-Rom, for channels that have a sample for each pixel.
    #[inline(always)]
    pub fn bicubic(&mut self, channels: &[Channel], sites: &Sites<N>, values: &mut [[f32; N]]) {
        let (across, down) = (cubic_taps(&sites.x), cubic_taps(&sites.y));
        values.fill([0.0; N]);
        for (y, row_weights) in &down {
            for (x, weights) in &across {
                let add = |sum, value, lane: usize| sum + value * weights[lane] * row_weights[lane];
                self.tap(channels, &Sites { x: *x, y: *y }, Vec2::ZERO, values, add);
            }
        }
    }

    /// Samples bilinearly, and sets each of `values` to `merge(old value, sample, index)`.
    #[inline(always)]
    pub fn tap(
        &mut self,
        channels: &[Channel],
        sites: &Sites<N>,
        shift: Vec2,
        values: &mut [[f32; N]],
        merge: impl Fn(f32, f32, usize) -> f32,
    ) {
        let mut found = None;
        for (channel, values) in channels.iter().zip(values) {
            if found.replace(channel.grid) != Some(channel.grid) {
                self.find(&channel.grid, sites, shift);
            }
            channel.load(self);
            let lanes = values.iter_mut().enumerate();
            match channel.is_deep {
                false => lanes.for_each(|(lane, it)| *it = merge(*it, self.mix(lane), lane)),
                true => lanes.for_each(|(lane, it)| *it = merge(*it, self.mix_deep(lane), lane)),
            }
        }
    }

    #[inline(always)]
    fn find(&mut self, grid: &Grid, sites: &Sites<N>, shift: Vec2) {
        let (offset, mut furthest) = (shift * grid.scale + grid.offset, 0);
        for lane in 0..N {
            let x = round_to_u32(clamp_to(
                sites.x[lane] * grid.scale.x + offset.x,
                grid.last.x,
            ));
            let y = round_to_u32(clamp_to(
                sites.y[lane] * grid.scale.y + offset.y,
                grid.last.y,
            ));
            let start = (y / SUBPIXELS)
                .wrapping_mul(grid.stride)
                .wrapping_add((x / SUBPIXELS) << (grid.pixel_stride / 2));
            (self.starts[lane], self.shares[lane]) =
                (start, (x % SUBPIXELS) | ((y % SUBPIXELS) << 16));
            furthest = furthest.max(start);
        }
        self.furthest = furthest;
    }

    #[inline(always)]
    fn mix(&self, lane: usize) -> f32 {
        const SAMPLES: u32 = 0x00ff_00ff;
        let (right, down) = (self.shares[lane] & 0xffff, self.shares[lane] >> 16);
        let (top, bottom) = (self.rows[0][lane] & SAMPLES, self.rows[1][lane] & SAMPLES);
        // Mixes the left and the right column at once, in the halves of a word.
        let columns = (top * SUBPIXELS).wrapping_add(bottom.wrapping_sub(top).wrapping_mul(down));
        let (left, next) = ((columns & 0xffff) as f32, (columns >> 16) as f32);
        (left * SUBPIXELS as f32 + (next - left) * right as f32)
            * (1.0 / (255 * SUBPIXELS * SUBPIXELS) as f32)
    }

    #[inline(always)]
    fn mix_deep(&self, lane: usize) -> f32 {
        let (right, down) = (self.shares[lane] & 0xffff, self.shares[lane] >> 16);
        let mix =
            |first: u32, second: u32, share: u32| first * (SUBPIXELS - share) + second * share;
        let row = |pair: u32| mix(pair >> 6 & 1023, pair >> 22, right);
        mix(row(self.rows[0][lane]), row(self.rows[1][lane]), down) as i32 as f32
            * (1.0 / (1023 * SUBPIXELS * SUBPIXELS) as f32)
    }
}

/// The positions and weights of three taps along one axis. Catmull-Rom's two inner weights are positive, so
/// one bilinear tap reads both samples.
#[inline(always)]
fn cubic_taps<const N: usize>(positions: &[f32; N]) -> [([f32; N], [f32; N]); 3] {
    let mut taps = [([0.0; N], [0.0; N]); 3];
    for (lane, position) in positions.iter().enumerate() {
        let centre = (position - 0.5).floor() + 0.5;
        let t = position - centre;
        let (before, after) = (-0.5 * t * (1.0 - t) * (1.0 - t), -0.5 * t * t * (1.0 - t));
        let inner = 1.0 - before - after;
        let share = t * (0.5 + t * (2.0 - 1.5 * t)) / inner;
        let values = [(-1.0, before), (share, inner), (2.0, after)];
        for (tap, (offset, weight)) in taps.iter_mut().zip(values) {
            (tap.0[lane], tap.1[lane]) = (centre + offset, weight);
        }
    }
    taps
}

/// Clamps to `0..=most` in two instructions. NaN gives 0.
#[inline(always)]
pub fn clamp_to(value: f32, most: f32) -> f32 {
    let value = if value > 0.0 { value } else { 0.0 };
    if value < most { value } else { most }
}
