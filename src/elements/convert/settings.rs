//! The values of the converters' properties, and the framing that follows from them.

use gst_video::{VideoInfo, VideoOrientationMethod};

use crate::convert::{Framing, Orientation};

#[derive(Clone, Copy, PartialEq)]
pub struct Settings {
    pub add_borders: bool,
    pub direction: VideoOrientationMethod,
    /// What the stream's `image-orientation` tag asks for.
    pub tagged: Orientation,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            add_borders: true,
            direction: VideoOrientationMethod::Identity,
            tagged: Orientation::default(),
        }
    }
}

impl Settings {
    pub fn follows_tag(&self) -> bool {
        self.direction == VideoOrientationMethod::Auto
    }

    pub fn orientation(&self) -> Orientation {
        if self.follows_tag() {
            self.tagged
        } else {
            self.direction.into()
        }
    }

    pub fn framing(&self, input: &VideoInfo, output: &VideoInfo) -> Framing {
        let framing = Framing {
            orientation: self.orientation(),
            ..Framing::whole(input, output)
        };
        match self.add_borders {
            true => framing.with_borders(input, output),
            false => framing,
        }
    }
}
