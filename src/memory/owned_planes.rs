//! A picture in device memory that is not a `GstMemory`, such as an NVDEC surface.

use std::any::Any;
use std::sync::Arc;

use crate::driver::cuda::Plane;

/// Keeps some memory valid for as long as a clone of it lives.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// Planes together with the owner of their memory. A copy from them holds the owner until it ends.
///
/// A [`Plane`] alone is only an address, so safe code cannot make a source of it:
///
/// ```compile_fail,E0133
/// # use gstnvcodec::testing::{driver::cuda::Plane, memory::OwnedPlanes};
/// OwnedPlanes::new(vec![Plane::default()], std::sync::Arc::new(()));
/// ```
pub struct OwnedPlanes {
    planes: Vec<Plane>,
    owner: Owner,
}

impl OwnedPlanes {
    /// # Safety
    /// The planes must lie in device memory that stays allocated for as long as `owner` lives.
    pub unsafe fn new(planes: Vec<Plane>, owner: Owner) -> Self {
        Self { planes, owner }
    }

    pub(super) fn into_parts(self) -> (Vec<Plane>, Owner) {
        (self.planes, self.owner)
    }
}
