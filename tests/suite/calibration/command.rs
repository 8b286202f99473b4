//! `gst-nvcodec rig check` and `rig export-map`, and the element's warnings about a calibration.

use std::fs::File;
use std::io::BufReader;
use std::process::Output;

use gstnvcodec::testing::stitch::calibration::Calibration;

use crate::case;
use crate::support::{data, gst_nvcodec, run, scratch};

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

case!(check_reports_calibrations_that_cannot_be_right, [NoGpu], {
    let image = |rest: &str| format!("i w400 h300 f0 {rest}\n");
    let pair = |first: &str, second: &str| {
        format!("p f2 w400 h200 v360\n{}{}", image(first), image(second))
    };
    let point = "c n0 N1 x350 y150 X50 Y150\n";
    for (project, kind, words) in [
        (pair("v60", "v60 y47") + point, None, ""),
        (
            pair("v0.02", "v=0 y0.01") + point,
            Some("lens"),
            "cameras 0 and 1",
        ),
        (
            pair("v60", "v176 y40 n\"b.jpg\""),
            Some("lens"),
            "camera 1 (b.jpg)",
        ),
        (
            pair("v178 d-1200", "v178 d1200 y179.7"),
            Some("lens"),
            "cameras 0 and 1",
        ),
        (
            pair("v60", "v60 y0.5"),
            Some("collapsed"),
            "cameras 0 and 1",
        ),
        (
            pair("v60", "v60 y40") + &image("v60 y170"),
            Some("isolated"),
            "camera 2",
        ),
        (
            pair("v60", "v60 y30") + point,
            Some("control-points"),
            "cameras 0 and 1",
        ),
    ] {
        std::fs::write(scratch("rig.pto"), &project).unwrap();
        let output = rig(&["check", "rig.pto", "--json"]);
        assert_eq!(
            output.status.code(),
            Some(if kind.is_some() { 3 } else { 0 }),
            "{project}"
        );
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let finding = &report["findings"][0];
        assert_eq!(finding["kind"].as_str(), kind, "{report}");
        assert!(finding["problem"].to_string().contains(words), "{report}");
    }
});

case!(real_projects_have_no_faults, [NoGpu], {
    let files = ["rigs", "projects"]
        .into_iter()
        .flat_map(|it| walkdir::WalkDir::new(data(it)));
    let paths = files.map(|file| file.unwrap().into_path());
    let projects = paths.filter(|path| {
        path.extension()
            .is_some_and(|it| it == "pto" || it == "pts")
    });
    let calibrations: Vec<_> = projects
        .filter_map(|path| Calibration::load(&path).ok())
        .collect();
    assert!(calibrations.len() >= 15);
    for calibration in calibrations {
        assert_eq!(calibration.faults(), [], "{}", calibration.path.display());
    }
});

case!(
    the_element_warns_once_of_a_bad_or_missing_calibration,
    [NoGpu],
    {
        let warnings = |properties: &str| {
            let camera = "videotestsrc num-buffers=4 ! video/x-raw,width=64,height=64 ! st.";
            let stitcher =
                format!("videostitcher name=st backend=cpu width=72 height=36 {properties}");
            let outcome = run(&format!("{stitcher} ! appsink name=sink {camera} {camera}"));
            assert_eq!(outcome.samples.len(), 4);
            outcome.warnings()
        };
        let pts = format!("pts={}", scratch("rig.pto").display());
        std::fs::write(scratch("rig.pto"), CONES).unwrap();
        assert_eq!([warnings(&pts), warnings("layout=grid")].concat(), [""; 0]);
        std::fs::write(scratch("rig.pto"), CONES.replace("y180", "y0.2")).unwrap();
        for (properties, words) in [
            (&pts[..], "rig.pto: The panorama has collapsed"),
            ("", "there is no calibration"),
        ] {
            let warnings = warnings(properties);
            assert!(
                matches!(&warnings[..], [only] if only.contains(words)),
                "{warnings:?}"
            );
        }
    }
);
