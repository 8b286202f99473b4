//! Reading frames by their index.
//!
//! Opening a video demuxes it once, to make an [`Index`] of its packets. A request demuxes the packets that it
//! needs again, and feeds them to the decoder with timestamps of our own that number the frames.

mod collect;
mod cut_off;
mod decode;
mod demux;
mod feed;
mod index;
mod plan;
mod scan;

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;

use self::collect::Collector;
use self::decode::{Decoder, Settings};
use self::demux::Source;
use self::index::Index;
use crate::error::{Result, failed};
use crate::interrupt::{Check, interruptible};
use crate::runtime::ForkGuard;
use crate::tensor::Tensor;

/// A video that has been indexed. It holds no pipeline.
#[pyclass(frozen, module = "gst_nvcodec._native")]
pub struct Video(Arc<Index>);

impl Video {
    fn open(source: Source, check: Check) -> Result<Self> {
        let index = Arc::new(scan::scan(source, check)?);
        cut_off::without_partial_frame(index, check).map(Self)
    }
}

#[pymethods]
impl Video {
    #[staticmethod]
    fn from_path(py: Python, path: PathBuf, cancel: Option<Py<PyAny>>) -> Result<Self> {
        interruptible(py, cancel.as_ref(), |check| {
            Self::open(Source::Path(path), check)
        })
    }

    #[staticmethod]
    fn from_bytes(py: Python, data: &[u8], cancel: Option<Py<PyAny>>) -> Result<Self> {
        interruptible(py, cancel.as_ref(), |check| {
            Self::open(Source::copy_of(data)?, check)
        })
    }

    /// The width and height of the first frame, turned upright.
    #[getter]
    fn size(&self) -> (u32, u32) {
        let (width, height) = self.0.size;
        match self.0.direction {
            "90r" | "90l" | "ul-lr" | "ur-ll" => (height, width),
            _ => (width, height),
        }
    }

    /// The nanoseconds from the first frame to the start of each, and last to the video's end.
    fn times(&self) -> Vec<u64> {
        self.0.times.clone()
    }

    /// Prepares to decode these frames, which ascend without repeats.
    fn decode(&self, frames: Vec<usize>, settings: Settings) -> Result<Decoding> {
        let collector = Collector::new(&settings)?;
        let decoder = Decoder::new(Arc::clone(&self.0), frames, settings);
        Ok(Decoding(Some(ForkGuard::new((collector, decoder)))))
    }
}

#[pyclass(module = "gst_nvcodec._native")]
pub struct Decoding(Option<ForkGuard<(Collector, Decoder)>>);

#[pymethods]
impl Decoding {
    /// A tensor of the next frames. `places` has the positions in it of each of them. It has no dimension for
    /// those unless it is a `batch`.
    fn read(
        &mut self,
        py: Python,
        places: Vec<Vec<usize>>,
        batch: bool,
        cancel: Option<Py<PyAny>>,
    ) -> Result<Tensor> {
        let open = self.0.as_mut().ok_or_else(|| failed!("it is closed"))?;
        let (collector, decoder) = &mut **open;
        interruptible(py, cancel.as_ref(), |check| {
            collector.collect(&places, batch, || decoder.next_frame(check))
        })
    }

    fn close(&mut self, py: Python) {
        py.detach(|| self.0 = None);
    }
}
