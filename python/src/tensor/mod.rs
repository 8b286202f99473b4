//! Tensors: those that we give out, those that we take, and DLPack between them and Python.

mod dlpack;
mod export;
mod foreign;
mod recycle;
mod storage;

pub use export::Tensor;
pub use foreign::ForeignTensor;
pub use storage::Storage;
