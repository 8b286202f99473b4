//! What the cases of several areas share.

pub mod contexts;
pub mod driver;
pub mod files;
pub mod hugin;
pub mod nvdec;
pub mod pipeline;
pub mod samples;
pub mod seeds;

pub use contexts::primary_context;
pub use files::{browser, data, ffmpeg, gst_nvcodec, scratch, tool};
pub use pipeline::{
    CUDA, GL, Outcome, active_backend, launch, need_elements, offer_pool, run, run_pipeline, soon,
};
pub use samples::{bytes_of, component_rows, psnr};
pub use seeds::seeds;

pub use crate::harness::{Level, level, skip};
