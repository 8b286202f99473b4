//! The memory of a tensor, on the host or a GPU.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use gstnvcodec::command::driver::cuda::Stream;
use pyo3::exceptions::PyMemoryError;

use super::recycle::RecycledBuffer;
use crate::error::Result;
use crate::runtime;

/// What DLPack asks for. JAX copies host memory that is aligned less.
const ALIGNMENT: usize = 256;

pub struct Storage {
    len: usize,
    memory: Memory,
}

enum Memory {
    Host(HostBuffer),
    Device(RecycledBuffer),
}

impl Storage {
    /// `len` bytes with undefined contents.
    pub fn new(gpu: Option<u32>, len: usize) -> Result<Self> {
        let memory = match gpu {
            None => Memory::Host(HostBuffer::new(len)?),
            Some(id) => Memory::Device(RecycledBuffer::new(runtime::gpu(id)?.context(), len)?),
        };
        Ok(Self { len, memory })
    }

    pub fn address(&self) -> u64 {
        match &self.memory {
            Memory::Host(buffer) => buffer.start.as_ptr() as u64,
            Memory::Device(buffer) => buffer.address(),
        }
    }

    pub fn gpu(&self) -> Option<u32> {
        match &self.memory {
            Memory::Host(_) => None,
            Memory::Device(buffer) => Some(buffer.context().device().id),
        }
    }

    /// A finished copy in host memory, or else in the same kind of memory.
    pub fn copy(&self, to_host: bool) -> Result<Self> {
        let copy = Self::new(self.gpu().filter(|_| !to_host), self.len)?;
        let (from, to) = (self.address(), copy.address());
        match &self.memory {
            // SAFETY: these are two allocations of `len` bytes.
            Memory::Host(_) => unsafe { (to as *mut u8).copy_from(from as *const u8, self.len) },
            Memory::Device(_) if self.len == 0 => {}
            Memory::Device(buffer) => {
                let stream = Stream::new(buffer.context(), "python:copy")?;
                // SAFETY: as above, and both outlive the stream, which waits for its work when it is dropped.
                unsafe {
                    match to_host {
                        true => stream.download_bytes(from, to as *mut u8, self.len),
                        false => stream.copy_bytes_from(buffer.context(), from, to, self.len),
                    }
                }?;
                stream.synchronize()?;
            }
        }
        Ok(copy)
    }
}

struct HostBuffer {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it is plain memory with one owner.
unsafe impl Send for HostBuffer {}
// SAFETY: a shared reference gives only the address.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    fn new(len: usize) -> Result<Self> {
        let refused = || {
            PyMemoryError::new_err(format!(
                "cannot allocate {len} bytes. Read fewer frames at a time, or set a smaller size"
            ))
        };
        let layout = Layout::from_size_align(len.max(1), ALIGNMENT).map_err(|_| refused())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refused)?;
        Ok(Self { start, layout })
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner, and `layout` is the one that it was made with.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
