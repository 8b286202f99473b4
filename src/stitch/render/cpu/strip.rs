//! Draws a strip, which is a few rows of one tile. This is the CPU reference for `cuda/kernels/draw.cuh`.

use glam::{Vec2, Vec3, Vec4, Vec4Swizzles};

use super::camera::{CameraSource, Colours, add_component};
use super::sample::{Scratch, Sites};
use super::shifts_of;
use super::simd::prefetch;
use super::sphere_sites::SphereSites;
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{Field, Layer, Mesh, NONE, TILE};
use crate::stitch::render::exposure::{apply_gain, whiteness};

/// The height of a strip. It is enough for the loops to vectorise well, and keeps the working memory in the
/// L1 cache.
pub const ROWS: usize = 8;
pub const PIXELS: usize = ROWS * TILE;
/// The number of 2x2 blocks in a strip.
pub const BLOCKS: usize = PIXELS / 4;

/// A strip's output components minus the output's black, row by row.
pub struct Strip {
    /// If chroma is subsampled, only the first component is used.
    pub pixels: Colours<PIXELS>,
    pub chroma: [[f32; BLOCKS]; 2],
}

/// What all strips of a frame are drawn from.
pub struct DrawArgs<'a> {
    pub mesh: &'a Mesh,
    /// By camera.
    pub sources: &'a [Option<CameraSource<'a>>],
    pub bicubic: bool,
    /// The offset of a chroma sample from the first pixel of its block, if the output subsamples chroma.
    pub chroma_site: Option<Vec2>,
    /// The R'G'B' correction that multiband blending adds, indexed by camera and then by texel.
    pub corrections: Option<&'a [Vec4]>,
    /// What the flow adds to source positions, in the same order. Empty without flow.
    pub shifts: &'a [Vec2],
    /// The gains of automatic exposure, by camera.
    pub gains: Option<&'a [Vec3]>,
    /// From R'G'B' to the output's components minus its black, and back.
    pub from_rgb: [f32; 12],
    pub to_rgb: [f32; 12],
}

/// One layer's positions, samples and weights, for each pixel or for each 2x2 block of a strip.
struct Lanes<const N: usize> {
    sites: Sites<N>,
    samples: Colours<N>,
    weights: [f32; N],
    vignetting_gain: [f32; N],
    scratch: Scratch<N>,
}

impl<const N: usize> Lanes<N> {
    fn new() -> Self {
        Self {
            sites: Sites::default(),
            samples: [[0.0; N]; 3],
            weights: [0.0; N],
            vignetting_gain: [0.0; N],
            scratch: Scratch::default(),
        }
    }
}

/// One thread's working memory.
pub struct StripRenderer<'a> {
    args: &'a DrawArgs<'a>,
    /// The strip's first row within its tile.
    top: usize,
    pixels: Lanes<PIXELS>,
    blocks: Lanes<BLOCKS>,
    sphere: SphereSites,
    strip: Strip,
}

impl<'a> StripRenderer<'a> {
    pub fn new(args: &'a DrawArgs<'a>) -> Self {
        Self {
            args,
            top: 0,
            pixels: Lanes::new(),
            blocks: Lanes::new(),
            sphere: SphereSites::new(),
            strip: Strip {
                pixels: [[0.0; PIXELS]; 3],
                chroma: [[0.0; BLOCKS]; 2],
            },
        }
    }

    /// Draws the rows of `tile` from `top` on.
    #[inline(always)]
    pub fn render(&mut self, tile: usize, top: usize) -> &Strip {
        let args = self.args;
        let components = if args.chroma_site.is_some() { 1 } else { 3 };
        self.top = top;
        self.prefetch(tile + 1);
        self.strip.pixels[..components].as_flattened_mut().fill(0.0);
        self.strip.chroma.as_flattened_mut().fill(0.0);
        let layers = args.mesh.layers_of(tile);
        if args.corrections.is_some() || layers.iter().any(|layer| layer.is_shifted != 0) {
            self.sphere.locate(args.mesh, tile, top);
        }
        for layer in layers {
            let Some(source) = &args.sources[layer.camera as usize] else {
                continue;
            };
            if !self.load_weights(layer) {
                continue;
            }
            self.sample(layer, source);
            match args.gains {
                Some(gains) => {
                    self.apply_gains(&source.to_output, gains[layer.camera as usize]);
                    self.add(&args.from_rgb);
                }
                None => self.add(&source.to_output),
            }
            if let Some(corrections) = args.corrections {
                let texels = &corrections[layer.camera as usize * Level::FINEST.texels()..];
                self.sample_corrections(texels);
                self.add(&args.from_rgb);
            }
        }
        &self.strip
    }

    /// Prefetches the weights and source pixels for the same rows of a later tile. A warp cuts across source
    /// rows, so the hardware prefetcher cannot predict it.
    #[inline(always)]
    fn prefetch(&self, tile: usize) {
        let mesh = self.args.mesh;
        for layer in mesh.layers_of(tile.min(mesh.tiles.len() - 1)) {
            if let Some(weights) = mesh.weights.get(layer.weights as usize) {
                prefetch(weights[self.top..][..ROWS].as_flattened());
            }
            if let Some(source) = &self.args.sources[layer.camera as usize] {
                let [(x, across), (y, down)] =
                    [Field::X, Field::Y].map(|field| layer.patches[field as usize].extent());
                let row = |row: usize| y + down * (2.0 * row as f32 / TILE as f32 - 1.0);
                source.channels[0].prefetch(
                    Vec2::new(x - across, row(self.top)),
                    Vec2::new(x + across, row(self.top + ROWS)),
                );
            }
        }
    }

    /// Loads the layer's weights for this strip, and returns whether any is above zero.
    #[inline(always)]
    fn load_weights(&mut self, layer: &Layer) -> bool {
        let stored = match layer.weights {
            NONE => &[u8::MAX; PIXELS],
            index => self.args.mesh.weights[index as usize][self.top..][..ROWS].as_flattened(),
        };
        if stored.iter().fold(0, |any, weight| any | weight) == 0 {
            return false;
        }
        for (weight, stored) in self.pixels.weights.iter_mut().zip(stored) {
            *weight = f32::from(*stored) * (1.0 / 255.0);
        }
        first_of_blocks(&self.pixels.weights, &mut self.blocks.weights);
        true
    }

    /// Samples one layer. If the output subsamples chroma, chroma is sampled once per 2x2 block, and for a
    /// Y'CbCr source the block's four pixels reuse that sample.
    #[inline(always)]
    fn sample(&mut self, layer: &Layer, source: &CameraSource) {
        let (args, filter) = (self.args, &layer.filter);
        self.locate_pixels(layer);
        if layer.is_shifted != 0 {
            let shifts = shifts_of(args.shifts, layer.camera as usize);
            self.sphere.shift(shifts, &mut self.pixels.sites);
        }
        let shares_chroma =
            args.chroma_site.is_some() && !source.is_rgb && !source.has_photometry();
        let wanted = if shares_chroma { 1 } else { 3 };
        let sharp = match args.bicubic && filter.is_single_tap() {
            true if source.is_rgb => 3,
            sharp => usize::from(sharp),
        };
        let Lanes {
            sites,
            samples,
            scratch,
            ..
        } = &mut self.pixels;
        if sharp > 0 {
            scratch.bicubic(&source.channels[..sharp], sites, &mut samples[..sharp]);
        }
        scratch.filtered(
            &source.channels[sharp..wanted],
            sites,
            filter,
            1.0,
            &mut samples[sharp..wanted],
        );
        if source.has_photometry() {
            read_field(
                args.mesh,
                layer,
                Field::VignettingGain,
                self.top,
                &mut self.pixels.vignetting_gain,
            );
            first_of_blocks(
                &self.pixels.vignetting_gain,
                &mut self.blocks.vignetting_gain,
            );
            source.make_rgb(&mut self.pixels.samples, &self.pixels.vignetting_gain);
        }
        if let Some(site) = args.chroma_site {
            self.sample_blocks(layer, source, site, shares_chroma);
        }
    }

    #[inline(always)]
    fn sample_blocks(
        &mut self,
        layer: &Layer,
        source: &CameraSource,
        site: Vec2,
        shares_chroma: bool,
    ) {
        let filter = &layer.filter;
        self.locate_blocks(layer, site);
        let first = usize::from(shares_chroma);
        let Lanes {
            sites,
            samples,
            scratch,
            vignetting_gain,
            ..
        } = &mut self.blocks;
        scratch.filtered(
            &source.channels[first..],
            sites,
            filter,
            2.0,
            &mut samples[first..],
        );
        if source.has_photometry() {
            source.make_rgb(samples, vignetting_gain);
        } else if shares_chroma {
            first_of_blocks(&self.pixels.samples[0], &mut samples[0]);
            for (blocks, pixels) in samples.iter().zip(&mut self.pixels.samples).skip(1) {
                spread_over_blocks(blocks, pixels);
            }
        }
    }

    /// Converts the samples to R'G'B', and applies the gains of automatic exposure. The samples go by way of
    /// the output's components, so that a pixel has the chroma with which it will be shown.
    #[inline(always)]
    fn apply_gains(&mut self, to_output: &[f32; 12], gains: Vec3) {
        let (pixels, blocks) = (&mut self.pixels.samples, &mut self.blocks.samples);
        let mut output = [[0.0; PIXELS]; 3];
        for (component, row) in to_output.as_chunks().0.iter().enumerate() {
            if component > 0 && self.args.chroma_site.is_some() {
                let mut chroma = [0.0; BLOCKS];
                add_component(row, blocks, &[1.0; BLOCKS], &mut chroma);
                spread_over_blocks(&chroma, &mut output[component]);
            } else {
                add_component(row, pixels, &[1.0; PIXELS], &mut output[component]);
            }
        }
        *pixels = [[0.0; PIXELS]; 3];
        for (row, values) in self.args.to_rgb.as_chunks().0.iter().zip(&mut *pixels) {
            add_component(row, &output, &[1.0; PIXELS], values);
        }
        let mut whitenesses = [0.0; PIXELS];
        for (lane, it) in whitenesses.iter_mut().enumerate() {
            *it = whiteness([pixels[0][lane], pixels[1][lane], pixels[2][lane]]);
        }
        for ((values, blocks), gain) in pixels.iter_mut().zip(blocks).zip(gains.to_array()) {
            for (value, whiteness) in values.iter_mut().zip(&whitenesses) {
                *value = apply_gain(*value, gain, *whiteness);
            }
            first_of_blocks(values, blocks);
        }
    }

    #[inline(always)]
    fn sample_corrections(&mut self, texels: &[Vec4]) {
        self.pixels.samples = [[0.0; PIXELS]; 3];
        self.sphere.add(texels, self.pixels.samples.each_mut());
        for (pixels, blocks) in self.pixels.samples.iter().zip(&mut self.blocks.samples) {
            first_of_blocks(pixels, blocks);
        }
    }

    /// Adds the samples to the strip.
    #[inline(always)]
    fn add(&mut self, matrix: &[f32; 12]) {
        let (pixels, blocks, strip) = (&self.pixels, &self.blocks, &mut self.strip);
        for (component, row) in matrix.as_chunks().0.iter().enumerate() {
            if component > 0 && self.args.chroma_site.is_some() {
                add_component(
                    row,
                    &blocks.samples,
                    &blocks.weights,
                    &mut strip.chroma[component - 1],
                );
            } else {
                add_component(
                    row,
                    &pixels.samples,
                    &pixels.weights,
                    &mut strip.pixels[component],
                );
            }
        }
    }

    #[inline(always)]
    fn locate_pixels(&mut self, layer: &Layer) {
        read_field(
            self.args.mesh,
            layer,
            Field::X,
            self.top,
            &mut self.pixels.sites.x,
        );
        read_field(
            self.args.mesh,
            layer,
            Field::Y,
            self.top,
            &mut self.pixels.sites.y,
        );
    }

    /// Computes the source position of each block's chroma sample, which lies at `site` from its first pixel.
    #[inline(always)]
    fn locate_blocks(&mut self, layer: &Layer, site: Vec2) {
        let (pixels, blocks) = (&self.pixels.sites, &mut self.blocks.sites);
        let step = |step: f32| {
            if step.abs() < layer.longest_step {
                step
            } else {
                0.0
            }
        };
        for (pixels, blocks) in [(&pixels.x, &mut blocks.x), (&pixels.y, &mut blocks.y)] {
            let rows = pixels.as_chunks::<{ 2 * TILE }>().0;
            for (rows, blocks) in rows.iter().zip(blocks.as_chunks_mut::<{ TILE / 2 }>().0) {
                let mut moved = [0.0; TILE];
                for (x, moved) in moved.iter_mut().enumerate() {
                    *moved = rows[x]
                        + site.x * step(rows[x + 1] - rows[x])
                        + site.y * step(rows[x + TILE] - rows[x]);
                }
                evens(&moved, blocks);
            }
        }
    }
}

#[inline(always)]
pub fn read_field(
    mesh: &Mesh,
    layer: &Layer,
    field: Field,
    top: usize,
    values: &mut [f32; PIXELS],
) {
    for (row, values) in values.as_chunks_mut().0.iter_mut().enumerate() {
        *values = mesh.row(layer, field, top + row);
    }
}

#[inline(always)]
fn evens(row: &[f32; TILE], blocks: &mut [f32; TILE / 2]) {
    for (blocks, pixels) in blocks
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(row.as_chunks::<8>().0)
    {
        let (left, right) = (Vec4::from_slice(pixels), Vec4::from_slice(&pixels[4..]));
        *blocks = Vec4::new(left.x, left.z, right.x, right.z).to_array();
    }
}

#[inline(always)]
fn first_of_blocks(pixels: &[f32; PIXELS], blocks: &mut [f32; BLOCKS]) {
    for (row, blocks) in blocks.as_chunks_mut().0.iter_mut().enumerate() {
        evens(&pixels.as_chunks().0[2 * row], blocks);
    }
}

#[inline(always)]
fn spread_over_blocks(blocks: &[f32; BLOCKS], pixels: &mut [f32; PIXELS]) {
    for (row, pixels) in pixels.as_chunks_mut::<TILE>().0.iter_mut().enumerate() {
        let blocks = &blocks.as_chunks::<{ TILE / 2 }>().0[row / 2];
        for (pixels, blocks) in pixels.chunks_exact_mut(8).zip(blocks.chunks_exact(4)) {
            Vec4::from_slice(blocks).xxyy().write_to_slice(pixels);
            Vec4::from_slice(blocks)
                .zzww()
                .write_to_slice(&mut pixels[4..]);
        }
    }
}
