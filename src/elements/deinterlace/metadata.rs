//! The flags and metas of a frame that is made from one field.

use gst::meta::MetaAPI;
use gst_video::prelude::*;
use gst_video::{
    ValidVideoTimeCode, VideoBufferFlags, VideoCaptionMeta, VideoFrameFlags, VideoInfo, VideoMeta,
    VideoTimeCode, VideoTimeCodeFlags, VideoTimeCodeMeta,
};

use crate::memory::MemoryKind;

pub fn has_one_field(buffer: &gst::BufferRef) -> bool {
    buffer.video_flags().contains(VideoBufferFlags::ONEFIELD)
}

/// Adds a video meta with the layout of `info`, unless the buffer has one or its memory has a layout of its own.
pub fn state_layout(buffer: &mut gst::Buffer, info: &VideoInfo) {
    if buffer.meta::<VideoMeta>().is_none() && MemoryKind::of_buffer(buffer) == MemoryKind::System {
        let (format, flags) = (info.format(), VideoFrameFlags::empty());
        // This fails only for a buffer that is too short, which whoever reads it reports.
        let _ = VideoMeta::add_full(
            buffer.make_mut(),
            flags,
            format,
            info.width(),
            info.height(),
            info.offset(),
            info.stride(),
        );
    }
}

/// Removes what describes fields or the input's place in its stream.
pub fn make_progressive(metadata: &mut gst::BufferRef) {
    metadata.unset_video_flags(
        VideoBufferFlags::INTERLACED
            | VideoBufferFlags::TFF
            | VideoBufferFlags::RFF
            | VideoBufferFlags::ONEFIELD,
    );
    metadata.unset_flags(gst::BufferFlags::DISCONT);
    metadata.set_dts(None);
    metadata.set_offset(gst::format::Buffers::OFFSET_NONE);
    metadata.set_offset_end(gst::format::Buffers::OFFSET_NONE);
}

/// Removes what must go downstream only once, from the second frame that an input gives.
pub fn remove_unrepeatable(metadata: &mut gst::BufferRef) {
    use gst::buffer::BufferMetaForeachAction::{Keep, Remove};
    metadata.unset_flags(gst::BufferFlags::RESYNC);
    metadata.foreach_meta_mut(|meta| {
        // Ancillary data has no type to ask for before GStreamer 1.24.
        let is_data = meta.api() == VideoCaptionMeta::meta_api()
            || meta.api().name() == "GstAncillaryMetaAPI";
        std::ops::ControlFlow::Continue(if is_data { Remove } else { Keep })
    });
}

/// Makes a time code progressive. If both fields are shown, it then counts fields, and `field` is 0 or 1.
pub fn adjust_time_code(metadata: &mut gst::BufferRef, field: Option<u32>) {
    let Some(mut meta) = metadata.meta_mut::<VideoTimeCodeMeta>() else {
        return;
    };
    let (code, factor) = (meta.tc(), if field.is_some() { 2 } else { 1 });
    let adjusted = VideoTimeCode::new(
        gst::Fraction::new(
            code.fps().numer().saturating_mul(factor),
            code.fps().denom(),
        ),
        code.latest_daily_jam().as_ref(),
        code.flags() - VideoTimeCodeFlags::INTERLACED,
        code.hours(),
        code.minutes(),
        code.seconds(),
        field.map_or(code.frames(), |field| {
            code.frames().saturating_mul(2) + field
        }),
        0,
    );
    if let Ok(adjusted) = ValidVideoTimeCode::try_from(adjusted) {
        meta.set_tc(adjusted);
    }
}
