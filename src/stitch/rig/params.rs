//! Cameras and views as numbers for `projection.cuh`, which evaluates them on the GPU.

use bytemuck::{Pod, Zeroable};
use glam::{DAffine2, DMat2, DMat3, DVec2};

use super::lens::Model;
use super::{Camera, LensMapping, Optics, Projection, View};

/// Mirrors `Mapping` in `projection.cuh`.
enum Mapping {
    Tangent,
    Linear,
    Sine,
    Cylindrical,
    Equirectangular,
}

/// Mirrors `Distortion` in `projection.cuh`.
enum Distortion {
    Panotools,
    Pinhole,
    Fisheye,
}

/// Mirrors `Optics` in `projection.cuh`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct OpticsParams {
    world_to_camera: [f32; 9],
    offset: [f32; 3],
    /// All zero unless the scene is flat.
    plane: [f32; 3],
    xi: f32,
    /// A ray at the angle θ lands at the radius `scale` times the mapping's function of `rate`·θ.
    mapping: u32,
    rate: f32,
    scale: f32,
    max_radius: f32,
    distortion: u32,
    coefficients: [f32; 8],
    /// The rows of a matrix from the distorted point to the frame, where the first pixel's centre is at 0.5.
    to_frame: [f32; 6],
}

impl OpticsParams {
    /// `None` for a camera that is a look-up table.
    pub fn of(camera: &Camera) -> Option<Self> {
        let Optics::Model { pose, lens } = &camera.optics else {
            return None;
        };
        let by_intrinsics = |it: super::Intrinsics| {
            DAffine2::from_mat2_translation(DMat2::from_diagonal(it.focal), it.centre)
        };
        let (mapping, focal, distortion, numbers, to_pixel) = match &lens.model {
            Model::Panotools(it) => {
                let shear = DMat2::from_cols_array(&[1.0, it.shear.y, it.shear.x, 1.0]);
                let to_pixel = DAffine2::from_mat2_translation(
                    shear * it.radial_unit,
                    shear * it.shift + it.centre,
                );
                let focal = it.focal / it.radial_unit;
                (
                    it.mapping,
                    focal,
                    Distortion::Panotools,
                    &it.radial[..],
                    to_pixel,
                )
            }
            Model::Pinhole(intrinsics, numbers) => (
                LensMapping::RECTILINEAR,
                1.0,
                Distortion::Pinhole,
                &numbers[..],
                by_intrinsics(*intrinsics),
            ),
            Model::Fisheye(intrinsics, numbers) => (
                LensMapping::EQUIDISTANT,
                1.0,
                Distortion::Fisheye,
                &numbers[..],
                by_intrinsics(*intrinsics),
            ),
        };
        let (mapping, rate, scale) = match mapping {
            LensMapping::Factor(k) if k > 0.0 => (Mapping::Tangent, k, 1.0 / k),
            LensMapping::Factor(k) if k < 0.0 => (Mapping::Sine, -k, -1.0 / k),
            LensMapping::Factor(_) => (Mapping::Linear, 1.0, 1.0),
            LensMapping::Thoby => (Mapping::Sine, 0.713, 1.47),
            LensMapping::Cylindrical => (Mapping::Cylindrical, 1.0, 1.0),
            LensMapping::Equirectangular => (Mapping::Equirectangular, 1.0, 1.0),
        };
        let [origin, x, y] = [DVec2::ZERO, DVec2::X, DVec2::Y]
            .map(|point| camera.stored(to_pixel.transform_point2(point)) + 0.5);
        let (x, y) = (x - origin, y - origin);
        Some(Self {
            world_to_camera: rows(pose.world_to_camera),
            offset: pose.offset.as_vec3().into(),
            plane: pose.plane.unwrap_or_default().as_vec3().into(),
            xi: lens.xi as f32,
            mapping: mapping as u32,
            rate: rate as f32,
            scale: (scale * focal) as f32,
            max_radius: lens.max_radius as f32,
            distortion: distortion as u32,
            coefficients: std::array::from_fn(|at| numbers.get(at).map_or(0.0, |it| *it as f32)),
            to_frame: [x.x, y.x, origin.x, x.y, y.y, origin.y].map(|it| it as f32),
        })
    }
}

/// Mirrors `View` in `projection.cuh`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct ViewParams {
    rotation: [f32; 9],
    /// Where the first pixel lies on the projection's plane, and how far apart pixels are there.
    origin: [f32; 2],
    pitch: [f32; 2],
    projection: u32,
}

impl ViewParams {
    pub fn of(view: &View) -> Self {
        let origin = view.on_plane(DVec2::ZERO);
        let projection = match view.projection() {
            Projection::Equirectangular => 0,
            Projection::Cylindrical => 1,
            Projection::Rectilinear => 2,
            Projection::Fisheye => 3,
            Projection::Stereographic => 4,
            Projection::Equisolid => 5,
            Projection::Mercator => 6,
            Projection::Cubemap => 7,
        };
        Self {
            rotation: rows(view.rotation),
            origin: origin.as_vec2().into(),
            pitch: (view.on_plane(DVec2::ONE) - origin).as_vec2().into(),
            projection,
        }
    }
}

fn rows(matrix: DMat3) -> [f32; 9] {
    matrix.transpose().as_mat3().to_cols_array()
}
