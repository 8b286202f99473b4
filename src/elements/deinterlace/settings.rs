//! The values of the properties, and what they make of a stream and of each frame.

use gst_video::VideoInfo;

use crate::deinterlace::Field;
use crate::property_enum::property_enum;

property_enum! {
    pub enum Mode = "GstRsCudaDeinterlaceMode" {
        Auto("auto", "Deinterlace the frames that caps and flags call interlaced"),
        Interlaced("interlaced", "Deinterlace every frame"),
        Disabled("disabled", "Pass every frame through"),
        AutoStrict("auto-strict", "The same as auto, since every format that is accepted can be deinterlaced"),
    }
}

property_enum! {
    pub enum Fields = "GstRsCudaDeinterlaceFields" {
        All("all", "Both fields, which doubles the frame rate"),
        Top("top", "Top fields"),
        Bottom("bottom", "Bottom fields"),
        Auto("auto", "Both fields if downstream takes twice the frame rate, else top fields"),
    }
}

property_enum! {
    pub enum FieldLayout = "GstRsCudaDeinterlaceFieldLayout" {
        Auto("auto", "As caps and flags say"),
        TopFirst("tff", "Top field first"),
        BottomFirst("bff", "Bottom field first"),
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Settings {
    pub mode: Mode,
    pub fields: Fields,
    pub layout: FieldLayout,
}

impl Settings {
    /// Whether frames of `input` are deinterlaced, unless downstream refuses progressive video.
    pub fn applies_to(&self, input: &VideoInfo) -> bool {
        match self.mode {
            Mode::Auto | Mode::AutoStrict => input.is_interlaced(),
            Mode::Interlaced => true,
            Mode::Disabled => false,
        }
    }

    /// The one field of each frame that is shown, unless both are.
    pub fn only_field(&self, input: &VideoInfo, output: &VideoInfo) -> Option<Field> {
        let keeps_rate = input.fps().numer() != 0 && input.fps() == output.fps();
        match self.fields {
            Fields::All => None,
            Fields::Top => Some(Field::Top),
            Fields::Bottom => Some(Field::Bottom),
            Fields::Auto => keeps_rate.then_some(Field::Top),
        }
    }

    /// The earlier field of a frame that is to be deinterlaced.
    pub fn first_field(&self, buffer: &gst::BufferRef, info: &VideoInfo) -> Option<Field> {
        let flagged = match self.mode {
            Mode::Interlaced => Field::first_if_interlaced(buffer, info),
            _ => Field::first_in(buffer, info)?,
        };
        Some(match self.layout {
            // Here the flags say which rows hold a picture at all.
            _ if super::metadata::has_one_field(buffer) => flagged,
            FieldLayout::Auto => flagged,
            FieldLayout::TopFirst => Field::Top,
            FieldLayout::BottomFirst => Field::Bottom,
        })
    }
}
