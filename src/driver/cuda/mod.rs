//! The CUDA driver API. Each handle has one owner, which frees it on drop and keeps its context alive.
//!
//! Every method makes its context current for the call and restores the previous one, so callers
//! need [`Context::enter`] only around calls into other libraries.

mod api;
mod buffer;
mod context;
mod copy;
mod device;
mod graphics;
mod module;
mod stream;
mod texture;
mod timing;

pub use api::{Status, check};
pub use buffer::{DeviceBuffer, HostRegistration, PinnedBuffer};
pub use context::Context;
pub use copy::{HostPlane, Plane};
pub use device::{Device, device, devices, driver_version};
pub use graphics::{GlTexture, MappedTextures, gl_context_runs_on};
pub(crate) use module::ptx;
pub use module::{Argument, Function, Launch, Ptx};
pub use stream::{Event, Stream};
pub use texture::{Channel, Texture, TextureFormat};
