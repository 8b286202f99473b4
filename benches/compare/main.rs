//! Runs our elements and upstream's side by side: `cargo bench --bench compare -- [FILTER...]`.

mod calibrate;
mod convert;
mod decode;
mod deinterlace;
mod encode;
pub mod harness;
mod kinds;
mod stitch;
mod transfer;

mod tracing;

fn main() -> std::process::ExitCode {
    harness::main()
}
