//! The renderer for NVIDIA GPUs. It queues work without waiting, except to upload a new plan or read luma
//! samples.

mod alpha;
mod arena;
mod colour_state;
mod flow;
mod kernels;
mod overlap;
mod view;

use std::sync::Arc;

use alpha::AlphaPass;
use arena::{Arena, ArenaPart, StagedArena};
use bytemuck::Zeroable;
use colour_state::{ColourParams, ColourState};
use flow::FlowPass;
use gst_video::VideoFormat;
use overlap::OverlapArgs;
use view::ViewPass;

use super::colours::{OutputColours, PhotometryParams};
use super::cuda::kernels::{CameraColour, DrawArgs, KernelLaunch, MAX_CAMERAS, Packing};
use super::exposure::rounds;
use super::{check_output, frames_by_camera, sample_luma};
use crate::colour::Affine;
use crate::convert::cuda::sample::{Sampling, Source};
use crate::driver::cuda::Stream;
use crate::error::{Result, error};
use crate::memory::DeviceFrame;
use crate::stitch::plan::{Interpolation, OverlapMap, Plan, Scene};
use crate::stitch::seams::LumaSamples;

const _: () = assert!(crate::stitch::rig::MAX_CAMERAS <= MAX_CAMERAS);

/// Keep one for the whole stream: it remembers the exposure and the flow from frame to frame.
pub struct CudaRenderer {
    stream: Stream,
    colour_state: ColourState,
    mesh_arena: Arena,
    overlap_arena: Arena,
    seams_arena: StagedArena,
    luma_arena: Arena,
    flow_pass: FlowPass,
    view_pass: ViewPass,
    /// Made for the first frame in a format with alpha.
    alpha_pass: Option<AlphaPass>,
    /// The plan whose mesh is loaded, with the address of each of its parts.
    mesh: Option<(Arc<Plan>, [u64; 5])>,
    /// The scene whose overlap map is loaded, with the arguments that point at it if there is one.
    overlap_map: Option<(Arc<Scene>, Option<Box<OverlapArgs>>)>,
}

impl CudaRenderer {
    /// All work goes to `stream`.
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            stream: stream.clone(),
            colour_state: ColourState::new(stream)?,
            mesh_arena: Arena::default(),
            overlap_arena: Arena::default(),
            seams_arena: StagedArena::default(),
            luma_arena: Arena::default(),
            flow_pass: FlowPass::default(),
            view_pass: ViewPass::default(),
            alpha_pass: None,
            mesh: None,
            overlap_map: None,
        })
    }

    /// Queues one frame. `inputs` is indexed by pad. Earlier writes to all frames must be ordered before this
    /// work on the stream, and the caller must hold the frames until the stream has finished it.
    pub fn render(
        &mut self,
        plan: &Arc<Plan>,
        inputs: &[Option<&DeviceFrame>],
        output: &DeviceFrame,
    ) -> Result<()> {
        check_output(plan, output.info())?;
        let (scene, colours) = (plan.scene(), OutputColours::of(output.info()));
        let frames = frames_by_camera(scene, |pad| *inputs.get(pad)?, |frame| frame.info())?;
        self.load_overlaps(scene)?;
        let mut draw = DrawArgs {
            camera_colours: self.colour_state.camera_colours(),
            matrices: self.colour_state.matrices(),
            bicubic: (plan.settings().interpolation == Interpolation::Bicubic).into(),
            has_photometry: scene.has_photometry.into(),
            ..DrawArgs::zeroed()
        };
        let mut params = ColourParams::zeroed();
        for (camera, frame) in frames.iter().enumerate() {
            if let Some(frame) = frame {
                let sampling = Sampling::new(frame.info())?;
                draw.sources[camera] = self.source(&sampling, frame)?;
                (params.camera_colours[camera], params.matrices[camera]) =
                    camera_colour(scene, camera, &sampling, &colours);
            }
        }
        self.colour_state.set(&self.stream, &params)?;
        set_output(&mut draw, output, &colours)?;
        if let Some(flow) = self.flow_pass.next_frame(&self.stream, scene)? {
            self.queue(KernelLaunch::Flow(&flow, &draw.sources))?;
            draw.shifts = flow.shifts;
        }
        self.queue_overlap_kernels(scene, &mut draw, output.info().fps())?;
        self.queue_main_pass(plan, draw)
    }

    fn queue_main_pass(&mut self, plan: &Arc<Plan>, mut draw: DrawArgs) -> Result<()> {
        let has_alpha = draw.sources.iter().any(|source| source.has_alpha != 0);
        if has_alpha && self.alpha_pass.is_none() {
            self.alpha_pass = Some(AlphaPass::new(&self.stream)?);
        }
        let mut warps = plan.is_moving().then(|| plan.scene().warps()).flatten();
        if let Some(alpha_pass) = self.alpha_pass.as_mut().filter(|_| has_alpha) {
            // SAFETY: the frames are valid for as long as in `queue`, and the pass is freed only after the
            // stream has drained.
            unsafe { alpha_pass.search(&self.stream, &draw.sources)? };
            // Transparent pixels need a mesh.
            if warps.is_some() && alpha_pass.is_transparent(&self.stream)? {
                warps = None;
            }
        }
        let tiles = plan.tile_counts().into();
        if let Some(warps) = warps {
            let overlap_args = self.overlap_map.as_ref().and_then(|it| it.1.as_deref());
            let view = self
                .view_pass
                .args(&self.stream, plan, warps, overlap_args)?;
            return self.queue(KernelLaunch::DrawView(&draw, &view, tiles));
        }
        [
            draw.tiles,
            draw.layers,
            draw.spheres,
            draw.weights,
            draw.tables,
        ] = self.load_mesh(plan)?;
        self.queue(KernelLaunch::Draw(&draw, tiles))?;
        match self.alpha_pass.as_mut().filter(|_| has_alpha) {
            // SAFETY: as for the search, with all of `draw`.
            Some(alpha_pass) => unsafe { alpha_pass.redraw(&self.stream, plan, &draw) },
            None => Ok(()),
        }
    }

    /// Makes the next frame get its own gains and flow at once.
    pub fn forget_stream(&mut self) {
        self.colour_state.forget_estimate();
        self.flow_pass.forget_stream();
    }

    /// Loads a plan ahead of its first frame.
    pub fn prepare(&mut self, plan: &Arc<Plan>) -> Result<()> {
        self.load_overlaps(plan.scene())?;
        match plan.is_moving() {
            true => Ok(()),
            false => self.load_mesh(plan).map(drop),
        }
    }

    /// Loads the kernels for a view or seams that move. At their first use on a machine the driver compiles
    /// them, which holds up the stream.
    pub fn load_view_kernels(&self, plan: &Plan) -> Result<()> {
        let is_bicubic = plan.settings().interpolation == Interpolation::Bicubic;
        let (ptx, [name, _]) = kernels::view_kernels(is_bicubic, plan.scene().has_photometry);
        self.stream.context().function(ptx, name).map(drop)
    }

    /// The luma of `inputs` at the scene's sample points, after any flow that these frames alone give. It waits
    /// for the stream.
    pub fn sample_luma(
        &mut self,
        scene: &Arc<Scene>,
        inputs: &[Option<&DeviceFrame>],
    ) -> Result<LumaSamples> {
        let frames = frames_by_camera(scene, |pad| *inputs.get(pad)?, |frame| frame.info())?;
        self.load_overlaps(scene)?;
        let Some((_, Some(overlap_args))) = &self.overlap_map else {
            return Ok(LumaSamples::new());
        };
        let mut args = overlap_args.sample_args;
        for (source, frame) in args.sources.iter_mut().zip(&frames) {
            if let Some(frame) = frame {
                *source = self.source(&Sampling::new(frame.info())?, frame)?;
            }
        }
        if let Some(flow) = self.flow_pass.lone_frame(&self.stream, scene)? {
            self.queue(KernelLaunch::Flow(&flow, &args.sources))?;
            args.shifts = flow.shifts;
        }
        let mut sums = vec![0u16; args.ranges[frames.len() - 1][1] as usize];
        let room = [ArenaPart::Scratch(size_of_val(&sums[..]))];
        let address = self.luma_arena.load(&self.stream, &room)?[0];
        self.queue(KernelLaunch::SampleLuma(&args, address))?;
        self.luma_arena.read(&self.stream, &mut sums)?;
        let cameras = frames.iter().zip(args.ranges).map(|(frame, [start, end])| {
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

    fn load_mesh(&mut self, plan: &Arc<Plan>) -> Result<[u64; 5]> {
        if let Some((_, addresses)) =
            (self.mesh.as_ref()).filter(|(loaded, _)| Arc::ptr_eq(loaded, plan))
        {
            return Ok(*addresses);
        }
        self.mesh = None;
        let mesh = plan.mesh();
        let parts = [
            ArenaPart::of(&mesh.tiles),
            ArenaPart::of(&mesh.layers),
            ArenaPart::of(&mesh.spheres),
            ArenaPart::of(&mesh.weights),
            ArenaPart::of(&mesh.tables),
        ];
        let addresses = self.mesh_arena.load(&self.stream, &parts)?;
        let addresses = std::array::from_fn(|part| addresses[part]);
        Ok(self.mesh.insert((plan.clone(), addresses)).1)
    }

    fn load_overlaps(&mut self, scene: &Arc<Scene>) -> Result<()> {
        if (self.overlap_map.as_ref()).is_some_and(|(loaded, _)| Arc::ptr_eq(loaded, scene)) {
            return Ok(());
        }
        let loaded = self.overlap_map.take();
        if !scene.settings.exposure.is_automatic() {
            self.colour_state.reset_gains(&self.stream)?;
        }
        let load = |overlap_map: &OverlapMap| {
            let has_same_overlaps =
                |other: &OverlapMap| Arc::ptr_eq(&other.overlaps, &overlap_map.overlaps);
            let mut overlap_args = match loaded {
                Some((old, Some(overlap_args)))
                    if old.overlap_map.as_ref().is_some_and(has_same_overlaps) =>
                {
                    overlap_args
                }
                _ => Box::new(OverlapArgs::load(
                    overlap_map,
                    &mut self.overlap_arena,
                    &self.stream,
                )?),
            };
            overlap_args
                .set_seams(overlap_map, &mut self.seams_arena, &self.stream)
                .map(|()| overlap_args)
        };
        self.overlap_map = Some((
            scene.clone(),
            scene.overlap_map.as_ref().map(load).transpose()?,
        ));
        Ok(())
    }

    /// Queues automatic exposure and the coarse bands of multiband blending, if they are on, and points
    /// `draw` at the results.
    fn queue_overlap_kernels(
        &mut self,
        scene: &Scene,
        draw: &mut DrawArgs,
        fps: gst::Fraction,
    ) -> Result<()> {
        let Some((_, Some(overlap_args))) = &self.overlap_map else {
            return Ok(());
        };
        let (mut sample_args, cameras) =
            (overlap_args.sample_args, overlap_args.sample_args.cameras);
        (
            sample_args.sources,
            sample_args.camera_colours,
            sample_args.has_photometry,
        ) = (draw.sources, draw.camera_colours, draw.has_photometry);
        sample_args.shifts = draw.shifts;
        self.queue(KernelLaunch::SampleColours(&sample_args))?;
        let log_gains = self.colour_state.log_gains();
        if scene.settings.exposure.is_automatic() {
            let mut gain_args = overlap_args.gain_args;
            (gain_args.log_gains, draw.log_gains) = (log_gains, log_gains);
            let is_first = (self.colour_state).begin_estimate(&self.stream, cameras as usize)?;
            for round in rounds(is_first, fps) {
                (gain_args.rate, gain_args.memory) = (round.rate, round.memory);
                self.queue(KernelLaunch::SolveGains(&gain_args))?;
            }
        }
        if let Some(finest) = overlap_args.bands.first() {
            let mut subtract_args = overlap_args.subtract_args;
            (subtract_args.log_gains, draw.corrections) = (log_gains, finest.texels);
            self.queue(KernelLaunch::Blend(
                &subtract_args,
                &overlap_args.bands,
                cameras,
            ))?;
        }
        Ok(())
    }

    fn queue(&self, launch: KernelLaunch) -> Result<()> {
        // SAFETY: a launch points at this renderer's arrays, which are replaced or freed only after the
        // stream has drained, and at device frames of the planned sizes, which the caller holds.
        unsafe { launch.queue(&self.stream) }
    }
}

impl Drop for CudaRenderer {
    fn drop(&mut self) {
        // If this fails the stream runs nothing more, so freeing the arrays is safe in both cases.
        let _ = self.stream.synchronize();
    }
}

/// A camera's colour parameters, and its output matrix.
fn camera_colour(
    scene: &Scene,
    camera: usize,
    sampling: &Sampling,
    output: &OutputColours,
) -> (CameraColour, [f32; 12]) {
    let (to_rgb, photometry) = (
        Affine::to_rgb(sampling.info()),
        PhotometryParams::of(&scene.rig.cameras[camera]),
    );
    let colour = CameraColour {
        to_rgb: sampling.fold(to_rgb.rows()),
        gain: photometry.gain,
        knee: photometry.knee,
    };
    match scene.has_photometry {
        true => (colour, output.from_rgb.rows()),
        false => (colour, sampling.fold(to_rgb.then(output.from_rgb).rows())),
    }
}

/// Points `draw` at the output frame.
fn set_output(draw: &mut DrawArgs, output: &DeviceFrame, colours: &OutputColours) -> Result<()> {
    let (packing, alignments) = match output.info().format() {
        VideoFormat::Nv12 => (Packing::Nv12, [4, 4, 0]),
        VideoFormat::I420 => (Packing::I420, [4, 2, 2]),
        VideoFormat::P01010le => (Packing::P010, [8, 8, 0]),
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
    draw.to_rgb = colours.to_rgb.rows();
    Ok(())
}
