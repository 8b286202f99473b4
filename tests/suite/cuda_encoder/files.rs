//! Files with B-frames, as other programs read them.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use super::decode::{psnr, unpadded};
use crate::case;
use crate::encoder::ffmpeg::{header_values, probe};
use crate::support::{run, scratch, tool};

const FRAMES: usize = 20;

fn source() -> String {
    format!(
        "videotestsrc num-buffers={FRAMES} horizontal-speed=3 ! video/x-raw,format=NV12,width=96,height=64,framerate=25/1"
    )
}

fn record(name: &str, muxer: &str) -> PathBuf {
    let path = scratch(name);
    let outcome = run(&format!(
        "{} ! nvh264enc backend=cuda rc-mode=vbr const-quality=18 gop-size=12 bframes=3 b-adapt=true rc-lookahead=32 \
         temporal-aq=true ! h264parse ! {muxer} ! filesink location={}",
        source(),
        path.display()
    ));
    assert_eq!(outcome.warnings(), [""; 0]);
    path
}

case!(times_and_reordering_are_right, [TestDriver], {
    let raw = run(&format!("{} ! appsink name=sink", source()));
    let expected: Vec<_> = raw.samples.iter().flat_map(unpadded).collect();
    for (name, muxer) in [("out.mp4", "mp4mux"), ("out.ts", "mpegtsmux")] {
        let path = record(name, muxer);
        assert_eq!(probe(&path, "stream=profile,has_b_frames")[0], "High,2");
        assert_eq!(header_values(&path, "max_num_reorder_frames"), [2]);
        let milliseconds = |seconds: &str| (1e3 * seconds.parse::<f64>().unwrap()).round() as i64;
        let times = |entry| -> Vec<_> {
            probe(&path, entry)
                .iter()
                .map(|it| milliseconds(it))
                .collect()
        };
        let (pts, dts, shown) = (
            times("packet=pts_time"),
            times("packet=dts_time"),
            times("frame=pts_time"),
        );
        assert!(
            !pts.is_sorted() && dts.is_sorted_by(|a, b| a < b),
            "{name}: {pts:?} {dts:?}"
        );
        assert!(
            pts.iter().zip(&dts).all(|(pts, dts)| dts <= pts),
            "{name}: {pts:?} {dts:?}"
        );
        assert_eq!(
            shown,
            Vec::from_iter((0..FRAMES as i64).map(|frame| shown[0] + 40 * frame))
        );
        let mut ffmpeg = tool("ffmpeg");
        ffmpeg.args(["-v", "error", "-i"]).arg(&path);
        ffmpeg.args("-fps_mode passthrough -pix_fmt nv12 -f rawvideo -".split(' '));
        assert!(psnr(&expected, &ffmpeg.output().unwrap().stdout) > 38.0);
    }
});

case!(chromium_plays_it, [TestDriver], {
    record("out.mp4", "mp4mux");
    let page = scratch("play.html");
    let script = "onended='console.log(`played ${videoWidth}x${videoHeight}, ${webkitDecodedFrameCount} frames`)' \
                  onerror='console.log(`played nothing: ${error.message}`)'";
    std::fs::write(
        &page,
        format!("<video src=out.mp4 autoplay muted {script}></video>"),
    )
    .unwrap();
    let mut chromium = crate::support::browser()
        .arg(&page)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(chromium.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let said = log
        .find(|line| line.contains("played "))
        .unwrap_or_default();
    chromium.kill().unwrap();
    chromium.wait().unwrap();
    assert!(
        said.contains(&format!("played 96x64, {FRAMES} frames")),
        "{said}"
    );
});
