//! A stand-in for `libnvcuvid.so.1`, over the stand-in for libcuda.
//!
//! It follows H.264 streams whose B-frames are not references, and decodes nothing: each picture
//! is a [`pattern`] that depends on its last slice. A breach of the API's contract aborts.

// The functions carry the driver's names, and NVIDIA's headers state their pointer rules.
#![allow(non_snake_case, clippy::missing_safety_doc)]

/// Returns a status that is not success.
macro_rules! check {
    ($status:expr) => {
        match $status {
            0 => {}
            failure => return failure,
        }
    };
}

mod parser;
mod session;

/// Set this variable to a number, and opening more sessions than that runs out of memory.
pub const MAX_SESSIONS: &str = "TEST_NVDEC_MAX_SESSIONS";

/// The seed of the picture whose access unit, in any framing, ends with these bytes.
pub fn seed(access_unit: &[u8]) -> u8 {
    let tail = access_unit.iter().rev().take(6);
    tail.fold(0, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte))
}

/// The byte at a column and row of an NV12 plane of the coded picture.
pub fn pattern(seed: u8, plane: usize, column: usize, row: usize) -> u8 {
    seed.wrapping_add((101 * plane + column + 3 * row) as u8)
}

/// Upstream's plugin loads the library only if these exist. It does not call them to register.
macro_rules! never_called {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() {
            panic!("the stand-in does not offer {}", stringify!($name));
        }
    )*};
}

never_called!(cuvidCtxLock cuvidCtxLockCreate cuvidCtxLockDestroy cuvidCtxUnlock);
