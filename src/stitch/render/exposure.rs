//! How automatic exposure applies a gain, and how it moves from frame to frame. Both renderers follow this.

use glam::Vec3;

/// A component of R'G'B' from here on is white, or clipped.
pub const WHITE: f32 = 0.98;

/// From this many frames a second on, the gains move by [`RATE`] in each. At lower rates they move further, so that
/// they take no longer to follow a change.
const USUAL_FPS: f32 = 30.0;
const RATE: f32 = 0.1;

/// One comparison of the cameras with the gains in force, and the change that it makes to those.
#[derive(Clone, Copy)]
pub struct Round {
    /// The gains move this fraction of the way to the new estimate.
    pub rate: f32,
    /// Where the overlaps say nothing, the estimate is this fraction of the gains in force.
    pub memory: f32,
}

/// The rounds of one frame. The first frame of a stream starts from gains of 1, and needs several to settle
/// since gains are not linear. Later, gains outlast someone who walks close past the rig, and fade in about 100
/// frames if a lens stays covered. `fps` is the output's.
pub fn rounds(is_first_frame: bool, fps: gst::Fraction) -> impl Iterator<Item = Round> {
    let usual_frames = match fps.numer() {
        0 => 1.0,
        frames => (USUAL_FPS * fps.denom() as f32 / frames as f32).max(1.0),
    };
    let (count, rate, memory) = match is_first_frame {
        true => (3, 1.0, 0.0),
        false => (1, 1.0 - (1.0 - RATE).powf(usual_frames), 0.9),
    };
    std::iter::repeat_n(Round { rate, memory }, count)
}

/// Multiplies R'G'B' by gains, except in the highlights.
pub fn apply_gains(colour: Vec3, gains: Vec3) -> Vec3 {
    let whiteness = whiteness(colour.into());
    Vec3::from_array([0, 1, 2].map(|it| apply_gain(colour[it], gains[it], whiteness)))
}

/// One component of [`apply_gains`]. A gain above 1 rolls off towards 1 and never clips. One below 1 fades out
/// towards white, so that lamps and clouds do not turn grey. It does so for all components alike, because a
/// bright sky would otherwise change its hue.
#[inline(always)]
pub fn apply_gain(value: f32, gain: f32, whiteness: f32) -> f32 {
    if gain < 1.0 {
        value * (gain + (1.0 - gain) * whiteness)
    } else {
        value * gain / (1.0 + (square(gain) - 1.0) * square(value.clamp(0.0, 1.0))).sqrt()
    }
}

/// 1 for white, and near 0 for all but the palest colours.
#[inline(always)]
pub fn whiteness([red, green, blue]: [f32; 3]) -> f32 {
    let level = |value: f32| value.clamp(0.0, WHITE);
    let mean = (level(red) + level(green) + level(blue)) * (1.0 / (3.0 * WHITE));
    square(square(square(mean)))
}

#[inline(always)]
pub fn square(value: f32) -> f32 {
    value * value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_scales_shadows_and_keeps_black_white_and_the_order_between() {
        for gain in [0.4, 0.9, 1.0, 1.1, 2.5] {
            let grey =
                |percent| apply_gains(Vec3::splat(percent as f32 / 100.0), Vec3::splat(gain));
            let values = Vec::from_iter((0..=100).map(|percent| grey(percent).x));
            assert!(values[0] == 0.0 && (values[100] - 1.0).abs() < 1e-6);
            assert!((values[5] / 0.05 / gain - 1.0).abs() < 0.01);
            assert!(values.is_sorted_by(|a, b| a < b), "{gain}");
        }
    }

    #[test]
    fn a_darkened_sky_keeps_its_hue() {
        let sky = Vec3::new(0.6, 0.8, 0.99);
        let factors = apply_gains(sky, Vec3::splat(0.7)) / sky;
        assert!(factors.x < 0.8 && factors.abs_diff_eq(Vec3::splat(factors.x), 1e-6));
    }
}
