//! Rigs that need no calibration.

use glam::{DVec2, UVec2};

use super::{
    Camera, Lens, LensMapping, MAX_SIDE, Optics, Panotools, Pose, Projection, Rig, View, centre_of,
};

impl Rig {
    /// Level cameras at even steps to the right, the first facing forward, each overlapping its neighbours by
    /// a sixth of its view. With fewer than four cameras the lenses are assumed to be fisheyes.
    pub fn ring(sizes: &[UVec2]) -> Self {
        let step = 360.0 / sizes.len().max(2) as f64;
        let mapping = if sizes.len() < 4 {
            LensMapping::EQUIDISTANT
        } else {
            LensMapping::RECTILINEAR
        };
        let cameras = sizes.iter().enumerate().map(|(pad, &size)| {
            let focal = mapping
                .focal_length(f64::from(size.x), step * 1.2)
                .unwrap_or(1.0);
            let lens = Panotools::ideal(mapping, focal, centre_of(size));
            ideal_camera(pad, size, step * pad as f64, lens)
        });
        let widest = sizes.iter().map(|size| size.x).max().unwrap_or(0);
        let width = (2 * widest).next_multiple_of(4).clamp(4, MAX_SIDE);
        Self {
            cameras: cameras.collect(),
            canvas: View::sphere(UVec2::new(width, width / 2)),
        }
    }

    /// A mosaic, row by row, with each picture as large as fits its cell. With no `canvas` size, a cell
    /// is as large as the largest picture.
    ///
    /// The canvas is a flat wall, and each camera faces it through a lens shifted towards its own cell.
    pub fn grid(sizes: &[UVec2], canvas: Option<UVec2>) -> Self {
        let count = sizes.len().max(1) as u32;
        let columns = (count - 1).isqrt() + 1;
        let cells = UVec2::new(columns, count.div_ceil(columns));
        let largest = sizes.iter().copied().fold(UVec2::ONE, UVec2::max);
        let canvas = canvas.unwrap_or((largest * cells).min(UVec2::splat(MAX_SIDE)));
        let cell = canvas.as_dvec2() / cells.as_dvec2();
        let cameras = sizes.iter().enumerate().map(|(pad, &size)| {
            let place = DVec2::new(
                f64::from(pad as u32 % columns),
                f64::from(pad as u32 / columns),
            );
            let from_centre = (place + 0.5) * cell - canvas.as_dvec2() / 2.0;
            let shrink = (size.as_dvec2() / cell).max_element();
            let focal = f64::from(canvas.x) / 2.0 * shrink;
            let centre = centre_of(size) - from_centre * shrink;
            ideal_camera(
                pad,
                size,
                0.0,
                Panotools::ideal(LensMapping::RECTILINEAR, focal, centre),
            )
        });
        Self {
            cameras: cameras.collect(),
            canvas: View::new(Projection::Rectilinear, canvas, 90.0),
        }
    }
}

fn ideal_camera(pad: usize, size: UVec2, yaw: f64, lens: Panotools) -> Camera {
    let (pose, lens) = (Pose::new(yaw, 0.0, 0.0), Lens::panotools(lens));
    Camera::new(pad, size, Optics::Model { pose, lens })
}
