//! Opens the backend that was named, or for `auto` the first that can run.

use gst_video::VideoFormat;

use super::backend::{Capabilities, DeviceInput, Encoder, Gpu, PendingPackets};
use super::config::Config;
use super::settings::BackendChoice;
use super::software::Software;
use super::{availability, h264_cuda, nvenc};
use crate::driver::cuda::Stream;
use crate::driver::nvenc::has_engine;
use crate::error::{Result, error};
use crate::fallback::{self, Choice};
use crate::memory::Contexts;
use crate::trace::Metrics;

impl fallback::Backend for BackendChoice {
    const VERB: &str = "encode";
    const AUTO: Self = Self::Auto;
    const ON_GPU: &[Self] = &[Self::Nvenc, Self::Cuda];
    const ON_CPU: Self = Self::Software;

    fn nick(self) -> &'static str {
        BackendChoice::nick(self)
    }
}

/// An open encoder, by where it reads its frames.
pub enum Running {
    Device(Box<dyn Encoder<Frame = DeviceInput>>),
    Host(Box<dyn Encoder<Frame = gst::Buffer>>),
}

macro_rules! either {
    ($running:expr, $encoder:ident => $call:expr) => {
        match $running {
            Running::Device($encoder) => $call,
            Running::Host($encoder) => $call,
        }
    };
}

impl Running {
    pub fn capabilities(&self) -> Capabilities {
        either!(self, encoder => encoder.capabilities())
    }

    pub fn finish(&mut self) -> Result<PendingPackets> {
        either!(self, encoder => encoder.finish())
    }

    pub fn parameter_sets(&mut self) -> Result<Vec<u8>> {
        either!(self, encoder => encoder.parameter_sets())
    }

    pub fn set_rate(&mut self, config: &Config) -> Result<bool> {
        either!(self, encoder => encoder.set_rate(config))
    }

    pub fn restart(&mut self, config: &Config) -> Result<bool> {
        either!(self, encoder => encoder.restart(config))
    }
}

pub type Chosen = (Choice<BackendChoice>, Running);

/// What the machine offers.
pub struct Resources {
    /// The GPU, or why there is none.
    pub gpu: Result<Gpu>,
    /// The application's active pool on that GPU, for copies of CUDA frames.
    pub application_pool: Option<gst::BufferPool>,
    pub metrics: Metrics,
}

impl Resources {
    /// Finds the element's GPU, unless `wanted` has no use for one.
    pub fn new(
        element: &gst::Element,
        contexts: &Contexts,
        wanted: BackendChoice,
        metrics: &Metrics,
    ) -> Self {
        let gpu = match wanted {
            BackendChoice::Software => Err(error!(
                Unavailable,
                "the element started with backend=software"
            )),
            _ => contexts.gpu(element).and_then(|gpu| {
                let context = gpu.context().clone();
                Ok(Gpu {
                    stream: Stream::urgent(&context, &metrics.name())?,
                    context,
                })
            }),
        };
        Self {
            gpu,
            application_pool: None,
            metrics: metrics.clone(),
        }
    }

    pub fn has_nvenc(&self) -> bool {
        (self.gpu.as_ref()).is_ok_and(|gpu| has_engine(gpu.context.device()))
    }
}

pub fn open(
    wanted: BackendChoice,
    config: &Config,
    input: VideoFormat,
    resources: &Resources,
) -> Result<Chosen> {
    let gpu = || resources.gpu.as_ref().map_err(Clone::clone);
    fallback::choose(wanted, |backend| match backend {
        BackendChoice::Nvenc => {
            let gpu = gpu()?;
            // The driver takes a quarter of a second to refuse a session on a chip without the engine.
            if wanted != backend {
                availability::expect_engine(gpu.context.device())?;
            }
            nvenc::open(config, gpu, &resources.metrics).map(Running::Device)
        }
        BackendChoice::Cuda => {
            h264_cuda::open(config, gpu()?, &resources.metrics).map(Running::Device)
        }
        _ => Ok(Running::Host(Box::new(Software::open(config, input)?))),
    })
}
