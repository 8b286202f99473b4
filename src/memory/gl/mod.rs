//! GL memory: copies between textures and CUDA memory.

pub mod copy_queue;
pub mod lazy;
