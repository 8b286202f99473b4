//! GL buffers between two of our elements, whose textures are filled only if somebody else uses them.
//!
//! Our sink pads offer a GL pool whose allocator has hooks on map and copy. If the producer is ours too, it
//! leaves the picture in CUDA memory and attaches that to the buffer's memories. The consumer reads it there,
//! so neither dispatches to the GL thread. Any other user maps the memory first, as GStreamer requires for its
//! own deferred uploads. The hook then fills the texture and drops the attachment, so that user may also write.
//! From then on the pool's textures are filled as usual.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::ffi::{GstAllocator, GstMapFlags, GstMapInfo, GstMemory};
use gst::prelude::*;
use gst_gl::prelude::*;
use gst_gl::{GLContext, GLMemory, GLMemoryAllocator, GLSyncMeta};
use gst_video::VideoInfo;
use once_cell::sync::Lazy;

use crate::driver::cuda::{HostPlane, Plane, Stream};
use crate::error::{Result, error};
use crate::memory::DeviceFrame;
use crate::memory::attachments::Attachments;
use crate::memory::element_handle::ElementHandle;
use crate::memory::layout::planes_of;
use crate::trace::CopyRoute;

static HOOKS: Lazy<glib::Quark> = Lazy::new(|| glib::Quark::from_str("GstRsLazyGlHooks"));

/// The original methods of a hooked allocator, and whether anybody else has used its textures.
struct AllocatorHooks {
    map: unsafe extern "C" fn(*mut GstMemory, *mut GstMapInfo, usize) -> glib::ffi::gpointer,
    unmap: unsafe extern "C" fn(*mut GstMemory, *mut GstMapInfo),
    copy: unsafe extern "C" fn(*mut GstMemory, isize, isize) -> *mut GstMemory,
    textures_used: AtomicBool,
}

impl AllocatorHooks {
    fn of(memory: &gst::MemoryRef) -> Option<&Self> {
        // SAFETY: the quark holds a `AllocatorHooks` that is never replaced, and the memory keeps its allocator.
        unsafe { Some(memory.allocator()?.qdata::<Self>(*HOOKS)?.as_ref()) }
    }

    /// Runs `work` on the memory's data. It calls the allocator directly, because `gst_memory_map` takes a lock
    /// that the hook's caller may already hold.
    fn mapped(
        &self,
        memory: &gst::MemoryRef,
        flags: GstMapFlags,
        work: impl FnOnce(*mut u8),
    ) -> Result<()> {
        // SAFETY: the methods are the allocator's own, zeroes are a valid description, and the map
        // is ended only if it succeeded.
        unsafe {
            let mut info = GstMapInfo {
                memory: memory.as_mut_ptr(),
                flags,
                ..std::mem::zeroed()
            };
            let data = (self.map)(memory.as_mut_ptr(), &mut info, memory.maxsize());
            if data.is_null() {
                return Err(error!(Device, "cannot map GL memory to fill its texture"));
            }
            work(data.cast());
            (self.unmap)(memory.as_mut_ptr(), &mut info);
        }
        Ok(())
    }
}

/// The picture that belongs in a buffer's textures.
struct DeferredPicture {
    frame: DeviceFrame,
    stream: Stream,
    element: ElementHandle,
}

/// One plane of a [`DeferredPicture`], attached to the memory whose texture it belongs in.
#[derive(Clone)]
pub struct Unfilled {
    picture: Arc<DeferredPicture>,
    plane: usize,
    stride: usize,
}

/// An allocator of the context's default class, with our hooks on map and copy.
pub fn new_allocator(gl: &GLContext) -> Option<gst::Allocator> {
    let class = GLMemoryAllocator::default(gl).type_();
    let allocator: gst::Allocator = glib::Object::with_type(class).downcast().ok()?;
    // SAFETY: nobody else has the allocator yet, and these methods are set for each instance.
    unsafe {
        let methods: *mut GstAllocator = allocator.as_ptr();
        let hooks = AllocatorHooks {
            map: (*methods).mem_map_full.replace(on_map)?,
            unmap: (*methods).mem_unmap_full?,
            copy: (*methods).mem_copy.replace(on_copy)?,
            textures_used: AtomicBool::new(false),
        };
        allocator.set_qdata(*HOOKS, hooks);
    }
    Some(allocator)
}

unsafe extern "C" fn on_map(
    memory: *mut GstMemory,
    info: *mut GstMapInfo,
    size: usize,
) -> glib::ffi::gpointer {
    // SAFETY: GStreamer passes a live memory, and the arguments go on to the method that they were meant for.
    unsafe {
        ensure_filled(gst::MemoryRef::from_ptr(memory)).map_or(std::ptr::null_mut(), |hooks| {
            (hooks.map)(memory, info, size)
        })
    }
}

unsafe extern "C" fn on_copy(memory: *mut GstMemory, offset: isize, size: isize) -> *mut GstMemory {
    // SAFETY: as in `on_map`.
    unsafe {
        ensure_filled(gst::MemoryRef::from_ptr(memory)).map_or(std::ptr::null_mut(), |hooks| {
            (hooks.copy)(memory, offset, size)
        })
    }
}

/// Fills the texture of `memory` if it has a deferred picture. `None` if that fails.
fn ensure_filled(memory: &gst::MemoryRef) -> Option<&AllocatorHooks> {
    let (hooks, slot) = (
        AllocatorHooks::of(memory)?,
        &Attachments::of(memory).unfilled,
    );
    let Some(unfilled) = slot.lock().clone() else {
        return Some(hooks);
    };
    hooks.textures_used.store(true, Ordering::Relaxed);
    let mut outcome = Ok(());
    // The GL thread serialises the users, so only the first one fills. No lock is held while waiting for it.
    let gl = memory.downcast_memory_ref::<GLMemory>()?.context();
    gl.thread_add(|gl| {
        if slot.lock().is_some() {
            outcome = unfilled
                .fill(memory, hooks, gl)
                .map(|()| *slot.lock() = None);
        }
    });
    if let (Err(error), Some(element)) = (&outcome, unfilled.picture.element.upgrade()) {
        let _ = error.post(&element);
    }
    outcome.ok().map(|()| hooks)
}

impl Unfilled {
    /// Copies through system memory. That is slow, but works with any GL, and only the frames in flight need
    /// it.
    fn fill(&self, memory: &gst::MemoryRef, hooks: &AllocatorHooks, gl: &GLContext) -> Result<()> {
        let DeferredPicture {
            frame,
            stream,
            element,
        } = &*self.picture;
        let plane = frame.planes()[self.plane];
        let mut rows = vec![
            0;
            Plane {
                pitch: self.stride,
                ..plane
            }
            .extent()
        ];
        let host = HostPlane {
            ptr: rows.as_mut_ptr(),
            pitch: self.stride,
        };
        // SAFETY: the vector has room for the plane, and both outlive the wait.
        unsafe { stream.download(plane, host) }.and(stream.synchronize())?;
        element
            .metrics
            .count_copy(CopyRoute::DeviceToHostStaged, plane.bytes());
        // SAFETY: `strides` checked that the plane fits in the memory's visible bytes.
        hooks.mapped(memory, gst::ffi::GST_MAP_WRITE, |data| unsafe {
            data.add(memory.offset())
                .copy_from_nonoverlapping(rows.as_ptr(), rows.len());
        })?;
        // Uploads now, for a user that draws over the picture, or that works in another context.
        hooks.mapped(
            memory,
            gst::ffi::GST_MAP_READ | gst_gl::ffi::GST_MAP_GL as u32,
            |_| {},
        )?;
        let mut carrier = gst::Buffer::new();
        let sync = GLSyncMeta::add(carrier.make_mut(), gl);
        sync.set_sync_point(gl);
        sync.wait_cpu(gl);
        Ok(())
    }
}

/// The stride of each texture's memory, if the textures of `buffer` may be left unfilled.
pub fn strides(buffer: &gst::BufferRef, info: &VideoInfo) -> Option<Vec<usize>> {
    let unused = |memory| {
        AllocatorHooks::of(memory).is_some_and(|hooks| !hooks.textures_used.load(Ordering::Relaxed))
    };
    if buffer.n_memory() != info.n_planes() as usize || !buffer.iter_memories().all(unused) {
        return None;
    }
    let planes = planes_of(buffer, info, (info.offset(), info.stride())).ok()?;
    let mut start = 0;
    let stride = |(memory, plane): (&gst::MemoryRef, Plane)| {
        let fits = plane.ptr == start && plane.extent() <= memory.size();
        start += memory.size() as u64;
        fits.then_some(plane.pitch)
    };
    buffer.iter_memories().zip(planes).map(stride).collect()
}

/// Makes `frame` the picture of `buffer`. The GPU must finish the frame before the buffer is pushed.
///
/// # Safety
/// `strides` must be what [`strides`] gave for this buffer and the frame's format and size.
pub unsafe fn attach(
    buffer: &gst::BufferRef,
    strides: Vec<usize>,
    frame: DeviceFrame,
    stream: &Stream,
    element: &ElementHandle,
) {
    let picture = Arc::new(DeferredPicture {
        frame,
        stream: stream.clone(),
        element: element.clone(),
    });
    for (plane, (memory, stride)) in buffer.iter_memories().zip(strides).enumerate() {
        let picture = picture.clone();
        *Attachments::of(memory).unfilled.lock() = Some(Unfilled {
            picture,
            plane,
            stride,
        });
    }
}

fn hooked_attachments(buffer: &gst::BufferRef) -> impl Iterator<Item = &Attachments> {
    buffer
        .iter_memories()
        .filter(|memory| AllocatorHooks::of(memory).is_some())
        .map(Attachments::of)
}

/// Drops the deferred picture of a buffer that has been acquired from its pool again.
pub fn forget(buffer: &gst::BufferRef) {
    hooked_attachments(buffer).for_each(|attachments| *attachments.unfilled.lock() = None);
}

/// The picture of `buffer` in CUDA memory, if nobody has touched any of its textures.
pub fn frame_in(buffer: &gst::BufferRef, info: &VideoInfo) -> Option<DeviceFrame> {
    let parts: Vec<_> = hooked_attachments(buffer)
        .map(|attachments| attachments.unfilled.lock().clone())
        .collect::<Option<_>>()?;
    let picture = &parts.first()?.picture;
    let in_place = |(plane, part): (usize, &Unfilled)| {
        part.plane == plane && Arc::ptr_eq(&part.picture, picture)
    };
    let whole = [parts.len(), buffer.n_memory()] == [info.n_planes() as usize; 2]
        && parts.iter().enumerate().all(in_place);
    picture.frame.described_by(info).filter(|_| whole)
}
