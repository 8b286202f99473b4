//! The output buffers of a decoder, and the conversion to planar formats.

use std::sync::Arc;

use gst_video::VideoInfo;

use crate::convert::Framing;
use crate::convert::cuda::OutputConverter;
use crate::driver::cuda::Stream;
use crate::error::{Result, error};
use crate::memory::{
    Exporter, Gpu, Importer, Incoming, MemoryKind, OwnedPlanes, Pending, SurfaceWrapper,
};
use crate::trace::Metrics;

/// The source pad's buffers, for one set of caps.
pub struct OutputPool {
    pub exporter: Exporter,
    pub(super) wrapper: Option<Arc<SurfaceWrapper>>,
    /// Present if pictures from NVDEC leave in another format than its own.
    pub(super) planar: Option<PlanarConverter>,
    unlimited: bool,
}

impl OutputPool {
    /// `query` is the allocation query that `exporter` has answered.
    pub fn new(
        exporter: Exporter,
        gpu: Option<Gpu>,
        planar: Option<PlanarConverter>,
        query: &gst::query::Allocation,
    ) -> Self {
        let (pool, _, _, max_buffers) = query.allocation_pools().next().unwrap_or_default();
        let wrapper = gpu
            .zip(pool)
            .and_then(|(gpu, pool)| SurfaceWrapper::new(gpu, &exporter, &pool));
        Self {
            exporter,
            wrapper: wrapper.map(Arc::new),
            planar,
            unlimited: max_buffers == 0,
        }
    }

    pub fn is_cuda(&self) -> bool {
        self.exporter.kind() == MemoryKind::Cuda
    }

    /// A buffer for a picture that was decoded ahead of earlier ones, on another engine. A pool of limited size
    /// gives none, since later pictures could take the buffer that an earlier one needs. GL and system memory
    /// give none either, because `max-gpu-memory` does not limit them.
    pub(super) fn early_buffer(&self) -> Option<gst::Buffer> {
        (self.is_cuda() && self.unlimited)
            .then(|| self.exporter.try_acquire().ok()?)
            .flatten()
    }
}

/// Rearranges NVDEC's samples into their [`planar_format`](super::planar_format), on the GPU.
pub struct PlanarConverter {
    decoded: VideoInfo,
    importer: Importer,
    converter: OutputConverter,
}

impl PlanarConverter {
    pub fn new(
        gpu: &Gpu,
        importer: Importer,
        decoded: &VideoInfo,
        output: &VideoInfo,
        metrics: &Metrics,
    ) -> Result<Self> {
        let stream = Stream::new(gpu.context(), &format!("{} planar", metrics.name()))?;
        // The colorimetry is left out, so that both sides count as limited range. A change of depth is then a
        // plain shift, which undoes NVDEC's widening exactly. In full range it would be a scaling.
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
            converter: OutputConverter::new(
                &stream,
                metrics,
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

    pub(super) fn copy(
        &self,
        source: OwnedPlanes,
        stream: &Stream,
        frame: u64,
    ) -> Result<Incoming> {
        self.importer
            .copy_planes(source, &self.decoded, stream, frame)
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
