//! Reads device memory through the process's libcuda, be it the real one or the stand-in.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use libloading::Library;

const HOST: u32 = 1;
const DEVICE: u32 = 2;

/// One side of a `CUDA_MEMCPY2D`.
#[derive(Default)]
#[repr(C)]
struct Side {
    x: usize,
    y: usize,
    kind: u32,
    host: usize,
    device: usize,
    array: usize,
    pitch: usize,
}

#[repr(C)]
struct Copy2d {
    source: Side,
    target: Side,
    row_bytes: usize,
    rows: usize,
}

// SAFETY: the caller of NVENC has loaded it already.
static LIBRARY: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());

/// The CUDA status with which libcuda's stand-in wants this call to fail, if any.
pub fn injected(call: &str) -> Option<u32> {
    let name = CString::new(call).unwrap();
    // SAFETY: this is the function's type, and it only reads the string.
    let status = unsafe {
        let step = LIBRARY.get::<unsafe extern "C" fn(*const c_char) -> u32>("test_cuda_step");
        step.ok()?(name.as_ptr())
    };
    (status != 0).then_some(status)
}

/// Calls a function that takes up to three integers or pointers, and tells whether it succeeded.
fn call(name: &str, [first, second, third]: [usize; 3]) -> bool {
    // SAFETY: the C calling conventions let a function ignore arguments that it does not declare,
    // and this module passes each one what it takes.
    unsafe {
        LIBRARY
            .get::<unsafe extern "C" fn(usize, usize, usize) -> u32>(name)
            .unwrap()(first, second, third)
            == 0
    }
}

/// Runs `work` with the context current, unless it is no context.
fn within<T>(context: usize, work: impl FnOnce() -> Option<T>) -> Option<T> {
    call("cuCtxPushCurrent_v2", [context, 0, 0]).then_some(())?;
    let result = work();
    let mut popped = 0usize;
    call("cuCtxPopCurrent_v2", [&raw mut popped as usize, 0, 0]);
    result
}

/// The ordinal of the context's GPU.
pub fn device(context: usize) -> Option<i32> {
    let mut device = 0;
    within(context, || {
        call("cuCtxGetDevice", [&raw mut device as usize, 0, 0]).then_some(device)
    })
}

/// How many bytes of its allocation lie at and after a device address.
pub fn bytes_from(context: usize, address: usize) -> Option<usize> {
    let (mut start, mut bytes) = (0usize, 0usize);
    let arguments = [&raw mut start as usize, &raw mut bytes as usize, address];
    within(context, || {
        call("cuMemGetAddressRange_v2", arguments).then(|| start + bytes - address)
    })
}

/// Packed rows, read in the order of `stream`.
pub fn read(
    context: usize,
    stream: usize,
    address: usize,
    pitch: usize,
    size: (usize, usize),
) -> Option<Vec<u8>> {
    let (row_bytes, rows) = size;
    let mut pixels = vec![0; row_bytes * rows];
    let copy = Copy2d {
        source: Side {
            kind: DEVICE,
            device: address,
            pitch,
            ..Side::default()
        },
        target: Side {
            kind: HOST,
            host: pixels.as_mut_ptr() as usize,
            pitch: row_bytes,
            ..Side::default()
        },
        row_bytes,
        rows,
    };
    within(context, || {
        let queued = call("cuMemcpy2DAsync_v2", [&raw const copy as usize, stream, 0]);
        (queued && call("cuStreamSynchronize", [stream, 0, 0])).then_some(pixels)
    })
}
