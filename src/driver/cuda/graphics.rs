//! OpenGL textures as CUDA arrays. Everything here, dropping included, belongs on the thread where
//! the textures' GL context is current.

use cudarc::driver::sys::CUgraphicsResource;

use super::api::call;
use super::copy::Endpoint;
use super::{Context, Device, Plane, Stream};
use crate::error::Result;

const GL_TEXTURE_2D: u32 = 0x0DE1;
const GL_DEVICE_LIST_ALL: u32 = 1;

/// Whether the current GL context renders on `device`, which sharing textures requires.
pub fn gl_context_runs_on(device: &Device) -> bool {
    let (mut count, mut found) = (0, [0; 16]);
    let capacity = found.len() as u32;
    // SAFETY: both pointers are valid, and the list's capacity is stated.
    let listed = unsafe {
        call!(cuGLGetDevices_v2(
            &mut count,
            found.as_mut_ptr(),
            capacity,
            GL_DEVICE_LIST_ALL
        ))
    };
    listed.is_ok()
        && found
            .iter()
            .take(count as usize)
            .any(|&raw| raw == device.raw)
}

/// A 2D texture registered with a CUDA context.
pub struct GlTexture {
    raw: CUgraphicsResource,
    context: Context,
}

// SAFETY: the handle is only a name; the driver refuses its use on a thread without the GL context.
unsafe impl Send for GlTexture {}
// SAFETY: as above.
unsafe impl Sync for GlTexture {}

impl GlTexture {
    pub fn register(context: &Context, texture_id: u32) -> Result<Self> {
        let _current = context.enter()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the context is current, and the driver validates the texture's name.
        unsafe {
            call!(cuGraphicsGLRegisterImage(
                &mut raw,
                texture_id,
                GL_TEXTURE_2D,
                0
            ))
        }?;
        Ok(Self {
            raw,
            context: context.clone(),
        })
    }
}

impl Drop for GlTexture {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner, and a mapping borrows it, so it is unmapped.
        self.context
            .release(|| unsafe { call!(cuGraphicsUnregisterResource(self.raw)) });
    }
}

/// Textures that are mapped for a stream. Earlier GL commands finish before the stream's later work, and GL
/// commands after the unmap wait for the stream's work before it.
pub struct MappedTextures<'a> {
    resources: Vec<CUgraphicsResource>,
    stream: &'a Stream,
}

impl<'a> MappedTextures<'a> {
    /// Maps them all in one call, which pays the switch between GL and CUDA once.
    pub fn new(
        textures: impl IntoIterator<Item = &'a GlTexture>,
        stream: &'a Stream,
    ) -> Result<Self> {
        let mut resources: Vec<_> = textures.into_iter().map(|texture| texture.raw).collect();
        // The driver refuses a list that names a resource twice.
        resources.sort();
        resources.dedup();
        let _current = stream.context().enter()?;
        // SAFETY: the resources are alive for `'a`, and their number is stated.
        unsafe {
            call!(cuGraphicsMapResources(
                resources.len() as u32,
                resources.as_mut_ptr(),
                stream.raw()
            ))
        }?;
        Ok(Self { resources, stream })
    }

    /// Queues a copy of a mapped texture into `to`.
    ///
    /// # Safety
    /// As for [`Stream::copy`].
    pub unsafe fn read(&self, from: &GlTexture, to: Plane) -> Result<()> {
        // SAFETY: the caller's promise; the driver checks the array's bounds.
        unsafe {
            self.stream
                .copy_2d(self.array(from)?, Endpoint::Device(to), &to)
        }
    }

    /// Queues a copy of `from` into a mapped texture.
    ///
    /// # Safety
    /// As for [`Stream::copy`].
    pub unsafe fn write(&self, from: Plane, to: &GlTexture) -> Result<()> {
        // SAFETY: the caller's promise; the driver checks the array's bounds.
        unsafe {
            self.stream
                .copy_2d(Endpoint::Device(from), self.array(to)?, &from)
        }
    }

    /// Gives the textures back to GL.
    pub fn unmap(mut self) -> Result<()> {
        self.unmap_resources()
    }

    fn array(&self, texture: &GlTexture) -> Result<Endpoint> {
        let _current = self.stream.context().enter()?;
        let mut array = std::ptr::null_mut();
        // SAFETY: the resource is alive; the driver refuses one that is not mapped.
        unsafe {
            call!(cuGraphicsSubResourceGetMappedArray(
                &mut array,
                texture.raw,
                0,
                0
            ))
        }?;
        Ok(Endpoint::Array(array))
    }

    fn unmap_resources(&mut self) -> Result<()> {
        let mut resources = std::mem::take(&mut self.resources);
        if resources.is_empty() {
            return Ok(());
        }
        let _current = self.stream.context().enter()?;
        // SAFETY: these are the resources that `new` mapped.
        unsafe {
            call!(cuGraphicsUnmapResources(
                resources.len() as u32,
                resources.as_mut_ptr(),
                self.stream.raw()
            ))
        }
    }
}

impl Drop for MappedTextures<'_> {
    fn drop(&mut self) {
        let _ = self.unmap_resources();
    }
}
