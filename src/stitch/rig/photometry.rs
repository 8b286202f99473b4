//! A project's exposure, white balance and vignetting for one camera.

use glam::{DVec2, UVec2};

use super::centre_of;

/// An R'G'B' value is linearised with `response`, scaled by `gain / vignetting`, and encoded again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Photometry {
    /// What to multiply linear red, green and blue by, for exposure and white balance together.
    pub gain: [f64; 3],
    /// Coefficients of the 0th, 2nd, 4th and 6th powers of the radius, in half diagonals.
    pub vignetting: [f64; 4],
    /// The centre of the vignetting, from the middle of the frame.
    pub vignetting_shift: DVec2,
    pub response: Response,
}

impl Default for Photometry {
    fn default() -> Self {
        Self {
            gain: [1.0; 3],
            vignetting: [1.0, 0.0, 0.0, 0.0],
            vignetting_shift: DVec2::ZERO,
            response: Response::TYPICAL,
        }
    }
}

impl Photometry {
    pub(super) fn vignetting_at(&self, pixel: DVec2, size: UVec2) -> f64 {
        /// A fitted polynomial can reach zero in corners that it was never fitted to.
        const DARKEST: f64 = 0.05;
        let offset = pixel - centre_of(size) - self.vignetting_shift;
        let squared = offset.length_squared() / (size.as_dvec2() / 2.0).length_squared();
        let [a, b, c, d] = self.vignetting;
        (a + squared * (b + squared * (c + squared * d))).max(DARKEST)
    }
}

/// A camera's curve from light to pixel value, both from 0 to 1: `k·light / (1 + (k - 1)·light)`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Response {
    /// `k`, the slope at black.
    pub slope: f64,
}

impl Response {
    pub const LINEAR: Self = Self { slope: 1.0 };
    /// A close fit to the mean curve of the EMoR model, which Hugin assumes.
    pub const TYPICAL: Self = Self { slope: 3.2 };

    /// Linearises a pixel value.
    pub fn light(self, value: f64) -> f64 {
        value / (self.slope - (self.slope - 1.0) * value)
    }
}
