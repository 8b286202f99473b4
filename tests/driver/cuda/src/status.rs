//! The driver's result codes, and the difference between a refusal and a caller's mistake.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

pub type Status = u32;

macro_rules! statuses {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: Status = $code;)*
        const NAMES: &[(Status, &str)] =
            &[(SUCCESS, "CUDA_SUCCESS\0"), $(($name, concat!("CUDA_ERROR_", stringify!($name), "\0")),)*];
    };
}

pub const SUCCESS: Status = 0;
statuses! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    HOST_MEMORY_ALREADY_REGISTERED = 712,
    HOST_MEMORY_NOT_REGISTERED = 713,
    LAUNCH_FAILED = 719,
    NOT_SUPPORTED = 801,
    UNKNOWN = 999,
}

pub enum Failure {
    /// An answer that a correct caller can get, such as "not ready".
    Refusal(Status),
    /// The caller broke the contract.
    Violation(Status, String),
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Returns a violation unless the condition holds.
macro_rules! require {
    ($condition:expr, $status:ident, $($why:tt)+) => {
        if !$condition {
            return Err($crate::status::violation!($status, $($why)+));
        }
    };
}

macro_rules! violation {
    ($status:ident, $($why:tt)+) => {
        $crate::status::Failure::Violation($crate::status::$status, format!($($why)+))
    };
}

pub(crate) use require;
pub(crate) use violation;

/// A pointer through which a call gives its result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn give<T>(out: Out<T>, value: T) -> Result {
    out.ok_or(violation!(INVALID_VALUE, "the result pointer is null"))?
        .write(value);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorName(status: Status, out: Out<*const c_char>) -> Status {
    let row = NAMES.iter().find(|(code, _)| *code == status);
    let name = row.and_then(|(_, name)| CStr::from_bytes_with_nul(name.as_bytes()).ok());
    match (give(out, name.map_or(std::ptr::null(), CStr::as_ptr)), name) {
        (Ok(()), Some(_)) => SUCCESS,
        _ => INVALID_VALUE,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorString(status: Status, out: Out<*const c_char>) -> Status {
    cuGetErrorName(status, out)
}
