//! The projection, size and crop of the panorama. It is the `output` object of rig files and maps.

use glam::UVec2;
use serde::{Deserialize, Serialize};

use crate::error::{Result, error};
use crate::stitch::rig::{Projection, View};

pub(super) const DEFAULT_SIZE: UVec2 = UVec2::new(3840, 1920);

/// Projects for still photos often declare more than can be rendered. They work if the user sets a size.
const MAX_DECLARED_SIDE: u32 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Canvas {
    pub projection: Projection,
    #[serde(deserialize_with = "whole")]
    pub width: u32,
    #[serde(deserialize_with = "whole")]
    pub height: u32,
    pub fov: Option<f64>,
    /// Left, right, top and bottom, in pixels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crop: Option<[u32; 4]>,
}

/// Accepts `1920.0` as well as `1920`, because programs that compute a width often write a float.
fn whole<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let number = f64::deserialize(deserializer)?;
    let exact = Some(number as u32).filter(|&whole| f64::from(whole) == number);
    exact
        .ok_or_else(|| serde::de::Error::custom(format_args!("{number} is not a number of pixels")))
}

impl Default for Canvas {
    fn default() -> Self {
        Self {
            projection: Projection::Equirectangular,
            width: DEFAULT_SIZE.x,
            height: DEFAULT_SIZE.y,
            fov: None,
            crop: None,
        }
    }
}

impl Canvas {
    pub fn of(view: &View) -> Self {
        let (whole, origin) = view.uncropped();
        let end = origin + view.size();
        Self {
            projection: view.projection(),
            width: whole.x,
            height: whole.y,
            fov: Some(view.fov()),
            crop: (whole != view.size()).then_some([origin.x, end.x, origin.y, end.y]),
        }
    }

    pub fn unknown_projection(name: &str) -> String {
        format!(
            "output projection {name} is not supported; the output is equirectangular unless `projection` is set"
        )
    }

    pub fn view(&self) -> Result<View> {
        let size = UVec2::new(self.width, self.height);
        if size.min_element() == 0 || size.max_element() > MAX_DECLARED_SIDE {
            return Err(error!(
                Settings,
                "the panorama cannot be {}x{} pixels", size.x, size.y
            ));
        }
        let (fov, widest) = (
            self.fov.unwrap_or(self.projection.default_fov()),
            self.projection.max_fov(),
        );
        if fov <= 0.0 || fov > widest + 1e-3 {
            return Err(error!(
                Settings,
                "the panorama's field of view is {fov}, and its projection allows more than 0 and up to {widest}"
            ));
        }
        let view = View::new(self.projection, size, fov);
        let Some([left, right, top, bottom]) = self.crop else {
            return Ok(view);
        };
        let (origin, end) = (UVec2::new(left, top), UVec2::new(right, bottom).min(size));
        if origin.cmpge(end).any() {
            return Err(error!(Settings, "the panorama's crop leaves no pixels"));
        }
        if self.projection == Projection::Cubemap && end - origin != size {
            return Err(error!(
                Settings,
                "a cubemap cannot be cropped; remove the crop, or use the rectilinear projection for one face"
            ));
        }
        Ok(view.cropped(origin, end - origin))
    }

    /// Sets the crop from fractions of the width and height: left, right, top and bottom.
    pub fn crop_to_fractions(&mut self, [left, right, top, bottom]: [f64; 4]) {
        let pixels = |fraction: f64, side: u32| (fraction * f64::from(side)).round() as u32;
        let (width, height) = (self.width, self.height);
        self.crop = Some([
            pixels(left, width),
            pixels(right, width),
            pixels(top, height),
            pixels(bottom, height),
        ]);
    }
}
