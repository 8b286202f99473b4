//! Which part of the input goes where in the output, and which way up.

use gst_video::{VideoInfo, VideoOrientationMethod};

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

    /// All of the input fills all of the output.
    pub fn whole(input: &VideoInfo, output: &VideoInfo) -> Self {
        Self {
            crop: Rect::whole(input),
            picture: Rect::whole(output),
            orientation: Orientation::default(),
        }
    }
}
