//! The constants of automatic exposure, which both renderers follow.

/// Texels whose brightest component is outside this range are noise or clipped, and are not compared.
pub const DARKEST: f32 = 0.02;
pub const BRIGHTEST: f32 = 0.96;

/// An overlap with fewer usable texels is ignored.
pub const FEWEST_TEXELS: f32 = 8.0;

/// Cameras that differ more than about threefold do not show the same scene: one may be covered.
pub const LARGEST_LOG_RATIO: f32 = 1.1;

/// How strongly each gain is pulled towards 1. Overlaps give only ratios, so this fixes the overall
/// brightness.
pub const REGULARISATION: f32 = 1e-3;

/// In each frame, gains move this fraction of the way to the new estimate.
pub const RATE: f32 = 0.1;
