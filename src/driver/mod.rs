//! Safe owners of the handles of NVIDIA libraries and of libgstcuda, all opened at run time.

pub mod cuda;
pub mod gstcuda;
pub mod library;
pub mod meta;
pub mod nvdec;
pub mod nvenc;
pub mod plugin;

use crate::error::{Error, Kind};

/// The error of a failed call, with the remedy for its kind.
fn failure(kind: Kind, cause: impl std::fmt::Display) -> Error {
    let remedy = match kind {
        Kind::OutOfMemory => {
            "Free GPU memory (nvidia-smi shows who holds it), or use fewer or smaller streams"
        }
        Kind::Unsupported => "Change the properties or the frame size, or choose another backend",
        _ => {
            "Restart the process; if it happens again, run gst-nvcodec doctor and look for Xid lines in dmesg"
        }
    };
    Error::new(kind, format!("{cause}. {remedy}"))
}
