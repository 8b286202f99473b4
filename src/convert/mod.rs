//! Cropping, scaling, rotating and converting the format of a frame, in a CUDA kernel or on the CPU.

mod axis;
mod backend;
pub mod cpu;
pub mod cuda;
mod framing;
#[cfg(feature = "_command")]
pub mod tensor;

pub use backend::{Backend, Conversion, ConvertStream};
pub use framing::{Framing, Orientation, Rect};
