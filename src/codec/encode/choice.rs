//! Opens the backend that was named, or for `auto` the first that can run.

use gst_video::VideoFormat;

use super::backend::{Capabilities, DeviceInput, Encoder, Gpu, OpenOnGpu, PendingPackets};
use super::config::Config;
use super::settings::BackendChoice;
use super::software::Software;
use super::{h264_cuda, nvenc};
use crate::driver::cuda::Stream;
use crate::driver::nvenc::has_engine;
use crate::error;
use crate::error::{Error, Kind, Result};
use crate::memory::Contexts;
use crate::trace::Metrics;

/// In the order that `auto` tries them, before `software`.
const ON_GPU: &[(BackendChoice, OpenOnGpu)] = &[
    (BackendChoice::Nvenc, nvenc::open),
    (BackendChoice::Cuda, h264_cuda::open),
];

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

/// Why `auto` passed over earlier backends.
pub struct Fallback {
    pub message: String,
    /// Whether the user is getting less than the machine has, or is on the CPU.
    pub is_warning: bool,
}

pub struct Chosen {
    pub backend: BackendChoice,
    pub running: Running,
    pub fallback: Option<Fallback>,
}

/// What the machine offers.
pub struct Resources {
    /// The GPU, or why there is none.
    pub gpu: Result<Gpu>,
    /// Whether `auto` may land on the CPU.
    pub cpu_allowed: bool,
    /// The application's active pool on that GPU, for copies of CUDA frames.
    pub lent_pool: Option<gst::BufferPool>,
    pub metrics: Metrics,
}

impl Resources {
    /// Finds the element's GPU, unless `wanted` has no use for one.
    pub fn new(
        element: &gst::Element,
        contexts: &Contexts,
        wanted: BackendChoice,
        cpu_allowed: bool,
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
                    stream: Stream::new(&context, &metrics.name())?,
                    context,
                })
            }),
        };
        Self {
            gpu,
            cpu_allowed,
            lent_pool: None,
            metrics: metrics.clone(),
        }
    }
}

pub fn open(
    wanted: BackendChoice,
    config: &Config,
    input: VideoFormat,
    resources: &Resources,
) -> Result<Chosen> {
    let mut refusals: Vec<Error> = Vec::new();
    for &(backend, open) in ON_GPU {
        if wanted != BackendChoice::Auto && wanted != backend {
            continue;
        }
        let gpu = resources.gpu.as_ref().map_err(Clone::clone);
        match gpu
            .clone()
            .and_then(|gpu| open(config, gpu, &resources.metrics))
        {
            Ok(encoder) => {
                let is_warning = || gpu.is_ok_and(|gpu| has_engine(gpu.context.device()));
                let fallback = fallback(backend, &refusals, is_warning);
                return Ok(Chosen {
                    backend,
                    running: Running::Device(encoder),
                    fallback,
                });
            }
            Err(error) if wanted == backend => {
                return Err(error.context(format_args!("backend={}", backend.nick())));
            }
            // A wrong `cuda-device-id` is not something to work around.
            Err(error) if error.kind() == Kind::Settings => return Err(error),
            Err(error) => refusals.push(error),
        }
    }
    let software = on_cpu(wanted, resources.cpu_allowed, &refusals, || {
        Software::open(config, input)
    })?;
    Ok(Chosen {
        backend: BackendChoice::Software,
        running: Running::Host(Box::new(software)),
        fallback: fallback(BackendChoice::Software, &refusals, || true),
    })
}

/// Calls `open` if the CPU may be used. A failure also tells why the GPU backends were passed over.
pub(super) fn on_cpu<T>(
    wanted: BackendChoice,
    cpu_allowed: bool,
    refusals: &[Error],
    open: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let reasons = reasons(refusals);
    if wanted == BackendChoice::Auto && !cpu_allowed {
        let kind = refusals.last().map_or(Kind::Unavailable, Error::kind);
        return Err(Error::new(
            kind,
            format!("No GPU backend can encode, and GST_NVCODEC_FALLBACK is off: {reasons}"),
        ));
    }
    open().map_err(|error| match refusals {
        [] => error,
        _ => Error::new(
            error.kind(),
            format!("{error}. The GPU cannot encode either: {reasons}"),
        ),
    })
}

fn fallback(
    backend: BackendChoice,
    refusals: &[Error],
    is_warning: impl FnOnce() -> bool,
) -> Option<Fallback> {
    (!refusals.is_empty()).then(|| Fallback {
        message: format!(
            "Encoding with backend={}: {}",
            backend.nick(),
            reasons(refusals)
        ),
        is_warning: is_warning(),
    })
}

/// Without a GPU, every backend gives the same reason.
fn reasons(refusals: &[Error]) -> String {
    let mut reasons: Vec<_> = refusals.iter().map(Error::to_string).collect();
    reasons.dedup();
    reasons.join("; ")
}
