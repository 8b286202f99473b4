//! `gst_nvcodec._native`: pipelines of the plugin's elements, with tensors at one end.
//!
//! The Python files in `gst_nvcodec/` check arguments and make the public interface of this. Every call that
//! waits releases the GIL, and no GStreamer thread ever takes it.

mod error;
mod interrupt;
mod pipeline;
mod read;
mod runtime;
mod tensor;
mod write;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        error::NativeError,
        read::{Decoding, Video},
        runtime::{count_gpus, initialise, take_warnings},
        tensor::Tensor,
        write::{Encoding, Output},
    };
}
