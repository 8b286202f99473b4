//! A stand-in for `libnvidia-encode.so.1`, for tests on machines without NVENC.
//!
//! - Each call is checked against `nvEncodeAPI.h` and the programming guide. A breach aborts the process.
//! - It takes the struct versions of API 12.0, which upstream's plugin uses, and of 12.1.
//! - Pixels are read through whichever `libcuda.so.1` is loaded, as late as the API allows: when the
//!   bitstream is locked. An input that is recycled too early therefore gives a wrong picture.
//! - libx264 codes them, with the picture types and quantisers that the stand-in chooses.
//! - Each GPU has the capabilities of a real card.
//! - `control` lets a test change the GPU's abilities, make calls fail and read a log.

// The exports carry the driver's names, and NVIDIA's header states their pointer rules.
#![allow(non_snake_case, clippy::missing_safety_doc)]

/// Aborts unless the caller kept a rule of the API.
macro_rules! require {
    ($kept:expr, $($message:tt)+) => {{
        let kept: bool = $kept;
        if !kept {
            $crate::control::violation(format_args!($($message)+))
        }
    }};
}

/// Reads a four-byte field as a number, since it may be an enum that Rust would not accept.
macro_rules! word {
    ($record:expr, $($name:ident).+) => {
        (&raw const (*$record).$($name).+).cast::<u32>().read()
    };
}

/// Checks a struct's version, and that the named reserved fields are zero.
macro_rules! check {
    ($record:expr, $versions:expr $(, $reserved:ident)*) => {{
        let name = std::any::type_name_of_val(&$record);
        require!(!$record.is_null(), "{name} is null");
        $crate::config::check_version(name, (*$record).version, &$versions);
        $(require!(
            $crate::config::is_zero(&raw const (*$record).$reserved),
            "{} of {name} is not zero",
            stringify!($reserved)
        );)*
    }};
}

mod card;
mod coder;
mod config;
mod control;
mod cuda;
mod entry;
mod queries;
mod resources;
mod session;
mod x264;

type Status = u32;
type Handle = usize;

const SUCCESS: Status = 0;
const UNSUPPORTED_DEVICE: Status = 2;
const INVALID_PARAM: Status = 8;
const INVALID_VERSION: Status = 15;
const NEED_MORE_INPUT: Status = 17;
const INCOMPATIBLE_CLIENT_KEY: Status = 21;
