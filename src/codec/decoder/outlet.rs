//! Where a decoder's pictures go.

use std::sync::Arc;

use gst_video::VideoInfo;

use crate::driver::cuda::{Plane, Stream};
use crate::error;
use crate::error::Result;
use crate::kernels::convert::Framing;
use crate::memory::{Converter, Exporter, Gpu, Importer, Incoming, Lender, MemoryKind, Pending};
use crate::trace::Probe;

/// The source pad's buffers, for one set of caps.
pub struct Outlet {
    pub exporter: Exporter,
    pub(super) lender: Option<Arc<Lender>>,
    /// Present if pictures from NVDEC leave in another format than its own.
    pub(super) planar: Option<Planar>,
    unlimited: bool,
}

impl Outlet {
    /// `query` is the allocation query that `exporter` has answered.
    pub fn new(
        exporter: Exporter,
        gpu: Option<Gpu>,
        planar: Option<Planar>,
        query: &gst::query::Allocation,
    ) -> Self {
        let (pool, _, _, most) = query.allocation_pools().next().unwrap_or_default();
        let lender = gpu
            .zip(pool)
            .and_then(|(gpu, pool)| Lender::new(gpu, &exporter, &pool));
        Self {
            exporter,
            lender: lender.map(Arc::new),
            planar,
            unlimited: most == 0,
        }
    }

    pub fn is_cuda(&self) -> bool {
        self.exporter.kind() == MemoryKind::Cuda
    }

    /// A buffer for a picture whose turn has not come. A limited pool gives none, since later
    /// pictures could take the buffer that an earlier one needs. Nor do the other kinds of memory,
    /// which `max-gpu-memory` does not bound.
    pub(super) fn early_buffer(&self) -> Option<gst::Buffer> {
        (self.is_cuda() && self.unlimited)
            .then(|| self.exporter.try_acquire().ok()?)
            .flatten()
    }
}

/// Rearranges NVDEC's samples into their [`planar_format`](super::planar_format), on the GPU.
pub struct Planar {
    decoded: VideoInfo,
    importer: Importer,
    converter: Converter,
}

impl Planar {
    pub fn new(
        gpu: &Gpu,
        importer: Importer,
        decoded: &VideoInfo,
        output: &VideoInfo,
        probe: &Probe,
    ) -> Result<Self> {
        let stream = Stream::new(gpu.context(), &format!("{} planar", probe.name()))?;
        // In limited range a change of depth is a shift, as NVDEC's own widening is. Full range would scale.
        let [from, to] = [decoded, output].map(|info| {
            let plain = VideoInfo::builder(info.format(), info.width(), info.height()).build();
            plain.map_err(|cause| {
                error!(
                    Unsupported,
                    "cannot describe frames of {}: {cause}",
                    info.format()
                )
            })
        });
        Ok(Self {
            converter: Converter::new(
                &stream,
                probe,
                &from?,
                &to?,
                &Framing::whole(decoded, output),
            )?,
            decoded: decoded.clone(),
            importer,
        })
    }

    pub(super) fn fetch(&self, buffer: &gst::Buffer, frame: u64) -> Result<Incoming> {
        self.importer.fetch(buffer, &self.decoded, frame)
    }

    /// # Safety
    /// The planes must hold a decoded picture until `stream` has passed the work queued here.
    pub(super) unsafe fn copy(
        &self,
        planes: &[Plane],
        stream: &Stream,
        frame: u64,
    ) -> Result<Incoming> {
        // SAFETY: the caller's promise.
        unsafe {
            self.importer
                .copy_planes(planes, &self.decoded, stream, frame)
        }
    }

    pub(super) fn convert(
        &self,
        source: &Incoming,
        buffer: gst::Buffer,
        exporter: &Exporter,
        frame: u64,
    ) -> Result<Pending> {
        self.converter.export(source, buffer, exporter, frame)
    }
}
