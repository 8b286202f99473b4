//! What is known of the backends before one is opened.
//!
//! On a GPU with NVENC, nothing here creates a CUDA context or a session: the element's GPU is not settled until
//! caps arrive, and sessions are scarce.

use std::ops::RangeInclusive;

use super::settings::BackendChoice;
use super::{h264_cuda, software};
use crate::driver::cuda::{Context, Device, Stream, device, devices};
use crate::driver::{gstcuda, nvenc};
use crate::error::{Result, error};
use crate::fallback;

/// Fails if `wanted` can encode no stream on this machine. `device_id` is the GPU, where that is settled.
pub fn check(wanted: BackendChoice, device_id: Option<u32>) -> Result<()> {
    let check = |backend| match backend {
        BackendChoice::Nvenc if wanted == backend => gpus(device_id).and_then(check_nvenc),
        BackendChoice::Nvenc => gpus(device_id).and_then(with_nvenc).map(drop),
        BackendChoice::Cuda => gpus(device_id).and_then(Device::check_any_kernels),
        _ => software::available(),
    };
    fallback::choose(wanted, check).map(drop)
}

/// Whether some GPU can run one of the GPU backends.
pub fn is_on_gpu() -> bool {
    gpus(None).is_ok_and(|gpus| with_nvenc(gpus).is_ok() || Device::check_any_kernels(gpus).is_ok())
}

/// The widths and heights of the GPU backend that will be tried first, if there is one.
pub fn preferred_sizes(
    wanted: BackendChoice,
    device_id: Option<u32>,
) -> Option<[RangeInclusive<u32>; 2]> {
    if wanted == BackendChoice::Software {
        return None;
    }
    let gpus = gpus(device_id).ok()?;
    let nvenc = (wanted != BackendChoice::Cuda).then(|| with_nvenc(gpus).ok());
    Some(
        nvenc
            .flatten()
            .map_or([h264_cuda::SIDES; 2], nvenc::expected_sizes),
    )
}

/// The GPUs on which the element may come to run. Never empty.
fn gpus(device_id: Option<u32>) -> Result<&'static [Device]> {
    gstcuda::available()?;
    device_id.map_or_else(devices, |id| device(id).map(std::slice::from_ref))
}

/// The `cuda-device-id` of each GPU on which NVENC can be expected to open.
pub fn gpus_with_nvenc() -> Vec<u32> {
    let has_nvenc = |gpu: &&'static Device| with_nvenc(std::slice::from_ref(gpu)).is_ok();
    let gpus = devices().unwrap_or_default();
    gpus.iter().filter(has_nvenc).map(|gpu| gpu.id).collect()
}

/// The driver has the last word on a chip that is believed to lack NVENC, where asking takes no session.
fn check_nvenc(gpus: &'static [Device]) -> Result<()> {
    if gpus.iter().any(nvenc::has_engine) {
        return nvenc::available();
    }
    let context = Context::primary(&gpus[0])?;
    nvenc::Session::open(&context, &Stream::new(&context, "NVENC check")?).map(drop)
}

/// The first of `gpus` on which NVENC can be expected to open.
fn with_nvenc(gpus: &'static [Device]) -> Result<&'static Device> {
    let found = gpus.iter().find(|gpu| nvenc::has_engine(gpu));
    let gpu = found.unwrap_or(&gpus[0]);
    expect_engine(gpu)?;
    nvenc::available().map(|()| gpu)
}

/// Fails for a chip that is known to lack NVENC.
pub fn expect_engine(gpu: &Device) -> Result<()> {
    match nvenc::has_engine(gpu) {
        true => Ok(()),
        false => Err(error!(Unavailable, "{} has no NVENC encoder", gpu.name)),
    }
}
