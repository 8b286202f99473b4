//! Which part of the input goes where in the output, and which way up.

use gst_video::{VideoInfo, VideoOrientationMethod};

use super::cuda::sample::ChromaGrid;
use crate::error::{Result, error};

/// A rectangle in luma pixels. Index 0 is horizontal and 1 is vertical.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    pub start: [u32; 2],
    pub size: [u32; 2],
}

impl Rect {
    pub fn whole(info: &VideoInfo) -> Self {
        Self {
            start: [0, 0],
            size: [info.width(), info.height()],
        }
    }

    pub fn end(&self, axis: usize) -> u32 {
        self.start[axis].saturating_add(self.size[axis])
    }

    /// Whether it has pixels, and all of them are in the frame.
    pub fn lies_in(&self, info: &VideoInfo) -> bool {
        (0..2).all(|axis| self.size[axis] > 0 && self.end(axis) <= Self::whole(info).size[axis])
    }
}

/// A flip or rotation: the input is mirrored along its own axes, and then the axes may be exchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    pub mirrored: [bool; 2],
    pub transposed: bool,
}

impl Orientation {
    /// Exchanges a horizontal and a vertical value if the picture is transposed, as 1920x1080 becomes
    /// 1080x1920.
    pub fn swap_axes<T>(self, [first, second]: [T; 2]) -> [T; 2] {
        if self.transposed {
            [second, first]
        } else {
            [first, second]
        }
    }
}

impl From<VideoOrientationMethod> for Orientation {
    fn from(method: VideoOrientationMethod) -> Self {
        use VideoOrientationMethod::*;
        Self {
            mirrored: [
                matches!(method, Horiz | _180 | _90l | UrLl),
                matches!(method, Vert | _180 | _90r | UrLl),
            ],
            transposed: matches!(method, _90r | _90l | UlLr | UrLl),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framing {
    /// The part of the input that is used.
    pub crop: Rect,
    /// Where it goes in the output. The rest is black.
    pub picture: Rect,
    pub orientation: Orientation,
}

impl Framing {
    pub fn check(&self, input: &VideoInfo, output: &VideoInfo) -> Result<()> {
        match self.crop.lies_in(input) && self.picture.lies_in(output) {
            true => Ok(()),
            false => Err(error!(Corrupt, "{self:?} reaches outside its frames")),
        }
    }

    /// Where a region of the input appears in the output, if any of it does.
    pub fn place(&self, region: Rect) -> Option<Rect> {
        let spans = [0, 1].map(|axis| {
            let (first, last) = (self.crop.start[axis], self.crop.end(axis));
            let [start, end] =
                [region.start[axis], region.end(axis)].map(|at| at.clamp(first, last));
            let span = match self.orientation.mirrored[axis] {
                true => [last - end, last - start],
                false => [start - first, end - first],
            };
            (span.map(u64::from), u64::from(self.crop.size[axis]))
        });
        let mut placed = self.picture;
        for (axis, ([start, end], length)) in
            self.orientation.swap_axes(spans).into_iter().enumerate()
        {
            if start == end {
                return None;
            }
            let size = u64::from(self.picture.size[axis]);
            let (start, end) = (start * size / length, (end * size).div_ceil(length));
            placed.start[axis] += start as u32;
            placed.size[axis] = (end - start) as u32;
        }
        Some(placed)
    }

    /// The rows of the affine map from a point in the crop to its place in the picture, each relative to its corner.
    pub fn matrix(&self) -> [[f32; 3]; 3] {
        let [across, down] = self.orientation.swap_axes([0, 1]);
        let row = |from: usize, to: usize| {
            let size = self.picture.size[to] as f32;
            let scale = size / self.crop.size[from] as f32;
            let mut row = [0.0; 3];
            (row[from], row[2]) = match self.orientation.mirrored[from] {
                true => (-scale, size),
                false => (scale, 0.0),
            };
            row
        };
        [row(across, 0), row(down, 1), [0.0, 0.0, 1.0]]
    }

    /// Shrinks the picture to the largest part of `output` that has the shape of `input`.
    pub fn with_borders(self, input: &VideoInfo, output: &VideoInfo) -> Self {
        let picture = letterbox(self.orientation.swap_axes(displayed_size(input)), output);
        Self { picture, ..self }
    }

    /// All of the input fills all of the output.
    pub fn whole(input: &VideoInfo, output: &VideoInfo) -> Self {
        Self {
            crop: Rect::whole(input),
            picture: Rect::whole(output),
            orientation: Orientation::default(),
        }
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
