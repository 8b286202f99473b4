//! Works out the argument of the kernels in `convert.cu`. The structures mirror those of `params.cuh`.

use bytemuck::{Pod, Zeroable};
use gst_video::VideoInfo;

use super::sample::{ChromaGrid, Layout, Sampling, Source};
use crate::colour::Affine;
use crate::convert::{Framing, Rect};
use crate::driver::cuda::{Launch, Plane};
use crate::error::{Result, error};

/// The threads of a block, across and down.
const BLOCK: [u32; 2] = [32, 8];
/// The pixels that a thread of `convert_tiles` makes.
const TILE: [u32; 2] = [4, 2];
/// The output samples that one block of `convert_shrinking` makes, the rows that each of its threads makes, and
/// its largest filter radius. `shrink.cuh` has the same values.
const PATCH: [u32; 2] = [32, 16];
const COLUMN_HEIGHT: u32 = 4;
const LARGEST_RADIUS: f32 = 8.0;
/// Bounds the time that one thread takes. Beyond this ratio the filter skips texels.
const MAX_TAPS: f64 = 64.0;
/// A matrix entry that cannot move even a 16-bit code.
const NEGLIGIBLE: f32 = 1e-6;

/// The samples of a channel that is not subsampled.
const FULL: ChromaGrid = ChromaGrid {
    step: [1, 1],
    first: [0.5, 0.5],
};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Axis {
    origin: f32,
    step: f32,
    radius: f32,
    spacing: f32,
    taps: u32,
    low: f32,
    high: f32,
}

impl Axis {
    /// Maps the output's sample grid `to` onto the source's grid `from`, along the source's `axis`.
    fn new(framing: &Framing, axis: usize, from: ChromaGrid, to: ChromaGrid) -> Self {
        let Framing {
            crop,
            picture,
            orientation,
        } = framing;
        let out = orientation.swap_axes([0, 1])[axis];
        let ratio = f64::from(crop.size[axis]) / f64::from(picture.size[out]);
        let (edge, slope) = match orientation.mirrored[axis] {
            true => (crop.end(axis), -ratio),
            false => (crop.start[axis], ratio),
        };
        let first =
            f64::from(edge) + (f64::from(to.first[out]) - f64::from(picture.start[out])) * slope;
        let texel = f64::from(from.step[axis]);
        let origin = 0.5 + (first - f64::from(from.first[axis])) / texel;
        let step = f64::from(to.step[out]) * slope / texel;
        // Without scaling, a chroma sample half way between two pixels is their mean: one bilinear fetch.
        let is_mean = ratio == 1.0 && origin.fract() == 0.0;
        let radius = if is_mean { 1.0 } else { step.abs().max(1.0) };
        let taps = radius.ceil().min(MAX_TAPS);
        Self {
            origin: origin as f32,
            step: step as f32,
            radius: radius as f32,
            spacing: (2.0 * radius.ceil() / taps) as f32,
            taps: taps as u32,
            low: (crop.start[axis] / from.step[axis]) as f32 + 0.5,
            high: crop.end(axis).div_ceil(from.step[axis]) as f32 - 0.5,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Grid {
    luma: [Axis; 2],
    chroma: [Axis; 2],
    size: [u32; 2],
    picture_start: [u32; 2],
    picture_end: [u32; 2],
    first_channel: u32,
    channel_count: u32,
    reads_luma: u32,
    reads_chroma: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Channel {
    data: u64,
    pitch: u32,
    step: u32,
    largest: f32,
    shift: u32,
}

#[derive(Clone, Copy)]
enum TileStore {
    Packed = 0,
    Planar444 = 1,
    Planar420 = 2,
    SemiPlanar420 = 3,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ConvertParams {
    source: Source,
    /// Address and pitch.
    planes: [[u64; 2]; 2],
    channels: [Channel; 4],
    matrix: [f32; 12],
    border: [f32; 4],
    grids: [Grid; 2],
    chroma_first_row: u32,
    transposed: u32,
    source_is_8_bit: u32,
    source_subsampled: u32,
    store_bytes: u32,
    tile_store: u32,
    chroma_spread: f32,
    padding: u32,
}

pub enum Kernel {
    Samples,
    Shrinking,
    Tiles,
}

/// The part of the kernel's parameter that is the same for every frame.
pub struct ParamsTemplate {
    /// Its addresses are offsets into their planes.
    params: ConvertParams,
    planes: [usize; 4],
    can_tile: bool,
    can_shrink: bool,
}

impl ParamsTemplate {
    pub fn new(sampling: &Sampling, output: &VideoInfo, framing: &Framing) -> Result<Self> {
        let input = sampling.info();
        let layout = Layout::of(output.format())?;
        let order = layout.components(&output.format_info());
        let in_order =
            |matrix: [f32; 12]| std::array::from_fn(|n| matrix[order[n / 4] * 4 + n % 4]);
        let black: [f32; 12] = in_order(Affine::from_rgb(output).rows());
        let components = [order[0], order[1], order[2], 3];
        let source_chroma = ChromaGrid::of(input);
        let mut params = ConvertParams {
            channels: components.map(|component| channel(output, layout, component)),
            matrix: in_order(sampling.fold(Affine::between(input, output).rows())),
            border: [black[3], black[7], black[11], 1.0],
            source_is_8_bit: (input.format_info().depth()[0] == 8).into(),
            transposed: framing.orientation.transposed.into(),
            source_subsampled: (source_chroma.step != FULL.step).into(),
            store_bytes: if is_one_word(layout) {
                4
            } else {
                output.format_info().depth()[0].div_ceil(8)
            },
            ..ConvertParams::zeroed()
        };
        params.add_grids(output, framing, source_chroma);
        params.chroma_first_row = output.height().next_multiple_of(PATCH[1]);

        let tile_store = tile_store(output, layout);
        params.tile_store = tile_store.map_or(0, |store| store as u32);
        let chroma_taps = params.grids[1].luma.map(|axis| axis.taps);
        params.chroma_spread = if chroma_taps[0] > 1 && params.source_subsampled == 0 {
            0.5
        } else {
            0.0
        };
        let can_tile = tile_store.is_some()
            && sampling.layout() as u32 <= Layout::Packed as u32
            && (sampling.layout() == Layout::Packed || !input.has_alpha())
            && *framing == Framing::whole(input, output)
            && framing.crop == framing.picture
            && (0..2).all(|axis| framing.crop.size[axis].is_multiple_of(TILE[axis]))
            && params.grids[1].chroma[1].taps <= 1;
        let can_shrink = sampling.layout() == Layout::SemiPlanar
            && params.source_is_8_bit == 1
            && params.shrinks_within_patches();
        let planes = components.map(|component| {
            output
                .format_info()
                .plane()
                .get(component)
                .map_or(0, |plane| *plane as usize)
        });
        Ok(Self {
            params,
            planes,
            can_tile,
            can_shrink,
        })
    }

    pub fn params(
        &self,
        source: Source,
        planes: [Plane; 2],
        target: &[Plane],
    ) -> Result<(ConvertParams, Kernel, Launch)> {
        let mut params = ConvertParams {
            source,
            planes: planes.map(|plane| [plane.ptr, plane.pitch as u64]),
            ..self.params
        };
        for (channel, plane) in params.channels.iter_mut().zip(self.planes) {
            channel.data += target[plane].ptr;
            channel.pitch = target[plane].pitch as u32;
        }
        let aligned_to = |bytes: u64| {
            target
                .iter()
                .all(|plane| (plane.ptr | plane.pitch as u64).is_multiple_of(bytes))
        };
        if !aligned_to(params.store_bytes.into()) {
            return Err(error!(
                Unsupported,
                "the output's planes and strides must be multiples of {} bytes", params.store_bytes
            ));
        }
        let [width, height] = params.grids[0].size;
        let rows = params.chroma_first_row + params.grids[1].size[1];
        let (kernel, threads, block) = if self.can_shrink {
            let block = [PATCH[0], PATCH[1] / COLUMN_HEIGHT];
            (
                Kernel::Shrinking,
                [width, rows.div_ceil(COLUMN_HEIGHT)],
                block,
            )
        } else if self.can_tile && aligned_to((TILE[0] * params.store_bytes).into()) {
            (Kernel::Tiles, [width / TILE[0], height / TILE[1]], BLOCK)
        } else {
            (Kernel::Samples, [width, rows], BLOCK)
        };
        Ok((params, kernel, Launch::covering(threads, block)))
    }
}

impl ConvertParams {
    /// Whether `convert_shrinking` applies: the picture gets smaller on both axes, is neither transposed nor
    /// mirrored horizontally, and needs no filter wider than [`LARGEST_RADIUS`].
    fn shrinks_within_patches(&self) -> bool {
        let fits = |reads: u32, axes: [Axis; 2]| {
            reads == 0
                || (axes[0].step > 0.0 && axes.iter().all(|axis| axis.radius <= LARGEST_RADIUS))
        };
        self.transposed == 0
            && self.grids[0].luma.iter().all(|axis| axis.taps > 1)
            && (self.grids.iter()).all(|grid| {
                fits(grid.reads_luma, grid.luma) && fits(grid.reads_chroma, grid.chroma)
            })
    }

    fn add_grids(&mut self, output: &VideoInfo, framing: &Framing, source_chroma: ChromaGrid) {
        let grid = |samples: ChromaGrid, first_channel: usize, channel_count: usize| {
            let in_samples =
                |pixels: [u32; 2]| [0, 1].map(|axis| pixels[axis].div_ceil(samples.step[axis]));
            let rows = || {
                self.matrix
                    .chunks(4)
                    .skip(first_channel)
                    .take(channel_count)
            };
            let reads = |column: usize| rows().any(|row| row[column].abs() > NEGLIGIBLE);
            Grid {
                luma: [0, 1].map(|axis| Axis::new(framing, axis, FULL, samples)),
                chroma: [0, 1].map(|axis| Axis::new(framing, axis, source_chroma, samples)),
                size: in_samples(Rect::whole(output).size),
                picture_start: in_samples(framing.picture.start),
                picture_end: in_samples([0, 1].map(|axis| framing.picture.end(axis))),
                first_channel: first_channel as u32,
                channel_count: channel_count as u32,
                reads_luma: reads(0).into(),
                reads_chroma: (reads(1) || reads(2)).into(),
            }
        };
        let chroma = ChromaGrid::of(output);
        self.grids = if chroma.step == FULL.step {
            let has_fourth = output.has_alpha() || self.store_bytes == 4;
            [grid(FULL, 0, 3 + usize::from(has_fourth)), Grid::zeroed()]
        } else {
            [grid(FULL, 0, 1), grid(chroma, 1, 2)]
        };
    }
}

fn is_one_word(layout: Layout) -> bool {
    matches!(
        layout,
        Layout::Packed | Layout::AlphaFirst | Layout::TenBits
    )
}

/// Where `component` lies in its plane. A fourth that the format lacks is the padding of RGBx.
fn channel(output: &VideoInfo, layout: Layout, component: usize) -> Channel {
    let format = output.format_info();
    let (depth, offset, step, shift) = match format.depth().get(component) {
        Some(&depth) => (
            depth,
            format.poffset()[component],
            format.pixel_stride()[component],
            format.shift()[component],
        ),
        None => (8, 3, 4, 0),
    };
    let (offset, shift) = match layout {
        Layout::TenBits if component == 3 => (0, 30),
        Layout::TenBits => (0, 10 * layout.components(&format)[component] as u32),
        Layout::Packed | Layout::AlphaFirst => (0, 8 * offset),
        // For 16-bit samples GStreamer gives an offset of 1, where it is 2 bytes.
        Layout::SemiPlanar => (offset.next_multiple_of(depth.div_ceil(8)), shift),
        _ => (offset, shift),
    };
    Channel {
        data: offset.into(),
        pitch: 0,
        step: step as u32,
        largest: ((1u32 << depth) - 1) as f32,
        shift,
    }
}

fn tile_store(output: &VideoInfo, layout: Layout) -> Option<TileStore> {
    match (
        layout,
        output.format_info().depth()[0],
        ChromaGrid::of(output).step,
    ) {
        (Layout::Packed, ..) => Some(TileStore::Packed),
        (Layout::Planar, 8, [1, 1]) if !output.has_alpha() => Some(TileStore::Planar444),
        (Layout::Planar, 8, [2, 2]) => Some(TileStore::Planar420),
        (Layout::SemiPlanar, 8, _) => Some(TileStore::SemiPlanar420),
        _ => None,
    }
}
