//! The values of the converters' properties, and the framing that follows from them.

use gst_video::{VideoInfo, VideoOrientationMethod};

use crate::convert::cuda::sample::ChromaGrid;
use crate::convert::{Framing, Orientation, Rect};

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
        let mut framing = Framing {
            orientation: self.orientation(),
            ..Framing::whole(input, output)
        };
        if self.add_borders {
            framing.picture =
                letterbox(framing.orientation.swap_axes(displayed_size(input)), output);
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

/// The largest rectangle of the given shape in the middle of `output`. It starts on a chroma sample, of
/// the top field if there are fields.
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
    let mut step = ChromaGrid::of(output).step;
    if output.is_interlaced() {
        step[1] *= 2;
    }
    Rect {
        start: [0, 1].map(|axis| (whole[axis] - size[axis]) / 2 / step[axis] * step[axis]),
        size,
    }
}
