//! Copies between GL textures and device memory.
//!
//! Handing textures to CUDA and back makes the GPU switch contexts, at a cost that does not depend
//! on their size. So copies are only queued here. The first to be needed takes every queued one
//! along on its hop to the GL thread, and nothing ever waits for a batch to fill.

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
use crate::error;
use crate::error::Result;
use crate::memory::CAT;
use crate::memory::attachments::Attachments;
use crate::memory::layout::{picture_bytes, plane_size};
use crate::trace::{Metrics, Move, Stage};

/// A texture's registration, or the finding that it cannot be shared with CUDA.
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
pub struct Textures(Vec<Arc<Registration>>);

impl Textures {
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
pub struct Job {
    pub buffer: gst::Buffer,
    pub textures: Textures,
    /// What is done to the textures.
    pub access: Access,
    pub planes: Vec<Plane>,
    /// When the planes may be used.
    pub after: Option<Event>,
    pub frame: u64,
}

impl Job {
    /// Mapping for GL flushes what the CPU wrote, and marks the CPU's copy as stale after a write.
    fn touch(&self) -> Result<()> {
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

/// A queued job. Dropping it withdraws the job, or waits for it if it has been issued.
pub struct GlCopy {
    gl_copy_queue: Arc<GlCopyQueue>,
    entry: Arc<Entry>,
}

struct Entry {
    job: Job,
    outcome: OnceCell<Result<Arc<Event>>>,
}

impl GlCopy {
    /// Whether the copy has been made. One that failed is not, so that its error is still reported.
    pub fn is_done(&self) -> bool {
        matches!(self.entry.outcome.get(), Some(Ok(done)) if done.is_done().unwrap_or(false))
    }

    /// Has the copy issued, and returns the event that ends it.
    pub fn issue(&self, metrics: &Metrics) -> Result<Arc<Event>> {
        let _hop = self.gl_copy_queue.hop.lock();
        if self.entry.outcome.get().is_none() {
            self.gl_copy_queue
                .run(self.entry.job.textures.gl(), metrics, self.entry.job.frame);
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
        // The lock keeps a hop from taking the job, and lets one that has it drop an output buffer,
        // which must be writable next. A read that has been issued need not wait for other jobs' hops.
        if self.entry.job.access == Access::Write || self.entry.outcome.get().is_none() {
            let _hop = self.gl_copy_queue.hop.lock();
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
    queue: Mutex<Vec<Weak<Entry>>>,
    /// Held during a hop, so that new jobs can be queued meanwhile.
    hop: Mutex<()>,
}

impl GlCopyQueue {
    pub fn queue(self: &Arc<Self>, job: Job, context: &Context) -> Result<GlCopy> {
        self.stream
            .get_or_try_init(|| Stream::new(context, "GL copies"))?;
        let entry = Arc::new(Entry {
            job,
            outcome: OnceCell::new(),
        });
        self.queue.lock().push(Arc::downgrade(&entry));
        Ok(GlCopy {
            gl_copy_queue: self.clone(),
            entry,
        })
    }

    /// Issues every queued job of one GL context in a single hop.
    fn run(&self, gl: &GLContext, metrics: &Metrics, frame: u64) {
        let Some(stream) = self.stream.get() else {
            return;
        };
        let mut batch = Vec::new();
        self.queue.lock().retain(|entry| match entry.upgrade() {
            Some(entry) if entry.job.textures.gl() == gl => {
                batch.push(entry);
                false
            }
            other => other.is_some(),
        });
        let jobs: Vec<_> = batch.iter().map(|entry| &entry.job).collect();
        let mut outcome = Err(error!(Device, "the GL thread has ended"));
        let _span = metrics.span(Stage::GlDispatch, frame);
        gl.thread_add(|gl| outcome = copy_all(&jobs, gl, stream, metrics, frame).map(Arc::new));
        if outcome.is_err() {
            let _ = stream.synchronize();
        }
        for entry in &batch {
            let _ = entry.outcome.set(outcome.clone());
        }
    }
}

/// Runs on the GL thread, and does not wait for the GPU.
fn copy_all(
    jobs: &[&Job],
    gl: &GLContext,
    stream: &Stream,
    metrics: &Metrics,
    frame: u64,
) -> Result<Event> {
    for job in jobs {
        if let Some(sync) = job.buffer.meta::<GLSyncMeta>() {
            sync.wait(gl);
        }
        job.touch()?;
        job.after.iter().try_for_each(|event| stream.wait(event))?;
    }
    let _span = metrics.span(Stage::GlMap, frame);
    let mapped = MappedTextures::new(jobs.iter().flat_map(|job| job.textures.iter()), stream)?;
    for job in jobs {
        let _timed = stream.timed(metrics, Stage::DeviceCopy, job.frame);
        for (texture, &plane) in job.textures.iter().zip(&job.planes) {
            // SAFETY: the holder of the job's ticket keeps the planes, and the ticket waits on drop.
            unsafe {
                match job.access {
                    Access::Read => mapped.read(texture, plane),
                    Access::Write => mapped.write(plane, texture),
                }
            }?;
        }
        metrics.moved(Move::DeviceToDevice, picture_bytes(&job.planes));
    }
    mapped.unmap()?;
    for job in jobs.iter().filter(|job| job.access == Access::Write) {
        if let Some(sync) = job.buffer.meta::<GLSyncMeta>() {
            sync.set_sync_point(gl);
        }
    }
    stream.record()
}

/// Lets GL finish drawing a buffer that is about to be mapped for the CPU.
pub fn await_drawing(buffer: &gst::BufferRef) {
    let texture = buffer
        .iter_memories()
        .next()
        .and_then(|memory| memory.downcast_memory_ref::<GLMemory>());
    if let (Some(sync), Some(texture)) = (buffer.meta::<GLSyncMeta>(), texture) {
        sync.wait(texture.context());
    }
}
