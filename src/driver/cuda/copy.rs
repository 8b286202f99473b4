//! Queued copies between the host and the device, and within the device.

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUarray, CUmemorytype};

use super::api::call;
use super::{Context, Stream};
use crate::error::Result;

/// Rows of bytes in device memory. It owns nothing, so every function that reads or writes through it is
/// unsafe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Plane {
    pub ptr: u64,
    /// Bytes from the start of one row to the start of the next.
    pub pitch: usize,
    /// Bytes of picture in each row.
    pub row_bytes: usize,
    pub rows: usize,
}

impl Plane {
    /// Bytes of picture, without padding.
    pub fn bytes(&self) -> usize {
        self.row_bytes * self.rows
    }

    /// Bytes from the first of the picture to just past the last.
    pub fn extent(&self) -> usize {
        self.pitch * self.rows.saturating_sub(1) + self.row_bytes
    }

    /// The `rows` rows that start at row `first`.
    pub fn band(&self, first: usize, rows: usize) -> Self {
        let ptr = self.ptr + (first * self.pitch) as u64;
        Self { ptr, rows, ..*self }
    }
}

/// Rows of bytes in host memory. Their length and number are those of the [`Plane`] at the other end.
#[derive(Debug, Clone, Copy)]
pub struct HostPlane {
    pub ptr: *mut u8,
    pub pitch: usize,
}

/// One end of a two-dimensional copy.
#[derive(Clone, Copy)]
pub(super) enum Endpoint {
    Host(HostPlane),
    Device(Plane),
    Array(CUarray),
}

impl Endpoint {
    fn fields(self) -> (CUmemorytype, *mut u8, u64, CUarray, usize) {
        use std::ptr::null_mut;

        use CUmemorytype::*;
        match self {
            Self::Host(host) => (CU_MEMORYTYPE_HOST, host.ptr, 0, null_mut(), host.pitch),
            Self::Device(plane) => (
                CU_MEMORYTYPE_DEVICE,
                null_mut(),
                plane.ptr,
                null_mut(),
                plane.pitch,
            ),
            Self::Array(array) => (CU_MEMORYTYPE_ARRAY, null_mut(), 0, array, 0),
        }
    }
}

/// All of these only queue the copy.
///
/// # Safety
/// Both ends must be valid for the stated size and stay so until the stream has passed the copy.
/// Until then nothing else may write the source or touch the destination.
#[allow(
    clippy::missing_safety_doc,
    reason = "stated once, for the whole block"
)]
impl Stream {
    pub unsafe fn upload(&self, from: HostPlane, to: Plane) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_2d(Endpoint::Host(from), Endpoint::Device(to), &to) }
    }

    pub unsafe fn download(&self, from: Plane, to: HostPlane) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_2d(Endpoint::Device(from), Endpoint::Host(to), &from) }
    }

    /// Copies as many rows and bytes as `to` has.
    pub unsafe fn copy(&self, from: Plane, to: Plane) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_2d(Endpoint::Device(from), Endpoint::Device(to), &to) }
    }

    pub unsafe fn upload_bytes(&self, from: *const u8, to: u64, len: usize) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, from.cast(), len, self.raw())) }
    }

    pub unsafe fn download_bytes(&self, from: u64, to: *mut u8, len: usize) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), from, len, self.raw())) }
    }

    /// Copies from memory of another context, which may be on another GPU.
    pub unsafe fn copy_bytes_from(
        &self,
        owner: &Context,
        from: u64,
        to: u64,
        len: usize,
    ) -> Result<()> {
        let _current = self.context().enter()?;
        let context = self.context().raw();
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuMemcpyPeerAsync(
                to,
                context,
                from,
                owner.raw(),
                len,
                self.raw()
            ))
        }
    }

    pub(super) unsafe fn copy_2d(&self, from: Endpoint, to: Endpoint, size: &Plane) -> Result<()> {
        let (from, to) = (from.fields(), to.fields());
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: from.0,
            srcHost: from.1.cast(),
            srcDevice: from.2,
            srcArray: from.3,
            srcPitch: from.4,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: to.0,
            dstHost: to.1.cast(),
            dstDevice: to.2,
            dstArray: to.3,
            dstPitch: to.4,
            WidthInBytes: size.row_bytes,
            Height: size.rows,
        };
        let _current = self.context().enter()?;
        // SAFETY: the caller's promise; the description is read during the call.
        unsafe { call!(cuMemcpy2DAsync_v2(&copy, self.raw())) }
    }
}
