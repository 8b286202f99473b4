//! What masks with many corners cost.

use std::f64::consts::TAU;

use glam::DVec2;
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::plan::{Blend, Plan, Settings};
use serde_json::json;

use crate::case;
use crate::support::scratch;

/// A regular polygon, with every second corner moved inwards by `teeth` pixels.
fn polygon(centre: DVec2, radius: f64, corners: u32, teeth: f64) -> Vec<[f64; 2]> {
    let corner = |index: u32| {
        let way = DVec2::from_angle(TAU * f64::from(index) / f64::from(corners));
        (centre + way * (radius - teeth * f64::from(index % 2))).into()
    };
    (0..corners).map(corner).collect()
}

fn cpu_seconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// The CPU time for loading and planning four cameras that each have these masks.
fn start_up(masks: &[Vec<[f64; 2]>]) -> f64 {
    let cameras = [0, 90, 180, 270].map(
        |yaw| json!({"size": [1920, 1080], "lens": "fisheye", "fov": 180, "yaw": yaw, "masks": masks}),
    );
    let rig = json!({"version": 1, "output": {"width": 1024, "height": 512}, "cameras": cameras});
    std::fs::write(scratch("rig.json"), rig.to_string()).unwrap();
    let settings = Settings {
        blend: Blend::Multiband,
        ..Settings::default()
    };
    let start = cpu_seconds();
    let rig = Calibration::load(&scratch("rig.json")).unwrap().rig;
    Plan::new(&rig, rig.canvas, settings, &[true; 4]);
    cpu_seconds() - start
}

case!(a_thousand_times_the_corners_cost_little_more, [NoGpu], {
    let centre = DVec2::new(1400.0, 700.0);
    let square = start_up(&[polygon(centre, 300.0, 4, 0.0)]);
    let speck = |index: u32| {
        let place = DVec2::new((index % 32).into(), (index / 32).into()) - 16.0;
        polygon(centre + 15.0 * place, 5.0, 4, 0.0)
    };
    for (name, masks) in [
        ("a circle", vec![polygon(centre, 300.0, 4096, 0.0)]),
        ("a cogwheel", vec![polygon(centre, 300.0, 4096, 20.0)]),
        ("1024 squares", (0..1024).map(speck).collect()),
    ] {
        let ratio = start_up(&masks) / square;
        println!("{name} takes {ratio:.1} times the {square:.2} s of one square");
        // To visit every corner would take over a hundred times as long.
        assert!(ratio < 15.0, "{name}");
    }
});
