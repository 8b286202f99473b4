//! Works out the argument of the kernels in `convert.cu` and `convert_general.cu`, and chooses among them.
//! The structures mirror those of `params.cuh`.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};
use gst_video::VideoInfo;

use super::sample::{ChromaGrid, Layout, Sampling, Source};
use super::tone::ToneParams;
use crate::colour::{Affine, NEGLIGIBLE, ToneMap};
use crate::convert::axis::{Axis, FULL, is_by_field};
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
/// Bounds the time that one thread takes. Beyond this ratio a whole block makes each sample.
const MAX_TAPS: u32 = 64;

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

/// Mirrors `GeneralParams` in `convert_general.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct GeneralParams {
    convert: ConvertParams,
    to_rgb: [f32; 12],
    tone: ToneParams,
    maps_tone: u32,
    by_field: u32,
}

/// The kernels of `convert.cu`.
pub enum Kernel {
    Samples,
    Shrinking,
    Tiles,
}

#[derive(Clone, Copy, PartialEq)]
enum GeneralKernel {
    Tone,
    Fields,
    Far,
}

/// The part of the kernel's parameter that is the same for every frame.
pub struct ParamsTemplate {
    /// Its addresses are offsets into their planes.
    params: ConvertParams,
    planes: [usize; 4],
    can_tile: bool,
    can_shrink: bool,
    /// The kernel of `convert_general.cu` that the conversion needs, if any, and its parameter.
    general: Option<(GeneralKernel, GeneralParams)>,
}

impl ParamsTemplate {
    pub fn new(
        sampling: &Sampling,
        output: &VideoInfo,
        framing: &Framing,
        tone: Option<&ToneMap>,
    ) -> Result<Self> {
        let input = sampling.info();
        let layout = Layout::of(output.format())?;
        let order = layout.components(&output.format_info());
        let in_order =
            |matrix: [f32; 12]| std::array::from_fn(|n| matrix[order[n / 4] * 4 + n % 4]);
        let from_rgb: [f32; 12] = in_order(Affine::from_rgb(output).rows());
        let components = [order[0], order[1], order[2], 3];
        let source_chroma = ChromaGrid::of(input);
        let by_field = is_by_field(input, output, framing, tone.is_some());
        let mut params = ConvertParams {
            channels: components.map(|component| channel(output, layout, component)),
            matrix: match tone {
                Some(_) => from_rgb,
                None => in_order(sampling.fold(Affine::between(input, output).rows())),
            },
            border: [from_rgb[3], from_rgb[7], from_rgb[11], 1.0],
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
        params.add_grids(output, framing, source_chroma, by_field, tone.is_some());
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
        let general = match (params.most_taps() > MAX_TAPS, by_field) {
            (true, _) => Some(GeneralKernel::Far),
            (false, true) => Some(GeneralKernel::Fields),
            (false, false) => tone.map(|_| GeneralKernel::Tone),
        };
        let general_params = GeneralParams {
            convert: params,
            to_rgb: sampling.fold(Affine::to_rgb(input).rows()),
            tone: tone.map_or_else(ToneParams::zeroed, ToneParams::from),
            maps_tone: tone.is_some().into(),
            by_field: by_field.into(),
        };
        Ok(Self {
            general: general.map(|kernel| (kernel, general_params)),
            params,
            planes,
            can_tile,
            can_shrink,
        })
    }

    /// The name of the kernel in `convert_general.cu`, if those of `convert.cu` cannot do the conversion.
    pub fn general_kernel(&self) -> Option<&'static CStr> {
        self.general.as_ref().map(|(kernel, _)| match kernel {
            GeneralKernel::Tone => c"convert_tone",
            GeneralKernel::Fields => c"convert_fields",
            GeneralKernel::Far => c"convert_far",
        })
    }

    /// The parameter and the launch of the general kernel, given the result of [`Self::params`].
    pub fn general_params(&self, convert: ConvertParams) -> (GeneralParams, Launch) {
        let (kernel, template) = self.general.expect("there is a general kernel");
        let samples = [
            convert.grids[0].size[0],
            convert.chroma_first_row + convert.grids[1].size[1],
        ];
        let threads = match kernel {
            GeneralKernel::Far => [0, 1].map(|axis| samples[axis].saturating_mul(BLOCK[axis])),
            _ => samples,
        };
        (
            GeneralParams {
                convert,
                ..template
            },
            Launch::covering(threads, BLOCK),
        )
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

    /// The length of the longest filter that is used.
    fn most_taps(&self) -> u32 {
        let filters = (self.grids.iter()).flat_map(|grid| {
            [
                (grid.reads_luma, grid.luma),
                (grid.reads_chroma, grid.chroma),
            ]
        });
        let used = filters
            .filter(|(reads, _)| *reads != 0)
            .flat_map(|(_, axes)| axes);
        used.map(|axis| axis.taps).max().unwrap_or(1)
    }

    fn add_grids(
        &mut self,
        output: &VideoInfo,
        framing: &Framing,
        source_chroma: ChromaGrid,
        by_field: bool,
        reads_all: bool,
    ) {
        let grid = |samples: ChromaGrid, first_channel: usize, channel_count: usize| {
            let in_samples =
                |pixels: [u32; 2]| [0, 1].map(|axis| pixels[axis].div_ceil(samples.step[axis]));
            let rows = || {
                self.matrix
                    .chunks(4)
                    .skip(first_channel)
                    .take(channel_count)
            };
            let reads =
                |column: usize| reads_all || rows().any(|row| row[column].abs() > NEGLIGIBLE);
            Grid {
                luma: Axis::both(framing, FULL, samples, by_field),
                chroma: Axis::both(framing, source_chroma, samples, by_field),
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
