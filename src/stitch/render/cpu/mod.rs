//! The renderer for machines with no GPU. Rows of tiles are spread over all cores.

mod alpha;
mod camera;
mod exposure;
mod flow;
mod overlap;
mod sample;
mod simd;
mod sphere_sites;
mod strip;
mod tile_row;

use std::cmp::Reverse;

use camera::CameraSource;
use flow::Flow;
use glam::{Vec2, Vec3};
use gst_video::VideoFrameRef;
use gst_video::prelude::*;
use overlap::Pyramids;
use rayon::prelude::*;
use strip::{DrawArgs, ROWS, StripRenderer};
use tile_row::TileRow;

use super::colours::OutputColours;
use super::{check_output, frames_by_camera, sample_luma};
use crate::error::Result;
use crate::stitch::plan::sphere::Level;
use crate::stitch::plan::{Interpolation, Plan, Scene, TILE};
use crate::stitch::seams::LumaSamples;

type Frame<'a> = VideoFrameRef<&'a gst::BufferRef>;

/// Keep one for the whole stream: it remembers the exposure and the flow from frame to frame.
#[derive(Default)]
pub struct CpuRenderer {
    pyramids: Pyramids,
    flow: Flow,
    /// By camera. Empty until exposure has been estimated.
    log_gains: Vec<Vec3>,
}

impl CpuRenderer {
    /// `inputs` is indexed by pad.
    pub fn render(
        &mut self,
        plan: &Plan,
        inputs: &[Option<Frame>],
        output: &mut VideoFrameRef<&mut gst::BufferRef>,
    ) -> Result<()> {
        check_output(plan, output.info())?;
        let (scene, colours) = (plan.scene(), OutputColours::of(output.info()));
        let frames =
            frames_by_camera(scene, |pad| inputs.get(pad)?.as_ref(), |frame| frame.info())?;
        let mut sources = sources(scene, &frames)?;
        self.flow.update(scene, &sources);
        let gains = self.compare_overlaps(scene, &sources, output.info().fps());
        let (mesh, shifts) = (plan.mesh(), self.flow.shifts());
        for source in sources.iter_mut().flatten() {
            source.set_output(colours.from_rgb);
        }
        let is_see_through = (sources.iter().flatten()).any(|source| source.alpha.is_some());
        let weighted =
            is_see_through.then(|| alpha::weighted_mesh(mesh, plan.full_mesh(), &sources, shifts));
        let args = DrawArgs {
            mesh: weighted.as_ref().unwrap_or(mesh),
            shifts,
            sources: &sources,
            bicubic: scene.settings.interpolation == Interpolation::Bicubic,
            chroma_site: colours.chroma_site,
            corrections: scene.is_multiband().then(|| self.pyramids.finest()),
            gains: gains.as_deref(),
            from_rgb: colours.from_rgb.rows(),
            to_rgb: colours.to_rgb.rows(),
        };
        draw(&args, TileRow::split(output, colours.black));
        Ok(())
    }

    /// Makes the next frame get its own gains and flow at once.
    pub fn forget_stream(&mut self) {
        self.log_gains.clear();
        self.flow = Flow::default();
    }

    /// The luma of `inputs` at the scene's sample points, after any flow that these frames alone give.
    pub fn sample_luma(scene: &Scene, inputs: &[Option<Frame>]) -> Result<LumaSamples> {
        Ok(Self::sample_luma_and_flow(scene, inputs)?.0)
    }

    /// The same, and that flow.
    pub fn sample_luma_and_flow(
        scene: &Scene,
        inputs: &[Option<Frame>],
    ) -> Result<(LumaSamples, Flow)> {
        let frames =
            frames_by_camera(scene, |pad| inputs.get(pad)?.as_ref(), |frame| frame.info())?;
        let sources = sources(scene, &frames)?;
        let mut flow = Flow::default();
        flow.update(scene, &sources);
        let points =
            (scene.overlap_map.iter()).flat_map(|overlap_map| &overlap_map.overlaps.points);
        let cameras = points.zip(frames.iter().zip(&sources)).enumerate();
        let samples = cameras.map(|(camera, (points, input))| match input {
            (Some(frame), Some(source)) => {
                let sums = overlap::sample_luma(source, points, flow.shifts_of(camera));
                sample_luma::brightness(&sums, frame.info())
            }
            _ => Vec::new(),
        });
        let samples = samples.collect();
        Ok((samples, flow))
    }

    /// Runs automatic exposure and the coarse bands of multiband blending, if they are on, and returns each
    /// camera's gain if it has one.
    fn compare_overlaps(
        &mut self,
        scene: &Scene,
        sources: &[Option<CameraSource>],
        fps: gst::Fraction,
    ) -> Option<Vec<Vec3>> {
        let automatic = scene.settings.exposure.is_automatic();
        if !automatic || self.log_gains.len() != sources.len() {
            self.log_gains.clear();
        }
        let overlap_map = scene.overlap_map.as_ref()?;
        self.pyramids
            .sample_colours(overlap_map, sources, self.flow.shifts());
        let gains = automatic.then(|| {
            let (overlaps, colours) = (&overlap_map.overlaps, self.pyramids.finest());
            exposure::update(&mut self.log_gains, overlaps, colours, fps);
            self.log_gains.iter().map(|it| it.exp()).collect::<Vec<_>>()
        });
        if scene.is_multiband() {
            self.pyramids.blend(overlap_map, gains.as_deref());
        }
        gains
    }
}

fn sources<'a>(
    scene: &Scene,
    frames: &[Option<&'a Frame>],
) -> Result<Vec<Option<CameraSource<'a>>>> {
    let source = |(frame, camera): (&Option<&'a Frame>, _)| {
        (frame.map(|frame| CameraSource::new(frame, camera, scene.has_photometry))).transpose()
    };
    frames.iter().zip(&scene.rig.cameras).map(source).collect()
}

/// One camera's part of [`Flow::shifts`].
fn shifts_of(shifts: &[Vec2], camera: usize) -> &[Vec2] {
    let texels = Level::FINEST.texels();
    shifts
        .get(camera * texels..(camera + 1) * texels)
        .unwrap_or_default()
}

/// Runs from 0 at `from` to 1 at `to`, and stays there beyond them.
fn ramp(value: f32, [from, to]: [f32; 2]) -> f32 {
    ((value - from) / (to - from)).clamp(0.0, 1.0)
}

fn draw(args: &DrawArgs, tile_rows: Vec<TileRow>) {
    let columns = args.mesh.tiles.len() / tile_rows.len();
    let mut tile_rows: Vec<_> = (args.mesh.tiles.chunks(columns).enumerate())
        .zip(tile_rows)
        .collect();
    // The rows with most layers go first, so that all threads finish together.
    tile_rows.sort_by_key(|((_, tiles), _)| Reverse(tiles[columns - 1][1] - tiles[0][0]));
    tile_rows
        .into_iter()
        .par_bridge()
        .for_each(|((index, _), mut tile_row)| {
            simd::with_widest_vectors(
                #[inline(always)]
                || {
                    let mut renderer = StripRenderer::new(args);
                    for column in 0..columns {
                        for top in (0..tile_row.height).step_by(ROWS) {
                            tile_row.store(
                                renderer.render(index * columns + column, top),
                                column * TILE,
                                top,
                            );
                        }
                    }
                },
            )
        });
}
