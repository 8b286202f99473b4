//! Every kernel under NVIDIA's compute-sanitizer.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::only_on_request;
use crate::case;
use crate::support::{driver, run, tool};

/// The kernels of the flow and of the overlap map begin with these names. They use no shared memory, which is all
/// that racecheck watches, and would take it many minutes.
const WITHOUT_SHARED_MEMORY: [&str; 12] = [
    "stitch_rectify",
    "stitch_census",
    "stitch_costs",
    "stitch_paths",
    "stitch_match",
    "stitch_support",
    "stitch_smooth",
    "stitch_shift",
    "stitch_sample",
    "stitch_subtract",
    "stitch_reduce",
    "stitch_collapse",
];

/// Branches that launch every kernel between them, at sizes that fill no whole block or tile.
fn branches() -> Vec<String> {
    let source = |format: &str, width: u32, height: u32| {
        format!(
            "videotestsrc num-buffers=3 horizontal-speed=5 ! video/x-raw,format={format},width={width},height={height}"
        )
    };
    let mut branches = vec![
        format!(
            "{} ! nvh264enc backend=cuda num-slices=2 cabac=false ! fakesink",
            source("NV12", 98, 66)
        ),
        format!(
            "{} ! nvh264enc backend=cuda preset=p7 bframes=3 rc-lookahead=4 temporal-aq=true spatial-aq=true weighted-pred=true qp-const=12 ! fakesink",
            source("NV12", 98, 66).replace("num-buffers=3", "num-buffers=6")
        ),
        format!(
            "{} ! cudaconvert ! video/x-raw,format=RGBA ! fakesink",
            source("NV12", 72, 34)
        ),
        format!(
            "{} ! cudaconvertscale ! video/x-raw,format=I420,width=21,height=11 ! fakesink",
            source("UYVY", 70, 34)
        ),
        format!(
            "{} ! cudaconvert ! video/x-raw,format=NV12 ! fakesink",
            source("P010_10LE,colorimetry=bt2100-pq", 70, 34)
        ),
        format!(
            "{} ! cudaconvert ! video/x-raw,format=RGBA ! fakesink",
            source("I420,interlace-mode=interleaved", 70, 36)
        ),
        format!(
            "{} ! cudascale add-borders=false ! video/x-raw,width=3,height=3 ! fakesink",
            source("NV12", 290, 70)
        ),
        format!(
            "{} ! cudascale ! video/x-raw,width=37,height=19 ! fakesink",
            source("NV12", 290, 70)
        ),
    ];
    for format in ["I420", "P010_10LE", "RGB10A2_LE"] {
        branches.push(format!(
            "{} ! cudadeinterlace mode=interlaced ! fakesink",
            source(format, 37, 18)
        ));
    }
    let stitches = [
        ("blend=feather exposure=off", "I420"),
        ("blend=feather exposure=off", "RGBA"),
        ("blend=feather parallax=flow", "P010_10LE"),
        ("blend=feather parallax=flow", "RGBA"),
        ("blend=feather exposure=auto", "NV12"),
        ("blend=feather exposure=auto", "RGBA"),
        (
            "blend=multiband exposure=auto interpolation=bicubic",
            "NV12",
        ),
        (
            "blend=multiband exposure=auto interpolation=bicubic",
            "BGRA",
        ),
    ];
    for (index, (settings, format)) in stitches.iter().enumerate() {
        let cameras = ["UYVY", "NV12", "RGBA"]
            .map(|format| source(format, 38, 30) + &format!(" ! st{index}. "));
        branches.push(format!(
            "{}videostitcher name=st{index} backend=cuda width=150 height=74 {settings} ! video/x-raw,format={format} ! fakesink",
            cameras.concat()
        ));
    }
    // A ball that only one camera sees moves the seams, which begin to glide at frame 60.
    let bicubic = "interpolation=bicubic fov=8 yaw=90";
    let glides = [
        ("NV12", ""),
        ("RGBA", "fov=8"),
        ("I420", bicubic),
        ("BGRA", bicubic),
    ];
    for (format, settings) in glides {
        let camera = |ball: &str| {
            format!(
                "videotestsrc num-buffers=62 pattern=ball foreground-color={ball} background-color=0xff606060 ! video/x-raw,format=NV12,width=158,height=158 ! {format}. "
            )
        };
        branches.push(format!(
            "{}videostitcher name={format} backend=cuda parallax=off {settings} width=38 height=18 ! video/x-raw,format={format} ! fakesink",
            ["0xffffffff", "0xff606060"].map(camera).concat()
        ));
    }
    branches
}

case!(
    the_branches_launch_every_kernel,
    [TestDriver],
    timeout = 300,
    {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/ptx");
        let Ok(files) = std::fs::read_dir(folder) else {
            crate::support::skip("the sources are not here");
        };
        let paths = files.map(|file| file.unwrap().path());
        let ptx: String = paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "ptx"))
            // No element launches this one. The Python package does.
            .filter(|path| !path.ends_with("tensor.ptx"))
            .map(|path| std::fs::read_to_string(path).unwrap())
            .collect();
        let kernels = BTreeSet::from_iter(
            ptx.lines()
                .filter_map(|line| line.strip_prefix(".visible .entry ")?.strip_suffix('(')),
        );
        for kernel in ptx.split(".visible .entry ") {
            let is_left_out = WITHOUT_SHARED_MEMORY
                .iter()
                .any(|it| kernel.starts_with(it));
            assert!(
                !is_left_out || !kernel.contains("ld.shared"),
                "{kernel:.40}"
            );
        }
        run(&branches().join(" "));
        assert_eq!(
            BTreeSet::from_iter(driver::report().group("launches").into_keys()),
            kernels
        );
    }
);

/// Each branch gets a process, because racecheck loses track of the launches of many at once.
fn sanitize(check: &str, left_out: &[&str], clean: &str) {
    only_on_request();
    let sanitize = |branch: &String| sanitize_branch(branch, check, left_out, clean);
    branches().par_iter().for_each(sanitize);
}

fn sanitize_branch(branch: &str, check: &str, left_out: &[&str], clean: &str) {
    let output = tool("compute-sanitizer")
        // The plugin asks for things that a driver may refuse, such as registering foreign memory.
        .args([
            "--tool",
            check,
            "--report-api-errors",
            "no",
            "--error-exitcode",
            "1",
        ])
        .args(
            left_out
                .iter()
                .flat_map(|it| ["--kernel-name-exclude".into(), format!("kns={it}")]),
        )
        .args(["gst-launch-1.0", "-q"])
        .args(branch.split_whitespace())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && text.contains(clean),
        "{branch}\n{text}"
    );
}

case!(memcheck, [Gpu], timeout = 600, {
    sanitize("memcheck", &[], "ERROR SUMMARY: 0 errors");
});

case!(racecheck, [Gpu], timeout = 600, {
    sanitize(
        "racecheck",
        &WITHOUT_SHARED_MEMORY,
        "RACECHECK SUMMARY: 0 hazards",
    );
});
