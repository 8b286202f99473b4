//! A buffer mapped for the CPU, in a form that copies can be queued on.

use std::mem::MaybeUninit;

use glib::translate::ToGlibPtr;
use gst_video::{VideoInfo, ffi};

use super::registration::PinRequest;
use crate::driver::cuda::{HostPlane, Plane};
use crate::driver::gstcuda::{Access, CudaMemory};
use crate::error::{Result, error};
use crate::memory::layout::planes_of;

/// Unlike gstreamer-rs's frames this can be write-only, which spares GL memory a download.
pub struct HostFrame {
    // Unmapped before the buffer is dropped.
    map: Map,
    sizes: Vec<Plane>,
    buffer: gst::Buffer,
}

struct Map(Box<ffi::GstVideoFrame>);

// SAFETY: a mapping may be used and ended on any thread.
unsafe impl Send for Map {}
// SAFETY: shared references only read the description.
unsafe impl Sync for Map {}

impl Drop for Map {
    fn drop(&mut self) {
        // SAFETY: the frame is mapped, and its buffer is still alive.
        unsafe { ffi::gst_video_frame_unmap(&mut *self.0) };
    }
}

impl HostFrame {
    pub fn map(buffer: gst::Buffer, info: &VideoInfo, access: Access) -> Result<Self> {
        let sizes = planes_of(&buffer, info, (info.offset(), info.stride()))?;
        let mut frame = Box::new(MaybeUninit::zeroed());
        let flags = access.map_flags() | ffi::GST_VIDEO_FRAME_MAP_FLAG_NO_REF;
        // SAFETY: all pointers are valid, and the frame is used only if the call filled it.
        let map = unsafe {
            let mapped = ffi::gst_video_frame_map(
                frame.as_mut_ptr(),
                info.to_glib_none().0,
                buffer.as_mut_ptr(),
                flags,
            );
            (mapped != glib::ffi::GFALSE).then(|| Map(frame.assume_init()))
        };
        let map = map.ok_or_else(|| unmappable(&buffer))?;
        Ok(Self { map, sizes, buffer })
    }

    pub fn into_buffer(self) -> gst::Buffer {
        drop(self.map);
        self.buffer
    }

    pub fn planes(&self) -> impl Iterator<Item = HostPlane> + '_ {
        (0..self.sizes.len()).map(|index| HostPlane {
            ptr: self.map.0.data[index].cast(),
            pitch: self.map.0.info.stride[index] as usize,
        })
    }

    /// The size of each plane. Their addresses mean nothing.
    pub fn sizes(&self) -> &[Plane] {
        &self.sizes
    }

    /// The 2D copies between this frame and `device`, limited to this frame's size. Planes that are contiguous
    /// at both ends, as those of NV12 usually are, are merged, because the bus idles between two copies.
    pub fn copies(&self, device: &[Plane]) -> Vec<(HostPlane, Plane)> {
        // The driver refuses a copy that runs from one registration into the next.
        let unbroken = self.memories().len() == 1;
        let mut copies: Vec<(HostPlane, Plane)> = Vec::new();
        for ((host, size), device) in self.planes().zip(&self.sizes).zip(device) {
            let next = Plane {
                row_bytes: size.row_bytes,
                rows: size.rows,
                ..*device
            };
            match copies.last_mut() {
                Some((start, so_far))
                    if unbroken
                        && so_far.band(so_far.rows, next.rows) == next
                        && (
                            start.ptr.wrapping_add(start.pitch * so_far.rows),
                            start.pitch,
                        ) == (host.ptr, host.pitch) =>
                {
                    so_far.rows += next.rows
                }
                _ => copies.push((host, next)),
            }
        }
        copies
    }

    /// Each memory that holds a plane, once, with the address of its visible bytes.
    pub fn memories(&self) -> Vec<(&gst::MemoryRef, *const u8)> {
        let maps = self.map.0.map.iter().filter(|map| !map.memory.is_null());
        let describe = |map: &gst::ffi::GstMapInfo| {
            // SAFETY: each map holds a reference to its memory.
            let memory = unsafe { gst::MemoryRef::from_ptr(map.memory) };
            (memory, map.data.cast_const())
        };
        let mut memories: Vec<_> = maps.map(describe).collect();
        memories.dedup_by_key(|(memory, _)| memory.as_ptr());
        memories
    }

    pub fn first_memory(&self) -> Option<gst::Memory> {
        self.buffer.memory(0)
    }

    /// Whether every plane is pinned. Memory that this pad has seen before is pinned now.
    pub fn pin_if_reused(&self, pin_request: &PinRequest<'_>) -> bool {
        let memories = self.memories();
        // No short cut, so that all memories of the buffer are registered for the same frame.
        let pinned = memories
            .iter()
            .filter(|(memory, data)| pin_request.pin_if_reused(memory, *data))
            .count();
        pinned > 0 && pinned == memories.len()
    }

    /// Copies the picture of a frame with the same format and size. This one must be mapped for writing.
    pub fn copy_from(&mut self, source: &Self) {
        assert!(self.map.0.map[0].flags & gst::ffi::GST_MAP_WRITE != 0);
        for ((to, from), size) in self
            .planes()
            .zip(source.planes())
            .zip(self.sizes.iter().zip(&source.sizes))
        {
            for row in 0..size.0.rows.min(size.1.rows) {
                let bytes = size.0.row_bytes.min(size.1.row_bytes);
                // SAFETY: `planes_of` checked that the row lies in each buffer, and a buffer mapped
                // for writing is not shared with the source.
                unsafe {
                    std::ptr::copy_nonoverlapping(
                        from.ptr.add(row * from.pitch),
                        to.ptr.add(row * to.pitch),
                        bytes,
                    )
                };
            }
        }
    }
}

pub fn unmappable(buffer: &gst::BufferRef) -> crate::error::Error {
    if CudaMemory::of(buffer).is_some() {
        return error!(
            Device,
            "cannot copy a frame from CUDA memory. Check the GPU with nvidia-smi"
        );
    }
    error!(
        Corrupt,
        "cannot map a buffer of {} bytes as a video frame. Check that the source matches its caps",
        buffer.size()
    )
}
