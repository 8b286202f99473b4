//! Moves the stitcher's view along keyframes, and keeps it inside what the cameras see.
//!
//! A keyframe that lies outside is moved in. Between keyframes, the view zooms in where it would
//! otherwise cross the border, as at the notch between two cameras.

mod covered;
mod keyframes;

pub use keyframes::Keyframes;
use rayon::prelude::*;

use self::covered::CoveredArea;
use self::keyframes::{Aim, Keyframe};
use super::rig::Rig;
use crate::error::{Result, error};

/// A view that has to shrink below this share of its width has left the area, not grazed its border.
const LEAST_ZOOM: f64 = 0.25;

pub struct VirtualCamera {
    keyframes: Keyframes,
    area: CoveredArea,
    /// Tells of keyframes that had to be moved.
    pub warning: Option<String>,
}

impl VirtualCamera {
    /// `aspect` is the view's width over its height.
    pub fn new(mut keyframes: Keyframes, rig: &Rig, aspect: f64) -> Result<Self> {
        let area = CoveredArea::new(rig, aspect);
        let name = keyframes.path.display().to_string();
        let fit = |frame: &Keyframe| area.nearest(frame.aim).filter(|aim| aim.fov >= 1.0);
        let fitted: Option<Vec<_>> = keyframes.frames.par_iter().map(fit).collect();
        let fitted = fitted.ok_or_else(|| {
            error!(Settings, "the cameras see too little for a virtual camera; check the rig with `gst-nvcodec rig check`")
        })?;
        let mut moved = (keyframes.frames.iter().zip(&fitted)).filter(|(it, aim)| it.aim != **aim);
        let warning = moved.next().map(|(frame, Aim { yaw, pitch, fov })| {
            let others = match moved.count() {
                0 => String::new(),
                count => format!(" {count} more are moved too."),
            };
            format!(
                "{name}: the view of line {} reaches beyond the cameras, and is moved to yaw {yaw:.1}, pitch {pitch:.1}, fov {fov:.1}.{others}",
                frame.line
            )
        });
        (keyframes.frames.iter_mut().zip(fitted)).for_each(|(frame, aim)| frame.aim = aim);
        let camera = Self {
            keyframes,
            area,
            warning,
        };
        match camera
            .keyframes
            .frames
            .par_windows(2)
            .find_first(|it| camera.leaves_area(&it[0], &it[1]))
        {
            Some(pair) => Err(error!(
                Settings,
                "{name}: between lines {} and {} the view crosses an area that no camera sees; add a keyframe that leads round it, or add 360 to a yaw to turn the other way",
                pair[0].line,
                pair[1].line
            )),
            None => Ok(camera),
        }
    }

    pub fn at(&self, seconds: f64) -> Aim {
        let aim = self.keyframes.at(seconds);
        let fov = aim.fov.min(self.area.widest_at(aim.yaw, aim.pitch));
        Aim {
            fov: fov.max(0.1),
            ..aim
        }
    }

    fn leaves_area(&self, from: &Keyframe, to: &Keyframe) -> bool {
        /// The view is tried about once a degree, for up to this many.
        const MOST_STEPS: f64 = 720.0;
        let turn = (to.aim.yaw - from.aim.yaw).hypot(to.aim.pitch - from.aim.pitch);
        let steps = turn.ceil().min(MOST_STEPS);
        (1..steps as u32).any(|step| {
            let aim = self
                .keyframes
                .at(from.time + (to.time - from.time) * f64::from(step) / steps);
            self.area.widest_at(aim.yaw, aim.pitch) < LEAST_ZOOM * aim.fov
        })
    }
}
