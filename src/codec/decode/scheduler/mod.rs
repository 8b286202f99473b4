//! Decodes one stream on several NVDEC engines, a few GOPs to each, and puts the pictures back in order.

mod budget;
mod gop;
mod meter;
mod threads;

pub use budget::{Budget, Claim};
pub use threads::{Canceller, Costs, DecodeThreads, DecoderFactory, Downstream, Hints, Parallel};
