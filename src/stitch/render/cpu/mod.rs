//! The renderer for machines with no GPU. Rows of tiles are spread over all cores.

mod band;
mod camera;
mod exposure;
mod sample;
mod simd;
mod strip;
mod survey;

use std::cmp::Reverse;

use band::Band;
use camera::Source;
use glam::Vec3;
use gst_video::VideoFrameRef;
use gst_video::prelude::*;
use rayon::prelude::*;
use strip::{Canvas, Painter, ROWS};
use survey::Pyramids;

use super::colours::Output;
use super::exposure::RATE;
use super::{check_output, frames_by_camera, sample_luma};
use crate::error::Result;
use crate::stitch::plan::{Exposure, Interpolation, Plan, Scene, TILE};
use crate::stitch::seams::LumaSamples;

type Frame<'a> = VideoFrameRef<&'a gst::BufferRef>;

/// Keep one for the whole stream: it remembers the exposure from frame to frame.
#[derive(Default)]
pub struct CpuRenderer {
    pyramids: Pyramids,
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
        let (scene, colours) = (plan.scene(), Output::of(output.info()));
        let frames =
            frames_by_camera(scene, |pad| inputs.get(pad)?.as_ref(), |frame| frame.info())?;
        let mut sources = (frames.iter().zip(&scene.rig.cameras))
            .map(|(frame, camera)| {
                frame
                    .map(|frame| Source::new(frame, camera, scene.toned))
                    .transpose()
            })
            .collect::<Result<Vec<_>>>()?;
        let gains = self.survey(scene, &sources);
        for (source, gain) in sources.iter_mut().zip(gains) {
            if let Some(source) = source {
                source.aim(colours.from_rgb, gain);
            }
        }
        let canvas = Canvas {
            mesh: plan.mesh(),
            sources: &sources,
            bicubic: scene.settings.interpolation == Interpolation::Bicubic,
            chroma_site: colours.chroma_site,
            corrections: scene.is_multiband().then(|| self.pyramids.finest()),
            from_rgb: colours.from_rgb.rows(),
        };
        draw(&canvas, Band::split(output, colours.black));
        Ok(())
    }

    /// The brightness of `inputs` at the scene's probes.
    pub fn sample_luma(scene: &Scene, inputs: &[Option<Frame>]) -> Result<LumaSamples> {
        let frames =
            frames_by_camera(scene, |pad| inputs.get(pad)?.as_ref(), |frame| frame.info())?;
        let probes = (scene.survey.iter()).flat_map(|survey| &survey.overlaps.probes);
        let cameras = probes.zip(frames).zip(&scene.rig.cameras);
        cameras
            .map(|((probes, frame), camera)| match frame {
                Some(frame) => {
                    let sums = survey::sample_luma(&Source::new(frame, camera, false)?, probes);
                    Ok(sample_luma::brightness(&sums, frame.info()))
                }
                None => Ok(Vec::new()),
            })
            .collect()
    }

    /// Compares the cameras as far as the settings ask, and gives each one's gain.
    fn survey(&mut self, scene: &Scene, sources: &[Option<Source>]) -> Vec<Vec3> {
        let automatic = scene.settings.exposure == Exposure::Auto;
        if !automatic || self.log_gains.len() != sources.len() {
            self.log_gains.clear();
        }
        let mut gains = vec![Vec3::ONE; sources.len()];
        let Some(survey) = &scene.survey else {
            return gains;
        };
        self.pyramids.probe(survey, sources);
        if automatic {
            let estimates = exposure::log_gains(&survey.overlaps, self.pyramids.finest());
            if self.log_gains.is_empty() {
                self.log_gains.clone_from(&estimates);
            }
            for ((held, estimate), gain) in self.log_gains.iter_mut().zip(estimates).zip(&mut gains)
            {
                *held = held.lerp(estimate, RATE);
                *gain = held.exp();
            }
        }
        if scene.is_multiband() {
            self.pyramids.blend(survey, &gains);
        }
        gains
    }
}

fn draw(canvas: &Canvas, bands: Vec<Band>) {
    let columns = canvas.mesh.tiles.len() / bands.len();
    let mut bands: Vec<_> = (canvas.mesh.tiles.chunks(columns).enumerate())
        .zip(bands)
        .collect();
    // The bands with most layers go first, so that all threads finish together.
    bands.sort_by_key(|((_, tiles), _)| Reverse(tiles[columns - 1][1] - tiles[0][0]));
    bands
        .into_iter()
        .par_bridge()
        .for_each(|((index, _), mut band)| {
            simd::with_widest_vectors(
                #[inline(always)]
                || {
                    let mut painter = Painter::new(canvas);
                    for column in 0..columns {
                        for top in (0..band.height).step_by(ROWS) {
                            band.store(
                                painter.paint(index * columns + column, top),
                                column * TILE,
                                top,
                            );
                        }
                    }
                },
            )
        });
}
