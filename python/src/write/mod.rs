//! Encoding tensors, to an MP4 file or to packets.

mod encode;
mod frames;
mod output;
mod sound;

use gstnvcodec::command::driver::cuda::Stream;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use self::encode::{Encoder, Settings};
use self::frames::Images;
pub use self::output::Output;
use self::sound::Sound;
use crate::error::{Result, failed};
use crate::interrupt::interruptible;
use crate::runtime::{self, ForkGuard};
use crate::tensor::ForeignTensor;

#[pyclass(module = "gst_nvcodec._native")]
pub struct Encoding {
    encoder: Option<ForkGuard<Encoder>>,
    /// The stream on which the latest CUDA tensor was read.
    stream: Option<ForkGuard<Stream>>,
}

impl Encoding {
    fn encoder(&mut self) -> Result<&mut Encoder> {
        (self.encoder.as_deref_mut()).ok_or_else(|| failed!("it is closed"))
    }

    fn borrow(&mut self, tensor: &Bound<PyAny>) -> Result<ForeignTensor> {
        ForeignTensor::borrow(tensor, |id| {
            let known = self.stream.as_deref();
            if let Some(stream) = known.filter(|it| it.context().device().id == id) {
                return Ok(stream.clone());
            }
            let stream = Stream::new(runtime::gpu(id)?.context(), "python:write")?;
            self.stream = Some(ForkGuard::new(stream.clone()));
            Ok(stream)
        })
    }
}

#[pymethods]
impl Encoding {
    /// `sound` is a tensor of samples and their rate.
    #[new]
    fn new(py: Python, settings: Settings, sound: Option<(Bound<PyAny>, u32)>) -> Result<Self> {
        let mut encoding = Self {
            encoder: None,
            stream: None,
        };
        let sound = match sound {
            Some((samples, rate)) => {
                let samples = encoding.borrow(&samples)?;
                Some(py.detach(|| Sound::copy_of(&samples, rate))?)
            }
            None => None,
        };
        encoding.encoder = Some(ForkGuard::new(Encoder::new(settings, sound)));
        Ok(encoding)
    }

    /// Queues the frames of a tensor, which has been read on return. Gives their number.
    fn write(&mut self, py: Python, frames: &Bound<PyAny>, key_frame: bool) -> Result<usize> {
        let tensor = self.borrow(frames)?;
        let images = Images::of(&tensor)?;
        let encoder = self.encoder()?;
        interruptible(py, None, |check| encoder.write(&images, key_frame, check))?;
        Ok(images.len())
    }

    /// In bits a second.
    fn set_bitrate(&mut self, bitrate: u64) -> Result<()> {
        self.encoder()?.set_bitrate(bitrate);
        Ok(())
    }

    /// Says that no more frames will come.
    fn end(&mut self) -> Result<()> {
        self.encoder()?.end()
    }

    /// The next packet or part of the file, and whether it is a key frame. None after the last.
    fn pull<'py>(&mut self, py: Python<'py>) -> Result<Option<(Bound<'py, PyBytes>, bool)>> {
        let encoder = self.encoder()?;
        let Some(buffer) = interruptible(py, None, |check| encoder.pull(check))? else {
            return Ok(None);
        };
        let is_key = !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT);
        Ok(Some((PyBytes::new(py, &buffer.map_readable()?), is_key)))
    }

    /// Writes all that is left to `output`.
    fn save(&mut self, py: Python, output: &Output) -> Result<()> {
        let encoder = self.encoder()?;
        interruptible(py, None, |check| {
            output.replace_with(|| encoder.pull(check))
        })
    }

    fn close(&mut self, py: Python) {
        py.detach(|| (self.encoder, self.stream) = (None, None));
    }
}
