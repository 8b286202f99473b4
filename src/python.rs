//! The items that the Python package in `python/` imports, beside those of [`crate::command`].

pub use crate::codec::syntax::nal::split_byte_stream;
pub use crate::codec::syntax::{
    Access, Codec, Cut, Damage, Dependence, Framer, LeadingPicture, NalCodec, NoPicture, Reader,
    Structure, is_slice_of,
};
pub use crate::convert::tensor::{Element, TensorImage};
pub use crate::driver::cuda::{Event, HostPlane, Plane};
pub use crate::driver::gstcuda::{Access as MemoryAccess, CudaMemory, Gpu};
