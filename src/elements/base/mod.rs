//! What the elements share: base classes, the output queue, properties and registration.

mod backend;
pub mod filter;
mod flow;
pub mod output_queue;
pub mod per_gpu;
pub mod properties;
mod registration;
pub mod segment_done;
pub mod signed_time;

pub use backend::{FallbackWarning, KernelBackend, check_kernels, has_gpu};
pub use flow::{check_last_frames, count_qos_drop, is_flushing, post_refusal};
pub(crate) use registration::element_metadata;
pub use registration::{
    AUTHOR, always_pads, codec_rank, name_after_factory, register, register_alias, upstream_factory,
};
