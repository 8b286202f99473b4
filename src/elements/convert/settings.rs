//! The converters' properties, and the framing that follows from them.

use gst::prelude::*;
use gst_video::{VideoInfo, VideoOrientationMethod};

use super::Scope;
use crate::convert::cuda::sample::ChromaGrid;
use crate::convert::{Framing, Orientation, Rect};

const ADD_BORDERS: &str = "add-borders";
const VIDEO_DIRECTION: &str = "video-direction";

#[derive(Clone, Copy, PartialEq)]
pub struct Settings {
    add_borders: bool,
    direction: VideoOrientationMethod,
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

pub fn properties(scope: Scope) -> Vec<glib::ParamSpec> {
    let defaults = Settings::default();
    let add_borders = scope.size.then(|| {
        glib::ParamSpecBoolean::builder(ADD_BORDERS)
            .nick("Add borders")
            .blurb("Keep the picture's shape with black bars when the output has another shape")
            .default_value(defaults.add_borders)
            .mutable_playing()
            .build()
    });
    let direction = scope.direction().then(|| {
        glib::ParamSpecEnum::builder_with_default(VIDEO_DIRECTION, defaults.direction)
            .nick("Video direction")
            .blurb("How to turn or mirror the picture (auto: as the image-orientation tag says)")
            .mutable_playing()
            .controllable()
            .build()
    });
    add_borders.into_iter().chain(direction).collect()
}

impl Settings {
    pub fn set(&mut self, name: &str, value: &glib::Value) {
        match name {
            ADD_BORDERS => self.add_borders = value.get().expect("GObject checked the type"),
            _ => self.direction = value.get().expect("GObject checked the type"),
        }
    }

    pub fn get(&self, name: &str) -> glib::Value {
        match name {
            ADD_BORDERS => self.add_borders.to_value(),
            _ => self.direction.to_value(),
        }
    }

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
        let mut framing = Framing {
            orientation: self.orientation(),
            ..Framing::whole(input, output)
        };
        if self.add_borders {
            framing.picture = letterbox(framing.orientation.turn(displayed_size(input)), output);
        }
        framing
    }
}

/// In some unit that is the same across and down.
fn displayed_size(info: &VideoInfo) -> [f64; 2] {
    let par = info.par();
    [
        f64::from(info.width()) * f64::from(par.numer()),
        f64::from(info.height()) * f64::from(par.denom()),
    ]
}

/// The largest rectangle of the given shape in the middle of `output`. It starts on a chroma sample.
fn letterbox(shape: [f64; 2], output: &VideoInfo) -> Rect {
    let (room, whole) = (displayed_size(output), Rect::whole(output).size);
    let zoom = f64::min(room[0] / shape[0], room[1] / shape[1]);
    let size = [0, 1].map(|axis| {
        let pixels = f64::from(whole[axis]) * shape[axis] * zoom / room[axis];
        // A size that was rounded to whole pixels needs no border.
        if f64::from(whole[axis]) - pixels < 1.0 {
            whole[axis]
        } else {
            (pixels.round() as u32).clamp(1, whole[axis])
        }
    });
    let step = ChromaGrid::of(output).step;
    Rect {
        start: [0, 1].map(|axis| (whole[axis] - size[axis]) / 2 / step[axis] * step[axis]),
        size,
    }
}
