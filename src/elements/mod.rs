//! The GStreamer classes: properties, pads, negotiation and events.
#![deny(unsafe_code)]

pub mod base;
pub mod convert;
pub mod decoder;
pub mod deinterlace;
pub mod encoder;
pub mod recording;
pub mod spherical;
pub mod stitcher;
pub mod tracer;
pub mod transfer;
