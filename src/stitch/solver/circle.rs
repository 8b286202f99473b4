//! Finds the image circle of a fisheye, and black bars at the sides of a frame.

use std::f64::consts::TAU;

use glam::{DVec2, DVec3, UVec2};

use super::picture::{Grid, Pyramid};
use super::select::quantile;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Circle {
    pub centre: DVec2,
    pub radius: f64,
}

/// A circle, and how much brighter its inside is than its outside, from 0 to 1.
pub(super) type Found = (Circle, f64);

/// The least contrast of an image circle.
const MIN_CONTRAST: f64 = 0.25;
/// The contrast that no curve in a scene has.
const SURE_CONTRAST: f64 = 0.5;
/// What counts as dark outside an image circle, however dark the scene is.
const DARK: f64 = 60.0;

/// The image circle in a rectangle of a frame of `size`. The rectangle may cut off parts of it. Its centre is
/// looked for near `middle`.
pub(super) fn find(
    moments: &[Pyramid],
    size: UVec2,
    bounds: [DVec2; 2],
    middle: DVec2,
) -> Option<Found> {
    let [min, max] = bounds;
    let sides = max - min;
    let step = sides.min_element() / 50.0;
    let brightness = |step| Brightness::new(moments, size, bounds, step, middle);
    let coarse = brightness(step);
    if !coarse.has_dark_corners() {
        return None;
    }
    let radii = (16..).map(|steps| f64::from(steps) * step);
    let radii = radii.take_while(|&radius| radius < 0.48 * sides.length());
    let shifts = || (-5..=5).map(|steps| f64::from(steps) * step);
    let circles = radii.flat_map(|radius| {
        shifts()
            .flat_map(move |x| shifts().map(move |y| (middle + DVec2::new(x, y)).extend(radius)))
    });
    let mut best = coarse.best_of(circles, 64)?;
    let contrast = coarse.contrast(best, 256);
    for finer in [2.0, 4.0, 8.0] {
        let step = step / finer;
        let near = |index: i32| {
            let steps = [index % 7, index / 7 % 7, index / 49].map(|it| f64::from(it - 3));
            best + DVec3::from(steps) * step / 2.0
        };
        best = brightness(step).best_of((0..343).map(near), 180)?;
    }
    let circle = Circle {
        centre: best.truncate(),
        radius: best.z,
    };
    // A bright sky lights up part of the barrel.
    let dark_share = if contrast > SURE_CONTRAST { 0.6 } else { 0.9 };
    let is_circle = contrast > MIN_CONTRAST && coarse.is_dark_outside(circle, dark_share);
    is_circle.then_some((circle, contrast))
}

/// The brightest that each place gets at any moment.
struct Brightness {
    grid: Grid,
    step: f64,
    /// How bright the light that scatters in the lens barrel may be, to judge by the scene.
    glare: f64,
    /// Where a circle's centre is expected.
    middle: DVec2,
}

impl Brightness {
    fn new(moments: &[Pyramid], size: UVec2, bounds: [DVec2; 2], step: f64, middle: DVec2) -> Self {
        let grid_of = |moment: &Pyramid| Grid::new(moment.sampler(size, step), bounds, step);
        let mut grid = grid_of(&moments[0]);
        for other in moments[1..].iter().map(grid_of) {
            for (value, other) in grid.values.iter_mut().zip(other.values) {
                *value = value.max(other);
            }
        }
        let median = quantile(grid.values.iter().map(|&it| it.into()), 0.5);
        Self {
            grid,
            step,
            glare: 0.7 * median,
            middle,
        }
    }

    fn is_dark(&self, value: f64) -> bool {
        value < self.glare.max(DARK)
    }

    fn at(&self, pixel: DVec2) -> Option<f64> {
        let at = (pixel - self.grid.pixel(0.0, 0.0)) / self.step;
        let (x, y, width) = (at.x as usize, at.y as usize, self.grid.width);
        (at.min_element() >= 0.0 && x + 1 < width && y + 1 < self.grid.height).then(|| {
            let (right, down) = (at.x - x as f64, at.y - y as f64);
            let row = |y: usize| {
                let values = &self.grid.values[y * width + x..];
                f64::from(values[0]) * (1.0 - right) + f64::from(values[1]) * right
            };
            row(y) * (1.0 - down) + row(y + 1) * down
        })
    }

    fn has_dark_corners(&self) -> bool {
        let (values, width) = (&self.grid.values, self.grid.width);
        let corners = [0, width - 1, values.len() - width, values.len() - 1];
        let is_dark = |&&corner: &&usize| self.is_dark(values[corner].into());
        corners.iter().filter(is_dark).count() >= 3
    }

    /// The circle, as x, y and radius, that has the most contrast at `count` points. Circles near the middle
    /// are preferred, because light in the lens barrel makes a second edge, and a circle can follow parts of both.
    fn best_of(&self, circles: impl Iterator<Item = DVec3>, count: u32) -> Option<DVec3> {
        let scored = circles.map(|circle| {
            let off_middle = circle.truncate().distance(self.middle) / (0.15 * circle.z);
            (
                circle,
                self.contrast(circle, count) / (1.0 + off_middle * off_middle),
            )
        });
        Some(scored.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
    }

    /// The mean fall in brightness across a circle. It is relative, so that a dark scene counts like a bright
    /// one, and limited, so that a short bright arc does not outweigh the rest.
    fn contrast(&self, circle: DVec3, count: u32) -> f64 {
        // In a bright scene, the faint outer edge of the glare must not pass for the circle.
        let softening = self.glare.max(45.0);
        let turn = DVec2::from_angle(TAU / f64::from(count));
        let (mut direction, mut sum, mut seen) = (DVec2::X, 0.0, 0);
        for _ in 0..count {
            direction = turn.rotate(direction);
            let at = |offset: f64| self.at(circle.truncate() + direction * (circle.z + offset));
            if let (Some(inside), Some(outside)) = (at(-self.step), at(self.step)) {
                sum += (2.5 * (inside - outside) / (inside + outside + softening)).clamp(-1.0, 1.0);
                seen += 1;
            }
        }
        sum / f64::from(seen.max(count / 3))
    }

    /// Whether at least a `share` of the frame outside a circle is dark.
    fn is_dark_outside(&self, circle: Circle, share: f64) -> bool {
        let width = self.grid.width;
        let outside = (self.grid.values.iter().enumerate()).filter(|(index, _)| {
            let pixel = (self.grid).pixel((index % width) as f64, (index / width) as f64);
            pixel.distance(circle.centre) > circle.radius + 1.5 * self.step
        });
        self.is_dark(quantile(outside.map(|(_, &value)| value.into()), share))
    }
}

/// The corners of what remains of a frame of `size` without bars that are evenly black at every moment.
pub(super) fn inside_bars(moments: &[Pyramid], size: UVec2) -> [DVec2; 2] {
    /// Black is 16 in video of limited range, and compression adds a little.
    const BLACK: u8 = 20;
    const NOISE: u8 = 3;
    let (mut min, mut max) = (DVec2::ONE, DVec2::ZERO);
    for picture in moments.iter().map(|moment| moment.picture) {
        let mut columns = vec![0; picture.size.x as usize];
        let mut rows = Vec::new();
        for row in picture.rows() {
            rows.push(row.iter().copied().fold(0, u8::max));
            for (brightest, &value) in columns.iter_mut().zip(row) {
                *brightest = value.max(*brightest);
            }
        }
        for (axis, lines) in [columns, rows].into_iter().enumerate() {
            let black = (lines.iter().copied().fold(BLACK, u8::min)) + NOISE;
            // Two more lines go with a bar, because its edge is blurred.
            let share = |count: usize| match count {
                0 => 0.0,
                _ => ((count + 2) as f64 / lines.len() as f64).min(0.4),
            };
            let is_bar = |line: &&u8| **line <= black;
            min[axis] = min[axis].min(share(lines.iter().take_while(is_bar).count()));
            max[axis] = max[axis].max(1.0 - share(lines.iter().rev().take_while(is_bar).count()));
        }
    }
    [min, max].map(|share| share * size.as_dvec2() - 0.5)
}
