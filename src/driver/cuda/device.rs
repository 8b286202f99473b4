//! The GPUs of this machine. Listing them creates no context.

use std::ffi::CStr;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};
use once_cell::sync::Lazy;

use super::api::call;
use crate::error::{Error, Kind, Result, error};

/// One GPU and the attributes that the plugin depends on.
#[derive(Debug)]
pub struct Device {
    /// The value of `cuda-device-id` that names it.
    pub id: u32,
    pub name: String,
    /// Major and minor compute capability.
    pub capability: (u32, u32),
    pub memory_bytes: usize,
    /// Shares its memory with the CPU, as a Jetson does.
    pub integrated: bool,
    /// Bytes that a texture's address must be a multiple of.
    pub texture_alignment: usize,
    /// Bytes that a texture's pitch must be a multiple of.
    pub texture_pitch_alignment: usize,
    /// The most texels across and down.
    pub largest_texture: [usize; 2],
    pub(in crate::driver) raw: CUdevice,
}

/// The oldest compute capability that loads our PTX: Maxwell.
const MIN_COMPUTE_CAPABILITY: (u32, u32) = (5, 0);

impl Device {
    /// Fails, with the reason, unless one of `gpus` can run our kernels.
    pub fn check_any_kernels(gpus: &[Self]) -> Result<()> {
        let checks = gpus.iter().map(Self::check_kernels);
        checks.reduce(Result::or).unwrap_or(Ok(()))
    }

    /// Fails if the GPU is too old for our kernels. It can still copy and decode.
    pub fn check_kernels(&self) -> Result<()> {
        let ((major, minor), (least, _)) = (self.capability, MIN_COMPUTE_CAPABILITY);
        if self.capability < MIN_COMPUTE_CAPABILITY {
            return Err(error!(
                Unavailable,
                "the {} has compute capability {major}.{minor}, and the kernels need {least}.0. Use a newer GPU",
                self.name
            ));
        }
        Ok(())
    }

    fn query(id: u32) -> Result<Self> {
        let (mut raw, mut memory_bytes, mut name) = (0, 0, [0u8; 256]);
        // SAFETY: each pointer is a valid place for its result, and the name's length is stated.
        unsafe {
            call!(cuDeviceGet(&mut raw, id as i32))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, raw))?;
            call!(cuDeviceGetName(
                name.as_mut_ptr().cast(),
                name.len() as i32 - 1,
                raw
            ))?;
        }
        let get = |attribute: Attribute| {
            let mut value = 0;
            // SAFETY: `value` is a valid place for the result.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute as u32, raw)) }
                .map(|()| value as u32)
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Self {
            id,
            name: name.to_string_lossy().into_owned(),
            capability: (
                get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            memory_bytes,
            integrated: get(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
            texture_alignment: get(Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)? as usize,
            texture_pitch_alignment: get(Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)?
                as usize,
            largest_texture: [
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH)? as usize,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT)? as usize,
            ],
            raw,
        })
    }
}

static DEVICES: Lazy<Result<Vec<Device>>> = Lazy::new(|| {
    let mut count = 0;
    // SAFETY: `count` is a valid place for the result.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    if count <= 0 {
        return Err(error!(
            Unavailable,
            "the NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        ));
    }
    (0..count as u32).map(Device::query).collect()
});

/// Every GPU, at least one. The error, of kind `Unavailable`, says why there is none.
pub fn devices() -> Result<&'static [Device]> {
    DEVICES
        .as_deref()
        .map_err(|error| Error::new(Kind::Unavailable, error.to_string()))
}

/// The GPU with this `cuda-device-id`. The error names those that exist.
pub fn device(id: u32) -> Result<&'static Device> {
    let all = devices()?;
    all.get(id as usize).ok_or_else(|| {
        let names: Vec<_> = all
            .iter()
            .map(|gpu| format!("{} ({})", gpu.id, gpu.name))
            .collect();
        error!(
            Settings,
            "there is no GPU {id}. Set cuda-device-id to -1 or to one of: {}",
            names.join(", ")
        )
    })
}

/// The newest CUDA version that the driver supports, as major and minor.
pub fn driver_version() -> Result<(u32, u32)> {
    let mut version = 0;
    // SAFETY: `version` is a valid place for the result.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    Ok((version as u32 / 1000, version as u32 % 1000 / 10))
}
