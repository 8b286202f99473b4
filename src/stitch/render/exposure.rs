//! The constants of automatic exposure, which both renderers follow.

/// Texels whose brightest component is outside this range are noise or clipped, and are not compared.
pub const DARKEST: f32 = 0.02;
pub const BRIGHTEST: f32 = 0.96;

/// An overlap with fewer usable texels says nothing.
pub const FEWEST_TEXELS: f32 = 8.0;

/// Cameras that differ more than about threefold do not show the same scene: one may be covered.
pub const LARGEST_LOG_RATIO: f32 = 1.1;

/// How strongly each gain is drawn to 1. It only settles the overall brightness, which overlaps leave open.
pub const REGULARISATION: f32 = 1e-3;

/// The share of the way to a new estimate that gains move in one frame.
pub const RATE: f32 = 0.1;
