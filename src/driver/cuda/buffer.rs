//! Device memory, and host memory that the GPU can reach directly.

use std::ptr::NonNull;

use bytemuck::Pod;

use super::api::call;
use super::{Context, Stream};
use crate::error::{Result, error};

const HOST_PORTABLE: u32 = 1;
const HOST_DEVICE_MAP: u32 = 2;

/// Linear device memory, aligned to at least 256 bytes.
///
/// Freeing it waits for the whole GPU, so keep buffers for the life of a stream of frames.
pub struct DeviceBuffer {
    ptr: u64,
    len: usize,
    context: Context,
}

impl DeviceBuffer {
    /// `len` bytes with undefined contents.
    pub fn new(context: &Context, len: usize) -> Result<Self> {
        let _current = context.enter()?;
        let mut ptr = 0;
        // SAFETY: the context is current, and `ptr` is a valid place for the result.
        unsafe { call!(cuMemAlloc_v2(&mut ptr, len.max(1))) }?;
        let context = context.clone();
        Ok(Self { ptr, len, context })
    }

    /// A copy of `values`, ready for any stream.
    pub fn from_slice<T: Pod>(stream: &Stream, values: &[T]) -> Result<Self> {
        let buffer = Self::new(stream.context(), size_of_val(values))?;
        buffer.write(stream, 0, values)?;
        Ok(buffer)
    }

    pub fn ptr(&self) -> u64 {
        self.ptr
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Queues setting every byte to `value`.
    pub fn fill(&self, stream: &Stream, value: u8) -> Result<()> {
        let _current = stream.context().enter()?;
        // SAFETY: the range is this allocation, which cannot be freed before the GPU is idle.
        unsafe { call!(cuMemsetD8Async(self.ptr, value, self.len, stream.raw())) }
    }

    /// Copies `values` to byte `offset` after the stream's earlier work, and waits for it.
    pub fn write<T: Pod>(&self, stream: &Stream, offset: usize, values: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let to = self.range(offset, bytes.len())?;
        // SAFETY: both ranges hold `bytes.len()` bytes, and the copy ends before the borrow does.
        unsafe { stream.upload_bytes(bytes.as_ptr(), to, bytes.len()) }?;
        stream.synchronize()
    }

    /// Copies from byte `offset` into `values` after the stream's earlier work, and waits for it.
    pub fn read<T: Pod>(&self, stream: &Stream, offset: usize, values: &mut [T]) -> Result<()> {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        let from = self.range(offset, bytes.len())?;
        // SAFETY: both ranges hold `bytes.len()` bytes, and the copy ends before the borrow does.
        unsafe { stream.download_bytes(from, bytes.as_mut_ptr(), bytes.len()) }?;
        stream.synchronize()
    }

    fn range(&self, offset: usize, len: usize) -> Result<u64> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.ptr + offset as u64),
            _ => Err(error!(
                Device,
                "{len} bytes at {offset} do not fit a GPU buffer of {}", self.len
            )),
        }
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        self.context
            .release(|| unsafe { call!(cuMemFree_v2(self.ptr)) });
    }
}

/// Page-locked host memory that every context can copy at the speed of the bus, and kernels can address.
pub struct PinnedBuffer {
    ptr: NonNull<u8>,
    len: usize,
    context: Context,
}

// SAFETY: it is plain memory with one owner.
unsafe impl Send for PinnedBuffer {}
// SAFETY: shared references give only reads and raw pointers.
unsafe impl Sync for PinnedBuffer {}

impl PinnedBuffer {
    /// `len` zeroed bytes.
    pub fn new(context: &Context, len: usize) -> Result<Self> {
        Self::allocate(context, len, HOST_PORTABLE | HOST_DEVICE_MAP)
    }

    /// Memory that the CPU reads uncached, as it does the buffers of some capture devices.
    #[cfg(feature = "_testing")]
    pub fn write_combined(context: &Context, len: usize) -> Result<Self> {
        const HOST_WRITE_COMBINED: u32 = 4;
        Self::allocate(
            context,
            len,
            HOST_PORTABLE | HOST_DEVICE_MAP | HOST_WRITE_COMBINED,
        )
    }

    fn allocate(context: &Context, len: usize, flags: u32) -> Result<Self> {
        let _current = context.enter()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the context is current, and `raw` is a valid place for the result.
        unsafe { call!(cuMemHostAlloc(&mut raw, len.max(1), flags)) }?;
        let ptr = NonNull::new(raw.cast::<u8>())
            .ok_or_else(|| error!(OutOfMemory, "the driver gave no pinned memory"))?;
        // SAFETY: the allocation holds `len` bytes, which slices of it need initialised.
        unsafe { ptr.write_bytes(0, len) };
        let context = context.clone();
        Ok(Self { ptr, len, context })
    }

    /// For queued copies. The slices must not be used while the GPU writes the buffer.
    pub fn as_ptr(&self) -> *mut u8 {
        self.ptr.as_ptr()
    }

    /// The address by which kernels reach this memory.
    pub fn device_ptr(&self) -> Result<u64> {
        self.context.device_address(self.as_ptr())
    }
}

impl std::ops::Deref for PinnedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the allocation holds `len` initialised bytes; whoever queues a GPU write to it
        // promises in an unsafe block to wait before reading.
        unsafe { std::slice::from_raw_parts(self.ptr.as_ptr(), self.len) }
    }
}

impl std::ops::DerefMut for PinnedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.ptr.as_ptr(), self.len) }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        self.context
            .release(|| unsafe { call!(cuMemFreeHost(self.ptr.as_ptr().cast())) });
    }
}

/// Somebody else's host memory, page-locked until this is dropped.
pub struct HostRegistration {
    address: usize,
    context: Context,
}

impl HostRegistration {
    /// # Safety
    /// The range must stay mapped to the same pages until the registration is dropped.
    pub unsafe fn new(context: &Context, start: *const u8, len: usize) -> Result<Self> {
        let _current = context.enter()?;
        let flags = HOST_PORTABLE | HOST_DEVICE_MAP;
        // SAFETY: the context is current, and the caller vouches for the range.
        unsafe { call!(cuMemHostRegister_v2(start.cast_mut().cast(), len, flags)) }?;
        Ok(Self {
            address: start.expose_provenance(),
            context: context.clone(),
        })
    }
}

impl Drop for HostRegistration {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: this is the registration's only owner.
        self.context
            .release(|| unsafe { call!(cuMemHostUnregister(start)) });
    }
}

impl Context {
    /// The address by which kernels reach pinned or registered host memory. Fails for any other.
    pub fn device_address(&self, host: *const u8) -> Result<u64> {
        let _current = self.enter()?;
        let mut ptr = 0;
        // SAFETY: the driver only looks `host` up, and `ptr` is a valid place for the result.
        unsafe {
            call!(cuMemHostGetDevicePointer_v2(
                &mut ptr,
                host.cast_mut().cast(),
                0
            ))
        }?;
        Ok(ptr)
    }
}
