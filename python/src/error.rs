//! Failures, as Python exceptions.

use gstnvcodec::command::error::{Error as PluginError, Kind};
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;

pyo3::create_exception!(
    gst_nvcodec._native,
    NativeError,
    PyException,
    "The cause of a `VideoError`, which adds the file's name."
);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    /// A cause and its remedy. Any thread may make and drop this without the GIL.
    Failed(String),
    Python(PyErr),
}

/// Builds an [`Error::Failed`] as `format!` builds a string.
macro_rules! failed {
    ($($format:tt)+) => {
        $crate::error::Error::Failed(format!($($format)+))
    };
}
pub(crate) use failed;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed(cause) => NativeError::new_err(cause),
            Error::Python(error) => error,
        }
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<PluginError> for Error {
    fn from(error: PluginError) -> Self {
        match error.kind() {
            Kind::OutOfMemory => PyMemoryError::new_err(error.to_string()).into(),
            _ => failed!("{error}"),
        }
    }
}

macro_rules! from_message {
    ($($cause:ty),+) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                failed!("{cause}")
            }
        }
    )+};
}
from_message!(
    std::io::Error,
    gst::glib::Error,
    gst::glib::BoolError,
    gst::FlowError
);
