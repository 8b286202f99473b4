//! The path that an MP4 file is written to.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use gstnvcodec::command::output_file::{OutputFile, start_of};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::{Result, failed};

/// A file that is there stays as it is until the new one is complete, and must be an MP4 file.
#[pyclass(frozen, module = "gst_nvcodec._native")]
pub struct Output(Mutex<OutputFile>);

#[pymethods]
impl Output {
    /// Fails now if the path cannot be written.
    #[new]
    fn new(py: Python, path: PathBuf) -> Result<Self> {
        let is_mp4 = |file: &File| start_of(file).get(4..8) == Some(b"ftyp");
        let output = py.detach(|| OutputFile::new(&path, "an MP4 file", is_mp4))?;
        Ok(Self(Mutex::new(output)))
    }
}

impl Output {
    pub fn replace_with(
        &self,
        mut next: impl FnMut() -> Result<Option<gst::Buffer>>,
    ) -> Result<()> {
        let failed = |cause| failed!("{cause}. Check the free space of its disk");
        let output = self.0.lock();
        let draft = output.draft()?;
        let mut file = BufWriter::new(File::create(draft.path())?);
        while let Some(buffer) = next()? {
            file.write_all(&buffer.map_readable()?).map_err(failed)?;
        }
        file.flush().map_err(failed)?;
        Ok(draft.commit()?)
    }
}
