use std::collections::BTreeSet;
use std::path::Path;

use glam::{DVec2, UVec2};
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::rig::{Projection, Response};

use super::{HUGIN, assert_near, assert_refused, parse, seen_by, towards};
use crate::case;
use crate::support::{data, hugin, scratch};

/// Compares every camera with Hugin over a grid of canvas pixels, and gives how many were in view.
fn compare_with_pano_trafo(path: &Path) -> usize {
    let rig = Calibration::load(path).unwrap().rig;
    let (view, steps) = (rig.canvas, UVec2::new(23, 17));
    let text = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
    let panorama = text.lines().find(|line| line.starts_with("p ")).unwrap();
    let crop = panorama
        .split_whitespace()
        .find_map(|token| token.strip_prefix('S'))
        .unwrap_or("0,0,0,0");
    let crop: Vec<f64> = crop.split(',').map(|side| side.parse().unwrap()).collect();
    let (mut queries, mut ours) = (String::new(), Vec::new());
    for (camera, step) in (0..rig.cameras.len())
        .flat_map(|camera| (0..steps.element_product()).map(move |step| (camera, step)))
    {
        let at = (UVec2::new(step % steps.x, step / steps.x).as_dvec2() + 0.37) / steps.as_dvec2()
            * view.size().as_dvec2();
        if let Some(hit) = view
            .ray(at.x, at.y)
            .and_then(|ray| rig.locate(camera, ray))
            .filter(|hit| hit.edge > 0.0)
        {
            queries += &format!("{camera} {} {}\n", at.x + crop[0], at.y + crop[2]);
            ours.push(hit.pixel);
        }
    }
    let theirs = hugin::camera_pixels(path, &queries);
    assert_eq!(theirs.len(), ours.len(), "{text}");
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert!(
            ours.distance(theirs) < 1e-3,
            "{ours} is {theirs:?} in Hugin, for\n{text}"
        );
    }
    ours.len()
}

case!(every_lens_and_projection_agrees_with_pano_trafo, [NoGpu], {
    let path = scratch("made.pto");
    for (projection, fov) in [
        (0, 110),
        (1, 300),
        (2, 360),
        (3, 240),
        (4, 220),
        (5, 320),
        (15, 230),
    ] {
        let mut text = format!(
            "# hugin project file\n#hugin_ptoversion 2\np f{projection} w901 h500 v{fov} S40,860,30,440\nm i0\n"
        );
        for (lens, fov) in [
            (0, 80),
            (1, 140),
            (2, 190),
            (3, 150),
            (4, 200),
            (8, 120),
            (10, 170),
            (20, 160),
            (21, 165),
        ] {
            let common = format!("f{lens} v{fov} a0.01 b-0.04 c0.02 d7.5 e-4.25 n\"a.jpg\"");
            text += &format!("i w640 h400 {common} y25 p-12 r8 g3 t-2 S20,600,10,390\n");
            text += &format!(
                "i w360 h500 {common} y-20 p15 r-95 g0 t0 TrX0.1 TrY-0.05 TrZ0.2 Tpy-10 Tpp5\n"
            );
        }
        std::fs::write(&path, text).unwrap();
        assert!(compare_with_pano_trafo(&path) > 1000);
    }
});

case!(real_projects_agree_with_pano_trafo, [NoGpu], {
    let sets = ["projects", "rigs"].map(|kind| std::fs::read_dir(data(kind)).unwrap());
    let files = sets
        .into_iter()
        .flatten()
        .filter_map(|set| std::fs::read_dir(set.unwrap().path()).ok())
        .flatten();
    let projects = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "pto"));
    let (sizeless, projects): (Vec<_>, Vec<_>) =
        projects.partition(|path| path.ends_with("optimize-source.pto"));
    assert!(projects.len() >= 13);
    for path in projects {
        assert!(compare_with_pano_trafo(&path) > 100, "{path:?}");
    }
    assert_refused(std::fs::read(&sizeless[0]).unwrap(), &["line 8", "width"]);
});

case!(crops_and_masks_limit_what_a_camera_shows, [NoGpu], {
    let rig = parse(HUGIN).rig;
    assert_eq!(rig.canvas.size(), UVec2::new(400, 170));
    assert!(
        seen_by(&rig, 0.0, 0.0).is_empty(),
        "the mask covers the middle"
    );
    assert_eq!(seen_by(&rig, 20.0, 0.0), [0]);
    assert_eq!(seen_by(&rig, 180.0, 0.0), [1]);
    let camera = &rig.cameras[0];
    assert!((camera.edge_distance(DVec2::new(115.0, 80.0)) - 5.0).abs() < 1e-9);
    assert!(
        camera.edge_distance(DVec2::new(20.0, 10.0)) < 0.0,
        "the crop of a circular fisheye is a circle"
    );
    let full_frame = parse(HUGIN.replace("h160 f2", "h160 f3")).rig;
    assert!(full_frame.cameras[0].edge_distance(DVec2::new(20.0, 10.0)) > 0.0);
});

case!(an_include_mask_takes_its_area_from_the_others, [NoGpu], {
    let two = "p f2 w400 h200 v360\ni w100 h100 f3 v100 y0\ni w100 h100 f3 v=0 y20\n";
    let masked = |kind: u8| parse(format!("{two}k i1 t{kind} p\"40 40 60 40 60 60 40 60\"")).rig;
    assert_eq!(seen_by(&parse(two).rig, 20.0, 0.0), [0, 1]);
    assert_eq!(seen_by(&masked(1), 20.0, 0.0), [1]);
    assert_eq!(seen_by(&masked(1), 20.0, 20.0), [0, 1]);
    assert_eq!(seen_by(&masked(0), 0.0, 0.0), [0, 1]);
    assert_eq!(
        seen_by(&masked(4), 0.0, 0.0),
        [1],
        "a lens mask covers every image of the lens"
    );
});

case!(a_folding_polynomial_paints_no_false_copy, [NoGpu], {
    let rig = parse("p f2 w400 h200 v360\ni w100 h100 f0 v60 b-0.1").rig;
    assert_eq!(seen_by(&rig, 10.0, 0.0), [0]);
    assert!((35..180).all(|yaw| seen_by(&rig, yaw.into(), 0.0).is_empty()));
});

case!(a_calibration_is_rescaled_to_the_frames, [NoGpu], {
    let rig = parse(HUGIN).rig;
    let doubled = rig.fitted(&[Some(UVec2::new(400, 320).into())]);
    let (before, after) = (
        rig.locate(0, towards(30.0, 20.0)).unwrap(),
        doubled.locate(0, towards(30.0, 20.0)).unwrap(),
    );
    assert_near(Some(after.pixel), (before.pixel * 2.0 + 0.5).into(), 1e-9);
    assert!((after.edge - 2.0 * before.edge).abs() < 1e-9);
    assert!(
        (doubled.cameras[0].vignetting(after.pixel) - rig.cameras[0].vignetting(before.pixel))
            .abs()
            < 1e-9
    );
});

case!(photometry_is_read, [NoGpu], {
    let rig = parse(HUGIN).rig;
    assert_eq!(rig.cameras[0].photometry.gain, [1.0; 3]);
    assert_eq!(rig.cameras[1].photometry.gain, [1.6, 2.0, 2.5]);
    assert!((rig.cameras[1].vignetting(DVec2::splat(-0.5)) - 0.7).abs() < 1e-9);
    // The expected values are what Hugin's nona gives with all EMoR coefficients at zero.
    for (value, light) in [
        (0.1, 0.027),
        (0.251, 0.091),
        (0.502, 0.237),
        (0.749, 0.488),
        (0.9, 0.749),
    ] {
        assert!((Response::TYPICAL.light(value) - light).abs() < 0.012);
    }
});

case!(pads_are_matched_to_images, [NoGpu], {
    let project = |names: [&str; 3], second: &str| {
        let [a, b, c] = names.map(|name| format!("i w100 h100 f3 v100 n\"{name}\"\n"));
        parse(format!(
            "p f2 w400 h200 v360\n{a}#-hugin {second} cropFactor=1\n{b}{c}"
        ))
    };
    let pads = |calibration: &Calibration, pads: &[usize]| {
        let rig = calibration
            .rig_for(&BTreeSet::from_iter(pads.iter().copied()))
            .map_err(|error| error.to_string())?;
        Ok::<Vec<_>, String>(rig.cameras.iter().map(|camera| camera.pad).collect())
    };
    let dual = project(["a", "b", "a"], "");
    assert_eq!(pads(&dual, &[0, 1, 2]).unwrap(), [0, 1, 2]);
    assert_eq!(pads(&dual, &[0, 1]).unwrap(), [0, 1, 0]);
    assert!(
        pads(&dual, &[0])
            .unwrap_err()
            .contains("3 images in 2 files, but the stitcher has 1 input")
    );
    assert!(pads(&dual, &[0, 1, 2, 3]).is_err() && pads(&dual, &[0, 2]).is_err());
    assert!(
        pads(&project(["", "", ""], ""), &[0]).is_err(),
        "images with no name share nothing"
    );
    let one_off = project(["a", "b", "c"], "disabled");
    assert_eq!(pads(&one_off, &[0, 1, 2]).unwrap(), [0, 2]);
    assert_eq!(pads(&one_off, &[0, 1]).unwrap(), [0, 1]);
});

case!(what_is_not_honoured_is_named, [NoGpu], {
    assert!(parse(HUGIN).warnings.is_empty() && parse(HUGIN).photometry_warnings.is_empty());
    let panini = parse(HUGIN.replace("p f2", "p f19"));
    assert!(panini.warnings[0].contains("sample.pto: line 3: output projection f19"));
    assert_eq!(panini.rig.canvas.projection(), Projection::Equirectangular);
    assert!(parse(HUGIN.replace("Vm5", "Vm6")).photometry_warnings[0].contains("flat-field"));
    assert!(parse(HUGIN.replace("Vm5", "Ra0.5")).photometry_warnings[0].contains("response"));
});

case!(a_malformed_project_is_refused_with_its_line, [NoGpu], {
    for (good, bad, words) in [
        ("v200", "v2,5", ["line 7", "`v2,5`"]),
        ("v200", "", ["line 7", "field of view"]),
        ("v200", "v=1", ["line 7", "circle"]),
        ("v=0", "v=9", ["line 9", "`v=9`"]),
        ("y180", "ynan", ["line 9", "`ynan`"]),
        ("y180", "y1e400", ["line 9", "`y1e400`"]),
        ("Eev2", "Eevinf", ["line 9", "`Eevinf`"]),
        ("h160 f2", "h160 f0", ["line 7", "field of view of 200"]),
        ("h160 f2", "h160 f7", ["line 7", "f7"]),
        ("w200", "w16385", ["line 7", "16384"]),
        ("w200", "w0", ["line 7", "0x160"]),
        ("S10,190", "S190,10", ["line 7", "crop"]),
        ("hinten.jpg\"", "hint", ["line 9", "quotation mark"]),
        ("k i1", "k i2", ["line 12", "2 images"]),
        ("90 90 90\"", "90 90\"", ["line 11", "pairs"]),
        ("p f2", "p f0", ["line 3", "field of view"]),
        ("p f2", "# f2", ["`p` line", "complete"]),
    ] {
        assert_refused(HUGIN.replacen(good, bad, 1), &words);
    }
    assert_refused(
        format!("p f2 w4 h2 v360\n{}", "i w9 h9 f0 v50\n".repeat(33)),
        &["33 cameras", "32"],
    );
    assert_refused(
        format!("{HUGIN}k i0 t0 p\"{}\"", "1 2 ".repeat(5000)),
        &["line 14", "4096"],
    );
});
