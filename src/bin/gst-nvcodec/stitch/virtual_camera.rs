//! Moves the stitcher's view along keyframes, and keeps it inside what the cameras see.
//!
//! A keyframe that lies outside is moved in. Between keyframes, the view zooms in where it would
//! otherwise cross the border, as at the notch between two cameras.

use glam::UVec2;
use gst::prelude::*;
use gst_base::prelude::*;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::rig::Rig;
use rayon::prelude::*;

use super::covered::CoveredArea;
use super::keyframes::{Aim, Keyframe, Keyframes};
use crate::output::{self, error};

pub const SIZE: UVec2 = UVec2::new(1920, 1080);
/// A view that has to shrink below this share of its width has left the area, not grazed its border.
const LEAST_ZOOM: f64 = 0.25;

/// The output's size for a value of `--width`.
pub fn size(width: Option<u32>) -> UVec2 {
    let width = width.unwrap_or(SIZE.x);
    UVec2::new(width, width * SIZE.y / SIZE.x / 2 * 2)
}

pub struct VirtualCamera {
    keyframes: Keyframes,
    area: CoveredArea,
}

impl VirtualCamera {
    pub fn new(mut keyframes: Keyframes, rig: &Rig) -> Result<Self> {
        let area = CoveredArea::new(rig, f64::from(SIZE.x) / f64::from(SIZE.y));
        let name = keyframes.path.display().to_string();
        let fit = |frame: &Keyframe| area.nearest(frame.aim).filter(|aim| aim.fov >= 1.0);
        let fitted: Option<Vec<_>> = keyframes.frames.par_iter().map(fit).collect();
        let fitted = fitted.ok_or_else(|| {
            error!(Settings, "the cameras see too little for a virtual camera; check the rig with `gst-nvcodec rig check`")
        })?;
        let mut moved = (keyframes.frames.iter().zip(&fitted)).filter(|(it, aim)| it.aim != **aim);
        if let Some((frame, Aim { yaw, pitch, fov })) = moved.next() {
            let others = match moved.count() {
                0 => String::new(),
                count => format!(" {count} more are moved too."),
            };
            output::note(format_args!(
                "{name}: the view of line {} reaches beyond the cameras, and is moved to yaw {yaw:.1}, pitch {pitch:.1}, fov {fov:.1}.{others}",
                frame.line
            ));
        }
        (keyframes.frames.iter_mut().zip(fitted)).for_each(|(frame, aim)| frame.aim = aim);
        let camera = Self { keyframes, area };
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

    /// Sets the view before each frame. Time 0 is the first frame.
    pub fn steer(self, stitcher: &gst::Element) {
        let stitcher: &gst_base::Aggregator = stitcher.downcast_ref().expect("it is one");
        let first = std::sync::OnceLock::new();
        stitcher.set_emit_signals(true);
        stitcher.connect_samples_selected(move |stitcher, _, pts, _, _, _| {
            let pts = pts.unwrap_or_default();
            let time = pts.saturating_sub(*first.get_or_init(|| pts));
            let aim = self.keyframes.at(time.seconds_f64());
            let fov = aim.fov.min(self.area.widest_at(aim.yaw, aim.pitch));
            stitcher.set_property("yaw", aim.yaw % 360.0);
            stitcher.set_property("pitch", aim.pitch);
            stitcher.set_property("fov", fov.max(0.1));
        });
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
