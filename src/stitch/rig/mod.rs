//! Cameras and the canvas they are drawn on, as plain maths.
//!
//! Axes are x right, y down, z forward. Whole pixel coordinates are pixel centres, so a frame spans
//! -0.5 to its size less 0.5. Angles are degrees wherever a caller sees them.
//!
//! Calibrated lenses, the even ring, the grid and look-up tables all become cameras that turn a ray into
//! a source pixel, so a planner needs only [`View::ray`] and [`Rig::locate`].

mod area;
mod camera;
mod coverage;
mod frame_shape;
mod layout;
mod lens;
mod masks;
mod params;
mod photometry;
mod polygon;
mod table;
mod view;

pub use area::{Area, Bitmap, Shape};
pub use camera::{Camera, Optics, Pose};
pub use coverage::Coverage;
pub use frame_shape::FrameShape;
use glam::{DMat3, DVec2, DVec3, UVec2};
pub use lens::{Intrinsics, Lens, LensMapping, Panotools};
pub use params::{OpticsParams, ViewParams};
pub use photometry::{Photometry, Response};
pub use table::Table;
pub use view::{Projection, View};

/// The most cameras in one rig.
pub const MAX_CAMERAS: usize = 32;
/// The longest side of a camera frame or a canvas, in pixels.
pub const MAX_SIDE: u32 = 16384;

/// A set of cameras and the canvas that their project asks for.
#[derive(Debug, Clone, PartialEq)]
pub struct Rig {
    pub cameras: Vec<Camera>,
    pub canvas: View,
}

/// Where a ray lands in one camera.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hit {
    pub pixel: DVec2,
    /// Source pixels to the edge of the usable area: positive inside, negative outside.
    pub edge: f64,
}

impl Rig {
    /// Where `ray` lands in a camera. Areas under other cameras' include masks count as unusable.
    ///
    /// Hits outside the usable area are returned too, with a negative `edge`, so that a mesh can interpolate
    /// across the border.
    pub fn locate(&self, camera: usize, ray: DVec3) -> Option<Hit> {
        let own = &self.cameras[camera];
        let pixel = own.project(ray)?;
        let included_by_others = (self.cameras.iter().enumerate())
            .filter(|(index, other)| *index != camera && !other.area.include_masks.is_empty())
            .filter_map(|(_, other)| Some(other.include_distance(other.project(ray)?)))
            .fold(f64::NEG_INFINITY, f64::max);
        let allowed = (-included_by_others).max(own.include_distance(pixel));
        let edge = own.edge_distance(pixel).min(allowed);
        Some(Hit { pixel, edge })
    }

    /// Whether `ray` lands within `pixels` of the outline of a mask that can hide a part of `camera`.
    pub fn is_near_mask(&self, camera: usize, ray: DVec3, pixels: f64) -> bool {
        (self.cameras.iter().enumerate()).any(|(index, it)| {
            let has_masks =
                !it.area.include_masks.is_empty() || (index == camera && !it.area.masks.is_empty());
            has_masks && (it.project(ray)).is_some_and(|pixel| it.mask_distance(pixel) < pixels)
        })
    }

    /// The rig whose cameras agree on things that are `distance` metres from its centre.
    pub fn at_distance(mut self, distance: f64) -> Self {
        for camera in &mut self.cameras {
            if let Optics::Model { pose, .. } = &mut camera.optics
                && pose.position != DVec3::ZERO
            {
                pose.offset = pose.position / distance;
            }
        }
        self
    }

    /// How many pads feed the cameras.
    pub fn pad_count(&self) -> usize {
        let last = self.cameras.iter().map(|camera| camera.pad).max();
        last.map_or(0, |pad| pad + 1)
    }
}

/// The rotation from a camera's axes to the world's. Positive yaw looks right, pitch up, and roll turns
/// the picture clockwise.
pub fn rotation(yaw: f64, pitch: f64, roll: f64) -> DMat3 {
    DMat3::from_rotation_y(yaw.to_radians())
        * DMat3::from_rotation_x(pitch.to_radians())
        * DMat3::from_rotation_z(roll.to_radians())
}

/// The middle of a frame, in pixel coordinates.
pub fn centre_of(size: UVec2) -> DVec2 {
    (size.as_dvec2() - 1.0) / 2.0
}
