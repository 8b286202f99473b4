//! Which `exposure` the command gives the stitcher.

use std::fs;

use serde_json::json;

use super::{command, ends_with, ffmpeg, succeeds};
use crate::case;
use crate::support::{data, scratch};

case!(only_a_rig_whose_gains_hold_is_applied_as_it_is, [NoGpu], {
    ffmpeg(
        "-f lavfi -i testsrc=s=64x64 -t 0.2 -pix_fmt yuv420p a.mp4 -t 0.2 -pix_fmt yuv420p b.mp4",
    );
    for (inputs, vignetting, gain, expected) in [
        ("a.mp4", -0.3, 1.0, "project"),
        ("a.mp4", 0.0, 1.0, "auto"),
        ("a.mp4", -0.3, 1.5, "auto"),
        ("a.mp4 b.mp4 --offset 0", -0.3, 1.0, "auto"),
    ] {
        let cameras = [0, 1].map(|index| {
            json!({
                "input": if inputs == "a.mp4" { 0 } else { index }, "yaw": 40 * index, "size": [64, 64],
                "lens": "rectilinear", "fov": 60, "vignetting": [vignetting, 0.0], "gain": gain,
            })
        });
        let rig = json!({"version": 1, "cameras": cameras});
        fs::write(scratch("rig.json"), rig.to_string()).unwrap();
        let line = succeeds(&format!(
            "stitch {inputs} --rig rig.json -o out.mp4 --print-pipeline"
        ));
        assert!(
            line.contains(&format!("exposure={expected}")),
            "{rig}\n{line}"
        );
    }
});

case!(stills_of_unequal_exposure_keep_their_highlights, [NoGpu], {
    let photographs = [1, 2, 3].map(|it| data(&format!("uncalibrated/weir/weir_{it}.jpg")));
    ends_with(
        0,
        command("stitch -o out.png --width 640").args(photographs),
    );
    // The sunlit wall.
    let wall =
        ffmpeg("-i out.png -vf crop=iw*0.08:ih*0.3:iw*0.23:ih*0.05 -pix_fmt rgb24 -f rawvideo -");
    let count = |least: u8| wall.chunks(3).filter(|pixel| pixel[0] >= least).count() as f64;
    let [sunlit, clipped] = [200, 254].map(|least| count(least) / count(0));
    assert!(sunlit > 0.8 && clipped <= 0.06, "{sunlit} {clipped}");
});
