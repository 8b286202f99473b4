//! GStreamer's libgstcuda: the context object, memory and pool that upstream's elements and
//! applications recognise. Only calls that are the same from 1.22 to 1.28 are required.

mod api;
mod gpu;
mod memory;
mod stream;
mod wrapped;

pub use gpu::{CONTEXT_TYPE, Gpu};
pub use memory::{Access, CUDA_MEMORY_TYPE, CudaMemory, PendingWork};
pub use stream::PoolStream;
pub use wrapped::can_wrap;

/// Whether there are a GPU and a libgstcuda to go with it. Creates no context.
pub fn available() -> crate::error::Result<()> {
    api::api().map(drop)
}
