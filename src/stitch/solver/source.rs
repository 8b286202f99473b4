//! Divides the inputs into cameras: one for each input, or two where a frame holds two fisheyes.

use glam::{DVec2, UVec2};
use rayon::prelude::*;

use super::Input;
use super::circle::{self, Circle, Found};
use super::picture::{Grid, Pyramid, Sampler};
use super::select::quantile;
use crate::stitch::rig::centre_of;

/// The share of an image circle's radius that is used. The rim is dark and fringed.
const USABLE_RADIUS: f64 = 0.985;

/// The pictures of one camera. Positions are pixels of a frame of `size`, whatever size the pictures have.
#[derive(Clone)]
pub(super) struct Source<'a> {
    pub name: String,
    pub input: usize,
    /// The input's size, unless its frames are squeezed or a lens file describes them at another size.
    pub size: UVec2,
    /// The corners of the frame, or of the camera's half of it, without black bars.
    pub area: [DVec2; 2],
    pub circle: Option<Circle>,
    pub moments: &'a [Pyramid<'a>],
}

impl<'a> Source<'a> {
    /// A camera that fills the frames of an input.
    pub fn whole(input: usize, name: &str, size: UVec2, moments: &'a [Pyramid<'a>]) -> Self {
        Self {
            name: name.to_owned(),
            input,
            size,
            area: circle::inside_bars(moments, size),
            circle: None,
            moments,
        }
    }

    /// The corners of the rectangle that holds the camera's picture.
    pub fn bounds(&self) -> [DVec2; 2] {
        let [min, max] = self.area;
        self.circle.map_or([min, max], |Circle { centre, radius }| {
            [min.max(centre - radius), max.min(centre + radius)]
        })
    }

    pub fn centre(&self) -> DVec2 {
        self.circle.map_or(centre_of(self.size), |it| it.centre)
    }

    /// The pixels across which a field of view is quoted.
    pub fn width(&self) -> f64 {
        (self.circle).map_or(self.size.x.into(), |it| 2.0 * it.radius)
    }

    /// The pixels along the frame's longer side, or across the image circle.
    pub fn longer_side(&self) -> f64 {
        (self.circle).map_or(self.size.max_element().into(), |it| 2.0 * it.radius)
    }

    /// The radius that counts as 1 in a rig file's `distortion`.
    pub fn radial_unit(&self) -> f64 {
        (self.circle).map_or(f64::from(self.size.min_element()) / 2.0, |it| it.radius)
    }

    /// The distance from the middle to the farthest point of the picture.
    pub fn farthest(&self) -> f64 {
        (self.circle).map_or(self.size.as_dvec2().length() / 2.0, |it| it.radius)
    }

    /// The side of a square that is as large as the picture.
    pub fn span(&self) -> f64 {
        let [min, max] = self.bounds();
        (max - min).element_product().sqrt()
    }

    /// The pixels in one *unit*, which is about a thousandth of the picture's side. Errors and tolerances
    /// are in units, so that they do not depend on the resolution.
    pub fn unit(&self) -> f64 {
        let given = f64::from(self.size.y) / f64::from(self.moments[0].picture.size.y);
        (self.span() / 1000.0).max(0.6 * given)
    }

    /// Pixels to the border of the picture: positive inside it.
    #[inline]
    pub fn edge_distance(&self, pixel: DVec2) -> f64 {
        let [min, max] = self.area;
        let frame = (pixel - min).min(max - pixel).min_element();
        (self.circle).map_or(frame, |it| frame.min(it.radius - pixel.distance(it.centre)))
    }

    /// An input with fewer pictures than the others keeps showing its last.
    pub fn sampler(&self, moment: usize, step: f64) -> Sampler<'a> {
        self.moments[moment.min(self.moments.len() - 1)].sampler(self.size, step)
    }

    pub fn grid(&self, moment: usize, step: f64) -> Grid {
        Grid::new(self.sampler(moment, step), self.bounds(), step)
    }

    /// Takes positions to be pixels of a frame of another size.
    pub fn resize(&mut self, size: UVec2) {
        let scale = size.as_dvec2() / self.size.as_dvec2();
        let moved = |pixel: DVec2| (pixel + 0.5) * scale - 0.5;
        self.circle = self.circle.map(|it| Circle {
            centre: moved(it.centre),
            radius: it.radius * scale.min_element(),
        });
        // Dividing first keeps the frame's own corners exact.
        let corner = |it: DVec2| (it + 0.5) / self.size.as_dvec2() * size.as_dvec2() - 0.5;
        (self.size, self.area) = (size, self.area.map(corner));
    }

    /// The camera in a rectangle of the frame, and its image circle if it has one.
    fn within(&self, [from, to]: [DVec2; 2]) -> (Self, Option<Found>) {
        let [min, max] = [self.area[0].max(from), self.area[1].min(to)];
        let camera = Self {
            area: [min, max],
            ..self.clone()
        };
        let found = circle::find(self.moments, self.size, [from, to], min.midpoint(max));
        (camera, found)
    }

    /// The two cameras of a frame that holds two image circles. Such frames are often squeezed from 2:1 to
    /// 16:9.
    fn split(&self) -> Option<[(Self, Option<Found>); 2]> {
        let (axis, places) = match self.size.x >= self.size.y {
            true => (0, ["left", "right"]),
            false => (1, ["top", "bottom"]),
        };
        let halves_at = |size: UVec2| {
            let (mut whole, mut half) = (self.clone(), size.as_dvec2());
            whole.resize(size);
            half[axis] /= 2.0;
            let starts = [DVec2::ZERO, size.as_dvec2() - half];
            let halves = starts.map(|start| whole.within([start - 0.5, start + half - 0.5]));
            let [(first, contrast), (second, also)] = [halves[0].1?, halves[1].1?];
            let are_alike = (first.radius / second.radius).ln().abs() < 0.07;
            (are_alike && first.radius < 0.57 * half[axis]).then_some((contrast + also, halves))
        };
        let mut unsqueezed = self.size;
        unsqueezed[axis] = 2 * self.size[1 - axis];
        let stretch = f64::from(unsqueezed[axis]) / f64::from(self.size[axis]);
        let sizes = [
            Some(self.size),
            (stretch.ln().abs() > 0.03).then_some(unsqueezed),
        ];
        let found = sizes.into_iter().flatten().filter_map(halves_at);
        let (_, mut halves) = found.max_by(|a, b| a.0.total_cmp(&b.0))?;
        for ((half, _), place) in halves.iter_mut().zip(places) {
            half.name = format!("{} ({place})", self.name);
        }
        Some(halves)
    }
}

/// The cameras of the inputs, with their image circles if `find_circles`.
pub(super) fn sources<'a>(
    inputs: &[Input],
    pyramids: &'a [Vec<Pyramid<'a>>],
    find_circles: bool,
) -> Vec<Source<'a>> {
    let divide = |(index, input): (usize, &Input)| {
        let whole = Source::whole(index, &input.name, input.size, &pyramids[index]);
        if !find_circles {
            return vec![(whole, None)];
        }
        let frame = [DVec2::splat(-0.5), whole.size.as_dvec2() - 0.5];
        (whole.split()).map_or_else(|| vec![whole.within(frame)], Vec::from)
    };
    let cameras: Vec<_> = inputs.par_iter().enumerate().flat_map(divide).collect();
    let agreed = |(source, own): &(Source<'a>, Option<Found>)| {
        let alike = cameras.iter().filter(|it| it.0.size == source.size);
        let circle = agree(*own, &alike.map(|it| it.1).collect::<Vec<_>>());
        Source {
            circle,
            ..source.clone()
        }
    };
    cameras.iter().map(agreed).collect()
}

/// A camera's usable circle, given what was found in all cameras of its size. They most likely have the same
/// lens, whereas a dark scene can hide a circle or feign one.
fn agree(own: Option<Found>, alike: &[Option<Found>]) -> Option<Circle> {
    let found = || alike.iter().flatten();
    let (clearest, _) = found().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let is_similar = |it: &Circle| (it.radius / clearest.radius - 1.0).abs() < 0.08;
    let similar = found().map(|it| it.0).filter(is_similar);
    (2 * found().count() >= alike.len()).then(|| Circle {
        centre: (own.map(|it| it.0).filter(is_similar)).map_or(clearest.centre, |it| it.centre),
        radius: USABLE_RADIUS * quantile(similar.map(|it| it.radius), 0.4),
    })
}
