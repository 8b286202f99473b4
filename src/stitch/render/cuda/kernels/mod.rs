//! The stitcher's kernels and their arguments. Each struct mirrors the one of its name in the CUDA sources,
//! and each `u64` is a device address.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};

use crate::convert::cuda::sample::Source;
use crate::driver::cuda::{Argument, Launch, Ptx, Stream};
use crate::error::Result;
use crate::ptx;

static PLAIN: Ptx = ptx!("stitch");
static RICH: Ptx = ptx!("stitch_rich");
static SURVEY: Ptx = ptx!("stitch_survey");

pub const MAX_CAMERAS: usize = 32;
const THREADS_PER_TILE: u32 = 128;
const SURVEY_THREADS: u32 = 256;

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct Look {
    pub to_rgb: [f32; 12],
    pub tone_gain: [f32; 3],
    pub tone_knee: f32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Nv12,
    I420,
    Rgba,
    Bgra,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Draw {
    pub sources: [Source; MAX_CAMERAS],
    pub tiles: u64,
    pub layers: u64,
    pub spheres: u64,
    pub weights: u64,
    pub tables: u64,
    pub looks: u64,
    pub matrices: u64,
    pub corrections: u64,
    pub planes: [u64; 3],
    pub pitches: [u32; 3],
    pub size: [u32; 2],
    pub packing: u32,
    pub chroma_site: [f32; 2],
    pub from_rgb: [f32; 12],
    pub black: [f32; 3],
    pub bicubic: u32,
    pub toned: u32,
    pub padding: u32,
}

impl Draw {
    fn kernel(&self) -> (&'static Ptx, &'static CStr) {
        match (
            self.bicubic | self.toned,
            self.packing >= Packing::Rgba as u32,
        ) {
            (0, false) => (&PLAIN, c"stitch_yuv"),
            (0, true) => (&PLAIN, c"stitch_rgb"),
            (_, false) => (&RICH, c"stitch_rich_yuv"),
            (_, true) => (&RICH, c"stitch_rich_rgb"),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Probing {
    pub sources: [Source; MAX_CAMERAS],
    pub ranges: [[u32; 2]; MAX_CAMERAS],
    pub probes: u64,
    pub looks: u64,
    pub colours: u64,
    pub toned: u32,
    pub cameras: u32,
}

impl Probing {
    /// The most probes of any camera.
    fn longest(&self) -> u32 {
        let counts = self.ranges.iter().map(|[start, end]| end - start);
        counts.max().unwrap_or(0)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Matching {
    pub pairs: u64,
    pub texels: u64,
    pub colours: u64,
    pub ratios: u64,
    pub looks: u64,
    pub log_gains: u64,
    pub matrices: u64,
    pub from_rgb: [f32; 12],
    pub cameras: u32,
    pub pair_count: u32,
    pub darkest: f32,
    pub brightest: f32,
    pub fewest_texels: f32,
    pub largest_log_ratio: f32,
    pub pull: f32,
    pub rate: f32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Band {
    pub texels: u64,
    pub shares: u64,
    pub blended: u64,
    pub reaches: u64,
    pub level: u32,
    pub count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Subtracting {
    pub texels: u64,
    pub probed: u64,
    pub owners: u64,
    pub log_gains: u64,
}

/// One launch, or two that belong together.
pub enum Step<'a> {
    /// With the number of tiles across and down.
    Draw(&'a Draw, [u32; 2]),
    Probe(&'a Probing),
    /// With the address of a 16-bit sum for each probe.
    LumaSamples(&'a Probing, u64),
    Match(&'a Matching),
    /// From the colours of the finest band to corrections, for so many cameras.
    Blend(&'a Subtracting, &'a [Band], u32),
}

impl Step<'_> {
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
        let survey = |name, threads: u32, rows, arguments: &[&dyn Argument]| match threads {
            0 => Ok(()),
            _ => launch(
                &SURVEY,
                name,
                [threads.div_ceil(SURVEY_THREADS), rows],
                SURVEY_THREADS,
                arguments,
            ),
        };
        match *self {
            Self::Draw(draw, tiles) => {
                let (ptx, name) = draw.kernel();
                launch(ptx, name, tiles, THREADS_PER_TILE, &[draw])
            }
            Self::Probe(job) => survey(c"stitch_probe", job.longest(), job.cameras, &[job]),
            Self::LumaSamples(job, sums) => {
                survey(c"stitch_glance", job.longest(), job.cameras, &[job, &sums])
            }
            Self::Match(job) => {
                survey(
                    c"stitch_compare",
                    job.pair_count * SURVEY_THREADS,
                    1,
                    &[job],
                )?;
                launch(&SURVEY, c"stitch_solve", [1, 1], job.cameras, &[job])
            }
            Self::Blend(job, bands, cameras) => {
                survey(c"stitch_subtract", bands[0].count, 1, &[job, &cameras])?;
                for pair in bands.windows(2) {
                    survey(
                        c"stitch_reduce",
                        pair[1].count,
                        cameras,
                        &[&pair[0], &pair[1]],
                    )?;
                }
                let mut above = Band::zeroed();
                for band in bands.iter().rev() {
                    survey(c"stitch_collapse", band.count, 1, &[band, &above, &cameras])?;
                    above = *band;
                }
                Ok(())
            }
        }
    }
}
