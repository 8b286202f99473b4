//! Joins the half-height buffers of `interlace-mode=alternate` into interleaved frames, on the CPU. Such
//! video comes from capture devices, in system memory.

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoCaptionMeta, VideoInfo};

use crate::elements::base::filter::{Filter, Sequence};
use crate::error::{Flow, Result, error};
use crate::memory::{plane_size, planes_of};

const OK: Flow = Ok(gst::FlowSuccess::Ok);

pub struct Weave {
    /// Has the offsets and strides of one field.
    alternate: VideoInfo,
    woven: VideoInfo,
    /// A field that waits for the other one of its frame.
    first: Option<gst::Buffer>,
    /// Takes the frames. Without it they are sent as they are.
    next: Option<Box<dyn Sequence>>,
}

impl Sequence for Weave {
    fn push(&mut self, field: gst::Buffer, filter: &Filter) -> Flow {
        let follows = !field.flags().contains(gst::BufferFlags::DISCONT);
        match self.first.take() {
            Some(first) if follows && is_top(&first) != is_top(&field) => {
                self.send(&first, Some(&field), filter)
            }
            lone => {
                self.first = Some(field);
                lone.map_or(OK, |lone| self.send(&lone, None, filter))
            }
        }
    }

    fn finish(&mut self, filter: &Filter) -> Flow {
        let flow = (self.first.take()).map_or(OK, |lone| self.send(&lone, None, filter));
        flow.and(self.next.as_mut().map_or(OK, |next| next.finish(filter)))
    }

    fn discard(&mut self, filter: &Filter) {
        self.first = None;
        self.next.iter_mut().for_each(|next| next.discard(filter));
    }
}

impl Weave {
    pub fn new(alternate: VideoInfo, woven: VideoInfo, next: Option<Box<dyn Sequence>>) -> Self {
        Self {
            alternate,
            woven,
            first: None,
            next,
        }
    }

    /// A frame without a `second` field is flagged ONEFIELD, and has each row twice.
    fn send(&mut self, first: &gst::Buffer, second: Option<&gst::Buffer>, filter: &Filter) -> Flow {
        let mut fields = [first, second.unwrap_or(first)];
        if !is_top(first) {
            fields.reverse();
        }
        let pixels = self
            .interleave(fields)
            .map_err(|error| error.post(filter))?;
        let mut frame = filter.metadata_of(first)?;
        let writable = frame.make_mut();
        writable.append_memory(gst::Memory::from_mut_slice(pixels));
        writable.set_video_flags(VideoBufferFlags::INTERLACED | VideoBufferFlags::ONEFIELD);
        if let Some(second) = second {
            writable.unset_video_flags(VideoBufferFlags::ONEFIELD);
            writable.set_flags(second.flags() & gst::BufferFlags::CORRUPTED);
            // Some sources give each field the duration of a whole frame, so the timestamps decide.
            let interval = second.pts().opt_saturating_sub(first.pts());
            writable.set_duration(interval.filter(|it| !it.is_zero()).opt_saturating_mul(2u64));
            for caption in second.iter_meta::<VideoCaptionMeta>() {
                VideoCaptionMeta::add(writable, caption.caption_type(), caption.data());
            }
        }
        match &mut self.next {
            Some(next) => next.push(frame, filter),
            None => filter.forward(frame),
        }
    }

    /// The bytes of the frame that has this top and this bottom field.
    fn interleave(&self, fields: [&gst::Buffer; 2]) -> Result<Vec<u8>> {
        let Self {
            alternate, woven, ..
        } = self;
        let unreadable = |cause| error!(Corrupt, "cannot read a field: {cause}");
        let half = VideoInfo::builder(woven.format(), woven.width(), alternate.field_height())
            .build()
            .map_err(unreadable)?;
        let mut frame = vec![0; woven.size()];
        for (parity, field) in fields.into_iter().enumerate() {
            let planes = planes_of(field, &half, (alternate.offset(), alternate.stride()))?;
            let bytes = field.map_readable().map_err(unreadable)?;
            for (index, plane) in planes.iter().enumerate() {
                let (start, stride) = (woven.offset()[index], woven.stride()[index] as usize);
                for y in (parity..plane_size(woven, index).1).step_by(2) {
                    let source = plane.ptr as usize + (y / 2).min(plane.rows - 1) * plane.pitch;
                    frame[start + y * stride..][..plane.row_bytes]
                        .copy_from_slice(&bytes[source..][..plane.row_bytes]);
                }
            }
        }
        Ok(frame)
    }
}

fn is_top(field: &gst::BufferRef) -> bool {
    field.video_flags().contains(VideoBufferFlags::TFF)
}
