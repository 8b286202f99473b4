//! Finds the straight line segments of a picture, as arcs of great circles.
//!
//! Edge points are found as in Canny's detector, and chained while their gradients agree. Each chain is split
//! until its rays lie in one plane, so a line that the lens bends is still one segment.

use glam::{DVec2, DVec3, Vec2};

use super::{least_axis, outer};
use crate::stitch::solver::model::Camera;
use crate::stitch::solver::picture::Grid;

/// The faintest gradient of an edge, in grey levels per sample.
const MIN_GRADIENT: f32 = 2.0;
/// The fewest points of a segment, and how many samples they may lie from its chord.
const MIN_POINTS: usize = 14;
const MAX_BEND: f64 = 1.2;

#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    pub middle: DVec3,
    /// The normal of the plane through the segment and the rig.
    pub normal: DVec3,
    /// In radians.
    pub length: f64,
}

impl Segment {
    fn through(rays: &[DVec3]) -> Self {
        let (first, last) = (rays[0], rays[rays.len() - 1]);
        Self {
            middle: (first + last).normalize(),
            normal: least_axis(rays.iter().copied().map(outer).sum()),
            length: first.angle_between(last),
        }
    }
}

/// A sample where the gradient is greater than on both sides of the edge.
#[derive(Clone, Copy)]
struct EdgePoint {
    /// In the grid, to a fraction of a sample.
    position: Vec2,
    gradient: Vec2,
}

/// The segments that a camera shows at its middle moment.
pub(super) fn find(camera: &Camera) -> Vec<Segment> {
    let (source, step) = (camera.source, 1.6 * camera.unit);
    let grid = source.grid(source.moments.len() / 2, step);
    let ray = |position: &Vec2| {
        let DVec2 { x, y } = position.as_dvec2();
        let pixel = grid.pixel(x, y);
        // The border of the picture is no line of the scene.
        (source.edge_distance(pixel) > 6.0 * step).then(|| camera.ray(pixel))?
    };
    let mut segments = Vec::new();
    for chain in chains(edge_points(&grid), grid.width) {
        let rays = Vec::from_iter(chain.iter().filter_map(ray));
        split(&rays, &mut segments);
    }
    segments
}

/// The gradient at each sample, by Sobel's weights after smoothing. It is 0 along the border.
fn gradients(grid: &Grid) -> Vec<Vec2> {
    let (width, count) = (grid.width, grid.values.len());
    let smoothed = |values: &[f32], stride: usize| {
        let mut result = values.to_vec();
        for at in stride..count.saturating_sub(stride) {
            result[at] = (values[at - stride] + 2.0 * values[at] + values[at + stride]) / 4.0;
        }
        result
    };
    let values = smoothed(&smoothed(&grid.values, 1), width);
    let (across, down) = (smoothed(&values, width), smoothed(&values, 1));
    let mut gradients = vec![Vec2::ZERO; count];
    for y in 2..grid.height.saturating_sub(2) {
        for at in y * width + 2..((y + 1) * width).saturating_sub(2) {
            gradients[at] = 0.5
                * Vec2::new(
                    across[at + 1] - across[at - 1],
                    down[at + width] - down[at - width],
                );
        }
    }
    gradients
}

/// The edge point at each sample that has one.
fn edge_points(grid: &Grid) -> Vec<Option<EdgePoint>> {
    let (gradients, width) = (gradients(grid), grid.width);
    let point = |(at, &gradient): (usize, &Vec2)| {
        if gradient.length_squared() < MIN_GRADIENT * MIN_GRADIENT {
            return None;
        }
        let (stride, way) = match gradient.x.abs() > gradient.y.abs() {
            true => (1, Vec2::X),
            false => (width, Vec2::Y),
        };
        let [before, here, after] = [at - stride, at, at + stride].map(|it| gradients[it].length());
        (here > before && here >= after).then(|| {
            let peak = 0.5 * (after - before) / (2.0 * here - before - after);
            EdgePoint {
                position: Vec2::new((at % width) as f32, (at / width) as f32) + way * peak,
                gradient: gradient / here,
            }
        })
    };
    gradients.iter().enumerate().map(point).collect()
}

/// Groups neighbouring points whose gradients agree. Each group is in order along its edge.
fn chains(mut points: Vec<Option<EdgePoint>>, width: usize) -> Vec<Vec<Vec2>> {
    /// The cosine of the angle by which a gradient may differ from the chain's mean.
    const AGREEMENT: f32 = 0.92;
    let mut chains = Vec::new();
    for seed in 0..points.len() {
        let Some(first) = points[seed].take() else {
            continue;
        };
        let (mut chain, mut open, mut sum) = (vec![first.position], vec![seed], first.gradient);
        while let Some(at) = open.pop() {
            let least = AGREEMENT * sum.length();
            for next in [at - width, at, at + width]
                .map(|it| [it - 1, it, it + 1])
                .as_flattened()
            {
                if let Some(point) = points[*next].take_if(|it| it.gradient.dot(sum) > least) {
                    chain.push(point.position);
                    open.push(*next);
                    sum += point.gradient;
                }
            }
        }
        if chain.len() >= MIN_POINTS {
            chain.sort_by(|a, b| sum.perp_dot(*a).total_cmp(&sum.perp_dot(*b)));
            chains.push(chain);
        }
    }
    chains
}

/// Adds the straight parts of a chain of rays, by the Douglas-Peucker algorithm.
fn split(rays: &[DVec3], segments: &mut Vec<Segment>) {
    if rays.len() < MIN_POINTS {
        return;
    }
    let (first, last) = (rays[0], rays[rays.len() - 1]);
    let (normal, sample) = (
        first.cross(last).normalize_or_zero(),
        first.angle_between(last) / rays.len() as f64,
    );
    let bend = |index: &usize| rays[*index].dot(normal).abs();
    let farthest = (1..rays.len() - 1).max_by(|a, b| bend(a).total_cmp(&bend(b)));
    match farthest.filter(|it| bend(it) > MAX_BEND * sample) {
        Some(corner) => {
            split(&rays[..corner], segments);
            split(&rays[corner..], segments);
        }
        None => segments.push(Segment::through(rays)),
    }
}
