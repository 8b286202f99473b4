//! Crops, scales, rotates and converts a frame between any two formats, in one kernel launch.

mod export;
mod params;
pub mod sample;
pub mod tone;

use std::sync::Arc;

pub use export::OutputConverter;
use gst_video::VideoInfo;
use params::{Kernel, ParamsTemplate};
use sample::{Sampling, Textures};

use super::Framing;
use crate::colour::ToneMap;
use crate::driver::cuda::{Context, Function, Plane, Ptx, Stream, ptx};
use crate::error::Result;
use crate::memory::{DeviceFrame, QueuedKernel, shape, shape_mismatch};
use crate::trace::{Metrics, Stage};

static PTX: Ptx = ptx!("convert");
static GENERAL_PTX: Ptx = ptx!("convert_general");

pub struct Converter {
    sampling: Sampling,
    output: VideoInfo,
    template: ParamsTemplate,
    functions: Functions,
}

enum Functions {
    /// The choice among them depends on each frame's alignment.
    Common {
        samples: Function,
        shrinking: Function,
        tiles: Function,
    },
    General(Function),
}

impl Converter {
    /// This is cheap once the context has loaded the kernels, so make a new one whenever the framing changes.
    ///
    /// It keeps the fields apart if `input` is interleaved, and leaves primaries and transfer function alone.
    pub fn new(
        context: &Context,
        input: &VideoInfo,
        output: &VideoInfo,
        framing: &Framing,
    ) -> Result<Self> {
        Self::with_tone_map(context, input, output, framing, None)
    }

    pub fn with_tone_map(
        context: &Context,
        input: &VideoInfo,
        output: &VideoInfo,
        framing: &Framing,
        tone: Option<&ToneMap>,
    ) -> Result<Self> {
        framing.check(input, output)?;
        let sampling = Sampling::new(input)?;
        let template = ParamsTemplate::new(&sampling, output, framing, tone)?;
        let functions = match template.general_kernel() {
            Some(name) => Functions::General(context.function(&GENERAL_PTX, name)?),
            None => Functions::Common {
                samples: context.function(&PTX, c"convert_samples")?,
                shrinking: context.function(&PTX, c"convert_shrinking")?,
                tiles: context.function(&PTX, c"convert_tiles")?,
            },
        };
        Ok(Self {
            template,
            sampling,
            output: output.clone(),
            functions,
        })
    }

    #[cfg(feature = "_testing")]
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    /// Queues the conversion of `source` into `target`. Both must be ready in the order of `stream`.
    pub fn convert<'a>(
        &self,
        source: DeviceFrame,
        target: DeviceFrame,
        stream: &'a Stream,
        metrics: &Metrics,
        frame: u64,
    ) -> Result<QueuedKernel<'a, Inputs>> {
        if shape(target.info()) != shape(&self.output) {
            return Err(shape_mismatch());
        }
        let textures = self.sampling.textures(&source)?;
        let _span = metrics.span(Stage::Convert, frame);
        let _timed = stream.timed(metrics, Stage::Convert, frame);
        // SAFETY: the target has the output's format and size, and the result holds it, the source and
        // the textures until the kernel has run.
        unsafe { self.run(stream, &textures, target.planes()) }?;
        let bytes = source.info().size();
        Ok(QueuedKernel::new((textures, source), bytes, target, stream))
    }

    /// The bare launch behind [`Converter::convert`].
    ///
    /// # Safety
    /// `target` must be the planes of an output frame. They, the textures and the memory under the
    /// textures must stay alive until the stream has passed the kernel.
    pub unsafe fn run(&self, stream: &Stream, source: &Textures, target: &[Plane]) -> Result<()> {
        let (params, kernel, shape) = self.template.params(
            self.sampling.source(source.handles()),
            source.planes(),
            target,
        )?;
        let function = match (&self.functions, kernel) {
            (Functions::Common { samples, .. }, Kernel::Samples) => samples,
            (Functions::Common { shrinking, .. }, Kernel::Shrinking) => shrinking,
            (Functions::Common { tiles, .. }, Kernel::Tiles) => tiles,
            (Functions::General(function), _) => {
                let (params, shape) = self.template.general_params(params);
                // SAFETY: `GeneralParams` mirrors the kernel's parameter, and the caller keeps valid what it points to.
                return unsafe { stream.launch(function, shape, &[&params]) };
            }
        };
        // SAFETY: `ConvertParams` mirrors the kernels' parameter, and the caller keeps valid what it points to.
        unsafe { stream.launch(function, shape, &[&params]) }
    }
}

/// What the kernel reads. The textures are dropped before the memory under them.
type Inputs = (Arc<Textures>, DeviceFrame);
