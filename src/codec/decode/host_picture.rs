//! Decoded pictures in a software decoder's memory.

use std::sync::Arc;

use gst_video::prelude::*;
use gst_video::{
    VideoChromaMode, VideoConverter, VideoConverterConfig, VideoDitherMethod, VideoFormat,
    VideoFrameRef, VideoInfo, VideoMatrixMode,
};
use once_cell::sync::OnceCell;

use crate::codec::syntax::Sequence;
use crate::error::{Result, error};

/// Moves samples from the hosted decoder's layout to ours without changing them.
pub(super) struct Repack {
    pub caps: gst::Caps,
    pub sequence: Arc<Sequence>,
    pub interleaved: bool,
    source: VideoInfo,
    /// For the format that was last asked for.
    converter: parking_lot::Mutex<Option<(VideoFormat, VideoConverter)>>,
    /// For the frames, where these pictures are fields.
    woven: OnceCell<Arc<Self>>,
}

impl Repack {
    pub fn new(caps: gst::Caps, sequence: Arc<Sequence>) -> Result<Self> {
        let unusable = |cause| error!(Unsupported, "The software decoder gave {caps}: {cause}");
        let given = VideoInfo::from_caps(&caps).map_err(unusable)?;
        let source = VideoInfo::builder(given.format(), given.width(), given.height()).build();
        Ok(Self {
            interleaved: given.interlace_mode() == gst_video::VideoInterlaceMode::Interleaved,
            source: source.map_err(unusable)?,
            caps,
            sequence,
            converter: Default::default(),
            woven: OnceCell::new(),
        })
    }

    fn woven(&self) -> Result<&Arc<Self>> {
        self.woven.get_or_try_init(|| {
            let mut caps = self.caps.clone();
            caps.make_mut()
                .set("height", 2 * self.source.height() as i32);
            Self::new(caps, Arc::new(self.sequence.woven())).map(Arc::new)
        })
    }

    fn converter_to(&self, format: VideoFormat) -> Result<VideoConverter, glib::BoolError> {
        let (crop, width) = (self.sequence.crop, self.source.width());
        let target = VideoInfo::builder(format, crop.width, crop.height).build()?;
        let mut config = VideoConverterConfig::new();
        config.set_dither_method(VideoDitherMethod::None);
        config.set_chroma_mode(VideoChromaMode::None);
        config.set_matrix_mode(VideoMatrixMode::None);
        // libav leaves part of a left crop undone, to keep its rows aligned.
        config.set_src_x(width.saturating_sub(crop.width) as i32);
        config.set_src_width(Some(crop.width.min(width) as i32));
        VideoConverter::new(&self.source, &target, Some(config))
    }
}

/// A picture in the hosted decoder's memory.
pub struct HostPicture {
    pub(super) buffer: gst::Buffer,
    pub(super) repack: Arc<Repack>,
}

impl HostPicture {
    /// A frame that has this field in place of both.
    pub(super) fn double_rows(self) -> Result<Self> {
        let repack = Arc::clone(self.repack.woven()?);
        let buffer = gst::Buffer::from_mut_slice(vec![0; repack.source.size()]);
        let mut frame = Self { buffer, repack };
        frame.set_field(&self, false)?;
        frame.set_field(&self, true)?;
        Ok(frame)
    }

    /// Copies a field into every other row of a frame from [`Self::double_rows`], if it fits.
    pub(super) fn set_field(&mut self, field: &Self, bottom: bool) -> Result<bool> {
        let info = &self.repack.source;
        if field.repack.woven()?.source != *info {
            return Ok(false);
        }
        let failed = |cause| error!(Device, "Cannot copy a decoded field: {cause}");
        let source =
            VideoFrameRef::from_buffer_ref_readable(field.buffer.as_ref(), &field.repack.source)
                .map_err(failed)?;
        let mut target = VideoFrameRef::from_buffer_ref_writable(self.buffer.make_mut(), info)
            .map_err(failed)?;
        for plane in 0..info.n_planes() {
            let stride = |strides: &[i32]| strides[plane as usize] as usize;
            let from =
                (source.plane_data(plane).map_err(failed)?).chunks(stride(source.plane_stride()));
            let to =
                (target.plane_data_mut(plane).map_err(failed)?).chunks_mut(stride(info.stride()));
            for (to, from) in to.skip(bottom.into()).step_by(2).zip(from) {
                let length = to.len().min(from.len());
                to[..length].copy_from_slice(&from[..length]);
            }
        }
        Ok(true)
    }

    /// Writes it into a buffer of the sequence's cropped size.
    pub fn write(&self, buffer: &mut gst::BufferRef, info: &VideoInfo) -> Result<()> {
        let failed = |cause| error!(Device, "Cannot copy a decoded frame: {cause}");
        let repack = &self.repack;
        let source = VideoFrameRef::from_buffer_ref_readable(self.buffer.as_ref(), &repack.source)
            .map_err(failed)?;
        // The target is described as progressive, or the converter would reorder the rows of chroma.
        let rows = VideoInfo::builder(info.format(), info.width(), info.height())
            .offset(info.offset())
            .stride(info.stride());
        let rows = rows.build().map_err(failed)?;
        let target = &mut VideoFrameRef::from_buffer_ref_writable(buffer, &rows).map_err(failed)?;
        let mut slot = repack.converter.lock();
        let (_, converter) = match slot.take().filter(|(format, _)| *format == info.format()) {
            Some(known) => slot.insert(known),
            None => slot.insert((
                info.format(),
                repack.converter_to(info.format()).map_err(failed)?,
            )),
        };
        converter.frame_ref(&source, target);
        Ok(())
    }
}
