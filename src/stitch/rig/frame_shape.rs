//! How a camera's frames are meant to be shown, and whether a calibration describes them so or as stored.

use glam::{DVec2, DVec3, UVec2};

use super::{Camera, MAX_SIDE, Rig, centre_of};
use crate::convert::Orientation;

/// The frames on one pad.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FrameShape {
    /// As stored.
    pub size: UVec2,
    /// The width of a stored pixel over its height.
    pub pixel_aspect: f64,
    /// What makes the stored picture upright.
    pub orientation: Orientation,
}

impl From<UVec2> for FrameShape {
    /// Upright frames with square pixels.
    fn from(size: UVec2) -> Self {
        Self {
            size,
            pixel_aspect: 1.0,
            orientation: Orientation::default(),
        }
    }
}

impl FrameShape {
    /// The size of the picture when it is upright and has square pixels.
    pub fn display_size(&self) -> UVec2 {
        let width = (f64::from(self.size.x) * self.pixel_aspect).round() as u32;
        let sides = [width.clamp(1, 4 * MAX_SIDE), self.size.y];
        self.orientation.swap_axes(sides).into()
    }

    /// Whether a still of this size can be one of the frames, scaled and turned by `orientation`. Its pixels
    /// may have been made square or not.
    fn matches(&self, still: UVec2, orientation: Orientation) -> bool {
        let still = UVec2::from(orientation.swap_axes(still.into())).as_dvec2();
        [1.0, self.pixel_aspect].into_iter().any(|aspect| {
            let scale = self.size.as_dvec2() * DVec2::new(aspect, 1.0) / still;
            // Sizes are rounded, and often to a multiple of 16.
            scale.max_element() <= 1.02 * scale.min_element()
        })
    }

    /// Whether `camera` was calibrated on the stored pixels, and not on an upright picture.
    fn was_calibrated_as_stored(&self, camera: &Camera) -> bool {
        let fits = |orientation| self.matches(camera.expected_size(), orientation);
        match (fits(Orientation::default()), fits(self.orientation)) {
            (true, true) => self.is_turned_upright_by(camera).unwrap_or(false),
            (stored, _) => stored,
        }
    }

    /// Whether the camera's roll does the turning that the orientation asks for. `None` if it looks too
    /// steeply up or down to tell.
    fn is_turned_upright_by(&self, camera: &Camera) -> Option<bool> {
        const STEEPEST: f64 = 60.0;
        let stored = |point| as_stored(self.orientation, point, UVec2::ONE);
        let top = stored(DVec2::NEG_Y) - stored(DVec2::ZERO);
        if top == DVec2::NEG_Y {
            return Some(false);
        }
        let middle = (camera.area.centre()).unwrap_or(centre_of(camera.size));
        let ray =
            (camera.unproject(middle)).filter(|ray| ray.y.abs() < STEEPEST.to_radians().sin())?;
        let above = camera.project((ray + 0.01 * DVec3::NEG_Y).normalize())?;
        Some((above - middle).try_normalize()?.dot(top) > std::f64::consts::FRAC_1_SQRT_2)
    }
}

/// Where a pixel of the upright picture lies in a stored frame of `size`.
pub(super) fn as_stored(orientation: Orientation, pixel: DVec2, size: UVec2) -> DVec2 {
    mirrored(
        orientation,
        orientation.swap_axes(pixel.into()).into(),
        size,
    )
}

/// The inverse of [`as_stored`].
pub(super) fn as_upright(orientation: Orientation, pixel: DVec2, size: UVec2) -> DVec2 {
    (orientation.swap_axes(mirrored(orientation, pixel, size).into())).into()
}

fn mirrored(orientation: Orientation, pixel: DVec2, size: UVec2) -> DVec2 {
    let opposite = size.as_dvec2() - 1.0 - pixel;
    DVec2::select(orientation.mirrored.into(), opposite, pixel)
}

impl Camera {
    /// Makes it take frames of `shape`, whose upright picture it was calibrated on.
    pub fn fit_upright(&mut self, shape: &FrameShape) {
        (self.size, self.orientation) = (shape.size, shape.orientation);
    }

    /// Whether frames of `shape`, to which it is fitted, have another aspect ratio than was calibrated.
    pub fn is_cropped(&self, shape: &FrameShape) -> bool {
        !shape.matches(self.expected_size(), self.orientation)
    }

    fn expected_size(&self) -> UVec2 {
        self.squeezed_size.unwrap_or(self.calibrated_size)
    }

    /// Takes frames of another aspect ratio for the middle of the calibrated picture. That is how a camera
    /// makes 16:9 from a 4:3 sensor, and a stretched picture would have said so by its pixel aspect ratio.
    fn fit_crop(&mut self, shape: &FrameShape) {
        let shown = shape.size.as_dvec2() * DVec2::new(shape.pixel_aspect, 1.0);
        let shown = DVec2::from(self.orientation.swap_axes(shown.into()));
        let whole = self.calibrated_size.as_dvec2();
        self.margin = match self.is_cropped(shape) {
            true => (whole - shown * (whole / shown).min_element()) / 2.0,
            false => DVec2::ZERO,
        };
    }
}

impl Rig {
    /// The calibrated rig with each camera scaled and turned to the frames on its pad. `shapes` is indexed by
    /// pad, and a camera whose pad has none stays as it is. `docs/calibration.md` gives the rule to users.
    pub fn fitted(&self, shapes: &[Option<FrameShape>]) -> Self {
        let mut rig = self.clone();
        for camera in &mut rig.cameras {
            let Some(Some(shape)) = shapes.get(camera.pad) else {
                continue;
            };
            // Cameras that share a pad were calibrated on the same still.
            let mut sharing = (self.cameras.iter()).filter(|other| other.pad == camera.pad);
            match sharing.all(|other| shape.was_calibrated_as_stored(other)) {
                true => camera.size = shape.size,
                false => camera.fit_upright(shape),
            }
            camera.fit_crop(shape);
        }
        rig
    }
}
