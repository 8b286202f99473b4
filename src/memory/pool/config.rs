//! Configuring buffer pools, and pools of frames that never leave the element.

use gst::prelude::*;
use gst_video::VideoInfo;
use parking_lot::Mutex;

use crate::error::{Result, error};
use crate::memory::layout::{Shape, shape};

pub const VIDEO_META: &str = "GstBufferPoolOptionVideoMeta";
pub const GL_SYNC_META: &str = "GstBufferPoolOptionGLSyncMeta";

/// The caps of an allocation query, and the frames that they describe.
pub fn caps_and_info(query: &gst::query::Allocation) -> Result<(gst::Caps, VideoInfo)> {
    let caps = (query.get_owned().0)
        .ok_or_else(|| error!(Unsupported, "an allocation query has no caps"))?;
    let info =
        VideoInfo::from_caps(&caps).map_err(|_| error!(Unsupported, "{caps} is not raw video"))?;
    Ok((caps, info))
}

/// Sets what only one class of pool understands.
pub type ConfigHook<'a> = &'a dyn Fn(&mut gst::BufferPoolConfigRef);

/// The configuration to set on a pool.
#[derive(Clone, Copy)]
pub struct PoolRequest<'a> {
    pub caps: &'a gst::Caps,
    pub size: usize,
    pub min: u32,
    /// 0 for no limit.
    pub max: u32,
    pub options: &'a [&'a str],
    pub extras: ConfigHook<'a>,
}

impl<'a> PoolRequest<'a> {
    pub fn unlimited(caps: &'a gst::Caps, info: &VideoInfo, options: &'a [&'a str]) -> Self {
        Self {
            caps,
            size: info.size(),
            min: 0,
            max: 0,
            options,
            extras: &|_| {},
        }
    }

    /// Configures `pool`, and returns the size of its buffers, which it may have raised.
    pub fn apply(&self, pool: &gst::BufferPool) -> Result<u32> {
        let size = u32::try_from(self.size).map_err(|_| {
            error!(
                Unsupported,
                "a frame of {} is larger than 4 GB. Use a smaller size", self.caps
            )
        })?;
        let mut config = pool.config();
        config.set_params(Some(self.caps), size, self.min, self.max);
        for option in self.options {
            config.add_option(option);
        }
        (self.extras)(&mut config);
        // A pool may refuse once in order to propose changes.
        let accepted = pool.set_config(config).or_else(|refusal| {
            let changed = pool.config();
            changed
                .validate_params(Some(self.caps), size, self.min, self.max)
                .map_err(|_| refusal)?;
            pool.set_config(changed)
        });
        accepted.map_err(|_| no_memory(pool, self.caps))?;
        Ok(pool.config().params().map_or(size, |(_, size, ..)| size))
    }
}

fn no_memory(pool: &gst::BufferPool, caps: &gst::Caps) -> crate::error::Error {
    error!(
        OutOfMemory,
        "{} cannot allocate frames of {caps}. Free memory (nvidia-smi shows who holds the GPU's), or use fewer or smaller streams",
        pool.type_()
    )
}

/// A pool that is active for as long as this lives.
pub struct ActivePool {
    pub pool: gst::BufferPool,
    pub size: u32,
    caps: gst::Caps,
    /// The picture's height, where the pool's frames have a spare row.
    height: Option<u32>,
}

impl ActivePool {
    /// A pool of CUDA memory, which gets a spare row where libgstcuda would misallocate `info`.
    pub fn cuda(pool: gst::BufferPool, request: PoolRequest<'_>, info: &VideoInfo) -> Result<Self> {
        if !crate::memory::layout::is_misallocated(info) {
            return Self::new(pool, request);
        }
        let mut caps = request.caps.clone();
        caps.make_mut().set("height", info.height() as i32 + 1);
        let mut pool = Self::new(
            pool,
            PoolRequest {
                caps: &caps,
                ..request
            },
        )?;
        pool.height = Some(info.height());
        Ok(pool)
    }

    fn trim(&self, mut buffer: gst::Buffer) -> gst::Buffer {
        if let Some(height) = self.height
            && let Some(mut meta) = buffer.make_mut().meta_mut::<gst_video::VideoMeta>()
        {
            // SAFETY: the buffer is writable, and a smaller picture lies inside the same planes.
            unsafe { (*meta.as_mut_ptr()).height = height };
        }
        buffer
    }

    pub fn new(pool: gst::BufferPool, request: PoolRequest<'_>) -> Result<Self> {
        let size = request.apply(&pool)?;
        pool.set_active(true)
            .map_err(|_| no_memory(&pool, request.caps))?;
        Ok(Self {
            pool,
            size,
            caps: request.caps.clone(),
            height: None,
        })
    }

    /// Waits for a buffer where the pool is limited.
    pub fn acquire(&self) -> Result<gst::Buffer> {
        self.pool
            .acquire_buffer(None)
            .map(|buffer| self.trim(buffer))
            .map_err(|flow| self.failure(flow))
    }

    pub fn try_acquire(&self) -> Result<Option<gst::Buffer>> {
        let params =
            gst::BufferPoolAcquireParams::with_flags(gst::BufferPoolAcquireFlags::DONTWAIT);
        match self.pool.acquire_buffer(Some(&params)) {
            Err(gst::FlowError::Eos) => Ok(None),
            result => result
                .map(|buffer| Some(self.trim(buffer)))
                .map_err(|flow| self.failure(flow)),
        }
    }

    fn failure(&self, flow: gst::FlowError) -> crate::error::Error {
        match flow {
            gst::FlowError::Flushing => error!(Flushing, "the buffer pool is flushing"),
            _ => no_memory(&self.pool, &self.caps),
        }
    }
}

impl Drop for ActivePool {
    fn drop(&mut self) {
        let _ = self.pool.set_active(false);
    }
}

/// A pool that is made on first use, and again whenever the format or size changes.
#[derive(Default)]
pub struct ScratchPool(Mutex<Option<(Shape, ActivePool)>>);

impl ScratchPool {
    pub fn acquire(
        &self,
        info: &VideoInfo,
        new_pool: impl FnOnce() -> gst::BufferPool,
    ) -> Result<gst::Buffer> {
        let shape = shape(info);
        let mut slot = self.0.lock();
        let pool = match slot.take().filter(|(known, _)| *known == shape) {
            Some((_, pool)) => pool,
            None => {
                let plain = VideoInfo::builder(shape.0, shape.1, shape.2).build();
                let (caps, plain) = plain
                    .and_then(|plain| Ok((plain.to_caps()?, plain)))
                    .map_err(|cause| {
                        error!(Unsupported, "cannot describe frames of {shape:?}: {cause}")
                    })?;
                ActivePool::new(
                    new_pool(),
                    PoolRequest::unlimited(&caps, &plain, &[VIDEO_META]),
                )?
            }
        };
        slot.insert((shape, pool)).1.acquire()
    }
}
