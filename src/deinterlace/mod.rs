//! Makes a progressive frame from one field of an interlaced frame, in a CUDA kernel or on the CPU.
//!
//! A [`Window`] names the field, and the frames before and after its own. Either neighbour may be missing,
//! so a caller that cannot wait gives only the previous one. The result has the format and size of the
//! input, which may be any of [`FORMATS`](crate::memory::FORMATS). Both backends give the same bytes.
//!
//! ```ignore
//! let Some(first) = Field::first_in(&buffer, &info) else { return };  // The frame is progressive.
//! let window = Window { previous, current, next: None, first, field: first };
//!
//! // On the CPU, with mapped frames:
//! cpu::deinterlace(&window, &mut target)?;
//!
//! // With CUDA, on frames that are ready in the order of `stream`:
//! let kernel = cuda::Deinterlacer::new(stream.context())?;
//! let target = importer.scratch_frame(&info)?;
//! let progressive = kernel.deinterlace(window, target, &stream, &metrics, number)?.into_frame()?;
//! ```
//!
//! Without a next frame the first field gives the better picture, because the fields on both sides of it
//! are known. With no neighbour at all, only the chosen field is read. `interpolate.rs` has the arithmetic.

pub mod cpu;
pub mod cuda;
mod interpolate;
mod window;

pub use window::{Field, Window};
