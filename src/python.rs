//! The items that the Python package in `python/` imports, beside those of [`crate::command`].

pub use crate::codec::syntax::{
    Access, Codec, Cut, Damage, Dependence, Framer, LeadingPicture, NalCodec, NoPicture, Reader,
    Structure,
};
pub use crate::convert::tensor::{Element, TensorImage};
pub use crate::driver::cuda::{Event, HostPlane, Plane};
pub use crate::driver::gstcuda::{Access as MemoryAccess, CudaMemory, Gpu};
