//! Device memory, pinned memory and registered host memory. All three are the process's own memory.

use std::ffi::c_void;
use std::ptr;

use crate::device::{MEMORY_BYTES, TEXTURE_ALIGNMENT};
use crate::driver::{Driver, Handle, call};
use crate::status::{
    Failure, HOST_MEMORY_ALREADY_REGISTERED, INVALID_VALUE, OUT_OF_MEMORY, Out, Result, Status,
    give, require, violation,
};

/// A multiple of every page size.
const GUARD_BYTES: usize = 64 << 10;
/// What new memory holds, so that nothing can count on zeros.
const UNWRITTEN: u8 = 0xcd;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Device,
    Pinned,
    Registered,
}

#[derive(Clone, Copy)]
pub struct Region {
    pub kind: Kind,
    pub context: Handle,
    pub start: usize,
    pub bytes: usize,
}

/// The length of the mapping that holds `bytes` between two guards, and where in it they start.
fn mapping_for(bytes: usize) -> (usize, usize) {
    let length = bytes.next_multiple_of(GUARD_BYTES) + 2 * GUARD_BYTES;
    (
        length,
        length - GUARD_BYTES - bytes.next_multiple_of(TEXTURE_ALIGNMENT),
    )
}

/// Maps memory that ends at an inaccessible page, so that a kernel which overruns it crashes.
fn map_guarded(bytes: usize) -> Option<usize> {
    let (length, offset) = mapping_for(bytes);
    // SAFETY: the calls only touch the new mapping, and stay within `length`.
    unsafe {
        let base = libc::mmap(
            ptr::null_mut(),
            length,
            libc::PROT_NONE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        let inner = base.wrapping_add(GUARD_BYTES);
        if base == libc::MAP_FAILED
            || libc::mprotect(
                inner,
                length - 2 * GUARD_BYTES,
                libc::PROT_READ | libc::PROT_WRITE,
            ) != 0
        {
            return None;
        }
        base.add(offset).write_bytes(UNWRITTEN, bytes);
        Some(base as usize + offset)
    }
}

impl Driver {
    pub fn region_at(&self, address: usize) -> Option<Region> {
        self.overlapping(address, 1)
    }

    fn overlapping(&self, start: usize, bytes: usize) -> Option<Region> {
        let (_, region) = self
            .regions
            .range(..start.saturating_add(bytes))
            .next_back()?;
        (start < region.start + region.bytes).then_some(*region)
    }

    /// The region that holds a range, or none if the driver does not know where the range starts.
    pub fn region_holding(&self, start: usize, bytes: usize) -> Result<Option<Region>> {
        let Some(region) = self.region_at(start) else {
            return Ok(None);
        };
        let beyond = (start + bytes).saturating_sub(region.start + region.bytes);
        require!(
            beyond == 0,
            INVALID_VALUE,
            "the range ends {beyond} bytes past its {:?} memory of {} bytes",
            region.kind,
            region.bytes
        );
        self.context(region.context)?;
        Ok(Some(region))
    }

    /// The same for a range that the GPU must be able to address.
    pub fn device_range(&self, start: usize, bytes: usize) -> Result<Region> {
        self.region_holding(start, bytes)?.ok_or(violation!(
            INVALID_VALUE,
            "{start:#x} is freed or not device memory"
        ))
    }

    fn free_bytes(&self) -> usize {
        let on_device = self
            .regions
            .values()
            .filter(|region| region.kind == Kind::Device);
        MEMORY_BYTES - on_device.map(|region| region.bytes).sum::<usize>()
    }

    pub fn allocate(&mut self, out: Out<usize>, kind: Kind, bytes: usize) -> Result {
        let context = self.current()?;
        require!(bytes > 0, INVALID_VALUE, "the size is zero");
        let start = (bytes <= self.free_bytes())
            .then(|| map_guarded(bytes))
            .flatten();
        let start = start.ok_or(Failure::Refusal(OUT_OF_MEMORY))?;
        self.regions.insert(
            start,
            Region {
                kind,
                context,
                start,
                bytes,
            },
        );
        give(out, start)
    }

    /// Like the real driver, this first waits for the work of the memory's context.
    pub fn release(&mut self, kind: Kind, start: usize) -> Result {
        self.current()?;
        let region = self
            .regions
            .get(&start)
            .copied()
            .filter(|region| region.kind == kind);
        let region = region.ok_or(match kind {
            Kind::Registered => {
                violation!(HOST_MEMORY_NOT_REGISTERED, "{start:#x} is not registered")
            }
            _ => violation!(
                INVALID_VALUE,
                "{start:#x} is not the start of live {kind:?} memory"
            ),
        })?;
        self.context(region.context)?;
        self.finish_context(region.context);
        self.invalidate_textures(start..start + region.bytes);
        self.regions.remove(&start);
        if kind != Kind::Registered {
            let (length, offset) = mapping_for(region.bytes);
            // SAFETY: this is the mapping that `map_guarded` made, and its region is gone.
            unsafe { libc::munmap((start - offset) as *mut c_void, length) };
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAlloc_v2(out: Out<usize>, bytes: usize) -> Status {
    call("cuMemAlloc", |driver| {
        driver.allocate(out, Kind::Device, bytes)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocPitch_v2(
    out: Out<usize>,
    out_pitch: Out<usize>,
    row_bytes: usize,
    rows: usize,
    element_bytes: u32,
) -> Status {
    call("cuMemAllocPitch", |driver| {
        require!(
            matches!(element_bytes, 4 | 8 | 16),
            INVALID_VALUE,
            "the element size must be 4, 8 or 16"
        );
        let pitch = row_bytes.next_multiple_of(TEXTURE_ALIGNMENT);
        give(out_pitch, pitch)?;
        driver.allocate(out, Kind::Device, pitch.saturating_mul(rows))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2(start: usize) -> Status {
    call("cuMemFree", |driver| driver.release(Kind::Device, start))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocHost_v2(out: Out<usize>, bytes: usize) -> Status {
    call("cuMemAllocHost", |driver| {
        driver.allocate(out, Kind::Pinned, bytes)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostAlloc(out: Out<usize>, bytes: usize, flags: u32) -> Status {
    call("cuMemHostAlloc", |driver| {
        require!(flags < 8, INVALID_VALUE, "unknown flags {flags:#x}");
        driver.allocate(out, Kind::Pinned, bytes)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeHost(start: usize) -> Status {
    call("cuMemFreeHost", |driver| {
        driver.release(Kind::Pinned, start)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostRegister_v2(start: usize, bytes: usize, flags: u32) -> Status {
    call("cuMemHostRegister", |driver| {
        let context = driver.current()?;
        require!(start != 0 && bytes > 0, INVALID_VALUE, "the range is empty");
        require!(flags < 16, INVALID_VALUE, "unknown flags {flags:#x}");
        // These are ordinary errors and not violations, because a caller cannot know what other code in
        // the process has pinned.
        match driver.overlapping(start, bytes).map(|region| region.kind) {
            Some(Kind::Registered) => return Err(Failure::Refusal(HOST_MEMORY_ALREADY_REGISTERED)),
            Some(_) => return Err(Failure::Refusal(INVALID_VALUE)),
            None => driver.regions.insert(
                start,
                Region {
                    kind: Kind::Registered,
                    context,
                    start,
                    bytes,
                },
            ),
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostUnregister(start: usize) -> Status {
    call("cuMemHostUnregister", |driver| {
        driver.release(Kind::Registered, start)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostGetDevicePointer_v2(
    out: Out<usize>,
    address: usize,
    flags: u32,
) -> Status {
    call("cuMemHostGetDevicePointer", |driver| {
        driver.current()?;
        require!(flags == 0, INVALID_VALUE, "the flags must be zero");
        let region = driver
            .region_at(address)
            .filter(|region| region.kind != Kind::Device);
        region
            .ok_or(Failure::Refusal(INVALID_VALUE))
            .and_then(|_| give(out, address))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Status {
    call("cuMemGetInfo", |driver| {
        driver
            .current()
            .and(give(free, driver.free_bytes()))
            .and(give(total, MEMORY_BYTES))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemGetAddressRange_v2(
    start: Out<usize>,
    bytes: Out<usize>,
    address: usize,
) -> Status {
    call("cuMemGetAddressRange", |driver| {
        driver.current()?;
        let region = driver
            .region_at(address)
            .ok_or(Failure::Refusal(crate::status::NOT_FOUND))?;
        start.map(|out| out.write(region.start));
        bytes.map(|out| out.write(region.bytes));
        Ok(())
    })
}
