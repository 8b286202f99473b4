//! Initialisation, and the GPUs with their properties.

use std::ffi::c_char;

use crate::driver::{Driver, call};
use crate::status::{Failure, INVALID_DEVICE, NO_DEVICE, Out, Result, Status, give, require};

pub const TEXTURE_ALIGNMENT: usize = 512;
pub const TEXTURE_PITCH_ALIGNMENT: usize = 32;
pub const MAX_TEXTURE_WIDTH: usize = 131_072;
pub const MAX_TEXTURE_HEIGHT: usize = 65_000;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub const MEMORY_BYTES: usize = 8 << 30;

#[derive(Clone, Copy)]
pub struct Gpu {
    integrated: bool,
}

pub fn parse(list: &str) -> Vec<Gpu> {
    let gpu = |kind| match kind {
        "discrete" => Gpu { integrated: false },
        "integrated" => Gpu { integrated: true },
        _ => panic!("a test GPU is discrete or integrated, not {kind}"),
    };
    list.split_terminator(',').map(gpu).collect()
}

impl Driver {
    pub fn gpu(&self, device: i32) -> Result<Gpu> {
        self.gpus
            .get(device as usize)
            .copied()
            .ok_or(Failure::Refusal(INVALID_DEVICE))
    }
}

/// The value of a `CUdevice_attribute`. Features that the stand-in lacks read as zero.
fn attribute(gpu: Gpu, device: i32, attribute: usize) -> usize {
    match attribute {
        1 => 1024, // threads in a block
        2..=4 => MAX_BLOCK[attribute - 2] as usize,
        5..=7 => MAX_GRID[attribute - 5] as usize,
        8 => 48 << 10,           // shared memory of a block
        10 => 32,                // warp size
        11 => i32::MAX as usize, // pitch
        14 => TEXTURE_ALIGNMENT,
        16 => 4, // multiprocessors
        18 => gpu.integrated.into(),
        19 | 31 | 41 | 91 | 99 => 1, // mapped host memory, concurrency, unified addresses, registration
        33 => device as usize + 1,   // PCI bus
        39 => 2048,                  // threads on a multiprocessor
        40 => 2,                     // copy engines
        51 => TEXTURE_PITCH_ALIGNMENT,
        70 => MAX_TEXTURE_WIDTH,
        71 => MAX_TEXTURE_HEIGHT,
        72 => 2_097_120, // texture pitch
        75 if std::env::var("TEST_CUDA_KEPLER") == Ok(device.to_string()) => 3,
        75 => 8, // compute capability
        76 if std::env::var("TEST_CUDA_A100") == Ok(device.to_string()) => 0, // an A100 is 8.0
        76 => 6,
        _ => 0,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(flags: u32) -> Status {
    call("cuInit", |driver| {
        require!(flags == 0, INVALID_VALUE, "the flags must be zero");
        driver.initialised = !driver.gpus.is_empty();
        driver
            .initialised
            .then_some(())
            .ok_or(Failure::Refusal(NO_DEVICE))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDriverGetVersion(out: Out<i32>) -> Status {
    call("cuDriverGetVersion", |_| give(out, 12_080))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(out: Out<i32>) -> Status {
    call("cuDeviceGetCount", |driver| {
        give(out, driver.gpus.len() as i32)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGet(out: Out<i32>, ordinal: i32) -> Status {
    call("cuDeviceGet", |driver| {
        driver.gpu(ordinal).and_then(|_| give(out, ordinal))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetName(out: *mut c_char, capacity: i32, device: i32) -> Status {
    call("cuDeviceGetName", |driver| {
        driver.gpu(device)?;
        require!(
            !out.is_null() && capacity > 0,
            INVALID_VALUE,
            "there is no room for the name"
        );
        let mut name = format!("Test GPU {device}").into_bytes();
        name.truncate(capacity as usize - 1);
        name.push(0);
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { out.copy_from(name.as_ptr().cast(), name.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetUuid(out: Out<[u8; 16]>, device: i32) -> Status {
    call("cuDeviceGetUuid", |driver| {
        driver
            .gpu(device)
            .and_then(|_| give(out, [device as u8 + 1; 16]))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(out: Out<i32>, which: u32, device: i32) -> Status {
    call("cuDeviceGetAttribute", |driver| {
        give(
            out,
            attribute(driver.gpu(device)?, device, which as usize) as i32,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceTotalMem_v2(out: Out<usize>, device: i32) -> Status {
    call("cuDeviceTotalMem", |driver| {
        driver.gpu(device).and_then(|_| give(out, MEMORY_BYTES))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) -> Status {
    call("cuDeviceCanAccessPeer", |driver| {
        driver
            .gpu(device)
            .and(driver.gpu(peer))
            .and_then(|_| give(out, 0))
    })
}
