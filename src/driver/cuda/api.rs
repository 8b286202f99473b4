//! The function table of `libcuda.so.1`, and its status codes.
//!
//! Results and enums are plain integers: a newer driver may return a value that cudarc's enums lack.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{
    CUDA_MEMCPY2D, CUDA_RESOURCE_DESC, CUDA_TEXTURE_DESC, CUarray, CUcontext, CUdevice,
    CUdeviceptr, CUevent, CUfunction, CUgraphicsResource, CUmodule, CUstream, CUtexObject,
};
use once_cell::sync::Lazy;

use crate::driver::library;
use crate::driver::library::function_table;
use crate::error::{Error, Kind, Result, error};

/// A `CUresult`.
pub type Status = u32;

const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;
pub(super) const NOT_READY: Status = 600;
const DRIVER_MISMATCH: Status = 803;

function_table! {
    pub(super) struct Api {
        fn cuInit(c_uint) -> Status;
        fn cuDriverGetVersion(*mut c_int) -> Status;
        fn cuGetErrorName(Status, *mut *const c_char) -> Status;
        fn cuDeviceGetCount(*mut c_int) -> Status;
        fn cuDeviceGet(*mut CUdevice, c_int) -> Status;
        fn cuDeviceGetName(*mut c_char, c_int, CUdevice) -> Status;
        fn cuDeviceGetAttribute(*mut c_int, c_uint, CUdevice) -> Status;
        fn cuDeviceTotalMem_v2(*mut usize, CUdevice) -> Status;
        fn cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice) -> Status;
        fn cuDevicePrimaryCtxRelease_v2(CUdevice) -> Status;
        fn cuCtxPushCurrent_v2(CUcontext) -> Status;
        fn cuCtxPopCurrent_v2(*mut CUcontext) -> Status;
        fn cuCtxGetDevice(*mut CUdevice) -> Status;
        fn cuCtxSynchronize() -> Status;
        fn cuMemGetInfo_v2(*mut usize, *mut usize) -> Status;
        fn cuMemAlloc_v2(*mut CUdeviceptr, usize) -> Status;
        fn cuMemFree_v2(CUdeviceptr) -> Status;
        fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint) -> Status;
        fn cuMemFreeHost(*mut c_void) -> Status;
        fn cuMemHostRegister_v2(*mut c_void, usize, c_uint) -> Status;
        fn cuMemHostUnregister(*mut c_void) -> Status;
        fn cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint) -> Status;
        fn cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream) -> Status;
        fn cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream) -> Status;
        fn cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream) -> Status;
        fn cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream) -> Status;
        fn cuMemcpy2DAsync_v2(*const CUDA_MEMCPY2D, CUstream) -> Status;
        fn cuStreamCreate(*mut CUstream, c_uint) -> Status;
        fn cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int) -> Status;
        fn cuStreamDestroy_v2(CUstream) -> Status;
        fn cuStreamQuery(CUstream) -> Status;
        fn cuStreamSynchronize(CUstream) -> Status;
        fn cuStreamWaitEvent(CUstream, CUevent, c_uint) -> Status;
        fn cuEventCreate(*mut CUevent, c_uint) -> Status;
        fn cuEventDestroy_v2(CUevent) -> Status;
        fn cuEventRecord(CUevent, CUstream) -> Status;
        fn cuEventQuery(CUevent) -> Status;
        fn cuEventSynchronize(CUevent) -> Status;
        fn cuEventElapsedTime(*mut f32, CUevent, CUevent) -> Status;
        fn cuModuleLoadData(*mut CUmodule, *const c_void) -> Status;
        fn cuModuleUnload(CUmodule) -> Status;
        fn cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char) -> Status;
        fn cuLaunchKernel(
            CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint,
            CUstream, *mut *mut c_void, *mut *mut c_void,
        ) -> Status;
        fn cuTexObjectCreate(
            *mut CUtexObject, *const CUDA_RESOURCE_DESC, *const CUDA_TEXTURE_DESC, *const c_void,
        ) -> Status;
        fn cuTexObjectDestroy(CUtexObject) -> Status;
        fn cuGLGetDevices_v2(*mut c_uint, *mut CUdevice, c_uint, c_uint) -> Status;
        fn cuGraphicsGLRegisterImage(*mut CUgraphicsResource, c_uint, c_uint, c_uint) -> Status;
        fn cuGraphicsUnregisterResource(CUgraphicsResource) -> Status;
        fn cuGraphicsMapResources(c_uint, *mut CUgraphicsResource, CUstream) -> Status;
        fn cuGraphicsUnmapResources(c_uint, *mut CUgraphicsResource, CUstream) -> Status;
        fn cuGraphicsSubResourceGetMappedArray(*mut CUarray, CUgraphicsResource, c_uint, c_uint) -> Status;
    }
}

// The library is opened by its soname, as libgstcuda does. The unversioned name that cudarc tries first can be
// the toolkit's link stub.
static API: Lazy<Result<Api>> = Lazy::new(|| {
    let library = library::open(library::CUDA)?;
    Api::load(library).map_err(|symbol| {
        error!(
            Unavailable,
            "libcuda.so.1 lacks {symbol}. Install NVIDIA driver 470 or newer"
        )
    })
});

static INITIALISED: Lazy<Result<&'static Api>> = Lazy::new(|| {
    let api = API.as_ref().map_err(Error::clone)?;
    // SAFETY: takes no pointers, and 0 is the only valid flag.
    let status = unsafe { (api.cuInit)(0) };
    let remedy = match status {
        0 => return Ok(api),
        NO_DEVICE => "No GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES",
        DRIVER_MISMATCH => "The driver's library and kernel module differ in version: reboot",
        _ => "Check that nvidia-smi works for this user",
    };
    Err(error!(
        Unavailable,
        "cuInit failed with {}. {remedy}",
        describe(status)
    ))
});

/// The initialised driver.
pub(super) fn api() -> Result<&'static Api> {
    INITIALISED.clone()
}

fn describe(status: Status) -> String {
    let mut name = std::ptr::null();
    if let Ok(api) = API.as_ref() {
        // SAFETY: `name` is a valid place for the result.
        unsafe { (api.cuGetErrorName)(status, &mut name) };
    }
    if name.is_null() {
        return format!("unknown status {status}");
    }
    // SAFETY: the driver returned a static, terminated string.
    let name = unsafe { CStr::from_ptr(name) };
    format!("{} ({status})", name.to_string_lossy())
}

/// Turns the status of a CUDA or CUVID call into an error that names the call.
pub fn check(call: &str, status: Status) -> Result<()> {
    let kind = match status {
        0 => return Ok(()),
        OUT_OF_MEMORY => Kind::OutOfMemory,
        _ => Kind::Device,
    };
    let cause = format_args!("{call} failed with {}", describe(status));
    Err(crate::driver::failure(kind, cause))
}

/// Calls a driver function and checks its status. Expands to an unsafe call.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::cuda::api::api().and_then(|api| {
            $crate::driver::cuda::check(stringify!($name), (api.$name)($($argument),*))
        })
    };
}
pub(super) use call;
