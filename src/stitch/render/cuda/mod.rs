//! The renderer for NVIDIA GPUs. It only queues work, except when it has a new plan to load.

mod arena;
mod kernels;
mod palette;
mod survey;

use std::sync::Arc;

use arena::{Arena, Part};
use bytemuck::Zeroable;
use gst_video::VideoFormat;
use palette::{Colours, Palette};
use survey::Jobs;

use super::colours::{Output, Tone};
use super::cuda::kernels::{Draw, Look, MAX_CAMERAS, Packing, Step};
use super::exposure::RATE;
use super::{check_output, frames_by_camera, sample_luma};
use crate::colour::Affine;
use crate::convert::cuda::sample::{Sampling, Source};
use crate::driver::cuda::Stream;
use crate::error;
use crate::error::Result;
use crate::memory::DeviceFrame;
use crate::stitch::plan::{Exposure, Interpolation, OverlapMap, Plan, Scene};
use crate::stitch::seams::LumaSamples;

const _: () = assert!(crate::stitch::rig::MAX_CAMERAS <= MAX_CAMERAS);

/// Keep one for the whole stream: it remembers the exposure from frame to frame.
pub struct CudaRenderer {
    stream: Stream,
    palette: Palette,
    mesh_arena: Arena,
    survey_arena: Arena,
    seams_arena: Arena,
    glance_arena: Arena,
    /// The plan whose mesh is loaded, with the arguments that point at it.
    mesh: Option<(Arc<Plan>, Box<Draw>)>,
    /// Likewise for the survey.
    survey: Option<(Arc<Scene>, Option<Box<Jobs>>)>,
}

impl CudaRenderer {
    /// All work goes to `stream`.
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            stream: stream.clone(),
            palette: Palette::new(stream)?,
            mesh_arena: Arena::default(),
            survey_arena: Arena::default(),
            seams_arena: Arena::default(),
            glance_arena: Arena::default(),
            mesh: None,
            survey: None,
        })
    }

    /// Queues one frame. `inputs` is indexed by pad, and all frames must be ordered on the stream. Hold them
    /// until it has passed this work.
    pub fn render(
        &mut self,
        plan: &Arc<Plan>,
        inputs: &[Option<&DeviceFrame>],
        output: &DeviceFrame,
    ) -> Result<()> {
        check_output(plan, output.info())?;
        let (scene, colours) = (plan.scene(), Output::of(output.info()));
        let frames = frames_by_camera(scene, |pad| *inputs.get(pad)?, |frame| frame.info())?;
        self.load_survey(scene)?;
        let mut draw = self.load_mesh(plan)?;
        let mut palette = Colours::zeroed();
        for (camera, frame) in frames.iter().enumerate() {
            if let Some(frame) = frame {
                let sampling = Sampling::new(frame.info())?;
                draw.sources[camera] = self.source(&sampling, frame)?;
                (palette.looks[camera], palette.matrices[camera]) =
                    look(scene, camera, &sampling, &colours);
            }
        }
        self.palette.set(&self.stream, &palette)?;
        aim(&mut draw, output, &colours)?;
        self.queue_survey(scene, &mut draw)?;
        self.queue(Step::Draw(&draw, plan.tile_counts().into()))
    }

    /// Loads a plan ahead of its first frame.
    pub fn prepare(&mut self, plan: &Arc<Plan>) -> Result<()> {
        self.load_survey(plan.scene())?;
        self.load_mesh(plan).map(drop)
    }

    /// The brightness of `inputs` at the scene's probes. It waits for the stream.
    pub fn sample_luma(
        &mut self,
        scene: &Arc<Scene>,
        inputs: &[Option<&DeviceFrame>],
    ) -> Result<LumaSamples> {
        let frames = frames_by_camera(scene, |pad| *inputs.get(pad)?, |frame| frame.info())?;
        self.load_survey(scene)?;
        let Some((_, Some(jobs))) = &self.survey else {
            return Ok(LumaSamples::new());
        };
        let mut job = jobs.probing;
        for (source, frame) in job.sources.iter_mut().zip(&frames) {
            if let Some(frame) = frame {
                *source = self.source(&Sampling::new(frame.info())?, frame)?;
            }
        }
        let mut sums = vec![0u16; job.ranges[frames.len() - 1][1] as usize];
        let room = [Part::Scratch(size_of_val(&sums[..]))];
        let address = self.glance_arena.load(&self.stream, &room)?[0];
        self.queue(Step::LumaSamples(&job, address))?;
        self.glance_arena.read(&self.stream, &mut sums)?;
        let cameras = frames.iter().zip(job.ranges).map(|(frame, [start, end])| {
            let sums = &sums[start as usize..end as usize];
            frame.map_or_else(Vec::new, |frame| {
                sample_luma::brightness(sums, frame.info())
            })
        });
        Ok(cameras.collect())
    }

    fn source(&self, sampling: &Sampling, frame: &DeviceFrame) -> Result<Source> {
        let textures = sampling.textures(frame)?;
        Ok(sampling.source(textures.handles()))
    }

    fn load_mesh(&mut self, plan: &Arc<Plan>) -> Result<Draw> {
        if let Some((_, draw)) =
            (self.mesh.as_ref()).filter(|(loaded, _)| Arc::ptr_eq(loaded, plan))
        {
            return Ok(**draw);
        }
        self.mesh = None;
        let mesh = plan.mesh();
        let parts = [
            Part::of(&mesh.tiles),
            Part::of(&mesh.layers),
            Part::of(&mesh.spheres),
            Part::of(&mesh.weights),
            Part::of(&mesh.tables),
        ];
        let addresses = self.mesh_arena.load(&self.stream, &parts)?;
        let [tiles, layers, spheres, weights, tables] = std::array::from_fn(|part| addresses[part]);
        let draw = Draw {
            tiles,
            layers,
            spheres,
            weights,
            tables,
            looks: self.palette.looks(),
            matrices: self.palette.matrices(),
            bicubic: (plan.settings().interpolation == Interpolation::Bicubic).into(),
            toned: plan.scene().toned.into(),
            ..Draw::zeroed()
        };
        self.mesh = Some((plan.clone(), Box::new(draw)));
        Ok(draw)
    }

    fn load_survey(&mut self, scene: &Arc<Scene>) -> Result<()> {
        if (self.survey.as_ref()).is_some_and(|(loaded, _)| Arc::ptr_eq(loaded, scene)) {
            return Ok(());
        }
        let loaded = self.survey.take();
        self.palette.forget_matrices();
        if scene.settings.exposure != Exposure::Auto {
            self.palette.forget_estimate(&self.stream)?;
        }
        let load = |survey: &OverlapMap| {
            let has_same_overlaps =
                |other: &OverlapMap| Arc::ptr_eq(&other.overlaps, &survey.overlaps);
            let mut jobs = match loaded {
                Some((old, Some(jobs))) if old.survey.as_ref().is_some_and(has_same_overlaps) => {
                    jobs
                }
                _ => Box::new(Jobs::load(survey, &mut self.survey_arena, &self.stream)?),
            };
            jobs.set_seams(survey, &mut self.seams_arena, &self.stream)
                .map(|()| jobs)
        };
        self.survey = Some((scene.clone(), scene.survey.as_ref().map(load).transpose()?));
        Ok(())
    }

    /// Compares the cameras as far as the settings ask, and points `draw` at the results.
    fn queue_survey(&mut self, scene: &Scene, draw: &mut Draw) -> Result<()> {
        let Some((_, Some(jobs))) = &self.survey else {
            return Ok(());
        };
        let (mut probing, cameras) = (jobs.probing, jobs.probing.cameras);
        (probing.sources, probing.looks, probing.toned) = (draw.sources, draw.looks, draw.toned);
        self.queue(Step::Probe(&probing))?;
        let log_gains = self.palette.log_gains();
        if scene.settings.exposure == Exposure::Auto {
            let mut matching = jobs.matching;
            (matching.looks, matching.matrices) = (draw.looks, draw.matrices);
            (matching.log_gains, matching.from_rgb) = (log_gains, draw.from_rgb);
            matching.rate = if self.palette.continue_estimate(cameras as usize) {
                RATE
            } else {
                1.0
            };
            self.queue(Step::Match(&matching))?;
        }
        if let Some(finest) = jobs.bands.first() {
            let mut subtracting = jobs.subtracting;
            (subtracting.log_gains, draw.corrections) = (log_gains, finest.texels);
            self.queue(Step::Blend(&subtracting, &jobs.bands, cameras))?;
        }
        Ok(())
    }

    fn queue(&self, step: Step) -> Result<()> {
        // SAFETY: a step points at this renderer's arrays, which are replaced or freed only after the stream
        // has drained, and at device frames of the planned sizes, which the caller holds.
        unsafe { step.queue(&self.stream) }
    }
}

impl Drop for CudaRenderer {
    fn drop(&mut self) {
        // A failed stream runs nothing more, so the arrays can go either way.
        let _ = self.stream.synchronize();
    }
}

/// A camera's look, and its matrix at a gain of 1.
fn look(scene: &Scene, camera: usize, sampling: &Sampling, output: &Output) -> (Look, [f32; 12]) {
    let (to_rgb, tone) = (
        Affine::to_rgb(sampling.info()),
        Tone::of(&scene.rig.cameras[camera]),
    );
    let look = Look {
        to_rgb: sampling.fold(to_rgb.rows()),
        tone_gain: tone.gain,
        tone_knee: tone.knee,
    };
    match scene.toned {
        true => (look, output.from_rgb.rows()),
        false => (look, sampling.fold(to_rgb.then(output.from_rgb).rows())),
    }
}

/// Points `draw` at the output frame.
fn aim(draw: &mut Draw, output: &DeviceFrame, colours: &Output) -> Result<()> {
    let (packing, alignments) = match output.info().format() {
        VideoFormat::Nv12 => (Packing::Nv12, [4, 4, 0]),
        VideoFormat::I420 => (Packing::I420, [4, 2, 2]),
        VideoFormat::Bgra => (Packing::Bgra, [16, 0, 0]),
        _ => (Packing::Rgba, [16, 0, 0]),
    };
    for (index, (plane, alignment)) in output.planes().iter().zip(alignments).enumerate() {
        if !(plane.ptr | plane.pitch as u64).is_multiple_of(alignment) {
            return Err(error!(
                Unsupported,
                "the rows of the output frame are not aligned to {alignment} bytes"
            ));
        }
        (draw.planes[index], draw.pitches[index]) = (plane.ptr, plane.pitch as u32);
    }
    draw.size = [output.info().width(), output.info().height()];
    draw.packing = packing as u32;
    draw.chroma_site = colours.chroma_site.unwrap_or_default().into();
    (draw.from_rgb, draw.black) = (colours.from_rgb.rows(), colours.black);
    Ok(())
}
