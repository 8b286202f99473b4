//! One camera: where it points, its lens, and which of its pixels may be used.

use std::sync::Arc;

use glam::{DMat3, DVec2, DVec3, UVec2};

use super::frame_shape::{as_stored, as_upright};
use super::{Area, Lens, Photometry, Table, rotation};
use crate::convert::Orientation;

/// A camera of a rig. Methods take and give pixels of the frames as they are stored, whatever size and way
/// up was calibrated.
#[derive(Debug, Clone, PartialEq)]
pub struct Camera {
    /// The image file that the project names, for messages and for sharing a pad.
    pub name: String,
    /// The input that feeds it. Several cameras may share one.
    pub pad: usize,
    /// The size of the frames that arrive.
    pub size: UVec2,
    /// What turns those frames into the picture that was calibrated.
    pub orientation: Orientation,
    /// The frame size in whose pixels `optics`, `area` and `photometry` are given.
    pub calibrated_size: UVec2,
    /// The size of the frames that were calibrated, if they were squeezed and first stretched to
    /// `calibrated_size`.
    pub squeezed_size: Option<UVec2>,
    /// The calibrated pixels that the frames lack at each side, and at the top and the bottom.
    pub margin: DVec2,
    pub optics: Optics,
    pub area: Area,
    pub photometry: Photometry,
}

/// How a camera turns rays into pixels.
#[derive(Debug, Clone, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is the usual one, and is read per ray"
)]
pub enum Optics {
    Model { pose: Pose, lens: Lens },
    Table(Arc<Table>),
}

/// Where a camera points, and where it stands.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pose {
    pub(super) world_to_camera: DMat3,
    /// The position of the lens in the rig, in metres. It has no effect until [`super::Rig::at_distance`].
    pub position: DVec3,
    /// The position in units of the scene's distance.
    pub(super) offset: DVec3,
    /// The normal of the scene's plane, if the scene is flat. Otherwise it is a sphere round the rig.
    pub(super) plane: Option<DVec3>,
}

impl Pose {
    pub fn new(yaw: f64, pitch: f64, roll: f64) -> Self {
        Self::from_rotation(rotation(yaw, pitch, roll).transpose())
    }

    /// The matrix turns a ray of the world into the camera's axes, as OpenCV's R does.
    pub fn from_rotation(world_to_camera: DMat3) -> Self {
        Self {
            world_to_camera,
            position: DVec3::ZERO,
            offset: DVec3::ZERO,
            plane: None,
        }
    }

    pub fn at(self, position: DVec3) -> Self {
        Self { position, ..self }
    }

    /// Moves the camera by `offset`, looking at a plane at distance 1 in the given direction.
    pub fn translated(self, offset: DVec3, plane_yaw: f64, plane_pitch: f64) -> Self {
        let normal = rotation(plane_yaw, plane_pitch, 0.0) * DVec3::Z;
        Self {
            offset,
            plane: (offset != DVec3::ZERO).then_some(normal),
            ..self
        }
    }

    /// From the lens to where a unit ray from the rig's centre meets the scene, in the camera's axes.
    fn local_ray(&self, ray: DVec3) -> Option<DVec3> {
        let nearness = self.plane.map_or(1.0, |normal| normal.dot(ray));
        (nearness > 0.0).then(|| self.world_to_camera * (ray - self.offset * nearness))
    }
}

impl Camera {
    /// A camera that uses its whole frame and needs no photometric correction.
    pub fn new(pad: usize, size: UVec2, optics: Optics) -> Self {
        Self {
            name: String::new(),
            pad,
            size,
            orientation: Orientation::default(),
            calibrated_size: size,
            squeezed_size: None,
            margin: DVec2::ZERO,
            optics,
            area: Area::default(),
            photometry: Photometry::default(),
        }
    }

    /// The position of the lens in the rig, in metres.
    pub fn position(&self) -> DVec3 {
        match &self.optics {
            Optics::Model { pose, .. } => pose.position,
            Optics::Table(_) => DVec3::ZERO,
        }
    }

    /// The source position of a world ray, which may lie outside the frame. `None` where the lens forms
    /// no image.
    pub fn project(&self, ray: DVec3) -> Option<DVec2> {
        let calibrated = match &self.optics {
            Optics::Model { pose, lens } => lens.project(pose.local_ray(ray)?)?,
            Optics::Table(table) => table.look_up(ray)?,
        };
        let pixel = self.stored(calibrated);
        pixel.is_finite().then_some(pixel)
    }

    /// Pixels to the nearest border of the frame, the crop or a mask: positive where `pixel` may be used.
    pub fn edge_distance(&self, pixel: DVec2) -> f64 {
        let calibrated = self.calibrated(pixel);
        self.area
            .edge_distance(calibrated, self.calibrated_size, self.margin)
            * self.scale().min_element()
    }

    /// Pixels to the border of this camera's include masks: positive inside one, where the pixel is also
    /// usable.
    pub fn include_distance(&self, pixel: DVec2) -> f64 {
        if self.area.include_masks.is_empty() {
            return f64::NEG_INFINITY;
        }
        let include =
            self.area.include_distance(self.calibrated(pixel)) * self.scale().min_element();
        include.min(self.edge_distance(pixel))
    }

    /// Pixels to the nearest outline of one of this camera's masks.
    pub(super) fn mask_distance(&self, pixel: DVec2) -> f64 {
        self.area.mask_distance(self.calibrated(pixel)) * self.scale().min_element()
    }

    /// The share of light that reaches `pixel`. A renderer divides by it.
    pub fn vignetting(&self, pixel: DVec2) -> f64 {
        self.photometry
            .vignetting_at(self.calibrated(pixel), self.calibrated_size)
    }

    /// Where a pixel of the calibrated picture lies in the frames.
    pub fn stored(&self, calibrated: DVec2) -> DVec2 {
        let upright = (calibrated + 0.5 - self.margin) * self.scale() - 0.5;
        as_stored(self.orientation, upright, self.size)
    }

    fn calibrated(&self, pixel: DVec2) -> DVec2 {
        (as_upright(self.orientation, pixel, self.size) + 0.5) / self.scale() - 0.5 + self.margin
    }

    fn scale(&self) -> DVec2 {
        let upright = UVec2::from(self.orientation.swap_axes(self.size.into()));
        upright.as_dvec2() / (self.calibrated_size.as_dvec2() - 2.0 * self.margin)
    }
}
