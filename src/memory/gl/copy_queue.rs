//! Copies between GL textures and device memory.
//!
//! Mapping textures for CUDA and unmapping them makes the GPU switch contexts, at a cost that does not depend
//! on their size. So copies are queued, and when the result of one is needed, all that are queued are issued in
//! one dispatch to the GL thread. Nothing waits for a batch to fill.

use std::mem::MaybeUninit;
use std::sync::{Arc, Weak};

use gst_gl::prelude::*;
use gst_gl::{GLContext, GLMemory, GLMemoryRef, GLSyncMeta, GLTextureTarget};
use gst_video::VideoInfo;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::driver::cuda::{
    Context, Event, GlTexture, MappedTextures, Plane, Stream, gl_context_runs_on,
};
use crate::driver::gstcuda::Access;
use crate::error::{Result, error};
use crate::memory::CAT;
use crate::memory::attachments::Attachments;
use crate::memory::layout::{picture_bytes, plane_size};
use crate::trace::{CopyRoute, Metrics, Stage};

/// A texture's registration with CUDA. `texture` is `None` if it cannot be registered, so that this is tried
/// only once.
struct Registration {
    gl: GLContext,
    texture: Option<GlTexture>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(texture) = self.texture.take() {
            self.gl.thread_add(|_| drop(texture));
        }
    }
}

/// The registered texture of each plane of a buffer.
pub struct RegisteredTextures(Vec<Arc<Registration>>);

impl RegisteredTextures {
    /// None where the frame has to go through the host: a GL context on another GPU or on Mesa, or
    /// a texture format that CUDA does not take.
    pub fn of(
        buffer: &gst::BufferRef,
        info: &VideoInfo,
        context: &Context,
        metrics: &Metrics,
        frame: u64,
    ) -> Option<Self> {
        if buffer.n_memory() != info.n_planes() as usize {
            return None;
        }
        let registrations = buffer.iter_memories().enumerate().map(|(plane, memory)| {
            let texture = memory
                .downcast_memory_ref::<GLMemory>()
                .filter(|texture| covers(texture, info, plane))?;
            let register = || {
                let _span = metrics.span(Stage::Registration, frame);
                Ok(register(texture, context))
            };
            let registration = Attachments::of(memory)
                .cached((context.clone(), texture.texture_id()), register)
                .ok()?;
            registration.texture.is_some().then_some(registration)
        });
        let registrations: Vec<_> = registrations.collect::<Option<_>>()?;
        registrations
            .windows(2)
            .all(|pair| pair[0].gl == pair[1].gl)
            .then_some(Self(registrations))
    }

    fn gl(&self) -> &GLContext {
        &self.0[0].gl
    }

    fn iter(&self) -> impl Iterator<Item = &GlTexture> {
        self.0
            .iter()
            .filter_map(|registration| registration.texture.as_ref())
    }
}

/// Whether the texture holds the plane's bytes as they lie in memory.
fn covers(texture: &GLMemoryRef, info: &VideoInfo, plane: usize) -> bool {
    use gst_gl::GLFormat::*;
    let texel_bytes = match texture.texture_format() {
        Red | R8 => 1,
        Rg | Rg8 | R16 => 2,
        Rgba | Rgba8 | Rg16 => 4,
        _ => return false,
    };
    let (row_bytes, rows) = plane_size(info, plane);
    texture.texture_target() == GLTextureTarget::_2d
        && texture.texture_width() as usize * texel_bytes >= row_bytes
        && texture.texture_height() as usize >= rows
}

fn register(memory: &GLMemoryRef, context: &Context) -> Registration {
    let (gl, id, mut texture) = (memory.context().clone(), memory.texture_id(), None);
    gl.thread_add(|_| {
        if gl_context_runs_on(context.device()) {
            let registered = GlTexture::register(context, id);
            texture = registered
                .inspect_err(|error| gst::info!(CAT, "going through the host: {error}"))
                .ok();
        }
    });
    Registration { gl, texture }
}

/// One frame to copy.
pub struct GlCopyRequest {
    pub buffer: gst::Buffer,
    pub textures: RegisteredTextures,
    /// Whether the textures are read or written.
    pub access: Access,
    pub planes: Vec<Plane>,
    /// The planes may be used once this event has completed.
    pub after: Option<Event>,
    pub frame: u64,
}

impl GlCopyRequest {
    /// Maps and unmaps each memory for GL. That uploads what the CPU wrote, and for a write it marks the CPU's
    /// copy as stale.
    fn sync_cpu_copy(&self) -> Result<()> {
        for memory in self.buffer.iter_memories() {
            let mut map = MaybeUninit::uninit();
            let flags = self.access.map_flags() | gst_gl::ffi::GST_MAP_GL as u32;
            // SAFETY: the memory is alive, and the map is ended only if it succeeded.
            unsafe {
                if gst::ffi::gst_memory_map(memory.as_mut_ptr(), map.as_mut_ptr(), flags)
                    == glib::ffi::GFALSE
                {
                    return Err(error!(
                        Device,
                        "cannot map GL memory; it may be locked by another element"
                    ));
                }
                gst::ffi::gst_memory_unmap(memory.as_mut_ptr(), map.as_mut_ptr());
            }
        }
        Ok(())
    }
}

/// A queued copy. Dropping it cancels the copy, or waits for it if it has been issued.
pub struct GlCopy {
    gl_copy_queue: Arc<GlCopyQueue>,
    entry: Arc<QueueEntry>,
}

struct QueueEntry {
    request: GlCopyRequest,
    outcome: OnceCell<Result<Arc<Event>>>,
}

impl GlCopy {
    /// Whether the copy has succeeded. A failed one does not count, so that it is kept and its error is
    /// reported.
    pub fn is_done(&self) -> bool {
        matches!(self.entry.outcome.get(), Some(Ok(done)) if done.is_done().unwrap_or(false))
    }

    /// Issues the copy unless an earlier dispatch has, and returns the event at which it is complete.
    pub fn issue(&self, metrics: &Metrics) -> Result<Arc<Event>> {
        let _dispatch = self.gl_copy_queue.dispatch.lock();
        if self.entry.outcome.get().is_none() {
            self.gl_copy_queue.dispatch_all(
                self.entry.request.textures.gl(),
                metrics,
                self.entry.request.frame,
            );
        }
        self.entry
            .outcome
            .get()
            .cloned()
            .unwrap_or_else(|| Err(error!(Device, "a GL copy was lost")))
    }
}

impl Drop for GlCopy {
    fn drop(&mut self) {
        // Taking the lock stops a dispatch from starting on this request. It also waits until a running one has
        // dropped its reference to an output buffer, which must be writable next. A read that has been issued
        // needs neither, and skips the lock.
        if self.entry.request.access == Access::Write || self.entry.outcome.get().is_none() {
            let _dispatch = self.gl_copy_queue.dispatch.lock();
            self.gl_copy_queue
                .queue
                .lock()
                .retain(|entry| entry.as_ptr() != Arc::as_ptr(&self.entry));
        }
        if let Some(Ok(done)) = self.entry.outcome.get() {
            let _ = done.wait();
        }
    }
}

/// The queue of one element, for all its pads.
#[derive(Default)]
pub struct GlCopyQueue {
    stream: OnceCell<Stream>,
    queue: Mutex<Vec<Weak<QueueEntry>>>,
    /// Held during a dispatch to the GL thread. It is a separate lock, so that copies can be queued meanwhile.
    dispatch: Mutex<()>,
}

impl GlCopyQueue {
    /// # Safety
    /// The request's planes must stay valid until the result is dropped.
    pub unsafe fn queue(
        self: &Arc<Self>,
        request: GlCopyRequest,
        context: &Context,
    ) -> Result<GlCopy> {
        self.stream
            .get_or_try_init(|| Stream::new(context, "GL copies"))?;
        let entry = Arc::new(QueueEntry {
            request,
            outcome: OnceCell::new(),
        });
        self.queue.lock().push(Arc::downgrade(&entry));
        Ok(GlCopy {
            gl_copy_queue: self.clone(),
            entry,
        })
    }

    /// Issues every queued copy of one GL context in a single dispatch. The caller holds the dispatch lock.
    fn dispatch_all(&self, gl: &GLContext, metrics: &Metrics, frame: u64) {
        let Some(stream) = self.stream.get() else {
            return;
        };
        let mut batch = Vec::new();
        self.queue.lock().retain(|entry| match entry.upgrade() {
            Some(entry) if entry.request.textures.gl() == gl => {
                batch.push(entry);
                false
            }
            other => other.is_some(),
        });
        let requests: Vec<_> = batch.iter().map(|entry| &entry.request).collect();
        let mut outcome = Err(error!(Device, "the GL thread has ended"));
        let _span = metrics.span(Stage::GlDispatch, frame);
        gl.thread_add(|gl| {
            // SAFETY: `queue` requires the planes to outlive the `GlCopy`, whose drop waits for the
            // dispatch lock that our caller holds, and then for the event.
            outcome = unsafe { copy_all(&requests, gl, stream, metrics, frame) }.map(Arc::new)
        });
        if outcome.is_err() {
            let _ = stream.synchronize();
        }
        for entry in &batch {
            let _ = entry.outcome.set(outcome.clone());
        }
    }
}

/// Runs on the GL thread, and does not wait for the GPU.
///
/// # Safety
/// The requests' planes must stay valid until the stream has passed the copies.
unsafe fn copy_all(
    requests: &[&GlCopyRequest],
    gl: &GLContext,
    stream: &Stream,
    metrics: &Metrics,
    frame: u64,
) -> Result<Event> {
    for request in requests {
        if let Some(sync) = request.buffer.meta::<GLSyncMeta>() {
            sync.wait(gl);
        }
        request.sync_cpu_copy()?;
        request
            .after
            .iter()
            .try_for_each(|event| stream.wait(event))?;
    }
    let _span = metrics.span(Stage::GlMap, frame);
    let mapped = MappedTextures::new(
        requests.iter().flat_map(|request| request.textures.iter()),
        stream,
    )?;
    for request in requests {
        let _timed = stream.timed(metrics, Stage::DeviceCopy, request.frame);
        for (texture, &plane) in request.textures.iter().zip(&request.planes) {
            // SAFETY: the caller keeps the planes valid.
            unsafe {
                match request.access {
                    Access::Read => mapped.read(texture, plane),
                    Access::Write => mapped.write(plane, texture),
                }
            }?;
        }
        metrics.count_copy(CopyRoute::DeviceToDevice, picture_bytes(&request.planes));
    }
    mapped.unmap()?;
    for request in requests
        .iter()
        .filter(|request| request.access == Access::Write)
    {
        if let Some(sync) = request.buffer.meta::<GLSyncMeta>() {
            sync.set_sync_point(gl);
        }
    }
    stream.record()
}

/// Lets GL finish drawing a buffer that is about to be mapped for the CPU.
pub fn wait_for_gl(buffer: &gst::BufferRef) {
    let texture = buffer
        .iter_memories()
        .next()
        .and_then(|memory| memory.downcast_memory_ref::<GLMemory>());
    if let (Some(sync), Some(texture)) = (buffer.meta::<GLSyncMeta>(), texture) {
        sync.wait(texture.context());
    }
}
