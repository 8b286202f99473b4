//! The values of the properties, and what they make of a stream and of each frame.

use gst_video::VideoInfo;

use crate::deinterlace::Field;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsCudaDeinterlaceMode")]
pub enum Mode {
    #[default]
    #[enum_value(
        name = "Deinterlace the frames that caps and flags call interlaced",
        nick = "auto"
    )]
    Auto,
    #[enum_value(name = "Deinterlace every frame", nick = "interlaced")]
    Interlaced,
    #[enum_value(name = "Pass every frame through", nick = "disabled")]
    Disabled,
    #[enum_value(
        name = "The same as auto, since every format that is accepted can be deinterlaced",
        nick = "auto-strict"
    )]
    AutoStrict,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsCudaDeinterlaceFields")]
pub enum Fields {
    #[default]
    #[enum_value(name = "Both fields, which doubles the frame rate", nick = "all")]
    All,
    #[enum_value(name = "Top fields", nick = "top")]
    Top,
    #[enum_value(name = "Bottom fields", nick = "bottom")]
    Bottom,
    #[enum_value(
        name = "Both fields if downstream takes twice the frame rate, else top fields",
        nick = "auto"
    )]
    Auto,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsCudaDeinterlaceFieldLayout")]
pub enum FieldLayout {
    #[default]
    #[enum_value(name = "As caps and flags say", nick = "auto")]
    Auto,
    #[enum_value(name = "Top field first", nick = "tff")]
    TopFirst,
    #[enum_value(name = "Bottom field first", nick = "bff")]
    BottomFirst,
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
