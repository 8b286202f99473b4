//! The stitcher's kernels and their arguments. Each struct mirrors the one of its name in the CUDA sources,
//! and each `u64` is a device address.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};

use crate::convert::cuda::sample::Source;
use crate::driver::cuda::{Argument, Launch, Ptx, Stream, ptx};
use crate::error::Result;
use crate::stitch::plan::flow_map::{LABELS, PIECE};
use crate::stitch::rig::ViewParams;

static BILINEAR: Ptx = ptx!("stitch");
static GAINS: Ptx = ptx!("stitch_gains");
static GENERAL: Ptx = ptx!("stitch_general");
static VIEW: Ptx = ptx!("stitch_view");
static GENERAL_VIEW: Ptx = ptx!("stitch_view_general");
static FLOW: Ptx = ptx!("stitch_flow");
static ALPHA: Ptx = ptx!("stitch_alpha");
static OVERLAP: Ptx = ptx!("stitch_overlap");
static EXPOSURE: Ptx = ptx!("stitch_exposure");

pub const MAX_CAMERAS: usize = 32;
/// The size of what `stitch_compare_pairs` writes for each pair.
pub const COMPARISON_BYTES: usize = size_of::<[f32; 5]>();
const THREADS_PER_TILE: u32 = 128;
const OVERLAP_THREADS: u32 = 256;
const THREADS_PER_PAIR: u32 = 256;
const SCAN_THREADS: u32 = 256;
const FLOW_THREADS: u32 = 128;
const WARP_THREADS: u32 = 32;

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct CameraColour {
    pub to_rgb: [f32; 12],
    pub gain: [f32; 3],
    pub knee: f32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Nv12,
    I420,
    P010,
    Rgba,
    Bgra,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DrawArgs {
    pub sources: [Source; MAX_CAMERAS],
    pub tiles: u64,
    pub layers: u64,
    pub spheres: u64,
    pub weights: u64,
    pub tables: u64,
    pub camera_colours: u64,
    pub matrices: u64,
    pub corrections: u64,
    pub log_gains: u64,
    pub shifts: u64,
    pub planes: [u64; 3],
    pub pitches: [u32; 3],
    pub size: [u32; 2],
    pub packing: u32,
    pub chroma_site: [f32; 2],
    pub from_rgb: [f32; 12],
    pub to_rgb: [f32; 12],
    pub black: [f32; 3],
    pub bicubic: u32,
    pub has_photometry: u32,
    pub padding: u32,
}

impl DrawArgs {
    fn kernel(&self) -> (&'static Ptx, &'static CStr) {
        let (ptx, [yuv, rgb]) = match (self.bicubic | self.has_photometry, self.log_gains) {
            (0, 0) if self.shifts != 0 => {
                (&BILINEAR, [c"stitch_shifted_yuv", c"stitch_shifted_rgb"])
            }
            (0, 0) => (&BILINEAR, [c"stitch_yuv", c"stitch_rgb"]),
            (0, _) => (&GAINS, [c"stitch_gains_yuv", c"stitch_gains_rgb"]),
            _ => (&GENERAL, [c"stitch_general_yuv", c"stitch_general_rgb"]),
        };
        (ptx, if self.is_rgb() { rgb } else { yuv })
    }

    fn is_rgb(&self) -> bool {
        self.packing >= Packing::Rgba as u32
    }
}

/// The module that draws without a mesh, and its kernels for Y'CbCr and for RGB.
pub fn view_kernels(is_bicubic: bool, has_photometry: bool) -> (&'static Ptx, [&'static CStr; 2]) {
    match is_bicubic || has_photometry {
        false => (&VIEW, [c"stitch_view_yuv", c"stitch_view_rgb"]),
        true => (
            &GENERAL_VIEW,
            [c"stitch_view_general_yuv", c"stitch_view_general_rgb"],
        ),
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ViewArgs {
    pub view: ViewParams,
    pub warps: u64,
    pub nodes: u64,
    pub shares: u64,
    pub count: u32,
    pub fade_width: f32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FlowArgs {
    pub pixels: u64,
    pub cameras: u64,
    pub points: u64,
    pub luma: u64,
    pub census: u64,
    pub costs: u64,
    pub paths: u64,
    pub matches: u64,
    pub weighted: u64,
    pub rows: u64,
    pub flow: u64,
    pub shifts: u64,
    pub previous_luma: u64,
    pub previous_flow: u64,
    pub width: u32,
    pub height: u32,
    pub most_disparity: i32,
    pub point_count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SampleArgs {
    pub sources: [Source; MAX_CAMERAS],
    pub ranges: [[u32; 2]; MAX_CAMERAS],
    pub points: u64,
    pub camera_colours: u64,
    pub shifts: u64,
    pub colours: u64,
    pub has_photometry: u32,
    pub cameras: u32,
}

impl SampleArgs {
    /// The most sample points of any camera.
    fn most_points(&self) -> u32 {
        let counts = self.ranges.iter().map(|[start, end]| end - start);
        counts.max().unwrap_or(0)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct GainArgs {
    pub pairs: u64,
    pub texels: u64,
    pub colours: u64,
    pub comparisons: u64,
    pub log_gains: u64,
    pub cameras: u32,
    pub pair_count: u32,
    pub rate: f32,
    pub memory: f32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Band {
    pub texels: u64,
    pub shares: u64,
    pub blended: u64,
    pub tap_offsets: u64,
    pub level: u32,
    pub count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SubtractArgs {
    pub texels: u64,
    pub sampled_by: u64,
    pub owners: u64,
    pub log_gains: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct AlphaArgs {
    pub sources: [Source; MAX_CAMERAS],
    pub last_transparent: u64,
    pub usual_tiles: u64,
    pub usual_layers: u64,
    pub usual_weights: u64,
    pub full_tiles: u64,
    pub full_layers: u64,
    pub full_spheres: u64,
    pub full_weights: u64,
    pub full_tables: u64,
    pub shifts: u64,
    pub tiles: u64,
    pub weights: u64,
    pub frame: u32,
    pub padding: u32,
}

impl AlphaArgs {
    /// A block for every two rows of the highest frame with alpha, for each camera up to the last such.
    fn scan_grid(&self) -> [u32; 2] {
        let with_alpha = (1..).zip(&self.sources).filter(|(_, it)| it.has_alpha != 0);
        with_alpha.fold([1, 1], |[blocks, _], (cameras, source)| {
            [blocks.max((source.size[1] as u32).div_ceil(2)), cameras]
        })
    }
}

/// One kernel launch, or several that belong together.
pub enum KernelLaunch<'a> {
    /// Draws the output frame, which has this many tiles across and down.
    Draw(&'a DrawArgs, [u32; 2]),
    /// The same without a mesh.
    DrawView(&'a DrawArgs, &'a ViewArgs, [u32; 2]),
    /// Estimates the flow between these frames, and writes each camera's shifts.
    Flow(&'a FlowArgs, &'a [Source; MAX_CAMERAS]),
    /// Records the frame's number if any camera has a transparent pixel.
    FindTransparency(&'a AlphaArgs),
    /// Writes the tiles and weights with which to draw the full mesh, which has this many tiles.
    Weigh(&'a AlphaArgs, [u32; 2]),
    /// Writes each camera's colour at its sample points to the finest level of its pyramid.
    SampleColours(&'a SampleArgs),
    /// Writes a 16-bit luma sum for each sample point to this address.
    SampleLuma(&'a SampleArgs, u64),
    /// Updates the gains of automatic exposure.
    SolveGains(&'a GainArgs),
    /// Replaces the colours on the finest level by multiband corrections, for this many cameras.
    Blend(&'a SubtractArgs, &'a [Band], u32),
}

impl KernelLaunch<'_> {
    /// # Safety
    /// Every address and texture must hold what the kernel's source says, until the stream has passed it.
    pub unsafe fn queue(&self, stream: &Stream) -> Result<()> {
        let launch = |ptx, name: &CStr, [x, y]: [u32; 2], threads, arguments: &[&dyn Argument]| {
            let shape = Launch {
                grid: [x, y, 1],
                block: [threads, 1, 1],
            };
            // SAFETY: each use below passes its kernel's parameters, and the caller vouches for their contents.
            unsafe { stream.launch(&stream.context().function(ptx, name)?, shape, arguments) }
        };
        let launch_overlap = |name, threads: u32, rows, arguments: &[&dyn Argument]| match threads {
            0 => Ok(()),
            _ => launch(
                &OVERLAP,
                name,
                [threads.div_ceil(OVERLAP_THREADS), rows],
                OVERLAP_THREADS,
                arguments,
            ),
        };
        match *self {
            Self::Draw(draw, tiles) => {
                let (ptx, name) = draw.kernel();
                launch(ptx, name, tiles, THREADS_PER_TILE, &[draw])
            }
            Self::DrawView(draw, view, tiles) => {
                let (ptx, names) = view_kernels(draw.bicubic != 0, draw.has_photometry != 0);
                let name = names[usize::from(draw.is_rgb())];
                launch(ptx, name, tiles, THREADS_PER_TILE, &[draw, view])
            }
            Self::Flow(args, sources) => {
                let launch = |name, threads: u32, rows, arguments: &[&dyn Argument]| {
                    let grid = [threads.div_ceil(FLOW_THREADS), rows];
                    launch(&FLOW, name, grid, FLOW_THREADS, arguments)
                };
                let (columns, rows) = (args.width / 2, args.height / 2);
                let (cells, paths) = (
                    columns * rows,
                    rows.max(columns * rows.div_ceil(PIECE as u32)),
                );
                launch(c"stitch_rectify", 8 * cells, 1, &[args, sources])?;
                launch(c"stitch_census", 8 * cells, 1, &[args])?;
                launch(c"stitch_costs", cells * LABELS as u32, 1, &[args])?;
                launch(c"stitch_paths", paths * WARP_THREADS, 4, &[args])?;
                launch(c"stitch_match", cells, 1, &[args])?;
                launch(c"stitch_support", cells, 1, &[args])?;
                launch(c"stitch_smooth_rows", cells, 1, &[args])?;
                launch(c"stitch_smooth", cells, 1, &[args])?;
                launch(c"stitch_shift", args.point_count, 1, &[args])
            }
            Self::FindTransparency(args) => launch(
                &ALPHA,
                c"stitch_find_transparency",
                args.scan_grid(),
                SCAN_THREADS,
                &[args],
            ),
            Self::Weigh(args, tiles) => {
                launch(&ALPHA, c"stitch_weigh", tiles, THREADS_PER_TILE, &[args])
            }
            Self::SampleColours(args) => launch_overlap(
                c"stitch_sample_colours",
                args.most_points(),
                args.cameras,
                &[args],
            ),
            Self::SampleLuma(args, sums) => launch_overlap(
                c"stitch_sample_luma",
                args.most_points(),
                args.cameras,
                &[args, &sums],
            ),
            Self::SolveGains(args) => {
                if args.pair_count > 0 {
                    let (name, grid) = (c"stitch_compare_pairs", [args.pair_count, 1]);
                    launch(&EXPOSURE, name, grid, THREADS_PER_PAIR, &[args])?;
                }
                launch(
                    &EXPOSURE,
                    c"stitch_solve_gains",
                    [1, 1],
                    args.cameras,
                    &[args],
                )
            }
            Self::Blend(args, bands, cameras) => {
                launch_overlap(c"stitch_subtract", bands[0].count, 1, &[args, &cameras])?;
                for pair in bands.windows(2) {
                    launch_overlap(
                        c"stitch_reduce",
                        pair[1].count,
                        cameras,
                        &[&pair[0], &pair[1]],
                    )?;
                }
                let mut above = Band::zeroed();
                for band in bands.iter().rev() {
                    let arguments: [&dyn Argument; _] = [band, &above, &args.owners, &cameras];
                    launch_overlap(c"stitch_collapse", band.count, 1, &arguments)?;
                    above = *band;
                }
                Ok(())
            }
        }
    }
}
