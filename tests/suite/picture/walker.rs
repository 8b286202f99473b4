//! A scene with depth: a textured figure walks across the seam of two back-to-back fisheyes that are 6 cm apart.

use glam::{DVec2, DVec3, UVec2};
use gst_video::VideoInfo;

use super::fixture::{size_of, turned};
use super::frame::{Frame, info};
use crate::support::scratch;

const LENS_FOV: f64 = 200.0;
/// The lenses look left and right, so their overlap spans this many degrees straight ahead.
pub const OVERLAP: f64 = LENS_FOV - 180.0;
/// How far each lens is from the rig's centre, and how far the figure walks in a frame, in metres.
const LENS_OFFSET: f64 = 0.03;
const STRIDE: f64 = 0.04;
/// A wall at this many metres is about half a rectified pixel apart in the cameras, which matches worst.
const WALL_DISTANCE: f64 = 16.0;
/// The width of the view in degrees. It is 4.5 times as high.
pub const VIEW_FOV: f64 = 30.0;

#[derive(Clone, Copy)]
pub struct Walker {
    /// The figure's distance in metres. It is not there if this is infinite.
    pub distance: f64,
    /// Pixels for 360 degrees.
    pub resolution: u32,
    pub is_walking: bool,
    /// The distant scene is a wall of equal windows.
    pub is_before_windows: bool,
}

impl Walker {
    /// The stitcher's properties for the rig, and for a view of the overlap.
    pub fn properties(&self) -> String {
        let (side, centre) = (self.lens_size().x, f64::from(self.lens_size().x - 1) / 2.0);
        let camera = |yaw: f64| {
            serde_json::json!({"size": [side, side], "lens": "fisheye", "fov": LENS_FOV, "yaw": yaw,
                "circle": [centre, centre, f64::from(side) / 2.0], "position": [yaw.signum() * LENS_OFFSET, 0, 0]})
        };
        let rig = serde_json::json!({"version": 1, "cameras": [camera(-90.0), camera(90.0)]});
        std::fs::write(scratch("rig.json"), rig.to_string()).unwrap();
        format!("pts={} fov={VIEW_FOV}", scratch("rig.json").display())
    }

    fn lens_size(&self) -> UVec2 {
        UVec2::splat(self.resolution / 2)
    }

    pub fn output(&self, format: &str) -> VideoInfo {
        let width = self.resolution / 12;
        info(format, UVec2::new(width, width * 9 / 2))
    }

    /// Both cameras' frames, with noise. They are white outside their circles, and plain far from the view.
    pub fn capture(&self, format: &str, frame: usize) -> Vec<Frame> {
        let info = info(format, self.lens_size());
        let camera = |yaw: f64| {
            let (size, turn) = (size_of(&info), turned(yaw, 0.0));
            Frame::paint(&info, |pixel| {
                let point = ((pixel + 0.5) / size - 0.5) * LENS_FOV.to_radians();
                let angle = point.length();
                if angle > LENS_FOV.to_radians() * 0.503 {
                    return DVec3::ONE;
                } else if angle < 1.2 || point.x * yaw > 0.0 {
                    return DVec3::splat(0.4);
                }
                let ray = turn * (point / angle * angle.sin()).extend(angle.cos());
                let noise = 0.012 * random(pixel * 2.0 + DVec2::new(yaw, 1e4 * frame as f64));
                self.seen(yaw.signum() * LENS_OFFSET, ray, frame) + noise
            })
        };
        vec![camera(-90.0), camera(90.0)]
    }

    /// What is seen from the rig's centre.
    pub fn truth(&self, format: &str, frame: usize) -> Frame {
        let info = self.output(format);
        let size = size_of(&info);
        Frame::paint(&info, |pixel| {
            let angles = (pixel + 0.5 - size / 2.0) / size.x * VIEW_FOV;
            self.seen(0.0, turned(angles.x, -angles.y) * DVec3::Z, frame)
        })
    }

    /// The colour of a ray that starts `offset` metres to the right of the rig's centre.
    fn seen(&self, offset: f64, ray: DVec3, frame: usize) -> DVec3 {
        let finest = 3.0 * std::f64::consts::TAU / f64::from(self.resolution);
        let angles = DVec2::new(ray.x.asin(), ray.y.atan2(ray.z));
        let far = match self.is_before_windows {
            true => windows(angles + DVec2::new(offset / WALL_DISTANCE, 0.0)),
            false => scenery(angles, finest),
        };
        if ray.z <= 0.0 || self.distance.is_infinite() {
            return far;
        }
        let walked = STRIDE * (if self.is_walking { frame as f64 } else { 0.0 } - 2.0);
        let at = ray.truncate() / ray.z * self.distance + DVec2::new(offset - walked, 0.0);
        let footprint = finest * self.distance / ray.z;
        let cover = (0.5 - 2.0 * outside_figure(at) / footprint).clamp(0.0, 1.0);
        if cover == 0.0 {
            return far;
        }
        let clothes = match at.y {
            ..-0.42 => DVec3::new(0.7, 0.52, 0.42),
            ..0.25 => DVec3::new(0.62, 0.25, 0.2),
            _ => DVec3::new(0.22, 0.3, 0.5),
        };
        far.lerp(clothes * (1.0 + 0.4 * texture(at, 0.08, footprint)), cover)
    }
}

/// A sky above a fence, whose slats repeat, above grass.
fn scenery(angles: DVec2, finest: f64) -> DVec3 {
    let grain = texture(angles + 7.0, 0.1, finest);
    let slats = (angles.x / finest.max(0.004)).sin();
    let fence = DVec3::new(0.55, 0.5, 0.4) * (1.0 + 0.2 * slats + 0.1 * grain);
    let sky = DVec3::new(0.55, 0.65, 0.8) + 0.1 * angles.y;
    let grass = DVec3::new(0.3, 0.45, 0.22) * (1.0 + 0.3 * grain);
    let below = |line: f64| ((angles.y - line) / finest).clamp(0.0, 1.0);
    sky.lerp(fence, below(-0.25)).lerp(grass, below(0.1))
}

/// They repeat at about the parallax of a figure at 1 m.
fn windows(angles: DVec2) -> DVec3 {
    let wave = |angle: f64, period: f64| (angle / period * std::f64::consts::TAU).sin();
    let glass = (3.0 * wave(angles.x, 0.06).min(wave(angles.y, 0.09))).clamp(-1.0, 1.0);
    DVec3::splat(0.45 - 0.25 * glass)
}

/// Metres from a point to the figure's outline, negative inside. The lenses are at the height of its chest.
fn outside_figure(at: DVec2) -> f64 {
    let at = at.with_x(at.x.abs());
    let limb = |from: [f64; 2], to: [f64; 2], radius: f64| {
        let (from, way) = (DVec2::from(from), DVec2::from(to) - DVec2::from(from));
        at.distance(from + way * ((at - from).dot(way) / way.length_squared()).clamp(0.0, 1.0))
            - radius
    };
    let parts = [
        limb([0.0, -0.57], [0.0, -0.52], 0.095),
        limb([0.0, -0.24], [0.0, 0.16], 0.18),
        limb([0.17, -0.32], [0.27, 0.2], 0.045),
        limb([0.09, 0.25], [0.13, 1.0], 0.075),
    ];
    parts.into_iter().fold(f64::MAX, f64::min)
}

/// Value noise, in octaves from `coarsest` down to `finest`.
pub fn texture(at: DVec2, coarsest: f64, finest: f64) -> f64 {
    let octave = |size: f64| {
        let (cell, part) = ((at / size).floor(), (at / size).fract_gl());
        let part = part * part * (3.0 - 2.0 * part);
        let row = |y: f64| {
            random(cell + DVec2::new(0.0, y)) * (1.0 - part.x)
                + random(cell + DVec2::new(1.0, y)) * part.x
        };
        (row(0.0) * (1.0 - part.y) + row(1.0) * part.y) * (size / finest - 0.5).clamp(0.0, 1.0)
    };
    (0..5)
        .map(|halvings| 0.5 * octave(coarsest / f64::from(1 << halvings)))
        .sum()
}

/// From -1 to 1.
fn random(cell: DVec2) -> f64 {
    let seed = (cell.x as i64).wrapping_mul(0x1f1f_1f1f_1f1f) ^ cell.y as i64;
    2.0 * fastrand::Rng::with_seed(seed as u64).f64() - 1.0
}
