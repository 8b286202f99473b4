//! `gst-nvcodec rig` and `scripts/calibrate`.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::process::{Command, Output};

use glam::{DVec3, UVec2};
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::rig::{Projection, View};

use crate::case;
use crate::support::{gst_nvcodec, scratch, tool};

fn rig(arguments: &[&str]) -> Output {
    gst_nvcodec()
        .current_dir(scratch(""))
        .arg("rig")
        .args(arguments)
        .output()
        .unwrap()
}

/// Two opposite cones of 200 degrees, which overlap in a band from 10 degrees before the seam to 10 after.
const CONES: &str = "p f2 w400 h200 v360\ni w90 h90 f2 v200 S0,90,0,90 n\"a\"\ni w90 h90 f2 v200 y180 S0,90,0,90 n\"b\"\n";

case!(check_reports_coverage_and_draws_the_seams, [NoGpu], {
    std::fs::write(scratch("cones.pto"), CONES).unwrap();
    let output = rig(&["check", "cones.pto", "--json"]);
    assert!(output.status.success(), "{output:?}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["coverage"], 1.0);
    assert!(
        (report["overlap"].as_f64().unwrap() - 10f64.to_radians().sin()).abs() < 0.002,
        "{report}"
    );

    let file = BufReader::new(File::open(scratch("cones-seams.png")).unwrap());
    let mut picture = png::Decoder::new(file).read_info().unwrap();
    let row = (0..360)
        .map(|_| picture.next_row().unwrap().unwrap().data().to_vec())
        .last()
        .unwrap();
    let seams: Vec<usize> = (0..1440)
        .filter(|x| row[3 * x..][..3] == [255; 3])
        .collect();
    assert_eq!(
        seams,
        [359, 1079],
        "the seams are 90 degrees to either side"
    );
});

case!(export_map_writes_a_map_and_spares_other_files, [NoGpu], {
    std::fs::write(scratch("cones.pto"), CONES).unwrap();
    let refused = rig(&["export-map", "cones.pto", "cones.pto"]);
    assert_eq!(refused.status.code(), Some(1));
    assert_eq!(
        std::fs::read_to_string(scratch("cones.pto")).unwrap(),
        CONES
    );
    assert!(
        rig(&["export-map", "cones.pto", "rig.map"])
            .status
            .success()
    );
    let report = String::from_utf8(rig(&["check", "rig.map"]).stdout).unwrap();
    assert!(
        report.contains("look-up table with 2 cameras") && report.contains("Coverage: 100.0%"),
        "{report}"
    );
});

/// Blocks of random grey at three scales, fixed to the sphere.
fn speckle(ray: DVec3) -> u8 {
    let grey = |scale: f64| {
        let cell = (ray * scale + 100.3).as_u64vec3();
        fastrand::Rng::with_seed(cell.x << 40 | cell.y << 20 | cell.z).u8(..85)
    };
    grey(5.0) + grey(11.0) + grey(23.0)
}

fn snapshot(view: &View, path: &Path) {
    let size = view.size();
    let pixel = |index: u32| {
        speckle(
            view.ray((index % size.x).into(), (index / size.x).into())
                .unwrap(),
        )
    };
    let mut encoder = png::Encoder::new(File::create(path).unwrap(), size.x, size.y);
    encoder.set_compression(png::Compression::Fastest);
    let pixels: Vec<u8> = (0..size.element_product()).map(pixel).collect();
    encoder
        .write_header()
        .unwrap()
        .write_image_data(&pixels)
        .unwrap();
}

case!(
    the_calibrate_script_recovers_a_rig_from_snapshots,
    [NoGpu],
    {
        tool("cpfind");
        // Not in alphabetical order, which Hugin would impose.
        let cameras = [
            ("z front.png", 0.0, 0.0),
            ("b&c.png", 88.0, 3.0),
            ("x.png", 183.0, -2.0),
            ("a.png", -91.0, 1.0),
        ];
        let views = cameras.map(|(name, yaw, pitch)| {
            let view = View::new(Projection::Fisheye, UVec2::new(560, 400), 150.0)
                .rotated(yaw, pitch, 0.0);
            snapshot(&view, &scratch(name));
            view
        });
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/calibrate"))
            .args(["--lens", "fisheye", "--fov", "145", "--output", "rig.pto"])
            .args(cameras.map(|camera| camera.0))
            .current_dir(scratch(""))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let rig = Calibration::load(&scratch("rig.pto")).unwrap().rig;
        for ((camera, view), (name, ..)) in rig.cameras.iter().zip(views).zip(cameras) {
            assert!(camera.name.ends_with(name), "{} is not {name}", camera.name);
            for (x, y) in [(280.0, 200.0), (100.0, 120.0), (460.0, 300.0)] {
                super::assert_near(camera.project(view.ray(x, y).unwrap()), [x, y], 2.0);
            }
        }
    }
);
