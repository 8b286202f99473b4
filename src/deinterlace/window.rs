//! The field to show, and the frames around it.

use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoFieldOrder, VideoInfo, VideoInterlaceMode};

/// The even or the odd rows of every plane. Its value is the number of its first row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Top = 0,
    Bottom = 1,
}

impl Field {
    /// The earlier field of a buffer, or its only one if it is flagged ONEFIELD. A progressive frame has none.
    pub fn first_in(buffer: &gst::BufferRef, info: &VideoInfo) -> Option<Self> {
        let is_interlaced = match info.interlace_mode() {
            VideoInterlaceMode::Progressive => false,
            VideoInterlaceMode::Mixed => {
                buffer.video_flags().contains(VideoBufferFlags::INTERLACED)
            }
            _ => true,
        };
        is_interlaced.then(|| Self::first_if_interlaced(buffer, info))
    }

    /// Like [`Field::first_in`], for a frame that is known to be interlaced whatever it claims.
    pub fn first_if_interlaced(buffer: &gst::BufferRef, info: &VideoInfo) -> Self {
        let flags = buffer.video_flags();
        let caps_say_top = info.field_order() == VideoFieldOrder::TopFieldFirst
            && !flags.contains(VideoBufferFlags::ONEFIELD);
        match caps_say_top || flags.contains(VideoBufferFlags::TFF) || !info.is_interlaced() {
            true => Self::Top,
            false => Self::Bottom,
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Top => Self::Bottom,
            Self::Bottom => Self::Top,
        }
    }
}

/// One field of `current`, with the frames around it. They all have one format and size.
#[derive(Debug, Clone, Copy)]
pub struct Window<T> {
    pub previous: Option<T>,
    pub current: T,
    pub next: Option<T>,
    /// The field of `current` that is nearer to `previous` in time.
    pub first: Field,
    /// The field whose rows are kept, and whose moment the result shows.
    pub field: Field,
}

/// The frames that the missing rows are worked out from, besides the current one.
pub(super) struct Neighbours<'a, T> {
    /// Has the second of the two fields that lie next to the shown one in time. The current frame has the
    /// first, and stands in if this one is missing.
    pub adjacent: &'a T,
    /// The neighbour that is nearer to the shown field, or else the only one.
    pub near: &'a T,
    /// The other neighbour, or else the only one.
    pub far: &'a T,
}

impl<T> Window<T> {
    /// The same window on another form of each frame. They are visited from the earliest to the latest.
    pub fn try_map<'a, U, E>(
        &'a self,
        mut convert: impl FnMut(&'a T) -> Result<U, E>,
    ) -> Result<Window<U>, E> {
        Ok(Window {
            previous: self.previous.as_ref().map(&mut convert).transpose()?,
            current: convert(&self.current)?,
            next: self.next.as_ref().map(&mut convert).transpose()?,
            first: self.first,
            field: self.field,
        })
    }

    pub fn frames(&self) -> impl Iterator<Item = &T> {
        (self.previous.iter())
            .chain([&self.current])
            .chain(&self.next)
    }

    pub(super) fn neighbours(&self) -> Option<Neighbours<'_, T>> {
        let (near, far) = match self.field == self.first {
            true => (self.previous.as_ref(), self.next.as_ref()),
            false => (self.next.as_ref(), self.previous.as_ref()),
        };
        Some(Neighbours {
            adjacent: near.unwrap_or(&self.current),
            near: near.or(far)?,
            far: far.or(near)?,
        })
    }
}
