//! Lets Ctrl-C, or another thread, end a call that has released the GIL.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::Result;

/// Taking the GIL may take milliseconds, so it is not done for each frame.
const INTERVAL: Duration = Duration::from_millis(100);

/// Loops call this often, and end with its error.
pub type Check<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Runs `work` without the GIL. Its check runs Python's signal handlers, and then `cancel`, which may raise.
pub fn interruptible<T: Send>(
    py: Python,
    cancel: Option<&Py<PyAny>>,
    work: impl FnOnce(Check) -> Result<T> + Send,
) -> Result<T> {
    py.detach(|| {
        let mut checked = Instant::now();
        work(&mut || {
            if checked.elapsed() >= INTERVAL {
                // A daemon thread may still be here while Python ends.
                Python::try_attach(|py| {
                    py.check_signals()?;
                    cancel.map(|cancel| cancel.call0(py)).transpose().map(drop)
                })
                .transpose()?;
                checked = Instant::now();
            }
            Ok(())
        })
    })
}
