//! Brings a frame of any format and memory kind to a backend, converting it only if it must.

use gst::prelude::*;
use gst_video::{
    VideoChromaSite, VideoConverter, VideoConverterConfig, VideoFormat, VideoFrameRef, VideoInfo,
};

use super::backend::{Capabilities, DeviceInput};
use super::config::Config;
use crate::convert::cuda::Converter;
use crate::convert::{Framing, Rect};
use crate::driver::cuda::Stream;
use crate::error::{Result, error};
use crate::memory::{DeviceFrame, Importer, Incoming};
use crate::trace::{Metrics, Stage};

/// Prepares frames of one input format for one open encoder.
pub struct InputConverter {
    from: VideoInfo,
    to: VideoInfo,
    /// Whether the backend takes the input's format and size.
    direct: bool,
    /// The converters for the GPU and the CPU, each made on first use.
    kernel: Option<Converter>,
    software: Option<VideoConverter>,
    metrics: Metrics,
}

impl InputConverter {
    pub fn new(
        from: &VideoInfo,
        config: &Config,
        capabilities: &Capabilities,
        metrics: &Metrics,
    ) -> Result<Self> {
        let format = if capabilities.formats.contains(&from.format()) {
            from.format()
        } else {
            capabilities.formats[0]
        };
        // Chroma that is already 4:2:0 is not resampled. Other chroma is sited as H.264 does by default.
        let chroma_site = match from.format() {
            VideoFormat::Nv12 | VideoFormat::I420 | VideoFormat::Yv12 => from.chroma_site(),
            _ => VideoChromaSite::MPEG2,
        };
        let to = config.coded_info(format, chroma_site)?;
        let direct =
            (format, to.width(), to.height()) == (from.format(), from.width(), from.height());
        Ok(Self {
            from: from.clone(),
            to,
            direct,
            kernel: None,
            software: None,
            metrics: metrics.clone(),
        })
    }

    /// The frame on the GPU, ready in the order of `stream`. A conversion writes into a buffer of
    /// `application_pool` if one is free and the backend can read it.
    pub fn on_device(
        &mut self,
        importer: &Importer,
        incoming: Incoming,
        application_pool: Option<&gst::BufferPool>,
        stream: &Stream,
        number: u64,
        can_read: impl Fn(&DeviceInput) -> bool,
    ) -> Result<DeviceInput> {
        let source = incoming.ready_on(stream)?;
        if self.direct && can_read(&source) {
            return Ok(source);
        }
        let converter = match &self.kernel {
            Some(converter) => converter,
            None => {
                let framing = Framing {
                    crop: Rect::whole(&self.to),
                    ..Framing::whole(&self.from, &self.to)
                };
                self.kernel.insert(Converter::new(
                    stream.context(),
                    &self.from,
                    &self.to,
                    &framing,
                )?)
            }
        };
        let pooled = application_pool.and_then(|pool| {
            let at_once = gst::BufferPoolAcquireFlags::DONTWAIT;
            let buffer =
                pool.acquire_buffer(Some(&gst::BufferPoolAcquireParams::with_flags(at_once)));
            let frame = importer.to_device(&buffer.ok()?, &self.to, stream, number);
            frame.ok().map(DeviceFrame::packed).filter(can_read)
        });
        let target = pooled.map_or_else(|| importer.work_frame(&self.to), Ok)?;
        converter
            .convert(source, target, stream, &self.metrics, number)?
            .into_frame()
    }

    /// The frame in a buffer that the CPU can read. Caption metas are removed, or x264enc would write them a
    /// second time.
    pub fn on_host(
        &mut self,
        importer: &Importer,
        buffer: &gst::Buffer,
        number: u64,
    ) -> Result<gst::Buffer> {
        let source = importer.to_host(buffer, &self.from, number)?;
        if self.direct {
            let mut copy = buffer.copy();
            super::sei::remove_captions(copy.make_mut());
            return Ok(copy);
        }
        let _span = self.metrics.span(Stage::Convert, number);
        let failed = |cause| {
            error!(
                Unsupported,
                "cannot convert {} to {}: {cause}",
                self.from.format(),
                self.to.format()
            )
        };
        let converter = match &self.software {
            Some(converter) => converter,
            None => {
                let mut options = VideoConverterConfig::new();
                options.set_src_width(Some(self.to.width() as i32));
                options.set_src_height(Some(self.to.height() as i32));
                options.set_threads(0);
                self.software.insert(
                    VideoConverter::new(&self.from, &self.to, Some(options)).map_err(failed)?,
                )
            }
        };
        let mut output = gst::Buffer::with_size(self.to.size()).map_err(failed)?;
        let writable = output.make_mut();
        writable.set_flags(buffer.flags());
        let mut target =
            VideoFrameRef::from_buffer_ref_writable(writable, &self.to).map_err(failed)?;
        converter.frame_ref(&source.as_video_frame_ref(), &mut target);
        drop(target);
        Ok(output)
    }
}
