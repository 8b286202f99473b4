//! Context sharing, pools, and every move of a frame between system, GL and CUDA memory.
//!
//! An element holds one [`Contexts`], an [`Importer`] for each sink pad and an [`Exporter`] for its
//! source pad. A backend on the GPU then works like this:
//!
//! ```ignore
//! let input = importer.to_device(&buffer, &info, &stream, number)?;
//! let buffer = exporter.acquire()?;
//! let output = exporter.target(&buffer, &stream)?;
//! // Queue kernels on `stream` that read `input` and write `output`.
//! let mut pending = exporter.finish(output, buffer, &stream, number)?;
//! pending.hold(input);
//! let buffer = pending.wait()?; // Later, or on another thread, to keep frames in flight.
//! ```

mod attachments;
mod caps;
mod contexts;
mod copy_engine;
mod deferred_release;
mod device_frame;
mod downstream;
mod element_handle;
mod exporter;
mod frame_work;
mod gl;
mod host;
mod importer;
mod layout;
mod negotiation;
mod owned_planes;
mod pending;
mod pool;
mod queued_kernel;

pub use caps::{FORMATS, MemoryKind, template_caps, with_kinds};
pub use contexts::Contexts;
pub use device_frame::DeviceFrame;
pub use downstream::{awaits_link, has_tee_downstream, is_unlisted_downstream};
pub use exporter::Exporter;
pub use frame_work::FrameWork;
pub use importer::{Importer, Incoming};
pub use layout::{plane_size, planes_of, shape, shape_mismatch};
pub use negotiation::OutputChoice;
pub use owned_planes::{OwnedPlanes, Owner};
pub use pending::Pending;
pub use pool::wrapped::{SurfaceWrapper, WrappedSurfaces};
pub use queued_kernel::QueuedKernel;

pub use crate::driver::gstcuda::Gpu;

static CAT: once_cell::sync::Lazy<gst::DebugCategory> = once_cell::sync::Lazy::new(|| {
    gst::DebugCategory::new(
        "rsnvmemory",
        gst::DebugColorFlags::empty(),
        Some("Moving frames to and from the GPU"),
    )
});
