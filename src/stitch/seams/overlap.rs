//! The texels that two cameras both sample.

use std::ops::Range;

use crate::stitch::plan::SamplePoint;
use crate::stitch::plan::sphere::Level;

/// A texel's *place* is its number among those of the overlap.
pub struct Overlap {
    pub runs: Vec<Run>,
}

/// Texels that follow each other in one row.
pub struct Run {
    /// The first texel, its place, and its index among each camera's sample points.
    pub texel: usize,
    pub place: usize,
    points: [usize; 2],
    pub length: usize,
}

impl Run {
    pub fn texels(&self) -> Range<usize> {
        self.texel..self.texel + self.length
    }

    pub fn places(&self) -> Range<usize> {
        self.place..self.place + self.length
    }
}

impl Overlap {
    /// It relies on the points being sorted by texel.
    pub fn new([first, second]: [&[SamplePoint]; 2]) -> Self {
        let mut others = second.iter().enumerate().peekable();
        let shared = first.iter().enumerate().filter_map(|(own, point)| {
            while others.next_if(|it| it.1.texel < point.texel).is_some() {}
            let (other, _) = others.next_if(|it| it.1.texel == point.texel)?;
            Some((point.texel as usize, [own, other]))
        });
        let mut runs = Vec::<Run>::new();
        for (place, (texel, points)) in shared.enumerate() {
            match runs.last_mut() {
                Some(run) if run.texels().end == texel && texel % Level::FINEST.width() > 0 => {
                    run.length += 1
                }
                _ => runs.push(Run {
                    texel,
                    place,
                    points,
                    length: 1,
                }),
            }
        }
        Self { runs }
    }

    /// The number of texels.
    pub fn area(&self) -> usize {
        self.runs.last().map_or(0, |run| run.places().end)
    }

    /// The value at each place, from those at all sample points of the first camera or of the second.
    pub fn gather(&self, side: usize, at_points: &[f32]) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.area());
        for run in &self.runs {
            values.extend_from_slice(&at_points[run.points[side]..][..run.length]);
        }
        values
    }
}
