//! The structures of `dlpack.h`, version 1, and the capsules that carry them.
//!
//! Enums are plain integers, because a producer may use values that are newer than this file.

use std::ffi::{CStr, c_void};

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
/// Pinned host memory.
pub const CUDA_HOST: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;

pub const INT: u8 = 0;
pub const UINT: u8 = 1;
pub const FLOAT: u8 = 2;
pub const BFLOAT: u8 = 4;

pub const VERSION: (u32, u32) = (1, 0);
const FLAG_IS_COPIED: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DlTensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *const i64,
    /// In elements. Null means row-major without gaps.
    pub strides: *const i64,
    pub byte_offset: u64,
}

pub type Deleter<T> = Option<unsafe extern "C" fn(*mut T)>;

/// `DLManagedTensor`, from before DLPack had versions.
#[repr(C)]
pub struct Legacy {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: Deleter<Self>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<Self>,
    flags: u64,
    tensor: DlTensor,
}

/// What the two have in common.
pub trait Managed: Sized {
    /// The name of a capsule that holds one.
    const CAPSULE: &CStr;

    fn new(tensor: DlTensor, is_copy: bool, deleter: Deleter<Self>) -> Self;

    /// None if its layout is that of an unknown version.
    fn tensor(&self) -> Option<DlTensor>;
}

impl Managed for Legacy {
    const CAPSULE: &CStr = c"dltensor";

    fn new(tensor: DlTensor, _is_copy: bool, deleter: Deleter<Self>) -> Self {
        Self {
            tensor,
            context: std::ptr::null_mut(),
            deleter,
        }
    }

    fn tensor(&self) -> Option<DlTensor> {
        Some(self.tensor)
    }
}

impl Managed for Versioned {
    const CAPSULE: &CStr = c"dltensor_versioned";

    fn new(tensor: DlTensor, is_copy: bool, deleter: Deleter<Self>) -> Self {
        Self {
            version: VERSION.into(),
            context: std::ptr::null_mut(),
            deleter,
            flags: if is_copy { FLAG_IS_COPIED } else { 0 },
            tensor,
        }
    }

    fn tensor(&self) -> Option<DlTensor> {
        (self.version[0] == VERSION.0).then_some(self.tensor)
    }
}

/// The strides of a row-major tensor without gaps.
pub fn dense_strides(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len())
        .map(|after| shape[after..].iter().product())
        .collect()
}
