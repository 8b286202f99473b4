//! Stitches the pads' buffers on either renderer, from fetching the inputs to handing over the output.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use gst_video::{VideoFrameRef, VideoInfo};
use parking_lot::Mutex;

use super::{CpuRenderer, CudaRenderer};
use crate::driver::cuda::Stream;
use crate::error::{Result, error};
use crate::memory::{DeviceFrame, Exporter, FrameWork, Gpu, Importer, Incoming, Pending};
use crate::stitch::plan::Plan;
use crate::stitch::rig::MAX_CAMERAS;
use crate::stitch::seams::LumaSamples;
use crate::trace::{Metrics, Stage};

/// One output frame to be made.
pub struct RenderJob {
    pub number: u64,
    pub plan: Arc<Plan>,
    pub inputs: Vec<CameraInput>,
    /// Whether a camera has gone on to another stream, for which the exposure so far says nothing.
    pub begins_stream: bool,
}

#[derive(Clone)]
pub struct CameraFrame {
    pub buffer: gst::Buffer,
    pub info: VideoInfo,
}

pub struct CameraInput {
    pub pad: usize,
    pub frame: CameraFrame,
    pub importer: Arc<Importer>,
}

fn with_pad_name<T>(pad: usize, result: Result<T>) -> Result<T> {
    result.map_err(|error| error.context(format_args!("sink_{pad}")))
}

pub enum Renderer {
    Cuda(Box<Cuda>),
    Cpu(Box<CpuRenderer>),
}

pub struct Cuda {
    renderer: Arc<Mutex<CudaRenderer>>,
    stream: Stream,
    /// The last frame of each pad. One that is held, or comes from a slower camera, is uploaded once.
    resident: BTreeMap<usize, (gst::Buffer, Arc<Incoming>)>,
    /// Whether the output thread queues the kernels, so that the inputs of all waiting frames are copied in
    /// one call to the GL thread. The first GL input sets it for good, because frames must be rendered in order.
    defers: bool,
}

type ByPad<T> = [Option<T>; MAX_CAMERAS];

impl Renderer {
    pub fn cuda(gpu: &Gpu, metrics: &Metrics) -> Result<Self> {
        gpu.context().device().check_kernels()?;
        let stream = Stream::new(gpu.context(), &metrics.name())?;
        Ok(Self::Cuda(Box::new(Cuda {
            renderer: Arc::new(Mutex::new(CudaRenderer::new(&stream)?)),
            stream,
            resident: BTreeMap::new(),
            defers: false,
        })))
    }

    pub fn cpu() -> Self {
        Self::Cpu(Box::default())
    }

    /// Releases input buffers, whose pools may be waiting for them.
    pub fn flush(&mut self) {
        if let Self::Cuda(cuda) = self {
            cuda.resident.clear();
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
            Self::Cpu(renderer) => {
                render_on_cpu(renderer, job, exporter, metrics).map(FrameWork::Queued)
            }
        }
    }

    pub fn sample_luma(&mut self, job: &RenderJob) -> Result<LumaSamples> {
        match self {
            Self::Cuda(cuda) => cuda.sample_luma(job),
            Self::Cpu(_) => on_host(job, |inputs| {
                CpuRenderer::sample_luma(job.plan.scene(), inputs)
            }),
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
        let incoming = self.fetch(job)?;
        self.defers |= incoming.iter().flatten().any(|frame| frame.awaits_gl());
        let buffer = exporter.acquire()?;
        let (renderer, stream, exporter) =
            (self.renderer.clone(), self.stream.clone(), exporter.clone());
        let (plan, number, metrics) = (job.plan.clone(), job.number, metrics.clone());
        let begins_stream = job.begins_stream;
        FrameWork::new(self.defers, move || {
            let inputs = ready_on(&stream, &incoming)?;
            let target = exporter.target(&buffer, &stream)?;
            let rendered = {
                let mut renderer = renderer.lock();
                if begins_stream {
                    renderer.forget_exposure();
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
        let incoming = self.fetch(job)?;
        let inputs = ready_on(&self.stream, &incoming)?;
        (self.renderer.lock())
            .sample_luma(job.plan.scene(), &inputs.each_ref().map(Option::as_ref))
            .inspect_err(|_| drop(self.stream.synchronize()))
    }

    /// Starts the copies of the job's frames that are not on the GPU yet, and waits for none.
    fn fetch(&mut self, job: &RenderJob) -> Result<ByPad<Arc<Incoming>>> {
        self.resident.retain(|&pad, (buffer, _)| {
            job.inputs
                .iter()
                .any(|input| input.pad == pad && input.frame.buffer.as_ptr() == buffer.as_ptr())
        });
        for CameraInput {
            pad,
            frame,
            importer,
        } in &job.inputs
        {
            if let Entry::Vacant(entry) = self.resident.entry(*pad) {
                let incoming =
                    with_pad_name(*pad, importer.fetch(&frame.buffer, &frame.info, job.number))?;
                entry.insert((frame.buffer.clone(), Arc::new(incoming)));
            }
        }
        Ok(std::array::from_fn(|pad| {
            Some(self.resident.get(&pad)?.1.clone())
        }))
    }
}

fn ready_on(stream: &Stream, incoming: &ByPad<Arc<Incoming>>) -> Result<ByPad<DeviceFrame>> {
    let mut frames = ByPad::default();
    for (pad, incoming) in incoming.iter().enumerate() {
        let ready = incoming.as_ref().map(|frame| frame.ready_on(stream));
        frames[pad] = with_pad_name(pad, ready.transpose())?;
    }
    Ok(frames)
}

fn render_on_cpu(
    renderer: &mut CpuRenderer,
    job: &RenderJob,
    exporter: &Exporter,
    metrics: &Metrics,
) -> Result<Pending> {
    if job.begins_stream {
        renderer.forget_exposure();
    }
    let buffer = on_host(job, |inputs| {
        let mut buffer = exporter.acquire_host()?;
        let mut output =
            VideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), exporter.info())
                .map_err(|_| error!(Device, "cannot write to a buffer of downstream's pool"))?;
        let _span = metrics.span(Stage::Stitch, job.number);
        renderer.render(&job.plan, inputs, &mut output)?;
        drop(output);
        Ok(buffer)
    })?;
    exporter.transfer(buffer, job.number)
}

/// Gives `work` the job's frames in system memory, by pad.
fn on_host<T>(
    job: &RenderJob,
    work: impl FnOnce(&[Option<VideoFrameRef<&gst::BufferRef>>]) -> Result<T>,
) -> Result<T> {
    let mut mapped: [_; MAX_CAMERAS] = Default::default();
    for input in &job.inputs {
        mapped[input.pad] = Some(with_pad_name(
            input.pad,
            input
                .importer
                .to_host(&input.frame.buffer, &input.frame.info, job.number),
        )?);
    }
    let inputs = mapped
        .each_ref()
        .map(|frame: &Option<gst_video::VideoFrame<_>>| {
            frame.as_ref().map(|frame| frame.as_video_frame_ref())
        });
    work(&inputs)
}
