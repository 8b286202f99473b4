//! The settings that a plan depends on.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Settings {
    pub blend: Blend,
    pub seams: Seams,
    pub parallax: Parallax,
    pub exposure: Exposure,
    pub interpolation: Interpolation,
}

/// How cameras are joined where they overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Blend {
    /// A hard cut at the seam.
    None,
    /// A cross-fade around the seam.
    #[default]
    Feather,
    /// Fine detail is cut at the seam, and each coarser band fades over a wider range.
    Multiband,
}

/// Where multiband blending puts the seams.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Seams {
    /// The seams avoid places where the cameras see different things.
    #[default]
    Content,
    /// The seams stay as far as possible from the pictures' borders.
    Fixed,
}

/// What is done about near things, which the cameras see in different places.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Parallax {
    #[default]
    Off,
    /// The cameras are warped towards each other by the optical flow in their overlaps.
    Flow,
}

/// How the brightness and colour of the cameras are matched.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Exposure {
    #[default]
    Off,
    /// By the calibration's exposure, white balance and vignetting.
    Project,
    /// By gains that are estimated from the overlaps on every frame.
    Auto,
    /// The same, once the calibration's vignetting is undone.
    Vignetting,
}

impl Exposure {
    pub fn is_automatic(self) -> bool {
        matches!(self, Self::Auto | Self::Vignetting)
    }
}

/// How a camera's frame is interpolated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Interpolation {
    #[default]
    Bilinear,
    Bicubic,
}
