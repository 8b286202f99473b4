//! The flow map: where to sample neighbouring cameras in order to match them, and how their flow then
//! shifts each camera on the sphere.
//!
//! Each pair of neighbours is *rectified*, as in stereo vision: both are resampled so that the seam runs down
//! the picture, and parallax moves things along the rows. The pairs are stacked into one left and one right
//! picture, so the search for the flow knows nothing of cameras. It gives a vector for each *cell* of 2x2
//! rectified pixels.

mod coverage;
mod rectification;
mod room;

use std::f64::consts::TAU;
use std::iter::repeat_n;

use bytemuck::{Pod, Zeroable};
use coverage::Coverage;
use glam::{DVec2, Vec2};
use rayon::prelude::*;
use rectification::Rectification;
use room::Room;

use super::sphere::Level;
use super::{Parallax, Scene};

const TEXELS: usize = Level::FINEST.texels();
/// The angle of a rectified pixel, unless the cameras are coarser.
const FINEST_PITCH: f64 = TAU / 1024.0;
/// The most angle that the rectified pictures span across a seam, and the most parallax that is looked for.
const MOST_WIDTH: f64 = MOST_COLUMNS as f64 * FINEST_PITCH;
const MOST_PARALLAX: f64 = TAU / 32.0;
/// The rows without pixels that keep the stacked pairs apart.
const GAP: usize = 8;
/// Where an overlap is wider than that, the correction fades out over this angle.
const FADE_ANGLE: f64 = TAU / 48.0;
/// A shift leaves this many source pixels to the border of the usable area, for the sampling filter.
const BORDER: f64 = 2.5;

/// A position in a frame is counted in these parts of a pixel, where bilinear filtering is exact.
pub const TAP_GRID: f32 = 4.0;
/// The greatest width of the rectified pictures.
pub const MOST_COLUMNS: usize = 128;
/// The number of disparities that are tried. Label 0 stands for minus half of that.
pub const LABELS: usize = 64;
/// Matching paths down and up the columns are cut into pieces of this many cells, which run in parallel.
pub const PIECE: usize = 32;

/// Where a camera sees one rectified pixel, in units of [`TAP_GRID`]. Its luma is the mean of 3x3 taps that
/// are `steps` apart. Mirrors `RectifiedPixel` in `stitch_flow.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct RectifiedPixel {
    /// Zero if the camera does not see the pixel.
    pub position: [u16; 2],
    pub steps: [[i8; 2]; 2],
}

impl RectifiedPixel {
    pub fn is_seen(&self) -> bool {
        self.position != [0; 2]
    }
}

/// How the flow of one pair shifts a camera at a texel. Mirrors `ShiftTerm` in `stitch_flow.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct ShiftTerm {
    /// Where the texel lies among the cells.
    pub cell: [f32; 2],
    /// The shift in source pixels for a flow of one rectified pixel along a row, and of one down a column.
    pub gains: [[f32; 2]; 2],
    /// The other camera's [`Room`] at the texel.
    pub room: f32,
    padding: u32,
}

/// A texel at which a camera is shifted. Mirrors `ShiftPoint` in `stitch_flow.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct ShiftPoint {
    /// For the two neighbours that have most room there. A term that is not needed is all zero.
    pub terms: [ShiftTerm; 2],
    /// By camera, then texel.
    pub index: u32,
    /// The longest shift that stays within the camera's usable area.
    pub longest: f32,
    /// This camera's [`Room`] at the texel.
    pub room: f32,
    padding: u32,
}

#[derive(Debug)]
pub struct FlowMap {
    /// The width of the rectified pictures. It is even, and so is their height.
    pub width: usize,
    /// The camera of each row, for the left picture and then for the right.
    pub cameras: Vec<u32>,
    /// Those rows' pixels.
    pub pixels: Vec<RectifiedPixel>,
    /// The most flow along a row that is looked for, in rectified pixels.
    pub most_disparity: i32,
    /// Sorted by index.
    pub points: Vec<ShiftPoint>,
    /// For each texel, a bit for each camera that has a point there.
    shifted: Vec<u32>,
}

/// A pair of cameras, and its place in the stack.
struct StackedPair {
    cameras: [usize; 2],
    rectification: Rectification,
    top: usize,
    pixels: [Vec<RectifiedPixel>; 2],
    rooms: [Room; 2],
}

impl FlowMap {
    pub(super) fn new(scene: &Scene) -> Option<Self> {
        if scene.settings.parallax == Parallax::Off || scene.present.len() < 2 {
            return None;
        }
        let coverage = Coverage::new(scene);
        let pitch = FINEST_PITCH.max(1.5 * coverage.pixel_angle(scene)?);
        let rectified = (coverage.seams.par_iter()).filter_map(|(&cameras, _)| {
            Some((
                cameras,
                Rectification::new(scene, &coverage, cameras, pitch)?,
            ))
        });
        let rectified: Vec<_> = rectified.collect();
        let needed = rectified
            .iter()
            .map(|(_, it)| it.overlap_width)
            .reduce(f64::max)?;
        let width = 2 * (needed.min(MOST_WIDTH) / pitch / 2.0).round().max(4.0) as usize;
        let (mut pairs, mut top) = (Vec::new(), 0);
        for (cameras, rectification) in rectified {
            let rows = rectification.rows + GAP;
            let pixels =
                cameras.map(|camera| rectified_picture(scene, camera, &rectification, width));
            let rooms = pixels.each_ref().map(|pixels| Room::new(pixels, width));
            pairs.push(StackedPair {
                cameras,
                rectification,
                top,
                pixels,
                rooms,
            });
            top += rows;
        }
        let (mut cameras, mut pixels) = (Vec::new(), Vec::new());
        for (side, pair) in (0..2).flat_map(|side| pairs.iter().map(move |pair| (side, pair))) {
            cameras.extend(repeat_n(
                pair.cameras[side] as u32,
                pair.rectification.rows + GAP,
            ));
            pixels.extend(&pair.pixels[side]);
            pixels.extend(repeat_n(RectifiedPixel::zeroed(), GAP * width));
        }
        let points: Vec<_> = (scene.present.par_iter())
            .flat_map(|&camera| {
                (0..TEXELS)
                    .into_par_iter()
                    .map(move |texel| (camera, texel))
            })
            .filter_map(|(camera, texel)| {
                shift_point(scene, &coverage, &pairs, width, camera, texel)
            })
            .collect();
        let mut shifted = vec![0; TEXELS];
        for point in &points {
            shifted[point.index as usize % TEXELS] |= 1 << (point.index as usize / TEXELS);
        }
        (!points.is_empty()).then(|| Self {
            width,
            cameras,
            pixels,
            most_disparity: (MOST_PARALLAX / pitch).round() as i32,
            points,
            shifted,
        })
    }

    /// The height of the rectified pictures.
    pub fn height(&self) -> usize {
        self.cameras.len() / 2
    }

    /// Whether a camera may be shifted anywhere within `bounds` on the sphere. `None` stands for anywhere.
    pub(super) fn shifts(&self, camera: u32, bounds: Option<[Vec2; 2]>) -> bool {
        bounds.is_none_or(|[first, last]| {
            let (first, last) = (first.floor().as_ivec2(), last.floor().as_ivec2() + 1);
            let is_shifted = |x, y| self.shifted[Level::FINEST.index(x, y)] >> camera & 1 != 0;
            (first.y..=last.y).any(|y| (first.x..=last.x).any(|x| is_shifted(x, y)))
        })
    }
}

/// The column of the seam.
fn middle(width: usize) -> f64 {
    (width - 1) as f64 / 2.0
}

/// How far a camera's pixel moves with a rectified pixel along the row, and with one down the column.
fn derivatives(
    scene: &Scene,
    camera: usize,
    rectification: &Rectification,
    at: DVec2,
    pixel: DVec2,
) -> Option<[DVec2; 2]> {
    const STEP: f64 = 0.01;
    let along = |by: DVec2| {
        Some((scene.rig.cameras[camera].project(rectification.ray(at + by * STEP))? - pixel) / STEP)
    };
    Some([along(DVec2::X)?, along(DVec2::Y)?])
}

fn rectified_picture(
    scene: &Scene,
    camera: usize,
    rectification: &Rectification,
    width: usize,
) -> Vec<RectifiedPixel> {
    let pixel = |index: usize| {
        let at = DVec2::new(
            (index % width) as f64 - middle(width),
            (index / width) as f64,
        );
        rectified_pixel(scene, camera, rectification, at).unwrap_or(RectifiedPixel::zeroed())
    };
    (0..rectification.rows * width)
        .into_par_iter()
        .map(pixel)
        .collect()
}

fn rectified_pixel(
    scene: &Scene,
    camera: usize,
    rectification: &Rectification,
    at: DVec2,
) -> Option<RectifiedPixel> {
    /// The distance between taps, in rectified pixels. Their slight blur helps the search for fractions of a pixel.
    const SPACING: f64 = 0.45;
    let hit = (scene.rig.locate(camera, rectification.ray(at))).filter(|hit| hit.edge > 1.0)?;
    let steps = derivatives(scene, camera, rectification, at, hit.pixel)?.map(|it| it * SPACING);
    (steps[0].length() + steps[1].length() + 1.0 < hit.edge).then(|| RectifiedPixel {
        position: ((hit.pixel + 0.5) * f64::from(TAP_GRID))
            .round()
            .as_u16vec2()
            .into(),
        steps: steps.map(|step| (step * f64::from(TAP_GRID)).round().as_i8vec2().into()),
    })
}

fn shift_point(
    scene: &Scene,
    coverage: &Coverage,
    pairs: &[StackedPair],
    width: usize,
    camera: usize,
    texel: usize,
) -> Option<ShiftPoint> {
    let place = &coverage.texels[texel];
    let ray = (place.is_shared() && place.is_seen_by(camera)).then_some(place.ray)?;
    let hit = scene
        .rig
        .locate(camera, ray)
        .filter(|hit| hit.edge > BORDER)?;
    // A pair's term, and this camera's room.
    let term = |pair: &StackedPair| {
        let side = pair.cameras.iter().position(|it| *it == camera)?;
        let (rectification, other) = (&pair.rectification, pair.cameras[1 - side]);
        let at = place
            .is_seen_by(other)
            .then(|| rectification.position(ray))?;
        if at.x.abs() >= middle(width) - 1.0 || at.y >= (rectification.rows - 2) as f64 {
            return None;
        }
        let to_side = MOST_WIDTH / 2.0 - (at.x.abs() + 2.0) * rectification.pitch;
        let fade = (to_side / FADE_ANGLE).clamp(0.0, 1.0);
        let own = derivatives(scene, camera, rectification, at, hit.pixel)?;
        let at = at + DVec2::new(middle(width), 0.0);
        let term = ShiftTerm {
            cell: ((at + DVec2::new(0.0, pair.top as f64)) / 2.0)
                .as_vec2()
                .into(),
            // The flow leads from the left picture to the right one.
            gains: own.map(|it| (it * fade * [-1.0, 1.0][side]).as_vec2().into()),
            room: pair.rooms[1 - side].at(at),
            padding: 0,
        };
        Some((term, pair.rooms[side].at(at)))
    };
    let mut terms: Vec<_> = pairs.iter().filter_map(term).collect();
    terms.sort_by(|a, b| b.0.room.total_cmp(&a.0.room));
    Some(ShiftPoint {
        terms: std::array::from_fn(|at| terms.get(at).map_or(ShiftTerm::zeroed(), |it| it.0)),
        index: (camera * TEXELS + texel) as u32,
        longest: (hit.edge - BORDER) as f32,
        room: terms.first()?.1,
        padding: 0,
    })
}
