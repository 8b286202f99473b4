//! System memory: mapping it, page-locking it, and staging what cannot be locked.

pub mod budget;
mod cgroup;
mod copy_threads;
pub mod frame;
pub mod registration;
pub mod staging;
pub mod streaming_copy;
