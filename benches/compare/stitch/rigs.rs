//! The rigs that are measured. Their cameras overlap.

use std::path::PathBuf;

use glam::UVec2;
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::plan::{Plan, Settings};

pub struct TestRig {
    /// The frame size of the UYVY cameras.
    pub size: UVec2,
    pub canvas: UVec2,
    fov: f64,
    /// Yaw, pitch and roll.
    pub poses: &'static [[i32; 3]],
}

/// Fisheyes of 190 by 107 degrees, on their sides so that they reach the poles.
pub static FOUR: TestRig = TestRig {
    size: UVec2::new(1920, 1080),
    canvas: UVec2::new(3840, 1920),
    fov: 190.0,
    poses: &[[0, 0, 90], [90, 0, 90], [180, 0, 90], [270, 0, 90]],
};

/// The same cameras the right way up, so that the output's rows run along theirs. They miss the poles.
pub static UPRIGHT: TestRig = TestRig {
    poses: &[[0, 0, 0], [90, 0, 0], [180, 0, 0], [270, 0, 0]],
    ..FOUR
};

#[rustfmt::skip]
pub static TWELVE: TestRig = TestRig {
    size: UVec2::new(3840, 2160),
    canvas: UVec2::new(7680, 3840),
    fov: 130.0,
    poses: &[
        [0, 35, 90], [60, 35, 90], [120, 35, 90], [180, 35, 90], [240, 35, 90], [300, 35, 90],
        [30, -35, 90], [90, -35, 90], [150, -35, 90], [210, -35, 90], [270, -35, 90], [330, -35, 90],
    ],
};

impl TestRig {
    /// Writes the Hugin project.
    pub fn project(&self) -> PathBuf {
        let (size, fov) = (self.size, self.fov);
        let mut text = format!("p f2 w{} h{} v360\n", self.canvas.x, self.canvas.y);
        for [yaw, pitch, roll] in self.poses {
            text += &format!(
                "i w{} h{} f3 v{fov} y{yaw} p{pitch} r{roll} b-0.01 n\"{yaw}.jpg\"\n",
                size.x, size.y
            );
        }
        let path = crate::harness::cache().join(format!("{}-cameras.pto", self.poses.len()));
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn plan(&self, settings: Settings) -> Plan {
        let rig = Calibration::load(&self.project()).unwrap().rig;
        Plan::new(&rig, rig.canvas, settings, &vec![true; self.poses.len()])
    }
}
