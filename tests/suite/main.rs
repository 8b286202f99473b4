//! The integration tests. `docs/testing.md` describes their three levels.

pub mod harness;
pub mod support;

mod applications;
mod build_script;
mod calibration;
mod comparison;
mod container;
mod convert;
mod cuda_encoder;
mod decoder;
mod deinterlace;
mod encoder;
mod end_of_stream;
mod examples;
mod fallback;
mod faults;
mod install;
mod logging;
mod manual;
mod memory;
mod negotiation;
mod output_files;
mod panorama;
mod parsers;
mod picture;
mod plugin;
mod profiling;
mod properties;
mod random;
mod recording;
mod reference;
mod segment_loop;
mod setup;
mod soak;
mod spherical;
mod stand_in;
mod stitcher;

fn main() -> std::process::ExitCode {
    harness::main()
}
