//! Stitches the pads' buffers on either renderer, from fetching the inputs to handing over the output.

use std::sync::Arc;

use parking_lot::Mutex;

use super::inputs::{CameraInput, DeviceInputs, HostInputs};
use super::{CpuRenderer, CudaRenderer};
use crate::driver::cuda::Stream;
use crate::error::Result;
use crate::memory::{Exporter, FrameWork, Gpu, Pending};
use crate::stitch::plan::Plan;
use crate::stitch::seams::LumaSamples;
use crate::trace::{Metrics, Stage};

/// One output frame to be made.
pub struct RenderJob {
    pub number: u64,
    pub plan: Arc<Plan>,
    pub inputs: Vec<CameraInput>,
    /// Whether a camera has gone on to another stream, for which the exposure and flow so far say nothing.
    pub begins_stream: bool,
}

pub enum Renderer {
    Cuda(Box<Cuda>),
    Cpu(Box<CpuRenderer>, HostInputs),
}

pub struct Cuda {
    renderer: Arc<Mutex<CudaRenderer>>,
    stream: Stream,
    inputs: DeviceInputs,
    metrics: Metrics,
    /// Whether the output thread queues the kernels, so that the inputs of all waiting frames are copied in
    /// one call to the GL thread. The first GL input sets it for good, because frames must be rendered in order.
    defers: bool,
}

impl Renderer {
    pub fn cuda(gpu: &Gpu, metrics: &Metrics) -> Result<Self> {
        gpu.context().device().check_kernels()?;
        let stream = Stream::new(gpu.context(), &metrics.name())?;
        Ok(Self::Cuda(Box::new(Cuda {
            renderer: Arc::new(Mutex::new(CudaRenderer::new(&stream)?)),
            stream,
            inputs: DeviceInputs::default(),
            metrics: metrics.clone(),
            defers: false,
        })))
    }

    pub fn cpu() -> Self {
        Self::Cpu(Box::default(), HostInputs::default())
    }

    /// Releases input buffers, whose pools may be waiting for them.
    pub fn flush(&mut self) {
        match self {
            Self::Cuda(cuda) => cuda.inputs = DeviceInputs::default(),
            Self::Cpu(_, inputs) => *inputs = HostInputs::default(),
        }
    }

    pub fn submit(
        &mut self,
        job: &RenderJob,
        exporter: &Arc<Exporter>,
        metrics: &Metrics,
    ) -> Result<FrameWork> {
        match self {
            Self::Cuda(cuda) => cuda.submit(job, exporter, metrics),
            Self::Cpu(renderer, inputs) => {
                render_on_cpu(renderer, inputs, job, exporter, metrics).map(FrameWork::Queued)
            }
        }
    }

    pub fn sample_luma(&mut self, job: &RenderJob) -> Result<LumaSamples> {
        match self {
            Self::Cuda(cuda) => cuda.sample_luma(job),
            Self::Cpu(_, inputs) => inputs.with(&job.inputs, job.number, |inputs| {
                CpuRenderer::sample_luma(job.plan.scene(), inputs)
            }),
        }
    }

    /// Call it before the first frame of a live stream, which is not to stall when the view or a seam first moves.
    pub fn prepare_to_move(&self, plan: &Plan) -> Result<()> {
        match self {
            Self::Cuda(cuda) => cuda.renderer.lock().load_view_kernels(plan),
            Self::Cpu(..) => Ok(()),
        }
    }

    /// Uploads `plan` now, so that its first frame need not wait for that.
    pub fn prepare(&mut self, plan: &Arc<Plan>) -> Result<()> {
        match self {
            // Frames that still wait for the output thread would load their own plan over it.
            Self::Cuda(cuda) if !cuda.defers => cuda.renderer.lock().prepare(plan),
            _ => Ok(()),
        }
    }
}

impl Cuda {
    fn submit(
        &mut self,
        job: &RenderJob,
        exporter: &Arc<Exporter>,
        metrics: &Metrics,
    ) -> Result<FrameWork> {
        self.inputs.fetch(&job.inputs, job.number)?;
        self.defers |= self.inputs.await_gl();
        let buffer = exporter.acquire()?;
        let (renderer, stream, exporter) =
            (self.renderer.clone(), self.stream.clone(), exporter.clone());
        let (plan, number, metrics) = (job.plan.clone(), job.number, metrics.clone());
        let (incoming, begins_stream) = (self.inputs.clone(), job.begins_stream);
        FrameWork::new(self.defers, move || {
            let inputs = incoming.ready_on(&stream, &metrics, number)?;
            let target = exporter.target(&buffer, &stream)?;
            let rendered = {
                let mut renderer = renderer.lock();
                if begins_stream {
                    renderer.forget_stream();
                }
                let _span = metrics.span(Stage::Stitch, number);
                let _timed = stream.timed(&metrics, Stage::Stitch, number);
                renderer.render(&plan, &inputs.each_ref().map(Option::as_ref), &target)
            };
            // Kernels that were queued before a failure still use the frames.
            rendered.inspect_err(|_| drop(stream.synchronize()))?;
            let mut pending = exporter.finish(target, buffer, &stream, number)?;
            pending.hold(inputs);
            Ok(pending)
        })
    }

    fn sample_luma(&mut self, job: &RenderJob) -> Result<LumaSamples> {
        self.inputs.fetch(&job.inputs, job.number)?;
        let inputs = self
            .inputs
            .ready_on(&self.stream, &self.metrics, job.number)?;
        (self.renderer.lock())
            .sample_luma(job.plan.scene(), &inputs.each_ref().map(Option::as_ref))
            .inspect_err(|_| drop(self.stream.synchronize()))
    }
}

fn render_on_cpu(
    renderer: &mut CpuRenderer,
    inputs: &mut HostInputs,
    job: &RenderJob,
    exporter: &Exporter,
    metrics: &Metrics,
) -> Result<Pending> {
    if job.begins_stream {
        renderer.forget_stream();
    }
    let buffer = inputs.with(&job.inputs, job.number, |inputs| {
        exporter.draw_on_host(|output| {
            let _span = metrics.span(Stage::Stitch, job.number);
            renderer.render(&job.plan, inputs, output)
        })
    })?;
    exporter.transfer(buffer, job.number)
}
