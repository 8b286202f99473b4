//! Crops, scales, turns and converts a frame between any two formats, in one kernel launch.

mod export;
mod params;
pub mod sample;

pub use export::OutputConverter;
use gst_video::VideoInfo;
use params::{Kernel, ParamsTemplate};

use super::Framing;
use super::cuda::sample::{Sampling, Textures};
use crate::driver::cuda::{Context, Function, Plane, Ptx, Stream};
use crate::error::Result;
use crate::{error, ptx};

static PTX: Ptx = ptx!("convert");

pub struct Converter {
    sampling: Sampling,
    template: ParamsTemplate,
    samples: Function,
    shrinking: Function,
    tiles: Function,
}

impl Converter {
    /// Cheap, once the context has the kernels: make a new one whenever the framing changes.
    pub fn new(
        context: &Context,
        input: &VideoInfo,
        output: &VideoInfo,
        framing: &Framing,
    ) -> Result<Self> {
        if !framing.crop.lies_in(input) || !framing.picture.lies_in(output) {
            return Err(error!(Corrupt, "{framing:?} reaches outside its frames"));
        }
        let sampling = Sampling::new(input)?;
        Ok(Self {
            template: ParamsTemplate::new(&sampling, output, framing)?,
            sampling,
            samples: context.function(&PTX, c"convert_samples")?,
            shrinking: context.function(&PTX, c"convert_shrinking")?,
            tiles: context.function(&PTX, c"convert_tiles")?,
        })
    }

    /// Makes the textures that [`Converter::run`] reads.
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    /// Queues the conversion of one frame.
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
        let function = match kernel {
            Kernel::Samples => &self.samples,
            Kernel::Shrinking => &self.shrinking,
            Kernel::Tiles => &self.tiles,
        };
        // SAFETY: `ConvertParams` mirrors the kernels' parameter, and the caller vouches for what it points to.
        unsafe { stream.launch(function, shape, &[&params]) }
    }
}
