//! A stand-in for `libnvcuvid.so.1`, over the stand-in for libcuda.
//!
//! It follows H.264 streams whose B-frames are not references, and on request such H.265 streams and
//! VP9, in 8 bits. It decodes nothing: each picture is one that a test has stored in [`PICTURES`], or
//! else a [`pattern`] that depends on its last slice. A breach of the API's contract aborts.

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
pub mod vp9;

/// Set this variable to a number, and opening more sessions than that runs out of memory.
pub const MAX_SESSIONS: &str = "TEST_NVDEC_MAX_SESSIONS";

/// What each GPU decodes, with commas between: `h264` (the default), `all` for H.265 and VP9 too, `none` as on
/// a GeForce MX, or `refusing` as in a container in which the driver answers `CUDA_ERROR_NO_DEVICE`.
pub const GPUS: &str = "TEST_NVDEC_GPUS";

/// Set this variable to a folder of decoded pictures, each in a file with its [`picture_name`]. A file
/// holds NV12 of the coded size, without padding.
pub const PICTURES: &str = "TEST_NVDEC_PICTURES";

/// Set this variable to a number, and the picture with that place in a session's decoding order, from 0,
/// has the status "error concealed".
pub const DAMAGED: &str = "TEST_NVDEC_DAMAGED";

/// A picture whose access unit ends with these bytes has the status "error concealed", and leaves its surface
/// as it was. So does a leading picture of the key frame at which a parser began.
pub const DAMAGE_MARK: &[u8] = b"damaged";

/// Set this variable to a number, and a parser skips the packet with that place without a word.
pub const SKIPPED: &str = "TEST_NVDEC_SKIPPED";

/// Counts one more, and says whether it is the one that `variable` names.
fn is_chosen(variable: &str, count: &mut usize) -> bool {
    *count += 1;
    std::env::var(variable).is_ok_and(|text| text.parse() == Ok(*count - 1))
}

/// Names the picture whose access unit, in any framing, ends with these bytes.
pub fn picture_name(access_unit: &[u8]) -> String {
    let tail = access_unit.iter().rev().take(16);
    tail.map(|byte| format!("{byte:02x}")).collect()
}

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
