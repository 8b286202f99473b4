//! Choosing a source pad's pool: downstream's where that is special, and otherwise our own.

use gst::prelude::*;
use gst_video::{VideoInfo, VideoMeta};

use super::config::{ActivePool, GL_SYNC_META, PoolRequest, VIDEO_META};
use super::pinned;
use crate::driver::gstcuda::PoolStream;
use crate::error::Result;
use crate::memory::element_handle::ElementHandle;
use crate::memory::layout::is_misallocated;
use crate::memory::{Gpu, MemoryKind};

/// What the choice of a source pad's pool depends on.
pub struct PoolChooser<'a> {
    pub caps: &'a gst::Caps,
    pub info: &'a VideoInfo,
    pub gpu: Option<&'a Gpu>,
    /// The stream that CUDA memory is to be ordered on.
    pub stream: Option<&'a PoolStream>,
    pub element: &'a ElementHandle,
}

impl PoolChooser<'_> {
    /// Picks the pool, activates it and puts it first in the query.
    pub fn choose_pool(
        &self,
        query: &mut gst::query::Allocation,
        gl: impl FnOnce() -> Result<gst_gl::GLContext>,
    ) -> Result<ActivePool> {
        let kind = MemoryKind::behind(self.caps);
        let options: &[&str] = match kind {
            MemoryKind::System if query.find_allocation_meta::<VideoMeta>().is_none() => &[],
            MemoryKind::System | MemoryKind::Cuda => &[VIDEO_META],
            MemoryKind::Gl => &[VIDEO_META, GL_SYNC_META],
        };
        let offer = query.allocation_pools().next();
        let (offered, size, min, max) = offer.clone().unwrap_or_default();
        let ours = PoolRequest {
            extras: &|config| {
                self.stream
                    .iter()
                    .for_each(|stream| stream.configure(config))
            },
            // CUDA buffers are made on demand: a pool whose start fails half way never frees those it has made.
            min: if kind == MemoryKind::Cuda { 0 } else { min },
            ..PoolRequest::unlimited(self.caps, self.info, options)
        };
        let theirs = match kind {
            MemoryKind::System => special_pool(offered, query),
            MemoryKind::Gl => offered.filter(|pool| pool.is::<gst_gl::GLBufferPool>()),
            // Their pool carries the stream on which they read, which our writes must wait for.
            MemoryKind::Cuda => offered.filter(|pool| {
                self.gpu.is_some_and(|gpu| gpu.owns_pool(pool)) && !is_misallocated(self.info)
            }),
        };
        let request = PoolRequest {
            size: self.info.size().max(size as usize),
            max,
            ..ours
        };
        let theirs = (theirs.filter(|pool| !pool.is_active()))
            .and_then(|pool| ActivePool::new(pool, request).ok());
        let max = if theirs.is_some() { max } else { 0 };
        let pool = match (theirs, kind, self.gpu) {
            (Some(pool), ..) => pool,
            (_, MemoryKind::Gl, _) => {
                ActivePool::new(gst_gl::GLBufferPool::new(&gl()?).upcast(), ours)?
            }
            (_, MemoryKind::Cuda, Some(gpu)) => ActivePool::cuda(gpu.new_pool(), ours, self.info)?,
            (_, _, Some(gpu)) => {
                ActivePool::new(pinned::new_pool(gpu.context(), self.element), ours)?
            }
            (_, _, None) => ActivePool::new(gst_video::VideoBufferPool::new().upcast(), ours)?,
        };
        match offer {
            Some(_) => query.set_nth_allocation_pool(0, Some(&pool.pool), pool.size, min, max),
            None => query.add_allocation_pool(Some(&pool.pool), pool.size, min, max),
        }
        Ok(pool)
    }
}

/// Downstream's pool, if its system memory is special: a pool class or an allocator of its own, as
/// display and shared-memory sinks have. A plain pool is no better than our pinned one.
fn special_pool(
    offered: Option<gst::BufferPool>,
    query: &gst::query::Allocation,
) -> Option<gst::BufferPool> {
    let special = |allocator: &gst::Allocator| {
        gst::Allocator::find(None).as_ref() != Some(allocator)
            && !allocator.type_().name().starts_with("GstGL")
    };
    let plain = [
        "GstBufferPool",
        "GstVideoBufferPool",
        "GstGLBufferPool",
        "GstCudaBufferPool",
    ];
    let own_allocator = |pool: &gst::BufferPool| {
        pool.config()
            .allocator()
            .and_then(|(allocator, _)| allocator)
            .is_some_and(|allocator| special(&allocator))
    };
    if let Some(pool) =
        offered.filter(|pool| !plain.contains(&pool.type_().name()) || own_allocator(pool))
    {
        return Some(pool);
    }
    let (allocator, params) = query.allocation_params().next()?;
    let allocator = allocator.filter(special)?;
    let pool = gst_video::VideoBufferPool::new();
    let mut config = pool.config();
    config.set_allocator(Some(&allocator), Some(&params));
    let caps = query.get_owned().0?;
    config.set_params(
        Some(&caps),
        VideoInfo::from_caps(&caps).ok()?.size() as u32,
        0,
        0,
    );
    pool.set_config(config).ok().map(|()| pool.upcast())
}
